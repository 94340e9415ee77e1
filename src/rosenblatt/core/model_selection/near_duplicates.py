"""Find texts that differ in only a few words, by MinHash with one permutation."""

import numpy as np
from scipy import sparse

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.runtime.jit import Array, as_read_only, jit_cached

_BAND_COUNT = 8
_BAND_SIZE = 8
"""Two rows are linked if they agree on a whole band. That is likely if they share three quarters of their features."""
_BIN_COUNT = _BAND_COUNT * _BAND_SIZE
_EMPTY_BIN = 2**32 - 1
_MAX_COLUMN_DENSITY = 0.5
"""A denser column, such as one of an embedding, would make all the rows similar."""
_MIN_DUPLICATE_FRACTION = 1 / 3
"""Short texts of one class also resemble each other by coincidence, but in fewer rows than this."""
_MAX_CLASS_FRACTION = 0.2
"""A set with more of its class's rows is a template, without which a fold could not learn that class."""


def find_near_duplicate_group_ids(dataset: Dataset, nonzero_fractions: Array) -> Array | None:
    """Return the index of the first similar row of each row's class, or None if few rows have one."""
    X: CsrMatrix = dataset.X
    row_count = X.shape[0]
    rng = np.random.default_rng(0)
    column_hashes: Array = rng.integers(_EMPTY_BIN, size=len(nonzero_fractions), dtype=np.uint32)
    column_hashes[nonzero_fractions > _MAX_COLUMN_DENSITY] = _EMPTY_BIN
    signatures = np.full((row_count, _BIN_COUNT), _EMPTY_BIN, np.uint32)
    _fill_signatures(as_read_only(X.indptr), as_read_only(X.indices), column_hashes, signatures)

    multipliers = rng.integers(2**63, size=_BAND_SIZE + 1, dtype=np.uint64)
    sources = []
    targets = []
    for band in np.split(signatures, _BAND_COUNT, axis=1):
        rows = np.flatnonzero(2 * (band != _EMPTY_BIN).sum(axis=1) > _BAND_SIZE)
        keys = band[rows] @ multipliers[1:] + dataset.labels[rows].astype(np.uint64) * multipliers[0]
        order = keys.argsort()
        repeats = np.flatnonzero(np.diff(keys[order]) == 0)
        sources.append(rows[order[repeats]])
        targets.append(rows[order[repeats + 1]])
    edges = np.concatenate(sources), np.concatenate(targets)
    if len(edges[0]) < _MIN_DUPLICATE_FRACTION * row_count:
        return None

    from scipy.sparse.csgraph import connected_components

    graph = sparse.coo_array((np.ones(len(edges[0])), edges), (row_count, row_count))
    _, component_ids = connected_components(graph, directed=False)
    _, first_rows, sizes = np.unique(component_ids, return_index=True, return_counts=True)
    is_template = sizes[component_ids] > _MAX_CLASS_FRACTION * np.bincount(dataset.labels)[dataset.labels]
    group_ids = np.where(is_template, np.arange(row_count), first_rows[component_ids])
    if np.mean(group_ids != np.arange(row_count)) < _MIN_DUPLICATE_FRACTION:
        return None
    return group_ids


@jit_cached
def _fill_signatures(indptr: Array, indices: Array, column_hashes: Array, signatures: Array) -> None:
    """Lower each bin of each row to the minimum hash of the row's columns that fall in that bin."""
    for row in range(len(signatures)):
        for column in indices[indptr[row] : indptr[row + 1]]:
            column_hash = column_hashes[np.uintp(column)]
            bin_index = np.uintp(column_hash % _BIN_COUNT)
            signatures[row, bin_index] = min(signatures[row, bin_index], column_hash)
