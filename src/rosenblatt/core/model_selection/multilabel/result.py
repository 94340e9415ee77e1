"""The result of training a multilabel model."""

from dataclasses import dataclass, field, replace

import numpy as np

from rosenblatt.core.data.serialization import NamedArrays, add_key_prefix, get_finite_array
from rosenblatt.core.models.multilabel_decisions import predict_label_indicators, sigmoid
from rosenblatt.core.models.probabilities import Calibration, check_threshold
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import SearchResult, TrainingResult
from rosenblatt.errors import InputError


@dataclass
class MultilabelSummary:
    """What an update needs to know of the earlier training rows."""

    row_count: float
    mean_weight: float
    label_counts: Array
    """The number of rows with each label, in which a row counts in proportion to its weight."""
    root_mean_squares: Array
    """Of each column."""
    calibration: Calibration | None
    """The map from the hinge update's scores to the model's, or None if each label was trained by a search."""

    @property
    def total_weight(self) -> float:
        return self.row_count * self.mean_weight

    def compute_label_precisions(self) -> Array:
        """Return n·p·(1 - p) for each label, where n is the total weight and p the label's frequency."""
        frequencies = (self.label_counts / self.row_count).clip(0, 1)
        return self.total_weight * frequencies * (1 - frequencies)

    def merge_batch(self, batch: MultilabelSummary) -> MultilabelSummary:
        """Return the summary of both sets of rows, with this one's calibration."""
        row_count = self.row_count + batch.row_count
        total_weight = self.total_weight + batch.total_weight
        mean_weight = total_weight / row_count
        label_weights = self.label_counts * self.mean_weight + batch.label_counts * batch.mean_weight
        square_sums = self.total_weight * self.root_mean_squares**2 + batch.total_weight * batch.root_mean_squares**2
        root_mean_squares = np.sqrt(square_sums / total_weight)
        return MultilabelSummary(
            row_count, mean_weight, label_weights / mean_weight, root_mean_squares, self.calibration
        )

    def to_arrays(self) -> NamedArrays:
        arrays = {
            "sizes": np.array([self.row_count, self.mean_weight]),
            "label_counts": self.label_counts,
            "root_mean_squares": self.root_mean_squares,
        }
        if self.calibration:
            arrays["calibration"] = np.array([self.calibration.scales, self.calibration.offsets])
        return arrays

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, label_count: int, feature_count: int) -> MultilabelSummary:
        """Return the validated summary that `to_arrays` stored."""
        row_count, mean_weight = get_finite_array(arrays, "sizes", 2).tolist()
        label_counts = get_finite_array(arrays, "label_counts", label_count)
        calibration = None
        if "calibration" in arrays:
            calibration = Calibration(*get_finite_array(arrays, "calibration", 2, label_count))
        min_scale = calibration.scales.min() if calibration else 1
        if min(row_count, mean_weight, min_scale) <= 0 or label_counts.min() < 0:
            raise InputError("its summary of the training rows is malformed")
        root_mean_squares = get_finite_array(arrays, "root_mean_squares", feature_count)
        return cls(row_count, mean_weight, label_counts, root_mean_squares, calibration)


@dataclass(kw_only=True)
class MultilabelResult(TrainingResult):
    """A calibrated multilabel model. `classes` holds the labels, and each score is a label's log-odds."""

    search: SearchResult = field()  # `field()` stops the base class's attribute from becoming the default.

    summary: MultilabelSummary | None = None
    """None for a model from a file that has none."""

    task = "labels"
    has_probabilities = True

    @property
    def threshold(self) -> float | None:
        return self.search.parameters.get("threshold")

    def replace_threshold(self, threshold: float | None) -> MultilabelResult:
        """Return a copy with another probability threshold. None restores the one that training selected."""
        check_threshold(threshold, 2)
        return replace(self, search=self.search.replace_threshold(threshold))

    def compute_probabilities(self, scores: Array) -> Array:
        return sigmoid(scores)

    def predict_classes(self, scores: Array, classes: Array, threshold: float | None) -> Array:
        """Return a 0/1 matrix of shape (rows, labels). With `threshold`, a row may get no label at all."""
        if threshold is not None:
            return (sigmoid(scores) >= threshold).astype(int)
        metrics = self.search.metrics
        return predict_label_indicators(scores, metrics["threshold"], metrics["always_labelled"]).astype(int)

    def check_updatable(self) -> None:
        if self.summary is None:
            raise InputError("This multilabel model cannot be updated, since an earlier release saved it. Retrain it.")

    def to_arrays(self) -> NamedArrays:
        summary_arrays = self.summary.to_arrays() if self.summary else {}
        return super().to_arrays() | add_key_prefix("label_summary", summary_arrays)
