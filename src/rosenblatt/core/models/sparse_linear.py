"""A linear model with many outputs and mostly zero weights, as for text. Each feature stores only its nonzeros."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.matrix import (
    CsrMatrix,
    Matrix,
    is_sparse,
    raise_invalid_row,
    scatter_values,
    to_compiled_rows,
)
from rosenblatt.core.data.row_operations import CsrTuple, get_entry_column, get_entry_range
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.data.serialization import (
    NamedArrays,
    downcast_integers,
    get_checked_array,
    get_finite_array,
    round_to_float16,
)
from rosenblatt.core.models.base import Model
from rosenblatt.core.models.linear import LinearModel, SupportsUpdates, check_weight_count
from rosenblatt.core.models.onnx_rows import OnnxRows
from rosenblatt.core.runtime.jit import Array, as_read_only, jit_cached, jit_inline
from rosenblatt.core.runtime.simd import prefetch
from rosenblatt.core.runtime.threads import map_row_ranges
from rosenblatt.errors import InputError

_OPERATIONS_PER_ENTRY = 20
"""The estimated cost of scoring one stored entry of X, which determines the thread count."""


@dataclass
class SparseLinearModel(SupportsUpdates):
    """A model with the scores `X @ weights + intercept`."""

    type_name = "sparse planes"
    description = "a sparse linear model"
    accepts_csr_parts = True
    weights: CsrMatrix
    """Shape (features, outputs). A feature that has a weight for every output has sorted indices."""
    intercept: Array

    def __post_init__(self) -> None:
        weights = self.weights
        if not weights.has_sorted_indices and (np.diff(weights.indptr) == weights.shape[1]).any():
            weights.sort_indices()

    @classmethod
    def from_dense(
        cls, model: LinearModel, columns: Array, feature_count: int, dtype: DTypeLike = float
    ) -> SparseLinearModel:
        """Return a model of `feature_count` features, in which the ascending `columns` have the weights of `model`."""
        weights = sparse.csr_array(model.coef.T, dtype=dtype)
        return cls(_scatter_rows(weights, columns, feature_count), model.intercept)

    @functools.cached_property
    def feature_ranges(self) -> Array:
        """Each feature's offset into `weights.data` and its number of weights, with shape (features, 2)."""
        return np.column_stack([self.weights.indptr[:-1], np.diff(self.weights.indptr)])

    def compute_scores(self, X: Matrix, n_jobs: int | None = None) -> Array:
        if not is_sparse(X):
            X = sparse.csr_array(X)
        compiled_rows = to_compiled_rows(X)
        scores = np.empty((X.shape[0], len(self.intercept)))
        feature_ranges = as_read_only(self.feature_ranges)
        output_indices = as_read_only(self.weights.indices)
        weights = as_read_only(self.weights.data)
        intercept = as_read_only(self.intercept)

        def score_range(start: int, stop: int) -> None:
            invalid_row = _score_rows(
                compiled_rows, start, stop, feature_ranges, output_indices, weights, intercept, scores
            )
            if invalid_row >= 0:
                raise_invalid_row(X, invalid_row)

        map_row_ranges(score_range, len(scores), X.size * _OPERATIONS_PER_ENTRY, n_jobs)
        return scores

    def compute_normal_gram(self) -> Array:
        return (self.weights.T.astype(float) @ self.weights).toarray()

    def has_finite_weights(self) -> bool:
        return bool(np.isfinite(self.weights.data).all())

    def to_dense(self, columns: Array | None = None) -> LinearModel:
        weights = self.weights if columns is None else self.weights[columns]
        feature_count, output_count = weights.shape
        check_weight_count(output_count, feature_count)
        return LinearModel(weights.astype(float).toarray().T, self.intercept)

    def get_sparse_weights(self) -> CsrMatrix:
        return self.weights

    def get_intercept(self) -> Array:
        return self.intercept

    def _replace_values(self, values: Array, intercept: Array) -> SparseLinearModel:
        """Return a model with the same sparsity pattern and dtype, and with `values` as its stored weights."""
        data = values.astype(self.weights.dtype, copy=False)
        weights = sparse.csr_array((data, self.weights.indices, self.weights.indptr), self.weights.shape)
        return SparseLinearModel(weights, intercept)

    def calibrate(self, scales: Array, offsets: Array) -> SparseLinearModel:
        values = self.weights.data * scales.astype(self.weights.dtype)[self.weights.indices]
        return self._replace_values(values, scales * self.intercept + offsets)

    @property
    def is_rounded(self) -> bool:
        """Whether the weights have float16 precision."""
        return np.array_equal(round_to_float16(self.weights.data), self.weights.data)

    def round_weights(self) -> SparseLinearModel:
        """Return the model with its weights rounded to float16 precision."""
        return self._replace_values(round_to_float16(self.weights.data), self.intercept)

    def absorb_scaling(self, scaling: Scaling) -> SparseLinearModel:
        entry_scales = scaling.scales.repeat(np.diff(self.weights.indptr))
        model = self._replace_values(self.weights.data / entry_scales, self.intercept)
        return replace(model, intercept=self.intercept - scaling.centres @ model.weights)

    def extend(self, output_mixing: Array, columns: Array, feature_count: int) -> SparseLinearModel:
        weights = self.weights @ sparse.csr_array(output_mixing.T, dtype=self.weights.dtype)
        return SparseLinearModel(_scatter_rows(weights, columns, feature_count), output_mixing @ self.intercept)

    def add_weights(self, delta: SupportsUpdates, columns: Array) -> SparseLinearModel:
        if isinstance(delta, SparseLinearModel):
            delta_weights = delta.weights.astype(self.weights.dtype)
        else:
            delta_weights = sparse.csr_array(delta.to_dense().coef.T, dtype=self.weights.dtype)
        weights = self.weights + _scatter_rows(delta_weights, columns, self.weights.shape[0])
        return SparseLinearModel(weights, self.intercept + delta.get_intercept())

    def add_to_graph(self, rows: OnnxRows) -> str:
        return self.to_dense().add_to_graph(rows)

    def to_arrays(self) -> NamedArrays:
        return {
            "lengths": downcast_integers(np.diff(self.weights.indptr)),
            "planes": downcast_integers(self.weights.indices),
            "weights": self.weights.data,
            "intercept": self.intercept,
        }

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, config: SolverConfig, output_count: int, feature_count: int) -> Self:
        weight_counts = get_checked_array(arrays, "lengths", arrays["lengths"].dtype, feature_count)
        values = arrays["weights"]
        output_indices = get_checked_array(arrays, "planes", arrays["planes"].dtype, int(weight_counts.sum()))
        is_valid = (
            weight_counts.dtype.kind == "u"
            and output_indices.dtype.kind == "u"
            and values.dtype.type in (np.float32, np.float64)
            and values.shape == output_indices.shape
            and np.isfinite(values).all()
            and output_indices.max(initial=0) < output_count
            and weight_counts.max() <= output_count
        )
        if not is_valid:
            raise InputError("its weights are malformed")
        indptr = np.append(0, np.cumsum(weight_counts, dtype=np.int64)).astype(np.int32)
        weights = sparse.csr_array((values, output_indices.astype(np.int32), indptr), (feature_count, output_count))
        return cls(weights, get_finite_array(arrays, "intercept", output_count))


def round_sparse_weights(model: Model) -> Model:
    """Return a sparse model with float16 precision, which halves its file size, and any other model unchanged."""
    return model.round_weights() if isinstance(model, SparseLinearModel) else model


def _scatter_rows(matrix: CsrMatrix, row_indices: Array, row_count: int) -> CsrMatrix:
    """Return a matrix of `row_count` rows, which are empty except for those of `matrix` at ascending `row_indices`."""
    row_lengths = scatter_values(np.diff(matrix.indptr), row_indices, row_count)
    indptr = np.append(0, np.cumsum(row_lengths)).astype(matrix.indices.dtype)
    return sparse.csr_array((matrix.data, matrix.indices, indptr), (row_count, matrix.shape[1]))


@jit_cached
def _score_rows(
    X: CsrTuple,
    start: int,
    stop: int,
    feature_ranges: Array,
    output_indices: Array,
    weights: Array,
    intercept: Array,
    out: Array,
) -> int:
    """Write the scores of the rows in [start, stop) into `out`. Return the first row with a non-finite norm, or -1."""
    for row in range(start, stop):
        scores = out[row]
        for output in range(len(scores)):
            scores[output] = intercept[output]
        if not accumulate_sparse_scores(X, row, feature_ranges, output_indices, weights, scores) < np.inf:
            return row
    return -1


@jit_inline
def accumulate_sparse_scores(
    X: CsrTuple, row: int, feature_ranges: Array, output_indices: Array, weights: Array, scores: Array
) -> float:
    """Add w·x to each output's score, and return ‖x‖².

    `feature_ranges[column]` holds the offset and the length of that feature's part of `weights` and `output_indices`.
    """
    start, stop = get_entry_range(X, row)
    squared_norm = 0.0
    for entry in range(start, stop):
        prefetch(weights, feature_ranges[get_entry_column(X, entry), 0])
    for entry in range(start, stop):
        column = get_entry_column(X, entry)
        value = scores.dtype.type(X[0][np.uintp(entry)])
        offset = np.uintp(feature_ranges[column, 0])
        weight_count = np.uintp(feature_ranges[column, 1])
        squared_norm += value * value
        if weight_count == np.uintp(len(scores)):
            for output in range(weight_count):
                scores[output] += value * weights[offset + output]
        else:
            for index in range(offset, offset + weight_count):
                scores[np.uintp(output_indices[index])] += value * weights[index]
    return squared_norm
