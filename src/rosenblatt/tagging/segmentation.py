"""Split raw text into words, with a tagger of characters."""

import operator
import re
from collections.abc import Sequence

import numpy as np
import regex

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.sequence.spans import build_tag_sequences, find_spans
from rosenblatt.errors import InputError
from rosenblatt.io.sentences.graphemes import ADDRESS_PATTERN, split_characters
from rosenblatt.preprocessing.tokens.encoder import FlatSequences
from rosenblatt.tagging.tagger import Tagger

_INDIVISIBLE = regex.compile(
    rf"{ADDRESS_PATTERN}|(?:[\p{{Latin}}\p{{Cyrillic}}\p{{Greek}}\d]\p{{M}}*|(?<=\d)[.．](?=\d)){{2,}}", regex.V1
)
"""What a segmenter of a script without spaces must not split: an address, a foreign word or a number."""


def segment_texts(tagger: Tagger, texts: Sequence[str], n_jobs: int | None = None, separator: str = " ") -> list[str]:
    """Return each text with `separator` inserted between its words, and otherwise unchanged."""
    if not tagger.scheme.is_segmentation:
        raise InputError("This tagger was not trained to segment text. Train one with `task='segment'`.")

    # Each whitespace-delimited chunk is one sequence of characters, and each predicted span is one word.
    chunks = [chunk for text in texts for chunk in text.split()]
    characters = FlatSequences.from_nested(map(split_characters, chunks), "tokens")
    words = find_spans(build_tag_sequences(tagger.predict(characters, n_jobs), characters.sequence_offsets))
    separators = np.full(len(characters.items), "", object)
    separators[words.starts] = separator
    separators[characters.sequence_offsets[:-1]] = ""
    if tagger.encoder.has_unspaced_script:
        separators[_find_indivisible_characters(chunks, characters)] = ""

    spaced_characters = list(map(operator.add, separators.tolist(), characters.items, strict=True))
    segmented_chunks = map("".join, characters.split_by_sequence(spaced_characters))
    return [re.sub(r"\S+", lambda _: next(segmented_chunks), text) for text in texts]


def _find_indivisible_characters(chunks: list[str], characters: FlatSequences) -> Array:
    """Return whether each character continues a match of `_INDIVISIBLE`."""
    joined_chunks = " ".join(chunks)
    is_continuation = np.zeros(len(joined_chunks), bool)
    for match in _INDIVISIBLE.finditer(joined_chunks):
        is_continuation[match.start() + 1 : match.end()] = True
    lengths = np.fromiter(map(len, characters.items), np.int64)
    chunk_indices = np.arange(len(chunks)).repeat(np.diff(characters.sequence_offsets))
    return is_continuation[np.cumsum(lengths) - lengths + chunk_indices]
