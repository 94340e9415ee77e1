"""The primal solver, which calls the compiled loop. Each call is short, so that Python can handle Ctrl-C."""

from collections.abc import Sequence
from typing import override

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.basis_rows import BasisRows
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix, is_sparse, raise_invalid_row, to_compiled_rows
from rosenblatt.core.data.row_operations import SCORE_PADDING, OutputRange
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import LinearModel, compute_prefetch_distance, get_output_range
from rosenblatt.core.models.voted import VotedModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import MIN_OPERATIONS_PER_THREAD, map_parallel, resolve_thread_count, split_range
from rosenblatt.core.solvers.base import UNLIMITED_COUNT, InMemorySolver, UpdateCallback, estimate_epoch_operations
from rosenblatt.core.solvers.mistakes import UPDATE_DTYPE
from rosenblatt.core.solvers.order import WINDOW_SIZE
from rosenblatt.core.solvers.primal.arguments import OptionalBuffers, ScratchBuffers
from rosenblatt.core.solvers.primal.epoch_loop import STATUS_COMPLETE, STATUS_INVALID_ROW, run_primal_steps
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.solvers.primal.vote_recorder import VoteRecorder
from rosenblatt.core.solvers.schedule import RowSchedule, split_large_row_weights
from rosenblatt.core.solvers.scoring import flush_epoch_metrics, flush_partial_epoch_metrics
from rosenblatt.core.solvers.stopping import CRITERION_ONLINE, TrainingHistory

_OPERATIONS_PER_CALL = 100_000_000
_OPTIONAL_FEATURE_COST_FACTOR = 8
"""The assumed slowdown of the compiled loop when it has `OptionalBuffers`."""
_MAX_LOGGED_UPDATES_PER_CALL = 4096
_MAX_SHORT_ROW_BYTES = 320
_SPARSE_INDEX_BYTES = 4
_NO_CUSTOM_ORDER = np.empty(0, np.intp)


class PrimalSolver(InMemorySolver):
    """The solver that updates the weight vectors after each mistake."""

    def __init__(
        self,
        config: SolverConfig,
        dataset: Dataset,
        state: PrimalState,
        initial_model: Model | None = None,
        update_callbacks: Sequence[UpdateCallback | None] = (),
    ) -> None:
        """Prepare to advance `state` in place.

        With predictor="vote", the voted model extends `initial_model`. Each of `update_callbacks` that is not None
        receives the updates of every call of `run_steps`.
        """
        self._config = config
        self.state = state
        self.stopping_rule = state.build_stopping_rule(CRITERION_ONLINE)
        state.set_layout(is_sparse(dataset.X))

        self._update_callbacks = [callback for callback in update_callbacks if callback]
        self._vote_recorder: VoteRecorder | None = None
        if config.predictor == "vote":
            self._vote_recorder = VoteRecorder(config, state, initial_model)
            self._update_callbacks.insert(0, self._vote_recorder.record_updates)
        log_capacity = _MAX_LOGGED_UPDATES_PER_CALL + state.output_count if self._update_callbacks else 0
        self._update_log = np.empty(log_capacity, UPDATE_DTYPE)

        self._schedule: RowSchedule | None = None
        self._custom_order: Array = _NO_CUSTOM_ORDER
        if config.order is not None:
            self._schedule = RowSchedule(config, dataset)
            self._custom_order = self._schedule.get_epoch_order(0).copy()

        self._needs_optional_buffers = bool(
            config.has_penalty or config.step == "adagrad" or self._update_callbacks or self._schedule
        )
        snapshot_length = len(dataset.labels) if self._supports_screening() else 0
        self._snapshot = (np.empty(snapshot_length), np.empty(snapshot_length))
        self._all_outputs = get_output_range(state.output_count)

        self._run_state = state.run_states[0]
        self._run_state["seed"] = config.draw_order_seed()
        self._run_state["window_index"] = 0
        self._run_state["window_offset"] = 0
        self._run_state["is_screening"] = 0
        self._dataset_signature: tuple[object, ...] = ()
        self.set_dataset(dataset)

    def _supports_screening(self) -> bool:
        if self._config.soft:  # The logistic update may update on any row.
            return False
        return not self._needs_optional_buffers and self.state.output_count == 1 and self._config.max_iter > 1

    def set_dataset(self, dataset: Dataset) -> None:
        """Replace the training rows between epochs. Unweighted rows of the same shape and type reuse the buffers."""
        X = dataset.X
        self._dataset = dataset
        row_weights, self._repeated_rows = split_large_row_weights(self._config, dataset.weights)
        self._epoch_data = (to_compiled_rows(X), dataset.labels, row_weights, self._repeated_rows)
        storage_size = X.itemsize if isinstance(X, np.ndarray) else X.size
        signature = (X.shape, type(X), storage_size, len(dataset.weights))
        if signature != self._dataset_signature or len(dataset.weights) or self._config.class_weight is not None:
            self._dataset_signature = signature
            self._configure_loop(dataset)

    def _configure_loop(self, dataset: Dataset) -> None:
        """Set the arguments of the compiled loop that depend on the layout, size and weights of `dataset`."""
        X = dataset.X
        state = self.state
        state.set_layout(is_sparse(X))
        state.output_states["class_weight"] = dataset.output_weights
        self._run_state["prefetch_distance"] = compute_prefetch_distance(X)
        self._run_state["mean_weight"] = dataset.mean_weight
        self._run_state["has_short_rows"] = _has_short_rows(X)

        epoch_operations = estimate_epoch_operations(X, state.output_count)
        self._windows_per_call = self._count_windows_per_call(epoch_operations, X.shape[0])
        self._output_ranges = split_range(state.output_count, self._count_threads(epoch_operations))
        self._scratch_by_first_output = {
            first_output: _allocate_scratch(state.output_count) for first_output, _ in self._output_ranges
        }
        self._weight_buffers = (state.get_buffer("weights"), state.get_buffer("update_sums"), state.output_states)
        self._optional_buffers = None
        if self._needs_optional_buffers:
            self._optional_buffers = OptionalBuffers(
                squared_gradient_sums=state.get_buffer("squared_gradient_sums"),
                applied_l1=state.get_buffer("applied_l1"),
                last_penalty_steps=state.last_penalty_steps,
                update_log=self._update_log,
                custom_order=self._custom_order,
            )

    def _count_windows_per_call(self, epoch_operations: int, row_count: int) -> int:
        if self._needs_optional_buffers:
            epoch_operations *= _OPTIONAL_FEATURE_COST_FACTOR
        window_length = min(row_count, WINDOW_SIZE)
        return max(1, _OPERATIONS_PER_CALL * row_count // (epoch_operations * window_length))

    def _count_threads(self, epoch_operations: int) -> int:
        """Return the number of threads. One-vs-rest outputs are independent, so each thread can train some of them."""
        if self.state.output_count == 1 or self._run_state["is_joint"]:
            return 1
        if self.state.has_sparse_layout:  # The outputs' weights then share cache lines.
            return 1
        if self._update_callbacks or self._run_state["decay"] < 1:
            return 1
        if self._config.predictor == "pocket" or self._config.max_updates:  # Both pause after a count of updates.
            return 1
        return min(resolve_thread_count(self._config.n_jobs), epoch_operations // (2 * MIN_OPERATIONS_PER_THREAD))

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        """Resume training. With `max_epochs` 0, stop at the end of the rows without finishing the epoch."""
        run_state = self._run_state
        if self._schedule:
            max_epochs = min(max_epochs, 1)
            if run_state["window_index"] == 0 and run_state["window_offset"] == 0:
                self._custom_order[:] = self._schedule.get_epoch_order(history.n_iter)
        if self._update_callbacks:
            max_updates = min(max_updates, self._get_max_logged_updates())

        if len(self._output_ranges) == 1:
            self._run_loop(self.state.run_states, self._all_outputs, history, max_epochs, max_updates)
        else:
            self._run_loop_in_parallel(history, max_epochs, max_updates)

        if self._config.max_updates:
            flush_partial_epoch_metrics(self.state.output_states, self._dataset.mean_weight, history)
        for callback in self._update_callbacks:
            callback(self._update_log[: run_state["log_length"]])

    def _get_max_logged_updates(self) -> int:
        """Return the number of updates after which the callbacks must run. An update logs one record per output."""
        if self._vote_recorder and self._vote_recorder.requires_single_updates:
            return 1
        return max(1, _MAX_LOGGED_UPDATES_PER_CALL // self.state.output_count)

    def _run_loop_in_parallel(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        """Train each range of outputs on its own thread, with its own copy of the run state, for at most one epoch."""
        run_states = self.state.run_states
        thread_run_states = [run_states.copy() for _ in self._output_ranges]

        def run_thread(index: int) -> int:
            return self._run_loop(thread_run_states[index], self._output_ranges[index], history, 0, max_updates)

        thread_count = len(thread_run_states)
        statuses = map_parallel(run_thread, range(thread_count), thread_count)
        run_states[:] = thread_run_states[0]
        self._run_state["norm_bound"] = max(states["norm_bound"][0] for states in thread_run_states)
        if statuses[0] == STATUS_COMPLETE:  # No rows are left, so this call only finishes the epoch.
            self._run_loop(run_states, self._all_outputs, history, min(1, max_epochs), max_updates)

    def _run_loop(
        self, run_states: Array, output_range: OutputRange, history: TrainingHistory, max_epochs: int, max_updates: int
    ) -> int:
        """Call the compiled loop once, and return its status. An invalid row raises InputError."""
        scratch = self._scratch_by_first_output[output_range[0] if output_range else 0]
        history_arrays = (history.stopping_state, history.epoch_log, history.recent_weights)
        arguments = (self._epoch_data, self._weight_buffers, scratch, self._snapshot, history_arrays)
        status: int = run_primal_steps(
            arguments, run_states, output_range, self._optional_buffers, self._windows_per_call, max_epochs, max_updates
        )
        if status == STATUS_INVALID_ROW:
            raise_invalid_row(self._dataset.X, int(run_states[0]["invalid_row"]))
        return status

    def run_partial_epoch(self, history: TrainingHistory) -> None:
        """Process all the rows as part of an epoch that a later dataset will finish."""
        while self.get_progress() < 1:
            self.run_steps(history, 0, UNLIMITED_COUNT)
        # The metrics are flushed now, because the next dataset has a different mean weight.
        flush_epoch_metrics(self.state.output_states, self._dataset.mean_weight, history.epoch_log, history.n_iter)
        self._run_state["window_index"] = 0

    @override
    def get_progress(self) -> float:
        default_epoch_length = len(self._dataset.labels) + len(self._repeated_rows)
        epoch_length = len(self._custom_order) or default_epoch_length
        return min(1.0, float(self._run_state["window_index"]) * WINDOW_SIZE / epoch_length)

    @override
    def build_model(self, predictor: str) -> LinearModel | VotedModel:
        if predictor == "vote" and self._vote_recorder:
            return self._vote_recorder.build_voted_model(self._dataset.X)
        return self.state.build_model(predictor)

    @override
    def predict_training_labels(self, predictor: str) -> Array:
        model = self.build_model(predictor)
        return model.predict_labels(self._dataset.X, len(self._dataset.classes), self._config.n_jobs)


def _has_short_rows(X: Matrix) -> bool:
    """Return whether the mean row takes at most `_MAX_SHORT_ROW_BYTES` of memory."""
    stored_rows = X.raw_rows if isinstance(X, BasisRows) else X
    entry_bytes = stored_rows.dtype.itemsize
    if is_sparse(stored_rows):
        entry_bytes += _SPARSE_INDEX_BYTES
    return stored_rows.size * entry_bytes <= _MAX_SHORT_ROW_BYTES * X.shape[0]


def _allocate_scratch(output_count: int) -> tuple[Array, ...]:
    """Return new `ScratchBuffers`, as the plain tuple that `run_primal_steps` takes."""
    scratch = ScratchBuffers(
        row_order=np.empty(2 * WINDOW_SIZE, np.intp),
        unfiltered_order=np.zeros(WINDOW_SIZE, np.intp),
        candidate_rows=np.zeros(WINDOW_SIZE, np.intp),
        candidate_offsets=np.zeros(WINDOW_SIZE, np.intp),
        scores=np.empty(output_count + SCORE_PADDING),
        violated_outputs=np.empty(output_count + 1, int),
    )
    return tuple(scratch)
