"""The Gaussian prior of an additive model, under which shape functions and interactions are smooth.

The points' scores are a linear function of independent weights. A *component* is a group of one term's weights that
share a variance. A shape function is a straight line plus a random walk over its knots, and an interaction is a
random walk along both axes.
"""

import functools
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.models.additive.basis import AdditiveBasis
from rosenblatt.core.models.additive.points import PointSpace, TermPoints
from rosenblatt.core.runtime.jit import Array


class ComponentType(IntEnum):
    LINE = 0
    CURVE = 1
    LEVELS = 2
    VALUES = 3
    GRID = 4


DEFAULT_VARIANCES = np.array([0.3, 0.1, 0.3, 1.0, 0.03])
"""By `ComponentType`, the variance of a typical term's contribution to the log-odds."""
INTERCEPT_PRECISION = 1e-4
_DEFAULT_VARIANCE_WEIGHT = 1.0
"""The estimate for a type is shrunk toward its default, which counts as this many weights."""
_TYPE_VARIANCE_WEIGHTS = np.array([1e6, 2, 2, 2, 4])
"""The estimate for a component is shrunk toward that for its type. One slope is no evidence of its own variance."""
_INDEPENDENT_GRID_VARIANCE = 0.1
"""Each grid point also has an independent effect, with this fraction of the variance."""


class Component(NamedTuple):
    term_index: int
    type: ComponentType
    weights: slice


class TermPrior:
    """The map from the weights to the points' scores. In both, the intercept comes last."""

    def __init__(self, space: PointSpace, point_curvatures: Array) -> None:
        """`point_curvatures` is the Hessian's row for the intercept. It sets the centre of each interaction."""
        self.components: list[Component] = []
        self.factors: list[Array] = []
        """For each of `space.terms`, a matrix of shape (points, weights)."""
        self.weight_offsets = [0]
        """The first weight of each term, and then that of the intercept."""
        weight_count = 0
        for term in space.terms:
            factors = _build_factors(space.basis, term, point_curvatures[term.points])
            for component_type, factor in factors.items():
                weights = slice(weight_count, weight_count + factor.shape[1])
                self.components.append(Component(term.term_index, component_type, weights))
                weight_count = weights.stop
            self.factors.append(np.hstack(list(factors.values())))
            self.weight_offsets.append(weight_count)
        self.matrix = stack_diagonal_blocks([*self.factors, np.ones((1, 1))])
        self.transposed_matrix = self.matrix.T
        self.types = np.array([component.type for component in self.components], np.intp)
        sizes = [component.weights.stop - component.weights.start for component in self.components]
        self._component_indices = np.repeat(np.arange(len(sizes)), sizes)

    def compute_precisions(self, variances: Array) -> Array:
        """Return each weight's precision, given each component's variance. The intercept's prior is negligible."""
        return np.append(1 / variances[self._component_indices], INTERCEPT_PRECISION)

    def estimate_variances(self, weights: Array, determined_fractions: Array) -> tuple[Array, Array]:
        """Return MacKay's estimate of each component's variance, and the number of weights that support it.

        `determined_fractions` says how far the rows rather than the prior determine each weight, from 0 to 1.
        """
        squared_norms = np.bincount(self._component_indices, weights[:-1] ** 2)
        degrees_of_freedom = np.bincount(self._component_indices, determined_fractions)
        type_count = len(ComponentType)
        type_norms = np.bincount(self.types, squared_norms, type_count) + _DEFAULT_VARIANCE_WEIGHT * DEFAULT_VARIANCES
        type_degrees = np.bincount(self.types, degrees_of_freedom, type_count) + _DEFAULT_VARIANCE_WEIGHT
        type_variances = (type_norms / type_degrees)[self.types]
        shrinkage = _TYPE_VARIANCE_WEIGHTS[self.types]
        return (squared_norms + shrinkage * type_variances) / (degrees_of_freedom + shrinkage), degrees_of_freedom


def stack_diagonal_blocks(blocks: list[Array]) -> CsrMatrix:
    """Return the block-diagonal matrix of dense blocks. `scipy.sparse.block_diag` takes longer than a Newton step."""
    row_counts, column_counts = np.array([block.shape for block in blocks]).T
    row_lengths = np.repeat(column_counts, row_counts)
    indptr = np.append(0, np.cumsum(row_lengths))
    first_columns = np.repeat(np.cumsum(column_counts) - column_counts, row_counts)
    indices = np.arange(indptr[-1]) + np.repeat(first_columns - indptr[:-1], row_lengths)
    data = np.concatenate([block.ravel() for block in blocks])
    return sparse.csr_array((data, indices, indptr), (row_counts.sum(), column_counts.sum()))


def _build_factors(basis: AdditiveBasis, term: TermPoints, curvatures: Array) -> dict[ComponentType, Array]:
    """Return the map from each component's weights to the term's points."""
    if term.knot_count:
        return _build_shape_function_factors(basis, term)
    if term.term_index < basis.layout.input_count:
        return {ComponentType.LEVELS: np.eye(len(term.features))}
    first, second = basis.interactions[term.term_index - basis.layout.input_count]
    grid_curvatures = curvatures.reshape(len(basis.list_grid_points(first)), -1) + 1e-12
    first_covariance = _build_axis_covariance(first < len(basis.knots), grid_curvatures.sum(axis=1))
    second_covariance = _build_axis_covariance(second < len(basis.knots), grid_curvatures.sum(axis=0))
    covariance = np.einsum("ik,jl->ijkl", first_covariance, second_covariance).reshape(len(curvatures), -1)
    covariance += _INDEPENDENT_GRID_VARIANCE * np.eye(len(covariance))
    return {ComponentType.GRID: np.linalg.cholesky(covariance)}


@functools.cache
def _build_random_walk(knot_count: int) -> Array:
    """Return the map from steps to knots. A step at the quantile q has the variance q(1 - q), whose mean is 1/6."""
    return np.tri(knot_count, knot_count - 1, -1) * (6 / (knot_count - 1)) ** 0.5


def _build_shape_function_factors(basis: AdditiveBasis, term: TermPoints) -> dict[ComponentType, Array]:
    column = term.term_index
    knots = basis.knots[column]
    identity = np.eye(term.knot_count + len(term.features))
    knot_selector = identity[:, : term.knot_count]
    line = (knots.locations - knots.locations[0]) / (knots.standard_deviation or np.inf)
    if term.knot_count == 2:  # As for a one-hot column, the effect of a rare value is no larger than that of another.
        line = np.minimum(line, 2)
    factors = {ComponentType.LINE: knot_selector @ line[:, None]}
    if term.knot_count > 2:
        factors[ComponentType.CURVE] = knot_selector @ _build_random_walk(term.knot_count)
    if column in basis.columns_with_missing:
        factors[ComponentType.LEVELS] = identity[:, [term.knot_count]]
    if effects := basis.value_effects.get(column):
        factors[ComponentType.VALUES] = identity[:, -len(effects.locations) :] / effects.amplitudes
    return factors


def _build_axis_covariance(is_numeric: bool, curvatures: Array) -> Array:
    """Return the covariance along a grid axis, centred so that the interaction is orthogonal to the main effects."""
    factor = np.eye(len(curvatures))
    if is_numeric:  # The last point is for missing values, which are independent of the knots.
        walk = _build_random_walk(len(curvatures) - 1)
        factor[:-1, :-1] = 0
        factor[:-1, :-2] = walk - curvatures[:-1] @ walk / curvatures[:-1].sum()
    factor -= curvatures @ factor / curvatures.sum()
    return factor @ factor.T
