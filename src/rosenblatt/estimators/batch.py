"""The scikit-learn estimator for batch gradient descent."""

from dataclasses import dataclass
from typing import Self

from numpy.typing import ArrayLike

from rosenblatt.estimators.classic import ClassicPerceptron
from rosenblatt.estimators.docstrings import expand_docstring
from rosenblatt.estimators.validation import build_initial_model
from rosenblatt.parameters import BATCH_N_ITER_NO_CHANGE, StepParameters


@expand_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class BatchPerceptron(ClassicPerceptron, StepParameters):
    """Gradient descent on the perceptron loss: once per epoch, w += η Σ yx and b += η Σ y over the mistakes.

    Parameters
    ----------
    predictor : {"auto", "last", "average", "pocket"}
        Which weights predict, as in `Perceptron`. The average is over epochs.
    step : {"constant", "adagrad"}
        AdaGrad scales the gradient of the whole epoch.
    n_iter_no_change : int
        The minimum number of epochs without improvement that stops training. An epoch makes only one update.
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from rosenblatt import BatchPerceptron
    >>> model = BatchPerceptron().fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    >>> model.converged_, model.predict([[5, 5], [0, 0]])
    (True, array([ 1, -1]))
    """

    _solver_type = "batch"
    n_iter_no_change: int = BATCH_N_ITER_NO_CHANGE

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
            A weight of k counts a row k times.

        Returns
        -------
        self
            The fitted estimator.
        """
        config = self._build_config()
        dataset, feature_names = self._build_dataset(X, y, sample_weight)
        initial_model = build_initial_model(coef_init, intercept_init, dataset)
        return self._fit_dataset(config, dataset, feature_names, initial_model)
