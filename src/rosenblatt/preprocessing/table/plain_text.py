"""Decide whether an input file for a model of one text column has one text per line, or is a delimited table."""

import re

from rosenblatt.errors import InputError
from rosenblatt.io.description import SEPARATOR_DESCRIPTIONS
from rosenblatt.io.formats.delimited.known_header import PROSE_SEPARATORS, locate_header
from rosenblatt.io.formats.delimited.records import split_records
from rosenblatt.io.formats.delimited.sniffer import sample_lines
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.spellings import normalise_string
from rosenblatt.preprocessing.table.multilabel import split_labels
from rosenblatt.preprocessing.table.schema import Schema

_MIN_TABLE_ROWS = 5
"""Fewer lines of prose may by chance all have the same number of commas, or end in the name of a class."""

_MIN_MISMATCHED_TABLE_ROWS = 3

_MIN_ROW_FRACTION = 0.9
"""The fraction of the sampled lines that must resemble the training rows."""


_QUOTED_CELL = re.compile(r'"[^"]*"')


def is_plain_text(source: InputFile, read_options: ReadOptions, schema: Schema) -> bool:
    """Return True unless an option, a header, or rows like those of training show that the file is a table."""
    if source.format not in ("delimited", "svmlight"):
        return False
    if read_options.separator or read_options.header or read_options.label or read_options.labels:
        return False
    lines = [line.decode() for line in sample_lines(source.peek_first_block())]
    if read_options.header is None:
        expected = schema.build_expected_table()
        if locate_header(lines, expected, user_separator=None):
            return False
        if lines[0].strip() in expected.header:
            return False  # Reading it as a table reports the absent text column.
    lines = list(filter(str.strip, lines))
    separators = [separator for separator in SEPARATOR_DESCRIPTIONS if separator not in PROSE_SEPARATORS]
    if any(_has_training_rows(lines, separator, schema, read_options) for separator in separators):
        return False
    for separator in separators:
        _reject_mismatched_table(source, lines, separator, schema)
    return True


def _split_rows(lines: list[str], separator: str) -> list[list[str]]:
    return [cells for _, _, cells in split_records(lines, separator) if cells]


def _is_punctuation(lines: list[str], separator: str) -> bool:
    """Return whether a space follows at least half of the unquoted separators, as in prose but not in a table."""
    unquoted_text = _QUOTED_CELL.sub("", "\n".join(lines))
    return separator != "\t" and 2 * unquoted_text.count(f"{separator} ") >= unquoted_text.count(separator)


def _reject_mismatched_table(source: InputFile, lines: list[str], separator: str, schema: Schema) -> None:
    """Raise `InputError` if the lines form a table that has neither the model's header nor its columns."""
    rows = _split_rows(lines, separator)
    if len(rows) < _MIN_MISMATCHED_TABLE_ROWS or len(rows[0]) < 2 or _is_punctuation(lines, separator):
        return
    has_column_names = all(name[:1].isalpha() for name in rows[0][1:])
    # The sample may end within the last row.
    if has_column_names and all(len(row) == len(rows[0]) for row in rows[:-1]):
        raise InputError(
            f"{source.name} looks like a table of {len(rows[0])} columns, but lacks the model's column "
            f"{schema.input_columns[0]!r}. Give that name to its text column, or add it as the first line if each line "
            "is one text."
        )


def _has_training_rows(lines: list[str], separator: str, schema: Schema, read_options: ReadOptions) -> bool:
    """Return whether the lines split into the training table's columns, with or without the label."""
    rows = _split_rows(lines, separator)
    is_punctuation = _is_punctuation(lines, separator)
    is_too_short = len(rows) < _MIN_TABLE_ROWS and schema.has_header and separator != "\t"
    if is_too_short and is_punctuation:
        return False
    min_row_count = max(1, _MIN_ROW_FRACTION * len(rows))
    if _count_labelled_rows(rows, schema, read_options) >= min_row_count:
        return True
    unlabelled_width = len(schema.column_names) - 1
    if is_too_short or is_punctuation or unlabelled_width < 2:
        return False
    return sum(len(row) == unlabelled_width for row in rows) >= min_row_count


def _count_labelled_rows(rows: list[list[str]], schema: Schema, read_options: ReadOptions) -> int:
    """Return the number of rows that have the training table's width and a known class in its label column."""
    known_labels = {normalise_string(label) for label in read_options.expected_labels}
    label_index = schema.column_names.index(schema.label_column)
    label_cells = [row[label_index].strip() for row in rows if len(row) == len(schema.column_names)]
    label_sets = [[cell, *split_labels(cell, schema.label_separators or "")] for cell in label_cells]
    return sum(not known_labels.isdisjoint(map(normalise_string, labels)) for labels in label_sets)
