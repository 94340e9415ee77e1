"""Update a text model of many classes by hinge updates, which keep its weights sparse."""

from dataclasses import replace
from typing import override

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.incremental.calibrated import CalibratedUpdate
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.summary import INTERCEPT_SQUARED_NORM_RATIO, MAX_SQUARED_NORM_RATIO
from rosenblatt.core.model_selection.text_defaults import quantise_result
from rosenblatt.core.model_selection.validation import ScoredRows
from rosenblatt.core.models.linear import SupportsUpdates
from rosenblatt.core.models.sparse_linear import SparseLinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.run import train_with_sparse_weights

_MIN_COLUMN_RATE = 1e-6
_SMOOTHING_CLASS_ROWS = 3
"""Each class's count is smoothed with this many rows, since a small batch lacks most classes by chance."""
_CLASS_OFFSET_FACTOR = 2
"""The hinge update continues past the decision boundary, so the log-odds alone would not cancel a class's excess."""


def build_rate_scaling(new_moments: Array, total_moments: Array) -> Scaling:
    """Return the scaling under which a column's learning rate is the new rows' share of its second moment."""
    rates = (new_moments / np.maximum(total_moments, np.finfo(float).tiny)).clip(_MIN_COLUMN_RATE, 1)
    # A column's learning rate is inversely proportional to the square of its divisor.
    return Scaling(np.zeros(len(rates)), rates**-0.5)


class SparseUpdate(CalibratedUpdate):
    """Training continues until the new rows have the margin. A column's rate is the new rows' share of its values.

    So a row is learnt through the n-grams that are particular to it, and the scores of the old rows hardly change.
    """

    def __init__(self, result: CalibratedResult, dataset: Dataset, has_new_classes: bool) -> None:
        super().__init__(result, dataset, has_new_classes)
        model = result.model
        assert isinstance(model, SparseLinearModel)
        self._is_quantised = model.is_rounded
        statistics = self._merged_summary.column_statistics
        second_moments = statistics.means**2 + statistics.standard_deviations**2

        self._rate_scaling = Scaling.identity(len(self.column_indices))
        if not has_new_classes:
            batch = self._batch_statistics
            new_moments = self._update_fraction * (batch.means**2 + batch.standard_deviations**2)
            self._rate_scaling = build_rate_scaling(new_moments, second_moments[self.column_indices])
        intercept = model.intercept + self._compute_class_offsets()
        self._base_scores = SparseLinearModel(model.weights[self.column_indices], intercept).compute_scores(self.X)

        log_odds_step = self._merged_summary.log_odds_step
        mean_squared_norm = second_moments.sum() or 1.0
        self._hinge_config = replace(
            self._config,
            soft=False,
            log_priors=None,
            margin=result.search.margin * log_odds_step,
            eta0=self._config.eta0 * log_odds_step / mean_squared_norm,
            intercept_scaling=(INTERCEPT_SQUARED_NORM_RATIO * mean_squared_norm * self._update_fraction) ** 0.5,
            max_squared_norm=MAX_SQUARED_NORM_RATIO * mean_squared_norm,
        )

    def _compute_class_offsets(self) -> Array:
        """Return the log-odds by which each class is more frequent in the batch than among the old rows.

        They apply only in training, so that a batch of a few classes does not teach that every n-gram means those.
        """
        class_totals = self._dataset.sum_weights_by_class()
        row_count = self._dataset.active_row_count
        counts = row_count * class_totals / class_totals.sum()
        old_priors = self._old_summary.class_priors
        expected_counts = row_count * np.where(old_priors > 0, old_priors, self._merged_summary.class_priors)
        ratios = (counts + _SMOOTHING_CLASS_ROWS) / (expected_counts + _SMOOTHING_CLASS_ROWS)
        return _CLASS_OFFSET_FACTOR * np.log(ratios)

    @override
    def apply_delta(
        self, delta: SupportsUpdates, run_result: TrainingResult, out_of_fold: ScoredRows | None = None
    ) -> CalibratedResult:
        """Return the updated result, which is rounded to float16 if the old one was."""
        result = super().apply_delta(delta, run_result, out_of_fold)
        return quantise_result(result) if self._is_quantised else result

    @override
    def compute_delta(self, training_indices: Array | slice) -> tuple[SupportsUpdates, TrainingResult]:
        dataset = self._rate_scaling.transform_dataset(self._dataset.take_rows(training_indices))
        run_result = train_with_sparse_weights(
            self._hinge_config,
            lambda epoch: [dataset],
            dataset.classes,
            dataset.X.shape[1],
            on_progress=None,
            base_scores=self._base_scores[training_indices],
        )
        delta = run_result.model
        assert isinstance(delta, SparseLinearModel)
        return delta.absorb_scaling(self._rate_scaling), run_result
