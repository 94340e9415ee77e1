"""Limit the number of support vectors by Nyström online gradient descent (Lu, Hoi, Wang, Zhao and Liu, 2016).

Some training rows form a fixed basis: the first `budget` mistakes, or a random sample. Every row is projected onto
their span in the kernel's feature space, and the primal solver trains on the projections. Unlike in the paper, training
restarts from zero, so that every predictor uses a single feature space from its first step.
"""

import tempfile
from dataclasses import replace
from typing import NamedTuple, override

import numpy as np

from rosenblatt.core.config import DualConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.models.kernel_functions import KERNEL_EVALUATION_COST, Kernel, KernelEvaluator
from rosenblatt.core.models.kernel_model import DualModel, build_dual_model, run_over_tiles, sum_kernel_values
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.limits import get_available_memory
from rosenblatt.core.solvers.base import DelegatingSolver
from rosenblatt.core.solvers.dual.coefficients import BudgetExceededError
from rosenblatt.core.solvers.primal.solver import PrimalSolver
from rosenblatt.core.solvers.primal.state import PrimalState

# The unit of cost is one multiplication in a matrix product.
_PRIMAL_COST_PER_WEIGHT = 12
_EIGENDECOMPOSITION_COST_FACTOR = 30
"""Multiplied by the cube of the basis size."""
_NEGLIGIBLE_COST = 5e9
"""A total cost that takes too little time to notice, and is always allowed."""
_MIN_RESTART_EPOCHS = 8
_MAX_MEMORY_FRACTION = 1 / 4
"""The fraction of the available memory that the projections may use, if that exceeds `cache_size`."""
_WRITE_BATCH_SIZE = 1024
"""In rows."""


class NystroemBasis:
    """An orthonormal basis of the span of some training rows, in the kernel's feature space."""

    def __init__(self, kernel: Kernel, X: Matrix, basis_indices: Array) -> None:
        self._kernel = kernel
        self._evaluator = KernelEvaluator(kernel, kernel.select_support_vectors(X, basis_indices), basis_indices, X)
        gram = self._evaluator.compute_block(X[basis_indices]).astype(np.float64)
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        # A smaller eigenvalue is only rounding error, which a division by its square root would amplify.
        is_significant = eigenvalues > eigenvalues.max() * np.finfo(self._evaluator.dtype).eps * 10
        self.projection_matrix: Array
        """Maps a row's kernel values to its coordinates. The shape is (components, basis rows)."""
        if is_significant.any():
            self.projection_matrix = (eigenvectors[:, is_significant] / np.sqrt(eigenvalues[is_significant])).T
        else:
            self.projection_matrix = eigenvectors[:1]

    def project_rows(self, X: Matrix, out: Array, n_jobs: int | None) -> Array:
        """Write the coordinates of the rows of `X` to `out`, which has shape (rows, components), and return it."""
        projection_matrix = self.projection_matrix.astype(self._evaluator.dtype)

        def project_tile(tile: slice) -> None:
            out[tile] = sum_kernel_values(self._evaluator.compute_block(X[tile]), projection_matrix)

        run_over_tiles(project_tile, len(out), projection_matrix.shape[1], self._kernel, n_jobs)
        return out


class NystroemRestart(NamedTuple):
    """The parameters of the run that replaces one which exceeded its budget."""

    basis_indices: Array
    max_iter: int


def sample_basis_indices(dataset: Dataset, count: int, seed: int) -> Array:
    """Return the sorted indices of at most `count` random rows of nonzero weight."""
    active_rows = np.flatnonzero(dataset.weights) if len(dataset.weights) else np.arange(len(dataset.labels))
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(active_rows, min(count, len(active_rows)), replace=False))


def plan_nystroem_restart(config: DualConfig, dataset: Dataset, error: BudgetExceededError) -> NystroemRestart | None:
    """Return the restart with the largest basis that costs no more than continuing without a budget.

    Return None if the model so far is expected to be better than any such restart.
    """
    if config.kernel == "linear":
        return NystroemRestart(error.basis_indices, config.max_iter)
    row_count = dataset.active_row_count
    kernel_value_cost = dataset.X.size / len(dataset.labels) + KERNEL_EVALUATION_COST
    # Without a budget, the later epochs would make at least as many updates as the rest of the first epoch.
    remaining_steps = max(0, row_count - error.step_count)
    remaining_updates = error.support_vectors_per_step * remaining_steps * min(2, config.max_iter)
    max_cost = max(row_count * remaining_updates * kernel_value_cost, _NEGLIGIBLE_COST)

    basis_size = len(error.basis_indices)
    # The more steps the model so far has had, the larger a basis must be to improve on it.
    break_even_size = basis_size * error.step_count / row_count
    while basis_size > break_even_size:
        projection_cost = row_count * basis_size * (kernel_value_cost + basis_size)
        max_training_cost = max_cost - projection_cost - _EIGENDECOMPOSITION_COST_FACTOR * basis_size**3
        epoch_cost = row_count * basis_size * _PRIMAL_COST_PER_WEIGHT * (dataset.output_count + 2)
        epoch_count = int(max_training_cost / epoch_cost)
        if epoch_count >= min(_MIN_RESTART_EPOCHS, config.max_iter):
            return NystroemRestart(sample_rows(error.basis_indices, basis_size), min(epoch_count, config.max_iter))
        basis_size = basis_size * 9 // 10
    return None


class NystroemSolver(DelegatingSolver[PrimalSolver]):
    """The primal solver on the rows' projections, whose model is converted back to dual coefficients."""

    def __init__(self, config: DualConfig, dataset: Dataset, basis_indices: Array) -> None:
        self._X = dataset.X
        self._kernel = Kernel.fit(config, dataset)
        self._basis_indices = basis_indices
        basis = NystroemBasis(self._kernel, dataset.X, basis_indices)
        self._projection_matrix = basis.projection_matrix
        component_count = len(basis.projection_matrix)
        max_bytes = max(config.cache_size * 2**20, get_available_memory() * _MAX_MEMORY_FRACTION)
        projections = _allocate_projections(dataset.X.shape[0], component_count, max_bytes)
        basis.project_rows(dataset.X, projections, config.n_jobs)
        state = PrimalState(config, dataset.output_count, component_count, has_sparse_layout=False)
        super().__init__(PrimalSolver(config, replace(dataset, X=projections), state))

    @override
    def build_model(self, predictor: str) -> DualModel:
        prediction_model = self._delegate.build_model(predictor).absorb_projection(self._projection_matrix)
        if isinstance(prediction_model, LinearModel):
            dual_weights = prediction_model
        else:  # A voted model has no single coefficient vector, so the last one is stored.
            dual_weights = self._delegate.state.build_last_model().absorb_projection(self._projection_matrix)
        if self._kernel.kind == "linear":
            prediction_model = prediction_model.absorb_projection(self._X[self._basis_indices].astype(np.float64))
        return build_dual_model(self._kernel, self._X, self._basis_indices, dual_weights, prediction_model)


def _allocate_projections(row_count: int, component_count: int, max_bytes: float) -> Array:
    """Return a float32 matrix. If it would exceed `max_bytes`, it is mapped from a temporary file."""
    shape = (row_count, component_count)
    row_bytes = np.dtype(np.float32).itemsize * component_count
    if row_count * row_bytes <= max_bytes:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile() as file:
        # The file is written in full first, because a write to a memory map kills the process if the disk is full.
        for _ in range(0, row_count, _WRITE_BATCH_SIZE):
            file.write(bytes(_WRITE_BATCH_SIZE * row_bytes))
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r+", shape=shape))
