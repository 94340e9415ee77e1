"""The scikit-learn estimator for additive models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from rosenblatt.core.data.dataset import Dataset
from rosenblatt.core.data.matrix import Matrix, check_value_range, is_sparse
from rosenblatt.core.data.sampling import sample_rows
from rosenblatt.core.model_selection.folds import Fold
from rosenblatt.core.model_selection.problem import SearchProblem
from rosenblatt.core.model_selection.search import train_by_search
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.additive.terms import get_terms
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.base import ProgressCallback
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.errors import InputError
from rosenblatt.estimators.additive_options import build_additive_options
from rosenblatt.estimators.calibrated import CalibratedPerceptron
from rosenblatt.estimators.docstrings import expand_docstring
from rosenblatt.estimators.table_origin import find_origin
from rosenblatt.estimators.update_guard import call_on_one_revision
from rosenblatt.estimators.validation import validate_rows
from rosenblatt.inspection.terms import compute_term_contributions, compute_term_importances
from rosenblatt.parameters import AdditiveParameters, SearchParameters
from rosenblatt.preprocessing.table.encoders import NumericEncoder
from rosenblatt.preprocessing.table.moments import compute_moments

if TYPE_CHECKING:
    import polars as pl

    from rosenblatt.estimators.encoder import TableEncoder
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

_COLUMN_OPTIONS = ("numeric", "categorical", "text", "ignore", "missing")
_IMPUTATION_SAMPLE_SIZE = 2000
# Values are clipped to this magnitude before their moments are computed, so that their squares stay finite.
_MAX_MAGNITUDE = 1e150


class _TrainingInput(NamedTuple):
    """The encoded and imputed training rows."""

    dataset: Dataset
    layout: ColumnLayout
    encoder: TableEncoder | None
    """None if the input was a numeric array."""
    owns_encoder: bool = False
    """False if the encoder is the preceding step of a pipeline."""


@expand_docstring
@dataclass(kw_only=True, eq=False, repr=False)
class AdditivePerceptron(CalibratedPerceptron, AdditiveParameters):
    """A generalised additive model with pairwise interactions, trained by the averaged perceptron.

    It has a shape function for each numeric column, a score for each category, and a few interactions. It accepts a
    raw table, with missing values, categories, dates and text, or a numeric array with NaN for missing values.
    Cross-validation selects the smoothness of the shape functions and the interactions, and calibrates the
    probabilities.

    Parameters
    ----------
    interactions : "auto", int or list of pairs
        The pairs of columns that get an interaction term, by name or by index from 0. With "auto" the search selects
        up to 16, and with an integer up to that many.
    monotonic_cst : dict, array-like or None
        For two classes: 1 if the odds of `positive_class_` may only increase with a column, -1 if they may only
        decrease, and 0 for no constraint. It is a dict by name, or has an entry for each column. A constrained column
        must be numeric or an ordered categorical, and is in no interaction.
    numeric : list of str or None
        Columns to use as numbers. This and the next four parameters are those of `TableEncoder`.
    categorical : list of str or None
        Columns to use as categories.
    text : list of str or None
        Columns to use as free text.
    ignore : list of str or None
        Columns to drop.
    missing : list of str or None
        Additional strings that denote a missing value.
    class_weight : dict, "balanced" or None
        The weight of each class's rows, in training and in calibration.
    cv : int, splitter or iterable
        As for `PerceptronCV`.
    threshold : float or None
        For two classes, the minimum probability of `positive_class_` at which `predict` returns it.
    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    terms_ : list of tuple of str
        The one or two columns of each term, in descending order of importance.
    term_importances_ : ndarray of shape (n_terms,)
        The standard deviation of each term's contribution to the log-odds of the training rows.
    feature_importances_ : ndarray of shape (n_columns,)
        The same for each input column, in order. An interaction's variance is split equally between its columns.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The constant part of `decision_function`.
    encoder_ : TableEncoder or None
        The encoder of a table's columns. It is None if X was a numeric array.
    cv_scores_ : dict
        The model's `accuracy`, `log_loss` and, for two classes, `auc`, on rows that it was not trained on.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if X had any.

    Examples
    --------
    >>> from rosenblatt import AdditivePerceptron, read_table
    >>> model = AdditivePerceptron().fit(*read_table("examples/customers.csv", label="buys"))
    >>> model.terms_[0], model.predict({"age": 70, "pay": None, "town": "Lyon"}).tolist()
    (('pay',), ['yes'])
    """

    @classmethod
    def _from_result(cls, result: TrainingResult, feature_names: Array | None) -> Self:
        assert result.search is not None
        parameter_names = cls._get_param_names()
        parameters = {name: value for name, value in result.search.parameters.items() if name in parameter_names}
        estimator = cls(**parameters)
        estimator._set_encoder(None)
        return estimator._set_fitted_state(result, feature_names)

    def _set_encoder(self, encoder: TableEncoder | None) -> None:
        self.encoder_ = encoder
        # This encoder names the terms. In a pipeline it is the preceding step, and `encoder_` is None.
        self._naming_encoder = encoder

    def _set_fitted_state(self, result: TrainingResult, feature_names: Array | None) -> Self:
        """Set the fitted attributes. With an encoder, those that describe the input are copied from it."""
        super()._set_fitted_state(result, feature_names)
        if self.encoder_:
            self.n_features_in_ = self.encoder_.n_features_in_
            if self.encoder_.features_.schema.has_header:
                self.feature_names_in_ = self.encoder_.feature_names_in_
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Self:
        """Select the smoothness and the interactions, fit the model, and calibrate its scores.

        Parameters
        ----------
        X : table, array-like or sparse matrix
            A pandas or Polars frame, a dict of columns, a list of records, or rows of numbers.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. A row of weight 0 is ignored.
        groups : array-like of shape (n_samples,), optional
            No fold is validated on a group that it was trained on. By default, the groups come from a table's ID column
            with repeated values.
        time : array-like of shape (n_samples,), optional
            Numbers or dates. Each fold is then validated on a later period than it was trained on.

        Returns
        -------
        self
            The fitted estimator.
        """
        dataset, layout, encoder, owns_encoder = self._prepare_training_input(
            X, y, sample_weight, infers_groups=groups is None and time is None
        )
        dataset, folds = self._prepare_cross_validation(dataset, groups, time)
        positive_index = self._find_positive_index(dataset.classes)
        features = encoder.features_ if encoder else None
        options = build_additive_options(self, layout, features, len(dataset.classes), positive_index)
        parameters = self._build_search_parameters(folds)

        def run_search(on_progress: ProgressCallback | None) -> TrainingResult:
            problem = SearchProblem(
                parameters,
                InMemorySource(dataset),
                folds=folds,
                positive=positive_index,
                additive=options,
                layout=layout if features else None,
                on_progress=on_progress,
            )
            result = train_by_search(problem)
            result.search.parameters |= {"interactions": self.interactions, "monotonic_cst": self.monotonic_cst}
            result.search.parameters |= {
                name: value for name, value in self._get_column_options().items() if value is not None
            }
            self._set_encoder(encoder if owns_encoder else None)
            self._naming_encoder = encoder
            return result

        return self._run_training(run_search, feature_names=None)

    def _get_column_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COLUMN_OPTIONS}

    def _prepare_training_input(self, X: Any, y: Any, sample_weight: Any, infers_groups: bool) -> _TrainingInput:
        """Return the encoded rows. With `infers_groups`, an ID column of a table may define groups."""
        column_options = self._get_column_options()
        has_column_options = any(value is not None for value in column_options.values())
        origin = find_origin(X)
        if has_column_options and (origin or sparse.issparse(X)):
            raise InputError("X is already encoded, so options such as 'categorical' belong on its TableEncoder.")
        owns_encoder = has_column_options or _is_table(X)
        if owns_encoder:
            from rosenblatt.estimators.encoder import TableEncoder

            X, origin = TableEncoder(**column_options)._fit_and_encode(X, finds_groups=infers_groups)
        if origin is None:
            return self._prepare_matrix(X, y, sample_weight)

        dataset, _ = self._build_dataset(X, y, sample_weight)
        if infers_groups:
            origin.assign_groups(dataset)
        return _TrainingInput(dataset, origin.encoder.features_.build_layout(), origin.encoder, owns_encoder)

    def _prepare_matrix(self, X: Any, y: Any, sample_weight: Any) -> _TrainingInput:
        dataset, _ = self._build_dataset(X, y, sample_weight)
        layout = _build_matrix_layout(dataset.X)
        dataset.X = layout.impute_missing(dataset.X)
        return _TrainingInput(dataset, layout, encoder=None)

    def _build_search_parameters(self, folds: list[Fold] | None) -> SearchParameters:
        parameters = self.get_params(deep=False)
        shared_parameters = {name: value for name, value in parameters.items() if hasattr(SearchParameters, name)}
        return replace(SearchParameters(**shared_parameters), kernel="additive", cv=self._count_folds(folds))

    def _prepare_input(self, X: Any, allow_fortran_order: bool = False) -> Matrix:
        if self.encoder_:
            return self.encoder_._encode(X)
        X = validate_rows(self, X)
        layout = cast(AdditiveModel, self._result.model).basis.layout
        if np.isnan(layout.fill_values).any():  # Without fill values, a missing value is an error.
            check_value_range(X)
        elif np.isinf(X.data if is_sparse(X) else X).any():
            raise InputError("X has an infinite value. Replace it with NaN if the value is missing.")
        return X

    def _compute_scores(self, X: Any) -> Array:
        return call_on_one_revision(self, super()._compute_scores, X)

    def _get_table_features(self) -> TableFeatureEncoder | None:
        return self._naming_encoder.features_ if self._naming_encoder else None

    def _compute_term_importances(self) -> dict[tuple[str, ...], float]:
        return compute_term_importances(self._get_result(), self._get_table_features())

    def compute_contributions(self, X: Any) -> Array:
        """Return the contribution of each term to the log-odds of each row.

        Parameters
        ----------
        X : table, array-like or sparse matrix
            The rows, in the form that `predict` takes.

        Returns
        -------
        ndarray of shape (n_samples, n_terms) or (n_samples, n_terms, n_classes)
            In the order of `terms_`. The sum over the terms, plus `intercept_`, is `decision_function`. So with two
            classes, a positive contribution favours `classes_[1]`.
        """
        result = self._get_result()
        contributions = compute_term_contributions(result, self._get_table_features(), self._prepare_input(X))
        return contributions[..., 0] if len(self.classes_) == 2 else contributions

    def get_term_table(self, term: str | tuple[str, ...]) -> pl.DataFrame:
        """Return the scores of one term at its knots or categories.

        Parameters
        ----------
        term : str or tuple of str
            A column's name, or the two names of an interaction. A part of a date has a name such as "joined (month)".

        Returns
        -------
        polars.DataFrame
            The values under the columns' names, with null for a missing number. Then `score`, which favours
            `positive_class_`, its `standard_error`, and `row_count`, the approximate number of training rows there.
            More than two classes have the columns `score_CLASS` and `standard_error_CLASS` for each class.
        """
        from rosenblatt.inspection.term_tables import build_term_table

        return build_term_table(self._get_result(), self._get_table_features(), term)

    @property
    def feature_importances_(self) -> Array:
        importances = self._compute_term_importances()
        if self._naming_encoder:
            variances = dict.fromkeys(self._naming_encoder.uses_, 0.0)
        else:
            variances = {f"x{index}": 0.0 for index in range(self.n_features_in_)}
        for columns, importance in importances.items():
            for name in columns:
                variances[name] += importance**2 / len(columns)
        return np.sqrt(list(variances.values()))

    @property
    def terms_(self) -> list[tuple[str, ...]]:
        return list(self._compute_term_importances())

    @property
    def term_importances_(self) -> Array:
        return np.array(list(self._compute_term_importances().values()))

    @property  # type: ignore[misc]  # It is read-only, unlike the base class's.
    def intercept_(self) -> Array:
        result = self._get_result()
        intercept, _ = get_terms(result.model, result.feature_means)
        return intercept

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        return tags


def _is_table(X: Any) -> bool:
    """Return whether X has column names, or cells that are objects or strings."""
    if sparse.issparse(X):
        return False
    if hasattr(X, "columns") or hasattr(X, "keys"):
        return True
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        return True
    return np.asarray(X).dtype.kind in "OUT"


def _build_matrix_layout(X: Matrix) -> ColumnLayout:
    """Return the layout of a numeric matrix. If X is dense, it has fill values, from the means of a sample."""
    layout = ColumnLayout.from_matrix(X)
    if is_sparse(X):
        return layout
    sample = sample_rows(X, _IMPUTATION_SAMPLE_SIZE)
    sample = np.nan_to_num(sample, nan=np.nan).astype(float).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    _, means, squared_deviation_sums = compute_moments(sample)
    standard_deviations = np.sqrt(squared_deviation_sums / min(len(X), _IMPUTATION_SAMPLE_SIZE))
    centres = 0 * means
    scales = centres + 1
    numeric_encoder = NumericEncoder(means, centres, scales).mark_missing_values(standard_deviations)
    return replace(layout, fill_values=numeric_encoder.fill_values)
