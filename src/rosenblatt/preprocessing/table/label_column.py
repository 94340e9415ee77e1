"""Select the label column of a training table."""

from typing import NamedTuple

import polars as pl

from rosenblatt.errors import InputError
from rosenblatt.io.formats.delimited.layout import LABEL_COLUMN_NAMES
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.cells import cast_to_string
from rosenblatt.io.tables.indicators import merge_indicator_columns
from rosenblatt.io.tables.spellings import normalise_string
from rosenblatt.io.tables.table import Table
from rosenblatt.preprocessing.table.column_names import is_default_name
from rosenblatt.preprocessing.table.type_rules import is_nearly_empty
from rosenblatt.preprocessing.text.hashing import UNSPACED_SCRIPT_CLASSES

_MIN_ROWS_PER_CLASS = 4
"""The mean number of rows per distinct value that a column needs to be the label instead of a last column of prose."""

_PHRASE_PATTERN = rf"\p{{L}}\W* \W*\p{{L}}|[{UNSPACED_SCRIPT_CLASSES}]{{4}}"
"""Two words, or four characters of a script without spaces."""


class LabelColumn(NamedTuple):
    """The column that holds the labels."""

    name: str
    is_assumed: bool
    """Whether it was selected by its position, since neither an option, the file's metadata nor its name marks it."""
    is_requested: bool = False
    """Whether `label=` selected it."""
    is_categorical: bool = False
    """Whether `categorical=` names it."""


def select_label_column(table: Table, read_options: ReadOptions) -> LabelColumn:
    """Return the column that an option or the file's metadata names, else one named like a label, else the last."""
    column = _find_label_column(table, read_options)
    return column._replace(is_categorical=column.name in table.resolve_columns(read_options.categorical))


def merge_requested_label_columns(table: Table, read_options: ReadOptions) -> Table:
    """Return `table`, with its 0/1 label columns merged into one if `label=` names several."""
    label = read_options.label
    if not label or read_options.labels or "," not in label or table.has_column(label):
        return table
    names = table.resolve_columns([label])
    if read_options.multi_label is False or len(names) < 2:
        raise InputError(f"`label={label!r}` must name one column, or several different ones for multilabel training.")
    return merge_indicator_columns(table, {name: name for name in names}, ",".join(names), parse=True)


def _find_label_column(table: Table, read_options: ReadOptions) -> LabelColumn:
    hinted_name = table.find_hinted_column("label")
    if hinted_name and (read_options.labels or table.indicator_positions or not read_options.label):
        return LabelColumn(hinted_name, is_assumed=False)
    if read_options.label:
        return LabelColumn(table.resolve_column(read_options.label), is_assumed=False, is_requested=True)
    if conventional_name := _find_conventional_label(table):
        return LabelColumn(conventional_name, is_assumed=False)
    return LabelColumn(_select_label_by_position(table, read_options), is_assumed=True)


def _find_conventional_label(table: Table) -> str | None:
    """Return the column with the most preferred of the conventional label names, or None."""
    conventional_names = list(LABEL_COLUMN_NAMES)
    if table.has_types and "text" in table.column_names:
        conventional_names.append("cats")  # This is spaCy's name for the label of a text.
    conventional_names.append("labels")
    matches = [match for name in conventional_names for match in table.match_column_names([name]).values()]
    if not matches or _is_y_coordinate(table, matches[0]):
        return None
    return matches[0]


def _is_y_coordinate(table: Table, name: str) -> bool:
    """Return whether the column is a non-binary "y" in a table that also has an "x"."""
    if normalise_string(name) != "y" or not table.match_column_names(["x"]):
        return False
    return table.first_block.frame[name].n_unique() > 2


def _select_label_by_position(table: Table, read_options: ReadOptions) -> str:
    """Return the last eligible column. If that is prose, return the only other column that could be classes, if any."""
    special_columns = (read_options.weights, read_options.groups, read_options.time)
    reserved_names = {table.resolve_column(name) for name in special_columns if name}
    reserved_names.update(table.resolve_columns(read_options.ignore))
    eligible_names = (
        name
        for name in reversed(table.column_names)
        if name not in reserved_names and not _is_padding_column(table, name) and not _is_vector_element(name)
    )
    last_name = next(eligible_names, table.column_names[-1])
    columns = table.first_block.columns
    if not _is_prose(columns[last_name]):
        return last_name

    max_class_count = len(table.first_block.line_numbers) / _MIN_ROWS_PER_CLASS
    class_like_names = [name for name in eligible_names if 1 < columns[name].n_unique() <= max_class_count]
    if len(class_like_names) == 1:
        return class_like_names[0]
    return last_name


def _is_vector_element(name: str) -> bool:
    """Return whether the name is like "embedding[3]", one element of a column of vectors."""
    return name.endswith("]")


def _is_padding_column(table: Table, name: str) -> bool:
    """Return whether the column only results from a separator that ends each line, or from a spreadsheet's margin."""
    if not is_default_name(name) or not (table.has_header or name == table.column_names[-1]):
        return False
    cells = cast_to_string(table.first_block.columns[name]).str.strip_chars().fill_null("")
    return is_nearly_empty(int((cells != "").sum()), len(cells), table.has_header)


def _is_prose(cells: pl.Series) -> bool:
    """Return whether most cells are distinct and most are phrases, so that they cannot be classes."""
    if cells.dtype != pl.String or 2 * cells.n_unique() <= len(cells):
        return False
    phrase_count = cells.str.contains(_PHRASE_PATTERN).sum()
    return bool(2 * phrase_count > len(cells))
