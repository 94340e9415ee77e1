"""Coordinate systems in which the active-set solver processes a working set of rows. Both preserve separability.

For the maximum margin, all columns share one scale, which preserves angles, and the intercept is eliminated by pairing
rows. Otherwise each column has its own scale, and the intercept is the weight of a constant feature.
"""

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import Matrix, is_sparse, subtract_centre, to_dense_array
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.geometry.active_set import ActiveSetSolver

MAX_ACTIVE_CONSTRAINTS = 10_000
"""The solver's memory is quadratic in the number of active constraints, and its time is cubic."""
_MAX_DENSE_SIZE = 2**23
"""The maximum number of values in a dense working set of sparse rows."""
_MIN_ROW_BATCH_SIZE = 128
_BATCH_ROWS_PER_DIMENSION = 3
_CONSTANT_COLUMN_BATCH_COUNT = 8
_FEASIBILITY_SLACK = 0.5
"""The permitted constraint violation when any separating hyperplane suffices."""
_MAX_MARGIN_SLACK = 1e-10
_GRAM_ZERO_TOLERANCE = 1e-9
"""Larger than the solver's default, because forming the Gram matrix halves the precision."""


def find_used_columns(X: Matrix) -> Array:
    """Return the indices of the columns that have a stored entry. For dense X, that is every column."""
    if is_sparse(X):
        return np.flatnonzero(np.bincount(X.indices[: X.indptr[-1]]))
    return np.arange(X.shape[1])


def is_wide_and_sparse(X: Matrix, size_factor: int = 1) -> bool:
    """Return whether X is sparse, and a dense working set would exceed `size_factor * _MAX_DENSE_SIZE` values."""
    if not is_sparse(X):
        return False
    column_count = len(find_used_columns(X))
    row_count = min(_BATCH_ROWS_PER_DIMENSION * column_count, X.shape[0])
    return column_count * row_count > size_factor * _MAX_DENSE_SIZE


def _check_constraint_count(row_count: int) -> None:
    if row_count > MAX_ACTIVE_CONSTRAINTS:
        raise InputError(
            f"The proof may need {row_count:,} rows as active constraints; the limit is {MAX_ACTIVE_CONSTRAINTS:,}."
        )


def _compute_max_deviations(X: Matrix, centre: Array) -> Array:
    """Return each column's maximum absolute deviation from `centre`."""
    maxima = to_dense_array(X.max(axis=0)).ravel()
    minima = to_dense_array(X.min(axis=0)).ravel()
    return np.maximum(maxima - centre, centre - minima)


class DenseCoordinates:
    """The used columns, centred and scaled by their statistics in `reference_rows`."""

    def __init__(self, X: Matrix, signs: Array, reference_rows: Array, fit_intercept: bool, max_margin: bool) -> None:
        self._X = X
        self._signs = signs
        self._has_constant_feature = fit_intercept and not max_margin
        columns = find_used_columns(X)
        sample = to_dense_array(X[reference_rows][:, columns]).astype(np.float64)
        centre = np.zeros(len(columns))
        if fit_intercept:
            centre = sample[0] + (sample - sample[0]).mean(axis=0)
        scales = _compute_max_deviations(sample, centre)
        if not scales.all():
            # Columns that are constant in the sample are measured on all the rows, in batches, since indexing copies.
            for batch in np.array_split(np.flatnonzero(scales == 0), _CONSTANT_COLUMN_BATCH_COUNT):
                if len(batch):
                    scales[batch] = _compute_max_deviations(X[:, columns[batch]], centre[batch])
        is_nonzero = scales > 0
        self._columns = columns[is_nonzero]
        self._centre = centre[is_nonzero]
        self._scales = scales.max() if max_margin else scales[is_nonzero]
        self.dimension = max(1, len(self._columns) + int(self._has_constant_feature))
        self.row_batch_size = max(_MIN_ROW_BATCH_SIZE, _BATCH_ROWS_PER_DIMENSION * self.dimension)
        _check_constraint_count(min(self.dimension, X.shape[0]))
        slack = _MAX_MARGIN_SLACK if max_margin else _FEASIBILITY_SLACK
        self.solver = ActiveSetSolver(self.dimension, X.shape[0], is_paired=fit_intercept and max_margin, slack=slack)

    def add_constraints(self, row_indices: Array) -> int:
        """Add these rows to the working set, and return the solver's status."""
        rows = self._X[row_indices]
        if len(self._columns) != rows.shape[1]:
            rows = rows[:, self._columns]
        signed_rows = np.full((len(row_indices), self.dimension), float(self._has_constant_feature))
        features = signed_rows[:, : len(self._columns)]
        np.subtract(to_dense_array(rows), self._centre, out=features)
        features /= self._scales
        signed_rows *= self._signs[row_indices, None]
        return self.solver.add_constraints(signed_rows, row_indices, self._signs[row_indices] > 0)

    def compute_hyperplane(self) -> tuple[Array, float]:
        """Return the solver's solution as the coefficients and the intercept for the original columns."""
        solution = self.solver.solution
        coef = np.zeros(self._X.shape[1])
        coef[self._columns] = solution[: len(self._columns)] / self._scales
        centred_intercept = solution[-1] * float(self._has_constant_feature)
        return coef, centred_intercept - coef[self._columns] @ self._centre


class GramCoordinates:
    """Coordinates for wide sparse rows, from a pivoted Cholesky factor of the working set's Gram matrix.

    The dimension is at most the number of rows in the working set.
    """

    row_batch_size = 2000

    def __init__(self, X: Matrix, signs: Array, reference_rows: Array, fit_intercept: bool, max_margin: bool) -> None:
        self._X = X
        self._signs = signs
        self._slack = _MAX_MARGIN_SLACK if max_margin else _FEASIBILITY_SLACK
        self._constant_feature = float(fit_intercept and not max_margin)
        self._is_paired = fit_intercept and max_margin
        minima = to_dense_array(X.min(axis=0)).ravel().astype(np.float64)
        maxima = to_dense_array(X.max(axis=0)).ravel().astype(np.float64)
        # Only a column without zeros can be centred without adding entries, and only such a column has an offset.
        self._centre = np.clip(0, minima, maxima) if fit_intercept else np.zeros(X.shape[1])
        scales = np.maximum(maxima - self._centre, self._centre - minima)
        scales = np.where(max_margin | (scales == 0), scales.max() or 1, scales)
        self._scaling = sparse.diags_array(1 / scales)
        self._active_rows = np.empty(0, reference_rows.dtype)

    def _scale_rows(self, row_indices: Array) -> Matrix:
        return subtract_centre(self._X[row_indices], self._centre) @ self._scaling

    def add_constraints(self, row_indices: Array) -> int:
        """Solve from scratch for these rows and the previously active ones, and return the solver's status."""
        from scipy.linalg.lapack import dpstrf

        row_indices = np.union1d(row_indices, self._active_rows)
        _check_constraint_count(len(row_indices))
        rows = self._scale_rows(row_indices)
        factor, pivots, rank, _ = dpstrf(to_dense_array(rows @ rows.T) + self._constant_feature, lower=True)
        dimension = max(1, rank)
        signed_rows = np.ascontiguousarray(np.tril(factor[:, :dimension])[np.argsort(pivots)])
        signed_rows *= self._signs[row_indices, None]
        self.solver = ActiveSetSolver(dimension, len(row_indices), self._is_paired, self._slack, _GRAM_ZERO_TOLERANCE)
        status = self.solver.add_constraints(signed_rows, row_indices, self._signs[row_indices] > 0)
        self._active_rows, _ = self.solver.compute_dual_weights()
        return status

    def compute_hyperplane(self) -> tuple[Array, float]:
        """Return the solver's solution as the coefficients and the intercept for the original columns."""
        row_indices, weights = self.solver.compute_dual_weights()
        signed_weights = weights * self._signs[row_indices]
        coef = signed_weights @ self._scale_rows(row_indices) @ self._scaling
        return coef, signed_weights.sum() * self._constant_feature - coef @ self._centre
