"""Plain text as a table of one column, with a row for each line."""

from collections.abc import Iterator

import polars as pl

from rosenblatt.io.description import NO_SEPARATOR
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.tables.table import Table, make_table_from_frames
from rosenblatt.io.text import check_no_null_bytes


def read_text_lines(source: InputFile, column_name: str) -> Table:
    """Return the table of a file's whole lines. Separators and quotes are ordinary characters."""

    check_no_null_bytes(source.name, source.peek_first_block())

    def read_frames() -> Iterator[pl.DataFrame]:
        for block in source.content:
            lines = pl.DataFrame({column_name: block.decode().split("\n")[:-1]})
            yield lines.select(pl.all().str.strip_suffix("\r"))

    return make_table_from_frames(
        source.name, read_frames(), "a text on each line", has_types=False, position_unit="line", separator=NO_SEPARATOR
    )
