"""CoNLL-U, the format of Universal Dependencies, and the shorter rows of Universal NER."""

import functools
from collections import Counter
from collections.abc import Collection
from typing import Any

from rosenblatt.errors import InputError
from rosenblatt.io.formats.base import FilePrefix
from rosenblatt.io.sentences.column_document import ColumnDocument, split_cells
from rosenblatt.io.sentences.document import EMPTY_TAG, SentenceText
from rosenblatt.io.sentences.entity_columns import are_span_tags, is_span_tag
from rosenblatt.io.sentences.formats.base import MIN_AGREEMENT, SentenceFormat, SentenceRequest
from rosenblatt.io.sentences.token_columns import TOKEN_ID, TokenColumns, sample_token_lines

_CONLLU_NAMES = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_UNIVERSAL_NER_NAMES = ["id", "form", "ner", "original_ner", "annotator"]
_REQUIRED_FIELDS = ("lemma", "upos", "xpos", "head", "deprel")
"""In these fields, _ means that the value is unknown. In the others, it means that there is none."""
_MISC_INDEX = _CONLLU_NAMES.index("misc")
_UNNAMED_ATTRIBUTE = ""


class ConlluFormat(SentenceFormat):
    """Ten columns, of which the first numbers the tokens."""

    name = "conllu"
    display_name = "CoNLL-U"

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        return bool(_get_numbered_rows(prefix, len(_CONLLU_NAMES)))

    def accepts_separator(self, separator: str) -> bool:
        return separator.isspace()

    def excludes_table(self, prefix: FilePrefix) -> bool:
        return any(EMPTY_TAG in row for row in _get_numbered_rows(prefix, len(_CONLLU_NAMES)))

    def open_document(self, text: SentenceText, request: SentenceRequest) -> ColumnDocument:
        return _ConlluDocument(text, self.name, _build_columns(text, _CONLLU_NAMES))


class UniversalNerFormat(SentenceFormat):
    """Five columns: the token's number, the token, its tag, its tag in the source corpus, and its annotator."""

    name = "universal_ner"
    display_name = "Universal NER"

    def matches_prefix(self, prefix: FilePrefix) -> bool:
        rows = _get_numbered_rows(prefix, len(_UNIVERSAL_NER_NAMES))
        if not rows:
            return False
        _, _, tags, original_tags, annotators = zip(*rows, strict=True)
        has_original_tags = are_span_tags(tag for tag in original_tags if tag not in ("-", EMPTY_TAG))
        return are_span_tags(tags) and has_original_tags and not are_span_tags(annotators)

    def open_document(self, text: SentenceText, request: SentenceRequest) -> ColumnDocument:
        return ColumnDocument(text, self.name, _build_columns(text, _UNIVERSAL_NER_NAMES))


def _get_numbered_rows(prefix: FilePrefix, column_count: int) -> list[list[str]]:
    """Return the rows with a token id and `column_count` cells, or nothing unless nearly all rows are such."""
    lines = sample_token_lines(prefix.get_lines())
    numbered_rows = [split_cells(line, "\t") for line in lines if line[0].isdecimal()]
    rows = [row for row in numbered_rows if len(row) == column_count and TOKEN_ID.fullmatch(row[0])]
    has_header = bool(lines) and not lines[0][0].isdecimal()
    if has_header or len(rows) < MIN_AGREEMENT * len(lines):
        return []
    return rows


def _build_columns(text: SentenceText, names: list[str]) -> TokenColumns:
    has_tabs = any("\t" in line for line in sample_token_lines(text.lines))
    return TokenColumns("\t" if has_tabs else " ", names, token_index=1, has_token_ids=True)


class _ConlluDocument(ColumnDocument):
    """In MISC, the tag is one of several attributes, such as NE=B-LOC or a bare B-LOC in NE=B-LOC|SpaceAfter=No."""

    def select_tag_column(
        self, requested_name: str | None, training_name: str | None = None, known_tags: Collection[Any] = ()
    ) -> str | None:
        """Return the column as the base class does, but raise if none suits `known_tags`."""
        column = super().select_tag_column(requested_name, training_name, known_tags)
        if not known_tags or requested_name or column == training_name:
            return column
        if column and self._compute_tag_fraction(column, set(known_tags)) > 0:
            return column
        # Of the empty columns, only upos is filled by default, and never with span tags.
        has_span_tags = any(tag != "O" and is_span_tag(str(tag)) for tag in known_tags)
        if column != "upos" or has_span_tags:
            raise InputError(f"{self.name} has no column for tags such as the model's. Name one, as in `tags='misc'`.")
        return column

    def read_tags(self, column: str) -> list[list[Any]]:
        cells = super().read_tags(column)
        if column in _REQUIRED_FIELDS:
            return [[None if cell == EMPTY_TAG else cell for cell in sentence] for sentence in cells]
        if column == "misc" and self._tag_attribute is not None:
            return [[_parse_attributes(cell).get(self._tag_attribute, "O") for cell in sentence] for sentence in cells]
        return cells

    @functools.cached_property
    def _tag_attribute(self) -> str | None:
        """The name of the attribute of MISC that is unnamed or most often holds a span tag, or None."""
        cell_counts = Counter(cell for sentence in super().read_tags("misc") for cell in sentence)
        name_counts = Counter[str]()
        for cell, count in cell_counts.items():
            for name, value in _parse_attributes(cell).items():
                if name == _UNNAMED_ATTRIBUTE or is_span_tag(value):
                    name_counts[name] += count
        return max(name_counts, key=name_counts.__getitem__, default=None)

    def replace_cell(self, line: str, column_index: int, value: str) -> str:
        if column_index == _MISC_INDEX:
            attributes = _parse_attributes(self.split_line(line)[column_index].strip())
            if "=" in value or value == EMPTY_TAG:
                attributes |= _parse_attributes(value)
            else:
                attributes[self._tag_attribute or _UNNAMED_ATTRIBUTE] = value
            value = "|".join(f"{name}={item}" if name else item for name, item in attributes.items()) or EMPTY_TAG
        return super().replace_cell(line, column_index, value)


def _parse_attributes(cell: str) -> dict[str, str]:
    """Return the attributes of a MISC cell by name. An item without a name is `_UNNAMED_ATTRIBUTE`."""
    if cell == EMPTY_TAG:
        return {}
    attributes = {}
    for item in cell.split("|"):
        name, equals_sign, value = item.partition("=")
        if equals_sign:
            attributes[name] = value
        else:
            attributes[_UNNAMED_ATTRIBUTE] = item
    return attributes
