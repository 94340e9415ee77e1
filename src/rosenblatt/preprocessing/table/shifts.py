"""Detect a numeric column that has become empty, or whose values are in other units than in training."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.runtime.jit import Array
from rosenblatt.preprocessing.table.encoders import NumericEncoder
from rosenblatt.preprocessing.table.schema import ParsedBlock, Schema

_MIN_ROW_COUNT = 30
_SAMPLE_SIZE = 200
_MAX_USUAL_MISSING_FRACTION = 0.5

# By Chebyshev's inequality, at most 1% of the training rows lie so many standard deviations from their mean.
_FAR_Z_SCORE = 10
_MIN_FAR_FRACTION = 0.2

_MIN_UNIT_RATIO = 5
"""Another unit multiplies the spread by at least this much. A counter that keeps increasing retains its spread."""

_MIN_SHRUNK_Z_SCORE = 3
"""Values near 0 are evidence of a larger unit only if the training mean is this many standard deviations from 0."""

_EMPTY_CODE = 1
_CAUSES = {
    _EMPTY_CODE: "every value is missing, unlike in training",
    2: "its values are far larger than in training, as if they had another unit",
    3: "its values are far smaller than in training, as if they had another unit",
}


class ShiftDetector:
    """A column counts as shifted if it has the same shift in every block with enough rows."""

    def __init__(self, schema: Schema, encoder: NumericEncoder) -> None:
        self._schema = schema
        self._encoder = encoder
        self._cause_codes: Array | None = None
        """For each numeric column, a key of `_CAUSES`, or 0."""

    def add_blocks(self, blocks: Iterable[ParsedBlock]) -> Self:
        """Inspect blocks that have not been encoded yet, and return `self`."""
        encoder = self._encoder
        for block in blocks:
            if len(block.numeric_values) < _MIN_ROW_COUNT or not len(encoder.standard_deviations):
                continue
            codes = _find_cause_codes(encoder, block.numeric_values)
            if self._cause_codes is not None:
                codes *= codes == self._cause_codes
            self._cause_codes = codes
        return self

    def find_shifted_columns(self) -> list[int]:
        """Return the indices among the numeric columns. Dates are exempt from the test of units."""
        if self._cause_codes is None:
            return []
        schema = self._schema
        return [
            index
            for index in np.flatnonzero(self._cause_codes).tolist()
            if self._cause_codes[index] == _EMPTY_CODE or schema.numeric_columns[index] not in schema.date_columns
        ]

    def describe_columns(self, table_name: str) -> list[str]:
        """Return a sentence for each shifted column."""
        if self._cause_codes is None:
            return []
        names = self._schema.numeric_columns
        return [
            f"{table_name}, column {names[index]!r}: {_CAUSES[self._cause_codes[index]]}."
            for index in self.find_shifted_columns()
        ]


def _find_cause_codes(encoder: NumericEncoder, all_values: Array) -> Array:
    values = sample_rows(all_values, _SAMPLE_SIZE)
    is_present = ~np.isnan(values)
    present_counts = is_present.sum(axis=0)
    is_empty = (present_counts == 0) & (encoder.missing_fractions <= _MAX_USUAL_MISSING_FRACTION)
    if is_empty.any():
        is_empty &= np.isnan(all_values).all(axis=0)

    means = encoder.fill_values
    deviations = encoder.standard_deviations
    is_testable = (present_counts >= _MIN_ROW_COUNT) & (deviations > 0)
    is_far = abs(values - means) > _FAR_Z_SCORE * deviations
    far_values = np.where(is_far, values, np.nan)
    # The range of the far values alone distinguishes another unit from a sentinel code.
    far_ranges = np.fmax.reduce(far_values) - np.fmin.reduce(far_values)
    has_many_far_values = is_far.sum(axis=0) > _MIN_FAR_FRACTION * present_counts
    is_larger = is_testable & has_many_far_values & (far_ranges > _MIN_UNIT_RATIO * _FAR_Z_SCORE * deviations)

    max_magnitudes = np.fmax.reduce(abs(values))
    is_smaller = is_testable & (abs(means) > _MIN_SHRUNK_Z_SCORE * deviations)
    is_smaller &= _MIN_UNIT_RATIO * max_magnitudes < abs(means)
    return np.select([is_empty, is_larger, is_smaller], list(_CAUSES))
