"""Collect the misclassified rows with the lowest margins, with their values and their locations in the file."""

import os
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rosenblatt.core.data.dataset import match_labels
from rosenblatt.core.models.margins import compute_margins
from rosenblatt.core.models.probabilities import apply_decision_threshold, compute_probabilities
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.formatting import truncate_text
from rosenblatt.preprocessing.base import EncodedRows

MAX_DISPLAYED_COLUMNS = 24
_MAX_COLLECTED_ROWS = 10
_MAX_CELL_LENGTH = 200
_MAX_CONFUSIONS_PER_BATCH = 500


class MisclassifiedRow(NamedTuple):
    """A misclassified row, as the HTML report displays it."""

    margin: float
    """The functional margin."""
    file_name: str
    position_unit: str
    """What `position` counts, such as "line"."""
    position: int
    label: Any
    predicted_label: Any
    probability: float | None
    """The probability of `predicted_label`, if the model is calibrated."""
    values: list[tuple[str, str]]
    """The name and the formatted value of each displayed column."""


class MisclassifiedRowCollector:
    """A callback for scored batches, which keeps in `rows` the misclassified rows with the lowest margins."""

    def __init__(self, result: TrainingResult, threshold: float | None) -> None:
        self._result = result
        self._threshold = threshold
        self.rows: list[MisclassifiedRow] = []
        self.examples: dict[tuple[Any, Any], MisclassifiedRow] = {}
        """By true and predicted class, the row with the lowest margin."""

    def __call__(self, batch: EncodedRows, scores: Array) -> None:
        """Update `rows` from a labelled batch and its scores, of shape (rows, outputs). Unknown labels are skipped.

        So is a row whose scores are NaN.
        """
        assert batch.y is not None
        result = self._result
        predictions = apply_decision_threshold(scores, self._threshold, result.positive_index)
        labels, is_known_label = match_labels(batch.y, result.classes)
        error_indices = np.flatnonzero(is_known_label & (predictions != labels) & ~np.isnan(scores[:, 0]))
        margins = compute_margins(scores[error_indices], labels[error_indices], None)
        order = np.argsort(margins, kind="stable")
        error_indices = error_indices[order]
        margins = margins[order]

        def describe_error(rank: int) -> MisclassifiedRow:
            assert batch.line_numbers is not None
            row_index = int(error_indices[rank])
            probability = None
            if result.has_probabilities:
                probability = compute_probabilities(scores[row_index : row_index + 1]).item(predictions[row_index])
            return MisclassifiedRow(
                margin=float(margins[rank]),
                file_name=os.path.basename(batch.source_name),  # Reports get shared, so they omit the directory.
                position_unit=batch.position_unit,
                position=int(batch.line_numbers[row_index]),
                label=result.classes.item(labels[row_index]),
                predicted_label=result.classes.item(predictions[row_index]),
                probability=probability,
                values=_format_row_values(batch, row_index),
            )

        self.rows += map(describe_error, range(min(len(order), _MAX_COLLECTED_ROWS)))
        self.rows = sorted(self.rows, key=attrgetter("margin"))[:_MAX_COLLECTED_ROWS]

        cells = labels[error_indices].astype(np.int64) * len(result.classes) + predictions[error_indices]
        _, first_ranks, cell_counts = np.unique(cells, return_index=True, return_counts=True)
        for rank in first_ranks[np.argsort(-cell_counts, kind="stable")[:_MAX_CONFUSIONS_PER_BATCH]].tolist():
            row = describe_error(rank)
            key = (row.label, row.predicted_label)
            self.examples[key] = min(self.examples.get(key, row), row, key=attrgetter("margin"))


def _format_row_values(batch: EncodedRows, row_index: int) -> list[tuple[str, str]]:
    """Return the names and values of a row's passthrough columns or, without any, of its first nonzero features."""
    if batch.passthrough_columns is not None:
        cells = batch.passthrough_columns.row(row_index, named=True)
        return [(name, "" if cell is None else truncate_text(cell, _MAX_CELL_LENGTH)) for name, cell in cells.items()]
    entries = sparse.coo_array(batch.X[row_index : row_index + 1])
    columns = entries.col[:MAX_DISPLAYED_COLUMNS]
    return [(f"x{column + 1}", f"{value:g}") for column, value in zip(columns, entries.data, strict=False)]
