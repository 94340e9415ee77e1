"""Parse the labels of a table. They remain strings unless converting them to numbers or Booleans is lossless."""

import math
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count
from rosenblatt.io.tables.cells import CELL_NUMBER, ParsedCells, cast_to_string, find_value_indices, parse_cells
from rosenblatt.io.tables.nested import EMPTY_LABEL_SET
from rosenblatt.io.tables.spellings import (
    describe_merged_spellings,
    find_canonical_spellings,
    normalise_category,
    normalise_word,
)
from rosenblatt.io.tables.table import Table, TableBlock
from rosenblatt.io.tables.totals import TOTAL_CAPTION
from rosenblatt.messages import Message
from rosenblatt.preprocessing.labels import MAX_CLASSES, MAX_EXACT_INTEGER, check_classes, describe_classes
from rosenblatt.preprocessing.table.label_column import LabelColumn
from rosenblatt.preprocessing.table.multilabel import MultilabelEncoding, find_label_separators

type Label = bool | int | float | str

_POSSIBLE_INTEGER = re.compile(r"[-+]?(0|[1-9]\d*)([.,]0{1,2}|\.0*|\.\d+e[-+]?\d\d)?")
"""Such as "3", "3.0", "3,00" and "3.0e+00". Only the last form can have a fractional value."""

_MAX_NUMBER_LENGTH = 100
_INT64_LIMIT = 2**63


_MAX_TOTAL_CANDIDATES_PER_BLOCK = 20


def parse_label(cell: str) -> Label:
    """Return the number or Boolean that `cell` spells, or else `cell`. "007", "1,000" and "3.10" remain strings."""
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if _POSSIBLE_INTEGER.fullmatch(cell) and len(cell) < _MAX_NUMBER_LENGTH:
        number = Decimal(cell.replace(",", "."))
        if number == number.to_integral() and abs(number) < _INT64_LIMIT:
            return int(number)
        if "e" in cell:
            return float(cell)
        return cell
    with suppress(ValueError):
        value = float(cell)
        if repr(value) == cell.removeprefix("+") and math.isfinite(value):
            return value
    return cell


def match_labels_to_classes(cells: pl.Series, classes: Array) -> Array:
    """Return an object array of an input file's labels, each as the class that it spells, if it spells one."""
    class_labels = classes.tolist()
    distinct_cells = cells.unique().to_list()
    if isinstance(class_labels[0], str):
        distinct_labels = _match_string_labels(distinct_cells, class_labels)
    else:
        distinct_labels = _parse_numeric_labels(distinct_cells)
    return np.array(distinct_labels, object)[find_value_indices(cells, distinct_cells)]


def _match_string_labels(cells: list[str], classes: list[str]) -> list[Label]:
    """Return for each cell the class with the same exact or normalised spelling, or else the cell."""
    class_by_key = {normalise_category(label): label for label in classes}
    class_by_key |= {normalise_word(label): label for label in classes}
    exact_classes = set(classes)
    labels: list[Label] = []
    for cell in cells:
        if cell in exact_classes:
            labels.append(cell)
        else:
            fallback = class_by_key.get(normalise_category(cell), cell)
            labels.append(class_by_key.get(normalise_word(cell), fallback))
    return labels


def _parse_numeric_labels(cells: list[str]) -> list[Label]:
    """Return each cell as a number or Boolean where possible, including spellings such as "3.10"."""
    numbers = _get_numeric_values(parse_cells(pl.Series(cells, dtype=pl.String))).tolist()
    labels = []
    for cell, number in zip(cells, numbers, strict=True):
        label = parse_label(cell)
        if isinstance(label, str) and not math.isnan(number):
            label = number
        labels.append(label)
    return labels


def _get_numeric_values(cells: ParsedCells) -> Array:
    return np.where(np.isnan(cells.primary_values), cells.alternative_values, cells.primary_values)


def _are_exactly_numeric(labels: Collection[Label]) -> bool:
    """Return whether one numeric or Boolean array can hold all the labels exactly."""
    label_types = set(map(type, labels))
    if label_types in ({int, float}, {float}):
        return all(not isinstance(label, str) and abs(label) < MAX_EXACT_INTEGER for label in labels)
    return label_types in ({int}, {bool})


class LabelFitter:
    """Counts the cells of the label column, and derives the classes from them."""

    label_spellings: list[str]
    """After `find_classes`, each class as the file wrote it. It is empty if the labels are multilabel."""
    _distinct_cells: list[str]
    """After `find_classes`, the sorted keys of `label_counts`."""
    _class_indices: Array
    """The class of each of `_distinct_cells`."""
    _canonical_spellings: dict[str, str]

    def __init__(self, table: Table, column: LabelColumn, multi_label: bool | None) -> None:
        """`multi_label` is None to detect whether the cells list several labels."""
        self._multi_label = True if table.indicator_positions else multi_label
        self._is_named = not column.is_assumed
        self._is_categorical = column.is_categorical
        # In fastText's lines, each label is a word of its own, even if it has a comma.
        self._has_atomic_labels = table.label_separator is not None
        self.multilabel_encoding: MultilabelEncoding | None = None
        string_dtypes = (pl.String, pl.Categorical, pl.Enum)
        self._has_string_dtype = table.has_types and table.first_block.columns[column.name].dtype in string_dtypes
        self._has_declared_values = column.name in table.nominal_columns

        self._error_subject = f"{table.name}: the label, column {column.name!r},"
        self._error_advice = " Choose the label with `label=`."
        if column.is_assumed:
            self._error_advice = f" It was only assumed to be the label.{self._error_advice}"
        elif column.is_requested:
            self._error_advice = ""

        self.label_counts = Counter[str]()
        self._total_row_locations: dict[str, str] = {}
        """By its label, the file and line of each row that looks like a row of totals."""

    def add_block(self, table: Table, block: TableBlock, column_name: str) -> None:
        """Count the block's labels, which are in its column `column_name`."""
        for cell, row_count in block.get_value_counts(column_name).items():
            self.label_counts[(cell or "").strip()] += row_count
        if len(self.label_counts) > MAX_CLASSES and not self.multilabel_encoding:
            self.find_classes()  # This rejects a continuous label before the whole file is read.
        self._record_total_rows(table, block, column_name)

    def _record_total_rows(self, table: Table, block: TableBlock, column_name: str) -> None:
        """Record the rows with a unique label and a cell such as "Total", each of which would become a class."""
        unique_cells = [cell for cell, row_count in block.get_value_counts(column_name).items() if row_count == 1]
        if not unique_cells:
            return
        is_candidate = cast_to_string(block.columns[column_name]).is_in(unique_cells[:_MAX_TOTAL_CANDIDATES_PER_BLOCK])
        candidates = block.filter_rows(is_candidate)
        for line_number, row in zip(candidates.line_numbers, candidates.frame.iter_rows(named=True), strict=True):
            if any(isinstance(cell, str) and TOTAL_CAPTION.fullmatch(cell.strip()) for cell in row.values()):
                label = str(row[column_name]).strip()
                self._total_row_locations[label] = f"{table.name}, {table.position_unit} {line_number}"

    def merge(self, other: LabelFitter) -> None:
        self.label_counts += other.label_counts
        self._total_row_locations |= other._total_row_locations

    def find_classes(self) -> Array:
        """Return the sorted classes. Raise `InputError` if the labels are unsuitable for classification."""
        if not self.label_counts:
            raise InputError(f"{self._error_subject} is missing in every row.{self._error_advice}")
        for label, location in self._total_row_locations.items():
            if self.label_counts[label] == 1:
                raise InputError(
                    f"{location}: this row looks like a total, and would be a class of its own. Remove it."
                )

        self._distinct_cells = sorted(self.label_counts)
        if self._multi_label is not False:
            separators = find_label_separators(self.label_counts, bool(self._multi_label), self._has_atomic_labels)
            if separators is not None:
                return self._find_multilabel_classes(separators)
        if EMPTY_LABEL_SET in self.label_counts:
            rows = format_count(self.label_counts[EMPTY_LABEL_SET], "row")
            raise InputError(
                f"{self._error_subject} is an empty set in {rows}, and a single class in the others. Pass "
                "`multi_label=True` to learn that such rows have no label, or `multi_label=False` to skip them."
            )
        return self._find_single_label_classes()

    def _find_single_label_classes(self) -> Array:
        labels, self._canonical_spellings = self._parse_distinct_cells()
        classes, first_indices, self._class_indices = np.unique(labels, return_index=True, return_inverse=True)
        self.label_spellings = [self._canonical_spellings[self._distinct_cells[index]] for index in first_indices]

        parsed_spellings = parse_cells(pl.Series(self.label_spellings))
        numeric_values = None
        if (parsed_spellings.cell_types == CELL_NUMBER).all():
            numeric_values = _get_numeric_values(parsed_spellings)
        advice = self._error_advice
        if self._is_named and not self._is_categorical and len(classes) > 1:
            advice += " If its values are classes, also name it in `categorical=`."
        check_classes(
            classes,
            self.label_counts.total(),
            self._error_subject,
            advice,
            numeric_values,
            is_named=self._is_named,
            is_categorical=self._is_categorical,
        )
        return classes

    def _parse_distinct_cells(self) -> tuple[Array, dict[str, str]]:
        """Return the label of each of `_distinct_cells`, and a mapping from each cell to its canonical spelling."""
        if not self._has_string_dtype:
            label_by_cell = {cell: parse_label(cell) for cell in self._distinct_cells}
            if _are_exactly_numeric(label_by_cell.values()):
                spellings = find_canonical_spellings(
                    self.label_counts, lambda cell: str(label_by_cell[cell]), keep_short=False
                )
                return np.array(list(label_by_cell.values())), spellings
        spellings = find_canonical_spellings(self.label_counts, str if self._has_declared_values else normalise_word)
        return np.array([spellings[cell] for cell in self._distinct_cells], object), spellings

    def _find_multilabel_classes(self, separators: str) -> Array:
        """Set `multilabel_encoding`, and return one class per distinct cell, by which the rows are read and cached."""
        self.multilabel_encoding = MultilabelEncoding.from_cells(
            self._distinct_cells, self._list_row_counts(), separators
        )
        label_count = len(self.multilabel_encoding.labels)
        if not 2 <= label_count <= MAX_CLASSES:
            raise InputError(
                f"{self._error_subject} lists {format_count(label_count, 'different label')}; "
                f"there must be from 2 to {MAX_CLASSES:,}.{self._error_advice}"
            )
        self._canonical_spellings = {}
        self.label_spellings = []
        self._class_indices = np.arange(len(self._distinct_cells))
        return self._class_indices

    def _list_row_counts(self) -> list[int]:
        """Return the number of rows with each of `_distinct_cells`."""
        return [self.label_counts[cell] for cell in self._distinct_cells]

    def encode_labels(self, cells: pl.Series) -> Array:
        """Return the int32 class index of each cell of a training file."""
        return self._class_indices[find_value_indices(cells, self._distinct_cells)].astype(np.int32)

    def describe_labels(self) -> str:
        """Return the classes or labels with their row counts, for the summary."""
        if self.multilabel_encoding:
            label_totals = np.array(self._list_row_counts()) @ self.multilabel_encoding.membership
            description = describe_classes(self.multilabel_encoding.labels, label_totals)
            return Message("label_sets", details=description)
        class_counts = np.bincount(self._class_indices, self._list_row_counts()).astype(int)
        return describe_classes(np.array(self.label_spellings), class_counts)

    def describe_merged_labels(self) -> list[str]:
        """Return a description of each set of spellings that became one class."""
        return describe_merged_spellings(self._canonical_spellings)
