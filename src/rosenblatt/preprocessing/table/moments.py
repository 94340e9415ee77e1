"""The means and variances of columns, accumulated block by block.

Moments are an array of shape 3 × columns. Its rows are the count of the values that are not NaN, their mean, and
their sum of squared deviations from that mean.
"""

import numpy as np

from rosenblatt.core.runtime.jit import Array


def compute_moments(values: Array) -> Array:
    """Return the moments of `values`, which are rows × columns with NaN for a missing value."""
    row_count, column_count = values.shape
    is_missing = np.isnan(values)
    counts = np.full(column_count, row_count)
    if is_missing.any():
        counts -= is_missing.sum(axis=0)

    # Deviations are measured from each column's first value, so that a constant column has a variance of exactly 0.
    first_values = values[0]
    if is_missing[0].any():
        first_values = values[is_missing.argmin(axis=0), np.arange(column_count)]
    origins = np.nan_to_num(first_values)
    deviations = values - origins
    deviations[is_missing] = 0

    deviation_sums = np.einsum("ij->j", deviations)
    mean_deviations = deviation_sums / np.maximum(counts, 1)
    squared_deviations = np.einsum("ij,ij->j", deviations, deviations) - deviation_sums * mean_deviations
    return np.array([counts, origins + mean_deviations, np.maximum(0, squared_deviations)])


def merge_moments(first: Array | None, second: Array) -> Array:
    """Return the moments of the union of two sets of rows. `first` is None if its set is empty."""
    if first is None:
        return second
    first_counts, first_means, first_squared_deviations = first
    second_counts, second_means, second_squared_deviations = second
    counts = first_counts + second_counts
    second_fractions = second_counts / np.maximum(counts, 1)
    mean_differences = second_means - first_means
    means = first_means + second_fractions * mean_differences
    between_set_deviations = mean_differences**2 * first_counts * second_fractions
    return np.array([counts, means, first_squared_deviations + second_squared_deviations + between_set_deviations])
