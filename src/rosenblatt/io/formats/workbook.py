"""Read one sheet of a workbook. Cells keep their types, so text that looks like a number stays text."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_list
from rosenblatt.io.formats.base import TableRequest
from rosenblatt.io.formats.delimited.known_header import find_header_row
from rosenblatt.io.formats.delimited.layout import TableLayout, find_layout, find_layout_below_titles
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.tables.spellings import normalise_string
from rosenblatt.io.tables.table import Table, TableBlock

MAX_EMPTY_CELL_COUNT = 10_000_000
_MAX_CELLS_PER_STORED_CELL = 100
"""A sheet may span more than `MAX_EMPTY_CELL_COUNT` cells if it stores at least one in so many."""
_MAX_ROW_TAG_BYTES = 999
_ODS_SIGNATURE_BYTES = 60
_LAYOUT_SAMPLE_ROWS = 200
_SHEET_PREVIEW_ROWS = 20
_MAX_EXACT_INTEGER = 2**53
_FORMATTED_NUMBER_PATTERN = r"\d,\d|\d\.\d{3}$"

type _Grid = list[list[object]]
"""A sheet's cells by row and column, from A1. An empty cell is an empty string."""
type _Preview = list[list[str]]
"""The first rows of a sheet, with text normalised and every other cell as an empty string."""


class _SheetScore(NamedTuple):
    """The evidence that a sheet holds the data, compared lexicographically."""

    is_not_data_dictionary: bool
    known_name_count: int
    has_training_name: bool
    has_table_shape: bool


def read_workbook(source: InputFile, request: TableRequest) -> Table:
    """Return the table in the requested sheet, or else in the sheet that most likely holds the data."""
    # Given a path, calamine would trust the file extension over the content.
    content = source.content if isinstance(source.content, bytes) else Path(source.content).read_bytes()
    is_ods = b"mimetype" in content[:_ODS_SIGNATURE_BYTES]  # calamine finds no merged cells in ODS files.
    try:
        if content.startswith(b"PK"):
            _check_sheet_sizes(source.name, content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheet_name = _select_sheet(workbook, source.name, request)
        sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=not is_ods)
        grid: _Grid = sheet.to_python(skip_empty_area=False)  # type: ignore[assignment]
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{source.name} is not a readable workbook: {error}") from None
    sheet_description = f"sheet {sheet_name!r} of {len(workbook.sheet_names)}"
    return _build_table(source.name, sheet, grid, sheet_description, request)


def _build_table(
    file_name: str, sheet: CalamineSheet, grid: _Grid, sheet_description: str, request: TableRequest
) -> Table:
    nonblank_indices = [index for index, row in enumerate(grid) if any(map(_format_cell, row))]
    if not nonblank_indices:
        raise InputError(f"{file_name} has no rows.")
    first_column = sheet.start[1] if sheet.start else 0
    sample_indices = nonblank_indices[:_LAYOUT_SAMPLE_ROWS]
    sample_rows = [list(map(_format_cell, grid[index][first_column:])) for index in sample_indices]
    layout = _infer_layout(sample_rows, request)
    if layout.first_data_row_index == len(nonblank_indices):
        raise InputError(f"{file_name} has a header but no rows.")

    data_range = range(nonblank_indices[layout.first_data_row_index], nonblank_indices[-1] + 1)
    merged_cell_count = _fill_merged_cells(grid, sheet, data_range)
    header = None
    if layout.has_header:
        header = grid[nonblank_indices[layout.first_data_row_index - 1]]
    data_indices = [index for index in data_range if grid[index] != header]
    repeated_header_count = len(data_range) - len(data_indices)
    # As in delimited text, a blank row is a missing value only in a table with one column.
    if len(layout.column_names) > 1:
        data_indices = [index for index in data_indices if any(map(_format_cell, grid[index]))]
    blank_row_count = len(data_range) - len(data_indices) - repeated_header_count
    column_cells = list(zip(*(grid[index][first_column:] for index in data_indices), strict=True))
    columns = [_build_column(name, cells) for name, cells in zip(layout.column_names, column_cells, strict=False)]

    details = [sheet_description, "a header" if layout.has_header else "no header"]
    if layout.title_row_count:
        details.append(f"{format_count(layout.title_row_count, 'title row')} skipped")
    if repeated_header_count:
        details.append(f"{format_count(repeated_header_count, 'repeated header')} skipped")
    if blank_row_count:
        details.append(f"{format_count(blank_row_count, 'blank row')} skipped")
    if merged_cell_count:
        details.append(f"{format_count(merged_cell_count, 'merged cell')} filled in")
    return Table(
        name=file_name,
        has_header=layout.has_header,
        first_block=TableBlock(pl.DataFrame(columns), np.array(data_indices) + 1),
        describe_format=lambda: ", ".join(details),
        count_skipped_rows=lambda: layout.title_row_count + repeated_header_count + blank_row_count,
        title_row_count=layout.title_row_count,
        sheet=sheet.name,
        separator="\t",  # As in tab-separated text, nothing implies the decimal mark of a text cell.
    )


def _infer_layout(rows: list[list[str]], request: TableRequest) -> TableLayout:
    """Return the layout of the first non-blank `rows`. A model's column names locate the header."""
    has_header = request.read_options.header
    if request.expected and has_header is not False:
        header_index = find_header_row(rows, request.expected)
        if header_index is not None:
            return find_layout_below_titles(rows, header_index, request.known_names)
    return find_layout(rows, has_header, request.known_names, assume_header=request.expected is None)


def _fill_merged_cells(grid: _Grid, sheet: CalamineSheet, data_range: range) -> int:
    """Copy each merged value in the data rows down its first column, and return the number of cells filled."""
    filled_count = 0
    for (top_row, column), (bottom_row, _) in sheet.merged_cell_ranges or ():
        if top_row < data_range.start or column >= len(grid[0]):
            continue
        for row in range(top_row + 1, min(bottom_row + 1, data_range.stop)):
            grid[row][column] = grid[top_row][column]
            filled_count += 1
    return filled_count


def _select_sheet(workbook: CalamineWorkbook, file_name: str, request: TableRequest) -> str:
    """Return the name of the requested sheet, or else of the visible worksheet with the best score."""
    requested_name = request.read_options.sheet
    if requested_name is not None and requested_name in workbook.sheet_names:
        return requested_name
    # A file that must match an earlier table may have its only sheet under any name.
    if requested_name and (request.expected is None or len(workbook.sheet_names) > 1):
        raise InputError(f"{file_name} has no sheet {requested_name!r}, only {format_list(workbook.sheet_names)}.")

    visible_names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    candidate_names = visible_names or workbook.sheet_names
    if len(candidate_names) == 1:
        return candidate_names[0]
    previews = {name: _read_preview(workbook, name) for name in candidate_names}
    return max(candidate_names, key=lambda name: _score_sheet(name, previews, request))


def _read_preview(workbook: CalamineWorkbook, sheet_name: str) -> _Preview:
    rows = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False).to_python(nrows=_SHEET_PREVIEW_ROWS)
    return [[normalise_string(cell) if isinstance(cell, str) else "" for cell in row] for row in rows]


def _score_sheet(sheet_name: str, previews: dict[str, _Preview], request: TableRequest) -> _SheetScore:
    preview = previews[sheet_name]
    other_headers = [set(rows[0]) - {""} for name, rows in previews.items() if rows and name != sheet_name]
    min_column_count = 2 if request.expected is None else 1
    known_names = request.known_names
    training_layout = request.expected_layout
    return _SheetScore(
        is_not_data_dictionary=not _is_data_dictionary(preview, other_headers),
        known_name_count=max((len(set(row).intersection(known_names)) for row in preview), default=0),
        has_training_name=training_layout is not None and training_layout.sheet == sheet_name,
        has_table_shape=len(preview) > 1 and len(preview[0]) >= min_column_count,
    )


def _is_data_dictionary(preview: _Preview, other_headers: Collection[set[str]]) -> bool:
    """Return whether a column of distinct values lists most of the names in another sheet's first row."""
    distinct_columns = [set(cells) for cells in zip(*preview, strict=True) if len(set(cells)) == len(cells)]
    for header in other_headers:
        threshold = max(1, min(len(header), _SHEET_PREVIEW_ROWS) / 2)
        if any(len(column & header) > threshold for column in distinct_columns):
            return True
    return False


def _check_sheet_sizes(file_name: str, content: bytes) -> None:
    """Raise if an .xlsx sheet is huge and nearly empty.

    calamine allocates every cell up to the furthest one, so a single distant cell can take gigabytes.
    """
    archive = zipfile.ZipFile(io.BytesIO(content))
    for member_name in archive.namelist():
        if not re.match(r"xl/worksheets/[^/]*xml$", member_name):
            continue
        xml = archive.read(member_name)
        cell_count = _count_spanned_cells(xml)
        if cell_count > max(MAX_EMPTY_CELL_COUNT, _MAX_CELLS_PER_STORED_CELL * xml.count(b"</c>")):
            raise InputError(
                f"{file_name} has a sheet that spans {cell_count:,} cells, nearly all empty; "
                f"the limit is {MAX_EMPTY_CELL_COUNT:,}. Delete the isolated cells far below or beside the table."
            )


def _count_spanned_cells(xml: bytes) -> int:
    """Return the area from A1 to the last row and column with a value, counting at least the columns A to Z."""
    last_row_offset = xml.rfind(b"<row ", 0, xml.rfind(b"</c>"))
    last_row_match = re.match(rb'<row [^>]*?\br="(\d+)', xml[last_row_offset:][:_MAX_ROW_TAG_BYTES])
    if last_row_match is None:
        return 0
    column_letters = {*re.findall(rb'<c r="([A-Z]{2,3})\d+"[^>]*[^/]>', xml), b"Z"}
    return max(map(_parse_column_letters, column_letters)) * int(last_row_match[1])


def _parse_column_letters(letters: bytes) -> int:
    """Return the position of a column: 1 for A, 26 for Z and 27 for AA."""
    position = 0
    for letter in letters:
        position = 26 * position + letter - ord("A") + 1
    return position


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        return _format_cell(cell.total_seconds())
    return str(cell).strip()


def _build_column(name: str, cells: Sequence[object]) -> pl.Series:
    """Return a column of numbers or of durations if every non-empty cell is one, and otherwise of strings."""
    if set(map(type, cells)) - {str} == {timedelta} and not any(cell for cell in cells if isinstance(cell, str)):
        return pl.Series(name, [None if cell == "" else cell for cell in cells], pl.Duration("us"))
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return _build_numeric_column(name, cells)
    has_formatted_numbers = any(isinstance(cell, str) and re.search(_FORMATTED_NUMBER_PATTERN, cell) for cell in cells)
    strings = []
    for cell in cells:
        if isinstance(cell, str):
            strings.append(cell)
        elif has_formatted_numbers and type(cell) is float and cell % 1:
            # Beside text such as 1.184,04, an exponent makes a number unambiguous under either decimal mark.
            strings.append(f"{cell:.17e}")
        else:
            strings.append(_format_cell(cell))
    return pl.Series(name, strings, pl.String)


def _build_numeric_column(name: str, cells: Sequence[object]) -> pl.Series:
    numbers = pl.Series(name, [None if cell == "" else cell for cell in cells], pl.Float64)
    is_integer = (numbers == numbers.round()) & (numbers.abs() < _MAX_EXACT_INTEGER)
    if is_integer.all():
        return numbers.cast(pl.Int64)
    return numbers
