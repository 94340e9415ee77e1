"""The interface of every model, and the optional protocols that some models also implement.

The protocols are abstract base classes, so `isinstance` tells whether a model has a capability.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.imputed_rows import has_category_draws
from rosenblatt.core.data.matrix import Matrix, as_matrix, check_value_range
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.data.serialization import NamedArrays
from rosenblatt.core.models.onnx_rows import OnnxRows
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError

SCORE_BATCH_SIZE = 2**22
"""The maximum number of scores (rows × classes) to hold in memory at once."""
_ZERO = np.zeros(())
"""A 0-d array, because NumPy takes longer to convert a Python scalar than to compare a few scores."""


def scores_to_labels(scores: Array) -> Array:
    """Return each row's class index. A binary score of exactly 0 is positive, as in the classic perceptron."""
    if scores.shape[1] == 1:
        return np.greater_equal(scores.ravel(), _ZERO).view(np.int8)
    return scores.argmax(axis=1)


class Model(ABC):
    """A trained scoring function that can be saved."""

    type_name: ClassVar[str]
    """The model's type name in a model file."""
    description: ClassVar[str]
    """The model's type in an error message, such as "a voted model"."""
    accepts_fortran_order: ClassVar[bool] = False
    """Whether dense input may be column-major, as a data frame is."""
    accepts_csr_parts: ClassVar[bool] = False
    """Whether sparse input may be a `CsrParts`, which is how a small batch of records is encoded."""

    @abstractmethod
    def compute_scores(self, X: Matrix, n_jobs: int | None = None) -> Array:
        """Return the scores, with shape (rows, outputs)."""

    @abstractmethod
    def to_arrays(self) -> NamedArrays:
        """Return the arrays of a model file, by stored key."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: NamedArrays, config: SolverConfig, output_count: int, feature_count: int) -> Model:
        """Return the model that `to_arrays` stored. It must validate every index, because compiled loops do not."""

    def predict_labels(self, X: Matrix, n_classes: int, n_jobs: int | None = None) -> Array:
        """Return each row's predicted class index. Multiclass rows are scored in batches, to bound the memory."""
        batch_size = max(1, SCORE_BATCH_SIZE // n_classes)
        if n_classes == 2 or X.shape[0] <= batch_size or has_category_draws(X):
            return scores_to_labels(self.compute_scores(X, n_jobs))
        check_value_range(X)  # An error raised for a batch would report a row index relative to that batch.
        batches = (as_matrix(X[start : start + batch_size]) for start in range(0, X.shape[0], batch_size))
        return np.concatenate([scores_to_labels(self.compute_scores(batch, n_jobs)) for batch in batches])


class SupportsCalibration(Model):
    """A model with an intercept, which can absorb an affine map of its scores."""

    @abstractmethod
    def get_intercept(self) -> Array:
        """Return the intercept of each output."""

    @abstractmethod
    def calibrate(self, scales: Array, offsets: Array) -> Self:
        """Return the model whose scores are `scales * scores + offsets`."""


class SupportsScaling(Model):
    """A model that can absorb a standardisation of its input."""

    @abstractmethod
    def absorb_scaling(self, scaling: Scaling) -> Self:
        """Return the model that scores x as this one scores `scaling.transform(x)`."""


class SupportsDistance(Model):
    """A model whose boundaries are hyperplanes, in the input space or in a kernel's feature space."""

    @abstractmethod
    def compute_normal_gram(self) -> Array:
        """Return the inner products of the hyperplanes' normal vectors, with shape (outputs, outputs)."""


class SupportsOnnx(Model):
    """A model that can be exported to ONNX."""

    @abstractmethod
    def add_to_graph(self, rows: OnnxRows) -> str:
        """Add the ONNX nodes that score `rows`, and return the name of their output."""


def compute_normal_gram(model: Model) -> Array:
    """Return the inner products of the model's normal vectors, or raise InputError if it has none."""
    if not isinstance(model, SupportsDistance):
        raise InputError(f"Distances and geometric margins require a model with a hyperplane; got {model.description}.")
    return model.compute_normal_gram()


def calibrate_model(model: Model, scales: Array, offsets: Array) -> Model:
    """Return the model whose scores are `scales * scores + offsets`, or raise InputError if it has no intercept."""
    if not isinstance(model, SupportsCalibration):
        raise InputError(f"Calibration requires a model with an intercept; got {model.description}.")
    return model.calibrate(scales, offsets)


def absorb_scaling(model: Model, scaling: Scaling) -> Model:
    """Return the model that scores x as `model` scores `scaling.transform(x)`, or raise InputError if there is none."""
    if not isinstance(model, SupportsScaling):
        raise InputError(f"Standardisation requires a linear or kernel model; got {model.description}.")
    return model.absorb_scaling(scaling)
