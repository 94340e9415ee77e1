"""Update a weight with a constant or an AdaGrad learning rate, and maintain its average over the steps.

Summing the weights after every step would take time proportional to the model size. Instead, a change Δ that follows
t steps adds t·Δ to `update_sums`, because the weights of those t steps did not include it. The average is then
`weights - update_sums / step_count`. The factor t is the `timestamp` of the change.
"""

import math
from typing import Any

from rosenblatt.core.runtime.jit import Array, Record, jit_inline

_ADAGRAD_EPSILON = 1e-8


def compute_averaged_weights(last_weights: Array, update_sums: Array, step_count: int) -> Array:
    """Return `last_weights - update_sums / step_count`, without allocating a temporary array."""
    averaged_weights = update_sums / -max(1, step_count)
    averaged_weights += last_weights
    return averaged_weights


@jit_inline
def _rescale_by_adagrad(change: float, descent: float, squared_gradient_sum: float) -> tuple[float, float]:
    """Return `change` as AdaGrad scales it, and the new sum of squared gradients."""
    squared_gradient_sum += descent * descent
    return change / (math.sqrt(squared_gradient_sum) + _ADAGRAD_EPSILON), squared_gradient_sum


@jit_inline
def update_weight(
    weights: Array,
    update_sums: Array,
    squared_gradient_sums: Array,
    index: Any,
    descent: float,
    learning_rate: float,
    timestamp: float,
) -> float:
    """Update `weights[index]` by the negative gradient `descent`, and return the change.

    An empty `squared_gradient_sums` disables AdaGrad, and an empty `update_sums` disables averaging.
    """
    change = learning_rate * descent
    if squared_gradient_sums.size:
        change, squared_gradient_sums[index] = _rescale_by_adagrad(change, descent, squared_gradient_sums[index])
    weights[index] += change
    if update_sums.size:
        update_sums[index] += timestamp * change
    return change


@jit_inline
def update_bias(output_state: Record, descent: float, run_state: Record, timestamp: int, uses_adagrad: bool) -> float:
    """Update an output's bias by the negative gradient `descent`, and return the change."""
    change = run_state.learning_rate * descent * run_state.intercept_rate
    if uses_adagrad:
        change, output_state.bias_squared_gradient_sum = _rescale_by_adagrad(
            change, descent, output_state.bias_squared_gradient_sum
        )
    output_state.bias += change
    output_state.bias_update_sum += timestamp * change
    return change
