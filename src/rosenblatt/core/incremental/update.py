"""Update a model on a batch of new rows, and compare it with the old model by cross-validation on that batch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from rosenblatt.core.data.basis_rows import BasisRows
from rosenblatt.core.data.dataset import Dataset, compute_class_weights, encode_labels
from rosenblatt.core.data.matrix import CsrMatrix, Matrix, is_sparse
from rosenblatt.core.incremental.basis_update import BasisUpdate
from rosenblatt.core.incremental.calibrated import CalibratedUpdate
from rosenblatt.core.incremental.classic import ClassicUpdate
from rosenblatt.core.incremental.extension import extend_result, initialize_new_columns
from rosenblatt.core.incremental.newton import NewtonUpdate, can_update_by_newton
from rosenblatt.core.incremental.sparse_update import SparseUpdate
from rosenblatt.core.metrics.probabilistic import compute_log_losses, compute_log_odds_metrics, compute_standard_error
from rosenblatt.core.model_selection.duplicates import count_clusters, find_duplicate_group_ids, get_cluster_ids
from rosenblatt.core.model_selection.folds import Fold, make_folds
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.text_defaults import limit_folds
from rosenblatt.core.model_selection.validation import ScoredRows
from rosenblatt.core.models.base import scores_to_labels
from rosenblatt.core.models.linear import SupportsUpdates
from rosenblatt.core.models.sparse_linear import SparseLinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list

FOLD_COUNT = 3

MIN_CLUSTER_COUNT = 20
"""With fewer independent rows or groups than this, the update is not validated."""

# An update is significantly worse if the loss increases by 3 standard errors of that increase, and by 2%.
_MIN_Z_SCORE = 3
_MIN_RELATIVE_INCREASE = 0.02

_UNKNOWN_CLASS_PENALTY = 100
"""The old model cannot predict a new class, so its score for that class is set this far below its lowest score."""


class Update(Protocol):
    """One update of a model. `compute_delta` can run on each fold before `apply_delta` builds the result."""

    X: Matrix
    """The batch's values in the columns that the update may change."""
    column_indices: Array

    def compute_delta(self, training_indices: Array | slice) -> tuple[SupportsUpdates, TrainingResult]:
        """Return the weights that these rows of the batch add to the model, and the training run that found them."""

    def apply_delta(
        self, delta: SupportsUpdates, run_result: TrainingResult, out_of_fold: ScoredRows | None = None
    ) -> TrainingResult:
        """Return the result after the latest `compute_delta`. `out_of_fold` scores may correct its calibration."""


class UpdateResult(NamedTuple):
    """The updated model, and how it compares with the old one."""

    result: TrainingResult
    validation_metrics: dict[str, Any] | None
    """The number of `rows` compared, and the metrics `before` and `after`. None if the rows are too few."""
    is_worse: bool


def update_on_batch(
    old_result: TrainingResult,
    dataset: Dataset,
    old_columns: Array | None = None,
    X_old_encoding: Matrix | None = None,
    initializer: CsrMatrix | None = None,
    prepare_update: Callable[[TrainingResult, Dataset], Update] | None = None,
) -> UpdateResult:
    """Return the model updated on `dataset`, with the cross-validated metrics before and after the update.

    `old_columns` gives the index of each of the old model's columns among those of `dataset`. `X_old_encoding` is the
    batch as it would be encoded for the old model, if that differs, as it does for much later dates. Row j of the
    square matrix `initializer` gives new column j's initial weights as a linear combination of old columns' weights.
    `prepare_update` replaces the default update. It gets the old model with the new columns, and the batch.
    """
    if X_old_encoding is not None:
        X_old_encoding = replace(dataset, X=X_old_encoding).select_active_rows().X
    dataset = dataset.select_active_rows()
    if not dataset.active_row_count:
        raise InputError("Every row has a weight of zero.")

    result = extend_result(old_result, dataset.classes, old_columns, dataset.X.shape[1])
    if initializer is not None:
        result = replace(result, _model=initialize_new_columns(result.model, initializer))
    if prepare_update:
        update = prepare_update(result, dataset)
    else:
        update = _prepare_update(old_result, result, dataset, old_columns)

    old_scores = result.linear_model.compute_scores(dataset.X)
    dataset = replace(dataset, X=update.X)
    X_raw = dataset.X.raw_rows if isinstance(dataset.X, BasisRows) else dataset.X
    duplicate_group_ids = find_duplicate_group_ids(replace(dataset, X=X_raw))
    cluster_ids = get_cluster_ids(dataset, duplicate_group_ids)
    if count_clusters(dataset, cluster_ids) < MIN_CLUSTER_COUNT:
        delta, run_result = update.compute_delta(slice(None))
        return UpdateResult(update.apply_delta(delta, run_result), validation_metrics=None, is_worse=False)

    folds = limit_folds(make_folds(dataset, duplicate_group_ids, FOLD_COUNT, seed=0))
    validation_indices = np.concatenate([indices for _, indices in folds])
    old_scores = old_scores[validation_indices]
    new_scores = old_scores + _compute_score_changes(update, dataset, folds)
    if X_old_encoding is not None:
        old_scores = result.model.compute_scores(X_old_encoding)[validation_indices]
    is_new_output = ~np.isin(result.classes, old_result.classes)[-dataset.output_count :]
    old_scores[:, is_new_output] = old_scores.min() - _UNKNOWN_CLASS_PENALTY

    validation_set = dataset.take_rows(validation_indices)
    if cluster_ids is not None:
        cluster_ids = cluster_ids[validation_indices]
    metrics = {
        "rows": len(validation_set.labels),
        "weighted": bool(len(validation_set.weights)),
        "before": _compute_metrics(result, validation_set, cluster_ids, old_scores),
        "after": _compute_metrics(result, validation_set, cluster_ids, new_scores),
    }
    is_worse = _is_significantly_worse(result, validation_set, cluster_ids, old_scores, new_scores)

    delta, run_result = update.compute_delta(slice(None))
    updated_result = update.apply_delta(delta, run_result, ScoredRows(validation_indices, new_scores))
    return UpdateResult(updated_result, metrics, is_worse)


def _prepare_update(
    old_result: TrainingResult, extended_result: TrainingResult, dataset: Dataset, old_columns: Array | None
) -> Update:
    """Return the update of `extended_result`, which is `old_result` with the columns and classes of `dataset`."""
    has_new_classes = len(extended_result.classes) > len(old_result.classes)
    if has_new_classes:
        _check_old_classes(old_result, dataset)
    if isinstance(extended_result, CalibratedResult):
        return prepare_calibrated_update(extended_result, dataset, has_new_classes)

    # With a new class, every column counts as new.
    is_new_column = np.full(extended_result.n_features, has_new_classes or old_columns is not None)
    if old_columns is not None:
        is_new_column[old_columns] = has_new_classes
    old_row_count: float = dataset.active_row_count
    if old_result.state:
        old_row_count = old_result.state.step_count / max(1, len(old_result.history))
    return ClassicUpdate(extended_result, dataset, old_row_count, is_new_column)


def prepare_calibrated_update(
    result: CalibratedResult, dataset: Dataset, has_new_classes: bool
) -> NewtonUpdate | CalibratedUpdate:
    """Return the update by the model's curvature if it has one, and otherwise the stochastic update."""
    if can_update_by_newton(result, dataset):
        return NewtonUpdate(result, dataset)
    if isinstance(dataset.X, BasisRows):
        return BasisUpdate(result, dataset, has_new_classes)
    if isinstance(result.model, SparseLinearModel) and not result.config.soft and is_sparse(dataset.X):
        return SparseUpdate(result, dataset, has_new_classes)
    return CalibratedUpdate(result, dataset, has_new_classes)


def _check_old_classes(old_result: TrainingResult, dataset: Dataset) -> None:
    """Raise `InputError` unless `dataset` has rows of more than half of the old classes.

    A new class is learnt against the other rows of its batch, so it would displace any old class that is absent.
    """
    is_present = dataset.count_rows_by_class()[encode_labels(old_result.classes, dataset.classes)] > 0
    if is_present.mean() <= 0.5:
        absent_classes = format_list(old_result.classes[~is_present].tolist())
        raise InputError(
            f"The batch contains a new class, but none of {absent_classes}. Add rows of those old classes, or the "
            "model would misclassify them as the new one."
        )


def _compute_score_changes(update: Update, dataset: Dataset, folds: list[Fold]) -> Array:
    """Return the change in the scores of each fold's validation rows after an update on its training rows."""
    score_changes = []
    for training_indices, validation_indices in folds:
        delta, _ = update.compute_delta(training_indices)
        score_changes.append(delta.compute_scores(dataset.take_rows(validation_indices).X))
    return np.concatenate(score_changes)


def _compute_metrics(
    result: TrainingResult, dataset: Dataset, cluster_ids: Array | None, scores: Array
) -> dict[str, float]:
    """Return the metrics of `scores`. Only a calibrated model has those of the log loss."""
    metrics = compute_log_odds_metrics(scores, dataset, cluster_ids, result.threshold, result.positive_index)
    if result.has_probabilities:
        return metrics
    return {name: value for name, value in metrics.items() if "log_loss" not in name}


def _is_significantly_worse(
    result: TrainingResult, dataset: Dataset, cluster_ids: Array | None, old_scores: Array, new_scores: Array
) -> bool:
    """Return whether the mean loss of `new_scores` significantly exceeds that of `old_scores`."""
    old_losses = _compute_losses(result, old_scores, dataset.labels)
    new_losses = _compute_losses(result, new_scores, dataset.labels)
    return has_loss_increased(old_losses, new_losses, _compute_loss_weights(result, dataset), cluster_ids)


def has_loss_increased(old_losses: Array, new_losses: Array, weights: Array, cluster_ids: Array | None) -> bool:
    """Return whether the weighted mean of `new_losses` significantly exceeds that of `old_losses`."""
    loss_increases = new_losses - old_losses
    min_increase = max(
        _MIN_Z_SCORE * compute_standard_error(loss_increases, weights, cluster_ids),
        # A batch that favours the old model by chance makes every fold worse, but by less than this standard error.
        compute_standard_error(old_losses, weights, cluster_ids),
        _MIN_RELATIVE_INCREASE * np.average(old_losses, weights=weights),
    )
    return bool(np.average(loss_increases, weights=weights) > min_increase)


def _compute_loss_weights(result: TrainingResult, dataset: Dataset) -> Array:
    """Return the row weights times the class weights, which are part of the training loss but not of the metrics."""
    class_weight = result.config.class_weight
    if result.search:
        class_weight = result.search.parameters["class_weight"]
    if not class_weight:
        return dataset.get_row_weights()
    class_weights = compute_class_weights(class_weight, dataset.classes, dataset.sum_weights_by_class())
    return dataset.get_row_weights() * class_weights[dataset.labels]


def _compute_losses(result: TrainingResult, scores: Array, labels: Array) -> Array:
    """Return each row's log loss if the model is calibrated, and otherwise its zero-one loss."""
    if result.has_probabilities:
        return compute_log_losses(scores, labels)
    return (scores_to_labels(scores) != labels).astype(float)
