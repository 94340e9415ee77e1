"""The probability of each tag at each token, by the forward-backward algorithm.

A path's probability is taken to be proportional to its potential, exp(score / temperature), as in a conditional random
field. A perceptron's scores have no natural scale, so the temperature is fitted on validation sequences.
"""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.runtime.jit import Array, jit_cached
from rosenblatt.core.sequence.viterbi import LEGAL_TRANSITION_THRESHOLD, MAX_EXACT_SEARCH_TAGS, select_top_tags

_MIN_LOG_POTENTIAL = -200.0
"""This lower bound keeps the sum over the legal paths from underflowing to zero."""
_BEAM_WIDTH = MAX_EXACT_SEARCH_TAGS // 2
_MESSAGE_EPSILON = 1e-100
"""Added to the messages, because with many tags the forward and backward beams may have no tag in common."""

_LOG_LOSS_EPSILON = 1e-6
_TEMPERATURE_STEP_SIZES = (1, 0.5, 0.2)
"""In units of log2(temperature)."""
_MAX_STEP_MULTIPLE = 2
_MIN_CURVATURE = 1e-12


class _Messages(NamedTuple):
    """The result of the forward-backward algorithm. Each token's row has its own scale."""

    forward: Array
    """Shape (tokens, tags): the potential of the paths that reach a tag, excluding its emission."""
    remaining: Array
    """Shape (tokens, tags): the potential of the paths that leave a tag, including its emission."""
    transition_potentials: Array


def compute_tag_marginals(
    emission_scores: Array, transitions: Array, sequence_offsets: Array, temperature: float
) -> Array:
    """Return the marginal probabilities. They and `emission_scores` have shape (tokens, tags)."""
    messages = _pass_messages(emission_scores, transitions, sequence_offsets, temperature)
    marginals = messages.forward * messages.remaining
    return marginals / marginals.sum(axis=1, keepdims=True)


def compute_path_probabilities(
    emission_scores: Array, transitions: Array, sequence_offsets: Array, temperature: float, tags: Array
) -> Array:
    """Return shape (2, tokens): the probability of each of `tags`, and the same given the previous token's tag."""
    messages = _pass_messages(emission_scores, transitions, sequence_offsets, temperature)
    token_indices = np.arange(len(tags))
    potentials_from_previous = messages.transition_potentials[np.roll(tags, 1), :-1]

    def compute_probabilities(incoming_potentials: Array) -> Array:
        tag_potentials = incoming_potentials[token_indices, tags] * messages.remaining[token_indices, tags]
        total_potentials = np.einsum("ij,ij->i", incoming_potentials, messages.remaining)
        return tag_potentials / np.maximum(total_potentials, np.finfo(float).tiny)

    return np.array([compute_probabilities(messages.forward), compute_probabilities(potentials_from_previous)])


def _pass_messages(
    emission_scores: Array, transitions: Array, sequence_offsets: Array, temperature: float
) -> _Messages:
    tag_count = emission_scores.shape[1]
    transitions = transitions[:, : tag_count + 1]
    is_legal = transitions > LEGAL_TRANSITION_THRESHOLD
    transition_potentials = _compute_potentials(transitions - transitions.max(), temperature) * is_legal
    emission_potentials = _compute_potentials(emission_scores - emission_scores.max(axis=1, keepdims=True), temperature)

    beam_width = tag_count if tag_count <= MAX_EXACT_SEARCH_TAGS else _BEAM_WIDTH
    buffers = (np.empty(tag_count), np.empty(beam_width, np.uint16), np.empty(beam_width))
    forward, backward = np.zeros((2, *emission_potentials.shape))
    _run_forward_pass(emission_potentials, transition_potentials, sequence_offsets, forward, *buffers)
    # The backward pass is a forward pass over the reversed tokens, with the transitions transposed.
    reversed_offsets = sequence_offsets[-1] - sequence_offsets[::-1]
    _run_forward_pass(
        emission_potentials[::-1].copy(), transition_potentials.T.copy(), reversed_offsets, backward, *buffers
    )

    remaining = emission_potentials * (backward[::-1] + _MESSAGE_EPSILON)
    return _Messages(forward + _MESSAGE_EPSILON, remaining, transition_potentials)


def _compute_potentials(scores: Array, temperature: float) -> Array:
    return np.exp(np.maximum(scores / temperature, _MIN_LOG_POTENTIAL))


@jit_cached
def _run_forward_pass(
    emission_potentials: Array,
    transition_potentials: Array,
    sequence_offsets: Array,
    messages: Array,
    tag_potentials: Array,
    beam_tags: Array,
    beam_potentials: Array,
) -> None:
    """Add to `messages[token, tag]` the normalised potential of the paths that reach `tag`, excluding its emission.

    The last three arguments are buffers.
    """
    tag_count = emission_potentials.shape[1]
    for sequence in range(len(sequence_offsets) - 1):
        beam_tags[0] = tag_count  # The tag for the start of a sequence.
        beam_potentials[0] = 1.0
        predecessor_count = 1
        normaliser = 1.0
        for token in range(sequence_offsets[sequence], sequence_offsets[sequence + 1]):
            message = messages[token]
            for beam_index in range(predecessor_count):
                outgoing_potentials = transition_potentials[beam_tags[beam_index]]
                probability = beam_potentials[beam_index] / normaliser
                for tag in range(tag_count):
                    message[tag] += probability * outgoing_potentials[tag]
            normaliser = 0.0
            for tag in range(tag_count):
                tag_potentials[tag] = message[tag] * emission_potentials[token, tag]
                normaliser += tag_potentials[tag]
            select_top_tags(tag_potentials, tag_count, beam_tags, beam_potentials)
            predecessor_count = len(beam_tags)


def fit_temperature(
    emission_scores: Array, transitions: Array, sequence_offsets: Array, true_tags: Array, default_temperature: float
) -> float:
    """Return the temperature that minimises the log loss plus the penalty log2(temperature / default_temperature)².

    The penalty keeps the result near `default_temperature` if there are few tokens or no errors.
    """

    def compute_loss(log2_ratio: float) -> float:
        temperature = default_temperature * 2**log2_ratio
        marginals = compute_tag_marginals(emission_scores, transitions, sequence_offsets, temperature)
        true_tag_probabilities = marginals[np.arange(len(true_tags)), true_tags]
        return float(log2_ratio**2 - np.log(true_tag_probabilities + _LOG_LOSS_EPSILON).sum())

    log2_ratio = 0.0
    for step_size in _TEMPERATURE_STEP_SIZES:
        left_loss = compute_loss(log2_ratio - step_size)
        centre_loss = compute_loss(log2_ratio)
        right_loss = compute_loss(log2_ratio + step_size)
        # Move to the minimum of the parabola through the three losses. If it is distant or absent, clip the step.
        curvature = max(2 * (left_loss + right_loss - 2 * centre_loss), _MIN_CURVATURE)
        log2_ratio += step_size * np.clip((left_loss - right_loss) / curvature, -_MAX_STEP_MULTIPLE, _MAX_STEP_MULTIPLE)
    return float(default_temperature * 2**log2_ratio)
