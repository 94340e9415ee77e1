"""Kernel functions. On the CPU, every kernel value is computed by `KernelEvaluator.compute_block`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rosenblatt.core.config import DualConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import (
    Matrix,
    compute_squared_norms,
    is_sparse,
    select_compute_dtype,
    subtract_centre,
    to_compiled_rows,
    to_dense_array,
)
from rosenblatt.core.data.row_operations import SCORE_PADDING, CsrTuple, compute_multiple_dots
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.runtime.exponential import exp_float32
from rosenblatt.core.runtime.jit import Array, as_read_only, jit_cached
from rosenblatt.core.runtime.threads import map_row_ranges
from rosenblatt.errors import InputError

SUPPORT_VECTOR_BATCH_SIZE = 512
KERNEL_EVALUATION_COST = 50
"""The cost of a kernel value beyond its inner product, in multiplications of a matrix product."""

_MAX_DENSIFIED_SIZE = 2**20
"""Sparse support vectors with more elements than this, zeros included, are not converted to a dense array."""
_MAX_UNCENTRED_NORM = 100
"""Above this γ‖x‖², ‖x‖² + ‖z‖² - 2x·z loses too many digits to a common offset."""
_MAX_FLOAT32_NORM = 10 * _MAX_UNCENTRED_NORM
"""If γ‖x‖² exceeds this after centring, the kernel is computed in float64."""
_MIN_FLOAT32_GAMMA = 1e-20
_MAX_FLOAT32_GAMMA = 1e20
_MAX_FLOAT32_DISTANCE = 35
"""The largest median γ‖x - z‖² for float32.

A kernel value below exp(-70) is lost in float32. If the median is half of 70, a row's nearest neighbour may be at 70.
"""
_DISTANCE_SAMPLE_SIZE = 256
_VARIANCE_BATCH_SIZE = 2**16


@dataclass(frozen=True)
class Kernel:
    """A kernel function K(x, z) and its parameters: (γ x·z + coef0)^degree for "poly", exp(-γ‖x - z‖²) for "rbf"."""

    kind: str | Callable[[Matrix, Matrix], Matrix]
    """One of "linear", "poly", "rbf" and "precomputed", or a function that returns the kernel matrix of two inputs."""
    gamma: float
    degree: int
    coef0: float

    @classmethod
    def fit(cls, config: DualConfig, dataset: Dataset) -> Kernel:
        """Return the kernel of `config`, with gamma="scale" or "auto" resolved to a number for `dataset`."""
        gamma = config.gamma
        if isinstance(gamma, str):
            variance = 1.0
            if gamma == "scale" and config.kernel in ("poly", "rbf"):
                variance = _compute_variance(dataset.select_active_rows().X) or 1.0
            gamma = 1 / (dataset.X.shape[1] * variance)
        return cls(config.kernel, float(gamma), int(config.degree), float(config.coef0))

    def needs_float64(self, X: Matrix) -> bool:
        """Return whether gamma is so large that all of a row's RBF values could underflow to 0 in float32."""
        if self.kind != "rbf" or X.shape[0] < 2:
            return False
        sample = sample_rows(X, _DISTANCE_SAMPLE_SIZE).astype(np.float64)
        sample_size = sample.shape[0]
        rotated_sample = sample[np.roll(np.arange(sample_size), sample_size // 2)]
        squared_distances = compute_squared_norms(sample - rotated_sample)
        return bool(self.gamma * np.median(squared_distances) > _MAX_FLOAT32_DISTANCE)

    def select_support_vectors(self, X: Matrix, row_indices: Array) -> Matrix:
        """Return the rows of X at `row_indices`. A precomputed kernel needs none of their columns."""
        if self.kind == "precomputed":
            return np.empty((len(row_indices), 0))
        return X[row_indices]


def _compute_variance(X: Matrix) -> float:
    """Return the variance of all the elements of X, including the implicit zeros of a sparse matrix."""
    values = X.data if is_sparse(X) else X.reshape(-1)
    element_count = X.shape[0] * X.shape[1]
    mean = values.sum(dtype=np.float64) / element_count

    def sum_squared_deviations(start: int, stop: int) -> float:
        offsets = range(start, stop, _VARIANCE_BATCH_SIZE)
        batches = (values[offset : min(offset + _VARIANCE_BATCH_SIZE, stop)] - mean for offset in offsets)
        return sum(np.einsum("i,i", deviations, deviations) for deviations in batches)

    stored_sum = sum(map_row_ranges(sum_squared_deviations, len(values), len(values), 1))
    implicit_zero_sum = (element_count - len(values)) * mean**2
    return float(stored_sum + implicit_zero_sum) / element_count


class KernelEvaluator:
    """Computes K(x, z) between batches of rows x and a fixed set of support vectors z.

    `support_indices` are the vectors' row indices in the training data. The vectors are stored in the layout that
    suits input with the dtype and sparsity of `X_template`.
    """

    def __init__(self, kernel: Kernel, vectors: Matrix, support_indices: Array, X_template: Matrix) -> None:
        self._kernel = kernel
        self._support_indices = support_indices
        self._centre: Array | None = None
        self.dtype = np.result_type(select_compute_dtype(vectors), select_compute_dtype(X_template)).type
        if kernel.kind in ("poly", "rbf") and not _MIN_FLOAT32_GAMMA < kernel.gamma < _MAX_FLOAT32_GAMMA:
            self.dtype = np.float64
        vectors = vectors.astype(self.dtype, copy=False)
        self._vectors = vectors
        if callable(kernel.kind) or kernel.kind == "precomputed":
            return
        if kernel.kind == "rbf":
            self._squared_norms = compute_squared_norms(vectors, self.dtype)
            if kernel.gamma * float(self._squared_norms.max()) > _MAX_UNCENTRED_NORM:
                vectors = self._centre_vectors(vectors.astype(np.float64))
        if len(support_indices) * vectors.shape[1] > _MAX_DENSIFIED_SIZE and is_sparse(vectors):
            self._transposed_vectors = sparse.csr_array(vectors.T)
        elif is_sparse(X_template):
            self._transposed_vectors = as_read_only(np.ascontiguousarray(to_dense_array(vectors).T))
        else:
            self._transposed_vectors = to_dense_array(vectors).T

    def _centre_vectors(self, vectors: Matrix) -> Matrix:
        """Return the vectors without their columns' large offsets, and switch to float64 if their norms stay large."""
        gamma = self._kernel.gamma
        # The mean is that of the half of the rows with the smaller norms, so that an outlier cannot distort it.
        inliers = vectors[np.flatnonzero(self._squared_norms <= np.median(self._squared_norms))]
        mean = np.asarray(inliers.mean(axis=0)).ravel()
        centre = np.where(gamma * mean**2 > 1, mean, 0).astype(self.dtype)
        if centre.any():
            self._centre = centre
            vectors = subtract_centre(vectors, centre)
        squared_norms = compute_squared_norms(vectors)
        if gamma * squared_norms.max() > _MAX_FLOAT32_NORM:
            self.dtype = np.float64
        self._squared_norms = squared_norms.astype(self.dtype)
        return vectors.astype(self.dtype, copy=False)

    def compute_block(self, X: Matrix) -> Array:
        """Return the kernel values in a new array with shape (rows of X, support vectors)."""
        kernel = self._kernel
        if kernel.kind == "precomputed":
            return np.ascontiguousarray(to_dense_array(X[:, self._support_indices]), self.dtype)
        X = X.astype(self.dtype, copy=False)
        if callable(kernel.kind):
            values = np.array(to_dense_array(kernel.kind(X, self._vectors)), self.dtype, order="C")
            if values.shape != (X.shape[0], len(self._support_indices)):
                raise InputError(f"kernel(A, B) must return a len(A) × len(B) matrix; got shape {values.shape}.")
            return values
        if self._centre is not None:
            X = subtract_centre(X, self._centre)
        values = self._compute_inner_products(X)
        if kernel.kind == "poly":
            _apply_polynomial(values.reshape(-1), self.dtype(kernel.gamma), self.dtype(kernel.coef0), kernel.degree)
        elif kernel.kind == "rbf":
            # A lower exponent leads to subnormal numbers, on which arithmetic is a hundred times slower.
            min_exponent = self.dtype(0.8 * np.log(np.finfo(self.dtype).tiny))
            row_squared_norms = compute_squared_norms(X, self.dtype)
            _apply_rbf(values, row_squared_norms, self._squared_norms, self.dtype(-kernel.gamma), min_exponent)
            if self.dtype == np.float64:
                np.exp(values, out=values)
        return values

    def _compute_inner_products(self, X: Matrix) -> Array:
        """Return x·z, with shape (rows of X, support vectors)."""
        if not is_sparse(X) or is_sparse(self._transposed_vectors):
            return np.ascontiguousarray(to_dense_array(X @ self._transposed_vectors))
        product_count = X.shape[0] * len(self._support_indices)
        products = np.empty(product_count + SCORE_PADDING)
        _multiply_sparse_by_dense(to_compiled_rows(X), self._transposed_vectors, products)
        return products[:product_count].reshape(X.shape[0], -1)


@jit_cached
def _multiply_sparse_by_dense(X: CsrTuple, dense: Array, out: Array) -> None:
    """Write `X @ dense` into the flat array `out`, in row-major order."""
    indptr = X[2]
    for row in range(len(indptr) - 1):
        compute_multiple_dots(X, row, row, dense, 0, dense.shape[1], out[row * dense.shape[1] :])


@jit_cached
def _apply_polynomial(values: Array, gamma: float, coef0: float, degree: int) -> None:
    """Replace each inner product in `values` with `(gamma * product + coef0) ** degree`."""
    one = values.dtype.type(1)
    for index in range(len(values)):
        base = gamma * values[index] + coef0
        if degree < 8:  # Exponentiation by squaring, unrolled for three bits so that the loop vectorises.
            square = base * base
            power = (base if degree & 1 else one) * (square if degree & 2 else one)
            values[index] = power * (square * square if degree & 4 else one)
        else:
            values[index] = base**degree


@jit_cached
def _apply_rbf(
    values: Array, row_squared_norms: Array, vector_squared_norms: Array, negative_gamma: float, min_exponent: float
) -> None:
    """Replace each inner product in `values` with its RBF value in float32, or that value's logarithm in float64."""
    zero = values.dtype.type(0)
    for row in range(len(values)):
        products = values[row]
        squared_norm = row_squared_norms[row]
        for index in range(len(products)):
            squared_distance = (squared_norm - products[index]) + (vector_squared_norms[index] - products[index])
            exponent = max(min_exponent, negative_gamma * max(zero, squared_distance))
            products[index] = exp_float32(exponent) if values.itemsize == 4 else exponent


def require_finite_sums(sums: Array) -> Array:
    """Return the weighted sums of kernel values, or raise InputError if any is NaN or infinite."""
    if not np.isfinite(sums).all():
        raise InputError("The kernel returns NaN or overflows. Scale the data, or lower gamma or degree.")
    return sums
