"""Standardise columns for training. `absorb_scaling` then converts the trained model to one for the raw columns."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import sparse

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import (
    CsrMatrix,
    Matrix,
    as_matrix,
    check_value_range,
    is_sparse,
    select_compute_dtype,
    subtract_centre,
    to_dense_array,
)
from rosenblatt.core.data.serialization import NamedArrays, get_checked_array
from rosenblatt.core.runtime.jit import Array, as_read_only, jit_cached
from rosenblatt.core.runtime.threads import limit_blas_threads, map_parallel, resolve_thread_count
from rosenblatt.errors import InputError
from rosenblatt.stored_keys import SCALING_KEYS

_PROJECTION_BATCH_ELEMENT_COUNT = 2**18
_MIN_PROJECTION_BATCH_ROWS = 16
_MAX_PROJECTED_VALUE = 1e15
"""Its square is within the range of float32, and the RBF kernel is 0 at far smaller distances."""


class RowTransform(Protocol):
    """A transformation of the rows that precedes the solver."""

    @property
    def feature_count(self) -> int: ...

    def transform_dataset(self, dataset: Dataset) -> Dataset: ...

    def transform(self, X: Matrix) -> Matrix: ...


@dataclass
class Scaling:
    """The transform (X - centres) / scales, optionally followed by a projection or a selection of columns."""

    centres: Array
    scales: Array
    projection_axes: Array | None = None
    """For an RBF kernel only: orthonormal columns, onto which the standardised rows are projected in float32."""
    selected_columns: Array | None = None
    """For sparse rows only: the indices of the columns to train on, since all the others are empty."""

    @classmethod
    def identity(cls, feature_count: int) -> Scaling:
        """Return a scaling that leaves every column unchanged."""
        return cls(np.zeros(feature_count), np.ones(feature_count))

    @property
    def feature_count(self) -> int:
        """The number of standardised columns, before any projection."""
        if self.selected_columns is None:
            return len(self.scales)
        return len(self.selected_columns)

    def validate_parameters(self) -> Scaling:
        """Return `self`, or raise `InputError` if a model file gave a non-finite value or a non-positive scale."""
        is_finite = np.isfinite([self.centres, self.scales]).all()
        has_finite_axes = self.projection_axes is None or np.isfinite(self.projection_axes).all()
        if not (is_finite and has_finite_axes and (self.scales > 0).all()):
            raise InputError("its scaling of the columns is malformed")
        return self

    def to_arrays(self) -> NamedArrays:
        return SCALING_KEYS.to_stored({name: array for name, array in vars(self).items() if array is not None})

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, feature_count: int) -> Scaling | None:
        """Return the validated scaling that `to_arrays` stored, or None if `arrays` is empty."""
        if not arrays:
            return None
        centres = get_checked_array(arrays, "centres", float, feature_count)
        scales = get_checked_array(arrays, "scales", float, feature_count)
        projection_axes = None
        if "axes" in arrays:
            projection_axes = get_checked_array(arrays, "axes", float, feature_count, None)
        return cls(centres, scales, projection_axes).validate_parameters()

    def select_columns(self, columns: Array) -> Scaling:
        """Return the scaling of a matrix that has only these `columns`."""
        return Scaling(self.centres[columns], self.scales[columns])

    def transform_dataset(self, dataset: Dataset) -> Dataset:
        return replace(dataset, X=self.transform(dataset.X))

    def transform(self, X: Matrix, n_jobs: int | None = None) -> Matrix:
        """Return the standardised rows, projected or restricted to `selected_columns` if either is set."""
        if self.projection_axes is not None:
            return self._project_rows(X, self.projection_axes, n_jobs)
        X_standardised = self._standardise_rows(X)
        if self.selected_columns is None:
            return X_standardised
        return X_standardised[:, self.selected_columns]

    def inverse_transform(self, X: Matrix) -> Matrix:
        """Return the raw rows that correspond to the standardised rows `X`."""
        return subtract_centre(X * self.scales, -self.centres)

    def _project_rows(self, X: Matrix, axes: Array, n_jobs: int | None) -> Array:
        """Return the float32 coordinates of the standardised rows on `axes`."""
        X_projected = np.empty((X.shape[0], axes.shape[1]), np.float32)
        batch_size = max(_MIN_PROJECTION_BATCH_ROWS, _PROJECTION_BATCH_ELEMENT_COUNT // X.shape[1])
        if is_sparse(X):
            # Subtracting the centre after the projection keeps the rows sparse, but requires float64.
            axes = axes / self.scales[:, None]
            projected_centre = self.centres @ axes
        else:
            axes = axes.astype(np.float32)

        def project_batch(start: int) -> bool:
            """Project one batch, and return whether any coordinate was NaN or too large, and so was replaced."""
            rows = X[start : start + batch_size]
            coordinates = X_projected[start : start + batch_size]
            with np.errstate(all="ignore"):
                if is_sparse(X):
                    coordinates[:] = rows @ axes - projected_centre
                else:
                    np.matmul(self._standardise_rows(rows).astype(np.float32, copy=False), axes, out=coordinates)
            is_out_of_range = ~(abs(coordinates) < _MAX_PROJECTED_VALUE)
            coordinates[is_out_of_range] = _MAX_PROJECTED_VALUE
            return bool(is_out_of_range.any())

        with limit_blas_threads():
            batch_starts = range(0, len(X_projected), batch_size)
            if any(map_parallel(project_batch, batch_starts, resolve_thread_count(n_jobs))):
                check_value_range(X)
        return X_projected

    def _standardise_rows(self, X: Matrix) -> Matrix:
        """Return (X - centres) / scales. Sparse rows stay sparse if fewer than half of the columns are centred."""
        if is_sparse(X) and 2 * np.count_nonzero(self.centres) < len(self.centres):
            X_centred: CsrMatrix = X
            if self.centres.any():
                X_centred = subtract_centre(X, self.centres)
            data = X_centred.data / self.scales[X_centred.indices]
            return as_matrix(sparse.csr_array((data, X_centred.indices, X_centred.indptr), shape=X.shape))
        if X.shape[1] != len(self.scales):
            raise InputError(f"X has {X.shape[1]} columns, but the scaling is for {len(self.scales)}.")
        X_standardised = np.empty(X.shape, select_compute_dtype(X))
        X_dense = as_read_only(np.ascontiguousarray(to_dense_array(X)))
        _standardise_dense_rows(X_dense, as_read_only(self.centres), as_read_only(self.scales), X_standardised)
        return X_standardised


@jit_cached
def _standardise_dense_rows(X: Array, centres: Array, scales: Array, out: Array) -> None:
    """Write (X - centres) / scales to `out`, computed in float64. NumPy would convert float32 to it and back twice."""
    for row in range(len(X)):
        for column in range(X.shape[1]):
            out[row, column] = (X[row, column] - centres[column]) / scales[column]
