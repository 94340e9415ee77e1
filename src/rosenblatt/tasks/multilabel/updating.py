"""Update a multilabel model with new rows, which may have new labels, categories and n-grams."""

import difflib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.incremental.multilabel import LabelledBatch, update_multilabel_on_batch
from rosenblatt.core.model_selection.multilabel.result import MultilabelResult
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.forking import fork_safe
from rosenblatt.formatting import format_list
from rosenblatt.io.options import warn_caller
from rosenblatt.io.tables.spellings import normalise_word
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.preprocessing.table.multilabel import build_indicator_matrix
from rosenblatt.tasks.classification.new_classes import check_for_typos
from rosenblatt.tasks.multilabel.evaluation import RAW_CELL_CLASSES, read_label_sets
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


_MIN_TYPO_SIMILARITY = 0.8


@fork_safe
def compute_estimator_update(model: BaseEstimator, X: Any, y: Any, sample_weight: Any, force: bool) -> UpdatedModel:
    """Return the updated model and its metrics, and leave `model` unchanged."""
    from rosenblatt.estimators.conversion import build_artifact, encode_model_input
    from rosenblatt.estimators.label_lists import to_label_sets

    artifact = build_artifact(model)
    artifact.result.check_updatable()
    batches = encode_model_input(model, X, extends_model=True)
    row_count = sum(batch.X.shape[0] for batch in batches)
    old_labels = artifact.result.classes
    if _is_indicator_matrix(y, len(old_labels)):
        labels, indicators = _encode_label_matrix(y, row_count, old_labels)
    else:
        label_sets = [sorted(map(str, label_set)) for label_set in to_label_sets(y, row_count)]
        labels, indicators = _encode_label_sets(label_sets, old_labels)
    return _update_artifact(artifact, batches, labels, indicators, sample_weight, force, warn_caller)


def update_from_files(artifact: ModelArtifact, request: UpdateRequest) -> dict[str, Any]:
    """Write the updated model to `request.output`, and return what `rosenblatt update --json` prints."""
    artifact.result.check_updatable()
    batches = read_update_batches(artifact, request, RAW_CELL_CLASSES)
    label_sets = [label_set for batch in batches for label_set in read_label_sets(artifact, batch)]
    labels, indicators = _encode_label_sets(label_sets, artifact.result.classes)
    updated = _update_artifact(artifact, batches, labels, indicators, None, request.force, request.read_options.on_note)
    return write_update(artifact, updated, len(label_sets), request.output)


def _is_indicator_matrix(y: Any, label_count: int) -> bool:
    """Return whether y is a matrix. A list of lists is one if every row has a 0 or a 1 for each label."""
    if hasattr(y, "shape"):
        return len(y.shape) == 2
    return all(isinstance(row, list | tuple) and len(row) >= label_count and set(row) <= {0, 1} for row in y)


def _encode_label_matrix(y: Any, row_count: int, old_labels: Array) -> tuple[Array, CsrMatrix]:
    """Return the old labels followed by any new ones, and the columns of y in that order."""
    from rosenblatt.estimators.validation import validate_label_matrix

    names, matrix = validate_label_matrix(y, row_count)
    if not hasattr(y, "columns") and len(names) == len(old_labels):
        return old_labels, matrix
    column_indices = {name: index for index, name in enumerate(names.tolist())}
    if missing_labels := [label for label in old_labels.tolist() if label not in column_indices]:
        raise InputError(f"y has no column for the model's labels {format_list(missing_labels)}.")
    old_indices = [column_indices[label] for label in old_labels.tolist()]
    order = np.append(old_indices, np.setdiff1d(np.arange(len(names)), old_indices))
    return names[order], matrix[:, order]


def _encode_label_sets(label_sets: list[list[str]], old_labels: Array) -> tuple[Array, CsrMatrix]:
    """Return the old labels followed by any new ones, and the 0/1 matrix of `label_sets`."""
    _, unknown_sets = build_indicator_matrix(label_sets, old_labels)
    spellings = {normalise_word(name): name for name in sorted(chain.from_iterable(unknown_sets), reverse=True)}
    new_labels: list[Any] = sorted(spellings.values())
    if all(isinstance(label, int) for label in old_labels.tolist()):
        if invalid_labels := [name for name in new_labels if not name.removeprefix("-").isdecimal()]:
            raise InputError(f"The model's labels are integers, but the new rows have {format_list(invalid_labels)}.")
        new_labels = sorted(set(map(int, new_labels)))
    labels = np.array([*old_labels.tolist(), *new_labels], object if old_labels.dtype == object else None)
    indicators, _ = build_indicator_matrix(label_sets, labels)
    return labels, indicators


def _check_for_misspelt_labels(labels: Array, indicators: CsrMatrix, old_labels: Array) -> None:
    """Raise `InputError` for a rare new label that resembles an old one. Other rare labels are usual."""
    old_names = list(map(str, old_labels.tolist()))
    new_counts = zip(
        labels[len(old_labels) :].tolist(), indicators.sum(axis=0)[len(old_labels) :].tolist(), strict=True
    )
    similar_counts = {
        label: int(count)
        for label, count in new_counts
        if isinstance(label, str) and difflib.get_close_matches(label, old_names, n=1, cutoff=_MIN_TYPO_SIMILARITY)
    }
    try:
        check_for_typos(Counter(similar_counts), indicators.shape[0], old_labels)
    except InputError as error:
        raise InputError(f"{error} To add such labels regardless, pass `force=True`.") from None


def _update_artifact(
    artifact: ModelArtifact,
    batches: list[EncodedRows],
    labels: Array,
    indicators: CsrMatrix,
    sample_weight: Any,
    force: bool,
    on_warning: Callable[[str], None],
) -> UpdatedModel:
    """Return the updated model. Unless `force` is true, raise InputError if it is significantly worse."""
    if not force:
        _check_for_misspelt_labels(labels, indicators, artifact.result.classes)
    features = encode_update_rows(artifact, batches, force)
    row_indices = np.arange(features.X.shape[0])
    # Each row is its own class in the dataset, which requires at least two.
    classes = np.arange(max(2, len(row_indices)))
    dataset = build_update_dataset(features.X, row_indices, classes, sample_weight, batches)
    batch = LabelledBatch(dataset, sparse.csr_array(indicators, dtype=float), labels)
    old_result = cast(MultilabelResult, artifact.result)
    update = update_multilabel_on_batch(old_result, batch, features.old_column_indices, features.initializer)
    check_no_regression(update, force)
    if update.validation_metrics:
        warn_if_metric_dropped(old_result, "precision_at_1", update.validation_metrics["before"], on_warning)
    new_artifact = replace(artifact, result=update.result, features_header=features.header)
    return UpdatedModel(new_artifact, update.validation_metrics)
