"""Write predictions as CSV, escaped against formula injection in spreadsheets."""

from typing import BinaryIO

import polars as pl

from rosenblatt.formatting import escape_control_characters

_FORMULA_PATTERN = r"^\s*[=+\-@][\s\S]|^[\t\r]"
_SIGNED_LITERAL_PATTERN = r"^\s*[+\-][\w.,%$€£¥ ]*([eE][+\-]\d+)?$"
"""A sign before a plain word or number executes nothing in a spreadsheet, and other programs need it unchanged."""


class PredictionWriter:
    """Writes frames to one CSV file, with a single header.

    `for_excel` adds a byte order mark, without which Excel reads the file in the local code page.
    """

    def __init__(self, file: BinaryIO, for_excel: bool) -> None:
        self._file = file
        self._for_excel = for_excel
        self._is_first_frame = True

    def write(self, frame: pl.DataFrame) -> None:
        names = _escape_formulas(pl.Series(frame.columns))
        columns = map(_escape_formulas, frame)
        escaped_frame = pl.DataFrame(dict(zip(names, columns, strict=True)))
        include_bom = self._for_excel and self._is_first_frame
        text = escaped_frame.write_csv(include_header=self._is_first_frame, include_bom=include_bom)
        if self._file.isatty():
            text = "\n".join(map(escape_control_characters, text.split("\n")))
        self._file.write(text.encode())
        self._file.flush()
        self._is_first_frame = False


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Return `cells` with an apostrophe before each string that a spreadsheet would execute."""
    if cells.dtype != pl.String:
        return cells
    is_formula = cells.str.contains(_FORMULA_PATTERN)
    if not is_formula.any():
        return cells
    needs_escape = (is_formula & ~cells.str.contains(_SIGNED_LITERAL_PATTERN)).fill_null(False)
    return ("'" + cells).zip_with(needs_escape, cells).alias(cells.name)
