"""Exclude outliers from the means and standard deviations of a table that is read block by block."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from rosenblatt.core.data.outliers import OUTLIER_SAMPLE_SIZE, OutlierBounds
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.runtime.jit import Array

_SAMPLE_SIZE = 2 * OUTLIER_SAMPLE_SIZE


class ColumnOutliers(NamedTuple):
    """The number of outliers in one column, and the one that is farthest from the median."""

    outlier_count: int
    extreme_value: float
    line_number: int
    """The first line that has `extreme_value`."""


class OutlierTracker:
    """Detects outliers in two stages.

    A cell outside the bounds of the rows so far is a candidate. Since a table may be sorted, the candidates are tested
    again at the end, against the bounds of a sample of all the rows.
    """

    def __init__(self) -> None:
        self._sample: list[Array] = []
        """Empty at first, and then one matrix of the rows with the smallest keys."""
        self._sample_keys = np.empty(0, np.uint64)
        self._candidates = defaultdict[int, list[Array]](list)
        """By column index, matrices whose rows are (value, occurrence count, first line number)."""

    def mask_candidates(self, values: Array, line_numbers: Array) -> Array:
        """Record the candidates in `values` (rows × columns), and return the values with those replaced by NaN."""
        bounds = OutlierBounds.from_sample(np.vstack([*self._sample, sample_rows(values, OUTLIER_SAMPLE_SIZE)]))
        self._add_to_sample(values, pl.Series(line_numbers).hash().to_numpy())
        has_candidates = bounds.find_outliers(np.fmin.reduce(values)) | bounds.find_outliers(np.fmax.reduce(values))
        if not has_candidates.any():
            return values

        masked_values = values.copy()
        for column_index in np.flatnonzero(has_candidates).tolist():
            column = values[:, column_index]
            row_indices = np.flatnonzero(bounds.select_columns(column_index).find_outliers(column))
            candidates, first_indices, counts = np.unique(column[row_indices], return_index=True, return_counts=True)
            first_line_numbers = line_numbers[row_indices[first_indices]]
            self._candidates[column_index].append(np.column_stack([candidates, counts, first_line_numbers]))
            masked_values[row_indices, column_index] = np.nan
        return masked_values

    def merge(self, other: OutlierTracker) -> None:
        for rows in other._sample:
            self._add_to_sample(rows, other._sample_keys)
        for column_index, candidates in other._candidates.items():
            self._candidates[column_index] += candidates

    def _add_to_sample(self, rows: Array, keys: Array) -> None:
        """Keep the rows with the smallest pseudo-random keys, which are a uniform sample of all the rows so far."""
        new_indices = _find_smallest_keys(keys)
        pooled_keys = np.append(self._sample_keys, keys[new_indices])
        pooled_rows = np.vstack([*self._sample, rows[new_indices]])
        selected_indices = _find_smallest_keys(pooled_keys)
        self._sample_keys = pooled_keys[selected_indices]
        self._sample = [pooled_rows[selected_indices]]

    def resolve_candidates(self, column_count: int) -> tuple[dict[int, ColumnOutliers], Array]:
        """Return the outliers by column index, and the moments (see `moments`) of the candidates that are inliers."""
        outliers = {}
        inlier_moments = np.zeros((3, column_count))
        column_indices = sorted(self._candidates)
        bounds = OutlierBounds.from_sample(self._sample[0][:, column_indices])
        for bounds_index, column_index in enumerate(column_indices):
            values, counts, line_numbers = np.vstack(self._candidates[column_index]).T
            is_outlier = bounds.select_columns(bounds_index).find_outliers(values)
            if is_outlier.any():
                extreme_index = abs(values - bounds.medians[bounds_index]).argmax()
                outliers[column_index] = ColumnOutliers(
                    int(counts[is_outlier].sum()), float(values[extreme_index]), int(line_numbers[extreme_index])
                )
            if not is_outlier.all():
                inlier_values = values[~is_outlier]
                inlier_counts = counts[~is_outlier]
                mean = np.average(inlier_values, weights=inlier_counts)
                squared_deviations = inlier_counts @ (inlier_values - mean) ** 2
                inlier_moments[:, column_index] = [inlier_counts.sum(), mean, squared_deviations]
        return outliers, inlier_moments


def _find_smallest_keys(keys: Array) -> Array:
    """Return the indices of the `_SAMPLE_SIZE` smallest keys."""
    if len(keys) <= _SAMPLE_SIZE:
        return np.arange(len(keys))
    return np.argpartition(keys, _SAMPLE_SIZE)[:_SAMPLE_SIZE]
