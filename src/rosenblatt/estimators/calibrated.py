"""The base class of the estimators that are selected and calibrated by cross-validation."""

from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from rosenblatt.core.config import PrimalConfig, SolverConfig
from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import CsrMatrix
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.models.probabilities import compute_log_probabilities
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.result import SearchResult, TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.estimators.base import BasePerceptron
from rosenblatt.estimators.validation import encode_group_ids, encode_time_ranks
from rosenblatt.parameters import SearchParameters
from rosenblatt.preprocessing.positive_class import resolve_positive_index


class CalibratedPerceptron(BasePerceptron):
    """A classifier whose scores are calibrated log-odds, so that it also predicts probabilities."""

    cv: Any
    threshold: float | None
    positive: Any
    # With metadata routing, `groups` and `time` are requested by default, since only this estimator can use them.
    __metadata_request__fit: ClassVar = {"groups": True, "time": True}

    def _build_config(self) -> SolverConfig:
        return PrimalConfig(n_jobs=self.n_jobs)

    def _find_positive_index(self, classes: Array) -> int:
        return resolve_positive_index(self.positive, classes)

    def _get_threshold(self) -> float | None:
        return self.threshold

    def _prepare_cross_validation(
        self, dataset: Dataset, groups: Any, time: Any, label_matrix: CsrMatrix | None = None
    ) -> tuple[Dataset, list[Fold] | None]:
        """Return the dataset, and the folds if `cv` is a splitter or a list of splits.

        Otherwise the folds are None, and the dataset gains the groups and times from which the search makes them. A
        splitter receives the `label_matrix` of multilabel data as y.
        """
        if self.cv is None or isinstance(self.cv, Integral):
            row_count = len(dataset.labels)
            group_ids = dataset.groups if groups is None else encode_group_ids(groups, row_count)
            return replace(dataset, groups=group_ids, times=encode_time_ranks(time, row_count)), None
        if time is not None:
            raise InputError(
                "'time' defines the folds, so the 'cv' parameter must be a number of folds; "
                f"got a {type(self.cv).__name__}."
            )
        y = dataset.classes[dataset.labels] if label_matrix is None else label_matrix.toarray()
        return dataset, self._make_custom_folds(dataset, y, groups)

    def _make_custom_folds(self, dataset: Dataset, y: Array, groups: Any) -> list[Fold]:
        """Return the splits of `cv`, as arrays of row indices."""
        from sklearn.model_selection import check_cv

        splitter = check_cv(self.cv)
        row_indices = np.arange(len(dataset.labels))
        splits = splitter.split(dataset.X, y, groups)
        folds = [(row_indices[training], row_indices[validation]) for training, validation in splits]
        if not folds or not all(len(indices) for fold in folds for indices in fold):
            raise InputError(
                "The 'cv' parameter must give at least one split, and every split needs training and validation rows."
            )
        return folds

    def _count_folds(self, custom_folds: list[Fold] | None) -> int:
        """Return `cv` as the integer that the search validates and stores. For custom folds, it is at least 2."""
        if isinstance(self.cv, Integral):
            return int(self.cv)
        if custom_folds:
            return max(2, len(custom_folds))
        return SearchParameters.cv

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the class probabilities: the sigmoid of `decision_function` or, beyond two classes, its softmax.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._get_result().compute_probabilities(self._compute_scores(X))

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Return the log probabilities, which stay finite where the probabilities underflow to 0.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The log probabilities, in the order of `classes_`.
        """
        scores = self._compute_scores(X)
        is_multilabel = self._result.task != TrainingResult.task
        if is_multilabel:
            return -np.logaddexp(0, -scores)  # The log of each label's sigmoid.
        return compute_log_probabilities(scores)

    def _get_search_result(self) -> SearchResult:
        search = self._get_result().search
        if search is None:
            raise AttributeError("This estimator has no search results, because its weights were not selected by fit.")
        return search

    @property
    def soft_(self) -> bool:
        return self._get_result().config.soft

    @property
    def margin_(self) -> float:
        return self._get_search_result().margin

    @property
    def cv_scores_(self) -> dict[str, Any]:
        return dict(self._get_search_result().metrics)
