"""The dense linear model, which has one output for two classes and otherwise one output for each class."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

import numpy as np
from scipy import sparse

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.matrix import (
    CsrMatrix,
    Matrix,
    as_matrix,
    check_value_range,
    is_sparse,
    raise_invalid_row,
    to_compiled_rows,
)
from rosenblatt.core.data.row_operations import (
    SCORE_PADDING,
    OutputRange,
)
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.data.serialization import NamedArrays, get_finite_array
from rosenblatt.core.models.base import (
    Model,
    SupportsCalibration,
    SupportsDistance,
    SupportsOnnx,
    SupportsScaling,
    scores_to_labels,
)
from rosenblatt.core.models.linear_scoring import score_column_major, score_row_major
from rosenblatt.core.models.onnx_rows import OnnxRows
from rosenblatt.core.runtime.jit import Array, as_read_only
from rosenblatt.core.runtime.simd import SIMD_WIDTH
from rosenblatt.core.runtime.threads import (
    MIN_OPERATIONS_PER_THREAD,
    limit_blas_threads,
    map_parallel,
    map_row_ranges,
    resolve_thread_count,
)
from rosenblatt.errors import InputError

MAX_WEIGHT_COUNT = 2**28
"""The limit on outputs × features: 2 GiB of weights, and another 2 GiB for their average."""
_MIN_BLAS_OUTPUT_COUNT = 16
_COLUMN_MAJOR_SUM_COUNT = 2048
"""The target number of partial sums (rows × outputs) in a batch of column-major input."""
_MIN_COLUMN_MAJOR_BATCH_SIZE = 64
_TILE_SIZE = 2**18
"""The number of scores that fit in the CPU cache."""
_MIN_TILE_ROWS = 256
_MAX_UNTILED_SCORE_COUNT = 4 * _TILE_SIZE
_PREFETCH_VALUE_COUNT = 1024
_MAX_PREFETCH_DISTANCE = 24


def check_weight_count(output_count: int, feature_count: int) -> None:
    """Raise InputError if a dense model of this shape would exceed `MAX_WEIGHT_COUNT`."""
    weight_count = output_count * feature_count
    if weight_count > MAX_WEIGHT_COUNT:
        raise InputError(
            f"The model would have {weight_count:,} weights ({feature_count:,} columns for each of {output_count} "
            f"output(s)); the limit is {MAX_WEIGHT_COUNT:,}. Renumber the columns, or hash them into fewer."
        )


def allocate_weights(output_count: int, feature_count: int, for_sparse_rows: bool) -> Array:
    """Return zero weights, aligned to a cache line, in the layout that the row operations require.

    The shape is (features, outputs) for sparse rows. For dense rows it is (outputs, features), with the features
    padded to a multiple of `SIMD_WIDTH`.
    """
    check_weight_count(output_count, feature_count)
    if for_sparse_rows:
        shape = (feature_count, output_count)
    else:
        vector_count = (feature_count + SIMD_WIDTH - 1) // SIMD_WIDTH
        shape = (output_count, vector_count * SIMD_WIDTH)
    size = shape[0] * shape[1]
    buffer = np.zeros(size + SIMD_WIDTH)
    aligned_offset = -buffer.ctypes.data // buffer.itemsize % SIMD_WIDTH
    return buffer[aligned_offset : aligned_offset + size].reshape(shape)


def get_coef_view(weights: Array, feature_count: int, for_sparse_rows: bool) -> Array:
    """Return a view of an array from `allocate_weights`, with shape (outputs, features)."""
    return weights.T if for_sparse_rows else weights[:, :feature_count]


def class_logits_to_outputs(logits: Array) -> Array:
    """Return the score of each output from the logit of each class. Only the differences between logits matter."""
    if len(logits) == 2:
        return np.diff(logits)
    return logits - logits.mean()


def get_output_range(output_count: int) -> OutputRange:
    """Return the range of all the outputs, or None for one output, for which Numba compiles a specialised loop."""
    return None if output_count == 1 else (0, output_count)


def compute_prefetch_distance(X: Matrix) -> int:
    """Return how many rows ahead to prefetch, so that about 8 KB are in flight."""
    row_count = _PREFETCH_VALUE_COUNT * X.shape[0] // max(1, X.size)
    return max(1, min(_MAX_PREFETCH_DISTANCE, row_count))


class SupportsLinearWeights(SupportsCalibration, SupportsScaling, SupportsDistance, SupportsOnnx):
    """A model whose score is w·x + b in the input space, however it stores w."""

    @abstractmethod
    def to_dense(self, columns: Array | None = None) -> LinearModel:
        """Return w and b as dense arrays, for all the columns or only for `columns`."""

    def get_sparse_weights(self) -> CsrMatrix:
        """Return w as a CSR matrix with shape (features, outputs)."""
        return sparse.csr_array(self.to_dense().coef.T)

    def replace_weights(self, weights: LinearModel) -> SupportsLinearWeights:
        """Return the model that predicts with `weights`."""
        return weights

    def has_finite_weights(self) -> bool:
        return bool(np.isfinite(self.to_dense().coef).all())


class SupportsUpdates(SupportsLinearWeights):
    """A linear model that stores no training rows, so that an update can change its weights directly."""

    @abstractmethod
    def extend(self, output_mixing: Array, columns: Array, feature_count: int) -> Self:
        """Return a model of `feature_count` features with the outputs `output_mixing @ outputs`.

        `columns` are the new indices of the existing features. The other features get weights of zero.
        """

    @abstractmethod
    def add_weights(self, delta: SupportsUpdates, columns: Array) -> Self:
        """Return the model with `delta` added to the weights of `columns` and to the intercepts."""


def require_linear(model: Model) -> SupportsLinearWeights:
    """Return `model`, or raise InputError if it is not linear in the input space."""
    if not isinstance(model, SupportsLinearWeights):
        raise InputError(f"Weights for each column require a linear or additive model; got {model.description}.")
    return model


def require_updatable(model: Model) -> SupportsUpdates:
    """Return `model`, or raise InputError if its weights cannot be updated."""
    if not isinstance(model, SupportsUpdates):
        raise InputError(f"Only a linear or additive model can be updated; got {model.description}. Train it anew.")
    return model


@dataclass
class LinearModel(SupportsUpdates):
    """A model with the scores `X @ coef.T + intercept`."""

    type_name = "planes"
    description = "a linear model"
    accepts_fortran_order = True
    accepts_csr_parts = True
    coef: Array
    """Shape (outputs, features)."""
    intercept: Array
    """Shape (outputs,)."""

    def compute_scores(self, X: Matrix, n_jobs: int | None = None) -> Array:
        """Return w·x + b, with shape (rows, outputs). Despite rounding, signs and rankings match those in training."""
        output_count = len(self.intercept)
        scores = np.empty((X.shape[0], output_count))
        operation_count = X.size * output_count
        if isinstance(X, np.ndarray) and not X.flags.c_contiguous:
            map_row_ranges(partial(self._score_column_major, X, scores), len(scores), operation_count, n_jobs)
            return scores
        weights = np.ascontiguousarray(self.coef.T if is_sparse(X) else self.coef)
        if operation_count < MIN_OPERATIONS_PER_THREAD:
            self._score_row_major(X, weights, scores, 0, len(scores))
        elif output_count >= _MIN_BLAS_OUTPUT_COUNT and isinstance(X, np.ndarray) and X.dtype == np.float64:
            score_range = partial(self._score_row_major, X, weights, scores, use_blas=True)
            with limit_blas_threads():
                map_row_ranges(score_range, len(scores), operation_count, n_jobs)
        else:
            map_row_ranges(partial(self._score_row_major, X, weights, scores), len(scores), operation_count, n_jobs)
        return scores

    def _score_row_major(
        self, X: Matrix, weights: Array, out: Array, start: int, stop: int, use_blas: bool = False
    ) -> None:
        """Write the scores of the rows in [start, stop) into `out`."""
        if use_blas:
            with np.errstate(all="ignore"):
                np.matmul(X[start:stop], weights.T, out=out[start:stop])
        output_count = len(self.intercept)
        prefetch_distance = compute_prefetch_distance(X) if stop > 1 else 0
        # Sparse rows are summed in column order, so they skip the rounding bound, which reads every weight.
        dense_feature_count = 0 if is_sparse(X) else X.shape[1]
        scratch = np.empty(output_count + SCORE_PADDING)
        invalid_row = score_row_major(
            to_compiled_rows(X),
            start,
            stop,
            prefetch_distance,
            weights,
            dense_feature_count,
            self.intercept,
            get_output_range(output_count),
            use_blas,
            scratch,
            out,
        )
        if invalid_row >= 0:
            raise_invalid_row(X, invalid_row)

    def _score_column_major(self, X: Array, out: Array, start: int, stop: int) -> None:
        """Write the scores of the rows in [start, stop) into `out`, for X in Fortran order."""
        output_count = len(self.intercept)
        batch_size = max(_MIN_COLUMN_MAJOR_BATCH_SIZE, _COLUMN_MAJOR_SUM_COUNT // output_count)
        sums = np.empty((output_count, batch_size))
        coef = np.ascontiguousarray(self.coef)
        invalid_row = score_column_major(as_read_only(X.T), start, stop, coef, self.intercept, sums, out)
        if invalid_row >= 0:
            raise_invalid_row(X, invalid_row)

    def predict_labels(self, X: Matrix, n_classes: int, n_jobs: int | None = None) -> Array:
        """Return each row's class index. Large multiclass input is split into tiles whose scores fit in the cache."""
        if n_classes == 2 or X.shape[0] * n_classes <= _MAX_UNTILED_SCORE_COUNT:
            return scores_to_labels(self.compute_scores(X, n_jobs))
        rows_per_tile = max(_MIN_TILE_ROWS, _TILE_SIZE // n_classes)
        labels = np.empty(X.shape[0], np.intp)
        # Convert the weights to the memory order that X needs once, instead of once for each tile.
        memory_order: Literal["C", "F"] = "F" if is_sparse(X) else "C"
        model = LinearModel(np.asarray(self.coef, order=memory_order), self.intercept)

        def predict_tile(start: int) -> None:
            tile = slice(start, start + rows_per_tile)
            labels[tile] = scores_to_labels(model.compute_scores(as_matrix(X[tile], 1), n_jobs=1))

        try:
            with limit_blas_threads():
                map_parallel(predict_tile, range(0, len(labels), rows_per_tile), resolve_thread_count(n_jobs))
        except InputError:
            check_value_range(X)  # This raises with the row's index in X, instead of its index in the tile.
            raise
        return labels

    def equals(self, other: LinearModel) -> bool:
        return np.array_equal(self.coef, other.coef) and np.array_equal(self.intercept, other.intercept)

    def compute_normal_gram(self) -> Array:
        return self.coef @ self.coef.T

    def to_dense(self, columns: Array | None = None) -> LinearModel:
        return self if columns is None else LinearModel(self.coef[:, columns], self.intercept)

    def get_intercept(self) -> Array:
        return self.intercept

    def negate(self) -> LinearModel:
        """Return the model with the opposite scores. Subtracting from 0.0 avoids weights of -0.0."""
        return LinearModel(0.0 - self.coef, 0.0 - self.intercept)

    def calibrate(self, scales: Array, offsets: Array) -> LinearModel:
        return LinearModel(scales[:, None] * self.coef, scales * self.intercept + offsets)

    def absorb_scaling(self, scaling: Scaling) -> LinearModel:
        coef = self.coef / scaling.scales
        return LinearModel(coef, self.intercept - coef @ scaling.centres)

    def to_scaled_space(self, scaling: Scaling) -> LinearModel:
        """Return the model that scores `scaling.transform(x)` as this one scores x."""
        return LinearModel(self.coef * scaling.scales, self.intercept + self.coef @ scaling.centres)

    def absorb_projection(self, projection: Matrix) -> LinearModel:
        """Return the model that scores x as this one scores `projection @ x`."""
        return LinearModel(np.ascontiguousarray(self.coef @ projection), self.intercept)

    def extend(self, output_mixing: Array, columns: Array, feature_count: int) -> LinearModel:
        coef = np.zeros((len(output_mixing), feature_count))
        coef[:, columns] = output_mixing @ self.coef
        return LinearModel(coef, output_mixing @ self.intercept)

    def add_weights(self, delta: SupportsUpdates, columns: Array) -> LinearModel:
        coef = self.coef.copy()
        coef[:, columns] += delta.to_dense().coef
        return LinearModel(coef, self.intercept + delta.get_intercept())

    def add_to_graph(self, rows: OnnxRows) -> str:
        return rows.graph.add("Add", rows.add_dot_products(self.coef), self.intercept)

    def to_arrays(self) -> NamedArrays:
        return {"coef": self.coef, "intercept": self.intercept}

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, config: SolverConfig, output_count: int, feature_count: int) -> Self:
        coef = get_finite_array(arrays, "coef", output_count, feature_count)
        intercept = get_finite_array(arrays, "intercept", output_count)
        return cls(coef, intercept)
