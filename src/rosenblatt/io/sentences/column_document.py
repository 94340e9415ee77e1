"""Parse and rewrite a file that has a token on each line, by its `TokenColumns`."""

import functools
import re
import sys
from array import array
from collections.abc import Collection, Sequence
from itertools import chain, pairwise
from typing import Any

from rosenblatt.core.data.sampling import sample_indices
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, truncate_text
from rosenblatt.io.description import FileLayout
from rosenblatt.io.sentences.document import PART_OF_SPEECH_NAMES, TAG_COLUMN_NAMES, SentenceDocument, SentenceText
from rosenblatt.io.sentences.entity_columns import has_entities, is_span_tag, select_unnamed_tag_column
from rosenblatt.io.sentences.token_columns import TOKEN_ID, WHITESPACE, TokenColumns, is_boundary_marker

_CELL = re.compile(r"[^ \t\r]+")
_METADATA_COMMENT = re.compile(r"#\s*\w[\w. -]*=(\s|$)|#(begin|end) document")
_TAG_SAMPLE_SIZE = 5000


def split_cells(line: str, separator: str) -> list[str]:
    """Return the cells of a line. One that lacks `separator` is split at spaces and tabs."""
    if separator != " " and separator in line:
        return line.rstrip(WHITESPACE).split(separator)
    return _CELL.findall(line)


class ColumnDocument(SentenceDocument):
    """A file with a token on each line. A format overrides the methods that split, skip and rewrite a line."""

    def __init__(self, text: SentenceText, format_name: str, columns: TokenColumns) -> None:
        super().__init__(text, FileLayout(format_name, text.encoding, columns.separator, has_header=columns.has_header))
        self.columns = columns
        self.column_types = dict.fromkeys(columns.names, "unused")
        for index in columns.sentence_id_indices:
            self.column_types[columns.names[index]] = "sentence_id"
        self.column_types[columns.names[columns.token_index]] = "token"
        self.tag_columns = self._rank_tag_columns()
        self._header_line_index: int | None = None
        self._token_line_indices = array("q")
        self._sentence_ranges: list[tuple[int, int]] = []
        """Each sentence's start and stop among all the tokens."""

    def _rank_tag_columns(self) -> list[str]:
        """Return the possible tag columns: those with conventional names, and then the rest from right to left."""
        candidates = [name for name, column_type in self.column_types.items() if column_type == "unused"]
        if self.columns.has_token_ids:
            candidates = [name for name in candidates if name != self.columns.names[0]]
        conventional_names = [name for name in TAG_COLUMN_NAMES if name in candidates]
        return list(dict.fromkeys([*conventional_names, *reversed(candidates)]))

    def split_line(self, line: str) -> list[str]:
        """Return the cells of a line that is not blank."""
        cells = split_cells(line, self.columns.separator)
        if line[0] == " " and len(cells) + 1 == len(self.columns.names) and not self.columns.token_index:
            return [" ", *cells]  # The token is a space.
        return cells

    def is_sentence_boundary(self, line: str) -> bool:
        return not line.strip(WHITESPACE) or is_boundary_marker(line)

    def parse_sentences(self) -> None:
        columns = self.columns
        column_count = len(columns.names)
        has_ids = columns.has_token_ids or bool(columns.sentence_id_indices)
        id_tracker = _SentenceIdTracker(columns)
        tokens: list[str] = []
        sentence_offsets = [0]
        for line_index, line in enumerate(self.lines):
            if self.is_sentence_boundary(line):
                sentence_offsets.append(len(tokens))
                continue
            cells = self.split_line(line)
            if line[0] == "#" and self._is_comment(line, cells, starts_sentence=sentence_offsets[-1] == len(tokens)):
                continue
            if len(cells) != column_count:
                raise self._make_column_count_error(line_index, len(cells))
            if columns.has_header and self._is_header_line(line_index):
                sentence_offsets.append(len(tokens))
                continue
            # A range such as 1-2 spans several words, and an empty node such as 8.1 is no word. Neither has a tag.
            if columns.has_token_ids and not cells[0].isdecimal() and TOKEN_ID.fullmatch(cells[0]):
                continue
            if has_ids and id_tracker.starts_sentence(cells):
                sentence_offsets.append(len(tokens))
            tokens.append(sys.intern(cells[columns.token_index].strip(" ") or " "))
            self._token_line_indices.append(line_index)
        sentence_offsets.append(len(tokens))
        self._sentence_ranges = [(start, stop) for start, stop in pairwise(sentence_offsets) if stop > start]
        self.sentences = [tokens[start:stop] for start, stop in self._sentence_ranges]

    def _is_header_line(self, line_index: int) -> bool:
        """Return whether this is the first row, or repeats it as in concatenated files."""
        if self._header_line_index is None:
            self._header_line_index = line_index
        return self.lines[line_index] == self.lines[self._header_line_index]

    def _make_column_count_error(self, line_index: int, cell_count: int) -> InputError:
        line = truncate_text(self.lines[line_index].strip())
        return InputError(
            f"{self.name}, line {line_index + 1}: {line!r} has {format_count(cell_count, 'column')}, "
            f"where most lines have {len(self.columns.names)}."
        )

    def _is_comment(self, line: str, cells: list[str], starts_sentence: bool) -> bool:
        """Return whether a `line` that starts with # is a comment, rather than the token # or a hashtag."""
        if self.columns.has_token_ids or _METADATA_COMMENT.match(line):
            return True
        if cells[0] == "#" and self.columns.token_index:
            return True
        if starts_sentence and line.startswith("## ") and " " in cells[0]:
            return True
        has_lone_hash = line[1:2] in ("", "#", " ")
        if self.columns.separator != " ":
            return has_lone_hash and self.columns.separator not in line
        if not starts_sentence:
            return False
        if len(cells) != len(self.columns.names):
            return True
        if len(cells) == 1:
            return False
        if has_lone_hash and self._has_comment_above_sentences and cells[-1] != "O":
            return True
        return not self._is_possible_tag(cells[-1])

    @functools.cached_property
    def _has_comment_above_sentences(self) -> bool:
        """Whether several sentences start with "# ", and they are the majority."""
        first_lines = [
            line
            for previous_line, line in pairwise(["", *self.lines])
            if self.is_sentence_boundary(previous_line) and not self.is_sentence_boundary(line)
        ]
        comment_count = sum(line.startswith("# ") for line in first_lines)
        return comment_count > max(1, len(first_lines) / 2)

    def _is_possible_tag(self, cell: str) -> bool:
        is_upper_case_word = cell.isupper() and not any(map(str.isdecimal, cell))
        return cell == "#" or is_upper_case_word or is_span_tag(cell) or cell in self._last_cells

    @functools.cached_property
    def _last_cells(self) -> set[str]:
        """The last cells of all the lines that cannot be comments."""
        return {line.rsplit(maxsplit=1)[-1] for line in self.lines if line.strip() and line[0] != "#"}

    def select_default_tag_column(self) -> str | None:
        if len(self.tag_columns) < 2 or not self._token_line_indices:
            return super().select_default_tag_column()
        is_part_of_speech = self.tag_columns[0] in PART_OF_SPEECH_NAMES
        if self.tag_columns[0] in TAG_COLUMN_NAMES and not is_part_of_speech:
            return super().select_default_tag_column()
        token_indices = sample_indices(len(self._token_line_indices), _TAG_SAMPLE_SIZE).tolist()
        rows = [self.split_line(self.lines[self._token_line_indices[index]]) for index in token_indices]
        columns = {
            name: [row[index].strip() for row in rows]
            for index, name in enumerate(self.columns.names)
            if name in self.tag_columns
        }
        if is_part_of_speech and not any(map(has_entities, columns.values())):
            return super().select_default_tag_column()
        return select_unnamed_tag_column(self.name, columns)

    def read_tags(self, column: str) -> list[list[Any]]:
        column_index = self.columns.names.index(column)
        tags = [
            sys.intern(self.split_line(self.lines[line_index])[column_index].strip())
            for line_index in self._token_line_indices
        ]
        if "" in tags:
            line_index = self._token_line_indices[tags.index("")]
            raise InputError(f"{self.name}, line {line_index + 1}: the tag is empty.")
        return [tags[start:stop] for start, stop in self._sentence_ranges]

    def format_with_tags(self, tags: Sequence[Sequence[Any]], column: str | None) -> str:
        lines = self.lines.copy()
        tags_by_line = list(zip(self._token_line_indices, map(str, chain.from_iterable(tags)), strict=True))
        if column:
            column_index = self.columns.names.index(column)
            for line_index, tag in tags_by_line:
                lines[line_index] = self.replace_cell(lines[line_index], column_index, tag)
        else:
            if self._header_line_index is not None:
                new_name = "predicted_tag" if "tag" in self.columns.names else "tag"
                tags_by_line.append((self._header_line_index, new_name))
            for line_index, tag in tags_by_line:
                lines[line_index] = self.append_cell(lines[line_index], tag)
        return "\n".join([*lines, ""])

    def append_cell(self, line: str, value: str) -> str:
        """Return `line` with a further cell, before any trailing whitespace."""
        separator = "\t" if len(self.columns.names) == 1 else self.columns.separator
        stop = len(line.rstrip(WHITESPACE))
        return line[:stop] + separator + value + line[stop:]

    def replace_cell(self, line: str, column_index: int, value: str) -> str:
        """Return `line` with one cell replaced and its whitespace unchanged."""
        separator = self.columns.separator
        if separator != " " and separator in line:
            cells = split_cells(line, separator)
            start = len(separator.join([*cells[:column_index], ""]))
            stop = start + len(cells[column_index])
        else:
            # Counting from the end also suits a line whose token is a space.
            start, stop = list(_CELL.finditer(line))[column_index - len(self.columns.names)].span()
        return line[:start] + value + line[stop:]

    def has_known_tags(self, rows: list[list[str]], known_tags: Collection[Any]) -> bool:
        """Return whether most of the complete `rows` have one of `known_tags` in a possible tag column."""
        tag_set = set(map(str, known_tags))
        complete_rows = [row for row in rows if len(row) == len(self.columns.names)]
        tag_indices = list(map(self.columns.names.index, self.tag_columns))
        return any(
            2 * sum(row[index].strip() in tag_set for row in complete_rows) > len(complete_rows)
            for index in tag_indices
        )


class _SentenceIdTracker:
    """Finds the rows that start a sentence: a sentence id changes, or the token ids restart."""

    def __init__(self, columns: TokenColumns) -> None:
        self._has_token_ids = columns.has_token_ids
        self._first_token_id: str | None = None
        self._sentence_ids = dict.fromkeys(columns.sentence_id_indices, "")

    def starts_sentence(self, cells: list[str]) -> bool:
        """Return the decision for the next row. An empty sentence id continues the sentence."""
        is_start = False
        for index, previous_id in self._sentence_ids.items():
            sentence_id = cells[index].strip()
            if sentence_id and sentence_id != previous_id:
                self._sentence_ids[index] = sentence_id
                is_start = True
        if not self._has_token_ids:
            return is_start
        self._first_token_id = self._first_token_id or cells[0]
        return is_start or cells[0] == self._first_token_id
