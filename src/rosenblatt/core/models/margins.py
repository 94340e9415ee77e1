"""Distances, margins and the perceptron loss, computed from scores with shape (rows, outputs)."""

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError


def compute_distances(scores: Array, normal_gram: Array) -> Array:
    """Return each row's signed distance from each hyperplane, given the inner products of the normal vectors."""
    return scores / _compute_norms(np.diag(normal_gram))


def compute_margins(scores: Array, labels: Array, normal_gram: Array | None) -> Array:
    """Return each row's geometric margin, or its functional margin if `normal_gram` is None.

    A multiclass margin is measured from the nearest boundary between the row's class and another class.
    """
    if scores.shape[1] == 1:
        signs = 2 * labels - 1
        if normal_gram is None:
            return signs * scores[:, 0]
        return signs * compute_distances(scores, normal_gram)[:, 0]
    row_indices = np.arange(len(labels))
    pairwise_margins = scores[row_indices, labels, None] - scores
    if normal_gram is not None:
        # These are ‖wᵢ - wⱼ‖². The identity matrix replaces the zeros on the diagonal, whose results are discarded.
        squared_norms = np.diag(normal_gram)[:, None] + np.diag(normal_gram) - 2 * normal_gram
        pairwise_margins /= _compute_norms(squared_norms + np.eye(len(normal_gram)))[labels]
    pairwise_margins[row_indices, labels] = np.inf
    return pairwise_margins.min(axis=1)


def compute_functional_margins(scores: Array, labels: Array, is_joint: bool) -> Array:
    """Return the margins that the update rule tests: shape (rows, 1), or (rows, outputs) for one-vs-rest."""
    if is_joint or scores.shape[1] == 1:
        return compute_margins(scores, labels, None)[:, None]
    return np.where(labels[:, None] == np.arange(scores.shape[1]), scores, -scores)


def compute_perceptron_loss(scores: Array, labels: Array, is_joint: bool) -> float:
    """Return the negated sum of the functional margins of the mistakes."""
    return float(np.maximum(0.0, -compute_functional_margins(scores, labels, is_joint)).sum())


def _compute_norms(squared_norms: Array) -> Array:
    """Return the norms of the normal vectors, or raise InputError if any is zero or infinite."""
    if not (squared_norms > 0).all():
        raise InputError("The model has no hyperplane to measure distances from: a normal vector w is zero.")
    if not np.isfinite(squared_norms).all():
        raise InputError("The norm of w overflows. Scale the data, or lower eta0 or the sample weights.")
    return np.sqrt(squared_norms)
