"""Raw texts with the character offsets of their tokens, and their division into sentences."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

_WHITESPACE_CODE_POINT_LIMIT = 0x3001
_UNSPACED_TERMINATORS = frozenset("。！？")
_TERMINATORS = _UNSPACED_TERMINATORS | set(".!?…।؟")
_CLOSING_SYMBOLS = frozenset("\"'”’」』)）")
_LINE_FEED = ord("\n")


@dataclass
class TokenizedTexts:
    """The concatenated tokens of some texts."""

    texts: Sequence[str]
    tokens: list[str]
    starts: Array
    ends: Array
    """With `starts`, the character range of each token in its text."""
    text_offsets: Array
    """The index of each text's first token, followed by the token count."""
    sequence_offsets: Array
    """The same for each sentence."""

    @classmethod
    def locate_tokens(cls, texts: Sequence[str], tokens: list[str]) -> TokenizedTexts:
        """Return the positions of `tokens`, which together must have every character of `texts` but the whitespace."""
        code_points = np.frombuffer(" ".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
        positions = np.flatnonzero(~_build_whitespace_table().take(code_points, mode="clip"))
        lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
        starts = positions[np.cumsum(lengths) - lengths]
        text_starts = np.cumsum([0, *(len(text) + 1 for text in texts)])
        text_offsets = np.searchsorted(starts, text_starts)

        # A blank line ends a sentence. A single line break does not, since a paragraph may be wrapped.
        next_tokens = np.searchsorted(starts, np.flatnonzero(code_points == _LINE_FEED))
        paragraph_offsets = next_tokens[1:][np.diff(next_tokens) == 0]
        sentence_offsets = _find_sentence_starts(tokens, starts[1:] > (starts + lengths)[:-1])
        sequence_offsets = np.unique(np.concatenate([text_offsets, paragraph_offsets, sentence_offsets]))
        starts -= text_starts[:-1].repeat(np.diff(text_offsets))
        return cls(texts, tokens, starts, starts + lengths, text_offsets, sequence_offsets)

    def split_by_text(self, values: list[Any]) -> list[list[Any]]:
        """Return `values`, which has one element per token, as one list per text."""
        return split_at_offsets(values, self.text_offsets)


def split_at_offsets(values: list[Any], offsets: Array) -> list[list[Any]]:
    return [values[start:stop] for start, stop in pairwise(offsets.tolist())]


def validate_texts(texts: Any) -> list[str]:
    """Return the user's texts as a list, or raise `InputError` if they are not a sequence of strings."""
    if isinstance(texts, str | bytes | dict) or len(getattr(texts, "shape", ())) > 1 or not hasattr(texts, "__iter__"):
        raise InputError(
            f"texts must be a list of strings; got a {type(texts).__name__}. For one text, give a list of one."
        )
    text_list = list(texts)
    for index, text in enumerate(text_list):
        if not isinstance(text, str):
            raise InputError(f"Text {index} (counting from 0) is of type {type(text).__name__}, and not a string.")
    return text_list


@functools.cache
def _build_whitespace_table() -> Array:
    """Return whether each code point is whitespace. The last entry stands for all the higher ones."""
    return np.array([chr(code_point).isspace() for code_point in range(_WHITESPACE_CODE_POINT_LIMIT + 1)])


def _find_sentence_starts(tokens: list[str], has_space_after: Array) -> Array:
    """Return the token after each terminator. In a spaced script, it needs a space and no lower-case initial."""
    sentence_starts = []
    last_index = len(tokens) - 1
    for terminator_index in [index for index, token in enumerate(tokens) if token in _TERMINATORS]:
        index = terminator_index
        while index < last_index and tokens[index + 1] in _CLOSING_SYMBOLS and not has_space_after[index]:
            index += 1
        if index == last_index:
            break
        initial = tokens[index + 1][0]
        is_new_sentence = has_space_after[index] and initial.isalpha() and not initial.islower()
        if is_new_sentence or tokens[terminator_index] in _UNSPACED_TERMINATORS:
            sentence_starts.append(index + 1)
    return np.array(sentence_starts, np.int64)
