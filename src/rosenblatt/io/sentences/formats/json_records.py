"""Sentences as JSON records, each with a list of tokens and lists of tags: one on each line, or all in an array."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from rosenblatt.core.sequence.spans import build_tag_sequences, find_spans
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_list
from rosenblatt.io.description import FileLayout
from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.sentences.character_spans import align_spans
from rosenblatt.io.sentences.document import (
    PREDICTED_TAGS_KEY,
    TAG_COLUMN_NAMES,
    TOKEN_COLUMN_NAMES,
    SentenceDocument,
    SentenceText,
)
from rosenblatt.io.sentences.entity_columns import is_span_tag
from rosenblatt.io.sentences.formats.base import SentenceFormat, SentenceRequest
from rosenblatt.io.sentences.formats.span_records import has_character_spans, read_span_records
from rosenblatt.io.sentences.json_editing import set_json_value
from rosenblatt.io.sentences.tokenizer import Tokenizer

type _Record = dict[str, Any]

_JSON_START = rb'\s*((\[\s*)*\{\s*"[^\n]*"\s*:|(\[\s*){2,}"|\[\s*"[^\n]*",\s*\{)'
_TOKEN_LIST = re.compile(rb'(?i)"(%s)"\s*:\s*\[|\A\s*(\[\s*){2,}[\["{]' % "|".join(TOKEN_COLUMN_NAMES).encode())
_CHARACTER_SPANS = re.compile(
    rb'\[\s*(\[\s*\d+\s*,\s*\d+\s*,\s*"|\{[^{}]*"(start|start_offset)"\s*:\s*\d)|"value"\s*:\s*\{\s*"(start|end)"'
)
_MAX_SEARCHED_BYTES = 2**16
_SPANS_KEY = "spans"
_TOKEN_KEYS = (*TOKEN_COLUMN_NAMES, "sentence", "text")


class _JsonFormat(SentenceFormat):
    prefix_pattern = _JSON_START

    def accepts_separator(self, separator: str) -> bool:
        return True

    def excludes_table(self, prefix: FilePrefix) -> bool:
        content = prefix.content[:_MAX_SEARCHED_BYTES]
        return bool(_TOKEN_LIST.search(content) or _CHARACTER_SPANS.search(content))


class JsonLinesFormat(_JsonFormat):
    """A record on each line."""

    name = "json_lines"
    display_name = "JSON lines"

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        """Return whether the first line is a whole value: a record with tokens, or one that other lines follow."""
        if not super().matches_prefix(prefix):
            return False
        first_line, _, other_lines = prefix.content.strip().partition(b"\n")
        try:
            value = json.loads(first_line)
        except ValueError, RecursionError:
            return False
        has_tokens = isinstance(value, dict) and _find_token_key(value) is not None
        return bool(other_lines) or has_tokens or has_character_spans([value])

    def open_document(self, text: SentenceText, request: SentenceRequest) -> SentenceDocument:
        return _JsonLinesDocument(text, FileLayout(self.name, text.encoding, has_header=True), request.tokenizer)


class JsonArrayFormat(_JsonFormat):
    """One array of records, which may be the only array in an object."""

    name = "json_array"
    display_name = "a JSON array"

    def open_document(self, text: SentenceText, request: SentenceRequest) -> SentenceDocument:
        return _JsonArrayDocument(text, FileLayout(self.name, text.encoding, has_header=True), request.tokenizer)


def _find_token_key(record: _Record) -> str | None:
    keys_by_name = {key.lower(): key for key, value in record.items() if type(value) is list}
    return next((keys_by_name[name] for name in _TOKEN_KEYS if name in keys_by_name), None)


def _has_string_tokens(value: Any) -> bool:
    """Return whether a record lists its tokens as strings. Prodigy's are objects, which only locate its spans."""
    token_key = _find_token_key(value) if isinstance(value, dict) else None
    return token_key is not None and not any(isinstance(token, dict) for token in value[token_key])


def _parse_json(text: str, file_name: str, first_line_number: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line_number = first_line_number + error.lineno - 1
        raise InputError(f"{file_name}, line {line_number}: this is not valid JSON ({error.msg}).") from None
    except ValueError, RecursionError:
        raise InputError(f"{file_name}, line {first_line_number}: the JSON is nested too deeply.") from None


def _are_parallel_lists(sentences: Collection[Any]) -> bool:
    """Return whether each sentence is [tokens, tags]. If it were two tokens, their cell counts would not vary."""
    if not all(isinstance(value, list) and list(map(type, value)) == [list, list] for value in sentences):
        return False
    return len({len(tokens) for tokens, _ in sentences}) > 1


def _convert_to_record(sentence: Any, location: str) -> _Record:
    """Return a record unchanged, or convert a list that has an object or a list of cells for each token."""
    if isinstance(sentence, dict):
        return sentence
    item_types = set(map(type, sentence)) if isinstance(sentence, list) else set()
    if item_types == {dict}:
        return {key: [token.get(key) for token in sentence] for key in sentence[0]}
    if item_types == {list} and all(len(cells) > 1 for cells in sentence):
        return {"tokens": [cells[0] for cells in sentence], "tags": [cells[-1] for cells in sentence]}
    raise InputError(f"{location}: a sentence must be an object with lists, or a list of [token, tag] pairs.")


class _RecordDocument(SentenceDocument):
    """Its columns are the keys that hold lists in the first record."""

    _records: dict[str, _Record]
    """By their location, for messages."""

    def __init__(self, text: SentenceText, layout: FileLayout, tokenizer: Tokenizer | None) -> None:
        super().__init__(text, layout)
        self._tokenizer = tokenizer

    def _read_span_records(self, values: dict[str, Any]) -> None:
        records = read_span_records(values)
        texts = [record.text for record in records]
        self.aligned_spans = align_spans(texts, [record.spans for record in records], self._tokenizer)
        self.sentences = self.aligned_spans.sentences
        self.tag_columns = [_SPANS_KEY]
        self.column_types = {"text": "token", _SPANS_KEY: "unused"}

    def _read_records(self, sentences: dict[str, Any]) -> None:
        """Fill `sentences` and the columns from the JSON value of each sentence, by its location."""
        values = list(sentences.values())
        if values and not _has_string_tokens(values[0]) and has_character_spans(values):
            self._read_span_records(sentences)
            return
        if _are_parallel_lists(sentences.values()):
            sentences = {location: {"tokens": tokens, "tags": tags} for location, (tokens, tags) in sentences.items()}
        self._records = {location: _convert_to_record(value, location) for location, value in sentences.items()}
        first_record = next(iter(self._records.values()), {})
        token_key = _find_token_key(first_record)
        if token_key is None:
            raise InputError(
                f"{self.name} has no list of tokens. Its key must be one of: {format_list(_TOKEN_KEYS)}. "
                "To train on raw text, give it spans with character offsets. To tag it, name its key with `text=`."
            )
        self.sentences = [self._get_list(location, token_key) for location in self._records]
        keys_by_name = {key.lower(): key for key, value in first_record.items() if type(value) is list}
        conventional_keys = [keys_by_name[name] for name in TAG_COLUMN_NAMES if name in keys_by_name]
        ranked_keys = dict.fromkeys([*conventional_keys, *keys_by_name.values()])
        self.tag_columns = [key for key in ranked_keys if key != token_key]
        self.column_types = dict.fromkeys(first_record, "unused") | {token_key: "token"}

    def _get_list(self, location: str, key: str) -> list[Any]:
        value = self._records[location].get(key)
        if type(value) is not list:
            raise InputError(f"{location}: there is no list called {key!r}.")
        return value

    def read_tags(self, column: str) -> list[list[Any]]:
        if self.aligned_spans:
            return self.aligned_spans.tags
        tag_lists = [self._get_list(location, column) for location in self._records]
        for location, tokens, tags in zip(self._records, self.sentences, tag_lists, strict=True):
            if len(tokens) != len(tags):
                counts = f"{format_count(len(tokens), 'token')} and {format_count(len(tags), 'tag')}"
                raise InputError(f"{location} has {counts}.")
            if not set(map(type, tags)) <= {str, int}:
                raise InputError(f"{location}: each tag must be a string or an integer.")
        return tag_lists

    def _build_changes(self, tags: Sequence[Sequence[Any]], column: str | None) -> list[_Record]:
        """Return the new values of each record: its tags, and its spans if it has some that the tags would outdate."""
        has_span_tags = all(is_span_tag(str(tag)) for tag in set().union(*tags))
        changes = []
        for record, tokens, sentence_tags in zip(self._records.values(), self.sentences, tags, strict=True):
            key = column or (PREDICTED_TAGS_KEY if "tags" in record else "tags")
            change: _Record = {key: sentence_tags}
            if key in record and key != PREDICTED_TAGS_KEY and _SPANS_KEY in record:
                change[_SPANS_KEY] = _build_spans(record.get("text"), tokens, list(sentence_tags), has_span_tags)
            changes.append(change)
        return changes


class _JsonLinesDocument(_RecordDocument):
    def parse_sentences(self) -> None:
        self._line_indices = [index for index, line in enumerate(self.lines) if line.strip()]
        sentences = {
            f"{self.name}, line {index + 1}": _parse_json(self.lines[index], self.name, index + 1)
            for index in self._line_indices
        }
        self._read_records(sentences)

    def format_with_tags(self, tags: Sequence[Sequence[Any]], column: str | None) -> str:
        lines = self.lines.copy()
        changes = self._build_changes(tags, column)
        for index, record, change in zip(self._line_indices, self._records.values(), changes, strict=True):
            if lines[index].lstrip().startswith("["):
                lines[index] = json.dumps(record, ensure_ascii=False)
            for key, value in change.items():
                lines[index] = set_json_value(lines[index], key, value, has_key=key in record)
        return "\n".join([*lines, ""])


class _JsonArrayDocument(_RecordDocument):
    def parse_sentences(self) -> None:
        self._root = _parse_json("\n".join(self.lines), self.name, 1)
        self._array = self._root
        if isinstance(self._root, dict):
            arrays = [value for value in self._root.values() if isinstance(value, list)]
            is_wrapper = len(arrays) == 1 and _find_token_key(self._root) is None
            self._array = arrays[0] if is_wrapper else [self._root]
        self._read_records({f"{self.name}, sentence {index + 1}": value for index, value in enumerate(self._array)})

    def format_with_tags(self, tags: Sequence[Sequence[Any]], column: str | None) -> str:
        for record, change in zip(self._records.values(), self._build_changes(tags, column), strict=True):
            record.update(change)
        self._array[:] = self._records.values()
        indent = 2 if len(self.lines) > 1 else None
        return json.dumps(self._root, ensure_ascii=False, indent=indent) + "\n"


def _build_spans(text: object, tokens: list[Any], tags: list[Any], has_span_tags: bool) -> list[_Record]:
    """Return the spans of `tags`. They have character offsets if `text` contains the tokens in order."""
    token_spans: Any = [(index, index + 1, tag) for index, tag in enumerate(tags)]
    if has_span_tags and tags:
        token_spans = zip(*find_spans(build_tag_sequences(tags, np.array([0, len(tags)]))), strict=True)
    words = list(map(str, tokens))
    starts = _locate_tokens(text, words) if isinstance(text, str) else None
    spans = []
    for first_index, stop_index, label in token_spans:
        if starts is None:
            spans.append({"label": label, "text": " ".join(words[first_index:stop_index])})
            continue
        start = starts[first_index]
        end = starts[stop_index - 1] + len(words[stop_index - 1])
        spans.append({"start": start, "end": end, "label": label, "text": str(text)[start:end]})
    return spans


def _locate_tokens(text: str, tokens: list[str]) -> list[int] | None:
    """Return the offset of each token in `text`, or None if one does not occur after the previous one."""
    starts = []
    stop = 0
    for token in tokens:
        start = text.find(token, stop)
        if start < 0:
            return None
        starts.append(start)
        stop = start + len(token)
    return starts
