"""Locate the header of a later file by the column names that a model stores."""

import re
from typing import NamedTuple

from rosenblatt.io.description import NO_SEPARATOR, SEPARATOR_DESCRIPTIONS
from rosenblatt.io.formats.base import ExpectedTable
from rosenblatt.io.formats.delimited.records import split_records
from rosenblatt.io.tables.spellings import normalise_string

PROSE_SEPARATORS = (" ", "，")
"""Lines of prose often have equal numbers of these by chance, so they need stronger evidence."""

_MAX_TITLE_ROWS = 100
_SPACED_SEPARATOR = re.compile(r"[,;|] ")


class HeaderLocation(NamedTuple):
    """The separator under which a line has the model's column names, and that line's index."""

    separator: str
    line_index: int


def find_header_row(rows: list[list[str]], expected: ExpectedTable) -> int | None:
    """Return the index of the first row that has all the required names, or None. `rows` include the blank ones."""
    if not expected.required_names:
        return None
    first_name = normalise_string(expected.required_names[0])
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if first_name not in normalise_string(" ".join(row)):
            continue
        names = _normalise_names(row)
        if not names.issuperset(map(normalise_string, expected.required_names)):
            continue
        # A single name could also be a value in a file without a header.
        if _count_known_names(row, expected) > 1 or _are_titles(rows[:index], row):
            return index
    return None


def locate_header(lines: list[str], expected: ExpectedTable, user_separator: str | None) -> HeaderLocation | None:
    """Return where the first `lines` of delimited text have the model's header, or None."""
    for separator in _list_separators(expected, user_separator):
        if separator != NO_SEPARATOR and not any(separator in line for line in lines):
            continue
        split_lines = [" ".join(line.split()) for line in lines] if separator == " " else lines
        records = [(start, cells) for start, _, cells in split_records(split_lines, separator) if cells is not None]
        rows = [cells for _, cells in records]
        row_index = find_header_row(rows, expected)
        if row_index is None:
            continue
        line_index = records[row_index][0]
        if separator in (user_separator, NO_SEPARATOR):
            return HeaderLocation(separator, line_index)
        if _is_table_header(lines[line_index], rows[row_index:], separator, expected):
            return HeaderLocation(separator, line_index)
    return None


def _list_separators(expected: ExpectedTable, user_separator: str | None) -> list[str]:
    """Return the separators to try, starting with that of training."""
    if user_separator:
        return [user_separator]
    separators = [*SEPARATOR_DESCRIPTIONS, NO_SEPARATOR]
    if expected.layout and expected.layout.format == "delimited" and expected.layout.separator:
        separators.insert(0, expected.layout.separator)
    return list(dict.fromkeys(separators))


def _normalise_names(row: list[str]) -> set[str]:
    return {normalise_string(cell.removeprefix("# ").strip().strip("'")) for cell in row} - {""}


def _count_known_names(row: list[str], expected: ExpectedTable) -> int:
    return len(_normalise_names(row).intersection(map(normalise_string, expected.header)))


def _are_titles(rows_above: list[list[str]], header: list[str]) -> bool:
    """Return whether the rows end in a blank one, or each is a comment or has fewer values than `header`."""
    if rows_above and not _normalise_names(rows_above[-1]):
        return True
    name_count = len(_normalise_names(header))
    return all(row[0].startswith("#") or len(_normalise_names(row)) < name_count for row in rows_above)


def _is_table_header(line: str, rows: list[list[str]], separator: str, expected: ExpectedTable) -> bool:
    """Return whether `line`, which is the first of `rows`, is a header rather than a sentence with a column's name."""
    header, *data_rows = rows
    if len(header) < 2:
        return False
    known_count = _count_known_names(header, expected)
    if known_count == len(_normalise_names(header)):
        return True
    if separator not in PROSE_SEPARATORS and not _SPACED_SEPARATOR.search(line):
        return True
    data_rows = [row for row in data_rows if "".join(row).strip()]
    is_regular = bool(data_rows) and all(len(row) == len(header) for row in data_rows)
    name_recurs = any(_count_known_names(row, expected) for row in data_rows)
    return is_regular and not name_recurs and (known_count > 1 or separator not in PROSE_SEPARATORS)
