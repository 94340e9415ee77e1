"""The cached score Σ αⱼyⱼK(xⱼ, x) of every training row. This is the only part of training that a GPU can run."""

from typing import Protocol, override

import numpy as np

from rosenblatt.core.models.kernel_model import sum_kernel_values
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.dual.gram_cache import GramCache


class ScoreCache(Protocol):
    """The scores of the training rows, without the biases.

    `rows` and `columns` are indices into the Gram matrix G, and `coef` has shape (outputs, len(rows)).
    """

    block_size: int
    """The number of rows that the solver should process as one block."""
    max_pending_updates: int
    """The number of updated rows that justifies a call of `apply_updates`."""
    prefers_full_blocks: bool
    """Whether computing a block's whole Gram matrix is faster than computing only the rows that are needed."""

    def read_scores(self, columns: Array, rows: Array, coef: Array) -> Array:
        """Return the scores of `columns` plus `coef @ G[rows, columns]`, in a new array."""

    def apply_updates(self, rows: Array, coef: Array, columns: Array | None) -> None:
        """Add `coef @ G[rows]` to the scores. If `columns` is given, only those are guaranteed to be updated."""

    def compute_gram_block(self, rows: Array, columns: Array) -> Array:
        """Return G[rows, columns]."""


class HostScoreCache(ScoreCache):
    """The score cache in main memory."""

    block_size = 256
    max_pending_updates = 384
    prefers_full_blocks = False

    def __init__(self, gram_cache: GramCache, output_count: int) -> None:
        self.gram_cache = gram_cache
        self.scores = np.zeros((output_count, len(gram_cache.slot_indices)))

    @override
    def read_scores(self, columns: Array, rows: Array, coef: Array) -> Array:
        scores = np.take(self.scores, columns, axis=1)
        if len(rows):
            scores += sum_kernel_values(self.compute_gram_block(columns, rows), coef).T
        return scores

    @override
    def apply_updates(self, rows: Array, coef: Array, columns: Array | None) -> None:
        self.gram_cache.accumulate_scores(self.scores, rows, coef, columns)

    @override
    def compute_gram_block(self, rows: Array, columns: Array) -> Array:
        return self.gram_cache.compute_block(rows, columns)
