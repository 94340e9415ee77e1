"""The weights of the tokens' dense vectors, with one row for each tag."""

import numpy as np

from rosenblatt.core.runtime.jit import Array, jit_inline, jit_reassociate
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix
from rosenblatt.core.sequence.weights import BIT_INDEX_MASK


@jit_inline
def load_masked_vector(tokens: TokenFeatureMatrix, token: int, dropout_mask: np.uint64, vector: Array) -> None:
    """Copy a token's vector to `vector`, with 0 for each dimension whose bit in `dropout_mask` is clear."""
    source = tokens.vectors[tokens.vector_indices[token]]
    for dimension in range(len(vector)):
        is_kept = (dropout_mask >> np.uint64(dimension & BIT_INDEX_MASK)) & np.uint64(1)
        vector[dimension] = source[dimension] if is_kept else np.float32(0)


@jit_reassociate
def add_vector_scores(vector_weights: Array, vector: Array, scores: Array) -> None:
    for tag in range(len(vector_weights)):
        tag_weights = vector_weights[tag]
        score = np.float32(0)
        for dimension in range(len(vector)):
            score += tag_weights[dimension] * vector[dimension]
        scores[tag] += score


@jit_inline
def update_vector_weights(
    vector_weights: Array, vector: Array, true_tag: int, predicted_tag: int, factor: float
) -> None:
    """Add `factor` times `vector` to the row of `true_tag`, and subtract it from that of `predicted_tag`."""
    for tag, signed_factor in ((true_tag, np.float32(factor)), (predicted_tag, np.float32(-factor))):
        tag_weights = vector_weights[tag]
        for dimension in range(len(vector)):
            tag_weights[dimension] += signed_factor * vector[dimension]
