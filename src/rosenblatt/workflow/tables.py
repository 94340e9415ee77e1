"""Read a table in Python, with the command line's reader."""

import os
from typing import Any

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.forking import fork_safe
from rosenblatt.io.archives import copy_pipes
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.output import StrPath
from rosenblatt.io.sources import open_input_file
from rosenblatt.io.tables.time_zones import build_zoned_series
from rosenblatt.preprocessing.table.fitter import TableFitter
from rosenblatt.preprocessing.table.schema import ParsedBlock, Schema

_MILLISECONDS_PER_DAY = 86_400_000.0
_DATE_PREFIX_LENGTH = len("1970-01-01 ")


@fork_safe
def read_table(path: StrPath, label: str | int | list[str] | None = None, **options: Any) -> tuple[pl.DataFrame, Array]:
    """Read a table and its labels as the command line does.

    Parameters
    ----------
    path : path
        A table in any format that the command line reads.
    label : str or int, optional
        The name of the label column, or its position from 1. The default is the column called label, class, target or
        y, or else the last. A list names a 0/1 column for each label.
    **options : dict
        The flags of `rosenblatt train` for files: `header`, `separator`, `decimal`, `missing`, `encoding`,
        `sheet`, `date_order` and `labels`. Columns in `numeric` are read as numbers, those in `categorical` or `text`
        as text, and those in `ignore` are dropped.

    Returns
    -------
    X : polars.DataFrame
        The other columns, as numbers, dates or text, with null where a value is missing. `X.to_pandas()` converts it.
    y : ndarray
        The labels. For multilabel data, it is a frame with a 0/1 column for each label.

    Examples
    --------
    >>> from rosenblatt import read_table
    >>> X, y = read_table("examples/customers.csv", label="buys")
    >>> X.columns, sorted(set(y))
    (['id', 'age', 'pay', 'town'], ['no', 'yes'])
    """
    path = os.fspath(path)
    options["label"] = label
    read_options = ReadOptions(**options)
    read_options.pipe_copies = copy_pipes([path])
    fitter = TableFitter(read_options, keep_identifiers=True)
    blocks = _parse_table(path, read_options, fitter)
    classes = fitter.classes
    return _build_frame(fitter.schema, blocks), _build_labels(fitter, classes, blocks)


def _parse_table(path: str, read_options: ReadOptions, fitter: TableFitter) -> list[ParsedBlock]:
    """Return the parsed blocks. The file is parsed again whenever `fitter` revises its schema."""
    while True:
        input_file = open_input_file(path, read_options)
        if input_file.format == "svmlight":
            raise InputError(f"{input_file.name} is an svmlight file, not a table. Use rosenblatt.io.read_svmlight.")
        blocks = [block for block, _ in fitter.parse_source(input_file)]
        if not fitter.revise_schema():
            return blocks


def _build_frame(schema: Schema, blocks: list[ParsedBlock]) -> pl.DataFrame:
    """Return the parsed input columns, in the order of the file."""
    numeric_values = np.concatenate([block.numeric_values for block in blocks])
    columns = {}
    for name, values in zip(schema.numeric_columns, numeric_values.T, strict=True):
        if name in schema.date_columns:
            columns[name] = _build_temporal_column(schema, name, values)
        else:
            columns[name] = pl.Series(values, nan_to_null=True)
    for index, name in enumerate(schema.string_columns):
        columns[name] = pl.concat([block.string_columns[index] for block in blocks])
    return pl.DataFrame({name: columns[name] for name in schema.column_names if name in columns})


def _build_temporal_column(schema: Schema, name: str, days: Array) -> pl.Series:
    """Return `days` since 1970-01-01 as dates, or as times of day if the file's column had only those."""
    is_time_of_day = schema.date_kinds.get(name) == "time"
    if name in schema.time_zones:
        column = build_zoned_series(days, schema.time_zones[name])
        if is_time_of_day:
            return column.cast(pl.String).str.slice(_DATE_PREFIX_LENGTH)
        return column
    milliseconds = pl.Series(days, nan_to_null=True) * _MILLISECONDS_PER_DAY
    column = milliseconds.round().cast(pl.Int64).cast(pl.Datetime("ms"))
    if is_time_of_day:
        return column.dt.time()
    return column


def _build_labels(fitter: TableFitter, classes: Array, blocks: list[ParsedBlock]) -> Any:
    """Return an array of labels, or for multilabel data a frame with a 0/1 column for each label."""
    class_indices = np.concatenate([fitter.encode_block_labels(block) for block in blocks])
    labels = classes[class_indices]
    encoding = fitter.multilabel_encoding
    if not encoding:
        return labels
    # The classes of multilabel data are the indices of its distinct label sets.
    label_names = [str(label) for label in encoding.labels.tolist()]
    return pl.DataFrame(encoding.membership[labels].toarray(), label_names, orient="row")
