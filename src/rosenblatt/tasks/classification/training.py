"""The steps of training a classifier on files: fit, save, inspect, test and report."""

import os
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.data.dataset import Dataset, make_unweighted_dataset, match_labels
from rosenblatt.core.metrics.evaluation import ConfusionMatrix
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.additive.terms import SupportsTerms
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.formatting import pluralize, truncate_text
from rosenblatt.inspection.error_analysis import MAX_DISPLAYED_COLUMNS, MisclassifiedRowCollector
from rosenblatt.inspection.importances import find_top_slopes, find_top_weights
from rosenblatt.inspection.leakage import DuplicateRowCounter, find_leaking_columns
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath
from rosenblatt.messages import Message
from rosenblatt.parameters import SearchParameters
from rosenblatt.persistence.checkpoint import CheckpointFile
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.preprocessing.positive_class import find_class, resolve_positive_index
from rosenblatt.progress import ProgressBar
from rosenblatt.tasks.classification.cross_validation import ValidationScores, cross_validate, score_folds
from rosenblatt.tasks.classification.evaluation import evaluate_classifier
from rosenblatt.tasks.classification.fitting import fit_classifier
from rosenblatt.tasks.classification.result import ClassifierTraining
from rosenblatt.tasks.classification.review import ClassifierReview
from rosenblatt.tasks.options import find_additive_conflict, parse_class_weight
from rosenblatt.tasks.rows.batches import read_batches
from rosenblatt.tasks.rows.training_job import RowTrainingJob, may_be_additive

_MAX_LEAK_NOTES = 5
_MAX_LABEL_CHECK_SCORES = 2**25
"""The search for mislabelled rows is skipped if rows × outputs exceeds this."""


class _FittedModel(NamedTuple):
    """A trained model, and the validation scores of its search. The classic perceptron has none."""

    artifact: ModelArtifact
    validation_scores: ValidationScores | None


def train_classifier(job: RowTrainingJob) -> ClassifierTraining:
    """Train and save a classifier, then evaluate the test file and write the report if the request has them."""
    job = _resolve_class_options(job)
    artifact, validation_scores = _fit_and_save(job)
    training = _inspect_model(job, artifact)
    request = job.request
    if request.report:
        _test_and_report(job, training, validation_scores, request.report)
    elif request.test:
        training.test_evaluation = _review_test_file(job, artifact, request.test).evaluation
    return training


def _resolve_class_options(job: RowTrainingJob) -> RowTrainingJob:
    """Return `job` with its class weights and positive class matched to the classes and stored in its `config`."""
    classes = job.training_data.source.classes
    config = replace(job.config, class_weight=parse_class_weight(job.class_weight, classes))
    if job.positive is not None and isinstance(config, SearchParameters):
        config.positive = find_class(job.positive, classes)
    return replace(job, config=config)


def _fit_and_save(job: RowTrainingJob) -> _FittedModel:
    """Fit the model, resuming from any checkpoint, and save it. The checkpoint is removed only after that."""
    training_data = job.training_data
    positive_index = resolve_positive_index(job.positive, training_data.source.classes)
    checkpoint = None
    if job.request.checkpoint:
        checksums = training_data.compute_checksums()
        if job.additive_parameters:
            checksums.append(zlib.crc32(repr(vars(job.additive_parameters)).encode()))
        checkpoint = CheckpointFile(os.fspath(job.request.checkpoint), job.config, checksums, job.read_options.on_note)
        training_data = replace(training_data, source=training_data.source.with_checkpoint(checkpoint))

    validation_scores = None

    def store_validation_scores(dataset: Dataset, scores: Array, row_indices: Array | None) -> None:
        nonlocal validation_scores
        validation_scores = ValidationScores(dataset, scores, row_indices)

    result = fit_classifier(
        job.config, training_data, "Training", store_validation_scores, positive_index, job.additive_parameters
    )
    result.positive_index = positive_index
    _log_model_type(job, result)

    artifact = ModelArtifact(result, features_header=training_data.features.to_header(), device=job.config.device)
    job.save_model(artifact)
    if checkpoint:
        checkpoint.remove()
    return _FittedModel(artifact, validation_scores)


def _log_model_type(job: RowTrainingJob, result: TrainingResult) -> None:
    """For a search that may be additive, note the shape of the additive model or the reason for a linear one."""
    if not (isinstance(job.config, SearchParameters) and may_be_additive(job.config)):
        return
    conflict = find_additive_conflict(job.config, job.training_data.features, len(result.classes))
    if conflict:
        job.add_note(Message("linear_model", reason=conflict))
        return
    assert isinstance(result.model, AdditiveModel)
    basis = result.model.basis
    key = "curved_additive_model" if basis.nonlinear_scale else "straight_additive_model"
    interaction_count = len(basis.interactions)
    job.add_note(Message(key, pair_count=interaction_count, pairs=pluralize("pair", interaction_count)))


def _inspect_model(job: RowTrainingJob, artifact: ModelArtifact) -> ClassifierTraining:
    """Return the training result, with the training accuracy, any leaking columns and the top weights."""
    result = artifact.result
    source = job.training_data.source
    features = job.training_data.features
    with ProgressBar("Scoring") as progress_bar:
        confusion = ConfusionMatrix.from_source(result, source, progress_bar.update_progress)

    leaks = find_leaking_columns(source, features) if result.search else []
    for column_name in leaks[:_MAX_LEAK_NOTES]:
        job.add_note(Message("leak", column=truncate_text(column_name)))

    if isinstance(result.model, SupportsTerms):
        top_weights = find_top_slopes(result, features, source)
    else:
        top_weights = find_top_weights(result, features, source)
    return ClassifierTraining(artifact, features, job.training_data.summary, confusion, top_weights, leaks)


def _review_test_file(job: RowTrainingJob, artifact: ModelArtifact, path: StrPath) -> ClassifierReview:
    """Return the review of the test file, and note how many of its rows duplicate training rows."""
    classes = artifact.result.classes
    training_dataset = job.training_data.source.in_memory_dataset
    duplicates = None if training_dataset is None else DuplicateRowCounter(training_dataset)

    def count_duplicates(rows: EncodedRows) -> None:
        assert rows.y is not None
        if duplicates:
            class_indices, _ = match_labels(rows.y, classes)
            duplicates.add_test_rows(make_unweighted_dataset(rows.X, class_indices, classes))

    review = ClassifierReview(artifact, job.build_test_request(path), count_duplicates)
    evaluation = review.evaluation
    if duplicates and duplicates.duplicate_count:
        message = Message(
            "test_duplicates",
            duplicate_count=duplicates.duplicate_count,
            row_count=evaluation.row_count,
            rows=pluralize("row", evaluation.row_count),
        )
        job.add_note(message)
    return review


def _test_and_report(
    job: RowTrainingJob, training: ClassifierTraining, validation_scores: ValidationScores | None, path: StrPath
) -> None:
    """Write the report, with metrics from the test file if there is one, and otherwise from cross-validation."""
    # Only a report needs Matplotlib.
    from rosenblatt.tasks.classification.report import ReportContent, write_report
    from rosenblatt.tasks.classification.training_section import build_training_section

    artifact = training.artifact
    result = artifact.result
    mislabelled = _find_mislabelled_rows(job, artifact)
    if job.request.test:
        review = _review_test_file(job, artifact, job.request.test)
        training.test_evaluation = review.evaluation
        content = ReportContent(artifact, training.features, review.evaluation, review.to_dict(), review.errors)
    else:
        if validation_scores is None:
            validation_scores = cross_validate(job.config, job.training_data)
        evaluation = validation_scores.evaluate(result)
        evaluation.is_weighted = training.training_confusion.is_weighted
        metrics = evaluation.to_dict() | (result.search.metrics if result.search else {})
        errors = _collect_validation_errors(job, artifact, validation_scores)
        content = ReportContent(artifact, training.features, evaluation, metrics, errors, is_cross_validated=True)
    content.mislabelled = mislabelled
    content.weights = training.strongest_weights
    content.training = build_training_section(job, training)
    write_report(path, content, job.request.paths, job.request.lang)
    job.read_options.on_note(f"Wrote the report to {path}.")


def _collect_validation_errors(
    job: RowTrainingJob, artifact: ModelArtifact, validation: ValidationScores
) -> MisclassifiedRowCollector:
    """Return the errors of the validation rows or, where those cannot be located in the files, of the training rows."""
    dataset = job.training_data.source.in_memory_dataset
    if dataset is None or validation.row_indices is None:
        errors = MisclassifiedRowCollector(artifact.result, artifact.result.threshold)
        read_options = replace(_build_reread_options(job), weights=None)
        evaluate_classifier(artifact, job.request.paths, read_options, on_batch=errors)
        return errors
    scores = np.full((len(dataset.labels), dataset.output_count), np.nan)
    scores[np.flatnonzero(dataset.get_row_weights())[validation.row_indices]] = validation.scores
    return _collect_errors(job, artifact, scores)


def _find_mislabelled_rows(job: RowTrainingJob, artifact: ModelArtifact) -> MisclassifiedRowCollector | None:
    """Return the training rows with the worst out-of-fold errors, or None unless the data is text that fits in memory.

    A text model classifies all of its own training rows correctly, so its training errors reveal no wrong labels.
    """
    dataset = job.training_data.source.in_memory_dataset
    if not job.training_data.features.has_text or dataset is None:
        return None
    if len(dataset.labels) * dataset.output_count > _MAX_LABEL_CHECK_SCORES:
        return None

    scores = artifact.result.model.compute_scores(dataset.X)
    scored_folds = score_folds(job.config, job.training_data, dataset, "Checking labels", ignore_times=True)
    for validation_indices, fold_scores in scored_folds:
        scores[validation_indices] = fold_scores
    return _collect_errors(job, artifact, scores)


def _collect_errors(job: RowTrainingJob, artifact: ModelArtifact, scores: Array) -> MisclassifiedRowCollector:
    """Return the misclassified training rows, given the scores of all of them. A row with NaN is skipped."""
    collector = MisclassifiedRowCollector(artifact.result, artifact.result.threshold)
    start = 0
    for rows in read_batches(artifact, job.request.paths, _build_reread_options(job), artifact.result.classes):
        stop = start + rows.X.shape[0]
        collector(rows, scores[start:stop])
        start = stop
    return collector


def _build_reread_options(job: RowTrainingJob) -> ReadOptions:
    """Return options that read the training files again, with the input columns that a report shows and no notes."""
    return replace(
        job.read_options,
        label=None,
        shown_input_count=MAX_DISPLAYED_COLUMNS,
        on_note=lambda note: None,
        on_warning=lambda warning: None,
    )
