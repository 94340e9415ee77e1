"""The part of a classifier's report that needs the training rows."""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.training.data_source import sample_source
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.formatting import truncate_text
from rosenblatt.geometry.result import UndecidableError
from rosenblatt.geometry.separability import separability
from rosenblatt.messages import Message
from rosenblatt.tasks.classification.result import ClassifierTraining
from rosenblatt.tasks.data_loading import TrainingData
from rosenblatt.tasks.rows.training_job import RowTrainingJob
from rosenblatt.viz.boundary import draw_boundary
from rosenblatt.viz.html import render_plot
from rosenblatt.viz.language import Translator
from rosenblatt.viz.overlays import draw_history
from rosenblatt.viz.plot_data import PlotData

_MAX_PLOTTED_ROWS = 1000
_MAX_AXIS_LABEL_LENGTH = 20
_MAX_SEPARABILITY_FEATURES = 300
"""With more features, the separability proof could take longer than training."""

# Figure heights, in inches.
_BOUNDARY_BASE_HEIGHT = 3.4
_BOUNDARY_HEIGHT_PER_CLASS = 0.15
_MAX_CLASSES_FOR_HEIGHT = 30


class TrainingSection(NamedTuple):
    summary: list[Message]
    leaks: list[str]
    accuracy: float
    sentences: list[str]
    """How training ended, and whether the rows are separable."""
    plots: dict[str, str]


def build_training_section(job: RowTrainingJob, training: ClassifierTraining) -> TrainingSection:
    translator = Translator(job.request.lang)
    result = training.artifact.result
    height = _BOUNDARY_BASE_HEIGHT + _BOUNDARY_HEIGHT_PER_CLASS * min(_MAX_CLASSES_FOR_HEIGHT, len(result.classes))
    plot_data = _build_plot_data(job.training_data, training, translator)
    plots = {
        "boundary": render_plot(translator("The boundary."), draw_boundary, plot_data, result.model, height=height)
    }
    # The updates of a calibrated model are no misclassifications, so its history would mislead.
    if not result.has_probabilities:
        plots["history"] = render_plot(translator("Training."), draw_history, result.history, translator)
    sentences = [
        translator.describe_training_outcome(result),
        translator(_describe_separability(job.training_data, result)),
    ]
    accuracy = training.training_confusion.accuracy
    return TrainingSection(job.training_data.summary, training.leaks, accuracy, sentences, plots)


def _build_plot_data(training_data: TrainingData, training: ClassifierTraining, translator: Translator) -> PlotData:
    """Return the training rows for the plot of the decision boundary."""
    result = training.artifact.result
    dataset = training_data.source.in_memory_dataset
    if dataset is None:
        dataset = sample_source(training_data.source, _MAX_PLOTTED_ROWS)

    features_header = training.artifact.features_header or {}
    is_standardised = np.any(features_header.get("centres", 0))
    suffix = translator(" (standardised)") if is_standardised else ""
    feature_names = training_data.features.get_feature_names(range(min(2, result.n_features)))
    axis_labels = [truncate_text(name, _MAX_AXIS_LABEL_LENGTH) + suffix for name in feature_names]

    plot_data = PlotData.from_rows(
        dataset.X, dataset.labels, result.classes, axis_labels, sample_size=_MAX_PLOTTED_ROWS
    )
    plot_data.total_row_count = training.training_confusion.row_count
    plot_data.translator = translator
    return plot_data


def _describe_separability(training_data: TrainingData, result: TrainingResult) -> str:
    """Return a sentence, in English, on whether the training rows are separable."""
    if result.has_converged:
        if result.config.kernel == "linear":
            return "The training rows are linearly separable."
        return "The kernel separates the training rows."
    dataset = training_data.source.in_memory_dataset
    if dataset is None or len(result.classes) != 2 or result.n_features > _MAX_SEPARABILITY_FEATURES:
        return "The command rosenblatt separable tells whether a plane can separate the training rows."
    try:
        is_separable = bool(separability(dataset.X, dataset.labels))
    except UndecidableError as error:
        return str(error)
    if is_separable:
        return "The training rows are linearly separable, though training did not end on such a plane."
    return "The training rows are not linearly separable: the classes' convex hulls share a point."
