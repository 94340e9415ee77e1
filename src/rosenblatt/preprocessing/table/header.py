"""Load and validate the parts of a `TableFeatureEncoder` from its entry in the header of a model file."""

from typing import Any

import numpy as np

from rosenblatt.errors import InputError
from rosenblatt.io.description import FileLayout
from rosenblatt.io.tables.time_zones import is_valid_zone
from rosenblatt.preprocessing.table.date_parts import DATE_PARTS_BY_KIND
from rosenblatt.preprocessing.table.encoders import CategoryEncoder, NumericEncoder
from rosenblatt.preprocessing.table.imputation import Imputation
from rosenblatt.preprocessing.table.schema import Schema
from rosenblatt.preprocessing.text.encoders import HashingTextEncoder, TextEncoder, load_text_encoder
from rosenblatt.stored_keys import SCHEMA_KEYS


def load_schema(header: dict[str, Any]) -> Schema:
    """Return the validated schema."""
    attributes = SCHEMA_KEYS.from_stored(header["schema"])
    if attributes.get("layout"):
        attributes["layout"] = FileLayout.from_dict(attributes["layout"])
    schema = Schema(**attributes)
    _check_header(_are_distinct_strings(schema.column_names))
    _check_header(_are_distinct_strings(schema.numeric_columns + schema.string_columns))
    string_lists = [
        schema.missing_markers,
        schema.literal_columns,
        schema.date_columns,
        schema.label_spellings,
        schema.expected_encodings,
        *schema.category_orders.values(),
        [schema.label_column, schema.weight_column or "", schema.group_column or ""],
        [*schema.cell_formats.values(), *schema.literal_markers.values(), *schema.dropped_columns.values()],
    ]
    _check_header(all(map(_is_string_list, string_lists)))
    _check_header({*schema.date_columns, *schema.duration_columns} <= set(schema.numeric_columns))
    _check_header(set(schema.minute_columns) <= set(schema.duration_columns))
    original_column_count = len(schema.column_names) - 1 + len(schema.indicator_positions)
    _check_header(all(position in range(original_column_count) for position in schema.indicator_positions.values()))
    _check_header(set(schema.date_kinds.values()) <= DATE_PARTS_BY_KIND.keys())
    _check_header(set(schema.input_columns) <= set(schema.column_names))
    _check_header(all(map(is_valid_zone, schema.time_zones.values())))
    return schema


def load_numeric_encoder(header: dict[str, Any], schema: Schema) -> NumericEncoder:
    """Return the validated encoder of the numeric columns."""
    column_count = len(schema.numeric_columns)
    parameters = np.array([header["fills"], header["centres"], header["scales"]], float)
    _check_header(parameters.shape == (3, column_count))
    fill_values, centres, scales = parameters
    _check_header(bool(np.isfinite(parameters).all() and (scales > 0).all()))

    date_limits = [(int(index), float(lower), float(upper)) for index, lower, upper in header.get("date_limits", [])]
    _check_header(all(0 <= index < column_count and lower <= upper for index, lower, upper in date_limits))
    summaries = np.array([header.get("standard_deviations", []), header.get("missing_fractions", [])], float)
    _check_header(summaries.shape in ((2, 0), (2, column_count)))
    return NumericEncoder(fill_values, centres, scales, date_limits, *summaries)


def load_category_encoders(header: dict[str, Any], schema: Schema) -> list[CategoryEncoder]:
    """Return the validated encoders of the categorical columns, which are the first of the string columns."""
    _check_header(len(header["categories"]) == len(schema.string_columns))
    # The entry of a text column is None.
    category_lists = [categories for categories in header["categories"] if categories is not None]
    _check_header(all(map(_are_distinct_strings, category_lists)))
    _check_header(len(header["imputations"]) >= len(category_lists))

    offsets = np.cumsum([0, *map(len, category_lists)])
    all_frequencies = np.full(offsets[-1], header["shares"], float)
    encoders = []
    for index, categories in enumerate(category_lists):
        name = schema.string_columns[index]
        frequencies = all_frequencies[offsets[index] : offsets[index + 1]]
        imputation = Imputation.from_header(header["imputations"][index], len(categories))
        encoders.append(CategoryEncoder(name, categories, schema.get_missing_markers(name), frequencies, imputation))
    return encoders


def load_text_encoders(header: dict[str, Any], names: list[str]) -> list[TextEncoder | HashingTextEncoder]:
    """Return the encoders of the text columns `names`. A file of format 1 or 2 stores no entries for them."""
    entries = header.get("texts") or [None] * len(names)
    return [load_text_encoder(name, entry) for name, entry in zip(names, entries, strict=True)]


def _check_header(is_valid: bool) -> None:
    if not is_valid:
        raise InputError("its encoding of the columns is malformed")


def _is_string_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(element, str) for element in value)


def _are_distinct_strings(value: Any) -> bool:
    """Return whether `value` is a non-empty list of strings without duplicates."""
    return _is_string_list(value) and 0 < len(value) == len(set(value))
