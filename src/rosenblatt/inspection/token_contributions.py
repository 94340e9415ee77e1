"""Explain each token's tag by the contributions of its features and of the neighbouring tags."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix
from rosenblatt.preprocessing.tokens.encoder import FlatSequences
from rosenblatt.tagging.tagger import Tagger

# The last row and the last column of the transition weights are for the start and the end of a sequence.
_BOUNDARY_STATE = -1


def explain_tags(tagger: Tagger, X: Any, top: int | None, remainder_key: str) -> list[list[dict[str, float]]]:
    """Return, for each token of each sequence in X, the contributions to its tag's score minus the runner-up's.

    The runner-up is the most probable state with a different tag. Only the `top` contributions of largest magnitude
    are listed, or all if `top` is None. The sum of the others is under `remainder_key`.
    """
    sequences = FlatSequences.from_nested(X, "tokens")
    explanations = [
        _select_top(contributions, tagger.chain_model.temperature, top, remainder_key)
        for batch in sequences.split_into_batches(tagger.encoder.batch_size)
        for contributions in _compute_token_contributions(tagger, batch)
    ]
    return sequences.split_by_sequence(explanations)


def _compute_token_contributions(tagger: Tagger, batch: FlatSequences) -> Iterator[dict[str, float]]:
    """Yield each token's contributions by name, before they are divided by the temperature."""
    token_features = tagger.encoder.encode(batch)
    states = tagger.chain_model.decode(token_features)
    tags = tagger.scheme.decode_states(states, token_features.sequence_offsets)
    runner_up_states = _find_runner_up_states(tagger, token_features, states)
    transitions = tagger.chain_model.get_transition_weights()

    sequences = batch.split_by_sequence(batch.items)
    for sequence_offset, sequence in zip(batch.sequence_offsets.tolist(), sequences, strict=False):
        for position, feature_names in enumerate(tagger.encoder.iterate_feature_names(sequence)):
            token_index = sequence_offset + position
            state = states[token_index]
            runner_up = runner_up_states[token_index]

            contributions = defaultdict[str, float](float)
            scores = _compute_feature_scores(tagger, token_features, token_index)

            for name, difference in zip(feature_names, scores[:, state] - scores[:, runner_up], strict=True):
                contributions[name] += difference
            if tagger.encoder.embedding:
                vector = token_features.vectors[token_features.vector_indices[token_index]]
                state_score, runner_up_score = tagger.chain_model.vector_weights[[state, runner_up]] @ vector
                contributions[f"embedding of {sequence[position]!r}"] = float(state_score - runner_up_score)

            if position > 0:
                previous_state = states[token_index - 1]
                name = f"after {tags[token_index - 1]}"
            else:
                previous_state = _BOUNDARY_STATE
                name = "at the start"
            contributions[name] = transitions[previous_state, state] - transitions[previous_state, runner_up]

            if position + 1 < len(sequence):
                next_state = states[token_index + 1]
                name = f"before {tags[token_index + 1]}"
            else:
                next_state = _BOUNDARY_STATE
                name = "at the end"
            contributions[name] = transitions[state, next_state] - transitions[runner_up, next_state]
            yield contributions


def _find_runner_up_states(tagger: Tagger, token_features: TokenFeatureMatrix, states: Array) -> Array:
    """Return, for each token, the most probable state whose tag differs from that of its state in `states`."""
    marginals = tagger.chain_model.compute_marginals(token_features)
    state_tags = tagger.scheme.tags_by_state[0]
    has_same_tag = state_tags == state_tags[states, None]
    return np.where(has_same_tag, -1, marginals).argmax(axis=1)


def _compute_feature_scores(tagger: Tagger, token_features: TokenFeatureMatrix, token_index: int) -> Array:
    """Return the emission scores of each of one token's features, of shape (features, states)."""
    entries = slice(token_features.indptr[token_index], token_features.indptr[token_index + 1])
    feature_ids = token_features.feature_ids[entries]
    # Each feature gets its own row, as if it were a token.
    indptr = np.arange(len(feature_ids) + 1)
    matrix = TokenFeatureMatrix(feature_ids, token_features.values[entries], indptr, token_features.sequence_offsets)
    return tagger.chain_model.compute_emission_scores(matrix)


def _select_top(
    contributions: dict[str, float], temperature: float, top: int | None, remainder_key: str
) -> dict[str, float]:
    """Return the `top` nonzero contributions of largest magnitude and the remainder, divided by `temperature`."""
    scaled = {name: value / temperature for name, value in contributions.items() if value}
    ranked_names = sorted(scaled, key=lambda name: -abs(scaled[name]))
    selected = {name: float(scaled[name]) for name in ranked_names[:top]}
    if top is not None and ranked_names[top:]:
        selected[remainder_key] = float(sum(scaled[name] for name in ranked_names[top:]))
    return selected
