"""The first and second derivatives of a model's log loss, from which further terms are selected."""

from typing import NamedTuple

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.newton.objectives import build_targets, compute_row_losses


class Residuals(NamedTuple):
    """The weighted derivatives at some rows, each with shape (outputs, rows)."""

    row_indices: Array
    residuals: Array
    curvatures: Array

    @classmethod
    def from_log_odds(cls, dataset: Dataset, row_indices: Array, log_odds: Array) -> Residuals:
        """Return the derivatives at these rows of `dataset`. `log_odds` has shape (rows, outputs)."""
        targets = build_targets(dataset.labels[row_indices], dataset.output_count)
        probabilities = compute_row_losses(log_odds.T, targets).probabilities
        weights = dataset.get_row_weights()[row_indices] / dataset.mean_weight
        return cls.from_probabilities(row_indices, targets, probabilities, weights)

    @classmethod
    def from_probabilities(cls, row_indices: Array, targets: Array, probabilities: Array, weights: Array) -> Residuals:
        """Return the derivatives at these rows. `targets` and `probabilities` have shape (outputs, rows)."""
        return cls(row_indices, weights * (targets - probabilities), weights * probabilities * (1 - probabilities))
