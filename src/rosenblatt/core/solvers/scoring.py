"""Score a row, and record its mistakes and updates in the state of each output."""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.row_operations import (
    CompiledRows,
    OutputRange,
    compute_dot_products,
    compute_ordered_dot_noinline,
    resolve_output_range,
)
from rosenblatt.core.runtime.jit import Array, Record, jit_cached, jit_inline
from rosenblatt.core.solvers.mistakes import find_violated_outputs, get_label_sign
from rosenblatt.core.solvers.stopping import TrainingHistory

EPOCH_METRIC_FIELDS = ["mistakes", "weighted_mistakes", "loss", "squared_update_sum", "norm_growth"]
"""The fields of `EPOCH_DTYPE` that each output accumulates until `flush_epoch_metrics`."""

_OUTPUT_STATE_FIELDS = [
    "bias",
    "bias_update_sum",  # For the average, as `weight_updates` explains.
    "bias_squared_gradient_sum",  # For AdaGrad.
    "class_weight",  # The factor on this output's updates from the rows of its own class.
    "log_prior",  # The offset of this output's logit in the logistic update.
    "update_fraction",  # The fraction of a full update that the logistic update applies for the current row.
    *EPOCH_METRIC_FIELDS,
]
OUTPUT_STATE_DTYPE = np.dtype(
    {
        "names": _OUTPUT_STATE_FIELDS,
        "formats": [np.float64] * len(_OUTPUT_STATE_FIELDS),
        "itemsize": 192,  # Padded, because threads write to different outputs and must not share a cache line.
    }
)

UPDATE_PARAMETER_FIELDS = [
    ("learning_rate", np.float64),
    ("margin", np.float64),  # The temperature, for the logistic update.
    ("intercept_rate", np.float64),
    ("max_squared_norm", np.float64),
    ("mean_weight", np.float64),  # The mean row weight.
    ("is_joint", np.int64),
    ("is_logistic", np.int64),
]
"""The fields that the primal and the dual run state have in common. `SolverConfig` documents the parameters."""


class ScoringParameters(NamedTuple):
    """The values that `score_row` needs from the run state."""

    is_joint: bool
    is_logistic: bool
    margin: float
    intercept_rate: float
    squared_rounding_bound: float
    """The square of an upper bound on a score's rounding error, for a row of norm 1."""


def set_update_parameters(config: SolverConfig, run_state: Record, output_states: Array) -> None:
    """Copy the parameters of the update rule from `config` to the records that compiled code reads."""
    run_state["learning_rate"] = config.eta0
    run_state["margin"] = config.margin
    run_state["intercept_rate"] = config.intercept_rate
    run_state["max_squared_norm"] = config.max_squared_norm or np.inf
    run_state["is_joint"] = config.is_joint(len(output_states))
    run_state["is_logistic"] = config.soft
    output_states["log_prior"] = config.log_priors or 0


@jit_inline
def score_row(
    X: CompiledRows,
    row: int,
    upcoming_row: int,
    label: int,
    weights: Array,
    weight_scale: float,
    output_states: Array,
    output_range: OutputRange,
    parameters: ScoringParameters,
    scores: Array,
    violated_outputs: Array,
) -> tuple[int, float]:
    """Write the row's scores to `scores` and the outputs to update to `violated_outputs`, and prefetch `upcoming_row`.

    Return the number of those outputs, or -1 if a value is not finite, and ‖x‖² including the intercept's term. For
    the logistic update the number is 0, and the caller selects the outputs with `sample_logistic_updates`.
    """
    is_joint, is_logistic, margin, intercept_rate, squared_rounding_bound = parameters
    first_output, stop_output = resolve_output_range(output_range)
    squared_norm = compute_dot_products(X, row, upcoming_row, weights, output_range, scores) + intercept_rate
    for output_index in range(first_output, stop_output):
        index = np.uintp(output_index)
        scores[index] = scores[index] * weight_scale + output_states[index].bias
    if is_logistic:
        return 0 if abs(scores[first_output]) + squared_norm < np.inf else -1, squared_norm
    violation_count, distance = find_violated_outputs(scores, label, output_range, is_joint, margin, violated_outputs)
    if not distance * distance > squared_rounding_bound * squared_norm:
        # Either a value is not finite, or rounding error could change the result. Summing in column order then gives
        # the result of the unoptimised algorithm.
        for output_index in range(first_output, stop_output):
            dot_product = compute_ordered_dot_noinline(X, row, weights, output_index)
            scores[output_index] = dot_product * weight_scale + output_states[output_index].bias
            if not abs(scores[output_index]) + squared_norm < np.inf:
                return -1, squared_norm
        violation_count, _ = find_violated_outputs(scores, label, output_range, is_joint, margin, violated_outputs)
    return violation_count, squared_norm


@jit_inline
def clip_row_weight(row_weight: float, squared_norm: float, run_state: Record) -> float:
    """Return `row_weight`, divided by `squared_norm / max_squared_norm` if that ratio exceeds 1."""
    if squared_norm > run_state.max_squared_norm:
        return row_weight * run_state.max_squared_norm / squared_norm
    return row_weight


@jit_inline
def record_mistake(
    output_state: Record,
    output_index: int,
    label: int,
    row_weight: float,
    output_range: OutputRange,
    is_joint: bool,
    scores: Array,
    violated_outputs: Array,
) -> float:
    """Add a mistake to the output's metrics, and return y times the row weight and any class weight."""
    signed_weight = get_label_sign(label, output_index, output_range) * row_weight
    if output_range is not None:
        signed_weight *= output_state.class_weight if output_index == label else 1.0
    # A joint update changes several outputs, but counts as one mistake.
    is_counted = signed_weight != 0 and (not is_joint or output_index == label)
    output_state.mistakes += is_counted
    output_state.weighted_mistakes += is_counted * row_weight
    # A row that is classified correctly, and only violates the margin, has no loss.
    functional_margin = signed_weight * scores[np.uintp(output_index)]
    if is_joint:
        output_state.loss -= functional_margin * (scores[violated_outputs[0]] < scores[violated_outputs[1]])
    else:
        output_state.loss -= min(0.0, functional_margin)
    return signed_weight


@jit_inline
def record_update_norms(output_state: Record, step_size: float, squared_norm: float, score: float) -> None:
    """Add ‖Δw‖² and the change of ‖w‖² to the output's metrics, for Δw = `step_size`·x and ‖x‖² = `squared_norm`."""
    output_state.squared_update_sum += step_size * step_size * squared_norm
    output_state.norm_growth += step_size * (step_size * squared_norm + 2 * score)


@jit_inline
def log_update(update: Record, step_index: int, row: int, output_index: int, step_size: float, score: float) -> None:
    """Fill in one `UPDATE_DTYPE` record."""
    update.step_index = step_index
    update.row = row
    update.output_index = output_index
    update.step_size = step_size
    update.score = score


@jit_cached
def flush_epoch_metrics(output_states: Array, mean_weight: float, epoch_log: Array, epoch: int) -> None:
    """Add the outputs' metrics to `epoch_log[epoch]` and reset them. The order does not depend on the thread count."""
    epoch_metrics = epoch_log[epoch]
    for output_state in output_states:
        epoch_metrics.mistakes += int(output_state.mistakes)
        epoch_metrics.weighted_mistakes += output_state.weighted_mistakes / mean_weight
        epoch_metrics.loss += output_state.loss
        epoch_metrics.squared_update_sum += output_state.squared_update_sum
        epoch_metrics.norm_growth += output_state.norm_growth
        output_state.mistakes = 0.0
        output_state.weighted_mistakes = 0.0
        output_state.loss = 0.0
        output_state.squared_update_sum = 0.0
        output_state.norm_growth = 0.0


def flush_partial_epoch_metrics(output_states: Array, mean_weight: float, history: TrainingHistory) -> None:
    """Flush the metrics before the epoch ends, so that `history.n_updates` counts every update so far."""
    if history.n_iter < len(history.epoch_log):
        flush_epoch_metrics(output_states, mean_weight, history.epoch_log, history.n_iter)
