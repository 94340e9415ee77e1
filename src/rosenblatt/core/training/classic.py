"""Train the classic perceptron, and retry on standardised columns if it does not converge on the raw ones.

The number of updates grows with the square of the row norm divided by the margin. A column such as a year, or a height
in centimetres, makes that ratio very large, and data that needs a million epochs to separate then resembles noise.
"""

import math
from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.solvers.base import ProgressCallback
from rosenblatt.core.training.data_source import DataSource, compute_error_rate, sample_source
from rosenblatt.core.training.result import TrainingResult

_MIN_NONZERO_FRACTION = 0.05
"""A column with fewer nonzero values is not divided by its full standard deviation, which would inflate them."""
_MIN_CENTRING_DENSITY = 0.1
"""Data with a smaller fraction of nonzero values is kept sparse."""
_MAX_SCALE_RATIO = 15
_MAX_OFFSET_RATIO = 1.25
_MAX_UNCENTRED_ERROR_RATE = 0.03
"""An offset slows training less than unequal scales do, so by itself it justifies a retry only above this rate."""
_SHORT_ROW_SQUARED_NORM = 0.1
_IMBALANCE_SAMPLE_SIZE = 400
_SCALING_SAMPLE_SIZE = 20_000


class ScaleImbalance(NamedTuple):
    """How far the columns are from being standardised."""

    scale_ratio: float
    """The largest root mean square of a column, divided by the smallest standard deviation."""
    offset_ratio: float
    """The norm of the column means, divided by the norm of the standard deviations. It is 0 without an intercept."""


def train_classic(config: SolverConfig, source: DataSource, on_progress: ProgressCallback | None) -> TrainingResult:
    """Return the result on the raw columns, or that of a retry on standardised ones if it has no more errors."""
    result = source.run_solver(config, on_progress)
    if result.has_converged or not _allows_retry(config):
        return result
    imbalance = measure_scale_imbalance(_sample_statistics(source, _IMBALANCE_SAMPLE_SIZE), config.fit_intercept)
    has_unequal_scales = imbalance.scale_ratio > _MAX_SCALE_RATIO
    is_uncentred = imbalance.offset_ratio > _MAX_OFFSET_RATIO
    if not has_unequal_scales and not is_uncentred:
        return result
    error_rate = compute_error_rate(result.model, source)
    if not has_unequal_scales and error_rate <= _MAX_UNCENTRED_ERROR_RATE:
        return result

    scaling = build_classic_scaling(_sample_statistics(source, _SCALING_SAMPLE_SIZE), config.fit_intercept)
    scaled_result = source.apply_transform(scaling).run_solver(config, on_progress).absorb_scaling(scaling)
    scaled_error_rate = compute_error_rate(scaled_result.model, source)
    if scaled_result.has_converged and scaled_error_rate:  # In the raw units, rounding error misclassifies a row.
        scaled_result.stop_reason = "plateau"
    if scaled_error_rate <= error_rate:
        return scaled_result
    return result


def _allows_retry(config: SolverConfig) -> bool:
    """Return whether the options are the defaults. Any other value asks for the algorithm exactly as specified."""
    if config.max_updates or config.order is not None or config.tol is None:
        return False
    return config.predictor == "auto" and config.kernel == "linear"


def _sample_statistics(source: DataSource, row_count: int) -> ColumnStatistics:
    return ColumnStatistics.from_dataset(sample_source(source, row_count))


def measure_scale_imbalance(statistics: ColumnStatistics, fit_intercept: bool) -> ScaleImbalance:
    """Return the imbalance of the columns. With `fit_intercept`, they include a constant column of ones."""
    means = statistics.means
    deviations = statistics.standard_deviations
    squared_mean_norm = float(means @ means)
    total_variance = float(deviations @ deviations)

    max_scale = math.sqrt((means**2 + deviations**2).max())
    is_compared = (deviations > 0) & (statistics.nonzero_fractions >= _MIN_NONZERO_FRACTION)
    min_scale = float(deviations[is_compared].min(initial=np.inf))
    if not fit_intercept:
        return ScaleImbalance(max_scale / min_scale, 0.0)

    min_scale = min(min_scale, 1.0)
    # Columns much smaller than the constant one are harmless if there are enough to make the rows long, as with text.
    if squared_mean_norm + total_variance < _SHORT_ROW_SQUARED_NORM:
        max_scale = max(max_scale, 1.0)
    if total_variance:
        offset_ratio = math.sqrt(squared_mean_norm / total_variance)
    else:
        offset_ratio = math.inf if squared_mean_norm else 0.0
    return ScaleImbalance(max_scale / min_scale, offset_ratio)


def build_classic_scaling(statistics: ColumnStatistics, should_centre: bool) -> Scaling:
    """Return the standardisation for the retry. Without `should_centre`, it only divides."""
    is_dense = bool(statistics.nonzero_fractions.mean() >= _MIN_CENTRING_DENSITY)
    centres = statistics.compute_centres(is_dense)
    if not should_centre:
        centres = centres * 0
    return Scaling(centres, statistics.compute_scales(_MIN_NONZERO_FRACTION))
