"""Parse dates and times inside an ONNX graph, in the formats that `io.tables.cells` parses.

Each field is found by testing which of its values lets the whole cell match. A `str` that holds data is a tensor name.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from rosenblatt.io.tables.cells import MISSING_MARKERS, NUMERIC_MISSING_MARKERS
from rosenblatt.io.tables.time_zones import MINUTES_PER_DAY, list_zone_transitions
from rosenblatt.preprocessing.onnx.date_patterns import FIELD_RANGES, SECONDS_BY_FRACTION_FIELD, build_field_pattern
from rosenblatt.preprocessing.onnx.graph import OnnxGraphBuilder
from rosenblatt.preprocessing.onnx.strings import add_regex_lookup, add_regex_match, escape_regex, join_alternatives
from rosenblatt.preprocessing.table.date_parts import (
    DATE_PARTS,
    DATE_TOLERANCE_DAYS,
    PERIODS_PER_DAY,
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
)
from rosenblatt.preprocessing.table.schema import Schema

_ABSENT = -1
"""The default of a field for which 0 is a valid value."""

_EPOCH_TWO_DIGIT_YEAR = 70

_TWO_DIGIT_YEAR_PIVOT = 69
"""A two-digit year below this is 20xx, and any other is 19xx."""

_MONTHS_PER_YEAR = 12
_MARCH = 3
_DAYS_PER_FIVE_MONTHS = 153

_GREGORIAN_YEAR_TERMS = ((365, 1), (1, 4), (-1, 100), (1, 400))
"""Pairs of a factor and a divisor. The days before a year are the sum of factor × (year // divisor)."""

_EPOCH_DAY_NUMBER = 719_468
"""The days from 0000-03-01 to 1970-01-01."""


class DateTensors(NamedTuple):
    """The tensors of one parsed date column."""

    days: str
    """The days since 1970, or NaN where the cell is missing."""
    part_indices: dict[str, str]
    """For each of the `DATE_PARTS`, the result of `compute_date_part_indices`."""


class _FieldReader(NamedTuple):
    """Extracts the fields of one column of cells."""

    graph: OnnxGraphBuilder
    cells: str
    date_order: str | None

    def add_field(self, field: str, default: int) -> str:
        """Return an integer tensor of the field's value in each cell, or `default` where a cell lacks the field."""
        values = FIELD_RANGES[field]
        build_pattern = partial(build_field_pattern, self.date_order, field)
        return add_regex_lookup(self.graph, self.cells, values, build_pattern, [default, *values])


def add_date_parser(graph: OnnxGraphBuilder, cells: str, column_name: str, schema: Schema) -> DateTensors:
    """Add the nodes that parse the string tensor `cells`. The graph fails on a cell that is not a date or missing."""
    add = graph.add
    reader = _FieldReader(graph, cells, schema.cell_formats.get("date"))
    two_digit_year = reader.add_field("year", _EPOCH_TWO_DIGIT_YEAR)
    century = reader.add_field("century", 0)
    month = reader.add_field("month", 1)
    day = reader.add_field("day", 0)
    year = _add_full_year(graph, century, two_digit_year)
    hour = reader.add_field("hour", _ABSENT)
    meridiem = reader.add_field("meridiem", _ABSENT)

    has_date_or_time = add("Or", add("Greater", day, 0), add("GreaterOrEqual", hour, 0))
    month_start = _add_month_start(graph, year, month)
    whole_days = add("Add", month_start, add("Max", add("Sub", day, 1), 0))
    next_month_start = _add_month_start(graph, year, add("Add", month, 1))
    is_valid = add("And", has_date_or_time, add("Less", whole_days, next_month_start))
    missing_markers = sorted({*MISSING_MARKERS, *NUMERIC_MISSING_MARKERS, *schema.missing_markers})
    is_missing = add_regex_match(graph, cells, join_alternatives(map(escape_regex, missing_markers)))
    assertion_zeros = _add_assertion(graph, add("Or", is_valid, is_missing), column_name)

    second_terms = _add_second_terms(reader, hour, meridiem, assertion_zeros)
    days = graph.cast(whole_days, float)
    days = add("Add", days, add("Div", add("Sum", *second_terms), float(SECONDS_PER_DAY)))
    month_index = add("Sub", month, 1)
    if zone := schema.time_zones.get(column_name):
        days = _add_zone_conversion(reader, days, zone)
        if schema.date_kinds.get(column_name) == "time":  # The conversion may cross midnight.
            days = add("Sub", days, add("Floor", days))
        month_index = _add_month_index(graph, days, year, month)

    part_indices = _add_part_indices(graph, days, month_index, is_missing)
    return DateTensors(add("Where", is_missing, np.nan, days), part_indices)


def _add_full_year(graph: OnnxGraphBuilder, century: str, two_digit_year: str) -> str:
    """Return the four-digit year. `century` is 0 where the cell has only two digits."""
    add = graph.add
    lacks_century = add("Equal", century, 0)
    default_century = add("Where", add("Less", two_digit_year, _TWO_DIGIT_YEAR_PIVOT), 20, 19)
    century = add("Where", lacks_century, default_century, century)
    return add("Add", add("Mul", century, 100), two_digit_year)


def _add_assertion(graph: OnnxGraphBuilder, is_accepted: str, column_name: str) -> str:
    """Return a tensor of zeros whose evaluation fails unless every cell is accepted.

    A graph cannot raise an error. It can only fail by an index out of range, in a node whose name gives the cause.
    """
    indices = graph.cast(graph.add("Not", is_accepted), np.int64)
    message = f"a cell of the column {column_name!r} is not a date that can be read"
    return graph.add("Gather", [0.0], indices, name=message)


def _add_second_terms(reader: _FieldReader, hour: str, meridiem: str, assertion_zeros: str) -> list[str]:
    """Return tensors whose sum is the seconds since midnight. They include `assertion_zeros`, so it is evaluated."""
    graph = reader.graph
    add = graph.add
    is_24_hour_clock = add("Less", meridiem, 0)
    hour_or_zero = add("Max", hour, 0)
    converted_hour = add("Add", add("Mod", hour, 12), add("Mul", meridiem, 12))
    hour = add("Where", is_24_hour_clock, hour_or_zero, converted_hour)

    terms = [add("Mul", graph.cast(hour, float), float(SECONDS_PER_HOUR)), assertion_zeros]
    seconds_by_field = {"minute": 60.0, "second": 1.0} | SECONDS_BY_FRACTION_FIELD
    for field, unit_seconds in seconds_by_field.items():
        terms.append(add("Mul", graph.cast(reader.add_field(field, 0), float), unit_seconds))
    return terms


def _add_zone_conversion(reader: _FieldReader, days: str, zone: str) -> str:
    """Return `days` converted to `zone` where the cell has a UTC offset, and unchanged elsewhere."""
    graph = reader.graph
    add = graph.add
    offset_sign = reader.add_field("offset_sign", _ABSENT)
    offset_minutes = add("Mul", reader.add_field("offset_hour", 0), 60)
    offset_minutes = add("Add", offset_minutes, reader.add_field("offset_minute", 0))
    is_negative = add("Equal", offset_sign, 1)
    offset_minutes = add("Where", is_negative, add("Neg", offset_minutes), offset_minutes)
    converted_days = _add_zone_clock_times(graph, days, graph.cast(offset_minutes, float), zone)
    lacks_offset = add("Less", offset_sign, 0)
    return add("Where", lacks_offset, days, converted_days)


def _add_zone_clock_times(graph: OnnxGraphBuilder, clock_times: str, utc_offsets: str, zone: str) -> str:
    """Return the result of `convert_to_zone`. `clock_times` are in days, and `utc_offsets` in minutes."""
    add = graph.add
    transitions, zone_offsets = list_zone_transitions(zone)
    instants = add("Sub", clock_times, add("Div", utc_offsets, float(MINUTES_PER_DAY)))
    # The zone's offset at an instant is the sum of its changes at all the earlier transitions.
    change_times = np.append(-np.inf, transitions - DATE_TOLERANCE_DAYS)
    offset_changes = np.diff(zone_offsets, prepend=0)[:, None]
    is_after_change = add("Greater", add("Unsqueeze", instants, [1]), change_times)
    target_offsets = add("MatMul", graph.cast(is_after_change, float), offset_changes)
    shift_minutes = add("Sub", add("Gather", target_offsets, 0, axis=1), utc_offsets)
    return add("Add", clock_times, add("Div", shift_minutes, float(MINUTES_PER_DAY)))


def _add_part_indices(graph: OnnxGraphBuilder, days: str, month_index: str, is_missing: str) -> dict[str, str]:
    """Return the tensor of `compute_date_part_indices` for each of the `DATE_PARTS`."""
    add = graph.add
    part_indices = {"month": month_index}
    for part, periods_per_day in PERIODS_PER_DAY.items():
        periods = add("Floor", add("Mul", add("Add", days, DATE_TOLERANCE_DAYS), float(periods_per_day)))
        part_indices[part] = add("Mod", graph.cast(periods, np.int64), len(DATE_PARTS[part]))
    return {part: add("Where", is_missing, len(DATE_PARTS[part]), indices) for part, indices in part_indices.items()}


def _add_month_index(graph: OnnxGraphBuilder, days: str, year: str, month: str) -> str:
    """Return the zero-based month of `days`, which lie in the one-based `month` or an adjacent one."""
    add = graph.add
    whole_days = graph.cast(add("Floor", add("Add", days, DATE_TOLERANCE_DAYS)), np.int64)
    month_start = _add_month_start(graph, year, month)
    is_earlier = graph.cast(add("Less", whole_days, month_start), np.int64)
    next_month_start = _add_month_start(graph, year, add("Add", month, 1))
    is_later = graph.cast(add("GreaterOrEqual", whole_days, next_month_start), np.int64)
    unshifted_index = add("Add", month, _MONTHS_PER_YEAR - 1)  # This is month - 1, modulo 12.
    month_shift = add("Sub", is_later, is_earlier)
    return add("Mod", add("Add", unshifted_index, month_shift), _MONTHS_PER_YEAR)


def _add_month_start(graph: OnnxGraphBuilder, year: str, month: str) -> str:
    """Return the days from 1970 to the first day of the one-based `month`, which may be 13.

    A year that starts in March ends with its leap day, and its month lengths repeat every five months. So its first
    m months have (153m + 2) // 5 days.
    """
    add = graph.add
    march_based_year = add("Sub", year, graph.cast(add("Less", month, _MARCH), np.int64))
    months_since_march = add("Mod", add("Add", month, _MONTHS_PER_YEAR - _MARCH), _MONTHS_PER_YEAR)
    days = add("Div", add("Add", add("Mul", months_since_march, _DAYS_PER_FIVE_MONTHS), 2), 5)
    for factor, divisor in _GREGORIAN_YEAR_TERMS:
        days = add("Add", days, add("Mul", add("Div", march_based_year, divisor), factor))
    return add("Sub", days, _EPOCH_DAY_NUMBER)
