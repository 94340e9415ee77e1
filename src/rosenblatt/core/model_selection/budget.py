"""The numbers of rows and epochs that the search uses, as a function of the size of the data."""

import math
from dataclasses import dataclass

import numpy as np

from rosenblatt.core.models.base import SCORE_BATCH_SIZE
from rosenblatt.core.runtime.jit import Array

TARGET_ROWS_PER_CLASS = 400
"""This many rows estimate a class's frequency to within 5%."""

MAX_UNSAMPLED_ROWS = 30_000
"""Up to this many rows, a linear search takes a fraction of a second, and uses all of them."""

_LINEAR_SAMPLE_SIZE = 6_000
"""This many rows estimate an accuracy to about 0.005, which is finer than the differences between margins."""

_ADDITIVE_SAMPLE_SIZE = 18_000
"""Detecting an interaction takes more rows than selecting a margin."""

_MAX_GRAM_ROWS = 4_000
"""A Gram matrix of this many rows takes 64 MB in float32."""

# 5% of the rows are held out, but at least enough to estimate an accuracy to 0.01, and at most enough for 0.003.
_HOLDOUT_FRACTION = 1 / 20
_MIN_HOLDOUT_ROWS = 2_000
_MAX_HOLDOUT_ROWS = 20_000
_MAX_HOLDOUT_FRACTION = 1 / 5

_MAX_VALIDATION_ROWS = 100_000
"""Only a rare class needs this many rows of the other classes, to estimate its false positive rate."""

# The noise of averaged weights falls with the square root of the step count, so few rows need many epochs. A kernel
# model's step costs a row of the Gram matrix, so it gets fewer steps.
_LINEAR_STEP_COUNT = 50_000
_MAX_LINEAR_EPOCHS = 40
_KERNEL_STEP_COUNT = 10_000
_MAX_KERNEL_EPOCHS = 15

_MIN_EPOCHS = 6
"""The weights start from zero, and it takes a few epochs until that start is a small part of their average."""

_CLASS_STEPS_PER_FEATURE = 10_000
"""With this many steps on each class for each feature, the noise of a weight is 1% of its unit."""

_ADDITIVE_CLASS_STEPS = 320_000
"""With this many steps on each class, each interval of the finest shape function gets 10,000."""


@dataclass(slots=True)
class SearchBudget:
    """The sample sizes and epoch counts of one search."""

    class_sample_sizes: Array
    """The number of rows of each class in the search sample."""
    holdout_fraction: float
    """The fraction of the rows that calibrates the final model, or 0 if the out-of-fold scores do."""
    max_validation_rows: int
    """The maximum number of held-out rows to score."""
    search_epoch_count: int
    refit_epoch_count: int

    @classmethod
    def from_class_counts(
        cls, class_counts: Array, feature_count: int, is_linear: bool, max_rows: int | None, is_additive: bool = False
    ) -> SearchBudget:
        """Return the budget that holds at most `max_rows` in memory. With None, the search must use every row."""
        row_count = int(class_counts.sum())
        epoch_count = compute_epoch_count(row_count, is_linear)
        if is_additive:
            # Shape functions gain less from the second half of the epochs than the search could measure.
            epoch_count = math.ceil(epoch_count / 2)

        row_capacity = min(max_rows or row_count, SCORE_BATCH_SIZE // len(class_counts))
        max_unsampled_rows = MAX_UNSAMPLED_ROWS if is_linear else _MAX_GRAM_ROWS
        if max_rows is None or row_count <= min(row_capacity, max_unsampled_rows):
            return cls(
                class_sample_sizes=class_counts,
                holdout_fraction=0,
                max_validation_rows=row_count,
                search_epoch_count=epoch_count,
                refit_epoch_count=epoch_count,
            )

        holdout_size = min(np.clip(_HOLDOUT_FRACTION * row_count, _MIN_HOLDOUT_ROWS, _MAX_HOLDOUT_ROWS), row_capacity)
        refit_epoch_count = epoch_count
        if is_linear:
            refit_epoch_count = min(epoch_count, _compute_sufficient_epochs(class_counts, feature_count, is_additive))
        return cls(
            class_sample_sizes=_allocate_sample(class_counts, row_capacity, is_linear, is_additive),
            holdout_fraction=min(holdout_size / row_count, _MAX_HOLDOUT_FRACTION),
            max_validation_rows=min(row_capacity, _MAX_VALIDATION_ROWS),
            search_epoch_count=epoch_count,
            refit_epoch_count=refit_epoch_count,
        )


def compute_epoch_count(row_count: int, is_linear: bool) -> int:
    """Return the number of epochs for a linear or a kernel model of `row_count` rows."""
    if is_linear:
        return min(max(_LINEAR_STEP_COUNT // row_count, _MIN_EPOCHS), _MAX_LINEAR_EPOCHS)
    return min(max(_KERNEL_STEP_COUNT // row_count, _MIN_EPOCHS), _MAX_KERNEL_EPOCHS)


def _allocate_sample(class_counts: Array, row_capacity: int, is_linear: bool, is_additive: bool) -> Array:
    """Return each class's sample size: proportional to its count, but larger for a rare class, up to all its rows."""
    if is_additive:
        sample_size = min(row_capacity, _ADDITIVE_SAMPLE_SIZE)
    elif is_linear:
        sample_size = min(row_capacity, _LINEAR_SAMPLE_SIZE)
    else:
        sample_size = min(row_capacity, _MAX_GRAM_ROWS)
    oversampling_capacity = row_capacity if is_linear else sample_size
    min_class_size = min(TARGET_ROWS_PER_CLASS, oversampling_capacity / len(class_counts) / 2)
    proportional_sizes = class_counts * sample_size / int(class_counts.sum())
    return np.minimum(class_counts, np.maximum(proportional_sizes, min_class_size))


def _compute_sufficient_epochs(class_counts: Array, feature_count: int, is_additive: bool) -> int:
    """Return the number of epochs after which even the rarest class has had enough steps."""
    step_count = _ADDITIVE_CLASS_STEPS if is_additive else _CLASS_STEPS_PER_FEATURE * feature_count
    return math.ceil(step_count / class_counts[class_counts > 0].min())
