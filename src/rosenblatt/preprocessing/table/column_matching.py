"""Match the columns of a table to those of a model's schema, by name or by position."""

from rosenblatt.errors import InputError
from rosenblatt.formatting import format_count, format_list
from rosenblatt.io.formats.delimited.layout import LABEL_COLUMN_NAMES
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.spellings import normalise_string
from rosenblatt.io.tables.table import Table
from rosenblatt.preprocessing.table.schema import UNNAMED_LABEL, Schema


def match_columns(schema: Schema, table: Table, labelled: bool, read_options: ReadOptions) -> dict[str, str]:
    """Return a mapping from the schema's column names to the table's, for the columns that the table has.

    Raise `InputError` if a required column is absent. The label column is required only if `labelled` is true.
    """
    special_columns = [schema.weight_column, schema.group_column, schema.time_column]
    required_columns = [*schema.input_columns, *filter(None, special_columns)]
    requested_label = read_options.label
    if read_options.labels or table.indicator_positions or not requested_label:
        requested_label = table.find_hinted_column("label") or requested_label

    if schema.has_header and table.has_header:
        name_map = _match_by_name(schema, table, table.resolve_columns(read_options.keep))
    else:
        name_map = _match_by_position(schema, table, required_columns, requested_label)
        if (table.has_header or schema.has_header) and not table.is_array:
            read_options.on_note(_describe_positional_match(table, name_map.get(schema.label_column)))

    if absent_columns := [repr(name) for name in required_columns if name not in name_map]:
        raise InputError(f"{table.name} lacks columns that the model needs: {format_list(absent_columns)}.")
    if requested_label:
        name_map[schema.label_column] = table.resolve_column(requested_label)
    if labelled and schema.label_column not in name_map:
        if schema.indicator_positions:
            raise InputError(
                f"{table.name} must have the label columns {format_list(list(schema.indicator_positions))}."
            )
        label_name = f" {schema.label_column!r}" if schema.label_column else ""
        raise InputError(f"{table.name} has no label column{label_name}. Name it with `label=`.")
    return name_map


def _match_by_name(schema: Schema, table: Table, kept_columns: list[str]) -> dict[str, str]:
    """Match by name. An unnamed label is the only extra column, or else the first extra one named like a label."""
    name_map = table.match_column_names(schema.column_names)
    if schema.label_column != UNNAMED_LABEL:
        return name_map
    matched_names = set(name_map.values())
    label_candidates = [name for name in table.column_names if name not in matched_names]
    if len(label_candidates) > 1:
        label_candidates = [name for name in label_candidates if name not in kept_columns]
    if len(label_candidates) != 1:
        label_candidates = [name for name in label_candidates if normalise_string(name) in LABEL_COLUMN_NAMES]
    if label_candidates:
        name_map[UNNAMED_LABEL] = label_candidates[0]
    return name_map


def _match_by_position(
    schema: Schema, table: Table, required_columns: list[str], requested_label: str | None
) -> dict[str, str]:
    """Match the table's columns other than `requested_label` to the schema's, with or without its label column."""
    unlabelled_names = [name for name in schema.column_names if name != schema.label_column]
    table_label = table.resolve_column(requested_label) if requested_label else None
    table_names = [name for name in table.column_names if name != table_label]

    has_pandas_index = table.has_header and table_names[0] == "column 1"  # pandas writes its index without a name.
    if has_pandas_index and schema.column_names[0] in [*required_columns, schema.label_column]:
        del table_names[0]

    for schema_names in (unlabelled_names, schema.column_names):
        if len(table_names) == len(schema_names):
            return dict(zip(schema_names, table_names, strict=True))
    raise InputError(
        f"{table.name} has {format_count(len(table.column_names), 'column')}. Without a header on both sides, columns "
        f"are matched by position, and the model needs {len(unlabelled_names)}, or {len(unlabelled_names) + 1} with "
        "the label."
    )


def _describe_positional_match(table: Table, label_name: str | None) -> str:
    note = f"{table.name}: only one side has a header, so columns go by position"
    if label_name is None:
        return f"{note}."
    return f"{note}, and {label_name!r} is taken for the label."
