"""The distributions that a model stores of its training rows, and the drift of later rows from them.

Only bin edges and counts are stored. Values are in the units of the encoded matrix.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rosenblatt.core.data.matrix import Matrix, is_sparse, scatter_values, to_dense_array
from rosenblatt.core.data.serialization import NamedArrays, get_checked_array, get_finite_array
from rosenblatt.core.models.probabilities import compute_log_probabilities
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

BIN_COUNT = 10
HISTOGRAM_BIN_COUNT = 24
MAX_PROFILED_COLUMNS = 300
"""More numeric columns than this are pixels or an embedding, and only the score is monitored."""
_EDGE_TOLERANCE = 1e-9
"""An edge is raised by this fraction of its column's range, so that rounding cannot move a frequent value across it."""
_CENTRAL_FRACTION = 0.96
_EMPTY_BIN_ROWS = 0.5
_MAJOR_SHIFT_INDEX = 0.25
"""By the usual rule of credit scoring, an index below 0.1 is stable, and one above this is a major shift."""
_NOISE_FACTOR = 4


class Drift(NamedTuple):
    """A population stability index, and its expected value for two samples of one population."""

    stability_index: float
    noise_level: float

    @classmethod
    def from_counts(cls, reference_counts: Array, counts: Array) -> Drift:
        """Return Σ (p - q)·log(p / q) over the bins. A bin that is empty on only one side counts as half a row."""
        all_counts = np.array([reference_counts, counts], float)
        totals = all_counts.sum(axis=1)
        fractions = np.maximum(all_counts[:, all_counts.any(axis=0)], _EMPTY_BIN_ROWS) / totals[:, None]
        reference_fractions, new_fractions = fractions
        index = (new_fractions - reference_fractions) @ np.log(new_fractions / reference_fractions)
        return cls(float(index), float((len(new_fractions) - 1) * (1 / totals).sum()))

    @property
    def is_major(self) -> bool:
        """Whether the shift is large, and far beyond what so few rows would show by chance."""
        return self.stability_index > _MAJOR_SHIFT_INDEX + _NOISE_FACTOR * self.noise_level


@dataclass
class BinnedValues:
    """The counts of some columns in bins that include their upper edge. The last bin is for missing values."""

    edges: Array
    """Shape (columns, bins - 2)."""
    counts: Array
    """Shape (columns, bins)."""

    @classmethod
    def from_sorted(cls, values: Array, edges: Array) -> BinnedValues:
        """Return the counts of `values`, whose rows are columns in ascending order, with NaN last."""
        counts = np.empty((len(values), edges.shape[1] + 2))
        cumulative_counts = np.zeros(counts.shape[1] + 1)
        cumulative_counts[-1] = values.shape[1]
        bounds = np.column_stack([edges, np.full(len(edges), np.inf)])
        for column_values, column_bounds, column_counts in zip(values, bounds, counts, strict=True):
            cumulative_counts[1:-1] = column_values.searchsorted(column_bounds, "right")
            np.subtract(cumulative_counts[1:], cumulative_counts[:-1], out=column_counts)
        return cls(edges, counts)

    @classmethod
    def from_deciles(cls, values: Array) -> BinnedValues:
        """Return the counts of the sorted `values` between their deciles."""
        deciles = _find_quantiles(values, np.arange(1, BIN_COUNT) / BIN_COUNT)
        tolerances = _EDGE_TOLERANCE * (deciles[:, -1:] - deciles[:, :1])
        return cls.from_sorted(values, deciles + np.maximum(tolerances, 16 * abs(np.spacing(deciles))))

    @classmethod
    def from_equal_widths(cls, values: Array) -> BinnedValues:
        """Return the counts in bins of equal width. These omit a long, thin tail, which would take most of them."""
        tail_fraction = (1 - _CENTRAL_FRACTION) / 2
        minima, lows, highs, maxima = _find_quantiles(values, np.array([0, tail_fraction, 1 - tail_fraction, 1])).T
        widths = np.where(highs > lows, highs - lows, np.inf)
        starts = np.maximum(minima, lows - widths)
        stops = np.minimum(maxima, highs + widths)
        edges = np.linspace(starts, stops, HISTOGRAM_BIN_COUNT + 1, axis=1)
        edges[:, 0] = np.nextafter(starts, -np.inf)
        return cls.from_sorted(values, edges)

    def count_values(self, values: Array) -> Array:
        """Return the counts of other sorted values in these bins."""
        return BinnedValues.from_sorted(values, self.edges).counts

    def add_values(self, values: Array, weight: float) -> BinnedValues:
        return replace(self, counts=self.counts + weight * self.count_values(values))


def _find_quantiles(values: Array, fractions: Array) -> Array:
    """Return the lower quantiles of each row of the sorted `values`, ignoring NaN. A row of NaN gives zeros."""
    last_indices = np.maximum(values.shape[1] - 1 - np.isnan(values).sum(axis=1), 0)
    indices = np.outer(last_indices, fractions).astype(np.intp)
    quantiles = values[np.arange(len(values))[:, None], indices]
    return np.where(np.isnan(quantiles), 0, quantiles)


def sort_scores(log_odds: Array) -> Array:
    """Return the monitored scores as one sorted column: the log-odds, or the highest of several log probabilities."""
    scores = log_odds[:, 0] if log_odds.shape[1] == 1 else compute_log_probabilities(log_odds).max(axis=1)
    return np.sort(scores)[None]


def sort_numeric_columns(X: Matrix, fill_values: Array) -> Array:
    """Return each of the first columns of X as a sorted row, with NaN where it has its value in `fill_values`."""
    X_numeric = X[:, : len(fill_values)] if len(fill_values) else np.empty((X.shape[0], 0))
    values = np.array(to_dense_array(X_numeric).T, float, order="C")
    values[values == fill_values[:, None]] = np.nan
    values.sort(axis=1)
    return values


def count_indicators(X: Matrix) -> Array:
    """Return the number of rows in which each column of a sparse matrix is 1, as one-hot columns are."""
    if not is_sparse(X):
        return np.zeros(X.shape[1])
    return np.bincount(X.indices[X.data == 1], minlength=X.shape[1]).astype(float)


@dataclass
class TrainingDistributions:
    """The distributions of a sample of the training rows."""

    row_count: float
    fill_values: Array
    """For each numeric column, the value that marks a missing cell, or NaN."""
    numbers: BinnedValues
    histograms: BinnedValues | None
    """The numeric columns in bins for a plot, for a model that has terms to plot."""
    indicator_counts: Array
    scores: BinnedValues

    @classmethod
    def from_sample(cls, X: Matrix, fill_values: Array, log_odds: Array, has_plots: bool) -> TrainingDistributions:
        """Return the distributions of X, which has a numeric column for each of `fill_values`, and of `log_odds`."""
        values = sort_numeric_columns(X, fill_values)
        return cls(
            row_count=X.shape[0],
            fill_values=fill_values,
            numbers=BinnedValues.from_deciles(values),
            histograms=BinnedValues.from_equal_widths(values) if has_plots else None,
            indicator_counts=count_indicators(X),
            scores=BinnedValues.from_deciles(sort_scores(log_odds)),
        )

    def add_batch(self, X: Matrix, log_odds: Array, old_columns: Array, weight_ratio: float) -> TrainingDistributions:
        """Return the distributions with a batch that weighs `weight_ratio` times as much as the old rows.

        `old_columns` holds the index of each old column among those of X.
        """
        row_weight = weight_ratio * self.row_count / X.shape[0]
        values = sort_numeric_columns(X, self.fill_values)
        old_counts = scatter_values(self.indicator_counts, old_columns, X.shape[1])
        return replace(
            self,
            row_count=self.row_count * (1 + weight_ratio),
            numbers=self.numbers.add_values(values, row_weight),
            histograms=self.histograms and self.histograms.add_values(values, row_weight),
            indicator_counts=old_counts + row_weight * count_indicators(X),
            scores=self.scores.add_values(
                sort_scores(log_odds), weight_ratio * self.scores.counts.sum() / len(log_odds)
            ),
        )

    def to_arrays(self) -> NamedArrays:
        arrays = {
            "row_count": np.array([self.row_count], float),
            "fill_values": self.fill_values,
            "indicator_counts": self.indicator_counts,
        }
        for name, bins in {"numbers": self.numbers, "histograms": self.histograms, "scores": self.scores}.items():
            if bins:
                arrays[f"{name}.edges"] = bins.edges
                arrays[f"{name}.counts"] = bins.counts
        return arrays

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, feature_count: int) -> TrainingDistributions | None:
        """Return the validated distributions that `to_arrays` stored, or None if `arrays` is empty."""
        if not arrays:
            return None

        def load_bins(name: str, column_count: int, edge_count: int) -> BinnedValues:
            edges = get_finite_array(arrays, f"{name}.edges", column_count, edge_count)
            counts = get_finite_array(arrays, f"{name}.counts", column_count, edge_count + 2)
            if (counts < 0).any() or not counts.any(axis=1).all():
                raise InputError(f"{name}.counts has a negative count, or a column without rows")
            return BinnedValues(edges, counts)

        fill_values = get_checked_array(arrays, "fill_values", float, None)
        histograms = None
        if "histograms.edges" in arrays:
            histograms = load_bins("histograms", len(fill_values), HISTOGRAM_BIN_COUNT + 1)
        return cls(
            row_count=get_finite_array(arrays, "row_count", 1).item(),
            fill_values=fill_values,
            numbers=load_bins("numbers", len(fill_values), BIN_COUNT - 1),
            histograms=histograms,
            indicator_counts=get_finite_array(arrays, "indicator_counts", feature_count),
            scores=load_bins("scores", 1, BIN_COUNT - 1),
        )
