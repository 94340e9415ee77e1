"""The averaged structured perceptron (Collins, 2002), with a margin and with dropout.

For a sequence x with the tags y, find the best path z under the weights w. If z ≠ y, then w ← w + φ(x, y) − φ(x, z),
where φ counts each pair of a feature and a tag, and each pair of adjacent tags. This is the classic perceptron update,
with the mistake found by the Viterbi algorithm. y must outscore z by a margin for each tag in which they differ. Each
step drops a random quarter of the features, so that the model does not rely on the few that separate the training data.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline
from rosenblatt.core.sequence.model import LinearChainModel
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix
from rosenblatt.core.sequence.vectors import load_masked_vector, update_vector_weights
from rosenblatt.core.sequence.viterbi import Lattice, decode_segment
from rosenblatt.core.sequence.weights import EmissionWeights, add_weight, get_masked_feature_value

MAX_SEGMENT_LENGTH = 128
_SEGMENT_BATCH_SIZE = 4096
"""Python handles Ctrl-C and reports progress only between calls of the compiled loop."""
_MAX_INITIAL_WEIGHTS_PER_FEATURE = 16
_MAX_INITIAL_CAPACITY = 2**26

# The columns of the array that `split_into_segments` returns.
SEGMENT_START = 0
SEGMENT_STOP = 1
_PREVIOUS_TAG = 2
_NEXT_TAG = 3


def split_into_segments(sequence_offsets: Array, true_tags: Array, tag_count: int) -> Array:
    """Return an array of shape (segments, 4): each segment's start and stop token, and the true tags around it.

    A segment is the part of a sequence that one step decodes, of at most `MAX_SEGMENT_LENGTH` tokens. A long sequence
    is split because it would otherwise give only one update in each epoch. The tag `tag_count` is a sequence boundary.
    """
    segment_counts = (np.diff(sequence_offsets) + MAX_SEGMENT_LENGTH - 1) // MAX_SEGMENT_LENGTH
    first_segment_indices = np.cumsum(segment_counts) - segment_counts

    # The remaining arrays have one element for each segment.
    sequence_indices = np.repeat(np.arange(len(segment_counts)), segment_counts)
    indices_in_sequence = np.arange(len(sequence_indices)) - first_segment_indices[sequence_indices]
    sequence_starts = sequence_offsets[sequence_indices]
    sequence_stops = sequence_offsets[sequence_indices + 1]
    starts = sequence_starts + MAX_SEGMENT_LENGTH * indices_in_sequence
    stops = np.minimum(starts + MAX_SEGMENT_LENGTH, sequence_stops)
    previous_tags = np.where(starts == sequence_starts, tag_count, true_tags[starts - 1])
    next_tags = np.where(stops == sequence_stops, tag_count, true_tags[stops % len(true_tags)])
    return np.column_stack([starts, stops, previous_tags, next_tags]).astype(np.int64)


def compute_mean_squared_norm(tokens: TokenFeatureMatrix) -> float:
    """Return the mean ‖x‖² of a token. One update changes a token's score by about this much, so it sets the margin."""
    token_count = len(tokens.indptr) - 1
    sparse_sum = np.square(tokens.values).sum(dtype=float) if len(tokens.values) else len(tokens.feature_ids)
    vector_norms = np.einsum("ij,ij->i", tokens.vectors, tokens.vectors)
    return float(sparse_sum + vector_norms[tokens.vector_indices].sum(dtype=float)) / token_count


def train_chain_model(
    model: LinearChainModel,
    tokens: TokenFeatureMatrix,
    true_tags: Array,
    segments: Array,
    epoch_count: int,
    seed: int,
    margin: float,
    prior_step_count: float = 0,
    dropout: bool = True,
    on_progress: Callable[[float], None] | None = None,
) -> LinearChainModel:
    """Return the averaged model after `epoch_count` epochs over `segments`. This overwrites the arrays of `model`.

    In the average, the initial weights count as `prior_step_count` steps. `on_progress` receives the fraction done.
    """
    weights = model.weights
    transitions = model.transitions
    transition_step_sums = np.zeros_like(transitions)
    vector_step_sums = np.zeros(model.vector_weights.shape)
    lattice = Lattice.create_empty(MAX_SEGMENT_LENGTH, model.tag_count, model.dimension)
    predicted_tags = np.empty_like(true_tags)

    rng = np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(len(segments)) for _ in range(epoch_count)])
    dropout_state = rng.integers(1, 2**63, size=int(dropout), dtype=np.uint64)

    # In the worst case, a step allocates two dense rows for each feature of its segment.
    entry_counts = tokens.indptr[segments[:, SEGMENT_STOP]] - tokens.indptr[segments[:, SEGMENT_START]]
    max_step_allocation = 2 * int(entry_counts.max()) * weights.row_size
    weights_per_feature = min(weights.row_size, _MAX_INITIAL_WEIGHTS_PER_FEATURE)
    weights = weights.reserve_capacity(min(len(weights.feature_extents) * weights_per_feature, _MAX_INITIAL_CAPACITY))

    for step, batch_stop in pairwise([*range(0, len(order), _SEGMENT_BATCH_SIZE), len(order)]):
        while step < batch_stop:
            weights = weights.reserve_capacity(max_step_allocation)
            batch = segments[order[step:batch_stop]]
            first_step = float(prior_step_count + step)
            step += _run_steps(
                weights,
                model.vector_weights,
                vector_step_sums,
                transitions,
                transition_step_sums,
                tokens,
                true_tags,
                batch,
                margin,
                first_step,
                dropout_state,
                lattice,
                predicted_tags,
            )
        if on_progress:
            on_progress(batch_stop / len(order))

    step_count = prior_step_count + len(order)
    mean_transitions = transitions - transition_step_sums / step_count
    mean_vector_weights = (model.vector_weights - vector_step_sums / step_count).astype(np.float32)
    mean_weights = _average_weights(weights, step_count)
    return replace(model, weights=mean_weights, transitions=mean_transitions, vector_weights=mean_vector_weights)


def _average_weights(weights: EmissionWeights, step_count: float) -> EmissionWeights:
    """Return the mean of the weights over the steps, w − Σ(step·update) / step_count, computed in place."""
    used_size = weights.used_size[0]
    values = weights.values[:used_size]
    update_sums = weights.update_sums[:used_size]
    values -= np.divide(update_sums, np.float32(step_count), out=update_sums)
    return weights._replace(
        values=values, update_sums=np.zeros(0, np.float32), output_indices=weights.output_indices[:used_size]
    )


@jit_inline
def _draw_random_bits(state: Array) -> np.uint64:
    """Return 64 random bits from Marsaglia's xorshift generator, and advance its one-element `state`."""
    state[0] ^= state[0] << np.uint64(13)
    state[0] ^= state[0] >> np.uint64(7)
    state[0] ^= state[0] << np.uint64(17)
    return state[0]


@jit_inline
def _update_sparse_weights(
    weights: EmissionWeights,
    tokens: TokenFeatureMatrix,
    token: int,
    dropout_mask: np.uint64,
    true_tag: int,
    predicted_tag: int,
    step: float,
) -> None:
    for entry in range(tokens.indptr[token], tokens.indptr[token + 1]):
        value = get_masked_feature_value(tokens, entry, dropout_mask)
        if value:
            add_weight(weights, tokens.feature_ids[entry], true_tag, value, step)
            add_weight(weights, tokens.feature_ids[entry], predicted_tag, -value, step)


@jit_cached
def _run_steps(
    weights: EmissionWeights,
    vector_weights: Array,
    vector_step_sums: Array,
    transitions: Array,
    transition_step_sums: Array,
    tokens: TokenFeatureMatrix,
    true_tags: Array,
    segments: Array,
    margin: float,
    first_step: float,
    dropout_state: Array,
    lattice: Lattice,
    predicted_tags: Array,
) -> int:
    """Run one step for each segment, and return the number completed, which is fewer if `weights` needs more capacity.

    The `step_sums` accumulate Σ(step·update) for the average. `dropout_state` is empty to disable dropout.
    """
    for index in range(len(segments)):
        start = segments[index, SEGMENT_START]
        stop = segments[index, SEGMENT_STOP]
        step = first_step + index
        previous_tag = segments[index, _PREVIOUS_TAG]
        next_tag = segments[index, _NEXT_TAG]
        max_allocation = 2 * (tokens.indptr[stop] - tokens.indptr[start]) * weights.row_size
        if weights.used_size[0] + max_allocation > len(weights.values):
            return index
        # The OR of two random words sets each bit with probability 3/4. Without dropout, the range is empty.
        for token in range((stop - start) * len(dropout_state)):
            lattice.dropout_masks[token] = _draw_random_bits(dropout_state) | _draw_random_bits(dropout_state)
        decode_segment(
            weights,
            vector_weights,
            transitions,
            tokens,
            start,
            stop,
            previous_tag,
            next_tag,
            true_tags,
            margin,
            lattice,
            predicted_tags,
        )

        previous_true_tag = previous_tag
        previous_predicted_tag = previous_tag
        # The extra iteration at `stop` updates the transition into `next_tag`.
        for token in range(start, stop + 1):
            true_tag = next_tag
            predicted_tag = next_tag
            if token < stop:
                true_tag = true_tags[token]
                predicted_tag = predicted_tags[token]
            if true_tag != predicted_tag:
                dropout_mask = lattice.dropout_masks[token - start]
                _update_sparse_weights(weights, tokens, token, dropout_mask, true_tag, predicted_tag, step)
                if len(tokens.vector_indices):
                    load_masked_vector(tokens, token, dropout_mask, lattice.vector)
                    update_vector_weights(vector_weights, lattice.vector, true_tag, predicted_tag, 1.0)
                    update_vector_weights(vector_step_sums, lattice.vector, true_tag, predicted_tag, step)
            if true_tag != predicted_tag or previous_true_tag != previous_predicted_tag:
                transitions[previous_true_tag, true_tag] += 1
                transitions[previous_predicted_tag, predicted_tag] -= 1
                transition_step_sums[previous_true_tag, true_tag] += step
                transition_step_sums[previous_predicted_tag, predicted_tag] -= step
            previous_true_tag = true_tag
            previous_predicted_tag = predicted_tag
    return len(segments)
