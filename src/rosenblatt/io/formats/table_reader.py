"""Open a table of any registered format, and join it with a separate file of labels if there is one."""

import os
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count
from rosenblatt.io.formats.base import ExpectedTable, TableRequest
from rosenblatt.io.formats.registry import FILE_FORMATS
from rosenblatt.io.input_file import FRAME_FORMAT, InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sources import open_input_file
from rosenblatt.io.tables.frames import make_table_from_data
from rosenblatt.io.tables.table import NumericDtypes, Table, TableBlock, iter_all_blocks

_UNNAMED_INDEX_COLUMN = "column 1"
"""The name that a row index gets when its header cell is empty."""


def open_table(source: InputFile, read_options: ReadOptions, expected: ExpectedTable | None = None) -> Table:
    """Return the table in `source`. `expected` describes an earlier table that this one must match."""
    if source.format == FRAME_FORMAT:
        table = replace(make_table_from_data(source.content), name=source.name, has_types=True)
    else:
        table = FILE_FORMATS[source.format].read_table(source, TableRequest(read_options, expected))
    if not read_options.labels:
        return table
    label_table = _open_label_table(os.fspath(read_options.labels), read_options)
    return _LabelJoiner(table, label_table).build_table()


def _open_label_table(path: str, read_options: ReadOptions) -> Table:
    """Return the table in a file of labels, to which only the options for decoding and pipes apply."""
    label_options = ReadOptions(
        encoding=read_options.encoding,
        expected_encodings=read_options.expected_encodings,
        pipe_copies=read_options.pipe_copies,
    )
    return open_table(open_input_file(path, label_options), label_options, ExpectedTable(may_be_prose=True))


class _LabelJoiner:
    """Appends the one column of `label_table` to the blocks of `table` as they are read."""

    def __init__(self, table: Table, label_table: Table) -> None:
        self._table = table
        self._label_table = label_table
        label_column = _find_label_column(label_table)
        self._labels = pl.concat([block.frame[label_column] for block in iter_all_blocks(label_table)])
        preferred_name = label_column if label_table.has_header else "label"
        candidate_names = (preferred_name, "label (from file)")
        self._column_name = next(name for name in candidate_names if name not in table.column_names)
        self._row_count = 0
        """The number of rows of `table` read so far."""

    def build_table(self) -> Table:
        first_block = self._join_block(self._table.first_block)
        if first_block is None:
            self._row_count += sum(len(block.line_numbers) for block in self._table.iter_remaining_blocks({}))
            raise self._make_length_error()
        return replace(
            self._table,
            first_block=first_block,
            iter_remaining_blocks=self._iter_remaining_blocks,
            column_type_hints=self._table.column_type_hints | {self._column_name: "label"},
            has_types=self._label_table.has_types,
        )

    def _iter_remaining_blocks(self, numeric_dtypes: NumericDtypes) -> Iterator[TableBlock]:
        for block in self._table.iter_remaining_blocks(numeric_dtypes):
            joined_block = self._join_block(block)
            if joined_block is not None:
                yield joined_block
        if self._row_count != len(self._labels):
            raise self._make_length_error()

    def _join_block(self, block: TableBlock) -> TableBlock | None:
        """Count the rows of `block`, and return it with its labels, or None if too few labels remain."""
        start = self._row_count
        self._row_count += len(block.line_numbers)
        if self._row_count > len(self._labels):
            return None
        labels = self._labels[start : self._row_count].alias(self._column_name)
        return TableBlock(block.frame.with_columns(labels), block.line_numbers)

    def _make_length_error(self) -> InputError:
        return InputError(
            f"{self._table.name} has {format_count(self._row_count, 'row')}, "
            f"but {self._label_table.name} has {format_count(len(self._labels), 'label')}."
        )


def _find_label_column(label_table: Table) -> str:
    """Return the name of the only column of `label_table`, apart from an unnamed row index."""
    names = label_table.column_names
    if label_table.has_header:
        names = [name for name in names if name != _UNNAMED_INDEX_COLUMN]
    if len(names) != 1:
        raise InputError(
            f"{label_table.name} must hold one column of labels, but it has {len(label_table.column_names):,}."
        )
    return names[0]
