"""Effects of single values of a numeric input, such as a sentinel code or a standard amount."""

from dataclasses import dataclass

import numpy as np

from rosenblatt.core.runtime.jit import Array

# A peak's half-width is half the distance to the nearest other value, within these fractions of the input's range.
_MIN_RELATIVE_HALF_WIDTH = 1e-5
_MAX_RELATIVE_HALF_WIDTH = 1e-3


@dataclass
class ValueEffects:
    """A basis function for each of some values: a narrow triangular peak, so that a term stays piecewise linear."""

    locations: Array
    """The values, in ascending order."""
    half_widths: Array
    """The distance from each location at which its function reaches 0. No two peaks overlap."""
    amplitudes: Array
    """The height of each peak. The effective learning rate is proportional to its square."""

    @classmethod
    def from_values(cls, distinct_values: Array, indices: Array, amplitudes: Array, value_range: float) -> ValueEffects:
        """Return the peaks at the ascending `indices` of an input's ascending `distinct_values`."""
        locations = distinct_values[indices]
        half_widths = np.clip(
            _compute_half_gaps(distinct_values)[indices],
            _MIN_RELATIVE_HALF_WIDTH * value_range,
            _MAX_RELATIVE_HALF_WIDTH * value_range,
        )
        return cls(locations, np.minimum(half_widths, _compute_half_gaps(locations)), amplitudes)

    def list_knots(self) -> Array:
        """Return the start, the top and the end of every peak, unsorted."""
        return np.concatenate([self.locations - self.half_widths, self.locations, self.locations + self.half_widths])

    def evaluate_functions(self, values: Array) -> Array:
        """Return the basis functions at `values`, with shape (peaks, values)."""
        distances = abs(values - self.locations[:, None]) / self.half_widths[:, None]
        return self.amplitudes[:, None] * np.maximum(0, 1 - distances)


def _compute_half_gaps(values: Array) -> Array:
    """Return just under half the distance from each of the ascending `values` to its nearest neighbour."""
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return 0.4 * np.minimum(gaps[:-1], gaps[1:])
