"""The exact solvers of the dual form.

If the whole Gram matrix fits in the cache, the kernel solver treats all the rows as one block. Otherwise it processes
small blocks, and defers the updates of the score cache until there are enough for one large matrix product.
"""

import time
from dataclasses import replace
from typing import override

import numpy as np

from rosenblatt.core.config import DualConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix, check_value_range, is_sparse, select_compute_dtype
from rosenblatt.core.models.base import scores_to_labels
from rosenblatt.core.models.kernel_functions import Kernel
from rosenblatt.core.models.kernel_model import DualModel, build_dual_model, import_torch_backend
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import limit_blas_threads
from rosenblatt.core.solvers.base import DelegatingSolver, InMemorySolver, UpdateCallback
from rosenblatt.core.solvers.dual.coefficients import BudgetExceededError, DualCoefficients
from rosenblatt.core.solvers.dual.gram_cache import GramCache
from rosenblatt.core.solvers.dual.score_cache import HostScoreCache, ScoreCache
from rosenblatt.core.solvers.dual.state import DualState
from rosenblatt.core.solvers.primal.solver import PrimalSolver
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.solvers.schedule import RowSchedule
from rosenblatt.core.solvers.scoring import flush_epoch_metrics, flush_partial_epoch_metrics
from rosenblatt.core.solvers.stopping import CRITERION_KERNEL, StoppingRule, TrainingHistory, detect_cycle, finish_epoch
from rosenblatt.errors import InputError

_MAX_SECONDS_PER_CALL = 0.1
_MAX_UPDATES_PER_CALL = 4096
_LOOKAHEAD_ROW_COUNT = 256
_MAX_LOOKAHEAD_MISTAKES = _LOOKAHEAD_ROW_COUNT // 12
"""If more of the lookahead rows are uncached mistakes, the kernel values of all of them are computed."""
_MIN_FLUSHES_PER_EPOCH = 8


class LinearDualSolver(DelegatingSolver[PrimalSolver]):
    """The dual solver for the linear kernel.

    Here Σ αⱼyⱼG[j, i] equals w·xᵢ, so the primal solver makes the same updates without a Gram matrix.
    """

    def __init__(self, config: DualConfig, dataset: Dataset, on_updates: UpdateCallback | None) -> None:
        row_count, feature_count = dataset.X.shape
        self._X = dataset.X
        self._kernel = Kernel.fit(config, dataset)
        self._coefficients = DualCoefficients(config, dataset.output_count, row_count)
        state = PrimalState(config, dataset.output_count, feature_count, is_sparse(dataset.X))
        update_callbacks = [self._coefficients.record_updates, on_updates]
        super().__init__(PrimalSolver(config, dataset, state, update_callbacks=update_callbacks))

    @override
    def build_model(self, predictor: str) -> DualModel:
        support, dual_weights = self._coefficients.build_support_model(predictor, self._delegate.state.step_count)
        return build_dual_model(self._kernel, self._X, support, dual_weights, self._delegate.build_model(predictor))


class _PendingUpdates:
    """The updates that the score cache does not include yet."""

    def __init__(self, output_count: int) -> None:
        self.rows: Array = np.empty(0, np.intp)
        self.coef: Array = np.empty((output_count, 0))
        """The change of the dual coefficients of `rows`."""
        self.start_step = 0
        """The step count at the end of the block that had the first of them."""

    def append_updates(self, updates: Array, step_count: int) -> None:
        """Append the `UPDATE_DTYPE` records of one block."""
        if not len(self.rows):
            self.start_step = step_count
        rows, row_offsets = np.unique(updates["row"], return_inverse=True)
        coef = np.zeros((len(self.coef), len(rows)))
        np.add.at(coef, (updates["output_index"], row_offsets), updates["step_size"])
        self.rows = np.append(self.rows, rows)
        self.coef = np.hstack([self.coef, coef])

    def flush_updates(self, score_cache: ScoreCache, columns: Array | None) -> None:
        """Apply the updates to the scores of `columns`, or of every row if that is None, and clear them."""
        if len(self.rows):
            score_cache.apply_updates(self.rows, self.coef, columns)
        self.rows = self.rows[:0]
        self.coef = self.coef[:, :0]


class KernelSolver(InMemorySolver):
    """The dual solver for any other kernel."""

    def __init__(self, config: DualConfig, dataset: Dataset, on_updates: UpdateCallback | None) -> None:
        row_count = len(dataset.labels)
        output_count = dataset.output_count
        if config.kernel == "precomputed" and dataset.X.shape[1] != row_count:
            raise InputError(f"A precomputed kernel must be a square matrix, but X has shape {dataset.X.shape}.")
        check_value_range(dataset.X)
        self._kernel = Kernel.fit(config, dataset)
        if select_compute_dtype(dataset.X) == np.float32 and self._kernel.needs_float64(dataset.X):
            dataset = replace(dataset, X=dataset.X.astype(np.float64))
        self._config = config
        self._dataset = dataset
        self._on_updates = on_updates
        self._coefficients = DualCoefficients(config, output_count, row_count)
        self._all_rows = np.arange(row_count)

        self._score_cache = _create_score_cache(config, self._kernel, dataset.X, output_count)
        self._pending = _PendingUpdates(output_count)
        self._full_cache: HostScoreCache | None = None
        """The score cache, if the whole Gram matrix fits in its Gram cache."""
        if isinstance(self._score_cache, HostScoreCache) and self._score_cache.gram_cache.has_capacity_for_all_rows:
            self._full_cache = self._score_cache

        self._state = DualState(config, dataset, _MAX_UPDATES_PER_CALL)
        self._run_state = self._state.run_states[0]
        self._schedule = RowSchedule(config, dataset)
        self._order = self._schedule.get_epoch_order(0)
        self._order_offset = 0
        # Cycle detection compares the cached scores instead of the weights, and only a full cache keeps them current.
        cycle_check_size = output_count * (row_count + 1) if self._full_cache else 0
        self.stopping_rule = StoppingRule(CRITERION_KERNEL, len(self._order), cycle_check_size)

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        """Resume training, at most to the end of the current epoch. This may raise BudgetExceededError."""
        deadline = time.monotonic() + _MAX_SECONDS_PER_CALL
        run_state = self._run_state
        run_state["remaining_update_count"] = min(max_updates, self._get_max_updates_per_call())
        run_state["log_length"] = 0
        is_final_traversal = self._is_final_traversal(history)
        with limit_blas_threads():
            while (
                run_state["remaining_update_count"]
                and self._order_offset < len(self._order)
                and time.monotonic() < deadline
            ):
                if self._full_cache:
                    self._process_all_rows(self._full_cache)
                else:
                    self._process_next_block(is_final_traversal)

        self._record_updates(self._state.update_log[: run_state["log_length"]], history)
        if self._order_offset == len(self._order):
            self._finish_epoch(history)
        elif self._config.max_updates:
            flush_partial_epoch_metrics(self._state.output_states, self._dataset.mean_weight, history)

    def _get_max_updates_per_call(self) -> int:
        if self._config.budget is None:
            return _MAX_UPDATES_PER_CALL
        # The budget is checked only after each call, so a call may use only a small part of it.
        return min(_MAX_UPDATES_PER_CALL, 16 + self._config.budget // 8)

    def _is_final_traversal(self, history: TrainingHistory) -> bool:
        """Return whether a row's score is never read again after its step in the current epoch."""
        config = self._config
        if history.n_iter + 1 != config.max_iter or config.predictor == "pocket":
            return False
        # A custom order may repeat rows, and so does `split_large_row_weights`.
        return config.order is None and len(self._order) == self._dataset.active_row_count

    def _record_updates(self, updates: Array, history: TrainingHistory) -> None:
        try:
            self._coefficients.record_updates(updates)
        except BudgetExceededError as error:
            flush_partial_epoch_metrics(self._state.output_states, self._dataset.mean_weight, history)
            history.epoch_log["mistakes"][history.n_iter] -= error.dropped_update_count
            raise
        if self._on_updates:
            self._on_updates(updates)

    def _finish_epoch(self, history: TrainingHistory) -> None:
        output_states = self._state.output_states
        epoch = history.n_iter
        flush_epoch_metrics(output_states, self._dataset.mean_weight, history.epoch_log, epoch)
        if self._full_cache:
            detect_cycle(self._full_cache.scores, output_states, history.recent_weights, epoch, history.epoch_log)
        finish_epoch(history.stopping_state, history.epoch_log)
        self._order = self._schedule.get_epoch_order(history.n_iter)
        self._order_offset = 0

    def _run_until_cache_miss(
        self, order: Array, block_rows: Array, cached_scores: Array, gram: Array, slot_indices: Array
    ) -> Array:
        """Run as many steps of `order` as possible, and return the block indices whose kernel values to compute."""
        step_count = self._state.process_rows(order, block_rows, cached_scores, gram, slot_indices)
        self._order_offset += step_count
        if not self._run_state["remaining_update_count"]:
            return order[:0]
        lookahead = order[step_count : step_count + _LOOKAHEAD_ROW_COUNT]
        mistakes = self._state.find_uncached_mistakes(lookahead, block_rows, cached_scores, slot_indices)
        if len(mistakes) > _MAX_LOOKAHEAD_MISTAKES:
            # Each update turns other rows into mistakes, so one product for all the uncached rows is faster.
            return lookahead[slot_indices[lookahead] < 0]
        return mistakes

    def _process_all_rows(self, full_cache: HostScoreCache) -> None:
        """Run steps up to the next cache miss, and cache the rows of the Gram matrix that are needed next."""
        gram_cache = full_cache.gram_cache
        remaining_order = self._order[self._order_offset :]
        missing_rows = self._run_until_cache_miss(
            remaining_order, self._all_rows, full_cache.scores, gram_cache.kernel_values, gram_cache.slot_indices
        )
        if len(missing_rows):
            gram_cache.cache_rows(np.unique(missing_rows))

    def _process_next_block(self, is_final_traversal: bool) -> None:
        """Run the steps of the next `block_size` rows, and defer their updates of the score cache."""
        log_start = self._run_state["log_length"]
        self._run_block_steps(self._order[self._order_offset : self._order_offset + self._score_cache.block_size])
        step_count = int(self._run_state["step_count"])
        pending = self._pending
        pending.append_updates(self._state.update_log[log_start : self._run_state["log_length"]], step_count)

        # Every block computes its kernel values with all the pending rows, so their number and age are limited.
        is_too_large = len(pending.rows) >= self._score_cache.max_pending_updates
        is_too_old = _MIN_FLUSHES_PER_EPOCH * (step_count - pending.start_step) > len(self._order)
        if is_too_large or is_too_old:
            required_columns = self._order[self._order_offset :] if is_final_traversal else None
            pending.flush_updates(self._score_cache, required_columns)

    def _run_block_steps(self, block_rows: Array) -> None:
        """Run the steps of `block_rows`, with a Gram matrix of only those rows."""
        score_cache = self._score_cache
        block_start = self._order_offset
        block_size = len(block_rows)
        block_indices = np.arange(block_size)
        cached_scores = score_cache.read_scores(block_rows, self._pending.rows, self._pending.coef)
        if score_cache.prefers_full_blocks:
            gram = score_cache.compute_gram_block(block_rows, block_rows)
            slot_indices = block_indices
        else:
            gram = np.empty((block_size, block_size), select_compute_dtype(self._dataset.X))
            slot_indices = np.full(block_size, -1)

        next_index = 0
        while True:
            order = block_indices[next_index:]
            missing_indices = self._run_until_cache_miss(order, block_rows, cached_scores, gram, slot_indices)
            if not len(missing_indices):
                return
            next_index = self._order_offset - block_start
            gram[missing_indices, :next_index] = 0  # The scores of the finished rows are not read again.
            gram[missing_indices, next_index:] = score_cache.compute_gram_block(
                block_rows[missing_indices], block_rows[next_index:]
            )
            slot_indices[missing_indices] = missing_indices

    @override
    def get_progress(self) -> float:
        return self._order_offset / len(self._order)

    @override
    def build_model(self, predictor: str) -> DualModel:
        step_count = int(self._run_state["step_count"])
        voted_model = self._coefficients.build_voted_model(step_count) if predictor == "vote" else None
        support, dual_weights = self._coefficients.build_support_model(predictor, step_count)
        return build_dual_model(self._kernel, self._dataset.X, support, dual_weights, voted_model)

    @override
    def predict_training_labels(self, predictor: str) -> Array:
        assert predictor == "last", f"the score cache supports only predictor='last'; got {predictor!r}"
        self._pending.flush_updates(self._score_cache, None)
        scores = self._score_cache.read_scores(self._all_rows, self._pending.rows, self._pending.coef)
        return scores_to_labels(scores.T + self._state.output_states["bias"])


def _create_score_cache(config: DualConfig, kernel: Kernel, X: Matrix, output_count: int) -> ScoreCache:
    if config.device != "cpu":
        return import_torch_backend().DeviceScoreCache(kernel, X, output_count, config.device)
    gram_cache = GramCache(kernel, X, config.cache_size * 2**20, config.n_jobs)
    return HostScoreCache(gram_cache, output_count)
