"""The mutable state of the primal solvers, as plain arrays."""

import math

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.serialization import NamedArrays, get_checked_array
from rosenblatt.core.models.linear import LinearModel, allocate_weights, get_coef_view
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.simd import SIMD_WIDTH
from rosenblatt.core.solvers.primal.arguments import PRIMAL_RUN_DTYPE, PROGRESS_FIELDS
from rosenblatt.core.solvers.primal.penalties import apply_all_pending_penalties
from rosenblatt.core.solvers.scoring import OUTPUT_STATE_DTYPE, set_update_parameters
from rosenblatt.core.solvers.stopping import CRITERION_PENALISED, StoppingRule
from rosenblatt.core.solvers.weight_updates import compute_averaged_weights
from rosenblatt.stored_keys import PRIMAL_STATE_KEYS

EMPTY_WEIGHT_BUFFER = np.empty((0, 0))
"""What compiled code receives for a buffer that the configuration does not need."""
BIAS_FIELDS = ("bias", "bias_update_sum", "bias_squared_gradient_sum")
"""The fields of an output state that model files and checkpoints store."""
_MAX_CYCLE_CHECK_WEIGHT_COUNT = 256
"""Larger models seldom cycle, so they are not checked."""


class PrimalState:
    """The weights and counters that `fit`, `partial_fit` and a warm start advance. `arguments` describes the fields."""

    def __init__(self, config: SolverConfig, output_count: int, feature_count: int, has_sparse_layout: bool) -> None:
        self.output_count = output_count
        self.feature_count = feature_count
        self.has_sparse_layout = has_sparse_layout
        """Whether the buffers have the memory layout for sparse rows."""
        self.weight_buffers = {
            name: allocate_weights(output_count, feature_count, has_sparse_layout) for name in _get_buffer_names(config)
        }
        """The arrays that have one value per weight, by name."""
        self.output_states = np.zeros(output_count, OUTPUT_STATE_DTYPE)
        self.run_states = np.zeros(1, PRIMAL_RUN_DTYPE)
        """An array of one record, which is how compiled code receives mutable scalars."""
        self.run_states["weight_scale"] = 1.0
        self._reset_last_penalty_steps()
        self.apply_config(config)

    @classmethod
    def from_model(cls, config: SolverConfig, model: LinearModel, step_count: int) -> PrimalState:
        """Return the state of a run that has had the weights of `model` for `step_count` steps."""
        output_count, feature_count = model.coef.shape
        state = cls(config, output_count, feature_count, has_sparse_layout=False)
        state.set_initial_weights(model)
        state.run_states["step_count"] = step_count
        if config.is_averaged:
            state.set_average_to_last()
        return state

    @property
    def step_count(self) -> int:
        """The number of steps that the average covers."""
        return int(self.run_states[0]["step_count"])

    def get_buffer(self, name: str) -> Array:
        """Return a weight buffer, or an empty array if the configuration does not need it."""
        return self.weight_buffers.get(name, EMPTY_WEIGHT_BUFFER)

    def set_initial_weights(self, model: LinearModel) -> None:
        """Copy the weights and biases of `model` into a new state."""
        self._get_coef_view(self.weight_buffers["weights"])[:] = model.coef
        self.output_states["bias"] = model.intercept
        self.run_states["norm_bound"] = math.hypot(np.linalg.norm(model.coef), np.linalg.norm(model.intercept))

    def is_compatible_with(self, config: SolverConfig) -> bool:
        """Return whether training can continue from this state under `config`."""
        decay, _ = config.penalty_rates
        if (decay < 1) != (self.run_states[0]["decay"] < 1):
            return False
        return _get_buffer_names(config) == list(self.weight_buffers)

    def apply_config(self, config: SolverConfig) -> None:
        """Use the parameters of `config` for all later steps."""
        run_state = self.run_states[0]
        decay, l1_rate = config.penalty_rates
        if l1_rate != run_state["l1_rate"] or decay != run_state["decay"]:
            self._apply_pending_penalties(self.weight_buffers, self.last_penalty_steps)
        run_state["decay"] = decay
        run_state["l1_rate"] = l1_rate
        self._is_penalised = decay < 1 or l1_rate > 0
        if 0 < decay < 1:
            run_state["log_decay"] = math.log(decay)
            run_state["decay_series_sum"] = 1 / (1 - decay)
        set_update_parameters(config, run_state, self.output_states)
        run_state["uses_adagrad"] = config.step == "adagrad"
        run_state["feature_count"] = self.feature_count

    def set_layout(self, has_sparse_layout: bool) -> None:
        """Convert the buffers to the memory layout for sparse or for dense rows."""
        if has_sparse_layout != self.has_sparse_layout:
            self._load_buffers(self._read_buffers(), has_sparse_layout)

    def build_model(self, predictor: str) -> LinearModel:
        """Return the last or the averaged weights. "auto" is the average, with the zeros of an L1 penalty preserved."""
        step_count = self.step_count
        if predictor not in ("auto", "average") or not step_count:
            return self.build_last_model()
        buffers = self._read_buffers()
        run_state = self.run_states[0]
        weights = buffers["weights"]
        if self._is_penalised:
            weights = weights * (run_state["weight_scale_sum"] / step_count)
        coef = compute_averaged_weights(weights, buffers["update_sums"], step_count)
        if predictor == "auto" and run_state["l1_rate"] > 0:
            coef[buffers["weights"] == 0] = 0
        outputs = self.output_states
        intercept = compute_averaged_weights(outputs["bias"], outputs["bias_update_sum"], step_count)
        return LinearModel(coef, intercept)

    def build_last_model(self) -> LinearModel:
        """Return a copy of the current weights."""
        coef = self._read_buffers()["weights"] * self.run_states[0]["weight_scale"]
        return LinearModel(coef, self.output_states["bias"].copy())

    def set_average_to_last(self) -> None:
        """Make the average equal the current weights, as if every step so far had had them."""
        self._apply_pending_penalties(self.weight_buffers, self.last_penalty_steps)
        run_state = self.run_states[0]
        if run_state["l1_rate"]:  # With L1, `update_sums` alone holds the sum of the weights, negated.
            run_state["weight_scale_sum"] = 0
            self.weight_buffers["update_sums"][:] = -self.step_count * self.weight_buffers["weights"]
        else:
            run_state["weight_scale_sum"] = self.step_count * run_state["weight_scale"]
            self.weight_buffers["update_sums"][:] = 0
        self.output_states["bias_update_sum"] = 0

    def reset_average(self) -> None:
        """Discard the steps so far from the average, so that it restarts from the current weights."""
        self._apply_pending_penalties(self.weight_buffers, self.last_penalty_steps)
        self.weight_buffers["update_sums"][:] = 0
        self.output_states["bias_update_sum"] = 0
        self.last_penalty_steps[:] = 0
        self.run_states["step_count"] = 0
        self.run_states["weight_scale_sum"] = 0

    def build_stopping_rule(self, criterion: int, row_count: int = 0) -> StoppingRule:
        """Return the stopping rule. Recurring weights prove a cycle only without a penalty and without AdaGrad."""
        if self._is_penalised:
            return StoppingRule(CRITERION_PENALISED)
        uses_adagrad = "squared_gradient_sums" in self.weight_buffers
        if uses_adagrad or self.output_count * self.feature_count > _MAX_CYCLE_CHECK_WEIGHT_COUNT:
            return StoppingRule(criterion, row_count)
        # SIMD_WIDTH allows for an output's padding and its bias.
        return StoppingRule(criterion, row_count, self.output_count * (self.feature_count + SIMD_WIDTH))

    def to_arrays(self) -> NamedArrays:
        """Return the arrays of `get_arrays`, by stored key."""
        return PRIMAL_STATE_KEYS.to_stored(self.get_arrays())

    def get_arrays(self) -> NamedArrays:
        """Return the buffers and the record fields that training resumes from, by attribute name."""
        bias_arrays = {name: self.output_states[name] for name in BIAS_FIELDS}
        progress_arrays = {name: self.run_states[name] for name, _ in PROGRESS_FIELDS}
        return self._read_buffers() | bias_arrays | progress_arrays

    def load_stored_arrays(self, arrays: NamedArrays) -> None:
        """Validate and load the result of `to_arrays` of a state with the same configuration and shape."""
        for key, expected in self.to_arrays().items():
            get_checked_array(arrays, key, expected.dtype, *expected.shape)
        self.set_arrays(PRIMAL_STATE_KEYS.from_stored(arrays))

    def set_arrays(self, arrays: NamedArrays) -> None:
        """Load the result of `get_arrays`."""
        for name in BIAS_FIELDS:
            self.output_states[name] = arrays[name]
        for name, _ in PROGRESS_FIELDS:
            self.run_states[name] = arrays[name]
        self._load_buffers(arrays, self.has_sparse_layout)

    def _load_buffers(self, arrays: NamedArrays, has_sparse_layout: bool) -> None:
        """Reallocate the buffers from arrays of shape (outputs, features) that have no pending penalties."""
        self.has_sparse_layout = has_sparse_layout
        for name in self.weight_buffers:
            buffer = allocate_weights(self.output_count, self.feature_count, has_sparse_layout)
            self.weight_buffers[name] = buffer
            self._get_coef_view(buffer)[:] = arrays[name]
        self._reset_last_penalty_steps()

    def _reset_last_penalty_steps(self) -> None:
        """Record that no penalty is pending. The array is empty unless L1 is applied lazily, to sparse rows."""
        is_lazy = self.has_sparse_layout and "applied_l1" in self.weight_buffers
        column_count = self.feature_count if is_lazy else 0
        self.last_penalty_steps = np.full(column_count, self.step_count, np.int64)

    def _get_coef_view(self, buffer: Array) -> Array:
        """Return a view of `buffer` with shape (outputs, features)."""
        return get_coef_view(buffer, self.feature_count, self.has_sparse_layout)

    def _read_buffers(self) -> NamedArrays:
        """Return the buffers with shape (outputs, features), with any pending penalties applied.

        The penalties are applied to copies, because reading the state must not affect further training.
        """
        buffers = self.weight_buffers
        if len(self.last_penalty_steps):
            buffers = {name: buffer.copy() for name, buffer in buffers.items()}
            self._apply_pending_penalties(buffers, self.last_penalty_steps.copy())
        return {name: self._get_coef_view(buffer) for name, buffer in buffers.items()}

    def _apply_pending_penalties(self, buffers: NamedArrays, last_penalty_steps: Array) -> None:
        if len(last_penalty_steps) and self.step_count:
            update_sums = buffers.get("update_sums", EMPTY_WEIGHT_BUFFER)
            apply_all_pending_penalties(
                buffers["weights"], update_sums, buffers["applied_l1"], last_penalty_steps, self.run_states
            )


def _get_buffer_names(config: SolverConfig) -> list[str]:
    """Return the names of the weight buffers that `config` needs."""
    _, l1_rate = config.penalty_rates
    names = ["weights"]
    if config.is_averaged:
        names.append("update_sums")
    if config.step == "adagrad":
        names.append("squared_gradient_sums")
    if l1_rate > 0:
        names.append("applied_l1")
    return names
