"""Detect the separator, the quote character and the layout from the first block of delimited text."""

import io
import re
from typing import NamedTuple

from rosenblatt.errors import InputError
from rosenblatt.io.description import NO_SEPARATOR, SEPARATOR_ALIASES, SEPARATOR_DESCRIPTIONS
from rosenblatt.io.formats.base import TableRequest
from rosenblatt.io.formats.delimited.known_header import HeaderLocation, locate_header
from rosenblatt.io.formats.delimited.layout import (
    TableLayout,
    collapse_whitespace,
    find_layout,
    find_layout_below_titles,
)
from rosenblatt.io.formats.delimited.records import split_records
from rosenblatt.io.formats.delimited.separators import count_columns, detect_separator
from rosenblatt.io.tables.spellings import normalise_string

_QUOTED_CELL = re.compile(r'(?<![^,;|\t\n ])"(?:[^"]|"")*+"(?![^,;|\t\r\n])')

# Each sample has as many lines as fit in its size, estimated from the first line, within the given bounds.
_LAYOUT_SAMPLE_BYTES = 2**22
_MIN_LAYOUT_LINES = 20
_MAX_LAYOUT_LINES = 200
_SEPARATOR_SAMPLE_CHARACTERS = 2**20
_MIN_SEPARATOR_LINES = 6
_MAX_SEPARATOR_LINES = 60

_QUOTE_SAMPLE_LINES = 20
_QUOTE_SAMPLE_COLUMNS = 50


class HeaderLine(NamedTuple):
    """The header as it appears in the file, by which its repetitions are recognised."""

    raw_line: bytes
    cells: list[str]


class SniffResult(NamedTuple):
    """How to parse a delimited file."""

    separator: str
    quote: str
    layout: TableLayout
    header_line: HeaderLine | None
    preamble_line_count: int
    """The number of lines up to the last title or header row."""
    preamble_byte_count: int


class _SampleRow(NamedTuple):
    """A non-blank row, and the range of line indices that it spans."""

    start: int
    stop: int
    cells: list[str]


def sniff_block(block: bytes, file_name: str, request: TableRequest) -> SniffResult:
    """Return how to parse the file whose first block is `block`."""
    raw_lines = sample_lines(block)
    lines = [line.decode() for line in raw_lines]
    header_location = _locate_known_header(lines, request)
    lines[0] = lines[0].removeprefix("# ")  # NumPy writes its header as a comment.

    separator = header_location.separator if header_location else _select_separator(lines, request)
    if separator == " ":
        lines = list(map(collapse_whitespace, lines))
    quote = _detect_quote(block, lines, separator)
    rows = [
        _SampleRow(start, stop, cells)
        for start, stop, cells in split_records(lines, separator, quote=quote)
        if cells and "".join(cells).strip()
    ]
    if not rows:
        raise InputError(f"{file_name} has no rows.")

    row_cells = [row.cells for row in rows]
    if header_location:
        header_index = sum(row.start < header_location.line_index for row in rows)
        layout = find_layout_below_titles(row_cells, header_index, request.known_names)
    else:
        assume_header = request.expected is None
        layout = find_layout(row_cells, request.read_options.header, request.known_names, assume_header)
    preamble_line_count = 0
    if layout.first_data_row_index > 0:
        preamble_line_count = rows[layout.first_data_row_index - 1].stop
    preamble_byte_count = sum(len(line) + 1 for line in raw_lines[:preamble_line_count])
    header_line = _get_header_line(layout, rows, raw_lines)
    return SniffResult(separator, quote, layout, header_line, preamble_line_count, preamble_byte_count)


def sample_lines(block: bytes) -> list[bytes]:
    """Return the first lines of `block`. The further lines of a quoted cell do not count towards their number."""
    row_count = _LAYOUT_SAMPLE_BYTES // (1 + block.find(b"\n"))
    row_count = max(_MIN_LAYOUT_LINES, min(_MAX_LAYOUT_LINES, row_count))
    lines = []
    is_inside_quotes = False
    for line in io.BytesIO(block):
        lines.append(line.removesuffix(b"\n"))
        is_inside_quotes ^= line.count(b'"') % 2 == 1
        if not is_inside_quotes:
            row_count -= 1
        if not row_count:
            return lines
    # A quote that is never closed is an ordinary character.
    return lines[:_MAX_LAYOUT_LINES] if is_inside_quotes else lines


def _locate_known_header(lines: list[str], request: TableRequest) -> HeaderLocation | None:
    """Return where `lines` have the header of the earlier table that they must match, or None."""
    if request.expected is None or request.read_options.header is False:
        return None
    user_separator = request.read_options.separator
    return locate_header(lines, request.expected, _resolve_separator(user_separator) if user_separator else None)


def _select_separator(lines: list[str], request: TableRequest) -> str:
    """Return the user's separator, or that of training if it gives the model's columns, or else the detected one."""
    if request.read_options.separator:
        return _resolve_separator(request.read_options.separator)
    if normalise_string(lines[0].strip('"\r')) in request.known_names:
        return NO_SEPARATOR
    line_count = _SEPARATOR_SAMPLE_CHARACTERS // (1 + len(lines[0]))
    line_count = max(_MIN_SEPARATOR_LINES, min(_MAX_SEPARATOR_LINES, line_count))
    lines = _join_multiline_cells(lines)
    uncommented_lines = [line for line in lines if not line.startswith("# ")]
    if len(uncommented_lines) >= _MIN_SEPARATOR_LINES:
        lines = uncommented_lines
    lines = lines[:line_count]
    expected = request.expected
    if expected is None:
        return detect_separator(lines)
    layout = expected.layout
    training_separator = layout.separator if layout and layout.format == "delimited" else None
    # Spaces also occur inside the cells of a file with another separator.
    if expected.may_be_prose or training_separator in (None, " "):
        return detect_separator(lines, expected.may_be_prose)
    if training_separator and count_columns(lines, training_separator) in expected.column_counts:
        return training_separator
    return detect_separator(lines)


def _join_multiline_cells(lines: list[str]) -> list[str]:
    """Return `lines` with each quoted cell on one line, so that its text does not count as rows of a table."""
    if all(line.count('"') % 2 == 0 for line in lines):
        return lines
    return _QUOTED_CELL.sub(lambda match: match[0].replace("\n", " "), "\n".join(lines)).split("\n")


def _resolve_separator(option_value: str) -> str:
    """Return the character that the `separator` option names, or raise if it is not supported."""
    separator = SEPARATOR_ALIASES.get(option_value, option_value)
    is_supported = separator.isascii() or separator in SEPARATOR_DESCRIPTIONS
    if len(separator) > 1 or not is_supported or separator in '"\r\n':
        raise InputError(f"The separator must be one ASCII character, tab or space, not {separator!r}.")
    return separator


def _detect_quote(block: bytes, lines: list[str], separator: str) -> str:
    """Return ' if `block` has no double quote and there is a single-quoted cell for every two lines; otherwise "."""
    first_lines = lines[:_QUOTE_SAMPLE_LINES]
    cells = [cell.strip() for line in first_lines for cell in line.split(separator)[:_QUOTE_SAMPLE_COLUMNS]]
    single_quoted_count = sum(bool(re.fullmatch("'.*'", cell)) for cell in cells)
    if 2 * single_quoted_count >= len(first_lines) and b'"' not in block:
        return "'"
    return '"'


def _get_header_line(layout: TableLayout, rows: list[_SampleRow], raw_lines: list[bytes]) -> HeaderLine | None:
    if not layout.has_header:
        return None
    row = rows[layout.first_data_row_index - 1]
    return HeaderLine(raw_lines[row.start].strip(), row.cells)
