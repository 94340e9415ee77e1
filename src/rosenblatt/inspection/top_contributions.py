"""Select each row's largest feature contributions, and name them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from rosenblatt.core.runtime.jit import Array

BASELINE_KEY = "(average row)"
"""The key of the part of a score that is no feature's contribution."""
REMAINDER_KEY = "(all else)"
"""The key of the sum of the contributions that are not among the largest."""

_OMITTED_KEY = "(omitted)"

type RowContributions = dict[str, float]
"""One row's contributions, by descriptions such as "age = 78"."""
type Descriptions = Array | list[str]


@dataclass
class ContributionBatch:
    """The contributions to the scores of a batch of rows.

    A dense feature, such as a table's column, has a contribution in every row. A sparse feature, such as a word, has
    one in only some rows. Formatting a description costs far more than computing a contribution, so descriptions come
    from callbacks, and only for the selected contributions.
    """

    dense_contributions: Array
    """Of shape (rows, dense features)."""
    describe_dense_feature: Callable[[int, Array], Descriptions]
    """Takes the index of a dense feature, and the indices of the rows in which to describe it."""
    sparse_contributions: Array
    """The contributions of the sparse features, concatenated in row order."""
    sparse_indptr: Array
    """The offset of each row in `sparse_contributions`, of shape (rows + 1,)."""
    describe_sparse_entries: Callable[[Array], Descriptions]
    """Takes indices into `sparse_contributions`."""
    directions: Array | None = None
    """If set, 1 or -1 for each row. Only the row's contributions with that sign are then listed."""

    def select_top(self, scores: Array, top: int | None, sign: float) -> list[RowContributions]:
        """Return each row's `top` contributions of largest magnitude, then the remainder and the baseline.

        A `top` of None selects all. The values are multiplied by `sign`, so a row's values sum to `sign` × its score.
        """
        contributions_by_row: list[RowContributions] = [{}] * len(scores)  # The loop replaces every placeholder.
        # Rows with the same number of sparse entries form a matrix, and are sorted together.
        for sparse_count, row_indices in _group_indices_by_key(np.diff(self.sparse_indptr)):
            names, values = self._select_top_in_rows(row_indices, sparse_count, scores[row_indices], top)
            named_values = zip(names.ravel().tolist(), (sign * values).ravel().tolist(), strict=True)
            count_per_row = names.shape[1]
            for row_index in row_indices.tolist():
                contributions_by_row[row_index] = dict(islice(named_values, count_per_row))
        if self.directions is not None:
            for contributions in contributions_by_row:
                contributions.pop(_OMITTED_KEY, None)
        return contributions_by_row

    def _select_top_in_rows(
        self, row_indices: Array, sparse_count: int, scores: Array, top: int | None
    ) -> tuple[Array, Array]:
        """Return matrices of the names and the values for rows that each have `sparse_count` sparse entries."""
        entry_indices = self.sparse_indptr[row_indices, None] + np.arange(sparse_count)
        contributions = np.hstack([self.dense_contributions[row_indices], self.sparse_contributions[entry_indices]])
        if self.directions is None:
            strengths = abs(contributions)
        else:
            strengths = contributions * self.directions[row_indices, None]
        top_indices = np.argsort(-strengths, kind="stable")[:, :top]
        top_values = np.take_along_axis(contributions, top_indices, axis=1)
        top_names = self._describe_contributions(row_indices, top_indices)
        if self.directions is not None:
            is_omitted = np.take_along_axis(strengths, top_indices, axis=1) <= 0
            top_values[is_omitted] = 0
            top_names[is_omitted] = _OMITTED_KEY
        totals = contributions.sum(axis=1)

        aggregates = {}
        if top_values.shape != contributions.shape or self.directions is not None:
            aggregates[REMAINDER_KEY] = totals - top_values.sum(axis=1)
        aggregates[BASELINE_KEY] = scores - totals
        aggregate_names = np.tile(np.array(list(aggregates), object), (len(row_indices), 1))

        names = np.hstack([top_names, aggregate_names])
        return names, np.column_stack([top_values, *aggregates.values()])

    def _describe_contributions(self, row_indices: Array, top_indices: Array) -> Array:
        """Return a description for each element of `top_indices`, of shape (len(row_indices), selected count).

        Those indices count a row's dense features first, and then its sparse entries.
        """
        dense_count = self.dense_contributions.shape[1]
        flat_indices = top_indices.ravel()
        flat_row_indices = row_indices.repeat(top_indices.shape[1])
        descriptions = np.empty(top_indices.size, object)
        # Each dense feature is one group, and all the sparse entries are the last.
        for feature_index, positions in _group_indices_by_key(np.minimum(flat_indices, dense_count)):
            group_rows = flat_row_indices[positions]
            if feature_index < dense_count:
                descriptions[positions] = self.describe_dense_feature(feature_index, group_rows)
            else:
                entry_indices = self.sparse_indptr[group_rows] + flat_indices[positions] - dense_count
                descriptions[positions] = self.describe_sparse_entries(entry_indices)
        return descriptions.reshape(top_indices.shape)


def _group_indices_by_key(keys: Array) -> Iterator[tuple[int, Array]]:
    """Return each distinct value of `keys`, which are non-negative integers, with the indices at which it occurs."""
    counts = np.bincount(keys)
    distinct_keys = np.flatnonzero(counts)
    # NumPy uses radix sort for narrow integer types.
    order = np.argsort(keys.astype(np.min_scalar_type(len(counts))), kind="stable")
    index_groups = np.split(order, np.cumsum(counts[distinct_keys]))
    return zip(distinct_keys.tolist(), index_groups, strict=False)
