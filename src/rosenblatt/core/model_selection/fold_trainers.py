"""Train one candidate on a fold's training rows, and score its validation rows."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from rosenblatt.core.config import DualConfig, SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import compute_squared_norms, drop_empty_columns
from rosenblatt.core.model_selection.folds import Fold, compute_training_weights
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.kernel_functions import Kernel
from rosenblatt.core.models.kernel_model import build_dual_model, sum_kernel_values
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array, as_read_only
from rosenblatt.core.solvers.dual.coefficients import DualCoefficients
from rosenblatt.core.solvers.dual.gram_cache import compute_gram_matrix
from rosenblatt.core.solvers.dual.state import DualState
from rosenblatt.core.solvers.primal.state import EMPTY_WEIGHT_BUFFER
from rosenblatt.core.solvers.schedule import split_large_row_weights
from rosenblatt.core.training.run import train_on_dataset


class FoldTrainer(Protocol):
    """Trains one family of models on fixed folds."""

    def compute_squared_norms(self, gamma: float | None) -> Array:
        """Return each row's ‖x‖², or K(x, x)."""

    def compute_fold_scores(self, config: SolverConfig, fold_index: int) -> Array:
        """Train on a fold's training rows, and return the scores of its validation rows."""

    def train_fold_model(self, config: SolverConfig, fold_index: int) -> Model:
        """Return the model of a fold's training rows."""


class LinearFoldTrainer:
    """Trains on all rows, with weight 0 for those outside the fold's training set, so that no row is copied."""

    def __init__(self, dataset: Dataset, folds: list[Fold]) -> None:
        self._dataset = dataset
        self._squared_norms = compute_squared_norms(dataset.X)
        self._fold_weights = [compute_training_weights(dataset, fold) for fold in folds]
        X_compact, _ = drop_empty_columns(dataset.X)
        self._compact_dataset = replace(dataset, X=X_compact)
        self._validation_matrices = [X_compact[validation_indices] for _, validation_indices in folds]

    def compute_squared_norms(self, gamma: float | None) -> Array:
        return self._squared_norms

    def compute_fold_scores(self, config: SolverConfig, fold_index: int) -> Array:
        model = self._train_model(config, replace(self._compact_dataset, weights=self._fold_weights[fold_index]))
        return model.compute_scores(self._validation_matrices[fold_index], 1)

    def train_fold_model(self, config: SolverConfig, fold_index: int) -> Model:
        return self._train_model(config, replace(self._dataset, weights=self._fold_weights[fold_index]))

    def _train_model(self, config: SolverConfig, dataset: Dataset) -> Model:
        return train_on_dataset(config, dataset).model


class KernelFoldTrainer:
    """Shares one Gram matrix among all folds and margins, and runs all epochs of a fold in one compiled call."""

    def __init__(self, dataset: Dataset, folds: list[Fold], config: DualConfig) -> None:
        self._dataset = dataset
        self._folds = folds
        self._config = config
        self._gamma: float | None = np.nan
        """The gamma of the current Gram matrix. NaN equals no gamma, and means that there is no matrix yet."""

        rng = np.random.default_rng(config.random_state)
        repeated_rows = split_large_row_weights(config, dataset.weights)[1]
        self._step_orders = []
        """For each fold, the row index of every step of every epoch."""
        for row_indices, _ in folds:
            if len(dataset.weights):
                row_indices = row_indices[dataset.weights[row_indices] > 0]
            if len(repeated_rows):
                row_indices = np.append(row_indices, repeated_rows[np.isin(repeated_rows, row_indices)])
            epoch_orders = rng.permuted(np.tile(row_indices, (config.max_iter, 1)), axis=1)
            self._step_orders.append(epoch_orders.ravel())

    def compute_squared_norms(self, gamma: float | None) -> Array:
        """Return each row's K(x, x). This also computes the Gram matrix that the other methods then use."""
        if gamma != self._gamma:
            self._gamma = gamma
            self._gram: Array = EMPTY_WEIGHT_BUFFER  # Free the old matrix before allocating the new one.
            self._kernel = Kernel(self._config.kernel, gamma or 1.0, self._config.degree, self._config.coef0)
            self._gram = as_read_only(compute_gram_matrix(self._kernel, self._dataset.X, self._config.n_jobs))
        return abs(self._gram.diagonal()).astype(float)

    def compute_fold_scores(self, config: SolverConfig, fold_index: int) -> Array:
        support_indices, dual_weights = self._train_dual_weights(config, fold_index)
        coef = np.zeros((len(dual_weights.coef), len(self._dataset.labels)))
        coef[:, support_indices] = dual_weights.coef
        _, validation_indices = self._folds[fold_index]
        return sum_kernel_values(self._gram[validation_indices], coef) + dual_weights.intercept

    def train_fold_model(self, config: SolverConfig, fold_index: int) -> Model:
        support_indices, dual_weights = self._train_dual_weights(config, fold_index)
        return build_dual_model(self._kernel, self._dataset.X, support_indices, dual_weights)

    def _train_dual_weights(self, config: SolverConfig, fold_index: int) -> tuple[Array, LinearModel]:
        """Return the indices of the support vectors, and their averaged dual coefficients with the intercept."""
        output_count = self._dataset.output_count
        row_count = len(self._dataset.labels)
        step_order = self._step_orders[fold_index]
        state = DualState(config, self._dataset, len(step_order))
        state.run_states["remaining_update_count"] = len(step_order)
        all_rows = np.arange(row_count)
        initial_scores = np.zeros((output_count, row_count))
        state.process_rows(step_order, all_rows, initial_scores, self._gram, all_rows)

        coefficients = DualCoefficients(config, output_count, row_count)
        coefficients.record_updates(state.update_log[: state.run_states[0]["log_length"]])
        return coefficients.build_support_model("average", len(step_order))
