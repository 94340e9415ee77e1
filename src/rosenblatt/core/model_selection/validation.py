"""Scores of rows from models that were trained on neither those rows nor their duplicates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.metrics.probabilistic import compute_log_odds_metrics
from rosenblatt.core.models.probabilities import Calibration
from rosenblatt.core.runtime.jit import Array

_MAX_NOISE_Z_SCORE = 4
"""Up to this many uncorrected standard errors above its baseline, a model may have learnt only noise."""


class ScoredRows(NamedTuple):
    """Row indices with their out-of-fold scores, which have shape (rows, outputs)."""

    indices: Array
    scores: Array


type ValidationCallback = Callable[[Dataset, Array, Array | None], None]
"""Receives the validation rows, their log-odds and, unless they were sampled, their indices among the active rows."""


@dataclass(slots=True)
class Validation:
    """Validation rows with their scores, and the calibration that was fitted to them."""

    dataset: Dataset
    """The labels and weights of the rows. Its features may be absent."""
    cluster_ids: Array | None
    """For each row, an id that it shares with its group or its duplicates."""
    scores: Array
    calibration: Calibration
    fold_count: int
    is_leave_one_out: bool = False

    def compute_log_odds(self) -> Array:
        return self.calibration.transform_scores(self.scores)

    def compute_metrics(self, threshold: float | None = None, positive_index: int = 1) -> dict[str, Any]:
        """Return the calibrated scores' metrics, with the numbers of rows and folds."""
        log_odds = self.compute_log_odds()
        metrics = compute_log_odds_metrics(log_odds, self.dataset, self.cluster_ids, threshold, positive_index)
        if self.fold_count > 1:
            metrics = _widen_standard_errors(metrics)
        return metrics | {"rows": len(self.scores), "folds": self.fold_count, "leave_one_out": self.is_leave_one_out}


def _widen_standard_errors(metrics: dict[str, float]) -> dict[str, float]:
    """Return the metrics with standard errors that allow for the dependence between folds.

    Two rows in different folds each train the model that scores the other. For a model of pure noise, that doubles
    the variance of a metric. The effect fades as the model depends less on any one row.
    """
    name, baseline = ("auc", 0.5) if "auc" in metrics else ("accuracy", metrics["baseline"])
    z_score = (metrics[name] - baseline) / metrics[f"{name}_spread"]
    factor = (1 + (_MAX_NOISE_Z_SCORE / max(z_score, _MAX_NOISE_Z_SCORE)) ** 2) ** 0.5
    return {key: factor * value if key.endswith("_spread") else value for key, value in metrics.items()}
