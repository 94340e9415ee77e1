"""Find duplicate rows, which must not be split between the training and validation sides of a fold.

Equal rows are not always duplicates. In a table of a few categorical columns, different customers have the same values
by coincidence, and so will future ones. Keeping such rows together would hide a whole category from training.

A cluster is a set of rows that are not independent: a user's group or, without groups, a set of duplicates.
"""

import numpy as np
from scipy import sparse

from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix, Matrix
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array

_MAX_EXPECTED_COINCIDENCES = 0.25
"""Equal rows are duplicates only if the frequencies of their values predict at most this many coincidental matches."""

# Value frequencies are estimated from a sample of this many stored cells, but of at least this many rows.
_FREQUENCY_SAMPLE_CELLS = 75_000
_MIN_FREQUENCY_SAMPLE_ROWS = 300

# A row that is over a twentieth of the table, and repeats ten times as often as the median row, is a default value
# such as "nothing measured".
_DEFAULT_ROW_DIVISOR = 20
_DEFAULT_ROW_MEDIAN_RATIO = 10

_COLUMN_HASH_MULTIPLIER = 0x9E3779B97F4A7C1


class RowHasher:
    """Hashes a row to its random projection, which is the same for equal rows and almost never for others."""

    def __init__(self, statistics: ColumnStatistics, n_jobs: int | None) -> None:
        direction = np.random.default_rng(0).uniform(1, 2, len(statistics.means)) / statistics.compute_scales(1)
        self._projection = LinearModel(direction[None], np.array([-direction @ statistics.means]))
        self._n_jobs = n_jobs

    def __call__(self, X: Matrix) -> Array:
        return self._projection.compute_scores(X, self._n_jobs)[:, 0]


def find_duplicate_group_ids(dataset: Dataset) -> Array | None:
    """Return the index of each row's first duplicate, which may be the row itself, or None if no row has any."""
    hasher = RowHasher(ColumnStatistics.from_dataset(dataset), n_jobs=None)
    duplicate_group_ids, _ = group_duplicates_by_hash(dataset, hasher(dataset.X))
    return duplicate_group_ids


def merge_group_ids(first_ids: Array | None, second_ids: Array | None) -> Array | None:
    """Return the groups of `second_ids`, in which each row joins the group of its duplicate in `first_ids`."""
    if first_ids is None or second_ids is None:
        return second_ids if first_ids is None else first_ids
    return second_ids[first_ids]


def get_cluster_ids(dataset: Dataset, duplicate_group_ids: Array | None) -> Array | None:
    """Return each row's cluster id, or None if all rows are independent."""
    if dataset.groups is None:
        return duplicate_group_ids
    return dataset.groups


def count_clusters(dataset: Dataset, cluster_ids: Array | None) -> int:
    """Return the number of clusters. Without `cluster_ids`, each row is one."""
    if cluster_ids is None:
        return len(dataset.labels)
    return len(np.unique(cluster_ids))


def group_duplicates_by_hash(dataset: Dataset, hashes: Array) -> tuple[Array | None, Array]:
    """Return the duplicate group ids as in `find_duplicate_group_ids`, and the hashes that repeat by coincidence."""
    sorted_hashes = np.sort(hashes)
    if (sorted_hashes[1:] != sorted_hashes[:-1]).all():
        return None, hashes[:0]

    unique_hashes, first_rows, hash_indices, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    # Duplicates also have the same label.
    has_mixed_labels = np.bincount(hash_indices, dataset.labels != dataset.labels[first_rows][hash_indices]) > 0
    is_default = (counts > len(hashes) / _DEFAULT_ROW_DIVISOR) & (
        counts > _DEFAULT_ROW_MEDIAN_RATIO * np.median(counts)
    )
    is_coincidental = has_mixed_labels | is_default
    is_repeated = counts > 1
    expected_matches = _estimate_coincidental_matches(dataset.X, np.sort(first_rows), first_rows[is_repeated])
    is_coincidental[is_repeated] |= expected_matches > _MAX_EXPECTED_COINCIDENCES

    coincidental_hashes = unique_hashes[is_coincidental]
    if is_coincidental[is_repeated].all():
        return None, coincidental_hashes
    duplicate_group_ids = np.where(is_coincidental[hash_indices], np.arange(len(hashes)), first_rows[hash_indices])
    return duplicate_group_ids, coincidental_hashes


def _estimate_coincidental_matches(X: Matrix, distinct_indices: Array, query_indices: Array) -> Array:
    """Return the expected number of distinct rows that equal each query row, if the columns were independent."""
    sample_size = max(_MIN_FREQUENCY_SAMPLE_ROWS, _FREQUENCY_SAMPLE_CELLS * X.shape[0] // max(1, X.size))
    X_sample = sparse.csr_array(X[sample_rows(distinct_indices, sample_size)])
    X_query = sparse.csr_array(X[query_indices])
    X_sample.eliminate_zeros()
    X_query.eliminate_zeros()
    sample_row_count = X_sample.shape[0]

    sample_keys = np.sort(_hash_cells(X_sample))
    query_keys, key_indices = np.unique(_hash_cells(X_query), return_inverse=True)
    value_counts = np.searchsorted(sample_keys, query_keys, "right") - np.searchsorted(sample_keys, query_keys)
    value_log_probabilities = np.log(np.maximum(value_counts, 1) / sample_row_count)
    zero_counts = sample_row_count - np.bincount(X_sample.indices, minlength=X.shape[1])
    zero_log_probabilities = np.log(np.maximum(zero_counts, 1) / sample_row_count)

    # A row's log-probability is that of the all-zero row, plus a log-ratio for each of its nonzero cells.
    log_ratios = value_log_probabilities[key_indices] - zero_log_probabilities[X_query.indices]
    cell_rows = np.repeat(np.arange(len(query_indices)), np.diff(X_query.indptr))
    row_log_probabilities = zero_log_probabilities.sum() + np.bincount(cell_rows, log_ratios, len(query_indices))
    return len(distinct_indices) * np.exp(row_log_probabilities)


def _hash_cells(X: CsrMatrix) -> Array:
    """Return an int64 hash of each stored cell's column and value."""
    return X.data.astype(float).view(np.int64) + X.indices.astype(np.int64) * _COLUMN_HASH_MULTIPLIER
