"""Train a multilabel model by binary relevance: one linear output per label, and one threshold for all labels.

`Dataset.labels` holds the index of each row's label set. That is a row of `membership`, a sparse indicator matrix of
shape (label sets, labels).
"""

from collections.abc import Iterable
from dataclasses import fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rosenblatt.core.config import PrimalConfig, SolverConfig
from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.data.dataset import Dataset, concatenate_datasets
from rosenblatt.core.data.matrix import CsrMatrix, check_value_range, compute_squared_norms, is_sparse
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.data.serialization import round_to_float16
from rosenblatt.core.metrics.multilabel import MultilabelCounts
from rosenblatt.core.model_selection import text_defaults
from rosenblatt.core.model_selection.budget import compute_epoch_count
from rosenblatt.core.model_selection.column_scaling import compute_column_statistics
from rosenblatt.core.model_selection.duplicates import RowHasher, find_duplicate_group_ids, merge_group_ids
from rosenblatt.core.model_selection.folds import Fold, compute_training_weights, make_folds
from rosenblatt.core.model_selection.holdout import HASH_FACTOR, compute_group_keys
from rosenblatt.core.model_selection.multilabel.result import MultilabelResult, MultilabelSummary
from rosenblatt.core.model_selection.near_duplicates import find_near_duplicate_group_ids
from rosenblatt.core.model_selection.problem import FIXED_SOLVER_OPTIONS, SearchProblem
from rosenblatt.core.model_selection.sample import is_text_matrix
from rosenblatt.core.model_selection.search import train_by_search
from rosenblatt.core.model_selection.stratified_sampling import to_quasi_uniform
from rosenblatt.core.model_selection.summary import INTERCEPT_SQUARED_NORM_RATIO, MAX_SQUARED_NORM_RATIO
from rosenblatt.core.models.base import calibrate_model
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.models.multilabel_decisions import find_micro_f1_threshold, fit_multilabel_calibration
from rosenblatt.core.models.probabilities import check_threshold
from rosenblatt.core.models.sparse_linear import round_sparse_weights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_parallel, resolve_thread_count
from rosenblatt.core.solvers.base import ProgressCallback
from rosenblatt.core.training.data_source import DataSource, LocalSource, sample_source
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import SearchResult, TrainingResult
from rosenblatt.core.training.run import train_with_sparse_weights
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.parameters import SearchParameters

_ONE_VS_REST_MARGIN_FACTOR = 1 / 2
"""Each side of a hyperplane gets half of the margin, so that their gap equals that between two classes."""

_SAMPLE_SIZE = 2000

MAX_VALIDATION_SCORES = 2**22
"""The limit on validation rows × labels in one split."""

_MAX_HOLDOUT_FRACTION = 1 / 5


class _Split(NamedTuple):
    """The two sides of a fold or a holdout."""

    training_source: DataSource
    validation_set: Dataset


class _Validation(NamedTuple):
    """The validation rows of all splits. `scores` is uncalibrated, and like `y_true` has shape (rows, labels)."""

    scores: Array
    y_true: Array
    weights: Array


def train_binary_relevance(
    parameters: SearchParameters,
    source: DataSource,
    labels: Array,
    membership: CsrMatrix,
    on_progress: ProgressCallback | None,
    folds: list[Fold] | None = None,
) -> MultilabelResult:
    """Return the calibrated model, with the threshold that maximises micro F1 on the validation rows."""
    _check_parameters(parameters)
    sample = sample_source(source, _SAMPLE_SIZE)
    check_value_range(sample.X)
    is_text = is_text_matrix(sample.X)
    mean_squared_norm = float(compute_squared_norms(sample.X).mean()) or 1.0
    config = _build_hinge_config(parameters, source.active_row_count, sample.mean_weight, mean_squared_norm)
    statistics, _ = compute_column_statistics(source, config.n_jobs)
    summary = summarise_rows(source, membership, statistics)

    # Features other than text need a search's scaling and logistic update, but a search needs the rows in memory.
    is_in_memory = source.in_memory_dataset is not None
    uses_search = is_in_memory and (not is_text or parameters.soft is True or parameters.margins is not None)
    if uses_search:
        train = partial(train_by_label_search, parameters, config, labels, membership)
    else:
        train = partial(_train_with_fixed_margin, config, labels, membership, on_progress)

    max_validation_rows = MAX_VALIDATION_SCORES // len(labels)
    if dataset := source.in_memory_dataset:
        folds = folds or _make_folds(dataset, parameters.cv, config, statistics if is_text else None)
        splits = _split_by_folds(dataset, folds, max_validation_rows)
        thread_count = resolve_thread_count(config.n_jobs)
    else:
        splits = [_split_by_holdout(source, sample, max_validation_rows)]
        thread_count = 1
    training_sources = [source, *(split.training_source for split in splits)]
    final_result, *split_results = map_parallel(train, training_sources, thread_count)

    scores, y_true, weights = _score_splits(splits, split_results, membership)
    expected_scale = 1.0 if uses_search else 2 / config.margin
    calibration = fit_multilabel_calibration(scores, y_true, weights, expected_scale, summary.label_counts)
    summary.calibration = None if uses_search else calibration
    log_odds = calibration.transform_scores(scores)
    is_always_labelled = bool(np.diff(membership.indptr)[sample.labels].all())
    metrics = {
        "threshold": find_micro_f1_threshold(log_odds, y_true, weights, is_always_labelled),
        "always_labelled": is_always_labelled,
        "rows": len(y_true),
        "folds": len(splits),
    }
    search_parameters = {field.name: getattr(parameters, field.name) for field in fields(SearchParameters)}
    search = SearchResult(
        search_parameters, config.margin / mean_squared_norm, None, {}, metrics, is_standardised=False
    )
    model = calibrate_model(final_result.model, calibration.scales, calibration.offsets)
    if is_text:
        model = round_sparse_weights(model)
        summary.root_mean_squares = round_to_float16(summary.root_mean_squares)
    result = MultilabelResult(**vars(replace(final_result, _model=model)), search=search, summary=summary)
    search.metrics = compute_multilabel_metrics(result, log_odds, y_true, weights) | metrics
    return result


def compute_multilabel_metrics(
    result: MultilabelResult, log_odds: Array, y_true: Array, weights: Array
) -> dict[str, float]:
    """Return the metrics of the labels that `result` predicts from `log_odds`."""
    y_predicted = result.predict_classes(log_odds, result.classes, result.threshold) > 0
    counts = MultilabelCounts(len(result.classes))
    counts.add_predictions(y_true, y_predicted, log_odds, weights)
    return counts.compute_metrics()


def summarise_rows(source: DataSource, membership: CsrMatrix, statistics: ColumnStatistics) -> MultilabelSummary:
    """Return the summary of `source`, whose columns have `statistics`. It has no calibration yet."""

    def sum_label_set_weights(chunk: Dataset, offset: int) -> Array:
        return np.bincount(chunk.labels, chunk.get_row_weights(), membership.shape[0])

    label_set_weights = np.sum(list(source.map_chunks(sum_label_set_weights)), axis=0)
    mean_weight = float(label_set_weights.sum() / source.active_row_count)
    label_counts = label_set_weights @ membership / mean_weight
    root_mean_squares = np.hypot(statistics.means, statistics.standard_deviations)
    return MultilabelSummary(source.active_row_count, mean_weight, label_counts, root_mean_squares, calibration=None)


def _check_parameters(parameters: SearchParameters) -> None:
    """Raise `InputError` for a parameter that a multilabel model does not support."""
    unsupported_names = [
        name for name in ("class_weight", "scoring", "gammas", "positive") if getattr(parameters, name) is not None
    ]
    if parameters.kernel != "linear":
        unsupported_names.append("kernel")
    if unsupported_names:
        options = format_list([f"`{name}=`" for name in unsupported_names])
        raise InputError(f"A multilabel model (several labels per row) is linear, and does not support {options}.")
    check_threshold(parameters.threshold, 2)


def _build_hinge_config(
    parameters: SearchParameters, row_count: int, mean_weight: float, mean_squared_norm: float
) -> PrimalConfig:
    """Return the configuration of the one-vs-rest hinge update, with the default margin for text."""
    config = PrimalConfig.from_options(vars(parameters) | FIXED_SOLVER_OPTIONS)
    return replace(
        config,
        multi_class="ovr",
        max_iter=compute_epoch_count(row_count, is_linear=True),
        eta0=1 / mean_weight,
        random_state=config.draw_seed(),
        margin=_ONE_VS_REST_MARGIN_FACTOR * text_defaults.TEXT_MARGIN * mean_squared_norm,
        intercept_scaling=(INTERCEPT_SQUARED_NORM_RATIO * mean_squared_norm) ** 0.5,
        max_squared_norm=MAX_SQUARED_NORM_RATIO * mean_squared_norm,
    )


def _train_with_fixed_margin(
    config: SolverConfig, labels: Array, membership: CsrMatrix, on_progress: ProgressCallback | None, source: DataSource
) -> TrainingResult:
    """Return the result of one run of the sparse solver, which trains all labels together."""
    assert isinstance(source, LocalSource)

    def read_sparse_chunks(epoch: int) -> Iterable[Dataset]:
        return map(_to_sparse_chunk, source.read_chunks(config.random_state, epoch))

    return train_with_sparse_weights(config, read_sparse_chunks, labels, source.feature_count, on_progress, membership)


def _to_sparse_chunk(chunk: Dataset) -> Dataset:
    """Check the range of the chunk's values, and return it with a sparse `X`."""
    check_value_range(chunk.X)
    if is_sparse(chunk.X):
        return chunk
    return replace(chunk, X=sparse.csr_array(chunk.X))


def train_by_label_search(
    parameters: SearchParameters, config: SolverConfig, labels: Array, membership: CsrMatrix, source: DataSource
) -> TrainingResult:
    """Return the stacked models of a separate binary search for each label. `source` must be in memory."""
    dataset = source.in_memory_dataset
    assert dataset is not None
    parameters = replace(parameters, threshold=None)
    indicators = sparse.csc_array(membership[dataset.labels])
    label_models = []
    n_updates = 0
    for label_index in range(len(labels)):
        binary_labels = (indicators[:, [label_index]].toarray()[:, 0] > 0).astype(np.int32)
        binary_dataset = replace(dataset, classes=np.arange(2), output_weights=np.ones(1), labels=binary_labels)
        class_counts = binary_dataset.count_rows_by_class()
        if class_counts.all():
            result = train_by_search(SearchProblem(parameters, InMemorySource(binary_dataset)))
            label_models.append(result.linear_model.to_dense())
            n_updates += result.n_updates
        else:
            # Laplace smoothing gives the log-odds of a label that no row has, or that every row has.
            label_models.append(LinearModel(np.zeros((1, source.feature_count)), np.diff(np.log(class_counts + 1))))

    coef = np.vstack([model.coef for model in label_models])
    intercept = np.concatenate([model.intercept for model in label_models])
    model = LinearModel(coef, intercept)
    return TrainingResult(config, labels, source.feature_count, model, n_updates=n_updates, stop_reason="max_iter")


def _make_folds(
    dataset: Dataset, fold_count: int, config: SolverConfig, text_statistics: ColumnStatistics | None
) -> list[Fold]:
    """Return unstratified folds that keep together groups, duplicates and, for text, near-duplicates."""
    unlabelled = replace(dataset, labels=np.zeros(len(dataset.labels), np.int32))
    group_ids = find_duplicate_group_ids(unlabelled)
    if text_statistics:
        near_duplicate_ids = find_near_duplicate_group_ids(unlabelled, text_statistics.nonzero_fractions)
        group_ids = merge_group_ids(group_ids, near_duplicate_ids)
    return text_defaults.limit_folds(make_folds(unlabelled, group_ids, fold_count, config.random_state))


def _split_by_folds(dataset: Dataset, folds: list[Fold], max_validation_rows: int) -> list[_Split]:
    splits = []
    for fold in folds:
        _, validation_indices = fold
        training_source = InMemorySource(replace(dataset, weights=compute_training_weights(dataset, fold)))
        splits.append(_Split(training_source, dataset.take_rows(sample_rows(validation_indices, max_validation_rows))))
    return splits


def _split_by_holdout(source: DataSource, sample: Dataset, max_validation_rows: int) -> _Split:
    """Return one split of a streamed source. Rows are assigned by hash, so duplicates and groups stay together."""
    if sample.times is not None:
        raise InputError("`time=` with multilabel data requires all rows in memory. Increase `memory=`.")
    hasher = RowHasher(ColumnStatistics.from_dataset(sample), n_jobs=None)
    holdout_fraction = min(_MAX_HOLDOUT_FRACTION, max_validation_rows / source.active_row_count)

    def compute_holdout_mask(chunk: Dataset) -> Array:
        if chunk.groups is None:
            return to_quasi_uniform(hasher(chunk.X) * HASH_FACTOR) < holdout_fraction
        return compute_group_keys(chunk.groups) < holdout_fraction

    def take_holdout_rows(chunk: Dataset, offset: int) -> Dataset:
        return chunk.take_rows(np.flatnonzero(compute_holdout_mask(chunk)))

    def zero_holdout_weights(chunk: Dataset) -> Dataset:
        return replace(chunk, weights=chunk.get_row_weights() * ~compute_holdout_mask(chunk))

    validation_set = concatenate_datasets(list(source.map_chunks(take_holdout_rows)))
    return _Split(source.apply_weights(zero_holdout_weights), validation_set)


def _score_splits(splits: list[_Split], results: list[TrainingResult], membership: CsrMatrix) -> _Validation:
    """Return the scores that each split's model gives to its validation rows, with their labels and weights."""
    scores = []
    label_parts = []
    for split, result in zip(splits, results, strict=True):
        validation_set = split.validation_set
        scores.append(result.model.compute_scores(validation_set.X))
        label_parts.append(replace(validation_set, X=np.empty((len(validation_set.labels), 0))))
    dataset = concatenate_datasets(label_parts)
    y_true = membership[dataset.labels].toarray() > 0
    return _Validation(np.vstack(scores), y_true, dataset.get_row_weights() / dataset.mean_weight)
