"""Recognise the row of totals that a spreadsheet has below its data."""

import re

import numpy as np
import polars as pl

from rosenblatt.io.tables.cells import CELL_NUMBER, CELL_PLACEHOLDER, cast_to_string, parse_cells
from rosenblatt.io.tables.table import TableBlock

TOTAL_CAPTION = re.compile(r"(?i)(grand |sub-?)?totals?:?|sum|average|mean|gesamt|summe|合计|总计|小计|平均值?")

_MIN_ROW_COUNT = 4
_RELATIVE_TOLERANCE = 0.01
_MAX_CHECKED_COLUMNS = 20


def is_total_row(block: TableBlock, row: int, has_earlier_blocks: bool) -> bool:
    """Return whether a row has a unique caption such as "Total", and beside it only sums or means of the rows above."""
    if row < _MIN_ROW_COUNT:
        return False
    cells = {name: str(cell).strip() for name, cell in block.frame.row(row, named=True).items() if cell is not None}
    cells = {name: cell for name, cell in cells.items() if cell}
    caption_name = next(iter(cells), None)
    if caption_name is None or not TOTAL_CAPTION.fullmatch(cells.pop(caption_name)):
        return False
    if (cast_to_string(block.columns[caption_name]).str.strip_chars() == block.frame[caption_name][row]).sum() > 1:
        return False
    cell_types = parse_cells(pl.Series(list(cells.values()), dtype=pl.String)).cell_types
    if ((cell_types > CELL_PLACEHOLDER) & (cell_types != CELL_NUMBER)).any():
        return False
    numeric_names = [name for name, cell_type in zip(cells, cell_types, strict=True) if cell_type == CELL_NUMBER]
    checked_columns = [block.columns[name][: row + 1] for name in numeric_names[:_MAX_CHECKED_COLUMNS]]
    is_aggregate = [_ends_in_aggregate(column, has_earlier_blocks) for column in checked_columns]
    return 2 * sum(is_aggregate) > len(is_aggregate)


def _ends_in_aggregate(cells: pl.Series, has_earlier_blocks: bool) -> bool:
    """Return whether the last number is the sum or the mean of the others. Earlier blocks add to the sum."""
    parsed_cells = parse_cells(cast_to_string(cells))
    values = np.where(
        np.isnan(parsed_cells.primary_values), parsed_cells.alternative_values, parsed_cells.primary_values
    )
    last_value = values[-1]
    other_values = values[:-1][np.isfinite(values[:-1])]
    if not len(other_values):
        return False
    if np.isclose(last_value, [other_values.sum(), other_values.mean()], _RELATIVE_TOLERANCE).any():
        return True
    return has_earlier_blocks and bool(other_values.min() >= 0 and last_value > other_values.sum() > 0)
