"""The highest-scoring tags of a sequence, by the Viterbi algorithm.

A path assigns a tag to each token. Its score is the sum, over the tokens, of the tag's emission score and of
`transitions[previous tag, tag]`. The row and the column at index `tag_count` are for the sequence's start and end. With
more than `MAX_EXACT_SEARCH_TAGS` tags, a beam search keeps only the best `BEAM_WIDTH` tags at each token.
"""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.runtime import simd
from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline, jit_noinline
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix
from rosenblatt.core.sequence.vectors import add_vector_scores, load_masked_vector
from rosenblatt.core.sequence.weights import EmissionWeights, add_emission_scores, pad_to_simd_width

ILLEGAL_TRANSITION_SCORE = -1e18
LEGAL_TRANSITION_THRESHOLD = ILLEGAL_TRANSITION_SCORE / 2
"""A transition is legal if its weight is above this."""
MAX_EXACT_SEARCH_TAGS = 64
BEAM_WIDTH = 12
NO_DROPOUT_MASK = np.uint64(2**64 - 1)


class Lattice(NamedTuple):
    """The buffers for decoding one sequence."""

    beam_tags: Array
    """Shape (tokens + 1, beam width): the tags in the beam. Row 0 holds the tag before the first token."""
    path_scores: Array
    """The score of the best path that ends in each of `beam_tags`."""
    dropout_masks: Array
    """For each token, a bit mask of the features that are not dropped."""
    tag_scores: Array
    """The score of the best path to each tag of the current token."""

    vector: Array
    """The current token's dense vector, after dropout."""

    @classmethod
    def create_empty(cls, max_length: int, tag_count: int, dimension: int) -> Lattice:
        """Return buffers for sequences of up to `max_length` tokens, without dropout."""
        beam_width = tag_count if tag_count <= MAX_EXACT_SEARCH_TAGS else BEAM_WIDTH
        shape = (max_length + 1, beam_width)
        return cls(
            beam_tags=np.empty(shape, np.uint16),
            path_scores=np.empty(shape),
            dropout_masks=np.full(max_length, NO_DROPOUT_MASK),
            tag_scores=np.empty(pad_to_simd_width(tag_count)),
            vector=np.empty(dimension, np.float32),
        )


@jit_inline
def select_top_tags(scores: Array, tag_count: int, beam_tags: Array, beam_scores: Array) -> None:
    """Fill `beam_tags` and `beam_scores` with the highest-scoring tags, or with all the tags if they fit."""
    beam_width = len(beam_tags)
    if beam_width == tag_count:
        for tag in range(tag_count):
            beam_tags[tag] = tag
            beam_scores[tag] = scores[tag]
        return
    for rank in range(beam_width):
        beam_scores[rank] = -np.inf
    # An insertion sort, in descending order of score.
    for tag in range(tag_count):
        if scores[tag] > beam_scores[beam_width - 1]:
            rank = beam_width - 1
            while rank and scores[tag] > beam_scores[rank - 1]:
                beam_tags[rank] = beam_tags[rank - 1]
                beam_scores[rank] = beam_scores[rank - 1]
                rank -= 1
            beam_tags[rank] = tag
            beam_scores[rank] = scores[tag]


@jit_inline
def _add_token_scores(
    weights: EmissionWeights,
    vector_weights: Array,
    tokens: TokenFeatureMatrix,
    token: int,
    dropout_mask: np.uint64,
    vector: Array,
    scores: Array,
) -> None:
    """Add the scores of a token's sparse features and dense vector, and its offsets. `vector` is a buffer."""
    add_emission_scores(weights, tokens, token, dropout_mask, scores)
    if len(tokens.vector_indices):
        load_masked_vector(tokens, token, dropout_mask, vector)
        add_vector_scores(vector_weights, vector, scores)
    for tag in range(tokens.score_offsets.shape[1]):
        scores[tag] += tokens.score_offsets[token, tag]


@jit_noinline
def decode_segment(
    weights: EmissionWeights,
    vector_weights: Array,
    transitions: Array,
    tokens: TokenFeatureMatrix,
    start: int,
    stop: int,
    previous_tag: int,
    next_tag: int,
    true_tags: Array,
    margin: float,
    lattice: Lattice,
    predicted_tags: Array,
) -> None:
    """Write to `predicted_tags[start:stop]` the best path between the fixed tags `previous_tag` and `next_tag`.

    `margin` is subtracted from the score of each token's true tag. If it is 0, `true_tags` is not read.
    """
    tag_count = len(transitions) - 1
    stride = transitions.shape[1]
    scores = lattice.tag_scores
    predecessor_count = 1
    lattice.beam_tags[0, 0] = previous_tag
    lattice.path_scores[0, 0] = 0
    for position in range(stop - start):
        beam_tags = lattice.beam_tags[position]
        beam_scores = lattice.path_scores[position]
        # Each lane is one tag, and takes the maximum over that tag's predecessors in the beam.
        for first_tag in range(0, weights.row_size, simd.SIMD_WIDTH):
            best_scores = simd.broadcast_scalar(-np.inf)
            for beam_index in range(predecessor_count):
                transition_scores = simd.load_vector(transitions, beam_tags[beam_index] * stride + first_tag)
                candidate_scores = simd.add_vectors(transition_scores, simd.broadcast_scalar(beam_scores[beam_index]))
                best_scores = simd.select_maximum(candidate_scores, best_scores)
            simd.store_vector(scores, first_tag, best_scores)
        dropout_mask = lattice.dropout_masks[position]
        _add_token_scores(weights, vector_weights, tokens, start + position, dropout_mask, lattice.vector, scores)
        if margin:
            scores[true_tags[start + position]] -= margin
        # At the last token only, penalise the tags that cannot precede `next_tag`. Otherwise the beam could fill with
        # tags that leave a span open, and no path would end legally.
        is_last_token = position == stop - start - 1
        for tag in range(tag_count * is_last_token):
            if transitions[tag, next_tag] < LEGAL_TRANSITION_THRESHOLD:
                scores[tag] += ILLEGAL_TRANSITION_SCORE
        select_top_tags(scores, tag_count, lattice.beam_tags[position + 1], lattice.path_scores[position + 1])
        predecessor_count = len(beam_tags)

    # Recomputing each best predecessor while backtracking costs less than storing back pointers for all the tags.
    for position in range(stop - start, 0, -1):
        beam_tags = lattice.beam_tags[position]
        beam_scores = lattice.path_scores[position]
        best_score = -np.inf
        best_tag = 0
        for beam_index in range(len(beam_tags)):
            score = beam_scores[beam_index] + transitions[beam_tags[beam_index], next_tag]
            if score > best_score:
                best_score = score
                best_tag = beam_tags[beam_index]
        predicted_tags[start + position - 1] = best_tag
        next_tag = best_tag


@jit_cached
def decode_sequences(
    weights: EmissionWeights,
    vector_weights: Array,
    transitions: Array,
    tokens: TokenFeatureMatrix,
    lattice: Lattice,
    predicted_tags: Array,
) -> None:
    """Write the best path through each sequence to `predicted_tags`."""
    boundary_tag = len(transitions) - 1
    unused_tags = predicted_tags  # A placeholder for `true_tags`, which a margin of 0 leaves unread.
    for sequence in range(len(tokens.sequence_offsets) - 1):
        start = tokens.sequence_offsets[sequence]
        stop = tokens.sequence_offsets[sequence + 1]
        decode_segment(
            weights,
            vector_weights,
            transitions,
            tokens,
            start,
            stop,
            boundary_tag,
            boundary_tag,
            unused_tags,
            0.0,
            lattice,
            predicted_tags,
        )


@jit_cached
def score_tokens(
    weights: EmissionWeights, vector_weights: Array, tokens: TokenFeatureMatrix, vector: Array, scores: Array
) -> None:
    """Add the emission scores to `scores`, of shape (tokens, padded tag count). `vector` is a buffer."""
    for token in range(len(scores)):
        _add_token_scores(weights, vector_weights, tokens, token, NO_DROPOUT_MASK, vector, scores[token])
