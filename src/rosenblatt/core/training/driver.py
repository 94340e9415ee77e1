"""The training loop, which runs any solver until it stops, with the pocket algorithm and early stopping."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.margins import compute_functional_margins
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import (
    UNLIMITED_COUNT,
    InMemorySolver,
    ProgressCallback,
    Solver,
    count_errors,
    count_model_errors,
)
from rosenblatt.core.solvers.stopping import (
    STOP_CONVERGED,
    STOP_EARLY_STOPPING,
    STOP_MAX_ITER,
    STOP_MAX_UPDATES,
    STOP_NONE,
    STOP_ORDER,
    TrainingHistory,
)
from rosenblatt.errors import InputError

type PocketCallback = Callable[[float, Model | None, float], None]
"""Receives the error count of the current weights, the best model, and the best model's error count."""

# A pocket evaluation scores every row, so it follows every update only if there are few rows or few updates.
_MAX_SIZE_FOR_EVALUATING_EVERY_UPDATE = 2000
_MAX_EVALUATIONS_PER_EPOCH = 12


class Pocket:
    """The pocket algorithm (Gallant, 1990), which retains the evaluated model with the fewest training errors."""

    def __init__(
        self,
        config: SolverConfig,
        dataset: Dataset,
        solver: InMemorySolver,
        initial_model: Model | None,
        on_evaluation: PocketCallback | None = None,
    ) -> None:
        self._dataset = dataset
        self._solver = solver
        self._on_evaluation = on_evaluation
        self.best_model = initial_model
        self._best_error_count = np.inf
        if initial_model is not None:
            self._best_error_count = count_model_errors(initial_model, dataset)

        row_count = dataset.active_row_count
        self.evaluation_interval = 1
        """The number of updates between evaluations."""
        if min(row_count, config.max_updates or row_count) > _MAX_SIZE_FOR_EVALUATING_EVERY_UPDATE:
            self.evaluation_interval = row_count // _MAX_EVALUATIONS_PER_EPOCH

    def update_best_model(self, replace_on_tie: bool) -> None:
        """Evaluate the solver's current weights, and store them if they have the fewest errors so far."""
        error_count = count_errors(self._solver.predict_training_labels("last"), self._dataset)
        if error_count < self._best_error_count or (replace_on_tie and error_count == self._best_error_count):
            self.best_model = self._solver.build_model("last")
            self._best_error_count = error_count
        if self._on_evaluation:
            self._on_evaluation(error_count, self.best_model, self._best_error_count)


class EarlyStopping:
    """Stops training once the validation errors have not decreased for `n_iter_no_change` epochs."""

    def __init__(self, config: SolverConfig, dataset: Dataset, validation_indices: Array) -> None:
        """Split `dataset` by setting row weights to 0, which copies no features."""
        row_weights = dataset.get_row_weights()
        validation_weights = np.zeros_like(row_weights)
        validation_weights[validation_indices] = row_weights[validation_indices]
        training_weights = row_weights - validation_weights
        if not validation_weights.any() or not training_weights.any():
            raise InputError(
                "early_stopping=True requires rows of nonzero weight in both the training and the validation split."
            )
        self.training_dataset = replace(dataset, weights=training_weights)
        self._validation_dataset = replace(dataset, weights=validation_weights)
        self._config = config
        self._best_error_count = np.inf
        self._epochs_without_improvement = 0

    def should_stop(self, solver: Solver, pocket: Pocket | None) -> bool:
        """Evaluate the model at the end of an epoch, and return whether to stop."""
        config = self._config
        model = select_model(solver, config.predictor, pocket)
        error_count = count_model_errors(model, self._validation_dataset, config.n_jobs)
        if config.tol is None or error_count < self._best_error_count * (1 - config.tol):
            self._best_error_count = error_count
            self._epochs_without_improvement = 0
        else:
            self._epochs_without_improvement += 1
        return self._epochs_without_improvement >= config.n_iter_no_change


def select_model(solver: Solver, predictor: str, pocket: Pocket | None) -> Model:
    """Return the pocket's best model if there is one, and otherwise the solver's model for `predictor`."""
    if pocket and pocket.best_model:
        return pocket.best_model
    return solver.build_model(predictor)


def run_training_loop(
    solver: Solver,
    config: SolverConfig,
    pocket: Pocket | None = None,
    early_stopping: EarlyStopping | None = None,
    on_progress: ProgressCallback | None = None,
    dataset: Dataset | None = None,
    history: TrainingHistory | None = None,
) -> TrainingHistory:
    """Run `solver` until it stops, and return the history. If `history` is given, continue it in place.

    `dataset` has the rows of an `InMemorySolver`. It is needed to limit a call to the remaining `config.max_updates`,
    and to verify convergence with a penalty or a custom order.
    """
    if history is None:
        history = TrainingHistory(config, solver.stopping_rule)
    while not history.stop_code:
        history.ensure_capacity()
        start_epoch = history.n_iter
        max_epochs = 1 if pocket or early_stopping else len(history.epoch_log) - start_epoch
        solver.run_steps(history, max_epochs, _compute_update_limit(config, history, pocket, dataset))

        if history.stop_code == STOP_CONVERGED and dataset:
            _verify_convergence(solver, config, dataset, history)
        has_converged = history.stop_code == STOP_CONVERGED
        if pocket:
            pocket.update_best_model(replace_on_tie=has_converged)
        has_finished_epoch = history.n_iter > start_epoch
        if early_stopping and has_finished_epoch and not has_converged and early_stopping.should_stop(solver, pocket):
            history.stop_code = STOP_EARLY_STOPPING
        if config.max_updates and history.n_updates >= config.max_updates:
            history.stop_mid_epoch(STOP_MAX_UPDATES)
        if on_progress:
            on_progress(history.n_iter, solver.get_progress(), history.epoch_log["mistakes"][history.n_iter - 1])
    return history


def _compute_update_limit(
    config: SolverConfig, history: TrainingHistory, pocket: Pocket | None, dataset: Dataset | None
) -> int:
    """Return the `max_updates` of the next call of `run_steps`."""
    update_limit = pocket.evaluation_interval if pocket else UNLIMITED_COUNT
    if not config.max_updates or not dataset:
        return update_limit
    remaining_updates = config.max_updates - history.n_updates
    if not config.is_joint(dataset.output_count):
        remaining_updates //= dataset.output_count  # With one-vs-rest, one row may count an update for every output.
    return min(update_limit, max(1, remaining_updates))


def _verify_convergence(solver: Solver, config: SolverConfig, dataset: Dataset, history: TrainingHistory) -> None:
    """Replace the stop code `STOP_CONVERGED` if some row is a mistake under the final weights.

    That can happen if a custom order omitted the row, or if a penalty changed the weights after the row's step.
    """
    if config.order is not None:
        has_mistake = _has_margin_violation(solver.build_model("last"), config, dataset)
    elif config.has_penalty:
        assert isinstance(solver, InMemorySolver)
        has_mistake = count_errors(solver.predict_training_labels("last"), dataset) > 0
    else:
        return
    if not has_mistake:
        return
    if np.ndim(config.order):  # An explicit list of rows would omit the same rows in every epoch.
        history.stop_code = STOP_ORDER
    elif history.n_iter >= config.max_iter:
        history.stop_code = STOP_MAX_ITER
    else:
        history.stop_code = STOP_NONE


def _has_margin_violation(model: Model, config: SolverConfig, dataset: Dataset) -> bool:
    """Return whether a row of nonzero weight has a functional margin of at most `config.margin`."""
    scores = model.compute_scores(dataset.X, config.n_jobs)
    row_margins = compute_functional_margins(scores, dataset.labels, config.multi_class == "joint").min(axis=1)
    if len(dataset.weights):
        row_margins = row_margins[dataset.weights > 0]
    return bool(row_margins.min() <= config.margin)
