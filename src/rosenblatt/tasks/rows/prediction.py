"""Write the predictions for the rows of files as CSV, or collect them as lists.

Polars is slow to import and only prediction needs it here, so the functions import it when they are called.
"""

import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.inspection.drift import DriftMonitor
from rosenblatt.inspection.top_contributions import BASELINE_KEY, REMAINDER_KEY
from rosenblatt.io import output_kinds
from rosenblatt.io.output import write_atomically
from rosenblatt.persistence.features import load_features
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.progress import ProgressBar
from rosenblatt.tasks.requests import PredictionRequest
from rosenblatt.tasks.rows.batches import read_batches

if TYPE_CHECKING:
    import polars as pl

    from rosenblatt.inspection.contributions import Explainer

type Columns = dict[str, pl.Series | Array]
"""Output columns by name."""

_MAX_MONITORED_BATCH_ROWS = 5000
"""A sample of this size shows any major shift, and costs little beside the scores."""

_MAX_PROBABILITY_COLUMNS = 10
"""With more classes, only the highest probability of each row is written."""


class RowPredictor(ABC):
    """Predicts the rows of a request's files, batch by batch. A subclass builds the frame of each batch."""

    def __init__(self, artifact: ModelArtifact, request: PredictionRequest) -> None:
        self.artifact = artifact
        self.request = request
        if request.dictionary is not None:
            raise InputError("`dictionary=` applies to a tagger, and this model is a classifier.")
        if request.top < 0:
            raise InputError(f"`top=` must be at least 0; got {request.top}.")
        if request.segmenter is not None:
            raise InputError("`segmenter=` splits text for a tagger, and this model is a classifier.")
        if request.supporting and not request.explain:
            raise InputError("`supporting=True` selects among the contributions, so it requires `explain=`.")

    @abstractmethod
    def build_frame(self, rows: EncodedRows, labels_as_text: bool) -> pl.DataFrame:
        """Return the output columns for `rows`. With `labels_as_text`, labels are spelt as in the training file."""

    def predict_files(self) -> dict[str, Any]:
        """Return the number of `rows` and the `output` path, and a list for each column if there is no output."""
        output = self.request.output
        if isinstance(output, str | os.PathLike):
            with write_atomically(output, output_kinds.PREDICTIONS_OUTPUT) as file, ProgressBar("Predicting") as bar:
                frames = self._predict_batches(labels_as_text=True, progress_bar=bar)
                row_count = _write_frames(frames, file, for_excel=self._may_write_non_ascii())
            return {"rows": row_count, "output": os.fspath(output)}
        if output:
            row_count = _write_frames(self._predict_batches(labels_as_text=True), output, for_excel=False)
            return {"rows": row_count, "output": None}
        row_count, columns = _collect_frames(self._predict_batches(labels_as_text=False))
        return {"rows": row_count, "output": None, **columns}

    def _may_write_non_ascii(self) -> bool:
        if self.request.read_options.keep or self.request.explain:
            return True
        return not all(str(label).isascii() for label in self.artifact.result.classes)

    def _predict_batches(self, labels_as_text: bool, progress_bar: ProgressBar | None = None) -> Iterator[pl.DataFrame]:
        """Yield the frame of each batch, with the feature contributions that `request.explain` asks for."""
        explainer = None
        if self.request.explain:
            from rosenblatt.inspection.contributions import Explainer

            explainer = Explainer(self.artifact, load_features(self.artifact), self.request.threshold)
        on_progress = progress_bar.update_progress if progress_bar else None
        read_options = replace(self.request.read_options, on_progress=on_progress)
        monitor = DriftMonitor.create(self.artifact)
        for rows in read_batches(self.artifact, self.request.paths, read_options):
            if monitor:
                monitor.add_rows(sample_rows(rows.X, _MAX_MONITORED_BATCH_ROWS))
            frame = self.build_frame(rows, labels_as_text)
            if explainer:
                _check_no_reason_columns(frame)
                frame = frame.hstack(_build_reason_columns(explainer, rows, self.request))
            yield frame
        if monitor and (warning := monitor.describe_major_shifts()):
            read_options.on_note(warning)
            read_options.on_warning(warning)

    def build_probability_columns(self, scores: Array, labels: pl.Series, class_names: list[Any]) -> Columns:
        """Return the probabilities, then the `request.top` most probable classes of each row.

        `labels` has each class as a cell, and `class_names` has it as part of a column name.
        """
        probabilities = self.artifact.result.compute_probabilities(scores)
        columns: Columns = {}
        if len(labels) > _MAX_PROBABILITY_COLUMNS:
            columns["probability"] = probabilities.max(axis=1)
        else:
            for name, column in zip(class_names, probabilities.T, strict=True):
                columns[f"p_{name}"] = column
        if self.request.top:
            top_indices = np.argsort(-probabilities, kind="stable")[:, : self.request.top]
            row_indices = np.arange(len(probabilities))
            for rank, class_indices in enumerate(top_indices.T, start=1):
                columns[f"top_{rank}"] = labels.gather(class_indices)
                columns[f"top_{rank}_probability"] = probabilities[row_indices, class_indices]
        return columns


def assemble_frame(rows: EncodedRows, prediction_columns: Columns, probability_columns: Columns) -> pl.DataFrame:
    """Return the prediction columns, the passthrough columns of `rows`, and the probability columns, in that order.

    A passthrough column whose name is already in use gets the prefix "input ".
    """
    import polars as pl

    from rosenblatt.io.tables.cells import cast_to_string

    passthrough_columns: Columns = {}
    if rows.passthrough_columns is not None:
        for column in rows.passthrough_columns.get_columns():
            if column.dtype in (pl.Duration, pl.List):
                column = cast_to_string(column)
            name = column.name
            if name in prediction_columns or name in probability_columns:
                name = f"input {name}"
            passthrough_columns[name] = column
    return pl.DataFrame(prediction_columns | passthrough_columns | probability_columns)


def _write_frames(frames: Iterator[pl.DataFrame], file: BinaryIO, for_excel: bool) -> int:
    """Write the frames as one CSV table, and return its row count. `for_excel` adds a byte order mark."""
    from rosenblatt.io.predictions import PredictionWriter

    writer = PredictionWriter(file, for_excel=for_excel)
    row_count = 0
    for frame in frames:
        writer.write(frame)
        row_count += len(frame)
    return row_count


def _collect_frames(frames: Iterator[pl.DataFrame]) -> tuple[int, dict[str, list[Any]]]:
    """Return the total row count, and the values of each column by name."""
    row_count = 0
    columns = defaultdict[str, list[Any]](list)
    for frame in frames:
        row_count += len(frame)
        for column in frame:
            columns[column.name] += column.to_list()
    return row_count, columns


def _check_no_reason_columns(frame: pl.DataFrame) -> None:
    for name in frame.columns:
        if re.fullmatch(r"reason_\d+", name):
            raise InputError(
                f"`keep={[name]!r}` cannot be combined with `explain=`, which writes a column of that name."
            )


def _build_reason_columns(explainer: Explainer, rows: EncodedRows, request: PredictionRequest) -> list[pl.Series]:
    """Return the columns reason_1, reason_2, ... with each row's largest contributions, padded with nulls."""
    import polars as pl

    # One flat, row-major list avoids a list per row for the garbage collector to track.
    cells: list[str | None] = []
    column_count = request.explain
    for contributions in explainer.compute_contributions(rows, column_count, request.supporting):
        row_end = len(cells) + column_count
        cells += [
            f"{name} ({contribution:+.3f})"
            for name, contribution in contributions.items()
            if name not in (BASELINE_KEY, REMAINDER_KEY)
        ]
        cells += [None] * (row_end - len(cells))
    return [pl.Series(f"reason_{index + 1}", cells[index::column_count], pl.String) for index in range(column_count)]
