"""Joint separability: whether each class has a weight vector such that every row scores highest on its true class.

There is a constraint for each row and each other class k: the pairwise margin (w_true - w_k)·x must be at least 1.
The constraint matrix is never materialised. Either some weights satisfy all the constraints, or a weighted sum of them
gives 0 >= 1 (Farkas' lemma). The constraint weights of such a sum are stored with shape (rows, classes).

Newton's method on the squared hinge loss Σ max(0, 1 - margin)² finds both. The minimum is 0 if the classes are
separable. Otherwise the violations at the minimum are those constraint weights, because the gradient there is 0.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg

from rosenblatt.core.data.matrix import Matrix, to_dense_array
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.geometry.active_set import INFEASIBLE, SATISFIED, ActiveSetSolver
from rosenblatt.geometry.coordinates import find_used_columns

_MAX_NEWTON_STEPS = 200
_INITIAL_DAMPING = 1e-2
_MIN_DAMPING = 1e-11
_NEWTON_TARGET_MARGIN = 1e-3
_MAX_REFINEMENT_ROUNDS = 4
_PROJECTIONS_PER_ROUND = 4
_MIN_RELATIVE_WEIGHT = 1e-7
"""Refinement discards a constraint weight below this fraction of the largest."""
_MIN_REFINED_RELATIVE_WEIGHT = 1e-9
"""Refinement ends once every remaining weight exceeds this fraction of the largest."""
_MAX_LINE_SEARCH_STEPS = 30
_LINE_SEARCH_TOLERANCE = 1e-6
_MAX_ACTIVE_SET_ROUNDS = 100
_MAX_ACTIVE_SET_VARIABLES = 2500
_ACTIVE_SET_TARGET_MARGIN = 0.01
_WHITENING_RIDGE = 1e-11
"""Keeps the change of coordinates invertible, so that no direction is lost."""


class JointProblem:
    """The constraints in whitened coordinates.

    The last column of `whitened_rows` is 1 if there is an intercept, and otherwise 0. A `weights` argument is a model
    in these coordinates, with shape (classes, whitened columns).
    """

    def __init__(self, X: Matrix, labels: Array, class_count: int, fit_intercept: bool) -> None:
        self._labels = labels
        self._class_count = class_count
        self._feature_count = X.shape[1]
        self._true_class_index = (np.arange(len(labels)), labels)

        columns = find_used_columns(X)
        rows = to_dense_array(X[:, columns] if len(columns) < X.shape[1] else X)
        means = rows[0] + (rows - rows[0].astype(float)).mean(axis=0)
        centre = means if fit_intercept else np.zeros_like(means)
        rows = rows - centre
        scales = np.maximum(rows.max(axis=0), -rows.min(axis=0))
        is_nonzero = scales > 0
        self._columns = columns[is_nonzero]
        self._centre = centre[is_nonzero]
        scales = scales[is_nonzero]
        rows = rows[:, is_nonzero] / scales

        cholesky_factor = np.linalg.cholesky(rows.T @ rows / len(rows) + _WHITENING_RIDGE * np.eye(rows.shape[1]))
        whitening = np.linalg.inv(cholesky_factor).T
        self._input_whitening = whitening / scales[:, None]
        self.whitened_rows = np.ones((len(rows), len(whitening) + 1))
        self.whitened_rows[:, :-1] = rows @ whitening
        self.whitened_rows[:, -1] = fit_intercept
        self.variable_count = (class_count - 1) * self.whitened_rows.shape[1]

    def to_linear_model(self, weights: Array) -> LinearModel:
        """Return the equivalent model of the original columns."""
        coef = np.zeros((self._class_count, self._feature_count))
        coef[:, self._columns] = weights[:, :-1] @ self._input_whitening.T
        constant_feature = self.whitened_rows[0, -1]
        return LinearModel(coef, weights[:, -1] * constant_feature - coef[:, self._columns] @ self._centre)

    def compute_pairwise_margins(self, weights: Array, true_class_value: float = 0.0) -> Array:
        """Return each row's true score minus each class's score. The true class's entry is `true_class_value`."""
        scores = self.whitened_rows @ weights.T
        margins = scores[self._true_class_index][:, None] - scores
        margins[self._true_class_index] = true_class_value
        return margins

    def _sum_constraints(self, constraint_weights: Array) -> Array:
        """Return the weighted sum of the constraints, with the shape of `weights`."""
        signed_weights = -constraint_weights
        signed_weights[self._true_class_index] = constraint_weights.sum(axis=1)
        return signed_weights.T @ self.whitened_rows

    def _factor_hessian(self, is_active: Array, damping: float) -> Callable[[Array], Array]:
        """Return a function that solves a linear system with the damped Hessian of the active constraints.

        Only differences between classes matter, so the last class's weights are fixed: its row of a solution is 0.
        """
        free_class_count = self._class_count - 1
        column_count = self.whitened_rows.shape[1]
        blocks = np.zeros((free_class_count, column_count, free_class_count, column_count))
        row_indices, other_classes = np.nonzero(is_active)
        true_classes = self._labels[row_indices]
        pair_ids = np.maximum(true_classes, other_classes) * self._class_count + np.minimum(true_classes, other_classes)
        order = np.argsort(pair_ids, kind="stable")
        distinct_pair_ids, pair_offsets = np.unique(pair_ids[order], return_index=True)
        row_indices_by_pair = np.split(row_indices[order], pair_offsets[1:])
        for pair_id, pair_row_indices in zip(distinct_pair_ids.tolist(), row_indices_by_pair, strict=False):
            higher_class, lower_class = divmod(pair_id, self._class_count)
            rows = self.whitened_rows[pair_row_indices]
            block = rows.T @ rows
            blocks[lower_class, :, lower_class] += block
            if higher_class < free_class_count:
                blocks[higher_class, :, higher_class] += block
                blocks[lower_class, :, higher_class] = -block  # The factorisation reads only this triangle.
        hessian = blocks.reshape(self.variable_count, -1)
        hessian[np.diag_indices_from(hessian)] += damping * (hessian.diagonal().max() or 1)
        factor = linalg.cho_factor(hessian.T, lower=True, overwrite_a=True, check_finite=False)

        def solve_system(right_side: Array) -> Array:
            free_weights = linalg.cho_solve(factor, right_side[:-1].ravel(), check_finite=False)
            return np.append(free_weights, np.zeros(column_count)).reshape(right_side.shape)

        return solve_system

    def solve_with_newton(self, weights: Array) -> Iterator[LinearModel | Array]:
        """Yield unverified certificates, starting from `weights`: a separating model, or constraint weights."""
        weights = weights * _find_step_size(np.zeros(1), self.compute_pairwise_margins(weights).ravel())
        damping = _INITIAL_DAMPING
        for _ in range(_MAX_NEWTON_STEPS):
            margins = self.compute_pairwise_margins(weights, np.inf)
            if margins.min() > _NEWTON_TARGET_MARGIN:
                yield self.to_linear_model(weights)
                return
            violations = np.maximum(0, 1 - margins)
            is_violated = violations > 0
            solve_system = self._factor_hessian(is_violated, damping)
            direction = solve_system(self._sum_constraints(violations))
            del solve_system  # Free the factorisation before another is allocated.
            margin_changes = self.compute_pairwise_margins(direction)

            # If a full step leaves violations that are non-negative and large, they approximate a certificate.
            remaining_violations = (violations - margin_changes) * is_violated
            if remaining_violations.min() > -1e-6 and remaining_violations.max() > 0.5:
                yield self._refine_constraint_weights(remaining_violations)
                if damping == _MIN_DAMPING:
                    return
            step_size = _find_step_size(margins.ravel(), margin_changes.ravel())
            weights = weights + step_size * direction
            damping = _reduce_damping(damping, step_size)

    def _refine_constraint_weights(self, constraint_weights: Array) -> Array:
        """Return the weights without the residual sum that rounding and damping left, and with negligible ones at 0."""
        for _ in range(_MAX_REFINEMENT_ROUNDS):
            is_active = constraint_weights > _MIN_RELATIVE_WEIGHT * constraint_weights.max()
            solve_system = self._factor_hessian(is_active, _MIN_DAMPING)
            constraint_weights = constraint_weights * is_active
            for _ in range(_PROJECTIONS_PER_ROUND):
                correction = solve_system(self._sum_constraints(constraint_weights))
                constraint_weights = constraint_weights - is_active * self.compute_pairwise_margins(correction)
            del solve_system  # Free the factorisation before another is allocated.
            if (constraint_weights[is_active] > _MIN_REFINED_RELATIVE_WEIGHT * constraint_weights.max()).all():
                break
        return np.maximum(constraint_weights, 0)

    def solve_with_active_set(self, weights: Array) -> Iterator[LinearModel | Array]:
        """Yield at most one unverified certificate. This is slower than Newton's method, but resolves smaller margins.

        Each round materialises only the constraints with the lowest margins.
        """
        if self.variable_count > _MAX_ACTIVE_SET_VARIABLES:
            return
        class_count = self._class_count
        row_count, column_count = self.whitened_rows.shape
        constraint_count = row_count * (class_count - 1)
        batch_size = min(constraint_count, 3 * self.variable_count)
        solver = ActiveSetSolver(self.variable_count, constraint_count, is_paired=False, slack=0.5)
        for _ in range(_MAX_ACTIVE_SET_ROUNDS):
            constraint_ids = np.argsort(self.compute_pairwise_margins(weights, np.inf), axis=None)[:batch_size]
            constraints = self._build_constraints(constraint_ids)
            status = solver.add_constraints(constraints, constraint_ids, np.ones(len(constraint_ids), bool))
            if status == INFEASIBLE:
                active_ids, dual_weights = solver.compute_dual_weights()
                yield np.bincount(active_ids, dual_weights, row_count * class_count).reshape(-1, class_count)
                return
            if status != SATISFIED:
                return
            weights = np.append(solver.solution, np.zeros(column_count)).reshape(class_count, -1)
            if self.compute_pairwise_margins(weights, np.inf).min() > _ACTIVE_SET_TARGET_MARGIN:
                yield self.to_linear_model(weights)
                return

    def _build_constraints(self, constraint_ids: Array) -> Array:
        """Return the constraints with shape (IDs, variables). An ID is a flat index into shape (rows, classes)."""
        row_indices, other_classes = np.divmod(constraint_ids, self._class_count)
        one_hot = np.eye(self._class_count)
        class_signs = one_hot[self._labels[row_indices]] - one_hot[other_classes]
        constraints = class_signs[:, :-1, None] * self.whitened_rows[row_indices, None]
        return constraints.reshape(len(row_indices), -1)


def _reduce_damping(damping: float, step_size: float) -> float:
    """Return the next damping. It falls fastest after a line search that accepted nearly the full Newton step."""
    if step_size > 0.9:
        damping /= 8
    elif step_size > 0.4:
        damping /= 2.5
    return max(_MIN_DAMPING, damping)


def _find_step_size(margins: Array, margin_changes: Array) -> float:
    """Return the t that minimises Σ max(0, 1 - margins - t·margin_changes)², by bracketed Newton iteration."""
    violations, margin_changes = np.broadcast_arrays(1 - margins, margin_changes)
    step_size = 1.0
    lower_bound = 0.0
    upper_bound = np.inf
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        is_violated = violations > step_size * margin_changes
        active_changes = margin_changes[is_violated]
        descent_rate = active_changes @ (violations[is_violated] - step_size * active_changes)
        if descent_rate > 0:
            lower_bound = step_size
        else:
            upper_bound = step_size
        newton_estimate = step_size + descent_rate / (active_changes @ active_changes or 1)
        if abs(newton_estimate - step_size) <= _LINE_SEARCH_TOLERANCE * step_size:
            break
        is_in_bracket = lower_bound < newton_estimate < upper_bound
        step_size = newton_estimate if is_in_bracket else (lower_bound + upper_bound) / 2
    return step_size
