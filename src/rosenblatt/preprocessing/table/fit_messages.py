"""The summary, warnings and errors with which `TableFitter` describes the columns of the training tables."""

from collections.abc import Sequence

from rosenblatt.formatting import format_list
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.cells import CELL_STRING, parse_cells
from rosenblatt.io.tables.spellings import describe_merged_spellings
from rosenblatt.messages import Message
from rosenblatt.preprocessing.table.column_types import DROP_MESSAGE_KEYS, DROP_REASONS, ColumnTypeInferrer
from rosenblatt.preprocessing.table.features import TableFeatureEncoder
from rosenblatt.preprocessing.table.profiles import ColumnProfiles
from rosenblatt.preprocessing.table.schema import Schema
from rosenblatt.preprocessing.table.statistics import TableStatistics

_MESSAGE_KEY_BY_DATE_KIND = {"date": "date_columns", "timestamp": "timestamp_columns", "time": "time_columns"}
_MAX_ITEMS_PER_MESSAGE = 12

# Limits for the error about non-numeric values.
_MAX_LISTED_COLUMNS = 30
_MAX_EXAMPLES_PER_COLUMN = 2
_MAX_SUGGESTED_MARKERS = 12


def describe_columns(
    encoder: TableFeatureEncoder,
    inferrer: ColumnTypeInferrer,
    statistics: TableStatistics,
    read_options: ReadOptions,
    position_unit: str,
) -> list[Message]:
    """Return a summary message for each way in which some column is encoded or dropped.

    `position_unit` is the word for the position of a row in the file, such as "line".
    """
    schema = encoder.schema
    items_by_key: dict[str, Sequence[str]] = {}
    numeric_key = "standardised_columns" if statistics.is_scaling_enabled else "numeric_columns"
    items_by_key[numeric_key] = inferrer.select_columns("number")
    items_by_key["duration_columns"] = schema.duration_columns
    for date_kind, key in _MESSAGE_KEY_BY_DATE_KIND.items():
        items_by_key[key] = [name for name in schema.date_columns if schema.date_kinds[name] == date_kind]

    missing_key = "missing_values" if read_options.marks_missing_values else "imputed_values"
    missing_counts = zip(schema.numeric_columns, statistics.count_missing_values(), strict=True)
    items_by_key[missing_key] = [f"{name} ({count:,})" for name, count in missing_counts if count]
    items_by_key["outliers"] = statistics.describe_outliers(schema, position_unit)

    categorical_columns = inferrer.select_columns("category")
    category_counts = {column.name: len(column.categories) for column in encoder.category_encoders}
    items_by_key["categorical_columns"] = [f"{name} ({category_counts[name]:,})" for name in categorical_columns]
    items_by_key["literal_markers"] = [f"{name} ({marker.upper()})" for name, marker in schema.literal_markers.items()]
    items_by_key["merged_spellings"] = [
        Message("column_item", column=name, item=description)
        for name in categorical_columns
        for description in describe_merged_spellings(statistics.find_canonical_spellings(name))
    ]

    items_by_key["text_columns"] = inferrer.select_columns("text")
    items_by_key["weight_column"] = inferrer.select_columns("weight")
    for column_type, key in DROP_MESSAGE_KEYS.items():
        items_by_key[key] = inferrer.select_columns(column_type)
    return [
        Message(key, details=format_list(items, _MAX_ITEMS_PER_MESSAGE)) for key, items in items_by_key.items() if items
    ]


def describe_folds(schema: Schema, read_options: ReadOptions) -> list[Message]:
    """Return the summary messages for the group and time columns that the user named."""
    messages = []
    if schema.group_column and read_options.groups:
        messages.append(Message("group_folds", column=schema.group_column))
    if schema.time_column:
        messages.append(Message("time_folds", column=schema.time_column))
    return messages


def warn_of_dropped_columns(inferrer: ColumnTypeInferrer, table_name: str, read_options: ReadOptions) -> None:
    """Call `read_options.on_warning` for each type of column that was dropped without the user's request."""
    for column_type, reason in DROP_REASONS.items():
        if names := inferrer.select_columns(column_type):
            read_options.on_warning(
                f"Dropped from the features of {table_name}, because {reason}: {', '.join(map(repr, names))}. "
                "To keep a column, name it in numeric=, categorical= or text= of TableEncoder or workflow.train."
            )


def describe_non_numeric_values(schema: Schema, profiles: ColumnProfiles, missing_markers: Sequence[str]) -> str:
    """Return sentences to append to a `NonNumericValueError`, or "" unless several columns have such values.

    They list every affected column, so that the user can correct them all before the next run.
    """
    values_by_column = {}
    for name in schema.numeric_columns:
        if name in profiles.distinct_samples and profiles.has_strings(name):
            values = profiles.distinct_samples[name].values
            is_string = parse_cells(values, missing_markers).cell_types == CELL_STRING
            values_by_column[name] = sorted(values.filter(is_string))
    if len(values_by_column) < 2:
        return ""

    columns = [_describe_examples(name, examples) for name, examples in values_by_column.items()]
    suggested_markers = sorted(set().union(*values_by_column.values()))[:_MAX_SUGGESTED_MARKERS]

    return (
        f" These numeric columns all have non-numeric values: {format_list(columns, _MAX_LISTED_COLUMNS)}. "
        f"To read the values as missing, pass `missing={suggested_markers!r}`. "
        f"To drop the columns, pass `ignore={list(values_by_column)!r}`"
    )


def _describe_examples(column_name: str, examples: list[str]) -> str:
    if not examples:
        return column_name
    return f"{column_name} ({format_list(list(map(repr, examples)), _MAX_EXAMPLES_PER_COLUMN)})"
