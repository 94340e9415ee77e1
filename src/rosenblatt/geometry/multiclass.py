"""Decide joint multiclass separability, trying the cheapest certificates first. `joint` defines the problem."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from rosenblatt.core.config import PrimalConfig
from rosenblatt.core.data.dataset import make_unweighted_dataset
from rosenblatt.core.data.matrix import Matrix, as_matrix, compute_squared_norms, is_sparse
from rosenblatt.core.models import margins
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array, as_read_only
from rosenblatt.core.training.run import train_on_dataset
from rosenblatt.errors import InputError
from rosenblatt.geometry import verifier
from rosenblatt.geometry.binary import decide_binary_separability
from rosenblatt.geometry.coordinates import MAX_ACTIVE_CONSTRAINTS, find_used_columns
from rosenblatt.geometry.joint import JointProblem
from rosenblatt.geometry.result import (
    MISTAKE_BOUND_ROUNDING,
    SUPPORT_TOLERANCE,
    UNDECIDABLE_MESSAGE,
    Separability,
    UndecidableError,
)

_MAX_WHITENED_COLUMNS = 3000
_MAX_DENSIFIED_SIZE = 2**27
"""Whitening makes a sparse matrix dense, so it is limited to this many rows × used columns."""
_MAX_CONSTRAINTS = 100_000_000
_MIN_EPOCHS = 12
_EPOCHS_WITHOUT_SOLVER = 5000
_INITIAL_PAIR_COUNT = 2
"""The number of class pairs to test for overlap before running the joint solvers."""


def decide_multiclass_separability(
    X: Matrix, labels: Array, classes: Array, fit_intercept: bool, one_vs_rest_results: list[Separability]
) -> Separability:
    """Return a verified result, or raise UndecidableError. `one_vs_rest_results` is empty if they are unknown."""
    if len(classes) * len(labels) > _MAX_CONSTRAINTS:
        raise InputError(
            f"{len(labels):,} rows times {len(classes):,} classes exceeds the limit of {_MAX_CONSTRAINTS:,}."
        )
    for candidate in _generate_certificates(X, labels, classes, fit_intercept, one_vs_rest_results):
        if isinstance(candidate, LinearModel):
            result = _certify_separable(X, labels, classes, fit_intercept, candidate)
        else:
            result = _certify_inseparable(X, labels, classes, fit_intercept, candidate)
        if result is not None:
            return result
    raise UndecidableError(UNDECIDABLE_MESSAGE)


def _generate_certificates(
    X: Matrix, labels: Array, classes: Array, fit_intercept: bool, one_vs_rest_results: list[Separability]
) -> Iterator[LinearModel | Array]:
    """Yield unverified certificates: separating models, or constraint weights with shape (rows, classes).

    The perceptron suffices for a wide margin, and a pair of overlapping classes for noisy labels. The joint solvers
    handle the remaining cases.
    """
    if one_vs_rest_results and all(result.separable for result in one_vs_rest_results):
        yield LinearModel(
            np.array([result.coef for result in one_vs_rest_results]),
            np.array([result.intercept for result in one_vs_rest_results]),
        )

    column_count = len(find_used_columns(X))
    problem = None
    if column_count <= _MAX_WHITENED_COLUMNS and (
        not is_sparse(X) or column_count * len(labels) <= _MAX_DENSIFIED_SIZE
    ):
        problem = JointProblem(X, labels, len(classes), fit_intercept)
    is_solvable = problem is not None and problem.variable_count <= MAX_ACTIVE_CONSTRAINTS
    epoch_count = _EPOCHS_WITHOUT_SOLVER
    if problem and is_solvable:
        # One step of Newton's method costs about as much as this many epochs.
        epoch_count = _MIN_EPOCHS + problem.variable_count**2 // (20 * len(labels))

    X_train = problem.whitened_rows if problem else X
    needs_intercept = fit_intercept and problem is None  # Whitened rows include a constant column.
    config = PrimalConfig(max_iter=epoch_count, n_iter_no_change=20, fit_intercept=needs_intercept)
    training_result = train_on_dataset(config, make_unweighted_dataset(X_train, labels, classes))
    perceptron = training_result.linear_model.to_dense()
    if training_result.has_converged:
        yield problem.to_linear_model(perceptron.coef) if problem else perceptron

    pairs = _rank_confused_pairs(labels, training_result.model.compute_scores(X_train))
    yield from _find_pair_overlaps(X, labels, len(classes), fit_intercept, pairs[:_INITIAL_PAIR_COUNT])
    if problem and is_solvable:
        yield from problem.solve_with_newton(perceptron.coef)
        yield from problem.solve_with_active_set(perceptron.coef)
    yield from _find_pair_overlaps(X, labels, len(classes), fit_intercept, pairs[_INITIAL_PAIR_COUNT:])
    if not is_solvable:
        variable_count = (len(classes) - 1) * (column_count + 1)
        raise InputError(
            "The perceptron did not separate these classes, and no two that it confuses overlap. "
            f"The joint problem has {variable_count:,} variables; "
            f"the limit is {MAX_ACTIVE_CONSTRAINTS:,}, in at most {_MAX_WHITENED_COLUMNS:,} columns."
        )


def _rank_confused_pairs(labels: Array, scores: Array) -> Array:
    """Return the class pairs that `scores` confuse, most often first, with shape (pairs, 2). Modifies `scores`."""
    row_indices = np.arange(len(labels))
    true_scores = scores[row_indices, labels]
    scores[row_indices, labels] = -np.inf
    is_mistake = scores.max(axis=1) >= true_scores
    mistake_pairs = np.sort([labels[is_mistake], scores.argmax(axis=1)[is_mistake]], axis=0)
    pairs, counts = np.unique(mistake_pairs, axis=1, return_counts=True)
    return pairs.T[np.argsort(-counts, kind="stable")]


def _find_pair_overlaps(
    X: Matrix, labels: Array, class_count: int, fit_intercept: bool, pairs: Array
) -> Iterator[Array]:
    """Yield constraint weights, with shape (rows, classes), for each pair of classes whose convex hulls intersect."""
    for pair in pairs:
        row_indices = np.flatnonzero(np.isin(labels, pair))
        pair_labels = labels[row_indices]
        with suppress(UndecidableError):
            result = decide_binary_separability(as_matrix(X[row_indices]), pair_labels == pair[1], pair, fit_intercept)
            if result.hull_weights is not None:
                opposite_labels = pair.sum() - pair_labels
                weights = np.zeros((len(labels), class_count))
                weights[row_indices, opposite_labels] = result.hull_weights
                yield weights


def _certify_separable(
    X: Matrix, labels: Array, classes: Array, fit_intercept: bool, model: LinearModel
) -> Separability | None:
    """Return the result for `model`, rescaled to a minimum functional margin of 1, or None if it fails verification."""
    functional_margins = margins.compute_margins(model.compute_scores(X), labels, None)
    min_margin = functional_margins.min()
    if not min_margin > 0:
        return None
    coef = as_read_only((model.coef - model.coef.mean(axis=0)) / min_margin)
    intercept = as_read_only((model.intercept - model.intercept.mean(axis=0)) / min_margin)
    if not verifier.verify_joint_separation(X, labels, coef, intercept):
        return None
    normal_gram = coef @ coef.T
    max_normal_distance = np.sqrt((np.diag(normal_gram)[:, None] + np.diag(normal_gram) - 2 * normal_gram).max())
    squared_radius = float(compute_squared_norms(X).max()) + int(fit_intercept)
    squared_weight_norm = float(np.trace(normal_gram) + intercept @ intercept)
    return Separability(
        separable=True,
        classes=classes,
        fit_intercept=fit_intercept,
        coef=coef,
        intercept=intercept,
        margin=float(1 / max_normal_distance),
        support=as_read_only(np.flatnonzero(functional_margins <= min_margin * (1 + SUPPORT_TOLERANCE))),
        radius=squared_radius**0.5,
        # An update changes the weights of two classes, so its squared norm is twice the row's.
        mistake_bound=2 * squared_radius * squared_weight_norm * (1 + MISTAKE_BOUND_ROUNDING),
    )


def _certify_inseparable(
    X: Matrix, labels: Array, classes: Array, fit_intercept: bool, weights: Array
) -> Separability | None:
    """Return the result for constraint `weights` with shape (rows, classes), or None if they fail verification."""
    weights = as_read_only(weights / (weights.sum() or 1))
    margin_bound = verifier.certify_joint_margin_bound(X, labels, weights, fit_intercept)
    if margin_bound is None:
        return None
    used_classes = np.flatnonzero(weights.any(axis=0))
    hull_point = None
    if len(used_classes) == 2 and fit_intercept:
        row_indices = np.flatnonzero(weights[:, used_classes[0]])
        row_weights = weights[row_indices, used_classes[0]]
        hull_point = as_read_only(row_weights / row_weights.sum() @ X[row_indices])
    return Separability(
        separable=False,
        classes=classes,
        fit_intercept=fit_intercept,
        hull_weights=weights,
        hull_point=hull_point,
        margin_ruled_out=margin_bound,
    )
