"""Each column's mean and standard deviation without its outliers, from sums that add up over chunks and threads."""

from dataclasses import dataclass

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import is_sparse, scatter_values, to_compiled_rows
from rosenblatt.core.data.outliers import OutlierBounds
from rosenblatt.core.data.row_operations import CompiledRows, get_entry, get_entry_column, get_entry_range
from rosenblatt.core.runtime.jit import Array, jit_cached
from rosenblatt.core.runtime.threads import MIN_OPERATIONS_PER_THREAD, map_parallel, resolve_thread_count, split_range

# The partition of the rows depends only on the data, so that the sums round identically at any thread count.
_MAX_PARTITION_COUNT = 8
_MIN_PARTITION_ENTRIES = MIN_OPERATIONS_PER_THREAD // 4
_MIN_PARTITION_ENTRIES_PER_COLUMN = 16
"""A partition of sparse rows should have more entries to read than sums to write."""

_SUMS_PER_COLUMN = 4
_RELATIVE_TOLERANCE = 1e-12
_MIN_DIVISOR = 1e-300


@dataclass
class ColumnStatistics:
    """Statistics of each column, weighted by the row weights. Each array has shape (columns,)."""

    means: Array
    standard_deviations: Array
    nonzero_fractions: Array
    """The fraction of the rows in which the column is not zero."""
    has_outliers: Array

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> ColumnStatistics:
        """Return the statistics of all the values, with none excluded as an outlier.

        A second pass measures the deviations from the means of the first, which avoids a loss of precision.
        """
        bounds = OutlierBounds.create_unbounded(dataset.X.shape[1])
        first_pass = cls.from_sums(*compute_column_sums(bounds, 1, dataset), bounds)
        bounds = bounds._replace(medians=first_pass.means)
        return cls.from_sums(*compute_column_sums(bounds, 1, dataset), bounds)

    @classmethod
    def from_sums(cls, total_weight: float, sums: Array, bounds: OutlierBounds) -> ColumnStatistics:
        """Return the statistics from the results of `compute_column_sums`, summed over the chunks."""
        nonzero_weights, outlier_weights, deviation_sums, squared_deviation_sums = sums
        zero_weights = np.maximum(total_weight - nonzero_weights, 0)
        # Weights that were summed in a different order differ by a rounding error, which must not count as a row.
        zero_weights[zero_weights < _RELATIVE_TOLERANCE * total_weight] = 0
        is_zero_outlier = bounds.find_outliers(np.zeros(1))
        outlier_weights = outlier_weights + zero_weights * is_zero_outlier
        zero_weights = zero_weights * ~is_zero_outlier
        inlier_weights = np.maximum(total_weight - outlier_weights, _RELATIVE_TOLERANCE * total_weight)

        # The sums omit the zeros, each of which deviates from the median by -median.
        mean_deviations = (deviation_sums - zero_weights * bounds.medians) / inlier_weights
        mean_squared_deviations = (squared_deviation_sums + zero_weights * bounds.medians**2) / inlier_weights
        means = bounds.medians + mean_deviations
        standard_deviations = np.sqrt(np.maximum(0, mean_squared_deviations - mean_deviations**2))
        is_non_constant = standard_deviations > _RELATIVE_TOLERANCE * abs(means)
        return cls(
            means=means,
            standard_deviations=standard_deviations * is_non_constant,
            nonzero_fractions=1 - zero_weights / inlier_weights,
            has_outliers=outlier_weights > 0,
        )

    def merge_statistics(self, other: ColumnStatistics, other_fraction: float) -> ColumnStatistics:
        """Return the statistics of both sets of rows, where those of `other` have `other_fraction` of the weight."""
        mean_differences = other.means - self.means
        variances = (
            (1 - other_fraction) * self.standard_deviations**2
            + other_fraction * other.standard_deviations**2
            + other_fraction * (1 - other_fraction) * mean_differences**2
        )
        nonzero_differences = other.nonzero_fractions - self.nonzero_fractions
        return ColumnStatistics(
            means=self.means + other_fraction * mean_differences,
            standard_deviations=np.sqrt(variances),
            nonzero_fractions=self.nonzero_fractions + other_fraction * nonzero_differences,
            has_outliers=self.has_outliers | other.has_outliers,
        )

    def clear_columns(self, columns: slice) -> ColumnStatistics:
        """Return the statistics of the same rows with zeros in `columns`."""
        arrays = {name: array.copy() for name, array in vars(self).items()}
        for array in arrays.values():
            array[columns] = 0
        return ColumnStatistics(**arrays)

    def expand_columns(self, columns: Array, column_count: int) -> ColumnStatistics:
        """Return statistics for `column_count` columns: these at the indices `columns`, and zeros elsewhere."""
        return ColumnStatistics(
            means=scatter_values(self.means, columns, column_count),
            standard_deviations=scatter_values(self.standard_deviations, columns, column_count),
            nonzero_fractions=scatter_values(self.nonzero_fractions, columns, column_count),
            has_outliers=scatter_values(self.has_outliers, columns, column_count),
        )

    def compute_scales(self, min_nonzero_fraction: float) -> Array:
        """Return the standard deviations, as if each column were nonzero in at least `min_nonzero_fraction` of rows.

        Dividing a rare indicator by its true standard deviation would give very large values. A constant column's
        scale is based on its absolute value, and an all-zero column's is 1.
        """
        magnitudes = np.where(self.standard_deviations > 0, self.standard_deviations, abs(self.means))
        relative_densities = np.clip(self.nonzero_fractions / min_nonzero_fraction, _MIN_DIVISOR, 1)
        return np.where(magnitudes > _MIN_DIVISOR, magnitudes / np.sqrt(relative_densities), 1.0)

    def compute_centres(self, may_densify: bool) -> Array:
        """Return the value to subtract from each column: its mean, or 0 to leave it uncentred.

        Centring makes a column dense, so without `may_densify` it applies only where |mean| > standard deviation.
        """
        is_centred = may_densify | (abs(self.means) > self.standard_deviations)
        return self.means * is_centred


def compute_column_sums(
    bounds: OutlierBounds, n_jobs: int | None, dataset: Dataset, start: int = 0
) -> tuple[float, Array]:
    """Return the total row weight, and an array of shape (4, columns) of weighted sums over the nonzero values.

    The four sums are of the weights, of the outliers' weights, of the inliers' deviations from the median, and of the
    squares of those deviations. `ColumnStatistics.from_sums` accounts for the zeros, so that dense and sparse rows give
    the same result. `start` is unused: `DataSource.map_chunks` passes it.
    """
    X = dataset.X
    row_count, column_count = X.shape
    compiled_rows = to_compiled_rows(X)

    def sum_partition(row_range: tuple[int, int]) -> Array:
        sums = np.zeros((_SUMS_PER_COLUMN, column_count))
        _accumulate_column_sums(compiled_rows, *row_range, dataset.weights, bounds.medians, bounds.max_distances, sums)
        return sums

    min_partition_entries = _MIN_PARTITION_ENTRIES
    if is_sparse(X):
        min_partition_entries = max(min_partition_entries, _MIN_PARTITION_ENTRIES_PER_COLUMN * column_count)
    partition_count = min(_MAX_PARTITION_COUNT, X.size // min_partition_entries)
    partial_sums = map_parallel(sum_partition, split_range(row_count, partition_count), resolve_thread_count(n_jobs))
    total_weight = float(dataset.weights.sum()) if len(dataset.weights) else row_count
    return total_weight, sum(partial_sums[1:], partial_sums[0])


@jit_cached
def _accumulate_column_sums(
    X: CompiledRows, row_start: int, row_stop: int, weights: Array, medians: Array, max_distances: Array, sums: Array
) -> None:
    """Add the rows from `row_start` to `row_stop` to the `sums` that `compute_column_sums` describes."""
    nonzero_weights = sums[0]
    outlier_weights = sums[1]
    deviation_sums = sums[2]
    squared_deviation_sums = sums[3]
    for row in range(row_start, row_stop):
        row_weight = weights[row] if len(weights) else 1.0
        start, stop = get_entry_range(X, row)
        for entry in range(start, stop if row_weight else start):  # The range is empty for a row of weight 0.
            column = get_entry_column(X, entry)
            _, value = get_entry(X, row, entry, 0)
            deviation = value - medians[column]
            # Zeros and outliers are masked with selects instead of being skipped with branches.
            weight = row_weight if value != 0 else 0.0
            is_outlier = abs(deviation) > max_distances[column]
            deviation = 0.0 if is_outlier else deviation
            nonzero_weights[column] += weight
            outlier_weights[column] += weight if is_outlier else 0.0
            deviation_sums[column] += weight * deviation
            squared_deviation_sums[column] += weight * deviation * deviation
