"""The definition of a mistake, which all the solvers share. An `output_range` of None means a single output."""

import numpy as np

from rosenblatt.core.data.row_operations import OutputRange
from rosenblatt.core.runtime.jit import Array, jit_inline

UPDATE_DTYPE = np.dtype(
    [
        ("step_index", np.int64),  # The number of steps before this one, over all epochs.
        ("row", np.int64),
        ("output_index", np.int64),
        ("step_size", np.float64),  # It includes the sign of the label.
        ("score", np.float64),  # The output's score for the row before the update.
    ]
)
"""One logged update: the weights of output `output_index` changed by `step_size * X[row]`."""


@jit_inline
def get_label_sign(label: int, output_index: int, output_range: OutputRange) -> float:
    """Return the y of the update rule: +1 if the output should be positive for `label`, and otherwise -1."""
    if output_range is None:
        return 2.0 * label - 1.0
    else:
        return 2.0 * (label == output_index) - 1.0


@jit_inline
def find_violated_outputs(
    scores: Array, label: int, output_range: OutputRange, is_joint: bool, margin: float, violated_outputs: Array
) -> tuple[int, float]:
    """Write the outputs that a row updates to `violated_outputs`.

    With `is_joint`, those are `label` and the other class of highest score, in that order, or none. Otherwise each
    output is tested on its own. Return their number, and the smallest score difference that would change the result.
    """
    if output_range is None:
        slack = get_label_sign(label, 0, output_range) * scores[0] - margin
        violated_outputs[0] = 0
        return np.intp(slack <= 0), abs(slack)  # type: ignore[return-value]
    else:
        if is_joint:
            best_other_output = int(label == 0)
            best_score = -np.inf
            second_best_score = -np.inf
            for output_index in range(output_range[0], output_range[1]):
                score = -np.inf if output_index == label else scores[np.uintp(output_index)]
                second_best_score = max(second_best_score, min(score, best_score))
                best_other_output = output_index if score > best_score else best_other_output
                best_score = max(best_score, score)
            slack = scores[label] - best_score - margin
            if slack > 0:
                return 0, slack
            violated_outputs[0] = label
            violated_outputs[1] = best_other_output
            return 2, min(-slack, best_score - second_best_score)
        violation_count = 0
        min_distance = np.inf
        for output_index in range(output_range[0], output_range[1]):
            slack = get_label_sign(label, output_index, output_range) * scores[np.uintp(output_index)] - margin
            violated_outputs[np.uintp(violation_count)] = output_index
            violation_count += slack <= 0
            min_distance = min(min_distance, abs(slack))
        return violation_count, min_distance
