"""The dual model, f(x) = Σ αⱼyⱼK(xⱼ, x) + b, and the tiled kernel sums that training and prediction share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from rosenblatt.core.config import DualConfig, SolverConfig, check_device
from rosenblatt.core.data.imputed_rows import has_category_draws
from rosenblatt.core.data.matrix import Matrix, check_value_range, is_sparse, to_dense_array
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.data.serialization import (
    NamedArrays,
    add_key_prefix,
    extract_by_prefix,
    get_checked_array,
    pack_matrix,
    unpack_matrix,
)
from rosenblatt.core.models.base import Model, SupportsCalibration, SupportsDistance, SupportsOnnx, SupportsScaling
from rosenblatt.core.models.kernel_functions import (
    SUPPORT_VECTOR_BATCH_SIZE,
    Kernel,
    KernelEvaluator,
    require_finite_sums,
)
from rosenblatt.core.models.kernel_onnx import add_kernel_values
from rosenblatt.core.models.linear import LinearModel, SupportsLinearWeights, require_linear
from rosenblatt.core.models.onnx_rows import OnnxRows
from rosenblatt.core.models.voted import VotedModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import limit_blas_threads, map_parallel, resolve_thread_count
from rosenblatt.errors import InputError
from rosenblatt.optional_dependencies import require_extra

if TYPE_CHECKING:
    from rosenblatt.core.models import torch_backend

_TILE_SIZE = 2**18
"""The target number of kernel values in a tile, which is a range of rows whose values fit in the CPU cache."""
_MIN_TILE_ROWS = 32
_MAX_TILE_ROWS = 2048
_MAX_LIVE_EVALUATORS = 16
"""Each `KernelEvaluator` copies its support vectors, so creating all of them at once would copy a large model."""
_MAX_ONNX_VALUE_COUNT = 2**27


def run_over_tiles(
    process_tile: Callable[[slice], None], row_count: int, vector_count: int, kernel: Kernel, n_jobs: int | None
) -> None:
    """Call `process_tile` on row ranges whose kernel values fit in the cache. The ranges do not depend on `n_jobs`."""
    rows_per_tile = min(_MAX_TILE_ROWS, max(_MIN_TILE_ROWS, _TILE_SIZE // max(1, vector_count)))
    tiles = [slice(start, min(start + rows_per_tile, row_count)) for start in range(0, row_count, rows_per_tile)]
    if len(tiles) <= 1 or callable(kernel.kind):  # A user's kernel function may not be thread-safe.
        map_parallel(process_tile, tiles, 1)
    else:
        with limit_blas_threads():
            map_parallel(process_tile, tiles, resolve_thread_count(n_jobs))


def sum_kernel_values(kernel_values: Array, coef: Array) -> Array:
    """Return `kernel_values @ coef.T`, with shape (rows, outputs)."""
    with np.errstate(all="ignore"):
        return require_finite_sums(kernel_values @ coef.T.astype(kernel_values.dtype, copy=False))


class TorchBackend(Protocol):
    """The public members of the `torch_backend` module, which documents them."""

    @property
    def DeviceScoreCache(self) -> type[torch_backend.DeviceScoreCache]: ...  # noqa: N802

    def find_device(self, name: str) -> object: ...

    def compute_kernel_sums(self, kernel: Kernel, vectors: Matrix, coef: Array, X: Matrix, device: str) -> Array: ...


def import_torch_backend() -> TorchBackend:
    """Return the `torch_backend` module. It is imported on demand, because importing PyTorch takes seconds."""
    require_extra("gpu", "torch")
    from rosenblatt.core.models import torch_backend

    return torch_backend


@dataclass
class DualModel(Model):
    """The support vectors and coefficients that every model of the dual form has."""

    type_name = "expansion"
    kernel: Kernel
    training_row_count: int
    support_indices: Array
    """The support vectors' row indices in the training data."""
    support_vectors: Matrix
    dual_weights: LinearModel
    """The coefficients αⱼyⱼ, with shape (outputs, support vectors), and the intercepts b."""
    prediction_model: Model
    """Scores x for a linear kernel. Otherwise it scores the kernel values, and is `dual_weights` or a `VotedModel`."""
    scaling: Scaling | None = None
    """Applied to each row before the kernel. `support_vectors` are already scaled."""
    device: str = "cpu"

    @property
    def intercept(self) -> Array:
        """The intercepts. For a voted model, they are those of the last weights."""
        return self.dual_weights.intercept

    def negate(self) -> Self:
        """Return the model with the same boundary and the opposite scores. It must not be a voted model."""
        return replace(
            self,
            dual_weights=self.dual_weights.negate(),
            prediction_model=require_linear(self.prediction_model).to_dense().negate(),
        )

    def to_device(self, device: str) -> Self:
        """Return the model that computes its kernel values on `device`."""
        check_device(device, self.kernel.kind, isinstance(self.prediction_model, VotedModel))
        return self if device == self.device else replace(self, device=device)

    def compute_alpha(self) -> Array:
        """Return α, with shape (outputs, training rows), or (training rows,) for a single output."""
        alpha = np.zeros((len(self.dual_weights.coef), self.training_row_count))
        alpha[:, self.support_indices] = np.abs(self.dual_weights.coef)
        return alpha[0] if len(alpha) == 1 else alpha

    def compute_scores(self, X: Matrix, n_jobs: int | None = None) -> Array:
        if self.kernel.kind == "linear":
            return self.prediction_model.compute_scores(X, n_jobs)
        if has_category_draws(X):
            return X.compute_mean_scores(partial(self.compute_scores, n_jobs=n_jobs))
        check_value_range(X)
        if self.scaling:
            X = self.scaling.transform(X, n_jobs)
        return self._score_kernel_values(X, n_jobs)

    def _score_kernel_values(self, X: Matrix, n_jobs: int | None) -> Array:
        """Return the scores of validated and scaled rows under a nonlinear kernel."""
        scores = np.tile(self.dual_weights.intercept, (X.shape[0], 1))
        if self.device != "cpu" and len(self.support_indices):
            backend = import_torch_backend()
            coef = self.dual_weights.coef
            return scores + backend.compute_kernel_sums(self.kernel, self.support_vectors, coef, X, self.device)
        batches = self._split_support_vectors()
        for start in range(0, len(batches), _MAX_LIVE_EVALUATORS):
            self._accumulate_scores(scores, X, batches[start : start + _MAX_LIVE_EVALUATORS], n_jobs)
        return scores

    def _accumulate_scores(self, scores: Array, X: Matrix, batches: list[slice], n_jobs: int | None) -> None:
        """Add the weighted kernel values of the support vectors in `batches` to `scores`."""
        evaluators = [self._build_evaluator(batch, X) for batch in batches]
        batch_coefs = [self.dual_weights.coef[:, batch] for batch in batches]

        def accumulate_tile(tile: slice) -> None:
            X_tile = X[tile]
            for evaluator, coef in zip(evaluators, batch_coefs, strict=True):
                scores[tile] += sum_kernel_values(evaluator.compute_block(X_tile), coef)

        run_over_tiles(accumulate_tile, len(scores), batch_coefs[0].shape[1], self.kernel, n_jobs)

    def _split_support_vectors(self) -> list[slice]:
        starts = range(0, len(self.support_indices), SUPPORT_VECTOR_BATCH_SIZE)
        return [slice(start, start + SUPPORT_VECTOR_BATCH_SIZE) for start in starts]

    def _build_evaluator(self, batch: slice, X: Matrix) -> KernelEvaluator:
        return KernelEvaluator(self.kernel, self.support_vectors[batch], self.support_indices[batch], X)

    def to_arrays(self) -> NamedArrays:
        dual_arrays = self.dual_weights.to_arrays() | {
            "gamma": np.array([self.kernel.gamma]),
            "n_rows": np.array([self.training_row_count], np.int64),
            "support": self.support_indices,
        }
        arrays = add_key_prefix("dual", dual_arrays) | pack_matrix("vectors", self.support_vectors)
        if self.scaling:
            arrays |= add_key_prefix("scaling", self.scaling.to_arrays())
        if self.kernel.kind == "linear" or isinstance(self.prediction_model, VotedModel):
            arrays |= self.prediction_model.to_arrays()
        return arrays

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, config: SolverConfig, output_count: int, feature_count: int) -> DualModel:
        support_indices = get_checked_array(arrays, "dual.support", np.int64, None)
        training_row_count = get_checked_array(arrays, "dual.n_rows", np.int64, 1).item()
        kernel = _load_kernel(arrays, config)
        scaling = Scaling.from_arrays(extract_by_prefix("scaling", arrays), feature_count)
        if scaling and scaling.projection_axes is not None:
            if kernel.kind != "rbf":
                raise InputError(f"principal axes require an RBF kernel; got {kernel.kind!r}")
            feature_count = scaling.projection_axes.shape[1]

        if kernel.kind == "precomputed":  # See `build_dual_model` for what replaces the support vectors.
            support_vectors = unpack_matrix(arrays, "vectors", output_count)
            _check_support_indices(support_indices, support_vectors, feature_count)
        else:
            support_vectors = unpack_matrix(arrays, "vectors", feature_count)
            _check_support_indices(support_indices, support_vectors, training_row_count)

        support_count = len(support_indices)
        dual_weights = LinearModel.from_arrays(extract_by_prefix("dual", arrays), config, output_count, support_count)
        prediction_model: Model = dual_weights
        if config.predictor == "vote":
            input_count = feature_count if kernel.kind == "linear" else support_count
            prediction_model = VotedModel.from_arrays(arrays, config, output_count, input_count)
        elif kernel.kind == "linear":
            prediction_model = LinearModel.from_arrays(arrays, config, output_count, feature_count)
        model_class = _select_model_class(kernel, prediction_model)
        return model_class(
            kernel, training_row_count, support_indices, support_vectors, dual_weights, prediction_model, scaling
        )


def _load_kernel(arrays: NamedArrays, config: SolverConfig) -> Kernel:
    """Return the kernel of a model file. Its resolved gamma is in `arrays`, and its other parameters in `config`."""
    if not isinstance(config, DualConfig):
        raise InputError("its configuration has no kernel")
    gamma = get_checked_array(arrays, "dual.gamma", float, 1).item()
    if not 0 < gamma < np.inf:
        raise InputError(f"gamma must be positive and finite; got {gamma}")
    return Kernel(config.kernel, gamma, config.degree, config.coef0)


def _check_support_indices(support_indices: Array, support_vectors: Matrix, row_count: int) -> None:
    """Raise InputError unless there is one index for each support vector, and each is in [0, row_count)."""
    is_in_range = (support_indices >= 0) & (support_indices < row_count)
    if support_vectors.shape[0] != len(support_indices) or not is_in_range.all():
        raise InputError("the support indices do not match the support vectors")


class KernelModel(DualModel, SupportsCalibration, SupportsScaling, SupportsDistance, SupportsOnnx):
    """The dual model of a nonlinear kernel."""

    description = "a kernel model"

    def get_intercept(self) -> Array:
        return self.dual_weights.intercept

    def calibrate(self, scales: Array, offsets: Array) -> Self:
        dual_weights = self.dual_weights.calibrate(scales, offsets)
        return replace(self, dual_weights=dual_weights, prediction_model=dual_weights)

    def absorb_scaling(self, scaling: Scaling) -> Self:
        return replace(self, scaling=scaling)

    def compute_normal_gram(self) -> Array:
        if self.kernel.kind == "precomputed":
            return self.support_vectors.T @ self.dual_weights.coef.T
        support_scores = replace(self, scaling=None).compute_scores(self.support_vectors)
        return self.dual_weights.coef @ (support_scores - self.dual_weights.intercept)

    def add_to_graph(self, rows: OnnxRows) -> str:
        if self.kernel.kind not in ("poly", "rbf"):
            raise InputError("A model with a precomputed or callable kernel cannot be exported.")
        value_count = np.prod(self.support_vectors.shape)
        if value_count > _MAX_ONNX_VALUE_COUNT:
            raise InputError(
                f"The support vectors have {value_count:,} values; the limit for ONNX is {_MAX_ONNX_VALUE_COUNT:,}."
            )
        support_vectors = to_dense_array(self.support_vectors).astype(float)
        kernel_values = add_kernel_values(self.kernel, rows.apply_scaling(self.scaling), support_vectors)
        return self.dual_weights.add_to_graph(OnnxRows.from_tensor(rows.graph, kernel_values, len(support_vectors)))


class LinearDualModel(DualModel, SupportsLinearWeights):
    """The dual model of the linear kernel, which predicts with the equivalent primal weights."""

    description = "a model of the dual form"
    prediction_model: LinearModel

    @property
    def coef(self) -> Array:
        return self.prediction_model.coef

    @property
    def intercept(self) -> Array:
        return self.prediction_model.intercept

    def get_intercept(self) -> Array:
        return self.prediction_model.intercept

    def to_dense(self, columns: Array | None = None) -> LinearModel:
        return self.prediction_model.to_dense(columns)

    def replace_weights(self, weights: LinearModel) -> Self:
        return replace(self, prediction_model=weights)

    def calibrate(self, scales: Array, offsets: Array) -> Self:
        return replace(
            self,
            dual_weights=self.dual_weights.calibrate(scales, offsets),
            prediction_model=self.prediction_model.calibrate(scales, offsets),
        )

    def absorb_scaling(self, scaling: Scaling) -> Self:
        return replace(self, prediction_model=self.prediction_model.absorb_scaling(scaling), scaling=scaling)

    def compute_normal_gram(self) -> Array:
        return self.prediction_model.compute_normal_gram()

    def add_to_graph(self, rows: OnnxRows) -> str:
        return self.prediction_model.add_to_graph(rows)


class VotedDualModel(DualModel):
    """The dual model in which every intermediate set of coefficients votes."""

    description = "a voted model"

    def _score_kernel_values(self, X: Matrix, n_jobs: int | None) -> Array:
        scores = np.empty((X.shape[0], len(self.dual_weights.intercept)))
        evaluators = [self._build_evaluator(batch, X) for batch in self._split_support_vectors()]

        def score_tile(tile: slice) -> None:
            kernel_values = np.hstack([evaluator.compute_block(X[tile]) for evaluator in evaluators])
            scores[tile] = self.prediction_model.compute_scores(kernel_values, n_jobs=1)

        # Dividing the vector count by 8 gives tiles of up to 8 times as many rows.
        run_over_tiles(score_tile, len(scores), len(self.support_indices) // 8, self.kernel, n_jobs)
        return scores


def _select_model_class(kernel: Kernel, prediction_model: Model) -> type[DualModel]:
    if isinstance(prediction_model, VotedModel):
        return VotedDualModel
    return LinearDualModel if kernel.kind == "linear" else KernelModel


def move_to_device(model: Model, device: str) -> Model:
    """Return the model that computes its kernel values on `device`. Any other model requires the CPU."""
    if isinstance(model, DualModel):
        return model.to_device(device)
    check_device(device, "linear", isinstance(model, VotedModel))
    return model


def get_alpha(model: Model) -> Array | None:
    """Return each training row's α, or None if the model is not of the dual form."""
    return model.compute_alpha() if isinstance(model, DualModel) else None


def build_dual_model(
    kernel: Kernel, X: Matrix, support_indices: Array, dual_weights: LinearModel, prediction_model: Model | None = None
) -> DualModel:
    """Return the dual model whose support vectors are the training rows `X[support_indices]`.

    A precomputed kernel has no support vectors. It stores the support rows' scores without the intercept instead,
    with shape (support vectors, outputs), for `compute_normal_gram`.
    """
    support_vectors = kernel.select_support_vectors(X, support_indices)
    if kernel.kind == "precomputed":
        full_coef = np.zeros((len(dual_weights.coef), X.shape[0]))
        full_coef[:, support_indices] = dual_weights.coef
        support_vectors = (X @ full_coef.T)[support_indices]
    elif not is_sparse(support_vectors) and support_vectors.dtype.kind != "f":
        support_vectors = support_vectors.astype(np.float64)
    prediction_model = prediction_model or dual_weights
    model_class = _select_model_class(kernel, prediction_model)
    return model_class(kernel, X.shape[0], support_indices, support_vectors, dual_weights, prediction_model)
