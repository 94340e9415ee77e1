"""The encoders of a column of free text. Data frames, records, `TextVectorizer` and explanations all use them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix, CsrParts, hstack_sparse
from rosenblatt.core.runtime.jit import Array
from rosenblatt.preprocessing.text.embedding import SentenceEncoder
from rosenblatt.preprocessing.text.hashing import LEGACY_BUCKET_COUNT, hash_texts, map_buckets_to_ngrams
from rosenblatt.preprocessing.text.ngram_options import DEFAULT_NGRAM_OPTIONS, NgramOptions
from rosenblatt.preprocessing.text.ngrams import NgramCounts, count_ngrams, find_ngram_occurrences
from rosenblatt.preprocessing.text.vocabulary import Vocabulary

EMBEDDING_PHRASE = "(its meaning)"
"""The phrase that represents a text's whole embedding in an explanation."""


class PhraseFeatures(NamedTuple):
    """The words and phrases of some texts, each with its additive part of its text's encoded row."""

    row_indices: Array
    """For each phrase, the index of its text."""
    phrases: list[str]
    feature_matrix: CsrMatrix
    """Phrases × features. The rows of a text's phrases sum to its encoded row."""


@dataclass
class TextEncoder:
    """Encodes a text as the TF-IDF weights of its n-grams, followed by its sentence embedding if there is one."""

    name: str
    """The name of the column."""
    vocabulary: Vocabulary
    embedding: SentenceEncoder | None = None
    options: NgramOptions = DEFAULT_NGRAM_OPTIONS
    has_format_3_norm: bool = False
    """Whether the rows are normalised as in model format 3. See `Vocabulary.compute_tfidf`."""

    @property
    def feature_count(self) -> int:
        embedding_dimension = self.embedding.dimension if self.embedding else 0
        return len(self.vocabulary.buckets) + embedding_dimension

    def encode(
        self, texts: Sequence[str], ngram_counts: list[NgramCounts] | None = None, n_jobs: int | None = None
    ) -> CsrParts:
        """Return the matrix of texts × features. `ngram_counts` is the result of `count_ngrams`, if already known."""
        ngram_counts = ngram_counts or count_ngrams(texts, n_jobs, self.options)
        tfidf_rows = self.vocabulary.compute_tfidf(ngram_counts, self.has_format_3_norm, n_jobs)
        if not self.embedding:
            return tfidf_rows
        return hstack_sparse([tfidf_rows, sparse.csr_array(self.embedding.encode(texts))])

    def extract_phrases(self, texts: Sequence[str]) -> PhraseFeatures:
        """Return the phrases of the texts, and then one `EMBEDDING_PHRASE` per text if there is an embedding."""
        X = self.encode(texts).to_csr()
        ngram_phrases = self._attribute_ngrams_to_phrases(texts, X)
        if not self.embedding:
            return ngram_phrases
        is_embedding_feature = np.arange(self.feature_count) >= len(self.vocabulary.buckets)
        return PhraseFeatures(
            np.append(ngram_phrases.row_indices, np.arange(len(texts))),
            ngram_phrases.phrases + [EMBEDDING_PHRASE] * len(texts),
            sparse.vstack([ngram_phrases.feature_matrix, X.multiply(is_embedding_feature)], "csr"),
        )

    def _attribute_ngrams_to_phrases(self, texts: Sequence[str], X: CsrMatrix) -> PhraseFeatures:
        """Return the n-gram entries of the encoded texts `X`, divided among each text's distinct phrases.

        A character n-gram counts toward its word. An n-gram that recurs is divided evenly among its occurrences.
        """
        occurrences = find_ngram_occurrences(texts, self.options)
        all_feature_indices = self.vocabulary.index.find_indices(occurrences.buckets)
        is_in_vocabulary = all_feature_indices >= 0
        feature_indices = all_feature_indices[is_in_vocabulary]
        text_indices = occurrences.text_indices[is_in_vocabulary]
        phrase_indices = occurrences.phrase_indices[is_in_vocabulary]

        # The n-gram entries of X are stored in the order of these keys.
        entry_keys = text_indices * self.feature_count + feature_indices
        _, entry_indices, occurrence_counts = np.unique(entry_keys, return_inverse=True, return_counts=True)
        entry_values = X.data[X.indices < len(self.vocabulary.buckets)].astype(float)
        occurrence_values = (entry_values / occurrence_counts)[entry_indices]

        # The result has one row for each distinct pair of a text and a phrase.
        distinct_phrases, phrase_ids = np.unique(np.array(occurrences.phrases, object), return_inverse=True)
        key_stride = max(1, len(occurrences.phrases))
        pair_keys, pair_indices = np.unique(text_indices * key_stride + phrase_ids[phrase_indices], return_inverse=True)
        shape = (len(pair_keys), self.feature_count)
        feature_matrix = sparse.csr_array((occurrence_values, (pair_indices, feature_indices)), shape)
        pair_text_indices, pair_phrase_ids = np.divmod(pair_keys, key_stride)
        return PhraseFeatures(pair_text_indices, distinct_phrases[pair_phrase_ids].tolist(), feature_matrix)

    def extend(self, texts: Sequence[str]) -> tuple[TextEncoder, Array]:
        """Return a copy whose vocabulary includes the texts' new n-grams, and each old feature's new index."""
        text_vocabulary = Vocabulary().merge_batch(count_ngrams(texts, options=self.options))
        extended = replace(self, vocabulary=self.vocabulary.extend(text_vocabulary))
        ngram_indices = extended.vocabulary.index.find_indices(self.vocabulary.buckets)
        embedding_indices = np.arange(len(extended.vocabulary.buckets), extended.feature_count)
        return extended, np.append(ngram_indices, embedding_indices)

    def to_header(self) -> dict[str, Any] | None:
        """Return the entry that `load_text_encoder` loads."""
        return {
            "n_texts": self.vocabulary.document_count,
            "embedding": self.embedding.to_header() if self.embedding else None,
            "ngrams": list(self.options),
            "format_3_norm": self.has_format_3_norm,
            "arrays": self.vocabulary.to_arrays(),
        }


@dataclass
class HashingTextEncoder:
    """The text encoder of model formats 1 and 2: words and bigrams, hashed into a fixed number of features.

    Its methods correspond to those of `TextEncoder`.
    """

    name: str
    feature_count: ClassVar[int] = LEGACY_BUCKET_COUNT
    embedding: ClassVar[None] = None

    def encode(self, texts: Sequence[str]) -> CsrParts:
        X = hash_texts(texts)
        return CsrParts(X.data, X.indices, X.indptr, X.shape, X.size)

    def extract_phrases(self, texts: Sequence[str]) -> PhraseFeatures:
        """Return one phrase for each nonzero entry of the encoded texts."""
        X = hash_texts(texts)
        phrases = [ngrams[bucket] for ngrams in map_buckets_to_ngrams(texts) for bucket in sorted(ngrams)]
        row_indices = np.arange(len(texts)).repeat(np.diff(X.indptr))
        feature_matrix = sparse.csr_array((X.data, X.indices, np.arange(X.nnz + 1)), (X.nnz, LEGACY_BUCKET_COUNT))
        return PhraseFeatures(row_indices, phrases, feature_matrix)

    def extend(self, texts: Sequence[str]) -> tuple[HashingTextEncoder, Array]:
        """Return this encoder and the identity mapping, since every n-gram already has a feature."""
        return self, np.arange(LEGACY_BUCKET_COUNT)

    def to_header(self) -> None:
        return None


def load_text_encoder(name: str, header: dict[str, Any] | None) -> TextEncoder | HashingTextEncoder:
    """Return the encoder of the column `name` from its entry in a model file."""
    if header is None:
        return HashingTextEncoder(name)
    embedding = None
    if header["embedding"]:
        embedding = SentenceEncoder.from_header(header["embedding"])
    vocabulary = Vocabulary.from_arrays(header["arrays"], int(header["n_texts"]))
    options = NgramOptions.parse(*header.get("ngrams", DEFAULT_NGRAM_OPTIONS))
    return TextEncoder(name, vocabulary, embedding, options, bool(header.get("format_3_norm", True)))
