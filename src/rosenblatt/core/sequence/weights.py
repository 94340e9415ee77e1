"""The emission weights, of which there is one for each pair of a feature and a tag, in a `WeightPool`.

With few tags, every feature that has been updated has a dense row. With many tags, a feature starts with a list.
"""

import math

import numpy as np

from rosenblatt.core.data.weight_pool import (
    EXTENT_SIZE,
    LENGTH,
    OFFSET,
    WeightPool,
    find_or_insert_slot,
    get_output_index,
)
from rosenblatt.core.runtime import simd
from rosenblatt.core.runtime.jit import Array, jit_cached, jit_inline, jit_noinline, to_int64
from rosenblatt.core.sequence.tokens import TokenFeatureMatrix
from rosenblatt.errors import InputError

MAX_EMISSION_WEIGHTS = 2**28


_MIN_LIST_CAPACITY = 4
_MAX_DENSE_ONLY_TAGS = _MIN_LIST_CAPACITY * simd.SIMD_WIDTH
"""Up to this many tags, no feature uses a list."""
_PREFETCH_DISTANCE = 48
"""In entries of a `TokenFeatureMatrix`."""
BIT_INDEX_MASK = 63
"""`entry & BIT_INDEX_MASK` is the entry's bit in a 64-bit dropout mask."""


class EmissionWeights(WeightPool):
    """A pool whose outputs are tags. Its `row_size` is the number of tags, rounded up to a multiple of `SIMD_WIDTH`."""

    __slots__ = ()

    @classmethod
    def create_empty(cls, feature_count: int, tag_count: int) -> EmissionWeights:
        """Return all-zero weights."""
        row_size = pad_to_simd_width(tag_count)
        dense_threshold = 0
        if row_size > _MAX_DENSE_ONLY_TAGS:
            # A dense row is faster once it has no more vectors than the doubled list would have entries.
            dense_threshold = math.ceil(row_size / (2 * simd.SIMD_WIDTH))
        return cls.allocate(feature_count, row_size, _MIN_LIST_CAPACITY, dense_threshold, np.uint16)

    @classmethod
    def from_entries(
        cls, feature_count: int, tag_count: int, feature_ids: Array, tag_ids: Array, values: Array
    ) -> EmissionWeights:
        """Return the weights with these entries. This is the inverse of `to_entries`."""
        weights = cls.create_empty(feature_count, tag_count)
        added_count = 0
        while added_count < len(values):
            weights = weights.reserve_capacity(_MIN_LIST_CAPACITY * len(values) + weights.row_size)
            added_count = _add_entries(weights, feature_ids, tag_ids, values, added_count)
        return weights

    def reserve_capacity(self, free_size: int) -> EmissionWeights:
        """Return the weights with at least `free_size` unused elements in the pool, reallocated if necessary."""
        required_size = int(self.used_size[0]) + free_size
        if required_size <= len(self.values):
            return self
        if required_size > MAX_EMISSION_WEIGHTS:
            raise InputError(
                f"The tagger would exceed the limit of {MAX_EMISSION_WEIGHTS:,} weights. Reduce the number of tags."
            )

        return self.grow(2 * required_size)

    def to_entries(self) -> tuple[Array, Array, Array]:
        """Return the feature ids, tag ids and values of the nonzero weights, ordered by feature."""
        capacity = np.count_nonzero(self.values[: self.used_size[0]])
        feature_ids = np.empty(capacity, np.int32)
        tag_ids = np.empty(capacity, np.uint16)
        values = np.empty(capacity, np.float32)
        entry_count = _write_entries(self, feature_ids, tag_ids, values)
        return feature_ids[:entry_count], tag_ids[:entry_count], values[:entry_count]


def pad_to_simd_width(count: int) -> int:
    """Return `count` rounded up to a multiple of `SIMD_WIDTH`."""
    return (count + simd.SIMD_WIDTH - 1) // simd.SIMD_WIDTH * simd.SIMD_WIDTH


@jit_cached
def _write_entries(weights: EmissionWeights, feature_ids: Array, tag_ids: Array, values: Array) -> int:
    """Write the nonzero weights to the three arrays, and return their count."""
    entry_count = 0
    for feature in range(len(weights.feature_extents)):
        offset = weights.feature_extents[feature, OFFSET]
        for index in range(weights.feature_extents[feature, LENGTH]):
            if weights.values[offset + index] != 0:
                feature_ids[entry_count] = feature
                values[entry_count] = weights.values[offset + index]
                tag_ids[entry_count] = get_output_index(weights, feature, index)
                entry_count += 1
    return entry_count


@jit_cached
def _add_entries(weights: EmissionWeights, feature_ids: Array, tag_ids: Array, values: Array, start: int) -> int:
    """Add the entries from `start` until the pool is full, and return the index of the first that was not added."""
    for entry in range(start, len(values)):
        if weights.used_size[0] + weights.row_size > len(weights.values):
            return entry
        add_weight(weights, feature_ids[entry], tag_ids[entry], values[entry], 0.0)
    return len(values)


@jit_inline
def add_weight(weights: EmissionWeights, feature: int, tag: int, update: float, step: float) -> None:
    """Add `update` to one weight at `step`. The pool must have at least `row_size` unused elements."""
    index = to_int64(weights.feature_extents[feature, OFFSET]) + to_int64(tag)
    if weights.feature_extents[feature, LENGTH] != weights.row_size:
        index = _find_or_insert_tag(weights, to_int64(feature), to_int64(tag))
    weights.values[index] += update
    weights.update_sums[index] += update * step


@jit_noinline
def _find_or_insert_tag(weights: EmissionWeights, feature: int, tag: int) -> int:
    """Call `find_or_insert_slot` without inlining it, which keeps the loop over dense rows small."""
    return find_or_insert_slot(weights, feature, tag)


@jit_inline
def get_masked_feature_value(tokens: TokenFeatureMatrix, entry: int, dropout_mask: np.uint64) -> float:
    """Return the value of an entry of `tokens`, or 0 if its bit in the token's `dropout_mask` is clear."""
    value = float(to_int64(dropout_mask >> np.uint64(entry & BIT_INDEX_MASK)) & 1)
    if len(tokens.values):
        value *= tokens.values[np.uintp(entry)]
    return value


@jit_inline
def add_emission_scores(
    weights: EmissionWeights, tokens: TokenFeatureMatrix, token: int, dropout_mask: np.uint64, scores: Array
) -> None:
    """Add the token's emission score for each tag to `scores`, which has `row_size` elements."""
    start = tokens.indptr[token]
    stop = tokens.indptr[token + 1]
    if weights.row_size <= _MAX_DENSE_ONLY_TAGS:
        _add_dense_rows(weights, tokens, start, stop, dropout_mask, scores)
        return
    for entry in range(start, stop):
        _prefetch_later_entries(weights, tokens, entry)
        feature = np.uintp(tokens.feature_ids[np.uintp(entry)])
        value = get_masked_feature_value(tokens, entry, dropout_mask)
        offset = weights.feature_extents[feature, OFFSET]
        length = weights.feature_extents[feature, LENGTH]
        if length != weights.row_size:
            for index in range(offset, offset + length):
                scores[weights.output_indices[np.uintp(index)]] += value * weights.values[np.uintp(index)]
        elif value:
            for first_tag in range(0, weights.row_size, simd.SIMD_WIDTH):
                tag_weights = simd.load_vector(weights.values, offset + first_tag)
                tag_scores = simd.load_vector(scores, first_tag)
                updated_scores = simd.fused_multiply_add(tag_weights, simd.broadcast_scalar(value), tag_scores)
                simd.store_vector(scores, first_tag, updated_scores)


@jit_inline
def _prefetch_later_entries(weights: EmissionWeights, tokens: TokenFeatureMatrix, entry: int) -> None:
    """Prefetch the weights, which are scattered in memory, in two stages: a feature's extent, and later its row."""
    if entry + 2 * _PREFETCH_DISTANCE < len(tokens.feature_ids):
        extent_feature = to_int64(tokens.feature_ids[np.uintp(entry + 2 * _PREFETCH_DISTANCE)])
        simd.prefetch(weights.feature_extents, EXTENT_SIZE * extent_feature)
        row_feature = np.uintp(tokens.feature_ids[np.uintp(entry + _PREFETCH_DISTANCE)])
        offset = to_int64(weights.feature_extents[row_feature, OFFSET])
        simd.prefetch(weights.values, offset)
        if weights.row_size <= _MAX_DENSE_ONLY_TAGS:
            simd.prefetch(weights.values, offset + weights.row_size - 1)
        else:
            simd.prefetch(weights.output_indices, offset)


@jit_inline
def _add_dense_rows(
    weights: EmissionWeights, tokens: TokenFeatureMatrix, start: int, stop: int, dropout_mask: np.uint64, scores: Array
) -> None:
    """Add the scores of the entries from `start` to `stop`, for a model with at most four vectors of tags.

    The four accumulators stay in registers. A feature without weights adds the zero row, which is faster than a branch.
    """
    padded_tag_count = weights.row_size
    pool = weights.values
    sums0 = sums1 = sums2 = sums3 = simd.broadcast_scalar(0.0)
    for entry in range(start, stop):
        _prefetch_later_entries(weights, tokens, entry)
        feature = np.uintp(tokens.feature_ids[np.uintp(entry)])
        offset = to_int64(weights.feature_extents[feature, OFFSET])
        value = simd.broadcast_scalar(get_masked_feature_value(tokens, entry, dropout_mask))
        sums0 = simd.fused_multiply_add(simd.load_vector(pool, offset), value, sums0)
        if padded_tag_count > simd.SIMD_WIDTH:
            sums1 = simd.fused_multiply_add(simd.load_vector(pool, offset + simd.SIMD_WIDTH), value, sums1)
        if padded_tag_count > 2 * simd.SIMD_WIDTH:
            sums2 = simd.fused_multiply_add(simd.load_vector(pool, offset + 2 * simd.SIMD_WIDTH), value, sums2)
        if padded_tag_count > 3 * simd.SIMD_WIDTH:
            sums3 = simd.fused_multiply_add(simd.load_vector(pool, offset + 3 * simd.SIMD_WIDTH), value, sums3)
    for vector_index, sums in ((0, sums0), (1, sums1), (2, sums2), (3, sums3)):
        first_tag = vector_index * simd.SIMD_WIDTH
        if first_tag < padded_tag_count:
            simd.store_vector(scores, first_tag, simd.add_vectors(simd.load_vector(scores, first_tag), sums))
