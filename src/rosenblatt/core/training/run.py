"""One training run on a dataset in memory, from zero weights or from an earlier result."""

import copy
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import DualConfig, PrimalConfig, SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix, is_sparse
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import LinearModel, SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import resolve_thread_count, reuse_thread_pool
from rosenblatt.core.solvers.base import InMemorySolver, ProgressCallback, Solver, UpdateCallback
from rosenblatt.core.solvers.batch import BatchSolver
from rosenblatt.core.solvers.dual.coefficients import BudgetExceededError
from rosenblatt.core.solvers.dual.nystroem import NystroemSolver, plan_nystroem_restart, sample_basis_indices
from rosenblatt.core.solvers.dual.solver import KernelSolver, LinearDualSolver
from rosenblatt.core.solvers.primal.solver import PrimalSolver
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.solvers.sparse_primal import SparsePrimalSolver
from rosenblatt.core.solvers.stopping import (
    STOP_BUDGET,
    STOP_CONVERGED,
    STOP_MAX_ITER,
    STOP_MAX_UPDATES,
    STOP_REASONS,
    TrainingHistory,
)
from rosenblatt.core.training.driver import EarlyStopping, Pocket, run_training_loop, select_model
from rosenblatt.core.training.result import HISTORY_DTYPE, PrimalResult, TrainingResult
from rosenblatt.core.training.tracing import TraceRecorder
from rosenblatt.errors import InputError


def train_on_dataset(
    config: SolverConfig,
    dataset: Dataset,
    warm_start: TrainingResult | LinearModel | None = None,
    validation_indices: Array | None = None,
    on_progress: ProgressCallback | None = None,
    recorder: TraceRecorder | None = None,
) -> TrainingResult:
    """Return the result of training with the solver that `config` selects.

    Training continues from `warm_start`, which is not modified. `validation_indices` enables early stopping.
    """
    if not dataset.active_row_count:
        raise InputError("Every row has a weight of zero, once class_weight and sample_weight are multiplied.")
    if config.uses_sparse_weights:
        feature_count = dataset.X.shape[1]
        return train_with_sparse_weights(config, lambda epoch: [dataset], dataset.classes, feature_count, on_progress)
    if isinstance(config, DualConfig):
        return _train_dual(config, _TrainingRun(config, dataset, validation_indices, on_progress, recorder))

    state, initial_model, scaling = prepare_initial_state(config, dataset, copy.deepcopy(warm_start))
    if scaling:
        dataset = scaling.transform_dataset(dataset)
    run = _TrainingRun(config, dataset, validation_indices, on_progress, recorder)
    if config.is_full_batch:
        result = run.train_model(BatchSolver(config, run.dataset, state), initial_model)
    else:
        solver = PrimalSolver(config, run.dataset, state, initial_model, [run.on_updates])
        result = run.train_model(solver, initial_model, state)
    return result.absorb_scaling(scaling)


class _TrainingRun:
    """The parts of a run that do not depend on the solver: early stopping, the pocket, tracing and progress."""

    def __init__(
        self,
        config: SolverConfig,
        dataset: Dataset,
        validation_indices: Array | None,
        on_progress: ProgressCallback | None,
        recorder: TraceRecorder | None,
    ) -> None:
        self._config = config
        self._on_progress = on_progress
        self._recorder = recorder
        self._early_stopping: EarlyStopping | None = None
        self._pocket: Pocket | None = None
        self.dataset = dataset
        """The rows to train on, in which any validation rows have weight 0."""
        if validation_indices is not None:
            self._early_stopping = EarlyStopping(config, dataset, validation_indices)
            self.dataset = self._early_stopping.training_dataset
        self.on_updates = recorder.record_updates if recorder else None

    def train_model(
        self, solver: InMemorySolver, initial_model: Model | None, state: PrimalState | None = None
    ) -> TrainingResult:
        """Return the result of running `solver` until it stops."""
        history = TrainingHistory(self._config, solver.stopping_rule)
        self.run_solver(solver, self._config, history, initial_model)
        return self.build_result(solver, history, state)

    def run_solver(
        self,
        solver: InMemorySolver,
        config: SolverConfig,
        history: TrainingHistory,
        initial_model: Model | None = None,
    ) -> None:
        """Run `solver` until `history` has a stop code."""
        on_evaluation = None
        if self._recorder:
            solver = self._recorder.wrap_solver(solver, config, self.dataset)
            on_evaluation = self._recorder.record_pocket
        if config.predictor == "pocket":
            self._pocket = Pocket(config, self.dataset, solver, initial_model, on_evaluation)
        with ExitStack() as stack:
            if not isinstance(config, PrimalConfig):
                # The other solvers make many short parallel calls, each of which would otherwise start new threads.
                stack.enter_context(reuse_thread_pool(resolve_thread_count(config.n_jobs)))
            run_training_loop(
                solver, config, self._pocket, self._early_stopping, self._on_progress, self.dataset, history
            )

    def discard_pocket(self) -> None:
        """Release the pocket, which refers to the solver."""
        self._pocket = None

    def build_result(
        self, solver: Solver, history: TrainingHistory, state: PrimalState | None = None
    ) -> TrainingResult:
        feature_count = self.dataset.X.shape[1]
        return build_training_result(
            solver, self._config, self.dataset.classes, feature_count, history, state, self._pocket
        )


def _train_dual(config: DualConfig, run: _TrainingRun) -> TrainingResult:
    """Return the result of the dual form. A run that exceeds its budget may restart with the Nyström solver."""
    solver = _create_dual_solver(config, run.dataset, run.on_updates)
    history = TrainingHistory(config, solver.stopping_rule)
    try:
        run.run_solver(solver, config, history)
        return run.build_result(solver, history)
    except BudgetExceededError as error:
        restart = plan_nystroem_restart(config, run.dataset, error)
    if restart is None:
        history.stop_mid_epoch(STOP_BUDGET)
        return run.build_result(solver, history)

    run.discard_pocket()
    del solver  # Free its large cache of kernel values.
    restart_config = replace(config, max_iter=restart.max_iter)
    restart_solver = NystroemSolver(restart_config, run.dataset, restart.basis_indices)
    history = TrainingHistory(restart_config, restart_solver.stopping_rule)
    run.run_solver(restart_solver, restart_config, history)
    if history.stop_code == STOP_MAX_ITER and restart.max_iter < config.max_iter:
        history.stop_code = STOP_BUDGET
    return run.build_result(restart_solver, history)


def _create_dual_solver(config: DualConfig, dataset: Dataset, on_updates: UpdateCallback | None) -> InMemorySolver:
    if config.nystroem_rank:
        basis_indices = sample_basis_indices(dataset, config.nystroem_rank, config.draw_seed())
        return NystroemSolver(config, dataset, basis_indices)
    if config.kernel == "linear":
        return LinearDualSolver(config, dataset, on_updates)
    return KernelSolver(config, dataset, on_updates)


def train_with_sparse_weights(
    config: SolverConfig,
    read_chunks: Callable[[int], Iterable[Dataset]],
    classes: Array,
    feature_count: int,
    on_progress: ProgressCallback | None,
    membership: CsrMatrix | None = None,
    base_scores: Array | None = None,
) -> TrainingResult:
    """Return the result of `SparsePrimalSolver`, which documents `read_chunks`, `membership` and `base_scores`."""
    solver = SparsePrimalSolver(config, read_chunks, feature_count, len(classes), membership, base_scores)
    history = run_training_loop(solver, config, on_progress=on_progress)
    return build_training_result(solver, config, classes, feature_count, history, state=None)


def build_training_result(
    solver: Solver,
    config: SolverConfig,
    classes: Array,
    feature_count: int,
    history: TrainingHistory,
    state: PrimalState | None,
    pocket: Pocket | None = None,
) -> TrainingResult:
    """Return the result of a finished run. With `state`, it is a `PrimalResult`, from which training can resume."""
    predictor = config.predictor
    if predictor == "auto" and history.stop_code in (STOP_CONVERGED, STOP_MAX_UPDATES):
        predictor = "last"
    model = select_model(solver, predictor, pocket)
    if isinstance(model, SupportsLinearWeights) and not model.has_finite_weights():
        raise InputError("The weights overflow. Scale the data, or lower eta0 or the sample weights.")

    epochs = np.empty(history.n_iter, HISTORY_DTYPE)
    for field in ("mistakes", "loss"):
        epochs[field] = history.epoch_log[field][: history.n_iter]
    stop_reason = STOP_REASONS[history.stop_code]
    if state:
        return PrimalResult(config, classes, feature_count, model, epochs, history.n_updates, stop_reason, _state=state)
    return TrainingResult(config, classes, feature_count, model, epochs, history.n_updates, stop_reason)


class InitialState(NamedTuple):
    """The starting point of a primal or batch run."""

    state: PrimalState
    model: Model | None
    """The model that the pocket or the vote continues from."""
    scaling: Scaling | None
    """The scaling to apply to the training rows."""


def prepare_initial_state(
    config: SolverConfig, dataset: Dataset, warm_start: TrainingResult | LinearModel | None
) -> InitialState:
    """Return the starting point for `dataset`. It may share the state of `warm_start`, which training then modifies."""
    if not isinstance(warm_start, TrainingResult):
        return InitialState(_create_state(config, dataset, warm_start), warm_start, None)

    # The pocket and the vote store their own weights, which apply to unscaled features.
    scaling = None if config.predictor in ("pocket", "vote") else warm_start.scaling
    state = warm_start.state
    if state and _can_resume(config, warm_start.config, state):
        initial_state = _resume_state(config, warm_start, state)
        initial_model = None if config.is_averaged else warm_start.model
        return InitialState(initial_state, initial_model, scaling)

    if state and isinstance(warm_start, PrimalResult):
        weights = warm_start.build_model_from_state("last")
    else:
        weights = warm_start.linear_model.to_dense()
    if scaling:
        weights = weights.to_scaled_space(scaling)
    return InitialState(_create_state(config, dataset, weights), weights, scaling)


def _create_state(config: SolverConfig, dataset: Dataset, initial_weights: LinearModel | None) -> PrimalState:
    state = PrimalState(config, dataset.output_count, dataset.X.shape[1], is_sparse(dataset.X))
    if initial_weights is not None:
        state.set_initial_weights(initial_weights)
    return state


def _can_resume(config: SolverConfig, previous_config: SolverConfig, state: PrimalState) -> bool:
    """Return whether a run with `config` can continue from a `state` that was trained with `previous_config`."""
    both_average = previous_config.is_averaged and config.is_averaged
    if previous_config.predictor != config.predictor and not both_average:
        return False
    return previous_config.multi_class == config.multi_class and state.is_compatible_with(config)


def _resume_state(config: SolverConfig, previous_result: TrainingResult, state: PrimalState) -> PrimalState:
    """Return `state`, or a writable copy of it, prepared for further training with `config`."""
    arrays = (state.run_states, state.output_states, *state.weight_buffers.values())
    if not all(array.flags.writeable for array in arrays):
        state = copy.deepcopy(state)  # joblib maps the arrays of large models from read-only files.
    state.apply_config(config)
    # After these stop reasons predictor="auto" returned the last weights, so the average continues from those.
    both_auto = previous_result.config.predictor == "auto" and config.predictor == "auto"
    if both_auto and previous_result.stop_reason in ("converged", "max_updates"):
        state.set_average_to_last()
    return state
