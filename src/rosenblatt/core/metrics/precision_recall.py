"""Precision, recall and F1 from counts or weight sums. Each is elementwise, and is 0 where its denominator is 0."""

import numpy as np

from rosenblatt.core.runtime.jit import Array

_MIN_DENOMINATOR = 1e-300


def compute_precision(true_positives: Array | float, predicted_positives: Array | float) -> Array:
    return true_positives / np.maximum(predicted_positives, _MIN_DENOMINATOR)


def compute_recall(true_positives: Array | float, actual_positives: Array | float) -> Array:
    return true_positives / np.maximum(actual_positives, _MIN_DENOMINATOR)


def compute_f1(true_positives: Array | float, predicted_plus_actual_positives: Array | float) -> Array:
    return 2 * true_positives / np.maximum(predicted_plus_actual_positives, _MIN_DENOMINATOR)
