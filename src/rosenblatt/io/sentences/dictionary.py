"""Read and validate a user's dictionary of words or labelled phrases."""

import csv
import os
import re
from collections.abc import Mapping
from typing import Any

from rosenblatt.errors import InputError
from rosenblatt.formatting import truncate_text
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sentences.formats.base import SentenceRequest
from rosenblatt.io.sentences.reader import read_sentence_text

type Entries = dict[str, str]
"""The label of each phrase, which is empty if it has none."""

_SEPARATORS = "\t,;|，"
_MAX_TITLE_ROWS = 10
_JIEBA_LINE = re.compile(r"(.+?)(?: +\d+ +[a-z]+|(?<=[\u2e80-\U0003ffff])(?: +\d+)?(?: +[a-z]{1,4})?)")
"""A word with its frequency and its part of speech. After a Chinese word, either is optional."""
_SPACED_LABEL = re.compile(r".*[a-z].* [A-Z]{3,}")
_PHRASE_HEADERS = {"word", "words", "phrase", "text", "term", "name", "entity", "pattern", "词", "词语", "词条", "名称"}
_LABEL_HEADERS = {"label", "tag", "type", "kind", "class", "category", "pos", "词性", "标签", "类型"}
_NON_PHRASE_HEADERS = _LABEL_HEADERS | {"", "id", "freq", "frequency", "count", "词频", "频率", "序号", "编号"}


def load_dictionary(dictionary: Any) -> Entries:
    """Return the entries of a list of words, a mapping from phrase to label, or the path of a file."""
    if isinstance(dictionary, str | os.PathLike):
        return _read_dictionary(os.fspath(dictionary))
    if isinstance(dictionary, bytes) or not hasattr(dictionary, "__iter__") or hasattr(dictionary, "columns"):
        raise InputError(
            f"`dictionary=` must be a list of words, a mapping from phrase to label, or a path; got a "
            f"{type(dictionary).__name__}."
        )
    # A pandas Series is a mapping if its index has the phrases.
    is_mapping = (
        isinstance(dictionary, Mapping) or getattr(getattr(dictionary, "index", None), "inferred_type", "") == "string"
    )
    pairs = dictionary.items() if is_mapping else ((word, "") for word in dictionary)
    entries = {}
    for phrase, label in pairs:
        if not isinstance(phrase, str):
            raise InputError(f"The words of `dictionary=` must be strings; got {truncate_text(repr(phrase))}.")
        if phrase.strip():
            entries[phrase.strip()] = "" if label is None else str(label)
    return entries


def _read_dictionary(path: str) -> Entries:
    """Return the entries of a file with a word, or a phrase and its label, on each line."""
    text = read_sentence_text(path, SentenceRequest(ReadOptions()))
    lines = [line.strip(" \r") for line in text.lines if line.strip(" \r" + _SEPARATORS)]
    if not lines:
        raise InputError(f"The dictionary {text.name} is empty.")
    if lines[0].lstrip().startswith(("{", "[")):
        raise InputError(f"The dictionary {text.name} is JSON. Write a word, or a phrase and its label, on each line.")
    rows = _skip_titles([[cell.strip() for cell in row] for row in _split_lines(lines)])
    if all(len(row) == 1 and _SPACED_LABEL.fullmatch(row[0]) for row in rows):
        raise InputError(
            f"Every line of {text.name} ends in a word in capitals, as {rows[0][0]!r} does. If that is a label, put a "
            "tab or a comma before it. Otherwise end each line with a tab."
        )
    header_count, phrase_index, label_index = _find_columns(rows, may_have_single_header=".csv" in path.lower())
    entries = {}
    for row in rows[header_count:]:
        cells = dict(enumerate(row))
        if phrase := cells.get(phrase_index):
            label = cells.get(label_index, "")
            entries[phrase] = "" if label.isdecimal() else label  # A number is a frequency.
    if not entries:
        raise InputError(f"The dictionary {text.name} has a header, but no entries.")
    return entries


def _skip_titles(rows: list[list[str]]) -> list[list[str]]:
    """Return the rows from the first one that names both a phrase column and another, or else all of them."""
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        names = {cell.lower() for cell in row if cell}
        if names & _PHRASE_HEADERS and names & _NON_PHRASE_HEADERS:
            return rows[index:]
    return rows


def _find_columns(rows: list[list[str]], may_have_single_header: bool) -> tuple[int, int, int]:
    """Return the number of header rows, the index of the phrases' column, and that of the labels' or -1."""
    names = [cell.lower() for cell in rows[0]]
    is_known = [name in _PHRASE_HEADERS | _NON_PHRASE_HEADERS for name in names]
    if len(names) == 1:
        return int(may_have_single_header and is_known[0]), 0, -1
    if all(is_known) or _LABEL_HEADERS.intersection(names[1:]):
        phrase_indices = [index for index, name in enumerate(names) if name not in _NON_PHRASE_HEADERS]
        label_indices = [index for index, name in enumerate(names) if name in _LABEL_HEADERS]
        phrase_indices.sort(key=lambda index: not is_known[index])
        return 1, (phrase_indices or [0])[0], (label_indices or [-1])[0]
    has_row_numbers = all(row[0].isdecimal() for row in rows) and len(rows) > 1
    return 0, int(has_row_numbers), int(has_row_numbers) + 1


def _split_lines(lines: list[str]) -> list[list[str]]:
    """Return the cells of each line, split by a separator that most lines have, by tabs, or else as jieba does."""
    line_counts = {separator: sum(separator in line for line in lines) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=line_counts.__getitem__)
    if separator != "\t" and 2 * line_counts[separator] > len(lines):
        return [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    if line_counts["\t"]:
        return [line.split("\t") for line in lines]
    matches = list(map(_JIEBA_LINE.fullmatch, lines))
    if 2 * sum(map(bool, matches)) <= sum(" " in line for line in lines):
        return [[line] for line in lines]
    return [[match[1] if match else line] for line, match in zip(lines, matches, strict=True)]
