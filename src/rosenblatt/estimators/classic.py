"""The base class of the classic perceptron estimators: training, the convergence warning, margins and the loss."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset, encode_labels
from rosenblatt.core.models.base import compute_normal_gram
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.models.margins import compute_margins, compute_perceptron_loss
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.classic import train_classic
from rosenblatt.core.training.data_source import apply_source_class_weights
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.core.training.run import train_on_dataset
from rosenblatt.core.training.tracing import TraceRecorder
from rosenblatt.estimators.base import BasePerceptron
from rosenblatt.estimators.validation import build_initial_model, validate_labels
from rosenblatt.parameters import SolverParameters


class ClassicPerceptron(BasePerceptron, SolverParameters):
    """A classifier that is trained with the user's parameters, without a search or calibration."""

    def _fit_dataset(
        self,
        config: SolverConfig,
        dataset: Dataset,
        feature_names: Array | None,
        initial_state: TrainingResult | LinearModel | None = None,
        validation_indices: Array | None = None,
        recorder: TraceRecorder | None = None,
    ) -> Self:
        """Train on `dataset`, starting from `initial_state` if it is an earlier result or some initial weights."""
        source = apply_source_class_weights(InMemorySource(dataset, validation_indices), config)
        if initial_state is None and recorder is None:
            return self._run_training(partial(train_classic, config, source), feature_names)
        # Initial weights and traces are in the units of the input, so these runs never standardise.
        train = partial(train_on_dataset, config, source.dataset, initial_state, validation_indices, recorder=recorder)
        return self._run_training(train, feature_names)

    def _fit_with_recorder(self, X: Any, y: Any, recorder: TraceRecorder, coef_init: Any, intercept_init: Any) -> Self:
        """Fit, and pass each update to `recorder`. The initial weights favour the recorder's positive class."""
        config = self._build_config()
        dataset, feature_names = self._build_dataset(X, y, sample_weight=None)
        initial_model = build_initial_model(coef_init, intercept_init, dataset)
        if initial_model and recorder.find_positive_index(dataset.classes) == 0:
            initial_model = initial_model.negate()
        validation_indices = self._draw_validation_indices(config, dataset)
        return self._fit_dataset(config, dataset, feature_names, initial_model, validation_indices, recorder)

    def _draw_validation_indices(self, config: SolverConfig, dataset: Dataset) -> Array | None:
        """Return the indices of the validation rows for early stopping, or None without early stopping."""
        return None

    def _run_training(self, train: Callable[..., TrainingResult], feature_names: Array | None) -> Self:
        """Train, and issue a ConvergenceWarning if training reaches `max_iter`."""
        super()._run_training(train, feature_names)
        result = self._result
        if result.stop_reason == "max_iter" and self.n_iter_ == self.max_iter:
            message = (
                f"Training reached max_iter={self.max_iter} with {result.history['mistakes'][-1]:,} mistakes in the "
                "last epoch. More epochs may separate the classes."
            )
            if result.config.kernel == "linear":
                message += " rosenblatt.separability(X, y) proves whether any hyperplane does."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return self

    def _compute_scores_and_labels(self, X: Any, y: Any) -> tuple[Array, Array]:
        """Return the scores of X, and y as indices into `classes_`."""
        scores = self._compute_scores(X)
        return scores, encode_labels(validate_labels(y, len(scores)), self.classes_)

    def margins(self, X: ArrayLike, y: ArrayLike, geometric: bool = True) -> Array:
        """Return each row's margin, which is 0 or less for a mistake.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.
        y : array-like of shape (n_samples,)
            The class labels.
        geometric : bool, default=True
            Whether to return the geometric margin y(w·x + b) / ‖w‖, or the functional margin y(w·x + b).

        Returns
        -------
        ndarray of shape (n_samples,)
            With more than two classes, the minimum margin between the row's class and any other.
        """
        scores, labels = self._compute_scores_and_labels(X, y)
        normal_gram = compute_normal_gram(self._get_model()) if geometric else None
        return compute_margins(scores, labels, normal_gram)

    def loss(self, X: ArrayLike, y: ArrayLike) -> float:
        """Return the perceptron loss on labelled rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        float
            Minus the sum of y(w·x + b) over the mistakes.
        """
        scores, labels = self._compute_scores_and_labels(X, y)
        is_joint = self._result.config.multi_class == "joint"
        return compute_perceptron_loss(scores, labels, is_joint)
