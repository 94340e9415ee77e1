"""The knots of a numeric input: the values at which its piecewise-linear shape function may change slope."""

from dataclasses import dataclass

import numpy as np

from rosenblatt.core.runtime.jit import Array

MAX_KNOT_INTERVALS = 32
_MIN_RANGE = 1e-150
"""A column with a smaller range counts as constant, since its variance would underflow."""
_TAIL_CONCENTRATION = 0.5
"""How far the knots' quantiles shift toward both tails, where a skewed column has most of its range. 0 is uniform."""


@dataclass
class Knots:
    """The knots of one numeric input, and the statistics of its training values that scale and centre the basis."""

    locations: Array
    """At least two ascending values. The shape function is constant below the first and above the last."""
    basis_means: Array
    """For each interval [a, b] between consecutive knots, the mean over the rows of `clip((x - a) / (b - a), 0, 1)`."""
    standard_deviation: float
    """The standard deviation of the input, after clipping it to the range of the knots."""

    @classmethod
    def from_value_counts(cls, values: Array, counts: Array) -> Knots:
        """Return the knots for ascending distinct `values`, which occur in `counts` rows each."""
        if len(values) < 2 or values[-1] - values[0] < _MIN_RANGE:
            value = values[0] if len(values) else 0.0
            return cls(np.array([value, value + max(1.0, abs(value))]), np.zeros(1), 0.0)
        frequencies = counts / counts.sum()
        return cls._from_indices(values, frequencies, _select_knot_indices(frequencies))

    def add_quantiles(self, values: Array, counts: Array, interval_count: int) -> Knots:
        """Return these knots and those of up to `interval_count` intervals of other rows, with their statistics."""
        quantiles = Knots.from_value_counts(values, counts).limit_intervals(interval_count)
        if not quantiles.standard_deviation or np.isin(quantiles.locations, self.locations).all():
            return self
        # Each existing knot counts as one more row.
        merged_values, value_indices = np.unique(np.append(values, self.locations), return_inverse=True)
        merged_counts = np.bincount(value_indices, np.append(counts, np.ones(len(self.locations))))
        knot_indices = np.searchsorted(merged_values, np.union1d(self.locations, quantiles.locations))
        return self._from_indices(merged_values, merged_counts / merged_counts.sum(), knot_indices)

    @classmethod
    def _from_indices(cls, values: Array, frequencies: Array, knot_indices: Array) -> Knots:
        locations = values[knot_indices]
        offsets = values - values[0]
        interval_frequencies = np.add.reduceat(frequencies, knot_indices)
        interval_sums = np.add.reduceat(frequencies * offsets, knot_indices)
        # A row inside an interval contributes its relative position to that basis mean, and a row above it adds 1.
        inside_means = (interval_sums - interval_frequencies * offsets[knot_indices])[:-1] / np.diff(locations)
        fractions_above = np.cumsum(interval_frequencies[::-1])[::-1][1:]
        variance = frequencies @ (offsets - frequencies @ offsets) ** 2
        return cls(locations, inside_means + fractions_above, float(np.sqrt(variance)))

    def limit_intervals(self, max_interval_count: int) -> Knots:
        """Return a subset of the knots with at most `max_interval_count` intervals. It keeps the first and last."""
        interval_count = len(self.basis_means)
        if interval_count <= max_interval_count:
            return self
        # Evenly spaced indices, rounded to the nearest integer.
        indices = (np.arange(max_interval_count + 1) * interval_count + max_interval_count // 2) // max_interval_count
        return self.select_subset(indices)

    def select_subset(self, indices: Array) -> Knots:
        """Return the knots at the ascending `indices`, which must include the first and the last."""
        locations = self.locations[indices]
        unnormalised_means = np.add.reduceat(self.basis_means * np.diff(self.locations), indices[:-1])
        return Knots(locations, unnormalised_means / np.diff(locations), self.standard_deviation)

    def build_interpolation_matrix(self, values: Array) -> Array:
        """Return the weight of each knot's score in the score of each value, with shape (values, knots)."""
        knot_indices = np.arange(len(self.locations))
        positions = np.interp(values, self.locations, knot_indices)
        return np.maximum(0, 1 - abs(positions[:, None] - knot_indices))

    def find_nearest(self, values: Array) -> Array:
        """Return the index of each value's nearest knot."""
        return np.searchsorted((self.locations[1:] + self.locations[:-1]) / 2, values)

    def compute_row_fractions(self) -> Array:
        """Return the fraction of the rows at each knot. A row between two knots is split by linear interpolation."""
        return np.maximum(-np.diff(self.basis_means, prepend=1, append=0), 0)


def _select_knot_indices(frequencies: Array) -> Array:
    """Return the indices of the distinct values that become knots: all of them, or quantiles if there are too many."""
    if len(frequencies) <= MAX_KNOT_INTERVALS + 1:
        return np.arange(len(frequencies))
    # With its frequency capped, a very frequent value takes up no more than one knot.
    cumulative_frequencies = np.cumsum(np.minimum(frequencies, 1 / MAX_KNOT_INTERVALS))
    uniform_quantiles = np.linspace(0, 1, MAX_KNOT_INTERVALS + 1)
    quantiles = uniform_quantiles - _TAIL_CONCENTRATION * np.sin(2 * np.pi * uniform_quantiles) / (2 * np.pi)
    return np.unique(np.searchsorted(cumulative_frequencies[:-1], quantiles * cumulative_frequencies[-1]))
