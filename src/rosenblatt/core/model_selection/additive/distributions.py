"""Estimate the distribution of each numeric column, from which its knots are placed."""

from functools import partial
from typing import NamedTuple

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.data.outliers import OutlierBounds
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.model_selection.sample import SearchSample
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource

_SAMPLE_SIZE = 10_000
"""This many rows estimate a quantile to within a percent."""

_MIN_NON_MODAL_ROWS = 30
"""A sample with fewer rows away from a column's mode may miss its other values, so they are counted in all the rows."""

_BLOCK_ROWS = 2**15


class Distribution(NamedTuple):
    """A column's distinct values in ascending order, and the number of rows with each."""

    values: Array
    counts: Array

    @classmethod
    def from_cells(cls, cells: Array) -> Distribution:
        return cls(*np.unique(cells.astype(float), return_counts=True))

    def select_values(self, mask: Array) -> Distribution:
        return Distribution(self.values[mask], self.counts[mask])


def estimate_distributions(
    source: DataSource, sample: SearchSample, fill_values: Array
) -> tuple[list[Distribution], Array]:
    """Return each numeric column's distribution, and the indices of the columns with missing values.

    `fill_values` holds the value that marks a missing cell in each numeric column.
    """
    X_numeric = to_dense_array(sample.dataset.select_active_rows().X[:, : len(fill_values)])
    has_missing = (X_numeric == fill_values).any(axis=0)
    X_sample = sample_rows(X_numeric, _SAMPLE_SIZE)
    distributions = [Distribution.from_cells(cells) for cells in np.ascontiguousarray(X_sample.T)]

    if len(X_sample) < source.active_row_count:
        modes = {
            column: distribution.values[distribution.counts.argmax()]
            for column, distribution in enumerate(distributions)
            if len(X_sample) - distribution.counts.max() < _MIN_NON_MODAL_ROWS
        }
        scans = list(source.map_chunks(partial(_scan_chunk, fill_values, modes)))
        has_missing = np.any([scan.has_missing for scan in scans], axis=0)
        for column, mode in modes.items():
            cells = np.concatenate([scan.non_modal_cells[column] for scan in scans])
            distribution = Distribution.from_cells(np.append(cells, mode))
            distribution.counts[distribution.values == mode] = source.active_row_count - len(cells)
            distributions[column] = distribution

    return distributions, np.flatnonzero(has_missing)


class _ChunkScan(NamedTuple):
    """What one chunk adds to the sample's estimate."""

    has_missing: Array
    """For each numeric column, whether it has a missing value."""
    non_modal_cells: dict[int, Array]
    """For each nearly constant column, the cells that differ from its mode."""


def _scan_chunk(fill_values: Array, modes: dict[int, float], chunk: Dataset, offset: int) -> _ChunkScan:
    has_missing = np.zeros(len(fill_values), bool)
    non_modal_cells = {column: [np.empty(0)] for column in modes}
    row_count = len(chunk.labels)
    for block_start in range(0, row_count, _BLOCK_ROWS):
        block = chunk.slice_rows(block_start, min(block_start + _BLOCK_ROWS, row_count)).select_active_rows()
        X_numeric = to_dense_array(block.X[:, : len(fill_values)])
        is_missing = X_numeric == fill_values
        if is_missing.any():
            has_missing |= is_missing.any(axis=0)
        for column, mode in modes.items():
            cells = X_numeric[:, column]
            non_modal_cells[column].append(cells[cells != mode])
    return _ChunkScan(has_missing, {column: np.concatenate(parts) for column, parts in non_modal_cells.items()})


def select_inliers(distribution: Distribution, bounds: OutlierBounds, fill_value: float) -> Distribution:
    """Return the distribution without outliers and missing values, unless it has nothing else.

    An outlier would widen the last interval until every other row lay at its start.
    """
    is_inlier = ~bounds.find_outliers(distribution.values) & (distribution.values != fill_value)
    if not is_inlier.any():
        return distribution
    return distribution.select_values(is_inlier)
