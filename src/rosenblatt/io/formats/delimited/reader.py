"""Read delimited text. Polars parses the regular blocks, and `split_records` the irregular ones.

A block is regular if each of its lines is exactly one data row.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from rosenblatt.core.runtime.threads import map_with_prefetch, resolve_thread_count
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count
from rosenblatt.io.description import SEPARATOR_DESCRIPTIONS, describe_encoding, describe_separator
from rosenblatt.io.formats.base import TableRequest
from rosenblatt.io.formats.delimited.numeric_parser import parse_numeric_block
from rosenblatt.io.formats.delimited.records import split_records
from rosenblatt.io.formats.delimited.sniffer import SniffResult, sniff_block
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.tables.table import NumericDtypes, Table, TableBlock, iter_all_blocks
from rosenblatt.io.text import check_no_null_bytes

_MAX_THREADS = 4
_MAX_OPEN_QUOTE_BYTES = 16 * 2**20
"""A quote that is still open after this many bytes, at the end of a block, is an ordinary character."""
_MIN_NUMERIC_COLUMN_FRACTION = 0.8
"""From this fraction of numeric columns, `parse_numeric_block` is tried before Polars."""
_COMPRESSED_STREAM_FIRST_BYTES = b"x(\x1f"
"""The first bytes of zlib, Zstandard and gzip streams."""


def read_delimited(source: InputFile, request: TableRequest) -> Table:
    """Return the table in delimited text. Unless `source` is a pipe, the table can reread its blocks."""
    first_block = source.peek_first_block()
    check_no_null_bytes(source.name, first_block)
    sniffed = sniff_block(first_block, source.name, request)
    table = DelimitedReader(source, sniffed).build_table()
    reopen = source.reopen
    if reopen:
        table.reread_blocks = lambda: iter_all_blocks(DelimitedReader(reopen(), sniffed).build_table())
    return table


class DelimitedReader:
    """A single-pass parser of one delimited file, which follows the inferred layout."""

    def __init__(self, source: InputFile, sniffed: SniffResult) -> None:
        first_block = next(source.content)

        self._source = source
        self._separator = sniffed.separator
        self._quote = sniffed.quote
        self._has_header = sniffed.layout.has_header
        self._column_names = sniffed.layout.column_names
        self._header_line = sniffed.header_line
        self._has_space_before_quotes = self._separator != " " and f'{self._separator} "'.encode() in first_block
        escaped_separator = re.escape(self._separator.encode())
        self._single_quoted_cell = rb"(?<![^%b\n])'[^'\n\\]*'(?![^%b\r\n])" % (escaped_separator, escaped_separator)

        self._raw_blocks = itertools.chain([first_block[sniffed.preamble_byte_count :]], source.content)
        self._consumed_line_count = sniffed.preamble_line_count
        self._skipped_row_counts = Counter({"title line": sniffed.layout.title_row_count})
        self._pending_lines = b""
        """The lines of a row with an open quote, which continues in the next block."""

    def build_table(self) -> Table:
        first_block = next((block for block in self.iter_blocks({}) if len(block.line_numbers)), None)
        if first_block is None:
            raise InputError(f"{self._source.name} has a header but no rows.")
        thread_count = min(_MAX_THREADS, resolve_thread_count(None))
        return Table(
            name=self._source.name,
            has_header=self._has_header,
            first_block=first_block,
            iter_remaining_blocks=partial(self.iter_blocks, thread_count=thread_count),
            describe_format=self._describe_format,
            separator=self._separator,
            quote=self._quote,
            title_row_count=self._skipped_row_counts["title line"],
            position_unit="line",
            count_skipped_rows=self._skipped_row_counts.total,
        )

    def _describe_format(self) -> str:
        assert self._source.text_file is not None
        details = [describe_encoding(self._source.text_file.get_encoding()), describe_separator(self._separator)]
        details.append("a header" if self._has_header else "no header")
        for row_type, count in self._skipped_row_counts.items():
            if count:
                details.append(f"{format_count(count, row_type)} skipped")
        return ", ".join(details)

    def iter_blocks(self, numeric_dtypes: NumericDtypes, thread_count: int = 0) -> Iterator[TableBlock]:
        """Yield the parsed blocks, resuming after the previous call unless that one prefetched on threads."""
        parse_block = partial(self._try_regular_parse, numeric_dtypes=dict(numeric_dtypes))
        for block, frame in map_with_prefetch(parse_block, self._raw_blocks, thread_count):
            if self._pending_lines or frame is None:
                yield self._parse_irregular_block(self._pop_pending_lines() + block, is_last=False)
            else:
                first_line_number = self._consumed_line_count + 1
                self._consumed_line_count += len(frame)
                yield TableBlock(frame, np.arange(first_line_number, self._consumed_line_count + 1))
        if self._pending_lines:
            yield self._parse_irregular_block(self._pop_pending_lines(), is_last=True)

    def _pop_pending_lines(self) -> bytes:
        pending_lines = self._pending_lines
        self._pending_lines = b""
        return pending_lines

    def _try_regular_parse(self, block: bytes, numeric_dtypes: NumericDtypes) -> tuple[bytes, pl.DataFrame | None]:
        """Return `block`, with any separating whitespace collapsed, and its rows or None if it is irregular.

        If the numbers have a format that Polars rejects, `numeric_dtypes` is cleared, so later blocks are read as text.
        """
        if self._separator == " ":
            block = b"\n".join([b" ".join(line.split()) for line in block.split(b"\n")])
        # Another thread may clear `numeric_dtypes` during the parse, hence the copy.
        frame = self._parse_regular_block(block, dict(numeric_dtypes))
        if frame is None and numeric_dtypes:
            frame = self._parse_regular_block(block, {})
            if frame is not None:
                numeric_dtypes.clear()
        return block, frame

    def _parse_regular_block(self, block: bytes, numeric_dtypes: NumericDtypes) -> pl.DataFrame | None:
        """Return the rows of `block`, or None if it is irregular."""
        if not block or block[:1] in b"\r\n" or not self._separator.isascii():
            return None
        has_quotes = self._quote.encode() in block
        if (has_quotes and self._has_nonstandard_quotes(block)) or self._contains_header(block):
            return None

        is_mostly_numeric = len(numeric_dtypes) / len(self._column_names) >= _MIN_NUMERIC_COLUMN_FRACTION
        if is_mostly_numeric and not has_quotes and self._separator in SEPARATOR_DESCRIPTIONS:
            frame = parse_numeric_block(block, self._separator, self._column_names, numeric_dtypes)
            if frame is not None:
                return frame

        try:
            frame = self._parse_with_polars(block, numeric_dtypes, has_quotes)
        except pl.exceptions.PolarsError:
            return None
        if has_quotes and len(frame) != block.count(b"\n"):
            return None
        if self._has_short_rows(block, frame, has_quotes):
            return None
        return frame

    def _has_nonstandard_quotes(self, block: bytes) -> bool:
        """Return whether `block` has apostrophes, spaces before quotes, or backslash escapes."""
        # An apostrophe is also a single quote, so each must be verified to start or end a cell.
        if self._quote == "'" and b"'" in re.sub(self._single_quoted_cell, b"", block):
            return True
        return self._has_space_before_quotes or b'\\"' in block

    def _contains_header(self, block: bytes) -> bool:
        """Return whether `block` repeats the header, as concatenated files do."""
        if self._header_line is None:
            return False
        raw_line = self._header_line.raw_line
        return block.startswith(raw_line) or b"\n" + raw_line in block

    def _parse_with_polars(self, block: bytes, numeric_dtypes: NumericDtypes, has_quotes: bool) -> pl.DataFrame:
        skipped_line_count = 0
        if block[:1] in _COMPRESSED_STREAM_FIRST_BYTES:
            # Polars tries to decompress text that happens to start like a compressed stream.
            block = b"#\n" + block
            skipped_line_count = 1
        missing_marker = "NA" if b"NA" in block else "?"
        return pl.read_csv(
            block,
            skip_lines=skipped_line_count,
            has_header=False,
            separator=self._separator,
            schema={name: numeric_dtypes.get(name, pl.String) for name in self._column_names},
            quote_char=self._quote if has_quotes else None,
            null_values=dict.fromkeys(numeric_dtypes, missing_marker) or None,
        )

    def _has_short_rows(self, block: bytes, frame: pl.DataFrame, has_quotes: bool) -> bool:
        """Return whether Polars padded a short row of `block`, which the number of separators reveals."""
        if not has_quotes and not _has_blank_cells(frame[self._column_names[-1]]):
            return False
        expected_count = len(frame) * (len(self._column_names) - 1)
        if has_quotes:
            expected_count += _count_quoted_separators(frame, self._separator)
        return block.count(self._separator.encode()) != expected_count

    def _parse_irregular_block(self, block: bytes, is_last: bool) -> TableBlock:
        """Return the rows of `block` as text. Unless `is_last`, a row with an open quote is left pending."""
        lines = block.decode().split("\n")[:-1]
        line_count = len(lines)
        rows = []
        line_numbers = []
        for start, _, cells in split_records(lines, self._separator, len(self._column_names), self._quote):
            if cells is not None:
                line_number = self._consumed_line_count + start + 1
                row = self._validate_row(cells, line_number)
                if row is not None:
                    rows.append(row)
                    line_numbers.append(line_number)
            elif not is_last:
                remaining_lines = "\n".join(lines[start:]).encode()
                if len(remaining_lines) < _MAX_OPEN_QUOTE_BYTES:
                    self._pending_lines = remaining_lines + b"\n"
                    line_count = start
                    break
        self._consumed_line_count += line_count
        frame = pl.DataFrame(rows, dict.fromkeys(self._column_names, pl.String), orient="row")
        return TableBlock(frame, np.array(line_numbers, int))

    def _validate_row(self, cells: list[str], line_number: int) -> list[str] | None:
        """Return one cell for each column, or count the row as skipped and return None."""
        column_count = len(self._column_names)
        if not "".join(cells).strip():
            # A row of empty cells is data, and so is an empty line in a table with one column.
            if len(cells) > 1 or column_count == 1:
                return [""] * column_count
            self._skipped_row_counts["blank row"] += 1
            return None
        if self._header_line and cells == self._header_line.cells:
            self._skipped_row_counts["repeated header"] += 1
            return None
        if len(cells) < column_count or "".join(cells[column_count:]).strip():
            raise InputError(
                f"{self._source.name}, line {line_number}: the row has {format_count(len(cells), 'cell')}, "
                f"but the table has {format_count(column_count, 'column')}."
            )
        return cells[:column_count]


def _has_blank_cells(column: pl.Series) -> bool:
    if column.null_count():
        return True
    return column.dtype == pl.String and (column.str.strip_chars() == "").any()


def _count_quoted_separators(frame: pl.DataFrame, separator: str) -> int:
    """Return the number of separators inside the text cells of `frame`."""
    text_columns = [column for column in frame if column.dtype == pl.String]
    if not text_columns:
        return 0
    return int(pl.concat(text_columns).str.count_matches(separator, literal=True).sum())
