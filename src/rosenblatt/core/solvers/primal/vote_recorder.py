"""Build a voted model from the updates of the primal solver."""

import numpy as np
from scipy import sparse

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.matrix import Matrix
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.models.voted import VOTE_UPDATE_DTYPE, VotedModel, build_vote_updates
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.mistakes import UPDATE_DTYPE
from rosenblatt.core.solvers.primal.state import PrimalState


class VoteRecorder:
    """Records every update, so that each intermediate weight vector can vote.

    An update is normally a multiple of its row, and is stored as a row index and a step size. With AdaGrad or a penalty
    it is not, so training pauses after each update, and the difference between consecutive weights is stored instead.
    """

    def __init__(self, config: SolverConfig, state: PrimalState, initial_model: Model | None) -> None:
        """Extend `initial_model` if it is a voted model. Otherwise the weights in `state` become the first voter."""
        self.requires_single_updates = config.has_penalty or config.step == "adagrad"
        self._state = state
        self._intercept_rate = config.intercept_rate
        self._logged_updates = [np.empty(0, UPDATE_DTYPE)]
        self._differences: list[Matrix] = []
        self._difference_updates: list[tuple[int, int, int, float, float]] = []
        """The `VOTE_UPDATE_DTYPE` fields of each difference."""
        if isinstance(initial_model, VotedModel):
            self._initial_model = initial_model
            if self.requires_single_updates:
                self._last_weights = _compute_last_weights(initial_model)
        else:
            self._initial_model = self._build_initial_model()

    def _build_initial_model(self) -> VotedModel:
        """Return a voted model whose updates lead from zero to the weights in the state, at step 0."""
        state = self._state
        empty_model = VotedModel(
            directions=np.empty((0, state.feature_count)),
            updates=np.empty(0, VOTE_UPDATE_DTYPE),
            step_count=0,
            output_count=state.output_count,
            is_joint=bool(state.run_states[0]["is_joint"]),
        )
        zero_coef = np.zeros((state.output_count, state.feature_count))
        self._last_weights = LinearModel(zero_coef, np.zeros(state.output_count))
        self._record_differences(step_index=0)
        model = self._extend_with_differences(empty_model)
        self._differences = []
        self._difference_updates = []
        return model

    def record_updates(self, updates: Array) -> None:
        """Record `UPDATE_DTYPE` records. With `requires_single_updates`, they must all be of the latest step."""
        if not self.requires_single_updates:
            self._logged_updates.append(updates.copy())
        elif len(updates):
            self._record_differences(updates["step_index"][0])

    def build_voted_model(self, X: Matrix) -> VotedModel:
        """Return the voted model so far. `X` has the training rows that the updates refer to."""
        if self.requires_single_updates:
            return self._extend_with_differences(self._initial_model)
        rows, vote_updates = build_vote_updates(np.concatenate(self._logged_updates), self._intercept_rate)
        return self._initial_model.extend(X[rows].astype(np.float64), vote_updates, self._state.step_count)

    def _record_differences(self, step_index: int) -> None:
        """Record how each output's weights have changed since the last call."""
        previous_weights = self._last_weights
        self._last_weights = self._state.build_last_model()
        for output_index, difference in enumerate(self._last_weights.coef - previous_weights.coef):
            bias_change = self._last_weights.intercept[output_index] - previous_weights.intercept[output_index]
            if not bias_change and not difference.any():
                continue
            direction_index = len(self._differences)
            self._difference_updates.append((step_index, direction_index, output_index, 1.0, bias_change))
            if self._state.has_sparse_layout:
                self._differences.append(sparse.csr_array(difference[None]))
            else:
                self._differences.append(difference)

    def _extend_with_differences(self, model: VotedModel) -> VotedModel:
        if not self._differences:
            directions = np.empty((0, self._state.feature_count))
        elif self._state.has_sparse_layout:
            directions = sparse.vstack(self._differences)
        else:
            directions = np.vstack(self._differences)
        vote_updates = np.array(self._difference_updates, VOTE_UPDATE_DTYPE)
        return model.extend(directions, vote_updates, self._state.step_count)


def _compute_last_weights(model: VotedModel) -> LinearModel:
    """Return the sum of all the updates of `model`, which is its last weight vector."""
    updates = model.updates
    direction_coef = np.zeros((model.output_count, model.directions.shape[0]))
    np.add.at(direction_coef, (updates["output_index"], updates["direction_index"]), updates["step_size"])
    intercept = np.bincount(updates["output_index"], weights=updates["bias_change"], minlength=model.output_count)
    return LinearModel(direction_coef @ model.directions, intercept)
