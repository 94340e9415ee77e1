"""The L1 and L2 penalties, at a cost per step that is proportional to the row's stored entries.

An L2 penalty alone only decays `weight_scale`. With L1, each step multiplies every weight by `decay`, and then moves it
toward zero by the part of the cumulative penalty that has not been applied to it yet (Tsuruoka, Tsujii and Ananiadou,
2009). A column that a sparse row lacks is skipped, and its pending penalties are applied in closed form when it is
next read.

With L1 every step changes the weights, so the average is maintained differently: `weight_scale_sum` stays constant,
and each step subtracts its weights from `update_sums`.
"""

import math

import numpy as np

from rosenblatt.core.data.row_operations import (
    CompiledRows,
    CsrTuple,
    OutputRange,
    get_entry,
    get_entry_column,
    get_entry_range,
    resolve_output_range,
)
from rosenblatt.core.runtime.exponential import exp_float32
from rosenblatt.core.runtime.jit import Array, Record, dispatch_by_layout, jit_cached, jit_inline, jit_noinline
from rosenblatt.core.solvers.primal.arguments import OptionalBuffers, WeightBuffers

_MIN_WEIGHT_SCALE = 1e-6
_APPROXIMATE_SCORE_TOLERANCE = 1e-5
"""As a fraction of the summed magnitudes of a score's terms. It far exceeds the error of `exp_float32`."""
_MIN_EXPONENT = -80.0
"""The lowest value that is passed to `exp_float32`."""
_EXPM1_COEFFICIENTS = np.array([1 / math.factorial(power) for power in range(12, 0, -1)])
"""The Taylor coefficients of exp(x) - 1, from the highest power down."""
_MIN_SERIES_EXPONENT = -0.25
"""From this value up to 0, that series is exact to within rounding."""


@jit_inline
def apply_l2(X: CompiledRows, row: int, buffers: WeightBuffers, output_range: OutputRange, run_state: Record) -> None:
    """Decay the weights. Call this after scoring a row and before its update."""
    if run_state.decay < 1 and run_state.l1_rate > 0:
        for output_index in range(*resolve_output_range(output_range)):
            _decay_row_columns(X, row, buffers.weights, output_index, run_state.decay)
    elif run_state.decay < 1:
        run_state.weight_scale *= run_state.decay
        if run_state.weight_scale < _MIN_WEIGHT_SCALE:
            _reset_weight_scale(buffers.weights, buffers.update_sums, run_state)


@jit_inline
def apply_l1(
    X: CompiledRows,
    row: int,
    buffers: WeightBuffers,
    optional_buffers: OptionalBuffers,
    output_range: OutputRange,
    run_state: Record,
) -> None:
    """Apply any L1 penalty, and count the step's weights in the average. Call this at the end of a step."""
    if run_state.l1_rate > 0:
        run_state.cumulative_l1 += run_state.l1_rate
        for output_index in range(*resolve_output_range(output_range)):
            _soft_threshold_row_columns(
                X,
                row,
                buffers.weights,
                buffers.update_sums,
                optional_buffers.applied_l1,
                output_index,
                run_state.cumulative_l1,
            )
    else:
        run_state.weight_scale_sum += run_state.weight_scale


@jit_noinline
def _reset_weight_scale(weights: Array, update_sums: Array, run_state: Record) -> None:
    """Multiply `weights` by `weight_scale` and set that to 1, before dividing by it loses precision."""
    for index in range(weights.size):
        if update_sums.size:
            update_sums.flat[index] -= run_state.weight_scale_sum * weights.flat[index]
        weights.flat[index] *= run_state.weight_scale
    run_state.weight_scale = 1.0
    run_state.weight_scale_sum = 0.0


@jit_noinline
def _decay_row_columns(X: CompiledRows, row: int, weights: Array, output_index: int, decay: float) -> None:
    """Multiply one output's weights by `decay`, in the columns that the row stores."""
    start, stop = get_entry_range(X, row)
    for entry in range(start, stop):
        weight_index = get_entry(X, row, entry, output_index)[0]
        weights[weight_index] *= decay


@jit_noinline
def _soft_threshold_row_columns(
    X: CompiledRows,
    row: int,
    weights: Array,
    update_sums: Array,
    applied_l1: Array,
    output_index: int,
    cumulative_l1: float,
) -> None:
    """Apply the outstanding L1 penalty to one output's weights, in the columns that the row stores."""
    start, stop = get_entry_range(X, row)
    for entry in range(start, stop):
        weight_index = get_entry(X, row, entry, output_index)[0]
        old_weight = weights[weight_index]
        applied_penalty = applied_l1[weight_index]
        sign = np.float64(old_weight > 0) - np.float64(old_weight < 0)  # A branch would often be mispredicted.
        outstanding_penalty = cumulative_l1 + sign * applied_penalty
        new_weight = sign * max(0.0, abs(old_weight) - outstanding_penalty) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        weights[weight_index] = new_weight
        applied_l1[weight_index] = applied_penalty + (new_weight - old_weight)
    if update_sums.size:
        for entry in range(start, stop):
            weight_index = get_entry(X, row, entry, output_index)[0]
            update_sums[weight_index] -= weights[weight_index]


@jit_inline
def _compute_decayed_fraction(exponent: float) -> float:
    """Return 1 - exp(exponent). Near 0 this uses the Taylor series, which is three times as fast as `expm1`."""
    if exponent < _MIN_SERIES_EXPONENT:
        return -math.expm1(exponent)
    squared_exponent = exponent * exponent
    even_terms = 0.0
    odd_terms = 0.0
    for index in range(0, len(_EXPM1_COEFFICIENTS), 2):
        even_terms = even_terms * squared_exponent + _EXPM1_COEFFICIENTS[index]
        odd_terms = odd_terms * squared_exponent + _EXPM1_COEFFICIENTS[index + 1]
    return -(even_terms * squared_exponent + odd_terms * exponent)


@jit_inline
def _compute_pending_penalty(magnitude: float, step_count: float, run_state: Record) -> tuple[float, float, float]:
    """Evaluate `step_count` iterations of `magnitude = max(0, decay * magnitude - l1_rate)` in closed form.

    Return the final magnitude, the sum of the magnitudes over the iterations, and the total L1 penalty applied.
    """
    decay = run_state.decay
    l1_rate = run_state.l1_rate
    # `nonzero_steps` counts the iterations that leave a positive magnitude, and `remainder` is the last such value.
    if decay == 1:
        nonzero_steps = max(0.0, min(step_count, np.ceil(magnitude / l1_rate) - 1))
        remainder = magnitude - nonzero_steps * l1_rate
        magnitude_sum = nonzero_steps * (magnitude - l1_rate * (nonzero_steps + 1) / 2)
    elif decay * magnitude <= l1_rate:
        nonzero_steps = 0.0
        remainder = magnitude
        magnitude_sum = 0.0
    else:
        # The iteration has its fixed point at -offset, so `magnitude + offset` decays geometrically.
        offset = l1_rate * run_state.decay_series_sum
        log_decay = run_state.log_decay
        nonzero_steps = step_count
        reduction = _compute_decayed_fraction(nonzero_steps * log_decay) * (magnitude + offset)
        if reduction >= magnitude:
            nonzero_steps = min(step_count, np.ceil(-math.log1p(magnitude / offset) / log_decay) - 1)
            reduction = _compute_decayed_fraction(nonzero_steps * log_decay) * (magnitude + offset)
        remainder = magnitude - reduction
        magnitude_sum = reduction * decay * run_state.decay_series_sum - nonzero_steps * offset
    truncated_remainder = remainder * (nonzero_steps < step_count)  # A further iteration sets it to 0.
    return remainder - truncated_remainder, magnitude_sum, nonzero_steps * l1_rate + decay * truncated_remainder


@jit_inline
def _apply_pending_column_penalties(
    column: int,
    weights: Array,
    update_sums: Array,
    applied_l1: Array,
    last_penalty_steps: Array,
    step_index: int,
    run_state: Record,
) -> None:
    """Apply the penalties of the steps from `last_penalty_steps[column]` up to `step_index` to a column's weights."""
    pending_steps = step_index - last_penalty_steps[column]
    for output_index in range(weights.shape[1] if pending_steps else 0):
        weight = weights[column, output_index]
        if run_state.decay == 1 or weight != 0:
            magnitude, magnitude_sum, penalty = _compute_pending_penalty(abs(weight), float(pending_steps), run_state)
            weights[column, output_index] = math.copysign(magnitude, weight)
            applied_l1[column, output_index] -= math.copysign(penalty, weight)
            if update_sums.size:
                update_sums[column, output_index] -= math.copysign(magnitude_sum, weight)


def _apply_pending_penalties_dense(
    X: Array, row: int, buffers: WeightBuffers, optional_buffers: OptionalBuffers, step_index: int, run_state: Record
) -> None:
    """Do nothing. A dense row stores every column, so no penalty is ever pending."""


def _apply_pending_penalties_sparse(
    X: CsrTuple, row: int, buffers: WeightBuffers, optional_buffers: OptionalBuffers, step_index: int, run_state: Record
) -> None:
    start, stop = get_entry_range(X, row)
    for entry in range(start, stop if run_state.l1_rate > 0 else start):
        column = get_entry_column(X, entry)
        _apply_pending_column_penalties(
            column,
            buffers.weights,
            buffers.update_sums,
            optional_buffers.applied_l1,
            optional_buffers.last_penalty_steps,
            step_index,
            run_state,
        )
        optional_buffers.last_penalty_steps[column] = step_index + 1


apply_pending_penalties = dispatch_by_layout(_apply_pending_penalties_dense, _apply_pending_penalties_sparse)
"""Apply the pending penalties of the columns that a row stores. Call this before scoring the row."""


def _is_provably_correct_dense(
    X: Array,
    row: int,
    label: int,
    buffers: WeightBuffers,
    optional_buffers: OptionalBuffers,
    step_index: int,
    run_state: Record,
) -> bool:
    return False


def _is_provably_correct_sparse(
    X: CsrTuple,
    row: int,
    label: int,
    buffers: WeightBuffers,
    optional_buffers: OptionalBuffers,
    step_index: int,
    run_state: Record,
) -> bool:
    start, stop = get_entry_range(X, row)
    score = buffers.output_states[0].bias
    term_magnitude_sum = abs(buffers.output_states[0].bias)
    l1_rate = run_state.l1_rate
    has_decay = run_state.decay < 1
    log_decay = run_state.log_decay
    offset = l1_rate * run_state.decay_series_sum if has_decay else 0.0  # As in `_compute_pending_penalty`.
    for entry in range(start, stop):
        weight_index, value = get_entry(X, row, entry, 0)
        weight = buffers.weights[weight_index]
        pending_steps = float(step_index - optional_buffers.last_penalty_steps[weight_index[0]])
        shifted_magnitude = abs(weight) + offset
        if has_decay:
            magnitude = shifted_magnitude * exp_float32(max(_MIN_EXPONENT, pending_steps * log_decay)) - offset
        else:
            magnitude = shifted_magnitude - pending_steps * l1_rate
        score += math.copysign(max(0.0, magnitude), weight) * value
        term_magnitude_sum += shifted_magnitude * abs(value)
    slack = (2 * label - 1) * score - run_state.margin
    return run_state.decay > 0 and slack > _APPROXIMATE_SCORE_TOLERANCE * term_magnitude_sum


is_provably_correct = dispatch_by_layout(_is_provably_correct_dense, _is_provably_correct_sparse)
"""Return whether an approximate score, computed without any writes, proves that a row is not a mistake.

The step then affects the row's columns like all the others, so their penalties can remain pending. This requires a
model with a single output.
"""


@jit_cached
def apply_all_pending_penalties(
    weights: Array, update_sums: Array, applied_l1: Array, last_penalty_steps: Array, run_states: Array
) -> None:
    """Apply the pending penalties of every column, in place."""
    run_state = run_states[0]
    for column in range(len(last_penalty_steps)):
        _apply_pending_column_penalties(
            column, weights, update_sums, applied_l1, last_penalty_steps, run_state.step_count, run_state
        )
        last_penalty_steps[column] = run_state.step_count
