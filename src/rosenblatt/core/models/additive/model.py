"""The additive model, which is a linear model of the features of an `AdditiveBasis`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix, is_sparse
from rosenblatt.core.data.serialization import NamedArrays, add_key_prefix, extract_by_prefix, get_finite_array
from rosenblatt.core.models.additive.basis import AdditiveBasis
from rosenblatt.core.models.additive.curvature import TermCurvature
from rosenblatt.core.models.additive.decomposition import decompose_into_terms
from rosenblatt.core.models.additive.points import PointSpace
from rosenblatt.core.models.additive.storage import deserialise_basis, serialise_basis
from rosenblatt.core.models.additive.terms import SupportsTerms, Term
from rosenblatt.core.models.base import SupportsCalibration, SupportsOnnx
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.models.onnx_rows import OnnxRows
from rosenblatt.core.models.sparse_linear import SparseLinearModel
from rosenblatt.core.runtime.jit import Array


@dataclass
class AdditiveModel(SupportsTerms, SupportsCalibration, SupportsOnnx):
    """A model that applies `weights` to `basis.transform(X)`."""

    type_name = "additive"
    description = "an additive model"
    accepts_csr_parts = True
    basis: AdditiveBasis
    weights: LinearModel
    importance_scales: Array | None = None
    """Each term's `importance_scale`, or None before `measure_importances`."""
    curvature: TermCurvature | None = None
    """None if no term has points, if an update has added a class, and for a model from a file that has none."""

    def compute_scores(self, X: Matrix, n_jobs: int | None = None) -> Array:
        return self.weights.compute_scores(self.basis.transform(X), n_jobs)

    def get_intercept(self) -> Array:
        return self.weights.intercept

    def calibrate(self, scales: Array, offsets: Array) -> AdditiveModel:
        return replace(self, weights=self.weights.calibrate(scales, offsets))

    def compute_terms(self, means: Array | None = None) -> tuple[Array, list[Term]]:
        if means is None:
            means = np.zeros(self.basis.feature_count)
        intercept, terms = decompose_into_terms(self.basis, self.weights, means)
        if self.importance_scales is not None:
            for term, scale in zip(terms, self.importance_scales.tolist(), strict=True):
                term.importance_scale = scale
        return intercept, terms

    def measure_importances(self, sample: Dataset, means: Array) -> AdditiveModel:
        """Return the model with `importance_scales` measured on a sample of the training rows."""
        # Each term reads one or two columns, which is slow in row-major storage.
        X = sample.X.tocsc() if is_sparse(sample.X) else np.asfortranarray(sample.X)
        row_weights = sample.get_row_weights()
        _, terms = self.compute_terms(means)
        scales = [term.measure_importance_scale(X, row_weights) for term in terms]
        return replace(self, importance_scales=np.array(scales, float))

    def extract_linear_model(self) -> SparseLinearModel:
        basis = self.basis
        # The passthrough columns that belong to no categorical input, such as n-gram counts, have no term.
        indices = np.flatnonzero(basis.passthrough_columns >= basis.layout.input_offsets[-1])
        model = LinearModel(self.weights.coef[:, basis.passthrough_offset + indices], 0 * self.weights.intercept)
        return SparseLinearModel.from_dense(model, basis.passthrough_columns[indices], basis.layout.feature_count)

    def add_to_graph(self, rows: OnnxRows) -> str:
        intercept, terms = self.compute_terms()
        linear_model = self.extract_linear_model()
        summands = [term.add_to_graph(rows) for term in terms]
        has_linear_weights = linear_model.compute_normal_gram().any()
        if has_linear_weights or not summands:
            summands.append(linear_model.add_to_graph(rows))
        return rows.graph.add("Add", rows.graph.add("Sum", *summands), intercept)

    def to_arrays(self) -> NamedArrays:
        arrays = self.weights.to_arrays() | add_key_prefix("basis", serialise_basis(self.basis))
        if self.importance_scales is not None:
            arrays["importance_scales"] = self.importance_scales
        if self.curvature:
            arrays |= add_key_prefix("curvature", self.curvature.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, config: SolverConfig, output_count: int, feature_count: int) -> Self:
        basis = deserialise_basis(extract_by_prefix("basis", arrays), feature_count)
        model = cls(basis, LinearModel.from_arrays(arrays, config, output_count, basis.feature_count))
        if curvature_arrays := extract_by_prefix("curvature", arrays):
            score_count = output_count * PointSpace(basis, output_count).point_count
            model.curvature = TermCurvature.from_arrays(curvature_arrays, score_count)
        if "importance_scales" in arrays:
            term_count = basis.layout.input_count + len(basis.interactions)
            model.importance_scales = get_finite_array(arrays, "importance_scales", term_count)
        return model
