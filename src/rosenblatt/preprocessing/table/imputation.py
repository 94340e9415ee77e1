"""The encoding of a category that training did not see.

A linear or additive model takes the mean one-hot vector, whose score is the mean of the categories' scores. For a
kernel or voted model that vector is unlike any training row, so it averages its scores over drawn categories.
"""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.data.matrix import CsrMatrix, CsrParts
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

MAX_IMPUTED_CATEGORIES = 128
"""The maximum number of matrix entries for one unseen cell. It bounds memory for a column of high cardinality."""
IMPUTATION_DRAW_COUNT = 16
"""The number of categories over which a kernel or voted model averages. The row is scored once for each."""
MIN_INFREQUENT_FRACTION = 0.05
"""If this fraction of the training rows has no one-hot column, the model has learnt a score for such rows."""


class Imputation(NamedTuple):
    """The one-hot columns that an unseen category activates, and the value in each."""

    codes: Array
    weights: Array

    @classmethod
    def from_frequencies(cls, frequencies: Array) -> Imputation:
        """Return the mean one-hot vector, given the fraction of the training rows in each category.

        The result is empty if many training rows have categories too infrequent for a column. An unseen category is
        then encoded as those are.
        """
        total = frequencies.sum()
        if total < 1 - MIN_INFREQUENT_FRACTION:
            return cls(np.zeros(0, int), np.zeros(0))
        if len(frequencies) <= MAX_IMPUTED_CATEGORIES:
            return cls(np.arange(len(frequencies)), frequencies / total)
        # One random quantile in each stratum selects a category with probability proportional to its frequency.
        jitter = np.random.default_rng(0).random(MAX_IMPUTED_CATEGORIES)
        quantiles = (np.arange(MAX_IMPUTED_CATEGORIES) + jitter) / MAX_IMPUTED_CATEGORIES
        sampled_codes = np.searchsorted(np.cumsum(frequencies), quantiles * total)
        codes, counts = np.unique(sampled_codes, return_counts=True)
        return cls(codes, counts / MAX_IMPUTED_CATEGORIES)

    @classmethod
    def from_header(cls, entry: list[list[float]], category_count: int) -> Imputation:
        """Return the validated imputation of a model file. Compiled code uses the codes without bounds checks."""
        stored_codes, stored_weights = entry
        codes = np.array(stored_codes, int)
        weights = np.array(stored_weights, float)
        has_valid_codes = codes.ndim == 1 and (np.diff(codes, prepend=-1, append=category_count) > 0).all()
        has_valid_weights = weights.shape == codes.shape and ((weights > 0) & (weights <= 1)).all()
        if not (has_valid_codes and has_valid_weights):
            raise InputError("its imputation of unseen categories is malformed")
        return cls(codes, weights)

    def draw_codes(self, seed: int) -> Array:
        """Return `IMPUTATION_DRAW_COUNT` codes in proportion to `weights`, shuffled, or none if `codes` is empty."""
        if not len(self.codes):
            return self.codes
        quantiles = (np.arange(IMPUTATION_DRAW_COUNT) + 0.5) / IMPUTATION_DRAW_COUNT
        positions = np.searchsorted(np.cumsum(self.weights), quantiles * self.weights.sum())
        return np.random.default_rng(seed).permutation(self.codes[positions])

    def to_dense(self, category_count: int) -> Array:
        """Return the value of each of the `category_count` one-hot columns."""
        vector = np.zeros(category_count)
        vector[self.codes] = self.weights
        return vector


def impute_unseen_entries(
    rows: CsrParts, is_unseen: Array, numeric_count: int, imputation_matrix: CsrMatrix
) -> CsrParts:
    """Return `rows` with the entry of each unseen category replaced by the entries of its column's imputation.

    Each row has one entry per numeric column and then one per categorical column. `is_unseen` is rows × categorical
    columns, and `imputation_matrix` is categorical columns × features.
    """
    row_indices, categorical_indices = np.nonzero(is_unseen)
    imputations = imputation_matrix[categorical_indices]
    entries_per_row = numeric_count + is_unseen.shape[1]
    unseen_entries = row_indices * entries_per_row + numeric_count + categorical_indices

    repeat_counts = np.ones(rows.size, np.intp)
    repeat_counts[unseen_entries] = np.diff(imputations.indptr)
    is_imputed = np.zeros(rows.size, bool)
    is_imputed[unseen_entries] = True
    is_imputed = is_imputed.repeat(repeat_counts)

    values = rows.data.repeat(repeat_counts)
    values[is_imputed] = imputations.data
    indices = rows.indices.repeat(repeat_counts)
    indices[is_imputed] = imputations.indices
    entry_offsets = np.cumulative_sum(repeat_counts, include_initial=True)
    indptr = entry_offsets[rows.indptr].astype(indices.dtype)
    return CsrParts(values, indices, indptr, rows.shape, len(values))
