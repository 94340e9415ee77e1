"""The compiled loop of the kernel solver: on a mistake, αᵢ += η and b += ηyᵢ.

The score Σ αⱼyⱼG[j, i] of each row i is cached, so a step is a lookup, and an update adds one row of the Gram matrix G.

The loop operates on a block, which is all the training rows or a subset. For index i of the block:

- `block_rows[i]` is its training row;
- `cached_scores[:, i]` are its scores, without the biases;
- `gram[slot_indices[i]]` are its kernel values with the whole block. A slot of -1 means that they are not computed.
"""

import numpy as np

from rosenblatt.core.data.row_operations import OutputRange
from rosenblatt.core.runtime.jit import Array, Record, jit_cached, jit_inline
from rosenblatt.core.solvers.logistic_update import sample_logistic_updates
from rosenblatt.core.solvers.mistakes import find_violated_outputs
from rosenblatt.core.solvers.scoring import (
    UPDATE_PARAMETER_FIELDS,
    clip_row_weight,
    log_update,
    record_mistake,
    record_update_norms,
)

DUAL_RUN_DTYPE = np.dtype(
    [
        *UPDATE_PARAMETER_FIELDS,
        ("step_count", np.int64),
        ("remaining_update_count", np.int64),  # The number of updates until the loop pauses.
        ("log_length", np.int64),  # The number of records in `update_log`.
    ]
)


@jit_inline
def _score_block_row(
    block_index: int,
    label: int,
    step_index: int,
    cached_scores: Array,
    output_states: Array,
    run_state: Record,
    output_range: OutputRange,
    scores: Array,
    violated_outputs: Array,
) -> int:
    """Write a row's scores to `scores` and the outputs to update to `violated_outputs`, and return their number."""
    for output_index in range(len(output_states)):
        scores[output_index] = cached_scores[output_index, block_index] + output_states[output_index].bias
    margin = run_state.margin
    if run_state.is_logistic:
        return sample_logistic_updates(scores, label, output_range, margin, output_states, step_index, violated_outputs)
    return find_violated_outputs(scores, label, output_range, run_state.is_joint != 0, margin, violated_outputs)[0]


@jit_cached
def run_dual_steps(
    order: Array,
    block_rows: Array,
    labels: Array,
    row_weights: Array,
    cached_scores: Array,
    gram: Array,
    slot_indices: Array,
    output_states: Array,
    run_states: Array,
    output_range: OutputRange,
    update_log: Array,
    scores: Array,
    violated_outputs: Array,
) -> int:
    """Run one step for each block index in `order`, and return the number of steps run.

    The loop ends early when `remaining_update_count` is 0, or before a mistake whose kernel values are not computed.
    """
    run_state = run_states[0]
    is_joint = run_state.is_joint != 0
    for offset in range(len(order)):
        block_index = order[offset]
        row = block_rows[block_index]
        label = labels[row]
        row_weight = row_weights[row] if len(row_weights) else 1.0
        step_index = run_state.step_count
        violation_count = _score_block_row(
            block_index,
            label,
            step_index,
            cached_scores,
            output_states,
            run_state,
            output_range,
            scores,
            violated_outputs,
        )
        if violation_count and slot_indices[block_index] < 0:
            return offset
        previous_log_length = run_state.log_length
        for index in range(violation_count):
            output_index = violated_outputs[index]
            kernel_values = gram[slot_indices[block_index]]
            output_state = output_states[output_index]
            output_scores = cached_scores[output_index]
            update_factor = row_weight * output_state.update_fraction if run_state.is_logistic else row_weight
            update_factor = clip_row_weight(update_factor, kernel_values[block_index], run_state)
            step_size = run_state.learning_rate * record_mistake(
                output_state, output_index, label, update_factor, output_range, is_joint, scores, violated_outputs
            )
            if step_size == 0:
                continue
            squared_norm = kernel_values[block_index] + run_state.intercept_rate
            record_update_norms(output_state, step_size, squared_norm, scores[output_index])
            log_update(update_log[run_state.log_length], step_index, row, output_index, step_size, scores[output_index])
            run_state.log_length += 1
            output_state.bias += step_size * run_state.intercept_rate
            for other_index in range(len(output_scores)):
                output_scores[other_index] += step_size * kernel_values[other_index]
        run_state.step_count += 1
        run_state.remaining_update_count -= run_state.log_length > previous_log_length
        if run_state.remaining_update_count == 0:
            return offset + 1
    return len(order)


@jit_cached
def list_uncached_mistakes(
    order: Array,
    block_rows: Array,
    labels: Array,
    cached_scores: Array,
    slot_indices: Array,
    output_states: Array,
    run_states: Array,
    output_range: OutputRange,
    out: Array,
    scores: Array,
    violated_outputs: Array,
) -> int:
    """Write to `out` the block indices in `order` that are mistakes now and lack kernel values. Return their number."""
    mistake_count = 0
    run_state = run_states[0]
    for offset, block_index in enumerate(order):
        violation_count = _score_block_row(
            block_index,
            labels[block_rows[block_index]],
            run_state.step_count + offset,
            cached_scores,
            output_states,
            run_state,
            output_range,
            scores,
            violated_outputs,
        )
        if violation_count and slot_indices[block_index] < 0:
            out[mistake_count] = block_index
            mistake_count += 1
    return mistake_count
