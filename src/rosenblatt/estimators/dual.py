"""The scikit-learn estimator for the dual (kernel) perceptron."""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from rosenblatt.core.data.matrix import Matrix
from rosenblatt.core.models.kernel_model import DualModel
from rosenblatt.core.runtime.jit import Array
from rosenblatt.estimators.classic import ClassicPerceptron
from rosenblatt.estimators.docstrings import expand_docstring
from rosenblatt.parameters import DualParameters, RowOrderParameters


@expand_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class DualPerceptron(ClassicPerceptron, RowOrderParameters, DualParameters):
    """The perceptron in its dual form: if yᵢ(Σⱼ αⱼyⱼK(xⱼ, xᵢ) + b) <= 0, then αᵢ += η and b += ηyᵢ.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    support_ : ndarray of shape (n_support,)
        The indices of the support vectors among the training rows.
    support_vectors_ : array or sparse matrix of shape (n_support, n_features)
        Empty for a precomputed kernel.
    dual_coef_ : ndarray of shape (1, n_support) or (n_classes, n_support)
        αⱼyⱼ of the weights that predict; for a voted model, of the last.
    alpha_ : ndarray of shape (n_samples,) or (n_classes, n_samples)
        The magnitude of `dual_coef_`, for every training row.
    {attributes}

    Examples
    --------
    >>> from rosenblatt import DualPerceptron
    >>> model = DualPerceptron(shuffle=False).fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    >>> model.alpha_, model.intercept_
    (array([2., 0., 5.]), array([-3.]))
    """

    _solver_type = "dual"

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to labelled rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's update. A row of weight 0 is ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        config = self._build_config()
        dataset, feature_names = self._build_dataset(X, y, sample_weight)
        return self._fit_dataset(config, dataset, feature_names)

    def _get_dual_model(self) -> DualModel:
        return cast(DualModel, self._get_result().model)

    @property
    def support_(self) -> Array:
        return self._get_dual_model().support_indices

    @property
    def support_vectors_(self) -> Matrix:
        model = self._get_dual_model()
        if model.kernel.kind == "precomputed":
            return np.empty((0, 0))
        if model.scaling:
            return model.scaling.inverse_transform(model.support_vectors)
        return model.support_vectors

    @property
    def dual_coef_(self) -> Array:
        return self._get_dual_model().dual_weights.coef

    @property
    def alpha_(self) -> Array:
        return self._get_dual_model().compute_alpha()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
