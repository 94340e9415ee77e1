"""Update a multilabel model on a batch of new rows, which may have new labels and columns."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix, drop_empty_columns, scatter_values
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.incremental.extension import initialize_new_columns
from rosenblatt.core.incremental.sparse_update import build_rate_scaling
from rosenblatt.core.incremental.update import FOLD_COUNT, MIN_CLUSTER_COUNT, UpdateResult, has_loss_increased
from rosenblatt.core.model_selection.budget import compute_epoch_count
from rosenblatt.core.model_selection.column_scaling import compute_column_statistics
from rosenblatt.core.model_selection.duplicates import count_clusters, find_duplicate_group_ids, get_cluster_ids
from rosenblatt.core.model_selection.folds import make_folds
from rosenblatt.core.model_selection.multilabel.result import MultilabelResult, MultilabelSummary
from rosenblatt.core.model_selection.multilabel.training import (
    MAX_VALIDATION_SCORES,
    compute_multilabel_metrics,
    summarise_rows,
    train_by_label_search,
)
from rosenblatt.core.model_selection.text_defaults import limit_folds
from rosenblatt.core.models.linear import LinearModel, SupportsUpdates, require_updatable
from rosenblatt.core.models.probabilities import Calibration
from rosenblatt.core.models.sparse_linear import SparseLinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.run import train_with_sparse_weights
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.parameters import SearchParameters

_MAX_NEW_LABEL_FRACTION = 0.5
_UNKNOWN_LABEL_LOG_ODDS = -20.0


class LabelledBatch(NamedTuple):
    """The new rows. A row's label in `dataset` is its index in `indicators`."""

    dataset: Dataset
    indicators: CsrMatrix
    """Shape (rows, labels)."""
    labels: Array
    """The model's labels, followed by any new ones."""


def update_multilabel_on_batch(
    old_result: MultilabelResult, batch: LabelledBatch, old_columns: Array, initializer: CsrMatrix | None
) -> UpdateResult:
    """Return the updated model and its cross-validated metrics. `update_on_batch` documents the last parameters."""
    assert old_result.summary
    dataset = batch.dataset.select_active_rows()
    if not dataset.active_row_count:
        raise InputError("Every row has a weight of zero.")
    if not len(dataset.weights):
        dataset = replace(dataset, weights=np.full(len(dataset.labels), old_result.summary.mean_weight))
    batch = batch._replace(dataset=dataset)
    _check_new_labels(batch, len(old_result.classes))
    result = _extend_result(old_result, batch.labels, old_columns, dataset.X.shape[1])
    if initializer is not None:
        result = replace(result, _model=initialize_new_columns(result.model, initializer))
    metrics, is_worse = _validate_update(result, batch, len(old_result.classes))
    return UpdateResult(_update_result(result, batch, len(old_result.classes)), metrics, is_worse)


def _check_new_labels(batch: LabelledBatch, old_label_count: int) -> None:
    """Raise `InputError` if most rows have a new label, since it is learnt against the other rows of its batch."""
    fractions = batch.indicators[batch.dataset.labels].mean(axis=0)[old_label_count:]
    if common_labels := batch.labels[old_label_count:][fractions > _MAX_NEW_LABEL_FRACTION].tolist():
        raise InputError(
            f"Most rows of the batch have the new label {format_list(common_labels)}. Add rows without it, or the "
            "model would predict it for every row."
        )


def _extend_result(result: MultilabelResult, labels: Array, columns: Array, feature_count: int) -> MultilabelResult:
    """Return the result with zero weights for the new columns, and a low constant score for each new label."""
    summary = result.summary
    assert summary
    new_label_count = len(labels) - len(result.classes)
    model = require_updatable(result.model).extend(np.eye(len(labels), len(result.classes)), columns, feature_count)
    offsets = np.pad(np.zeros(len(result.classes)), (0, new_label_count), constant_values=_UNKNOWN_LABEL_LOG_ODDS)
    summary = replace(
        summary,
        label_counts=np.pad(summary.label_counts, (0, new_label_count)),
        root_mean_squares=scatter_values(summary.root_mean_squares, columns, feature_count),
    )
    model = model.calibrate(np.ones(len(labels)), offsets)
    return replace(result, classes=labels, n_features=feature_count, _model=model, summary=summary)


def _update_result(result: MultilabelResult, batch: LabelledBatch, old_label_count: int) -> MultilabelResult:
    old_summary = result.summary
    assert old_summary
    source = InMemorySource(batch.dataset)
    statistics, _ = compute_column_statistics(source, result.config.n_jobs)
    batch_summary = summarise_rows(source, batch.indicators, statistics)
    summary = old_summary.merge_batch(batch_summary)
    model: SupportsUpdates
    if summary.calibration:
        summary.calibration = _extend_calibration(summary.calibration, summary.label_counts)
        model, update_count = _continue_hinge_updates(result, batch, batch_summary, summary, old_label_count)
    else:
        model, update_count = _average_with_batch_model(result, batch, batch_summary)
    return replace(result, _model=model, summary=summary, n_updates=result.n_updates + update_count)


def _extend_calibration(calibration: Calibration, label_counts: Array) -> Calibration:
    """Return the calibration in which each new label has the scale and offset of an old one of similar frequency."""
    old_label_count = len(calibration.scales)
    log_counts = np.log1p(label_counts)
    nearest_indices = abs(log_counts[old_label_count:, None] - log_counts[:old_label_count]).argmin(axis=1)
    indices = np.append(np.arange(old_label_count), nearest_indices)
    return Calibration(calibration.scales[indices], calibration.offsets[indices])


def _continue_hinge_updates(
    result: MultilabelResult,
    batch: LabelledBatch,
    batch_summary: MultilabelSummary,
    summary: MultilabelSummary,
    old_label_count: int,
) -> tuple[SparseLinearModel, int]:
    """Return the model after hinge updates on its uncalibrated scores, and their number. `summary` has all the rows.

    As in `SparseUpdate`, a column's rate is the batch's share of its values. A new label learns at the full rate.
    """
    # Reading `coef_` makes the weights dense.
    model = SparseLinearModel(
        sparse.csr_array(result.linear_model.get_sparse_weights()), result.linear_model.get_intercept()
    )
    calibration = summary.calibration
    assert calibration
    X, columns = drop_empty_columns(sparse.csr_array(batch.dataset.X))
    dataset = replace(batch.dataset, X=X)
    config = replace(
        result.config, max_iter=compute_epoch_count(int(summary.row_count), True), eta0=1 / summary.mean_weight
    )
    weight_fraction = batch_summary.total_weight / summary.total_weight
    batch_moments = weight_fraction * batch_summary.root_mean_squares[columns] ** 2
    rate_scaling = build_rate_scaling(batch_moments, summary.root_mean_squares[columns] ** 2)

    old_labels = slice(old_label_count)
    base_scores = (model.compute_scores(batch.dataset.X) - calibration.offsets) / calibration.scales
    scaled_dataset = rate_scaling.transform_dataset(dataset)
    old_config = replace(config, intercept_scaling=config.intercept_scaling * weight_fraction**0.5)
    old_run = train_with_sparse_weights(
        old_config,
        lambda epoch: [scaled_dataset],
        batch.labels[old_labels],
        len(columns),
        None,
        batch.indicators[:, old_labels],
        base_scores[:, old_labels],
    )
    delta = cast(SparseLinearModel, old_run.model).absorb_scaling(rate_scaling)
    offsets = np.zeros(len(batch.labels))
    update_count = old_run.n_updates
    if len(batch.labels) > old_label_count:
        new_labels = slice(old_label_count, None)
        new_run = train_with_sparse_weights(
            config,
            lambda epoch: [dataset],
            batch.labels[new_labels],
            len(columns),
            None,
            batch.indicators[:, new_labels],
        )
        new_model = cast(SparseLinearModel, new_run.model)
        weights = sparse.hstack([delta.weights, new_model.weights], "csr")
        delta = SparseLinearModel(weights, np.append(delta.intercept, new_model.intercept))
        offsets[new_labels] = calibration.offsets[new_labels] - _UNKNOWN_LABEL_LOG_ODDS
        update_count += new_run.n_updates
    updated_model = model.add_weights(delta.calibrate(calibration.scales, offsets), columns)
    return updated_model.round_weights() if model.is_rounded else updated_model, update_count


def _average_with_batch_model(
    result: MultilabelResult, batch: LabelledBatch, batch_summary: MultilabelSummary
) -> tuple[LinearModel, int]:
    """Return the mean of the model and a search's model of the batch, and the number of that search's updates.

    For each label, either model has the weight n·p·(1 - p), to which its precision is proportional.
    """
    assert result.summary
    parameters = SearchParameters(**result.search.parameters)
    source = InMemorySource(batch.dataset)
    batch_result = train_by_label_search(parameters, result.config, batch.labels, batch.indicators, source)
    batch_precisions = batch_summary.compute_label_precisions()
    total_precisions = batch_precisions + result.summary.compute_label_precisions()
    fractions = np.divide(
        batch_precisions, total_precisions, out=np.zeros(len(batch.labels)), where=total_precisions > 0
    )
    no_offsets = np.zeros(len(fractions))
    batch_model = batch_result.linear_model.to_dense().calibrate(fractions, no_offsets)
    old_model = result.linear_model.to_dense().calibrate(1 - fractions, no_offsets)
    return old_model.add_weights(batch_model, np.arange(result.n_features)), batch_result.n_updates


def _validate_update(
    result: MultilabelResult, batch: LabelledBatch, old_label_count: int
) -> tuple[dict[str, Any] | None, bool]:
    """Return the out-of-fold metrics before and after the update, or None for few rows, and whether it is worse."""
    dataset = batch.dataset
    unlabelled = replace(dataset, labels=np.zeros(len(dataset.labels), np.int32))
    duplicate_group_ids = find_duplicate_group_ids(unlabelled)
    cluster_ids = get_cluster_ids(dataset, duplicate_group_ids)
    if count_clusters(dataset, cluster_ids) < MIN_CLUSTER_COUNT:
        return None, False
    folds = limit_folds(make_folds(unlabelled, duplicate_group_ids, FOLD_COUNT, seed=0))
    max_fold_size = max(MIN_CLUSTER_COUNT, MAX_VALIDATION_SCORES // len(batch.labels))
    folds = [(training_indices, sample_rows(indices, max_fold_size)) for training_indices, indices in folds]
    fold_scores = []
    for training_indices, validation_indices in folds:
        fold_batch = batch._replace(dataset=dataset.take_rows(training_indices))
        fold_model = _update_result(result, fold_batch, old_label_count).model
        fold_scores.append(fold_model.compute_scores(dataset.X[validation_indices]))

    indices = np.concatenate([validation_indices for _, validation_indices in folds])
    y_true = batch.indicators[dataset.labels[indices]].toarray() > 0
    weights = dataset.weights[indices]
    old_metrics, old_losses = _compute_metrics_and_losses(
        result, result.model.compute_scores(dataset.X[indices]), y_true, weights
    )
    new_metrics, new_losses = _compute_metrics_and_losses(result, np.vstack(fold_scores), y_true, weights)
    metrics = {"rows": len(indices), "weighted": bool(np.ptp(weights)), "before": old_metrics, "after": new_metrics}
    return metrics, has_loss_increased(
        old_losses, new_losses, weights, None if cluster_ids is None else cluster_ids[indices]
    )


def _compute_metrics_and_losses(
    result: MultilabelResult, scores: Array, y_true: Array, weights: Array
) -> tuple[dict[str, float], Array]:
    """Return the metrics of `scores`, and each row's log loss, summed over the labels."""
    losses = np.logaddexp(0, np.where(y_true, -scores, scores)).sum(axis=1)
    return compute_multilabel_metrics(result, scores, y_true, weights), losses
