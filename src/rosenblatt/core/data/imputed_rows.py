"""Rows with unseen categories, which a nonlinear model scores as the mean over a sample of the known categories."""

from collections.abc import Callable
from typing import TypeGuard

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix, Matrix
from rosenblatt.core.runtime.jit import Array


class ImputedRows(sparse.csr_array):
    """CSR rows in which an unseen category is the mean one-hot vector.

    A linear model's score of that vector is the mean of the categories' scores. That does not hold for a kernel
    model or a voted model.
    """

    category_draws: Array | None = None
    """Shape (draws, one-hot columns): whether the draw selects the column. SciPy does not copy this attribute."""
    one_hot_start: int = 0
    """The index of the first one-hot column."""

    def find_imputed_entries(self, X: CsrMatrix) -> Array:
        """Return a mask of the stored entries of X, a subset of these rows, that belong to a mean one-hot vector."""
        assert self.category_draws is not None
        one_hot_stop = self.one_hot_start + self.category_draws.shape[1]
        return (X.indices >= self.one_hot_start) & (X.indices < one_hot_stop) & (X.data != 1)

    def compute_mean_scores(self, compute_scores: Callable[[Matrix], Array]) -> Array:
        """Return the scores of the rows. Those of a row with an unseen category are the mean over the draws."""
        assert self.category_draws is not None
        X = sparse.csr_array(self)
        scores = compute_scores(X)
        entry_indices = np.flatnonzero(self.find_imputed_entries(X))
        row_indices = np.unique(np.searchsorted(X.indptr, entry_indices, "right") - 1)
        rows = X[row_indices]
        is_imputed = self.find_imputed_entries(rows)
        one_hot_indices = rows.indices[is_imputed] - self.one_hot_start
        scores[row_indices] = 0
        distinct_draws, counts = np.unique(self.category_draws, axis=0, return_counts=True)
        for draw, count in zip(distinct_draws, counts, strict=True):
            rows.data[is_imputed] = draw[one_hot_indices]
            scores[row_indices] += compute_scores(rows) * (count / counts.sum())
        return scores


def has_category_draws(X: Matrix) -> TypeGuard[ImputedRows]:
    """Return whether a nonlinear model must score `X` with `ImputedRows.compute_mean_scores`."""
    return isinstance(X, ImputedRows) and X.category_draws is not None
