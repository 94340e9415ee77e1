"""Validate and describe the classes of the training files."""

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_list

MAX_CLASSES = 5000

MAX_EXACT_INTEGER = 2**53
"""A float64 represents every integer of smaller magnitude exactly."""

# Labels with more classes than this must have the minimum mean number of rows per class.
_MAX_RARE_CLASSES = 20
_MIN_ROWS_PER_CLASS = 4
# A column that is named as the label needs fewer rows per class, unless it has very many classes that are numbers.
_MIN_ROWS_PER_NAMED_CLASS = 1.1
_MAX_RARE_NUMERIC_CLASSES = 100

# Labels with a fractional value must satisfy both of these limits.
_MAX_FRACTIONAL_CLASSES = 10
_MIN_ROWS_PER_FRACTIONAL_CLASS = 2

_MAX_CLASSES_IN_ERROR = 3
_MAX_CLASSES_IN_SUMMARY = 10


def check_classes(
    classes: Array,
    row_count: int,
    subject: str,
    advice: str = "",
    numeric_values: Array | None = None,
    *,
    is_named: bool = False,
    is_categorical: bool = False,
) -> None:
    """Raise `InputError` if there is only one class, or if the labels look like names or a continuous target.

    The message opens with `subject` and ends with `advice`. `numeric_values` are the values of classes that are stored
    as strings, such as "3.10". `is_named` is whether the column was selected by its name, and `is_categorical` whether
    the user declared its values to be classes.
    """
    if len(classes) < 2:
        raise InputError(f"{subject} has only one class, {classes[0]!s:.60}; training needs two or more.{advice}")
    if classes.dtype.kind in "if":
        numeric_values = classes
    has_fractions = numeric_values is not None and bool(np.any(numeric_values > np.floor(numeric_values)))
    if is_categorical and len(classes) <= MAX_CLASSES:
        return
    min_rows_per_class: float = _MIN_ROWS_PER_CLASS
    if is_named and (numeric_values is None or len(classes) <= _MAX_RARE_NUMERIC_CLASSES):
        min_rows_per_class = _MIN_ROWS_PER_NAMED_CLASS
    if _has_too_many_classes(len(classes), row_count, has_fractions, min_rows_per_class):
        appearance = "like names" if numeric_values is None else "continuous"
        raise InputError(
            f"{subject} looks {appearance}, not like classes: it has {len(classes):,} different values in "
            f"{format_count(row_count, 'row')} ({format_list(classes.tolist(), _MAX_CLASSES_IN_ERROR)}).{advice}"
        )


def _has_too_many_classes(class_count: int, row_count: int, has_fractions: bool, min_rows_per_class: float) -> bool:
    rows_per_class = row_count / class_count
    if class_count > MAX_CLASSES:
        return True
    if class_count > _MAX_RARE_CLASSES and rows_per_class < min_rows_per_class:
        return True
    if not has_fractions:
        return False
    return class_count > _MAX_FRACTIONAL_CLASSES or rows_per_class < _MIN_ROWS_PER_FRACTIONAL_CLASS


def cast_integral_labels(labels: Array) -> Array:
    """Return float labels as int64 if every one is an exact integer, and otherwise unchanged."""
    if (np.abs(labels) < MAX_EXACT_INTEGER).all() and (labels == np.rint(labels)).all():
        return labels.astype(np.int64)
    return labels


def describe_classes(classes: Array, row_counts: Array) -> str:
    """Return a list of the first classes, each with its row count in parentheses."""
    descriptions = [f"{label} ({count:,})" for label, count in zip(classes.tolist(), row_counts.tolist(), strict=True)]
    return format_list(descriptions, _MAX_CLASSES_IN_SUMMARY)
