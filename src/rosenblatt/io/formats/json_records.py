"""Read JSON lines, or a JSON document that holds a table."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from rosenblatt.errors import InputError
from rosenblatt.io.cache.spool import Spool
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.tables.nested import flatten_nested_columns
from rosenblatt.io.tables.table import CELL_BATCH_SIZE, Table, make_table_from_frames

MAX_NESTING_DEPTH = 32
"""Polars recurses once for each level."""
MAX_RARE_KEY_COUNT = 1000
"""Polars takes quadratic time over keys that few records share."""
_RARE_KEY_RATIO = 20
"""Keys are rare if a file has this many times more distinct keys than an average record."""
_MAX_BUFFERED_BYTES = 64 * 2**20
_CELLS_PER_FRAME = 20 * CELL_BATCH_SIZE
_RECORDS_PER_BLOCK = 10_000
_MAX_ERROR_LENGTH = 200

_STRING_PATTERN = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_COMMENT_LINE_PATTERN = rb"(?m)^\s*?(#|//).*"
_JSON_LINES_PATTERN = rb"\s*\{[^\n]*\}\s*\n\s*\{"
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'{}[]"'))
_NONSTANDARD_LITERALS = {b"NaN": b"null", b"Infinity": b"1e300"}
"""Python writes these, but JSON lacks them. 1e300 is later rejected with its position, as in any other format."""


def read_json(source: InputFile) -> Table:
    """Return the table in a JSON file. The text is spooled until the schema is known, as any line may add a key."""
    spool = Spool(_MAX_BUFFERED_BYTES)
    block_templates = []
    distinct_keys: set[str] = set()
    key_count = 0
    line_count = 0
    for raw_block in filter(bytes.strip, _convert_to_json_lines(source)):
        block = _replace_nonstandard_literals(raw_block)
        preceding_line_count = line_count
        line_count += block.count(b"\n")
        keys = pl.Series([block.decode()]).str.extract_all(_STRING_PATTERN + r"\s*:")[0]
        distinct_keys.update(keys.unique())
        key_count += len(keys)
        _check_key_count(source.name, len(distinct_keys), key_count / line_count)
        with _wrap_parse_errors(source.name, block, preceding_line_count):
            schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
            block_templates.append(pl.DataFrame(schema=schema))
        spool.add((block, preceding_line_count), len(block))

    # A template is an empty frame. Concatenating the templates unifies their schemas.
    with _wrap_parse_errors(source.name, b"", 0):
        template = pl.concat(block_templates or [pl.DataFrame()], how="diagonal_relaxed")
    column_count = next(flatten_nested_columns([template], source.name)).width
    _check_key_count(source.name, column_count, key_count / max(1, line_count))
    frames = _iter_frames(source.name, spool, template.schema, column_count)
    return make_table_from_frames(source.name, flatten_nested_columns(frames, source.name), "JSON")


def _iter_frames(file_name: str, spool: Spool, schema: pl.Schema, column_count: int) -> Iterator[pl.DataFrame]:
    """Yield the spooled records. `column_count` is the width of `schema` once it is flattened."""
    if not column_count:
        return
    for block, preceding_line_count in spool.drain():
        with _wrap_parse_errors(file_name, block, preceding_line_count):
            lines = block.strip().split(b"\n")
            for batch in itertools.batched(lines, _CELLS_PER_FRAME // column_count, strict=False):
                yield pl.read_ndjson(b"\n".join(batch), schema=schema)


def _replace_nonstandard_literals(block: bytes) -> bytes:
    if not any(literal in block for literal in _NONSTANDARD_LITERALS):
        return block
    # Strings are matched too, so that their content stays unchanged.
    pattern = f"{_STRING_PATTERN}|NaN|Infinity".encode()
    return re.sub(pattern, lambda match: _NONSTANDARD_LITERALS.get(match[0], match[0]), block)


def _convert_to_json_lines(source: InputFile) -> Iterator[bytes]:
    """Yield the content of `source` as blocks with one JSON object on each line."""
    first_block = re.sub(_COMMENT_LINE_PATTERN, b"", next(source.content))
    blocks = itertools.chain([first_block], source.content)
    if re.match(_JSON_LINES_PATTERN, first_block):
        for block in blocks:
            _check_nesting_depth(source.name, block)
            yield block
        return
    records = _parse_document(source.name, b"".join(blocks))
    for batch in itertools.batched(records, _RECORDS_PER_BLOCK, strict=False):
        yield "\n".join([*map(json.dumps, batch), ""]).encode()


def _parse_document(file_name: str, text: bytes) -> list[Any]:
    """Return the records of a file that is one JSON document."""
    _check_nesting_depth(file_name, text)
    try:
        return _extract_records(json.loads(text))
    except json.JSONDecodeError as error:
        raise InputError(f"{file_name}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
    except ValueError, TypeError:
        raise InputError(f"{file_name} is JSON, but its rows or columns differ in length.") from None


def _extract_records(document: list[Any] | dict[str, Any]) -> list[Any]:
    """Return the records from a list of them, alone or under a key; from a pandas layout; or from a single record."""
    if isinstance(document, list):
        return document
    if {"columns", "data"} <= document.keys():  # pandas' orient="split"
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]

    values = list(document.values())
    record_lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(record_lists) == 1:
        return record_lists[0]

    value_types = set(map(type, values))
    if value_types == {dict}:
        if all(map(str.isdecimal, document)) and not all(map(str.isdecimal, values[0])):  # orient="index"
            return values
        if len(values) > 1 and all(column.keys() == values[0].keys() for column in values):  # orient="columns"
            return [{name: column[row_key] for name, column in document.items()} for row_key in values[0]]
    if value_types == {list} and len(values) > 1:  # A list for each column.
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _check_nesting_depth(file_name: str, text: bytes) -> None:
    """Raise if the brackets outside strings nest deeper than `MAX_NESTING_DEPTH`."""
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    structural_bytes = np.frombuffer(text.translate(None, _NON_STRUCTURAL_BYTES), np.uint8)
    is_quote = structural_bytes == ord('"')
    is_in_string = np.logical_xor.accumulate(is_quote)
    brackets = structural_bytes[~is_in_string & ~is_quote]
    depths = np.cumsum(np.where(np.isin(brackets, list(b"{[")), 1, -1))
    if depths.max(initial=0) > MAX_NESTING_DEPTH:
        raise InputError(f"{file_name} is nested more than {MAX_NESTING_DEPTH} deep, which is the limit.")


def _check_key_count(file_name: str, distinct_key_count: int, keys_per_record: float) -> None:
    if distinct_key_count > max(MAX_RARE_KEY_COUNT, _RARE_KEY_RATIO * keys_per_record):
        raise InputError(
            f"{file_name} has {distinct_key_count:,} different keys or more, and about {keys_per_record:.0f} in a "
            f"record. The limit for keys so rare is {MAX_RARE_KEY_COUNT:,}. "
            "Join such keys into one text, or save the rows as svmlight."
        )


@contextmanager
def _wrap_parse_errors(file_name: str, block: bytes, preceding_line_count: int) -> Iterator[None]:
    """Convert a Polars error to an `InputError` that names the first invalid line of `block`, if there is one."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, RuntimeError) as error:
        for line_number, line in enumerate(block.split(b"\n"), preceding_line_count + 1):
            if line.strip() and not _is_json_object(line):
                raise InputError(f"{file_name}, line {line_number}: this is not one JSON object.") from None
        cause = str(error).splitlines()[0][:_MAX_ERROR_LENGTH]
        raise InputError(f"{file_name} is not a table in JSON: {cause}") from None


def _is_json_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False
