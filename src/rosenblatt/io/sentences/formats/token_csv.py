"""CSV with a token in each row. A sentence id or an empty row separates the sentences."""

import csv
import io
from collections.abc import Collection
from typing import Any

from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.sentences.column_document import ColumnDocument
from rosenblatt.io.sentences.document import SentenceText
from rosenblatt.io.sentences.formats.base import MIN_AGREEMENT, SentenceFormat, SentenceRequest
from rosenblatt.io.sentences.formats.columns import is_tagged_corpus
from rosenblatt.io.sentences.token_columns import (
    WHITESPACE,
    find_modal_length,
    infer_token_columns,
    is_header,
    sample_token_lines,
)

_SEPARATORS = (",", ";")


class TokenCsvFormat(SentenceFormat):
    """Commas or semicolons between the cells. Tabs count too under a header, where cells may also be quoted."""

    name = "token_csv"
    display_name = "CSV with a token in each row"

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        return _detect_separator(sample_token_lines(prefix.get_lines())) is not None

    def accepts_separator(self, separator: str) -> bool:
        return separator in (*_SEPARATORS, "\t")

    def excludes_table(self, prefix: FilePrefix) -> bool:
        lines = prefix.get_lines()
        token_lines = sample_token_lines(lines)
        separator = _detect_separator(token_lines) or ","
        return is_tagged_corpus(lines, _split_rows(token_lines, separator), separator)

    def open_document(self, text: SentenceText, request: SentenceRequest) -> ColumnDocument:
        lines = sample_token_lines(text.lines)
        separator = request.user_separator or _detect_separator(lines) or ","
        columns = infer_token_columns(_split_rows(lines, separator), separator, request)
        return _TokenCsvDocument(text, self.name, columns)


def _split_row(line: str, separator: str) -> list[str]:
    """Return the cells of a line. A quote that encloses no cell is a token."""
    line = line.removesuffix("\r")
    if '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator, strict=True, skipinitialspace=True))
    except csv.Error:
        return line.split(separator)


def _split_rows(lines: list[str], separator: str) -> list[list[str]]:
    rows = [_split_row(line, separator) for line in lines if line.strip(WHITESPACE + separator)]
    return rows or [[""]]


def _detect_separator(lines: list[str]) -> str | None:
    """Return the separator of a header, or one that gives nearly all lines as many cells, ending in a single word."""
    if not lines:
        return None
    for separator in ("\t", *_SEPARATORS):
        if is_header([cell.strip().lower() for cell in _split_row(lines[0], separator)]):
            return separator
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return None
    for separator in _SEPARATORS:
        rows = _split_rows(lines, separator)
        column_count = find_modal_length(rows)
        regular_rows = [row for row in rows if len(row) == column_count and len(row[-1].split()) <= 1]
        if column_count > 1 and len(regular_rows) >= MIN_AGREEMENT * len(rows):
            return separator
    return None


class _TokenCsvDocument(ColumnDocument):
    def is_sentence_boundary(self, line: str) -> bool:
        return not line.strip(WHITESPACE + self.columns.separator) or super().is_sentence_boundary(line)

    def split_line(self, line: str) -> list[str]:
        cells = _split_row(line, self.columns.separator)
        index = self.columns.token_index
        if len(cells) == len(self.columns.names) + 1 and cells[index] == cells[index + 1] == "":
            cells[index : index + 2] = [self.columns.separator]  # The token is an unquoted separator.
        return cells

    def is_prose(self, known_tags: Collection[Any], by_character: bool) -> bool:
        if self.columns.has_header or self.columns.sentence_id_indices:
            return False
        return not self.has_known_tags(_split_rows(sample_token_lines(self.lines), self.columns.separator), known_tags)

    def append_cell(self, line: str, value: str) -> str:
        return self._join_cells([*self.split_line(line), value], line)

    def replace_cell(self, line: str, column_index: int, value: str) -> str:
        cells = self.split_line(line)
        cells[column_index] = value
        return self._join_cells(cells, line)

    def _join_cells(self, cells: list[str], original_line: str) -> str:
        """Return the cells as a line, with the carriage return of `original_line` if it has one."""
        buffer = io.StringIO()
        line_end = "\r" if original_line.endswith("\r") else ""
        csv.writer(buffer, delimiter=self.columns.separator, lineterminator=line_end).writerow(cells)
        return buffer.getvalue()
