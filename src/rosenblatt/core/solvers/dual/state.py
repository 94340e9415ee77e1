"""The mutable state of the compiled dual loop."""

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.models.linear import get_output_range
from rosenblatt.core.runtime.jit import Array, as_read_only
from rosenblatt.core.solvers.dual.epoch_loop import DUAL_RUN_DTYPE, list_uncached_mistakes, run_dual_steps
from rosenblatt.core.solvers.logistic_update import MIN_UPDATE_FRACTION
from rosenblatt.core.solvers.mistakes import UPDATE_DTYPE
from rosenblatt.core.solvers.schedule import split_large_row_weights
from rosenblatt.core.solvers.scoring import OUTPUT_STATE_DTYPE, set_update_parameters


class DualState:
    """The biases, counters and update log of a dual run. `epoch_loop` describes the arguments of the methods."""

    def __init__(self, config: SolverConfig, dataset: Dataset, max_updates: int) -> None:
        """Allocate a log with capacity for `max_updates` updates."""
        output_count = dataset.output_count
        self.output_states = np.zeros(output_count, OUTPUT_STATE_DTYPE)
        self.output_states["class_weight"] = dataset.output_weights
        self.run_states = np.zeros(1, DUAL_RUN_DTYPE)
        set_update_parameters(config, self.run_states[0], self.output_states)
        self.update_log = np.empty(max_updates * _count_max_outputs_per_update(config, output_count), UPDATE_DTYPE)
        self._labels = dataset.labels
        self._row_weights, _ = split_large_row_weights(config, dataset.weights)
        self._output_range = get_output_range(output_count)
        self._scores = np.empty(output_count)
        self._violated_outputs = np.empty(output_count + 1, np.intp)

    def process_rows(
        self, order: Array, block_rows: Array, cached_scores: Array, gram: Array, slot_indices: Array
    ) -> int:
        """Run the steps of `order` until `run_dual_steps` pauses, and return their number."""
        return run_dual_steps(
            order,
            block_rows,
            self._labels,
            self._row_weights,
            cached_scores,
            as_read_only(gram),
            slot_indices,
            self.output_states,
            self.run_states,
            self._output_range,
            self.update_log,
            self._scores,
            self._violated_outputs,
        )

    def find_uncached_mistakes(
        self, order: Array, block_rows: Array, cached_scores: Array, slot_indices: Array
    ) -> Array:
        """Return the block indices in `order` that are mistakes under the current scores and lack kernel values."""
        mistakes = np.empty(len(order), np.intp)
        mistake_count = list_uncached_mistakes(
            order,
            block_rows,
            self._labels,
            cached_scores,
            slot_indices,
            self.output_states,
            self.run_states,
            self._output_range,
            mistakes,
            self._scores,
            self._violated_outputs,
        )
        return mistakes[:mistake_count]


def _count_max_outputs_per_update(config: SolverConfig, output_count: int) -> int:
    """Return an upper bound on the number of outputs that one update changes."""
    if not config.is_joint(output_count):
        return output_count
    max_count = 2  # The row's class and the other class of highest score.
    if config.soft:  # Every other class that is updated has at least `MIN_UPDATE_FRACTION` of the update.
        max_count += int(1 / MIN_UPDATE_FRACTION)
    return min(max_count, output_count)
