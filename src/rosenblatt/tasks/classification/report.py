"""Write the HTML report of a classifier, for a training run or for labelled files."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rosenblatt.core.metrics.evaluation import ClassificationEvaluation
from rosenblatt.core.models.additive.terms import SupportsTerms
from rosenblatt.inspection.error_analysis import MisclassifiedRowCollector
from rosenblatt.inspection.importances import find_top_phrases
from rosenblatt.io.output import StrPath
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import FeatureEncoder
from rosenblatt.tasks.classification.result import DIRECTION_NAMES
from rosenblatt.tasks.classification.review import ClassifierReview
from rosenblatt.tasks.classification.threshold_tables import build_threshold_tables
from rosenblatt.tasks.classification.training_section import TrainingSection
from rosenblatt.tasks.requests import EvaluationRequest
from rosenblatt.tasks.rows.batches import get_stored_schema
from rosenblatt.tasks.rows.importance_sample import ImportanceSample
from rosenblatt.tasks.rows.report import write_row_report
from rosenblatt.viz.curves import draw_calibration, draw_lift, draw_precision_recall, draw_roc
from rosenblatt.viz.html import DEFAULT_PLOT_HEIGHT, render_plot
from rosenblatt.viz.language import Translator

_MAX_TERMS = 12
_MAX_SHORT_CLASS_LENGTH = 3
_MULTICLASS_TERM_EXTRA_HEIGHT = 0.9
_MIN_CURVE_ROWS = 10
"""A curve needs this many positive rows, and as many negative ones."""


@dataclass
class ReportContent:
    """A model and its evaluation. A field that is None omits a section."""

    artifact: ModelArtifact
    features: FeatureEncoder
    evaluation: ClassificationEvaluation
    metrics: dict[str, Any]
    """Under the keys of `evaluate --json`."""
    errors: MisclassifiedRowCollector | None
    is_cross_validated: bool = False
    """Whether `evaluation` is of out-of-fold scores."""
    mislabelled: MisclassifiedRowCollector | None = None
    """The training rows with the worst out-of-fold errors, whose labels may be wrong."""
    weights: list[dict[str, Any]] = field(default_factory=list)
    """The top weights of a linear model."""
    training: TrainingSection | None = None


def review_and_report(artifact: ModelArtifact, request: EvaluationRequest, path: StrPath) -> dict[str, Any]:
    """Write the report on the files of `request`, and return their review."""
    Translator(request.lang)  # An unknown language is reported before the files are read.
    sample = ImportanceSample(artifact)
    review = ClassifierReview(artifact, request, sample.add_batch)
    metrics = review.to_dict()
    content = ReportContent(artifact, sample.features, review.evaluation, metrics, review.errors)
    content.weights = sample.find_top_weights()
    write_report(path, content, request.paths, request.lang)
    request.read_options.on_note(f"Wrote the report to {path}.")
    return metrics


def write_report(path: StrPath, content: ReportContent, data_paths: list[str], lang: str) -> None:
    translator = Translator(lang)
    result = content.artifact.result
    evaluation = content.evaluation
    class_names = _name_classes(content.artifact)
    terms = []
    weights = content.weights
    if isinstance(result.model, SupportsTerms):
        from rosenblatt.inspection.terms import summarise_terms

        terms = summarise_terms(result, content.features)[:_MAX_TERMS]
        weights = find_top_phrases(result, content.features)
    plots = _render_curves(content, translator)
    if content.training:
        plots |= content.training.plots

    write_row_report(
        path,
        "report.html",
        content.artifact,
        data_paths,
        translator,
        metrics=content.metrics,
        weights=weights,
        summary=content.training.summary if content.training else [],
        content=content,
        counts=evaluation.unweighted,
        class_names=class_names,
        positive=class_names[result.classes.item(result.positive_index)] if len(class_names) == 2 else None,
        baselines=_compute_baselines(evaluation, result.positive_index),
        thresholds=build_threshold_tables(result, evaluation, content.metrics.get("best_threshold")),
        terms=terms,
        direction_names=DIRECTION_NAMES,
        term_plots=_render_term_plots(content, translator) if terms else [],
        examples=content.errors.examples if content.errors else {},
        plots=plots,
    )


def _name_classes(artifact: ModelArtifact) -> dict[Any, str]:
    """Return the display name of each class. A number, or a word such as yes, means little without its column."""
    classes = artifact.result.classes.tolist()
    label_column = get_stored_schema(artifact).get("label")
    are_short_words = all(str(label).isalnum() and len(str(label)) <= _MAX_SHORT_CLASS_LENGTH for label in classes)
    if label_column and (are_short_words or not isinstance(classes[0], str)):
        return {label: f"{label_column} = {label}" for label in classes}
    return {label: str(label) for label in classes}


def _render_curves(content: ReportContent, translator: Translator) -> dict[str, str]:
    """Return the SVG of each curve that has enough rows, by its name in the template."""
    plots = {}
    ranking = content.evaluation.ranking
    row_ranking = content.evaluation.unweighted.ranking
    has_enough_rows = (
        row_ranking and min(row_ranking.true_positives[-1], row_ranking.false_positives[-1]) >= _MIN_CURVE_ROWS
    )
    if ranking and has_enough_rows:
        plots["roc"] = render_plot(translator("ROC."), draw_roc, ranking, translator)
        plots["precision_recall"] = render_plot(
            translator("Precision and recall."), draw_precision_recall, ranking, translator
        )
        plots["lift"] = render_plot(translator("Lift."), draw_lift, ranking, translator)
    calibration = content.metrics.get("calibration", [])
    if len(calibration) > 1:
        plots["calibration"] = render_plot(translator("Calibration."), draw_calibration, calibration, translator)
    return plots


def _render_term_plots(content: ReportContent, translator: Translator) -> list[str]:
    """Return the SVG of each of the most important terms of an additive model, on a common scale."""
    from rosenblatt.inspection.terms import build_named_terms
    from rosenblatt.viz.terms import compute_score_limit, draw_term

    result = content.artifact.result
    _, all_terms = build_named_terms(result, content.features, 1 if result.positive_index else -1, with_errors=True)
    terms = all_terms[:_MAX_TERMS]
    if not terms:
        return []
    score_limit = compute_score_limit(terms)
    height = DEFAULT_PLOT_HEIGHT + _MULTICLASS_TERM_EXTRA_HEIGHT * (len(result.classes) > 2)
    return [
        render_plot(
            translator("The scores of {}", term.name),
            draw_term,
            term,
            result.classes,
            score_limit,
            translator,
            height=height,
        )
        for term in terms
    ]


def _compute_baselines(evaluation: ClassificationEvaluation, positive_index: int) -> dict[str, float]:
    """Return each metric of a predictor that knows only the class priors."""
    priors = evaluation.counts.sum(axis=1) / evaluation.counts.sum()
    nonzero_priors = priors[priors > 0]
    return {
        "accuracy": evaluation.baseline_accuracy,
        "auc": 0.5,
        "average_precision": priors[positive_index],
        "log_loss": -nonzero_priors @ np.log(nonzero_priors),
    }
