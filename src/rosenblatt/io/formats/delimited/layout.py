"""Find the title rows, the header and the column names in a table's first rows."""

import statistics
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from rosenblatt.io.formats.delimited.header import (
    classify_cells,
    count_subheader_rows,
    has_consecutive_numbers,
    has_label_name,
    has_no_numbers,
    is_header_row,
    is_in_column_group,
    sample_cells,
)
from rosenblatt.io.tables.spellings import normalise_string

LABEL_COLUMN_NAMES = ("label", "class", "target", "y")
"""The conventional names of a label column."""

_MAX_FULL_TITLE_ROWS = 10


@dataclass(slots=True)
class TableLayout:
    """The structure of a table's first rows. Indices and counts refer to the rows passed to `find_layout`."""

    column_names: list[str]
    has_header: bool
    first_data_row_index: int
    title_row_count: int
    """The number of rows before the data, apart from one header row."""


def collapse_whitespace(line: str) -> str:
    return " ".join(line.split())


def find_modal_column_count(rows: list[list[str]]) -> int:
    """Return the most frequent row length. A tie goes to the longest, since title rows are short."""
    frequencies = Counter(map(len, rows))
    return max(frequencies, key=lambda length: (frequencies[length], length))


def find_layout(
    rows: list[list[str]], has_header: bool | None, known_names: Collection[str], assume_header: bool
) -> TableLayout:
    """Return the layout of a table from its first non-blank `rows`.

    `has_header` is the user's choice, or None to detect a header. `known_names` are normalised column names that
    identify a header, and `assume_header` decides when there is no evidence. A leading row that could be data is
    never classified as a title.
    """
    finder = _LayoutFinder(rows, has_header, known_names)
    if has_header is False:
        return finder.build_headerless_layout()
    return (
        finder.find_named_header_below_title()
        or finder.find_label_name_below_titles()
        or finder.find_incomplete_header()
        or finder.find_multirow_header()
        or finder.find_header_among_titles()
        or finder.find_full_header(assume_header)
        or finder.build_headerless_layout()
    )


def find_layout_below_titles(rows: list[list[str]], header_index: int, known_names: Collection[str]) -> TableLayout:
    """Return the layout of the non-blank `rows`, of which the one at `header_index` is known to be the header."""
    layout = find_layout(rows[header_index:], has_header=True, known_names=known_names, assume_header=True)
    layout.first_data_row_index += header_index
    layout.title_row_count += header_index
    return layout


class _LayoutFinder:
    """The steps of `find_layout`. Each public `find_` method returns one type of layout, or None if it does not apply.

    The steps start from the top row: the first row that is too full to be a title, and so is a header or data.
    """

    def __init__(self, rows: list[list[str]], has_header: bool | None, known_names: Collection[str]) -> None:
        self._has_header = has_header
        self._known_names = known_names
        # A single letter could be a value.
        self._header_names = {*known_names, *(name for name in LABEL_COLUMN_NAMES if len(name) > 1)}
        self._column_count = find_modal_column_count(rows)
        self._rows = [_trim_trailing_cells(row, self._column_count) for row in rows]
        self._sampled_rows = list(map(sample_cells, self._rows))
        self._cell_types = classify_cells(self._sampled_rows)
        self._top_index = self._find_top_index()

    def find_named_header_below_title(self) -> TableLayout | None:
        """Find a header by a known name, below a title that fills the top row and has none."""
        index = self._top_index + 1
        if not self._is_text_row(index) or self._count_known_names(self._rows[self._top_index]):
            return None
        if self._count_known_names(self._rows[index]) and self._is_header_at(index):
            return _build_header_layout(self._rows[index], index)
        return None

    def find_label_name_below_titles(self) -> TableLayout | None:
        """Find a header by the label's name, below titles that have as many cells as the table."""
        stop_index = min(self._top_index + _MAX_FULL_TITLE_ROWS, len(self._rows))
        for index in range(self._top_index, stop_index):
            cells = self._sampled_rows[index]
            if self._header_names.isdisjoint(cell.casefold() for cell in cells):
                continue
            if index == self._top_index or not self._is_complete(self._rows[index]):
                return None
            if has_label_name(cells, self._get_complete_rows(index + 1), self._cell_types, self._header_names):
                return _build_header_layout(self._rows[index], index)
        return None

    def find_incomplete_header(self) -> TableLayout | None:
        """Find a header that has one cell fewer than the data rows.

        R omits the name of its row index, and some programs end only the data rows with a separator.
        """
        if self._top_index == 0:
            return None
        header_index = self._top_index - 1
        row = self._rows[header_index]
        if len(row) != self._column_count - 1 or len(row) < 2:
            return None
        if not self._is_text_row(header_index) or self._is_header_at(self._top_index):
            return None

        data_rows = filter(self._is_complete, self._rows[self._top_index :])
        has_last_column = any(data_row[-1].strip() for data_row in data_rows)
        header = ["", *row] if has_last_column else [*row, ""]
        if self._has_header or self._is_header(header, self._top_index):
            return _build_header_layout(header, header_index)
        return None

    def find_multirow_header(self) -> TableLayout | None:
        """Find a header that is followed by subheader rows."""
        start_indices = [self._top_index]
        if self._top_index > 0 and self._may_name_column_groups(self._rows[self._top_index - 1]):
            start_indices.insert(0, self._top_index - 1)
        for index in start_indices:
            subheader_count = count_subheader_rows(self._get_complete_rows(index), self._cell_types)
            if subheader_count:
                header = _merge_header_rows(self._rows[index], self._rows[index + 1])
                return _build_header_layout(header, index + subheader_count)
        return None

    def find_header_among_titles(self) -> TableLayout | None:
        """Find a short header above the top row, if the user requires a header and the top row is data."""
        if not self._has_header or self._top_index == 0:
            return None
        title_count = self._count_title_rows()
        if title_count == self._top_index and not self._has_recurring_text(self._top_index):
            return None
        if self._is_header_at(self._top_index, default=True):
            return None
        header_index = min(title_count, self._top_index - 1)
        padded_row = self._rows[header_index] + [""] * self._column_count
        return _build_header_layout(padded_row[: self._column_count], header_index)

    def find_full_header(self, assume_header: bool) -> TableLayout | None:
        """Find a header in the top row."""
        if self._has_header or self._is_header_at(self._top_index, default=assume_header):
            return _build_header_layout(self._rows[self._top_index], self._top_index)
        return None

    def build_headerless_layout(self) -> TableLayout:
        title_count = self._count_title_rows()
        column_names = _build_column_names([""] * self._column_count)
        return TableLayout(
            column_names, has_header=False, first_data_row_index=title_count, title_row_count=title_count
        )

    def _find_top_index(self) -> int:
        index = self._find_first_full_row()
        if self._has_header is not False and self._is_numbering_above_header(index):
            return index + 1
        return index

    def _find_first_full_row(self) -> int:
        """Return the index of the first complete row with over half the median number of non-empty cells."""
        filled_counts = {
            index: len(cells) - cells.count("")
            for index, cells in enumerate(self._sampled_rows)
            if self._is_complete(self._rows[index])
        }
        median_count = statistics.median_high(filled_counts.values())
        for index in filled_counts:
            cells = self._sampled_rows[index]
            # The first cell of a header is often empty, above the row index.
            if cells[-1] and not cells[0]:
                filled_counts[index] += 1
        return next(index for index, count in filled_counts.items() if 2 * count > median_count)

    def _count_known_names(self, row: list[str]) -> int:
        if not self._known_names or not self._is_complete(row):
            return 0
        names = set(map(normalise_string, sample_cells(row)))
        return len(names.intersection(self._known_names))

    def _is_numbering_above_header(self, index: int) -> bool:
        """Return whether row `index` only numbers the columns, and the next row is the header."""
        return (
            has_consecutive_numbers(self._rows[index], self._cell_types)
            and self._is_text_row(index + 1)
            and self._is_complete(self._rows[index + 1])
            and self._is_header_at(index + 1)
            and not self._is_text_row(index + 2)
        )

    def _may_name_column_groups(self, row: list[str]) -> bool:
        """Return whether `row` could be a survey's first row, which is mostly empty above each question's choices."""
        return self._is_complete(row) and len(_drop_blank_cells(row)) > 1 and bool(row[0].strip())

    def _count_title_rows(self) -> int:
        for index in range(self._top_index):
            if not self._is_title(self._rows[index]):
                return index
        return self._top_index

    def _is_title(self, row: list[str]) -> bool:
        """Return whether `row` is a comment, or is short and starts with text."""
        if row[0].startswith("#"):
            return True
        first_cell = row[0].strip()
        if not first_cell or first_cell in self._cell_types.numbers:
            return False
        return len(_drop_blank_cells(row)) == 1 or 2 * len(row) <= self._column_count

    def _has_recurring_text(self, index: int) -> bool:
        """Return whether a text cell of row `index` recurs below it in the same column."""
        for cell, *cells_below in zip(*self._get_complete_rows(index), strict=True):
            if cell and cell not in self._cell_types.numbers and cell in cells_below:
                return True
        return False

    def _is_text_row(self, index: int) -> bool:
        """Return whether row `index` exists and has no numbers."""
        return index < len(self._rows) and has_no_numbers(self._rows[index], self._cell_types)

    def _is_header_at(self, index: int, default: bool = False) -> bool:
        return self._is_header(self._rows[index], index + 1, default)

    def _is_header(self, row: list[str], first_data_index: int, default: bool = False) -> bool:
        data_rows = self._get_complete_rows(first_data_index)
        return is_header_row(sample_cells(row), data_rows, self._cell_types, self._header_names, default)

    def _is_complete(self, row: list[str]) -> bool:
        """Return whether `row` has exactly one cell for each column."""
        return len(row) == self._column_count

    def _get_complete_rows(self, start_index: int) -> list[list[str]]:
        """Return the sampled cells of the complete rows from `start_index` on."""
        indices = range(start_index, len(self._rows))
        return [self._sampled_rows[index] for index in indices if self._is_complete(self._rows[index])]


def _drop_blank_cells(cells: list[str]) -> list[str]:
    return list(filter(str.strip, cells))


def _trim_trailing_cells(row: list[str], column_count: int) -> list[str]:
    """Return `row` cut to `column_count` cells if the rest are blank, since a header may end in extra separators."""
    if _drop_blank_cells(row[column_count:]):
        return row
    return row[:column_count]


def _merge_header_rows(header: list[str], subheader: list[str]) -> list[str]:
    """Return one name for each column. Columns that share a name are named "group name: subheader cell"."""
    names = []
    group_name = header[0]
    for index, (name, subname) in enumerate(zip(header, subheader, strict=True)):
        if index > 0 and name.strip():
            group_name = name.strip()
        if is_in_column_group(header, index) and subname.strip():
            names.append(": ".join(_drop_blank_cells([group_name, subname])))
        else:
            names.append(name)
    return names


def _build_header_layout(header: list[str], last_header_index: int) -> TableLayout:
    return TableLayout(
        _build_column_names(header),
        has_header=True,
        first_data_row_index=last_header_index + 1,
        title_row_count=last_header_index,
    )


def _build_column_names(header: list[str]) -> list[str]:
    """Return unique column names. An empty or duplicate name gets the column's position, from 1."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = collapse_whitespace(cell.removeprefix("# ")) or f"column {position}"
        if name in names:
            name = f"{name} (column {position})"
        names[name] = None
    return list(names)
