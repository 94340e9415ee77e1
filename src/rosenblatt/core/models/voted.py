"""The voted perceptron (Freund and Schapire, 1999): each weight vector has one vote for every step that it survived.

The model stores the updates between the vectors, each as a multiple of a direction. Scoring a row therefore takes one
dot product with each distinct direction, and a running sum over the updates.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.imputed_rows import has_category_draws
from rosenblatt.core.data.matrix import Matrix, check_value_range, is_sparse, to_dense_array, vstack_matrices
from rosenblatt.core.data.serialization import (
    NamedArrays,
    get_checked_array,
    pack_matrix,
    pack_records,
    unpack_matrix,
    unpack_records,
)
from rosenblatt.core.models.base import Model
from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline
from rosenblatt.core.runtime.simd import (
    SIMD_WIDTH,
    add_vectors,
    broadcast_scalar,
    load_vector,
    prefetch,
    select_greater_equal,
    store_vector,
    unfused_multiply_add,
)
from rosenblatt.core.runtime.threads import limit_blas_threads, map_parallel, resolve_thread_count
from rosenblatt.errors import InputError
from rosenblatt.stored_keys import VOTE_UPDATE_KEYS

VOTE_UPDATE_DTYPE = np.dtype(
    [
        ("step_index", np.int64),
        ("direction_index", np.int64),
        ("output_index", np.int64),
        ("step_size", np.float64),
        ("bias_change", np.float64),
    ]
)
"""One update: an output's weights changed by `step_size * directions[direction_index]`, and its bias too."""

# Rows are scored in batches whose dot products fit in the CPU cache. Every batch reads all the directions, so the
# batch size of dense rows is multiplied by a factor that grows with the feature count.
_BASE_BATCH_SIZE = 32
_FEATURES_PER_BATCH_FACTOR = 64
_MAX_BATCH_FACTOR = 8
_UPDATE_PREFETCH_DISTANCE = 8


@dataclass
class VotedModel(Model):
    """A sequence of weight vectors that predicts by a weighted majority vote."""

    type_name = "votes"
    description = "a voted model"
    directions: Matrix
    """The shape is (directions, features)."""
    updates: Array
    """`VOTE_UPDATE_DTYPE` records, in the order of training."""
    step_count: int
    output_count: int
    is_joint: bool

    def compute_scores(self, X: Matrix, n_jobs: int | None = None) -> Array:
        """Return each output's mean vote: from -1 to 1, or for a joint model its fraction of the votes, from 0 to 1."""
        if has_category_draws(X):
            return X.compute_mean_scores(partial(self.compute_scores, n_jobs=n_jobs))
        check_value_range(X)
        row_count = X.shape[0]
        scores = np.empty((row_count, self.output_count))
        batch_size = _BASE_BATCH_SIZE
        if not is_sparse(X):
            batch_size *= min(_MAX_BATCH_FACTOR, 1 + X.shape[1] // _FEATURES_PER_BATCH_FACTOR)

        def score_batch(start: int) -> None:
            scores[start : start + batch_size] = self._compute_batch_scores(X[start : start + batch_size])

        with limit_blas_threads() if row_count > batch_size else nullcontext():
            map_parallel(score_batch, range(0, row_count, batch_size), resolve_thread_count(n_jobs))
        return scores

    def _compute_batch_scores(self, X: Matrix) -> Array:
        row_count = X.shape[0]
        # The compiled loops process whole SIMD vectors, so the last row is repeated as padding.
        padded_count = math.ceil(row_count / SIMD_WIDTH) * SIMD_WIDTH
        X_padded = X[np.minimum(np.arange(padded_count), row_count - 1)].astype(np.float64)
        dot_products = np.ascontiguousarray(to_dense_array(self.directions @ X_padded.T))
        running_scores = np.zeros((self.output_count, padded_count))
        votes = np.zeros((self.output_count, padded_count))
        last_vote_steps = np.zeros(self.output_count, np.int64)
        _count_votes(dot_products, self.updates, self.step_count, self.is_joint, running_scores, last_vote_steps, votes)
        return votes.T[:row_count] / self.step_count

    def to_arrays(self) -> NamedArrays:
        scalars = {"votes.visits": np.array([self.step_count], np.int64), "votes.joint": np.array([self.is_joint])}
        updates = pack_records("moves", self.updates, VOTE_UPDATE_KEYS)
        return scalars | updates | pack_matrix("directions", self.directions)

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, config: SolverConfig, output_count: int, feature_count: int) -> Self:
        directions = unpack_matrix(arrays, "directions", feature_count)
        updates = unpack_records(arrays, "moves", VOTE_UPDATE_DTYPE, VOTE_UPDATE_KEYS)
        step_count = get_checked_array(arrays, "votes.visits", np.int64, 1).item()
        is_joint = get_checked_array(arrays, "votes.joint", bool, 1).item()
        limits = {"direction_index": directions.shape[0], "output_index": output_count, "step_index": step_count + 1}
        for field, limit in limits.items():
            if not ((updates[field] >= 0) & (updates[field] < limit)).all():
                key = VOTE_UPDATE_KEYS.keys_by_attribute[field]
                raise InputError(f"a value of moves.{key} is out of range; expected 0 to {limit - 1}")
        return cls(directions, updates, step_count, output_count, is_joint)

    def absorb_projection(self, matrix: Matrix) -> VotedModel:
        """Return the model that scores x as this one scores `matrix @ x`."""
        return replace(self, directions=np.ascontiguousarray(self.directions @ matrix))

    def extend(self, directions: Matrix, updates: Array, step_count: int) -> VotedModel:
        """Return the model with more updates, after `step_count` steps in total.

        The `direction_index` of `updates` refers to `directions`, and is offset in place.
        """
        updates["direction_index"] += self.directions.shape[0]
        all_directions = vstack_matrices([self.directions, directions])
        all_updates = np.concatenate([self.updates, updates])
        return VotedModel(all_directions, all_updates, step_count, self.output_count, self.is_joint)


def build_vote_updates(logged_updates: Array, intercept_rate: float) -> tuple[Array, Array]:
    """Return the distinct row indices of a solver's update log, and the vote updates with those rows as directions."""
    rows, direction_indices = np.unique(logged_updates["row"], return_inverse=True)
    updates = np.empty(len(logged_updates), VOTE_UPDATE_DTYPE)
    updates["direction_index"] = direction_indices
    for field in ("step_index", "output_index", "step_size"):
        updates[field] = logged_updates[field]
    updates["bias_change"] = logged_updates["step_size"] * intercept_rate
    return rows, updates


@jit_cached
def _count_votes(
    dot_products: Array,
    updates: Array,
    step_count: int,
    is_joint: bool,
    running_scores: Array,
    last_vote_steps: Array,
    votes: Array,
) -> None:
    """Replay `updates` on `running_scores`, and add the votes of each weight vector to `votes`.

    `dot_products` has shape (directions, rows), and the other two have shape (outputs, rows). The SIMD operations take
    offsets into the flattened arrays.
    """
    output_count, row_count = running_scores.shape
    for index in range(len(updates)):
        update = updates[index]
        upcoming_direction = updates[min(index + _UPDATE_PREFETCH_DISTANCE, len(updates) - 1)].direction_index
        _cast_votes(update.output_index, update.step_index, is_joint, running_scores, last_vote_steps, votes)
        output_offset = update.output_index * row_count
        direction_offset = update.direction_index * row_count
        step_size = broadcast_scalar(update.step_size)
        bias_change = broadcast_scalar(update.bias_change)
        for row in range(0, row_count, SIMD_WIDTH):
            prefetch(dot_products, upcoming_direction * row_count + row)
            change = unfused_multiply_add(step_size, load_vector(dot_products, direction_offset + row), bias_change)
            new_scores = add_vectors(load_vector(running_scores, output_offset + row), change)
            store_vector(running_scores, output_offset + row, new_scores)
    for output_index in range(output_count):
        _cast_votes(output_index, step_count, is_joint, running_scores, last_vote_steps, votes)


@jit_inline
def _cast_votes(
    output_index: int, step_index: int, is_joint: bool, running_scores: Array, last_vote_steps: Array, votes: Array
) -> None:
    """Add one vote for each step since the current weights last voted.

    A single output votes for the sign of its score. Joint outputs vote together, for the first class of highest score.
    """
    row_count = running_scores.shape[1]
    voter_index = 0 if is_joint else output_index
    zero = broadcast_scalar(0.0)
    vote_count = float(step_index - last_vote_steps[voter_index])
    last_vote_steps[voter_index] = step_index
    for row in range(0, row_count if vote_count else 0, SIMD_WIDTH):
        if not is_joint:
            offset = output_index * row_count + row
            signed_votes = select_greater_equal(
                load_vector(running_scores, offset), zero, broadcast_scalar(vote_count), broadcast_scalar(-vote_count)
            )
            store_vector(votes, offset, add_vectors(load_vector(votes, offset), signed_votes))
            continue
        max_scores = load_vector(running_scores, row)
        unassigned_votes = broadcast_scalar(vote_count)
        for offset in range(row_count + row, running_scores.size, row_count):
            scores = load_vector(running_scores, offset)
            max_scores = select_greater_equal(max_scores, scores, max_scores, scores)
        for offset in range(row, running_scores.size, row_count):
            scores = load_vector(running_scores, offset)
            class_votes = select_greater_equal(scores, max_scores, unassigned_votes, zero)
            store_vector(votes, offset, add_vectors(load_vector(votes, offset), class_votes))
            unassigned_votes = select_greater_equal(scores, max_scores, zero, unassigned_votes)
