"""Find the minimum-norm v with a·v >= 1 for every constraint a, by the dual method of Goldfarb and Idnani (1983).

The most violated constraint is added to the active set, which is stored as a QR factorisation. If it is a negative
linear combination of the active constraints, no v exists, and that combination is the certificate. Unlike least squares
on the dual, the method never squares the margin, so it resolves margins near the rounding error. It also resumes from
its last solution when constraints are added.

In the compiled functions, `q_rows[j]` is the j-th orthonormal vector of Q, and `r_columns[j]` is column j of R.
"""

import math

import numpy as np

from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline, jit_reassociate

# The statuses that `ActiveSetSolver.add_constraints` returns.
SATISFIED = 0
INFEASIBLE = 1
ITERATION_LIMIT = 2

_EPSILON = 2.0**-52
_OPERATIONS_PER_CALL = 200_000_000
"""The approximate work after which the compiled loop returns to Python."""
_BASE_STEP_LIMIT = 1000
_STEPS_PER_CONSTRAINT = 50

# The rows of `constraint_values`, which has a column for each active constraint.
_MULTIPLIERS = 0
"""The Lagrange multipliers."""
_NORMS = 1
_PROJECTIONS = 2
"""The coordinates in Q of the constraint that is being added."""
_COEFFICIENTS = 3
"""The projection of that constraint, as a linear combination of the active constraints."""


class ActiveSetSolver:
    """The solver's state: the current `solution` v, and the active constraints.

    Each constraint is a signed row yx or, if `is_paired`, the mean of a positive and a negative signed row. The
    intercept cancels in such a pair, so it is not penalised. A constraint may be violated by up to `slack`. A norm
    below `zero_tolerance` times the total magnitude of its terms counts as zero.
    """

    def __init__(
        self, dimension: int, constraint_count: int, is_paired: bool, slack: float, zero_tolerance: float = 8 * _EPSILON
    ) -> None:
        capacity = min(dimension, constraint_count) + 1
        self.solution = np.zeros(dimension)
        self._options = (is_paired, slack, zero_tolerance)
        self._q_rows = np.empty((capacity, dimension))
        self._r_columns = np.empty((capacity, capacity))
        # The two row IDs of each active constraint. They are equal unless `is_paired`.
        self._active_row_ids = np.empty((capacity, 2), np.intp)
        self._constraint_values = np.zeros((4, capacity))
        self._active_count = 0
        self._scratch = np.empty((2, dimension))

    def add_constraints(self, signed_rows: Array, row_ids: Array, is_positive: Array) -> int:
        """Update `solution` to also satisfy `signed_rows`, and return the status.

        `row_ids` identify the rows in `compute_dual_weights`. ITERATION_LIMIT means that rounding error causes cycling.
        """
        step_limit = _BASE_STEP_LIMIT + _STEPS_PER_CONSTRAINT * len(row_ids)
        steps_per_call = max(1, _OPERATIONS_PER_CALL // signed_rows.size)
        for _ in range(1 + step_limit // steps_per_call):
            status, self._active_count = _run_steps(
                signed_rows,
                row_ids,
                is_positive,
                self.solution,
                self._q_rows,
                self._r_columns,
                self._active_row_ids,
                self._constraint_values,
                self._scratch,
                self._active_count,
                self._options,
                min(steps_per_call, step_limit),
            )
            if status != ITERATION_LIMIT:
                break
        return status

    def compute_dual_weights(self) -> tuple[Array, Array]:
        """Return row IDs and positive weights with which the signed rows sum to v or, after INFEASIBLE, to zero."""
        row_ids, inverse = np.unique(self._active_row_ids[: self._active_count].ravel(), return_inverse=True)
        multipliers = self._constraint_values[_MULTIPLIERS, : self._active_count]
        weights = np.bincount(inverse, np.repeat(multipliers, 2)) / 2
        return row_ids[weights > 0], weights[weights > 0]


@jit_reassociate
def _compute_dot(left: Array, right: Array) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@jit_reassociate
def _add_scaled(target: Array, factor: float, source: Array) -> None:
    """Add `factor * source[: len(target)]` to `target`."""
    for index in range(len(target)):
        target[index] += factor * source[index]


@jit_inline
def _find_most_violated(signed_rows: Array, is_positive: Array, solution: Array, is_paired: bool) -> tuple[int, int]:
    """Return the lowest-scoring positive and negative rows if `is_paired`, and otherwise the lowest row twice."""
    first_row = 0
    second_row = 0
    first_min_score = np.inf
    second_min_score = np.inf
    for row in range(len(signed_rows)):
        score = _compute_dot(signed_rows[row], solution)
        if is_positive[row] or not is_paired:
            if score < first_min_score:
                first_row = row
                first_min_score = score
        elif score < second_min_score:
            second_row = row
            second_min_score = score
    return first_row, second_row if is_paired else first_row


@jit_inline
def _remove_constraint(
    removed_index: int,
    active_count: int,
    q_rows: Array,
    r_columns: Array,
    active_row_ids: Array,
    constraint_values: Array,
) -> None:
    """Remove an active constraint, and restore R to triangular form with Givens rotations."""
    projections = constraint_values[_PROJECTIONS]
    for index in range(removed_index, active_count - 1):
        for row in range(index + 2):
            r_columns[index, row] = r_columns[index + 1, row]
        active_row_ids[index, 0] = active_row_ids[index + 1, 0]
        active_row_ids[index, 1] = active_row_ids[index + 1, 1]
        constraint_values[_MULTIPLIERS, index] = constraint_values[_MULTIPLIERS, index + 1]
        constraint_values[_NORMS, index] = constraint_values[_NORMS, index + 1]
    for index in range(removed_index, active_count - 1):
        hypotenuse = math.hypot(r_columns[index, index], r_columns[index, index + 1])
        cos = r_columns[index, index] / hypotenuse
        sin = r_columns[index, index + 1] / hypotenuse
        for column in range(index, active_count - 1):
            upper = r_columns[column, index]
            lower = r_columns[column, index + 1]
            r_columns[column, index] = cos * upper + sin * lower
            r_columns[column, index + 1] = cos * lower - sin * upper
        upper = projections[index]
        lower = projections[index + 1]
        projections[index] = cos * upper + sin * lower
        projections[index + 1] = cos * lower - sin * upper
        upper_row = q_rows[index]
        lower_row = q_rows[index + 1]
        for column in range(len(upper_row)):
            upper = upper_row[column]
            lower = lower_row[column]
            upper_row[column] = cos * upper + sin * lower
            lower_row[column] = cos * lower - sin * upper


@jit_cached
def _run_steps(  # noqa: C901, PLR0912, PLR0915
    signed_rows: Array,
    row_ids: Array,
    is_positive: Array,
    solution: Array,
    q_rows: Array,
    r_columns: Array,
    active_row_ids: Array,
    constraint_values: Array,
    scratch: Array,
    active_count: int,
    options: tuple[bool, float, float],
    step_count: int,
) -> tuple[int, int]:
    """Activate the most violated constraint up to `step_count` times. Return the status and the new active count."""
    is_paired, slack, zero_tolerance = options
    multipliers = constraint_values[_MULTIPLIERS]
    norms = constraint_values[_NORMS]
    projections = constraint_values[_PROJECTIONS]
    coefficients = constraint_values[_COEFFICIENTS]
    constraint = scratch[0]
    residual = scratch[1]
    for _ in range(step_count):
        first_row, second_row = _find_most_violated(signed_rows, is_positive, solution, is_paired)
        score_magnitude = 0.0
        for column in range(len(solution)):
            first_value = signed_rows[first_row, column]
            second_value = signed_rows[second_row, column]
            mean_value = (first_value + second_value) / 2
            residual[column] = mean_value
            constraint[column] = mean_value
            score_magnitude += abs(solution[column]) * (abs(first_value) + abs(second_value))
        if not 1 - _compute_dot(constraint, solution) > slack + 2 * _EPSILON * score_magnitude:
            return SATISFIED, active_count

        # One Gram-Schmidt sweep leaves too large a component of the active span in a short residual.
        for sweep in range(2):
            for index in range(active_count):
                projection = _compute_dot(q_rows[index], residual)
                projections[index] = projection + (projections[index] if sweep else 0.0)
                _add_scaled(residual, -projection, q_rows[index])
        constraint_norm = math.sqrt(_compute_dot(constraint, constraint))
        multiplier = 0.0
        while True:
            # Solve R @ coefficients = projections by back substitution.
            for index in range(active_count):
                coefficients[index] = projections[index]
            term_magnitude = constraint_norm
            for index in range(active_count - 1, -1, -1):
                coefficients[index] /= r_columns[index, index]
                _add_scaled(coefficients[:index], -coefficients[index], r_columns[index])
                term_magnitude += abs(coefficients[index]) * norms[index]
            zero_threshold = zero_tolerance * term_magnitude

            # The blocking constraint is the one whose multiplier would reach zero first.
            blocking_index = -1
            dual_step = np.inf
            for index in range(active_count):
                coefficient = coefficients[index]
                if coefficient * norms[index] > zero_threshold and multipliers[index] < dual_step * coefficient:
                    blocking_index = index
                    dual_step = max(0.0, multipliers[index]) / coefficient
            squared_residual = _compute_dot(residual, residual)
            is_independent = math.sqrt(squared_residual) > zero_threshold and active_count < len(q_rows) - 1
            if not is_independent and blocking_index < 0:
                for index in range(active_count):
                    weight = -coefficients[index]
                    multipliers[index] = weight if weight * norms[index] > zero_threshold else 0.0
                active_row_ids[active_count, 0] = row_ids[first_row]
                active_row_ids[active_count, 1] = row_ids[second_row]
                multipliers[active_count] = 1.0
                return INFEASIBLE, active_count + 1

            full_step = (1 - _compute_dot(constraint, solution)) / squared_residual if is_independent else np.inf
            step = min(full_step, dual_step)
            _add_scaled(solution, step if is_independent else 0.0, residual)
            _add_scaled(multipliers[:active_count], -step, coefficients)
            multiplier += step
            if full_step <= dual_step:
                break
            _remove_constraint(blocking_index, active_count, q_rows, r_columns, active_row_ids, constraint_values)
            active_count -= 1
            _add_scaled(residual, projections[active_count], q_rows[active_count])

        # Append the constraint to the factorisation.
        for index in range(active_count):
            r_columns[active_count, index] = projections[index]
        residual_norm = math.sqrt(squared_residual)
        r_columns[active_count, active_count] = residual_norm
        for column in range(len(solution)):
            q_rows[active_count, column] = residual[column] / residual_norm
        active_row_ids[active_count, 0] = row_ids[first_row]
        active_row_ids[active_count, 1] = row_ids[second_row]
        multipliers[active_count] = multiplier
        norms[active_count] = constraint_norm
        active_count += 1
    return ITERATION_LIMIT, active_count
