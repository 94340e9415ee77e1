"""Tag raw text, and locate its spans by character offsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import regex

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.sequence.spans import Spans, Tag, build_tag_sequences, find_spans
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix
from rosenblatt.errors import InputError
from rosenblatt.formatting import truncate_text
from rosenblatt.io.sentences.dictionary import load_dictionary
from rosenblatt.io.sentences.graphemes import UNSPACED_CLASS
from rosenblatt.io.sentences.raw_text import TokenizedTexts
from rosenblatt.preprocessing.tokens.encoder import FlatSequences
from rosenblatt.tagging.segmentation import segment_texts
from rosenblatt.tagging.tagger import Tagger

_UNSPACED_RUN = regex.compile(rf"(?:(?={UNSPACED_CLASS})\X)+")
_MAX_MEAN_UNSPACED_WORD_LENGTH = 5
_MIN_PROBABILITY = 1e-300


class TaggedTexts(NamedTuple):
    tokenized: TokenizedTexts
    tags: list[Tag | None]
    """Each token's tag, or None in a span that is below the minimum probability."""
    spans: list[list[dict[str, Any]]]
    """For each text."""


@dataclass(frozen=True)
class TextTagger:
    """A tagger with the options for raw text."""

    tagger: Tagger
    segmenter: Tagger | None = None
    min_probability: float | None = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        if not len(self.tagger.encoder.templates):
            raise InputError("This tagger was trained on custom features, so it cannot take raw text.")
        if self.segmenter and self.tagger.tokenizer.by_character:
            raise InputError("This tagger's tokens are characters, so it needs no `segmenter=`.")
        probability = self.min_probability
        if probability is not None and not (isinstance(probability, Real) and 0 <= probability <= 1):
            raise InputError(f"`min_probability=` must be from 0 to 1; got {probability!r}.")

    def tokenize_texts(self, texts: Sequence[str]) -> TokenizedTexts:
        if self.segmenter:
            tokens = " ".join(segment_texts(self.segmenter, texts, self.n_jobs)).split()
            return TokenizedTexts.locate_tokens(texts, tokens)
        tokens = self.tagger.tokenizer.split_texts(texts)
        if self.tagger.tokenizer.has_unspaced_words:
            _check_segmented(tokens)
        return TokenizedTexts.locate_tokens(texts, tokens)

    def tag_texts(self, texts: Sequence[str]) -> TaggedTexts:
        """Return the tags and the spans. If the tags mark no spans, each token is one."""
        tokenized = self.tokenize_texts(texts)
        spans_by_text: list[list[dict[str, Any]]] = [[] for _ in texts]
        if not tokenized.tokens:
            return TaggedTexts(tokenized, [], spans_by_text)
        tags, spans, probabilities = self._predict_spans(FlatSequences(tokenized.tokens, tokenized.sequence_offsets))

        is_kept = probabilities >= (self.min_probability or 0)
        for start, stop in zip(spans.starts[~is_kept], spans.stops[~is_kept], strict=True):
            tags[start:stop] = [None] * (stop - start)
        columns = (
            np.searchsorted(tokenized.text_offsets, spans.starts, "right") - 1,
            tokenized.starts[spans.starts],
            tokenized.ends[spans.stops - 1],
            spans.labels,
            probabilities,
        )
        kept_columns = [column[is_kept].tolist() for column in columns]
        for text_index, start, end, label, probability in zip(*kept_columns, strict=True):
            text = texts[text_index][start:end]
            span = {"start": start, "end": end, "label": label, "text": text, "probability": probability}
            spans_by_text[text_index].append(span)
        return TaggedTexts(tokenized, tags, spans_by_text)

    def _predict_spans(self, sequences: FlatSequences) -> tuple[list[Tag], Spans, Array]:
        """Return the tags, their spans, and the probability that each span has exactly that range and label."""
        tagger = self.tagger

        def decode_batch(batch: FlatSequences, tokens: TokenFeatureMatrix) -> tuple[Array, Array]:
            states = tagger.chain_model.decode(tokens)
            return states, tagger.chain_model.compute_path_probabilities(tokens, states)

        results = tagger.map_batches(decode_batch, sequences, self.n_jobs)
        states, (marginals, conditionals) = map(np.hstack, zip(*results, strict=True))
        tags = tagger.scheme.decode_states(states, sequences.sequence_offsets)
        tag_list = tags.tolist()
        if not tagger.scheme.prefixes:
            return tag_list, Spans(np.arange(len(tags)), np.arange(len(tags)) + 1, tags), marginals

        spans = find_spans(build_tag_sequences(tag_list, sequences.sequence_offsets))
        cumulative_logs = np.cumsum(np.log(conditionals.clip(_MIN_PROBABILITY, 1)))
        continuation_probabilities = np.exp(cumulative_logs[spans.stops - 1] - cumulative_logs[spans.starts])
        return tag_list, spans, marginals[spans.starts] * continuation_probabilities


def apply_dictionary(tagger: Tagger, segmenter: Tagger | None, dictionary: Any) -> tuple[Tagger, Tagger | None]:
    """Return the two models with the user's `dictionary`. With a segmenter, that keeps every entry as one token."""
    if dictionary is None or segmenter is None:
        return tagger.apply_dictionary(dictionary), segmenter
    entries = load_dictionary(dictionary)
    labelled_entries = {phrase: label for phrase, label in entries.items() if label}
    return tagger.apply_dictionary(labelled_entries, are_tokens=True), segmenter.apply_dictionary(list(entries))


def _check_segmented(tokens: list[str]) -> None:
    """Raise `InputError` if the runs of a script without spaces are too long to be words."""
    runs = _UNSPACED_RUN.findall(" ".join(tokens))
    letter_count = sum(map(str.isalpha, "".join(runs)))
    if letter_count > _MAX_MEAN_UNSPACED_WORD_LENGTH * len(runs):
        raise InputError(
            f"This tagger's tokens are words, but {truncate_text(max(runs, key=len))!r} has no spaces between its "
            "words. Give a `segmenter=`."
        )
