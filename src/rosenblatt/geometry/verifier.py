"""Verify a certificate against data. This module shares no code with the solver, so it cannot share its bugs."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

type Array = NDArray[Any]
type Matrix = Array | sparse.csr_array

_EPSILON = 2.0**-52
_UNDERFLOW_ERROR = 1e-300
"""An absolute error for each term of a sum, which covers underflow."""
_EQUALITY_TOLERANCE = 1e-12
"""Two weighted means are equal if, in every column, they differ by at most this fraction of their rows' magnitude."""
_WEIGHT_SUM_TOLERANCE = 1e-9
_VALUE_BATCH_SIZE = 2**18
_SCORE_BATCH_SIZE = 2**20


def verify_separation(X: Matrix, is_positive: Array, coef: Array, intercept: float) -> bool:
    """Return whether y(w·x + b) > 0 for every row in exact arithmetic."""
    if not (np.isfinite(coef).all() and np.isfinite(intercept)):
        return False
    batch_size = _compute_batch_size(X)
    for start in range(0, X.shape[0], batch_size):
        batch = slice(start, start + batch_size)
        X_batch = X[batch].astype(np.float64, copy=False)
        signs = np.where(is_positive[batch], 1, -1)
        with np.errstate(all="ignore"):
            margins = signs * (X_batch @ coef + intercept)
            # In any summation order, the error of n terms is below n·ε times the sum of their magnitudes.
            magnitudes = abs(X_batch) @ abs(coef) + abs(intercept)
            error_bounds = (len(coef) + 2) * (_EPSILON * magnitudes + _UNDERFLOW_ERROR)
        if not np.isfinite(error_bounds).all() or (margins < -error_bounds).any():
            return False
        for row in np.flatnonzero(margins <= error_bounds).tolist():
            if int(signs[row]) * _compute_exact_score(X_batch, row, coef, intercept) <= 0:
                return False
    return True


def certify_margin_bound(X: Matrix, is_positive: Array, weights: Array, fit_intercept: bool) -> float | None:
    """Return an upper bound on any hyperplane's margin, or None unless `weights` give a point in both convex hulls.

    Without an intercept, they must give the origin as a point in the convex hull of the signed rows yx.
    """
    if not (weights >= 0).all():
        return None
    row_indices = np.flatnonzero(weights)
    weights = weights[row_indices]
    is_positive = is_positive[row_indices]
    hull_masks = [is_positive, ~is_positive] if fit_intercept else [np.ones(len(row_indices), bool)]
    if any(abs(weights[mask].sum() - 1) > _WEIGHT_SUM_TOLERANCE for mask in hull_masks):
        return None
    for mask in hull_masks:
        weights[mask] /= weights[mask].sum()
    rows = _extract_dense_rows(X, row_indices)
    if fit_intercept:
        rows -= rows[weights.argmax()]  # With a large offset, rounding error would hide the residual.
    residual = abs(np.where(is_positive, weights, -weights) @ rows)
    if not (residual <= _EQUALITY_TOLERANCE * abs(rows).max(axis=0)).all():
        return None
    error_bound = 2 * (len(row_indices) + 2) * _EPSILON * (weights @ abs(rows))
    return float(np.linalg.norm(residual + error_bound) / len(hull_masks))


def verify_joint_separation(X: Matrix, labels: Array, coef: Array, intercept: Array) -> bool:
    """Return whether every row scores higher for its true class than for any other, in exact arithmetic."""
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        return False
    class_count, feature_count = coef.shape
    batch_size = max(1, min(_SCORE_BATCH_SIZE // class_count, _compute_batch_size(X)))
    for start in range(0, X.shape[0], batch_size):
        batch = slice(start, start + batch_size)
        X_batch = X[batch].astype(np.float64, copy=False)
        batch_labels = labels[batch, None]
        with np.errstate(all="ignore"):
            scores = X_batch @ coef.T + intercept
            magnitudes = abs(X_batch) @ abs(coef.T) + abs(intercept)
            error_bounds = (feature_count + 3) * (_EPSILON * magnitudes + _UNDERFLOW_ERROR)
        if not np.isfinite(error_bounds).all():
            return False
        min_true_scores = np.take_along_axis(scores - error_bounds, batch_labels, 1)
        is_uncertain = (min_true_scores <= scores + error_bounds) & (batch_labels != np.arange(class_count))
        for row, other_class in np.argwhere(is_uncertain):
            true_class = batch_labels[row, 0]
            true_score = _compute_exact_score(X_batch, row, coef[true_class], intercept[true_class])
            other_score = _compute_exact_score(X_batch, row, coef[other_class], intercept[other_class])
            if true_score <= other_score:
                return False
    return True


def certify_joint_margin_bound(X: Matrix, labels: Array, weights: Array, fit_intercept: bool) -> float | None:
    """Return an upper bound on any model's margin, or None unless `weights` show that some row must be misclassified.

    `weights[i, k]` is the weight of row i's pairwise margin against class k: its true class's score minus that of k.
    If each class's rows balance the rows weighted against it, the weighted margins sum to 0 under any model, so they
    cannot all be positive. A model's margin is its smallest pairwise margin, divided by the greatest distance between
    two classes' normal vectors.
    """
    true_class_weights = weights[np.arange(len(labels)), labels]
    if not (weights >= 0).all() or true_class_weights.any() or abs(weights.sum() - 1) > _WEIGHT_SUM_TOLERANCE:
        return None
    row_indices = np.flatnonzero(weights.any(axis=1))
    row_totals = weights[row_indices].sum(axis=1)
    signed_weights = -weights[row_indices]
    signed_weights[np.arange(len(row_indices)), labels[row_indices]] = row_totals
    rows = _extract_dense_rows(X, row_indices)
    if fit_intercept:
        if abs(signed_weights.sum(axis=0)).max() > _EQUALITY_TOLERANCE:
            return None
        rows -= rows[row_totals.argmax()]
    residuals = abs(signed_weights.T @ rows)
    # The tolerance is weighted, because otherwise one outlier with a tiny weight would loosen it for all the rows.
    if not (residuals <= _EQUALITY_TOLERANCE * (row_totals @ abs(rows))).all():
        return None
    error_bounds = 2 * (len(row_indices) + 2) * _EPSILON * (abs(signed_weights.T) @ abs(rows))
    return float(np.linalg.norm(residuals + error_bounds, axis=1).sum())


def _compute_batch_size(X: Matrix) -> int:
    """Return the number of rows that hold about `_VALUE_BATCH_SIZE` stored values."""
    return max(1, _VALUE_BATCH_SIZE * X.shape[0] // max(1, X.size))


def _compute_exact_score(X: Matrix, row: int, coef: Array, intercept: float) -> Fraction:
    entries = sparse.coo_array(X[[row]])
    factors = zip(entries.data.tolist(), coef[entries.col].tolist(), strict=True)
    return sum((Fraction(value) * Fraction(weight) for value, weight in factors), Fraction(intercept))


def _extract_dense_rows(X: Matrix, row_indices: Array) -> Array:
    """Return a dense float64 copy of these rows. For sparse X, it omits the columns in which they have no entry."""
    rows = X[row_indices]
    if not isinstance(rows, np.ndarray):
        rows = rows[:, np.unique(rows.indices)].toarray()
    return rows.astype(np.float64)
