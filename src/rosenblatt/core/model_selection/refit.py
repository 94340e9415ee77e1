"""Train the selected candidate on all the rows, and find the validation scores that calibrate it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset, concatenate_datasets
from rosenblatt.core.model_selection.calibration import fit_calibration
from rosenblatt.core.model_selection.candidates import compute_log_priors
from rosenblatt.core.model_selection.duplicates import get_cluster_ids, group_duplicates_by_hash
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.holdout import MAX_OMITTED_CLASS_FRACTION, Holdout
from rosenblatt.core.model_selection.strategies.base import SearchStrategy, Selection
from rosenblatt.core.model_selection.validation import Validation
from rosenblatt.core.models.kernel_model import move_to_device
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult


class Refit(NamedTuple):
    """The final, uncalibrated model."""

    result: TrainingResult
    config: SolverConfig
    """The selected configuration, extrapolated to all the rows."""
    validation: Validation


class _ScoredSplit(NamedTuple):
    """The validation rows of one holdout split, without their features."""

    dataset: Dataset
    scores: Array
    cluster_ids: Array
    is_inlier: Array


def refit_selection(strategy: SearchStrategy, selection: Selection, folds: list[Fold]) -> Refit:
    """Return the selected candidate's model of all the rows."""
    sample = strategy.problem.sample
    config = replace(selection.candidate.config, max_iter=sample.budget.refit_epoch_count)
    if selection.prefit_result:
        return Refit(selection.prefit_result, config, selection.validation)
    if sample.is_subsample:
        config = strategy.extrapolate_config(config, selection.validation)
        result, validation = _refit_with_holdout(strategy, selection, config)
        return Refit(result, config, validation)
    mean_training_size = np.mean([len(training_indices) for training_indices, _ in folds])
    refit_config = strategy.adjust_for_refit(config, float(mean_training_size / len(sample.dataset.labels)))
    result = strategy.train_model(refit_config, strategy.get_refit_source(), selection.mean_scores)
    return Refit(result, config, selection.validation)


def _refit_with_holdout(
    strategy: SearchStrategy, selection: Selection, config: SolverConfig
) -> tuple[TrainingResult, Validation]:
    """Return a model of nearly all the rows, calibrated on a holdout, since its scores exceed those of the sample's."""
    source = strategy.problem.source
    sample = strategy.problem.sample
    class_totals = sample.class_totals
    log_priors = compute_log_priors(class_totals, config) if config.soft else None
    config = replace(config, eta0=float(sample.class_counts.sum() / class_totals.sum()), log_priors=log_priors)

    holdout = Holdout(sample)
    final_result = None
    training_fraction = 1.0
    splits: list[_ScoredSplit] = []
    for lower_bound, upper_bound in holdout.key_ranges:
        training_source, validation_set = holdout.split_source(source, lower_bound, upper_bound)
        if not (validation_set.active_row_count and training_source.active_row_count):
            continue
        is_omissible = validation_set.sum_weights_by_class() <= MAX_OMITTED_CLASS_FRACTION * class_totals
        is_final = holdout.is_refit_optional and bool(is_omissible.all())
        if not is_final:  # Only the run that gives the final model has a checkpoint.
            training_source = training_source.with_checkpoint(None)
        result = strategy.train_model(config, training_source, selection.mean_scores)
        final_result = result if is_final else None
        training_fraction = training_source.active_row_count / source.active_row_count
        first_cluster_id = sum(len(split.scores) for split in splits)
        splits.append(_score_split(strategy, result, validation_set, first_cluster_id))

    if final_result is None:
        refit_config = strategy.adjust_for_refit(config, training_fraction)
        final_result = strategy.train_model(refit_config, source, selection.mean_scores)
    if not splits:
        return final_result, selection.validation
    return final_result, _calibrate_splits(splits, holdout, config, selection.validation)


def _score_split(
    strategy: SearchStrategy, result: TrainingResult, dataset: Dataset, first_cluster_id: int
) -> _ScoredSplit:
    """Return the scores that `result` gives to one split of validation rows."""
    sample = strategy.problem.sample
    X = strategy.transform.transform(dataset.X) if strategy.transform else dataset.X
    scores = move_to_device(result.model, strategy.config.device).compute_scores(X, strategy.config.n_jobs)
    duplicate_group_ids, _ = group_duplicates_by_hash(dataset, sample.hasher(dataset.X))
    cluster_ids = get_cluster_ids(dataset, duplicate_group_ids)
    if cluster_ids is None:
        cluster_ids = np.arange(len(scores))
    if dataset.groups is None:  # Without groups, each split numbers its clusters from 0.
        cluster_ids = first_cluster_id + cluster_ids
    labels_only = replace(dataset, X=np.empty((len(scores), 0)))
    return _ScoredSplit(labels_only, scores, cluster_ids, sample.compute_inlier_mask(dataset))


def _calibrate_splits(
    splits: list[_ScoredSplit], holdout: Holdout, config: SolverConfig, sample_validation: Validation
) -> Validation:
    """Return the validation rows of all splits, with a calibration whose prior is that of the search sample."""
    dataset = concatenate_datasets([split.dataset for split in splits])
    scores = np.concatenate([split.scores for split in splits])
    cluster_ids = np.concatenate([split.cluster_ids for split in splits])
    is_inlier = np.concatenate([split.is_inlier for split in splits])

    inliers = replace(dataset, weights=dataset.get_row_weights() * is_inlier)
    cluster_count = len(np.unique(cluster_ids))
    calibration, _ = fit_calibration(
        scores, inliers, config, cluster_count, sample_validation.calibration, holdout.class_sampling_weights
    )
    dataset = replace(dataset, weights=dataset.get_row_weights() * holdout.class_sampling_weights[dataset.labels])
    return Validation(dataset, cluster_ids, scores, calibration, len(splits))
