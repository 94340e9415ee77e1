"""Decide whether the numeric and categorical columns beside a text add anything to it.

They have a larger norm than a text's n-grams, which then learn slowly, and they rule out the defaults for text. So a
model of all the columns can be several points less accurate than one of the text alone.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix, to_dense_array
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.model_selection.additive.frequent_values import compute_log_bayes_factors
from rosenblatt.core.model_selection.additive.residuals import Residuals
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.validation import Validation
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.in_memory import InMemorySource

_BIN_COUNT = 8
_MIN_LOG_BAYES_FACTOR = 2
"""Even weak evidence justifies a search of all the columns, whose result is then compared."""
_MAX_RELATIVE_LOG_LOSS = 0.75
"""If the text leaves more of the baseline's loss, interactions of the other columns may explain it."""


def list_text_columns(layout: ColumnLayout) -> Array:
    return np.arange(layout.input_offsets[-1], layout.feature_count)


def restrict_to_text(problem: SearchProblem) -> SearchProblem | None:
    """Return the problem of the text columns alone, or None unless there are others, which the user leaves optional."""
    layout = problem.layout
    options = problem.additive_options
    if layout is None or not layout.input_count or problem.scorer or problem.config.kernel != "linear":
        return None
    if options and (options.interactions or options.monotonic_signs.any()):
        return None
    text_columns = list_text_columns(layout)
    if not len(text_columns):
        return None
    selection = replace(Scaling.identity(layout.feature_count), selected_columns=text_columns)
    source = problem.unweighted_source.with_checkpoint(None)
    if dataset := source.in_memory_dataset:
        source = InMemorySource(selection.transform_dataset(dataset))
    else:
        source = source.apply_transform(selection)
    text_problem = SearchProblem(
        replace(problem.parameters, kernel="linear"),
        source,
        folds=problem.user_folds,
        memory=problem.memory,
        positive=problem.positive_index,
        on_progress=problem.on_progress,
    )
    return text_problem if text_problem.sample.is_text else None


def has_residual_signal(problem: SearchProblem, text_validation: Validation, row_indices: Array | None) -> bool:
    """Return whether a numeric or categorical input may explain the residuals of the text model.

    `row_indices` locates the rows of `text_validation` in the sample of `problem`, or is None if that is unknown.
    """
    assert problem.layout
    metrics = text_validation.compute_metrics()
    is_text_weak = metrics["log_loss"] > _MAX_RELATIVE_LOG_LOSS * metrics["baseline_log_loss"]
    if is_text_weak or row_indices is None or problem.sample.is_subsample:
        return True
    dataset = problem.sample.dataset
    _, residuals, curvatures = Residuals.from_log_odds(dataset, row_indices, text_validation.compute_log_odds())
    for indicators in _list_level_indicators(dataset.X[row_indices], problem.layout):
        factors = compute_log_bayes_factors(residuals @ indicators, curvatures @ indicators)
        if max(factors.sum(axis=1).max(), factors.max() - np.log(factors.size)) > _MIN_LOG_BAYES_FACTOR:
            return True
    return False


def _list_level_indicators(X: CsrMatrix, layout: ColumnLayout) -> list[CsrMatrix]:
    """Return a 0/1 matrix of rows × levels for each input. The levels of a number are bins between its quantiles."""
    matrices = []
    for values in to_dense_array(X[:, : layout.numeric_count]).T:
        edges = np.unique(np.quantile(values, np.linspace(0, 1, _BIN_COUNT + 1), method="lower"))
        # A frequent value is an edge, and so has a bin of its own.
        bins = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
        matrices.append(sparse.csr_array((np.ones(len(bins)), (np.arange(len(bins)), bins))))
    return matrices + [X[:, start:stop] for start, stop in pairwise(layout.input_offsets[layout.numeric_count :])]
