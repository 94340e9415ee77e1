"""Express an additive model's terms in the names and units of the input columns."""

from collections import defaultdict
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from rosenblatt.core.data.matrix import CsrParts, Matrix, is_sparse
from rosenblatt.core.model_selection.result import CalibratedResult
from rosenblatt.core.models.additive.model import AdditiveModel
from rosenblatt.core.models.additive.terms import CategoricalAxis, NumericAxis, Term, find_directions, get_terms
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.solvers.newton.additive.standard_errors import compute_term_standard_errors
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.preprocessing.base import FeatureEncoder
from rosenblatt.preprocessing.table.encoders import CategoryEncoder
from rosenblatt.preprocessing.table.schema import describe_values

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

MISSING_LABEL = "(missing)"
OTHER_LABEL = "(other)"
UNSEEN_LABEL = "(unseen)"

_RELATIVE_ROUNDING_ERROR = 4 * np.finfo(float).eps


class NamedAxis(NamedTuple):
    """One input of a term, with the points at which the term's scores are tabulated."""

    name: str
    """Such as "age", or "joined (month)"."""
    source_column: str
    """The name of the table column that the input is derived from."""
    labels: list[str]
    """The label of each point."""
    knots: Array | None
    """For a number or a date, the value of each point but the last, in the column's units."""
    date_kind: str | None = None
    """For a date column, its entry in `Schema.date_kinds`, or "date" if it has none."""


class Histogram(NamedTuple):
    """The numbers of rows in bins of equal width, whose edges are in the column's units."""

    edges: Array
    counts: Array


class NamedTerm(NamedTuple):
    """A shape function, which has one axis, or an interaction, which has two."""

    axes: tuple[NamedAxis, ...]
    scores: Array
    """With a dimension for each axis, and a last dimension for the outputs."""
    row_fractions: Array
    """The fraction of the training rows at each point, with a dimension for each axis."""
    importance: float
    standard_errors: Array | None = None
    """Shaped as `scores`, if they were requested and the model has them for this term."""
    histogram: Histogram | None = None
    """For a shape function, the distribution of the training rows, if the model stores it."""

    def get_standard_errors(self) -> Array:
        """Return `standard_errors`, or NaN in their shape."""
        return np.full_like(self.scores, np.nan) if self.standard_errors is None else self.standard_errors

    @property
    def name(self) -> str:
        return " × ".join(axis.name for axis in self.axes)


def build_named_terms(
    result: TrainingResult, features: FeatureEncoder | None, sign: float = 1.0, with_errors: bool = False
) -> tuple[Array, list[NamedTerm]]:
    """Return the intercepts, and the terms in descending order of importance.

    `features` is a table's encoder, or None for a model of arrays, whose columns are named x0, x1 and so on. With a
    `sign` of -1, the scores favour the first class. `with_errors` requests the standard errors.
    """
    table_features = cast("TableFeatureEncoder | None", features)
    intercept, terms = get_terms(result.model, result.feature_means)
    named_terms = [_name_term(term, table_features, sign) for term in terms]
    if isinstance(result, CalibratedResult) and result.distributions and result.distributions.histograms:
        bins = result.distributions.histograms
        for column, (edges, counts) in enumerate(zip(bins.edges, bins.counts, strict=True)):
            histogram = Histogram(_decode_numbers(edges, column, table_features), counts[1:-2])
            named_terms[column] = named_terms[column]._replace(histogram=histogram)
    if with_errors and isinstance(result.model, AdditiveModel) and result.feature_means is not None:
        for index, errors in compute_term_standard_errors(result.model, result.feature_means).items():
            # An unseen category may have added a point, which has no standard error.
            padding = [(0, new - old) for new, old in zip(named_terms[index].scores.shape, errors.shape, strict=True)]
            named_terms[index] = named_terms[index]._replace(
                standard_errors=np.pad(errors, padding, constant_values=np.nan)
            )
    return sign * intercept, sorted(named_terms, key=lambda term: -term.importance)


def _name_term(term: Term, features: TableFeatureEncoder | None, sign: float) -> NamedTerm:
    named_axes = tuple(_name_axis(axis, features) for axis in term.axes)
    named_term = NamedTerm(named_axes, sign * term.scores, term.row_fractions, term.importance)
    for dimension, axis in enumerate(term.axes):
        if isinstance(axis, CategoricalAxis) and features:
            named_term = _add_unseen_point(named_term, dimension, axis, _get_category_encoder(axis, features))
    return named_term


def _name_axis(axis: NumericAxis | CategoricalAxis, features: TableFeatureEncoder | None) -> NamedAxis:
    if isinstance(axis, NumericAxis):
        return _name_numeric_axis(axis, features)
    if features is None:  # The estimator has been separated from its pipeline's encoder.
        name = _get_source_column(axis.column, features)
        labels = [_get_source_column(column, features) for column in axis.level_columns.tolist()]
        return NamedAxis(name, name, [*labels, OTHER_LABEL], knots=None)
    encoder = _get_category_encoder(axis, features)
    labels = [encoder.categories[column - axis.column] or MISSING_LABEL for column in axis.level_columns.tolist()]
    return NamedAxis(encoder.name, _get_source_column(axis.column, features), [*labels, OTHER_LABEL], knots=None)


def _name_numeric_axis(axis: NumericAxis, features: TableFeatureEncoder | None) -> NamedAxis:
    source_column = _get_source_column(axis.column, features)
    name = features.get_feature_names([axis.column])[0] if features else source_column
    knots = axis.knots
    date_kind = None
    if features and axis.column < len(features.schema.numeric_columns):
        centre = features.numeric_encoder.centres[axis.column]
        knots = _remove_rounding_errors(_decode_numbers(knots, axis.column, features), centre)
        if name in features.schema.date_columns:
            date_kind = features.schema.date_kinds.get(name, "date")
    if date_kind:
        labels = [description.removeprefix(" = ") for description in describe_values("", knots, is_date=True)]
    else:
        labels = [repr(knot).removesuffix(".0") for knot in knots.tolist()]
    return NamedAxis(name, source_column, [*labels, MISSING_LABEL], knots, date_kind)


def _decode_numbers(values: Array, column: int, features: TableFeatureEncoder | None) -> Array:
    """Return encoded values of a numeric input in the units of its column."""
    if features is None or column >= len(features.schema.numeric_columns):
        return values
    return values * features.numeric_encoder.scales[column] + features.numeric_encoder.centres[column]


def _remove_rounding_errors(knots: Array, centre: float) -> Array:
    """Return each knot with as few digits as the error of inverting its scaling allows, such as 0 for 1e-17."""
    errors = np.maximum(_RELATIVE_ROUNDING_ERROR * (abs(knots) + abs(centre)), np.finfo(float).tiny)
    digit_counts = -np.ceil(np.log10(errors)).astype(int)
    rounded_knots = np.array(list(map(round, knots.tolist(), digit_counts.tolist(), strict=True))) + 0.0
    return rounded_knots if (np.diff(rounded_knots) > 0).all() else knots


def _get_source_column(feature_index: int, features: TableFeatureEncoder | None) -> str:
    if features is None:
        return f"x{feature_index}"
    return features.get_source_column(feature_index)


def _get_category_encoder(axis: CategoricalAxis, features: TableFeatureEncoder) -> CategoryEncoder:
    input_index = int(np.searchsorted(features.feature_offsets, axis.column))
    return features.category_encoders[input_index - len(features.schema.numeric_columns)]


def _add_unseen_point(term: NamedTerm, dimension: int, axis: CategoricalAxis, encoder: CategoryEncoder) -> NamedTerm:
    """Return the term with the scores of an unseen category, along `dimension`.

    They replace the scores of `OTHER_LABEL`, unless known categories share that point. In that case they get a new
    point, `UNSEEN_LABEL`.
    """
    if not len(encoder.imputation.codes):
        return term
    level_weights = encoder.imputation.to_dense(len(encoder.categories))[axis.level_columns - axis.column]
    point_weights = np.append(level_weights, 1 - level_weights.sum())
    unseen_scores = np.expand_dims(np.tensordot(point_weights, term.scores, (0, dimension)), dimension)
    if len(axis.level_columns) == len(encoder.categories):
        known_scores = np.delete(term.scores, -1, dimension)
        return term._replace(scores=np.concatenate([known_scores, unseen_scores], dimension))
    axes = list(term.axes)
    axes[dimension] = axes[dimension]._replace(labels=[*axes[dimension].labels, UNSEEN_LABEL])
    scores = np.concatenate([term.scores, unseen_scores], dimension)
    row_fractions = np.insert(term.row_fractions, axis.point_count, 0, dimension)
    return term._replace(axes=tuple(axes), scores=scores, row_fractions=row_fractions)


def compute_term_importances(result: TrainingResult, features: FeatureEncoder | None) -> dict[tuple[str, ...], float]:
    """Return the importances of an additive model's terms, by their source columns, in descending order.

    An importance is a standard deviation of the log-odds. The variances of a date's parts are summed, as are those of
    a text's features.
    """
    table_features = cast("TableFeatureEncoder | None", features)
    variances = defaultdict[tuple[str, ...], float](float)
    _, terms = build_named_terms(result, features)
    for term in terms:
        source_columns = tuple(dict.fromkeys(axis.source_column for axis in term.axes))
        variances[source_columns] += term.importance**2
    for feature_index, variance in _compute_linear_variances(cast(CalibratedResult, result)).items():
        variances[(_get_source_column(feature_index, table_features),)] += variance
    ranked_columns = sorted(variances, key=lambda columns: -variances[columns])
    return {columns: variances[columns] ** 0.5 for columns in ranked_columns}


def compute_term_contributions(result: TrainingResult, features: FeatureEncoder | None, X: Matrix | CsrParts) -> Array:
    """Return the contributions to X, with shape (rows, terms, outputs), in the order of `compute_term_importances`."""
    table_features = cast("TableFeatureEncoder | None", features)
    model = cast(AdditiveModel, result.model)
    term_indices = {columns: index for index, columns in enumerate(compute_term_importances(result, features))}
    if isinstance(X, CsrParts):
        X = X.to_csr()
    # Each term reads one or two columns, which is slow in row-major storage.
    X = X.tocsc() if is_sparse(X) else np.asfortranarray(X)
    contributions = np.zeros((len(term_indices), X.shape[0], len(model.get_intercept())))
    _, terms = model.compute_terms(result.feature_means)
    for term in terms:
        columns = tuple(dict.fromkeys(_get_source_column(axis.column, table_features) for axis in term.axes))
        contributions[term_indices[columns]] += term.compute_contributions(X)

    linear_model = model.extract_linear_model()
    linear_features = _compute_linear_variances(cast(CalibratedResult, result))
    for name, group in groupby(linear_features, partial(_get_source_column, features=table_features)):
        indices = np.array(list(group))
        contributions[term_indices[name,]] += X[:, indices] @ linear_model.to_dense(indices).coef.T
    return contributions.swapaxes(0, 1)


def summarise_terms(result: TrainingResult, features: FeatureEncoder | None) -> list[dict[str, Any]]:
    """Return the `columns`, `importance` and `direction` of each term of an additive model, from the most important."""
    _, terms = build_named_terms(result, features, 1 if result.positive_index else -1)
    # A date has several terms, so it has no one direction.
    directions: dict[tuple[str, ...], int] = {
        (term.name,): _find_direction(term) for term in terms if not term.axes[0].date_kind
    }
    return [
        {"columns": list(columns), "importance": importance, "direction": directions.get(columns, 0)}
        for columns, importance in compute_term_importances(result, features).items()
    ]


def _find_direction(term: NamedTerm) -> int:
    """Return 1 if the shape function of a two-class model only increases, -1 if it only decreases, and otherwise 0."""
    if len(term.axes) > 1 or term.axes[0].knots is None or term.scores.shape[-1] > 1:
        return 0
    return int(find_directions(term.scores[:-1])[0])


def _compute_linear_variances(result: CalibratedResult) -> dict[int, float]:
    """Return the variance of the contribution of each feature that is in no term, such as an n-gram, by its index."""
    model = cast(AdditiveModel, result.model)
    basis = model.basis
    passthrough_indices = np.flatnonzero(basis.passthrough_columns >= basis.layout.input_offsets[-1])
    feature_indices = basis.passthrough_columns[passthrough_indices]
    coef = model.extract_linear_model().to_dense(feature_indices).coef
    standard_deviations = result.summary.column_statistics.standard_deviations
    standardised_coef = coef * standard_deviations[basis.passthrough_offset + passthrough_indices]
    variances = np.mean(standardised_coef**2, axis=0)
    return dict(zip(feature_indices.tolist(), variances.tolist(), strict=True))
