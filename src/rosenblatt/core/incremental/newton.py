"""Update a model that has a `Curvature`. That stands in for the old rows, so the result is close to a refit."""

from dataclasses import replace

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.sampling import sample_indices
from rosenblatt.core.model_selection.column_scaling import compute_column_statistics
from rosenblatt.core.model_selection.newton_setup import build_design, run_newton
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.summary import TrainingSummary
from rosenblatt.core.model_selection.validation import ScoredRows
from rosenblatt.core.models.curvature import Curvature, model_to_parameters
from rosenblatt.core.models.linear import LinearModel, SupportsUpdates, class_logits_to_outputs
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import limit_blas_threads, resolve_thread_count
from rosenblatt.core.solvers.newton.objectives import ContinuedLoss, Objective, QuadraticLoss
from rosenblatt.core.solvers.newton.tall import TallLogLoss
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import TrainingResult

_MAX_HESSIAN_ELEMENT_COUNT = 2**21
"""The Hessian of a batch with more rows × parameters than this comes from a sample of that size."""

_MIN_HESSIAN_ROW_COUNT = 4000
_MIN_RELATIVE_CURVATURE = 0.02
"""A direction whose curvature is below this fraction of the prior's precision counts as having none."""


def can_update_by_newton(result: CalibratedResult, dataset: Dataset) -> bool:
    """Return whether the model has a curvature that knows every class of `dataset`."""
    summary = result.summary
    return summary.curvature is not None and bool(summary.class_priors[dataset.count_rows_by_class() > 0].all())


def apply_update_class_weights(
    result: CalibratedResult, merged_summary: TrainingSummary, dataset: Dataset
) -> tuple[Dataset, Array]:
    """Return the weighted batch with class weights applied, and the change of the intercepts that suit the old rows.

    Balanced class weights change with the class counts.
    """
    log_weights = _compute_log_class_weights(result, merged_summary)
    log_weight_changes = log_weights - _compute_log_class_weights(result, result.summary)
    intercept_shift = class_logits_to_outputs(log_weight_changes) * result.config.fit_intercept
    return replace(dataset, weights=dataset.weights * np.exp(log_weights)[dataset.labels]), intercept_shift


def _compute_log_class_weights(result: CalibratedResult, summary: TrainingSummary) -> Array:
    class_weight = result.search.parameters["class_weight"]
    log_weights = summary.compute_log_class_weights(class_weight, result.classes)
    if class_weight == "balanced":
        return log_weights - np.log(len(log_weights))  # The weighted rows keep their total.
    return log_weights


class NewtonUpdate:
    """An `Update` of a linear model."""

    def __init__(self, result: CalibratedResult, dataset: Dataset) -> None:
        old_summary = result.summary
        assert old_summary.curvature is not None
        self._result = result
        self.X = dataset.X
        self.column_indices = np.arange(result.n_features)

        dataset = replace(dataset, weights=old_summary.resolve_row_weights(dataset))
        self._batch_statistics, _ = compute_column_statistics(InMemorySource(dataset), result.config.n_jobs)
        self._summary = old_summary.merge_batch(dataset, self._batch_statistics)
        self._dataset, intercept_shift = apply_update_class_weights(result, self._summary, dataset)

        fit_intercept = result.config.fit_intercept
        self._design = build_design(self._summary.column_statistics, fit_intercept, old_summary.curvature.weight_factor)
        self._old_model = result.linear_model.to_dense()

        self._curvature = old_summary.curvature
        self._earlier_loss = self._expand_earlier_loss(old_summary.curvature, intercept_shift)
        self._updated_curvature = self._curvature

    def _expand_earlier_loss(self, curvature: Curvature, intercept_shift: Array) -> QuadraticLoss:
        """Return the loss of the old rows under the new scaling.

        The old weights minimise that loss plus the old prior, so its gradient there is the opposite of the prior's.
        That does not hold along a direction without curvature, such as a new category's, where the loss is constant.
        """
        scaling = self._design.scaling
        old_parameters = model_to_parameters(self._old_model.to_scaled_space(curvature.scaling))
        precisions = curvature.compute_prior_precisions()
        damped_hessian = curvature.hessian + np.diag(_MIN_RELATIVE_CURVATURE * precisions)
        old_gradient = -curvature.hessian @ np.linalg.solve(damped_hessian, precisions * old_parameters)
        gradient = curvature.build_parameter_map(scaling) @ old_gradient
        shifted_model = self._old_model.calibrate(np.ones(len(intercept_shift)), intercept_shift)
        centre = model_to_parameters(shifted_model.to_scaled_space(scaling))
        return QuadraticLoss(centre, gradient, curvature.rescale(scaling).hessian)

    def _build_batch_loss(self, dataset: Dataset) -> Objective:
        row_count = len(dataset.labels)
        sample_size = max(_MIN_HESSIAN_ROW_COUNT, _MAX_HESSIAN_ELEMENT_COUNT // len(self._earlier_loss.centre))
        if row_count <= sample_size:
            return self._design.build_loss(dataset)
        sample = dataset.take_rows(sample_indices(row_count, sample_size))
        sample.weights *= dataset.weights.sum() / sample.weights.sum()
        thread_count = resolve_thread_count(self._result.config.n_jobs)
        return TallLogLoss(dataset, self._batch_statistics, self._design, self._design.build_loss(sample), thread_count)

    def compute_delta(self, training_indices: Array | slice) -> tuple[SupportsUpdates, TrainingResult]:
        """Return the weights that these rows of the batch add to the model, and the training run that found them."""
        dataset = self._dataset.take_rows(training_indices)
        objective = ContinuedLoss(self._build_batch_loss(dataset), self._earlier_loss)
        with limit_blas_threads():
            solver, run_result = run_newton(
                self._result.config,
                objective,
                dataset.classes,
                len(dataset.labels),
                self._earlier_loss.centre,
                self._curvature.prior_variance,
            )
        self._updated_curvature = replace(
            self._curvature, hessian=solver.hessian, scaling=self._design.scaling, prior_variance=solver.prior_variance
        )
        model = solver.build_model("last").absorb_scaling(self._design.scaling)
        return LinearModel(model.coef - self._old_model.coef, model.intercept - self._old_model.intercept), run_result

    def apply_delta(
        self, delta: SupportsUpdates, run_result: TrainingResult, out_of_fold: ScoredRows | None = None
    ) -> CalibratedResult:
        """Return the result after the latest `compute_delta`. It needs no calibration, so `out_of_fold` is unused."""
        return replace(
            self._result,
            _model=self._old_model.add_weights(delta, self.column_indices),
            summary=replace(self._summary, curvature=self._updated_curvature),
            history=run_result.history,
            n_updates=self._result.n_updates + run_result.n_updates,
            stop_reason="partial_fit",
        )
