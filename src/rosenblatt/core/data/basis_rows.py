"""The basis-function rows of an additive model, which compiled code expands one at a time from the raw rows.

A basis function is piecewise linear: clip(slope·x + intercept, lower bound, upper bound). A *block* is `SIMD_WIDTH`
basis functions, which are evaluated as one vector. An expanded row has two parts:

- The dense part has one basis function over the whole range of each numeric column, followed by one for each interval
  between two knots of a column's shape function.
- The sparse part has an entry for each missing value, for each value that has its own effect, for each raw column that
  is passed through unchanged, and for each of the four grid points around the row in each interaction's grid, with its
  bilinear interpolation weight.

An imputed category is distributed over the points of its axis, so its row may have an entry for every grid point.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rosenblatt.core.runtime.jit import (
    Array,
    dispatch_by_layout,
    jit_cached,
    jit_inline,
    jit_noinline,
    select_index_dtype,
    to_int64,
)
from rosenblatt.core.runtime.simd import (
    SIMD_WIDTH,
    Vector,
    broadcast_scalar,
    fused_multiply_add,
    load_vector,
    select_greater_equal,
    store_vector,
    sum_lanes,
)

GRID_SIZE = SIMD_WIDTH
"""The points on each axis of an interaction's grid. The last is for a missing value or the infrequent categories."""
_MIN_POINT_WEIGHT = 1e-14
"""A smaller weight is the rounding error of an imputation's sum."""
_CELL_CORNER_COUNT = 4
_PARAMETERS_PER_FUNCTION = 4

# The indices of `CompiledBasisRows.cache_state`.
_CACHED_ROW = 0
CACHED_ENTRY_COUNT = 1
_HAS_POINT_WEIGHTS = 2

# The columns of `CompiledBasisRows.raw_column_map`.
_BASIS_COLUMN = 0
_GRID_POINT = 1

# The columns of `CompiledBasisRows.interactions`.
_FIRST_AXIS = 0
_SECOND_AXIS = 1
_GRID_OFFSET = 2


# The columns of `CompiledBasisRows.peak_ranges`, and the rows of `CompiledBasisRows.peaks`.
_PEAK_INPUT = 0
_FIRST_PEAK = 1
_PEAK_COUNT = 2
_FIRST_PEAK_COLUMN = 3
_PEAK_START = 0
_PEAK_LOCATION = 1
_PEAK_SLOPE = 2
_PEAK_AMPLITUDE = 3


class CompiledBasisRows(NamedTuple):
    """The raw rows, the definition of the basis, and the buffers for one expanded row."""

    raw_rows: Any
    """An array, or the tuple (data, indices, indptr) of a CSR matrix. The numeric columns come first."""
    block_parameters: Array
    """For each block: the slopes, intercepts, lower bounds and upper bounds. The last blocks are the grid axes."""
    block_input_columns: Array
    """The numeric column that each block reads, except the whole-range blocks, which read one column in each lane."""
    fill_values: Array
    """For each numeric column, the value that represents a missing value."""
    missing_indicator_columns: Array
    """For each numeric column, the basis column of its missing-value indicator, or -1 if training had none missing."""
    raw_column_map: Array
    """For each raw column after the numeric ones: its basis column or -1, and `axis * GRID_SIZE + point` or -1."""
    interactions: Array
    """For each interaction: its two axes, and the first basis column of its grid."""

    peak_ranges: Array
    """For each numeric column with value effects: that column, its first peak, their count, and the first's column."""
    peaks: Array
    """Shape (4, peaks): where each triangular peak starts, its location, its slope and its amplitude."""

    # The remaining fields are buffers, which each expansion overwrites.
    numeric_values: Array
    """The row's numeric columns, with `fill_values` in place of NaN."""
    grid_positions: Array
    """The row's coordinate on each axis, from 0 to `GRID_SIZE - 1`."""
    point_weights: Array
    """For a row with an imputed category on an axis, the weight of each point of each axis. Otherwise all zeros."""
    dense_values: Array
    """A view of the dense part of `values`, as a matrix of one row."""
    values: Array
    """The value of each entry of the expanded row."""
    columns: Array
    """The basis column of each entry."""
    cache_state: Array
    """The index of the row in the buffers, its entry count, and whether `point_weights` has a nonzero element."""


@jit_inline
def _evaluate_block(inputs: Vector, block_parameters: Array, block: int) -> Vector:
    """Return the values of one block's basis functions at `inputs`."""
    offset = _PARAMETERS_PER_FUNCTION * SIMD_WIDTH * block
    slopes = load_vector(block_parameters, offset)
    intercepts = load_vector(block_parameters, offset + SIMD_WIDTH)
    values = fused_multiply_add(inputs, slopes, intercepts)
    lower_bounds = load_vector(block_parameters, offset + 2 * SIMD_WIDTH)
    upper_bounds = load_vector(block_parameters, offset + 3 * SIMD_WIDTH)
    # NaN also becomes the lower bound, so a grid position is always in range.
    values = select_greater_equal(values, lower_bounds, values, lower_bounds)
    return select_greater_equal(values, upper_bounds, upper_bounds, values)


def _read_raw_row_dense(raw_rows: Array, row: int, X: CompiledBasisRows, entry_count: int) -> int:
    for column in range(raw_rows.shape[1]):
        value = np.float64(raw_rows[np.uintp(row), np.uintp(column)])
        fill_value = X.fill_values[np.uintp(column)]
        is_present = value == value  # False for NaN.
        X.numeric_values[np.uintp(column)] = value if is_present else fill_value
    return entry_count


def _read_raw_row_sparse(raw_rows: tuple[Array, Array, Array], row: int, X: CompiledBasisRows, entry_count: int) -> int:
    data, indices, indptr = raw_rows
    for column in range(len(X.fill_values)):
        X.numeric_values[np.uintp(column)] = 0.0
    for entry in range(indptr[np.uintp(row)], indptr[np.uintp(row + 1)]):
        column = to_int64(indices[np.uintp(entry)])
        value = np.float64(data[np.uintp(entry)])
        if column < len(X.fill_values):
            is_present = value == value  # False for NaN.
            X.numeric_values[np.uintp(column)] = value if is_present else X.fill_values[np.uintp(column)]
        elif value != 0:
            basis_column = X.raw_column_map[np.uintp(column), _BASIS_COLUMN]
            point = X.raw_column_map[np.uintp(column), _GRID_POINT]
            # A branchless append: the next entry overwrites this one unless the count advances.
            X.columns[np.uintp(entry_count)] = basis_column
            X.values[np.uintp(entry_count)] = value
            entry_count += basis_column >= 0
            if point >= 0 and value == 1:
                X.grid_positions[np.uintp(point // GRID_SIZE)] = point % GRID_SIZE
            elif point >= 0:  # A one-hot value other than 1 belongs to an imputed category.
                X.point_weights[np.uintp(point)] = value
                X.cache_state[_HAS_POINT_WEIGHTS] = 1
    return entry_count


_read_raw_row = dispatch_by_layout(_read_raw_row_dense, _read_raw_row_sparse)
"""Fill `numeric_values` and the categorical axes, append the passthrough entries, and return the new entry count."""


@jit_inline
def expand_basis_row(X: CompiledBasisRows, row: int) -> int:
    """Expand `row` into the buffers of `X`, unless they already hold it, and return its entry count."""
    if X.cache_state[_CACHED_ROW] != row:
        entry_count = _fill_row_buffers(X, row)
        X.cache_state[_CACHED_ROW] = row
        X.cache_state[CACHED_ENTRY_COUNT] = entry_count
    return X.cache_state[CACHED_ENTRY_COUNT]


@jit_inline
def _fill_row_buffers(X: CompiledBasisRows, row: int) -> int:  # noqa: C901
    """Write the entries of `row` to `X.values` and `X.columns`, and return their count."""
    for axis in range(len(X.grid_positions)):
        X.grid_positions[np.uintp(axis)] = GRID_SIZE - 1
    entry_count = _read_raw_row(X.raw_rows, row, X, X.dense_values.shape[1])

    # The dense part: a whole-range block has one column in each lane, and an interval block one column in all lanes.
    whole_range_block_count = len(X.numeric_values) // SIMD_WIDTH
    dense_block_count = X.dense_values.shape[1] // SIMD_WIDTH
    for block in range(whole_range_block_count):
        inputs = load_vector(X.numeric_values, SIMD_WIDTH * block)
        store_vector(X.values, SIMD_WIDTH * block, _evaluate_block(inputs, X.block_parameters, block))
    for block in range(whole_range_block_count, dense_block_count):
        inputs = broadcast_scalar(X.numeric_values[X.block_input_columns[np.uintp(block)]])
        store_vector(X.values, SIMD_WIDTH * block, _evaluate_block(inputs, X.block_parameters, block))

    for column in range(len(X.missing_indicator_columns)):
        if (
            X.missing_indicator_columns[np.uintp(column)] >= 0
            and X.numeric_values[np.uintp(column)] == X.fill_values[np.uintp(column)]
        ):
            X.columns[np.uintp(entry_count)] = X.missing_indicator_columns[np.uintp(column)]
            X.values[np.uintp(entry_count)] = 1.0
            entry_count += 1

    entry_count = _append_value_effects(X, entry_count)

    # Each function of an axis rises from 0 to 1 between two knots, so their sum is the position on the axis.
    # A missing value keeps the initial position, which is the last point.
    for block in range(dense_block_count, len(X.block_input_columns)):
        input_column = X.block_input_columns[np.uintp(block)]
        if not (
            len(X.missing_indicator_columns)
            and X.missing_indicator_columns[input_column] >= 0
            and X.numeric_values[input_column] == X.fill_values[input_column]
        ):
            inputs = broadcast_scalar(X.numeric_values[input_column])
            position = sum_lanes(_evaluate_block(inputs, X.block_parameters, block))
            X.grid_positions[np.uintp(block - dense_block_count)] = position

    if X.cache_state[_HAS_POINT_WEIGHTS]:
        return _append_imputed_interactions(
            X.grid_positions, X.point_weights, X.interactions, X.columns, X.values, X.cache_state, entry_count
        )

    # Bilinear interpolation: (i, j) is the lower corner of the row's grid cell, and (u, v) its position in the cell.
    for interaction in range(len(X.interactions)):
        first_position = X.grid_positions[np.uintp(X.interactions[interaction, _FIRST_AXIS])]
        second_position = X.grid_positions[np.uintp(X.interactions[interaction, _SECOND_AXIS])]
        i = min(to_int64(first_position), GRID_SIZE - 2)
        j = min(to_int64(second_position), GRID_SIZE - 2)
        corner_column = X.interactions[interaction, _GRID_OFFSET] + GRID_SIZE * i + j
        u = first_position - i
        v = second_position - j
        for column_offset, weight in (
            (0, (1 - u) * (1 - v)),
            (1, (1 - u) * v),
            (GRID_SIZE, u * (1 - v)),
            (GRID_SIZE + 1, u * v),
        ):
            X.columns[np.uintp(entry_count)] = corner_column + column_offset
            X.values[np.uintp(entry_count)] = weight
            entry_count += 1
    return entry_count


@jit_inline
def _append_value_effects(X: CompiledBasisRows, entry_count: int) -> int:
    """Append an entry for each numeric value that lies on a peak, and return the new entry count."""
    for index in range(len(X.peak_ranges)):
        column = np.uintp(X.peak_ranges[index, _PEAK_INPUT])
        value = X.numeric_values[column]
        # A branchless binary search for the last peak that starts below the value.
        peak = X.peak_ranges[index, _FIRST_PEAK]
        candidate_count = X.peak_ranges[index, _PEAK_COUNT]
        while candidate_count > 1:
            half_count = candidate_count // 2
            peak += half_count * (X.peaks[_PEAK_START, np.uintp(peak + half_count)] < value)
            candidate_count -= half_count
        distance = abs(value - X.peaks[_PEAK_LOCATION, np.uintp(peak)])
        height = X.peaks[_PEAK_AMPLITUDE, np.uintp(peak)] - distance * X.peaks[_PEAK_SLOPE, np.uintp(peak)]
        peak_index = peak - X.peak_ranges[index, _FIRST_PEAK]
        X.columns[np.uintp(entry_count)] = X.peak_ranges[index, _FIRST_PEAK_COLUMN] + peak_index
        X.values[np.uintp(entry_count)] = height
        entry_count += (height > 0) & (value != X.fill_values[column])
    return entry_count


@jit_noinline
def _append_imputed_interactions(
    grid_positions: Array,
    point_weights: Array,
    interactions: Array,
    columns: Array,
    values: Array,
    cache_state: Array,
    entry_count: int,
) -> int:
    """Append the interaction entries of a row with an imputed category, reset `point_weights`, and return the count."""
    # On each axis, the weight that imputation left unassigned is interpolated between the points around the position.
    for axis in range(len(grid_positions)):
        remainder = 1.0
        for point in range(GRID_SIZE):
            remainder -= point_weights[GRID_SIZE * axis + point]
        for point in range(GRID_SIZE):
            point_weights[GRID_SIZE * axis + point] += remainder * max(0.0, 1 - abs(grid_positions[axis] - point))
    for interaction in range(len(interactions)):
        for grid_index in range(GRID_SIZE * GRID_SIZE):
            first_weight = point_weights[GRID_SIZE * interactions[interaction, _FIRST_AXIS] + grid_index // GRID_SIZE]
            second_weight = point_weights[GRID_SIZE * interactions[interaction, _SECOND_AXIS] + grid_index % GRID_SIZE]
            columns[entry_count] = interactions[interaction, _GRID_OFFSET] + grid_index
            values[entry_count] = first_weight * second_weight
            entry_count += values[entry_count] > _MIN_POINT_WEIGHT
    for point in range(len(point_weights)):
        point_weights[point] = 0.0
    cache_state[_HAS_POINT_WEIGHTS] = 0
    return entry_count


@jit_cached
def _write_csr_arrays(X: CompiledBasisRows, data: Array, indices: Array, indptr: Array) -> None:
    """Write the nonzero entries of every row. `data` and `indices` need one spare element for the branchless append."""
    for row in range(len(indptr) - 1):
        offset = indptr[row]
        for entry in range(expand_basis_row(X, row)):
            data[offset] = X.values[entry]
            indices[offset] = X.columns[entry]
            offset += X.values[entry] != 0
        indptr[row + 1] = offset


@dataclass
class BasisRows:
    """A lazy matrix of expanded rows, which training and scoring use without materialising it."""

    raw_rows: Array | sparse.csr_array
    shape: tuple[int, int]
    size: int
    """The approximate number of entries in all the expanded rows."""
    make_compiled_rows: Callable[[], CompiledBasisRows]
    """Each call allocates new buffers, so that threads can share the rows."""
    expand_rows: Callable[[Any], BasisRows]
    """Returns other raw rows in the same basis."""

    def __getitem__(self, rows: Array | slice) -> BasisRows:
        return self.expand_rows(self.raw_rows[rows])

    def to_csr(self) -> sparse.csr_array:
        """Return all the expanded rows as a CSR matrix."""
        compiled_rows = self.make_compiled_rows()
        dense_entry_count = self.shape[0] * compiled_rows.dense_values.size
        capacity = dense_entry_count + self.compute_max_sparse_entry_count(compiled_rows) + 1
        index_dtype = select_index_dtype(max(capacity, self.shape[1]))
        data = np.empty(capacity)
        indices = np.empty(capacity, index_dtype)
        indptr = np.zeros(self.shape[0] + 1, index_dtype)
        _write_csr_arrays(compiled_rows, data, indices, indptr)
        entry_count = indptr[-1]
        return sparse.csr_array((data[:entry_count], indices[:entry_count], indptr), self.shape)

    def compute_max_sparse_entry_count(self, compiled_rows: CompiledBasisRows) -> int:
        """Return an upper bound on the number of entries in the sparse parts of all the expanded rows."""
        row_count = self.shape[0]
        interaction_count = len(compiled_rows.interactions)
        entries_per_row = (
            len(compiled_rows.missing_indicator_columns)
            + len(compiled_rows.peak_ranges)
            + _CELL_CORNER_COUNT * interaction_count
        )
        entry_count = row_count * entries_per_row + self.raw_rows.size
        if interaction_count and not isinstance(self.raw_rows, np.ndarray):
            is_on_axis = compiled_rows.raw_column_map[self.raw_rows.indices, _GRID_POINT] >= 0
            is_imputed = is_on_axis & (self.raw_rows.data != 1)
            max_imputed_row_count = min(row_count, int(is_imputed.sum()))
            entry_count += max_imputed_row_count * GRID_SIZE**2 * interaction_count
        return entry_count
