"""Validate the estimators' arguments.

Plain numeric matrices skip scikit-learn's checks, which take longer than a small fit.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from rosenblatt.core.data.dataset import Dataset, count_outputs, find_classes
from rosenblatt.core.data.matrix import CsrMatrix, Matrix, as_matrix, to_csr, to_dense_array
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

# NumPy's `dtype.kind` of floats, signed integers, unsigned integers and Booleans.
_NUMERIC_KINDS = "fiub"
# The `dtype.kind` of labels that need no further check: Booleans, integers and fixed-width strings.
_DISCRETE_KINDS = "biuU"
# The `dtype.char` of float64 and float32.
_FLOAT_TYPE_CODES = "df"


class _FeatureNameRecorder(BaseEstimator):
    """Receives the attributes that `validate_data` sets, so that a fit that fails leaves its estimator unchanged."""


def _is_numeric_matrix(X: Any) -> bool:
    """Return whether X is a non-empty, two-dimensional, numeric ndarray or sparse matrix."""
    if type(X) is not np.ndarray and not sparse.issparse(X):
        return False
    return X.ndim == 2 and X.dtype.kind in _NUMERIC_KINDS and all(X.shape)


def _validate_with_sklearn(estimator: BaseEstimator, X: Any, reset: bool) -> Matrix:
    """Return X as a numeric matrix. With `reset`, its columns are recorded in `estimator`, and otherwise checked."""
    if sparse.issparse(X):
        X = to_csr(X)
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
    if X.dtype.kind in _NUMERIC_KINDS:
        return X
    return X.astype(np.float64)


def validate_training_rows(X: Any, n_jobs: int | None) -> tuple[Matrix, Array | None]:
    """Return X as a matrix, and its column names if it has any."""
    if _is_numeric_matrix(X):
        return as_matrix(X, n_jobs), None
    recorder = _FeatureNameRecorder()
    X = _validate_with_sklearn(recorder, X, reset=True)
    return as_matrix(X, n_jobs), getattr(recorder, "feature_names_in_", None)


def validate_rows(estimator: BaseEstimator, X: Any, allow_fortran_order: bool = False) -> Matrix:
    """Return X as a matrix, after checking that it has the columns that `estimator` was fitted on.

    With `allow_fortran_order`, a column-major float array is returned without a copy.
    """
    attributes = vars(estimator)
    if not _is_numeric_matrix(X) or X.shape[1] != attributes["n_features_in_"] or "feature_names_in_" in attributes:
        X = _validate_with_sklearn(estimator, X, reset=False)
    if type(X) is np.ndarray and X.dtype.char in _FLOAT_TYPE_CODES and X.dtype.isnative:
        flags = X.flags
        if flags.aligned and (flags.c_contiguous or (allow_fortran_order and flags.f_contiguous)):
            return X
    return as_matrix(X, attributes.get("n_jobs"))


def validate_labels(y: Any, row_count: int) -> Array:
    """Return y as an array of shape (row_count,)."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if type(y) is not np.ndarray or y.ndim != 1:
        y = _convert_labels_to_array(y)
    if len(y) != row_count:
        raise InputError(f"X and y have inconsistent numbers of samples: {row_count} rows and {len(y)} labels.")
    return y


def _convert_labels_to_array(y: Any) -> Array:
    # scikit-learn would convert a Series of pandas' nullable integer or Boolean type to floats.
    if hasattr(y, "to_numpy") and getattr(y, "ndim", 1) == 1:
        return np.asarray(y)
    return column_or_1d(y, warn=True)


def is_label_matrix(y: Any) -> bool:
    """Return whether y has several columns, as a multilabel indicator matrix does."""
    if isinstance(y, list):
        y = np.asarray(y[:1])  # The first row suffices to tell the shape.
    shape = getattr(y, "shape", None)
    return shape is not None and len(shape) == 2 and shape[1] > 1


def validate_label_matrix(y: Any, row_count: int) -> tuple[Array, CsrMatrix]:
    """Return the label names or column indices of y, and y as a 0/1 matrix of shape (row_count, labels)."""
    try:
        values = y if sparse.issparse(y) else np.asarray(y, float)
        label_matrix = sparse.csr_array(values, dtype=float, copy=True)
    except ValueError:
        label_matrix = None
    if label_matrix is None or not np.isin(label_matrix.data, (0, 1)).all():
        raise InputError("A y with several columns must hold only 0 and 1. Give integer labels as one set per row.")
    if label_matrix.shape[0] != row_count:
        raise InputError(f"X and y have inconsistent numbers of samples: {row_count} and {label_matrix.shape[0]} rows.")
    label_matrix.eliminate_zeros()
    if hasattr(y, "columns"):
        return np.array(list(y.columns), object), label_matrix
    return np.arange(label_matrix.shape[1]), label_matrix


def _validate_row_vector(values: Any, row_count: int, name: str) -> Array:
    """Return the argument `name` as an array of shape (row_count,)."""
    values = np.asarray(values)
    if values.shape != (row_count,):
        raise InputError(f"{name} has shape {values.shape}, but X has {row_count} rows.")
    return values


def encode_group_ids(groups: Any, row_count: int) -> Array | None:
    """Return an integer ID for each row's group, or None without groups. Each missing value is a separate group."""
    if groups is None:
        return None
    groups = _validate_row_vector(groups, row_count, "groups")
    if groups.dtype.kind != "O":
        _, group_ids = np.unique(groups, return_inverse=True, equal_nan=False)
        return group_ids
    # Objects may not be sortable, so a group's ID is the index of its first row.
    first_row_indices: dict[Any, int] = {}
    group_ids = np.arange(row_count)
    for row_index, group in enumerate(groups):
        if not is_missing(group):
            group_ids[row_index] = first_row_indices.setdefault(group, row_index)
    return group_ids


def is_missing(value: Any) -> bool:
    """Return whether `value` is None or does not compare equal to itself, as with NaN and pandas' NA."""
    equals_itself = value == value
    return value is None or not (isinstance(equals_itself, bool | np.bool_) and equals_itself)


def encode_time_ranks(time: Any, row_count: int) -> Array | None:
    """Return the dense rank of each row's time, as a float, or None without times."""
    if time is None:
        return None
    times = _validate_row_vector(time, row_count, "time")
    missing_mask = _find_missing_values(times)
    if missing_mask.any():
        raise InputError(f"time is missing in row {missing_mask.argmax()} (counting from 0).")
    try:
        if isinstance(times[0], str):
            # Strings sort chronologically only in ISO 8601 format, which this conversion enforces.
            times = times.astype("datetime64[us]")
        _, ranks = np.unique(times, return_inverse=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"time must hold numbers, dates or text such as 2024-01-31: {error}") from None
    return ranks.astype(float)


def _find_missing_values(values: Array) -> Array:
    """Return a Boolean mask of the missing values."""
    if values.dtype.kind == "O":
        return np.array([is_missing(value) for value in values])
    return values != values  # This is true for NaN and NaT.


def find_validated_classes(y: Array) -> Array:
    """Return the sorted distinct labels of y. Raise ValueError if they are not finite, or not discrete."""
    classes = find_classes(y)
    kind = classes.dtype.kind
    if kind in _DISCRETE_KINDS:
        return classes
    if kind == "O" and all(isinstance(label, (int, np.integer, np.bool_)) for label in classes):
        return np.array(classes.tolist())
    if kind == "f":
        if not np.isfinite(classes).all():
            raise InputError("Input y contains NaN or infinity.")
        if (classes % 1 == 0).all():
            return classes
    # scikit-learn warns if more than half of the labels are distinct, so each class is passed twice.
    check_classification_targets(np.repeat(classes, 2))
    return classes


def validate_model_weights(values: Any, min_ndim: int, name: str) -> Array:
    """Return a float64 copy of `values`, which must be finite. `name` is for the error message."""
    weights = np.array(values, np.float64, ndmin=min_ndim)
    if not np.isfinite(weights).all():
        raise InputError(f"{name} contains NaN or infinity.")
    return weights


def check_weight_shapes(
    model: LinearModel, classes: Array, feature_count: int, coef_name: str, intercept_name: str
) -> None:
    """Raise InputError, with `coef_name` or `intercept_name`, unless the model fits `classes` and `feature_count`."""
    output_count = count_outputs(classes)
    _check_shape(model.coef, (output_count, feature_count), coef_name)
    _check_shape(model.intercept, (output_count,), intercept_name)


def _check_shape(array: Array, expected_shape: tuple[int, ...], name: str) -> None:
    if array.shape != expected_shape:
        raise InputError(f"{name} has shape {array.shape}, but this data needs {expected_shape}.")


def build_initial_model(coef_init: Any, intercept_init: Any, dataset: Dataset) -> LinearModel | None:
    """Return the validated initial model, with zeros for an argument that is None, or None if both are."""
    if coef_init is None and intercept_init is None:
        return None
    feature_count = dataset.X.shape[1]
    if coef_init is None:
        coef_init = np.zeros((dataset.output_count, feature_count))
    if intercept_init is None:
        intercept_init = np.zeros(dataset.output_count)
    coef = validate_model_weights(to_dense_array(coef_init), min_ndim=2, name="coef_init")
    intercept = validate_model_weights(intercept_init, min_ndim=1, name="intercept_init")
    model = LinearModel(coef, intercept)
    check_weight_shapes(model, dataset.classes, feature_count, "coef_init", "intercept_init")
    return model
