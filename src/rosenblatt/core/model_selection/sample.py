"""Prepare the rows for the search: sample a large dataset, scale the columns, and find the duplicates."""

import functools

import numpy as np

from rosenblatt.core.config import PrimalConfig, SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix, compute_squared_norms, is_sparse
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.model_selection.budget import SearchBudget
from rosenblatt.core.model_selection.column_scaling import compute_column_statistics, select_scaling
from rosenblatt.core.model_selection.duplicates import (
    RowHasher,
    count_clusters,
    get_cluster_ids,
    group_duplicates_by_hash,
    merge_group_ids,
)
from rosenblatt.core.model_selection.near_duplicates import find_near_duplicate_group_ids
from rosenblatt.core.model_selection.principal_axes import add_principal_axes
from rosenblatt.core.model_selection.stratified_sampling import draw_stratified_sample
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource, sample_source

_MIN_SAMPLE_ROWS = 3000
"""A search on fewer rows would be unreliable, so this many are sampled whatever the memory limit."""

_ROW_SIZE_SAMPLE_SIZE = 100
_BYTES_PER_CELL = 12

_MIN_TEXT_COLUMNS = 100
_MIN_WIDE_TEXT_COLUMNS = 4000
"""A narrower matrix is text only if its rows have a norm of exactly 1."""
_TEXT_VALUE_SAMPLE_SIZE = 1000
_TEXT_NORM_SAMPLE_SIZE = 200
_TEXT_NORM_RELATIVE_TOLERANCE = 1e-3
_MIN_KNOWN_SQUARED_NORM = 0.25


class SearchSample:
    """The in-memory rows on which candidates are compared, with the statistics of the whole source."""

    def __init__(
        self, source: DataSource, config: SolverConfig, max_bytes: int | None, is_additive: bool = False
    ) -> None:
        """Draw the sample. `max_bytes` bounds it if `source` is not in memory. With None, all rows are used."""
        self.class_counts, self.class_totals = compute_class_counts_and_totals(source)
        self.budget = SearchBudget.from_class_counts(
            self.class_counts,
            source.feature_count,
            is_linear=isinstance(config, PrimalConfig),
            max_rows=_compute_max_rows(source, max_bytes),
            is_additive=is_additive,
        )
        self.is_subsample = self.budget.holdout_fraction > 0
        if max_bytes is None and source.in_memory_dataset:
            self.dataset = source.in_memory_dataset
        else:
            sample_sizes = self.budget.class_sample_sizes
            self.dataset = draw_stratified_sample(source, sample_sizes, self.class_counts, self.class_totals)

        self.column_statistics, self.outlier_bounds = compute_column_statistics(source, config.n_jobs)
        self.is_inlier = self.compute_inlier_mask(self.dataset)
        self.is_text = config.kernel == "linear" and not is_additive and is_text_matrix(self.dataset.X)

        self._config = config
        self._is_additive = is_additive
        self._row_count = source.active_row_count
        self.hasher = RowHasher(self.column_statistics, config.n_jobs)
        hashes = self.hasher(self.dataset.X)
        self.duplicate_group_ids, self.coincidental_hashes = group_duplicates_by_hash(self.dataset, hashes)
        if self.is_text:
            near_duplicate_ids = find_near_duplicate_group_ids(self.dataset, self.column_statistics.nonzero_fractions)
            self.duplicate_group_ids = merge_group_ids(self.duplicate_group_ids, near_duplicate_ids)
        self.cluster_ids = get_cluster_ids(self.dataset, self.duplicate_group_ids)
        self.cluster_count = count_clusters(self.dataset, self.cluster_ids)

    @functools.cached_property
    def _column_scaling(self) -> Scaling | None:
        config = self._config
        if config.kernel not in ("linear", "rbf", "poly") or self._is_additive or self.is_text:
            return None
        may_centre = config.fit_intercept or config.kernel == "rbf"
        return select_scaling(self.column_statistics, self._row_count, may_centre)

    @functools.cached_property
    def scaling(self) -> Scaling | None:
        """The transform of the rows for a stochastic solver."""
        if self._config.kernel == "rbf" and self.is_subsample:
            return add_principal_axes(self._column_scaling, self.dataset.take_rows(np.flatnonzero(self.is_inlier)))
        return self._column_scaling

    @functools.cached_property
    def scaled_dataset(self) -> Dataset:
        return self.scaling.transform_dataset(self.dataset) if self.scaling else self.dataset

    @property
    def default_gamma(self) -> float:
        """The gamma at which the RBF kernel is exp(-2) for two rows at the mean squared distance."""
        deviations = self.column_statistics.standard_deviations
        if self._column_scaling:
            deviations = deviations / self._column_scaling.scales
        total_variance = float(deviations @ deviations) or 1.0
        return 1 / total_variance

    def compute_inlier_mask(self, dataset: Dataset) -> Array:
        """Return whether each row is free of outliers. If most rows contain one, every row counts as an inlier."""
        is_inlier = ~self.outlier_bounds.find_outlier_rows(dataset.X, self.column_statistics.has_outliers)
        if 2 * np.count_nonzero(is_inlier) < len(is_inlier):
            return np.ones_like(is_inlier)
        return is_inlier

    def find_nonempty_columns(self) -> Array | None:
        """Return the nonempty columns if dense multiclass weights would waste most of their memory, and else None."""
        if self.dataset.output_count == 1 or not is_sparse(self.dataset.X):
            return None
        statistics = self.column_statistics
        nonempty_columns = np.flatnonzero((statistics.nonzero_fractions > 0) | statistics.has_outliers)
        if 0 < 2 * len(nonempty_columns) < len(statistics.nonzero_fractions):
            return nonempty_columns
        return None

    @property
    def has_oversampled_class(self) -> bool:
        """Whether some class is over twice as frequent in the sample as among all the rows."""
        sample_sizes = self.budget.class_sample_sizes
        return bool((sample_sizes / sample_sizes.sum() > 2 * self.class_counts / self.class_counts.sum()).any())


def is_text_matrix(X: Matrix) -> bool:
    """Return whether `X` looks like tf-idf: sparse, wide, not one-hot, and with one norm for all nonempty rows.

    N-grams outside the vocabulary may reduce a squared norm by up to 1.
    """
    if not is_sparse(X) or X.shape[1] < _MIN_TEXT_COLUMNS:
        return False
    if (sample_rows(X.data, _TEXT_VALUE_SAMPLE_SIZE) == 1).mean() > 0.5:
        return False
    squared_norms = compute_squared_norms(sample_rows(X, _TEXT_NORM_SAMPLE_SIZE))
    if not squared_norms.any():
        return False
    squared_norms = squared_norms[squared_norms > 0]
    if X.shape[1] < _MIN_WIDE_TEXT_COLUMNS:
        return bool(abs(squared_norms - 1).max() < _TEXT_NORM_RELATIVE_TOLERANCE)
    if np.ptp(squared_norms) < 1 and np.median(squared_norms) > _MIN_KNOWN_SQUARED_NORM:
        return True
    return bool(np.ptp(squared_norms) < _TEXT_NORM_RELATIVE_TOLERANCE * squared_norms.max())


def compute_class_counts_and_totals(source: DataSource) -> Array:
    """Return an array of shape (2, classes): each class's number of rows of nonzero weight, and its total weight."""
    return np.sum(list(source.map_chunks(_compute_chunk_counts_and_totals)), axis=0)


def _compute_chunk_counts_and_totals(chunk: Dataset, offset: int) -> Array:
    counts = chunk.count_rows_by_class()
    totals = chunk.sum_weights_by_class() if len(chunk.weights) else counts
    return np.array([counts, totals], float)


def _compute_max_rows(source: DataSource, max_bytes: int | None) -> int | None:
    """Return the number of rows that the search may hold in memory, or None if `max_bytes` is None."""
    if max_bytes is None:
        return None
    if source.in_memory_dataset is not None:
        return source.active_row_count
    probe = sample_source(source, _ROW_SIZE_SAMPLE_SIZE)
    probe_bytes = _BYTES_PER_CELL * probe.X.size + 1
    return max(_MIN_SAMPLE_ROWS, max_bytes * len(probe.labels) // probe_bytes)
