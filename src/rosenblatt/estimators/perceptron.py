"""The scikit-learn estimator for the primal perceptron."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Self

from numpy.typing import ArrayLike
from scipy import sparse

from rosenblatt.core.config import SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import to_dense_array
from rosenblatt.core.incremental.stream import train_on_chunk
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import PrimalResult
from rosenblatt.errors import InputError
from rosenblatt.estimators.classic import ClassicPerceptron
from rosenblatt.estimators.docstrings import expand_docstring
from rosenblatt.estimators.incremental import apply_chunk_class_weights, get_warm_start_result, prepare_partial_fit
from rosenblatt.estimators.validation import build_initial_model, validate_rows
from rosenblatt.parameters import PrimalParameters, RowOrderParameters
from rosenblatt.preprocessing.positive_class import infer_positive_index


@expand_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class Perceptron(ClassicPerceptron, PrimalParameters, RowOrderParameters):
    """The perceptron in its primal form: on each mistake, w += ηyx and b += ηy.

    By default it trains until an epoch makes no mistake, or else until training plateaus, in which case the averaged
    weights predict. If it plateaus on columns whose offsets or scales differ widely, it also tries standardised ones.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    The worked example of Li Hang, 统计学习方法, chapter 2:

    >>> from rosenblatt import Perceptron
    >>> model = Perceptron(shuffle=False).fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    >>> model.coef_, model.intercept_, model.n_updates_
    (array([[1., 1.]]), array([-3.]), 7)
    """

    _solver_type = "primal"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the model to labelled rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.
        y : array-like of shape (n_samples,)
            The class labels.
        coef_init : array-like of the shape of `coef_`, optional
            The initial weights.
        intercept_init : array-like of the shape of `intercept_`, optional
            The initial intercepts.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's update. A row of weight 0 is ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        config = self._build_config()
        dataset, feature_names = self._build_dataset(X, y, sample_weight)
        previous_result = None
        if self.warm_start and self.__sklearn_is_fitted__():
            validate_rows(self, X)
            previous_result = get_warm_start_result(self, dataset.classes)
            # If only one initial value is passed, the other comes from earlier training.
            if coef_init is None and intercept_init is not None:
                coef_init = self.coef_
            if intercept_init is None and coef_init is not None:
                intercept_init = self.intercept_
        validation_indices = self._draw_validation_indices(config, dataset)
        initial_state = build_initial_model(coef_init, intercept_init, dataset) or previous_result
        return self._fit_dataset(config, dataset, feature_names, initial_state, validation_indices)

    def _draw_validation_indices(self, config: SolverConfig, dataset: Dataset) -> Array | None:
        if not self.early_stopping:
            return None
        from sklearn.model_selection import StratifiedShuffleSplit

        splitter = StratifiedShuffleSplit(1, test_size=self.validation_fraction, random_state=config.draw_seed())
        _, validation_indices = next(splitter.split(dataset.labels, dataset.labels))
        return validation_indices

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for one epoch on these rows, in order, continuing from all earlier training.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.
        y : array-like of shape (n_samples,)
            The class labels.
        classes : array-like, optional
            All the classes. The first call requires it, unless its y contains them all. A later call may add classes.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's update. A row of weight 0 is ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        # Validating the parameters takes longer than training on a row, so it is done only when they have changed.
        result = self.__dict__.get("_result")
        if (
            isinstance(result, PrimalResult)
            and result.partial_fit_cache
            and _get_parameter_values(self.__dict__) == _get_parameter_values(result.config.__dict__)
        ):
            config = result.config
        else:
            config = self._build_partial_fit_config()

        previous_result, chunk, feature_names = prepare_partial_fit(self, X, y, classes, sample_weight)
        self._result = train_on_chunk(config, apply_chunk_class_weights(chunk, config), previous_result)
        self.classes_ = chunk.classes
        if previous_result is None:
            self._result.positive_index = infer_positive_index(chunk.classes)
            self._set_fitted_state(self._result, feature_names)
        return self

    def _build_partial_fit_config(self) -> SolverConfig:
        config = self._build_config()
        if config.early_stopping or self.class_weight == "balanced":
            raise InputError(
                "partial_fit sees too few rows for early_stopping or class_weight='balanced'; "
                f"got early_stopping={self.early_stopping!r} and class_weight={self.class_weight!r}."
            )
        return config

    def sparsify(self) -> Self:
        """Convert `coef_` to a CSR matrix.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Convert `coef_` back to a dense array.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.coef_ = to_dense_array(self.coef_)
        return self

    @property
    def t_(self) -> float:
        """The number of steps (row visits) plus one, as in scikit-learn."""
        state = self._get_result().state
        if state is None:
            return 1.0
        return 1.0 + state.step_count


# This returns the values of all of `Perceptron`'s parameters, from the `__dict__` of an estimator or a config.
_get_parameter_values = itemgetter(*Perceptron().get_params())
