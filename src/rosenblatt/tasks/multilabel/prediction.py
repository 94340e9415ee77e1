"""The output columns of a multilabel model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rosenblatt.core.models.probabilities import check_threshold
from rosenblatt.errors import InputError
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.tasks.requests import PredictionRequest
from rosenblatt.tasks.rows.batches import compute_batch_scores, get_stored_schema
from rosenblatt.tasks.rows.prediction import Columns, RowPredictor, assemble_frame

if TYPE_CHECKING:
    import polars as pl


class LabelSetPredictor(RowPredictor):
    """Outputs each row's labels by decreasing score, its highest score, and its probabilities."""

    def __init__(self, artifact: ModelArtifact, request: PredictionRequest) -> None:
        super().__init__(artifact, request)
        self._threshold = resolve_label_threshold(artifact, request.threshold)
        if request.min_probability is not None:
            raise InputError(
                "`min_probability=` requires one class a row. For a model of several labels a row, pass `threshold=`."
            )

    def build_frame(self, rows: EncodedRows, labels_as_text: bool) -> pl.DataFrame:
        import polars as pl

        from rosenblatt.preprocessing.table.multilabel import join_labels

        result = self.artifact.result
        labels = result.classes.tolist()
        scores = compute_batch_scores(self.artifact, rows)
        indicators = result.predict_classes(scores, result.classes, self._threshold)

        predictions: list[Any] = []
        for row_indicators, row_scores in zip(indicators, scores, strict=True):
            label_indices = sorted(np.flatnonzero(row_indicators).tolist(), key=(-row_scores).item)
            predictions.append([labels[index] for index in label_indices])
        if labels_as_text:
            predictions = join_labels(predictions, labels, get_label_separators(self.artifact))

        prediction_columns: Columns = {"prediction": pl.Series(predictions), "score": scores.max(axis=1)}
        probability_columns = self.build_probability_columns(scores, pl.Series(labels), labels)
        return assemble_frame(rows, prediction_columns, probability_columns)


def resolve_label_threshold(artifact: ModelArtifact, threshold: float | None) -> float | None:
    """Return `threshold` after validating it, or the threshold that the model was trained with if it is None."""
    # Each label is a two-class decision.
    check_threshold(threshold, 2)
    if threshold is None:
        return artifact.result.threshold
    return threshold


def get_label_separators(artifact: ModelArtifact) -> str:
    """Return the characters that separated the labels of a cell in training, or by default a comma."""
    separators = get_stored_schema(artifact).get("label_separators")
    if separators is None:
        return ","
    return str(separators)
