"""Growable sparse storage for a weight matrix of shape (features, outputs), which compiled code updates in place.

A feature has no storage until its first update. It then gets a *list* of output indices and weights. A full list is
reallocated with twice the capacity or, once that would be faster to sum, as a *dense row* with a weight for every
output. The tagger and the sparse primal solver both keep their weights here.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from rosenblatt.core.runtime.jit import Array, jit_inline, to_int64

# The columns of `WeightPool.feature_extents`.
OFFSET = 0
LENGTH = 1
EXTENT_SIZE = 2


class WeightPool(NamedTuple):
    """Three parallel arrays of slots, `values`, `update_sums` and `output_indices`, and an index into them."""

    feature_extents: Array
    """Shape (features, 2): the feature's first slot, and its number of weights, which is `row_size` for a dense row."""
    values: Array
    update_sums: Array
    """Σ(step·update) for each weight, from which its average over the steps is computed."""
    output_indices: Array
    """The output of each weight in a list. In a dense row, the output is the offset within the row."""
    used_size: Array
    """The first free slot, as a one-element array that compiled code can modify."""
    row_size: int
    """The number of weights in a dense row."""
    min_list_capacity: int
    """A power of two."""
    dense_threshold: int
    """A full list of at least this length becomes a dense row. With 0, there are no lists."""

    @classmethod
    def allocate(
        cls, feature_count: int, row_size: int, min_list_capacity: int, dense_threshold: int, index_dtype: DTypeLike
    ) -> Self:
        """Return all-zero weights. Every feature without storage refers to the row at slot 0, which stays zero."""
        return cls(
            feature_extents=np.zeros((feature_count, EXTENT_SIZE), np.int32),
            values=np.zeros(row_size, np.float32),
            update_sums=np.zeros(row_size, np.float32),
            output_indices=np.zeros(row_size, index_dtype),
            used_size=np.array([row_size]),
            row_size=row_size,
            min_list_capacity=min_list_capacity,
            dense_threshold=dense_threshold,
        )

    def grow(self, capacity: int) -> Self:
        """Return the same weights in a pool of `capacity` slots."""
        used_size = int(self.used_size[0])

        def grow_array(array: Array) -> Array:
            # The operating system commits zeroed pages only when they are written.
            new_array = np.zeros(capacity, array.dtype)
            new_array[:used_size] = array[:used_size]
            return new_array

        return self._replace(
            values=grow_array(self.values),
            update_sums=grow_array(self.update_sums),
            output_indices=grow_array(self.output_indices),
        )


@jit_inline
def find_or_insert_slot(pool: WeightPool, feature: int, output_index: int) -> int:
    """Return the slot of a weight, and allocate it if it is absent. The pool must have `row_size` free slots."""
    offset = to_int64(pool.feature_extents[np.uintp(feature), OFFSET])
    length = to_int64(pool.feature_extents[np.uintp(feature), LENGTH])
    if length == pool.row_size:
        return offset + output_index
    for slot in range(offset, offset + length):
        if pool.output_indices[np.uintp(slot)] == output_index:
            return slot

    # Every capacity is a power of two, so a list is full if its length is 0 or such a power.
    if length == 0 or (length >= pool.min_list_capacity and length & (length - 1) == 0):
        becomes_dense = length >= pool.dense_threshold
        old_offset = offset
        offset = pool.used_size[0]
        pool.used_size[0] += pool.row_size if becomes_dense else max(pool.min_list_capacity, 2 * length)
        for index in range(length):
            old_slot = np.uintp(old_offset + index)
            new_slot = np.uintp(offset + (to_int64(pool.output_indices[old_slot]) if becomes_dense else index))
            pool.values[new_slot] = pool.values[old_slot]
            pool.update_sums[new_slot] = pool.update_sums[old_slot]
            pool.output_indices[new_slot] = pool.output_indices[old_slot]
        pool.feature_extents[feature, OFFSET] = offset
        if becomes_dense:
            pool.feature_extents[feature, LENGTH] = pool.row_size
            return offset + output_index
    pool.output_indices[np.uintp(offset + length)] = output_index
    pool.feature_extents[feature, LENGTH] = length + 1
    return offset + length


@jit_inline
def get_output_index(pool: WeightPool, feature: int, index: int) -> int:
    """Return the output of the weight at position `index` in the feature's list or dense row."""
    if pool.feature_extents[feature, LENGTH] == pool.row_size:
        return index
    return to_int64(pool.output_indices[pool.feature_extents[feature, OFFSET] + index])
