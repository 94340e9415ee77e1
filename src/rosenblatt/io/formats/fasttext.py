"""Read fastText's labelled lines, in which each word that starts with `__label__` is a label."""

import re
from functools import partial

import polars as pl

from rosenblatt.io.formats.base import FilePrefix, TableRequest
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.tables.cells import cast_to_string
from rosenblatt.io.tables.table import Table, make_table_from_frames

_LABEL_PREFIX = "__label__"
_WORD_LABEL_PATTERN = rf"(?:^|\s){_LABEL_PREFIX}\S*"
_MIN_LINES_PER_LABEL = 4


def read_fasttext(source: InputFile, request: TableRequest) -> Table:
    """Return a table with the columns "text" and "label"."""
    layout = request.expected_layout
    if layout and layout.format == source.format:
        separator = layout.separator or " "
    else:
        separator = _infer_label_separator(FilePrefix(source.name, source.peek_first_block()).get_lines())
    return make_table_from_frames(
        source.name,
        map(partial(_parse_block, separator=separator), source.content),
        "fastText's labelled lines",
        column_type_hints={"text": "text", "label": "label"},
        nominal_columns=["label"],
        label_separator=separator,
        has_types=False,
        position_unit="line",
    )


def _infer_label_separator(lines: list[str]) -> str:
    """Return "," if a comma joins each label to the first word of its text, as in a CSV file, and otherwise " "."""
    words = [word.strip() for line in lines for word in re.findall(_WORD_LABEL_PATTERN, line)]
    if not all("," in word.rstrip(",").replace(f",{_LABEL_PREFIX}", "") for word in words):
        return " "
    label_count = len(set(words))
    head_count = len({word.partition(",")[0] for word in words})
    are_rare = _MIN_LINES_PER_LABEL * label_count > len(words)
    have_same_tail = len({word.partition(",")[2] for word in words}) == 1
    have_numeric_heads = all(re.match(rf"{_LABEL_PREFIX}-?\d+,[^\d]", word) for word in words)
    if head_count > 1 and (are_rare or have_same_tail or have_numeric_heads):
        return ","
    return " "


def _parse_block(block: bytes, separator: str) -> pl.DataFrame:
    """Return the texts and labels in `block`. Several labels on one line become a JSON list in one cell."""
    lines = pl.Series(block.decode().split("\n")[:-1]).str.strip_chars()
    if separator == ",":
        lines = lines.str.replace_all(rf"({_LABEL_PREFIX}[^\s,]*),", "$1 ")
    elif f",{_LABEL_PREFIX}".encode() in block:
        lines = lines.str.replace_all(f",{_LABEL_PREFIX}", f" {_LABEL_PREFIX}", literal=True)
    label = pl.element().str.strip_chars().str.strip_prefix(_LABEL_PREFIX).str.strip_suffix(",")
    label_lists = lines.str.extract_all(_WORD_LABEL_PATTERN).list.eval(label)
    is_multilabel = label_lists.list.len() > 1
    labels = cast_to_string(label_lists).zip_with(is_multilabel, label_lists.list.first())
    texts = lines.str.replace_all(_WORD_LABEL_PATTERN, "").str.strip_chars()
    return pl.DataFrame({"text": texts, "label": labels})
