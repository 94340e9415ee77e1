"""Convert multilabel scores to probabilities, and probabilities to predicted labels.

Scores, log-odds and label indicators all have shape (rows, labels).
"""

import numpy as np

from rosenblatt.core.models.probabilities import Calibration
from rosenblatt.core.runtime.jit import Array

_MAX_EXPONENT = 80
"""The exponential of this is still finite in float32."""
_MAX_NEWTON_STEPS = 20
_MAX_LOG_SCALE_STEP = 0.7
_MAX_OFFSET_STEP = 2
_LOSS_TOLERANCE = 0.5
_CANDIDATE_THRESHOLDS = np.arange(50, 0, -1) / 100
"""From 0.50 down to 0.01."""


def sigmoid(log_odds: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-log_odds, _MAX_EXPONENT)))


def fit_multilabel_calibration(
    scores: Array, indicators: Array, row_weights: Array, prior_scale: float, label_counts: Array
) -> Calibration:
    """Return the calibration that fits `indicators` best, by the Gauss-Newton method.

    The logarithm of a label's scale, and its offset, are each linear in the logarithm of its number of training rows:
    a rare label has had few updates, so its scores vary less. The four parameters have standard normal priors, under
    which the scale is about `prior_scale`.
    """
    scores = scores.astype(np.float32)
    row_weights = row_weights.astype(np.float32)
    log_counts = np.log1p(label_counts)
    design = np.array([np.ones(len(log_counts)), log_counts - np.average(log_counts, weights=label_counts + 1)])
    parameters = np.zeros((2, 2))  # Row 0 is for the logarithm of the scale, and row 1 for the offset.
    for _ in range(_MAX_NEWTON_STEPS):
        log_scales, offsets = (parameters @ design).astype(np.float32)
        scaled_scores = scores * (np.float32(prior_scale) * np.exp(log_scales))
        probabilities = sigmoid(scaled_scores + offsets)
        label_gradients, label_hessians = _compute_label_derivatives(
            scaled_scores, probabilities, indicators, row_weights
        )
        gradient = (label_gradients @ design.T + parameters).ravel()
        hessian = np.einsum("ijk,ak,bk->iajb", label_hessians, design, design).reshape(4, 4) + np.eye(4)
        step = np.linalg.solve(hessian, gradient).reshape(2, 2)
        log_scale_step, offset_step = abs(step @ design).max(axis=1)
        parameters -= step / max(1, log_scale_step / _MAX_LOG_SCALE_STEP, offset_step / _MAX_OFFSET_STEP)
        if gradient @ step.ravel() / 2 < _LOSS_TOLERANCE:
            break
    log_scales, offsets = parameters @ design
    return Calibration(prior_scale * np.exp(log_scales), offsets)


def _compute_label_derivatives(
    scaled_scores: Array, probabilities: Array, indicators: Array, row_weights: Array
) -> tuple[Array, Array]:
    """Return each label's gradient and Hessian for its log scale and offset, of shapes (2, labels), (2, 2, labels)."""
    residuals = probabilities - indicators
    gradients = np.array([row_weights @ (residuals * scaled_scores), row_weights @ residuals], float)
    variances = probabilities * (1 - probabilities)
    weighted_scores = variances * scaled_scores
    cross_curvatures = row_weights @ weighted_scores
    scale_curvatures = row_weights @ (weighted_scores * scaled_scores)
    return gradients, np.array(
        [[scale_curvatures, cross_curvatures], [cross_curvatures, row_weights @ variances]], float
    )


def predict_label_indicators(log_odds: Array, threshold: float, always_labelled: bool) -> Array:
    """Return which labels have a probability of at least `threshold`. `always_labelled` adds each row's top label."""
    indicators = sigmoid(log_odds) >= threshold
    indicators[np.arange(len(indicators)), log_odds.argmax(axis=1)] |= always_labelled
    return indicators


def find_micro_f1_threshold(log_odds: Array, indicators: Array, row_weights: Array, always_labelled: bool) -> float:
    """Return the probability threshold that maximises micro F1 against the true `indicators`.

    For calibrated probabilities the optimum is half of that F1, so no candidate exceeds 0.5.
    """
    min_threshold = float(_CANDIDATE_THRESHOLDS[-1])
    rows, labels = np.nonzero(predict_label_indicators(log_odds, min_threshold, always_labelled))
    is_always_predicted = always_labelled & (labels == log_odds.argmax(axis=1)[rows])
    probabilities = np.where(is_always_predicted, 1, sigmoid(log_odds[rows, labels]))
    first_threshold_indices = np.searchsorted(-_CANDIDATE_THRESHOLDS, -probabilities)
    threshold_count = len(_CANDIDATE_THRESHOLDS)

    def sum_at_each_threshold(weights: Array) -> Array:
        return np.cumsum(np.bincount(first_threshold_indices, weights, threshold_count + 1)[:threshold_count])

    predicted_positives = sum_at_each_threshold(row_weights[rows])
    true_positives = sum_at_each_threshold(row_weights[rows] * indicators[rows, labels])
    actual_positives = row_weights @ indicators.sum(axis=1)
    half_f1_scores = true_positives / np.maximum(predicted_positives + actual_positives, 1e-9)
    return float(_CANDIDATE_THRESHOLDS[np.argmax(half_f1_scores)])
