"""Assign a type to each column of a training table, from the user's options, the file's metadata or the values.

The `FEATURE_TYPES` are encoded. "weight" and "group" mark the columns of row weights and of fold groups. The types in
`DROP_MESSAGE_KEYS` are dropped.
"""

import itertools
from typing import NamedTuple

import numpy as np
import polars as pl

from rosenblatt.errors import InputError
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.cells import CELL_DATE, CELL_STRING, cast_to_string
from rosenblatt.io.tables.durations import omits_zero_hours
from rosenblatt.io.tables.table import Table
from rosenblatt.io.tables.time_zones import infer_time_zone
from rosenblatt.preprocessing.table.column_names import has_identifier_name, is_group_name
from rosenblatt.preprocessing.table.counters import MIN_AGREEMENT, find_counter_candidates
from rosenblatt.preprocessing.table.date_parts import compute_date_part_indices
from rosenblatt.preprocessing.table.profiles import CellCounts, ColumnProfiles, DistinctSample
from rosenblatt.preprocessing.table.type_rules import (
    MAX_LOW_CARDINALITY,
    UNIQUE_VALUE_FRACTION,
    ColumnEvidence,
    has_durations,
    has_phrases,
    infer_column_type,
)

FEATURE_TYPES = ("number", "duration", "date", "category", "text")

IDENTIFIER_TYPES = ("identifier", "counter", "unique_string")
"""The types of the columns that only distinguish the rows."""

DROP_MESSAGE_KEYS = {
    "identifier": "dropped_identifiers",
    "counter": "dropped_counters",
    "unique_string": "dropped_unique_strings",
    "empty": "dropped_empty_columns",
    "ignore": "ignored_columns",
}
"""The types that drop a column, each with the key of its summary message."""

DROP_REASONS = {
    "identifier": "they identify the rows",
    "counter": "they only count the rows",
    "unique_string": "their values are not numbers, and hardly ever repeat",
    "empty": "they have no name and are nearly empty",
}
"""The types that drop a column without the user's request, each with the reason that the warning gives."""

_TYPE_BY_HINT = {"name": "identifier"}
"""The values of `Table.column_type_hints` that differ from their type. "name" marks a stored pandas index."""

_FRACTIONAL_NUMBER_PATTERN = r"^-?\d*[.,]\d*[1-9]\d*$"
_TIME_OF_DAY_PATTERN = r"^\d\d?:"
_FRACTION_CHECK_ROW_COUNT = 100
_POSSIBLE_CATEGORY_MARKERS = ("na", "n/a", "nan")
"""Such as North America, "not applicable", and the code of a language."""
_MIN_LITERAL_MARKER_COUNT = 2


class TypeInference(NamedTuple):
    """The conclusions that depend on the values. The fields after `column_types` are copied to the `Schema`."""

    column_types: dict[str, str]
    group_column: str | None
    is_time_column_date: bool
    date_kinds: dict[str, str]
    time_zones: dict[str, str]
    literal_markers: dict[str, str]
    minute_columns: list[str]


class ColumnTypeInferrer:
    """Holds the type of every column but the label.

    The constructor reads the options and the first block. `infer_types` then sets `result` from column profiles, and
    may be called again with the profiles of more rows.
    """

    def __init__(self, table: Table, read_options: ReadOptions, label_column: str) -> None:
        self._has_header = table.has_header
        self._column_names = table.column_names

        option_types = _resolve_type_options(table, read_options)
        # In these columns, a value such as NA is a category or a class, not a missing value.
        self.literal_columns = _filter_by_type(option_types, "category") + table.nominal_columns
        self.weight_column = _resolve_option(table, read_options.weights) or table.find_hinted_column("weight")
        self._requested_group_column = _resolve_option(table, read_options.groups)
        self.time_column = _resolve_option(table, read_options.time)

        requested_types = self._add_weight_and_group_types(option_types)
        self._check_label_has_no_other_use(table, label_column, requested_types)
        requested_types.pop(label_column, None)
        self._fixed_types = _add_default_types(table, read_options, label_column, requested_types)
        self._inferred_columns = [
            name for name in table.column_names if name != label_column and name not in self._fixed_types
        ]
        self._check_dtypes(table, label_column)

        self.profiled_columns = self._list_profiled_columns(requested_types)
        self._categorical_dtype_columns = _find_categorical_dtype_columns(table)
        self._duration_dtype_columns = _find_duration_dtype_columns(table)
        self._declared_zones = _find_declared_zones(table)
        self._counter_candidates = self._find_counter_candidates(table)
        self._identifier_candidates = self._find_identifier_candidates(table)
        self._group_candidates = self._find_group_candidates(read_options)
        self.result = TypeInference(
            {},
            self._requested_group_column,
            is_time_column_date=False,
            date_kinds={},
            time_zones={},
            literal_markers={},
            minute_columns=[],
        )

    def _add_weight_and_group_types(self, option_types: dict[str, str]) -> dict[str, str]:
        """Return `option_types` with the weight and group columns. A group column that has a type keeps it."""
        requested_types = {}
        if self._requested_group_column:
            requested_types[self._requested_group_column] = "group"
        requested_types |= option_types
        if self.weight_column:
            requested_types[self.weight_column] = "weight"
        return requested_types

    def _check_label_has_no_other_use(self, table: Table, label_column: str, requested_types: dict[str, str]) -> None:
        """Raise `InputError` if an option other than `categorical=` names the label column."""
        has_other_type = requested_types.get(label_column, "category") != "category"
        if has_other_type or label_column in (self._requested_group_column, self.time_column):
            raise InputError(f"{table.name}: the column {label_column!r} is the label, so it cannot have another use.")

    def _check_dtypes(self, table: Table, label_column: str) -> None:
        """Raise `InputError` for a column whose dtype cannot be read. Only the label may be a column of lists."""
        names = self._inferred_columns
        if label_column and table.first_block.columns[label_column].dtype != pl.List:
            names = [label_column, *names]
        table.check_dtypes(names)

    def _list_profiled_columns(self, requested_types: dict[str, str]) -> list[str]:
        # A column that is requested as numeric may hold dates, so it is profiled too.
        names = self._inferred_columns + _filter_by_type(requested_types, "number", "text")
        if self.time_column and self.time_column not in names:
            names.append(self.time_column)
        return names

    def _find_counter_candidates(self, table: Table) -> list[str]:
        if table.is_array or not table.has_header:
            return []
        return find_counter_candidates(table, self._inferred_columns)

    def _find_identifier_candidates(self, table: Table) -> list[str]:
        """Return the columns that are first or are named like an identifier, and whose first rows have no fractions."""
        if table.is_array:
            return []
        candidates = []
        for name in self._inferred_columns:
            if name == self._column_names[0] or has_identifier_name(name, is_numeric=True):
                first_cells = cast_to_string(table.first_block.columns[name].head(_FRACTION_CHECK_ROW_COUNT))
                if not _has_fractions(first_cells):  # This avoids sampling a column of measurements.
                    candidates.append(name)
        return candidates

    def _find_group_candidates(self, read_options: ReadOptions) -> list[str]:
        """Return the columns that are named like a group ID, unless an option already determines the folds."""
        if self._requested_group_column or self.time_column or not read_options.finds_groups or not self._has_header:
            return []
        return [name for name in self._inferred_columns if is_group_name(name)]

    def list_columns_to_sample(self, profiles: ColumnProfiles) -> list[str]:
        """Return the columns whose type depends on their distinct values."""
        has_strings_or_dates = profiles.cell_type_counts[:, [CELL_STRING, CELL_DATE]].any(axis=1)
        return [
            *itertools.compress(profiles.column_indices, has_strings_or_dates),
            *self._identifier_candidates,
            *self._counter_candidates,
            *self._group_candidates,
        ]

    def select_columns(self, *column_types: str) -> list[str]:
        """Return the columns that have one of the types, in the table's order."""
        type_by_name = self.result.column_types
        return [name for name in self._column_names if type_by_name.get(name) in column_types]

    def infer_types(self, profiles: ColumnProfiles) -> bool:
        """Set `result` from the profiles, and return whether it changed."""
        cell_counts = profiles.get_cell_counts()
        samples = profiles.distinct_samples
        column_types = self._infer_column_types(cell_counts, samples)
        group_column = self._requested_group_column or self._select_group_column(cell_counts, samples)

        date_columns = _filter_by_type(column_types, "date")
        date_kinds = {name: _infer_date_kind(samples[name]) for name in date_columns}
        is_time_column_date = False
        if self.time_column and cell_counts[self.time_column].has_more_dates_than_numbers:
            is_time_column_date = True
            date_columns.append(self.time_column)
        time_zones = self._infer_time_zones(date_columns, samples)

        previous_result = self.result
        literal_markers = _find_literal_markers(_filter_by_type(column_types, "category"), samples)
        duration_columns = [name for name in _filter_by_type(column_types, "duration") if name in samples]
        minute_columns = [name for name in duration_columns if omits_zero_hours(samples[name].values)]
        self.result = TypeInference(
            column_types, group_column, is_time_column_date, date_kinds, time_zones, literal_markers, minute_columns
        )
        return self.result != previous_result

    def _infer_column_types(
        self, cell_counts: dict[str, CellCounts], samples: dict[str, DistinctSample]
    ) -> dict[str, str]:
        column_types = {
            name: self._infer_type(name, cell_counts[name], samples.get(name)) for name in self._inferred_columns
        }
        for name, column_type in self._fixed_types.items():
            column_types[name] = column_type
            if column_type == "number":
                column_types[name] = _refine_numeric_type(cell_counts[name], samples.get(name))
        for name in self._duration_dtype_columns:
            if column_types.get(name) == "number":
                column_types[name] = "duration"
        if not any(column_type in FEATURE_TYPES for column_type in column_types.values()):
            column_types |= self._recover_only_features(column_types, cell_counts, samples)
        return column_types

    def _recover_only_features(
        self, column_types: dict[str, str], cell_counts: dict[str, CellCounts], samples: dict[str, DistinctSample]
    ) -> dict[str, str]:
        """Return feature types for the dropped columns of a table that would have no feature.

        Short phrases become text. A numeric identifier becomes a number if it is the only column beside the label.
        """
        feature_types = {}
        for name in self._inferred_columns:
            is_numeric_identifier = (
                column_types[name] in ("identifier", "counter") and not cell_counts[name].string_count
            )
            if is_numeric_identifier and len(self._column_names) <= 2:
                feature_types[name] = "number"
            elif column_types[name] == "unique_string" and has_phrases(samples[name]):
                feature_types[name] = "text"
        return feature_types

    def _infer_type(self, name: str, cell_counts: CellCounts, sample: DistinctSample | None) -> str:
        evidence = ColumnEvidence(
            name,
            cell_counts,
            sample,
            table_has_header=self._has_header,
            is_first=name == self._column_names[0],
            is_last=name == self._column_names[-1],
            # Every candidate has a sample. That test spares a wide table a search of these lists for each column.
            is_identifier_candidate=sample is not None and name in self._identifier_candidates,
            is_counter_candidate=sample is not None and name in self._counter_candidates,
        )
        column_type = infer_column_type(evidence)
        if name in self._categorical_dtype_columns and column_type in ("number", "counter"):
            return "category"
        return column_type

    def _select_group_column(
        self, cell_counts: dict[str, CellCounts], samples: dict[str, DistinctSample]
    ) -> str | None:
        """Return the repeating ID that splits the rows into the most groups. One with few values is only a category."""
        group_counts = {}
        for name in self._group_candidates:
            cardinality = samples[name].estimate_cardinality()
            max_group_count = UNIQUE_VALUE_FRACTION * cell_counts[name].present_count
            if MAX_LOW_CARDINALITY < cardinality <= max_group_count and not _has_fractions(samples[name].values):
                group_counts[name] = cardinality
        return max(group_counts, key=group_counts.__getitem__, default=None)

    def _infer_time_zones(self, date_columns: list[str], samples: dict[str, DistinctSample]) -> dict[str, str]:
        """Return the zone of each column whose dtype declares one or whose cells have UTC offsets."""
        time_zones = {}
        for name in date_columns:
            zone = self._declared_zones.get(name) or _infer_sample_zone(samples[name])
            if zone:
                time_zones[name] = zone
        return time_zones


def _resolve_type_options(table: Table, read_options: ReadOptions) -> dict[str, str]:
    """Return the type of each column that `numeric=`, `categorical=`, `text=` or `ignore=` names."""
    return {
        name: column_type
        for column_type, references in read_options.columns_by_type.items()
        for name in table.resolve_columns(references)
    }


def _resolve_option(table: Table, reference: str | None) -> str | None:
    """Return the column that an option refers to by name or position, or None if the option is not set."""
    return table.resolve_column(reference) if reference else None


def _add_default_types(
    table: Table, read_options: ReadOptions, label_column: str, requested_types: dict[str, str]
) -> dict[str, str]:
    """Return `requested_types` with "ignore" for the other columns under `drop_remainder`, or else the file's hints."""
    if read_options.drop_remainder:
        other_columns = [name for name in table.column_names if name != label_column and name not in requested_types]
        return dict.fromkeys(other_columns, "ignore") | requested_types
    hinted_types = {
        name: _TYPE_BY_HINT.get(hint, hint)
        for name, hint in table.column_type_hints.items()
        if name != label_column and hint != "label"
    }
    return hinted_types | requested_types


def _filter_by_type(column_types: dict[str, str], *selected_types: str) -> list[str]:
    return [name for name, column_type in column_types.items() if column_type in selected_types]


def _find_categorical_dtype_columns(table: Table) -> set[str]:
    return {name for name, cells in table.first_block.columns.items() if cells.dtype in (pl.Categorical, pl.Enum)}


def _find_duration_dtype_columns(table: Table) -> list[str]:
    dtypes = table.first_block.frame.dtypes
    return [name for name, dtype in zip(table.column_names, dtypes, strict=True) if isinstance(dtype, pl.Duration)]


def _refine_numeric_type(counts: CellCounts, sample: DistinctSample | None) -> str:
    """Return "duration", "date" or "number" for a column that the user or the file declares numeric."""
    if sample is not None and has_durations(counts, sample):
        return "duration"
    return "date" if counts.has_more_dates_than_numbers else "number"


def _find_literal_markers(categorical_columns: list[str], samples: dict[str, DistinctSample]) -> dict[str, str]:
    """Return, by column, a marker such as NA that is a category: missing values are otherwise all empty cells."""
    literal_markers = {}
    for name in categorical_columns:
        counts = samples[name].missing_marker_counts if name in samples else {}
        for marker in _POSSIBLE_CATEGORY_MARKERS:
            if counts.keys() == {"", marker} and counts[marker] >= _MIN_LITERAL_MARKER_COUNT:
                literal_markers[name] = marker
    return literal_markers


def _find_declared_zones(table: Table) -> dict[str, str]:
    """Return the time zone of each column whose dtype has one."""
    return {
        name: dtype.time_zone
        for name, dtype in zip(table.column_names, table.first_block.frame.dtypes, strict=True)
        if isinstance(dtype, pl.Datetime) and dtype.time_zone
    }


def _has_fractions(cells: pl.Series) -> bool:
    """Return whether more than 1 - `MIN_AGREEMENT` of the strings are numbers with a fractional part."""
    return bool(cells.str.contains(_FRACTIONAL_NUMBER_PATTERN).sum() > (1 - MIN_AGREEMENT) * len(cells))


def _infer_date_kind(sample: DistinctSample) -> str:
    """Return "time" if most values are only a time of day, "timestamp" if the hour varies, and otherwise "date"."""
    cells = sample.parsed_cells
    is_date = cells.cell_types == CELL_DATE
    days = np.fmin(cells.primary_values, cells.alternative_values)[is_date]
    time_of_day_count = sample.values.filter(is_date).str.contains(_TIME_OF_DAY_PATTERN).sum()
    if 2 * time_of_day_count > len(days):
        return "time"
    if len(np.unique(compute_date_part_indices(days, "hour"))) > 1:
        return "timestamp"
    return "date"


def _infer_sample_zone(sample: DistinctSample) -> str | None:
    cells = sample.parsed_cells
    is_date = cells.cell_types == CELL_DATE
    days = np.fmin(cells.primary_values, cells.alternative_values)[is_date]
    return infer_time_zone(days, cells.utc_offsets[is_date])
