"""Update a classifier with new rows, which may have new classes and categories."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.incremental.additive import update_additive_on_batch
from rosenblatt.core.incremental.update import UpdateResult, update_on_batch
from rosenblatt.core.metrics.drift import BinnedValues, sort_scores
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.forking import fork_safe
from rosenblatt.io.options import warn_caller
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.stored_keys import SCHEMA_KEYS
from rosenblatt.tasks.classification.new_classes import extend_classes
from rosenblatt.tasks.requests import UpdateRequest
from rosenblatt.tasks.rows.updating import (
    UpdatedModel,
    build_update_dataset,
    check_no_regression,
    encode_update_rows,
    read_update_batches,
    warn_if_metric_dropped,
    write_update,
)

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


_UPDATERS: dict[str, Callable[..., UpdateResult]] = {"additive": update_additive_on_batch}
"""By the model's `type_name`. Any other model uses `update_on_batch`."""


@fork_safe
def compute_estimator_update(model: BaseEstimator, X: Any, y: Any, sample_weight: Any, force: bool) -> UpdatedModel:
    """Return the updated model and its metrics, and leave `model` unchanged."""
    from rosenblatt.estimators.conversion import build_artifact, encode_model_input
    from rosenblatt.estimators.validation import validate_labels

    artifact = build_artifact(model)
    artifact.result.check_updatable()
    batches = encode_model_input(model, X, extends_model=True)
    y = validate_labels(y, sum(batch.X.shape[0] for batch in batches))
    return _update_artifact(artifact, batches, y, sample_weight, force, warn_caller)


def update_from_files(artifact: ModelArtifact, request: UpdateRequest) -> dict[str, Any]:
    """Write the updated model to `request.output`, and return what `rosenblatt update --json` prints."""
    artifact.result.check_updatable()
    batches = read_update_batches(artifact, request, artifact.result.classes)
    y = np.concatenate([np.asarray(batch.y, object) for batch in batches])
    updated = _update_artifact(artifact, batches, y, None, request.force, request.read_options.on_note)
    return write_update(artifact, updated, len(y), request.output)


def _update_artifact(
    artifact: ModelArtifact,
    batches: list[EncodedRows],
    y: Array,
    sample_weight: Any,
    force: bool,
    on_warning: Callable[[str], None],
) -> UpdatedModel:
    """Return the updated model. Unless `force` is true, raise InputError if it is significantly worse."""
    old_result = artifact.result
    y, classes = extend_classes(old_result.classes, y)
    features = encode_update_rows(artifact, batches, force)
    dataset = build_update_dataset(features.X, y, classes, sample_weight, batches)
    updater = _UPDATERS.get(old_result.model.type_name, update_on_batch)
    training_set = dataset
    # A model that uses only the text of its table stores the first column of that text, which new categories shift.
    text_offset = old_result.search.metrics.get("text_offset") if old_result.search else None
    if text_offset:
        text_offset = features.text_offset or text_offset
        training_set = replace(dataset, X=_clear_leading_columns(dataset.X, text_offset))
    update = updater(
        old_result, training_set, features.old_column_indices, features.old_model_input, features.initializer
    )
    check_no_regression(update, force)
    new_result, metrics, _ = update
    if text_offset and new_result.search:
        new_result.search = replace(new_result.search, metrics=new_result.search.metrics | {"text_offset": text_offset})
    if metrics and len(classes) == len(old_result.classes):
        warn_if_metric_dropped(old_result, "accuracy", metrics["before"], on_warning)
    _merge_distributions(old_result, new_result, dataset, features.old_column_indices)
    header = _add_label_spellings(features.header, old_result.classes, classes)
    return UpdatedModel(replace(artifact, result=new_result, features_header=header), metrics)


def _clear_leading_columns(X: CsrMatrix, column_count: int) -> CsrMatrix:
    """Return a copy of X with zeros in its first `column_count` columns."""
    X = sparse.csr_array(X, copy=True)
    X.data[X.indices < column_count] = 0
    X.eliminate_zeros()
    return X


def _add_label_spellings(header: dict[str, Any] | None, old_classes: Array, classes: Array) -> dict[str, Any] | None:
    """Return the features header, in which a table's schema has a spelling for each of `classes`."""
    if not header or header["kind"] != "table":
        return header
    schema = SCHEMA_KEYS.from_stored(header["schema"])
    spellings = dict(zip(old_classes.tolist(), schema.get("label_spellings", []), strict=False))
    schema["label_spellings"] = [spellings.get(label, str(label)) for label in classes.tolist()]
    return header | {"schema": SCHEMA_KEYS.to_stored(schema)}


def _merge_distributions(
    old_result: TrainingResult, new_result: TrainingResult, dataset: Dataset, old_columns: Array
) -> None:
    """Give `new_result` the training distributions of `old_result`, with the rows of `dataset` added."""
    if (
        isinstance(old_result, CalibratedResult)
        and isinstance(new_result, CalibratedResult)
        and old_result.distributions
    ):
        X = dataset.select_active_rows().X
        weight_ratio = X.shape[0] / old_result.summary.row_count
        scores = new_result.model.compute_scores(X)
        new_result.distributions = old_result.distributions.add_batch(X, scores, old_columns, weight_ratio)
        if len(new_result.classes) != len(old_result.classes):  # The old scores no longer mean the same.
            new_result.distributions.scores = BinnedValues.from_deciles(sort_scores(scores))
