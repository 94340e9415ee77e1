"""Rows of the Gram matrix G, computed on first use and cached until the cache is full."""

import numpy as np

from rosenblatt.core.data.matrix import Matrix, is_sparse, select_compute_dtype, to_dense_array
from rosenblatt.core.models.kernel_functions import KERNEL_EVALUATION_COST, Kernel, KernelEvaluator
from rosenblatt.core.models.kernel_model import run_over_tiles, sum_kernel_values
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_parallel, resolve_thread_count

_MIN_PARALLEL_OPERATIONS = 8_000_000
"""Fewer multiplications than this take less time than waking an idle thread."""
_MAX_FLOAT32_RBF_VALUE = 1e4


class GramCache:
    """A cache of at most `max_bytes` of rows of G. It never evicts a row."""

    def __init__(self, kernel: Kernel, X: Matrix, max_bytes: float, n_jobs: int | None) -> None:
        self._kernel = kernel
        self._X = X
        self._n_jobs = n_jobs
        self._row_count = row_count = X.shape[0]
        self.kernel_values: Array
        """The cached rows, with shape (capacity, rows)."""
        self.slot_indices: Array
        """Each training row's index in `kernel_values`, or -1 if it is not cached."""
        if kernel.kind == "precomputed":
            self.kernel_values = to_dense_array(X)
            self.slot_indices = np.arange(row_count)
            self._used_slot_count = row_count
        else:
            dtype = np.dtype(select_compute_dtype(X))
            capacity = int(min(row_count, max_bytes // (row_count * dtype.itemsize)))
            self.kernel_values = np.empty((capacity, row_count), dtype)
            self.slot_indices = np.full(row_count, -1)
            self._used_slot_count = 0

    @property
    def has_capacity_for_all_rows(self) -> bool:
        return len(self.kernel_values) == self._row_count

    def build_evaluator(self, rows: Array) -> KernelEvaluator:
        """Return the evaluator of kernel values with the training rows `rows`."""
        return KernelEvaluator(self._kernel, self._X[rows], rows, self._X)

    def compute_block(self, rows: Array, columns: Array) -> Array:
        """Return G[rows, columns], without using the cache."""
        evaluator = self.build_evaluator(columns)
        partition_count = 1
        if not callable(self._kernel.kind):
            operations_per_value = self._X.size // self._row_count + KERNEL_EVALUATION_COST
            operation_count = len(rows) * len(columns) * operations_per_value
            partition_count = min(len(rows), 2 ** (operation_count // _MIN_PARALLEL_OPERATIONS).bit_length())

        def compute_partition(partition_rows: Array) -> Array:
            return evaluator.compute_block(self._X[partition_rows])

        partitions = np.array_split(rows, partition_count)
        return np.vstack(map_parallel(compute_partition, partitions, resolve_thread_count(self._n_jobs)))

    def cache_rows(self, rows: Array) -> None:
        """Compute G[rows], and cache as many of the rows as fit."""
        zero_coef = np.zeros((1, len(rows)))
        discarded_scores = np.zeros((1, self._row_count))
        self._accumulate_uncached(discarded_scores, rows, zero_coef, None)

    def accumulate_scores(self, scores: Array, rows: Array, coef: Array, columns: Array | None) -> None:
        """Add `coef @ G[rows]` to `scores`. If `columns` is given, only those are guaranteed to be updated."""
        is_cached = self.slot_indices[rows] >= 0
        if is_cached.any():
            self._accumulate_cached(scores, rows[is_cached], coef[:, is_cached])
        if not is_cached.all():
            self._accumulate_uncached(scores, rows[~is_cached], coef[:, ~is_cached], columns)

    def _accumulate_cached(self, scores: Array, rows: Array, coef: Array) -> None:
        slots = self.slot_indices[rows]

        def accumulate_tile(tile: slice) -> None:
            scores[:, tile] += sum_kernel_values(self.kernel_values[slots, tile].T, coef).T

        run_over_tiles(accumulate_tile, self._row_count, len(slots), self._kernel, self._n_jobs)

    def _accumulate_uncached(self, scores: Array, rows: Array, coef: Array, columns: Array | None) -> None:
        """Compute G[rows, columns] and add it to `scores`. With `columns` None, also cache the rows that fit."""
        evaluator = self.build_evaluator(rows)
        first_slot = self._used_slot_count
        if columns is None:
            column_count = self._row_count
            new_slot_count = min(len(rows), len(self.kernel_values) - first_slot)
        else:
            column_count = len(columns)
            new_slot_count = 0
        stop_slot = first_slot + new_slot_count

        def accumulate_tile(tile: slice) -> None:
            tile_columns = tile if columns is None else columns[tile]
            block = evaluator.compute_block(self._X[tile_columns])
            scores[:, tile_columns] += sum_kernel_values(block, coef).T
            if new_slot_count:
                self.kernel_values[first_slot:stop_slot, tile] = block[:, :new_slot_count].T

        run_over_tiles(accumulate_tile, column_count, len(rows), self._kernel, self._n_jobs)
        self.slot_indices[rows[:new_slot_count]] = range(first_slot, stop_slot)
        self._used_slot_count = stop_slot


def compute_gram_matrix(kernel: Kernel, X: Matrix, n_jobs: int | None) -> Array:
    """Return the whole Gram matrix, for model selection.

    It is float32 where the kernel allows, which suffices to compare candidates and halves the memory traffic.
    """
    if kernel.kind == "precomputed":
        return to_dense_array(X)
    if kernel.needs_float64(X):
        X = X.astype(np.float64, copy=False)
    elif kernel.kind == "rbf" and not is_sparse(X) and abs(X).max() < _MAX_FLOAT32_RBF_VALUE:
        X = X.astype(np.float32, copy=False)
    row_count = X.shape[0]
    evaluator = KernelEvaluator(kernel, X, np.arange(row_count), X)
    gram = np.empty((row_count, row_count), evaluator.dtype)

    def fill_tile(tile: slice) -> None:
        gram[tile] = evaluator.compute_block(X[tile])

    run_over_tiles(fill_tile, row_count, row_count, kernel, n_jobs)
    return gram
