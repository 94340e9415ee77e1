"""The scikit-learn estimator that selects a linear or kernel model by cross-validation."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from rosenblatt.core.data.dataset import Dataset, concatenate_datasets, make_dataset
from rosenblatt.core.incremental.calibrated_stream import train_calibrated_on_chunk
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.multilabel.training import train_binary_relevance
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.model_selection.search import train_by_search
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import ProgressCallback
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.estimators.calibrated import CalibratedPerceptron
from rosenblatt.estimators.docstrings import expand_docstring
from rosenblatt.estimators.incremental import prepare_partial_fit
from rosenblatt.estimators.label_lists import encode_label_lists, is_label_lists
from rosenblatt.estimators.table_origin import find_origin
from rosenblatt.estimators.validation import is_label_matrix, validate_label_matrix, validate_training_rows
from rosenblatt.formatting import format_list
from rosenblatt.parameters import SearchParameters

# `partial_fit` buffers the rows of a new stream until it has searched on this many.
_WARMUP_ROW_COUNT = 2000
# During the warm-up, the search is repeated whenever the buffer has grown by this factor.
_WARMUP_GROWTH_FACTOR = 1.5
# Row weights count as uniform if their range is at most this fraction of the largest.
_UNIFORM_WEIGHT_TOLERANCE = 1e-12


@expand_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class PerceptronCV(CalibratedPerceptron, SearchParameters):
    """The averaged perceptron, with its loss and margin selected by cross-validation, and calibrated probabilities.

    It accepts dense or sparse input, which needs no scaling. On large data it searches on a sample, and calibrates on a
    small holdout. A linear model of up to a few hundred weights is instead fitted by a second-order batch solver,
    unless `soft=False`, `margins` or `scoring` requests a search.

    Parameters
    ----------
    soft : "auto" or bool
        True is the logistic update, which is scaled by the error of the row's predicted probability. False is the
        classic hinge update, a full step for each row within the margin. With "auto", the search selects one.
    margins : array-like or None
        The margins to try, as multiples of the mean ‖x‖², or of the mean K(x, x). With None, the search hill-climbs
        from a default value. For the logistic update, the margin is the temperature.
    gammas : array-like or None
        The gammas of an RBF or polynomial kernel to try, for the columns after any scaling. None is as for `margins`.
    cv : int, splitter or iterable
        The number of stratified folds, which keep duplicate rows in the same fold. Or any scikit-learn splitter or list
        of splits, which applies to all the rows and is used unchanged. At the default, the second-order solver measures
        rows without groups or times by leave-one-out.
    scoring : str, callable or None
        The selection metric, as in `GridSearchCV`. None is the log loss of the calibrated out-of-fold scores.
    threshold : float or None
        For two classes, the minimum probability of `positive_class_` at which `predict` returns it. It is saved and
        exported with the model, and may be changed after fitting. None predicts the more probable class.
    class_weight : dict, "balanced" or None
        The weight of each class's rows, in training and in calibration.
    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted. For two classes, a score above 0 favours `classes_[1]`.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        For a linear kernel, the log-odds that one unit of each input column adds.
    coef_standard_error_ : ndarray of the shape of `coef_`
        The standard error of each weight. It exists only where the second-order solver ran.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts of the log-odds.
    soft_ : bool
        Whether the logistic update was selected.
    margin_ : float
        The selected margin, in the unit of `margins`. For the second-order solver, it is the temperature at which the
        stochastic one would regularise about as much.
    gamma_ : float or None
        The selected gamma, if the kernel has one.
    cv_results_ : dict of ndarrays
        For each candidate with the selected loss: `param_margin`, `param_gamma`, `params`, `log_loss`,
        `mean_test_score` and `rank_test_score`.
    cv_scores_ : dict
        The selected model's `accuracy`, `log_loss` and, for two classes, `auc`, on rows that it was not trained on.
        Each has a standard error, under a key such as `auc_spread`.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.
    n_iter_ : int
        The number of epochs of the final model, or its number of Newton steps.
    standardised_ : bool
        Whether training rescaled or centred the columns.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from rosenblatt import PerceptronCV
    >>> X, y = load_wine(return_X_y=True)
    >>> model = PerceptronCV().fit(X, y)
    >>> model.cv_scores_["accuracy"] > 0.95, model.predict_proba(X[:1]).round(1)
    (True, array([[1., 0., 0.]]))
    """

    # These defaults have no annotations, which would make them constructor parameters.
    _warmup_rows = None
    """During the warm-up of `partial_fit`, the `Dataset` of all the rows so far."""
    _searched_row_count = 0
    """The number of `_warmup_rows` at the latest search."""

    @classmethod
    def _from_result(cls, result: TrainingResult, feature_names: Array | None) -> Self:
        parameters = result.search.parameters if result.search else {}
        return cls(**parameters)._set_fitted_state(result, feature_names)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        time: ArrayLike | None = None,
    ) -> Self:
        """Select the loss and the margin, fit the model, and calibrate its scores.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The input samples.
        y : array-like of shape (n_samples,), or 0/1 matrix of shape (n_samples, n_labels)
            The class labels. A matrix makes the task multilabel: `predict` also returns such a matrix, and `classes_`
            are the names or the indices of its columns. So does a list of labels for each row, and `predict` then
            returns such lists.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row, in training and in the search. A row of weight 0 is ignored.
        groups : array-like of shape (n_samples,), optional
            The group of each row, such as its patient. No fold is validated on a group that it was trained on. If `cv`
            is a splitter, the groups are passed to it.
        time : array-like of shape (n_samples,), optional
            Numbers or dates. Each fold is then validated on a later period than it was trained on.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._clear_warmup_buffer()
        has_label_lists = is_label_lists(y)
        if has_label_lists or is_label_matrix(y):
            return self._fit_multilabel(X, y, sample_weight, groups, time, has_label_lists)
        dataset, feature_names = self._build_dataset(X, y, sample_weight)
        origin = find_origin(X)
        if origin and groups is None and time is None:
            origin.assign_groups(dataset)
        dataset, folds = self._prepare_cross_validation(dataset, groups, time)
        layout = origin.encoder.features_.build_layout() if origin else None
        return self._fit_by_search(dataset, feature_names, folds, layout)

    def _fit_multilabel(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, time: Any, has_label_lists: bool
    ) -> Self:
        origin = find_origin(X)
        X, feature_names = validate_training_rows(X, self.n_jobs)
        encode_labels = encode_label_lists if has_label_lists else validate_label_matrix
        label_names, label_matrix = encode_labels(y, X.shape[0])
        # Each row is its own class in the dataset, so its label is its index into `label_matrix`.
        row_indices = np.arange(X.shape[0])
        dataset = make_dataset(X, row_indices, row_indices, sample_weight)
        if origin and groups is None and time is None:
            dataset.groups = origin.groups
        dataset, folds = self._prepare_cross_validation(dataset, groups, time, label_matrix)
        parameters = replace(self, cv=self._count_folds(folds))
        source = InMemorySource(dataset)
        train = partial(train_binary_relevance, parameters, source, label_names, label_matrix, folds=folds)
        self._run_training(train, feature_names)
        self._result.positive_index = 1
        if has_label_lists:
            self._get_search_result().metrics["label_lists"] = True
        return self

    def _fit_by_search(
        self,
        dataset: Dataset,
        feature_names: Array | None,
        folds: list[Fold] | None,
        layout: ColumnLayout | None = None,
    ) -> Self:
        parameters = replace(self, cv=self._count_folds(folds))
        positive_index = self._find_positive_index(dataset.classes)

        def run_search(on_progress: ProgressCallback | None) -> TrainingResult:
            problem = SearchProblem(
                parameters,
                InMemorySource(dataset),
                folds=folds,
                scorer=self._build_scorer(),
                positive=positive_index,
                layout=layout,
                on_progress=on_progress,
            )
            return train_by_search(problem)

        return self._run_training(run_search, feature_names)

    def _build_scorer(self) -> Callable[[TrainingResult, Dataset], float] | None:
        """Return a function that applies `scoring` to a fold's result and validation rows, or None without one."""
        if self.scoring is None:
            return None
        from sklearn.metrics import check_scoring

        return partial(self._score_fold, check_scoring(self, self.scoring))

    def _score_fold(self, scorer: Callable[..., float], result: TrainingResult, dataset: Dataset) -> float:
        """Return a scikit-learn scorer's value for `result` on the validation rows in `dataset`."""
        scorer_arguments = {}
        weights = dataset.weights
        if len(weights) and np.ptp(weights) > _UNIFORM_WEIGHT_TOLERANCE * weights.max():
            scorer_parameters = inspect.signature(scorer).parameters
            if "sample_weight" in scorer_parameters or "kwargs" in scorer_parameters:
                scorer_arguments["sample_weight"] = weights
            else:
                warnings.warn("The 'scoring' function takes no sample_weight, so it ignores row weights.", stacklevel=2)

        estimator = replace(self)._set_fitted_state(result, feature_names=None)
        try:
            with config_context(enable_metadata_routing=False):
                return float(scorer(estimator, dataset.X, dataset.classes[dataset.labels], **scorer_arguments))
        except ValueError as error:
            # scikit-learn's scorers require every class among the labels, but a rare class is absent from some folds.
            absent_classes = dataset.classes[dataset.count_rows_by_class() == 0].tolist()
            if not absent_classes:
                raise
            raise InputError(
                f"The 'scoring' fails on a fold without the class {format_list(absent_classes)}, which has fewer rows "
                f"than there are folds. Set scoring=None, or remove that class. ({error})"
            ) from None

    @available_if(lambda self: self.kernel == "linear")
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these rows, in order, with logistic updates that keep the scores calibrated.

        On an unfitted estimator, the first 2,000 rows select the step size. Rows whose columns have drifted beyond the
        fitted scaling are trained on as a batch, as by `update`.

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
        result, chunk, feature_names = prepare_partial_fit(self, X, y, classes, sample_weight)
        if result is not None and not result.search:
            result = None  # Weights that were only set manually have no step size to continue with.
        if result is not None and self._warmup_rows is None:
            self._train_on_chunk(chunk, result)
            return self

        warmup_rows = _append_chunk(self._warmup_rows, chunk)
        searched_row_count = self._searched_row_count
        if len(warmup_rows.labels) >= min(_WARMUP_GROWTH_FACTOR * searched_row_count, _WARMUP_ROW_COUNT):
            searched_row_count = len(warmup_rows.labels)
            self._fit_by_search(warmup_rows, feature_names, folds=None)
        else:
            self._train_on_chunk(chunk, result)

        if searched_row_count < _WARMUP_ROW_COUNT:
            self._warmup_rows = replace(warmup_rows, X=warmup_rows.X.copy())
            self._searched_row_count = searched_row_count
        else:
            self._clear_warmup_buffer()
        return self

    def _train_on_chunk(self, chunk: Dataset, result: TrainingResult | None) -> None:
        if isinstance(result, CalibratedResult):
            self._result = train_calibrated_on_chunk(chunk, result)
            self.classes_ = chunk.classes

    def _clear_warmup_buffer(self) -> None:
        self._warmup_rows = None
        self._searched_row_count = 0

    @property
    def coef_standard_error_(self) -> Array:
        result = self._get_result()
        if not isinstance(result, CalibratedResult) or result.summary.curvature is None:
            raise AttributeError(
                "coef_standard_error_ requires a linear model that the second-order solver has fitted, and that has "
                "since had no partial_fit and no new class."
            )
        return result.summary.curvature.compute_standard_errors()

    @property
    def gamma_(self) -> float | None:
        return self._get_search_result().gamma

    @property
    def cv_results_(self) -> dict[str, Any]:
        search = self._get_search_result()
        # A multilabel model has one candidate, which is judged by its micro F1.
        candidates: dict[str, list[Any]] = search.candidates or {
            "margin": [search.margin],
            "gamma": [None],
            "log_loss": [search.metrics.get("log_loss", np.nan)],
            "score": [search.metrics["micro_f1"]],
        }
        margins = candidates["margin"]
        gammas = candidates["gamma"]
        scores = np.array(candidates["score"])
        return {
            "param_margin": np.array(margins),
            "param_gamma": np.array(gammas, float),
            "params": [{"margin": margin, "gamma": gamma} for margin, gamma in zip(margins, gammas, strict=True)],
            "log_loss": np.array(candidates["log_loss"]),
            "mean_test_score": scores,
            "rank_test_score": 1 + (scores[:, None] < scores).sum(axis=1),
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.classifier_tags.multi_label = self.kernel == "linear"
        return tags


def _append_chunk(earlier_rows: Dataset | None, chunk: Dataset) -> Dataset:
    """Return `earlier_rows` followed by `chunk`, with explicit row weights and with the classes of `chunk`."""
    datasets = []
    if earlier_rows is not None:
        # The chunk may add classes, which changes the class indices.
        y = earlier_rows.classes[earlier_rows.labels]
        datasets.append(make_dataset(earlier_rows.X, y, chunk.classes, earlier_rows.weights))
    weighted_chunk = replace(chunk, weights=chunk.get_row_weights())
    datasets.append(weighted_chunk.take_rows(slice(None)))
    return concatenate_datasets(datasets)
