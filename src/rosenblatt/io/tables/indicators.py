"""Merge several 0/1 columns into one column that lists the labels of each row."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rosenblatt.io.tables.cells import MISSING_MARKERS, cast_to_string
from rosenblatt.io.tables.table import NumericDtypes, Table, TableBlock

_TRUE_WORDS = ["1", "1.0", "true", "yes", "y", "x", "是"]
_FALSE_WORDS = ["0", "0.0", "false", "no", "n", "否"]


def merge_indicator_columns(table: Table, labels_by_column: dict[str, str], merged_name: str, parse: bool) -> Table:
    """Return `table` with the columns in `labels_by_column` replaced by a last column, `merged_name`.

    Unless `parse` is true, the new column is empty, and the cells are not validated.
    """
    names = list(labels_by_column)
    # In a spreadsheet that only marks the labels that apply, an empty cell means 0.
    has_explicit_zeros = any(_normalise_cells(table.first_block, name).is_in(_FALSE_WORDS).any() for name in names)

    def merge_block(block: TableBlock) -> TableBlock:
        labels = pl.repeat(None, len(block.frame), dtype=pl.String, eager=True)
        if parse:
            labels = _list_labels(table, block, labels_by_column, has_explicit_zeros)
        return TableBlock(block.frame.with_columns(labels.alias(merged_name)).drop(names), block.line_numbers)

    def iter_remaining_blocks(numeric_dtypes: NumericDtypes) -> Iterator[TableBlock]:
        return map(merge_block, table.iter_remaining_blocks(numeric_dtypes))

    hints = {name: hint for name, hint in table.column_type_hints.items() if name not in names and hint != "label"}
    return replace(
        table,
        first_block=merge_block(table.first_block),
        iter_remaining_blocks=iter_remaining_blocks,
        column_type_hints=hints | {merged_name: "label"},
        nominal_columns=[name for name in table.nominal_columns if name not in names],
        indicator_positions={name: table.column_names.index(name) for name in names},
    )


def _normalise_cells(block: TableBlock, name: str) -> pl.Series:
    return cast_to_string(block.columns[name]).str.strip_chars().str.to_lowercase().fill_null("")


def _list_labels(
    table: Table, block: TableBlock, labels_by_column: dict[str, str], has_explicit_zeros: bool
) -> pl.Series:
    """Return each row's labels as a JSON list, or null if one of its cells is missing."""
    label_columns = []
    is_complete = pl.repeat(True, len(block.frame), eager=True)
    for name, label in labels_by_column.items():
        cells = _normalise_cells(block, name)
        is_missing = cells.is_in(list(MISSING_MARKERS))
        is_invalid = ~(is_missing | cells.is_in(_TRUE_WORDS + _FALSE_WORDS))
        if is_invalid.any():
            row = is_invalid.arg_true()[0]
            cause = f"{cells[row]!r} is not 0 or 1, as it must be if `label=` names several columns."
            raise table.make_cell_error(block, row, name, cause)
        if has_explicit_zeros:
            is_complete &= ~is_missing
        label_columns.append(pl.when(cells.is_in(_TRUE_WORDS)).then(pl.lit(label)))
    label_lists = pl.select(pl.concat_list(label_columns).list.drop_nulls()).to_series()
    return cast_to_string(label_lists).set(~is_complete, None)
