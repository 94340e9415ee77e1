"""Decide whether a hyperplane separates two classes."""

import numpy as np

from rosenblatt.core.data.matrix import Matrix, compute_squared_norms
from rosenblatt.core.runtime.jit import Array, as_read_only
from rosenblatt.geometry import verifier
from rosenblatt.geometry.result import (
    MISTAKE_BOUND_ROUNDING,
    SUPPORT_TOLERANCE,
    UNDECIDABLE_MESSAGE,
    Separability,
    UndecidableError,
    verify_binary_certificate,
)
from rosenblatt.geometry.search import HullIntersection, Hyperplane, HyperplaneSearch

_MAX_ATTEMPTS = 4
_MIN_RELATIVE_HULL_WEIGHT = 1e-9
"""A hull intersection with a smaller weight, relative to its largest, is treated as degenerate."""


def decide_binary_separability(
    X: Matrix, is_positive: Array, classes: Array, fit_intercept: bool, max_margin: bool = False
) -> Separability:
    """Return a verified result, or raise UndecidableError.

    If a certificate fails verification, the search is repeated in coordinates fitted to the rows that it depends on.
    """
    signs = np.where(is_positive, 1.0, -1.0)
    search = HyperplaneSearch(X, signs, fit_intercept)
    reference_rows = None
    initial_hyperplane = search.train_perceptron() if search.uses_gram_coordinates else None
    for _ in range(_MAX_ATTEMPTS):
        certificate: Hyperplane | HullIntersection | None
        if initial_hyperplane and initial_hyperplane.margins.min() > 0:
            certificate = initial_hyperplane
        else:
            certificate = search.find_certificate(reference_rows=reference_rows, initial_hyperplane=initial_hyperplane)

        if isinstance(certificate, Hyperplane):
            hyperplane = _maximise_margin(search, certificate) if max_margin else certificate
            result = _build_separable_result(X, classes, fit_intercept, hyperplane)
            if verify_binary_certificate(result, X, is_positive):
                return result
            reference_rows = np.argsort(hyperplane.margins)[: X.shape[1] + 2]
        elif isinstance(certificate, HullIntersection):
            inseparable_result = _certify_inseparable(X, signs, classes, fit_intercept, certificate)
            if inseparable_result is not None:
                return inseparable_result
            reference_rows = certificate.row_indices

        if search.try_dense_coordinates():
            reference_rows = None
        initial_hyperplane = None
    raise UndecidableError(UNDECIDABLE_MESSAGE)


def _maximise_margin(search: HyperplaneSearch, hyperplane: Hyperplane) -> Hyperplane:
    """Return the maximum-margin hyperplane, starting from a separating one."""
    certificate = search.find_certificate(max_margin=True, initial_hyperplane=hyperplane)
    if not isinstance(certificate, Hyperplane):
        raise UndecidableError(
            "Rounding error prevents finding the maximum-margin hyperplane. "
            "Scale the columns, or omit `max_margin=True`."
        )
    return certificate


def _build_separable_result(X: Matrix, classes: Array, fit_intercept: bool, hyperplane: Hyperplane) -> Separability:
    """Return the unverified result for `hyperplane`, rescaled to a minimum functional margin of 1."""
    min_margin = float(hyperplane.margins.min())
    coef = hyperplane.coef / min_margin
    intercept = hyperplane.intercept / min_margin
    squared_radius = float(compute_squared_norms(X).max()) + int(fit_intercept)
    squared_weight_norm = float(np.einsum("i,i", coef, coef)) + intercept * intercept
    return Separability(
        separable=True,
        classes=classes,
        fit_intercept=fit_intercept,
        coef=as_read_only(coef),
        intercept=intercept,
        margin=float(1 / np.hypot.reduce(np.abs(coef))),
        support=as_read_only(np.flatnonzero(hyperplane.margins <= min_margin * (1 + SUPPORT_TOLERANCE))),
        radius=squared_radius**0.5,
        mistake_bound=squared_radius * squared_weight_norm * (1 + MISTAKE_BOUND_ROUNDING),
    )


def _certify_inseparable(
    X: Matrix, signs: Array, classes: Array, fit_intercept: bool, intersection: HullIntersection
) -> Separability | None:
    """Return the verified result for `intersection`, or None if a search of its rows alone does not confirm it."""
    row_indices = intersection.row_indices
    weights = intersection.weights / intersection.weights.max()
    general_position_row_count = X.shape[1] + 1 + int(fit_intercept)
    if len(row_indices) == general_position_row_count and weights.min() > _MIN_RELATIVE_HULL_WEIGHT:
        result = _verify_intersection(X, signs, classes, fit_intercept, HullIntersection(row_indices, weights))
        if result is not None:
            return result
    if len(set(signs[row_indices])) == 2:
        # Rows that appear to coincide at the scale of all the data may be separable at their own scale.
        refined = HyperplaneSearch(X[row_indices], signs[row_indices], fit_intercept).find_certificate()
        if not isinstance(refined, HullIntersection):
            return None
        row_indices = row_indices[refined.row_indices]
        weights = refined.weights
    return _verify_intersection(X, signs, classes, fit_intercept, HullIntersection(row_indices, weights))


def _verify_intersection(
    X: Matrix, signs: Array, classes: Array, fit_intercept: bool, intersection: HullIntersection
) -> Separability | None:
    """Return the result with the intersection's weights normalised, or None if the verifier rejects them."""
    row_indices = intersection.row_indices
    weights = intersection.weights
    is_positive = signs[row_indices] > 0
    hull_weights = np.zeros(len(signs))
    if fit_intercept:
        class_totals = np.where(is_positive, weights[is_positive].sum(), weights[~is_positive].sum())
        hull_weights[row_indices] = weights / class_totals
    else:
        hull_weights[row_indices] = weights / weights.sum()
    margin_bound = verifier.certify_margin_bound(X, signs > 0, hull_weights, fit_intercept)
    if margin_bound is None:
        return None
    hull_point = np.zeros(X.shape[1])
    if fit_intercept:
        positive_rows = row_indices[is_positive]
        hull_point = hull_weights[positive_rows] @ X[positive_rows]
    return Separability(
        separable=False,
        classes=classes,
        fit_intercept=fit_intercept,
        hull_weights=as_read_only(hull_weights),
        hull_point=as_read_only(hull_point),
        margin_ruled_out=margin_bound,
    )
