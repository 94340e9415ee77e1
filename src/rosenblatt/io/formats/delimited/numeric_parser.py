"""Parse blocks that are mostly plain numbers in compiled code, which is faster than Polars."""

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array, jit_cached, jit_noinline
from rosenblatt.io.decimals import parse_decimal
from rosenblatt.io.tables.cells import MISSING_MARKERS
from rosenblatt.io.tables.table import NumericDtypes

_LINE_FEED = ord("\n")
_CARRIAGE_RETURN = ord("\r")
_POINT = ord(".")
# A block with more deferred cells than this minimum, plus one for every so many numbers, is rejected.
_MIN_DEFERRED_CAPACITY = 16
_NUMBERS_PER_DEFERRED_CELL = 100


def parse_numeric_block(
    block: bytes, separator: str, column_names: list[str], numeric_dtypes: NumericDtypes
) -> pl.DataFrame | None:
    """Return the rows of a `block` that has no quotes, or None if anything in it is irregular."""
    text = np.frombuffer(block, np.uint8)
    row_count = int(np.count_nonzero(text == _LINE_FEED))
    if row_count * len(column_names) > len(text):
        return None

    is_numeric = np.array([name in numeric_dtypes for name in column_names])
    is_integer = np.array([numeric_dtypes.get(name) == pl.Int64 for name in column_names])
    numbers = np.empty((len(numeric_dtypes), row_count))
    string_buffer = np.empty(len(text), np.uint8)
    deferred_capacity = _MIN_DEFERRED_CAPACITY + numbers.size // _NUMBERS_PER_DEFERRED_CELL
    deferred_cells = np.empty((deferred_capacity, 4), np.intp)
    string_byte_count, deferred_count = _parse_rows(
        text, ord(separator), is_numeric, is_integer, numbers, string_buffer, deferred_cells
    )
    if string_byte_count < 0:
        return None
    try:
        for numeric_index, row, start, stop in deferred_cells[:deferred_count].tolist():
            numbers[numeric_index, row] = _parse_deferred_cell(block[start:stop].decode())
    except ValueError:
        return None

    string_lines = string_buffer[: max(0, string_byte_count - 1)].tobytes().decode()
    string_cells = pl.Series([string_lines]).str.split("\n")[0]
    string_names = [name for name in column_names if name not in numeric_dtypes]
    numeric_names = [name for name in column_names if name in numeric_dtypes]
    columns = {name: string_cells.gather_every(len(string_names), index) for index, name in enumerate(string_names)}
    columns |= {name: pl.Series(values) for name, values in zip(numeric_names, numbers, strict=True)}
    return pl.DataFrame({name: columns[name] for name in column_names})


def _parse_deferred_cell(cell: str) -> float:
    """Return the value of `cell`, or NaN if it is missing. Raise `ValueError` if it is not a plain number."""
    if cell.lower() in MISSING_MARKERS:
        return np.nan
    # `float` would accept underscores, padding and, unless it is passed bytes, non-ASCII digits.
    return float(cell.replace("_", "!").replace(" ", "!").encode())


@jit_noinline
def _contains_point(text: Array, start: int, stop: int) -> bool:
    has_point = False
    for offset in range(start, stop):
        has_point |= text[offset] == _POINT
    return has_point


@jit_cached
def _parse_rows(  # noqa: C901
    text: Array,
    separator: int,
    is_numeric: Array,
    is_integer: Array,
    numbers: Array,
    string_buffer: Array,
    deferred_cells: Array,
) -> tuple[int, int]:
    """Return the bytes used in `string_buffer`, or -1 if `text` is irregular, and the number of deferred cells.

    Numeric cells go to `numbers`, of shape (numeric columns, rows), and the others to `string_buffer`, one per line.
    A numeric cell that Python must parse gets a row of `deferred_cells`: its two indices in `numbers`, and its start
    and stop offsets in `text`.
    """
    offset = 0
    string_byte_count = 0
    deferred_count = 0
    for row in range(numbers.shape[1]):
        numeric_index = 0
        for column in range(len(is_numeric)):
            start = offset
            value = np.nan
            if is_numeric[column]:
                value, offset = parse_decimal(text, offset)
            number_stop = offset
            # `parse_cells` must decide whether a point in an integer column separates decimals or thousands.
            if is_integer[column] and _contains_point(text, start, number_stop):
                return -1, 0
            while (text[np.uintp(offset)] != separator) & (text[np.uintp(offset)] != _LINE_FEED):
                offset += 1
            if (text[np.uintp(offset)] == _LINE_FEED) != (column == len(is_numeric) - 1):
                return -1, 0
            stop = offset - (offset > start and text[np.uintp(offset - 1)] == _CARRIAGE_RETURN)
            if is_numeric[column]:
                if stop > start and (value != value or number_stop != stop):
                    if deferred_count == len(deferred_cells):
                        return -1, 0
                    entry = deferred_cells[deferred_count]
                    entry[0] = numeric_index
                    entry[1] = row
                    entry[2] = start
                    entry[3] = stop
                    deferred_count += 1
                numbers[np.uintp(numeric_index), np.uintp(row)] = value
                numeric_index += 1
            else:
                for byte_offset in range(start, stop):
                    string_buffer[string_byte_count + byte_offset - start] = text[byte_offset]
                string_buffer[string_byte_count + stop - start] = _LINE_FEED
                string_byte_count += stop - start + 1
            offset += 1
    return string_byte_count, deferred_count
