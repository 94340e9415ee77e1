"""Detect data leakage, which inflates a model's metrics: columns that reveal the label, and duplicated test rows."""

import numpy as np

from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.data.dataset import Dataset, concatenate_datasets, make_unweighted_dataset
from rosenblatt.core.model_selection.duplicates import (
    RowHasher,
    find_duplicate_group_ids,
    get_cluster_ids,
    group_duplicates_by_hash,
)
from rosenblatt.core.model_selection.sample import compute_class_counts_and_totals
from rosenblatt.core.model_selection.stratified_sampling import draw_stratified_sample
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource, sample_source
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.preprocessing.base import FeatureEncoder

_SAMPLE_ROW_COUNT = 2000
# The sample is divided equally among the classes, but a class's quota is at least this many rows.
_MIN_CLASS_QUOTA = 20
# With fewer rows, in total or in a class, a column may separate the classes by chance.
_MIN_ROW_COUNT = 30
_MIN_CLASS_ROW_COUNT = 5
# A column leaks if its label agreement, averaged over the classes, reaches this fraction.
_MIN_LEAK_AGREEMENT = 0.95


def find_leaking_columns(source: DataSource, features: FeatureEncoder) -> list[str]:
    """Return the names of the columns that each determine the label, such as a cancellation date for churn.

    With the rows sorted by such a column, nearly every row of every class is followed by a row of the same class.
    """
    sample = _sample_independent_rows(source)
    column_names, column_values = features.extract_input_columns(sample.X)
    class_counts = sample.count_rows_by_class()
    frequent_classes = np.flatnonzero(class_counts >= _MIN_CLASS_ROW_COUNT)
    input_count = len(column_names) + int(features.has_text)
    if len(sample.labels) < _MIN_ROW_COUNT or len(frequent_classes) < 2 or input_count < 2:
        return []

    successor_counts = _count_same_class_successors(column_values, sample.labels, len(class_counts))
    # The last row of a class is never followed by a row of the same class.
    max_successor_counts = class_counts[frequent_classes] - 1
    agreements = (successor_counts[:, frequent_classes] / max_successor_counts).mean(axis=1)
    return [name for name, agreement in zip(column_names, agreements, strict=True) if agreement >= _MIN_LEAK_AGREEMENT]


def _sample_independent_rows(source: DataSource) -> Dataset:
    """Return a shuffled, stratified sample with at most one row of each group or set of duplicates.

    Related rows would inflate the label agreement, and so would the file's order among rows with equal values.
    """
    class_counts, class_totals = compute_class_counts_and_totals(source)
    class_quota = max(_SAMPLE_ROW_COUNT / len(class_counts), _MIN_CLASS_QUOTA)
    sample = draw_stratified_sample(source, np.minimum(class_counts, class_quota), class_counts, class_totals)
    cluster_ids = get_cluster_ids(sample, find_duplicate_group_ids(sample))
    if cluster_ids is None:
        row_indices = np.arange(len(sample.labels))
    else:
        _, row_indices = np.unique(cluster_ids, return_index=True)
    return sample.take_rows(np.random.default_rng(0).permutation(np.sort(row_indices)))


def _count_same_class_successors(column_values: Array, labels: Array, class_count: int) -> Array:
    """Return how many rows are followed by a row of the same class, when the rows are sorted by each column in turn.

    `column_values` has shape (rows, columns), and the result has shape (columns, classes).
    """
    column_count = column_values.shape[1]
    sorted_labels = labels[np.argsort(column_values.T, axis=1, kind="stable")]
    column_indices, positions = np.nonzero(sorted_labels[:, 1:] == sorted_labels[:, :-1])
    cell_indices = column_indices * class_count + sorted_labels[column_indices, positions]
    return np.bincount(cell_indices, minlength=column_count * class_count).reshape(column_count, class_count)


class DuplicateRowCounter:
    """Counts, in `duplicate_count`, the test rows that are duplicates of training rows."""

    def __init__(self, training_set: Dataset) -> None:
        self._training_set = training_set
        self._training_sample = sample_source(InMemorySource(training_set), _SAMPLE_ROW_COUNT)
        self._hasher = RowHasher(ColumnStatistics.from_dataset(self._training_sample), None)
        self._training_hashes = self._hasher(training_set.X)
        self.duplicate_count = 0

    def add_test_rows(self, test_set: Dataset) -> None:
        """Count the rows of `test_set` that equal a training row, except those that are likely to by chance."""
        test_hashes = self._hasher(test_set.X)
        has_match = np.isin(test_hashes, self._training_hashes)
        if not has_match.any():
            return
        matching_training_rows = self._training_set.take_rows(
            np.flatnonzero(np.isin(self._training_hashes, test_hashes))
        )
        matching_test_rows = test_set.take_rows(np.flatnonzero(has_match))
        # The training sample shows how likely rows are to be equal by chance.
        datasets = [self._training_sample, matching_training_rows, matching_test_rows]
        combined = concatenate_datasets(
            [make_unweighted_dataset(dataset.X, dataset.labels, dataset.classes) for dataset in datasets]
        )
        coincidental_hashes = group_duplicates_by_hash(combined, self._hasher(combined.X))[1]
        self.duplicate_count += int(np.count_nonzero(~np.isin(test_hashes[has_match], coincidental_hashes)))
