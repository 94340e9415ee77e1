"""Infer the columns of a file that has a token on each line."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rosenblatt.io.sentences.document import TAG_COLUMN_NAMES, TOKEN_COLUMN_NAMES
from rosenblatt.io.sentences.entity_columns import are_span_tags, has_entities, is_span_tag
from rosenblatt.io.sentences.formats.base import MIN_AGREEMENT, SentenceRequest

SAMPLE_LINE_COUNT = 2000
"""The number of lines from which a file's layout is inferred."""
WHITESPACE = " \t\r"
_DOCUMENT_START = "-DOCSTART-"
_SENTENCE_MARKERS = ("<s>", "</s>")
TOKEN_ID = re.compile(r"\d+([-.]\d+)?")

_SENTENCE_ID_NAME = re.compile(r"(sent(ence)?|doc(ument)?|seq(uence)?|utterance)[\W_]*(id|idx|index|no|num(ber)?)?|sid")
_ID_NAME = re.compile(r"(.*[\W_])?id")
_MIN_TOKENS_PER_SENTENCE = 2
_MIN_ROWS_FOR_HEADER_EVIDENCE = 10


@dataclass(frozen=True)
class TokenColumns:
    """The columns of a file that has a token on each line."""

    separator: str
    """A space means any run of spaces and tabs."""
    names: list[str]
    token_index: int
    has_header: bool = False
    has_token_ids: bool = False
    """Whether the first column numbers the tokens."""
    sentence_id_indices: Sequence[int] = ()
    """The columns in which a new value starts a sentence."""


def is_boundary_marker(line: str) -> bool:
    """Return whether `line` marks the start of a document, or the start or end of a sentence."""
    return line.startswith(_DOCUMENT_START) or (line[0] == "<" and line.rstrip() in _SENTENCE_MARKERS)


def sample_token_lines(lines: list[str]) -> list[str]:
    """Return the first lines that are neither blank, nor possible comments, nor document markers."""
    return [
        line
        for line in lines[:SAMPLE_LINE_COUNT]
        if line.strip(WHITESPACE) and line[0] != "#" and not is_boundary_marker(line)
    ]


def list_positional_names(column_count: int) -> list[str]:
    return [str(index + 1) for index in range(column_count)]


def find_modal_length(rows: list[list[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def infer_token_columns(rows: list[list[str]], separator: str, request: SentenceRequest) -> TokenColumns:
    """Return the columns of the sampled `rows`, which must not be empty."""
    column_count = find_modal_length(rows)
    first_row = [cell.strip().lower() for cell in rows[0]]
    has_header = request.read_options.header
    if has_header is None:
        has_header = is_header(first_row) or _has_training_header(first_row, request) or _has_name_above_tags(rows)

    names = list_positional_names(column_count)
    if has_header and len(first_row) == column_count:
        names = _make_names_distinct(first_row)
    token_rows = [row for row in rows[int(has_header) :] if len(row) == column_count]
    columns = [[row[index].strip() for row in token_rows] for index in range(column_count)]

    named_token_index = _find_named_token_column(names, request)
    sentence_id_indices = _find_sentence_id_columns(names, columns, named_token_index)
    has_token_ids = column_count > 2 and 0 not in sentence_id_indices and _are_token_ids(columns[0])
    token_index = named_token_index
    if token_index is None:
        token_index = _find_token_column(columns, sentence_id_indices)
    return TokenColumns(separator, names, token_index, has_header, has_token_ids, sentence_id_indices)


def is_header(row: list[str]) -> bool:
    """Return whether the lower-case `row` names a token column, and a tag column or a sentence id."""
    names = set(row)
    has_token_name = not names.isdisjoint(TOKEN_COLUMN_NAMES)
    if any(map(_SENTENCE_ID_NAME.fullmatch, names)):
        return has_token_name or ("text" in names and not names.isdisjoint(TAG_COLUMN_NAMES))
    return has_token_name and not names.isdisjoint(TAG_COLUMN_NAMES)


def _has_name_above_tags(rows: list[list[str]]) -> bool:
    """Return whether the last column has entity tags in every row but the first."""
    name, *cells = [row[-1].strip() for row in rows]
    if len(cells) < _MIN_ROWS_FOR_HEADER_EVIDENCE or is_span_tag(name) or not name[:1].isalpha():
        return False
    return all(map(is_span_tag, set(cells))) and has_entities(cells)


def _has_training_header(row: list[str], request: SentenceRequest) -> bool:
    """Return whether the training file had a header, and `row` has the name of its token column and no new name."""
    expected = request.expected
    if not expected or not expected.layout or not expected.layout.has_header:
        return False
    return set(expected.select_columns("token")) <= set(row) <= expected.column_types.keys() and len(row) > 1


def _make_names_distinct(header: list[str]) -> list[str]:
    """Return `header` with each empty or repeated name replaced by its position."""
    return [name if name and name not in header[:index] else str(index + 1) for index, name in enumerate(header)]


def _find_named_token_column(names: list[str], request: SentenceRequest) -> int | None:
    """Return the column with the name of the training file's token column, or with a conventional name."""
    training_names = request.expected.select_columns("token") if request.expected else []
    candidates = [name for name in [*training_names, *TOKEN_COLUMN_NAMES, "text"] if not name.isdecimal()]
    return next((names.index(name) for name in candidates if name in names), None)


def _find_sentence_id_columns(names: list[str], columns: list[list[str]], token_index: int | None) -> list[int]:
    """Return the columns that are named like a sentence id, or whose values form runs as those of ids do."""
    if token_index is None:
        leading_indices = range(len(columns) - 2)
        return list(itertools.takewhile(lambda index: _are_sentence_ids(columns[index]), leading_indices))
    return [
        index
        for index, name in enumerate(names)
        if _is_sentence_id_column(name, columns[index], precedes_tokens=index < token_index)
    ]


def _is_sentence_id_column(name: str, cells: list[str], precedes_tokens: bool) -> bool:
    if _SENTENCE_ID_NAME.fullmatch(name):
        return True
    has_id_name = _ID_NAME.fullmatch(name) is not None
    if has_id_name and precedes_tokens:
        # The ids may restart in each document.
        run_count = len(list(itertools.groupby(filter(None, cells))))
        return 0 < _MIN_TOKENS_PER_SENTENCE * run_count <= len(cells)
    return (has_id_name or precedes_tokens) and _are_sentence_ids(cells)


def _are_sentence_ids(cells: list[str]) -> bool:
    """Return whether each value fills one run of rows. An empty cell continues the run."""
    run_values = [value for value, _ in itertools.groupby(filter(None, cells))]
    if not run_values or len(set(run_values)) < len(run_values):
        return False
    if len(run_values) == 1 and not any(map(str.isdecimal, run_values[0])):
        return False
    return len(cells) >= _MIN_TOKENS_PER_SENTENCE * len(run_values)


def _are_token_ids(cells: list[str]) -> bool:
    id_count = sum(bool(TOKEN_ID.fullmatch(cell)) for cell in cells)
    return id_count > MIN_AGREEMENT * len(cells)


def _find_token_column(columns: list[list[str]], sentence_id_indices: list[int]) -> int:
    """Return the index of the first column that has neither ids nor tags."""
    if len(columns) == 2:
        starts_with_tags = are_span_tags(columns[0]) and not are_span_tags(columns[1])
        return int(starts_with_tags)
    index = len(sentence_id_indices)
    if has_entities(columns[index]):
        later_indices = range(index + 1, len(columns))
        return next((later for later in later_indices if not _are_token_ids(columns[later])), index)
    if index < len(columns) - 2 and _are_token_ids(columns[index]):
        return index + 1
    return index
