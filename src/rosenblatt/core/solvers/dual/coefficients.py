"""The dual coefficients, accumulated from logged updates."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.models.voted import VotedModel, build_vote_updates
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.mistakes import UPDATE_DTYPE
from rosenblatt.core.solvers.weight_updates import compute_averaged_weights


@dataclass
class BudgetExceededError(Exception):
    """Training needs more than `config.budget` support vectors."""

    basis_indices: Array
    """The first `budget` rows that became support vectors."""
    step_count: int
    """The number of steps before the one that exceeded the budget."""
    support_vectors_per_step: float
    """The rate at which the second half of the budget was used."""
    dropped_update_count: int
    """The number of updates that the epoch's metrics include, but that the coefficients do not."""


class DualCoefficients:
    """The coefficient αy of each output and training row, and its average over the steps."""

    def __init__(self, config: SolverConfig, output_count: int, row_count: int) -> None:
        self._config = config
        self._is_joint = config.is_joint(output_count)
        self._coef = np.zeros((output_count, row_count))
        self._update_sums = np.zeros((output_count, row_count))
        """For the average, as `weight_updates` explains."""
        self._is_support = np.zeros(row_count, bool)
        self._support_steps: list[int] = []
        """With a budget, the step at which each support vector was added."""
        self._logged_updates = [np.empty(0, UPDATE_DTYPE)]

    def record_updates(self, updates: Array) -> None:
        """Add `UPDATE_DTYPE` records. If they exceed the budget, add those that fit and raise BudgetExceededError."""
        if self._config.budget is not None:
            self._enforce_budget(updates, self._config.budget)
        rows = updates["row"]
        self._is_support[rows] = True
        flat_indices = updates["output_index"] * len(self._is_support) + rows
        np.add.at(self._coef.reshape(-1), flat_indices, updates["step_size"])
        np.add.at(self._update_sums.reshape(-1), flat_indices, updates["step_size"] * updates["step_index"])
        if self._config.predictor == "vote":
            self._logged_updates.append(updates.copy())

    def _enforce_budget(self, updates: Array, budget: int) -> None:
        rows = updates["row"]
        first_indices = np.sort(np.unique(rows, return_index=True)[1])
        new_support_indices = first_indices[~self._is_support[rows[first_indices]]]
        remaining_budget = budget - len(self._support_steps)
        if len(new_support_indices) <= remaining_budget:
            self._support_steps += updates["step_index"][new_support_indices].tolist()
            return

        accepted_count = new_support_indices[remaining_budget]
        self.record_updates(updates[:accepted_count])
        step_count = int(updates["step_index"][accepted_count])
        half_budget = budget // 2
        second_half_steps = max(1, step_count - self._support_steps[half_budget])
        records_per_update = 2 if self._is_joint else 1
        raise BudgetExceededError(
            np.flatnonzero(self._is_support),
            step_count,
            (budget - half_budget) / second_half_steps,
            int((len(updates) - accepted_count) // records_per_update),
        )

    def build_support_model(self, predictor: str, step_count: int) -> tuple[Array, LinearModel]:
        """Return the row indices of the support vectors, and the linear model of a row's kernel values with them."""
        support = np.flatnonzero(self._is_support)
        coef = self._coef[:, support]
        if predictor in ("auto", "average"):
            coef = compute_averaged_weights(coef, self._update_sums[:, support], step_count)
        intercept = coef.sum(axis=1) * self._config.intercept_rate
        return support, LinearModel(np.ascontiguousarray(coef), intercept)

    def build_voted_model(self, step_count: int) -> VotedModel:
        """Return the voted model of a row's kernel values with the support vectors."""
        support, vote_updates = build_vote_updates(np.concatenate(self._logged_updates), self._config.intercept_rate)
        directions = sparse.eye_array(len(support), format="csr")
        return VotedModel(directions, vote_updates, step_count, len(self._coef), self._is_joint)
