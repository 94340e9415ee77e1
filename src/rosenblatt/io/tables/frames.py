"""Build a table from in-memory data. pandas and Arrow objects are recognised by their attributes, without imports."""

import re
from collections.abc import Mapping
from datetime import timedelta
from types import NoneType
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from rosenblatt.errors import InputError
from rosenblatt.io.tables.cells import cast_to_string
from rosenblatt.io.tables.nested import cast_to_categorical, flatten_nested_columns
from rosenblatt.io.tables.table import Table, TableBlock
from rosenblatt.io.tables.time_zones import convert_series_to_zone, is_valid_zone

_TYPE_SAMPLE_SIZE = 100
_PANDAS_MISSING_TYPE_NAMES = ("NAType", "NaTType")


def is_single_column(data: Any) -> bool:
    """Return whether `data` is a Series, a one-dimensional array, or a list of strings."""
    if isinstance(data, list | tuple) and any(isinstance(cell, str) for cell in data[:_TYPE_SAMPLE_SIZE]):
        return True
    return len(getattr(data, "shape", ())) == 1


def make_table_from_data(data: Any) -> Table:
    """Return a table from a data frame, an Arrow table, a dict of columns, a list of records, or a 2-D array."""
    frame = _convert_to_frame(data)
    if frame.is_empty():
        raise InputError(f"X has no rows or no columns: its shape is {frame.shape}.")
    has_header = not all(re.fullmatch(r"column \d+", name) for name in frame.columns)
    block = TableBlock(next(flatten_nested_columns([frame], "X")), np.arange(len(frame)))
    return Table("X", has_header, block, position_unit="row (from 0)")


def _convert_to_frame(data: Any) -> pl.DataFrame:
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        names = dict.fromkeys(name for record in data for name in record)
        return _build_frame({name: [record.get(name) for record in data] for name in names})
    if hasattr(data, "column_names"):
        return _convert_arrow_table(data)
    if isinstance(data, pl.DataFrame):
        return data
    if hasattr(data, "items") and not sparse.issparse(data):
        return _build_frame(data)
    rows = np.asarray(data, dtype=None if isinstance(data, np.ndarray) else object)
    if rows.ndim != 2:
        raise InputError(f"X must be a data frame or rows × columns, but has shape {rows.shape}.")
    return _build_frame(dict(enumerate(rows.T)))


def _convert_arrow_table(table: Any) -> pl.DataFrame:
    """Return a frame from an Arrow table, or from another object that is indexed by its `column_names`."""
    if not hasattr(table, "schema"):
        return _build_frame({name: table[name] for name in table.column_names})
    dictionary_encoded_names = [field.name for field in table.schema if hasattr(field.type, "index_type")]
    return cast_to_categorical(pl.DataFrame(table), dictionary_encoded_names)


def _build_frame(cells_by_key: Mapping[Any, Any]) -> pl.DataFrame:
    """Return a frame of these columns. If no key is a string, the columns are named by position."""
    items = list(cells_by_key.items())
    has_names = any(isinstance(key, str) for key, _ in items)
    columns = []
    for position, (key, cells) in enumerate(items, 1):
        name = str(key) if has_names else f"column {position}"
        columns.append(_convert_column(name, cells))
    lengths = {len(column) for column in columns}
    names = {column.name for column in columns}
    if len(lengths) > 1 or len(names) < len(columns):
        raise InputError("The columns of X must have different names, and all the same length.")
    return pl.DataFrame(columns)


def _convert_column(name: str, cells: Any) -> pl.Series:
    """Return a Polars, pandas, NumPy or Python sequence as a Polars column."""
    if isinstance(cells, pl.Series):
        return cells.alias(name)
    dtype = getattr(cells, "dtype", None)
    if getattr(dtype, "tz", None):
        return _convert_zoned_column(name, cells)
    if getattr(dtype, "name", None) == "category":
        return _convert_categorical_column(name, cells)

    if not hasattr(cells, "dtype"):
        cells = np.array(cells, object)
    array = np.atleast_1d(cells)
    if array.dtype.kind == "M":
        return pl.Series(name, array.astype("datetime64[us]"))
    if array.dtype.kind == "m":
        return pl.Series(name, array.astype("timedelta64[us]"))
    if array.dtype.kind == "O":
        return _convert_object_column(name, array.tolist())
    return pl.Series(name, array)


def _convert_categorical_column(name: str, cells: Any) -> pl.Series:
    categorical = getattr(cells, "array", cells)
    categories = cast_to_string(_convert_column(name, np.asarray(categorical.categories)))
    is_ordered = categorical.ordered and categories.is_unique().all()
    dtype = pl.Enum(categories) if is_ordered else pl.Categorical()
    categories = categories.extend_constant(None, 1)  # pandas' code for a missing value, -1, selects this null.
    return categories.gather(categorical.codes.astype(int)).cast(dtype)


def _convert_object_column(name: str, values: list[Any]) -> pl.Series:
    """Return Python objects as floats, durations or lists if their types allow it, and otherwise as strings."""
    if set(map(type, values)) == {str}:
        return pl.Series(name, values, pl.String)
    values = [None if type(value).__name__ in _PANDAS_MISSING_TYPE_NAMES else value for value in values]
    value_types = set(map(type, values))
    if float in value_types and value_types <= {float, int, NoneType}:
        return pl.Series(name, values, pl.Float64)
    if any(issubclass(value_type, timedelta) for value_type in value_types):
        return pl.Series(name, [value if isinstance(value, timedelta) else None for value in values], pl.Duration("us"))
    if value_types & {list, np.ndarray}:
        return pl.Series(name, [None if value is None else list(value) for value in values], strict=False)
    # Only NaN differs from itself.
    return pl.Series(name, [None if value is None or value != value else str(value) for value in values], pl.String)


def _convert_zoned_column(name: str, cells: Any) -> pl.Series:
    """Return a pandas column of times with a zone as a Polars column that keeps their offsets."""
    times = getattr(cells, "array", cells)
    zone = str(times.tz)
    if zone != "UTC":
        zone = zone.removeprefix("UTC")  # A fixed offset is named like UTC+05:30.
    if not is_valid_zone(zone):
        return pl.Series(name, [None if time != time else time.isoformat() for time in times], pl.String)
    utc_times = pl.Series(name, np.asarray(times.tz_convert(None), "datetime64[us]")).dt.replace_time_zone("UTC")
    return convert_series_to_zone(utc_times, zone)
