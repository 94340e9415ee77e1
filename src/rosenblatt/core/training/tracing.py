"""Record the model after each update, by pausing the real solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.kernel_model import DualModel, LinearDualModel, get_alpha
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import DelegatingSolver, InMemorySolver
from rosenblatt.core.solvers.mistakes import UPDATE_DTYPE
from rosenblatt.core.solvers.stopping import TrainingHistory
from rosenblatt.errors import InputError

MAX_TRACE_STEPS = 100_000
_MAX_STORED_VALUE_COUNT = 10_000_000
"""The limit on the total size of the arrays of the recorded models."""


@dataclass(frozen=True, slots=True)
class TraceStep:
    """One update, and the model after it. With more than two classes, each array has a row for each class."""

    n_pass: int
    """The epoch, counted from 1."""
    row: int | None
    """The row index, counted from 0. None for batch descent, which updates from all the mistakes at once."""
    margin: float | None
    """That row's functional margin y(w·x + b) before the update."""
    mistakes: int
    """The number of rows that caused the update."""
    model: LinearModel | DualModel
    errors: float | None = None
    """With predictor="pocket", the number of training errors of `model`."""
    pocket: TraceStep | None = None
    """With predictor="pocket", the step that has the best model so far."""

    @property
    def coef(self) -> Array | None:
        """The weights w, or None if the kernel is not linear."""
        if not isinstance(self.model, (LinearModel, LinearDualModel)):
            return None
        coef = self.model.coef
        return coef if len(coef) > 1 else coef[0]

    @property
    def intercept(self) -> float | Array:
        """The bias b."""
        intercept = self.model.intercept
        return intercept if len(intercept) > 1 else float(intercept[0])

    @property
    def alpha(self) -> Array | None:
        """Each training row's α, or None if the model is not of the dual form."""
        return get_alpha(self.model)


class TraceRecorder:
    """Collects a `TraceStep` for each update of one run, up to `max_steps` steps and a memory limit."""

    # `wrap_solver` sets these.
    positive_index: int
    dataset: Dataset
    """The training rows, relabelled so that the positive class has index 1."""
    initial_model: LinearModel | DualModel
    _config: SolverConfig
    _solver: InMemorySolver
    _pocket_step: TraceStep

    def __init__(self, max_steps: int, find_positive_index: Callable[[Array], int]) -> None:
        """`find_positive_index(classes)` returns the index of the class that the steps treat as y = +1."""
        self.steps: list[TraceStep] = []
        self.is_truncated = False
        """Whether training made updates that were not recorded."""
        self.find_positive_index = find_positive_index
        self._max_steps = max_steps
        self._stored_value_count = 0
        self._latest_updates: Array = np.empty(0, UPDATE_DTYPE)
        self._pocket_model: Model | None = None

    def wrap_solver(self, solver: InMemorySolver, config: SolverConfig, dataset: Dataset) -> InMemorySolver:
        """Return a solver that runs `solver` and records its updates."""
        if config.budget is not None:
            raise InputError(f"Training with `budget={config.budget}` cannot be traced, because it may restart.")
        self._config = config
        self._solver = solver
        self.positive_index = self.find_positive_index(dataset.classes)
        self.dataset = dataset
        if self.positive_index == 0:
            self.dataset = replace(dataset, classes=dataset.classes[::-1], labels=1 - dataset.labels)
        self.initial_model = self._build_current_model()
        self._pocket_step = TraceStep(n_pass=0, row=None, margin=None, mistakes=0, model=self.initial_model)
        return _TracedSolver(solver, self)

    def record_updates(self, updates: Array) -> None:
        """Receive the solver's latest updates. This is an `UpdateCallback`."""
        self._latest_updates = updates

    def record_pocket(self, error_count: float, best_model: Model | None, best_error_count: float) -> None:
        """Add a pocket evaluation to the latest step, unless that has one. This is a `PocketCallback`."""
        if not self.steps or self.steps[-1].errors is not None:
            return
        step = replace(self.steps[-1], errors=error_count)
        if best_model is not self._pocket_model and error_count == best_error_count:
            self._pocket_step = step
        self._pocket_model = best_model
        self.steps[-1] = replace(step, pocket=replace(self._pocket_step, errors=best_error_count))

    def run_recorded_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        """Run the solver for one update and record it. Once the trace is full, run it without pausing."""
        if len(self.steps) >= self._max_steps or self._stored_value_count > _MAX_STORED_VALUE_COUNT:
            self._solver.run_steps(history, max_epochs, max_updates)
            if self._config.is_full_batch:
                self.is_truncated |= history.epoch_log["mistakes"][history.n_iter - 1] > 0
            else:
                self.is_truncated |= len(self._latest_updates) > 0
            return

        epoch = history.n_iter
        self._solver.run_steps(history, max_epochs=1, max_updates=1)
        if self._config.is_full_batch:
            mistake_count = int(history.epoch_log["mistakes"][epoch])
            if mistake_count:
                self._append_step(epoch, row=None, margin=None, mistake_count=mistake_count)
        elif len(self._latest_updates):
            row = int(self._latest_updates["row"][0])
            self._append_step(epoch, row, self._compute_latest_margin(), mistake_count=1)

    def _compute_latest_margin(self) -> float:
        """Return the functional margin of the row that caused the latest update."""
        output_margins = np.sign(self._latest_updates["step_size"]) * self._latest_updates["score"]
        margin = output_margins.sum() if self._config.multi_class == "joint" else output_margins.min()
        return float(margin) + 0.0  # Adding 0.0 turns -0.0 into 0.0.

    def _append_step(self, epoch: int, row: int | None, margin: float | None, mistake_count: int) -> None:
        model = self._build_current_model()
        self.steps.append(TraceStep(epoch + 1, row, margin, mistake_count, model))
        self._stored_value_count += sum(array.size for array in model.to_arrays().values())

    def _build_current_model(self) -> LinearModel | DualModel:
        """Return the solver's last weights, with the sign that scores the positive class as positive."""
        model = self._solver.build_model("last")
        assert isinstance(model, (LinearModel, DualModel))
        if self.positive_index == 0:
            return model.negate()
        return model


class _TracedSolver(DelegatingSolver[InMemorySolver]):
    """A solver whose steps run through a `TraceRecorder`."""

    def __init__(self, solver: InMemorySolver, recorder: TraceRecorder) -> None:
        super().__init__(solver)
        self._recorder = recorder

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        self._recorder.run_recorded_steps(history, max_epochs, max_updates)
