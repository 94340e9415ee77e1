"""Ranking metrics of scores, losses of probabilities, and their standard errors.

`log_odds` always has shape (rows, outputs), and `labels` holds class indices.
"""

import math

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.models.probabilities import (
    apply_decision_threshold,
    compute_log_probabilities,
    compute_probabilities,
)
from rosenblatt.core.runtime.jit import Array

_MAX_LOG_LOSS = -math.log(np.finfo(float).eps)


class ScoreRanking:
    """The weighted counts of rows at or above each distinct score, in descending order of score."""

    def __init__(self, scores: Array, is_positive: Array, weights: Array | None = None) -> None:
        if weights is None or not len(weights):
            weights = np.ones(len(scores))
        order = np.argsort(-scores)
        self._order = order
        scores = scores[order]
        weights = weights[order]
        last_tie_indices = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
        self._last_tie_indices = last_tie_indices
        self.thresholds = scores[last_tie_indices]
        self.true_positives = np.cumsum(weights * is_positive[order])[last_tie_indices]
        self.predicted_positives = np.cumsum(weights)[last_tie_indices]
        self.false_positives = self.predicted_positives - self.true_positives

    def find_threshold_indices(self) -> Array:
        """Return the index of each row's score in `thresholds`."""
        tie_counts = self._last_tie_indices + 1
        tie_counts[1:] -= self._last_tie_indices[:-1] + 1
        threshold_indices = np.empty(len(self._order), np.intp)
        threshold_indices[self._order] = np.repeat(np.arange(len(tie_counts)), tie_counts)
        return threshold_indices

    def scale_counts(self, factor: float) -> None:
        """Multiply every row's weight by `factor`."""
        self.true_positives = factor * self.true_positives
        self.false_positives = factor * self.false_positives
        self.predicted_positives = factor * self.predicted_positives

    @property
    def has_both_classes(self) -> bool:
        return bool(0 < self.true_positives[-1] < self.predicted_positives[-1])

    @property
    def recalls(self) -> Array:
        return self.true_positives / self.true_positives[-1]

    @property
    def precisions(self) -> Array:
        return self.true_positives / self.predicted_positives

    def _compute_roc_curve(self) -> tuple[Array, Array]:
        """Return the false positive rates and the true positive rates, starting from the origin."""
        return np.append(0, self.false_positives / self.false_positives[-1]), np.append(0, self.recalls)

    def compute_auc(self) -> float:
        """Return the probability that a positive row scores above a negative one. A tie counts as one half."""
        false_positive_rates, true_positive_rates = self._compute_roc_curve()
        return float(np.trapezoid(true_positive_rates, false_positive_rates))

    def compute_auc_standard_error(self) -> float:
        """Return DeLong's standard error of the AUC, which assumes that the counts are of independent rows."""
        counts = np.diff([self.false_positives, self.true_positives], prepend=0)
        variance = np.sum(counts * self.compute_auc_influences() ** 2)
        minority_count = counts.sum(axis=1).min()
        return math.hypot(variance**0.5, 0.5 / minority_count)

    def compute_auc_influences(self) -> Array:
        """Return the change in the AUC from one more row at each threshold.

        The shape is (2, thresholds): first for a negative row, then for a positive one.
        """
        false_positive_rates, true_positive_rates = self._compute_roc_curve()
        positives_above = (true_positive_rates[1:] + true_positive_rates[:-1]) / 2
        negatives_below = 1 - (false_positive_rates[1:] + false_positive_rates[:-1]) / 2
        class_totals = np.array([self.false_positives[-1], self.true_positives[-1]])
        return (np.array([positives_above, negatives_below]) - self.compute_auc()) / class_totals[:, None]

    def compute_average_precision(self) -> float:
        return float(np.diff(self.recalls, prepend=0) @ self.precisions)


def compute_log_losses(log_odds: Array, labels: Array) -> Array:
    """Return each row's log loss.

    As in scikit-learn, probabilities are clipped to machine epsilon, so that one row cannot dominate the mean.
    """
    losses = -compute_log_probabilities(log_odds)[np.arange(len(labels)), labels]
    return np.minimum(losses, _MAX_LOG_LOSS)


def compute_brier_scores(log_odds: Array, labels: Array) -> Array:
    """Return each row's Brier score: the squared error of its probabilities."""
    errors = compute_probabilities(log_odds)
    errors[np.arange(len(errors)), labels] -= 1
    return np.einsum("ij,ij->i", errors, errors)


def compute_macro_auc(log_odds: Array, dataset: Dataset) -> float:
    """Return the mean of the classes' one-vs-rest AUCs, or 0.5 if no class has both positive and negative rows."""
    if dataset.output_count == 1:
        scores_by_label = {1: log_odds[:, 0]}
    else:
        scores_by_label = dict(enumerate(compute_log_probabilities(log_odds).T))
    aucs = []
    for label, scores in scores_by_label.items():
        ranking = ScoreRanking(scores, dataset.labels == label, dataset.weights)
        if ranking.has_both_classes:
            aucs.append(ranking.compute_auc())
    if not aucs:
        return 0.5
    return float(np.mean(aucs))


def compute_standard_error(values: Array, weights: Array, cluster_ids: Array | None) -> float:
    """Return the standard error of the weighted mean of `values`. Rows that share a cluster id may be correlated."""
    fractions = weights / weights.sum()
    influences = (values - values @ fractions) * fractions
    return _combine_influences(influences, weights > 0, cluster_ids)


def _combine_influences(influences: Array, is_informative: Array, cluster_ids: Array | None) -> float:
    """Return a metric's cluster-robust standard error, given each row's influence on the metric.

    Even a perfect metric has a standard error of 0.5 divided by the number of clusters with an informative row.
    """
    if cluster_ids is not None:
        _, cluster_indices = np.unique(cluster_ids, return_inverse=True)
        influences = np.bincount(cluster_indices, influences)
        is_informative = np.bincount(cluster_indices, is_informative) > 0
    return math.hypot(np.linalg.norm(influences), 0.5 / np.count_nonzero(is_informative))


def compute_log_odds_metrics(
    log_odds: Array,
    dataset: Dataset,
    cluster_ids: Array | None,
    threshold: float | None = None,
    positive_index: int = 1,
) -> dict[str, float]:
    """Return the accuracy, log loss and AUC with their standard errors, and the baselines from the class priors."""
    labels = dataset.labels
    weights = dataset.get_row_weights()
    class_totals = dataset.sum_weights_by_class()
    priors = class_totals / class_totals.sum()
    nonzero_priors = priors[priors > 0]
    metrics = {"baseline": priors.max(), "baseline_log_loss": -nonzero_priors @ np.log(nonzero_priors)}

    row_metrics = {
        "accuracy": apply_decision_threshold(log_odds, threshold, positive_index) == labels,
        "log_loss": compute_log_losses(log_odds, labels),
    }
    for name, values in row_metrics.items():
        metrics[name] = (values * weights).sum() / weights.sum()
        metrics[f"{name}_spread"] = compute_standard_error(values, weights, cluster_ids)

    if dataset.output_count == 1 and priors.all():
        ranking = ScoreRanking(log_odds[:, 0], labels, weights)
        influences = ranking.compute_auc_influences()[labels, ranking.find_threshold_indices()]
        is_minority = labels == dataset.count_rows_by_class().argmin()
        metrics["auc"] = ranking.compute_auc()
        metrics["auc_spread"] = _combine_influences(weights * influences, is_minority, cluster_ids)
    return {name: float(value) for name, value in metrics.items()}
