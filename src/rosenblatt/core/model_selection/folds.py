"""Stratified, grouped and time-ordered folds. Importing scikit-learn would take longer than most searches."""

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.model_selection.duplicates import get_cluster_ids
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

type Fold = tuple[Array, Array]
"""The indices of the training rows, and those of the validation rows."""

_MIN_ROWS_PER_CATEGORY = 20
"""From this many rows per id, an id's class frequencies are more than noise."""


def make_folds(dataset: Dataset, duplicate_group_ids: Array | None, fold_count: int, seed: int) -> list[Fold]:
    """Return up to `fold_count` folds, none of which splits a group or a set of duplicates."""
    if len(dataset.labels) == 1:  # A stream must be able to start from one row.
        return [(np.zeros(1, int), np.zeros(1, int))]

    if dataset.times is None:
        folds = make_stratified_folds(dataset.labels, fold_count, seed, get_cluster_ids(dataset, duplicate_group_ids))
    else:
        folds = _make_time_ordered_folds(dataset.times, fold_count)
    if dataset.get_split_metadata():
        for cluster_ids in (duplicate_group_ids, dataset.groups):
            if cluster_ids is not None:
                folds = [_drop_leaked_rows(fold, cluster_ids) for fold in folds]

    folds = [(training, validation) for training, validation in folds if len(training) and len(validation)]
    if folds:
        return folds
    if dataset.times is None:
        cause = "the rows have too few groups; at least 2 distinct ones are required"
    else:
        cause = "every later row is a duplicate of an earlier row or shares its group"
    raise InputError(f"No cross-validation fold has both training and validation rows, because {cause}.")


def _drop_leaked_rows(fold: Fold, cluster_ids: Array) -> Fold:
    """Return the fold without the validation rows whose cluster also has training rows."""
    training_indices, validation_indices = fold
    is_leaked = np.isin(cluster_ids[validation_indices], cluster_ids[training_indices])
    return training_indices, validation_indices[~is_leaked]


def compute_training_weights(dataset: Dataset, fold: Fold) -> Array:
    """Return each row's weight times the number of times that it occurs among the fold's training rows."""
    training_indices, _ = fold
    return np.bincount(training_indices, minlength=len(dataset.labels)) * dataset.get_row_weights()


def get_fold_type(dataset: Dataset, duplicate_group_ids: Array | None) -> str:
    """Return what `make_folds` splits by, as the value of the `folds_by` metric."""
    if dataset.times is not None:
        return "time"
    if dataset.groups is not None:
        return "groups"
    if duplicate_group_ids is not None:
        return "copies"
    return "classes"


def make_stratified_folds(labels: Array, fold_count: int, seed: int, groups: Array | None = None) -> list[Fold]:
    """Return folds to which each class's rows are assigned in round-robin order.

    With `groups`, each group is assigned whole, and is stratified by its rarest class.
    """
    rng = np.random.default_rng(seed)
    if groups is None:
        group_indices = np.arange(len(labels))
        strata = labels
        order = rng.permutation(len(labels))
    else:
        _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
        # Groups are numbered by first occurrence, so that the folds do not depend on the groups' names.
        group_indices = np.argsort(np.argsort(first_rows))[group_indices]
        frequency_ranks = np.argsort(np.argsort(np.bincount(labels), kind="stable"))[labels]
        strata = np.full(len(first_rows), frequency_ranks.max())
        np.minimum.at(strata, group_indices, frequency_ranks)
        order = rng.permutation(len(strata))
        # Groups of similar size go to different folds.
        order = order[np.argsort(np.bincount(group_indices)[order], kind="stable")]

    group_count = len(strata)
    order = order[np.argsort(strata[order], kind="stable")]
    group_folds = np.empty(group_count, np.intp)
    group_folds[order] = np.arange(group_count) % fold_count
    row_folds = group_folds[group_indices]
    return [
        (np.flatnonzero(row_folds != fold_index), np.flatnonzero(row_folds == fold_index))
        for fold_index in range(min(fold_count, group_count))
    ]


def _make_time_ordered_folds(times: Array, fold_count: int) -> list[Fold]:
    """Return folds that split the later half of the rows into periods, and train on all rows before each period."""
    start_times = np.unique(compute_time_cutoffs(times, 0.5 + 0.5 * np.arange(fold_count) / fold_count))
    end_times = [*start_times[1:], np.inf]
    return [
        (np.flatnonzero(times < start_time), np.flatnonzero((times >= start_time) & (times < end_time)))
        for start_time, end_time in zip(start_times, end_times, strict=True)
    ]


def compute_time_cutoffs(times: Array, fractions: Array) -> Array:
    """Return, for each fraction, the time before which about that fraction of the rows lie: never the earliest."""
    unique_times, counts = np.unique(times, return_counts=True)
    if len(unique_times) < 2:
        raise InputError("`time=` requires at least 2 distinct values, but every row has the same time.")
    cutoff_indices = 1 + np.searchsorted(np.cumsum(counts), fractions * len(times))
    return unique_times[np.minimum(cutoff_indices, len(unique_times) - 1)]


def has_categorical_groups(dataset: Dataset) -> bool:
    """Return whether a group is like a shop, with many rows of different classes, rather than like a patient.

    Future rows will then have the same ids, and folds that kept each group together would treat its effect as noise.
    """
    if dataset.groups is None:
        return False
    labels = dataset.labels
    _, first_rows, group_indices = np.unique(dataset.groups, return_index=True, return_inverse=True)
    if len(labels) < _MIN_ROWS_PER_CATEGORY * len(first_rows):
        return False
    has_mixed_labels = np.bincount(group_indices, labels != labels[first_rows][group_indices]) > 0
    is_minority = labels != dataset.count_rows_by_class().argmax()
    minority_rows_in_mixed_groups = has_mixed_labels[group_indices][is_minority].sum()
    return bool(2 * minority_rows_in_mixed_groups > is_minority.sum())
