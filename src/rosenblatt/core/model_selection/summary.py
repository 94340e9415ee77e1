"""The statistics that a calibrated model stores of its training rows, to scale and weight new rows relative to them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from rosenblatt.core.config import PrimalConfig, SolverConfig
from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.data.dataset import Dataset, compute_class_weights, count_outputs
from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.data.serialization import (
    NamedArrays,
    add_key_prefix,
    extract_by_prefix,
    get_finite_array,
    pack_matrix,
    unpack_matrix,
)
from rosenblatt.core.model_selection.column_scaling import select_scaling
from rosenblatt.core.models.curvature import Curvature
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

INTERCEPT_SQUARED_NORM_RATIO = 0.05
"""The square of the intercept's column as a fraction of the mean ‖x‖², so that the input's unit does not matter."""

MAX_SQUARED_NORM_RATIO = 25
"""A row with over 5 times the typical norm gets a smaller update, so that one outlier cannot corrupt the model."""

# The bounds on `log_odds_step` for incremental training. A model of noise has a step near 0, and would never learn
# more. A model of separable rows has a step that is too large for noisy ones.
_MIN_LOG_ODDS_STEP = 0.5
_MAX_LOG_ODDS_STEP = 10

_MIN_FREQUENT_DENSITY = 0.05
"""A column that is nonzero in a smaller fraction of the rows hardly affects the mean row."""

_MAX_BATCH_COUNT = 36
_MIN_WEIGHT_FRACTION = 1e-12
_MIN_CLASS_WEIGHT = 1e-6


@dataclass
class BatchStatistics:
    """The mean rows of the initial fit and of each update. They show which columns drift together, as dates do."""

    weight_fractions: Array
    """Each batch's fraction of the total weight, from the oldest to the newest."""
    means: CsrMatrix
    """Shape (batches, columns). Each batch stores only the columns that are frequently nonzero in it."""

    @classmethod
    def from_column_statistics(cls, statistics: ColumnStatistics) -> BatchStatistics:
        """Return the statistics of a single batch."""
        frequent_means = statistics.means * (statistics.nonzero_fractions >= _MIN_FREQUENT_DENSITY)
        columns = np.flatnonzero(frequent_means).astype(np.int32)
        row_offsets = np.array([0, len(columns)], np.int32)
        means = sparse.csr_array((frequent_means[columns], columns, row_offsets), (1, len(frequent_means)))
        return cls(np.ones(1), means)

    def merge_batch(self, statistics: ColumnStatistics, weight_fraction: float) -> BatchStatistics:
        """Return the statistics with one more batch. Beyond `_MAX_BATCH_COUNT`, the two oldest are merged."""
        fractions = np.append(self.weight_fractions * (1 - weight_fraction), weight_fraction).clip(_MIN_WEIGHT_FRACTION)
        means = sparse.vstack([self.means, BatchStatistics.from_column_statistics(statistics).means], "csr")
        if len(fractions) <= _MAX_BATCH_COUNT:
            return BatchStatistics(fractions, means)
        merge_matrix = np.eye(len(fractions))[1:]
        merge_matrix[0, :2] = fractions[:2] / fractions[:2].sum()
        return BatchStatistics((merge_matrix > 0) @ fractions, sparse.csr_array(merge_matrix) @ means)

    def expand_columns(self, column_indices: Array, feature_count: int) -> BatchStatistics:
        """Return the statistics for `feature_count` columns, among which column j has index `column_indices[j]`."""
        means = self.means
        shape = (len(self.weight_fractions), feature_count)
        expanded_means = sparse.csr_array((means.data, column_indices[means.indices], means.indptr), shape)
        return BatchStatistics(self.weight_fractions, expanded_means)


@dataclass
class TrainingSummary:
    """The statistics of all the rows that a model has been trained on."""

    row_count: float
    mean_weight: float
    log_odds_step: float
    """The amount by which one full update changes the log-odds of a typical row."""
    class_priors: Array
    """Each class's fraction of the total weight, before class weights. All are 0 if they are unknown."""
    column_statistics: ColumnStatistics
    batch_statistics: BatchStatistics
    curvature: Curvature | None = None
    """None if the model is too large for it, or if some rows were trained on without it."""

    @classmethod
    def from_statistics(
        cls, row_count: float, class_totals: Array, log_odds_step: float, statistics: ColumnStatistics
    ) -> TrainingSummary:
        """Return the summary of an initial fit. `class_totals` gives each class's total weight."""
        total_weight = float(class_totals.sum())
        return cls(
            row_count=row_count,
            mean_weight=total_weight / row_count,
            log_odds_step=log_odds_step,
            class_priors=class_totals / total_weight,
            column_statistics=statistics,
            batch_statistics=BatchStatistics.from_column_statistics(statistics),
        )

    def compute_weight_fraction(self, dataset: Dataset) -> float:
        """Return the fraction of the total weight that the new rows in `dataset` would have."""
        new_weight = self.resolve_row_weights(dataset).sum()
        return float(new_weight / (new_weight + self.row_count * self.mean_weight))

    def resolve_row_weights(self, dataset: Dataset) -> Array:
        """Return the weights of new rows. If they have none, each gets the mean weight of the old rows."""
        if len(dataset.weights):
            return dataset.weights
        return np.full(len(dataset.labels), self.mean_weight)

    def merge_batch(self, dataset: Dataset, statistics: ColumnStatistics | None = None) -> TrainingSummary:
        """Return the summary that includes `dataset`. The column statistics change only if `statistics` is given.

        The result has no curvature.
        """
        weight_fraction = self.compute_weight_fraction(dataset)
        row_count = self.row_count + dataset.active_row_count
        total_weight = float(self.row_count * self.mean_weight + self.resolve_row_weights(dataset).sum())
        class_priors = self.class_priors
        if class_priors.any():
            class_totals = dataset.sum_weights_by_class()
            class_priors = class_priors + weight_fraction * (class_totals / class_totals.sum() - class_priors)

        summary = replace(
            self, row_count=row_count, mean_weight=total_weight / row_count, class_priors=class_priors, curvature=None
        )
        if statistics is None:
            return summary
        return replace(
            summary,
            column_statistics=self.column_statistics.merge_statistics(statistics, weight_fraction),
            batch_statistics=self.batch_statistics.merge_batch(statistics, weight_fraction),
        )

    def compute_log_class_weights(self, class_weight: dict[Any, float] | str | None, classes: Array) -> Array:
        """Return the amount by which `class_weight` raises each class's logit."""
        if class_weight == "balanced":
            return -np.log(np.maximum(self.class_priors, 1 / (1 + self.row_count)))
        class_weights = compute_class_weights(class_weight or {}, classes, self.class_priors)
        return np.log(np.maximum(class_weights, _MIN_CLASS_WEIGHT))

    def build_scaling_and_config(
        self, initial_config: SolverConfig, rescales: bool = True
    ) -> tuple[Scaling, PrimalConfig]:
        """Return the scaling and configuration with which to update a model that was trained with `initial_config`.

        The model's scores are log-odds, and logistic updates at temperature 1 preserve that. The columns are scaled as
        a search would scale them now, and then by a common factor, so that the mean ‖x‖² equals `log_odds_step`.
        `rescales=False` skips the first part. An additive basis needs that, since its scales set its smoothness.
        """
        statistics = self.column_statistics
        log_odds_step = float(np.clip(self.log_odds_step, _MIN_LOG_ODDS_STEP, _MAX_LOG_ODDS_STEP))
        scaling = None
        if rescales:
            scaling = select_scaling(statistics, round(self.row_count), initial_config.fit_intercept)
        if scaling is None:
            scaling = Scaling.identity(len(statistics.means))
        second_moments = (statistics.means - scaling.centres) ** 2 + statistics.standard_deviations**2
        mean_squared_norm = np.sum(second_moments / scaling.scales**2) or 1.0
        scaling = replace(scaling, scales=scaling.scales * (mean_squared_norm / log_odds_step) ** 0.5)

        config = PrimalConfig(
            soft=True,
            margin=1.0,
            eta0=1 / self.mean_weight,
            tol=None,
            fit_intercept=initial_config.fit_intercept,
            intercept_scaling=(INTERCEPT_SQUARED_NORM_RATIO * log_odds_step) ** 0.5,
            max_squared_norm=MAX_SQUARED_NORM_RATIO * log_odds_step,
            random_state=initial_config.random_state,
            n_jobs=initial_config.n_jobs,
        )
        return scaling, config

    def to_arrays(self) -> NamedArrays:
        """Return the arrays to store, under their keys in the model file."""
        curvature_arrays = self.curvature.to_arrays() if self.curvature else {}
        return {
            **add_key_prefix("curvature", curvature_arrays),
            "means": self.column_statistics.means,
            "deviations": self.column_statistics.standard_deviations,
            "shares": self.column_statistics.nonzero_fractions,
            **pack_matrix("batch_means", self.batch_statistics.means),
            "batch_shares": self.batch_statistics.weight_fractions,
            "sizes": np.array([self.row_count, self.mean_weight, self.log_odds_step]),
            "class_shares": self.class_priors,
        }

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, class_count: int, feature_count: int) -> TrainingSummary:
        """Return the summary that `to_arrays` stored. Raise `InputError` if the arrays are invalid."""
        scalars = get_finite_array(arrays, "sizes", 3)
        class_priors = get_finite_array(arrays, "class_shares", class_count)
        means = get_finite_array(arrays, "means", feature_count)
        deviations = get_finite_array(arrays, "deviations", feature_count)
        nonzero_fractions = get_finite_array(arrays, "shares", feature_count)
        batch_means = sparse.csr_array(unpack_matrix(arrays, "batch_means", feature_count))
        weight_fractions = get_finite_array(arrays, "batch_shares", batch_means.shape[0])

        smallest_positive = min(scalars.min(), weight_fractions.min())
        if smallest_positive <= 0 or any(
            (values < 0).any() for values in (class_priors, deviations, nonzero_fractions)
        ):
            raise InputError("its summary of the training rows is malformed")
        row_count, mean_weight, log_odds_step = scalars.tolist()
        has_outliers = np.zeros(feature_count, bool)
        column_statistics = ColumnStatistics(means, deviations, nonzero_fractions, has_outliers)
        batch_statistics = BatchStatistics(weight_fractions, batch_means)
        curvature_arrays = extract_by_prefix("curvature", arrays)
        curvature = Curvature.from_arrays(curvature_arrays, count_outputs(class_priors), feature_count)
        return cls(row_count, mean_weight, log_odds_step, class_priors, column_statistics, batch_statistics, curvature)
