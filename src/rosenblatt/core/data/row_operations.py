"""The operations on one row that compiled loops use, each with an implementation for every matrix layout.

`dispatch_by_layout` selects the implementation at compile time from the type of `X`:

    layout  X                                                     shape of `weights`
    dense   a C-contiguous array                                  (outputs, features)
    sparse  the tuple (data, indices, indptr) of a CSR matrix     (features, outputs)
    basis   `CompiledBasisRows`, the input of an additive model   (outputs, features)

`weights` is float64, and its layout makes a row read it in memory order. A CSR row's column indices must be sorted.

An *entry* is a stored value of a row, and `entry` is its index: the column of a dense row, the index into a CSR
matrix's `data`, or the index into the buffer of an expanded basis row.

Indices are cast to `np.uintp` because Numba checks each signed index for a negative value, which counts from the end.
"""

from typing import Any

import numpy as np

from rosenblatt.core.data.basis_rows import CACHED_ENTRY_COUNT, CompiledBasisRows, expand_basis_row
from rosenblatt.core.runtime.jit import Array, dispatch_by_layout, jit_inline, jit_noinline
from rosenblatt.core.runtime.simd import (
    SIMD_WIDTH,
    Vector,
    add_vectors,
    broadcast_scalar,
    fused_multiply_add,
    gather_vector,
    load_masked_vector,
    load_vector,
    prefetch,
    store_vector,
    sum_lanes,
    unfused_multiply_add,
)

type CsrTuple = tuple[Array, Array, Array]
type CompiledRows = Any
"""An array, a `CsrTuple` or a `CompiledBasisRows`. Numba compiles a separate version of a function for each."""
type OutputRange = tuple[int, int] | None
"""The (start, stop) of a range of outputs, or None for a binary model's one output, which compiles to faster code."""
type _Entry = tuple[tuple[np.uintp, np.uintp], np.float64]

SCORE_PADDING = 2 * SIMD_WIDTH
"""The number of elements after the last output that `compute_multiple_dots` may overwrite in `scores`."""

# The indices of a `CsrTuple`.
_DATA = 0
_INDICES = 1
_INDPTR = 2

_FLOAT64_BYTES = 8
# The numbers of elements in a 64-byte cache line.
_FLOAT64_PER_CACHE_LINE = 8
_INT32_PER_CACHE_LINE = 16

_UNCONDITIONAL_PREFETCH_COUNT = 4
_DENSE_OUTPUT_BLOCK_SIZE = 5


@jit_inline
def _load_up_to(array: Array, offset: int, count: int) -> Vector:
    """Return up to `count` elements, starting at `offset`, padded with zeros."""
    # A masked load is slow on processors without mask registers, so only the end of a row uses one.
    return load_vector(array, offset) if count >= SIMD_WIDTH else load_masked_vector(array, offset, count)


def _get_entry_range_dense(X: Array, row: int) -> tuple[int, int]:
    return 0, X.shape[1]


def _get_entry_range_sparse(X: CsrTuple, row: int) -> tuple[np.intp, np.intp]:
    start = np.intp(X[_INDPTR][np.uintp(row)])
    stop = np.intp(X[_INDPTR][np.uintp(row + 1)])
    return start, stop


def _get_entry_range_basis(X: CompiledBasisRows, row: int) -> tuple[int, int]:
    return 0, expand_basis_row(X, row)


get_entry_range = dispatch_by_layout(_get_entry_range_dense, _get_entry_range_sparse, _get_entry_range_basis)
"""Return the (start, stop) of a row's entries. For basis rows, this also expands the row into the buffer."""


def _get_entry_dense(X: Array, row: int, entry: int, output_index: int) -> _Entry:
    weight_index = (np.uintp(output_index), np.uintp(entry))
    return weight_index, np.float64(X[np.uintp(row), np.uintp(entry)])


def _get_entry_sparse(X: CsrTuple, row: int, entry: int, output_index: int) -> _Entry:
    column = np.uintp(np.uint32(X[_INDICES][np.uintp(entry)]))
    weight_index = (column, np.uintp(output_index))
    return weight_index, np.float64(X[_DATA][np.uintp(entry)])


def _get_entry_basis(X: CompiledBasisRows, row: int, entry: int, output_index: int) -> _Entry:
    weight_index = (np.uintp(output_index), np.uintp(X.columns[np.uintp(entry)]))
    return weight_index, X.values[np.uintp(entry)]


get_entry = dispatch_by_layout(_get_entry_dense, _get_entry_sparse, _get_entry_basis)
"""Return the two-dimensional index in `weights` of an entry's weight for one output, and the entry's value."""


def _get_entry_column_dense(X: Array, entry: int) -> np.uintp:
    return np.uintp(entry)


def _get_entry_column_sparse(X: CsrTuple, entry: int) -> np.uintp:
    return np.uintp(np.uint32(X[_INDICES][np.uintp(entry)]))


get_entry_column = dispatch_by_layout(_get_entry_column_dense, _get_entry_column_sparse)
"""Return the column index of an entry. Basis rows are not supported."""


def _prefetch_row_dense(X: Array, row: int) -> None:
    for column in range(0, X.shape[1], SIMD_WIDTH):
        prefetch(X, row * X.shape[1] + column)


def _prefetch_row_sparse(X: CsrTuple, row: int) -> None:
    start, stop = get_entry_range(X, row)
    # Each iteration covers one cache line of int32 indices, and the two lines of their float64 values.
    for entry in range(start, stop + (_INT32_PER_CACHE_LINE - 1), _INT32_PER_CACHE_LINE):
        prefetch(X[_DATA], entry)
        prefetch(X[_DATA], entry + _FLOAT64_PER_CACHE_LINE)
        prefetch(X[_INDICES], entry)


def _prefetch_row_basis(X: CompiledBasisRows, row: int) -> None:
    prefetch_row(X.raw_rows, row)


prefetch_row = dispatch_by_layout(_prefetch_row_dense, _prefetch_row_sparse, _prefetch_row_basis)
"""Start loading a row into the processor's cache."""


def _prefetch_row_offset_dense(X: Array, row: int) -> None:
    pass


def _prefetch_row_offset_sparse(X: CsrTuple, row: int) -> None:
    prefetch(X[_INDPTR], row)


def _prefetch_row_offset_basis(X: CompiledBasisRows, row: int) -> None:
    prefetch_row_offset(X.raw_rows, row)


prefetch_row_offset = dispatch_by_layout(
    _prefetch_row_offset_dense, _prefetch_row_offset_sparse, _prefetch_row_offset_basis
)
"""Start loading a sparse row's element of `indptr`, which a later `prefetch_row` reads."""


@jit_inline
def compute_ordered_dot(X: CompiledRows, row: int, weights: Array, output_index: int) -> float:
    """Return w·x summed from left to right. This is the reference value wherever rounding could change a decision."""
    start, stop = get_entry_range(X, row)
    dot_product = 0.0
    for entry in range(start, stop):
        weight_index, value = get_entry(X, row, entry, output_index)
        dot_product += weights[weight_index] * value
    return dot_product


@jit_noinline
def compute_ordered_dot_noinline(X: CompiledRows, row: int, weights: Array, output_index: int) -> float:
    """Return `compute_ordered_dot`, without inlining it into a hot loop that rarely needs it."""
    return compute_ordered_dot(X, row, weights, output_index)


def _compute_single_dot_dense(X: Array, row: int, next_row: int, weights: Array) -> tuple[float, float]:
    feature_count = X.shape[1]
    row_offset = row * feature_count
    next_row_offset = next_row * feature_count
    even_dots = odd_dots = even_squares = odd_squares = broadcast_scalar(0.0)
    column = 0
    # The main loop reads two vectors per iteration, into independent accumulators for the even and the odd vectors.
    while column + 2 * SIMD_WIDTH <= feature_count:
        prefetch(X, next_row_offset + column)
        if X.itemsize == _FLOAT64_BYTES:  # Two float64 vectors span two cache lines.
            prefetch(X, next_row_offset + column + SIMD_WIDTH)
        values = load_vector(X, row_offset + column)
        odd_values = load_vector(X, row_offset + column + SIMD_WIDTH)
        even_dots = fused_multiply_add(values, load_vector(weights, column), even_dots)
        odd_dots = fused_multiply_add(odd_values, load_vector(weights, column + SIMD_WIDTH), odd_dots)
        even_squares = fused_multiply_add(values, values, even_squares)
        odd_squares = fused_multiply_add(odd_values, odd_values, odd_squares)
        column += 2 * SIMD_WIDTH
    # Fewer than two full vectors remain, and masked loads pad them with zeros.
    while column < feature_count:
        prefetch(X, next_row_offset + column)
        values = load_masked_vector(X, row_offset + column, feature_count - column)
        odd_dots = fused_multiply_add(values, load_masked_vector(weights, column, feature_count - column), odd_dots)
        odd_squares = fused_multiply_add(values, values, odd_squares)
        column += SIMD_WIDTH
    prefetch(X, next_row_offset + feature_count - 1)
    return sum_lanes(add_vectors(even_dots, odd_dots)), sum_lanes(add_vectors(even_squares, odd_squares))


def _compute_single_dot_sparse(X: CsrTuple, row: int, next_row: int, weights: Array) -> tuple[float, float]:
    entry, stop = get_entry_range(X, row)
    next_row_entry, next_row_stop = get_entry_range(X, next_row)
    dots = squares = broadcast_scalar(0.0)
    # Each iteration prefetches one vector of the next row. Prefetching a long row at once would stall the processor.
    while entry + SIMD_WIDTH <= stop:
        prefetch(X[_DATA], next_row_entry)
        prefetch(X[_INDICES], next_row_entry)
        values = load_vector(X[_DATA], entry)
        dots = fused_multiply_add(values, gather_vector(weights, X[_INDICES], entry, SIMD_WIDTH), dots)
        squares = fused_multiply_add(values, values, squares)
        entry += SIMD_WIDTH
        next_row_entry += SIMD_WIDTH
    # Less than one vector remains. The padding lanes of `values` are zero, so they add nothing.
    values = load_masked_vector(X[_DATA], entry, stop - entry)
    dots = fused_multiply_add(values, gather_vector(weights, X[_INDICES], entry, stop - entry), dots)
    squares = fused_multiply_add(values, values, squares)
    # The rest of the next row gets a fixed number of prefetches first, since a variable-length loop is mispredicted.
    for vector_index in range(_UNCONDITIONAL_PREFETCH_COUNT):
        prefetch(X[_DATA], next_row_entry + vector_index * SIMD_WIDTH)
        prefetch(X[_INDICES], next_row_entry + vector_index * SIMD_WIDTH)
    for remaining_entry in range(
        next_row_entry + _UNCONDITIONAL_PREFETCH_COUNT * SIMD_WIDTH, next_row_stop, SIMD_WIDTH
    ):
        prefetch(X[_DATA], remaining_entry)
        prefetch(X[_INDICES], remaining_entry)
    return sum_lanes(dots), sum_lanes(squares)


def _compute_single_dot_basis(X: CompiledBasisRows, row: int, next_row: int, weights: Array) -> tuple[float, float]:
    prefetch_row(X.raw_rows, next_row)
    entry_count = expand_basis_row(X, row)
    # The dense part is a matrix of one row. The loop adds the sparse part.
    dot_product, squared_norm = compute_single_dot(X.dense_values, 0, 0, weights)
    for entry in range(X.dense_values.shape[1], entry_count):
        weight_index, value = get_entry(X, row, entry, 0)
        dot_product += weights[weight_index] * value
        squared_norm += value * value
    return dot_product, squared_norm


compute_single_dot = dispatch_by_layout(
    _compute_single_dot_dense, _compute_single_dot_sparse, _compute_single_dot_basis
)
"""Return w·x and ‖x‖² for `weights` with one output, and prefetch `next_row`."""


def _compute_multiple_dots_dense(
    X: Array, row: int, next_row: int, weights: Array, output_start: int, output_stop: int, scores: Array
) -> float:
    feature_count = X.shape[1]
    stride = weights.shape[1]
    last_output = output_stop - 1
    squares = broadcast_scalar(0.0)
    # A block of five outputs shares each load of the row, and its independent accumulators hide the latency of an
    # addition. A partial block repeats `last_output`, and writes the extra results into the padding of `scores`.
    for output in range(output_start, output_stop, _DENSE_OUTPUT_BLOCK_SIZE):
        dots0 = dots1 = dots2 = dots3 = dots4 = squares = broadcast_scalar(0.0)
        for column in range(0, feature_count, SIMD_WIDTH):
            prefetch(X, next_row * feature_count + column)
            remaining_count = feature_count - column
            values = _load_up_to(X, row * feature_count + column, remaining_count)
            squares = fused_multiply_add(values, values, squares)
            weights0 = _load_up_to(weights, output * stride + column, remaining_count)
            dots0 = fused_multiply_add(values, weights0, dots0)
            weights1 = _load_up_to(weights, min(output + 1, last_output) * stride + column, remaining_count)
            dots1 = fused_multiply_add(values, weights1, dots1)
            weights2 = _load_up_to(weights, min(output + 2, last_output) * stride + column, remaining_count)
            dots2 = fused_multiply_add(values, weights2, dots2)
            weights3 = _load_up_to(weights, min(output + 3, last_output) * stride + column, remaining_count)
            dots3 = fused_multiply_add(values, weights3, dots3)
            weights4 = _load_up_to(weights, min(output + 4, last_output) * stride + column, remaining_count)
            dots4 = fused_multiply_add(values, weights4, dots4)
        scores[output] = sum_lanes(dots0)
        scores[output + 1] = sum_lanes(dots1)
        scores[output + 2] = sum_lanes(dots2)
        scores[output + 3] = sum_lanes(dots3)
        scores[output + 4] = sum_lanes(dots4)
    prefetch(X, next_row * feature_count + feature_count - 1)
    return sum_lanes(squares)


def _compute_multiple_dots_sparse(
    X: CsrTuple, row: int, next_row: int, weights: Array, output_start: int, output_stop: int, scores: Array
) -> float:
    prefetch_row(X, next_row)
    start, stop = get_entry_range(X, row)
    squared_norm = 0.0
    # A feature's weights are contiguous, so each lane accumulates one output, and a block has two vectors of outputs.
    for output in range(output_start, output_stop, 2 * SIMD_WIDTH):
        lower_dots = upper_dots = broadcast_scalar(0.0)
        squared_norm = 0.0
        for entry in range(start, stop):
            (column, _), value = get_entry(X, row, entry, 0)
            offset = np.intp(column) * weights.shape[1] + output
            lower_weights = load_masked_vector(weights, offset, output_stop - output)
            lower_dots = unfused_multiply_add(broadcast_scalar(value), lower_weights, lower_dots)
            if output_stop - output > SIMD_WIDTH:
                upper_weights = load_masked_vector(weights, offset + SIMD_WIDTH, output_stop - output - SIMD_WIDTH)
                upper_dots = unfused_multiply_add(broadcast_scalar(value), upper_weights, upper_dots)
            squared_norm += value * value
        store_vector(scores, output, lower_dots)
        store_vector(scores, output + SIMD_WIDTH, upper_dots)
    return squared_norm


def _compute_multiple_dots_basis(
    X: CompiledBasisRows, row: int, next_row: int, weights: Array, output_start: int, output_stop: int, scores: Array
) -> float:
    prefetch_row(X.raw_rows, next_row)
    entry_count = expand_basis_row(X, row)
    squared_norm = compute_multiple_dots(X.dense_values, 0, 0, weights, output_start, output_stop, scores)
    for entry in range(X.dense_values.shape[1], entry_count):
        (_, column), value = get_entry(X, row, entry, 0)
        squared_norm += value * value
        for output in range(output_start, output_stop):
            scores[np.uintp(output)] += weights[np.uintp(output), column] * value
    return squared_norm


compute_multiple_dots = dispatch_by_layout(
    _compute_multiple_dots_dense, _compute_multiple_dots_sparse, _compute_multiple_dots_basis
)
"""Write w·x to `scores[output_start:output_stop]`, prefetch `next_row`, and return ‖x‖²."""


def _add_scaled_row_dense(X: Array, row: int, weights: Array, output_index: int, scale: float) -> None:
    feature_count = X.shape[1]
    scales = broadcast_scalar(scale)
    offset = output_index * weights.shape[1]
    for column in range(0, feature_count, SIMD_WIDTH):
        values = _load_up_to(X, row * feature_count + column, feature_count - column)
        updated_weights = unfused_multiply_add(values, scales, load_vector(weights, offset + column))
        store_vector(weights, offset + column, updated_weights)


def _add_scaled_row_sparse(X: CsrTuple, row: int, weights: Array, output_index: int, scale: float) -> None:
    start, stop = get_entry_range(X, row)
    for entry in range(start, stop):
        weight_index, value = get_entry(X, row, entry, output_index)
        weights[weight_index] += value * scale


def _add_scaled_row_basis(X: CompiledBasisRows, row: int, weights: Array, output_index: int, scale: float) -> None:
    """Add the row in the buffer. `row` must be the row that was scored last, since it is not expanded again."""
    add_scaled_row(X.dense_values, 0, weights, output_index, scale)
    for entry in range(X.dense_values.shape[1], X.cache_state[CACHED_ENTRY_COUNT]):
        weight_index, value = get_entry(X, row, entry, output_index)
        weights[weight_index] += value * scale


add_scaled_row = dispatch_by_layout(_add_scaled_row_dense, _add_scaled_row_sparse, _add_scaled_row_basis)
"""Apply w += scale·x to one output. For dense rows, `weights.shape[1]` must be a multiple of `SIMD_WIDTH`."""


@jit_inline
def compute_dot_products(
    X: CompiledRows, row: int, next_row: int, weights: Array, output_range: OutputRange, scores: Array
) -> float:
    """Write w·x to `scores` for each output in `output_range`, prefetch `next_row`, and return ‖x‖²."""
    if output_range is None:
        scores[0], squared_norm = compute_single_dot(X, row, next_row, weights)
        return squared_norm
    else:
        return compute_multiple_dots(X, row, next_row, weights, output_range[0], output_range[1], scores)


@jit_inline
def resolve_output_range(output_range: OutputRange) -> tuple[int, int]:
    """Return the (start, stop) of `output_range`, which is (0, 1) for None."""
    if output_range is None:
        return 0, 1
    else:
        return output_range


@jit_inline
def compute_rounding_bound(feature_count: int, max_weight_norm: Any) -> float:
    """Return c such that two summation orders of w·x differ by at most c·‖x‖, if ‖w‖ <= `max_weight_norm`."""
    return 2.0**-51 * (feature_count + 2) * max_weight_norm
