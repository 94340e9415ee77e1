"""Compute the Hessian of an additive model's points, from a matrix that `PointSpace.build_matrix` returned."""

import itertools

import numpy as np

from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.runtime.jit import Array, jit_cached

_MAX_HESSIAN_OPERATIONS = 15_000_000
_MIN_HESSIAN_ROWS = 1000
_MIN_SAMPLED_CURVATURE_FRACTION = 0.5
"""A point with less of its curvature in the sample is rare, and the remainder is added to the Hessian's diagonal."""


def estimate_hessian(matrix: CsrMatrix, probabilities: Array, weights: Array) -> Array:
    """Return Σ weight·(diag(p) - ppᵀ) ⊗ xxᵀ, from a sample if the rows are many. p is a column of `probabilities`."""
    output_count = len(probabilities)
    row_count, point_count = matrix.shape
    output_pairs = list(itertools.combinations_with_replacement(range(output_count), 2))
    operations_per_row = len(output_pairs) * (matrix.nnz / row_count) ** 2 / 2
    sample_size = max(_MIN_HESSIAN_ROWS, int(_MAX_HESSIAN_OPERATIONS / operations_per_row))
    curvatures = probabilities * (1 - probabilities) * weights
    row_indices, sampling_weights = _sample_by_curvature(curvatures.sum(axis=0), sample_size)
    sample = matrix[row_indices]
    sample_probabilities = probabilities[:, row_indices]
    weighted_probabilities = sample_probabilities * weights[row_indices] * sampling_weights

    blocks = np.empty((output_count, point_count, output_count, point_count))
    block_stops = np.full(point_count, point_count)
    for first_output, second_output in output_pairs:
        pair_curvatures = weighted_probabilities[first_output] * (
            (first_output == second_output) - sample_probabilities[second_output]
        )
        block = unpack_bands(compute_bands(sample, pair_curvatures, block_stops, point_count))
        blocks[first_output, :, second_output] = block
        blocks[second_output, :, first_output] = block
    hessian = blocks.reshape(output_count * point_count, -1)

    diagonal_stops = np.arange(1, point_count + 1)
    diagonal = np.concatenate([compute_bands(matrix, values, diagonal_stops, 1)[:, 0] for values in curvatures])
    is_rare = hessian.diagonal() < _MIN_SAMPLED_CURVATURE_FRACTION * diagonal
    np.fill_diagonal(hessian, np.where(is_rare, diagonal, hessian.diagonal()))
    return hessian


def _sample_by_curvature(row_curvatures: Array, sample_size: int) -> tuple[Array, Array]:
    """Return the indices of about `sample_size` rows, drawn in proportion to their curvatures, and their weights."""
    row_count = len(row_curvatures)
    if row_count <= sample_size:
        return np.arange(row_count), np.ones(row_count)
    mean_curvature = row_curvatures.sum() / sample_size
    thresholds = np.random.default_rng(0).random(row_count) * mean_curvature
    row_indices = np.flatnonzero(row_curvatures > thresholds)
    return row_indices, np.maximum(1, mean_curvature / row_curvatures[row_indices])


def compute_bands(matrix: CsrMatrix, row_curvatures: Array, block_stops: Array, width: int) -> Array:
    """Return the array whose element [i, k] is the Hessian's [i, i + k], for each i + k below `block_stops[i]`."""
    bands = np.zeros((matrix.shape[1], width))
    _add_outer_products(matrix.data, matrix.indices, matrix.indptr, row_curvatures, block_stops, bands)
    return bands


def unpack_bands(bands: Array) -> Array:
    """Return the symmetric block whose rows of `compute_bands` these are."""
    block = np.empty((len(bands), len(bands)))
    _copy_bands(bands, block)
    return block


@jit_cached
def _copy_bands(bands: Array, block: Array) -> None:
    for first in range(len(block)):
        for second in range(first, len(block)):
            block[first, second] = bands[first, second - first]
            block[second, first] = bands[first, second - first]


@jit_cached
def _add_outer_products(
    data: Array, indices: Array, indptr: Array, row_curvatures: Array, block_stops: Array, bands: Array
) -> None:
    for row in range(len(row_curvatures)):
        row_stop = indptr[row + 1]
        for first in range(indptr[row], row_stop):
            point = indices[np.uintp(first)]
            block_stop = block_stops[np.uintp(point)]
            factor = row_curvatures[row] * data[np.uintp(first)]
            for second in range(first, row_stop):
                other_point = indices[np.uintp(second)]
                if other_point >= block_stop:
                    break
                bands[np.uintp(point), np.uintp(other_point - point)] += factor * data[np.uintp(second)]
