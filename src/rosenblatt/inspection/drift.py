"""Compare the rows of a file, batch by batch, with the distributions that a model stores of its training rows."""

from typing import TYPE_CHECKING, cast

import numpy as np

from rosenblatt.core.data.matrix import Matrix
from rosenblatt.core.metrics.drift import (
    Drift,
    TrainingDistributions,
    count_indicators,
    sort_numeric_columns,
    sort_scores,
)
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.runtime.jit import Array
from rosenblatt.formatting import format_list
from rosenblatt.persistence.features import load_features, load_scaling
from rosenblatt.persistence.model_file import ModelArtifact

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

_MIN_LEVEL_FRACTION = 0.01
"""The rarer categories of a column share one bin with the unseen ones."""
_MIN_WARNING_ROWS = 30


class DriftMonitor:
    """Counts rows in the bins of the training distributions."""

    def __init__(self, artifact: ModelArtifact, reference: TrainingDistributions) -> None:
        self._artifact = artifact
        self._reference = reference
        self._scaling = load_scaling(artifact)
        self._row_count = 0
        self._numeric_counts = np.zeros_like(reference.numbers.counts)
        self._indicator_counts = np.zeros_like(reference.indicator_counts)
        self._score_counts = np.zeros_like(reference.scores.counts)
        self._encoder: TableFeatureEncoder | None = None
        if artifact.features_header and artifact.features_header["kind"] == "table":
            self._encoder = cast("TableFeatureEncoder", load_features(artifact))

    @classmethod
    def create(cls, artifact: ModelArtifact) -> DriftMonitor | None:
        """Return a monitor, or None if the model stores no distributions."""
        result = artifact.result
        if isinstance(result, CalibratedResult) and result.distributions:
            return cls(artifact, result.distributions)
        return None

    def add_rows(self, X: Matrix) -> None:
        """Count encoded rows that have not been through the model's scaler."""
        reference = self._reference
        if self._scaling:
            X = self._scaling.transform(X)
        self._row_count += X.shape[0]
        self._numeric_counts += reference.numbers.count_values(sort_numeric_columns(X, reference.fill_values))
        if self._encoder and self._encoder.category_encoders:
            self._indicator_counts += count_indicators(X)

    def add_scores(self, log_odds: Array) -> None:
        self._score_counts += self._reference.scores.count_values(sort_scores(log_odds))

    def compute_score_drift(self) -> Drift:
        return Drift.from_counts(self._reference.scores.counts[0], self._score_counts[0])

    def compute_column_drifts(self) -> dict[str, Drift]:
        """Return the drift of each numeric and categorical input column, from the largest."""
        # A linear model may have binned a one-hot column too, which has no name among these.
        numeric_columns = zip(
            self._list_numeric_names(), self._reference.numbers.counts, self._numeric_counts, strict=False
        )
        drifts = {name: Drift.from_counts(reference, counts) for name, reference, counts in numeric_columns}
        if self._encoder:
            drifts |= self._compute_category_drifts(self._encoder)
        return dict(sorted(drifts.items(), key=lambda item: -item[1].stability_index))

    def _list_numeric_names(self) -> list[str]:
        if self._encoder:
            return self._encoder.schema.numeric_columns
        if self._artifact.feature_names is not None:
            return [str(name) for name in self._artifact.feature_names]
        return [f"x{index}" for index in range(len(self._numeric_counts))]

    def _compute_category_drifts(self, encoder: TableFeatureEncoder) -> dict[str, Drift]:
        reference = self._reference
        date_parts = encoder.schema.date_parts
        offsets = encoder.feature_offsets[len(encoder.schema.numeric_columns) :]
        drifts = {}
        for category_encoder, offset in zip(encoder.category_encoders, offsets, strict=False):
            columns = offset + np.arange(len(category_encoder.categories))
            if category_encoder.name in date_parts or not reference.indicator_counts[columns].any():
                continue
            columns = columns[reference.indicator_counts[columns] >= _MIN_LEVEL_FRACTION * reference.row_count]
            drifts[category_encoder.name] = Drift.from_counts(
                _append_remainder(reference.indicator_counts[columns], reference.row_count),
                _append_remainder(self._indicator_counts[columns], self._row_count),
            )
        return drifts

    def describe_major_shifts(self) -> str | None:
        """Return a warning that names the columns that have clearly shifted. Dates are expected to advance."""
        if self._row_count < _MIN_WARNING_ROWS:
            return None
        date_columns = self._encoder.schema.date_columns if self._encoder else []
        columns = [
            f"{name!r} ({drift.stability_index:.2f})"
            for name, drift in self.compute_column_drifts().items()
            if drift.is_major and name not in date_columns
        ]
        if not columns:
            return None
        return f"Distributed differently than in training, by population stability index: {format_list(columns)}."


def _append_remainder(counts: Array, row_count: float) -> Array:
    return np.append(counts, max(0, round(row_count - counts.sum(), 6)))
