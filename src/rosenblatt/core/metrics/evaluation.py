"""A classifier's confusion matrix and metrics, accumulated batch by batch."""

import copy
import functools
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.core.data.dataset import Dataset, match_labels
from rosenblatt.core.metrics.calibration import build_calibration_table, compute_rate_error
from rosenblatt.core.metrics.precision_recall import compute_f1, compute_precision, compute_recall
from rosenblatt.core.metrics.probabilistic import ScoreRanking, compute_log_losses
from rosenblatt.core.metrics.score_store import ScoreStore
from rosenblatt.core.metrics.thresholds import (
    compute_one_vs_rest_scores,
    orient_scores,
    suggest_thresholds,
    to_log_odds,
)
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.kernel_model import move_to_device
from rosenblatt.core.models.linear import SupportsLinearWeights
from rosenblatt.core.models.probabilities import (
    apply_decision_threshold,
    compute_log_probabilities,
    compute_probabilities,
)
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.chunked import ChunkedSource, InMemoryChunks
from rosenblatt.core.training.data_source import DataSource
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.formatting import format_list

_PROGRESS_CHUNK_ROWS = 4096

_MIN_PROBABILITIES = (0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The abstention table has one entry for each of these minimum probabilities of the predicted class."""


def compute_per_class_metrics(
    classes: Array,
    true_positives: Array,
    predicted_positives: Array,
    actual_positives: Array,
    row_counts: Array | None = None,
) -> list[dict[str, Any]]:
    """Return each class's precision, recall, F1 and row count. A ratio whose denominator is 0 is 0.

    Each array has shape (classes,). If the positives are sums of weights, `row_counts` gives the number of rows.
    """
    if row_counts is None:
        row_counts = actual_positives
    columns = {
        "class": classes,
        "precision": compute_precision(true_positives, predicted_positives),
        "recall": compute_recall(true_positives, actual_positives),
        "f1": compute_f1(true_positives, predicted_positives + actual_positives),
        "rows": row_counts,
    }
    return [{name: column.item(index) for name, column in columns.items()} for index in range(len(true_positives))]


class ConfusionMatrix:
    """Counts of rows by true and predicted class. A row whose label is not among the classes is misclassified.

    Row weights are scaled to a mean of 1, so that the weighted counts add up to the number of rows.
    """

    def __init__(self, classes: Array) -> None:
        self.classes = classes
        self.unseen_label_counts = Counter[Any]()
        self.is_weighted = False
        """Whether the user's row weights were applied."""
        # The last row of each array is for the labels that are not among the classes.
        self._weight_sums = np.zeros((len(classes) + 1, len(classes)))
        self._row_counts = np.zeros(len(classes) + 1, np.int64)
        self._squared_weight_sum = 0.0

    @classmethod
    def from_source(
        cls, result: TrainingResult, source: DataSource, on_progress: Callable[[float], None] | None = None
    ) -> ConfusionMatrix:
        """Return the confusion matrix of the model on `source`. `on_progress` receives the fraction of rows done."""
        confusion = cls(source.classes)
        model = move_to_device(result.model, result.config.device)
        dataset = source.in_memory_dataset
        if dataset and not isinstance(model, SupportsLinearWeights):
            # Voted and kernel models can be slow, so they report progress after each chunk.
            chunk_count = math.ceil(len(dataset.labels) / _PROGRESS_CHUNK_ROWS)
            source = ChunkedSource(InMemoryChunks(dataset, chunk_count), source.classes)
        for counts in source.map_chunks(partial(_count_predictions, model, result.threshold, result.positive_index)):
            confusion._weight_sums.flat[counts.cell_indices] += counts.weight_sums
            confusion._row_counts[:-1] += counts.row_counts
            confusion.is_weighted |= counts.is_weighted
            if on_progress:
                on_progress(min(1, confusion.row_count / source.active_row_count))
        return confusion

    def add_predictions(self, y: Array, predicted_labels: Array, weights: Array) -> None:
        """Count one batch. `y` holds label values, and `predicted_labels` holds indices into `classes`."""
        class_count = len(self.classes)
        labels, is_known = match_labels(y, self.classes)
        self.unseen_label_counts.update(y[~is_known].tolist())
        labels = np.where(is_known, labels, class_count)
        np.add.at(self._weight_sums.reshape(-1), labels * class_count + predicted_labels, weights)
        self._row_counts += np.bincount(labels, minlength=class_count + 1)
        self._squared_weight_sum += float(weights @ weights)

    @property
    def total_weight(self) -> float:
        return float(self._weight_sums.sum())

    @property
    def known_label_weight(self) -> float:
        """The total weight of the rows whose label is one of the classes."""
        return float(self._weight_sums[:-1].sum())

    @property
    def counts(self) -> Array:
        """The counts, of shape (true classes, predicted classes). They are integers unless row weights are unequal."""
        counts = self._weight_sums[:-1] * (self.row_count / self.total_weight)
        rounded_counts = np.rint(counts)
        if np.allclose(counts, rounded_counts, rtol=0, atol=1e-6):
            return rounded_counts.astype(np.int64)
        return counts

    @property
    def row_count(self) -> int:
        return int(self._row_counts.sum())

    @property
    def accuracy(self) -> float:
        return float(self._weight_sums[:-1].trace() / self.total_weight)

    @property
    def baseline_accuracy(self) -> float:
        """The accuracy of always predicting the most frequent class."""
        return float(self._weight_sums[:-1].sum(axis=1).max() / self.total_weight)

    def compute_class_metrics(self) -> list[dict[str, Any]]:
        """Return each class's precision, recall, F1 and row count."""
        return compute_per_class_metrics(
            self.classes,
            true_positives=self._weight_sums[:-1].diagonal(),
            predicted_positives=self._weight_sums.sum(axis=0),
            actual_positives=self._weight_sums[:-1].sum(axis=1),
            row_counts=self._row_counts[:-1],
        )

    def find_top_confusions(self, count: int = 10) -> list[tuple[Any, Any, float]]:
        """Return (true class, predicted class, row count) for the `count` largest nonzero off-diagonal cells."""
        error_counts = self.counts * ~np.eye(len(self.classes), dtype=bool)
        count = min(count, int(np.count_nonzero(error_counts)))
        flat_indices = np.argsort(-error_counts, axis=None, kind="stable")[:count]
        true_labels, predicted_labels = np.unravel_index(flat_indices, error_counts.shape)
        true_classes = self.classes[true_labels].tolist()
        predicted_classes = self.classes[predicted_labels].tolist()
        row_counts = error_counts[true_labels, predicted_labels].tolist()
        return list(zip(true_classes, predicted_classes, row_counts, strict=True))

    def describe_unseen_labels(self) -> str:
        """Return the end of a sentence that lists the unseen labels with their counts, and the model's classes."""
        labels = format_list([f"{label!r} ({count:,})" for label, count in self.unseen_label_counts.most_common()])
        classes = format_list(list(map(repr, self.classes.tolist())))
        return f"labels that the model never saw: {labels}. Its classes are {classes}"


class ClassificationEvaluation(ConfusionMatrix):
    """A confusion matrix, plus the ranking metrics of the scores and the log loss of the probabilities."""

    def __init__(
        self, result: TrainingResult, threshold: float | None = None, uses_micro_average: bool = False
    ) -> None:
        """Start an empty evaluation. With `uses_micro_average`, multiclass scores are ranked as (row, class) pairs."""
        super().__init__(result.classes)
        self._result = result
        self._threshold = threshold
        self._pools_classes = uses_micro_average
        self._loss_sum = 0.0
        self._squared_loss_sum = 0.0
        self._ranked_scores = ScoreStore()
        self._confidences = ScoreStore()
        """Among more than two classes, the predicted class's log-odds, and whether it is correct."""
        self._unweighted: ClassificationEvaluation | None = None
        """The same rows with a weight of 1 each, once a batch has had weights."""
        self._abstention_weights = np.zeros((2, len(_MIN_PROBABILITIES)))
        """For each minimum probability, the weight of the predictions that reach it, and of the correct ones."""

        self._rejected_unseen_counts = np.zeros(len(_MIN_PROBABILITIES), np.int64)
        """For each minimum probability, the number of rows of unknown classes whose prediction is below it."""

    def add_scores(self, y: Array, scores: Array, weights: Array | None = None) -> None:
        """Accumulate one batch. `y` holds label values, and `scores` has shape (rows, outputs)."""
        result = self._result
        if weights is not None and self._unweighted is None:
            self._unweighted = copy.deepcopy(self, {id(result): result})
        if self._unweighted:
            is_active = np.ones(len(y), bool) if weights is None else weights > 0
            self._unweighted.add_scores(y[is_active], scores[is_active])
        if weights is None:
            weights = np.ones(len(y))
        labels, is_known = match_labels(y, result.classes)
        predicted_labels = apply_decision_threshold(scores, self._threshold, result.positive_index)
        self.add_predictions(y, predicted_labels, weights)
        if result.has_probabilities:
            confidences = compute_probabilities(scores)[np.arange(len(y)), predicted_labels]
            is_retained = confidences >= np.array(_MIN_PROBABILITIES)[:, None]
            is_correct = is_known & (labels == predicted_labels)
            self._abstention_weights += np.array([weights, weights * is_correct]) @ is_retained.T
            self._rejected_unseen_counts += (~is_retained[:, ~is_known]).sum(axis=1)

        is_scorable = is_known & (weights > 0)
        labels = labels[is_scorable]
        scores = scores[is_scorable]
        weights = weights[is_scorable]
        if result.has_probabilities:
            losses = compute_log_losses(scores, labels)
            self._loss_sum += float(weights @ losses)
            self._squared_loss_sum += float(weights @ losses**2)
        self._store_ranking_batch(labels, scores, weights)

    def _store_ranking_batch(self, labels: Array, scores: Array, weights: Array) -> None:
        result = self._result
        class_count = len(result.classes)
        if class_count == 2:
            is_positive = labels == result.positive_index
            self._ranked_scores.add_scores(orient_scores(result, scores), is_positive, weights)
            return
        if self._pools_classes:
            pooled_scores = compute_one_vs_rest_scores(result, scores).ravel()
            is_positive = (labels[:, None] == np.arange(class_count)).ravel()
            self._ranked_scores.add_scores(pooled_scores, is_positive, weights.repeat(class_count))
        if result.has_probabilities:
            log_probabilities = compute_log_probabilities(scores).max(axis=1, initial=-np.inf)
            self._confidences.add_scores(to_log_odds(log_probabilities), scores.argmax(axis=1) == labels, weights)

    @property
    def unweighted(self) -> ClassificationEvaluation:
        """The evaluation in which each row of nonzero weight counts once, so that every count is one of real rows."""
        return self._unweighted or self

    @property
    def threshold(self) -> float | None:
        return self._threshold

    @functools.cached_property
    def ranking(self) -> ScoreRanking | None:
        """The ranking of the scores, or None unless there are both positive and negative rows."""
        ranking = self._ranked_scores.build_ranking()
        if ranking is None or not ranking.has_both_classes:
            return None
        ranking.scale_counts(self.row_count / self.total_weight)
        return ranking

    @property
    def _effective_row_count(self) -> float:
        """Kish's effective sample size."""
        return self.total_weight**2 / self._squared_weight_sum

    def _rank_probabilities(self) -> ScoreRanking | None:
        return (self._ranked_scores if len(self.classes) == 2 else self._confidences).build_ranking()

    def compute_calibration(self) -> list[dict[str, Any]]:
        """Return the predicted and observed rates of the positive class or, among more classes, of being correct."""
        ranking = self._rank_probabilities()
        row_ranking = ranking if self.unweighted is self else self.unweighted._rank_probabilities()
        if ranking is None or row_ranking is None:
            return []
        design_effect = self.unweighted.row_count / self._effective_row_count
        return build_calibration_table(ranking, row_ranking, design_effect)

    def compute_segment_metrics(self) -> dict[str, Any]:
        """Return the row count and the metrics. With two classes, they include rates of the positive class."""
        metrics: dict[str, Any] = {"rows": self.row_count}
        if not self.known_label_weight:
            return metrics
        metrics |= self.compute_metrics()
        if len(self.classes) > 2:
            return metrics
        positive_index = self._result.positive_index
        rates = {
            "observed": self._weight_sums[positive_index].sum() / self.known_label_weight,
            "flagged": self._weight_sums[:, positive_index].sum() / self.total_weight,
        }
        for name, rate in rates.items():
            metrics[name] = float(rate)
            metrics[f"{name}_spread"] = float(compute_rate_error(rate, self._effective_row_count))
        if self._result.has_probabilities and (ranking := self._rank_probabilities()):
            probabilities = compute_probabilities(ranking.thresholds[:, None])[:, 1]
            weights = np.diff(ranking.predicted_positives, prepend=0)
            metrics["predicted"] = float(np.average(probabilities, weights=weights))
        return metrics

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics by name. Each `*_spread` is a standard error, which assumes independent rows."""
        accuracy = self.accuracy
        effective_row_count = self._effective_row_count
        metrics = {"accuracy": accuracy, "accuracy_spread": float(compute_rate_error(accuracy, effective_row_count))}

        ranking = self.ranking
        if ranking and len(self.classes) == 2:
            design_effect = self.row_count / effective_row_count
            metrics["auc"] = ranking.compute_auc()
            metrics["auc_spread"] = ranking.compute_auc_standard_error() * math.sqrt(design_effect)
            metrics["average_precision"] = ranking.compute_average_precision()

        if self._result.has_probabilities:
            known_weight = self.known_label_weight
            log_loss = self._loss_sum / known_weight
            variance = max(0, self._squared_loss_sum / known_weight - log_loss**2)
            effective_known_count = effective_row_count * known_weight / self.total_weight
            metrics["log_loss"] = log_loss
            metrics["log_loss_spread"] = math.sqrt(variance / effective_known_count)
        return metrics

    def to_dict(self) -> dict[str, Any]:
        """Return the whole evaluation, under the documented JSON keys."""
        is_binary = len(self.classes) == 2
        report: dict[str, Any] = {"rows": self.row_count, "weighted": self.is_weighted, **self.compute_metrics()}
        report["baseline"] = self.baseline_accuracy
        report["classes"] = self.classes
        if is_binary:
            report["positive"] = self.classes.item(self._result.positive_index)
            report["threshold"] = self._threshold
        if self._result.has_probabilities:
            if is_binary and self.ranking:
                report["thresholds"] = suggest_thresholds(self.ranking, self._threshold)
            report["abstention"] = self._build_abstention_table()
            report["calibration"] = self.compute_calibration()
        report["by_class"] = self.compute_class_metrics()
        report["confusion"] = self.counts
        report["unseen"] = [{"label": label, "rows": count} for label, count in self.unseen_label_counts.items()]
        return report

    def _build_abstention_table(self) -> list[dict[str, Any]]:
        """Return, for each minimum probability, the number and the accuracy of the predictions that reach it."""
        counts = self._abstention_weights * (self.row_count / self.total_weight)
        return [
            {
                "min_probability": min_probability,
                "kept": round(retained_count),
                "right": round(correct_count),
                "accuracy": correct_count / retained_count if retained_count else None,
                "unseen_rejected": rejected_count,
            }
            for min_probability, retained_count, correct_count, rejected_count in zip(
                _MIN_PROBABILITIES, *counts.tolist(), self._rejected_unseen_counts.tolist(), strict=True
            )
        ]


class _ChunkCounts(NamedTuple):
    """One chunk's contribution to a confusion matrix."""

    cell_indices: Array
    """The flat indices of the nonzero cells of the confusion matrix."""
    weight_sums: Array
    """The value of each of those cells."""
    row_counts: Array
    """The number of rows of each true class."""
    is_weighted: bool


def _count_predictions(
    model: Model, threshold: float | None, positive_index: int, chunk: Dataset, offset: int
) -> _ChunkCounts:
    class_count = len(chunk.classes)
    if threshold is None:
        predicted_labels = model.predict_labels(chunk.X, class_count)
    else:
        predicted_labels = apply_decision_threshold(model.compute_scores(chunk.X), threshold, positive_index)
    is_weighted = len(chunk.weights) > 0
    weight_sums = np.bincount(chunk.labels * class_count + predicted_labels, chunk.weights if is_weighted else None)
    cell_indices = np.flatnonzero(weight_sums)
    row_counts = np.bincount(chunk.labels, minlength=class_count)
    return _ChunkCounts(cell_indices, weight_sums[cell_indices], row_counts, is_weighted)
