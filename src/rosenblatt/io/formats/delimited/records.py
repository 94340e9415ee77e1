"""Split lines into cells with the `csv` module, where Polars would misread them or lose their line numbers."""

import importlib.util
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_MAX_CELL_LENGTH = 2**30

type Record = tuple[int, int, list[str] | None]
"""The index of a row's first line, the index after its last line, and its cells (None for an unclosed quote)."""


def _load_private_csv_module() -> ModuleType:
    """Return a second instance of `_csv`, because the shared one has a process-wide limit on the length of a cell."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(_MAX_CELL_LENGTH)
    return module


_csv = _load_private_csv_module()


def split_records(
    lines: list[str], separator: str, column_count: int | None = None, quote: str = '"'
) -> Iterator[Record]:
    """Yield the records in `lines`. A `quote` that does not enclose a cell is an ordinary character.

    If a quoted cell is still open at the end of `lines`, a record without cells is yielded first, so that the caller
    can retry with more lines. A caller that continues gets the fallback parse of the same line.
    """
    next_index = 0
    while next_index < len(lines):
        start = next_index
        next_index += 1
        line = lines[start]
        literal_cells = line.rstrip("\r").split(separator)
        if quote not in line:
            yield start, next_index, literal_cells
            continue

        dialect = {"delimiter": separator, "quotechar": quote, "skipinitialspace": True}
        # RFC 4180 takes precedence. A backslash is an escape character only where that fails to parse.
        escape_characters = (None, "\\") if f"\\{quote}" in line else (None,)
        for escape_character in escape_characters:
            remaining_lines = (lines[index].rstrip("\r") + "\n" for index in range(start, len(lines)))
            reader = _csv.reader(remaining_lines, strict=True, escapechar=escape_character, **dialect)
            try:
                cells = next(reader)
                break
            except _csv.Error as error:
                if "end of data" in str(error):
                    yield start, next_index, None
        else:
            yield start, next_index, _split_malformed_line(line, dialect, literal_cells, column_count)
            continue

        spanned_lines = lines[start : start + reader.line_num]
        if _has_literal_quotes(spanned_lines, cells, literal_cells, separator, column_count):
            yield start, next_index, literal_cells
        else:
            next_index = start + len(spanned_lines)
            yield start, next_index, cells


def _has_literal_quotes(
    spanned_lines: list[str], cells: list[str], literal_cells: list[str], separator: str, column_count: int | None
) -> bool:
    """Return whether the quotes of a record are ordinary characters rather than pairs.

    `cells` is the parse of `spanned_lines` with quoting, and `literal_cells` the first line split at every separator.
    """
    is_multiline = len(spanned_lines) > 1
    needs_literal_split = len(cells) != column_count and len(literal_cells) == column_count
    if needs_literal_split and (separator == "\t" or is_multiline):
        return True
    if not is_multiline:
        return False
    expected_count = column_count or len(literal_cells)
    if separator != "\t" and (len(spanned_lines) <= 2 or expected_count <= 2):
        return False  # So few separators could match by chance.
    return all(line.count(separator) + 1 == expected_count for line in spanned_lines)


def _split_malformed_line(
    line: str, dialect: dict[str, Any], literal_cells: list[str], column_count: int | None
) -> list[str]:
    """Return the cells of a line that strict parsing rejects."""
    if len(literal_cells) == column_count or dialect["delimiter"] == "\t":
        return literal_cells
    return next(_csv.reader([line.replace("\r", "")], **dialect))
