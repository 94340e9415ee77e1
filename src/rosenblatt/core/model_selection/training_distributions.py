"""Measure the distributions that a calibrated model stores for monitoring."""

import numpy as np

from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.metrics.drift import MAX_PROFILED_COLUMNS, TrainingDistributions
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.validation import Validation
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.models.additive.terms import is_additive
from rosenblatt.core.models.base import Model
from rosenblatt.core.training.data_source import sample_source

_MAX_UNSAMPLED_ENTRY_COUNT = 2**19
_SAMPLE_ENTRY_COUNT = 2**17
_MIN_SAMPLE_ROWS = 2000
_MAX_SCORED_ROWS = 10_000
_MIN_ROWS_PER_FEATURE = 10
"""With fewer, a model scores its own training rows more confidently than new ones."""


def measure_training_distributions(
    problem: SearchProblem, model: Model, validation: Validation
) -> TrainingDistributions:
    """Return the distributions of the columns and of the final `model`'s scores."""
    source = problem.unweighted_source
    X_search = problem.sample.dataset.X
    entries_per_row = max(1, X_search.size) / X_search.shape[0]
    sample_size = source.active_row_count
    if sample_size * entries_per_row > _MAX_UNSAMPLED_ENTRY_COUNT:
        sample_size = max(_MIN_SAMPLE_ROWS, int(_SAMPLE_ENTRY_COUNT / entries_per_row))
    X = sample_source(source, sample_size).X

    if problem.additive_options:
        fill_values = problem.additive_options.layout.fill_values
    elif problem.sample.is_text:
        fill_values = np.empty(0)
    else:
        fill_values = ColumnLayout.from_matrix(X).fill_values
    if len(fill_values) > MAX_PROFILED_COLUMNS:
        fill_values = np.empty(0)

    # Each fold's model has its own few scores if the columns are discrete, so the final model's are preferred.
    if is_additive(model) and source.active_row_count >= _MIN_ROWS_PER_FEATURE * source.feature_count:
        log_odds = model.compute_scores(sample_rows(X, _MAX_SCORED_ROWS), problem.config.n_jobs)
    else:
        log_odds = validation.compute_log_odds()
    return TrainingDistributions.from_sample(X, fill_values, log_odds, has_plots=bool(problem.additive_options))
