"""`Dataset`, the rows with their labels and weights that solvers take, and the encoding and weighting of classes."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rosenblatt.core.data.basis_rows import BasisRows
from rosenblatt.core.data.matrix import Matrix, as_matrix, is_sparse, vstack_matrices
from rosenblatt.core.runtime.jit import Array, as_read_only
from rosenblatt.errors import InputError

_MAX_LIST_SEARCH_COMPARISONS = 64
"""Up to this many comparisons, searching a Python list takes less time than the overhead of NumPy's calls."""
_MAX_REPORTED_LABELS = 10
_MAX_REPORTED_CLASSES = 20
_NO_WEIGHTS = np.empty(0)


@dataclass(slots=True)
class Dataset:
    """A feature matrix with encoded labels, weights and the metadata for cross-validation."""

    X: Matrix
    classes: Array
    """The sorted, distinct class labels."""
    labels: Array
    """Each row's index into `classes`, as int32."""
    weights: Array
    """Each row's weight, or an empty array if all are 1. A row of weight 0 is inactive: solvers skip it."""
    output_weights: Array
    """For each output, an additional weight on the rows of that output's class."""
    source_indices: Array | None = None
    """Each row's index in the whole data source, if this dataset is one chunk of it."""
    groups: Array | None = None
    """Each row's integer group id. A fold never splits a group between training and validation."""
    times: Array | None = None
    """For time-ordered folds, a number for each row that increases with time."""

    @property
    def output_count(self) -> int:
        return len(self.output_weights)

    @property
    def active_row_count(self) -> int:
        """The number of rows whose weight is not 0."""
        if len(self.weights):
            return int(np.count_nonzero(self.weights))
        return len(self.labels)

    @property
    def mean_weight(self) -> float:
        """The mean weight of the active rows, or 1 if there are none."""
        if not len(self.weights):
            return 1.0
        mean_weight = float(self.weights.sum() / max(1, self.active_row_count))
        return mean_weight or 1.0

    def take_rows(self, rows: Array | slice) -> Dataset:
        """Return a dataset of the selected rows, without `source_indices`."""
        weights = self.weights
        if len(weights):
            weights = weights[rows].copy()
        split_metadata = {name: values[rows].copy() for name, values in self.get_split_metadata().items()}
        X = self.X[rows]
        return replace(
            self,
            X=X if isinstance(X, BasisRows) else as_matrix(X),
            labels=self.labels[rows].copy(),
            weights=weights,
            source_indices=None,
            **split_metadata,
        )

    def get_split_metadata(self) -> dict[str, Any]:
        """Return those of `groups` and `times` that are not None, as keyword arguments for the constructor."""
        arrays = {"groups": self.groups, "times": self.times}
        return {name: values for name, values in arrays.items() if values is not None}

    def get_row_weights(self) -> Array:
        """Return a weight for every row, even if `weights` is empty."""
        if len(self.weights):
            return self.weights
        return np.ones(len(self.labels))

    def slice_rows(self, start: int, stop: int) -> Dataset:
        """Return a view of the rows from `start` to `stop`, without `source_indices`, `groups` and `times`."""
        X = self.X
        if is_sparse(X):
            entries = slice(X.indptr[start], X.indptr[stop])
            indptr = X.indptr[start : stop + 1] - entries.start
            X = sparse.csr_array((X.data[entries], X.indices[entries], indptr), (stop - start, X.shape[1]))
        else:
            X = X[start:stop]
        return Dataset(X, self.classes, self.labels[start:stop], self.weights[start:stop], self.output_weights)

    def select_active_rows(self) -> Dataset:
        """Return the rows whose weight is not 0."""
        if self.active_row_count == len(self.labels):
            return self
        return self.take_rows(np.flatnonzero(self.weights))

    def count_rows_by_class(self) -> Array:
        """Return the number of active rows in each class."""
        labels = self.labels
        if len(self.weights):
            labels = labels[self.weights > 0]
        if len(self.classes) == 2:
            second_class_count = np.count_nonzero(labels)
            return np.array([len(labels) - second_class_count, second_class_count])
        return np.bincount(labels, minlength=len(self.classes))

    def sum_weights_by_class(self) -> Array:
        """Return the total weight of the rows in each class."""
        weights = self.weights if len(self.weights) else None
        return np.bincount(self.labels, weights, minlength=len(self.classes))


def concatenate_datasets(datasets: list[Dataset]) -> Dataset:
    """Return one dataset of all the rows. This empties `datasets`, so that memory holds the rows only once."""
    if len(datasets) == 1:
        return datasets.pop()
    classes = datasets[0].classes
    output_weights = datasets[0].output_weights
    labels = np.concatenate([dataset.labels for dataset in datasets])
    weights = np.concatenate([dataset.weights for dataset in datasets])
    matrices = [dataset.X for dataset in datasets]
    split_metadata: dict[str, Any] = {}
    for name in datasets[0].get_split_metadata():
        split_metadata[name] = np.concatenate([dataset.get_split_metadata()[name] for dataset in datasets])
    datasets.clear()
    return Dataset(vstack_matrices(matrices), classes, labels, weights, output_weights, **split_metadata)


def find_classes(y: Array) -> Array:
    """Return the sorted, distinct labels."""
    if y.dtype.kind in "biuf":  # Two numeric classes can be found without sorting.
        extremes = y[[y.argmin(), y.argmax()]]
        if np.count_nonzero(y == extremes[0]) + np.count_nonzero(y == extremes[1]) == len(y):
            return extremes
    try:
        if y.dtype.kind == "O":
            return np.array(sorted(set(y.tolist())), object)
        return np.unique(y)
    except TypeError as error:
        raise InputError(f"y has missing labels, or labels of mixed types: {error}") from None


def match_labels(y: Array, classes: Array) -> tuple[Array, Array]:
    """Return each label's index in the sorted `classes`, and a mask of the labels for which that index is valid."""
    if len(classes) == 2:
        is_second_class = y == classes[1]
        labels = is_second_class.astype(np.int32)
        is_known = is_second_class | (y == classes[0])
    elif y.dtype.kind == "O" or classes.dtype.kind == "O":
        indices_by_label = {label: index for index, label in enumerate(classes.tolist())}
        labels = np.array([indices_by_label.get(label, -1) for label in y.tolist()], np.int32)
        is_known = labels >= 0
    else:
        labels = np.searchsorted(classes[:-1], y).astype(np.int32)
        is_known = classes[labels] == y
    return labels, is_known


def encode_labels(y: Array, classes: Array) -> Array:
    """Return each label's index in the sorted `classes`, as int32. An unknown label raises `InputError`."""
    if len(y) * len(classes) <= _MAX_LIST_SEARCH_COMPARISONS:
        try:
            return np.fromiter(map(classes.tolist().index, y.tolist()), np.int32, len(y))
        except ValueError, TypeError:
            pass  # The code below reports the unknown label.
    labels, is_known = match_labels(y, classes)
    if not is_known.all():
        unknown_labels = list(dict.fromkeys(y[~is_known].tolist()))
        raise InputError(
            f"y has labels {unknown_labels[:_MAX_REPORTED_LABELS]} "
            f"that are not among the classes {classes.tolist()[:_MAX_REPORTED_CLASSES]}."
        )
    return labels


def count_outputs(classes: Array) -> int:
    """Return the number of scores that a model computes for a row: one for two classes, and otherwise one per class."""
    return 1 if len(classes) == 2 else len(classes)


def make_dataset(X: Matrix, y: Array, classes: Array, sample_weight: ArrayLike | None = None) -> Dataset:
    """Return a dataset from the user's labels `y` and `sample_weight`, after validating both."""
    if len(classes) < 2:
        raise InputError(f"Training needs two classes or more, but there is only one class: {classes[0]}.")
    dataset = make_unweighted_dataset(X, encode_labels(y, classes), classes)
    if sample_weight is not None:
        dataset.weights = _validate_sample_weight(sample_weight, len(y))
    return dataset


def make_unweighted_dataset(X: Matrix, labels: Array, classes: Array) -> Dataset:
    """Return a dataset with unit weights, from `labels` that are already indices into `classes`."""
    return Dataset(X, classes, labels, _NO_WEIGHTS, _get_unit_weights(count_outputs(classes)))


@functools.cache
def _get_unit_weights(count: int) -> Array:
    return as_read_only(np.ones(count))


def _validate_sample_weight(sample_weight: ArrayLike, row_count: int) -> Array:
    """Return `sample_weight` as a new float64 array of `row_count` elements. A scalar applies to every row."""
    weights = np.array(sample_weight, np.float64)
    if weights.ndim == 0:
        weights = np.full(row_count, weights)
    if weights.shape != (row_count,):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {row_count} rows.")
    is_valid = (weights >= 0) & (weights < np.inf)
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        value = "NaN" if np.isnan(weights[row]) else weights[row]
        raise InputError(f"sample_weight must be finite and not negative, but row {row} has {value}.")
    if not weights.any():
        raise InputError("Every sample_weight is zero; at least one weight must be above zero.")
    return weights


def apply_class_weights(dataset: Dataset, by_class: Array, multi_class: str) -> Dataset:
    """Return the dataset with the weights `by_class`, one for each class, applied to its rows.

    In one-vs-rest training, a class's weight applies only to that class's output, as in scikit-learn.
    """
    if dataset.output_count > 1 and multi_class == "ovr":
        return replace(dataset, output_weights=by_class)
    row_weights = dataset.weights if len(dataset.weights) else 1.0
    return replace(dataset, weights=by_class[dataset.labels] * row_weights)


def compute_class_weights(class_weight: Any, classes: Array, class_totals: Array) -> Array:
    """Return a weight for each class, from the user's `class_weight`: "balanced", or a dict from label to weight.

    `class_totals` has the total weight of the rows in each class.
    """
    if class_weight == "balanced":
        return class_totals.sum() / len(classes) / np.where(class_totals > 0, class_totals, np.inf)
    class_labels = classes.tolist()
    unknown_labels = [label for label in class_weight if label not in class_labels]
    # A fold may lack a class, so an unknown key is an error only if it could be a misspelling of an unweighted class.
    if unknown_labels and any(label not in class_weight for label in class_labels):
        raise InputError(f"class_weight names {unknown_labels}, which are not among the classes {class_labels}.")
    weights = np.array([class_weight.get(label, 1.0) for label in class_labels], np.float64)
    is_valid = (weights >= 0) & (weights < np.inf)
    if not is_valid.all() or not weights.any():
        raise InputError(f"class_weight must be finite, not negative and not all zero. Got {class_weight}.")
    return weights
