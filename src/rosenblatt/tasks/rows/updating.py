"""The steps of an update that do not depend on the type of the labels."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from rosenblatt.core.data.dataset import Dataset, make_dataset
from rosenblatt.core.data.matrix import CsrMatrix, Matrix, as_matrix, check_value_range, vstack_matrices
from rosenblatt.core.incremental.update import UpdateResult
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_update_metrics
from rosenblatt.io.output import StrPath
from rosenblatt.persistence.features import load_features, load_scaling
from rosenblatt.persistence.model_file import ModelArtifact, write_model
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.tasks.data_loading import SPARSE_ENTRY_BYTES
from rosenblatt.tasks.requests import UpdateRequest
from rosenblatt.tasks.rows.batches import read_batches

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder
    from rosenblatt.preprocessing.table.schema import ParsedBlock

# An accuracy drop of more than _MAX_ACCURACY_DROP plus _DROP_STANDARD_ERRORS standard errors is explained neither by
# chance nor by ordinary drift.
_MAX_ACCURACY_DROP = 0.1
_DROP_STANDARD_ERRORS = 3

_UPDATE_MEMORY_DIVISOR = 4
"""The new rows may take the memory limit divided by this."""


class UpdatedModel(NamedTuple):
    """The model after an update."""

    artifact: ModelArtifact
    validation_metrics: dict[str, Any] | None
    """The metrics `before` and `after` on new rows that were held out, or None if the rows are too few."""


@dataclass
class UpdateFeatures:
    """The encoded rows of an update, and how their columns relate to those of the old model."""

    X: Matrix
    header: dict[str, Any] | None
    """The features header of the new model."""
    old_column_indices: Array
    """The index of each old column among the new columns."""
    old_model_input: Matrix | None = None
    """The rows as the old model would receive them, if that differs, as it does for much later dates."""
    initializer: CsrMatrix | None = None
    """Row j gives the initial weights of new column j as a combination of the weights of old columns."""
    text_offset: int = 0
    """For a table, the index of the first column of its texts."""


def read_update_batches(artifact: ModelArtifact, request: UpdateRequest, classes: Array) -> list[EncodedRows]:
    """Return all the labelled rows of the files, or raise InputError if there are none or they exceed the memory."""
    read_options = replace(request.read_options, extends_model=True)
    remaining_bytes = request.memory_limit // _UPDATE_MEMORY_DIVISOR
    batches = []
    for batch in read_batches(artifact, request.paths, read_options, classes):
        batches.append(batch)
        remaining_bytes -= SPARSE_ENTRY_BYTES * batch.X.size
        if remaining_bytes < 0:
            raise InputError("An update requires all its rows in memory. Increase `memory=`, or use smaller batches.")
    if not batches:
        raise InputError(f"{', '.join(request.paths)} has no row with a label.")
    return batches


def _check_no_shifted_columns(artifact: ModelArtifact, blocks: list[ParsedBlock]) -> None:
    """Raise InputError if a numeric column of a table has become empty, or appears to have another unit."""

    if not artifact.features_header or artifact.features_header["kind"] != "table":
        return
    detector = cast("TableFeatureEncoder", load_features(artifact)).make_shift_detector()
    if messages := detector.add_blocks(blocks).describe_columns("The new rows"):
        raise InputError(f"{' '.join(messages)} Correct the rows. To update regardless, pass `force=True`.")


def encode_update_rows(artifact: ModelArtifact, batches: list[EncodedRows], force: bool) -> UpdateFeatures:
    """Return the encoded rows. The encoder of a table is first extended with the new categories and n-grams."""
    blocks = _list_blocks(batches)
    if blocks and not force:
        _check_no_shifted_columns(artifact, blocks)
    header = artifact.features_header
    # A scaler has no statistics for new columns, so its encoder is not extended.
    if not header or header["kind"] != "table" or artifact.scaler_attributes is not None:
        X = _stack_and_scale(artifact, [batch.X for batch in batches])
        return UpdateFeatures(X, header, np.arange(artifact.result.n_features))

    old_encoder = cast("TableFeatureEncoder", load_features(artifact))
    encoder, old_column_indices = old_encoder.extend(blocks)
    old_model_input = _encode_with_old_date_limits(encoder, old_encoder, blocks)
    X = _stack_and_scale(artifact, [encoder.encode_block(block) for block in blocks])
    initializer = encoder.build_initializer(old_column_indices)
    return UpdateFeatures(
        X, encoder.to_header(), old_column_indices, old_model_input, initializer, encoder.text_offsets[0]
    )


def build_update_dataset(
    X: Matrix, y: Array, classes: Array, sample_weight: Any, batches: list[EncodedRows]
) -> Dataset:
    """Return the dataset, with the groups of `batches` and, without `sample_weight`, their weights."""
    blocks = _list_blocks(batches)
    dataset = make_dataset(X, y, classes, sample_weight)
    if sample_weight is None:
        _attach_weights(dataset, blocks)
    if blocks and all(block.groups is not None for block in blocks):
        dataset.groups = np.concatenate([block.groups for block in blocks])
    return dataset


def check_no_regression(update: UpdateResult, force: bool) -> None:
    """Raise InputError if the updated model is significantly worse, unless `force` is true."""
    if update.validation_metrics and update.is_worse and not force:
        raise InputError(
            f"The update would make the model clearly worse. {format_update_metrics(update.validation_metrics, ' ')} "
            "Check the new rows, or retrain on all the data. To update regardless, pass `force=True`."
        )


def warn_if_metric_dropped(
    old_result: TrainingResult, name: str, new_row_metrics: dict[str, float], on_warning: Callable[[str], None]
) -> None:
    """Warn if the old model's accuracy, or its precision at 1, is far lower on the new rows than in training."""
    if not old_result.search:
        return
    cv_value = old_result.search.metrics[name]
    value = new_row_metrics[name]
    if cv_value - value > _MAX_ACCURACY_DROP + _DROP_STANDARD_ERRORS * new_row_metrics[f"{name}_spread"]:
        on_warning(
            f"The old model gets {value:.1%} of the new rows right, against {cv_value:.1%} in training. "
            "Check that their labels and columns mean the same. If the data has really changed, train anew."
        )


def write_update(old_artifact: ModelArtifact, updated: UpdatedModel, row_count: int, path: StrPath) -> dict[str, Any]:
    """Write the updated model, and return what `rosenblatt update --json` prints."""
    write_model(path, updated.artifact)
    old_result = old_artifact.result
    new_result = updated.artifact.result
    old_classes = old_result.classes.tolist()
    return {
        "rows": row_count,
        "classes": new_result.classes,
        "new_classes": [label for label in new_result.classes.tolist() if label not in old_classes],
        "new_categories": new_result.n_features - old_result.n_features,
        "updates": new_result.n_updates - old_result.n_updates,
        "held_out": updated.validation_metrics,
        "output": os.fspath(path),
    }


def _list_blocks(batches: list[EncodedRows]) -> list[ParsedBlock]:
    return [batch.parsed_block for batch in batches if batch.parsed_block]


def _encode_with_old_date_limits(
    encoder: TableFeatureEncoder, old_encoder: TableFeatureEncoder, blocks: list[ParsedBlock]
) -> Matrix | None:
    """Return the rows encoded with the date limits of `old_encoder`, or None if `encoder` has the same limits."""
    if encoder.numeric_encoder.date_limits == old_encoder.numeric_encoder.date_limits:
        return None
    encoder = replace(encoder, numeric_encoder=old_encoder.numeric_encoder)
    # Encoding modifies the numeric values in place.
    matrices = [encoder.encode_block(replace(block, numeric_values=block.numeric_values.copy())) for block in blocks]
    return vstack_matrices(matrices)


def _stack_and_scale(artifact: ModelArtifact, matrices: list[Matrix]) -> Matrix:
    """Return the rows as one validated matrix, after the artifact's `StandardScaler` if it has one."""
    scaling = load_scaling(artifact)
    X = as_matrix(vstack_matrices(matrices))
    check_value_range(X)
    has_fixed_columns = scaling or artifact.feature_names is not None
    if has_fixed_columns and X.shape[1] > artifact.result.n_features:
        raise InputError(
            f"The rows have new indices: {X.shape[1]} features, where the model has {artifact.result.n_features}. "
            "A model with a scaler or named columns cannot add features."
        )
    if scaling:
        return scaling.transform(X)
    return X


def _attach_weights(dataset: Dataset, blocks: list[ParsedBlock]) -> None:
    """Set the weights of `dataset` from the weight column of the files, if they have one."""
    has_weights = [len(block.weights) > 0 for block in blocks]
    if not any(has_weights):
        return
    if not all(has_weights):
        raise InputError("Only some of the files have the column of weights. Update with them one at a time.")
    dataset.weights = np.concatenate([block.weights for block in blocks])
