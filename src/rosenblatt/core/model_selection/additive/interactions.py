"""Rank pairs of inputs by how much of a model's residual a grid over each could explain (FAST, by Lou and others)."""

from dataclasses import replace

import numpy as np

from rosenblatt.core.data.basis_rows import GRID_SIZE
from rosenblatt.core.data.matrix import Matrix, is_sparse, scatter_values, to_dense_array
from rosenblatt.core.data.sampling import sample_indices
from rosenblatt.core.model_selection.additive.grid_knots import select_grid_knot_indices
from rosenblatt.core.model_selection.additive.residuals import Residuals
from rosenblatt.core.models.additive.basis import MAX_GRID_INTERVALS, AdditiveBasis
from rosenblatt.core.models.additive.layout import AdditiveOptions
from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline

_DEFAULT_MAX_INTERACTIONS = 16
_MIN_RELATIVE_GAIN = 0.05
"""An interaction whose estimated gain is below this fraction of the largest is not worth reporting, and is dropped."""
EXCLUDED_IMPORTANCE = -1
MAX_PAIRED_INPUTS = 60
"""Beyond this many inputs, only those with the largest main effects are paired."""

_MAX_HISTOGRAM_UPDATES = 20_000_000
"""Rows are subsampled so that rows × pairs × outputs stays within this."""

_STATISTIC_COUNT = 3
"""A row has three statistics for each output: the residual, its square, and the curvature of the loss."""


def get_max_interaction_count(options: AdditiveOptions) -> int:
    """Return the number of interactions that the search may select, which is 0 if the user lists them."""
    if isinstance(options.interactions, list):
        return 0
    return _DEFAULT_MAX_INTERACTIONS if options.interactions is None else options.interactions


def compute_input_importances(basis: AdditiveBasis, coef: Array) -> Array:
    """Return the importance of each input, by which `InteractionRanker` preselects inputs.

    That of a numeric input is the standard deviation of its shape function, and that of any other input is infinite.
    Constant inputs and those with a monotonic constraint are excluded.
    """
    importances = np.full(basis.layout.input_count, np.inf)
    for input_index, knots in enumerate(basis.knots):
        if knots.standard_deviation:
            importances[input_index] = basis.compute_shape_function(input_index, coef).std()
        else:
            importances[input_index] = EXCLUDED_IMPORTANCE
    importances[np.flatnonzero(basis.monotonic_signs)] = EXCLUDED_IMPORTANCE
    return importances


class InteractionRanker:
    """Estimates the gain of each candidate interaction from a histogram of residuals over its grid."""

    def __init__(self, basis: AdditiveBasis, X: Matrix, importances: Array) -> None:
        """Bin the rows. `importances` gives the size of each input's main effect, and a negative one excludes it."""
        top_inputs = np.argsort(-importances, kind="stable")[:MAX_PAIRED_INPUTS]
        input_indices = np.sort(top_inputs[importances[top_inputs] >= 0])
        self._pair_positions = np.column_stack(np.triu_indices(len(input_indices), 1))
        self.pairs = input_indices[self._pair_positions]
        """The input indices of each candidate interaction, with shape (pairs, 2)."""

        numeric_count = basis.layout.numeric_count
        X_numeric = to_dense_array(X[:, :numeric_count]) if is_sparse(X) else X
        self._X_numeric = X_numeric
        self._input_indices = input_indices
        self._bins = np.empty((len(input_indices), X.shape[0]), np.uint8)
        for position, input_index in enumerate(input_indices.tolist()):
            if input_index < numeric_count:
                self._bins[position] = _bin_numeric_input(basis, input_index, X_numeric[:, input_index])
            else:
                self._bins[position] = _bin_categorical_input(basis, input_index, X)

    def compute_gains(self, fold_residuals: Residuals) -> Array:
        """Return, for each pair, twice the log-likelihood that its grid would gain, minus that expected of noise."""
        row_indices, residuals, curvatures = fold_residuals
        output_count = len(residuals)
        max_row_count = max(1, _MAX_HISTOGRAM_UPDATES // (len(self.pairs) * output_count))
        subsample = sample_indices(len(row_indices), max_row_count)
        statistics = np.ascontiguousarray(np.vstack([residuals, residuals**2, curvatures]).T[subsample])

        bins = np.ascontiguousarray(self._bins[:, row_indices[subsample]])
        histogram = np.empty((GRID_SIZE**2, _STATISTIC_COUNT * output_count))
        gains = np.empty(len(self.pairs))
        _compute_pair_gains(bins, self._pair_positions, statistics, histogram, gains)
        return gains

    def select_top_pairs(self, gains: Array, max_count: int) -> list[tuple[int, int]]:
        """Return up to `max_count` pairs in descending order of gain, without those whose gain is negligible."""
        top_indices = np.argsort(-gains, kind="stable")[:max_count]
        min_gain = max(0, _MIN_RELATIVE_GAIN * gains.max())
        top_indices = top_indices[gains[top_indices] > min_gain]
        return list(map(tuple, self.pairs[top_indices].tolist()))

    def fit_grid_knots(self, basis: AdditiveBasis, residuals: Residuals) -> AdditiveBasis:
        """Return `basis` with the grid axis of each numeric input cut where its interactions' residuals bend."""
        grid_knot_indices = {}
        for column, knots in enumerate(basis.knots):
            partners = [sum(pair) - column for pair in basis.interactions if column in pair]
            if partners and len(knots.basis_means) > MAX_GRID_INTERVALS:
                values = self._X_numeric[residuals.row_indices, column]
                partner_bins = self._bins[np.searchsorted(self._input_indices, partners)][:, residuals.row_indices]
                is_present = values != basis.layout.fill_values[column]
                grid_knot_indices[column] = select_grid_knot_indices(knots, values, is_present, partner_bins, residuals)
        return replace(basis, grid_knot_indices=grid_knot_indices)


def _bin_numeric_input(basis: AdditiveBasis, input_index: int, values: Array) -> Array:
    """Return the index of each value's nearest grid knot. A missing value gets the last bin."""
    nearest_knots = basis.select_grid_knots(input_index).find_nearest(values)
    return np.where(values == basis.layout.fill_values[input_index], GRID_SIZE - 1, nearest_knots)


def _bin_categorical_input(basis: AdditiveBasis, input_index: int, X: Matrix) -> Array:
    """Return the index of each row's category among the frequent ones. Any other category gets the last bin."""
    level_columns = basis.frequent_level_columns[input_index]
    distances_to_last_bin = GRID_SIZE - 1.0 - np.arange(len(level_columns))
    return GRID_SIZE - 1 - X @ scatter_values(distances_to_last_bin, level_columns, X.shape[1])


@jit_cached
def _compute_pair_gains(bins: Array, pairs: Array, statistics: Array, histogram: Array, gains: Array) -> None:
    """Write the gain of each pair of rows of `bins`, which has shape (inputs, rows), to `gains`.

    `statistics` has shape (rows, 3 × outputs): the residuals, their squares, and the curvatures of the loss.
    `histogram` is scratch space of shape (grid cells, 3 × outputs).
    """
    output_count = statistics.shape[1] // _STATISTIC_COUNT
    for pair_index in range(len(pairs)):
        for cell in range(len(histogram)):
            for column in range(statistics.shape[1]):
                histogram[cell, column] = 0.0
        first_bins = bins[pairs[pair_index, 0]]
        second_bins = bins[pairs[pair_index, 1]]
        for row in range(len(statistics)):
            row_cell = np.uintp(GRID_SIZE * first_bins[row] + second_bins[row])
            for output_index in range(output_count):
                for column in output_index, output_index + output_count, output_index + 2 * output_count:
                    histogram[row_cell, np.uintp(column)] += statistics[row, np.uintp(column)]
        # A smooth effect is more detectable in blocks of 2 × 2 cells, so their gain is added. Numba would compile
        # `_compute_grid_gain` once for each literal block size, so the sizes come from a loop.
        gains[pair_index] = 0.0
        for block_size in range(1, 3):
            gains[pair_index] += _compute_grid_gain(histogram, block_size)


@jit_inline
def _compute_grid_gain(histogram: Array, block_size: int) -> float:
    """Return the gain of one constant per output on each square block of `block_size` × `block_size` cells.

    Under pure noise, the expected square of a block's residual sum is its sum of squares, which is subtracted.
    """
    gain = 0.0
    output_count = histogram.shape[1] // _STATISTIC_COUNT
    for top in range(0, GRID_SIZE, block_size):
        for left in range(0, GRID_SIZE, block_size):
            for output_index in range(output_count):
                residual_sum = 0.0
                squared_residual_sum = 0.0
                curvature = 1.0
                for offset in range(block_size * block_size):
                    cell_sums = histogram[GRID_SIZE * (top + offset // block_size) + left + offset % block_size]
                    residual_sum = residual_sum + cell_sums[output_index]
                    squared_residual_sum = squared_residual_sum + cell_sums[output_index + output_count]
                    curvature = curvature + cell_sums[output_index + 2 * output_count]
                gain += (residual_sum * residual_sum - squared_residual_sum) / curvature
    return gain
