"""Evaluate a classifier with the analyses of a model review: segments, drift, and the threshold of least cost."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from rosenblatt.core.metrics.evaluation import ClassificationEvaluation
from rosenblatt.core.metrics.thresholds import DEFAULT_THRESHOLD, ErrorCosts, ThresholdCurve, resolve_threshold
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.inspection.drift import DriftMonitor
from rosenblatt.inspection.error_analysis import MAX_DISPLAYED_COLUMNS, MisclassifiedRowCollector
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.tasks.classification.evaluation import evaluate_classifier
from rosenblatt.tasks.requests import EvaluationRequest
from rosenblatt.tasks.rows.segments import Segments


class ClassifierReview:
    """The evaluation of a request's files. They are read once, in batches."""

    def __init__(
        self,
        artifact: ModelArtifact,
        request: EvaluationRequest,
        on_batch: Callable[[EncodedRows], None] | None = None,
    ) -> None:
        result = artifact.result
        threshold = resolve_threshold(result, request.threshold)
        self.costs = None if request.costs is None else ErrorCosts.parse(request.costs)
        if self.costs and not (result.has_probabilities and len(result.classes) == 2):
            raise InputError("`costs=` requires a model of two classes with probabilities.")
        self._on_batch = on_batch
        self.monitor = DriftMonitor.create(artifact)
        self.errors = MisclassifiedRowCollector(result, threshold) if request.report else None
        read_options = replace(request.read_options, shown_input_count=MAX_DISPLAYED_COLUMNS if request.report else 0)
        self.segments = None
        if request.by is not None:
            create_evaluation = partial(ClassificationEvaluation, result, threshold)
            self.segments = Segments(request.by, create_evaluation, len(result.classes))
            read_options = self.segments.request_column(read_options)
        self.evaluation = evaluate_classifier(
            artifact,
            request.paths,
            read_options,
            threshold=threshold,
            on_batch=self._add_batch,
            uses_micro_average=bool(request.report),
        )

    def _add_batch(self, rows: EncodedRows, scores: Array) -> None:
        assert rows.y is not None
        if self.monitor:
            self.monitor.add_rows(rows.X)
            self.monitor.add_scores(scores)
        if self.errors:
            self.errors(rows, scores)
        if self.segments:
            for evaluation, indices in self.segments.split_batch(rows):
                weights = None if rows.weights is None else rows.weights[indices]
                evaluation.add_scores(rows.y[indices], scores[indices], weights)
        if self._on_batch:
            self._on_batch(rows)

    def to_dict(self) -> dict[str, Any]:
        """Return what `rosenblatt evaluate --json` prints."""
        fields = self.evaluation.to_dict()
        if self.costs:
            fields |= self._describe_least_cost(self.costs)
        if self.segments:
            evaluations = self.segments.list_evaluations()
            fields["by"] = self.segments.column
            fields["segments"] = {name: segment.compute_segment_metrics() for name, segment in evaluations.items()}
        if self.monitor:
            drifts = self.monitor.compute_column_drifts()
            fields["drift"] = {name: drift.stability_index for name, drift in drifts.items()}
            fields["shifted"] = [name for name, drift in drifts.items() if drift.is_major]
            fields["score_drift"] = self.monitor.compute_score_drift().stability_index
        return fields

    def _describe_least_cost(self, costs: ErrorCosts) -> dict[str, float]:
        evaluation = self.evaluation
        if evaluation.ranking is None:
            raise InputError("`costs=` requires rows of both classes.")
        curve = ThresholdCurve(evaluation.ranking)
        best_threshold = curve.find_least_cost_threshold(costs)
        current_threshold = DEFAULT_THRESHOLD if evaluation.threshold is None else evaluation.threshold
        return {
            "best_threshold": best_threshold,
            "best_cost": curve.compute_mean_cost(best_threshold, costs),
            "cost": curve.compute_mean_cost(current_threshold, costs),
        }
