"""Scores of the positive class, and decision thresholds on its probability."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.core.metrics.precision_recall import compute_precision, compute_recall
from rosenblatt.core.metrics.probabilistic import ScoreRanking
from rosenblatt.core.models.probabilities import check_threshold, compute_log_probabilities, compute_probabilities
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError

NO_PROBABILITIES_MESSAGE = (
    "`threshold=` needs probabilities, which the classic perceptron does not provide. "
    "Train without the classic perceptron's options."
)

_MIN_PREDICTED_POSITIVES = 20
"""A precision or recall from fewer predicted positives than this is mostly noise."""

_TARGET_LEVELS = (0.5, 0.8, 0.95)
"""The recalls, and the precisions, for which a threshold is suggested."""

DEFAULT_THRESHOLD = 0.5
_MAX_LOG_PROBABILITY = -1e-16
_MIN_THRESHOLD_DIGITS = 2
_MAX_THRESHOLD_DIGITS = 16


def orient_scores(result: TrainingResult, scores: Array) -> Array:
    """Return one score per row: that of the positive class or, for a multiclass model, of the predicted class."""
    if len(result.classes) == 2 and result.positive_index == 0:
        return 0.0 - scores[:, 0]  # Unlike negation, subtraction never gives -0.0.
    return scores.max(axis=1)


def compute_one_vs_rest_scores(result: TrainingResult, scores: Array) -> Array:
    """Return each class's score relative to the other classes. For a calibrated model, that is its log-odds."""
    if not result.has_probabilities:
        return scores - np.sort(scores)[:, -2:].mean(axis=1, keepdims=True)
    return to_log_odds(compute_log_probabilities(scores))


def to_log_odds(log_probabilities: Array) -> Array:
    log_probabilities = np.minimum(log_probabilities, _MAX_LOG_PROBABILITY)
    return log_probabilities - np.log(-np.expm1(log_probabilities))


def resolve_threshold(result: TrainingResult, threshold: float | None) -> float | None:
    """Validate and return `threshold`, or return the model's stored threshold if it is None."""
    check_threshold(threshold, len(result.classes))
    if threshold is None:
        return result.threshold
    if not result.has_probabilities:
        raise InputError(NO_PROBABILITIES_MESSAGE)
    return threshold


def suggest_thresholds(ranking: ScoreRanking, current_threshold: float | None) -> list[dict[str, Any]]:
    """Return the metrics at the current threshold, and at the thresholds that reach each of `_TARGET_LEVELS`.

    For a recall, that is the highest such threshold, and for a precision the lowest.
    """
    curve = ThresholdCurve(ranking)
    if current_threshold is None:
        current_threshold = DEFAULT_THRESHOLD
    suggestions = [curve.describe_threshold(current_threshold, "as now")]
    has_enough_rows = ranking.predicted_positives >= _MIN_PREDICTED_POSITIVES
    for metric_name, values in (("recall", ranking.recalls), ("precision", ranking.precisions)):
        for level in _TARGET_LEVELS:
            eligible_indices = np.flatnonzero((values >= level) & has_enough_rows)
            if not len(eligible_indices):
                continue
            index = eligible_indices[0] if metric_name == "recall" else eligible_indices[-1]
            suggestions.append(curve.describe_threshold(curve.find_threshold(index + 1), f"{metric_name} {level:.0%}"))
    return suggestions


class ErrorCosts(NamedTuple):
    false_positive: float
    false_negative: float

    @classmethod
    def parse(cls, costs: Any) -> ErrorCosts:
        """Return the validated costs from two numbers, or from a string such as "1,5"."""
        with suppress(TypeError, ValueError):
            parsed = cls(*map(float, costs.split(",") if isinstance(costs, str) else costs))
            if all(0 < cost < math.inf for cost in parsed):
                return parsed
        raise InputError(
            f"`costs=` must be two numbers above 0, for a false positive and a false negative; got {costs!r}."
        )


class ThresholdCurve:
    """The effect of every threshold on rows whose scores are the positive class's log-odds."""

    def __init__(self, ranking: ScoreRanking) -> None:
        self._ranking = ranking
        self._probabilities = compute_probabilities(ranking.thresholds[:, None])[:, 1]

    def find_threshold(self, score_count: int) -> float:
        """Return a threshold with few digits that selects the `score_count` highest distinct scores."""
        probabilities = self._probabilities
        lower_bound = probabilities[score_count] if score_count < len(probabilities) else -1
        return _find_shortest_decimal(lower_bound, probabilities[score_count - 1] if score_count else 1.0)

    def find_capacity_threshold(self, fraction: float) -> float:
        """Return the threshold that selects as many rows as possible, up to this fraction of them."""
        row_counts = self._ranking.predicted_positives
        return self.find_threshold(int(np.searchsorted(row_counts, fraction * row_counts[-1] * (1 + 1e-12), "right")))

    def find_least_cost_threshold(self, costs: ErrorCosts) -> float:
        return self.find_threshold(int(self._compute_mean_costs(costs).argmin()))

    def compute_mean_cost(self, threshold: float, costs: ErrorCosts) -> float:
        return float(self._compute_mean_costs(costs)[self._count_selected_scores(threshold)])

    def _compute_mean_costs(self, costs: ErrorCosts) -> Array:
        """Return the cost per row of selecting each number of distinct scores, from 0."""
        ranking = self._ranking
        false_negatives = ranking.true_positives[-1] - np.append(0, ranking.true_positives)
        total_costs = (
            costs.false_positive * np.append(0, ranking.false_positives) + costs.false_negative * false_negatives
        )
        return total_costs / ranking.predicted_positives[-1]

    def _count_selected_scores(self, threshold: float) -> int:
        return len(self._probabilities) - int(np.searchsorted(self._probabilities[::-1], threshold))

    def describe_threshold(self, threshold: float, target: str = "") -> dict[str, Any]:
        """Return the metrics and counts at `threshold`, under the documented JSON keys."""
        return _describe_threshold(self._ranking, self._count_selected_scores(threshold), target, threshold)


def _describe_threshold(ranking: ScoreRanking, score_count: int, target: str, threshold: float) -> dict[str, Any]:
    """Return the metrics of predicting the positive class for the `score_count` highest distinct scores."""
    predicted_positives = 0.0
    true_positives = 0.0
    if score_count:
        predicted_positives = float(ranking.predicted_positives[score_count - 1])
        true_positives = float(ranking.true_positives[score_count - 1])
    row_count = float(ranking.predicted_positives[-1])
    actual_positives = float(ranking.true_positives[-1])
    return {
        "aim": target,
        "threshold": threshold,
        "recall": float(compute_recall(true_positives, actual_positives)),
        "precision": float(compute_precision(true_positives, predicted_positives)),
        "flagged": predicted_positives / row_count,
        "caught": round(true_positives),
        "wrong": round(predicted_positives - true_positives),
        "missed": round(actual_positives) - round(true_positives),
    }


def _find_shortest_decimal(lower_bound: float, upper_bound: float) -> float:
    """Return a number in (lower_bound, upper_bound] with few digits, which selects the same rows when typed in."""
    for digit_count in range(_MIN_THRESHOLD_DIGITS, _MAX_THRESHOLD_DIGITS + 1):
        truncated = math.floor(upper_bound * 10**digit_count) / 10**digit_count
        if lower_bound < truncated <= upper_bound:
            return truncated
    return float(upper_bound)
