"""A sentence on each line, in which each word carries its tags: the/DET, 我们_PN or Oslo|NNP|I-LOC."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from rosenblatt.errors import InputError
from rosenblatt.formatting import truncate_text
from rosenblatt.io.description import FileLayout
from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.sentences.document import SentenceDocument, SentenceText
from rosenblatt.io.sentences.formats.base import MIN_AGREEMENT, SentenceFormat, SentenceRequest
from rosenblatt.io.sentences.formats.columns import has_sentence_blocks
from rosenblatt.io.sentences.line_ids import has_line_ids, is_markup_line
from rosenblatt.io.sentences.token_columns import SAMPLE_LINE_COUNT, list_positional_names

_SEPARATORS = "/_|\\#"
_WORD = re.compile(r"\S+")
_TAG = re.compile(r"[^\W\d][\w$*+:\-\]]*|[^\w\s]{1,2}|-[A-Z]+-")
_NAME_END = re.compile(r"(?<=[A-Za-z\d])\]/?[a-z]+$")
"""The People's Daily corpus puts brackets around a name of several words: [中央/n 电台/n]nt."""
_MIN_MEAN_SENTENCE_LENGTH = 2
_MIN_TOKENS_PER_TAG_PREFIX = 3


class WordTagFormat(SentenceFormat):
    """If every line has a single word, blank lines separate the sentences."""

    name = "word_tags"
    display_name = "words with attached tags"

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        return _detect_separator(_sample_words(prefix.get_lines())) is not None

    def accepts_separator(self, separator: str) -> bool:
        return separator in tuple(_SEPARATORS)

    def excludes_table(self, prefix: FilePrefix) -> bool:
        lines = [line for line in prefix.get_lines() if line.strip()]
        if any("\t" in line for line in lines):
            return False
        has_sentence_lines = len(_sample_words(lines)) > _MIN_MEAN_SENTENCE_LENGTH * len(lines)
        return has_sentence_lines or has_sentence_blocks(prefix.get_lines())

    def open_document(self, text: SentenceText, request: SentenceRequest) -> SentenceDocument:
        words = _sample_words(text.lines)
        separator = request.user_separator or _detect_separator(words) or "/"
        # A word may itself contain the separator, so the number of tags is that which nearly all words reach.
        separator_counts = sorted(word.count(separator) for word in words)
        tag_count = max(1, separator_counts[int((1 - MIN_AGREEMENT) * len(words))])
        return _WordTagDocument(text, FileLayout(self.name, text.encoding, separator), tag_count)


def _is_sentence_line(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("# ") and not is_markup_line(line)


def _sample_words(lines: list[str]) -> list[str]:
    sentence_lines = list(filter(_is_sentence_line, lines[:SAMPLE_LINE_COUNT]))
    first_index = int(has_line_ids(sentence_lines))
    return [word for line in sentence_lines for word in line.split()[first_index:]]


def _detect_separator(words: list[str]) -> str | None:
    """Return the character that joins nearly all `words` to a tag, or None."""
    for separator in _SEPARATORS:
        parts = [word.rpartition(separator) for word in words if separator in word]
        tagged_count = sum(bool(token and _TAG.fullmatch(tag)) for token, _, tag in parts)
        if words and tagged_count >= MIN_AGREEMENT * len(words):
            return separator
    return None


def _find_tag_prefixes(words: list[str]) -> set[str]:
    """Return the first parts of tags that contain an underscore, such as B in Mira_B_PER.

    Unlike the last part of a token such as NEW_YORK, each follows several distinct tokens. B implies the other
    letters of span tags.
    """
    split_words = [word.rsplit("_", 2) for word in words]
    pairs = {(parts[0], parts[1]) for parts in split_words if len(parts) == 3 and parts[1].isupper()}
    token_counts = Counter(prefix for _, prefix in pairs)
    prefixes = {prefix for prefix, count in token_counts.items() if count >= _MIN_TOKENS_PER_TAG_PREFIX}
    if "B" in prefixes:
        prefixes.update("IMELSU")
    return prefixes


class _WordTagDocument(SentenceDocument):
    def __init__(self, text: SentenceText, layout: FileLayout, tag_count: int) -> None:
        super().__init__(text, layout)
        self._separator = layout.separator or "/"
        self._tag_count = tag_count
        self._tag_prefixes: set[str] = set()
        if self._separator == "_" and tag_count == 1:
            self._tag_prefixes = _find_tag_prefixes(_sample_words(self.lines))
        token_name, *tag_names = list_positional_names(1 + tag_count)
        self.column_types = {token_name: "token"} | dict.fromkeys(tag_names, "unused")
        self.tag_columns = tag_names[::-1]
        self._sentence_line_indices = [index for index, line in enumerate(self.lines) if _is_sentence_line(line)]
        self._first_word_index = int(has_line_ids([self.lines[index] for index in self._sentence_line_indices]))
        self._cells: list[list[list[str]]] = []
        """The token and the tags of each word of each sentence."""

    def is_prose(self, known_tags: Collection[Any], by_character: bool) -> bool:
        tag_set = set(map(str, known_tags))
        words = _sample_words(self.lines)
        return 2 * sum(not tag_set.isdisjoint(word.split(self._separator)[1:]) for word in words) <= len(words)

    def parse_sentences(self) -> None:
        self._cells = [self._parse_line(index) for index in self._sentence_line_indices]
        if all(len(words) == 1 for words in self._cells):
            # In a block of adjacent lines, the line index exceeds the word index by a constant.
            gaps = [line_index - index for index, line_index in enumerate(self._sentence_line_indices)]
            blocks = itertools.groupby(zip(gaps, self._cells, strict=True), key=lambda pair: pair[0])
            self._cells = [[words[0] for _, words in block] for _, block in blocks]
        self.sentences = [[cells[0] for cells in sentence] for sentence in self._cells]

    def _parse_line(self, line_index: int) -> list[list[str]]:
        line = self.lines[line_index]
        words = line.split()[self._first_word_index :]
        if "]" in line:
            words = _remove_name_brackets(words)
        rows = [word.rsplit(self._separator, self._tag_count) for word in words]
        if self._tag_prefixes:
            rows = list(map(self._move_prefix_to_tag, rows))
        for word, cells in zip(words, rows, strict=True):
            if len(cells) <= self._tag_count or not all(cells):
                raise InputError(
                    f"{self.name}, line {line_index + 1}: {truncate_text(word)!r} is not a word with a tag after "
                    f"{self._separator!r}, unlike the rest."
                )
        return rows

    def _move_prefix_to_tag(self, cells: list[str]) -> list[str]:
        token, _, prefix = cells[0].rpartition("_")
        if token and prefix in self._tag_prefixes:
            return [token, f"{prefix}_{cells[1]}"]
        return cells

    def read_tags(self, column: str) -> list[list[Any]]:
        column_index = int(column) - 1
        return [[cells[column_index] for cells in sentence] for sentence in self._cells]

    def format_with_tags(self, tags: Sequence[Sequence[Any]], column: str | None) -> str:
        new_words = []
        for cells, tag in zip(itertools.chain(*self._cells), itertools.chain(*tags), strict=True):
            new_cells = cells.copy()
            if column:
                new_cells[int(column) - 1] = str(tag)
            else:
                new_cells.append(str(tag))
            new_words.append(self._separator.join(new_cells))

        remaining_words = iter(new_words)
        lines = self.lines.copy()
        for index in self._sentence_line_indices:
            line = lines[index]
            start = next(_WORD.finditer(line)).end() if self._first_word_index else 0
            lines[index] = line[:start] + _WORD.sub(lambda _: next(remaining_words), line[start:])
        return "\n".join([*lines, ""])


def _remove_name_brackets(words: list[str]) -> list[str]:
    if not any(map(_NAME_END.search, words)):
        return words
    return [_NAME_END.sub("", re.sub(r"^\[(?=\w)", "", word)) for word in words]
