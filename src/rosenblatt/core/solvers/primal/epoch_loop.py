"""The compiled loop of the primal solver: on a mistake, w += ηyx and b += ηy.

An epoch is a sequence of windows (see `order`). A window is processed as one `RowQueue`, or as several with screening.

Numba compiles a separate version of the loop for an `output_range` of None, which means a single output, and for
`optional_buffers` of None. It removes a dead branch only if the `is None` test stands alone, so those are nested.
"""

import math
from typing import Any

import numpy as np

from rosenblatt.core.config import NO_SHUFFLE_SEED
from rosenblatt.core.data.row_operations import (
    CompiledRows,
    OutputRange,
    add_scaled_row,
    compute_rounding_bound,
    get_entry,
    get_entry_range,
    prefetch_row,
    prefetch_row_offset,
)
from rosenblatt.core.runtime.jit import Array, Record, jit_cached, jit_inline, jit_noinline
from rosenblatt.core.runtime.simd import prefetch
from rosenblatt.core.solvers.logistic_update import sample_logistic_updates
from rosenblatt.core.solvers.order import WINDOW_SIZE, fill_window, to_memory_order_index
from rosenblatt.core.solvers.primal.arguments import (
    EpochData,
    OptionalBuffers,
    RowQueue,
    ScoreSnapshot,
    ScratchBuffers,
    WeightBuffers,
)
from rosenblatt.core.solvers.primal.penalties import apply_l1, apply_l2, apply_pending_penalties, is_provably_correct
from rosenblatt.core.solvers.primal.screening import (
    plan_screening,
    select_candidate_rows,
    take_snapshot,
    update_and_check_drift,
)
from rosenblatt.core.solvers.scoring import (
    ScoringParameters,
    clip_row_weight,
    flush_epoch_metrics,
    log_update,
    record_mistake,
    record_update_norms,
    score_row,
)
from rosenblatt.core.solvers.stopping import detect_cycle, finish_epoch
from rosenblatt.core.solvers.weight_updates import update_bias, update_weight

STATUS_PAUSED = 0
"""The loop reached `max_windows` or `max_updates` within an epoch."""
STATUS_COMPLETE = 1
STATUS_INVALID_ROW = 2
"""The score or the norm of the run state's `invalid_row` is not finite."""

_MIN_STRIP_PREFETCH_INDEX = 2 * WINDOW_SIZE - WINDOW_SIZE // 4
"""Prefetching by strip requires that the current and the next window are nearly full."""
_STRIP_OFFSET_PREFETCH_DISTANCE = 64


@jit_cached
def run_primal_steps(  # noqa: C901, PLR0912, PLR0915
    arguments: tuple[Any, ...],
    run_states: Array,
    output_range: OutputRange,
    optional_buffers: OptionalBuffers | None,
    max_windows: int,
    max_epochs: int,
    max_updates: int,
) -> int:
    """Train until the history has a stop code or one of the three limits is reached, and return a `STATUS_` constant.

    With `max_epochs` 0, the loop processes the rows but does not finish the epoch, so that other chunks or threads can
    contribute to it. `arguments` holds plain tuples, because Numba takes a microsecond to dispatch on a named tuple.
    """
    data = EpochData(*arguments[0])
    buffers = WeightBuffers(*arguments[1])
    scratch = ScratchBuffers(*arguments[2])
    snapshot = ScoreSnapshot(*arguments[3])
    stopping_state, epoch_log, recent_weights = arguments[4]
    run_state = run_states[0]
    row_order = scratch.row_order
    epoch_length = len(data.labels) + len(data.repeated_rows)
    if optional_buffers is not None:
        epoch_length = len(optional_buffers.custom_order) or epoch_length
    run_state.remaining_update_count = max_updates
    run_state.log_length = 0

    while True:
        next_length = -1  # The next window has not been generated.
        while run_state.window_index * WINDOW_SIZE < epoch_length:
            if max_windows == 0:
                return STATUS_PAUSED
            max_windows -= 1
            window_length = next_length
            next_length = 0
            if window_length < 0:
                window_length = _load_window(
                    row_order, scratch.unfiltered_order, run_state.window_index, data, run_state, optional_buffers
                )
            next_index = run_state.window_index + 1
            if next_index * WINDOW_SIZE < epoch_length:
                next_length = _load_window(
                    row_order[window_length:], scratch.unfiltered_order, next_index, data, run_state, optional_buffers
                )

            first_step = run_state.step_count - run_state.window_offset
            while run_state.window_offset < window_length:
                max_prefetch_index = window_length + next_length - 1
                is_screening = run_state.is_screening != 0
                queue = RowQueue(row_order, run_state.window_offset, window_length, max_prefetch_index, is_screening)
                if output_range is None and optional_buffers is None:  # noqa: SIM102
                    if run_state.is_screening:
                        queue = select_candidate_rows(queue, data.X, snapshot, scratch, run_state)
                run_state.window_offset = window_length
                status = _process_queue(
                    queue, first_step, data, buffers, run_state, output_range, optional_buffers, scratch, snapshot
                )
                if status != STATUS_COMPLETE:
                    return status
            run_state.window_index += 1
            run_state.window_offset = 0
            run_state.step_count = first_step + window_length
            for offset in range(next_length):
                row_order[np.uintp(offset)] = row_order[np.uintp(window_length + offset)]

        if max_epochs == 0:
            return STATUS_COMPLETE
        epoch = stopping_state[0].n_iter
        max_epochs -= 1
        run_state.epoch_count += 1
        run_state.window_index = 0
        flush_epoch_metrics(buffers.output_states, run_state.mean_weight, epoch_log, epoch)
        detect_cycle(buffers.weights, buffers.output_states, recent_weights, epoch, epoch_log)
        finish_epoch(stopping_state, epoch_log)
        if stopping_state[0].stop_code:
            return STATUS_COMPLETE
        if output_range is None and optional_buffers is None:  # noqa: SIM102
            if len(snapshot.scores) and plan_screening(run_state, epoch_length, epoch_log[epoch].mistakes):
                take_snapshot(data, buffers, run_state, snapshot)
        if max_epochs == 0:
            return STATUS_COMPLETE


@jit_inline
def _load_window(
    out: Array,
    unfiltered_out: Array,
    window_index: int,
    data: EpochData,
    run_state: Record,
    optional_buffers: OptionalBuffers | None,
) -> int:
    """Write a window of the custom order, or else of the default order, to both arrays, and return its length."""
    if optional_buffers is not None:  # noqa: SIM102
        if len(optional_buffers.custom_order):
            rows = optional_buffers.custom_order[window_index * WINDOW_SIZE : (window_index + 1) * WINDOW_SIZE]
            for offset in range(len(rows)):
                out[offset] = rows[offset]
                unfiltered_out[offset] = rows[offset]
            return len(rows)
    return fill_window(
        out,
        unfiltered_out,
        len(data.labels),
        data.row_weights,
        data.repeated_rows,
        run_state.seed,
        run_state.epoch_count,
        window_index,
    )


@jit_inline
def _process_queue(  # noqa: C901, PLR0915
    queue: RowQueue,
    first_step: int,
    data: EpochData,
    buffers: WeightBuffers,
    run_state: Record,
    output_range: OutputRange,
    optional_buffers: OptionalBuffers | None,
    scratch: ScratchBuffers,
    snapshot: ScoreSnapshot,
) -> int:
    """Run one step for each row of `queue`, and return a `STATUS_` constant.

    `first_step` is the step index of the window's first row. After an early return, `window_offset` is where to resume.
    """
    is_joint = run_state.is_joint != 0
    is_logistic = run_state.is_logistic != 0
    margin = run_state.margin
    intercept_rate = run_state.intercept_rate
    prefetch_distance = run_state.prefetch_distance
    squared_rounding_bound = compute_rounding_bound(run_state.feature_count, run_state.norm_bound) ** 2
    is_screened = output_range is None and optional_buffers is None and queue.is_screened
    # Short rows share cache lines with adjacent rows, so the next window is prefetched in memory order.
    prefetches_strips = (
        run_state.has_short_rows != 0
        and run_state.seed != NO_SHUFFLE_SEED
        and queue.max_prefetch_index >= _MIN_STRIP_PREFETCH_INDEX
    )
    for queue_index in range(queue.start, queue.stop):
        row = queue.row_indices[np.uintp(queue_index)]
        upcoming_row = _select_upcoming_row(
            queue, queue_index, scratch.unfiltered_order, data, prefetch_distance, prefetches_strips
        )
        weight_scale = 1.0
        label = data.labels[np.uintp(row)]
        parameters = ScoringParameters(is_joint, is_logistic, margin, intercept_rate, squared_rounding_bound)
        if optional_buffers is not None:
            weight_scale = run_state.weight_scale
            step_index = first_step + queue_index
            if (
                output_range is None
                and run_state.l1_rate > 0
                and is_provably_correct(data.X, row, label, buffers, optional_buffers, step_index, run_state)
            ):
                prefetch_row(data.X, upcoming_row)
                run_state.cumulative_l1 += run_state.l1_rate
                continue
            apply_pending_penalties(data.X, row, buffers, optional_buffers, step_index, run_state)

        violation_count, squared_norm = score_row(
            data.X,
            row,
            upcoming_row,
            label,
            buffers.weights,
            weight_scale,
            buffers.output_states,
            output_range,
            parameters,
            scratch.scores,
            scratch.violated_outputs,
        )
        if violation_count < 0:
            run_state.invalid_row = row
            return STATUS_INVALID_ROW
        if is_logistic:
            violation_count = sample_logistic_updates(
                scratch.scores,
                label,
                output_range,
                margin,
                buffers.output_states,
                first_step + queue_index,
                scratch.violated_outputs,
            )

        if optional_buffers is not None:
            apply_l2(data.X, row, buffers, output_range, run_state)
        elif violation_count == 0:
            continue
        window_offset = scratch.candidate_offsets[np.uintp(queue_index)] if is_screened else queue_index
        step_size = _update_outputs(
            row,
            first_step + window_offset,
            violation_count,
            squared_norm,
            data,
            buffers,
            run_state,
            output_range,
            optional_buffers,
            scratch,
        )
        if optional_buffers is not None:
            apply_l1(data.X, row, buffers, optional_buffers, output_range, run_state)

        if step_size != 0:
            squared_rounding_bound = compute_rounding_bound(run_state.feature_count, run_state.norm_bound) ** 2
            run_state.remaining_update_count -= 1
            exceeds_radius = is_screened and update_and_check_drift(
                run_state, step_size, scratch.scores[0], snapshot.scores[row], squared_norm
            )
            if run_state.remaining_update_count == 0 or exceeds_radius:
                run_state.window_offset = window_offset + 1
                run_state.step_count = first_step + window_offset + 1
                run_state.scored_row_count += queue_index + 1 - queue.start
                return STATUS_COMPLETE if run_state.remaining_update_count else STATUS_PAUSED
    run_state.scored_row_count += queue.stop - queue.start
    return STATUS_COMPLETE


@jit_inline
def _select_upcoming_row(
    queue: RowQueue,
    queue_index: int,
    unfiltered_order: Array,
    data: EpochData,
    prefetch_distance: int,
    prefetches_strips: bool,
) -> int:
    """Return the row to prefetch during this step. Prefetch its label, and the CSR offset of a later row."""
    if prefetches_strips:
        # The end of a short window may hold indices past the last row.
        upcoming_row: Any = min(unfiltered_order[to_memory_order_index(np.uintp(queue_index))], len(data.labels) - 1)
        later_index = min(queue_index + _STRIP_OFFSET_PREFETCH_DISTANCE, WINDOW_SIZE - 1)
        prefetch_row_offset(data.X, unfiltered_order[to_memory_order_index(np.uintp(later_index))])
    else:
        upcoming_row = queue.row_indices[np.uintp(min(queue_index + prefetch_distance, queue.max_prefetch_index))]
        later_index = min(queue_index + 2 * prefetch_distance, queue.max_prefetch_index)
        prefetch_row_offset(data.X, queue.row_indices[np.uintp(later_index)])
    prefetch(data.labels, upcoming_row)
    return upcoming_row


@jit_inline
def _update_outputs(
    row: int,
    step_index: int,
    violation_count: int,
    squared_norm: float,
    data: EpochData,
    buffers: WeightBuffers,
    run_state: Record,
    output_range: OutputRange,
    optional_buffers: OptionalBuffers | None,
    scratch: ScratchBuffers,
) -> float:
    """Update the outputs in `scratch.violated_outputs`. Return the last step size ηy, or 0 if none was updated."""
    label = data.labels[np.uintp(row)]
    row_weight = data.row_weights[np.uintp(row)] if len(data.row_weights) else 1.0
    row_weight = clip_row_weight(row_weight, squared_norm, run_state)
    step_size = 0.0
    weight_scale = 1.0
    timestamp = float(step_index)
    uses_adagrad = False
    if optional_buffers is not None:
        weight_scale = run_state.weight_scale
        uses_adagrad = run_state.uses_adagrad != 0
        timestamp = run_state.weight_scale_sum if run_state.decay < 1 or run_state.l1_rate > 0 else timestamp
    for index in range(violation_count):
        output_index = 0 if output_range is None else scratch.violated_outputs[np.uintp(index)]
        output_state = buffers.output_states[np.uintp(output_index)]
        score = scratch.scores[np.uintp(output_index)]
        update_factor = row_weight * output_state.update_fraction if run_state.is_logistic else row_weight
        signed_weight = record_mistake(
            output_state,
            output_index,
            label,
            update_factor,
            output_range,
            run_state.is_joint != 0,
            scratch.scores,
            scratch.violated_outputs,
        )
        if signed_weight == 0:
            continue
        step_size = run_state.learning_rate * signed_weight
        if optional_buffers is not None:
            if uses_adagrad:
                squared_gradient_sums = optional_buffers.squared_gradient_sums
                _add_row_with_adagrad(
                    data.X, row, buffers, squared_gradient_sums, output_index, signed_weight, timestamp, run_state
                )
            if len(optional_buffers.update_log):
                update = optional_buffers.update_log[run_state.log_length]
                log_update(update, step_index, row, output_index, step_size, score)
                run_state.log_length += 1
        if not uses_adagrad:
            add_scaled_row(data.X, row, buffers.weights, output_index, step_size / weight_scale)
            if buffers.update_sums.size:
                add_scaled_row(data.X, row, buffers.update_sums, output_index, timestamp * (step_size / weight_scale))
        update_bias(output_state, signed_weight, run_state, step_index, uses_adagrad)
        record_update_norms(output_state, step_size, squared_norm, score)
        run_state.norm_bound += abs(step_size) * math.sqrt(squared_norm)
    return step_size


@jit_noinline
def _add_row_with_adagrad(
    X: CompiledRows,
    row: int,
    buffers: WeightBuffers,
    squared_gradient_sums: Array,
    output_index: int,
    signed_weight: float,
    timestamp: float,
    run_state: Record,
) -> None:
    """Apply the AdaGrad update for the negative gradient `signed_weight * X[row]` to one output's weights."""
    start, stop = get_entry_range(X, row)
    learning_rate = run_state.learning_rate / run_state.weight_scale
    for entry in range(start, stop):
        weight_index, value = get_entry(X, row, entry, output_index)
        descent = signed_weight * value
        update_weight(
            buffers.weights, buffers.update_sums, squared_gradient_sums, weight_index, descent, learning_rate, timestamp
        )
    run_state.norm_bound += run_state.learning_rate * math.sqrt(run_state.feature_count + 1)
