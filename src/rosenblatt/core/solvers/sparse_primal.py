"""The averaged perceptron for many outputs and sparse rows, which stores only the weights that an update has changed.

The weights are in a `WeightPool`, in which a column's list becomes a dense row once it has a quarter of the outputs.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, override

import numpy as np
from scipy import sparse

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix, to_compiled_rows
from rosenblatt.core.data.row_operations import get_entry_column, get_entry_range, prefetch_row
from rosenblatt.core.data.weight_pool import LENGTH, OFFSET, WeightPool, find_or_insert_slot, get_output_index
from rosenblatt.core.models.linear import check_weight_count
from rosenblatt.core.models.sparse_linear import SparseLinearModel, accumulate_sparse_scores
from rosenblatt.core.runtime.jit import Array, jit_cached, to_int64
from rosenblatt.core.solvers.base import Solver
from rosenblatt.core.solvers.mistakes import find_violated_outputs
from rosenblatt.core.solvers.schedule import split_large_row_weights
from rosenblatt.core.solvers.scoring import clip_row_weight
from rosenblatt.core.solvers.stopping import CRITERION_ONLINE, STOP_MAX_ITER, StoppingRule, TrainingHistory
from rosenblatt.core.solvers.weight_updates import compute_averaged_weights

_RUN_DTYPE = np.dtype(
    [
        ("order_offset", np.int64),  # The index of the next row in the current batch.
        ("step_count", np.int64),
        ("mistakes", np.int64),  # In the current epoch, as is `loss`.
        ("loss", np.float64),
        ("max_squared_norm", np.float64),
    ]
)
_MIN_LIST_CAPACITY = 2
_DENSE_ROW_FRACTION = 1 / 4
_INITIAL_POOL_CAPACITY = 2**18
_POOL_GROWTH_FACTOR = 4
"""It is large because memory that is never written costs nothing."""
_ROW_BATCH_SIZE = 20_000
_INITIAL_MULTILABEL_BIAS = -1.01
"""As a multiple of the margin. Every output starts as negative, so a rare label needs no update from most rows."""


class SparsePrimalSolver(Solver):
    """The solver for averaged hinge updates that stores only the weights which an update has changed."""

    stopping_rule = StoppingRule(CRITERION_ONLINE)

    def __init__(
        self,
        config: SolverConfig,
        read_chunks: Callable[[int], Iterable[Dataset]],
        feature_count: int,
        output_count: int,
        membership: CsrMatrix | None = None,
        base_scores: Array | None = None,
    ) -> None:
        """Start from zero weights. `read_chunks(epoch)` returns the chunks of an epoch.

        For multilabel data, the label of a row indexes a row of `membership`, whose columns are its positive outputs.
        With `base_scores`, an earlier model's scores of the only chunk, the solver learns the weights to add to it.
        """
        self._config = config
        self._read_chunks = read_chunks
        self._rng = np.random.default_rng(config.draw_seed())
        dense_threshold = 0 if output_count <= _MIN_LIST_CAPACITY else math.ceil(_DENSE_ROW_FRACTION * output_count)
        pool = WeightPool.allocate(feature_count, output_count, _MIN_LIST_CAPACITY, dense_threshold, np.int32)
        self._pool = pool.grow(output_count + _INITIAL_POOL_CAPACITY)
        self._run_states = np.zeros(1, _RUN_DTYPE)
        self._run_states["max_squared_norm"] = config.max_squared_norm or np.inf
        self._biases = np.zeros(output_count)
        self._bias_update_sums = np.zeros(output_count)
        self._membership_indices = np.empty(0, np.int64)
        self._membership_indptr = np.empty(0, np.int64)
        if membership is not None:
            self._membership_indices = membership.indices.astype(np.int64)
            self._membership_indptr = membership.indptr.astype(np.int64)
            if base_scores is None:
                self._biases[:] = _INITIAL_MULTILABEL_BIAS * config.margin * config.fit_intercept

        if base_scores is None:
            base_scores = np.empty((0, output_count))
        self._base_scores = np.ascontiguousarray(base_scores, np.float32)
        self._parameters = (float(config.margin), float(config.eta0), float(config.intercept_rate))
        scores = np.empty(output_count, np.float32)
        label_signs = np.empty(output_count, np.float32)
        violated_outputs = np.empty(output_count + 1, np.int64)
        self._scratch = (scores, label_signs, violated_outputs)

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        """Run one epoch. Training always lasts for `max_iter` epochs."""
        for chunk in self._read_chunks(history.n_iter):
            self._train_on_chunk(chunk)
        run_state = self._run_states[0]
        epoch_metrics = history.epoch_log[history.n_iter]
        for field in ("mistakes", "loss"):
            epoch_metrics[field] = run_state[field]
            run_state[field] = 0
        history.stopping_state["n_iter"] += 1
        if history.n_iter >= self._config.max_iter:
            history.stop_code = STOP_MAX_ITER

    def _train_on_chunk(self, chunk: Dataset) -> None:
        row_weights, repeated_rows = split_large_row_weights(self._config, chunk.weights)
        active_rows = np.flatnonzero(row_weights) if len(row_weights) else np.arange(len(chunk.labels))
        order = self._rng.permutation(np.append(active_rows, repeated_rows.astype(np.intp)))
        data = (to_compiled_rows(chunk.X), chunk.labels, row_weights, self._membership_indices, self._membership_indptr)
        for start in range(0, len(order), _ROW_BATCH_SIZE):
            self._train_on_batch(data, order[start : start + _ROW_BATCH_SIZE])

    def _train_on_batch(self, data: tuple[Any, ...], order: Array) -> None:
        """Run one step for each row in `order`, and grow the pool whenever the compiled loop asks for it."""
        run_state = self._run_states[0]
        run_state["order_offset"] = 0
        while True:
            required_capacity = _run_sparse_steps(
                data,
                order,
                tuple(self._pool),
                self._base_scores,
                self._biases,
                self._bias_update_sums,
                self._parameters,
                self._scratch,
                self._run_states,
            )
            if not required_capacity:
                return
            check_weight_count(1, required_capacity)
            self._pool = self._pool.grow(_POOL_GROWTH_FACTOR * required_capacity)

    @override
    def get_progress(self) -> float:
        return 0.0

    @override
    def build_model(self, predictor: str) -> SparseLinearModel:
        """Return the averaged model, which is the only one that this solver builds."""
        feature_count = len(self._pool.feature_extents)
        capacity = int(self._pool.feature_extents[:, LENGTH].sum()) + 1
        step_count = max(1, int(self._run_states[0]["step_count"]))
        values = np.empty(capacity, np.float32)
        indices = np.empty(capacity, np.int32)
        indptr = np.zeros(feature_count + 1, np.int32)
        _write_averaged_weights(tuple(self._pool), step_count, values, indices, indptr)
        shape = (feature_count, len(self._biases))
        weights = sparse.csr_array((values[: indptr[-1]], indices[: indptr[-1]], indptr), shape)
        intercept = compute_averaged_weights(self._biases, self._bias_update_sums, step_count)
        return SparseLinearModel(weights, intercept)


@jit_cached
def _run_sparse_steps(  # noqa: C901, PLR0915
    data: tuple[Any, ...],
    order: Array,
    pool_fields: tuple[Any, ...],
    base_scores: Array,
    biases: Array,
    bias_update_sums: Array,
    parameters: tuple[float, float, float],
    scratch: tuple[Array, Array, Array],
    run_states: Array,
) -> int:
    """Run one step for each row in `order[order_offset:]`.

    Return 0 after the last row. If the pool may be too small for a row, return the required capacity before that row.
    """
    X, labels, row_weights, membership_indices, membership_indptr = data
    margin, learning_rate, intercept_rate = parameters
    scores, label_signs, violated_outputs = scratch
    pool = WeightPool(*pool_fields)
    run_state = run_states[0]
    output_count = len(scores)
    values = X[0]
    while run_state.order_offset < len(order):
        row = order[run_state.order_offset]
        start, stop = get_entry_range(X, row)
        label = labels[row]
        required_capacity = pool.used_size[0] + 2 * (stop - start) * output_count
        if required_capacity > len(pool.output_indices):
            return required_capacity
        prefetch_row(X, order[min(run_state.order_offset + 1, len(order) - 1)])
        for output_index in range(output_count):
            scores[output_index] = biases[output_index]
        row_squared_norm = accumulate_sparse_scores(
            X, row, pool.feature_extents, pool.output_indices, pool.values, scores
        )
        for output_index in range(output_count if len(base_scores) else 0):
            scores[output_index] += base_scores[row, output_index]
        squared_norm = row_squared_norm + intercept_rate

        if len(membership_indptr):
            # Multilabel: every output must have the correct sign, by the margin.
            for output_index in range(output_count):
                label_signs[output_index] = -1
            for index in range(membership_indptr[label], membership_indptr[label + 1]):
                label_signs[membership_indices[index]] = 1
            violation_count = 0
            for output_index in range(output_count):
                violated_outputs[np.uintp(violation_count)] = output_index
                violation_count += label_signs[output_index] * scores[output_index] <= margin
        else:
            violation_count, _ = find_violated_outputs(scores, label, (0, output_count), True, margin, violated_outputs)
            if violation_count:
                label_signs[violated_outputs[0]] = 1
                label_signs[violated_outputs[1]] = -1
                run_state.loss += max(0.0, scores[violated_outputs[1]] - scores[label])

        row_weight = row_weights[row] if len(row_weights) else 1.0
        step_size = learning_rate * clip_row_weight(row_weight, squared_norm, run_state)
        for output_index in violated_outputs[:violation_count]:
            signed_step_size = label_signs[output_index] * step_size
            for entry in range(start, stop):
                slot = np.uintp(find_or_insert_slot(pool, to_int64(get_entry_column(X, entry)), output_index))
                change = signed_step_size * values[np.uintp(entry)]
                pool.values[slot] += change
                pool.update_sums[slot] += run_state.step_count * change
            biases[output_index] += signed_step_size * intercept_rate
            bias_update_sums[output_index] += run_state.step_count * signed_step_size * intercept_rate
        run_state.order_offset += 1
        run_state.step_count += 1
        run_state.mistakes += violation_count > 0
    return 0


@jit_cached
def _write_averaged_weights(
    pool_fields: tuple[Any, ...], step_count: int, values: Array, indices: Array, indptr: Array
) -> None:
    """Write the nonzero averaged weights to the arrays of a CSR matrix of shape (features, outputs)."""
    pool = WeightPool(*pool_fields)
    entry_count = 0
    for column in range(len(pool.feature_extents)):
        for index in range(pool.feature_extents[column, LENGTH]):
            slot = pool.feature_extents[column, OFFSET] + index
            values[entry_count] = pool.values[slot] - pool.update_sums[slot] / step_count
            indices[entry_count] = get_output_index(pool, column, index)
            entry_count += values[entry_count] != 0
        indptr[column + 1] = entry_count
