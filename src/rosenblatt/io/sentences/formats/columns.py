"""CoNLL columns: a token on each line, tabs or spaces between the cells, and a blank line between sentences."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import groupby
from typing import Any

from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sentences.column_document import ColumnDocument, split_cells
from rosenblatt.io.sentences.document import SentenceText
from rosenblatt.io.sentences.entity_columns import are_span_tags
from rosenblatt.io.sentences.formats.base import MIN_AGREEMENT, SentenceFormat, SentenceRequest
from rosenblatt.io.sentences.token_columns import (
    SAMPLE_LINE_COUNT,
    WHITESPACE,
    TokenColumns,
    infer_token_columns,
    sample_token_lines,
)

_COLUMN_DECLARATION = "# global.columns"
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")

# The thresholds that distinguish a column file from prose, and from a table.
_MIN_REGULAR_ROW_COUNT = 8
_MIN_MEAN_SENTENCE_LENGTH = 2
_MIN_SENTENCE_COUNT = 3
_MAX_MEAN_WORD_TOKEN_LENGTH = 12
_MAX_MEAN_CHARACTER_TOKEN_LENGTH = 2
_MAX_TAGGED_COLUMN_COUNT = 20


class ConllFormat(SentenceFormat):
    """CoNLL columns. It matches any text, so it is registered last."""

    name = "conll"
    display_name = "CoNLL columns"

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        return True

    def accepts_separator(self, separator: str) -> bool:
        return True

    def excludes_table(self, prefix: FilePrefix) -> bool:
        lines = prefix.get_lines()
        token_lines = sample_token_lines(lines)
        separator = _detect_separator(token_lines)
        return is_tagged_corpus(lines, [split_cells(line, separator) for line in token_lines], separator)

    def open_document(self, text: SentenceText, request: SentenceRequest) -> ColumnDocument:
        lines = sample_token_lines(text.lines)
        separator = request.user_separator or request.find_training_separator(self.name, lines)
        separator = separator or _detect_separator(lines)
        rows = [split_cells(line, separator) for line in lines] or [[""]]
        if text.lines[0].startswith(_COLUMN_DECLARATION):
            declared_names = text.lines[0].partition("=")[2].split()
            header_request = request._replace(read_options=replace(request.read_options, header=True))
            columns = infer_token_columns([declared_names, *rows], separator, header_request)
            return _ConllDocument(text, self.name, replace(columns, has_header=False))
        return _ConllDocument(text, self.name, infer_token_columns(rows, separator, request))


class _ConllDocument(ColumnDocument):
    def is_prose(self, known_tags: Collection[Any], by_character: bool) -> bool:
        rows = list(map(self.split_line, sample_token_lines(self.lines)))
        if self.columns.separator != " " or self.has_known_tags(rows, known_tags):
            return False
        regular_rows = [row for row in rows if len(row) == len(self.columns.names)]
        if len(regular_rows) <= MIN_AGREEMENT * len(rows):
            return True
        if len(self.columns.names) == 1:
            # Lines of Chinese have no spaces either, but they are longer than tokens.
            max_mean_length = _MAX_MEAN_CHARACTER_TOKEN_LENGTH if by_character else _MAX_MEAN_WORD_TOKEN_LENGTH
            return sum(len(row[0]) for row in regular_rows) >= max_mean_length * len(regular_rows)
        blank_line_count = sum(not line.strip() for line in self.lines[:SAMPLE_LINE_COUNT])
        if blank_line_count == 0 or len(regular_rows) < _MIN_REGULAR_ROW_COUNT:
            return True
        return len(regular_rows) <= _MIN_MEAN_SENTENCE_LENGTH * blank_line_count


def _detect_separator(lines: list[str]) -> str:
    """Return a tab if most lines have one, or else a space, which stands for any whitespace."""
    tab_line_count = sum("\t" in line.strip(WHITESPACE) for line in lines)
    if 2 * tab_line_count > len(lines):
        return "\t"
    return " "


def is_tagged_corpus(lines: list[str], rows: list[list[str]], separator: str) -> bool:
    """Return whether the token `rows` of `lines` hold words, with entity tags or in blocks like sentences."""
    if len(rows) < _MIN_REGULAR_ROW_COUNT or len(rows[-1]) > _MAX_TAGGED_COLUMN_COUNT:
        return False
    columns = infer_token_columns(rows, separator, SentenceRequest(ReadOptions()))
    regular_rows = [row for row in rows[int(columns.has_header) :] if len(row) == len(columns.names)]
    if len(columns.names) < 2 or len(regular_rows) < MIN_AGREEMENT * len(rows) - 1:
        return False
    tokens = [row[columns.token_index].strip() for row in regular_rows]
    word_count = sum(" " not in token and not _NUMBER.fullmatch(token) for token in tokens)
    if 2 * word_count <= len(tokens):
        return False
    tags = [row[0 if columns.token_index + 1 == len(row) else -1].strip() for row in regular_rows]
    if are_span_tags(tags) and "O" in tags and len(set(tags)) > 1:
        return True
    if columns.has_header:
        return bool(columns.sentence_id_indices) or has_sentence_blocks(lines)
    if not separator.isspace() or not "".join(tags).isascii() or _has_numeric_features(regular_rows, columns):
        return False
    return has_sentence_blocks(lines)


def _has_numeric_features(rows: list[list[str]], columns: TokenColumns) -> bool:
    """Return whether most rows have a number between the token and the last cell."""
    numeric_row_count = sum(any(map(_NUMBER.fullmatch, row[columns.token_index + 1 : -1])) for row in rows)
    return 2 * numeric_row_count > len(rows)


def has_sentence_blocks(lines: list[str]) -> bool:
    """Return whether blank lines divide `lines` into several blocks, most of which have more than one line."""
    lengths = [len(list(block)) for is_filled, block in groupby(lines, lambda line: bool(line.strip())) if is_filled]
    long_block_count = sum(length >= _MIN_MEAN_SENTENCE_LENGTH for length in lengths)
    return long_block_count >= max(_MIN_SENTENCE_COUNT, len(lengths) / 2)
