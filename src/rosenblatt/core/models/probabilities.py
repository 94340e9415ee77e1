"""The calibration that maps scores to log-odds, and the class probabilities of log-odds."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from rosenblatt.core.models.base import scores_to_labels
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

_OPPOSITE_CLASS_SIGNS = np.array([1.0, -1.0])
"""Multiplying a binary score by these gives the log-odds against class 0 and against class 1."""
_MAX_EXPONENT = 700
"""The exponential of this is still finite in float64."""


@dataclass(slots=True)
class Calibration:
    """A scale and an offset for each output. The map is affine, so a calibrated linear model is still linear."""

    scales: Array
    offsets: Array

    def transform_scores(self, scores: Array) -> Array:
        return self.scales * scores + self.offsets


def check_threshold(threshold: object, class_count: int) -> None:
    """Raise InputError unless `threshold` is None, or is a probability and there are two classes."""
    if threshold is None:
        return
    if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise InputError(f"`threshold=` must be a probability from 0 to 1; got {threshold!r}.")
    if class_count != 2:
        raise InputError(f"`threshold=` requires two classes; got {class_count:,}.")


def apply_decision_threshold(scores: Array, threshold: float | None, positive_index: int) -> Array:
    """Return each row's class index: `positive_index` if its probability is at least `threshold`.

    If `threshold` is None, return the most probable class.
    """
    if threshold is None:
        return scores_to_labels(scores)
    check_threshold(threshold, max(2, scores.shape[1]))
    is_positive = compute_probabilities(scores)[:, positive_index] >= threshold
    return np.where(is_positive, positive_index, 1 - positive_index)


def compute_log_probabilities(log_odds: Array) -> Array:
    """Return the log-sigmoid of one output or the log-softmax of several, with shape (rows, classes)."""
    if log_odds.shape[1] == 1:
        # log σ(±z) = min(±z, 0) - log(1 + exp(-|z|)), so both classes share the second term.
        shared_term = np.log1p(np.exp(-abs(log_odds[:, 0])))
        linear_terms = np.empty((2, len(log_odds)))
        np.minimum(-log_odds[:, 0], 0, out=linear_terms[0])
        np.minimum(log_odds[:, 0], 0, out=linear_terms[1])
        return (linear_terms - shared_term).T
    shifted = log_odds - log_odds.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def compute_probabilities(log_odds: Array) -> Array:
    """Return the probabilities, with shape (rows, classes).

    Their argmax always equals `scores_to_labels(log_odds)`: a tie caused by rounding is broken by one ulp.
    """
    if log_odds.shape[1] == 1:
        # Computing both classes as 1 / (1 + odds against) keeps small probabilities accurate.
        probabilities = 1 / (1 + np.exp(np.minimum(log_odds * _OPPOSITE_CLASS_SIGNS, _MAX_EXPONENT)))
        if not (probabilities[:, 0] == probabilities[:, 1]).any():
            return probabilities
    else:
        probabilities = np.exp(compute_log_probabilities(log_odds))
    labels = scores_to_labels(log_odds)
    tied_rows = np.flatnonzero(probabilities.argmax(axis=1) != labels)
    probabilities[tied_rows, labels[tied_rows]] = np.nextafter(probabilities[tied_rows].max(axis=1), 1)
    return probabilities
