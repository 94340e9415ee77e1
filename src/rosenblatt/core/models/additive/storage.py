"""Convert an `AdditiveBasis` to and from the arrays of a model file. The keys are fixed by the file format."""

import numpy as np

from rosenblatt.core.data.basis_rows import GRID_SIZE
from rosenblatt.core.data.serialization import (
    NamedArrays,
    extract_by_prefix,
    get_checked_array,
    get_finite_array,
)
from rosenblatt.core.models.additive.basis import AdditiveBasis
from rosenblatt.core.models.additive.knots import Knots
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.models.additive.value_effects import ValueEffects
from rosenblatt.core.models.linear import check_weight_count
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

_MAX_FREQUENT_LEVELS = GRID_SIZE - 1
"""The last point of a grid axis is for all other levels."""


def serialise_basis(basis: AdditiveBasis) -> NamedArrays:
    """Return the arrays that represent `basis`, by stored key."""
    padded_level_columns = np.full((len(basis.frequent_level_columns), _MAX_FREQUENT_LEVELS), -1)
    for row, columns in zip(padded_level_columns, basis.frequent_level_columns.values(), strict=True):
        row[: len(columns)] = columns
    integer_values = {
        "starts": basis.layout.input_offsets,
        "gapped": basis.columns_with_missing,
        "passed": basis.passthrough_columns,
        "signs": basis.monotonic_signs,
        "pairs": np.reshape(basis.interactions, (-1, 2)),
        "commonest": padded_level_columns,
    }
    integer_arrays = {key: np.array(values, np.int64) for key, values in integer_values.items()}
    arrays = integer_arrays | _serialise_knots(basis.knots)
    arrays["fills"] = basis.layout.fill_values
    arrays["sizes"] = np.array([basis.linear_scale, basis.nonlinear_scale])
    for column, effects in basis.value_effects.items():
        arrays[f"value_effects.{column}"] = np.array([effects.locations, effects.half_widths, effects.amplitudes])
    for input_index, fractions in basis.level_fractions.items():
        arrays[f"level_fractions.{input_index}"] = fractions
    for column in basis.grid_knot_indices:
        arrays[f"grid_knots.{column}"] = basis.select_grid_knots(column).locations
    return arrays


def _serialise_knots(knot_list: list[Knots]) -> NamedArrays:
    # The empty lists let `concatenate` work for a basis without numeric inputs.
    return {
        "n_knots": np.array([len(knots.locations) for knots in knot_list], np.int64),
        "knots": np.concatenate([[], *(knots.locations for knots in knot_list)]),
        "climbed": np.concatenate([[], *(knots.basis_means for knots in knot_list)]),
        "deviations": np.array([knots.standard_deviation for knots in knot_list], float),
    }


def deserialise_basis(arrays: NamedArrays, feature_count: int) -> AdditiveBasis:
    """Return the basis that `serialise_basis` stored. Every index is validated, because compiled loops check none."""
    check_weight_count(1, feature_count)
    input_offsets = get_checked_array(arrays, "starts", np.int64, None)
    layout = ColumnLayout(get_checked_array(arrays, "fills", float, None), input_offsets, feature_count)
    categorical_count = layout.input_count - layout.numeric_count
    padded_level_columns = get_checked_array(arrays, "commonest", np.int64, categorical_count, _MAX_FREQUENT_LEVELS)
    level_columns = {index: row[row >= 0] for index, row in enumerate(padded_level_columns, layout.numeric_count)}
    pairs = get_checked_array(arrays, "pairs", np.int64, None, 2)
    linear_scale, nonlinear_scale = get_finite_array(arrays, "sizes", 2).tolist()
    basis = AdditiveBasis(
        layout=layout,
        knots=_deserialise_knots(arrays, layout.numeric_count),
        linear_scale=linear_scale,
        nonlinear_scale=nonlinear_scale,
        columns_with_missing=get_checked_array(arrays, "gapped", np.int64, None),
        passthrough_columns=get_checked_array(arrays, "passed", np.int64, None),
        monotonic_signs=get_checked_array(arrays, "signs", np.int64, None),
        interactions=[(first, second) for first, second in pairs.tolist()],
        frequent_level_columns=level_columns,
        value_effects={
            column: ValueEffects(*values)
            for column, values in _extract_by_index(arrays, "value_effects", 3, None).items()
        },
        level_fractions=_extract_by_index(arrays, "level_fractions", None),
    )
    if not _is_valid_basis(basis):
        raise InputError("its terms are malformed")
    for column, locations in _extract_by_index(arrays, "grid_knots", None).items():
        basis.grid_knot_indices[column] = _find_grid_knot_indices(basis, column, locations)
    return basis


def _find_grid_knot_indices(basis: AdditiveBasis, column: int, locations: Array) -> Array:
    """Return the indices of `locations` among a column's knots, or raise `InputError` if they cannot form an axis."""
    if 0 <= column < len(basis.knots):
        is_on_grid = np.isin(basis.knots[column].locations, locations)
        if is_on_grid[[0, -1]].all() and is_on_grid.sum() < GRID_SIZE:
            return np.flatnonzero(is_on_grid)
    raise InputError("its interaction grids are malformed")


def _extract_by_index(arrays: NamedArrays, prefix: str, *shape: int | None) -> dict[int, Array]:
    """Return the arrays under the keys "prefix.index", in ascending order of index."""
    selected = extract_by_prefix(prefix, arrays)
    return {int(key): get_finite_array(selected, key, *shape) for key in sorted(selected, key=int)}


def _deserialise_knots(arrays: NamedArrays, numeric_count: int) -> list[Knots]:
    knot_counts = get_checked_array(arrays, "n_knots", np.int64, numeric_count)
    total_knot_count = int(knot_counts.sum())
    flat_locations = get_finite_array(arrays, "knots", total_knot_count)
    flat_basis_means = get_finite_array(arrays, "climbed", total_knot_count - numeric_count)
    standard_deviations = get_finite_array(arrays, "deviations", numeric_count).tolist()
    # Splitting after every input leaves an empty last part.
    locations = np.split(flat_locations, np.cumsum(knot_counts))[:-1]
    basis_means = np.split(flat_basis_means, np.cumsum(knot_counts - 1))[:-1]
    return list(map(Knots, locations, basis_means, standard_deviations, strict=True))


def _is_valid_basis(basis: AdditiveBasis) -> bool:
    layout = basis.layout
    numeric_count = layout.numeric_count
    feature_count = layout.feature_count
    level_columns = basis.frequent_level_columns.values()
    constrained_inputs = np.flatnonzero(basis.monotonic_signs)
    return (
        _is_ascending_in_range(layout.input_offsets, 0, feature_count + 1)
        and _is_ascending_in_range(basis.columns_with_missing, 0, numeric_count)
        and _is_ascending_in_range(basis.passthrough_columns, numeric_count, feature_count)
        and all(_is_ascending_in_range(np.array(pair), 0, layout.input_count) for pair in basis.interactions)
        and all(_is_ascending_in_range(columns, numeric_count, feature_count) for columns in level_columns)
        and all(len(knots.locations) > 1 and (np.diff(knots.locations) > 0).all() for knots in basis.knots)
        and _is_ascending_in_range(np.array(list(basis.value_effects)), 0, numeric_count)
        and all(len(effects.locations) and effects.half_widths.min() > 0 for effects in basis.value_effects.values())
        and layout.input_offsets[numeric_count] == numeric_count
        and len(basis.monotonic_signs) <= layout.input_count
        and constrained_inputs[constrained_inputs >= numeric_count].tolist() == list(basis.level_fractions)
    )


def _is_ascending_in_range(indices: Array, start: int, stop: int) -> bool:
    """Return whether `indices` are strictly ascending and lie in [start, stop)."""
    return bool((np.diff(indices, prepend=start - 1, append=stop) > 0).all())
