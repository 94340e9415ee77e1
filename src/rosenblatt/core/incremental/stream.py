"""Train on a stream of chunks, one call per chunk, as `partial_fit` does."""

import copy
from dataclasses import replace

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import check_value_range
from rosenblatt.core.incremental.drift import DriftDetector
from rosenblatt.core.models.base import Model
from rosenblatt.core.runtime.threads import split_range
from rosenblatt.core.solvers.base import UNLIMITED_COUNT
from rosenblatt.core.solvers.primal.solver import PrimalSolver
from rosenblatt.core.solvers.stopping import TrainingHistory
from rosenblatt.core.training.driver import Pocket, run_training_loop
from rosenblatt.core.training.result import HISTORY_DTYPE, PrimalResult, TrainingResult
from rosenblatt.core.training.run import prepare_initial_state

_MAX_SAFE_MAGNITUDE = 1e50
"""If the feature values, the row weights and `eta0` are all below this, no score overflows."""
# A long chunk is split into segments, so that drift is also detected within it.
_MIN_SEGMENT_ROW_COUNT = 1000
_MAX_SEGMENT_COUNT = 16


class _StreamTrainer:
    """The solver and history of a stream. They are reused, because creating them costs far more than a few steps."""

    def __init__(self, config: SolverConfig, chunk: Dataset, warm_start: TrainingResult | None) -> None:
        self.config = config
        self._chunk_config = replace(config, max_iter=1, shuffle=False, tol=None, order=None, max_updates=None)
        self.state, self._initial_model, self.scaling = prepare_initial_state(config, chunk, warm_start)
        self._solver = PrimalSolver(self._chunk_config, chunk, self.state, self._initial_model)
        self._drift_detector: DriftDetector | None = None
        if config.predictor == "auto":
            self._drift_detector = DriftDetector(self.state, len(chunk.classes))

        history = TrainingHistory(self._chunk_config, self._solver.stopping_rule)
        self._history = history
        self.chunk_metrics = history.epoch_log[list(HISTORY_DTYPE.names or ())]
        """A view of one record, which has the mistakes and the loss of the latest chunk."""
        # The history is reset and read through memory views, because a NumPy call takes longer than one step.
        self._stopping_state_memory = history.stopping_state.view(np.uint8).data
        self._epoch_log_memory = history.epoch_log.view(np.uint8).data
        self._stop_code_memory = history.stopping_state["stop_code"].data
        self._initial_stopping_state = bytes(self._stopping_state_memory)
        self._initial_epoch_log = bytes(self._epoch_log_memory)

    def process_chunk(self, chunk: Dataset) -> Model | None:
        """Run one step for each row. Return the pocket or voted model, or None if the state determines the model."""
        self._stopping_state_memory[:] = self._initial_stopping_state
        self._epoch_log_memory[:] = self._initial_epoch_log
        if self.scaling:
            chunk = self.scaling.transform_dataset(chunk)
        if self._drift_detector:
            if len(chunk.labels) >= 2 * _MIN_SEGMENT_ROW_COUNT:
                chunk = self._process_leading_segments(chunk, self._drift_detector)
            self._drift_detector.observe_rows(chunk)
        self._solver.set_dataset(chunk)

        if self.config.predictor == "pocket":
            pocket = Pocket(self._chunk_config, chunk, self._solver, self._initial_model)
            run_training_loop(self._solver, self._chunk_config, pocket, history=self._history)
            return pocket.best_model
        while not self._stop_code_memory[0]:
            self._solver.run_steps(self._history, 1, UNLIMITED_COUNT)
        if self.config.predictor == "vote":
            return self._solver.build_model("vote")
        return None

    def _process_leading_segments(self, chunk: Dataset, drift_detector: DriftDetector) -> Dataset:
        """Train on every segment of `chunk` but the last, and return the last.

        The epoch is not finished, so that its metrics cover the whole chunk.
        """
        row_count = len(chunk.labels)
        segment_count = min(_MAX_SEGMENT_COUNT, row_count // _MIN_SEGMENT_ROW_COUNT)
        *leading_ranges, last_range = split_range(row_count, segment_count)
        for start, stop in leading_ranges:
            segment = chunk.slice_rows(start, stop)
            drift_detector.observe_rows(segment)
            self._solver.set_dataset(segment)
            self._solver.run_partial_epoch(self._history)
        return chunk.slice_rows(*last_range)


def train_on_chunk(config: SolverConfig, chunk: Dataset, previous_result: TrainingResult | None) -> PrimalResult:
    """Run one step for each row of `chunk`, in order, and return the updated result.

    A `PrimalResult` is normally updated in place, but a chunk that raises an error leaves it unchanged.
    """
    may_overflow = _validate_and_check_overflow(config, chunk)
    if not isinstance(previous_result, PrimalResult):  # There is no model yet, or no state, as after a cluster run.
        result = PrimalResult(config, chunk.classes, chunk.X.shape[1], None)
        if previous_result:
            result.positive_index = previous_result.positive_index
            result.n_updates = previous_result.n_updates
    elif may_overflow:
        result = copy.deepcopy(previous_result)
        previous_result = result
    else:
        result = previous_result

    with result.lock:
        trainer = result.partial_fit_cache
        if not isinstance(trainer, _StreamTrainer) or trainer.config is not config or trainer.state is not result.state:
            trainer = _StreamTrainer(config, chunk, previous_result)
        model = trainer.process_chunk(chunk)
        result.config = config
        result.scaling = trainer.scaling
        result.stop_reason = "partial_fit"  # A chunk with no mistakes does not imply convergence on the other rows.
        result.history = trainer.chunk_metrics
        result.partial_fit_cache = None if model else trainer  # The next trainer must start from this model.
        mistake_count, _ = trainer.chunk_metrics.item()
        result.n_updates += mistake_count
        result.replace_state(trainer.state, model)
    return result


def _validate_and_check_overflow(config: SolverConfig, chunk: Dataset) -> bool:
    """Return whether training on `chunk` may overflow. An invalid value raises here, before any update."""
    X = chunk.X
    max_magnitude = config.eta0
    # One dot product is a fast proof that every value of a float64 array is finite and small.
    has_safe_values = type(X) is np.ndarray and X.dtype.char == "d" and np.vdot(X, X) < _MAX_SAFE_MAGNITUDE
    if not has_safe_values:
        max_magnitude = max(max_magnitude, check_value_range(X))
    if len(chunk.weights) or config.class_weight is not None:
        max_magnitude = max(max_magnitude, chunk.weights.max(initial=0), chunk.output_weights.max())
    return max_magnitude > _MAX_SAFE_MAGNITUDE
