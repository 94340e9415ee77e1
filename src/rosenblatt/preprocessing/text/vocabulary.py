"""The n-gram buckets that occur in the training texts, their document frequencies, and TF-IDF weighting."""

import functools
import itertools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rosenblatt.core.data.matrix import CsrParts
from rosenblatt.core.data.serialization import downcast_integers
from rosenblatt.core.runtime.jit import Array, as_read_only, jit_cached, jit_inline, select_index_dtype, to_int64
from rosenblatt.core.runtime.simd import count_set_bits
from rosenblatt.core.runtime.threads import map_parallel, resolve_thread_count
from rosenblatt.errors import InputError
from rosenblatt.preprocessing.text.ngrams import NGRAM_HASH_BITS, WORD_BUCKET_OFFSET, NgramCounts

MAX_VOCABULARY_SIZE = 2**21
"""Beyond this size, the buckets with the lowest document frequencies are dropped."""

# A bucket is bit `bucket & _BIT_MASK` of the 64-bit word `bucket >> _WORD_SHIFT`.
_WORD_BITS = 64
_WORD_SHIFT = 6
_BIT_MASK = 63

_UNIT_FREQUENCIES = np.empty(0, np.int64)
"""An empty array of frequencies means that each bucket counts once."""


class BucketIndex(NamedTuple):
    """A bit set of buckets with constant-time rank queries. It fits in a core's cache."""

    bits: Array
    """One bit per possible bucket, in uint64 words."""
    cumulative_counts: Array
    """For each word, the number of set bits in the preceding words."""

    @classmethod
    def from_buckets(cls, bucket_arrays: list[Array]) -> BucketIndex:
        """Return the index of the union of the arrays."""
        bits = np.zeros(2**NGRAM_HASH_BITS // _WORD_BITS, np.uint64)
        for buckets in bucket_arrays:
            _set_bits(as_read_only(buckets), bits)
        bit_counts = np.bitwise_count(bits)
        return cls(bits, np.cumsum(bit_counts, dtype=np.int32) - bit_counts)

    @property
    def bucket_count(self) -> int:
        return int(self.cumulative_counts[-1] + np.bitwise_count(self.bits[-1]))

    def find_indices(self, buckets: Array) -> Array:
        """Return each bucket's rank among the buckets in the set, or -1 if it is not in the set."""
        ranks = np.empty(len(buckets), np.int32)
        _find_ranks(as_read_only(buckets), self.bits, self.cumulative_counts, ranks)
        return ranks


@dataclass
class Vocabulary:
    """The buckets that have a feature. A bucket's feature index is its index in `buckets`."""

    buckets: Array = field(default_factory=lambda: np.empty(0, np.uint32))
    """In ascending order."""
    document_frequencies: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """For each bucket, the number of training texts in which it occurs."""
    document_count: int = 0

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields to pickle, without the cached properties."""
        return {
            "buckets": self.buckets,
            "document_frequencies": self.document_frequencies,
            "document_count": self.document_count,
        }

    @functools.cached_property
    def index(self) -> BucketIndex:
        return BucketIndex.from_buckets([self.buckets])

    @functools.cached_property
    def idf(self) -> Array:
        """The smoothed inverse document frequency of each bucket."""
        return (1 + np.log((1 + self.document_count) / (1.0 + self.document_frequencies))).astype(np.float32)

    def merge_batch(self, batches: list[NgramCounts]) -> Vocabulary:
        """Return a vocabulary that also counts the texts of `batches`, a result of `count_ngrams`."""
        document_count = sum(len(batch.indptr) - 1 for batch in batches)
        return self._add_frequencies([(batch.buckets, _UNIT_FREQUENCIES) for batch in batches], document_count)

    def merge(self, other: Vocabulary) -> Vocabulary:
        """Return the vocabulary of the texts of both."""
        return self._add_frequencies([(other.buckets, other.document_frequencies)], other.document_count)

    def _add_frequencies(self, additions: list[tuple[Array, Array]], added_document_count: int) -> Vocabulary:
        """Return the sum of this vocabulary and `additions`, each a pair of buckets and their frequencies."""
        summands = [(self.buckets, self.document_frequencies), *additions]
        index = BucketIndex.from_buckets([buckets for buckets, _ in summands])
        merged_buckets = np.empty(index.bucket_count, np.uint32)
        totals = np.zeros(index.bucket_count, np.int64)
        for buckets, frequencies in summands:
            _accumulate_frequencies(as_read_only(buckets), as_read_only(frequencies), *index, merged_buckets, totals)
        merged = Vocabulary(merged_buckets, totals, self.document_count + added_document_count)
        merged.index = index  # This fills the cached property.
        return merged

    def limit_size(self) -> Vocabulary:
        """Return a vocabulary of 1 to `MAX_VOCABULARY_SIZE` buckets, so that even empty texts give a matrix."""
        if not len(self.buckets):
            return Vocabulary(np.zeros(1, np.uint32), np.ones(1, np.int64), max(1, self.document_count))
        if len(self.buckets) <= MAX_VOCABULARY_SIZE:
            return self
        indices = _select_most_frequent(self.document_frequencies, MAX_VOCABULARY_SIZE)
        return Vocabulary(self.buckets[indices], self.document_frequencies[indices], self.document_count)

    def extend(self, other: Vocabulary) -> Vocabulary:
        """Return a vocabulary with the new buckets of `other`, up to `MAX_VOCABULARY_SIZE`.

        The old buckets keep their IDF, with which the model's weights were trained.
        """
        unseen_indices = np.flatnonzero(self.index.find_indices(other.buckets) < 0)
        free_capacity = max(0, MAX_VOCABULARY_SIZE - len(self.buckets))
        new_indices = unseen_indices[_select_most_frequent(other.document_frequencies[unseen_indices], free_capacity)]
        addition = (other.buckets[new_indices], other.document_frequencies[new_indices])
        return self._add_frequencies([addition], added_document_count=0)

    def compute_tfidf(self, batches: list[NgramCounts], has_format_3_norm: bool, n_jobs: int | None = None) -> CsrParts:
        """Return the texts × features matrix of IDF × (1 + log count), with rows of L2 norm 1.

        N-grams outside the vocabulary are dropped. They first count in the norm, with the IDF of an n-gram of one text,
        as they do for a validation row. With `has_format_3_norm` they do not, and character n-grams may be scaled up.
        """
        unknown_idf = 0.0 if has_format_3_norm else 1 + math.log((1 + self.document_count) / 2)
        # Each batch is written in parallel to its own segment of these arrays, which it may not fill.
        segment_offsets = [0, *itertools.accumulate(len(batch.buckets) for batch in batches)]
        values = np.empty(segment_offsets[-1], np.float32)
        indices = np.empty(segment_offsets[-1], np.int32)

        def weight_batch(batch_index: int) -> Array:
            batch = batches[batch_index]
            segment = slice(segment_offsets[batch_index], segment_offsets[batch_index + 1])
            batch_indptr = np.zeros(len(batch.indptr), np.int64)
            _write_tfidf_rows(
                *batch,
                *self.index,
                self.idf,
                unknown_idf,
                has_format_3_norm,
                values[segment],
                indices[segment],
                batch_indptr,
            )
            return batch_indptr

        thread_count = resolve_thread_count(n_jobs) if len(batches) > 1 else 1
        batch_indptrs = map_parallel(weight_batch, range(len(batches)), thread_count)
        indptr = _compact_segments(values, indices, segment_offsets, batch_indptrs)
        entry_count = int(indptr[-1])
        shape = (len(indptr) - 1, len(self.buckets))
        return CsrParts(values[:entry_count], indices[:entry_count], indptr, shape, entry_count)

    def to_arrays(self) -> dict[str, Array]:
        """Return the arrays for a model file, in which the buckets are delta-encoded."""
        return {
            "gaps": downcast_integers(np.diff(self.buckets, prepend=0)),
            "frequencies": downcast_integers(self.document_frequencies),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], document_count: int) -> Vocabulary:
        """Return the validated vocabulary of a model file."""
        deltas = arrays["gaps"].astype(np.int64, casting="same_kind")
        frequencies = arrays["frequencies"].astype(np.int64, casting="same_kind")
        has_valid_shapes = deltas.ndim == 1 and deltas.shape == frequencies.shape
        is_ascending = has_valid_shapes and deltas.min() >= 0 and deltas[1:].all()
        has_valid_buckets = is_ascending and deltas.sum(dtype=float) < 2**NGRAM_HASH_BITS
        if not (has_valid_buckets and frequencies.min() > 0 and document_count > 0):
            raise InputError("its vocabulary is malformed")
        return cls(np.cumsum(deltas).astype(np.uint32), frequencies, document_count)


def _select_most_frequent(frequencies: Array, max_count: int) -> Array:
    """Return the sorted indices of the `max_count` largest frequencies. Ties go to the lower index."""
    return np.sort(np.argsort(-frequencies, kind="stable")[:max_count])


def _compact_segments(values: Array, indices: Array, segment_offsets: list[int], batch_indptrs: list[Array]) -> Array:
    """Move each batch's entries to follow the previous batch's, in place, and return the combined `indptr`."""
    indptr_parts = [batch_indptrs[0]]
    entry_count = int(batch_indptrs[0][-1])
    for batch_index in range(1, len(batch_indptrs)):
        batch_indptr = batch_indptrs[batch_index]
        batch_entry_count = int(batch_indptr[-1])
        offset = segment_offsets[batch_index]
        if offset > entry_count:
            source = slice(offset, offset + batch_entry_count)
            target = slice(entry_count, entry_count + batch_entry_count)
            values[target] = values[source]
            indices[target] = indices[source]
        indptr_parts.append(batch_indptr[1:] + entry_count)
        entry_count += batch_entry_count
    return np.concatenate(indptr_parts, dtype=select_index_dtype(entry_count), casting="same_kind")


@jit_inline
def _find_rank(bucket: np.uint32, bits: Array, cumulative_counts: Array) -> int:
    """Return the number of set bits before the bucket's, or -1 if its bit is not set."""
    word = bits[np.uintp(bucket >> _WORD_SHIFT)]
    bit = np.uint64(1) << np.uint64(bucket & _BIT_MASK)
    return (
        to_int64(cumulative_counts[np.uintp(bucket >> _WORD_SHIFT)])
        + to_int64(count_set_bits(word & (bit - np.uint64(1))))
        if word & bit
        else -1
    )


@jit_cached
def _set_bits(buckets: Array, bits: Array) -> None:
    for bucket in buckets:
        bits[np.uintp(bucket >> _WORD_SHIFT)] |= np.uint64(1) << np.uint64(bucket & _BIT_MASK)


@jit_cached
def _find_ranks(buckets: Array, bits: Array, cumulative_counts: Array, ranks: Array) -> None:
    for index in range(len(buckets)):
        ranks[index] = _find_rank(buckets[index], bits, cumulative_counts)


@jit_cached
def _accumulate_frequencies(
    buckets: Array, frequencies: Array, bits: Array, cumulative_counts: Array, merged_buckets: Array, totals: Array
) -> None:
    """At each bucket's rank, write it to `merged_buckets` and add its frequency, or 1 if none is given, to `totals`."""
    for index in range(len(buckets)):
        rank = np.uintp(_find_rank(buckets[index], bits, cumulative_counts))
        merged_buckets[rank] = buckets[index]
        totals[rank] += frequencies[index] if len(frequencies) else 1


@jit_cached
def _write_tfidf_rows(
    buckets: Array,
    counts: Array,
    indptr: Array,
    bits: Array,
    cumulative_counts: Array,
    idf: Array,
    unknown_idf: float,
    has_format_3_norm: bool,
    output_values: Array,
    output_indices: Array,
    output_indptr: Array,
) -> None:
    """Write the CSR rows of `compute_tfidf`. The first five arguments are an `NgramCounts` and a `BucketIndex`."""
    entry_count = 0
    for text_index in range(1, len(indptr)):
        # A text's buckets ascend, so its character n-grams precede its word n-grams.
        word_start = entry_count
        word_squared_norm = 0.0
        character_squared_norm = 0.0
        for index in range(indptr[text_index - 1], indptr[text_index]):
            bucket = buckets[np.uintp(index)]
            count = counts[np.uintp(index)]
            feature_index = _find_rank(bucket, bits, cumulative_counts)
            value = idf[np.uintp(feature_index)] if feature_index >= 0 else unknown_idf
            if count > 1:
                value *= 1 + math.log(count)
            if feature_index >= 0:
                output_values[np.uintp(entry_count)] = value
                output_indices[np.uintp(entry_count)] = feature_index
                entry_count += 1
            if bucket < WORD_BUCKET_OFFSET:
                word_start = entry_count
                character_squared_norm += value * value
            else:
                word_squared_norm += value * value

        # A word has about a dozen character n-grams, which would outweigh it. So if both kinds are present, each is
        # scaled to a squared L2 norm of 0.5.
        kind_count = (word_squared_norm > 0) + (character_squared_norm > 0)
        if character_squared_norm < word_squared_norm and not has_format_3_norm:
            # One Latin word in a Chinese text must not get half of the norm.
            kind_count = 1
            word_squared_norm += character_squared_norm
            character_squared_norm = word_squared_norm
        row_start = output_indptr[text_index - 1]
        _divide_values(output_values[row_start:word_start], math.sqrt(kind_count * character_squared_norm))
        _divide_values(output_values[word_start:entry_count], math.sqrt(kind_count * word_squared_norm))
        output_indptr[text_index] = entry_count


@jit_inline
def _divide_values(values: Array, divisor: float) -> None:
    factor = np.float32(1 / divisor)
    for index in range(len(values)):
        values[index] *= factor
