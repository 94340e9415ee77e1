"""Parse and validate the columns that a model needs from the blocks of a table, in the model's order."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from rosenblatt.core.data.matrix import MAX_ABSOLUTE_VALUE
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.cells import cast_to_string, parse_category
from rosenblatt.io.tables.durations import insert_zero_hours, replace_durations_with_seconds
from rosenblatt.io.tables.numbers import NumberReader
from rosenblatt.io.tables.table import Table, TableBlock
from rosenblatt.io.tables.totals import is_total_row
from rosenblatt.preprocessing.table.column_matching import match_columns
from rosenblatt.preprocessing.table.date_parts import DATE_PARTS, compute_date_part_indices
from rosenblatt.preprocessing.table.schema import MISSING_CATEGORY, ParsedBlock, Schema

_MAX_QUOTED_CELL_LENGTH = 40
_BLANK_ROW_TEMPLATE = "blank row{} skipped"
_MAX_TRAILING_BLANK_ROWS = 100


class NonNumericValueError(InputError):
    """A cell in a column of numbers or dates that cannot be parsed as one."""


class ColumnReader:
    """An iterable of the `ParsedBlock`s of a table.

    If `labelled` is true, the labels are read too, and rows without one are skipped. But if the label column was only
    selected by its position (`is_label_assumed`), such a row is an error unless it is empty. A row with an empty set
    of labels counts as unlabelled, unless `may_be_multilabel` is true.
    """

    def __init__(
        self,
        schema: Schema,
        table: Table,
        labelled: bool,
        read_options: ReadOptions,
        *,
        is_label_assumed: bool = False,
        may_be_multilabel: bool = True,
    ) -> None:
        self._missing_label_markers = schema.get_missing_label_markers(may_be_multilabel)
        self._schema = schema
        self._table = table
        self._labelled = labelled
        self._is_label_assumed = is_label_assumed
        self._skipped_row_counts = Counter[str]()
        """By a description in which {} marks the position of the plural suffix."""
        self.column_name_map = match_columns(schema, table, labelled, read_options)
        """The table's name for each of the schema's columns. The lists below hold the table's names."""

        input_columns = self._map_names(schema.input_columns)
        self._passthrough_columns = self._list_passthrough_columns(read_options, input_columns)
        self._group_columns = self._map_names([schema.group_column]) if schema.group_column else []
        table.check_dtypes([*input_columns, *self._passthrough_columns, *self._group_columns])

        # The weights and the times are parsed with the numeric features. They come last, unless they are features.
        weight_and_time = filter(None, [schema.weight_column, schema.time_column])
        self._numeric_columns = self._map_names(dict.fromkeys([*schema.numeric_columns, *weight_and_time]))
        self._date_columns = self._map_names(schema.date_columns)
        if schema.time_column and schema.is_time_column_date:
            self._date_columns.append(self.column_name_map[schema.time_column])
        self._duration_columns = self._map_names(schema.duration_columns)
        self._minute_columns = self._map_names(schema.minute_columns)
        self.number_reader = self._create_number_reader(read_options)

    def _map_names(self, schema_names: Iterable[str]) -> list[str]:
        return [self.column_name_map[name] for name in schema_names]

    def _list_passthrough_columns(self, read_options: ReadOptions, input_columns: list[str]) -> list[str]:
        """Return the columns in `keep`, then the table's first `shown_input_count` input columns."""
        names = self._table.resolve_columns(read_options.keep)
        if read_options.shown_input_count:
            input_names = set(input_columns)
            ordered_inputs = [name for name in self._table.column_names if name in input_names]
            names += [name for name in ordered_inputs[: read_options.shown_input_count] if name not in names]
        return names

    def _create_number_reader(self, read_options: ReadOptions) -> NumberReader:
        schema = self._schema
        time_zones = {
            self.column_name_map[name]: zone for name, zone in schema.time_zones.items() if name in self.column_name_map
        }
        read_options = replace(read_options, missing=schema.missing_markers)
        return NumberReader(
            self._table, self._numeric_columns, self._date_columns, read_options, dict(schema.cell_formats), time_zones
        )

    def __iter__(self) -> Iterator[ParsedBlock]:
        return map(self.parse_block, self.iter_blocks())

    def iter_blocks(self) -> Iterator[TableBlock]:
        """Yield the unparsed blocks without their skipped rows. Parse the first block before requesting the second."""
        blocks = self._iter_table_blocks()
        if self._table.separator:
            blocks = map(self._drop_total_row, blocks)
        if self._labelled:
            blocks = map(self._drop_unlabelled_rows, blocks)
        elif self._table.separator:
            blocks = _drop_trailing_empty_rows(blocks)
        for block in blocks:
            if len(block.line_numbers):
                yield block

    def _iter_table_blocks(self) -> Iterator[TableBlock]:
        yield self._table.first_block
        # Parsing the first block has shown which columns the file's own parser can read as numbers.
        dtypes = self.number_reader.get_direct_parse_dtypes()
        directly_parsed_columns = dtypes.keys() - {
            *self._passthrough_columns,
            *self._group_columns,
            *self._duration_columns,
        }
        yield from self._table.iter_remaining_blocks({name: dtypes[name] for name in directly_parsed_columns})

    def _convert_to_seconds(self, durations: pl.Series) -> pl.Series:
        cells = cast_to_string(durations)
        if durations.name in self._minute_columns:
            cells = insert_zero_hours(cells)
        return replace_durations_with_seconds(cells)

    def _drop_total_row(self, block: TableBlock) -> TableBlock:
        """Return the block without its last non-blank row if that holds the totals of the columns."""
        row_count = len(block.line_numbers)
        last_rows = range(row_count - 1, max(0, row_count - _MAX_TRAILING_BLANK_ROWS), -1)
        last_row = next((row for row in last_rows if any(block.frame.row(row))), 0)
        if not is_total_row(block, last_row, has_earlier_blocks=block is not self._table.first_block):
            return block
        self._skipped_row_counts["row{} of totals skipped"] += 1
        return block.filter_rows(np.arange(row_count) != last_row)

    def _drop_unlabelled_rows(self, block: TableBlock) -> TableBlock:
        """Return the rows that have a label, and count the others."""
        label_column = self.column_name_map[self._schema.label_column]

        distinct_cells = [cell or "" for cell in block.get_value_counts(label_column)]
        missing_cells = [cell for cell in distinct_cells if cell.strip().lower() in self._missing_label_markers]
        if not missing_cells:
            return block

        is_missing = cast_to_string(block.columns[label_column]).fill_null("").is_in(missing_cells)
        unlabelled_rows = block.filter_rows(is_missing)
        is_empty = _compute_empty_row_mask(unlabelled_rows)
        if self._is_label_assumed and not is_empty.all():
            cause = "the label is missing. But this column was only assumed to be the label; name it with `label=`."
            raise self._table.make_cell_error(unlabelled_rows, int(is_empty.argmin()), label_column, cause)

        unlabelled_description = "row{} without a label skipped"
        if written_markers := [cell.strip() for cell in missing_cells if cell.strip()]:
            unlabelled_description += f" (if {written_markers[0]!r} is a class, name the label in `categorical=`)"
        self._skipped_row_counts += Counter(
            {_BLANK_ROW_TEMPLATE: int(is_empty.sum()), unlabelled_description: int((~is_empty).sum())}
        )
        return block.filter_rows(~is_missing)

    @property
    def has_skipped_rows(self) -> bool:
        return bool(self._skipped_row_counts or self._table.count_skipped_rows())

    def describe_parsing(self) -> str:
        """Return the table's format and the counts of the skipped rows, for a note or the summary."""
        descriptions = [self._table.describe_format(), *map(self._describe_skipped_rows, self._skipped_row_counts)]
        return ", ".join(filter(None, descriptions))

    def describe_dropped_rows(self) -> str | None:
        """Return a warning of the skipped rows that held data, or None if there are none."""
        templates = [template for template in self._skipped_row_counts if template != _BLANK_ROW_TEMPLATE]
        if not templates:
            return None
        return f"{self._table.name}: {', '.join(map(self._describe_skipped_rows, templates))}."

    def _describe_skipped_rows(self, template: str) -> str:
        row_count = self._skipped_row_counts[template]
        plural_suffix = "s" if row_count > 1 else ""
        return f"{row_count:,} {template.replace('{}', plural_suffix, 1)}"

    def parse_block(self, block: TableBlock) -> ParsedBlock:
        """Return the schema's columns of the block. Raise `InputError` for an invalid cell."""
        all_numbers = self._parse_numbers(block)
        weights = self._extract_weights(block, all_numbers)
        times = self._extract_times(block, all_numbers)
        numeric_values = self._extract_numeric_features(all_numbers)
        return ParsedBlock(
            numeric_values=numeric_values,
            string_columns=self._parse_string_columns(block, numeric_values),
            labels=self._parse_labels(block),
            passthrough_columns=block.frame[self._passthrough_columns] if self._passthrough_columns else None,
            weights=weights,
            line_numbers=block.line_numbers,
            groups=self._compute_group_ids(block),
            times=times,
        )

    def _parse_numbers(self, block: TableBlock) -> Array:
        """Return the values of `_numeric_columns` as rows × columns, with NaN where a value is missing."""
        if text_durations := [name for name in self._duration_columns if block.needs_parsing(name, ())]:
            seconds = [self._convert_to_seconds(block.columns[name]) for name in text_durations]
            block = TableBlock(block.frame.with_columns(seconds), block.line_numbers)
        numbers, is_non_numeric = self.number_reader.parse_block(block)
        if is_non_numeric is not None:
            row_index, column_index = np.argwhere(is_non_numeric)[0].tolist()
            name = self._numeric_columns[column_index]
            cell = str(block.columns[name][row_index])[:_MAX_QUOTED_CELL_LENGTH]
            expected_type = "date" if name in self._date_columns else "number"
            cause = (
                f"{cell!r} is not a {expected_type}, unlike the rest. "
                "Correct it, or see `missing=`, `decimal=`, `categorical=` and `ignore=`."
            )
            raise NonNumericValueError(*self._table.make_cell_error(block, row_index, name, cause).args)

        max_value = np.fmax.reduce(numbers, axis=None, initial=0)
        min_value = np.fmin.reduce(numbers, axis=None, initial=0)
        if max(max_value, -min_value) >= MAX_ABSOLUTE_VALUE:
            row_index, column_index = np.argwhere(abs(numbers) >= MAX_ABSOLUTE_VALUE)[0].tolist()
            cause = f"{numbers[row_index, column_index]:g} is beyond the limit of {MAX_ABSOLUTE_VALUE:g}."
            raise self._table.make_cell_error(block, row_index, self._numeric_columns[column_index], cause)
        return numbers

    def _extract_weights(self, block: TableBlock, all_numbers: Array) -> Array:
        """Return the validated row weights, or an empty array if there is no weight column."""
        name = self._schema.weight_column
        if not name:
            return np.empty(0)
        weights = self._copy_column(all_numbers, name)
        self._check_rows(block, weights >= 0, name, "a weight must be 0 or more.")
        return weights

    def _extract_times(self, block: TableBlock, all_numbers: Array) -> Array | None:
        name = self._schema.time_column
        if not name:
            return None
        times = self._copy_column(all_numbers, name)
        self._check_rows(block, ~np.isnan(times), name, "the time is missing, so the row cannot be assigned to a fold.")
        return times

    def _copy_column(self, all_numbers: Array, schema_name: str) -> Array:
        return all_numbers[:, self._numeric_columns.index(self.column_name_map[schema_name])].copy()

    def _check_rows(self, block: TableBlock, is_valid: Array, column_name: str, cause: str) -> None:
        """Raise `InputError` with `cause` for the first row at which `is_valid` is false."""
        if not is_valid.all():
            raise self._table.make_cell_error(block, int(np.argmin(is_valid)), column_name, cause)

    def _extract_numeric_features(self, all_numbers: Array) -> Array:
        schema = self._schema
        numeric_values = np.ascontiguousarray(all_numbers[:, : len(schema.numeric_columns)])
        for name in schema.time_zones:
            if schema.date_kinds.get(name) == "time":  # The conversion to the time zone may cross midnight.
                numeric_values[:, schema.numeric_columns.index(name)] %= 1
        return numeric_values

    def _parse_string_columns(self, block: TableBlock, numeric_values: Array) -> list[pl.Series]:
        date_parts = self._schema.date_parts
        columns = []
        for name in self._schema.string_columns:
            if date_part := date_parts.get(name):
                indices = compute_date_part_indices(numeric_values[:, date_part.column_index], date_part.part)
                columns.append(pl.Series([*DATE_PARTS[date_part.part], None]).gather(indices))
            else:
                columns.append(self._parse_strings(block, name))
        return columns

    def _parse_strings(self, block: TableBlock, schema_name: str) -> pl.Series:
        """Return the column with `parse_category` applied to each cell."""
        missing_markers = self._schema.get_missing_markers(schema_name)
        cells = cast_to_string(block.columns[self.column_name_map[schema_name]])
        replacements = {}
        for cell in block.get_value_counts(cells.name):
            category = parse_category(cell, missing_markers)
            if category != cell:
                replacements[cell] = category
        if not replacements:
            return cells
        return cells.replace(replacements)

    def _parse_labels(self, block: TableBlock) -> pl.Series | None:
        if not self._labelled:
            return None
        return cast_to_string(block.columns[self.column_name_map[self._schema.label_column]]).str.strip_chars()

    def _compute_group_ids(self, block: TableBlock) -> Array | None:
        """Return a hash of each row's group, which is the same in every block and file.

        A row whose group is missing forms a group of its own, with its line number as the ID.
        """
        if not self._schema.group_column:
            return None
        cells = cast_to_string(block.columns[self._group_columns[0]]).str.strip_chars().str.to_lowercase()
        cells = cells.str.replace(r"^(-?\d+)\.0$", "$1").fill_null("")  # 7.0 and 7 are the same group.
        is_missing = cells.is_in(list(self._schema.get_missing_markers(self._schema.group_column))).to_numpy()
        return np.where(is_missing, block.line_numbers, cells.hash().to_numpy().view(np.int64))

    def count_categories(self, block: TableBlock, schema_name: str) -> Counter[str]:
        """Return the number of rows in each category of the column, from the block's cached value counts."""
        missing_markers = self._schema.get_missing_markers(schema_name)
        category_counts = Counter[str]()
        for cell, row_count in block.get_value_counts(self.column_name_map[schema_name]).items():
            category_counts[parse_category(cell, missing_markers) or MISSING_CATEGORY] += row_count
        return category_counts


def _drop_trailing_empty_rows(blocks: Iterable[TableBlock]) -> Iterator[TableBlock]:
    """Yield the blocks without the empty rows that end the file.

    Other empty rows are kept, so that the predictions align with the lines of the file.
    """
    pending_empty_blocks: list[TableBlock] = []
    for block in blocks:
        nonempty_indices = np.flatnonzero(~_compute_empty_row_mask(block))
        if not len(nonempty_indices):
            pending_empty_blocks.append(_slice_block(block, slice(None)))
            continue
        yield from pending_empty_blocks
        pending_empty_blocks = []
        stop = nonempty_indices[-1] + 1
        if stop == len(block.line_numbers):
            yield block
        else:
            pending_empty_blocks.append(_slice_block(block, slice(stop, None)))
            yield _slice_block(block, slice(stop))


def _slice_block(block: TableBlock, rows: slice) -> TableBlock:
    return TableBlock(block.frame[rows], block.line_numbers[rows])


def _compute_empty_row_mask(block: TableBlock) -> Array:
    """Return, for each row, whether all its cells are blank."""
    is_empty = np.ones(len(block.line_numbers), bool)
    for cells in block.frame:
        is_empty &= _compute_blank_mask(cells).to_numpy()
        if not is_empty.any():  # This nearly always holds after the first column.
            break
    return is_empty


def _compute_blank_mask(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells.str.strip_chars().fill_null("") == ""
    if cells.dtype.is_float():
        return cells.is_nan().fill_null(True)
    return cells.is_null()
