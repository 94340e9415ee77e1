"""Encoded rows in temporary files, read back in chunks that fit in memory.

The rows are divided into short segments. A shuffled epoch distributes each run of consecutive segments among its
chunks, so that every chunk samples the whole file evenly, even one that is sorted by label.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from rosenblatt.core.config import NO_SHUFFLE_SEED
from rosenblatt.core.data.dataset import Dataset, make_unweighted_dataset
from rosenblatt.core.data.matrix import Matrix, is_sparse
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_with_prefetch, split_range
from rosenblatt.io.cache.spool import create_temporary_file, wrap_cache_write_errors

_SEGMENTS_PER_CHUNK = 128
_MIN_SEGMENT_BYTES = 1024
_MAX_CHUNK_BYTES = 64 * 2**20
_CHUNKS_PER_MEMORY_LIMIT = 4
"""One chunk is in training, the next is being read, and the previous one may not be freed yet."""
_DENSE_ENTRY_BYTES = 8
_SPARSE_ENTRY_BYTES = 12
_ROW_OVERHEAD_BYTES = 8
_ARRAY_NAMES = ("labels", "weights", "row_lengths", "values", "indices")


class _Segments(NamedTuple):
    """The position of each segment in a file, in elements."""

    starts: Array
    lengths: Array

    def select(self, segment_indices: Array) -> _Segments:
        return _Segments(self.starts[segment_indices], self.lengths[segment_indices])


class RowCache:
    """An append-only store of rows, with one temporary file for each array. `memory_limit` is in bytes."""

    def __init__(self, feature_count: int, classes: Array, memory_limit: int) -> None:
        self.feature_count = feature_count
        self.row_count = 0
        self.is_sparse = False
        self.is_weighted = False
        self._classes = classes
        chunk_bytes = min(memory_limit // _CHUNKS_PER_MEMORY_LIMIT, _MAX_CHUNK_BYTES)
        self._segment_bytes = max(_MIN_SEGMENT_BYTES, chunk_bytes // _SEGMENTS_PER_CHUNK)
        self._files = {name: create_temporary_file() for name in _ARRAY_NAMES}
        self._metadata_dtypes: dict[str, np.dtype] = {}
        """The dtypes of the groups and the times, if the rows have them."""
        # For each appended dataset, the number of rows and of matrix entries in each of its segments.
        self._segment_row_counts: list[Array] = []
        self._segment_entry_counts: list[Array] = []

    def append_dataset(self, dataset: Dataset) -> None:
        X = dataset.X
        row_count = len(dataset.labels)
        self.row_count += row_count
        self.is_sparse = is_sparse(X)
        self.is_weighted = len(dataset.weights) > 0

        arrays = {"labels": dataset.labels, "weights": dataset.weights}
        if is_sparse(X):
            indptr = X.indptr.astype(np.int64)
            arrays["values"] = np.asarray(X.data, np.float64)
            arrays["row_lengths"] = np.diff(indptr).astype(np.int32)
            arrays["indices"] = X.indices.astype(np.int32, copy=False)
        else:
            indptr = np.arange(row_count + 1) * self.feature_count
            arrays["values"] = np.asarray(X, np.float64)
        self._append_segments(indptr)

        for name, values in dataset.get_split_metadata().items():
            if name not in self._metadata_dtypes:
                self._metadata_dtypes[name] = values.dtype
                self._files[name] = create_temporary_file()
            arrays[name] = values
        with wrap_cache_write_errors():
            for name, array in arrays.items():
                self._files[name].write(np.ascontiguousarray(array).data)
                self._files[name].flush()

    def _append_segments(self, indptr: Array) -> None:
        """Divide the rows whose entries start at `indptr` into segments of about `_segment_bytes`."""
        row_count = len(indptr) - 1
        entry_bytes = _SPARSE_ENTRY_BYTES if self.is_sparse else _DENSE_ENTRY_BYTES
        byte_offsets = entry_bytes * indptr + _ROW_OVERHEAD_BYTES * np.arange(len(indptr))
        first_rows = np.searchsorted(byte_offsets, np.arange(0, byte_offsets[-1], self._segment_bytes))
        boundaries = np.unique([*first_rows, row_count])
        self._segment_row_counts.append(np.diff(boundaries))
        self._segment_entry_counts.append(np.diff(indptr[boundaries]))

    def read_chunks(self, seed: int, epoch: int) -> Iterator[Dataset]:
        """Return an iterator over one epoch's chunks, which prefetches the next chunk on a thread."""
        row_segments = _locate_segments(self._segment_row_counts)
        entry_segments = _locate_segments(self._segment_entry_counts)
        chunks = _assign_segments_to_chunks(len(row_segments.starts), seed, epoch)
        return map_with_prefetch(partial(self._read_chunk, row_segments, entry_segments), chunks, 1)

    def _read_chunk(self, row_segments: _Segments, entry_segments: _Segments, segment_indices: Array) -> Dataset:
        rows = row_segments.select(segment_indices)
        entries = entry_segments.select(segment_indices)
        labels = self._read_array("labels", np.int32, rows)
        dataset = make_unweighted_dataset(self._read_matrix(rows, entries), labels, self._classes)

        starts_in_chunk = np.cumsum(rows.lengths) - rows.lengths
        dataset.source_indices = np.arange(len(labels)) + np.repeat(rows.starts - starts_in_chunk, rows.lengths)
        optional_arrays: dict[str, Any] = {
            name: self._read_array(name, dtype, rows) for name, dtype in self._metadata_dtypes.items()
        }
        if self.is_weighted:
            optional_arrays["weights"] = self._read_array("weights", np.float64, rows)
        return replace(dataset, **optional_arrays)

    def _read_matrix(self, rows: _Segments, entries: _Segments) -> Matrix:
        shape = (int(rows.lengths.sum()), self.feature_count)
        values = self._read_array("values", np.float64, entries)
        if not self.is_sparse:
            return values.reshape(shape)
        row_lengths = self._read_array("row_lengths", np.int32, rows)
        indptr = np.concatenate([[0], np.cumsum(row_lengths)]).astype(np.int32)
        return sparse.csr_array((values, self._read_array("indices", np.int32, entries), indptr), shape)

    def _read_array(self, name: str, dtype: DTypeLike, segments: _Segments) -> Array:
        """Return the concatenated `segments` of the array `name`."""
        file = self._files[name]
        array = np.empty(segments.lengths.sum(), dtype)
        offset = 0
        for start, length in zip(segments.starts.tolist(), segments.lengths.tolist(), strict=True):
            file.seek(start * array.itemsize)
            file.readinto(array[offset : offset + length])
            offset += length
        return array


def _locate_segments(lengths_by_dataset: list[Array]) -> _Segments:
    lengths = np.concatenate(lengths_by_dataset)
    return _Segments(np.cumsum(lengths) - lengths, lengths)


def _assign_segments_to_chunks(segment_count: int, seed: int, epoch: int) -> list[Array]:
    """Return the segment indices of each chunk, in increasing order."""
    chunk_count = math.ceil(segment_count / _SEGMENTS_PER_CHUNK)
    if seed == NO_SHUFFLE_SEED:
        return [np.arange(start, stop) for start, stop in split_range(segment_count, chunk_count)]
    # Each row is a run of consecutive segments, and after the shuffle each column is a chunk.
    segment_grid = np.arange(chunk_count * _SEGMENTS_PER_CHUNK).reshape(-1, chunk_count)
    shuffled_grid = np.random.default_rng([seed, epoch]).permuted(segment_grid, axis=1)
    return [indices[indices < segment_count] for indices in shuffled_grid.T]
