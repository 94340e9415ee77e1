"""Reduce the dimension for an RBF kernel, whose evaluation costs one multiplication per column.

Where columns are correlated, as neighbouring pixels are, a few principal axes preserve nearly all of each distance.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.runtime.jit import Array

_EXPLAINED_VARIANCE_FRACTION = 0.95
_MIN_PRINCIPAL_AXES = 48
_MAX_CLASS_AXES = 16
_MAX_COLUMNS = 3072

_MAX_IDENTITY_COLUMNS = 256
"""Up to this many columns, rows whose dimension cannot be halved are still projected, by the identity matrix."""


def add_principal_axes(scaling: Scaling | None, dataset: Dataset) -> Scaling | None:
    """Return `scaling` followed by a projection onto the principal axes of `dataset`, where that saves time.

    Even if every axis is retained, the projection makes the rows dense float32, which halves the work.
    """
    feature_count = dataset.X.shape[1]
    if feature_count > _MAX_COLUMNS:
        return scaling
    X = to_dense_array(dataset.X)
    scales = scaling.scales if scaling else np.ones(feature_count)
    centred_scaling = Scaling(X.mean(axis=0, dtype=float), scales)
    X = centred_scaling.transform(X)

    variances, axes = np.linalg.eigh((X.T @ X).astype(float))
    variances = variances[::-1]
    axes = axes[:, ::-1]
    last_axis = int(np.searchsorted(np.cumsum(variances), _EXPLAINED_VARIANCE_FRACTION * variances.sum()))
    axis_count = max(_MIN_PRINCIPAL_AXES, last_axis + 1)
    if 2 * axis_count <= feature_count:
        class_axes = _find_class_axes(X, dataset.labels, axes[:, axis_count:])
        return replace(centred_scaling, projection_axes=np.hstack([axes[:, :axis_count], class_axes]))
    if feature_count <= _MAX_IDENTITY_COLUMNS:
        return replace(centred_scaling, projection_axes=np.eye(feature_count))
    return scaling


def _find_class_axes(X: Array, labels: Array, discarded_axes: Array) -> Array:
    """Return, as columns, the directions in the span of `discarded_axes` in which the class means differ.

    They are retained too, since the classes may differ in a direction of low variance.
    """
    class_indicators = sparse.csr_array((np.ones(len(X), X.dtype), (labels, np.arange(len(X)))))
    class_sums = class_indicators @ X
    _, _, directions = np.linalg.svd(class_sums @ discarded_axes, full_matrices=False)
    axis_count = min(len(class_sums) - 1, _MAX_CLASS_AXES)
    return discarded_axes @ directions[:axis_count].T
