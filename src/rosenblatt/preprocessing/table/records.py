"""Encode dict records in plain Python, which is faster than building a data frame, and far faster for a few.

This fast path accepts only unambiguous cells. A parser raises `TypeError` for any other, and the caller then builds a
data frame for the same encoders.
"""

import itertools
import math
import re
from datetime import date
from typing import Any

import numpy as np

from rosenblatt.core.data.matrix import MAX_ABSOLUTE_VALUE, CsrParts
from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.tables.cells import parse_category
from rosenblatt.preprocessing.table.date_parts import (
    DATE_PARTS,
    SECONDS_PER_DAY,
    SECONDS_PER_HOUR,
    DatePart,
    compute_date_part_indices,
)
from rosenblatt.preprocessing.table.encoders import CategoryEncoder
from rosenblatt.preprocessing.table.features import TableFeatureEncoder
from rosenblatt.preprocessing.table.schema import Schema

_MAX_RECORD_COUNT = 100_000
_BUILTIN_NUMERIC_TYPES = {float, int, type(None)}
_DECIMAL_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
_ISO_TIMESTAMP = re.compile(r"([12][0-9]{3}-[0-9]{2}-[0-9]{2})(?:[ T]([0-9]{2}):([0-9]{2}):([0-9]{2}))?")
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


def encode_records(encoder: TableFeatureEncoder, X: Any) -> Array | CsrParts | None:
    """Return the encoded rows, or None unless `X` is a dict or list of dicts with exact keys and unambiguous cells."""
    schema = encoder.schema
    records = [X] if type(X) is dict else X
    if type(records) is not list or not 0 < len(records) <= _MAX_RECORD_COUNT:
        return None
    if schema.missing_markers or not schema.has_header:
        return None

    date_parts = schema.date_parts if schema.date_columns else {}
    try:
        numeric_values = _parse_numeric_columns(records, schema).reshape(len(records), -1)
        flat_codes = []
        for category_encoder in encoder.category_encoders:
            if date_part := date_parts.get(category_encoder.name):
                flat_codes += _encode_date_part(numeric_values, date_part, category_encoder)
            else:
                flat_codes += _encode_categories(records, category_encoder)
        text_columns = [_parse_texts(records, text_encoder.name, schema) for text_encoder in encoder.text_encoders]
    except KeyError, TypeError, ValueError, IndexError, OverflowError:
        return None

    if not (flat_codes or text_columns):
        return encoder.numeric_encoder.encode(numeric_values)
    codes = np.fromiter(flat_codes, np.int32, len(flat_codes)).reshape(len(encoder.category_encoders), len(records)).T
    return encoder.append_text_features(encoder.encode_numbers_and_codes(numeric_values, codes), text_columns)


def _parse_numeric_columns(records: list[Any], schema: Schema) -> Array:
    """Return the values of the numeric columns as a flat array in row-major order."""
    cells = [record[name] for record in records for name in schema.numeric_columns]
    if not schema.date_columns and set(map(type, cells)) <= _BUILTIN_NUMERIC_TYPES:
        values = np.fromiter(cells, float, len(cells))
        if not (abs(values) >= MAX_ABSOLUTE_VALUE).any():
            return values
    parsers = [_parse_date if name in schema.date_columns else _parse_number for name in schema.numeric_columns]
    return np.array([parse(cell) for parse, cell in zip(itertools.cycle(parsers), cells)], float)


def _encode_date_part(numeric_values: Array, date_part: DatePart, encoder: CategoryEncoder) -> list[int]:
    categories = [*DATE_PARTS[date_part.part], None]
    indices = compute_date_part_indices(numeric_values[:, date_part.column_index], date_part.part)
    return [encoder.encode_cell(categories[index]) for index in indices]


def _encode_categories(records: list[Any], encoder: CategoryEncoder) -> list[int]:
    name = encoder.name
    exact_codes = encoder.exact_codes
    try:
        return [exact_codes[record[name]] for record in records]
    except KeyError:
        return [encoder.encode_cell(_parse_string(record[name])) for record in records]


def _parse_texts(records: list[Any], name: str, schema: Schema) -> list[str]:
    """Return the texts of the column `name`, with "" for a missing one."""
    missing_markers = schema.get_missing_markers(name)
    return [parse_category(_parse_string(record[name]), missing_markers) or "" for record in records]


def _is_missing(cell: object) -> bool:
    """Return whether the cell is None, NaN or the empty string."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell)) or (type(cell) is str and not cell)


def _parse_number(cell: object) -> float | np.integer:
    if isinstance(cell, (float, int, np.integer)) and -MAX_ABSOLUTE_VALUE < cell < MAX_ABSOLUTE_VALUE:
        return cell
    if type(cell) is str and _DECIMAL_NUMBER.fullmatch(cell):
        return float(cell)
    if _is_missing(cell):
        return math.nan
    raise TypeError


def _parse_date(cell: object) -> float:
    """Return the days since 1970 of an ISO date or timestamp, or NaN if the cell is missing."""
    if match := _ISO_TIMESTAMP.fullmatch(str(cell)):
        hours, minutes, seconds = (int(digits or 0) for digits in match.groups()[1:])
        whole_days = date.fromisoformat(match[1]).toordinal() - _EPOCH_ORDINAL
        return whole_days + (hours * SECONDS_PER_HOUR + minutes * 60 + seconds) / SECONDS_PER_DAY
    if _is_missing(cell):
        return math.nan
    raise TypeError


def _parse_string(cell: object) -> str | None:
    if _is_missing(cell):
        return None
    if isinstance(cell, str | int):
        return str(cell)
    raise TypeError
