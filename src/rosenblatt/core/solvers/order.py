"""The order of the rows in an epoch, generated in windows of `WINDOW_SIZE` rows.

The order depends only on the seed, the epoch and the row count. It is therefore the same for every solver, storage
format and thread, and needs no memory. Data that fits in one window is shuffled row by row. Longer data is divided
into strips: groups of `_STRIP_SIZE` adjacent rows, which share cache lines. The strips are shuffled, and a window
takes one row from each of its strips in turn, so that the classes are mixed even if the rows are sorted by label.
"""

import numpy as np

from rosenblatt.core.config import NO_SHUFFLE_SEED
from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline, jit_noinline
from rosenblatt.core.runtime.simd import multiply_high

WINDOW_SIZE = 512
NO_REPEATED_ROWS = np.empty(0, np.intp)
_STRIP_SIZE = 8
_STRIPS_PER_WINDOW = WINDOW_SIZE // _STRIP_SIZE
_STRIP_OFFSET_SHIFT = 61
"""The right shift that reduces a 64-bit hash to an offset within a strip."""
_PERMUTATION_ROUND_COUNT = 3


@jit_inline
def _hash_uint64(value: np.uint64) -> np.uint64:
    """Return a 64-bit hash of `value`, with the constants of SplitMix64."""
    value += np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@jit_inline
def _permute_index(index: np.uint64, count: np.uint64, bit_count: np.uint64, key: np.uint64) -> np.uint64:
    """Return the image of `index` under the permutation of `range(count)` that `key` selects.

    A permutation of all `bit_count`-bit integers is applied repeatedly, until the result is less than `count`.
    """
    mask = (np.uint64(1) << bit_count) - np.uint64(1)
    half_bit_count = (bit_count + np.uint64(1)) >> np.uint64(1)
    while True:
        round_key = key
        for _ in range(_PERMUTATION_ROUND_COUNT):
            index = ((index + round_key) * np.uint64(0xBF58476D1CE4E5B9)) & mask
            index ^= index >> half_bit_count
            round_key >>= np.uint64(16)
        if index < count:
            return index


@jit_inline
def _generate_window(out: Array, row_count: int, seed: int, epoch: int, window_index: int) -> int:  # noqa: C901
    """Write the row indices of one window to `out`, and return their number."""
    if seed == NO_SHUFFLE_SEED or row_count <= WINDOW_SIZE:
        window_length = min(WINDOW_SIZE, row_count - window_index * WINDOW_SIZE)
        for offset in range(window_length):
            out[offset] = window_index * WINDOW_SIZE + offset
        if seed == NO_SHUFFLE_SEED:
            return window_length
    key = _hash_uint64(_hash_uint64(np.uint64(seed)) + np.uint64(epoch))
    if row_count <= WINDOW_SIZE:
        for offset in range(1, row_count):  # A Fisher-Yates shuffle.
            other_offset = multiply_high(_hash_uint64(key + np.uint64(offset)), np.uint64(offset + 1))
            out[offset], out[other_offset] = out[other_offset], out[offset]
        return row_count

    strip_count = (row_count + _STRIP_SIZE - 1) // _STRIP_SIZE
    bit_count = 1
    while 1 << bit_count < strip_count:
        bit_count += 1
    window_strip_count = min(_STRIPS_PER_WINDOW, strip_count - window_index * _STRIPS_PER_WINDOW)
    has_partial_strip = False
    # The window starts with one random row of each strip. XOR with 1, 2, ... then gives the strip's other rows.
    for offset in range(window_strip_count):
        unshuffled_strip = np.uint64(window_index * _STRIPS_PER_WINDOW + offset)
        strip = _permute_index(unshuffled_strip, np.uint64(strip_count), np.uint64(bit_count), key)
        offset_in_strip = np.intp(_hash_uint64(key + strip) >> np.uint64(_STRIP_OFFSET_SHIFT))
        out[offset] = np.intp(strip) * _STRIP_SIZE + offset_in_strip
        has_partial_strip |= np.intp(strip) == row_count // _STRIP_SIZE
    for round_index in range(1, _STRIP_SIZE):
        for offset in range(window_strip_count):
            out[np.uintp(round_index * window_strip_count + offset)] = out[offset] ^ round_index
    if not has_partial_strip:
        return window_strip_count * _STRIP_SIZE

    # The last strip extends past the last row, so remove the indices that are out of range.
    window_length = 0
    for offset in range(window_strip_count * _STRIP_SIZE):
        out[window_length] = out[offset]
        window_length += out[offset] < row_count
    return window_length


@jit_noinline
def fill_window(
    out: Array,
    unfiltered_out: Array,
    row_count: int,
    row_weights: Array,
    repeated_rows: Array,
    seed: int,
    epoch: int,
    window_index: int,
) -> int:
    """Write one window's rows of nonzero weight to `out`, and return their number.

    A row of weight 0 must not count as a step in an average or a penalty, so only `unfiltered_out` includes it.
    `repeated_rows` are shuffled as if they were appended to the data.
    """
    unfiltered_length = _generate_window(unfiltered_out, row_count + len(repeated_rows), seed, epoch, window_index)
    window_length = 0
    for offset in range(unfiltered_length):
        index = unfiltered_out[offset]
        row = index if index < row_count else repeated_rows[index - row_count]
        out[np.uintp(window_length)] = row
        unfiltered_out[offset] = row
        window_length += len(row_weights) == 0 or row_weights[np.uintp(row)] != 0
    return window_length


@jit_inline
def to_memory_order_index(offset: int) -> int:
    """Return the offset at which to read a full shuffled window, so that the rows of each strip are consecutive."""
    return offset % _STRIP_SIZE * _STRIPS_PER_WINDOW + offset // _STRIP_SIZE


@jit_cached
def _fill_epoch_order(
    out: Array, row_count: int, row_weights: Array, repeated_rows: Array, seed: int, epoch: int
) -> int:
    """Write every window of an epoch to `out`, and return the number of steps."""
    step_count = 0
    for window_index in range((row_count + len(repeated_rows) + WINDOW_SIZE - 1) // WINDOW_SIZE):
        window = out[step_count:]
        step_count += fill_window(window, window, row_count, row_weights, repeated_rows, seed, epoch, window_index)
    return step_count


def generate_epoch_order(
    row_count: int, seed: int, epoch: int, row_weights: Array | None = None, repeated_rows: Array = NO_REPEATED_ROWS
) -> Array:
    """Return the row index of each step of an epoch. Rows of weight 0 are omitted."""
    if row_weights is None:
        row_weights = np.empty(0)
    order = np.empty(row_count + len(repeated_rows) + _STRIP_SIZE, np.intp)  # A partial strip is written in full.
    step_count = _fill_epoch_order(order, row_count, row_weights, repeated_rows, seed, epoch)
    return order[:step_count]
