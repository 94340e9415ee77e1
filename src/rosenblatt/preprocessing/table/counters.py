"""Detect the columns whose integers only number the rows."""

import re

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.tables.cells import cast_to_string
from rosenblatt.io.tables.table import Table
from rosenblatt.preprocessing.table.column_names import (
    is_measurement_name,
    is_qualified_index_name,
    is_serial_number_name,
)

MIN_AGREEMENT = 0.98
"""The fraction of a column's values that must fit a pattern, so that a few invalid cells do not change its type."""

MAX_COUNTER_STEP = 2
"""The largest median step of a serial number from which some rows were removed."""

_MIN_SERIAL_NUMBER = 10_000
"""An unsorted column is a counter only if its values are at least this large."""

_MIN_ROW_COUNT = 20
_MAX_SAMPLED_ROWS = 1000
_INTEGER = re.compile(r"\s*-?\d+(\.0)?\s*")


def find_counter_candidates(table: Table, names: list[str]) -> list[str]:
    """Return those of `names` whose first rows are integers like serial numbers."""
    frame = table.first_block.frame.head(_MAX_SAMPLED_ROWS)
    if len(frame) < _MIN_ROW_COUNT or not names:
        return []
    # Two cells rule out most columns of a wide table, which avoids a Polars query for each.
    first_row = dict(zip(table.column_names, frame.row(0), strict=True))
    second_row = dict(zip(table.column_names, frame.row(1), strict=True))
    names = [name for name in names if _may_start_counter(first_row[name], second_row[name])]
    names = [name for name in names if not is_measurement_name(name)]
    if not names:
        return []

    cells = pl.concat([cast_to_string(frame[name]) for name in names])
    values = cells.str.strip_chars().cast(pl.Float64, strict=False).to_numpy().reshape(len(names), -1)
    with np.errstate(all="ignore"):
        is_monotonic = _compute_monotonic_mask(values)
        has_large_values = (values >= _MIN_SERIAL_NUMBER).mean(axis=1) >= MIN_AGREEMENT
    return [
        names[index]
        for index in np.flatnonzero(is_monotonic | has_large_values).tolist()
        if _is_serial_number(names[index], values[index], is_monotonic[index])
    ]


def _may_start_counter(first_cell: object, second_cell: object) -> bool:
    """Return whether the two cells differ and at least one is an integer."""
    has_integer = bool(_INTEGER.fullmatch(str(first_cell)) or _INTEGER.fullmatch(str(second_cell)))
    return has_integer and first_cell != second_cell


def _compute_monotonic_mask(values: Array) -> Array:
    """Return whether each column rises, or falls, by an integer at nearly every row. `values` is columns × rows."""
    steps = np.diff(values)
    is_integer_step = steps == np.rint(steps)
    rising_fractions = (is_integer_step & (steps > 0)).mean(axis=1)
    falling_fractions = (is_integer_step & (steps < 0)).mean(axis=1)
    return np.maximum(rising_fractions, falling_fractions) >= MIN_AGREEMENT


def _is_serial_number(name: str, values: Array, is_monotonic: bool) -> bool:
    """Return whether integers look like serial numbers: nearly consecutive, evenly spaced, or named like one.

    A measurement by which the table is sorted rises at every row too, but by larger and uneven steps.
    """
    steps = np.diff(np.sort(values[np.isfinite(values)]))
    if np.mean(steps >= 1) < MIN_AGREEMENT:
        return False
    if not is_monotonic:
        return bool(np.mean(steps == 1) >= MIN_AGREEMENT)
    median_step = np.median(steps)
    if median_step <= MAX_COUNTER_STEP or np.mean(steps == median_step) >= MIN_AGREEMENT:
        return True
    return is_serial_number_name(name) and not is_qualified_index_name(name)
