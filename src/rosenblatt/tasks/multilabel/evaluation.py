"""Evaluate a multilabel model on labelled files."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rosenblatt.core.metrics.evaluation import compute_per_class_metrics
from rosenblatt.core.metrics.multilabel import MultilabelCounts
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.preprocessing.table.multilabel import build_indicator_matrix, read_label_set
from rosenblatt.tasks.multilabel.prediction import get_label_separators, resolve_label_threshold
from rosenblatt.tasks.requests import EvaluationRequest
from rosenblatt.tasks.rows.batches import compute_batch_scores, get_stored_schema, read_batches
from rosenblatt.tasks.rows.segments import Segments

RAW_CELL_CLASSES = np.array([""], object)
"""No label cell matches this class, so reading with it leaves every cell as it was written."""


class MultilabelEvaluation:
    """Multilabel metrics, accumulated batch by batch.

    All the labels that the model lacks count as one extra label, the last, which it never predicts.
    """

    def __init__(self, labels: Array) -> None:
        self.labels = labels
        self.counts = MultilabelCounts(len(labels) + 1)
        self.unseen_label_counts = Counter[str]()
        self.label_row_counts = np.zeros(len(labels), int)
        """The unweighted number of rows that have each label."""
        self.row_count = 0
        self.is_weighted = False
        self.segments: Segments[MultilabelEvaluation] | None = None

    def add_batch(self, label_sets: list[list[str]], predicted: Array, scores: Array, weights: Array | None) -> None:
        """Count the true `label_sets` against the 0/1 matrix `predicted`. It and `scores` are (rows, labels)."""
        known_indicators, unseen_label_sets = build_indicator_matrix(label_sets, self.labels)
        for unseen_labels in unseen_label_sets:
            self.unseen_label_counts.update(unseen_labels)
        has_unseen_label = [bool(unseen_labels) for unseen_labels in unseen_label_sets]
        is_actual = np.column_stack([known_indicators.toarray() > 0, has_unseen_label])
        is_predicted = np.pad(predicted > 0, [(0, 0), (0, 1)])

        if weights is None:
            weights = np.ones(len(scores))
        else:
            self.is_weighted = True
        self.counts.add_predictions(is_actual, is_predicted, scores, weights)
        self.label_row_counts += is_actual[:, :-1].sum(axis=0)
        self.row_count += len(scores)

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics over all labels, by name."""
        return self.counts.compute_metrics()

    def to_dict(self) -> dict[str, Any]:
        """Return what `rosenblatt evaluate --json` prints."""
        label_metrics = compute_per_class_metrics(
            self.labels,
            self.counts.true_positives[:-1],
            self.counts.predicted_positives[:-1],
            self.counts.actual_positives[:-1],
            self.label_row_counts,
        )
        fields: dict[str, Any] = {
            "rows": self.row_count,
            "weighted": self.is_weighted,
            **self.compute_metrics(),
            "classes": self.labels,
            "by_class": label_metrics,
            "unseen": [{"label": label, "rows": count} for label, count in self.unseen_label_counts.items()],
        }
        if self.segments:
            fields["by"] = self.segments.column
            fields["segments"] = {
                name: {"rows": segment.row_count, **(segment.compute_metrics() if segment.counts.total_weight else {})}
                for name, segment in self.segments.list_evaluations().items()
            }
        return fields


def read_label_sets(artifact: ModelArtifact, rows: EncodedRows) -> list[list[str]]:
    """Return the labels of each row, which must have been read with `RAW_CELL_CLASSES`."""
    assert rows.y is not None
    separators = get_label_separators(artifact)
    has_indicators = get_stored_schema(artifact).get("labels_are_indicators", False)
    return [read_label_set(str(cell), separators, artifact.result.classes, has_indicators) for cell in rows.y.tolist()]


def evaluate_multilabel(
    artifact: ModelArtifact, request: EvaluationRequest, on_batch: Callable[[EncodedRows], None] | None = None
) -> MultilabelEvaluation:
    """Return the metrics on the labelled files of `request`."""
    if request.costs is not None:
        raise InputError("`costs=` requires a model of two classes; this one predicts several labels a row.")
    result = artifact.result
    paths = request.paths
    read_options = request.read_options
    threshold = resolve_label_threshold(artifact, request.threshold)

    evaluation = MultilabelEvaluation(result.classes)
    if request.by is not None:
        evaluation.segments = Segments(request.by, partial(MultilabelEvaluation, result.classes), class_count=2)
        read_options = evaluation.segments.request_column(read_options)
    for rows in read_batches(artifact, paths, read_options, RAW_CELL_CLASSES):
        label_sets = read_label_sets(artifact, rows)
        scores = compute_batch_scores(artifact, rows)
        predicted = result.predict_classes(scores, result.classes, threshold)
        evaluation.add_batch(label_sets, predicted, scores, rows.weights)
        for segment, indices in evaluation.segments.split_batch(rows) if evaluation.segments else ():
            weights = None if rows.weights is None else rows.weights[indices]
            segment.add_batch([label_sets[index] for index in indices], predicted[indices], scores[indices], weights)
        if on_batch:
            on_batch(rows)

    if not evaluation.counts.actual_positives[:-1].any():
        raise InputError(
            f"{', '.join(paths)} has no row with any of the labels {format_list(result.classes.tolist())}."
        )
    if evaluation.unseen_label_counts:
        unseen_labels = format_list(list(evaluation.unseen_label_counts))
        read_options.on_note(f"Counted as missed: labels that the model never saw, {unseen_labels}.")
    return evaluation
