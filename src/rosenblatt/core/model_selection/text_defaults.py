"""The search's defaults for text features, where one loss function and one margin suit nearly every dataset."""

from dataclasses import replace

import numpy as np

from rosenblatt.core.data.matrix import is_sparse
from rosenblatt.core.data.serialization import round_to_float16
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.sample import SearchSample
from rosenblatt.core.model_selection.validation import Validation
from rosenblatt.core.models.probabilities import apply_decision_threshold
from rosenblatt.core.models.sparse_linear import round_sparse_weights

TEXT_MARGIN = 3.0
"""Text is nearly always linearly separable, so the hinge update does best, at a margin that a few updates reach."""

_MIN_VALIDATION_ROWS = 1500
"""One fold of this many rows estimates an accuracy to 0.01, and a calibration scale to a few percent."""

_MIN_MINORITY_FRACTION = 0.2
"""With a smaller minority class, a binary model needs the logistic update, unless the search shows otherwise."""

_MIN_NOISY_ERROR_RATE = 0.25
"""The error rate bounds the fraction of wrong labels. With fewer of those, the logistic update gains little."""

_MAX_DENSE_WEIGHTS = 2**24
"""Beyond this count, dense weights and their running sums would take over 256 MB."""

_MIN_STORED_MEAN_DENSITY = 1e-3
"""The mean of a column that is nonzero in a smaller fraction of the rows is negligible, and is stored as 0."""


def is_hinge_suitable(sample: SearchSample) -> bool:
    """Return whether the hinge update at `TEXT_MARGIN` can replace a search."""
    output_count = sample.dataset.output_count
    if output_count == 1:
        class_counts = sample.class_counts
        return sample.is_text and bool(class_counts.min() >= _MIN_MINORITY_FRACTION * class_counts.sum())
    if sample.is_text:
        return True
    return is_sparse(sample.dataset.X) and _count_dense_weights(sample) > _MAX_DENSE_WEIGHTS


def may_have_label_noise(sample: SearchSample, validation: Validation) -> bool:
    """Return whether the hinge update's error rate justifies trying the logistic update, which needs dense weights."""
    dataset = validation.dataset
    is_misclassified = apply_decision_threshold(validation.compute_log_odds(), None, 1) != dataset.labels
    error_rate = np.average(is_misclassified, weights=dataset.get_row_weights())
    return bool(error_rate > _MIN_NOISY_ERROR_RATE) and _count_dense_weights(sample) <= _MAX_DENSE_WEIGHTS


def _count_dense_weights(sample: SearchSample) -> int:
    return sample.dataset.output_count * int(np.count_nonzero(sample.column_statistics.nonzero_fractions))


def limit_folds(folds: list[Fold]) -> list[Fold]:
    """Return only the last fold if it has at least `_MIN_VALIDATION_ROWS` validation rows.

    One fold suffices for calibration and metrics. With time-ordered folds, the last is the most recent.
    """
    _, validation_indices = folds[-1]
    if len(validation_indices) >= _MIN_VALIDATION_ROWS:
        return folds[-1:]
    return folds


def quantise_result(result: CalibratedResult) -> CalibratedResult:
    """Return the result with its weights and column statistics rounded to float16, so that each is stored in 2 bytes.

    Three significant digits are far finer than a weight's noise. Text rows have norm 1, so no value overflows.
    """
    statistics = result.summary.column_statistics
    nonzero_fractions = round_to_float16(statistics.nonzero_fractions)
    statistics = replace(
        statistics,
        means=round_to_float16(statistics.means) * (nonzero_fractions > _MIN_STORED_MEAN_DENSITY),
        standard_deviations=round_to_float16(statistics.standard_deviations),
        nonzero_fractions=nonzero_fractions,
    )
    summary = replace(result.summary, column_statistics=statistics)
    return replace(result, _model=round_sparse_weights(result.model), summary=summary)
