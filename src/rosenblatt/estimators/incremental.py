"""Prepare an estimator's result and input for `partial_fit` and `warm_start`."""

from typing import Any

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset, apply_class_weights, compute_class_weights, make_dataset
from rosenblatt.core.incremental.extension import extend_classes
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.estimators.base import BasePerceptron
from rosenblatt.estimators.validation import (
    find_validated_classes,
    validate_labels,
    validate_rows,
    validate_training_rows,
)


def get_warm_start_result(estimator: BasePerceptron, classes: Any, allow_new_classes: bool = False) -> TrainingResult:
    """Return the result from which training continues.

    `classes` must be None or the estimator's classes. With `allow_new_classes` it may be a superset, and the result is
    then extended to it.
    """
    result = estimator._result
    if result.task != TrainingResult.task:
        raise InputError("partial_fit does not support a multilabel model. Call rosenblatt.update.")
    if result.is_model_exposed:
        estimator._get_model()  # This validates weights that the user may have changed.
    known_classes = np.asarray(estimator.classes_)
    result.classes = known_classes
    if classes is None:
        return result

    # Comparing lists avoids validating the same classes on every call.
    class_list = classes if type(classes) is list else np.asarray(classes).tolist()
    if class_list == known_classes.tolist():
        return result
    requested_classes = find_validated_classes(np.asarray(classes))
    if np.array_equal(requested_classes, known_classes):
        return result
    if allow_new_classes and set(known_classes.tolist()) <= set(requested_classes.tolist()):
        return extend_classes(result, requested_classes)
    raise InputError(f"The classes {classes} are not those of earlier training, {known_classes}.")


def prepare_partial_fit(
    estimator: BasePerceptron, X: Any, y: Any, classes: Any, sample_weight: Any
) -> tuple[TrainingResult | None, Dataset, Array | None]:
    """Return the result to continue from, which is None if unfitted, the validated chunk, and its column names."""
    if "_result" in estimator.__dict__:
        result = get_warm_start_result(estimator, classes, allow_new_classes=True)
        X = validate_rows(estimator, X)
        y = validate_labels(y, X.shape[0])
        return result, make_dataset(X, y, result.classes, sample_weight), estimator.__dict__.get("feature_names_in_")

    X, feature_names = validate_training_rows(X, estimator.n_jobs)
    y = validate_labels(y, X.shape[0])
    all_classes = find_validated_classes(y if classes is None else np.asarray(classes))
    if classes is None and len(all_classes) < 2:
        raise InputError("classes must be passed on the first call to partial_fit, as y has only one class.")
    return None, make_dataset(X, y, all_classes, sample_weight), feature_names


def apply_chunk_class_weights(chunk: Dataset, config: SolverConfig) -> Dataset:
    """Return `chunk` weighted by `config.class_weight`."""
    if config.class_weight is None:
        return chunk
    class_weights = compute_class_weights(config.class_weight, chunk.classes, chunk.sum_weights_by_class())
    return apply_class_weights(chunk, class_weights, config.multi_class)
