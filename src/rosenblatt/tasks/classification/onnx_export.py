"""Write a classifier as an ONNX graph. Its feature encoder adds the inputs, and its model adds the scores."""

import json
import os
from typing import Any

import numpy as np

from rosenblatt.core.data.dataset import count_outputs
from rosenblatt.core.models.base import SupportsOnnx
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.io import output_kinds
from rosenblatt.io.output import StrPath, write_atomically
from rosenblatt.persistence.features import load_features, load_scaling
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import FeatureEncoder
from rosenblatt.preprocessing.onnx.graph import OnnxGraphBuilder
from rosenblatt.preprocessing.onnx.imputation import add_mean_scores
from rosenblatt.preprocessing.onnx.inputs import add_encoded_inputs
from rosenblatt.preprocessing.table.features import TableFeatureEncoder

_MAX_LISTED_COLUMNS = 8


def write_onnx(artifact: ModelArtifact, path: StrPath) -> dict[str, Any]:
    """Write the graph, and return what `to_onnx` returns."""
    features = load_features(artifact)
    graph = OnnxGraphBuilder()
    scores = _add_scores(graph, artifact, features)
    _add_outputs(graph, artifact.result, scores)

    metadata = {}
    column_names = _get_column_names(artifact, features)
    if column_names is None:
        column_names = features.get_feature_names(range(min(features.feature_count, _MAX_LISTED_COLUMNS)))
    else:
        metadata["columns"] = json.dumps(column_names)
    with write_atomically(path, output_kinds.ONNX_OUTPUT) as file:
        file.write(graph.serialise(metadata))
    return {
        "output": os.fspath(path),
        "features": features.feature_count,
        "classes": artifact.result.classes,
        "inputs": [graph_input.name for graph_input in graph.inputs],
        "columns": column_names[:_MAX_LISTED_COLUMNS],
    }


def _get_column_names(artifact: ModelArtifact, features: FeatureEncoder) -> list[str] | None:
    """Return the names of the input columns, or None if the model was trained without names."""
    if isinstance(features, TableFeatureEncoder):
        return list(features.schema.input_columns)
    if artifact.feature_names is None:
        return None
    return list(artifact.feature_names)


def _add_scores(graph: OnnxGraphBuilder, artifact: ModelArtifact, features: FeatureEncoder) -> str:
    """Add the inputs and the nodes that encode and score them, and return the name of the scores tensor."""
    rows = add_encoded_inputs(graph, features).apply_scaling(load_scaling(artifact))
    model = artifact.result.model
    if not isinstance(model, SupportsOnnx):
        raise InputError(f"ONNX export requires a linear, additive or kernel model; got {model.description}.")
    if rows.category_codes and isinstance(features, TableFeatureEncoder) and features.uses_category_draws:
        return add_mean_scores(rows, features.draw_category_codes(), model.add_to_graph)
    return model.add_to_graph(rows)


def _add_outputs(graph: OnnxGraphBuilder, result: TrainingResult, scores: str) -> None:
    """Add the outputs `label`, `scores` and, for a calibrated model, `probabilities`."""
    class_count = len(result.classes)
    logits = scores
    if class_count == 2:
        # A binary model has one score s, for which the logits are (0, s).
        logits = graph.add("Mul", scores, [0.0, 1.0])
    probabilities = graph.add("Softmax", logits, axis=1)
    class_index = _add_class_index(graph, result, scores, probabilities)

    classes = result.classes
    if classes.dtype.kind in "UT":
        classes = classes.astype(object)
    graph.add_output("label", graph.add("Gather", classes, class_index), classes.dtype)
    graph.add_output("scores", scores, float, count_outputs(result.classes))
    if result.has_probabilities:
        graph.add_output("probabilities", probabilities, float, class_count)


def _add_class_index(graph: OnnxGraphBuilder, result: TrainingResult, scores: str, probabilities: str) -> str:
    """Add the nodes that select each row's class index, and return the name of their output."""
    if result.threshold is not None:
        positive_probability = graph.add("Gather", probabilities, result.positive_index, axis=1)
        is_positive = graph.add("GreaterOrEqual", positive_probability, float(result.threshold))
        return graph.add("Where", is_positive, result.positive_index, 1 - result.positive_index)
    if len(result.classes) == 2:
        score = graph.add("Gather", scores, 0, axis=1)
        return graph.cast(graph.add("GreaterOrEqual", score, 0.0), np.int64)
    return graph.add("ArgMax", scores, axis=1, keepdims=0)
