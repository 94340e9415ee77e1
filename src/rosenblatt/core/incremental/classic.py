"""Update a classic perceptron on a batch of new rows, in proportion to their fraction of all rows so far."""

from dataclasses import replace

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import compute_squared_norms, drop_empty_columns
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.model_selection.summary import MAX_SQUARED_NORM_RATIO
from rosenblatt.core.model_selection.validation import ScoredRows
from rosenblatt.core.models.linear import LinearModel, SupportsUpdates, require_updatable
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.training.data_source import apply_source_class_weights
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import PrimalResult, TrainingResult
from rosenblatt.core.training.run import train_on_dataset


class ClassicUpdate:
    """One update of a classic perceptron. It has the same interface as `CalibratedUpdate`."""

    def __init__(self, result: TrainingResult, dataset: Dataset, old_row_count: float, is_new_column: Array) -> None:
        """Prepare the update. Where `is_new_column` is true, the coefficient is learnt from `dataset` alone."""
        self._result = result
        # `X` has only the columns `column_indices`: those that are nonempty in this batch.
        self.X, self.column_indices = drop_empty_columns(dataset.X)
        dataset = replace(dataset, X=self.X)

        self._total_row_count = old_row_count + dataset.active_row_count
        self._update_fraction = 1.0
        if result.config.is_averaged and not is_new_column.all():
            self._update_fraction = dataset.active_row_count / self._total_row_count
        self._column_update_fractions = np.where(is_new_column[self.column_indices], 1.0, self._update_fraction)

        self._scaling = _select_scaling_columns(result, self.column_indices)
        weighted_source = apply_source_class_weights(InMemorySource(dataset), result.config)
        self._scaled_dataset = self._scaling.transform_dataset(weighted_source.dataset)

        median_squared_norm = float(np.median(compute_squared_norms(self._scaled_dataset.X)))
        max_squared_norm = MAX_SQUARED_NORM_RATIO * (median_squared_norm + result.config.intercept_rate)
        overrides = {"early_stopping": False, "order": None, "max_squared_norm": max_squared_norm or None}
        self._config = result.config.from_options(vars(result.config) | overrides)
        self._initial_model = result.linear_model.to_dense(self.column_indices).to_scaled_space(self._scaling)

    def compute_delta(self, training_indices: Array | slice) -> tuple[SupportsUpdates, TrainingResult]:
        """Return the weights that these rows of the batch add to the model, and the training run that found them."""
        initial_model = self._initial_model
        run_result = train_on_dataset(self._config, self._scaled_dataset.take_rows(training_indices), initial_model)
        trained_model = run_result.linear_model.to_dense()
        coef = self._column_update_fractions * (trained_model.coef - initial_model.coef)
        intercept = self._update_fraction * (trained_model.intercept - initial_model.intercept)
        return LinearModel(coef, intercept).absorb_scaling(self._scaling), run_result

    def apply_delta(
        self, delta: SupportsUpdates, run_result: TrainingResult, out_of_fold: ScoredRows | None = None
    ) -> TrainingResult:
        """Return the updated result. `out_of_fold` is unused, since a classic perceptron has no calibration."""
        result = self._result
        model = require_updatable(result.model).add_weights(delta, self.column_indices)
        scaled_model = model.to_dense()
        if result.scaling:
            scaled_model = scaled_model.to_scaled_space(result.scaling)
        step_count = round(self._total_row_count * len(run_result.history))
        state = PrimalState.from_model(result.config, scaled_model, step_count)

        # Convergence on the new rows does not imply convergence on all the rows, so it is never the stop reason.
        n_updates = result.n_updates + run_result.n_updates
        result = replace(
            result, _model=model, history=run_result.history, n_updates=n_updates, stop_reason="partial_fit"
        )
        return PrimalResult(**vars(result), _state=state)


def _select_scaling_columns(result: TrainingResult, column_indices: Array) -> Scaling:
    """Return the result's scaling of these columns, or the identity if it has no scaling."""
    if not result.scaling:
        return Scaling(np.zeros(len(column_indices)), np.ones(len(column_indices)))
    centres = np.broadcast_to(result.scaling.centres, result.n_features)[column_indices]
    scales = np.broadcast_to(result.scaling.scales, result.n_features)[column_indices]
    return Scaling(centres.astype(float), scales.astype(float))
