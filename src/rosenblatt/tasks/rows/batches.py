"""Read and score the rows of files with a trained model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rosenblatt.core.models.base import SCORE_BATCH_SIZE
from rosenblatt.core.models.kernel_model import move_to_device
from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sources import open_input_file
from rosenblatt.persistence.features import load_features, load_scaling
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.tasks.data_loading import check_labels_file


def get_stored_schema(artifact: ModelArtifact) -> dict[str, Any]:
    """Return the table schema under its stored keys. It is empty unless the model was trained on a table."""
    features_header = artifact.features_header or {}
    return features_header.get("schema") or {}


def read_batches(
    artifact: ModelArtifact, paths: list[str], read_options: ReadOptions, classes: Array | None = None
) -> Iterator[EncodedRows]:
    """Yield the encoded rows of the files, in batches small enough that their scores take little memory.

    With `classes`, the files must have labels, which are parsed as values of that type.
    """
    features = load_features(artifact)
    batch_size = max(1, SCORE_BATCH_SIZE // len(artifact.result.classes))
    check_labels_file(paths, read_options)
    schema = get_stored_schema(artifact)
    if schema:
        labels = [*map(str, artifact.result.classes.tolist()), *schema.get("label_spellings", ())]
        read_options = replace(read_options, expected_encodings=schema.get("encodings", ()), expected_labels=labels)
    for path in paths:
        input_file = open_input_file(path, read_options)
        if not artifact.features_header:
            # The model was fitted on arrays, so the format of each file determines the encoder.
            features = load_features(artifact, input_file)
        for rows in features.read_source(input_file, read_options, classes):
            yield from _split_rows(rows, batch_size)


def _split_rows(rows: EncodedRows, batch_size: int) -> Iterator[EncodedRows]:
    row_count = rows.X.shape[0]
    if row_count <= batch_size:
        yield rows
        return
    for start in range(0, row_count, batch_size):
        yield rows.slice_rows(slice(start, start + batch_size))


def compute_batch_scores(artifact: ModelArtifact, rows: EncodedRows) -> Array:
    """Return the scores, with shape (rows, outputs), after applying the artifact's `StandardScaler`, if any."""
    model = move_to_device(artifact.result.model, artifact.device)
    scaling = load_scaling(artifact)
    if scaling:
        return model.compute_scores(scaling.transform(rows.X))
    return model.compute_scores(rows.X)
