"""Enforce the monotonic constraints of an additive model on its trained weights."""

import numpy as np

from rosenblatt.core.models.additive.basis import AdditiveBasis
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array

_MIN_POINT_WEIGHT = 1e-9
"""Isotonic regression requires strictly positive weights."""


def enforce_monotonicity(basis: AdditiveBasis, model: LinearModel) -> LinearModel:
    """Return the model with each constrained term replaced by its row-weighted isotonic regression."""
    if not basis.monotonic_signs.any():
        return model
    coef = model.coef.copy()
    for input_index in np.flatnonzero(basis.monotonic_signs).tolist():
        sign = basis.monotonic_signs[input_index]
        if input_index < basis.layout.numeric_count:
            _constrain_shape_function(basis, input_index, sign, coef)
        else:
            _constrain_levels(basis, input_index, sign, coef)
    return LinearModel(coef, model.intercept)


def _fit_isotonic(scores: Array, row_fractions: Array, sign: int) -> Array:
    from scipy.optimize import isotonic_regression

    return isotonic_regression(scores, weights=row_fractions + _MIN_POINT_WEIGHT, increasing=sign > 0).x


def _constrain_shape_function(basis: AdditiveBasis, column: int, sign: int, coef: Array) -> None:
    knots = basis.knots[column]
    if len(knots.basis_means) == 1:
        if not sign * coef[0, column] > 0:
            coef[0, column] *= 0
        return
    scores = _fit_isotonic(basis.compute_shape_function(column, coef)[0], knots.compute_row_fractions(), sign)
    coef[0, column] = 0
    coef[0, basis.get_interval_features(column)] = np.diff(scores) / basis.compute_amplitudes(column).interval


def _constrain_levels(basis: AdditiveBasis, input_index: int, sign: int, coef: Array) -> None:
    """Constrain the ordered levels of a categorical input, which are its first one-hot columns."""
    row_fractions = basis.level_fractions[input_index]
    level_columns = basis.layout.input_offsets[input_index] + np.arange(len(row_fractions))
    features = basis.passthrough_offset + np.searchsorted(basis.passthrough_columns, level_columns)
    coef[0, features] = _fit_isotonic(coef[0, features], row_fractions, sign)
