"""Assign rows to the training, validation and test splits."""

import numpy as np

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.model_selection.duplicates import find_duplicate_group_ids, get_cluster_ids
from rosenblatt.core.model_selection.folds import compute_time_cutoffs
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

TRAINING_SPLIT = 0
VALIDATION_SPLIT = 1
TEST_SPLIT = 2
_UNUSED_SPLIT = 3
_TIME_QUANTILES = (0.6, 0.8)
"""The fractions of the rows that precede the validation split and the test split."""


def assign_splits(dataset: Dataset, seed: int) -> Array:
    """Return the split of each row: by time if rows have times, and otherwise stratified by class.

    Groups and duplicates are never divided: a row whose duplicate or group is in an earlier split is left unused.
    """
    duplicate_group_ids = find_duplicate_group_ids(dataset)
    if dataset.times is not None:
        cutoffs = compute_time_cutoffs(dataset.times, np.array(_TIME_QUANTILES))
        splits = np.searchsorted(cutoffs, dataset.times, "right")
    else:
        cluster_ids = get_cluster_ids(dataset, duplicate_group_ids)
        if cluster_ids is None:
            return assign_stratified_splits(dataset.labels, seed)
        splits = _assign_cluster_splits(dataset.labels, cluster_ids, seed)

    for group_ids in (duplicate_group_ids, dataset.groups):
        if group_ids is not None:
            _exclude_leaking_rows(splits, group_ids)
    if not np.bincount(splits, minlength=_UNUSED_SPLIT)[:_UNUSED_SPLIT].all():
        raise InputError("There are too few times or groups for training, validation and test splits.")
    return splits


def assign_stratified_splits(labels: Array, seed: int) -> Array:
    """Return the split of each row, with 60% of each class for training, 20% for validation and 20% for the test."""
    splits = np.full(len(labels), TRAINING_SPLIT, np.int8)
    rng = np.random.default_rng(seed)
    for label in np.unique(labels):
        indices = rng.permutation(np.flatnonzero(labels == label))
        holdout_size = round(len(indices) / 5)
        splits[indices[:holdout_size]] = VALIDATION_SPLIT
        splits[indices[holdout_size : 2 * holdout_size]] = TEST_SPLIT
    if (splits == TRAINING_SPLIT).all():
        raise InputError("There are too few rows for training, validation and test splits: a class needs 3 rows.")
    return splits


def _assign_cluster_splits(labels: Array, cluster_ids: Array, seed: int) -> Array:
    """Return the split of each row. Whole clusters are assigned, stratified by the label of their first row."""
    _, first_rows, cluster_indices = np.unique(cluster_ids, return_index=True, return_inverse=True)
    appearance_order = np.argsort(first_rows)
    ordered_splits = assign_stratified_splits(labels[first_rows[appearance_order]], seed)
    cluster_splits = ordered_splits[np.argsort(appearance_order)]
    return cluster_splits[cluster_indices]


def _exclude_leaking_rows(splits: Array, group_ids: Array) -> None:
    """Mark as unused, in place, each row whose group also occurs in an earlier split."""
    for split in (VALIDATION_SPLIT, TEST_SPLIT):
        is_in_earlier_split = np.isin(group_ids, group_ids[splits < split])
        splits[(splits == split) & is_in_earlier_split] = _UNUSED_SPLIT
