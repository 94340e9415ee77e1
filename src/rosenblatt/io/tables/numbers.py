"""Parse a table's numeric and date columns, and resolve their ambiguous cells.

The primary convention has a decimal point and the day first, and the alternative a decimal comma and the month first.
A cell such as 1.5 or 31/01/2024 is valid under one convention. An ambiguous cell such as 1.234 or 01/02/2024 follows
the rest of its column, or else the other columns, or else the training data. Failing that, an error asks for an option.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.cells import CELL_DATE, CELL_NUMBER, CELL_PLACEHOLDER, ParsedCells
from rosenblatt.io.tables.table import NumericDtypes, Table, TableBlock
from rosenblatt.io.tables.time_zones import convert_to_zone

# The conventions. The last two are indices of `_DECIMAL_MARKS` and `_DATE_ORDERS`.
_UNDECIDED = -1
_PRIMARY = 0
_ALTERNATIVE = 1
_DECIMAL_MARKS = (".", ",")
_DATE_ORDERS = ("dmy", "mdy")


@dataclass(slots=True)
class _Evidence:
    """Which kinds of cell have been seen so far. Each field is a Boolean array with an element for each column."""

    primary_only: Array
    alternative_only: Array
    ambiguous_without_comma: Array
    ambiguous_with_comma: Array
    unambiguous_nonzero: Array
    """A cell with the same non-zero value under both conventions, such as 556."""

    @classmethod
    def create_empty(cls, column_count: int) -> _Evidence:
        return cls(*np.zeros((len(fields(cls)), column_count), bool))

    def add_cells(self, column_indices: Array, cells: ParsedCells) -> None:
        """Record `cells`, of shape (len(column_indices), rows)."""
        has_primary = ~np.isnan(cells.primary_values)
        has_alternative = ~np.isnan(cells.alternative_values)
        is_equal = cells.primary_values == cells.alternative_values
        is_ambiguous = has_primary & has_alternative & ~is_equal
        self.primary_only[column_indices] |= (has_primary & ~has_alternative).any(axis=1)
        self.alternative_only[column_indices] |= (has_alternative & ~has_primary).any(axis=1)
        self.ambiguous_without_comma[column_indices] |= (is_ambiguous & ~cells.has_comma).any(axis=1)
        self.ambiguous_with_comma[column_indices] |= (is_ambiguous & cells.has_comma).any(axis=1)
        self.unambiguous_nonzero[column_indices] |= (is_equal & (cells.primary_values != 0)).any(axis=1)

    @property
    def allows_alternative(self) -> Array:
        """Whether each column has a cell that requires the alternative convention, or an ambiguous comma."""
        return self.alternative_only | self.ambiguous_with_comma

    def contradicts_convention(self, column: int, convention: int) -> bool:
        """Return whether `column` has a cell that is valid only under the other convention."""
        if convention == _PRIMARY:
            return bool(self.alternative_only[column])
        return bool(self.primary_only[column])


class NumberReader:
    """Parses the columns `column_names` of one table, of which `date_names` are dates, block by block.

    `formats` holds the training data's conventions, and is updated with this table's. Its keys "." and "," give the
    decimal mark of numbers that contain that character, and "date" gives the date order. `time_zones` gives, by column,
    the zone to which times with a UTC offset are converted.
    """

    def __init__(
        self,
        table: Table,
        column_names: list[str],
        date_names: Collection[str],
        read_options: ReadOptions,
        formats: dict[str, str],
        time_zones: Mapping[str, str],
    ) -> None:
        self.formats = formats
        self._table = table
        self._column_names = column_names
        self._missing_markers = read_options.missing
        self._time_zones = time_zones
        self._is_date = np.array([name in date_names for name in column_names], bool)
        self._evidence = _Evidence.create_empty(len(column_names))
        self._has_scanned_file = False
        date_convention = _parse_convention(read_options.date_order)
        number_convention = _parse_convention(read_options.decimal)
        self._conventions = np.where(self._is_date, date_convention, number_convention)
        """Each column's convention. It stays `_UNDECIDED` until the column has an ambiguous cell."""
        self._is_user_specified = self._conventions != _UNDECIDED

    def get_direct_parse_dtypes(self) -> NumericDtypes:
        """Return the columns that a file reader may parse directly as numbers, since their text adds no evidence.

        A column is Int64 while a point in it could still separate thousands.
        """
        if self._missing_markers:
            return {}
        evidence = self._evidence
        is_direct = ~self._is_date & ~evidence.allows_alternative & (self._conventions != _ALTERNATIVE)
        has_decimal_point = evidence.primary_only | (self._conventions == _PRIMARY) | (self._table.separator == ",")
        dtypes: NumericDtypes = {}
        for column in np.flatnonzero(is_direct).tolist():
            dtypes[self._column_names[column]] = pl.Float64 if has_decimal_point[column] else pl.Int64
        return dtypes

    def parse_block(self, block: TableBlock) -> tuple[Array, Array | None]:
        """Return the values, with NaN where there is none, and a mask of the invalid cells or None if all are valid.

        Both have shape (rows, columns). An invalid cell is neither missing nor a value of its column's type.
        """
        text_columns, cells = self._parse_text_columns(block)
        if cells is None:
            numbers = block.get_numeric_values(self._column_names)
            return numbers, self._mark_numeric_dates(numbers, text_columns, None)

        numbers = np.empty((len(block.line_numbers), len(self._column_names)))
        typed_columns = np.setdiff1d(np.arange(len(self._column_names)), text_columns)
        numbers[:, typed_columns] = block.get_numeric_values([self._column_names[index] for index in typed_columns])
        self._resolve_conventions(block, text_columns, cells)
        values = self._select_values(text_columns, cells)
        numbers[:, text_columns] = values.T

        expected_types = np.where(self._is_date[text_columns], CELL_DATE, CELL_NUMBER)[:, None]
        is_present = cells.cell_types > CELL_PLACEHOLDER
        is_invalid = np.zeros(numbers.shape, bool)
        is_invalid[:, text_columns] = (is_present & ((cells.cell_types != expected_types) | np.isnan(values))).T
        return numbers, self._mark_numeric_dates(numbers, text_columns, is_invalid)

    def _select_values(self, text_columns: Array, cells: ParsedCells) -> Array:
        """Return the values under each column's convention and time zone, of shape (len(text_columns), rows)."""
        uses_alternative = (self._conventions[text_columns] == _ALTERNATIVE)[:, None]
        values = np.where(uses_alternative, cells.alternative_values, cells.primary_values)
        fallback_values = np.where(uses_alternative, cells.primary_values, cells.alternative_values)
        np.copyto(values, fallback_values, where=np.isnan(values) & ~self._is_user_specified[text_columns, None])
        if self._time_zones:
            for index, column in enumerate(text_columns.tolist()):
                if zone := self._time_zones.get(self._column_names[column]):
                    values[index] = convert_to_zone(values[index], cells.utc_offsets[index], zone)
        return values

    def _mark_numeric_dates(self, numbers: Array, text_columns: Array, is_invalid: Array | None) -> Array | None:
        """Return `is_invalid` with the typed numbers in date columns added, or None if no cell is invalid.

        A plain number is not a date: it may count days, seconds or milliseconds, from 1900 or from 1970.
        """
        if self._is_date.any():
            is_typed = ~np.isin(np.arange(len(self._column_names)), text_columns)
            is_numeric_date = ~np.isnan(numbers) & self._is_date & is_typed
            is_invalid = is_numeric_date if is_invalid is None else is_invalid | is_numeric_date
        if is_invalid is None or not is_invalid.any():
            return None
        return is_invalid

    def _parse_text_columns(self, block: TableBlock) -> tuple[Array, ParsedCells | None]:
        """Return the indices of the columns that need parsing and their cells, which are added to the evidence."""
        text_columns = np.flatnonzero([block.needs_parsing(name, self._missing_markers) for name in self._column_names])
        if not len(text_columns):
            return text_columns, None
        cells = block.parse_columns([self._column_names[index] for index in text_columns], self._missing_markers)
        self._evidence.add_cells(text_columns, cells)
        self._record_decimal_marks(cells)
        return text_columns, cells

    def _record_decimal_marks(self, cells: ParsedCells) -> None:
        """Update `formats` from the numbers that are valid under only one convention."""
        is_number = cells.cell_types == CELL_NUMBER
        has_primary = ~np.isnan(cells.primary_values)
        has_alternative = ~np.isnan(cells.alternative_values)
        has_decimal_point = is_number & has_primary & ~has_alternative
        has_decimal_comma = is_number & has_alternative & ~has_primary
        # Only a number of at least 1000 can have a thousands separator.
        if (has_decimal_comma & (abs(cells.alternative_values) >= 1000)).any():
            self.formats["."] = ","
        if (has_decimal_point & cells.has_comma).any():
            self.formats[","] = "."
        # A character that is seen as a decimal mark overrides the above.
        if has_decimal_comma.any():
            self.formats[","] = ","
        if has_decimal_point.any():
            self.formats["."] = "."

    def _resolve_conventions(self, block: TableBlock, text_columns: Array, cells: ParsedCells) -> None:
        """Select a convention for each column with ambiguous cells, or raise if there is none or it is contradicted."""
        evidence = self._evidence
        is_ambiguous = (evidence.ambiguous_without_comma | evidence.ambiguous_with_comma) & ~self._is_user_specified
        if self._needs_file_scan(is_ambiguous):
            self._has_scanned_file = True
            for other_block in self._table.reread_blocks():
                self._parse_text_columns(other_block)

        for column in np.flatnonzero(is_ambiguous).tolist():
            if self._conventions[column] == _UNDECIDED:
                self._conventions[column] = self._select_convention(column)
            convention = self._conventions[column]
            if convention == _UNDECIDED or evidence.contradicts_convention(column, convention):
                raise self._make_ambiguity_error(block, column, text_columns, cells)
            self._record_convention(column)

        has_one_date_order = self._is_date & (evidence.primary_only != evidence.alternative_only)
        for column in np.flatnonzero(has_one_date_order).tolist():
            self.formats["date"] = _DATE_ORDERS[int(evidence.alternative_only[column])]

    def _needs_file_scan(self, is_ambiguous: Array) -> bool:
        """Return whether an ambiguous column lacks evidence that the rest of the file could provide."""
        evidence = self._evidence
        has_evidence = evidence.primary_only | evidence.alternative_only
        is_unresolved = is_ambiguous & (self._conventions == _UNDECIDED) & ~has_evidence
        if self._has_scanned_file or not is_unresolved.any():
            return False
        if evidence.allows_alternative.any() or self._is_date.any():
            return True
        return self._table.separator != "," and not evidence.primary_only.any()

    def _select_convention(self, column: int) -> int:
        """Return the convention of a column with ambiguous cells, or `_UNDECIDED`."""
        evidence = self._evidence
        if evidence.alternative_only[column]:
            return _ALTERNATIVE
        if evidence.primary_only[column]:
            return _PRIMARY
        is_date = self._is_date[column]
        has_comma = evidence.ambiguous_with_comma[column]
        if not is_date and not has_comma and self._table.separator in (",", None):
            return _PRIMARY

        is_same_type = self._is_date == is_date
        others_are_primary = evidence.primary_only[is_same_type].any()
        others_are_alternative = evidence.alternative_only[is_same_type].any()
        if others_are_primary != others_are_alternative:
            return _ALTERNATIVE if others_are_alternative else _PRIMARY

        if is_date:
            return _parse_convention(self.formats.get("date") or None)
        training_mark = self.formats.get("," if has_comma else ".")
        if training_mark:
            return _parse_convention(training_mark)
        return self._guess_number_convention(column)

    def _guess_number_convention(self, column: int) -> int:
        """Return the convention that the file's separator implies, or `_UNDECIDED` if a wrong guess would matter."""
        has_comma = self._evidence.ambiguous_with_comma[column]
        if has_comma and self._table.separator == ",":
            return _PRIMARY
        # If every number of a column is ambiguous, the conventions differ by one factor, and give the same model.
        if self._evidence.unambiguous_nonzero[column]:
            return _UNDECIDED
        if not has_comma:
            return _PRIMARY
        if self._table.separator == ";":
            return _ALTERNATIVE
        return _UNDECIDED

    def _record_convention(self, column: int) -> None:
        convention = self._conventions[column]
        if self._is_date[column]:
            self.formats["date"] = _DATE_ORDERS[convention]
            return
        if self._evidence.ambiguous_without_comma[column]:
            self.formats["."] = _DECIMAL_MARKS[convention]
        if self._evidence.ambiguous_with_comma[column]:
            self.formats[","] = _DECIMAL_MARKS[convention]

    def _make_ambiguity_error(
        self, block: TableBlock, column: int, text_columns: Array, cells: ParsedCells
    ) -> InputError:
        """Return an error that points at the first ambiguous cell of `column` in `block`, or else at its first row."""
        # The modulo keeps the index in range if the column is not text in this block.
        index = int(np.searchsorted(text_columns, column)) % len(text_columns)
        differences = np.nan_to_num(abs(cells.primary_values[index] - cells.alternative_values[index]))
        row = int(np.argmax(differences > 0))
        if self._is_date[column]:
            cause = "dates such as 01/02/2024 are ambiguous here. Specify `date_order='dmy'` or `date_order='mdy'`"
        else:
            cause = "numbers such as 1,234 or 1.234 are ambiguous here. Specify `decimal=','` or `decimal='.'`"
        return self._table.make_cell_error(block, row, self._column_names[column], cause)


def _parse_convention(mark_or_order: str | None) -> int:
    """Return the convention that has this decimal mark or date order, or `_UNDECIDED` for None."""
    if mark_or_order is None:
        return _UNDECIDED
    if mark_or_order in (_DECIMAL_MARKS[_ALTERNATIVE], _DATE_ORDERS[_ALTERNATIVE]):
        return _ALTERNATIVE
    return _PRIMARY
