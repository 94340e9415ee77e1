"""Rank the features of a linear model by importance."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from rosenblatt.core.data.matrix import CsrMatrix, as_matrix
from rosenblatt.core.model_selection.column_scaling import compute_column_statistics
from rosenblatt.core.models.additive.terms import NumericAxis, SupportsTerms, Term, find_directions, get_terms
from rosenblatt.core.models.linear import LinearModel, SupportsLinearWeights
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.training.data_source import DataSource, sample_source
from rosenblatt.core.training.in_memory import InMemorySource
from rosenblatt.core.training.result import TrainingResult
from rosenblatt.preprocessing.base import FeatureEncoder

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

# The sizes of the samples from which importances are estimated.
_SAMPLE_ROW_COUNT = 4000
_SAMPLE_TEXT_COUNT = 500


class _RankedWeight(NamedTuple):
    """The weight of one feature or phrase for one output."""

    feature_name: str
    output_index: int
    weight: float
    """In the units of the input file."""
    importance: float


def build_display_model(result: TrainingResult, features: FeatureEncoder, columns: Array) -> LinearModel:
    """Return the linear model of `columns` in the input file's units. For two classes, it favours the positive one."""
    model = result.linear_model.absorb_scaling(features.build_scaling()).to_dense(columns)
    if result.positive_index == 0:
        return model.negate()
    return model


def find_top_weights(
    result: TrainingResult, features: FeatureEncoder, source: DataSource, count: int = 10
) -> list[dict[str, Any]]:
    """Return the `count` most important weights, in descending order, or an empty list if the model is not linear.

    Each has the keys "feature", "weight", "favours", "against" and "effect". The "effect" is the importance: the
    standard deviation of the feature's contribution to the scores, without outliers. So a large weight on a rare
    category ranks low. Weights are in the input file's units. That of a word or a phrase is its contribution to a
    text's score, including all its character n-grams.
    """
    if not isinstance(result.model, SupportsLinearWeights):
        return []
    sign = 1 if result.positive_index else -1
    weights = result.model.get_sparse_weights() * sign
    ranked_weights = _rank_column_weights(weights, features, source, count)
    if features.has_text:  # Only tables have text.
        ranked_weights += _rank_phrase_weights(weights, cast("TableFeatureEncoder", features), count)
    ranked_weights.sort(key=lambda ranked_weight: -np.float32(ranked_weight.importance))
    return [_serialise_weight(ranked_weight, result) for ranked_weight in ranked_weights[:count]]


def _rank_column_weights(
    weights: CsrMatrix, features: FeatureEncoder, source: DataSource, count: int
) -> list[_RankedWeight]:
    """Return the `count` most important weights of numeric and one-hot features, which precede any text features."""
    column_count = features.feature_count
    if features.has_text:
        column_count = int(features.build_layout().input_offsets[-1])
    if not column_count:
        return []
    sample = sample_source(source, _SAMPLE_ROW_COUNT)
    sample = replace(sample, X=as_matrix(sample.X[:, :column_count]))
    statistics = compute_column_statistics(InMemorySource(sample), None)[0]
    scales = features.build_scaling().scales[:column_count]
    return _select_top_weights(
        weights[:column_count], 1 / scales, statistics.standard_deviations, features.get_feature_names, count
    )


def _rank_phrase_weights(weights: CsrMatrix, features: TableFeatureEncoder, count: int) -> list[_RankedWeight]:
    """Return the `count` most important words and phrases in the encoder's sample of texts."""
    text_samples = [texts[:_SAMPLE_TEXT_COUNT] for texts in features.text_samples]
    if not text_samples:
        return []
    occurrences = features.extract_phrases(text_samples)
    phrases, phrase_ids, occurrence_counts = np.unique(
        np.array(occurrences.phrases, object), return_inverse=True, return_counts=True
    )
    # This matrix of shape (phrases, occurrences) sums the occurrences of each phrase.
    indicator = sparse.csr_array((np.ones(len(phrase_ids)), (phrase_ids, np.arange(len(phrase_ids)))))
    total_contributions = indicator @ occurrences.feature_matrix @ weights
    frequencies = occurrence_counts / max(map(len, text_samples))
    standard_deviations = np.sqrt(frequencies * (1 - frequencies))
    return _select_top_weights(
        total_contributions, 1 / occurrence_counts, standard_deviations / occurrence_counts, phrases.take, count
    )


def _select_top_weights(
    weights: CsrMatrix,
    display_factors: Array,
    importance_factors: Array,
    get_feature_names: Callable[[list[int]], Iterable[str]],
    count: int,
) -> list[_RankedWeight]:
    """Return the `count` most important entries of `weights`, of shape (features, outputs), in descending order.

    An entry's displayed weight is its value times its feature's `display_factors`. Its importance is its magnitude
    times its feature's `importance_factors`.
    """
    entries = weights.tocoo()
    importances = abs(entries.data) * importance_factors[entries.row]
    top_entries = np.flatnonzero(importances > 0)
    if len(top_entries) > count:
        top_entries = top_entries[np.argpartition(-importances[top_entries], count)[:count]]
    # In float32 the two categories of a binary column tie, so their order does not depend on the last bit.
    top_entries = top_entries[np.lexsort((top_entries, -importances[top_entries].astype(np.float32)))]

    feature_indices = entries.row[top_entries]
    displayed_weights = entries.data[top_entries] * display_factors[feature_indices]
    records = zip(
        get_feature_names(feature_indices.tolist()),
        entries.col[top_entries].tolist(),
        displayed_weights.tolist(),
        importances[top_entries].tolist(),
        strict=True,
    )
    return [_RankedWeight(*record) for record in records]


def _serialise_weight(ranked_weight: _RankedWeight, result: TrainingResult) -> dict[str, Any]:
    """Return the weight as a JSON object. With more than two classes, "favours" or "against" is None."""
    is_binary = len(result.linear_model.get_intercept()) == 1
    if is_binary:
        scored_class = result.classes.item(result.positive_index)
        opposite_class = result.classes.item(1 - result.positive_index)
    else:
        scored_class = result.classes.item(ranked_weight.output_index)
        opposite_class = None
    if ranked_weight.weight > 0:
        direction = {"favours": scored_class, "against": opposite_class}
    else:
        direction = {"favours": opposite_class, "against": scored_class}
    return {
        "feature": ranked_weight.feature_name,
        "weight": ranked_weight.weight,
        **direction,
        "effect": ranked_weight.importance,
    }


def find_top_slopes(result: TrainingResult, features: FeatureEncoder, source: DataSource) -> list[dict[str, Any]]:
    """Return `find_top_weights` of an additive model's linear approximation.

    It replaces each monotonic shape function with its mean slope, and omits the others and the interactions.
    """
    assert isinstance(result.model, SupportsTerms)
    linear_model = result.model.extract_linear_model()
    _, terms = get_terms(result.model, result.feature_means)
    for term in terms:
        if len(term.axes) == 1:
            columns, weights = _linearise_term(term)
            linear_model = linear_model.add_weights(LinearModel(weights.T, np.zeros(weights.shape[1])), columns)
    return find_top_weights(replace(result, _model=linear_model), features, source)


def find_top_phrases(result: TrainingResult, features: FeatureEncoder, count: int = 10) -> list[dict[str, Any]]:
    """Return `find_top_weights` of only the words and phrases in an additive model's text columns."""
    assert isinstance(result.model, SupportsTerms)
    if not features.has_text:
        return []
    linear_result = replace(result, _model=result.model.extract_linear_model())
    weights = linear_result.linear_model.get_sparse_weights() * (1 if result.positive_index else -1)
    ranked_weights = _rank_phrase_weights(weights, cast("TableFeatureEncoder", features), count)
    return [_serialise_weight(ranked_weight, linear_result) for ranked_weight in ranked_weights]


def _linearise_term(term: Term) -> tuple[Array, Array]:
    """Return the feature indices of a term of one axis, and their linear weights, of shape (features, outputs)."""
    (axis,) = term.axes
    # An axis's last point is for a missing value or any other category.
    scores = term.scores[:-1]
    if not isinstance(axis, NumericAxis):
        return axis.level_columns, scores
    # The slope is the least-squares fit to the scores at the knots, weighted by their fractions of the rows.
    row_fractions = term.row_fractions[:-1]
    centred_knots = axis.knots - row_fractions @ axis.knots / (row_fractions.sum() or 1)
    covariances = (row_fractions * centred_knots) @ scores
    variance = row_fractions @ centred_knots**2
    slopes = covariances / (variance or 1)
    return np.array([axis.column]), slopes[None] * abs(find_directions(scores))
