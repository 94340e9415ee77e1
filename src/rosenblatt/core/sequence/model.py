"""A linear-chain model: emission weights between features and tags, and transition weights between adjacent tags."""

from dataclasses import dataclass, field, replace

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.sequence.marginals import compute_path_probabilities, compute_tag_marginals
from rosenblatt.core.sequence.tokens import EMPTY_MATRIX, TokenFeatureMatrix
from rosenblatt.core.sequence.viterbi import (
    ILLEGAL_TRANSITION_SCORE,
    LEGAL_TRANSITION_THRESHOLD,
    Lattice,
    decode_sequences,
    score_tokens,
)
from rosenblatt.core.sequence.weights import EmissionWeights, pad_to_simd_width


@dataclass(frozen=True)
class LinearChainModel:
    """A sequence model over integer tag ids.

    A transition matrix, such as the mask `is_legal`, has shape (tags + 1, tags + 1) and is indexed by [previous tag,
    tag]. Its last row is for the start of a sequence, and its last column for the end.
    """

    weights: EmissionWeights
    transitions: Array
    """The transition matrix in the layout that `mask_illegal_transitions` returns."""
    temperature: float = 1.0
    """The divisor of the scores when they are converted to probabilities."""
    vector_weights: Array = field(default_factory=lambda: EMPTY_MATRIX)
    """The float32 weights of the tokens' dense vectors, of shape (tags, dimensions)."""

    @classmethod
    def create_untrained(cls, feature_count: int, is_legal: Array, dimension: int = 0) -> LinearChainModel:
        """Return a model whose weights are all zero."""
        weights = EmissionWeights.create_empty(feature_count, len(is_legal) - 1)
        transitions = mask_illegal_transitions(np.zeros(is_legal.shape), is_legal)
        return cls(weights, transitions, vector_weights=np.zeros((len(is_legal) - 1, dimension), np.float32))

    @property
    def dimension(self) -> int:
        """The size of a token's dense vector."""
        return self.vector_weights.shape[1]

    @property
    def tag_count(self) -> int:
        return len(self.transitions) - 1

    def get_transition_weights(self) -> Array:
        """Return the square transition matrix, with 0 for an illegal transition and without padding."""
        transitions = self.transitions[:, : self.tag_count + 1]
        is_legal = transitions > LEGAL_TRANSITION_THRESHOLD
        return transitions * is_legal

    def extend(self, feature_count: int, is_legal: Array) -> LinearChainModel:
        """Return a copy with zero weights for new features and tags, whose ids follow the existing ones."""
        tag_count = len(is_legal) - 1
        transitions = np.zeros(is_legal.shape)
        # The row and the column for the sequence boundary move to the new last index.
        new_indices = [*range(self.tag_count), tag_count]
        transitions[np.ix_(new_indices, new_indices)] = self.get_transition_weights()
        weights = EmissionWeights.from_entries(feature_count, tag_count, *self.weights.to_entries())
        vector_weights = np.pad(self.vector_weights, [(0, tag_count - len(self.vector_weights)), (0, 0)])
        transitions = mask_illegal_transitions(transitions, is_legal)
        return replace(self, weights=weights, transitions=transitions, vector_weights=vector_weights)

    def decode(self, tokens: TokenFeatureMatrix) -> Array:
        """Return each token's tag id on the highest-scoring path through its sequence."""
        predicted_tags = np.empty(len(tokens.indptr) - 1, np.int32)
        max_length = int(np.diff(tokens.sequence_offsets).max())
        lattice = Lattice.create_empty(max_length, self.tag_count, self.dimension)
        decode_sequences(self.weights, self.vector_weights, self.transitions, tokens, lattice, predicted_tags)
        return predicted_tags

    def compute_emission_scores(self, tokens: TokenFeatureMatrix) -> Array:
        """Return the scores of shape (tokens, tags) from the features alone, without transitions."""
        scores = np.zeros((len(tokens.indptr) - 1, self.weights.row_size))
        score_tokens(self.weights, self.vector_weights, tokens, np.empty(self.dimension, np.float32), scores)
        return scores[:, : self.tag_count]

    def compute_path_probabilities(self, tokens: TokenFeatureMatrix, tags: Array) -> Array:
        """Return shape (2, tokens): the probability of each of `tags`, and the same given the previous token's tag."""
        emission_scores = self.compute_emission_scores(tokens)
        return compute_path_probabilities(
            emission_scores, self.transitions, tokens.sequence_offsets, self.temperature, tags
        )

    def compute_marginals(self, tokens: TokenFeatureMatrix) -> Array:
        """Return the marginal probabilities, of shape (tokens, tags)."""
        emission_scores = self.compute_emission_scores(tokens)
        return compute_tag_marginals(emission_scores, self.transitions, tokens.sequence_offsets, self.temperature)


def mask_illegal_transitions(transitions: Array, is_legal: Array) -> Array:
    """Return `transitions` for decoding: with `ILLEGAL_TRANSITION_SCORE` where illegal, and padded to whole vectors."""
    masked_transitions = np.where(is_legal, transitions, ILLEGAL_TRANSITION_SCORE)
    padding = pad_to_simd_width(len(is_legal)) - len(is_legal)
    return np.pad(masked_transitions, [(0, 0), (0, padding)])
