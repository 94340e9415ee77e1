"""Convert Dask arrays and data frames to shards. Workers import this module, so it does not import scikit-learn.

A block is one chunk of a Dask array or one partition of a Dask data frame, and may be of any type that those hold.
"""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from rosenblatt.core.data.dataset import Dataset, find_classes, make_dataset
from rosenblatt.core.data.matrix import Matrix, as_matrix
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError


def to_row_blocks(X: Any) -> list[Delayed]:
    """Return `X` as delayed blocks of whole rows.

    Dask may merge a data frame's partitions differently on each call, so call this once and reuse the blocks.
    """
    if not dask.is_dask_collection(X):
        raise TypeError(
            f"X must be a Dask array or data frame, not {type(X).__name__}. For data in memory, use Perceptron."
        )
    if X.ndim != 2:
        raise InputError(f"X must have two dimensions, but has {X.ndim}.")
    if isinstance(X, da.Array):
        return list(ensure_chunk_sizes(X).rechunk({1: -1}).to_delayed().ravel())
    return list(X.to_delayed())


def to_label_blocks(row_counts: Sequence[int], y: Any) -> list[Delayed]:
    """Return `y` as delayed blocks, with `row_counts[i]` labels in block i."""
    if hasattr(y, "to_dask_array"):  # A Dask series or data frame.
        shape = (np.nan, *y.shape[1:])
        arrays = [da.from_delayed(dask.delayed(np.asarray)(partition), shape, object) for partition in y.to_delayed()]
        y = da.concatenate(arrays, allow_unknown_chunksizes=True)
    if not dask.is_dask_collection(y):
        y = da.from_array(np.asarray(y), chunks=-1)
    y = ensure_chunk_sizes(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.shape != (sum(row_counts),):
        raise InputError(f"X has {sum(row_counts)} rows, but y has shape {y.shape}.")
    return list(y.rechunk((tuple(row_counts),)).to_delayed())


def ensure_chunk_sizes(array: da.Array) -> da.Array:
    """Return `array`, or a copy with computed chunk sizes if any of them is unknown."""
    if np.isnan(array.shape).any():
        return array.copy().compute_chunk_sizes()
    return array


def get_block_shape(block: Any) -> tuple[int, ...]:
    return block.shape


def convert_block_to_matrix(block: Any) -> Matrix:
    """Return a dense or sparse block as a `Matrix`."""
    if sparse.issparse(block):
        matrix = block
    elif hasattr(block, "tocsr"):  # A sparse array from a library other than SciPy.
        matrix = block.tocsr()
    else:
        matrix = np.asarray(block)
    return as_matrix(matrix, 1)


def find_block_classes(label_block: Any) -> Array:
    """Return the sorted distinct labels of a block, which may be empty."""
    labels = np.asarray(label_block)
    if not len(labels):
        return labels
    return find_classes(labels)


def make_shard(block: Any, label_block: Any, classes: Array) -> Dataset:
    return make_dataset(convert_block_to_matrix(block), np.asarray(label_block), classes)
