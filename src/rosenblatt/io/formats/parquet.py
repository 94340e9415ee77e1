"""Read a Parquet file, or a directory of part files such as Spark and pandas write."""

import base64
import io
import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count
from rosenblatt.io.formats.base import TableRequest
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.tables.nested import cast_to_categorical, flatten_nested_columns
from rosenblatt.io.tables.table import CELL_BATCH_SIZE, MIN_BLOCK_ROWS, Table, make_table_from_frames

_MAGIC_NUMBER = b"PAR1"
_BLOCKS_PER_QUERY = 8
_TRANSACTION_LOGS = {"_delta_log": "a Delta log", ".hoodie": "a Hudi timeline"}
_PATH_COLUMN_NAME = "\x1fpart"
"""A temporary column that holds the path of each row's part file."""
_NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
_PARTITION_PATTERN = r"([^/\\=]+)=([^/\\]*)[/\\]"
_INT64_PATTERN = r"^-?(0|[1-9]\d{0,17})$"
_UTC_OFFSET_PATTERN = rb"[-+]\d\d:\d\d\0"
_IGNORE_TIME_ZONE_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"


class _Metadata(NamedTuple):
    """What pandas and Arrow record about the columns."""

    index_names: list[str]
    categorical_names: list[str]
    has_utc_offsets: bool
    """Whether a column's time zone is a fixed offset such as +05:30."""


def read_parquet(source: InputFile, request: TableRequest) -> Table:
    if isinstance(source.content, str) and os.path.isdir(source.content):
        part_paths = _list_part_files(Path(source.content))
        metadata = _read_metadata(source.name, part_paths[0])
        description = f"a folder of {format_count(len(part_paths), 'Parquet file')}"
    else:
        part_paths = []
        metadata = _read_metadata(source.name, source.content)
        description = "Parquet"
    scan, stored_column_count = _scan_columns(source, part_paths, metadata)
    frames = _iter_frames(source.name, scan, stored_column_count, metadata)
    ordinal_period_names = request.expected.ordinal_period_names if request.expected else ()
    return make_table_from_frames(
        source.name,
        flatten_nested_columns(frames, source.name, ordinal_period_names),
        description,
        column_type_hints=dict.fromkeys(metadata.index_names, "name"),
    )


def _read_metadata(file_name: str, content: str | bytes) -> _Metadata:
    """Return the metadata from a file's path or bytes."""
    with _wrap_read_errors(file_name, has_utc_offsets=False):
        metadata = pl.read_parquet_metadata(io.BytesIO(content) if isinstance(content, bytes) else content)
        pandas_metadata = json.loads(metadata.get("pandas", "{}"))
        index_names = [name for name in pandas_metadata.get("index_columns", ()) if isinstance(name, str)]
        columns = pandas_metadata.get("columns", ())
        categorical_names = [column["name"] for column in columns if column.get("pandas_type") == "categorical"]
        arrow_schema = base64.b64decode(metadata.get("ARROW:schema", ""))
    return _Metadata(index_names, categorical_names, bool(re.search(_UTC_OFFSET_PATTERN, arrow_schema)))


def _scan_columns(source: InputFile, part_paths: list[str], metadata: _Metadata) -> tuple[pl.LazyFrame, int]:
    """Return a query of all columns, and the number stored in the files. `part_paths` is empty for a single file."""
    with _wrap_read_errors(source.name, metadata.has_utc_offsets):
        scan = pl.scan_parquet(
            part_paths or [source.content],
            glob=False,
            hive_partitioning=False,
            include_file_paths=_PATH_COLUMN_NAME if part_paths else None,
            low_memory=True,
        )
        stored_names = [name for name in scan.collect_schema().names() if name != _PATH_COLUMN_NAME]
    index_names = [name for name in metadata.index_names if name in stored_names]
    data_names = [name for name in stored_names if name not in metadata.index_names]
    partition_columns = []
    if part_paths:
        partition_columns = _build_partition_columns(part_paths, source.content, stored_names)
    # The default label is the last column, which must not be an index or a partition key.
    scan = scan.select(pl.selectors.by_name(index_names), *partition_columns, pl.selectors.by_name(data_names))
    return scan, len(stored_names)


def _iter_frames(file_name: str, scan: pl.LazyFrame, column_count: int, metadata: _Metadata) -> Iterator[pl.DataFrame]:
    # One query for the whole file would prefetch more than a memory limit allows.
    batch_size = _BLOCKS_PER_QUERY * max(MIN_BLOCK_ROWS, CELL_BATCH_SIZE // max(1, column_count))
    for start in itertools.count(0, batch_size):
        with _wrap_read_errors(file_name, metadata.has_utc_offsets):
            frame = scan.slice(start, batch_size).collect()
        if frame.is_empty():
            return
        yield cast_to_categorical(frame, metadata.categorical_names)


def _build_partition_columns(part_paths: list[str], directory: str, stored_names: list[str]) -> list[pl.Expr]:
    """Return a column for each key of subdirectories such as year=2024.

    Polars' own Hive partitioning would also use the directories above `directory`.
    """
    partitions = [dict(re.findall(_PARTITION_PATTERN, os.path.relpath(path, directory))) for path in part_paths]
    columns = []
    for name in partitions[0]:
        if name in stored_names:
            continue
        values = pl.Series([unquote(partition.get(name, _NULL_PARTITION_VALUE)) for partition in partitions])
        values = values.replace(_NULL_PARTITION_VALUE, None)
        if values.str.contains(_INT64_PATTERN).all():
            values = values.cast(pl.Int64)
        columns.append(pl.col(_PATH_COLUMN_NAME).replace_strict(part_paths, values).alias(name))
    return columns


def _list_part_files(directory: Path) -> list[str]:
    """Return the sorted paths of the Parquet files under `directory`, or raise if it has other data files."""
    _check_no_transaction_log(directory)
    files = [file for file in sorted(directory.rglob("*")) if file.is_file() and file.stat().st_size]
    part_paths = [str(file) for file in files if not _is_auxiliary_file(file.relative_to(directory))]
    if not part_paths or not all(map(_is_parquet_file, part_paths)):
        raise InputError(f"{directory} is a directory, but not of Parquet files alone. Name the files to read.")
    if len(part_paths) == 1:
        return part_paths
    # A part without rows often lacks its column types too.
    return list(filter(_has_rows, part_paths)) or part_paths


def _check_no_transaction_log(directory: Path) -> None:
    """Raise if `directory` is a Delta or Hudi table, or a partition of one, whose log is in a parent directory."""
    resolved_directory = directory.resolve()
    partition_depth = sum("=" in name for name in resolved_directory.parts)
    for root in [directory, *resolved_directory.parents[:partition_depth]]:
        for log_name, description in _TRANSACTION_LOGS.items():
            if (root / log_name).is_dir():
                raise InputError(
                    f"{directory} has {description}, so its files hold deleted rows too. "
                    "Save the live rows as plain Parquet."
                )


def _is_auxiliary_file(relative_path: Path) -> bool:
    """Return whether a name starts with a dot or an underscore, as those of marker and checksum files do."""
    return any(name.startswith((".", "_")) for name in relative_path.parts)


def _is_parquet_file(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_MAGIC_NUMBER)) == _MAGIC_NUMBER


def _has_rows(path: str) -> bool:
    try:
        return bool(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        return True  # Reading the file will report the error.


@contextmanager
def _wrap_read_errors(file_name: str, has_utc_offsets: bool) -> Iterator[None]:
    """Convert a Polars error to an `InputError`.

    Polars panics at a time zone such as +05:30 unless an environment variable is set, so with `has_utc_offsets` that is
    set temporarily. `flatten_nested_columns` then applies the offset.
    """
    sets_variable = has_utc_offsets and _IGNORE_TIME_ZONE_VARIABLE not in os.environ
    if sets_variable:
        os.environ[_IGNORE_TIME_ZONE_VARIABLE] = "1"
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError) as error:
        raise InputError(f"{file_name} is not a readable Parquet file: {str(error).splitlines()[0]}") from None
    finally:
        if sets_variable:
            os.environ.pop(_IGNORE_TIME_ZONE_VARIABLE, None)
