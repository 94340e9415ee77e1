"""Select a column scaling for the search, under which no column dominates and no single outlier affects a scale."""

from functools import partial

import numpy as np

from rosenblatt.core.data.column_statistics import ColumnStatistics, compute_column_sums
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import check_value_range
from rosenblatt.core.data.outliers import OUTLIER_SAMPLE_SIZE, OutlierBounds
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource, sample_source

_MAX_SPARSE_DENSITY = 0.1
"""Below this fraction of nonzero cells, as with text, the columns are taken to be all of one type."""

_MIN_HOMOGENEOUS_COLUMNS = 50
"""If this many columns have a similar scale, they share a unit, as in an image, a spectrum or an embedding."""

_MAX_SCALE_RATIO = 4
"""A column with this many times the scale of another learns 16 times as fast, which a few epochs can compensate."""

_MIN_FREQUENT_DENSITY = 0.05
"""A sparser column may have small values by chance, or be the border of an image, and so is not scaled up."""

_MIN_DENSIFIABLE_DENSITY = 1 / 3
"""From this fraction of nonzero cells, dense rows take at most twice the memory of sparse ones."""

_MAX_CHEAP_COPY_CELLS = 1_000_000
"""Copying this many cells takes a millisecond, so data up to this size is always centred."""

_MAX_UNCHECKED_MAGNITUDE = 1e100


def compute_column_statistics(source: DataSource, n_jobs: int | None) -> tuple[ColumnStatistics, OutlierBounds]:
    """Return the statistics of each column's inliers over all rows, and the outlier bounds from a sample."""
    with np.errstate(all="ignore"):
        bounds = OutlierBounds.from_sample(sample_source(source, OUTLIER_SAMPLE_SIZE).X)
        chunk_totals, chunk_sums = zip(*source.map_chunks(partial(compute_column_sums, bounds, n_jobs)), strict=True)
        statistics = ColumnStatistics.from_sums(sum(chunk_totals), sum(chunk_sums[1:], chunk_sums[0]), bounds)
    magnitude = abs(statistics.means).max() + statistics.standard_deviations.max()
    is_in_range = magnitude < _MAX_UNCHECKED_MAGNITUDE  # False for NaN.
    if statistics.has_outliers.any() or not is_in_range:
        list(source.map_chunks(_check_chunk_values))
    return statistics, bounds


def _check_chunk_values(chunk: Dataset, offset: int) -> None:
    check_value_range(chunk.X)


def select_scaling(statistics: ColumnStatistics, row_count: int, may_centre: bool) -> Scaling | None:
    """Return the scaling of the columns, or None if they need none."""
    is_variable = statistics.standard_deviations > 0
    if not is_variable.any():
        return None
    scales = _select_scales(statistics, is_variable)

    # Centring always helps a little, but justifies a copy of large data only if its mean is far from the origin.
    means = statistics.means
    deviations = statistics.standard_deviations
    is_far_from_origin = means @ means > 2 * deviations @ deviations
    may_densify = bool(statistics.nonzero_fractions.mean() >= _MIN_DENSIFIABLE_DENSITY)
    is_cheap_to_copy = may_densify and row_count * len(scales) <= _MAX_CHEAP_COPY_CELLS
    should_centre = may_centre and (is_far_from_origin or is_cheap_to_copy)
    if should_centre or (scales[is_variable] != 1).any():
        return Scaling(statistics.compute_centres(may_densify) * may_centre, scales)
    return None


def _select_scales(statistics: ColumnStatistics, is_variable: Array) -> Array:
    """Return the divisor of each column.

    Columns that share a unit keep it, since their relative magnitudes are meaningful, and only an extreme one is
    rescaled toward the others. Any other table is standardised, unless its columns already have similar magnitudes.
    The magnitude of a sparse column is that of its nonzero values, so that a rare category does not appear more
    informative than a frequent one.
    """
    magnitudes = statistics.compute_scales(0.5)
    median_magnitude = np.median(magnitudes[is_variable])
    max_magnitude = magnitudes[is_variable].max()
    is_frequent = is_variable & (statistics.nonzero_fractions >= _MIN_FREQUENT_DENSITY)

    is_sparse = statistics.nonzero_fractions.mean() < _MAX_SPARSE_DENSITY
    is_homogeneous = len(magnitudes) >= _MIN_HOMOGENEOUS_COLUMNS and max_magnitude <= 2 * median_magnitude
    if is_sparse or is_homogeneous:
        lower_bounds = is_frequent * median_magnitude / _MAX_SCALE_RATIO**2
        return magnitudes / np.clip(magnitudes, lower_bounds, median_magnitude * _MAX_SCALE_RATIO)
    if max_magnitude <= _MAX_SCALE_RATIO * magnitudes[is_frequent].min(initial=median_magnitude):
        return np.ones(len(magnitudes))
    return magnitudes
