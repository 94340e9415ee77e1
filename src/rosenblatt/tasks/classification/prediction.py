"""The output columns of a classifier."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rosenblatt.core.metrics.thresholds import orient_scores, resolve_threshold
from rosenblatt.core.models.probabilities import apply_decision_threshold, compute_probabilities
from rosenblatt.errors import InputError
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.tasks.requests import PredictionRequest
from rosenblatt.tasks.rows.batches import compute_batch_scores, get_stored_schema
from rosenblatt.tasks.rows.prediction import Columns, RowPredictor, assemble_frame

if TYPE_CHECKING:
    import polars as pl


class ClassPredictor(RowPredictor):
    """Outputs each row's class and score, and its probabilities if the model is calibrated."""

    def __init__(self, artifact: ModelArtifact, request: PredictionRequest) -> None:
        super().__init__(artifact, request)
        self._threshold = resolve_threshold(artifact.result, request.threshold)
        needs_probabilities = request.top or request.min_probability is not None
        if needs_probabilities and not artifact.result.has_probabilities:
            raise InputError("`top=` and `min_probability=` need probabilities, which the classic perceptron lacks.")
        if request.top < 0:
            raise InputError(f"`top=` must not be negative; got {request.top}.")
        if request.min_probability is not None and not 0 <= request.min_probability <= 1:
            raise InputError(f"`min_probability=` must be from 0 to 1; got {request.min_probability}.")

    def build_frame(self, rows: EncodedRows, labels_as_text: bool) -> pl.DataFrame:
        import polars as pl

        from rosenblatt.io.tables.cells import cast_to_string

        result = self.artifact.result
        scores = compute_batch_scores(self.artifact, rows)
        class_names = self._get_class_names()
        labels = cast_to_string(pl.Series(class_names)) if labels_as_text else pl.Series(result.classes.tolist())

        class_indices = apply_decision_threshold(scores, self._threshold, result.positive_index).astype(np.int32)
        predictions = labels.gather(class_indices)
        if self.request.min_probability is not None:
            probabilities = compute_probabilities(scores)[np.arange(len(class_indices)), class_indices]
            abstained_rows = np.flatnonzero(probabilities < self.request.min_probability)
            predictions = predictions.scatter(abstained_rows, None)

        prediction_columns: Columns = {"prediction": predictions, "score": orient_scores(result, scores)}
        probability_columns: Columns = {}
        if result.has_probabilities:
            probability_columns = self.build_probability_columns(scores, labels, class_names)
        return assemble_frame(rows, prediction_columns, probability_columns)

    def _get_class_names(self) -> list[Any]:
        """Return the classes, spelt as in the training file if the model stores those spellings."""
        classes = self.artifact.result.classes
        spellings = get_stored_schema(self.artifact).get("label_spellings", [])
        if len(spellings) == len(classes):
            return spellings
        return classes.tolist()
