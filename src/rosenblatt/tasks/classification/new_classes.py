"""Validate the labels of an update, and extend the classes with those that are new."""

from collections import Counter
from typing import Any

import numpy as np

from rosenblatt.core.data.dataset import match_labels
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_list
from rosenblatt.preprocessing.labels import check_classes

# A new label with fewer than _MIN_NEW_CLASS_ROWS rows, in a batch that is at least _TYPO_BATCH_RATIO times as large
# as its row count, is more likely a typo than a class.
_MIN_NEW_CLASS_ROWS = 5
_TYPO_BATCH_RATIO = 10


def extend_classes(classes: Array, y: Array) -> tuple[Array, Array]:
    """Return `y` with variant spellings of a class unified, and the sorted union of `classes` and the new labels."""
    new_labels = _find_new_labels(y, classes)
    if not new_labels:
        return y, classes
    has_string_classes = isinstance(classes.item(0), str)
    _check_label_types(new_labels, classes, has_string_classes)
    if has_string_classes:
        y = _unify_spellings(y, classes)

    new_label_counts = Counter(_find_new_labels(y, classes))
    if len(new_label_counts) > 1:
        check_classes(np.array(list(new_label_counts)), len(y), "The new label")
    check_for_typos(new_label_counts, len(y), classes)
    dtype = object if classes.dtype.kind == "O" else None
    return y, np.array(sorted([*classes.tolist(), *new_label_counts]), dtype)


def _find_new_labels(y: Array, classes: Array) -> list[Any]:
    """Return the label of each row whose label is not in `classes`."""
    _, is_known = match_labels(y, classes)
    return y[~is_known].tolist()


def _check_label_types(new_labels: list[Any], classes: Array, has_string_classes: bool) -> None:
    """Raise InputError if a label is missing, or if it mixes strings and numbers with the classes."""
    invalid_labels = []
    for label in new_labels:
        is_nan = label != label
        if isinstance(label, str) != has_string_classes or is_nan or label is None:
            invalid_labels.append(label)
    if invalid_labels:
        raise InputError(
            f"The new labels {format_list(list(dict.fromkeys(invalid_labels)))} are not of the same type as the "
            f"classes {format_list(classes.tolist())}."
        )


def _unify_spellings(y: Array, classes: Array) -> Array:
    """Return `y` with each variant spelling replaced by that of its class, or by the canonical one of a new label."""
    import polars as pl

    from rosenblatt.io.tables.spellings import find_canonical_spellings, normalise_word
    from rosenblatt.preprocessing.table.labels import match_labels_to_classes

    y = match_labels_to_classes(pl.Series(y.tolist()), classes)
    canonical_spellings = find_canonical_spellings(Counter(_find_new_labels(y, classes)), normalise_word)
    return np.array([canonical_spellings.get(label, label) for label in y.tolist()], object)


def check_for_typos(new_label_counts: Counter[Any], row_count: int, classes: Array) -> None:
    """Raise `InputError` if a new label has so few of the batch's `row_count` rows that it is probably a typo."""
    rare_labels = [
        f"{label!r} ({format_count(count, 'row')})"
        for label, count in new_label_counts.items()
        if count < _MIN_NEW_CLASS_ROWS and _TYPO_BATCH_RATIO * count <= row_count
    ]
    if rare_labels:
        raise InputError(
            f"The new label {format_list(rare_labels)} may be mistyped: the classes are "
            f"{format_list(classes.tolist())}. Correct or remove those rows. A new class needs at least "
            f"{_MIN_NEW_CLASS_ROWS} rows."
        )
