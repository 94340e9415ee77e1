"""Per-column statistics for type inference, which depend on neither the row order nor the block boundaries."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.tables.cells import (
    CELL_MISSING,
    CELL_NUMBER,
    CELL_STRING,
    MISSING_MARKERS,
    ParsedCells,
    cast_to_string,
    parse_cells,
)
from rosenblatt.io.tables.table import TableBlock

_SAMPLE_SIZE = 4096
_HASH_RANGE = 2.0**64
_MAX_MARKER_LENGTH = 8
_CELL_TYPE_COUNT = CELL_STRING + 1


class CellCounts(NamedTuple):
    """The number of cells of each type in one column, in the order of the `CELL_*` constants."""

    missing_count: int
    placeholder_count: int
    """Cells such as "unknown", which are missing among numbers but may be a category."""
    number_count: int
    date_count: int
    string_count: int

    @property
    def present_count(self) -> int:
        """The number of cells that are neither missing nor a placeholder."""
        return self.number_count + self.date_count + self.string_count

    @property
    def has_more_dates_than_numbers(self) -> bool:
        return self.date_count > self.number_count


class DistinctSample:
    """The distinct values with the smallest hashes: a uniform sample, which also estimates the cardinality."""

    def __init__(self) -> None:
        self.values = pl.Series(dtype=pl.String)
        self._hashes = np.empty(0, np.uint64)
        """The hashes of `values`, in ascending order."""
        self.missing_marker_counts = Counter[str]()
        """The number of text cells with each of `MISSING_MARKERS`, which `values` omits."""
        self._seen_cells: set[str | None] = set()
        self._parsed_cells: ParsedCells | None = None

    @property
    def parsed_cells(self) -> ParsedCells:
        """The result of `parse_cells` for `values`, cached until they change."""
        if self._parsed_cells is None:
            self._parsed_cells = parse_cells(self.values)
        return self._parsed_cells

    def record_seen_cells(self, cells: Collection[str | None]) -> bool:
        """Record the cells, and return whether all were seen before. A categorical column soon has no new ones."""
        are_all_seen = self._seen_cells.issuperset(cells)
        if len(self._seen_cells) + len(cells) < _SAMPLE_SIZE:
            self._seen_cells.update(cells)
        return are_all_seen

    def count_missing_markers(self, value_counts: dict[str | None, int]) -> None:
        for cell, count in value_counts.items():
            if cell is None or len(cell) <= _MAX_MARKER_LENGTH:
                marker = (cell or "").strip().lower()
                if marker in MISSING_MARKERS:
                    self.missing_marker_counts[marker] += count

    def add_values(self, values: pl.Series, hashes: Array) -> None:
        """Add `values`, which have the uint64 `hashes`, and keep the `_SAMPLE_SIZE` with the smallest hashes."""
        old_count = len(self._hashes)
        if old_count == _SAMPLE_SIZE:
            candidate_indices = np.flatnonzero(hashes <= self._hashes[-1])
        else:
            candidate_indices = np.arange(len(hashes))
        pooled_values = pl.concat([self.values, values])
        pooled_indices = np.append(np.arange(old_count), old_count + candidate_indices)
        pooled_hashes = np.append(self._hashes, hashes[candidate_indices])
        sorted_hashes, first_occurrences = np.unique(pooled_hashes, return_index=True)
        self._hashes = sorted_hashes[:_SAMPLE_SIZE]
        self.values = pooled_values[pooled_indices[first_occurrences[:_SAMPLE_SIZE]]]
        self._parsed_cells = None

    def merge(self, other: DistinctSample) -> None:
        self.add_values(other.values, other._hashes)
        self.missing_marker_counts += other.missing_marker_counts

    def estimate_cardinality(self) -> float:
        """Return the number of distinct values: exact below `_SAMPLE_SIZE`, and within a few percent above it."""
        if len(self._hashes) < _SAMPLE_SIZE:
            return len(self._hashes)
        return (_SAMPLE_SIZE - 1) * _HASH_RANGE / float(self._hashes[-1])


class ColumnProfiles:
    """The cell type counts of the named columns, and samples of the distinct values of some of them.

    In each method, `name_map` maps the name of a column in the first training table to its name in the block.
    """

    def __init__(self, names: list[str], missing_markers: Sequence[str]) -> None:
        self.column_indices = {name: index for index, name in enumerate(names)}
        self._missing_markers = missing_markers
        self.cell_type_counts = np.zeros((len(names), _CELL_TYPE_COUNT), np.int64)
        """The number of cells, as columns × cell types."""
        self.distinct_samples: dict[str, DistinctSample] = {}
        """Only for the columns passed to `enable_sampling`, since a table may have thousands of numeric columns."""

    def get_cell_counts(self) -> dict[str, CellCounts]:
        """Return `cell_type_counts` by column name."""
        return dict(zip(self.column_indices, map(CellCounts._make, self.cell_type_counts.tolist()), strict=True))

    def has_strings(self, name: str) -> bool:
        """Return whether any cell of the column is not a number, a date, a placeholder or missing."""
        return bool(self.cell_type_counts[self.column_indices[name], CELL_STRING])

    def enable_sampling(self, names: Iterable[str]) -> bool:
        """Start to sample the columns. Return whether any is new, and so was not sampled in the earlier blocks."""
        new_names = [name for name in names if name not in self.distinct_samples]
        self.distinct_samples |= {name: DistinctSample() for name in new_names}
        return bool(new_names)

    def count_cell_types(self, block: TableBlock, name_map: dict[str, str], numeric_columns: Collection[str]) -> None:
        """Add the block to `cell_type_counts`. `numeric_columns` rarely repeat a value, so every cell is parsed."""
        names = [name for name in self.column_indices if name in name_map]
        untyped_names = [name for name in names if block.needs_parsing(name_map[name], self._missing_markers)]
        if numeric_names := [name for name in untyped_names if name in numeric_columns]:
            self._count_every_cell(block, name_map, numeric_names)
        if other_names := [name for name in untyped_names if name not in numeric_columns]:
            self._count_distinct_cells(block, name_map, other_names)
        self._count_typed_cells(block, name_map, sorted(set(names).difference(untyped_names)))

    def _count_every_cell(self, block: TableBlock, name_map: dict[str, str], names: list[str]) -> None:
        cell_types = block.parse_columns([name_map[name] for name in names], self._missing_markers).cell_types
        counts_by_type = [(cell_types == cell_type).sum(axis=1) for cell_type in range(_CELL_TYPE_COUNT)]
        self.cell_type_counts[self._get_indices(names)] += np.stack(counts_by_type, axis=1)

    def _count_distinct_cells(self, block: TableBlock, name_map: dict[str, str], names: list[str]) -> None:
        """Parse each distinct value of a column once, and count its type as often as the value occurs."""
        value_counts = [block.get_value_counts(name_map[name]) for name in names]
        distinct_cells = pl.Series([cell for counts in value_counts for cell in counts], dtype=pl.String)
        occurrence_counts = [count for counts in value_counts for count in counts.values()]
        cell_types = parse_cells(distinct_cells, self._missing_markers).cell_types
        column_indices = np.repeat(self._get_indices(names), list(map(len, value_counts)))
        np.add.at(self.cell_type_counts, (column_indices, cell_types), occurrence_counts)

    def _count_typed_cells(self, block: TableBlock, name_map: dict[str, str], names: list[str]) -> None:
        """Count the cells of columns that need no parsing, each of which is a number or null."""
        null_counts = np.array([block.columns[name_map[name]].null_count() for name in names], int)
        column_indices = self._get_indices(names)
        self.cell_type_counts[column_indices, CELL_MISSING] += null_counts
        self.cell_type_counts[column_indices, CELL_NUMBER] += len(block.line_numbers) - null_counts

    def sample_block(self, block: TableBlock, name_map: dict[str, str]) -> None:
        """Add the block's distinct values to `distinct_samples`."""
        distinct_cells = self._collect_distinct_cells(block, name_map)
        if not distinct_cells:
            return
        # The columns are concatenated, since each Polars query costs as much as a thousand cells.
        frame = pl.concat(distinct_cells.values()).to_frame("value")
        value = pl.col("value")
        # An integer has one spelling here, whether or not a parser has already read it as a float.
        frame = frame.select_seq(value.str.strip_chars().str.replace(r"^(-?\d+)\.0$", "$1").fill_null(""))
        is_missing = value.str.to_lowercase().is_in(list(MISSING_MARKERS))
        frame = frame.with_columns_seq(hash=value.hash(), is_missing=is_missing)

        present_indices = np.flatnonzero(~frame["is_missing"].to_numpy())
        values = frame["value"][present_indices]
        hashes = frame["hash"].to_numpy()[present_indices]
        frame_offsets = np.cumsum([0, *map(len, distinct_cells.values())])
        value_offsets = np.searchsorted(present_indices, frame_offsets).tolist()
        for name, (start, stop) in zip(distinct_cells, pairwise(value_offsets), strict=True):
            self.distinct_samples[name].add_values(values[start:stop], hashes[start:stop])

    def _collect_distinct_cells(self, block: TableBlock, name_map: dict[str, str]) -> dict[str, pl.Series]:
        """Return the distinct cells of each sampled column as strings, omitting a column known to have no new ones."""
        distinct_cells = {}
        for name, sample in self.distinct_samples.items():
            if name not in name_map:
                continue
            if not block.needs_parsing(name_map[name], ()):
                distinct_cells[name] = cast_to_string(block.columns[name_map[name]].unique())
                continue
            value_counts = block.get_value_counts(name_map[name])
            sample.count_missing_markers(value_counts)
            are_all_seen = sample.record_seen_cells(value_counts)
            if not are_all_seen:
                distinct_cells[name] = pl.Series(list(value_counts), dtype=pl.String)
        return distinct_cells

    def merge(self, other: ColumnProfiles) -> None:
        self.cell_type_counts += other.cell_type_counts
        for name, sample in other.distinct_samples.items():
            self.distinct_samples.setdefault(name, DistinctSample()).merge(sample)

    def _get_indices(self, names: list[str]) -> Array:
        return np.array([self.column_indices[name] for name in names], int)
