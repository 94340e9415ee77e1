"""Hold some rows of a large dataset out of training, to calibrate and evaluate a model of nearly all the rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from rosenblatt.core.data.dataset import Dataset, concatenate_datasets
from rosenblatt.core.model_selection.budget import TARGET_ROWS_PER_CLASS
from rosenblatt.core.model_selection.calibration import compute_rare_class_mask
from rosenblatt.core.model_selection.folds import compute_time_cutoffs
from rosenblatt.core.model_selection.sample import SearchSample
from rosenblatt.core.model_selection.stratified_sampling import to_quasi_uniform
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource

type _RowSelector = Callable[[Dataset], Array]
"""Returns the indices of a chunk's held-out rows."""

HASH_FACTOR = 10_007
"""Row hashes are of order 1. Times this, their fractional part is effectively random, yet far above rounding error."""

MAX_OMITTED_CLASS_FRACTION = 0.1
"""A model that was trained without more than this fraction of any class is retrained on all the rows."""

_MIN_VALIDATION_COUNT = 100
"""A metric from fewer groups, or from fewer rows of a rare class, would be mostly noise."""

_SPLIT_COUNT = 3


class Holdout:
    """Selects rows by their time, group or values, so that duplicates are selected together in whichever chunk.

    Each row has a key, and is held out if that lies in one of `key_ranges`. One small range suffices, unless it would
    contain too few rows of a rare class, too few groups, or more rows than training can spare. In that case each third
    of the rows is held out in turn.
    """

    def __init__(self, sample: SearchSample) -> None:
        self._hasher = sample.hasher
        self._coincidental_hashes = sample.coincidental_hashes
        class_counts = sample.class_counts
        holdout_counts = sample.budget.holdout_fraction * class_counts
        is_rare = compute_rare_class_mask(class_counts) & (holdout_counts < _MIN_VALIDATION_COUNT)

        boundaries, held_out_fraction = self._select_key_boundaries(sample, has_rare_class=bool(is_rare.any()))
        self.key_ranges = list(pairwise(boundaries))
        self.is_refit_optional = len(self.key_ranges) == 1 and sample.dataset.times is None
        """Whether the final model may omit the held-out rows. It may not if they are a third, or the most recent."""

        # All validation rows are in memory at once, so the frequent classes may have to be subsampled.
        overall_fraction = sample.budget.max_validation_rows / class_counts.sum()
        rare_class_fractions = is_rare * TARGET_ROWS_PER_CLASS / np.maximum(class_counts, 1)
        target_fractions = np.maximum(overall_fraction, rare_class_fractions)
        self._class_sampling_rates = np.minimum(1, target_fractions / held_out_fraction)
        self.class_sampling_weights = self._class_sampling_rates.max() / self._class_sampling_rates
        """For each class, the number of rows that one of its validation rows represents."""

    def _select_key_boundaries(self, sample: SearchSample, has_rare_class: bool) -> tuple[list[float], float]:
        """Return the boundaries of the key ranges, and the fraction of all rows that the ranges cover together."""
        dataset = sample.dataset
        fraction = sample.budget.holdout_fraction
        if dataset.times is not None:
            if has_rare_class:
                fraction = 1 / _SPLIT_COUNT
            start_time = compute_time_cutoffs(dataset.times, np.array([1 - fraction])).item()
            return [start_time, np.inf], float(np.mean(dataset.times >= start_time))

        # A sample in which clusters repeat contains nearly all of them.
        is_cluster_count_known = 2 * sample.cluster_count < len(dataset.labels)
        has_few_clusters = is_cluster_count_known and fraction * sample.cluster_count < _MIN_VALIDATION_COUNT
        if has_rare_class or has_few_clusters or fraction > MAX_OMITTED_CLASS_FRACTION:
            keys = np.unique(self._compute_keys(dataset))
            quantiles = keys[len(keys) * np.arange(1, _SPLIT_COUNT) // _SPLIT_COUNT]
            return [0, *quantiles, 1], 1.0
        return [0, fraction], fraction

    def split_source(self, source: DataSource, lower_bound: float, upper_bound: float) -> tuple[DataSource, Dataset]:
        """Return `source` with weight 0 for the rows of one key range, and the validation rows from that range."""
        select_rows: _RowSelector = partial(self._find_rows_in_range, lower_bound, upper_bound)
        if dataset := source.in_memory_dataset:
            # The only chunk is the whole dataset, so its keys are computed once.
            select_rows = partial(_get_precomputed_rows, select_rows(dataset))
        training_source = source.apply_weights(partial(_zero_selected_weights, select_rows))

        validation_chunks = list(source.map_chunks(partial(self._take_validation_rows, select_rows)))
        validation_set = concatenate_datasets(validation_chunks).select_active_rows()
        if validation_set.get_split_metadata() and validation_set.active_row_count:
            # A duplicate may have another group or time, and hence another key.
            find_leaks = partial(self._compute_leak_mask, self._hasher(validation_set.X), validation_set.groups)
            is_leaked = np.any(list(training_source.map_chunks(find_leaks)), axis=0)
            validation_set = validation_set.take_rows(np.flatnonzero(~is_leaked))
        return training_source, validation_set

    def _compute_keys(self, chunk: Dataset) -> Array:
        """Return each row's time or, without times, a number in [0, 1) from its group or its values."""
        if chunk.times is not None:
            return chunk.times
        if chunk.groups is not None:
            return compute_group_keys(chunk.groups)

        hashes = self._hasher(chunk.X)
        keys = hashes * HASH_FACTOR
        if len(self._coincidental_hashes):
            # Coincidentally equal rows are keyed by their index, so that no frequent row is held out entirely.
            row_indices = np.flatnonzero(np.isin(hashes, self._coincidental_hashes))
            if chunk.source_indices is None:
                keys[row_indices] = row_indices
            else:
                keys[row_indices] = chunk.source_indices[row_indices]
        return to_quasi_uniform(keys)

    def _find_rows_in_range(self, lower_bound: float, upper_bound: float, chunk: Dataset) -> Array:
        keys = self._compute_keys(chunk)
        return np.flatnonzero((lower_bound <= keys) & (keys < upper_bound))

    def _take_validation_rows(self, select_rows: _RowSelector, chunk: Dataset, offset: int) -> Dataset:
        """Return the chunk's held-out rows, subsampled at each class's rate."""
        row_indices = select_rows(chunk)
        sampling_rates = self._class_sampling_rates[chunk.labels[row_indices]]
        is_sampled = to_quasi_uniform(offset + np.arange(len(row_indices))) < sampling_rates
        return chunk.take_rows(row_indices[is_sampled])

    def _compute_leak_mask(self, hashes: Array, groups: Array | None, training_chunk: Dataset, offset: int) -> Array:
        """Return, for validation rows with these hashes and groups, whether the chunk has their duplicate or group."""
        is_active = training_chunk.weights > 0
        training_hashes = self._hasher(training_chunk.X)[is_active]
        is_leaked = np.isin(hashes, training_hashes) & ~np.isin(hashes, self._coincidental_hashes)
        if groups is not None and training_chunk.groups is not None:
            is_leaked |= np.isin(groups, training_chunk.groups[is_active])
        return is_leaked


def compute_group_keys(groups: Array) -> Array:
    """Return a quasi-uniform number in [0, 1) from the low 32 bits of each group id."""
    return to_quasi_uniform(groups % 2**32)


def _get_precomputed_rows(row_indices: Array, chunk: Dataset) -> Array:
    return row_indices


def _zero_selected_weights(select_rows: _RowSelector, chunk: Dataset) -> Dataset:
    weights = chunk.get_row_weights().copy()
    weights[select_rows(chunk)] = 0
    return replace(chunk, weights=weights)
