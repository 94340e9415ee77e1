"""Divide the rows of each batch into segments, by the values of one column."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.io.options import ReadOptions
from rosenblatt.preprocessing.base import EncodedRows

MISSING_SEGMENT = "(missing)"
_MAX_SEGMENT_COUNT = 1000
_MAX_CONFUSION_CELLS = 2**25
"""Each segment has its own confusion matrix."""


class Segments[Evaluation]:
    """One evaluation for each value of a column. Values that differ only in letter case or padding are the same."""

    def __init__(self, column: str | int, create_evaluation: Callable[[], Evaluation], class_count: int) -> None:
        self.column = str(column)
        self._create_evaluation = create_evaluation
        self._max_count = max(2, min(_MAX_SEGMENT_COUNT, _MAX_CONFUSION_CELLS // class_count**2))
        self._names: dict[str, str] = {}
        """The first spelling of each value, by its normalised form."""
        self._evaluations: dict[str, Evaluation] = {}

    def request_column(self, read_options: ReadOptions) -> ReadOptions:
        """Return options under which the segments' column is the first passthrough column of each batch."""
        return replace(read_options, keep=[self.column])

    def split_batch(self, rows: EncodedRows) -> Iterator[tuple[Evaluation, Array]]:
        """Yield the evaluation of each segment in `rows`, with the indices of its rows."""
        from rosenblatt.io.tables.cells import cast_to_string, find_value_indices

        if rows.passthrough_columns is None:
            raise InputError("`by=` requires a table with that column.")
        cells = cast_to_string(rows.passthrough_columns.to_series(0)).fill_null("")
        self.column = cells.name
        values = cells.unique(maintain_order=True).to_list()
        evaluations = [self._find_evaluation(value) for value in values]
        value_indices = find_value_indices(cells, values)
        boundaries = np.cumsum(np.bincount(value_indices))[:-1]
        yield from zip(evaluations, np.split(np.argsort(value_indices, kind="stable"), boundaries), strict=True)

    def _find_evaluation(self, value: str) -> Evaluation:
        name = self._names.setdefault(value.strip().casefold(), value.strip() or MISSING_SEGMENT)
        if name not in self._evaluations:
            if len(self._evaluations) == self._max_count:
                raise InputError(
                    f"`by={self.column!r}` has more than {self._max_count:,} distinct values. "
                    "Name a column with fewer, such as one of ranges."
                )
            self._evaluations[name] = self._create_evaluation()
        return self._evaluations[name]

    def list_evaluations(self) -> dict[str, Evaluation]:
        """Return the evaluations by value: numbers in ascending order, then words in alphabetical order."""
        return {name: self._evaluations[name] for name in sorted(self._evaluations, key=_get_sort_key)}


def _get_sort_key(name: str) -> tuple[float, str]:
    try:
        return float(np.nan_to_num(float(name), nan=np.inf)), name
    except ValueError:
        return np.inf, name.casefold()
