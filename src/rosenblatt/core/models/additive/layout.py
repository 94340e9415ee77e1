"""The column layout of encoded rows, and the user's options for an additive model."""

from dataclasses import dataclass, field

import numpy as np

from rosenblatt.core.data.matrix import Matrix, is_sparse
from rosenblatt.core.runtime.jit import Array


@dataclass
class ColumnLayout:
    """The order of encoded columns: numeric inputs, each categorical input's one-hot columns, then others (text)."""

    fill_values: Array
    """For each numeric input, the imputed value that represents a missing value."""
    input_offsets: Array
    """The first column of each numeric and categorical input, followed by the first of the other columns."""
    feature_count: int

    @property
    def numeric_count(self) -> int:
        return len(self.fill_values)

    @property
    def input_count(self) -> int:
        """The number of numeric and categorical inputs."""
        return len(self.input_offsets) - 1

    def impute_missing(self, X: Matrix) -> Matrix:
        """Return a copy of dense X with NaN replaced by `fill_values`, or X itself if it is sparse or has no NaN."""
        if is_sparse(X) or not np.isnan(X.min()):
            return X
        return np.where(np.isnan(X), self.fill_values, X)

    @classmethod
    def from_matrix(cls, X: Matrix) -> ColumnLayout:
        """Return the layout of a matrix without missing values.

        All dense columns are numeric. Of a sparse matrix, only the leading columns stored in over half of the rows are.
        """
        numeric_count = X.shape[1]
        if is_sparse(X):
            entry_counts = np.append(np.bincount(X.indices), 0)  # The appended 0 gives `argmax` a match in any case.
            numeric_count = int(np.argmax(entry_counts <= X.shape[0] / 2))
        return cls(np.full(numeric_count, np.nan), np.arange(numeric_count + 1), X.shape[1])


@dataclass
class AdditiveOptions:
    """The user's options for an additive model. Inputs are identified by their index in `layout`."""

    layout: ColumnLayout
    interactions: int | list[tuple[int, int]] | None = None
    """The pairs of inputs, or the maximum number of pairs to select. With None, model selection sets the number."""
    monotonic_signs: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """For each of the first inputs: 1 (non-decreasing), -1 (non-increasing) or 0. The others are unconstrained."""
    level_fractions: dict[int, Array] = field(default_factory=dict)
    """By constrained categorical input, the fraction of the rows at each ordered level: its first one-hot columns."""
