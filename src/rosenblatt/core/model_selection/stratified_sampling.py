"""Sample a large dataset for the search, without losing rare classes or rows of large weight."""

from dataclasses import replace
from functools import partial

import numpy as np

from rosenblatt.core.data.dataset import Dataset, concatenate_datasets
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource, sample_source

_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
_MIN_DENOMINATOR = 1e-300
_EQUAL_RATE_TOLERANCE = 1e-9


def draw_stratified_sample(
    source: DataSource, sample_sizes: Array, class_counts: Array, class_totals: Array
) -> Dataset:
    """Return about `sample_sizes` rows of each class, given each class's row count and total weight.

    A row's inclusion probability is proportional to its weight, and its new weight is the old one divided by that
    probability. So the rows of a class have equal weights, except those whose probability is capped at 1. The classes
    are not reweighted to their original proportions, which under the logistic update shifts only the intercepts.
    """
    is_unweighted = np.array_equal(class_counts, class_totals)
    has_equal_rates = np.ptp(sample_sizes / np.maximum(class_counts, 1)) < _EQUAL_RATE_TOLERANCE
    if (sample_sizes >= class_counts).all() or (is_unweighted and has_equal_rates):
        return sample_source(source, round(sample_sizes.sum()))

    rates = np.where(sample_sizes < class_counts, sample_sizes / np.maximum(class_totals, _MIN_DENOMINATOR), np.inf)
    sample = concatenate_datasets(list(source.map_chunks(partial(_sample_chunk, rates))))
    # Each class keeps its mean weight, or else the sample would lose the class weights.
    target_totals = class_totals / np.maximum(class_counts, 1) * sample_sizes
    class_factors = target_totals / np.maximum(sample.sum_weights_by_class(), _MIN_DENOMINATOR)
    return replace(sample, weights=sample.weights * class_factors[sample.labels])


def _sample_chunk(rates: Array, chunk: Dataset, offset: int) -> Dataset:
    """Return the chunk's sampled rows. `rates` gives each class's inclusion probability per unit of weight."""
    weights = chunk.get_row_weights()
    active_indices = np.flatnonzero(weights)
    probabilities = np.minimum(1, rates[chunk.labels[active_indices]] * weights[active_indices])
    is_sampled = to_quasi_uniform(offset + np.arange(len(active_indices))) < probabilities
    sampled_indices = active_indices[is_sampled]
    return replace(chunk.take_rows(sampled_indices), weights=weights[sampled_indices] / probabilities[is_sampled])


def to_quasi_uniform(numbers: Array) -> Array:
    """Map each number to [0, 1) by the golden-ratio sequence, which is evenly spread even over every k-th integer."""
    multiples = numbers * _INVERSE_GOLDEN_RATIO
    return np.subtract(multiples, np.floor(multiples), out=multiples)
