"""Character lookups and the hash function for compiled code. Saved models depend on it, so it must never change."""

import re
from collections.abc import Callable

import numpy as np

from rosenblatt.core.runtime.jit import Array, jit_inline

_UNSPACED_SCRIPT_CHARACTER = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)
"""The ranges are Thai and Lao, Myanmar, Khmer, and three of Chinese and Japanese characters."""

_CODE_POINT_COUNT = 0x110000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def is_unspaced(character: str) -> bool:
    """Return whether the character belongs to a script that puts no spaces between words."""
    return bool(_UNSPACED_SCRIPT_CHARACTER.match(character))


class CharacterTable:
    """Caches `compute_value`, which maps a character to a positive integer, in an array indexed by code point.

    Each entry is computed on first use, since computing all of them would take a second.
    """

    def __init__(self, compute_value: Callable[[str], int], dtype: type[np.unsignedinteger]) -> None:
        self._compute_value = compute_value
        self._values: Array = np.zeros(_CODE_POINT_COUNT, dtype)

    def look_up_text(self, text: str) -> tuple[Array, Array]:
        """Return the text's uint32 code points, and the value of each."""
        code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        values = self._values.take(code_points)
        if np.count_nonzero(values) < len(code_points):
            new_code_points = np.unique(code_points[values == 0])
            new_characters = map(chr, new_code_points.tolist())
            self._values[new_code_points] = [self._compute_value(character) for character in new_characters]
            values = self._values.take(code_points)
        return code_points, values


@jit_inline
def mix_hash(state: np.uint64, value: int | np.integer) -> np.uint64:
    """Return the hash `state` combined with `value`, by a multiplication and an xorshift."""
    state = (state ^ np.uint64(value)) * _HASH_MULTIPLIER
    return state ^ (state >> np.uint64(29))
