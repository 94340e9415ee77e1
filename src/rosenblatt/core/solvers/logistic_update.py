"""The logistic update (`soft=True`), which scales each update by the row's error in probability.

With scores s and a temperature M, the class probabilities are p = softmax(s / M + log priors), and the weights of
class k change by (1[k = y] - pₖ)·x. As M tends to 0, p tends to 1 for the class of highest score, which gives the
classic perceptron update.
"""

import numpy as np

from rosenblatt.core.data.row_operations import OutputRange
from rosenblatt.core.runtime.exponential import exp_float32
from rosenblatt.core.runtime.jit import Array, jit_inline
from rosenblatt.core.solvers.mistakes import get_label_sign

MIN_UPDATE_FRACTION = 1 / 8
"""A smaller fraction of a full update is stochastically rounded to this value or to 0, which preserves its mean.

Most rows and most classes then need no update, as in the classic perceptron. The rounding adds at most this fraction
to the variance that label noise already gives the updates.
"""
# 2**64 divided by the golden ratio. Its multiples are evenly distributed, whichever step indices a row has.
_GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MAX_EXPONENT = 80.0
"""The largest magnitude that is passed to `exp_float32`."""


@jit_inline
def sample_logistic_updates(
    scores: Array,
    label: int,
    output_range: OutputRange,
    temperature: float,
    output_states: Array,
    step_index: int,
    violated_outputs: Array,
) -> int:
    """Write the outputs that a row updates to `violated_outputs`, and return their number.

    This also sets the `update_fraction` of each of them.
    """
    # The top 53 bits of the hash of `step_index` give a uniform value in [0, MIN_UPDATE_FRACTION).
    random_bits = np.int64((np.uint64(step_index + 1) * _GOLDEN_RATIO_MULTIPLIER) >> np.uint64(11))
    threshold = random_bits * (MIN_UPDATE_FRACTION / 2.0**53)
    inverse_temperature = 1 / temperature
    if output_range is None:
        # The next row depends on this result, so everything that does not depend on the score is computed first.
        sign = get_label_sign(label, 0, output_range)
        logit = scores[0] * (sign * inverse_temperature) + sign * output_states[0].log_prior
        if abs(logit) > _MAX_EXPONENT:
            error = np.float32(logit < 0)
        else:
            error = np.float32(1) / (np.float32(1) + exp_float32(logit))
        violated_outputs[0] = 0
        output_states[0].update_fraction = max(error, MIN_UPDATE_FRACTION)
        return np.intp(error > threshold)  # type: ignore[return-value]
    else:
        # The softmax uses `update_fraction` as scratch space: first for the logits, then for their exponentials.
        max_logit = -np.inf
        exponential_sum = 0.0
        for output_index in range(len(output_states)):
            output_state = output_states[output_index]
            output_state.update_fraction = scores[output_index] * inverse_temperature + output_state.log_prior
            max_logit = max(max_logit, output_state.update_fraction)
        for output_state in output_states:
            output_state.update_fraction = exp_float32(max(-_MAX_EXPONENT, output_state.update_fraction - max_logit))
            exponential_sum += output_state.update_fraction

        violation_count = 1  # Index 0 of `violated_outputs` is reserved for the row's own class.
        fraction_sum = 0.0
        normaliser = 1 / exponential_sum
        for output_index in range(len(output_states)):
            probability = 0.0 if output_index == label else output_states[output_index].update_fraction * normaliser
            # The small probabilities share one threshold, so a row updates few outputs however many there are.
            threshold -= probability if probability < MIN_UPDATE_FRACTION else 0.0
            if probability >= MIN_UPDATE_FRACTION or threshold < 0:
                threshold += MIN_UPDATE_FRACTION * (threshold < 0)
                output_states[output_index].update_fraction = max(probability, MIN_UPDATE_FRACTION)
                fraction_sum += output_states[output_index].update_fraction
                # The loss is measured against the other class of highest score, which `record_mistake` expects at
                # index 1, as after `find_violated_outputs`.
                violated_outputs[violation_count] = output_index
                if scores[output_index] > scores[violated_outputs[1]]:
                    violated_outputs[violation_count] = violated_outputs[1]
                    violated_outputs[1] = output_index
                violation_count += 1
        violated_outputs[0] = label
        output_states[label].update_fraction = fraction_sum
        return violation_count if fraction_sum else 0
