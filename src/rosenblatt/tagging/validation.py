"""Select a tagger's validation segments, and use them to fit its temperature and to measure it."""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.data.sampling import sample_indices
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.sequence.marginals import fit_temperature
from rosenblatt.core.sequence.model import LinearChainModel
from rosenblatt.core.sequence.spans import Tag, TagScheme
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix, concatenate_ranges
from rosenblatt.core.sequence.training import SEGMENT_START, SEGMENT_STOP

_MIN_SEGMENT_COUNT = 20
"""With fewer segments, none is used for validation."""
_VALIDATION_FRACTION = 0.1
_MAX_BLOCK_COUNT = 100
_CHECKSUM_MULTIPLIER = np.int64(2**20)
"""This leaves the low bits of a segment's hash for its length."""
_MAX_CALIBRATION_SCORES = 100_000
"""The approximate limit on tokens × tags for fitting the temperature."""


class ValidationPredictions(NamedTuple):
    """The validation model's tags for the tokens that it was not trained on."""

    token_indices: Array
    """The indices of those tokens among all the tokens."""
    sequence_offsets: Array
    """The boundaries of the validation segments in `token_indices`."""
    predicted_tags: list[Tag]


def select_validation_segments(tokens: TokenFeatureMatrix, segments: Array, seed: int) -> Array:
    """Return a mask of about `_VALIDATION_FRACTION` of the segments.

    It selects whole blocks of consecutive segments, since those tend to share a topic. A duplicate belongs to the block
    of its first occurrence, so that it cannot be in both the training and the validation data.
    """
    segment_count = len(segments)
    if segment_count < _MIN_SEGMENT_COUNT:
        return np.zeros(segment_count, bool)
    starts = segments[:, SEGMENT_START]
    lengths = segments[:, SEGMENT_STOP] - starts
    checksums = np.add.reduceat(tokens.feature_ids.view(np.uint32), tokens.indptr[starts], dtype=np.uint32)
    hashes = checksums * _CHECKSUM_MULTIPLIER + lengths
    _, first_occurrences, duplicate_group_ids = np.unique(hashes, return_index=True, return_inverse=True)
    block_ids = first_occurrences[duplicate_group_ids] * min(_MAX_BLOCK_COUNT, segment_count) // segment_count
    shuffled_block_ids = np.random.default_rng(seed).permutation(np.unique(block_ids))
    validation_block_count = round(_VALIDATION_FRACTION * len(shuffled_block_ids))
    return np.isin(block_ids, shuffled_block_ids[:validation_block_count])


def evaluate_validation_model(
    model: LinearChainModel,
    scheme: TagScheme,
    tokens: TokenFeatureMatrix,
    true_tags: Array,
    segments: Array,
    default_temperature: float,
) -> tuple[float, ValidationPredictions]:
    """Return the fitted temperature and the predictions of `model` on the validation `segments`."""
    starts = segments[:, SEGMENT_START]
    stops = segments[:, SEGMENT_STOP]
    token_indices = concatenate_ranges(starts, stops)
    entry_indices = concatenate_ranges(tokens.indptr[starts], tokens.indptr[stops])
    sequence_offsets = np.cumulative_sum(stops - starts, include_initial=True)
    values = tokens.values
    if len(values):
        values = values[entry_indices]
    vector_indices = tokens.vector_indices
    if len(vector_indices):
        vector_indices = vector_indices[token_indices]
    validation_tokens = TokenFeatureMatrix(
        feature_ids=tokens.feature_ids[entry_indices],
        values=values,
        indptr=np.cumulative_sum(np.diff(tokens.indptr)[token_indices], include_initial=True),
        sequence_offsets=sequence_offsets,
        vectors=tokens.vectors,
        vector_indices=vector_indices,
    )
    temperature = _fit_temperature_on_sample(model, validation_tokens, true_tags[token_indices], default_temperature)
    predicted_tags = scheme.decode_states(model.decode(validation_tokens), sequence_offsets).tolist()
    return temperature, ValidationPredictions(token_indices, sequence_offsets, predicted_tags)


def _fit_temperature_on_sample(
    model: LinearChainModel, tokens: TokenFeatureMatrix, true_tags: Array, default_temperature: float
) -> float:
    """Return the temperature from a sample of the sequences with about `_MAX_CALIBRATION_SCORES` emission scores."""
    offsets = tokens.sequence_offsets
    sequence_count = len(offsets) - 1
    score_count = len(true_tags) * model.tag_count
    sample_size = max(1, sequence_count * _MAX_CALIBRATION_SCORES // score_count)
    sequence_indices = sample_indices(sequence_count, sample_size)
    token_indices = concatenate_ranges(offsets[sequence_indices], offsets[sequence_indices + 1])
    sample_offsets = np.cumulative_sum(np.diff(offsets)[sequence_indices], include_initial=True)
    scores = model.compute_emission_scores(tokens)[token_indices]
    return fit_temperature(scores, model.transitions, sample_offsets, true_tags[token_indices], default_temperature)
