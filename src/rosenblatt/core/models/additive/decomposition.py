"""Decompose an additive model's weights into terms. Throughout, `means` are the basis features' training means."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rosenblatt.core.data.basis_rows import GRID_SIZE
from rosenblatt.core.models.additive.basis import GRID_CELL_COUNT, AdditiveBasis
from rosenblatt.core.models.additive.terms import CategoricalAxis, NumericAxis, Term, TermAxis
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array

_PURIFICATION_ROUNDS = 10


class _GridAxis(NamedTuple):
    """A term axis, and its relation to the `GRID_SIZE` points of an interaction's grid axis."""

    axis: TermAxis
    grid_indices: list[int]
    """The grid point of each point of `axis`."""
    grid_weights: Array
    """Each point of `axis` as a weighted sum of grid points, with shape (points, GRID_SIZE)."""


def decompose_into_terms(basis: AdditiveBasis, weights: LinearModel, means: Array) -> tuple[Array, list[Term]]:
    """Return the intercepts, and a list with a term for each input followed by a term for each interaction.

    Each term has a mean of 0 over the training rows. An interaction term excludes the main effects of its inputs.
    """
    layout = basis.layout
    terms = [_build_numeric_term(basis, column, weights.coef, means) for column in range(layout.numeric_count)]
    for start, stop in pairwise(layout.input_offsets[layout.numeric_count :].tolist()):
        terms.append(_build_categorical_term(basis, start, stop, weights.coef, means))
    for index, pair in enumerate(basis.interactions):
        offset = basis.interaction_offset + GRID_CELL_COUNT * index
        features = slice(offset, offset + GRID_CELL_COUNT)
        interaction = _build_interaction_term(basis, pair, weights.coef[:, features], means[features])
        _purify_interaction(interaction, [terms[input_index] for input_index in pair])
        terms.append(interaction)
    intercept = weights.intercept.copy()
    for term in terms[: layout.input_count]:
        mean_score = term.row_fractions @ term.scores
        intercept += mean_score
        term.scores -= mean_score
    return intercept, terms


def _build_numeric_term(basis: AdditiveBasis, column: int, coef: Array, means: Array) -> Term:
    knots = basis.knots[column]
    fill_value = float(basis.layout.fill_values[column])
    knot_scores = basis.compute_shape_function(column, coef)
    # This holds the index of the column's missing-value indicator, or is empty if it has none.
    indicator_features = basis.interval_offsets[-1] + np.flatnonzero(basis.columns_with_missing == column)
    knot_axis = NumericAxis(column, knots.locations, fill_value)
    (fill_scores,) = knot_axis.interpolate_knots(knot_scores.T, np.nan_to_num([fill_value]))
    missing_scores = fill_scores + coef[:, indicator_features].sum(axis=1)
    missing_fraction = means[indicator_features].sum()

    locations = _list_term_knots(basis, column)
    scores = knot_axis.interpolate_knots(knot_scores.T, locations)
    if effects := basis.value_effects.get(column):
        scores += (coef[:, basis.value_effect_features[column]] @ effects.evaluate_functions(locations)).T
    row_fractions = np.append(
        _compute_knot_fractions(basis, column, locations, means, 1 - missing_fraction), missing_fraction
    )
    return Term((NumericAxis(column, locations, fill_value),), np.vstack([scores, missing_scores]), row_fractions)


def _list_term_knots(basis: AdditiveBasis, column: int) -> Array:
    """Return every value at which a numeric column's term may change slope."""
    parts = [basis.knots[column].locations]
    if column in basis.value_effects:
        parts.append(basis.value_effects[column].list_knots())
    return np.unique(np.concatenate(parts))


def _compute_knot_fractions(
    basis: AdditiveBasis, column: int, locations: Array, means: Array, present_fraction: float
) -> Array:
    """Return the fraction of the rows at each of `locations`. The rows on a peak are not also counted beside it."""
    knots = basis.knots[column]
    knot_fractions = knots.compute_row_fractions() * present_fraction
    fractions = np.zeros(len(locations))
    if effects := basis.value_effects.get(column):
        peak_fractions = means[basis.value_effect_features[column]] / effects.amplitudes
        fractions[np.searchsorted(locations, effects.locations)] = peak_fractions
        # The knots' distribution excludes the values outside of their range.
        is_inside = effects.locations == effects.locations.clip(knots.locations[0], knots.locations[-1])
        knot_weights = knots.build_interpolation_matrix(effects.locations)
        knot_fractions *= 1 - peak_fractions[~is_inside].sum() / (present_fraction or 1)
        knot_fractions = np.maximum(0, knot_fractions - (peak_fractions * is_inside) @ knot_weights)
    fractions[np.searchsorted(locations, knots.locations)] += knot_fractions
    return fractions * present_fraction / (fractions.sum() or 1)


def _build_categorical_term(basis: AdditiveBasis, start: int, stop: int, coef: Array, means: Array) -> Term:
    """Return the term of the categorical input whose one-hot raw columns are [start, stop)."""
    passthrough_indices = np.arange(*np.searchsorted(basis.passthrough_columns, [start, stop]))
    features = basis.passthrough_offset + passthrough_indices
    other_level_fraction = max(0, 1 - means[features].sum())
    row_fractions = np.append(means[features], other_level_fraction)
    scores = np.pad(coef.T[features], [(0, 1), (0, 0)])  # All other levels score 0.
    axis = CategoricalAxis(start, basis.passthrough_columns[passthrough_indices], basis.layout.feature_count)
    return Term((axis,), scores, row_fractions)


def _build_interaction_term(basis: AdditiveBasis, pair: tuple[int, int], grid_coef: Array, grid_means: Array) -> Term:
    """Return the term of a pair of inputs, from the coefficients and the means of its grid features."""
    first = _build_grid_axis(basis, pair[0])
    second = _build_grid_axis(basis, pair[1])
    grid_scores = grid_coef.T.reshape(GRID_SIZE, GRID_SIZE, -1)
    scores = second.grid_weights @ np.tensordot(first.grid_weights, grid_scores, 1)
    row_fractions = grid_means.reshape(GRID_SIZE, GRID_SIZE)[np.ix_(first.grid_indices, second.grid_indices)]
    return Term((first.axis, second.axis), scores, row_fractions)


def _build_grid_axis(basis: AdditiveBasis, input_index: int) -> _GridAxis:
    layout = basis.layout
    axis: TermAxis
    if input_index < layout.numeric_count:
        knots = basis.select_grid_knots(input_index)
        axis = NumericAxis(input_index, knots.locations, float(layout.fill_values[input_index]))
    else:
        first_column = int(layout.input_offsets[input_index])
        axis = CategoricalAxis(first_column, basis.frequent_level_columns[input_index], layout.feature_count)
    grid_indices = basis.list_grid_points(input_index).tolist()
    grid_weights = np.eye(GRID_SIZE)[grid_indices]
    if isinstance(axis, NumericAxis) and input_index not in basis.columns_with_missing:
        # Training had no missing values in this column, so a missing value is scored as the fill value.
        fill_position = np.interp(np.nan_to_num(axis.fill_value), axis.knots, grid_indices[:-1])
        grid_weights[-1] = np.maximum(0, 1 - abs(np.arange(GRID_SIZE) - fill_position))
    return _GridAxis(axis, grid_indices, grid_weights)


def _purify_interaction(interaction: Term, main_effects: list[Term]) -> None:
    """Move the weighted row and column means of `interaction` into `main_effects`, in place (Lengerich et al.)."""
    weights = interaction.row_fractions[..., None] + 1e-12  # A point without rows must not cause a division by zero.
    output_count = interaction.scores.shape[-1]
    moved_scores = [np.zeros((axis.point_count, output_count)) for axis in interaction.axes]
    for _ in range(_PURIFICATION_ROUNDS):
        for dimension in (0, 1):
            other_dimension = 1 - dimension
            mean_scores = (weights * interaction.scores).sum(axis=other_dimension) / weights.sum(axis=other_dimension)
            interaction.scores -= np.expand_dims(mean_scores, other_dimension)
            moved_scores[dimension] += mean_scores
    for axis, scores, main_effect in zip(interaction.axes, moved_scores, main_effects, strict=True):
        main_effect.scores += axis.resample_table(scores, main_effect.axes[0])
