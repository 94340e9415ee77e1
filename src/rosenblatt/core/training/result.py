"""The result of a training run, which owns the model and records how it was trained."""

import copy
import threading
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.data.serialization import NamedArrays, add_key_prefix, pack_records
from rosenblatt.core.models.additive.terms import SupportsTerms
from rosenblatt.core.models.base import Model, SupportsCalibration, absorb_scaling
from rosenblatt.core.models.linear import LinearModel, SupportsLinearWeights, require_linear, require_updatable
from rosenblatt.core.models.probabilities import apply_decision_threshold, compute_probabilities
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.primal.state import PrimalState
from rosenblatt.stored_keys import HISTORY_KEYS

HISTORY_DTYPE = np.dtype([("mistakes", np.int64), ("loss", np.float64)])


@dataclass
class SearchResult:
    """The hyperparameters that cross-validation selected, and the metrics that it measured."""

    parameters: dict[str, Any]
    """The fields of the user's `SearchParameters`."""
    margin: float
    """As a multiple of the mean ‖x‖². For the logistic update, it is the temperature."""
    gamma: float | None
    candidates: dict[str, list[Any]]
    """The margin, gamma, log loss and score of each evaluated candidate."""
    metrics: dict[str, Any]
    """The selected model's metrics on validation rows."""
    is_standardised: bool

    def replace_threshold(self, threshold: float | None) -> SearchResult:
        """Return a copy with another value of the `threshold` parameter."""
        return replace(self, parameters=self.parameters | {"threshold": threshold})


@dataclass
class TrainingResult:
    """A trained model, with its configuration, classes and history."""

    config: SolverConfig
    classes: Array
    n_features: int
    _model: Model | None
    """None only in a `PrimalResult`, which builds the model on demand."""
    history: Array = field(default_factory=lambda: np.empty(0, HISTORY_DTYPE))
    """One record per epoch."""
    n_updates: int = 0
    stop_reason: str = "partial_fit"
    scaling: Scaling | None = None
    """The scaling that training applied to the features. The model takes unscaled features."""
    positive_index: int = 1
    """The class, of two, that thresholds, feature contributions and the command line's scores refer to.

    The model's own score is always positive for class 1.
    """
    search: SearchResult | None = field(default=None, init=False, repr=False, compare=False)
    """How cross-validation selected the model. Only subclasses have one."""

    # These two have no annotation, so they are not dataclass fields.
    has_probabilities = False
    is_model_exposed = False
    """Whether user code may hold references to the model's arrays, and so may have modified them."""
    task: ClassVar[str] = "classes"
    """What the model predicts for each row."""

    @property
    def model(self) -> Model:
        assert self._model is not None
        return self._model

    @property
    def linear_model(self) -> SupportsLinearWeights:
        """The model, which must be linear in the input space."""
        return require_linear(self.model)

    @property
    def state(self) -> PrimalState | None:
        """The solver state from which training can resume exactly, or None if there is only the model."""
        return None

    @property
    def has_converged(self) -> bool:
        return self.stop_reason == "converged"

    @property
    def is_standardised(self) -> bool:
        return self.scaling is not None

    @property
    def feature_means(self) -> Array | None:
        return self.scaling.centres if self.scaling else None

    @property
    def threshold(self) -> float | None:
        """The lowest probability at which the positive class is predicted, if the user specified one."""
        return None

    def compute_probabilities(self, scores: Array) -> Array:
        """Return the class probabilities for `scores`, which has shape (rows, outputs)."""
        return compute_probabilities(scores)

    def predict_classes(self, scores: Array, classes: Array, threshold: float | None) -> Array:
        """Return the element of `classes` that is predicted for each row of `scores`."""
        return classes.take(apply_decision_threshold(scores, threshold, self.positive_index))

    def check_updatable(self) -> None:
        """Raise InputError if the model does not support incremental training."""
        # An additive model is updated as the linear model of its basis functions.
        if not isinstance(self.model, SupportsTerms):
            require_updatable(self.model)

    def absorb_scaling(self, scaling: Scaling | None) -> Self:
        """Make a model that was just trained on scaled features take unscaled ones, in place, and return `self`."""
        if scaling:
            self._model = absorb_scaling(self.model, scaling)
            self.scaling = scaling
            self.n_features = len(scaling.scales)
        return self

    def expose_model(self) -> Model:
        """Return the model for user code, which may modify its arrays. Linear weights are first made dense."""
        model = self.model
        if not self.is_model_exposed and isinstance(model, SupportsLinearWeights):
            self._model = model.replace_weights(model.to_dense())
            self.is_model_exposed = True
        return self.model

    def set_weights(self, name: str, values: Array) -> None:
        """Replace the model's "coef" or "intercept", according to `name`, with `values`."""
        output_count = len(values)
        model = self.expose_model()
        if not isinstance(model, SupportsLinearWeights):
            if name == "intercept" and isinstance(model, SupportsCalibration):
                self._model = model.calibrate(np.ones(output_count), values - model.get_intercept())
                return
            model = LinearModel(np.zeros((output_count, 0)), np.zeros(output_count))
            self.is_model_exposed = True

        weights = model.to_dense()
        if name != "coef":
            new_weights = LinearModel(weights.coef, values)
        elif weights.intercept.any():
            new_weights = LinearModel(values, weights.intercept)
        else:  # The intercept may never have been set, so it is resized to the new number of outputs.
            new_weights = LinearModel(values, np.zeros(output_count))
        self._model = model.replace_weights(new_weights)

    def to_arrays(self) -> NamedArrays:
        """Return the arrays of a model file, by stored key."""
        scaling_arrays = add_key_prefix("scaling", self.scaling.to_arrays()) if self.scaling else {}
        return self._weights_to_arrays() | scaling_arrays | pack_records("history", self.history, HISTORY_KEYS)

    def _weights_to_arrays(self) -> NamedArrays:
        return self.model.to_arrays()


@dataclass
class PrimalResult(TrainingResult):
    """A result that also has the primal solver's state, whose weights apply to the scaled features.

    Building the model from the state costs more than a short `partial_fit`, so `_model` is None until it is needed.
    """

    _state: PrimalState | None = None
    """None only until the first `replace_state`."""

    def __post_init__(self) -> None:
        self.lock = threading.RLock()
        """Held while the state is advanced or read."""
        self.partial_fit_cache: object | None = None
        """The trainer that `partial_fit` reuses. It refers to the state's arrays, so a copy or a pickle omits it."""
        self._exposed_weights: LinearModel | None = None
        """A copy of the weights as they were exposed, to detect modification."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_state": self.state, "lock": None, "partial_fit_cache": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, lock=threading.RLock())

    @property
    def model(self) -> Model:
        model = self._model  # Read once, because another thread may reset it.
        if model is None:
            with self.lock:
                model = self.build_model_from_state(self.config.predictor)
                self._model = model
        return model

    def build_model_from_state(self, predictor: str) -> LinearModel:
        """Return the state's model for `predictor`, for unscaled features."""
        assert self._state is not None
        model = self._state.build_model(predictor)
        if self.scaling:
            return model.absorb_scaling(self.scaling)
        return model

    @property
    def state(self) -> PrimalState | None:
        """The solver state, or None if user code has modified the weights, so that it no longer matches them."""
        if not self.is_model_exposed:
            return self._state
        if self._exposed_weights and self._exposed_weights.equals(self.linear_model.to_dense()):
            return self._state
        return None

    def expose_model(self) -> Model:
        with self.lock:
            if not self.is_model_exposed and isinstance(self.model, SupportsLinearWeights):
                super().expose_model()
                self._exposed_weights = copy.deepcopy(self.linear_model.to_dense())
            return self.model

    def replace_state(self, state: PrimalState, model: Model | None) -> None:
        """Store the state after further training. With `model` None, the model is built from it on demand."""
        self._state = state
        self._model = model
        self._exposed_weights = None
        self.is_model_exposed = False

    def _weights_to_arrays(self) -> NamedArrays:
        """Return the state's arrays, and the model's only if it cannot be rebuilt from those."""
        state = self.state
        if state is None:
            return self.model.to_arrays()
        arrays = add_key_prefix("state", state.to_arrays())
        if isinstance(self.model, SupportsLinearWeights):
            for predictor in ("last", self.config.predictor):
                if self.build_model_from_state(predictor).equals(self.linear_model.to_dense()):
                    return arrays | {"is_last": np.array([predictor == "last"])}
        return arrays | self.model.to_arrays()
