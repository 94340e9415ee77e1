"""The inputs of an ONNX graph, and the nodes that encode them as `TableFeatureEncoder` does."""

import numpy as np
import polars as pl

from rosenblatt.core.models.onnx_rows import OnnxRows
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list
from rosenblatt.io.tables.cells import parse_cells
from rosenblatt.preprocessing.base import FeatureEncoder
from rosenblatt.preprocessing.onnx.dates import add_date_parser
from rosenblatt.preprocessing.onnx.graph import OnnxGraphBuilder
from rosenblatt.preprocessing.onnx.strings import add_category_codes, find_graph_code
from rosenblatt.preprocessing.table.date_parts import DATE_PARTS
from rosenblatt.preprocessing.table.features import TableFeatureEncoder
from rosenblatt.preprocessing.table.schema import MISSING_CATEGORY, Schema

type _DatePartTensors = dict[int, dict[str, str]]
"""For each date's index among the numeric columns, the `DateTensors.part_indices` of that date."""


def add_encoded_inputs(graph: OnnxGraphBuilder, encoder: FeatureEncoder) -> OnnxRows:
    """Add the graph's inputs and the nodes that encode them, and return the encoded rows.

    A model with categorical columns has one input per column. Any other model has a single input, the matrix "X".
    """
    if not isinstance(encoder, TableFeatureEncoder):
        X = graph.add_input("X", float, encoder.feature_count)
        return OnnxRows.from_tensor(graph, X, encoder.feature_count)
    if encoder.text_encoders:
        text_columns = format_list([text_encoder.name for text_encoder in encoder.text_encoders])
        raise InputError(
            f"Free text cannot be exported: {text_columns}. Train with these columns in `ignore=` or `categorical=`."
        )
    if not encoder.category_encoders:
        X = graph.add_input("X", float, encoder.feature_count)
        return OnnxRows(graph, _add_numeric_imputation(graph, X, encoder), [], encoder.build_scaling())

    numeric_columns, date_part_tensors = _add_numeric_inputs(graph, encoder.schema)
    category_codes = _add_categorical_inputs(graph, encoder, date_part_tensors)
    numeric_tensor = None
    if numeric_columns:
        numeric_tensor = _add_numeric_imputation(graph, graph.add("Concat", *numeric_columns, axis=1), encoder)
    return OnnxRows(graph, numeric_tensor, category_codes, encoder.build_scaling())


def _add_numeric_inputs(graph: OnnxGraphBuilder, schema: Schema) -> tuple[list[str], _DatePartTensors]:
    """Add an input for each number and date. Return a tensor of shape rows × 1 for each, and the dates' parts."""
    columns = []
    date_part_tensors = {}
    for column_index, name in enumerate(schema.numeric_columns):
        if name in schema.date_columns:
            dates = add_date_parser(graph, graph.add_input(name, object), name, schema)
            values = dates.days
            date_part_tensors[column_index] = dates.part_indices
        else:
            values = graph.add_input(name, float)
        columns.append(graph.add("Unsqueeze", values, [1]))
    return columns, date_part_tensors


def _add_categorical_inputs(
    graph: OnnxGraphBuilder, encoder: TableFeatureEncoder, date_part_tensors: _DatePartTensors
) -> list[tuple[str, Array]]:
    """Return each categorical column's tensor of codes and its imputed vector. A date part has no input of its own."""
    category_codes = []
    for category_encoder in encoder.category_encoders:
        if date_part := encoder.schema.date_parts.get(category_encoder.name):
            categories = [*DATE_PARTS[date_part.part], MISSING_CATEGORY]
            code_table = [find_graph_code(category_encoder, category) for category in categories]
            codes = graph.add("Gather", code_table, date_part_tensors[date_part.column_index][date_part.part])
        else:
            codes = add_category_codes(graph, graph.add_input(category_encoder.name, object), category_encoder)
        imputed_vector = category_encoder.imputation.to_dense(len(category_encoder.categories))
        category_codes.append((codes, imputed_vector))
    return category_codes


def _add_numeric_imputation(graph: OnnxGraphBuilder, values: str, encoder: TableFeatureEncoder) -> str:
    """Return `values`, of shape rows × numeric columns, with missing values imputed and dates clipped."""
    numeric_encoder = encoder.numeric_encoder
    is_missing = graph.add("IsNaN", values)
    for marker in parse_cells(pl.Series(encoder.schema.missing_markers, dtype=pl.String)).primary_values:
        if not np.isnan(marker):  # The marker is a number, such as -999.
            is_missing = graph.add("Or", is_missing, graph.add("Equal", values, marker))
    values = graph.add("Where", is_missing, numeric_encoder.fill_values, values)
    if not numeric_encoder.date_limits:
        return values

    lower_limits = np.full(len(numeric_encoder.fill_values), -np.inf)
    upper_limits = np.full(len(numeric_encoder.fill_values), np.inf)
    for column_index, lower_limit, upper_limit in numeric_encoder.date_limits:
        lower_limits[column_index] = lower_limit
        upper_limits[column_index] = upper_limit
    return graph.add("Min", graph.add("Max", values, lower_limits), upper_limits)
