"""Convert between an additive model's stored curvature and the quadratic loss that stands in for its training rows."""

import numpy as np
from scipy import sparse

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.models.additive.curvature import TermCurvature
from rosenblatt.core.models.additive.knots import Knots
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.additive.points import PointSpace
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.newton.additive.hessian import estimate_hessian
from rosenblatt.core.solvers.newton.objectives import QuadraticLoss, build_targets, compute_row_losses


def measure_curvature(
    space: PointSpace,
    weights: LinearModel,
    dataset: Dataset,
    weight_factor: float,
    is_exact: bool,
    earlier: QuadraticLoss | None = None,
) -> TermCurvature:
    """Return the curvature of `dataset` and any `earlier` rows. `is_exact` says that these are all the rows."""
    matrix = space.build_matrix(dataset.X)
    point_scores = space.compute_point_scores(weights)
    if space.is_complete:
        row_scores = matrix @ point_scores.reshape(space.output_count, -1).T
    else:
        row_scores = weights.compute_scores(space.basis.transform(dataset.X), 1)
    targets = build_targets(dataset.labels, space.output_count)
    probabilities = compute_row_losses(np.ascontiguousarray(row_scores.T), targets).probabilities
    row_weights = weight_factor * dataset.get_row_weights()
    hessian = estimate_hessian(matrix, probabilities, row_weights)
    gradient = (((probabilities - targets) * row_weights) @ matrix).ravel()
    if earlier:
        gradient += earlier.gradient + earlier.hessian @ (point_scores - earlier.centre)
        hessian += earlier.hessian
    return TermCurvature.from_hessian(hessian, weight_factor, gradient if is_exact and space.is_complete else None)


def expand_training_loss(model: AdditiveModel, space: PointSpace) -> QuadraticLoss:
    """Return the loss of the training rows of a model that has a curvature. `space` is that of its basis."""
    curvature = model.curvature
    assert curvature
    centre = space.compute_point_scores(model.weights)
    gradient = np.zeros(len(centre)) if curvature.gradient is None else curvature.gradient
    return QuadraticLoss(centre, gradient, curvature.unpack_hessian())


def transfer_training_loss(model: AdditiveModel, space: PointSpace, feature_map: Array, centre: Array) -> QuadraticLoss:
    """Return the loss of a model's training rows in a finer `space`, where its point scores are `centre`.

    The model's feature i has the index `feature_map[i]` in the basis of `space`.
    """
    old_space = PointSpace(model.basis, space.output_count)
    _, gradient, hessian = expand_training_loss(model, old_space)
    projection = _build_projection(old_space, space, feature_map)
    return QuadraticLoss(centre, gradient @ projection, np.ascontiguousarray(projection.T @ hessian @ projection))


def _build_projection(old_space: PointSpace, space: PointSpace, feature_map: Array) -> CsrMatrix:
    """Return the matrix that maps point scores in `space` to the closest ones in `old_space`."""
    projection = np.zeros((old_space.point_count, space.point_count), np.float32)
    old_points = old_space.feature_points
    points = space.feature_points[feature_map]
    is_shared = (old_points >= 0) & (points >= 0)
    projection[old_points[is_shared], points[is_shared]] = 1
    projection[-1, -1] = 1
    knot_points = {term.term_index: term.knot_points for term in space.shape_functions}
    for old_term in old_space.shape_functions:
        column = old_term.term_index
        if column in knot_points:
            knot_map = _project_knots(old_space.basis.knots[column], space.basis.knots[column])
            projection[old_term.knot_points, knot_points[column]] = knot_map
    return sparse.block_diag([sparse.csr_array(projection)] * space.output_count, "csr")


def _project_knots(old_knots: Knots, knots: Knots) -> Array:
    """Return the map from scores at `knots` to those at `old_knots` that fit the old rows best."""
    if old_knots is knots:
        return np.eye(len(knots.locations))
    if not old_knots.standard_deviation:
        return knots.build_interpolation_matrix(old_knots.locations)
    root_fractions = np.sqrt(knots.compute_row_fractions())
    design = old_knots.build_interpolation_matrix(knots.locations) * root_fractions[:, None]
    return np.linalg.pinv(design) * root_fractions
