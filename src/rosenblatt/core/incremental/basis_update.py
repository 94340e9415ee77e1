"""The stochastic update of a model whose rows are `BasisRows`, which are never expanded all at once."""

import math
from dataclasses import replace
from typing import cast, override

import numpy as np

from rosenblatt.core.data.basis_rows import BasisRows
from rosenblatt.core.data.column_statistics import ColumnStatistics, compute_column_sums
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix
from rosenblatt.core.data.outliers import OutlierBounds
from rosenblatt.core.incremental.calibrated import CalibratedUpdate
from rosenblatt.core.model_selection.summary import TrainingSummary
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import split_range
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.run import train_on_dataset

_BLOCK_ENTRY_COUNT = 2**19
_BASIS_COLUMN_SCALE = 0.5
"""The standard deviation of a balanced one-hot column."""


def compute_basis_statistics(dataset: Dataset) -> ColumnStatistics:
    """Return the column statistics of weighted `BasisRows`."""
    bounds = OutlierBounds.create_unbounded(dataset.X.shape[1])
    sums = np.zeros(())
    for start, stop in split_range(len(dataset.labels), math.ceil(dataset.X.size / _BLOCK_ENTRY_COUNT)):
        block = dataset.slice_rows(start, stop)
        _, block_sums = compute_column_sums(bounds, 1, replace(block, X=cast(BasisRows, block.X).to_csr()))
        sums = sums + block_sums
    return ColumnStatistics.from_sums(dataset.weights.sum(), sums, bounds)


class BasisUpdate(CalibratedUpdate):
    """The scales of the basis functions set the model's smoothness, so they all keep their relative sizes."""

    _rescales_columns = False

    @override
    def _select_columns(self, X: Matrix) -> tuple[Matrix, Array]:
        return X, np.arange(X.shape[1])

    @override
    def _compute_batch_statistics(self) -> ColumnStatistics:
        return compute_basis_statistics(self._dataset)

    @override
    def _compute_prior_scales(self, summary: TrainingSummary) -> Array:
        # A grid point that rows barely reach has a tiny standard deviation, and a prior relative to that would allow
        # it an unbounded coefficient.
        return np.full(len(summary.column_statistics.means), _BASIS_COLUMN_SCALE)

    @override
    def _train_model(self, dataset: Dataset, initial_model: LinearModel) -> tuple[LinearModel, TrainingResult]:
        # Dividing every column by one scale is equivalent to these changes of the configuration.
        scale = float(self._scaling.scales.max(initial=0)) or 1.0
        config = replace(
            self._config,
            eta0=self._config.eta0 / scale**2,
            intercept_scaling=self._config.intercept_scaling * scale,
            max_squared_norm=(self._config.max_squared_norm or 1.0) * scale**2,
        )
        run_result = train_on_dataset(config, dataset, initial_model)
        return run_result.linear_model.to_dense(), run_result

    @override
    def _downweight_outliers(self, dataset: Dataset) -> Dataset:
        return dataset  # Basis functions are bounded.
