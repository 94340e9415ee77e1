"""Metrics of multilabel classification."""

import math

import numpy as np

from rosenblatt.core.metrics.precision_recall import compute_f1
from rosenblatt.core.runtime.jit import Array


class MultilabelCounts:
    """The weighted counts of actual, predicted and true positives for each label, accumulated batch by batch."""

    def __init__(self, label_count: int) -> None:
        self.actual_positives = np.zeros(label_count)
        self.predicted_positives = np.zeros(label_count)
        self.true_positives = np.zeros(label_count)
        self.total_weight = 0.0
        self.squared_weight_sum = 0.0
        self.top_1_hit_weight = 0.0
        """The weight of the rows whose highest-scoring label is correct."""
        self.exact_match_weight = 0.0
        """The weight of the rows whose predicted label set equals the true one."""

    def add_predictions(self, y_true: Array, y_predicted: Array, scores: Array, weights: Array) -> None:
        """Count one batch. `y_true` and `y_predicted` are boolean, and like `scores` have shape (rows, labels)."""
        self.actual_positives += _sum_weights_by_label(y_true, weights, len(self.actual_positives))
        self.predicted_positives += _sum_weights_by_label(y_predicted, weights, len(self.predicted_positives))
        self.true_positives += _sum_weights_by_label(y_true & y_predicted, weights, len(self.true_positives))
        self.total_weight += weights.sum()
        self.squared_weight_sum += weights @ weights
        self.top_1_hit_weight += weights @ y_true[np.arange(len(y_true)), scores.argmax(axis=1)]
        self.exact_match_weight += weights @ (y_true == y_predicted).all(axis=1)

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics by name. The accuracy is the fraction of rows whose label set is predicted exactly."""
        precision_at_1 = self.top_1_hit_weight / self.total_weight
        effective_row_count = self.total_weight**2 / self.squared_weight_sum  # Kish's effective sample size.
        binomial_error = (precision_at_1 * abs(1 - precision_at_1) / effective_row_count) ** 0.5

        positive_totals = self.actual_positives + self.predicted_positives
        occurs = positive_totals > 0
        f1_scores = compute_f1(self.true_positives[occurs], positive_totals[occurs])
        return {
            "precision_at_1": float(precision_at_1),
            "precision_at_1_spread": math.hypot(binomial_error, 0.5 / effective_row_count),
            "micro_f1": float(compute_f1(self.true_positives.sum(), positive_totals.sum())),
            "macro_f1": float(f1_scores.sum() / max(1, len(f1_scores))),
            "accuracy": float(self.exact_match_weight / self.total_weight),
        }


def _sum_weights_by_label(indicators: Array, weights: Array, label_count: int) -> Array:
    """Return, for each label, the total weight of the rows in which its indicator is true."""
    row_indices, label_indices = np.nonzero(indicators)
    return np.bincount(label_indices, weights[row_indices], label_count)
