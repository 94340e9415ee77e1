"""The curvature of an additive model's log loss, from which its standard errors and its updates follow."""

from dataclasses import dataclass

import numpy as np

from rosenblatt.core.data.serialization import NamedArrays, get_checked_array, get_finite_array
from rosenblatt.core.models.curvature import pack_symmetric, unpack_symmetric
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

_DIAGONAL_FACTOR = 1 + 1e-5
"""This keeps the Hessian positive semidefinite when it is rounded to float32."""


@dataclass
class TermCurvature:
    """The derivatives of the loss of all the training rows, with respect to the scores in the model's `PointSpace`."""

    packed_hessian: Array
    """The upper triangle, in float32."""
    weight_factor: float
    """See `Curvature.weight_factor`."""
    gradient: Array | None
    """None if the Hessian is good enough for standard errors, but cannot stand in for the rows in an update."""

    @classmethod
    def from_hessian(cls, hessian: Array, weight_factor: float, gradient: Array | None) -> TermCurvature:
        rounded_hessian = hessian.astype(np.float32)
        np.fill_diagonal(rounded_hessian, _DIAGONAL_FACTOR * hessian.diagonal())
        return cls(pack_symmetric(rounded_hessian), weight_factor, gradient)

    def unpack_hessian(self) -> Array:
        return unpack_symmetric(self.packed_hessian)

    def to_arrays(self) -> NamedArrays:
        arrays = {"hessian": self.packed_hessian, "weight_factor": np.array([self.weight_factor])}
        if self.gradient is not None:
            arrays["gradient"] = self.gradient
        return arrays

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, score_count: int) -> TermCurvature:
        """Return the validated curvature that `to_arrays` stored."""
        packed_hessian = get_checked_array(arrays, "hessian", np.float32, score_count * (score_count + 1) // 2)
        weight_factor = get_finite_array(arrays, "weight_factor", 1).item()
        if weight_factor <= 0 or not np.isfinite(packed_hessian).all():
            raise InputError("its curvature matrix is malformed")
        gradient = get_finite_array(arrays, "gradient", score_count) if "gradient" in arrays else None
        return cls(packed_hessian, weight_factor, gradient)
