"""Encode sequences of tokens as feature IDs."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.core.data.sampling import sample_indices
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_with_prefetch
from rosenblatt.core.sequence.tokens import UNKNOWN_FEATURE_ID, TokenFeatureMatrix
from rosenblatt.errors import InputError
from rosenblatt.io.sentences.raw_text import split_at_offsets
from rosenblatt.preprocessing.tokens.custom_features import (
    InvalidFeatureError,
    hash_custom_features,
    list_custom_features,
)
from rosenblatt.preprocessing.tokens.dictionary import PhraseDictionary, assign_token_folds, hash_codes
from rosenblatt.preprocessing.tokens.embedding import TokenEmbedding
from rosenblatt.preprocessing.tokens.index import FeatureIndex
from rosenblatt.preprocessing.tokens.templates import (
    NO_TEMPLATES,
    SPELLING_ATTRIBUTE,
    WORD_ATTRIBUTE,
    HashedFeatures,
    describe_template_features,
    find_attribute_template,
    hash_template_keys,
    hash_token_attributes,
    select_templates,
)
from rosenblatt.progress import ProgressBar

_TOKENS_PER_BATCH = 4096
"""The hashes of this many tokens fit in the processor's cache."""

_EMBEDDED_TOKENS_PER_BATCH = 2**15
"""In a larger batch, more tokens share a word, and more sentences a length."""
_TOKEN_SAMPLE_SIZE = 5000
"""The number of tokens from which the templates are selected."""

_MAX_RESERVED_FEATURES = 2**19
_MAX_SCALED_VALUE = 1e6


class FlatSequences(NamedTuple):
    """Sequences of tokens or tags, concatenated."""

    items: list[Any]
    sequence_offsets: Array
    """The index of each sequence's first item, and lastly the number of items."""
    first_sequence_index: int = 0
    """For error messages, the index of the first sequence in the data from which these were sliced."""

    @classmethod
    def from_nested(cls, sequences: Any, item_description: str) -> FlatSequences:
        """Return the user's list of lists, validated. `item_description`, such as "tokens", is for error messages."""
        if isinstance(sequences, str | Mapping) or not hasattr(sequences, "__iter__"):
            raise InputError(f"The {item_description} must be a list with a list for each sequence.")
        sequences = sequences.to_list() if hasattr(sequences, "to_list") else list(sequences)
        if set(map(type, sequences)) != {list}:
            for index, sequence in enumerate(sequences):
                if isinstance(sequence, str | bytes | Mapping) or not hasattr(sequence, "__len__"):
                    raise InputError(
                        f"The {item_description} must be a list of lists, but sequence {index} (counting from 0) is of "
                        f"type {type(sequence).__name__}. Split a text into tokens, and put a lone sequence in a list."
                    )
                if isinstance(sequence, np.ndarray):
                    sequences[index] = sequence.tolist()
        return cls(list(chain.from_iterable(sequences)), np.cumsum([0, *map(len, sequences)]))

    def describe_position(self, item_index: int) -> str:
        """Return a string such as "3 of sequence 7 (counting from 0)"."""
        sequence_index = np.searchsorted(self.sequence_offsets, item_index, "right") - 1
        index_in_sequence = item_index - self.sequence_offsets[sequence_index]
        return f"{index_in_sequence} of sequence {self.first_sequence_index + sequence_index} (counting from 0)"

    def check_strings(self) -> None:
        """Raise `InputError` with the position of the first token that is not a string."""
        if all(issubclass(token_type, str) for token_type in set(map(type, self.items))):
            return
        token_index = next(index for index, token in enumerate(self.items) if not isinstance(token, str))
        position = self.describe_position(token_index)
        type_name = type(self.items[token_index]).__name__
        raise InputError(f"Token {position} is of type {type_name}, but this tagger takes strings.") from None

    def split_by_sequence(self, values: list[Any]) -> list[list[Any]]:
        """Return `values`, which has one element per item, as one list per sequence."""
        return split_at_offsets(values, self.sequence_offsets)

    def split_into_batches(self, batch_size: int = _TOKENS_PER_BATCH) -> list[FlatSequences]:
        """Return non-empty batches of whole sequences, each with about `batch_size` items."""
        if not self.items:
            return []
        if len(self.items) <= batch_size:
            return [self]
        first_sequences = np.searchsorted(self.sequence_offsets, np.arange(0, len(self.items), batch_size))
        sequence_count = len(self.sequence_offsets) - 1
        batches = []
        for start, stop in pairwise(np.unique([*first_sequences, sequence_count]).tolist()):
            offsets = self.sequence_offsets[start : stop + 1]
            if offsets[-1] > offsets[0]:
                batches.append(FlatSequences(self.items[offsets[0] : offsets[-1]], offsets - offsets[0], start))
        return batches


@dataclass(frozen=True)
class TokenEncoder:
    """Maps tokens to feature IDs. A token is a string, whose features come from templates, or has custom features."""

    templates: Array
    """See `tokens.templates`. It is empty if the tokens have custom features."""
    feature_index: FeatureIndex
    feature_scales: Array
    """By feature ID, the largest absolute value of each custom feature in training, by which it is divided."""
    dictionary: PhraseDictionary | None = None
    """Its matches give each token three further features."""
    embedding: TokenEmbedding | None = None

    @classmethod
    def from_tokens(cls, tokens: list[Any]) -> TokenEncoder:
        """Return an encoder without any features yet, whose templates suit the tokens."""
        templates = NO_TEMPLATES
        if isinstance(tokens[0], str):
            sampled_tokens = (tokens[index] for index in sample_indices(len(tokens), _TOKEN_SAMPLE_SIZE).tolist())
            templates = select_templates([token for token in sampled_tokens if isinstance(token, str)])
        return cls(templates, FeatureIndex(), np.ones(1))

    @property
    def is_character_level(self) -> bool:
        """Whether the templates are those for single characters, which do not use the exact spelling."""
        return len(self.templates) > 0 and SPELLING_ATTRIBUTE not in self.templates[..., 0]

    @property
    def has_unspaced_script(self) -> bool:
        """Whether training had three consecutive characters of a script without spaces, such as Chinese."""
        if not self.is_character_level:
            return False
        feature_ids = self._find_template_features(FlatSequences(["字"] * 3, np.array([0, 3])))
        # The last template is the shapes of three tokens.
        return bool(feature_ids[1, -1] != UNKNOWN_FEATURE_ID)

    @property
    def has_contextual_vectors(self) -> bool:
        """Whether `encode` runs the layers of a pretrained encoder."""
        return bool(self.embedding and self.embedding.source.layer)

    @property
    def batch_size(self) -> int:
        """The number of tokens to pass to `encode` at once."""
        return _EMBEDDED_TOKENS_PER_BATCH if self.embedding else _TOKENS_PER_BATCH

    def encode(self, batch: FlatSequences) -> TokenFeatureMatrix:
        """Return the features of the tokens. One that training did not see has `UNKNOWN_FEATURE_ID`."""
        features = self._hash_features(batch)
        feature_ids = self.feature_index.find_keys(features.keys)
        matrix = self._build_matrix(feature_ids, features.values, features.indptr, batch.sequence_offsets)
        if not self.embedding:
            return matrix
        _, vectors, vector_indices = self.embedding.embed_tokens(batch.items, batch.sequence_offsets)
        return matrix._replace(vectors=vectors, vector_indices=vector_indices)

    def _find_template_features(self, batch: FlatSequences) -> Array:
        """Return the feature IDs of the templates alone, as tokens × templates."""
        keys = hash_template_keys(hash_token_attributes(batch.items), batch.sequence_offsets, self.templates)
        return self.feature_index.find_keys(keys.reshape(-1)).reshape(keys.shape)

    def _hash_string_features(self, batch: FlatSequences, token_folds: Array | None) -> HashedFeatures:
        attributes = hash_token_attributes(batch.items)
        keys = hash_template_keys(attributes, batch.sequence_offsets, self.templates)
        if self.dictionary:
            codes = self.dictionary.compute_codes(attributes[:, WORD_ATTRIBUTE], batch.sequence_offsets, token_folds)
            keys = np.hstack([keys, hash_codes(codes)])
        return HashedFeatures.from_key_matrix(keys)

    def _hash_features(self, batch: FlatSequences, token_folds: Array | None = None) -> HashedFeatures:
        """Return the tokens' hashed features. Raise `InputError` with the position of an invalid token."""
        try:
            if len(self.templates):
                return self._hash_string_features(batch, token_folds)
            return hash_custom_features(batch.items)
        except InvalidFeatureError as error:
            position = batch.describe_position(error.token_index)
            raise InputError(f"Token {position} cannot be used: {error.cause}.") from None
        except TypeError:
            batch.check_strings()
            raise

    def _build_matrix(
        self, feature_ids: Array, values: Array, indptr: Array, sequence_offsets: Array
    ) -> TokenFeatureMatrix:
        """Return the matrix with `values` scaled. Empty `values` mean that every value is 1."""
        if len(values):
            scaled_values = values / self.feature_scales[feature_ids]
            values = scaled_values.clip(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE).astype(np.float32)
        return TokenFeatureMatrix(feature_ids, values, indptr, sequence_offsets)

    def extend(self, sequences: FlatSequences, thread_count: int) -> tuple[TokenEncoder, TokenFeatureMatrix]:
        """Return an encoder that also has every feature of these tokens, and the tokens as it encodes them."""
        encoder, matrix = self._extend_sparse_features(sequences, thread_count)
        if not self.embedding:
            return encoder, matrix
        with ProgressBar("Embedding") as progress_bar:
            embedding, vectors, vector_indices = self.embedding.embed_tokens(
                sequences.items, sequences.sequence_offsets, progress_bar.update_progress
            )
        return replace(encoder, embedding=embedding), matrix._replace(vectors=vectors, vector_indices=vector_indices)

    def _extend_sparse_features(
        self, sequences: FlatSequences, thread_count: int
    ) -> tuple[TokenEncoder, TokenFeatureMatrix]:
        token_folds = assign_token_folds(sequences.sequence_offsets)

        def hash_batch(batch: FlatSequences) -> HashedFeatures:
            start = sequences.sequence_offsets[batch.first_sequence_index]
            return self._hash_features(batch, token_folds[start : start + len(batch.items)])

        feature_index = FeatureIndex(self.feature_index.keys)
        feature_index.reserve(min(len(sequences.items), _MAX_RESERVED_FEATURES))
        # An array that grows in place holds the IDs once, whereas concatenating the batches would hold them twice.
        id_buffer = array("i")
        batch_values = []
        batch_row_lengths = []
        prefetch_thread_count = min(1, thread_count - 1)
        for features in map_with_prefetch(hash_batch, sequences.split_into_batches(), prefetch_thread_count):
            id_buffer.frombytes(feature_index.add_keys(features.keys).tobytes())
            batch_values.append(features.values)
            batch_row_lengths.append(np.diff(features.indptr))
        feature_ids = np.frombuffer(id_buffer, np.int32)
        values = np.concatenate(batch_values)
        indptr = np.cumulative_sum(np.concatenate(batch_row_lengths), include_initial=True)

        feature_scales = np.zeros(feature_index.feature_count if len(values) else 1)
        np.maximum.at(feature_scales, feature_ids[: len(values)], abs(values))
        feature_scales[: len(self.feature_scales)] = self.feature_scales  # The old features keep their scales.
        dictionary = replace(self.dictionary, folds=None) if self.dictionary else None
        encoder = replace(self, feature_index=feature_index, feature_scales=feature_scales, dictionary=dictionary)
        return encoder, encoder._build_matrix(feature_ids, values, indptr, sequences.sequence_offsets)

    def compute_unseen_mask(self, sequences: FlatSequences) -> Array | None:
        """Return whether each token was absent from training, or None if the tokens have custom features."""
        if not len(self.templates):
            return None
        identity_attribute = WORD_ATTRIBUTE if self.is_character_level else SPELLING_ATTRIBUTE
        template_index = find_attribute_template(self.templates, identity_attribute)
        feature_ids = [
            self._find_template_features(batch)[:, template_index] for batch in sequences.split_into_batches()
        ]
        return np.concatenate(feature_ids) == UNKNOWN_FEATURE_ID

    def iterate_feature_names(self, tokens: Sequence[Any]) -> Iterator[list[str]]:
        """Yield the names of the sparse features of each token in one sequence, in the order of its encoded row."""
        if not len(self.templates):
            yield from ([name for name, _ in list_custom_features(token)] for token in tokens)
            return
        dictionary_names: list[list[str]] = [[] for _ in tokens]
        if self.dictionary:
            word_hashes = hash_token_attributes(tokens)[:, WORD_ATTRIBUTE]
            codes = self.dictionary.compute_codes(word_hashes, np.array([0, len(tokens)]))
            dictionary_names = list(map(self.dictionary.describe_codes, codes))
        for token_index, names in enumerate(dictionary_names):
            yield describe_template_features(tokens, token_index, self.templates) + names
