"""Which n-grams represent a text."""

import operator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.errors import InputError

MAX_NGRAM_LENGTH = 8


class NgramOptions(NamedTuple):
    """Each range has the minimum and the maximum length, or is None to omit that kind of n-gram."""

    lowercase: bool = True
    word_ngram_range: tuple[int, int] | None = (1, 2)
    char_ngram_range: tuple[int, int] | None = (3, 5)

    @classmethod
    def parse(cls, lowercase: Any, word_ngram_range: Any, char_ngram_range: Any) -> NgramOptions:
        """Return the validated options."""
        if not isinstance(lowercase, bool | np.bool_):
            raise InputError(f"lowercase must be True or False; got {lowercase!r}.")
        if word_ngram_range is None and char_ngram_range is None:
            raise InputError("word_ngram_range and char_ngram_range are both None, so a text has no features.")
        word_range = _parse_range("word_ngram_range", word_ngram_range)
        return cls(bool(lowercase), word_range, _parse_range("char_ngram_range", char_ngram_range))

    @property
    def length_bounds(self) -> tuple[int, int, int, int]:
        """The two ranges, in which an omitted kind has the empty range from 1 to 0."""
        return *(self.word_ngram_range or (1, 0)), *(self.char_ngram_range or (1, 0))


def _parse_range(name: str, value: Any) -> tuple[int, int] | None:
    if value is None:
        return None
    with suppress(TypeError, ValueError):
        min_length, max_length = map(operator.index, value)
        if 1 <= min_length <= max_length <= MAX_NGRAM_LENGTH:
            return min_length, max_length
    raise InputError(f"{name} must be None, or two ascending integers from 1 to {MAX_NGRAM_LENGTH}; got {value!r}.")


DEFAULT_NGRAM_OPTIONS = NgramOptions()
