"""Detect the separator of delimited text from its first lines."""

from typing import NamedTuple

import numpy as np
import polars as pl

from rosenblatt.io.description import NO_SEPARATOR, SEPARATOR_DESCRIPTIONS
from rosenblatt.io.formats.delimited.known_header import PROSE_SEPARATORS
from rosenblatt.io.formats.delimited.layout import collapse_whitespace, find_modal_column_count
from rosenblatt.io.formats.delimited.records import split_records
from rosenblatt.io.tables.cells import CELL_NUMBER, parse_cells

_MIN_NUMERIC_FRACTION = 0.5
_MIN_PROSE_REGULAR_FRACTION = 0.8
_PROSE_SCORE_FACTOR = 0.6
_MIN_ROWS_PER_TITLE = 9
_SCORED_ROW_COUNT = 20
_SCORED_COLUMN_COUNT = 50


class _Split(NamedTuple):
    """The rows that have the modal number of cells under one separator, and their fraction of all rows."""

    regular_rows: list[list[str]]
    regular_fraction: float


class _Score(NamedTuple):
    """The evidence for a separator, compared lexicographically."""

    regularity: float
    numeric_fraction: float


_REJECTED_SPLIT = _Split([], 0)


def detect_separator(lines: list[str], may_be_prose: bool = False) -> str:
    """Return the separator that gives most rows the same cell count. A tie goes to the most numeric cells.

    With `may_be_prose`, the result is `NO_SEPARATOR` unless a separator gives every line below any titles two cells.
    """
    splits = {separator: _split_lines(lines, separator, may_be_prose) for separator in SEPARATOR_DESCRIPTIONS}
    fractions = {separator: split.regular_fraction for separator, split in splits.items()}
    min_fraction = max(fraction for separator, fraction in fractions.items() if separator not in PROSE_SEPARATORS)
    candidates = [separator for separator, fraction in fractions.items() if fraction > 0 and fraction >= min_fraction]
    # Scoring parses the cells, which takes longer than everything else, and usually there is only one candidate.
    if min_fraction > 0 and len(candidates) == 1:
        return candidates[0]

    scores = {separator: _score_split(splits[separator], separator) for separator in candidates}
    best_separator = max(scores, key=scores.__getitem__, default=None)
    if best_separator and scores[best_separator].regularity > 0:
        return best_separator
    if may_be_prose:
        return NO_SEPARATOR
    return ","


def count_columns(lines: list[str], separator: str) -> int:
    """Return the number of cells in most of `lines`, or 0 if they lack `separator`."""
    rows = _split_lines(lines, separator, may_be_prose=False).regular_rows
    return len(rows[0]) if rows else 0


def _split_lines(lines: list[str], separator: str, may_be_prose: bool) -> _Split:
    if not any(separator in line or (separator == " " and "\t" in line) for line in lines):
        return _REJECTED_SPLIT
    if separator == " ":
        lines = list(map(collapse_whitespace, lines))
    rows = [cells for _, _, cells in split_records(lines, separator) if cells and "".join(cells).strip()]
    if not rows:
        return _REJECTED_SPLIT
    column_count = find_modal_column_count(rows)
    if column_count == 1:
        return _REJECTED_SPLIT

    regular_rows = [cells for cells in rows if len(cells) == column_count]
    title_count = rows.index(regular_rows[0])
    has_few_titles = _MIN_ROWS_PER_TITLE * title_count <= len(regular_rows)
    is_two_column_table = column_count == 2 and has_few_titles and title_count + len(regular_rows) == len(rows)
    if may_be_prose and (separator in PROSE_SEPARATORS or not is_two_column_table):
        return _REJECTED_SPLIT
    return _Split(regular_rows, len(regular_rows) / len(rows))


def _score_split(split: _Split, separator: str) -> _Score:
    cells = [cell.strip() for row in split.regular_rows[:_SCORED_ROW_COUNT] for cell in row[:_SCORED_COLUMN_COUNT]]
    numeric_fraction = float(np.mean(parse_cells(pl.Series(cells)).cell_types == CELL_NUMBER))
    if separator not in PROSE_SEPARATORS or numeric_fraction >= _MIN_NUMERIC_FRACTION:
        return _Score(split.regular_fraction, numeric_fraction)
    if split.regular_fraction < _MIN_PROSE_REGULAR_FRACTION:
        return _Score(0, 0)
    return _Score(_PROSE_SCORE_FACTOR * split.regular_fraction, numeric_fraction)
