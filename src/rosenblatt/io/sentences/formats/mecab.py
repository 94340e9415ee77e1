"""The output of MeCab: a token and its features on each line, and EOS or a blank line after each sentence.

A word that the dictionary lacks has fewer features. A corpus may add a tag after the last one.
"""

import re

from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.sentences.column_document import ColumnDocument, split_cells
from rosenblatt.io.sentences.document import SentenceText
from rosenblatt.io.sentences.entity_columns import are_span_tags
from rosenblatt.io.sentences.formats.base import MIN_AGREEMENT, SentenceFormat, SentenceRequest
from rosenblatt.io.sentences.token_columns import (
    WHITESPACE,
    TokenColumns,
    list_positional_names,
    sample_token_lines,
)

_END_OF_SENTENCE = "EOS"
_EMPTY_FEATURE = "*"
_JAPANESE_PART_OF_SPEECH = re.compile("詞|記号|接尾辞")
_MIN_FEATURE_COUNT = 3


class MecabFormat(SentenceFormat):
    """Its features are separated by commas, tabs or spaces."""

    name = "mecab"
    display_name = "MeCab output"

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        """Return whether nearly all rows have several features, and there are EOS lines or empty features."""
        lines = prefix.get_lines()
        if not any(_EMPTY_FEATURE in line or line.startswith(_END_OF_SENTENCE) for line in lines):
            return False
        rows = _split_sample(lines)
        feature_rows = [row for row in rows if len(row) > _MIN_FEATURE_COUNT]
        if not rows or len(feature_rows) < MIN_AGREEMENT * len(rows):
            return False
        if any(line.rstrip() == _END_OF_SENTENCE for line in lines):
            return True
        has_empty_features = 2 * sum(_EMPTY_FEATURE in row for row in rows) > len(rows)
        return has_empty_features and _find_japanese_part_of_speech(rows) is not None

    def open_document(self, text: SentenceText, request: SentenceRequest) -> ColumnDocument:
        rows = _split_sample(text.lines)
        has_entity_tags = are_span_tags(row[-1] for row in rows)
        feature_count = max(map(len, rows)) - 1 - has_entity_tags
        names = list_positional_names(1 + feature_count)
        names[_find_japanese_part_of_speech(rows) or 1] = "pos"
        if has_entity_tags:
            names.append("ner")
        return _MecabDocument(text, self.name, TokenColumns("\t", names, token_index=0))


def _split_sample(lines: list[str]) -> list[list[str]]:
    return [_split_features(line) for line in sample_token_lines(lines) if line.rstrip() != _END_OF_SENTENCE]


def _split_features(line: str) -> list[str]:
    """Return the token, its features and any tag. Only the cell after the token can be a list with commas."""
    token, *cells = split_cells(line, "\t")
    if not cells or cells[0].count(",") < _MIN_FEATURE_COUNT - 1:
        return [token, *cells]
    return [token, *cells[0].split(","), *cells[1:]]


def _find_japanese_part_of_speech(rows: list[list[str]]) -> int | None:
    """Return the index of the first feature that is a Japanese part of speech in most rows, or None."""
    for index in range(1, max(map(len, rows))):
        match_count = sum(bool(_JAPANESE_PART_OF_SPEECH.search(row[index])) for row in rows if index < len(row))
        if 2 * match_count > len(rows):
            return index
    return None


class _MecabDocument(ColumnDocument):
    def is_sentence_boundary(self, line: str) -> bool:
        return line.rstrip(WHITESPACE) in ("", _END_OF_SENTENCE)

    def split_line(self, line: str) -> list[str]:
        """Return the cells, with the features padded or cut to the number of columns."""
        cells = _split_features(line)
        if len(cells) <= _MIN_FEATURE_COUNT:
            return cells
        tags = [cells.pop()] if "ner" in self.columns.names else []
        stop = len(self.columns.names) - len(tags)
        return (cells + [_EMPTY_FEATURE] * stop)[:stop] + tags

    def replace_cell(self, line: str, column_index: int, value: str) -> str:
        content = line.rstrip(WHITESPACE)
        cells = _split_features(content)
        if self.columns.names[column_index] == "ner":
            column_index = len(cells) - 1
        if column_index >= len(cells):
            return line
        stop = 0
        for cell in cells[: column_index + 1]:
            stop = content.index(cell, stop) + len(cell)
        return line[: stop - len(cells[column_index])] + value + line[stop:]
