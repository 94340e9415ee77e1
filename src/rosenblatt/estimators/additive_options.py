"""Validate an additive model's `interactions` and `monotonic_cst`, and resolve their columns to input indices."""

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rosenblatt.core.models.additive.layout import AdditiveOptions, ColumnLayout
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.parameters import AdditiveParameters

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder


class _ColumnNames(NamedTuple):
    """The names that the parameters may refer to. Both lists of inputs are in the order of the `ColumnLayout`."""

    all_columns: list[str]
    """Every column of X, in order."""
    numeric_inputs: list[str]
    inputs: list[str]
    """The numeric inputs, then the categorical ones."""
    date_columns: list[str]
    level_fractions: dict[str, Array]
    """For each ordered categorical input, the fraction of the rows at each level that its dtype orders."""

    def find_input_index(self, column: Any, valid_names: list[str], parameter: str, description: str) -> int:
        """Return the index in `valid_names` of `column`, which is a name or an index into `all_columns`.

        The error message names the `parameter`, and calls `valid_names` by their `description`.
        """
        name = column
        if isinstance(column, Integral) and 0 <= int(column) < len(self.all_columns):
            name = self.all_columns[column]
        if name not in valid_names:
            raise InputError(
                f"{parameter} names {name!r}, which is not among the {description}: {format_list(valid_names)}."
            )
        return valid_names.index(name)


def build_additive_options(
    parameters: AdditiveParameters,
    layout: ColumnLayout,
    features: TableFeatureEncoder | None,
    class_count: int,
    positive_index: int,
    monotonic_name: str = "'monotonic_cst'",
) -> AdditiveOptions:
    """Return the options of the search. `features` is None for an array, whose columns are named x0, x1 and so on.

    `monotonic_name` is the caller's name for the constraints, for error messages.
    """
    names = _get_column_names(layout, features)
    monotonic_signs = _resolve_monotonic_signs(parameters.monotonic_cst, names, class_count, monotonic_name)
    interactions = _resolve_interactions(parameters.interactions, names, monotonic_signs, monotonic_name)
    if positive_index == 0:  # The solver's scores favour the second class.
        monotonic_signs = -monotonic_signs
    level_fractions = {
        index: names.level_fractions[names.inputs[index]]
        for index in np.flatnonzero(monotonic_signs).tolist()
        if index >= layout.numeric_count
    }
    return AdditiveOptions(layout, interactions, monotonic_signs, level_fractions)


def _get_column_names(layout: ColumnLayout, features: TableFeatureEncoder | None) -> _ColumnNames:
    level_fractions = {}
    if features:
        schema = features.schema
        all_columns = [name for name in schema.column_names if name != schema.label_column]
        input_names = [*schema.numeric_columns, *schema.string_columns]
        date_columns = list(schema.date_columns)
        for category_encoder in features.category_encoders:
            if levels := schema.category_orders.get(category_encoder.name):
                level_count = len({level.strip() for level in levels}.intersection(category_encoder.categories))
                level_fractions[category_encoder.name] = category_encoder.frequencies[:level_count]
    else:
        all_columns = [f"x{index}" for index in range(layout.feature_count)]
        input_names = all_columns
        date_columns = []
    return _ColumnNames(
        all_columns,
        input_names[: layout.numeric_count],
        input_names[: layout.input_count],
        date_columns,
        level_fractions,
    )


def _resolve_monotonic_signs(monotonic_cst: Any, names: _ColumnNames, class_count: int, monotonic_name: str) -> Array:
    """Return -1, 0 or 1 for each input."""
    signs = np.zeros(len(names.inputs), np.int64)
    if monotonic_cst is None:
        return signs
    if not isinstance(monotonic_cst, Mapping):
        column_count = len(names.all_columns)
        if np.shape(monotonic_cst) != (column_count,):
            raise InputError(
                f"{monotonic_name} must be a dict, or have an entry for each of the {column_count} columns; "
                f"got shape {np.shape(monotonic_cst)}."
            )
        monotonic_cst = dict(enumerate(monotonic_cst))

    for column, sign in monotonic_cst.items():
        if sign not in (-1, 0, 1) or (sign and class_count > 2):
            raise InputError(
                f"{monotonic_name} takes -1, 0 or 1 for two classes; got {sign!r} for {class_count} classes."
            )
        if sign:
            ordered_inputs = [*names.numeric_inputs, *names.level_fractions]
            index = names.find_input_index(column, ordered_inputs, monotonic_name, "numbers and ordered categories")
            signs[names.inputs.index(ordered_inputs[index])] = sign

    for name in names.date_columns:
        if signs[names.numeric_inputs.index(name)]:
            raise InputError(
                f"{monotonic_name} cannot constrain the date column {name!r}, whose month and weekday also have terms."
            )
    return signs


def _resolve_interactions(
    interactions: Any, names: _ColumnNames, monotonic_signs: Array, monotonic_name: str
) -> int | list[tuple[int, int]] | None:
    """Return None for "auto", the maximum number of interactions, or the distinct pairs of input indices."""
    if isinstance(interactions, str) and interactions == "auto":
        return None
    if isinstance(interactions, Integral) and int(interactions) >= 0:
        return int(interactions)
    if not _is_list_of_pairs(interactions):
        raise InputError(
            f"'interactions' must be 'auto', a non-negative integer or a list of pairs of columns; "
            f"got {interactions!r}."
        )

    pairs = []
    for columns in interactions:
        first, second = sorted(
            names.find_input_index(column, names.inputs, "`interactions=`", "numbers and categories")
            for column in columns
        )
        pairs.append((first, second))

    constrained_inputs = set(np.flatnonzero(monotonic_signs).tolist())
    for first, second in pairs:
        if first == second or first in constrained_inputs or second in constrained_inputs:
            raise InputError(
                f"A pair in `interactions=` must have two different columns, and none that is in {monotonic_name}; "
                f"got {names.inputs[first]!r} and {names.inputs[second]!r}."
            )
    return list(dict.fromkeys(pairs))


def _is_list_of_pairs(value: Any) -> bool:
    if isinstance(value, str) or not np.iterable(value):
        return False
    return all(np.shape(pair) == (2,) for pair in value)
