"""The base class of the classifiers: fitted attributes, prediction and distances."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from rosenblatt.core.config import CONFIG_CLASSES, SolverConfig
from rosenblatt.core.data.dataset import Dataset, encode_labels, make_dataset
from rosenblatt.core.data.imputed_rows import has_category_draws
from rosenblatt.core.data.matrix import Matrix, to_dense_array
from rosenblatt.core.models.additive.terms import is_additive
from rosenblatt.core.models.base import Model, compute_normal_gram
from rosenblatt.core.models.kernel_model import move_to_device
from rosenblatt.core.models.linear import LinearModel
from rosenblatt.core.models.margins import compute_distances
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import HISTORY_DTYPE, TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.estimators.label_lists import decode_label_lists, score_label_lists
from rosenblatt.estimators.validation import (
    check_weight_shapes,
    find_validated_classes,
    validate_labels,
    validate_model_weights,
    validate_rows,
    validate_training_rows,
)
from rosenblatt.preprocessing.positive_class import infer_positive_index
from rosenblatt.progress import ProgressBar

# The instance attributes that describe an earlier model, which a new result makes obsolete.
_STALE_ATTRIBUTES = ("feature_names_in_", "update_scores_", "_features_header", "_is_coef_sparse")


class BasePerceptron(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier whose weights and training history are held by a `TrainingResult`."""

    _solver_type: ClassVar[str]
    """The key of the estimator's configuration class in `CONFIG_CLASSES`."""
    _result: TrainingResult
    _features_header: dict[str, Any] | None = None
    """The serialised svmlight encoder of a loaded model, which is written back when the estimator is saved."""
    _is_coef_sparse = False
    classes_: Array
    update_scores_: dict[str, Any] | None
    n_jobs: int | None
    verbose: int
    device: str

    @classmethod
    def _from_result(cls, result: TrainingResult, feature_names: Array | None) -> Self:
        """Return a fitted estimator, with the parameters that produced `result`."""
        parameters = {name: getattr(result.config, name) for name in cls._get_param_names()}
        return cls(**parameters)._set_fitted_state(result, feature_names)

    def _build_config(self) -> SolverConfig:
        return CONFIG_CLASSES[self._solver_type].from_options(vars(self))

    def _build_dataset(self, X: Any, y: Any, sample_weight: Any) -> tuple[Dataset, Array | None]:
        """Return the validated training data, and the column names of X if it has any."""
        X, feature_names = validate_training_rows(X, self.n_jobs)
        y = validate_labels(y, X.shape[0])
        return make_dataset(X, y, find_validated_classes(y), sample_weight), feature_names

    def _run_training(self, train: Callable[..., TrainingResult], feature_names: Array | None) -> Self:
        """Call `train(on_progress=...)`, with a progress bar if `verbose` is set, and store its result."""
        if self.verbose:
            with ProgressBar(type(self).__name__, starts_immediately=True) as progress_bar:
                result = train(on_progress=progress_bar.update_epoch_progress)
        else:
            result = train(on_progress=None)
        result.positive_index = self._find_positive_index(result.classes)
        return self._set_fitted_state(result, feature_names)

    def _find_positive_index(self, classes: Array) -> int:
        return infer_positive_index(classes)

    def _get_threshold(self) -> float | None:
        """Return the decision threshold, which only a calibrated estimator can have."""
        return None

    def _set_fitted_state(self, result: TrainingResult, feature_names: Array | None) -> Self:
        self._result = result
        self.classes_ = result.classes
        self.n_features_in_ = result.n_features
        for name in _STALE_ATTRIBUTES:
            self.__dict__.pop(name, None)
        if feature_names is not None:
            self.feature_names_in_ = feature_names
        return self

    def _get_result(self) -> TrainingResult:
        """Return the training result, or raise NotFittedError."""
        if "_result" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return self._result

    def _get_model(self) -> Model:
        """Return the model that predicts, on the estimator's `device` if it has that parameter.

        The user may have changed weights that were exposed as `coef_` or `intercept_`, so their shapes are checked.
        """
        result = self._get_result()
        model = result.model
        if result.is_model_exposed and result.task == TrainingResult.task:
            if "classes_" not in self.__dict__:
                raise NotFittedError("An estimator whose coef_ is set manually also requires classes_ to be set.")
            check_weight_shapes(
                result.linear_model.to_dense(), self.classes_, self.n_features_in_, "coef_", "intercept_"
            )
        if "device" in self.__dict__:
            return move_to_device(model, self.device)
        return model

    def _expose_weights(self, name: str) -> Array:
        """Return the model's "coef" or "intercept" array, which the user may modify in place."""
        model = self._get_result().expose_model()
        if not hasattr(model, name):
            raise AttributeError(f"{name}_ requires a model that is linear in the input; got {model.description}.")
        return getattr(model, name)

    def _set_weights(self, name: str, values: Array) -> None:
        """Replace the model's "coef" or "intercept". An unfitted estimator first gets an empty linear model."""
        if "_result" not in self.__dict__:
            empty_model = LinearModel(np.zeros((1, 0)), np.zeros(1))
            no_classes = np.empty(0)
            self._result = TrainingResult(self._build_config(), no_classes, 0, empty_model)
        if name == "coef" and not self._result.n_features:
            self._result.n_features = values.shape[1]
            self.n_features_in_ = values.shape[1]
        self._result.set_weights(name, values)

    @property
    def n_iter_(self) -> int:
        """The number of epochs."""
        return len(self._get_result().history)

    @property
    def n_updates_(self) -> int:
        """The number of updates."""
        return self._get_result().n_updates

    @property
    def converged_(self) -> bool:
        """Whether the last epoch made no mistake."""
        return self._get_result().has_converged

    @property
    def stop_reason_(self) -> str:
        """Why training stopped."""
        return self._get_result().stop_reason

    @property
    def standardised_(self) -> bool:
        """Whether training standardised the columns."""
        return self._get_result().is_standardised

    @property
    def history_(self) -> np.recarray:
        """The `mistakes` and `loss` of each epoch."""
        return self._get_result().history.astype(HISTORY_DTYPE).view(np.recarray)

    @property
    def positive_class_(self) -> Any:
        """The one of two classes that thresholds, constraints, terms and `explain` refer to. It may be set."""
        result = self._get_result()
        if len(result.classes) != 2:
            raise AttributeError(f"positive_class_ requires a model of two classes; got {len(result.classes)}.")
        return self.classes_[result.positive_index]

    @positive_class_.setter
    def positive_class_(self, label: Any) -> None:
        result = self._get_result()
        if len(result.classes) != 2:
            raise InputError(f"positive_class_ requires a model of two classes; got {len(result.classes)}.")
        result.positive_index = int(encode_labels(np.array([label], object), self.classes_)[0])

    @property
    def coef_(self) -> Any:
        """The weights w, of shape (1, n_features) for two classes and (n_classes, n_features) for more."""
        coef = self._expose_weights("coef")
        if self._is_coef_sparse:
            return sparse.csr_matrix(coef)
        return coef

    @coef_.setter
    def coef_(self, value: Any) -> None:
        self._set_weights("coef", validate_model_weights(to_dense_array(value), min_ndim=2, name="coef_"))
        self._is_coef_sparse = sparse.issparse(value)

    @property
    def intercept_(self) -> Array:
        """The intercepts b, one for each row of `coef_`."""
        return self._expose_weights("intercept")

    @intercept_.setter
    def intercept_(self, value: Any) -> None:
        self._set_weights("intercept", validate_model_weights(value, min_ndim=1, name="intercept_"))

    def _compute_scores(self, X: Any) -> Array:
        """Return the scores of the user's input, of shape (rows, outputs)."""
        model = self._get_model()
        return model.compute_scores(self._prepare_input(X, model.accepts_fortran_order), self.n_jobs)

    def _prepare_input(self, X: Any, allow_fortran_order: bool = False) -> Matrix:
        """Return the user's input as a matrix that the model can score."""
        X_validated = validate_rows(self, X, allow_fortran_order)
        # Validation drops the category draws, which a kernel model or a voted model needs.
        if has_category_draws(X) and not is_additive(self._result.model):
            return X
        return X_validated

    def _predict_from_scores(self, scores: Array) -> Any:
        classes = np.asarray(self.classes_)
        predictions = self._result.predict_classes(scores, classes, self._get_threshold())
        search = self._result.search
        return decode_label_lists(predictions, classes) if search and "label_lists" in search.metrics else predictions

    def decision_function(self, X: ArrayLike) -> Array:
        """Return the score of each row, w·x + b.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            One score per row for two classes, and otherwise one per row and class.
        """
        return squeeze_single_output(self._compute_scores(X))

    def predict(self, X: ArrayLike) -> Array:
        """Return the predicted class of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class labels. For two classes, a score of exactly 0 gives `classes_[1]`, unless `threshold` is set.
        """
        is_multilabel = self._get_result().task != TrainingResult.task
        if is_multilabel or self._get_threshold() is not None or "encoder_" in self.__dict__:
            return self._predict_from_scores(self._compute_scores(X))
        model = self._get_model()
        X_validated = self._prepare_input(X, model.accepts_fortran_order)
        class_indices = model.predict_labels(X_validated, len(self.classes_), self.n_jobs)
        return np.asarray(self.classes_).take(class_indices)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on labelled rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row.

        Returns
        -------
        float
            The fraction of rows that are classified correctly.
        """
        y_pred = self.predict(X)
        if isinstance(y_pred, list):
            return score_label_lists(y, y_pred, sample_weight)
        is_comparable = isinstance(y, np.ndarray) and y.shape == y_pred.shape and y.dtype == y_pred.dtype
        if is_comparable and y_pred.dtype.kind in "biuU" and sample_weight is None:
            return float(np.mean(y_pred == y))
        from sklearn.metrics import accuracy_score

        y_true = validate_labels(y, len(y_pred)) if y_pred.ndim == 1 else np.asarray(to_dense_array(y))
        return float(accuracy_score(y_true, y_pred, sample_weight=sample_weight))

    def distance(self, X: ArrayLike) -> Array:
        """Return each row's signed distance from each hyperplane, (w·x + b) / ‖w‖.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray
            The distances, in the shape that `decision_function` returns.
        """
        scores = self._compute_scores(X)
        return squeeze_single_output(compute_distances(scores, compute_normal_gram(self._get_model())))

    def __sklearn_is_fitted__(self) -> bool:
        return "_result" in vars(self) and "classes_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def squeeze_single_output(values: Array) -> Array:
    """Return `values`, of shape (rows, outputs), as a vector if there is one output, as scikit-learn expects."""
    if values.shape[1] == 1:
        return values[:, 0]
    return values
