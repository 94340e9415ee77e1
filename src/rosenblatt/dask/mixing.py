"""Iterative parameter mixing (McDonald, Hall and Mann, 2010).

In each epoch, every shard runs the primal solver from the mixed weights, and the results are averaged in proportion to
the shards' mistakes. Sums follow the order of the shards, so the model does not depend on their assignment to workers.

Weights are exchanged as a matrix of shape (outputs, features + 1), whose last column is the intercept.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from rosenblatt.core.config import PrimalConfig, SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import is_sparse
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import Solver
from rosenblatt.core.solvers.primal.solver import PrimalSolver
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.core.solvers.scoring import EPOCH_METRIC_FIELDS
from rosenblatt.core.solvers.stopping import CRITERION_ONLINE, StoppingRule, TrainingHistory, finish_epoch
from rosenblatt.core.solvers.weight_updates import compute_averaged_weights
from rosenblatt.core.training.driver import run_training_loop
from rosenblatt.errors import InputError


@dataclass(slots=True)
class _ShardResult:
    """The difference between a shard's weights and the mixed weights, after one epoch."""

    metrics: Array
    """One `EPOCH_DTYPE` record."""
    changed_indices: Array
    """The flat indices of the weights that changed, to which the next two arrays correspond."""
    last_change: Array
    average_change: Array


def check_mixing_config(config: SolverConfig) -> None:
    """Raise InputError if parameter mixing does not support `config`."""
    if not isinstance(config, PrimalConfig):
        raise InputError(
            f"Training on a cluster requires the primal solver (sgd); got the {config.solver_type} solver."
        )
    if config.predictor in ("pocket", "vote"):
        raise InputError(f"Training on a cluster does not support the {config.predictor} predictor.")
    if config.has_penalty:
        raise InputError(f"Training on a cluster does not support `penalty={config.penalty!r}`.")
    if config.max_updates or config.order is not None:
        raise InputError("The shards of a cluster train in parallel, so `max_updates=` and `order=` are not supported.")


class MixingSolver(Solver):
    """The solver that trains on the shards of a cluster in parallel."""

    stopping_rule = StoppingRule(CRITERION_ONLINE)

    def __init__(
        self,
        config: SolverConfig,
        map_shards: Callable[..., list[_ShardResult]],
        shard_sizes: Array,
        output_count: int,
        feature_count: int,
    ) -> None:
        """`map_shards(function, *arguments)` returns `function(shard_index, shard, *arguments)` for each shard."""
        self._shard_config = replace(config, max_iter=1, predictor="average", random_state=config.draw_seed(), n_jobs=1)
        self._map_shards = map_shards
        self._shard_fractions = shard_sizes / shard_sizes.sum()
        self._weights = np.zeros((output_count, feature_count + 1))
        self._update_sums = np.zeros((output_count, feature_count + 1))
        """For the average over the epochs, as `weight_updates` explains."""
        self._epoch_count = 0

    @override
    def run_steps(self, history: TrainingHistory, max_epochs: int, max_updates: int) -> None:
        """Run one epoch on every shard, and mix the results."""
        results = self._map_shards(_train_shard_epoch, self._shard_config, self._weights, self._epoch_count)
        epoch_metrics = history.epoch_log[history.n_iter]
        for field in EPOCH_METRIC_FIELDS:
            epoch_metrics[field] = sum(result.metrics[field] for result in results)

        self._weights = self._weights.copy()  # The array that was sent to the shards stays unchanged.
        self._epoch_count += 1
        for result, shard_fraction in zip(results, self._shard_fractions, strict=True):
            mistake_fraction = result.metrics["mistakes"] / max(1, epoch_metrics["mistakes"])
            change = mistake_fraction * result.last_change
            self._weights.flat[result.changed_indices] += change
            # The change takes effect at the end of the epoch. During it, each shard contributes its own average.
            update_sum_change = self._epoch_count * change - shard_fraction * result.average_change
            self._update_sums.flat[result.changed_indices] += update_sum_change
        # An epoch with no mistakes has tested the unchanged mixed weights on every row, so it proves convergence.
        finish_epoch(history.stopping_state, history.epoch_log)

    @override
    def get_progress(self) -> float:
        return 0.0

    @override
    def build_model(self, predictor: str) -> Model:
        if predictor == "last":
            return _matrix_to_model(self._weights)
        return _matrix_to_model(compute_averaged_weights(self._weights, self._update_sums, self._epoch_count))


def _matrix_to_model(weights: Array) -> LinearModel:
    return LinearModel(weights[:, :-1].copy(), weights[:, -1].copy())


def _model_to_matrix(model: LinearModel) -> Array:
    return np.column_stack([model.coef, model.intercept])


def _train_shard_epoch(
    shard_index: int, shard: Dataset, config: SolverConfig, mixed_weights: Array, epoch: int
) -> _ShardResult:
    """Return the result of one epoch on `shard`, starting from `mixed_weights`. This runs on a worker."""
    state = PrimalState(config, shard.output_count, shard.X.shape[1], is_sparse(shard.X))
    state.set_initial_weights(_matrix_to_model(mixed_weights))
    state.run_states["epoch_count"] = epoch
    config = replace(config, random_state=(config.random_state + shard_index) % 2**63)
    history = run_training_loop(PrimalSolver(config, shard, state), config)

    last_change = _model_to_matrix(state.build_model("last")) - mixed_weights
    average_change = _model_to_matrix(state.build_model("average")) - mixed_weights
    changed_indices = np.flatnonzero((last_change != 0) | (average_change != 0))
    return _ShardResult(
        history.epoch_log[0], changed_indices, last_change.flat[changed_indices], average_change.flat[changed_indices]
    )
