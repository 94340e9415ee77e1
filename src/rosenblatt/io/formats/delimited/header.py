"""Heuristics that distinguish a header row from a data row."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import polars as pl

from rosenblatt.io.tables.cells import CELL_DATE, CELL_NUMBER, CELL_PLACEHOLDER, parse_cells
from rosenblatt.io.tables.spellings import normalise_string

# These columns suffice to detect a header, however wide the table is.
_LEADING_COLUMN_COUNT = 180
_TRAILING_COLUMN_COUNT = 20
_NUMERIC_WORDS = ("true", "false", "inf", "infinity")
"""These parse as numbers, but may be column names."""
_MIN_ROWS_PER_REPEATED_HEADER = 10
_MIN_CATEGORY_EVIDENCE_ROWS = 6
"""From this many data rows, a name that is absent from its categorical column is evidence of a header."""
_MIN_ZERO_BASED_NAME_COUNT = 4
_MIN_ONE_BASED_NAME_COUNT = 6

_MAX_SUBHEADER_ROWS = 2
_DASHES = re.compile(r":?[-–—]+:?")
_MIN_ROWS_BELOW_HEADER = 4
"""With fewer rows below the header, no subheader is detected."""
_MIN_ROWS_PER_SINGLETON = 20
"""A column with this many rows for each value that occurs once is unlikely to have further values."""
_MIN_UNSEEN_CELL_FRACTION = 0.75


class CellTypes(NamedTuple):
    """The distinct cells of a table's first rows that are missing values, and those that are numbers or dates."""

    missing: set[str]
    numbers: set[str]


class _Column(NamedTuple):
    """A cell of a candidate header row, and the cells below it."""

    name: str
    cells: tuple[str, ...]

    @property
    def has_distinct_name(self) -> bool:
        return self.name not in self.cells

    @property
    def is_categorical(self) -> bool:
        """Whether the column has a name, and its values occur at least twice on average."""
        if not self.name or not self.cells:
            return False
        return 2 * len(set(self.cells)) <= len(self.cells)


def sample_cells(row: Sequence[str]) -> list[str]:
    """Return the leading and trailing cells of `row`, stripped of whitespace."""
    if len(row) > _LEADING_COLUMN_COUNT + _TRAILING_COLUMN_COUNT:
        row = [*row[:_LEADING_COLUMN_COUNT], *row[-_TRAILING_COLUMN_COUNT:]]
    return list(map(str.strip, row))


def classify_cells(sampled_rows: Iterable[Sequence[str]]) -> CellTypes:
    """Return the types of the cells in `sampled_rows`, which come from `sample_cells`."""
    distinct_cells = list(set().union(*sampled_rows))
    cell_types = parse_cells(pl.Series(distinct_cells, dtype=pl.String)).cell_types.tolist()
    missing = set()
    numbers = set()
    for cell, cell_type in zip(distinct_cells, cell_types, strict=True):
        if cell_type <= CELL_PLACEHOLDER:
            missing.add(cell)
        elif cell_type in (CELL_NUMBER, CELL_DATE) and cell.lower() not in _NUMERIC_WORDS:
            numbers.add(cell)
    return CellTypes(missing, numbers)


def has_no_numbers(row: Sequence[str], cell_types: CellTypes) -> bool:
    return cell_types.numbers.isdisjoint(sample_cells(row))


def has_consecutive_numbers(row: Sequence[str], cell_types: CellTypes) -> bool:
    """Return whether the numbers in `row` are 0, 1, 2, ... or 1, 2, 3, ..., and there are at least two."""
    numbers = [cell for cell in sample_cells(row)[:_LEADING_COLUMN_COUNT] if cell in cell_types.numbers]
    if len(numbers) < 2:
        return False
    return any(numbers == list(map(str, range(start, start + len(numbers)))) for start in (0, 1))


def is_header_row(
    row: list[str], data_rows: list[list[str]], cell_types: CellTypes, header_names: Collection[str], default: bool
) -> bool:
    """Return whether `row` is a header for `data_rows`, or `default` if there is no evidence.

    All rows come from `sample_cells`. Any of the normalised `header_names` identifies a header.
    """
    data_rows = _drop_repeated_headers(row, data_rows)
    columns = _pair_names_with_columns(row, data_rows)
    text_names = [
        normalise_string(column.name)
        for column in columns
        if column.has_distinct_name and column.name and column.name not in cell_types.numbers
    ]
    if any(name in header_names for name in text_names):
        return True

    numeric_names = [name for name in row if name in cell_types.numbers]
    min_numeric_name_count = 2 if text_names else 3
    if len(numeric_names) >= min_numeric_name_count and has_consecutive_numbers(row, cell_types):
        return _is_positional_header(numeric_names, columns, len(data_rows))

    numeric_columns = [column for column in columns if _is_named_numeric_column(column, cell_types)]
    if numeric_columns:
        text_name_count = sum(column.name not in cell_types.numbers for column in numeric_columns)
        if 2 * text_name_count >= len(numeric_columns):
            return True
        return _is_year_header(numeric_names, text_names, columns, len(data_rows))

    if numeric_names:
        return False
    categorical_columns = [column for column in columns if column.is_categorical]
    if categorical_columns:
        return all(column.has_distinct_name for column in categorical_columns)
    return default


def has_label_name(
    row: list[str], data_rows: list[list[str]], cell_types: CellTypes, header_names: Collection[str]
) -> bool:
    """Return whether `row` is full, has one of `header_names` above categories, and has no value of any category."""
    if not all(row) or not has_no_numbers(row, cell_types) or len(data_rows) < _MIN_CATEGORY_EVIDENCE_ROWS:
        return False
    columns = _pair_names_with_columns(row, _drop_repeated_headers(row, data_rows))
    categorical_columns = [column for column in columns if column.is_categorical]
    if not all(column.has_distinct_name for column in categorical_columns):
        return False
    return any(normalise_string(column.name) in header_names for column in categorical_columns)


def _drop_repeated_headers(row: list[str], data_rows: list[list[str]]) -> list[list[str]]:
    """Return `data_rows` without the copies of `row` if those are rare, since concatenated files repeat a header."""
    if _MIN_ROWS_PER_REPEATED_HEADER * data_rows.count(row) < len(data_rows):
        return [data_row for data_row in data_rows if data_row != row]
    return data_rows


def _pair_names_with_columns(row: list[str], data_rows: list[list[str]]) -> list[_Column]:
    if not data_rows:
        return [_Column(name, ()) for name in row]
    column_cells = zip(*data_rows, strict=True)
    return [_Column(name, cells) for name, cells in zip(row, column_cells, strict=True)]


def _is_named_numeric_column(column: _Column, cell_types: CellTypes) -> bool:
    """Return whether the name is not a missing value, and most non-missing cells are numbers."""
    if column.name in cell_types.missing:
        return False
    is_number = [cell in cell_types.numbers for cell in column.cells if cell not in cell_types.missing]
    return 2 * sum(is_number) > len(is_number)


def _is_positional_header(numeric_names: list[str], columns: list[_Column], row_count: int) -> bool:
    """Return whether consecutive `numeric_names` are the default column names of pandas or R, rather than data."""
    has_distinct_category = any(column.is_categorical and column.has_distinct_name for column in columns)
    if row_count >= _MIN_CATEGORY_EVIDENCE_ROWS and has_distinct_category:
        return True
    if numeric_names[0] != "0":
        return len(numeric_names) >= _MIN_ONE_BASED_NAME_COUNT
    has_fractions = any("." in cell for column in columns for cell in column.cells)
    return len(numeric_names) >= _MIN_ZERO_BASED_NAME_COUNT or has_fractions


def _is_year_header(numeric_names: list[str], text_names: list[str], columns: list[_Column], row_count: int) -> bool:
    """Return whether `numeric_names` are increasing integers, such as years, and a categorical column is named."""
    if row_count < _MIN_CATEGORY_EVIDENCE_ROWS or not all(map(str.isdecimal, numeric_names)):
        return False
    if sorted(set(numeric_names), key=int) != numeric_names:
        return False
    return any(normalise_string(column.name) in text_names for column in columns if column.is_categorical)


def count_subheader_rows(sampled_rows: list[list[str]], cell_types: CellTypes) -> int:
    """Return how many rows below the first hold units, types or subquestions, as survey tools and Orange write them."""
    header, *rows_below = sampled_rows
    if len(rows_below) < _MIN_ROWS_BELOW_HEADER or not has_no_numbers(header, cell_types):
        return 0
    data_rows = rows_below[_MAX_SUBHEADER_ROWS:]
    for index, row in enumerate(rows_below[:_MAX_SUBHEADER_ROWS]):
        min_unseen_count = 2 if index == 0 else 1
        if not _is_subheader_row(row, header, data_rows, cell_types, min_unseen_count):
            return index
    return _MAX_SUBHEADER_ROWS


def _is_subheader_row(
    row: list[str], header: list[str], data_rows: list[list[str]], cell_types: CellTypes, min_unseen_count: int
) -> bool:
    """Return whether `row` has no numbers, and values unseen in `data_rows` in most of the predictable columns."""
    if not has_no_numbers(row, cell_types):
        return False
    # A dash stands for a column without a unit, or underlines its name.
    if len(row) > 1 and all(map(_DASHES.fullmatch, filter(None, row))):
        return True
    is_unseen = []
    for index, (cell, *data_cells) in enumerate(zip(row, *data_rows, strict=True)):
        if cell in cell_types.missing or is_in_column_group(header, index):
            continue
        if _is_predictable_column(data_cells, cell_types):
            is_unseen.append(cell not in data_cells)
    return sum(is_unseen) >= max(min_unseen_count, _MIN_UNSEEN_CELL_FRACTION * len(is_unseen))


def is_in_column_group(header: list[str], index: int) -> bool:
    """Return whether column `index` shares a name: a name that is followed by empty cells spans their columns."""
    return not all(map(str.strip, header[index : index + 2]))


def _is_predictable_column(cells: list[str], cell_types: CellTypes) -> bool:
    """Return whether `cells` are all numbers, or a few values that nearly all recur."""
    counts = Counter(cells)
    singleton_count = list(counts.values()).count(1)
    if _MIN_ROWS_PER_SINGLETON * (1 + singleton_count) <= len(cells):
        return True
    values = counts.keys() - cell_types.missing
    return bool(values) and values <= cell_types.numbers
