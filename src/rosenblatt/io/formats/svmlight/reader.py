"""Read svmlight (LIBSVM) files, parsing their blocks in parallel."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix, Matrix, vstack_matrices
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_with_prefetch, resolve_thread_count
from rosenblatt.errors import InputError
from rosenblatt.io.archives import DecompressedFile
from rosenblatt.io.formats.svmlight.parser import SvmlightLineError, SvmlightRows, parse_svmlight_block
from rosenblatt.io.output import StrPath
from rosenblatt.io.text import TextFile

_MAX_THREADS = 6
"""With more parser threads, the single thread that reads the file is the bottleneck."""


def read_svmlight(
    path: StrPath, *, n_features: int | None = None, zero_based: bool | Literal["auto"] = "auto"
) -> tuple[sparse.csr_matrix, Array]:
    """Read an svmlight file, with exactly the values that Python's `float` gives.

    Parameters
    ----------
    path : path
        The file, plain or compressed.
    n_features : int, optional
        The number of columns. Further columns are dropped, and absent ones are zero.
    zero_based : bool or "auto", default="auto"
        Whether indices count from 0. With "auto" they do if there is an index 0, and otherwise count from 1.

    Returns
    -------
    X : scipy.sparse.csr_matrix
        The features, of shape (n_samples, n_features).
    y : ndarray of float
        The labels, of shape (n_samples,).
    """
    X, y = read_svmlight_files([path], n_features=n_features, zero_based=zero_based)
    return X, y


def read_svmlight_files(
    paths: Sequence[StrPath], *, n_features: int | None = None, zero_based: bool | Literal["auto"] = "auto"
) -> list[Matrix]:
    """Read several svmlight files into the same columns, so that a test file is aligned with a training file.

    Parameters
    ----------
    paths : list of paths
        The files, plain or compressed.
    n_features : int, optional
        The number of columns. Further columns are dropped, and absent ones are zero.
    zero_based : bool or "auto", default="auto"
        Whether indices count from 0. With "auto" they do if there is an index 0, and otherwise count from 1.

    Returns
    -------
    list
        X and y of each file in turn.
    """
    blocks_by_file = list(map(_read_blocks, paths))
    has_index_zero = any(block.has_index_zero for blocks in blocks_by_file for block in blocks)
    if has_index_zero and not zero_based:
        raise InputError("The data has an index 0, but zero_based is False.")
    if zero_based == "auto":
        zero_based = has_index_zero
    index_base = 0 if zero_based else 1
    if n_features is None:
        n_features = max(block.X.shape[1] for blocks in blocks_by_file for block in blocks) - index_base

    arrays = []
    for blocks in blocks_by_file:
        y = np.concatenate([block.labels for block in blocks])
        matrices = []
        while blocks:  # Popping each block lets its memory be freed early.
            matrices.append(align_columns(blocks.pop(0).X, index_base, n_features))
        arrays += [sparse.csr_matrix(vstack_matrices(matrices)), y]
    return arrays


def _read_blocks(path: StrPath) -> list[SvmlightRows]:
    file = TextFile(DecompressedFile(os.fspath(path)))
    return list(parse_svmlight_blocks(file.name, file.iter_blocks()))


def parse_svmlight_blocks(
    file_name: str, blocks: Iterable[bytes], require_labels: bool = True, finite: bool = False
) -> Iterator[SvmlightRows]:
    """Yield the parsed blocks that have rows. With `finite`, values that training would reject raise here."""
    parse_block = partial(parse_svmlight_block, require_labels=require_labels, finite=finite)
    thread_count = min(_MAX_THREADS, resolve_thread_count(None))
    line_count = 0
    row_count = 0
    try:
        for block in map_with_prefetch(parse_block, blocks, thread_count):
            line_count += block.line_count
            row_count += len(block.labels)
            if len(block.labels):
                yield block
    except SvmlightLineError as error:
        line_number_in_block, cause = error.args
        raise InputError(f"{file_name}, line {line_count + line_number_in_block}: {cause}.") from None
    if not row_count:
        raise InputError(f"{file_name} has no rows.")


def align_columns(X: CsrMatrix, index_base: int, feature_count: int) -> Matrix:
    """Return `X` with `feature_count` columns, starting at column `index_base`. This modifies `X.indices` in place."""
    values = X.data
    indices = X.indices
    indptr = X.indptr
    indices -= index_base
    if X.shape[1] - index_base > feature_count or indices.min(initial=0) < 0:
        is_in_range = (indices >= 0) & (indices < feature_count)
        values = values[is_in_range]
        indices = indices[is_in_range]
        retained_counts = np.concatenate([[0], np.cumsum(is_in_range)]).astype(indptr.dtype)
        indptr = retained_counts[indptr]
    return sparse.csr_array((values, indices, indptr), shape=(X.shape[0], feature_count))
