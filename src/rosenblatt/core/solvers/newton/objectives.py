"""The objectives that `NewtonSolver` minimises. `core.models.curvature` defines the layout of the parameters."""

from typing import NamedTuple, Protocol

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import split_range

_MAX_LOGIT = 50.0
_MAX_CURVATURE_CHANGE = 0.15
_BLOCK_ELEMENT_COUNT = 2**18
"""A block of rows with this many elements for all the outputs fits in the processor's cache."""


class Evaluation(NamedTuple):
    """An objective's value and gradient at one parameter vector."""

    parameters: Array
    loss: float
    gradient: Array
    mistake_count: int
    probabilities: Array
    """Shape (outputs, rows), for the rows from which the Hessian is computed."""

    def compute_curvatures(self) -> Array:
        """Return the second derivative of each row's loss with respect to each of its scores."""
        return self.probabilities * (1 - self.probabilities)


def has_curvature_changed(old_curvatures: Array, curvatures: Array) -> bool:
    """Return whether a Hessian that was computed from the rows' `old_curvatures` is out of date."""
    return bool(abs(curvatures - old_curvatures).sum() > _MAX_CURVATURE_CHANGE * old_curvatures.sum())


class Objective(Protocol):
    """A convex function of the parameters, without their prior."""

    output_count: int

    def evaluate(self, parameters: Array) -> Evaluation: ...

    def compute_hessian(self, evaluation: Evaluation) -> Array:
        """Return the Hessian at `evaluation`, or an estimate of it."""


class LogLoss:
    """The weighted sum of the log losses of rows in memory."""

    def __init__(self, design: Array, labels: Array, weights: Array, output_count: int) -> None:
        """`design` has shape (columns + 1, rows). Its last row is 1, or 0 for a model without an intercept."""
        self.design = design
        self.labels = labels
        self.weights = weights
        self.output_count = output_count
        self.targets = build_targets(labels, output_count)

    def take_rows(self, row_indices: Array) -> LogLoss:
        design = self.design.take(row_indices, axis=1)
        return LogLoss(design, self.labels[row_indices], self.weights[row_indices], self.output_count)

    def compute_scores(self, parameters: Array) -> Array:
        """Return the log-odds, with shape (outputs, rows)."""
        return parameters.reshape(self.output_count, -1) @ self.design

    def evaluate(self, parameters: Array) -> Evaluation:
        row_losses = compute_row_losses(self.compute_scores(parameters), self.targets)
        residuals = (row_losses.probabilities - self.targets) * self.weights
        gradient = (residuals @ self.design.T).ravel()
        loss = float(row_losses.losses @ self.weights)
        return Evaluation(parameters, loss, gradient, row_losses.mistake_count, row_losses.probabilities)

    def list_blocks(self) -> list[slice]:
        """Return consecutive slices that cover the rows, each of about `_BLOCK_ELEMENT_COUNT` elements or fewer."""
        block_count = 1 + self.output_count * self.design.size // _BLOCK_ELEMENT_COUNT
        return [slice(*row_range) for row_range in split_range(len(self.labels), block_count)]

    def compute_hessian(self, evaluation: Evaluation) -> Array:
        blocks = self.list_blocks()
        hessian = self._compute_block_hessian(evaluation.probabilities, blocks[0])
        for block in blocks[1:]:
            hessian += self._compute_block_hessian(evaluation.probabilities, block)
        return hessian

    def _compute_block_hessian(self, probabilities: Array, rows: slice) -> Array:
        """Return Σ weight·(diag(p) - ppᵀ) ⊗ xxᵀ. NumPy computes a product with its own transpose in half the time."""
        design = self.design[:, rows]
        probabilities = probabilities[:, rows]
        weights = self.weights[rows]
        if self.output_count == 1:
            factor = design * np.sqrt(weights * probabilities * (1 - probabilities))
            return factor @ factor.T

        root_weighted_design = design * np.sqrt(weights)
        factor = expand_by_outputs(root_weighted_design, probabilities)
        hessian = -(factor @ factor.T)
        diagonal_blocks = (factor @ root_weighted_design.T).reshape(self.output_count, len(design), -1)
        hessian_blocks = hessian.reshape(self.output_count, len(design), self.output_count, -1)
        outputs = np.arange(self.output_count)
        hessian_blocks[outputs, :, outputs, :] += diagonal_blocks
        return hessian


class RowLosses(NamedTuple):
    """Each row's log loss and probabilities, and the number of misclassified rows."""

    losses: Array
    probabilities: Array
    mistake_count: int


def build_targets(labels: Array, output_count: int) -> Array:
    """Return whether each row has the class of each output, with shape (outputs, rows)."""
    if output_count == 1:
        return labels[None] == 1
    return labels == np.arange(output_count, dtype=labels.dtype)[:, None]


def compute_row_losses(scores: Array, targets: Array) -> RowLosses:
    """Return the losses of `scores`, given the Boolean `targets`. Both have shape (outputs, rows)."""
    if len(scores) == 1:
        # The other class has the logit 0. Clipping keeps the exponential finite, and changes no probability.
        exponentials = np.exp(np.minimum(scores, _MAX_LOGIT))
        normalisers = exponentials[0] + 1
        exponentials /= normalisers
        losses = np.log(normalisers, out=normalisers)
        np.maximum(losses, scores[0], out=losses)
        losses -= scores[0] * targets[0]
        return RowLosses(losses, exponentials, int(np.count_nonzero((scores > 0) != targets)))

    shifted_scores = scores - scores.max(axis=0)
    exponentials = np.exp(shifted_scores)
    normalisers = exponentials.sum(axis=0)
    gaps = -np.einsum("kn,kn->n", shifted_scores, targets)
    exponentials /= normalisers
    return RowLosses(gaps + np.log(normalisers), exponentials, int(np.count_nonzero(gaps > 0)))


def expand_by_outputs(design: Array, factors: Array) -> Array:
    """Return `factors` ⊗ x for each row x, with shape (parameters, rows). `factors` has shape (outputs, rows)."""
    return (factors[:, None, :] * design).reshape(-1, design.shape[1])


class QuadraticLoss(NamedTuple):
    """The second-order expansion, around `centre`, of the loss of rows that are no longer available."""

    centre: Array
    gradient: Array
    hessian: Array

    def add_to_evaluation(self, evaluation: Evaluation) -> Evaluation:
        """Return `evaluation` with this loss and its gradient added."""
        displacement = evaluation.parameters - self.centre
        gradient = self.gradient + self.hessian @ displacement
        loss = float((self.gradient + gradient) @ displacement / 2)
        return evaluation._replace(loss=evaluation.loss + loss, gradient=evaluation.gradient + gradient)


class ContinuedLoss:
    """The loss of new rows, plus the expansion of that of the earlier rows."""

    def __init__(self, new_loss: Objective, earlier_loss: QuadraticLoss) -> None:
        self._new_loss = new_loss
        self._earlier_loss = earlier_loss
        self.output_count = new_loss.output_count

    def evaluate(self, parameters: Array) -> Evaluation:
        return self._earlier_loss.add_to_evaluation(self._new_loss.evaluate(parameters))

    def compute_hessian(self, evaluation: Evaluation) -> Array:
        return self._new_loss.compute_hessian(evaluation) + self._earlier_loss.hessian
