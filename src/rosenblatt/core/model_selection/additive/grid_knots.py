"""Select the few knots of a numeric input that serve as its axis in interaction grids."""

import numpy as np

from rosenblatt.core.data.basis_rows import GRID_SIZE
from rosenblatt.core.model_selection.additive.residuals import Residuals
from rosenblatt.core.models.additive.basis import MAX_GRID_INTERVALS
from rosenblatt.core.models.additive.knots import Knots
from rosenblatt.core.runtime.jit import Array, jit_cached

_CURVE_VARIANCE = 0.6
"""The variance of the random walk, from the first knot to the last, with which the residuals are smoothed."""


def select_grid_knot_indices(
    knots: Knots, values: Array, is_present: Array, partner_bins: Array, residuals: Residuals
) -> Array:
    """Return the indices of the knots between which straight lines best follow the residuals of a two-class model.

    The residuals form a curve over all the knots for each bin of each input that is paired with this one.
    `partner_bins` has shape (inputs, rows), and `values` holds this input's value in the same rows.
    """
    knot_count = len(knots.locations)
    cells = knot_count * partner_bins.astype(np.intp) + knots.find_nearest(values)

    def sum_by_cell(row_values: Array) -> Array:
        sums = [np.bincount(input_cells, row_values * is_present, GRID_SIZE * knot_count) for input_cells in cells]
        return np.reshape(sums, (-1, knot_count))

    curvatures = sum_by_cell(residuals.curvatures[0])
    differences = np.diff(np.eye(knot_count), axis=0)
    prior_precision = differences.T @ differences * knot_count / _CURVE_VARIANCE + np.eye(knot_count) / knot_count
    precisions = prior_precision + curvatures[:, None, :] * np.eye(knot_count)
    curves = np.linalg.solve(precisions, sum_by_cell(residuals.residuals[0])[..., None])[..., 0]

    errors = np.full((knot_count, knot_count), np.inf)
    _compute_chord_errors(knots.locations, curves, curvatures, errors)
    return _find_cheapest_path(errors)


@jit_cached
def _compute_chord_errors(locations: Array, curves: Array, weights: Array, errors: Array) -> None:
    """Set `errors[i, j]` to the weighted squared error of replacing each curve by its chord from knot i to knot j."""
    for first in range(len(locations)):
        for last in range(first + 1, len(locations)):
            error = 0.0
            for knot in range(first + 1, last):
                fraction = (locations[knot] - locations[first]) / (locations[last] - locations[first])
                for curve in range(len(curves)):
                    chord = (1 - fraction) * curves[curve, first] + fraction * curves[curve, last]
                    error += weights[curve, knot] * (curves[curve, knot] - chord) ** 2
            errors[first, last] = error


def _find_cheapest_path(errors: Array) -> Array:
    """Return the path of `MAX_GRID_INTERVALS` chords from the first knot to the last with the least total error."""
    path_errors = errors[0]
    predecessors = []
    for _ in range(MAX_GRID_INTERVALS - 1):
        extended_errors = path_errors[:, None] + errors
        predecessors.append(extended_errors.argmin(axis=0))
        path_errors = extended_errors.min(axis=0)
    path = [len(errors) - 1]
    for previous_knots in reversed(predecessors):
        path.append(previous_knots[path[-1]])
    return np.array([0, *reversed(path)])
