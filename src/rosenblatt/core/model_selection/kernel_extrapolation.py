"""Extrapolate an RBF model's configuration from the sample on which it was selected to all the rows."""

import math
from dataclasses import replace

import numpy as np

from rosenblatt.core.config import DualConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix, compute_squared_norms, to_dense_array
from rosenblatt.core.models.kernel_functions import Kernel
from rosenblatt.core.solvers.dual.nystroem import NystroemBasis

_PROBE_ROW_COUNT = 1000
"""This many rows estimate a mean over the rows to about 3%."""

_MIN_NYSTROEM_RANK = 256
"""A smaller basis would save no noticeable time."""

_MIN_VARIANCE = 1e-12
_RELATIVE_DUPLICATE_TOLERANCE = 1e-9


def extrapolate_rbf_config(
    config: DualConfig, sample: Dataset, row_count: int, error_rate: float, may_change_gamma: bool
) -> DualConfig:
    """Return the configuration for `row_count` rows, given one with this validation `error_rate` on `sample`.

    More rows support a narrower kernel: for data of intrinsic dimension d, the best gamma grows as
    row_count**(2 / (4 + d)) (Stone, 1982).

    Label noise makes most rows support vectors, even if the boundary is smooth. So the model is restricted to a
    Nyström basis of random rows, if the fraction of the variance in the kernel's feature space that this loses is
    small relative to the noise: at most half of `error_rate`.
    """
    X = sample.X
    shuffled_indices = np.random.default_rng(config.random_state).permutation(X.shape[0])
    X_probe = X[shuffled_indices[-_PROBE_ROW_COUNT:]]
    if may_change_gamma:
        gamma_factor = (row_count / X.shape[0]) ** (2 / (4 + _estimate_intrinsic_dimension(X_probe)))
        config = replace(config, gamma=float(config.gamma) * gamma_factor)

    kernel = Kernel.fit(config, sample)
    # On smooth data, a basis of √n·log n rows loses no accuracy (Rudi, Camoriano and Rosasco, 2015).
    max_rank = min(math.sqrt(row_count) * math.log(row_count), X.shape[0] / 3)
    max_lost_fraction = error_rate / 2
    rank = _MIN_NYSTROEM_RANK
    while rank <= max_rank:
        basis = NystroemBasis(kernel, X, shuffled_indices[:rank])
        lost_fraction = _compute_lost_variance_fraction(basis, X_probe, config.n_jobs)
        if lost_fraction <= max_lost_fraction:
            return replace(config, nystroem_rank=rank)
        if lost_fraction * rank / max_rank > max_lost_fraction:  # The loss seldom falls faster than 1 / rank.
            break
        rank *= 2
    return config


def _compute_lost_variance_fraction(basis: NystroemBasis, X_probe: Matrix, n_jobs: int | None) -> float:
    """Return the fraction of the rows' variance in the kernel's feature space that is outside the span of `basis`."""
    output_buffer = np.empty((_PROBE_ROW_COUNT, len(basis.projection_matrix)))
    projections = basis.project_rows(X_probe, output_buffer, n_jobs)
    residual_variance = 1 - compute_squared_norms(projections).mean()  # Every row has norm 1 in the feature space.
    total_variance = residual_variance + projections.var(axis=0).sum()
    return residual_variance / max(total_variance, _MIN_VARIANCE)


def _estimate_intrinsic_dimension(X: Matrix) -> float:
    """Return the dimension of the manifold that the rows lie on.

    The higher the dimension, the closer to 1 is the ratio of the distances to a row's two nearest neighbours (Facco
    and others, 2017).
    """
    X = X.astype(float)
    squared_norms = compute_squared_norms(X)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * to_dense_array(X @ X.T)
    # Neither a row itself nor its duplicate is a neighbour.
    squared_distances[squared_distances <= _RELATIVE_DUPLICATE_TOLERANCE * squared_norms[:, None]] = np.inf
    nearest, second_nearest = np.partition(squared_distances, 1)[:, :2].T
    has_two_neighbours = second_nearest < np.inf
    log_ratios = np.log(second_nearest[has_two_neighbours] / nearest[has_two_neighbours]) / 2
    if not log_ratios.any():
        return np.inf
    return len(log_ratios) / log_ratios.sum()
