"""Detect outliers: values far from the rest of their column, such as a typing error or 9999 for "unknown"."""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.data.matrix import Matrix, is_sparse, to_dense_array
from rosenblatt.core.runtime.jit import Array

OUTLIER_SAMPLE_SIZE = 500
"""The number of rows to estimate the bounds from, so that 25 values lie in the `_TAIL_FRACTION`."""

# An outlier's distance from the median is more than 10 times the 95th percentile of that distance. For a normal
# distribution that is 20 standard deviations, so the tail of a merely skewed distribution rarely reaches it.
_TAIL_FRACTION = 0.05
_DISTANCE_FACTOR = 10

_MIN_VALUE_COUNT = 8
"""A column with fewer values that differ from its median has no bound, since they are too few to estimate one."""
_BATCH_ELEMENT_COUNT = 2**20


class OutlierBounds(NamedTuple):
    """For each column, the interval of its inliers: the median ± the maximum distance."""

    medians: Array
    max_distances: Array
    """Infinite for a column whose sample is insufficient to estimate a bound."""

    @classmethod
    def create_unbounded(cls, column_count: int) -> OutlierBounds:
        """Return bounds under which no value is an outlier."""
        return cls(np.zeros(column_count), np.full(column_count, np.inf))

    @classmethod
    def from_sample(cls, X: Matrix) -> OutlierBounds:
        """Return the bounds from a sample of a few hundred rows, in which NaN is a missing value.

        Values that equal the median are ignored. Otherwise every nonzero in a mostly zero column would be an outlier.
        """
        selected_columns: Array | slice = slice(None)
        if is_sparse(X):
            selected_columns = np.flatnonzero(np.bincount(X.indices, minlength=1) >= _MIN_VALUE_COUNT)
        # Shape (columns, rows). Sorting moves NaN to the end.
        values = np.array(to_dense_array(X[:, selected_columns]).T, float, order="C")
        values.sort()
        column_indices = np.arange(len(values))
        present_counts = np.count_nonzero(~np.isnan(values), axis=1)
        medians = np.nan_to_num(values[column_indices, np.maximum(present_counts - 1, 0) // 2])

        distances = np.fmax(abs(values - medians[:, None]), 0)  # `fmax` replaces NaN with 0.
        distances.sort()
        non_median_counts = np.count_nonzero(distances, axis=1)
        tail_counts = np.ceil(_TAIL_FRACTION * non_median_counts).astype(int)
        quantile_indices = np.maximum(-1 - tail_counts, -X.shape[0])  # These count from the end.
        quantiles = distances[column_indices, quantile_indices]

        bounds = cls.create_unbounded(X.shape[1])
        has_enough_values = non_median_counts >= _MIN_VALUE_COUNT
        bounds.max_distances[selected_columns] = np.where(has_enough_values, _DISTANCE_FACTOR * quantiles, np.inf)
        bounds.medians[selected_columns] = medians
        return bounds

    def select_columns(self, columns: Array | slice | list[int] | int) -> OutlierBounds:
        return OutlierBounds(self.medians[columns], self.max_distances[columns])

    def find_outliers(self, values: Array) -> Array:
        """Return a mask of the outliers in `values`, whose last axis is the columns."""
        return abs(values - self.medians) > self.max_distances

    def find_outlier_rows(self, X: Matrix, column_mask: Array) -> Array:
        """Return a mask of the rows that have an outlier in any column that `column_mask` selects."""
        has_outlier = np.zeros(X.shape[0], bool)
        if not column_mask.any():
            return has_outlier
        X_selected = X[:, np.flatnonzero(column_mask)]
        bounds = self.select_columns(column_mask)
        batch_size = max(1, _BATCH_ELEMENT_COUNT // X_selected.shape[1])
        for start in range(0, X.shape[0], batch_size):
            batch = slice(start, start + batch_size)
            has_outlier[batch] = bounds.find_outliers(to_dense_array(X_selected[batch])).any(axis=1)
        return has_outlier
