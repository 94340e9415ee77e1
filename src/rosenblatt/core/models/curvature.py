"""The curvature matrix of the log loss, from which a model's standard errors and its later updates follow.

A parameter vector is the flattened matrix of shape (outputs, columns + 1): each output's weights on the scaled
columns, followed by its intercept. Each weight has a Gaussian prior with the mean 0.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from rosenblatt.core.data.matrix import scatter_values
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.data.serialization import NamedArrays, get_finite_array
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

_INTERCEPT_PRIOR_VARIANCE = 100.0
"""This prior is negligible, except that it keeps the intercept of a class without rows finite."""


def compute_prior_precisions(prior_variance: float, output_count: int, column_count: int) -> Array:
    """Return the precision of each parameter's prior."""
    precisions = np.full((output_count, column_count + 1), 1 / prior_variance)
    precisions[:, -1] = 1 / _INTERCEPT_PRIOR_VARIANCE
    return precisions.ravel()


def invert_penalised_hessian(hessian: Array, prior_precisions: Array) -> Array:
    """Return the covariance of the parameters under the Laplace approximation."""
    return np.linalg.inv(hessian + np.diag(prior_precisions))


def model_to_parameters(model: LinearModel) -> Array:
    return np.column_stack([model.coef, model.intercept]).ravel()


def parameters_to_model(parameters: Array, output_count: int) -> LinearModel:
    matrix = parameters.reshape(output_count, -1)
    return LinearModel(matrix[:, :-1].copy(), matrix[:, -1].copy())


def pack_symmetric(matrix: Array) -> Array:
    """Return the upper triangle of a symmetric matrix, row by row."""
    return matrix[np.tri(len(matrix), dtype=bool).T]


def unpack_symmetric(upper_triangle: Array) -> Array:
    """Return the matrix that `pack_symmetric` packed."""
    size = math.isqrt(2 * len(upper_triangle))
    matrix = np.empty((size, size))
    is_upper = np.tri(size, dtype=bool).T
    matrix[is_upper] = upper_triangle
    matrix.T[is_upper] = upper_triangle
    return matrix


@dataclass
class Curvature:
    """The Hessian of the log loss of all the training rows at the model's weights, with the prior that they had."""

    hessian: Array
    """A square matrix with a row for each parameter. It excludes the prior."""
    scaling: Scaling
    prior_variance: float
    weight_factor: float
    """The factor that converts the user's row weights to those in the loss, which count independent rows."""
    dispersion: float = 1.0
    """The factor by which dependence within groups increases the variance of the parameters."""

    @property
    def column_count(self) -> int:
        return len(self.scaling.scales)

    @property
    def output_count(self) -> int:
        return len(self.hessian) // (self.column_count + 1)

    def compute_prior_precisions(self) -> Array:
        return compute_prior_precisions(self.prior_variance, self.output_count, self.column_count)

    def compute_coef_covariances(self) -> Array:
        """Return the covariance of each output's unscaled weights, with shape (outputs, columns, columns).

        Only the differences between several outputs are identified, so each is taken relative to their mean.
        """
        output_count = self.output_count
        covariance = invert_penalised_hessian(self.hessian, self.compute_prior_precisions())
        blocks = covariance.reshape(output_count, -1, output_count, self.column_count + 1)[:, :-1, :, :-1]
        if output_count > 1:
            blocks = blocks - blocks.mean(axis=0, keepdims=True)
            blocks = blocks - blocks.mean(axis=2, keepdims=True)
        scales = self.scaling.scales
        return self.dispersion * np.einsum("kikj->kij", blocks) / scales[:, None] / scales

    def compute_standard_errors(self) -> Array:
        """Return the standard error of each unscaled weight, with shape (outputs, columns)."""
        return np.sqrt(np.einsum("kii->ki", self.compute_coef_covariances()))

    def build_parameter_map(self, scaling: Scaling) -> Array:
        """Return the matrix that converts a gradient to one with respect to the parameters under `scaling`."""
        # A row under the new scaling, with its 1 for the intercept, is `row_map` times that under the old one.
        row_map = np.diag(np.append(self.scaling.scales / scaling.scales, 1))
        row_map[:-1, -1] = (self.scaling.centres - scaling.centres) / scaling.scales
        return np.kron(np.eye(self.output_count), row_map)

    def rescale(self, scaling: Scaling) -> Curvature:
        """Return the curvature of the same rows under another scaling of the columns."""
        parameter_map = self.build_parameter_map(scaling)
        return replace(self, hessian=parameter_map @ self.hessian @ parameter_map.T, scaling=scaling)

    def expand_columns(self, columns: Array, column_count: int) -> Curvature:
        """Return the curvature for `column_count` columns: these at the indices `columns`, and others that were 0."""
        output_offsets = (column_count + 1) * np.arange(self.output_count)
        indices = np.add.outer(output_offsets, np.append(columns, column_count)).ravel()
        parameter_count = self.output_count * (column_count + 1)
        hessian = np.zeros((parameter_count, parameter_count))
        hessian[np.ix_(indices, indices)] = self.hessian
        centres = scatter_values(self.scaling.centres, columns, column_count)
        scales = scatter_values(self.scaling.scales, columns, column_count, 1)
        return replace(self, hessian=hessian, scaling=Scaling(centres, scales))

    def to_arrays(self) -> NamedArrays:
        scalars = np.array([self.prior_variance, self.weight_factor, self.dispersion])
        return {"hessian": pack_symmetric(self.hessian), "scalars": scalars} | self.scaling.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, output_count: int, column_count: int) -> Curvature | None:
        """Return the validated curvature that `to_arrays` stored, or None if `arrays` is empty."""
        scaling = Scaling.from_arrays(arrays, column_count)
        if scaling is None:
            return None
        parameter_count = output_count * (column_count + 1)
        hessian = unpack_symmetric(get_finite_array(arrays, "hessian", parameter_count * (parameter_count + 1) // 2))
        scalars = get_finite_array(arrays, "scalars", 3)
        if scalars.min() <= 0:
            raise InputError("its curvature matrix is malformed")
        return cls(hessian, scaling, *scalars.tolist())
