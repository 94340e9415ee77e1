"""Batch gradient descent: once per epoch, w += η Σ yx and b += η Σ y over the mistakes, or AdaGrad's update."""

import math
from typing import NamedTuple, override

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix, is_sparse, raise_invalid_row, to_compiled_rows
from rosenblatt.core.data.row_operations import (
    SCORE_PADDING,
    CompiledRows,
    OutputRange,
    add_scaled_row,
    compute_rounding_bound,
)
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import allocate_weights, compute_prefetch_distance, get_output_range
from rosenblatt.core.runtime.jit import Array, jit_cached
from rosenblatt.core.runtime.threads import MIN_OPERATIONS_PER_THREAD, map_parallel, resolve_thread_count, split_range
from rosenblatt.core.solvers.base import InMemorySolver, estimate_epoch_operations
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.solvers.scoring import ScoringParameters, flush_epoch_metrics, record_mistake, score_row
from rosenblatt.core.solvers.stopping import CRITERION_BATCH, TrainingHistory, detect_cycle, finish_epoch
from rosenblatt.core.solvers.weight_updates import update_bias, update_weight

_MAX_PARTITION_COUNT = 16
# Each partition needs a buffer of the size of the weights, so it should read many more values of X than that has.
_MIN_PARTITION_VALUES_PER_FEATURE = 16


class _Descent(NamedTuple):
    """The negative gradient of the loss, summed over some rows."""

    weights: Array
    """Σ yx over the mistakes, in the layout of the weights."""
    biases: Array
    """Σ y over the mistakes, with shape (outputs,)."""


class _PartitionResult(NamedTuple):
    """What one partition of the rows contributes to an epoch."""

    descent: _Descent
    output_states: Array
    """A private copy of the output states, which holds the partition's metrics."""


class BatchSolver(InMemorySolver):
    """The solver that makes one update per epoch, from all the mistakes together."""

    def __init__(
        self, config: SolverConfig, dataset: Dataset, state: PrimalState, previous_solver: BatchSolver | None = None
    ) -> None:
        """Prepare to advance `state`. If `dataset` is a chunk, `previous_solver` has the epoch's earlier chunks."""
        X = dataset.X
        self._config = config
        self._dataset = dataset
        self._state = state
        self._compiled_rows = to_compiled_rows(X)
        self._descent: _Descent | None = None
        """The sum over the rows of the current epoch so far, including those of earlier chunks."""
        self._previous_descent: _Descent | None = previous_solver._descent if previous_solver else None
        self.stopping_rule = state.build_stopping_rule(CRITERION_BATCH, dataset.active_row_count)

        state.run_states["prefetch_distance"] = compute_prefetch_distance(X)
        state.output_states["class_weight"] = dataset.output_weights
        state.set_layout(is_sparse(X))
        self._row_ranges = list(split_range(X.shape[0], _count_partitions(X, state)))
        self._descent_buffers: list[Array] = [
            allocate_weights(state.output_count, state.feature_count, is_sparse(X)) for _ in self._row_ranges
        ]

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        """Run one epoch. With `max_epochs` 0, only sum the gradient, and leave the update to a later chunk."""
        thread_count = resolve_thread_count(self._config.n_jobs)
        partitions = map_parallel(self._process_partition, range(len(self._row_ranges)), thread_count)
        self._descent = self._sum_descents([partition.descent for partition in partitions])
        for partition in partitions:
            flush_epoch_metrics(partition.output_states, self._dataset.mean_weight, history.epoch_log, history.n_iter)
        if max_epochs > 0:
            self._update_and_finish_epoch(self._descent, history)

    def _process_partition(self, partition_index: int) -> _PartitionResult:
        state = self._state
        start, stop = self._row_ranges[partition_index]
        output_states = state.output_states.copy()
        descent = _Descent(self._descent_buffers[partition_index], np.zeros(state.output_count))
        descent.weights.fill(0)
        scores = np.empty(state.output_count + SCORE_PADDING)
        violated_outputs = np.empty(state.output_count + 1, np.intp)
        invalid_row = _accumulate_descent(
            self._compiled_rows,
            self._dataset.labels,
            self._dataset.weights,
            start,
            stop,
            state.weight_buffers["weights"],
            output_states,
            state.run_states,
            get_output_range(state.output_count),
            descent.weights,
            descent.biases,
            scores,
            violated_outputs,
        )
        if invalid_row >= 0:
            raise_invalid_row(self._dataset.X, invalid_row)
        return _PartitionResult(descent, output_states)

    def _sum_descents(self, descents: list[_Descent]) -> _Descent:
        """Return the sum of `descents` and of the earlier chunks' descent. It reuses the first one's buffer."""
        weight_descent = descents[0].weights
        for descent in descents[1:]:
            weight_descent += descent.weights
        bias_descent = np.stack([descent.biases for descent in descents]).sum(axis=0)
        if self._previous_descent:
            weight_descent += self._previous_descent.weights
            bias_descent += self._previous_descent.biases
        return _Descent(weight_descent, bias_descent)

    def _update_and_finish_epoch(self, descent: _Descent, history: TrainingHistory) -> None:
        state = self._state
        weights = state.get_buffer("weights")
        _apply_descent(
            descent.weights.reshape(-1),
            descent.biases,
            weights.reshape(-1),
            state.get_buffer("update_sums").reshape(-1),
            state.get_buffer("squared_gradient_sums").reshape(-1),
            state.output_states,
            state.run_states,
            history.epoch_log[history.n_iter :],
        )
        detect_cycle(weights, state.output_states, history.recent_weights, history.n_iter, history.epoch_log)
        finish_epoch(history.stopping_state, history.epoch_log)

    @override
    def get_progress(self) -> float:
        return 0.0

    @override
    def build_model(self, predictor: str) -> Model:
        return self._state.build_model(predictor)

    @override
    def predict_training_labels(self, predictor: str) -> Array:
        model = self.build_model(predictor)
        return model.predict_labels(self._dataset.X, len(self._dataset.classes), self._config.n_jobs)


def _count_partitions(X: Matrix, state: PrimalState) -> int:
    """Return the number of row ranges to process in parallel, which is a power of 2.

    It depends only on the data, so that the sum over the partitions rounds identically for any thread count.
    """
    limit_by_operations = estimate_epoch_operations(X, state.output_count) // MIN_OPERATIONS_PER_THREAD
    limit_by_buffer_size = max(2, X.size // (_MIN_PARTITION_VALUES_PER_FEATURE * state.feature_count))
    partition_count = max(1, min(_MAX_PARTITION_COUNT, limit_by_operations, limit_by_buffer_size))
    return 2 ** int(math.log2(partition_count))


@jit_cached
def _accumulate_descent(
    X: CompiledRows,
    labels: Array,
    row_weights: Array,
    start: int,
    stop: int,
    weights: Array,
    output_states: Array,
    run_states: Array,
    output_range: OutputRange,
    weight_descent: Array,
    bias_descent: Array,
    scores: Array,
    violated_outputs: Array,
) -> int:
    """Add Σ yx to `weight_descent` and Σ y to `bias_descent`, over the mistakes in rows `start` to `stop`.

    Each row is added directly after it is scored, while it is in the CPU cache. Return the index of the first row
    that has an invalid value, or -1 if there is none.
    """
    run_state = run_states[0]
    is_joint = run_state.is_joint != 0
    prefetch_distance = run_state.prefetch_distance
    squared_rounding_bound = compute_rounding_bound(run_state.feature_count, run_state.norm_bound) ** 2
    parameters = ScoringParameters(is_joint, False, run_state.margin, run_state.intercept_rate, squared_rounding_bound)
    for row in range(start, stop):
        label = labels[np.uintp(row)]
        upcoming_row = min(row + prefetch_distance, stop - 1)
        if len(row_weights) and row_weights[np.uintp(row)] == 0:
            continue
        violation_count, _ = score_row(
            X, row, upcoming_row, label, weights, 1.0, output_states, output_range, parameters, scores, violated_outputs
        )
        if violation_count < 0:
            return row
        for index in range(violation_count):
            output_index = 0 if output_range is None else violated_outputs[np.uintp(index)]
            row_weight = row_weights[np.uintp(row)] if len(row_weights) else 1.0
            output_state = output_states[np.uintp(output_index)]
            signed_weight = record_mistake(
                output_state, output_index, label, row_weight, output_range, is_joint, scores, violated_outputs
            )
            add_scaled_row(X, row, weight_descent, output_index, signed_weight)
            bias_descent[np.uintp(output_index)] += signed_weight
    return -1


@jit_cached
def _apply_descent(
    weight_descent: Array,
    bias_descent: Array,
    weights: Array,
    update_sums: Array,
    squared_gradient_sums: Array,
    output_states: Array,
    run_states: Array,
    epoch_log: Array,
) -> None:
    """Update the flattened `weights` and then the biases, and write the norms to `epoch_log[0]`."""
    run_state = run_states[0]
    epoch_metrics = epoch_log[0]
    squared_update = 0.0
    update_dot_weights = 0.0
    squared_norm = 0.0
    for index in range(len(weights) + len(output_states)):
        output_index = index - len(weights)  # The biases follow the weights.
        if output_index < 0:
            old_value = weights[index]
            change = update_weight(
                weights,
                update_sums,
                squared_gradient_sums,
                index,
                weight_descent[index],
                run_state.learning_rate,
                run_state.step_count,
            )
        else:
            old_value = output_states[output_index].bias
            change = update_bias(
                output_states[output_index],
                bias_descent[output_index],
                run_state,
                run_state.step_count,
                run_state.uses_adagrad != 0,
            )
        squared_update += change * change
        update_dot_weights += change * old_value
        squared_norm += (old_value + change) ** 2
    epoch_metrics.squared_update_sum = squared_update
    epoch_metrics.squared_norm = squared_norm
    epoch_metrics.norm_growth = squared_update + 2 * update_dot_weights
    run_state.step_count += 1
    run_state.norm_bound = math.sqrt(squared_norm)
