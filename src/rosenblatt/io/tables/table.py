"""A table of any format: its column names, and its rows in blocks."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list, truncate_text
from rosenblatt.io.description import FileLayout
from rosenblatt.io.input_file import FRAME_FORMAT, InputFile
from rosenblatt.io.tables.cells import ParsedCells, cast_to_string, count_values, parse_cells
from rosenblatt.io.tables.spellings import normalise_string

type NumericDtypes = dict[str, type[pl.DataType]]
"""The columns that a reader may parse directly as numbers, each with `pl.Float64` or `pl.Int64`."""

CELL_BATCH_SIZE = 500_000
"""The target number of cells in a block."""
MIN_BLOCK_ROWS = 1000
_MAX_LISTED_COLUMNS = 20
_MICROSECONDS_PER_SECOND = 1e6
_DTYPES_WITHOUT_NUMPY_EQUIVALENT = [pl.Decimal, pl.Int128, pl.UInt128]


@dataclass
class TableBlock:
    """Consecutive rows of a table. Results derived from the cells are cached, since several steps need them."""

    frame: pl.DataFrame
    line_numbers: Array
    """Each row's position in its source, in the table's `position_unit`."""

    def __post_init__(self) -> None:
        self._value_counts: dict[str, dict[str | None, int]] = {}
        self._parsed_cells: ParsedCells | None = None
        """The cells of the most recently parsed columns, of shape (columns, rows)."""
        self._parsed_column_indices: dict[str, int] = {}

    @functools.cached_property
    def columns(self) -> dict[str, pl.Series]:
        return {column.name: column for column in self.frame.get_columns()}

    @functools.cached_property
    def _numeric_names(self) -> set[str]:
        """The names of the columns with a numeric or duration dtype."""
        dtype_classes: list[type[pl.DataType]] = list(map(type, self.frame.dtypes))
        numeric_classes = {dtype for dtype in set(dtype_classes) if dtype.is_numeric() or dtype is pl.Duration}
        return {name for name, dtype in zip(self.columns, dtype_classes, strict=True) if dtype in numeric_classes}

    def filter_rows(self, mask: Array | pl.Series) -> TableBlock:
        return TableBlock(self.frame.filter(mask), self.line_numbers[np.asarray(mask)])

    def needs_parsing(self, name: str, missing_markers: Sequence[str]) -> bool:
        """Return whether a column must go through `parse_cells`. Dates do, so that all formats give equal values."""
        if name not in self._numeric_names:
            return True
        return bool(missing_markers) and self.columns[name].dtype != pl.Duration

    def get_value_counts(self, name: str) -> dict[str | None, int]:
        """Return the frequency of each distinct cell of a column, as a string or None."""
        if name not in self._value_counts:
            self._value_counts[name] = count_values(cast_to_string(self.columns[name]))
        return self._value_counts[name]

    def parse_columns(self, names: list[str], missing_markers: Sequence[str]) -> ParsedCells:
        """Return the parsed cells of the columns `names`, of shape (columns, rows)."""
        if self._parsed_cells is None or not self._parsed_column_indices.keys() >= set(names):
            self._parsed_cells = self._parse_concatenated_columns(names, missing_markers)
            self._parsed_column_indices = {name: index for index, name in enumerate(names)}
        selection: slice | list[int] = slice(None)
        if list(self._parsed_column_indices) != names:
            selection = [self._parsed_column_indices[name] for name in names]
        return self._parsed_cells.map_arrays(lambda array: array[selection])

    def _parse_concatenated_columns(self, names: list[str], missing_markers: Sequence[str]) -> ParsedCells:
        """Parse the columns in one call, since a wide table has too many to parse one at a time."""
        columns = [self.columns[name] for name in names]
        if set(map(type, self.frame[names].dtypes)) != {pl.String}:
            columns = list(map(cast_to_string, columns))
        cells = parse_cells(pl.concat(columns, rechunk=True), missing_markers)
        return cells.map_arrays(lambda array: array.reshape(len(names), -1))

    def get_numeric_values(self, names: list[str]) -> Array:
        """Return the numeric columns `names` as float64, of shape (rows, columns). A duration is in seconds."""
        if not names:
            return np.empty((len(self.line_numbers), 0))
        frame = self.frame[names]
        dtype_classes = set(map(type, frame.dtypes))
        if not dtype_classes.isdisjoint([pl.Duration, *_DTYPES_WITHOUT_NUMPY_EQUIVALENT]):
            seconds = pl.col(pl.Duration).dt.total_microseconds() / _MICROSECONDS_PER_SECOND
            frame = frame.with_columns(seconds, pl.col(_DTYPES_WITHOUT_NUMPY_EQUIVALENT).cast(pl.Float64))
        return frame.to_numpy(order="c", writable=True).astype(np.float64, copy=False)


@dataclass(slots=True)
class Table:
    """A table whose first block has been read. The remaining blocks can be iterated once."""

    name: str
    """The name to use in messages."""
    has_header: bool
    first_block: TableBlock
    iter_remaining_blocks: Callable[[NumericDtypes], Iterator[TableBlock]] = lambda numeric_dtypes: iter(())
    describe_format: Callable[[], str] = lambda: ""
    separator: str | None = None
    position_unit: str = "row"
    """What `TableBlock.line_numbers` counts, for messages."""
    reread_blocks: Callable[[], Iterator[TableBlock]] = lambda: iter(())
    """Yields all the rows again, as text, or nothing unless the source is delimited text that can be reopened."""
    has_types: bool = False
    """Whether the format distinguishes strings from numbers, so that a label "1" is a string."""
    count_skipped_rows: Callable[[], int] = lambda: 0
    """Returns the number of titles, blank rows and repeated headers that have been skipped so far."""
    is_array: bool = False
    """Whether the columns come from an array, and are used unchanged."""
    column_type_hints: dict[str, str] = field(default_factory=dict)
    """The column types that the format itself declares, by column name."""
    nominal_columns: list[str] = field(default_factory=list)
    """The columns whose values the format declares, so that none is a missing value or a variant spelling."""
    quote: str | None = None
    title_row_count: int = 0
    sheet: str | None = None
    label_separator: str | None = None
    """The character after each label of a fastText file."""
    indicator_positions: dict[str, int] = field(default_factory=dict)
    """The original position, from 0, of each 0/1 column that was merged into the label column."""
    column_names: list[str] = field(init=False)
    _names_by_normalised_name: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.column_names = self.first_block.frame.columns  # Polars rebuilds this list at each access.
        self._names_by_normalised_name = {normalise_string(name): name for name in reversed(self.column_names)}

    def build_layout(self, source: InputFile | None) -> FileLayout:
        """Return the layout by which this table was read from `source`, which is None for data in memory."""
        if source is None:
            return FileLayout(FRAME_FORMAT, has_header=self.has_header)
        encoding = source.text_file.get_encoding() if source.text_file else None
        separator = self.separator if source.format == "delimited" else self.label_separator
        return FileLayout(
            source.format, encoding, separator, self.quote, self.has_header, self.title_row_count, self.sheet
        )

    def has_column(self, name: str) -> bool:
        return self._find_column_by_name(name) is not None

    def find_hinted_column(self, column_type: str) -> str | None:
        """Return the last column that the format declares as `column_type`, or None."""
        for name, hinted_type in reversed(self.column_type_hints.items()):
            if hinted_type == column_type:
                return name
        return None

    def match_column_names(self, names: Collection[str]) -> dict[str, str]:
        """Return a mapping from each of `names` that this table has to the table's spelling of it."""
        matches = {}
        for name in names:
            column_name = self._find_column_by_name(name)
            if column_name is not None:
                matches[name] = column_name
        return matches

    def _find_column_by_name(self, name: str) -> str | None:
        """Return the column called `name`, or else the first one that matches after normalisation, or None."""
        if name in self.first_block.columns:
            return name
        return self._names_by_normalised_name.get(normalise_string(name))

    def resolve_column(self, reference: str) -> str:
        """Return the column for a name or a position, which counts from 1, or backwards from -1."""
        column_name = self._find_column_by_name(reference)
        if column_name is not None:
            return column_name
        column_count = len(self.column_names)
        if reference.removeprefix("-").isdecimal():
            position = int(reference)
            if 0 < position <= column_count:
                return self.column_names[position - 1]
            if -column_count <= position < 0:
                return self.column_names[position]
        hint = "It has no header"
        if self.has_header:
            hint = f"Its columns are {format_list(self.column_names, _MAX_LISTED_COLUMNS)}"
        raise InputError(f"{self.name} has no column {reference!r}. {hint}; positions count from 1 to {column_count}.")

    def resolve_columns(self, references: Collection[str]) -> list[str]:
        """Return the distinct columns for `references`, each of which may be a comma-separated list.

        The name of a vector column refers to all of its elements.
        """
        single_references = []
        for reference in references:
            if self._find_column_by_name(reference) is None:
                single_references += reference.split(",")
            else:
                single_references.append(reference)
        names = []
        for reference in single_references:
            element_names = [name for name in self.column_names if name.startswith(f"{reference}[")]
            names += element_names or [self.resolve_column(reference)]
        return list(dict.fromkeys(names))

    def check_dtypes(self, names: Iterable[str]) -> None:
        """Raise if any of the columns `names` has a nested, binary, object or extension dtype."""
        if set(map(type, self.first_block.frame.dtypes)) <= {pl.String, pl.Float64, pl.Int64}:
            return
        schema = self.first_block.frame.schema
        for name in names:
            dtype = schema[name]
            if dtype.is_nested() or dtype in (pl.Binary, pl.Object) or "Extension" in str(type(dtype)):
                raise InputError(f"{self.name}: the column {name!r} holds {dtype}, not numbers or text. See `ignore=`.")

    def make_cell_error(self, block: TableBlock, row: int, column: str, cause: str) -> InputError:
        """Return an error that locates the cell at index `row` of `block`."""
        return InputError(
            f"{self.name}, {self.position_unit} {block.line_numbers[row]}, column {truncate_text(column)!r}: {cause}"
        )


def iter_all_blocks(table: Table) -> Iterator[TableBlock]:
    yield table.first_block
    yield from table.iter_remaining_blocks({})


def make_table_from_frames(name: str, frames: Iterable[pl.DataFrame], description: str, **table_fields: Any) -> Table:
    """Return a table of `frames`, split into blocks. The other arguments are those of `make_table_from_blocks`."""
    return make_table_from_blocks(name, _split_into_blocks(frames), description, **table_fields)


def _split_into_blocks(frames: Iterable[pl.DataFrame]) -> Iterator[TableBlock]:
    next_row_number = 1
    for frame in frames:
        block_row_count = max(MIN_BLOCK_ROWS, CELL_BATCH_SIZE // max(1, frame.width))
        for rows in frame.iter_slices(block_row_count):
            yield TableBlock(rows, np.arange(next_row_number, next_row_number + len(rows)))
            next_row_number += len(rows)


def make_table_from_blocks(name: str, blocks: Iterator[TableBlock], description: str, **table_fields: Any) -> Table:
    """Return a table of `blocks`, whose format is called `description`.

    `table_fields` are passed to `Table`, with `has_header` and `has_types` true by default.
    """
    first_block = next(blocks, None)
    if first_block is None:
        raise InputError(f"{name} has no rows.")
    table_fields = {"has_header": True, "has_types": True} | table_fields
    return Table(
        name,
        first_block=first_block,
        iter_remaining_blocks=lambda numeric_dtypes: blocks,
        describe_format=lambda: description,
        **table_fields,
    )
