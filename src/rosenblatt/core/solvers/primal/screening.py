"""Screening: skip the rows that are provably not mistakes.

A row that exceeded the margin by m under a snapshot s of the weights still exceeds it while ‖w - s‖·‖x‖ < m. The
distance ‖w - s‖ is the drift. Late in training on separable data the drift is small, and nearly every row is skipped.
The resulting weights are identical to those without screening. It requires a single output, a constant learning rate
and no penalty.
"""

import math

import numpy as np

from rosenblatt.core.data.row_operations import CompiledRows, compute_rounding_bound, compute_single_dot, prefetch_row
from rosenblatt.core.runtime.jit import Record, jit_inline, jit_noinline
from rosenblatt.core.solvers.mistakes import get_label_sign
from rosenblatt.core.solvers.primal.arguments import EpochData, RowQueue, ScoreSnapshot, ScratchBuffers, WeightBuffers

_MIN_ROWS_PER_MISTAKE = 50
"""Screening starts after an epoch that has more than this many rows per mistake."""
_RADIUS_TO_DRIFT_RATIO = 1.05
_MIN_SQUARED_NORM = 1e-290
"""A row with a smaller ‖x‖² is never skipped."""


@jit_noinline
def plan_screening(run_state: Record, row_count: int, mistake_count: int) -> bool:
    """Decide at the end of an epoch whether to screen the next one, and return whether that needs a new snapshot."""
    scored_row_count = run_state.scored_row_count
    run_state.scored_row_count = 0
    if not run_state.is_screening:
        has_few_mistakes = _MIN_ROWS_PER_MISTAKE * mistake_count < row_count
        run_state.is_screening = has_few_mistakes and run_state.epoch_count >= run_state.screening_retry_epoch
        return run_state.is_screening != 0
    if run_state.baseline_scored_count < 0:
        run_state.baseline_scored_count = scored_row_count
        if 3 * scored_row_count > 2 * row_count:  # A new snapshot skipped less than a third of the rows.
            run_state.is_screening = 0
            run_state.screening_retry_epoch = 2 * run_state.epoch_count
        return False
    # A new snapshot scores every row once, so take one when the old snapshot has caused that many additional scores.
    excess_scored_count = run_state.excess_scored_count + scored_row_count - run_state.baseline_scored_count
    run_state.excess_scored_count = max(0, excess_scored_count)
    return run_state.excess_scored_count > row_count


@jit_noinline
def take_snapshot(data: EpochData, buffers: WeightBuffers, run_state: Record, snapshot: ScoreSnapshot) -> None:
    """Fill `snapshot` from the current weights, and reset the drift."""
    row_count = len(data.labels)
    bias = buffers.output_states[0].bias
    for row in range(row_count):
        upcoming_row = min(row + run_state.prefetch_distance, row_count - 1)
        dot_product, squared_norm = compute_single_dot(data.X, row, upcoming_row, buffers.weights)
        slack = get_label_sign(data.labels[row], 0, None) * (dot_product + bias) - run_state.margin
        if squared_norm > _MIN_SQUARED_NORM:
            snapshot.margin_distances[row] = slack / math.sqrt(squared_norm + run_state.intercept_rate)
        else:
            snapshot.margin_distances[row] = 0.0
        snapshot.scores[row] = dot_product + bias
    run_state.squared_drift = 0.0
    run_state.baseline_scored_count = -1
    run_state.excess_scored_count = 0


@jit_inline
def select_candidate_rows(
    queue: RowQueue, X: CompiledRows, snapshot: ScoreSnapshot, scratch: ScratchBuffers, run_state: Record
) -> RowQueue:
    """Return the rows of `queue` that could be mistakes within a radius slightly larger than the current drift."""
    rounding_error = 2 * compute_rounding_bound(run_state.feature_count, run_state.norm_bound)
    radius = _RADIUS_TO_DRIFT_RATIO * math.sqrt(run_state.squared_drift) + rounding_error
    run_state.screening_radius = radius
    candidate_count = 0
    for offset in range(queue.start, queue.stop):
        scratch.candidate_offsets[np.uintp(candidate_count)] = offset
        candidate_count += not snapshot.margin_distances[np.uintp(queue.row_indices[np.uintp(offset)])] > radius
    for index in range(candidate_count):
        scratch.candidate_rows[index] = queue.row_indices[np.uintp(scratch.candidate_offsets[index])]
        if index < run_state.prefetch_distance:
            prefetch_row(X, scratch.candidate_rows[index])
    return RowQueue(scratch.candidate_rows, 0, candidate_count, candidate_count - 1, queue.is_screened)


@jit_inline
def update_and_check_drift(
    run_state: Record, step_size: float, score: float, snapshot_score: float, squared_norm: float
) -> bool:
    """Update the bound on ‖w - s‖² after w += `step_size`·x, without reading w.

    Return whether the drift has reached the screening radius, so that the candidate rows must be selected again.
    """
    rounding_error = 2 * compute_rounding_bound(run_state.feature_count, run_state.norm_bound)
    run_state.squared_drift += (
        2 * step_size * (score - snapshot_score)
        + 2 * abs(step_size) * rounding_error * math.sqrt(squared_norm)
        + step_size * step_size * squared_norm
    )
    return not math.sqrt(run_state.squared_drift) + rounding_error < run_state.screening_radius
