"""Out-of-fold scores for a report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.metrics.evaluation import ClassificationEvaluation
from rosenblatt.core.model_selection.duplicates import find_duplicate_group_ids
from rosenblatt.core.model_selection.folds import make_folds
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import sample_source
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.parameters import SearchParameters
from rosenblatt.tasks.classification.fitting import fit_classifier
from rosenblatt.tasks.data_loading import TrainingData
from rosenblatt.tasks.options import TrainingConfig

_MAX_CROSS_VALIDATED_ROWS = 30_000
_FOLD_SEED = 0


class ValidationScores(NamedTuple):
    """Rows, and their scores from models that were not trained on them."""

    dataset: Dataset
    scores: Array
    """With shape (rows, outputs)."""
    row_indices: Array | None
    """The index of each row among the training rows of nonzero weight, or None if the rows were sampled."""

    def evaluate(self, result: TrainingResult) -> ClassificationEvaluation:
        """Return the metrics of the rows of nonzero weight, with the classes and threshold of `result`."""
        dataset = self.dataset.select_active_rows()
        scores = self.scores[self.dataset.get_row_weights() > 0]
        evaluation = ClassificationEvaluation(result, result.threshold, uses_micro_average=True)
        evaluation.add_scores(result.classes[dataset.labels], scores, dataset.weights if len(dataset.weights) else None)
        return evaluation


def cross_validate(config: TrainingConfig, training_data: TrainingData) -> ValidationScores:
    """Return out-of-fold scores for a sample of the rows. Unlike a search, the classic perceptron computes none."""
    dataset = sample_source(training_data.source, _MAX_CROSS_VALIDATED_ROWS)
    if isinstance(config, SolverConfig) and np.ndim(config.order):
        # An explicit order lists rows of the whole dataset, not of a fold.
        config = replace(config, order=None)
    indices, scores = zip(*score_folds(config, training_data, dataset, "Cross-validating"), strict=True)
    row_indices = np.concatenate(indices)
    is_sample = len(dataset.labels) < training_data.source.active_row_count
    return ValidationScores(dataset.take_rows(row_indices), np.concatenate(scores), None if is_sample else row_indices)


def score_folds(
    config: TrainingConfig,
    training_data: TrainingData,
    dataset: Dataset,
    progress_title: str,
    *,
    ignore_times: bool = False,
) -> Iterator[tuple[Array, Array]]:
    """Train on each fold of `dataset`, and yield the indices of its validation rows and their scores.

    With `ignore_times`, the folds are not time-ordered, so that the earliest rows are validated too.
    """
    dataset_to_split = replace(dataset, times=None) if ignore_times else dataset
    folds = make_folds(dataset_to_split, find_duplicate_group_ids(dataset), SearchParameters.cv, _FOLD_SEED)
    for training_indices, validation_indices in folds:
        fold_data = replace(training_data, source=InMemorySource(dataset.take_rows(training_indices)))
        result = fit_classifier(config, fold_data, progress_title)
        yield validation_indices, result.model.compute_scores(dataset.take_rows(validation_indices).X)
