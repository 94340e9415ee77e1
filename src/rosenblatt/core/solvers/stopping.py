"""The metrics of each epoch, and the criteria that stop training at the end of an epoch.

A solver declares its `StoppingRule`, accumulates the metrics of the current epoch, and calls `finish_epoch`.
"""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.runtime.jit import Array, Record, jit_cached, jit_inline

STOP_REASONS = ("", "converged", "max_iter", "plateau", "cycle", "early_stopping", "max_updates", "order", "budget")
"""The public name of each stop code. Compiled code and checkpoints use the index."""
STOP_NONE = STOP_REASONS.index("")
STOP_CONVERGED = STOP_REASONS.index("converged")
STOP_MAX_ITER = STOP_REASONS.index("max_iter")
STOP_PLATEAU = STOP_REASONS.index("plateau")
STOP_CYCLE = STOP_REASONS.index("cycle")
STOP_EARLY_STOPPING = STOP_REASONS.index("early_stopping")
STOP_MAX_UPDATES = STOP_REASONS.index("max_updates")
STOP_ORDER = STOP_REASONS.index("order")
STOP_BUDGET = STOP_REASONS.index("budget")

# The variants of the plateau test, which `_measure_progress` defines.
CRITERION_ONLINE = 0
CRITERION_PENALISED = 1
CRITERION_BATCH = 2
CRITERION_KERNEL = 3

EPOCH_DTYPE = np.dtype(
    [
        ("mistakes", np.int64),
        ("loss", np.float64),
        ("weighted_mistakes", np.float64),  # Each mistake counts as its row's weight divided by the mean weight.
        ("squared_update_sum", np.float64),  # The sum of ‖Δw‖².
        ("norm_growth", np.float64),  # The change of ‖w‖², which is less than that sum if updates cancel each other.
        ("squared_norm", np.float64),  # ‖w‖² at the end of the epoch. Only the batch solver reports it.
        ("has_cycle", np.int64),  # Whether the final weights equal those of an earlier epoch.
    ]
)
_STOPPING_DTYPE = np.dtype(
    [
        ("n_iter", np.int64),  # `TrainingHistory` reads this field and the next by position.
        ("stop_code", np.int64),
        ("criterion", np.int64),
        ("row_count", np.int64),
        ("max_iter", np.int64),
        ("n_iter_no_change", np.int64),
        ("last_progress_epoch", np.int64),
        ("tol", np.float64),  # NaN disables the plateau test.
        ("min_mistakes", np.float64),  # The mistakes of the last epoch that reduced them by the fraction `tol`.
        ("mistake_sum", np.float64),  # This field and the next two are sums since `last_progress_epoch`.
        ("norm_growth", np.float64),
        ("required_norm_growth", np.float64),
        ("stops_without_mistakes", np.int64),  # Whether an epoch with no mistakes ends training.
    ]
)
_MAX_EPOCH_COUNT = 2**62
"""Larger limits are clamped, so that they fit in an int64."""
_INITIAL_LOG_CAPACITY = 128

_MIN_PLATEAU_MISTAKE_SUM = 500
_MIN_NORM_GROWTH_FRACTION = 0.1
"""A `norm_growth` above this fraction of `squared_update_sum` counts as progress."""
_MAX_SEPARABLE_MISTAKES = 3
"""Separable data can have this many mistakes per epoch for hundreds of epochs, with no other sign of progress."""
_BATCH_MIN_SQUARED_MISTAKE_RATE_SUM = 4
_BATCH_MIN_NORM_GROWTH_FRACTION = 0.002
_KERNEL_NOISY_MISTAKE_RATE = 0.05
_KERNEL_NOISY_TOL = 0.25

_MAX_CYCLE_LENGTH = 16
"""In epochs."""
_MIN_RELATIVE_SQUARED_UPDATE = 1e-24
"""Updates with a smaller Σ ‖Δw‖² / ‖w‖² may be lost to rounding."""


class StoppingRule(NamedTuple):
    """What the stopping criteria need to know about a solver."""

    criterion: int
    """One of the `CRITERION_` constants."""
    row_count: int = 0
    """The number of rows of nonzero weight, for the criteria that use a mistake rate."""
    cycle_check_size: int = 0
    """The most values that `detect_cycle` stores per epoch, or 0 if recurring weights would not prove a cycle."""


class TrainingHistory:
    """The metrics of each epoch so far, and the state of the stopping criteria."""

    def __init__(self, config: SolverConfig, stopping_rule: StoppingRule) -> None:
        tol = config.tol
        if tol is None or config.early_stopping or config.max_updates:
            tol = np.nan  # Early stopping and `max_updates` each replace the plateau test.

        self.stopping_state = np.zeros(1, _STOPPING_DTYPE)
        state = self.stopping_state[0]
        state["stop_code"] = STOP_NONE
        state["criterion"] = stopping_rule.criterion
        state["row_count"] = stopping_rule.row_count
        state["max_iter"] = min(config.max_iter, _MAX_EPOCH_COUNT)
        state["n_iter_no_change"] = min(config.n_iter_no_change, _MAX_EPOCH_COUNT)
        state["tol"] = tol
        state["min_mistakes"] = np.inf
        # A penalty changes the weights even in an epoch with no mistakes, so with tol=None training then continues.
        state["stops_without_mistakes"] = config.tol is not None or not config.has_penalty

        self.epoch_log = np.zeros(min(config.max_iter, _INITIAL_LOG_CAPACITY), EPOCH_DTYPE)
        """One record per epoch. Index `n_iter` is the current epoch, and later records are unused capacity."""
        cycle_check_size = stopping_rule.cycle_check_size if tol >= 0 else 0
        self.recent_weights = np.zeros((_MAX_CYCLE_LENGTH, cycle_check_size))
        """The ring buffer of `detect_cycle`."""
        self._is_full_batch = config.is_full_batch

    @property
    def n_iter(self) -> int:
        """The number of finished epochs."""
        return self.stopping_state.item()[0]

    @property
    def stop_code(self) -> int:
        """One of the `STOP_` constants. It is `STOP_NONE`, which is 0, until training ends."""
        return self.stopping_state.item()[1]

    @stop_code.setter
    def stop_code(self, stop_code: int) -> None:
        self.stopping_state["stop_code"] = stop_code

    @property
    def n_updates(self) -> int:
        """The number of updates so far: one per mistake, or for the batch solver one per epoch with mistakes."""
        mistakes = self.epoch_log["mistakes"]
        if self._is_full_batch:
            return int(np.count_nonzero(mistakes))
        return int(mistakes.sum())

    def stop_mid_epoch(self, stop_code: int) -> None:
        """End training now. The current epoch counts in `n_iter` if it has made an update."""
        if self.n_iter < len(self.epoch_log) and self.epoch_log["mistakes"][self.n_iter] > 0:
            self.stopping_state["n_iter"] += 1
        self.stop_code = stop_code

    def ensure_capacity(self) -> None:
        """Double the length of `epoch_log` if it has no record for the current epoch."""
        if self.n_iter == len(self.epoch_log):
            self.epoch_log = np.concatenate([self.epoch_log, np.zeros(len(self.epoch_log), EPOCH_DTYPE)])


@jit_cached
def finish_epoch(stopping_state: Array, epoch_log: Array) -> None:
    """Increment `n_iter`, and set the stop code if training ends with this epoch."""
    state = stopping_state[0]
    epoch_metrics = epoch_log[state.n_iter]
    state.n_iter += 1
    is_last_epoch = state.n_iter >= state.max_iter
    if epoch_metrics.mistakes == 0 and (state.stops_without_mistakes or is_last_epoch):
        state.stop_code = STOP_CONVERGED
    elif epoch_metrics.has_cycle:
        state.stop_code = STOP_CYCLE
    elif state.tol >= 0 and _detect_plateau(state, epoch_metrics):
        state.stop_code = STOP_PLATEAU
    elif is_last_epoch:
        state.stop_code = STOP_MAX_ITER


class _EpochProgress(NamedTuple):
    """One epoch's inputs to the plateau test."""

    mistakes: float
    """The weighted mistake count, or for the batch solver the squared mistake rate."""
    tol: float
    """The fraction by which `mistakes` must fall to count as progress."""
    min_mistake_sum: float
    """The sum of `mistakes` over the epochs without progress that a plateau requires."""
    norm_growth: float
    required_norm_growth: float


@jit_inline
def _measure_progress(state: Record, epoch_metrics: Record) -> _EpochProgress:
    """Return the inputs to the plateau test, as `state.criterion` defines them."""
    mistakes = epoch_metrics.weighted_mistakes
    tol = state.tol
    min_mistake_sum = float(_MIN_PLATEAU_MISTAKE_SUM)
    norm_growth = epoch_metrics.norm_growth
    required_norm_growth = _MIN_NORM_GROWTH_FRACTION * epoch_metrics.squared_update_sum
    if state.criterion == CRITERION_BATCH:
        # Squared mistake rates reach the required sum early on noisy data, and very late on nearly separable data.
        mistakes = (mistakes / state.row_count) ** 2
        min_mistake_sum = float(_BATCH_MIN_SQUARED_MISTAKE_RATE_SUM)
        # Batch updates mostly cancel each other even on separable data, so the growth is compared with ‖w‖² itself.
        required_norm_growth = _BATCH_MIN_NORM_GROWTH_FRACTION * epoch_metrics.squared_norm
    elif state.criterion == CRITERION_PENALISED:
        norm_growth = 0.0  # The penalty cancels the growth, so the growth does not indicate separability.
    elif state.criterion == CRITERION_KERNEL and epoch_metrics.mistakes > max(
        _MIN_PLATEAU_MISTAKE_SUM, _KERNEL_NOISY_MISTAKE_RATE * state.row_count
    ):
        # A kernel model can slowly overfit noise. With many mistakes, only a fast decrease counts as progress.
        tol = max(tol, _KERNEL_NOISY_TOL)
        norm_growth = 0.0
    return _EpochProgress(mistakes, tol, min_mistake_sum, norm_growth, required_norm_growth)


@jit_inline
def _detect_plateau(state: Record, epoch_metrics: Record) -> bool:
    """Add an epoch to `state`, and return whether training has reached a plateau.

    A plateau is at least `n_iter_no_change` epochs, with enough mistakes in total, in which the mistakes have not
    decreased and ‖w‖ has not grown. The growth distinguishes slow convergence from noise: on separable data ‖w‖ grows
    with the number of updates (Novikoff), and on other data it is bounded (the perceptron cycling theorem).
    """
    progress = _measure_progress(state, epoch_metrics)
    state.mistake_sum += progress.mistakes
    state.norm_growth += progress.norm_growth
    state.required_norm_growth += progress.required_norm_growth
    epochs_without_progress = state.n_iter - state.last_progress_epoch
    is_too_early = epochs_without_progress < state.n_iter_no_change or state.mistake_sum < progress.min_mistake_sum
    if progress.mistakes < state.min_mistakes * (1 - progress.tol):
        state.min_mistakes = progress.mistakes
    elif is_too_early or epoch_metrics.mistakes <= _MAX_SEPARABLE_MISTAKES:
        return False
    elif state.norm_growth <= state.required_norm_growth:
        return True
    state.last_progress_epoch = state.n_iter
    state.mistake_sum = 0.0
    state.norm_growth = 0.0
    state.required_norm_growth = 0.0
    return False


@jit_cached
def detect_cycle(weights: Array, output_states: Array, recent_weights: Array, epoch: int, epoch_log: Array) -> None:
    """Set the epoch's `has_cycle` if the weights and biases equal a row of `recent_weights`, and store them there.

    If they do, the updates in between sum to zero. Every update has a positive inner product with the weights of a
    separating hyperplane, so no such hyperplane exists.
    """
    if recent_weights.size == 0:
        return
    value_count = weights.size + len(output_states)  # The biases follow the weights.
    epoch_metrics = epoch_log[epoch]
    for earlier_values in recent_weights[:epoch]:
        index = 0
        while index < value_count and earlier_values[index] == _get_weight_or_bias(weights, output_states, index):
            index += 1
        epoch_metrics.has_cycle |= index == value_count

    stored_values = recent_weights[epoch % len(recent_weights)]
    squared_norm = 0.0
    for index in range(value_count):
        stored_values[index] = _get_weight_or_bias(weights, output_states, index)
        squared_norm += stored_values[index] * stored_values[index]
    if 0 < epoch_metrics.squared_update_sum < _MIN_RELATIVE_SQUARED_UPDATE * squared_norm:
        epoch_metrics.has_cycle = 0


@jit_inline
def _get_weight_or_bias(weights: Array, output_states: Array, index: int) -> float:
    """Return element `index` of the flattened weights followed by the biases."""
    if index < weights.size:
        return weights.flat[index]
    return output_states[index - weights.size].bias
