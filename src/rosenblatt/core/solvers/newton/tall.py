"""The log loss of many rows, whose gradient is exact and whose Hessian comes from a sample."""

import math
from dataclasses import replace

import numpy as np

from rosenblatt.core.data.column_statistics import ColumnStatistics
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.models.curvature import parameters_to_model
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_parallel, split_range
from rosenblatt.core.solvers.newton.design import Design
from rosenblatt.core.solvers.newton.objectives import Evaluation, LogLoss, build_targets, compute_row_losses

_BLOCK_ELEMENT_COUNT = 2**19
"""A block of this size is still in the processor's cache when the gradient reads it again."""

_MIN_SAMPLED_VARIANCE_FRACTION = 0.5
"""A column with less of its variance in the sample is rare, and the remainder is added to the Hessian's diagonal."""


class TallLogLoss:
    """Each evaluation is one pass over the unscaled rows, which are not copied."""

    def __init__(
        self, dataset: Dataset, statistics: ColumnStatistics, design: Design, sample: LogLoss, thread_count: int
    ) -> None:
        """The weights of `sample` must make it represent all of `dataset`."""
        self.output_count = dataset.output_count
        self._dataset = dataset
        self._design = design
        self._sample = sample
        self._thread_count = thread_count
        self._row_ranges = split_range(len(dataset.labels), math.ceil(dataset.X.size / _BLOCK_ELEMENT_COUNT))
        if design.max_squared_norm < np.inf:
            self._dataset = replace(dataset, weights=self._compute_robust_weights())

        variances = (statistics.standard_deviations / design.scaling.scales) ** 2
        sampled_variances = sample.design[:-1] ** 2 @ sample.weights / sample.weights.sum()
        is_rare = sampled_variances < _MIN_SAMPLED_VARIANCE_FRACTION * variances
        self._unsampled_variances = np.append(is_rare * (variances - sampled_variances), 0)

    def _compute_robust_weights(self) -> Array:
        """Return the row weights, reduced for the rows with a very large norm."""
        design = replace(self._design, weight_factor=1.0)
        row_count, column_count = self._dataset.X.shape
        dense_ranges = split_range(row_count, math.ceil(row_count * column_count / _BLOCK_ELEMENT_COUNT))

        def compute_block_weights(row_range: tuple[int, int]) -> Array:
            return design.build_loss(self._dataset.slice_rows(*row_range)).weights

        return np.concatenate(map_parallel(compute_block_weights, dense_ranges, self._thread_count))

    def evaluate(self, parameters: Array) -> Evaluation:
        scaling = self._design.scaling
        model = parameters_to_model(parameters, self.output_count).absorb_scaling(scaling)

        def sum_block(row_range: tuple[int, int]) -> tuple[float, int, Array, Array]:
            block = self._dataset.slice_rows(*row_range)
            X = block.X.astype(float, copy=False)
            targets = build_targets(block.labels, self.output_count)
            losses, residuals, mistake_count = compute_row_losses((X @ model.coef.T + model.intercept).T, targets)
            residuals -= targets
            if len(block.weights):
                losses *= block.weights
                residuals *= block.weights
            return losses.sum(), mistake_count, residuals @ X, residuals.sum(axis=1)

        block_sums = map_parallel(sum_block, self._row_ranges, self._thread_count)
        loss, mistake_count, raw_gradient, residual_sums = (
            np.sum(each, axis=0) for each in zip(*block_sums, strict=True)
        )
        coef_gradient = (raw_gradient - np.outer(residual_sums, scaling.centres)) / scaling.scales
        gradient = np.column_stack([coef_gradient, residual_sums * self._design.fit_intercept]).ravel()
        weight_factor = self._design.weight_factor
        probabilities = self._sample.evaluate(parameters).probabilities
        return Evaluation(parameters, weight_factor * loss, weight_factor * gradient, int(mistake_count), probabilities)

    def compute_hessian(self, evaluation: Evaluation) -> Array:
        curvature_sums = evaluation.compute_curvatures() @ self._sample.weights
        unsampled_curvatures = np.outer(curvature_sums, self._unsampled_variances).ravel()
        return self._sample.compute_hessian(evaluation) + np.diag(unsampled_curvatures)
