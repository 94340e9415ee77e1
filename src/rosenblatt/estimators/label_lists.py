"""Multilabel targets as a list of labels for each row."""

from itertools import chain, islice
from typing import Any

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

_ROW_TYPES = (list, tuple, set, frozenset, np.ndarray)


def is_label_lists(y: Any) -> bool:
    """Return whether y has a collection of labels for each row, and is neither a column nor a matrix of numbers."""
    if len(getattr(y, "shape", [0])) != 1 or not (isinstance(y, list | tuple) or hasattr(y, "shape")):
        return False
    if not any(isinstance(row, _ROW_TYPES) or hasattr(row, "to_list") for row in islice(y, 1)):
        return False
    rows = _to_rows(y)
    lengths = set(map(len, rows))
    if len(lengths) > 1 or isinstance(rows[0], set | frozenset):
        return True
    return lengths != {1} and all(isinstance(label, str) for label in rows[0])


def _to_rows(y: Any) -> list[Any]:
    rows = y.to_list() if hasattr(y, "to_list") else list(y)
    for index, row in enumerate(rows):
        if not isinstance(row, _ROW_TYPES):
            raise InputError(
                f"Each row of y must be a list of labels, or [] for none; row {index} (counting from 0) is {row!r}."
            )
    return rows


def to_label_sets(y: Any, row_count: int) -> list[set[Any]]:
    rows = _to_rows(y)
    if len(rows) != row_count:
        raise InputError(f"X and y have inconsistent numbers of samples: {row_count} and {len(rows)} rows.")
    label_types = set(map(type, chain.from_iterable(rows)))
    if not any(all(issubclass(actual, expected) for actual in label_types) for expected in (str, int | np.integer)):
        raise InputError("The labels in y must be all strings or all integers.")
    return list(map(set, rows))


def encode_label_lists(y: Any, row_count: int) -> tuple[Array, CsrMatrix]:
    """Return the sorted labels, and y as a 0/1 matrix of shape (row_count, labels)."""
    label_sets = to_label_sets(y, row_count)
    labels, indices = np.unique(list(chain.from_iterable(map(sorted, label_sets))), return_inverse=True)
    if len(labels) < 2:
        raise InputError(f"y must have at least 2 distinct labels; got {labels.tolist()}.")
    indptr = np.cumsum([0, *map(len, label_sets)])
    return labels, sparse.csr_array((np.ones(len(indices)), indices, indptr), (row_count, len(labels)))


def score_label_lists(y: Any, y_pred: list[list[Any]], sample_weight: Any) -> float:
    """Return the weighted fraction of the rows whose predicted labels are exactly those of y."""
    if len(getattr(y, "shape", ())) > 1:
        raise InputError("The model was fitted on lists of labels, so y must be such lists, and not a matrix.")
    true_sets = to_label_sets(y, len(y_pred))
    is_correct = [set(labels) == true_set for labels, true_set in zip(y_pred, true_sets, strict=True)]
    return float(np.average(is_correct, weights=sample_weight))


def decode_label_lists(indicators: Array, labels: Array) -> list[list[Any]]:
    return [labels[row > 0].tolist() for row in indicators]
