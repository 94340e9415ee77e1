"""Newton's method for an additive model. Conjugate gradients find each step, preconditioned by each term's own Hessian.

Those blocks also estimate how far the rows determine each weight, from which each component's variance follows.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import override

import numpy as np

from rosenblatt.core.config import NewtonConfig
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import Solver
from rosenblatt.core.solvers.newton.additive.loss import PointLoss
from rosenblatt.core.solvers.newton.additive.prior import (
    DEFAULT_VARIANCES,
    INTERCEPT_PRECISION,
    TermPrior,
    stack_diagonal_blocks,
)
from rosenblatt.core.solvers.newton.objectives import Evaluation, has_curvature_changed
from rosenblatt.core.solvers.stopping import CRITERION_BATCH, STOP_MAX_ITER, STOP_PLATEAU, StoppingRule, TrainingHistory

_MAX_INNER_ITERATIONS = 20
_INNER_TOLERANCE = 0.02
"""Conjugate gradients stop when the squared, preconditioned residual has fallen to this fraction."""
_MAX_STEP_HALVINGS = 30


class AdditiveNewtonSolver(Solver):
    """An epoch is one step, followed by an estimate of the prior's variances."""

    stopping_rule = StoppingRule(CRITERION_BATCH)
    evaluation: Evaluation
    """The loss at the current weights. Its `parameters` are the points' scores."""

    def __init__(self, config: NewtonConfig, loss: PointLoss, start: AdditiveNewtonSolver | float) -> None:
        """`start` is the initial intercept, or a solver of the same rows with fewer components."""
        self._config = config
        self.loss = loss
        self.space = loss.space
        if isinstance(start, AdditiveNewtonSolver):
            row_curvatures = start.loss.compute_row_curvatures(start.evaluation)
        else:
            row_curvatures = loss.compute_row_curvatures(loss.evaluate(np.zeros(self.space.point_count)))
        self.prior = TermPrior(self.space, loss.compute_point_curvatures(row_curvatures))

        self.variances = DEFAULT_VARIANCES[self.prior.types]
        self._weights = np.zeros(self.prior.matrix.shape[1])
        if isinstance(start, AdditiveNewtonSolver):
            self._copy_components(start)
        else:
            self._weights[-1] = start
        self.evaluation = loss.evaluate(self.prior.matrix @ self._weights)
        self._preconditioner = _Preconditioner(loss, self.prior)

    def _copy_components(self, solver: AdditiveNewtonSolver) -> None:
        """Start from the weights and variances of the components that `solver` has in the same size."""
        earlier = {
            (component.term_index, component.type): (solver._weights[component.weights], variance)
            for component, variance in zip(solver.prior.components, solver.variances, strict=True)
        }
        for index, component in enumerate(self.prior.components):
            weights, variance = earlier.get((component.term_index, component.type), ((), 0))
            if len(weights) == len(self._weights[component.weights]):
                self._weights[component.weights] = weights
                self.variances[index] = variance
        self._weights[-1] = solver._weights[-1]

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        epoch_metrics = history.epoch_log[history.n_iter]
        epoch_metrics["mistakes"] = self.evaluation.mistake_count
        epoch_metrics["loss"] = self.evaluation.loss
        history.stopping_state["n_iter"] += 1

        precisions = self.prior.compute_precisions(self.variances)
        row_curvatures = self.loss.compute_row_curvatures(self.evaluation)
        preconditioner = self._preconditioner
        preconditioner.refresh(row_curvatures, precisions)

        def multiply_hessian(vector: Array) -> Array:
            point_product = self.loss.multiply_hessian(row_curvatures, self.prior.matrix @ vector)
            return self.prior.transposed_matrix @ point_product + precisions * vector

        gradient = self.prior.transposed_matrix @ self.evaluation.gradient + precisions * self._weights
        step = _solve_by_conjugate_gradients(multiply_hessian, preconditioner.apply, gradient)
        gain = self._take_step(step, precisions)

        determined_fractions = 1 - preconditioner.get_variances() * precisions[:-1]
        variances, degrees_of_freedom = self.prior.estimate_variances(self._weights, determined_fractions)
        variance_gain = degrees_of_freedom @ np.log(variances / self.variances) ** 2 / 4
        if gain + variance_gain < self._config.loss_tolerance:
            history.stop_code = STOP_PLATEAU
        elif history.n_iter >= self._config.max_iter:
            history.stop_code = STOP_MAX_ITER
        else:
            self.variances = variances

    def _take_step(self, step: Array, precisions: Array) -> float:
        """Subtract `step`, halved until the penalised loss falls, and return the amount by which it fell."""

        def compute_penalised_loss(evaluation: Evaluation, weights: Array) -> float:
            return evaluation.loss + float(precisions @ weights**2) / 2

        previous_loss = compute_penalised_loss(self.evaluation, self._weights)
        for halving_count in range(_MAX_STEP_HALVINGS):
            weights = self._weights - step / 2**halving_count
            evaluation = self.loss.evaluate(self.prior.matrix @ weights)
            gain = previous_loss - compute_penalised_loss(evaluation, weights)
            if gain >= 0:
                self._weights = weights
                self.evaluation = evaluation
                return gain
        return 0.0

    @override
    def get_progress(self) -> float:
        return 0.0

    @override
    def build_model(self, predictor: str) -> LinearModel:
        return self.space.build_weights(self.evaluation.parameters[None])


class _Preconditioner:
    """The inverse of the penalised Hessian, if the terms were uncorrelated after centring."""

    def __init__(self, loss: PointLoss, prior: TermPrior) -> None:
        self._loss = loss
        self._prior = prior
        self._weight_ranges = list(pairwise(prior.weight_offsets))
        self._inverse = stack_diagonal_blocks([np.zeros((size, size)) for size in [*np.diff(prior.weight_offsets), 1]])
        self._row_curvatures: Array | None = None

    def refresh(self, row_curvatures: Array, precisions: Array) -> None:
        """Invert each term's block under new `precisions`. The blocks are recomputed if the curvatures have moved."""
        if self._row_curvatures is None or has_curvature_changed(self._row_curvatures, row_curvatures):
            self._compute_blocks(row_curvatures)
        inverses = [
            np.linalg.inv(block + np.diag(precisions[start:stop])).ravel()
            for block, (start, stop) in zip(self._blocks, self._weight_ranges, strict=True)
        ]
        self._inverse.data = np.concatenate([*inverses, [1 / self._total_curvature]])

    def _compute_blocks(self, row_curvatures: Array) -> None:
        self._row_curvatures = row_curvatures
        point_curvatures = self._loss.compute_point_curvatures(row_curvatures)
        self._total_curvature = point_curvatures[-1] + INTERCEPT_PRECISION
        self._means = self._prior.transposed_matrix @ point_curvatures / self._total_curvature
        self._means[-1] = 0
        self._blocks = []
        hessians = self._loss.compute_term_hessians(row_curvatures)
        for hessian, factor, (start, stop) in zip(hessians, self._prior.factors, self._weight_ranges, strict=True):
            means = self._means[start:stop]
            self._blocks.append(factor.T @ hessian @ factor - (self._total_curvature * means)[:, None] * means)

    def get_variances(self) -> Array:
        """Return the approximate posterior variance of each weight but the intercept."""
        return self._inverse.diagonal()[:-1]

    def apply(self, vector: Array) -> Array:
        product = self._inverse @ (vector - vector[-1] * self._means)
        product[-1] -= self._means @ product
        return product


def _solve_by_conjugate_gradients(
    multiply: Callable[[Array], Array], precondition: Callable[[Array], Array], target: Array
) -> Array:
    """Return an approximate solution. SciPy's `cg` would test the residual's Euclidean norm, which depends on scale."""
    solution = np.zeros(len(target))
    residual = target.copy()
    direction = precondition(residual)
    squared_norm = residual @ direction
    min_squared_norm = max(_INNER_TOLERANCE * squared_norm, 1e-12)
    for _ in range(_MAX_INNER_ITERATIONS):
        if squared_norm <= min_squared_norm:
            break
        product = multiply(direction)
        step_size = squared_norm / (direction @ product)
        solution += step_size * direction
        residual -= step_size * product
        preconditioned_residual = precondition(residual)
        previous_squared_norm = squared_norm
        squared_norm = residual @ preconditioned_residual
        direction = preconditioned_residual + squared_norm / previous_squared_norm * direction
    return solution
