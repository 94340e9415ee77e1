"""Update a two-class additive model whose curvature stands in for the old rows, so the result is close to a refit."""

from dataclasses import replace
from typing import cast

import numpy as np

from rosenblatt.core.data.basis_rows import BasisRows
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.incremental.basis_update import compute_basis_statistics
from rosenblatt.core.incremental.newton import apply_update_class_weights
from rosenblatt.core.model_selection.newton_setup import run_additive_newton
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.validation import ScoredRows
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.additive.points import PointSpace
from rosenblatt.core.models.linear import LinearModel, SupportsUpdates
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import limit_blas_threads
from rosenblatt.core.solvers.newton.additive.expansion import measure_curvature, transfer_training_loss
from rosenblatt.core.solvers.newton.additive.loss import PointLoss
from rosenblatt.core.training.result import TrainingResult


class AdditiveNewtonUpdate:
    """An `Update` whose result has an `AdditiveModel`."""

    def __init__(
        self, old_model: AdditiveModel, space: PointSpace, feature_map: Array, result: TrainingResult, dataset: Dataset
    ) -> None:
        """`result` and `dataset` are in the basis of `space`, where the old model's feature i is `feature_map[i]`."""
        assert isinstance(result, CalibratedResult)
        assert old_model.curvature
        self.X = dataset.X
        self.column_indices = np.arange(result.n_features)
        self._old_model = old_model
        self._space = space
        self._result = result
        self._weight_factor = old_model.curvature.weight_factor
        self._old_weights = result.linear_model.to_dense()

        dataset = replace(dataset, weights=result.summary.resolve_row_weights(dataset))
        self._summary = result.summary.merge_batch(dataset, compute_basis_statistics(dataset))
        raw_dataset = replace(dataset, X=cast(BasisRows, dataset.X).raw_rows)
        self._dataset, intercept_shift = apply_update_class_weights(result, self._summary, raw_dataset)
        centre = space.compute_point_scores(self._old_weights.calibrate(np.ones(1), intercept_shift))
        self._earlier_loss = transfer_training_loss(old_model, space, feature_map, centre)

    def compute_delta(self, training_indices: Array | slice) -> tuple[SupportsUpdates, TrainingResult]:
        """Return the weights that these rows of the batch add to the model, and the training run that found them."""
        dataset = self._dataset.take_rows(training_indices)
        loss = PointLoss(self._space, dataset, self._weight_factor, self._earlier_loss)
        with limit_blas_threads():
            run = run_additive_newton(self._result.config, loss, dataset.classes, self._earlier_loss.centre[-1])
        old_weights = self._old_weights
        delta = LinearModel(run.weights.coef - old_weights.coef, run.weights.intercept - old_weights.intercept)
        return delta, run.result

    def apply_delta(
        self, delta: SupportsUpdates, run_result: TrainingResult, out_of_fold: ScoredRows | None = None
    ) -> CalibratedResult:
        """Return the result of `run_result`. It needs no calibration, so `out_of_fold` is unused."""
        weights = run_result.linear_model.to_dense()
        curvature = measure_curvature(
            self._space, weights, self._dataset, self._weight_factor, is_exact=True, earlier=self._earlier_loss
        )
        return replace(
            self._result,
            _model=replace(self._old_model, basis=self._space.basis, weights=weights, curvature=curvature),
            summary=self._summary,
            history=run_result.history,
            n_updates=self._result.n_updates + run_result.n_updates,
            stop_reason="partial_fit",
        )
