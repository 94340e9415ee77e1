"""Start the intercept at the mean score, so that the weights of one-hot columns are centred on zero.

From an intercept of zero, the frequent categories of a column absorb most of the mean score. An infrequent category,
whose weight stays near zero, would then score far from the average row.
"""

from dataclasses import replace

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.models.base import calibrate_model
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import ProgressCallback
from rosenblatt.core.training.data_source import DataSource
from rosenblatt.core.training.result import TrainingResult

_TAIL_FRACTION = 0.1
"""A row with an outlier can have any score, so this fraction of the scores at each end is clipped."""


def compute_mean_scores(scores: Array, sample: Dataset, class_totals: Array) -> Array:
    """Return the winsorized mean of each column of `scores`, with `sample` reweighted to match `class_totals`."""
    lower_bounds, upper_bounds = np.quantile(scores, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], axis=0, method="nearest")
    scores = np.clip(scores, lower_bounds, upper_bounds)
    sample_totals = sample.sum_weights_by_class()
    class_factors = class_totals / np.where(sample_totals > 0, sample_totals, np.inf)
    weights = sample.get_row_weights() * class_factors[sample.labels]
    return weights @ scores / (weights.sum() or 1.0)


def train_from_intercept(
    config: SolverConfig, source: DataSource, intercept: Array, on_progress: ProgressCallback | None
) -> TrainingResult:
    """Return the result of logistic updates that start from zero weights and this intercept."""
    log_priors = np.add(config.log_priors or 0.0, intercept / config.margin)
    result = source.run_solver(replace(config, log_priors=log_priors.tolist()), on_progress)
    model = calibrate_model(result.model, np.ones(len(intercept)), intercept)
    return replace(result, config=config, _model=model)
