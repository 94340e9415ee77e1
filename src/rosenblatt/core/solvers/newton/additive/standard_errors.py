"""The standard errors of an additive model's terms, by the Laplace approximation."""

import numpy as np
from scipy import sparse

from rosenblatt.core.config import NewtonConfig
from rosenblatt.core.models.additive.decomposition import decompose_into_terms
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.additive.points import PointSpace
from rosenblatt.core.models.additive.terms import NumericAxis
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.newton.additive.expansion import expand_training_loss
from rosenblatt.core.solvers.newton.additive.loss import PointLoss
from rosenblatt.core.solvers.newton.additive.prior import DEFAULT_VARIANCES
from rosenblatt.core.solvers.newton.additive.solver import AdditiveNewtonSolver
from rosenblatt.core.solvers.newton.objectives import QuadraticLoss
from rosenblatt.core.solvers.stopping import TrainingHistory


def compute_term_standard_errors(model: AdditiveModel, means: Array) -> dict[int, Array]:
    """Return the standard errors of the terms that have any, shaped as their scores, by index in `compute_terms`.

    A term is linear in the weights. So it is decomposed from each column of a square root of their covariance. Among
    many classes, an error is that of a score relative to the classes' mean.
    """
    if model.curvature is None:
        return {}
    output_count = len(model.weights.intercept)
    space = PointSpace(model.basis, output_count)
    training_loss = expand_training_loss(model, space)
    deviations = _compute_point_deviations(space, training_loss)
    if output_count > 1:
        deviations -= deviations.mean(axis=1, keepdims=True)
    point_scores = training_loss.centre.reshape(output_count, -1)
    output_errors = [
        _decompose_deviations(space, deviations[:, output], point_scores[output], means)
        for output in range(output_count)
    ]
    return {index: np.stack([errors[index] for errors in output_errors], axis=-1) for index in output_errors[0]}


def _compute_point_deviations(space: PointSpace, training_loss: QuadraticLoss) -> Array:
    """Return a square root of the posterior covariance of the point scores, with shape (weights, outputs, points)."""
    from scipy.linalg import solve_triangular

    centre, gradient, hessian = training_loss
    prior_matrices = []
    precisions = []
    for start in range(0, len(centre), space.point_count):
        points = slice(start, start + space.point_count)
        output_hessian = np.ascontiguousarray(hessian[points, points])
        solver = _estimate_prior(space, QuadraticLoss(centre[points], gradient[points], output_hessian))
        # A variance that is estimated near zero is itself uncertain, so a band never relies on it.
        variances = np.maximum(solver.variances, DEFAULT_VARIANCES[solver.prior.types])
        prior_matrices.append(solver.prior.matrix)
        precisions.append(solver.prior.compute_precisions(variances))
    prior_matrix = sparse.block_diag(prior_matrices, "csr")
    factor = np.linalg.cholesky(prior_matrix.T @ hessian @ prior_matrix + np.diag(np.concatenate(precisions)))
    deviations = solve_triangular(factor, prior_matrix.T.toarray(), lower=True)
    return deviations.reshape(-1, space.output_count, space.point_count)


def _estimate_prior(space: PointSpace, loss: QuadraticLoss) -> AdditiveNewtonSolver:
    """Return a solver that has minimised the loss of one output, and so has estimated the prior's variances."""
    config = NewtonConfig()
    solver = AdditiveNewtonSolver(config, PointLoss(space, None, 1.0, loss), loss.centre[-1])
    history = TrainingHistory(config, solver.stopping_rule)
    while not history.stop_code:
        history.ensure_capacity()
        solver.run_steps(history, 1, 1)
    return solver


def _decompose_deviations(space: PointSpace, deviations: Array, point_scores: Array, means: Array) -> dict[int, Array]:
    """Return one output's standard errors by term index. `deviations` has shape (weights, points)."""
    _, terms = decompose_into_terms(space.basis, space.build_weights(deviations), means)
    errors = {term.term_index: np.linalg.norm(terms[term.term_index].scores, axis=-1) for term in space.terms}
    for term in space.shape_functions:
        (axis,) = terms[term.term_index].axes
        assert isinstance(axis, NumericAxis)
        knots = space.basis.knots[term.term_index].locations
        knot_errors = _estimate_interpolation_errors(knots, point_scores[term.knot_points])
        point_errors = np.append(np.interp(axis.knots, knots, knot_errors), 0)  # The last point is for missing values.
        errors[term.term_index] = np.hypot(errors[term.term_index], point_errors)
    return errors


def _estimate_interpolation_errors(knots: Array, scores: Array) -> Array:
    """Return the typical distance near each knot between the piecewise-linear function and a smooth one.

    The best line through a parabola of second derivative c, over a width h, has the root mean square error c·h² / √720.
    """
    if len(knots) < 3:
        return np.zeros(len(knots))
    widths = np.diff(knots)
    mean_widths = (widths[1:] + widths[:-1]) / 2
    second_derivatives = np.diff(np.diff(scores) / widths) / mean_widths
    squared_widths = np.pad(widths, (1, 0), "edge") * np.pad(widths, (0, 1), "edge")
    return np.pad(abs(second_derivatives), 1, "edge") * squared_widths / 720**0.5
