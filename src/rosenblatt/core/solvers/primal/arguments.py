"""The records and buffers of the compiled primal loop. Compiled code allocates nothing, so Python creates them."""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.data.row_operations import CompiledRows
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.scoring import UPDATE_PARAMETER_FIELDS

_PENALTY_FIELDS = [
    ("decay", np.float64),  # The factor by which the L2 penalty multiplies the weights in each step.
    ("log_decay", np.float64),
    ("decay_series_sum", np.float64),  # 1 / (1 - decay), the sum of the geometric series.
    ("l1_rate", np.float64),  # The amount by which the L1 penalty reduces a weight's magnitude in each step.
]
_OPTION_FIELDS = [
    ("uses_adagrad", np.int64),
    ("seed", np.int64),  # The seed of the row order.
    ("feature_count", np.int64),
    ("prefetch_distance", np.int64),  # In rows.
    ("has_short_rows", np.int64),  # Whether adjacent rows share cache lines.
]
PROGRESS_FIELDS = [
    ("step_count", np.int64),
    ("epoch_count", np.int64),
    ("weight_scale", np.float64),  # The L2 penalty decays this instead of each weight: w = weight_scale * weights.
    ("weight_scale_sum", np.float64),  # Its sum over the steps. With a penalty, this is the timestamp of an update.
    ("cumulative_l1", np.float64),  # The most that the L1 penalty can have reduced a weight's magnitude so far.
    ("norm_bound", np.float64),  # An upper bound on the norm of (w, b) for every output.
]
"""The fields that model files and checkpoints store."""
_LOOP_FIELDS = [
    ("window_index", np.int64),
    ("window_offset", np.int64),  # The offset of the next row in the current window.
    ("remaining_update_count", np.int64),  # The number of updates until the loop pauses.
    ("log_length", np.int64),  # The number of records in `update_log`.
    ("invalid_row", np.int64),  # The row that caused `STATUS_INVALID_ROW`.
]
_SCREENING_FIELDS = [
    ("is_screening", np.int64),
    ("squared_drift", np.float64),  # An upper bound on the squared distance of the weights from the snapshot.
    ("screening_radius", np.float64),  # Within this distance, the candidate rows include every possible mistake.
    ("scored_row_count", np.int64),  # The number of rows scored in the current epoch.
    ("baseline_scored_count", np.int64),  # That number in the first epoch after the snapshot, or -1 until then.
    ("excess_scored_count", np.int64),  # The total by which later epochs have exceeded the baseline.
    ("screening_retry_epoch", np.int64),  # The first epoch in which screening may start again.
]
PRIMAL_RUN_DTYPE = np.dtype(
    [*UPDATE_PARAMETER_FIELDS, *_PENALTY_FIELDS, *_OPTION_FIELDS, *PROGRESS_FIELDS, *_LOOP_FIELDS, *_SCREENING_FIELDS]
)
"""The run state: the scalars of a training run, in one record that compiled code can modify."""


class EpochData(NamedTuple):
    """The training rows."""

    X: CompiledRows
    labels: Array
    row_weights: Array
    """Empty if every weight is 1."""
    repeated_rows: Array
    """The row index of each additional step of an epoch, from `split_large_row_weights`."""


class WeightBuffers(NamedTuple):
    """The model that is being trained."""

    weights: Array
    update_sums: Array
    """For the average, as `weight_updates` explains. Empty if the predictor does not average."""
    output_states: Array
    """One `OUTPUT_STATE_DTYPE` record per output."""


class OptionalBuffers(NamedTuple):
    """The buffers for AdaGrad, penalties, update callbacks and custom orders. An unused one is empty.

    If the loop receives None instead of this tuple, Numba compiles it without the code for any of these features.
    """

    squared_gradient_sums: Array
    applied_l1: Array
    """The total signed change that the L1 penalty has made to each weight."""
    last_penalty_steps: Array
    """For sparse rows, the number of steps whose penalty has been applied to each column."""
    update_log: Array
    custom_order: Array
    """The row index of each step of the current epoch."""


class ScratchBuffers(NamedTuple):
    """The working memory of one thread."""

    row_order: Array
    """The rows of the current window, followed by those of the next."""
    unfiltered_order: Array
    """The next window including its rows of weight 0, so that its strips are complete."""
    candidate_rows: Array
    """The rows of the current window that screening has not excluded."""
    candidate_offsets: Array
    """The index of each candidate row in `row_order`."""
    scores: Array
    violated_outputs: Array
    """The outputs that the current row updates."""


class ScoreSnapshot(NamedTuple):
    """The scores of all the rows under earlier weights, for screening. The arrays are empty if it is disabled."""

    scores: Array
    margin_distances: Array
    """The distance by which the weights must move before each row becomes a mistake."""


class RowQueue(NamedTuple):
    """The rows to process next, which are `row_indices[start:stop]`."""

    row_indices: Array
    start: int
    stop: int
    max_prefetch_index: int
    """The last valid index of `row_indices`. It may exceed `stop`."""
    is_screened: bool
