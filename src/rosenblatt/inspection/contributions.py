"""Decompose a row's score into the contributions of its values, relative to the mean row."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from rosenblatt.core.data.matrix import CsrMatrix, Matrix, is_sparse, to_dense_array
from rosenblatt.core.models.additive.terms import NumericAxis, SupportsTerms, Term, get_terms
from rosenblatt.core.models.base import scores_to_labels
from rosenblatt.core.models.probabilities import apply_decision_threshold
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import split_range
from rosenblatt.inspection.top_contributions import ContributionBatch, Descriptions, RowContributions
from rosenblatt.io.tables.cells import to_string_list
from rosenblatt.persistence.features import load_scaling
from rosenblatt.persistence.model_file import ModelArtifact
from rosenblatt.preprocessing.base import EncodedRows, FeatureEncoder
from rosenblatt.preprocessing.table.schema import ParsedBlock, describe_values

if TYPE_CHECKING:
    from rosenblatt.preprocessing.table.features import TableFeatureEncoder

# The approximate number of stored values of X in one batch.
_VALUE_BATCH_SIZE = 2**20

type _TermContributions = list[tuple[Term, Array]]
"""An additive model's terms, each with its contribution to each row."""


class _MatrixEntries(NamedTuple):
    """The entries of a feature matrix in CSR layout, with the linear contribution of each."""

    indptr: Array
    columns: Array
    values: Array
    contributions: Array

    def drop_columns(self, dropped_columns: list[int]) -> _MatrixEntries:
        remaining = np.flatnonzero(~np.isin(self.columns, dropped_columns))
        indptr = np.searchsorted(remaining, self.indptr)
        return _MatrixEntries(indptr, self.columns[remaining], self.values[remaining], self.contributions[remaining])


class _PhraseContributions(NamedTuple):
    """The words and phrases of some rows' texts, concatenated in row order, with the contribution of each."""

    indptr: Array
    phrases: Array
    contributions: Array


class Explainer:
    """Computes the feature contributions of a linear or additive model.

    With more than two classes, it explains the score of each row's predicted class. In the methods, `output_indices`
    has the index of that score for each row.
    """

    def __init__(self, artifact: ModelArtifact, features: FeatureEncoder, threshold: float | None = None) -> None:
        """`threshold` overrides the model's own in the decisions that contributions may support."""
        result = artifact.result
        self._threshold = result.threshold if threshold is None else threshold
        self._artifact = artifact
        self._features = features
        self._scaling = load_scaling(artifact)
        self._model = result.model
        _, self._terms = get_terms(result.model, result.feature_means)

        linear_model = (
            result.model.extract_linear_model() if isinstance(result.model, SupportsTerms) else result.linear_model
        )
        if self._scaling:
            linear_model = linear_model.absorb_scaling(self._scaling)
        # The part of the model that is outside its terms. It takes unscaled rows.
        self._linear_model = linear_model
        self._sparse_weights = linear_model.get_sparse_weights()

        self._feature_means: Array | None = None
        if artifact.scaler_attributes and artifact.scaler_attributes["mean_"] is not None:
            self._feature_means = np.asarray(artifact.scaler_attributes["mean_"])
        elif not self._terms:
            self._feature_means = result.feature_means

    def compute_contributions(
        self, rows: EncodedRows, top: int | None, supporting: bool = False
    ) -> Iterator[RowContributions]:
        """Return an iterator over each row's `top` largest contributions, or all of them if `top` is None.

        `rows` must not have been through the model's scaler. For two classes, a positive contribution favours the
        positive class. With `supporting`, only those that favour the row's predicted class are listed.
        """
        sign = 1.0 if self._artifact.result.positive_index else -1.0
        batch_count = 1 + rows.X.size // _VALUE_BATCH_SIZE
        batches = (rows.slice_rows(slice(start, stop)) for start, stop in split_range(rows.X.shape[0], batch_count))
        return itertools.chain.from_iterable(self._explain_batch(batch, top, sign, supporting) for batch in batches)

    def _explain_batch(
        self, rows: EncodedRows, top: int | None, sign: float, supporting: bool
    ) -> list[RowContributions]:
        X_scaled = self._scaling.transform(rows.X) if self._scaling else rows.X
        scores = self._model.compute_scores(X_scaled)
        row_indices = np.arange(len(scores))
        output_indices = np.zeros(len(scores), np.int8)
        if scores.shape[1] > 1:
            output_indices = scores_to_labels(scores)

        if self._terms and is_sparse(X_scaled):
            # Each term reads one or two columns, which is slow in row-major storage.
            X_scaled = X_scaled.tocsc()
        term_contributions = [
            (term, term.compute_contributions(X_scaled)[row_indices, output_indices]) for term in self._terms
        ]
        if rows.parsed_block is not None and self._artifact.features_header is not None:
            batch = self._decompose_table(rows.X, rows.parsed_block, output_indices, term_contributions)
        else:
            batch = self._decompose_matrix(rows.X, output_indices, term_contributions)
        if supporting:
            batch.directions = np.ones(len(scores))
            if scores.shape[1] == 1:
                labels = apply_decision_threshold(scores, self._threshold, self._artifact.result.positive_index)
                batch.directions[labels == 0] = -1
        return batch.select_top(scores[row_indices, output_indices], top, sign)

    def _decompose_matrix(
        self, X: Matrix, output_indices: Array, term_contributions: _TermContributions
    ) -> ContributionBatch:
        """Return the contributions by feature. Terms are the dense features, and other columns are sparse entries."""
        fill_values = {
            axis.column: axis.fill_value if isinstance(axis, NumericAxis) else None
            for term in self._terms
            for axis in term.axes
        }
        entries = self._compute_entry_contributions(X, output_indices)
        if self._terms:
            entries = entries.drop_columns(list(fill_values))

        def describe_cells(columns: list[int], values: Array) -> list[str]:
            names = self._get_feature_names(list(set(columns)), X)
            return [
                f"{names[column]} is missing" if value == fill_values.get(column) else f"{names[column]} = {value:.10g}"
                for column, value in zip(columns, values.tolist(), strict=True)
            ]

        def describe_term(term_index: int, row_indices: Array) -> Descriptions:
            descriptions_by_axis: list[Descriptions] = []
            for axis in self._terms[term_index].axes:
                values = to_dense_array(X[row_indices, axis.column : axis.column + 1])[:, 0]
                descriptions_by_axis.append(describe_cells([axis.column] * len(row_indices), values))
            return _join_descriptions(descriptions_by_axis)

        def describe_entries(entry_indices: Array) -> list[str]:
            return describe_cells(entries.columns[entry_indices].tolist(), entries.values[entry_indices])

        no_columns = np.empty((len(output_indices), 0))  # A linear model has no terms to stack.
        dense_contributions = np.column_stack([no_columns, *(values for _, values in term_contributions)])
        return ContributionBatch(
            dense_contributions, describe_term, entries.contributions, entries.indptr, describe_entries
        )

    def _compute_entry_contributions(self, X: Matrix, output_indices: Array) -> _MatrixEntries:
        """Return the stored entries of X. Their contributions are relative to the feature means only if X is dense."""
        if is_sparse(X):
            contributions = self._get_entry_weights(X, output_indices) * X.data
            return _MatrixEntries(X.indptr, X.indices, X.data, contributions)
        row_count, feature_count = X.shape
        X_centred = X if self._feature_means is None else X - self._feature_means
        contributions = self._linear_model.to_dense().coef[output_indices] * X_centred
        return _MatrixEntries(
            indptr=np.arange(row_count + 1) * feature_count,
            columns=np.tile(np.arange(feature_count), row_count),
            values=X.ravel(),
            contributions=contributions.ravel(),
        )

    def _get_entry_weights(self, X: CsrMatrix, output_indices: Array) -> Array:
        """Return the weight of each stored entry of X, for the output of its row."""
        if not X.nnz:
            return np.empty(0)
        return self._sparse_weights[X.indices, output_indices.repeat(np.diff(X.indptr))].astype(float)

    def _get_feature_names(self, columns: list[int], X: Matrix) -> dict[int, str]:
        """Return the names of these columns of X, by index.

        An unnamed column is "x" and a number: its number in an svmlight file for sparse input, or else its index.
        """
        feature_names = self._artifact.feature_names
        if feature_names is not None:
            return {column: feature_names[column] for column in columns}
        if self._artifact.features_header or is_sparse(X):
            numbers = self._features.get_feature_names(columns)
            return {column: f"x{number}" for column, number in zip(columns, numbers, strict=True)}
        return {column: f"x{column}" for column in columns}

    def _decompose_table(
        self, X: Matrix, block: ParsedBlock, output_indices: Array, term_contributions: _TermContributions
    ) -> ContributionBatch:
        """Return the contributions by table column. Columns and interactions are dense, and phrases are sparse."""
        features = cast("TableFeatureEncoder", self._features)
        schema = features.schema
        input_contributions = self._compute_input_contributions(X, features, output_indices)
        interactions = _accumulate_terms(input_contributions, term_contributions, features)

        column_names = list(schema.numeric_columns)
        column_values = list(block.numeric_values.T)
        categorical_columns = zip(features.category_encoders, block.string_columns, strict=False)
        for input_index, (encoder, values) in enumerate(categorical_columns, len(schema.numeric_columns)):
            if date_part := schema.date_parts.get(encoder.name):
                # A month or a weekday is attributed to its date column.
                date_index = date_part[0]
                input_contributions[:, date_index] += input_contributions[:, input_index]
            else:
                column_names.append(encoder.name)
                column_values.append(values)

        # The indices into `column_names` of each dense feature: one for a column, and two for an interaction.
        columns_by_feature = [[index] for index in range(len(column_names))]
        columns_by_feature += [[column_names.index(name) for name in pair] for pair in interactions]

        def describe_feature(feature_index: int, row_indices: Array) -> Descriptions:
            descriptions_by_column: list[Descriptions] = []
            for index in columns_by_feature[feature_index]:
                name = column_names[index]
                is_date = name in schema.date_columns
                descriptions_by_column.append(describe_values(name, column_values[index][row_indices], is_date))
            return _join_descriptions(descriptions_by_column)

        dense_contributions = np.column_stack([input_contributions[:, : len(column_names)], *interactions.values()])
        text = self._compute_phrase_contributions(block, features, output_indices)
        return ContributionBatch(
            dense_contributions, describe_feature, text.contributions, text.indptr, text.phrases.__getitem__
        )

    def _compute_input_contributions(self, X: Matrix, features: TableFeatureEncoder, output_indices: Array) -> Array:
        """Return the linear contributions of the numeric and categorical inputs, of shape (rows, inputs)."""
        feature_offsets = features.feature_offsets
        coef = self._linear_model.to_dense(np.arange(feature_offsets[-1])).coef
        if is_sparse(X):
            contributions = _sum_by_input(X, coef, output_indices, feature_offsets)
        else:
            contributions = X * coef[output_indices]
        category_frequencies = [encoder.frequencies for encoder in features.category_encoders]
        mean_row = np.concatenate([features.numeric_encoder.encode_mean_row(), *category_frequencies])
        if len(mean_row):
            contributions -= np.add.reduceat(coef * mean_row, feature_offsets[:-1], axis=1)[output_indices]
        return contributions

    def _compute_phrase_contributions(
        self, block: ParsedBlock, features: TableFeatureEncoder, output_indices: Array
    ) -> _PhraseContributions:
        row_count = len(output_indices)
        if not features.text_encoders:
            return _PhraseContributions(np.zeros(row_count + 1, int), np.empty(0, object), np.empty(0))
        text_columns = block.string_columns[len(features.category_encoders) :]
        phrase_features = features.extract_phrases(map(to_string_list, text_columns))
        order = np.argsort(phrase_features.row_indices, kind="stable")
        row_indices = phrase_features.row_indices[order]
        weighted_features = phrase_features.feature_matrix[order]
        weighted_features.data *= self._get_entry_weights(weighted_features, output_indices[row_indices])
        return _PhraseContributions(
            indptr=np.searchsorted(row_indices, np.arange(row_count + 1)),
            phrases=np.array(phrase_features.phrases, object)[order],
            contributions=weighted_features.sum(axis=1),
        )


def _accumulate_terms(
    input_contributions: Array, term_contributions: _TermContributions, features: TableFeatureEncoder
) -> dict[tuple[str, ...], Array]:
    """Add each term of one source column to `input_contributions`, and return the others by their columns' names."""
    interactions = defaultdict[tuple[str, ...], Array](lambda: np.zeros(len(input_contributions)))
    for term, contributions in term_contributions:
        source_columns = tuple(dict.fromkeys(features.get_source_column(axis.column) for axis in term.axes))
        if len(source_columns) == 1:
            input_index = np.searchsorted(features.feature_offsets, term.axes[0].column, "right") - 1
            input_contributions[:, input_index] += contributions
        else:
            interactions[source_columns] += contributions
    return interactions


def _sum_by_input(X: CsrMatrix, coef: Array, output_indices: Array, feature_offsets: Array) -> Array:
    """Return w·x over the encoded columns of each numeric and categorical input, of shape (rows, inputs)."""
    row_count = len(output_indices)
    input_count = len(feature_offsets) - 1
    entries = X[:, : feature_offsets[-1]].tocoo()
    products = entries.data * coef[output_indices[entries.row], entries.col]
    input_indices = np.arange(input_count).repeat(np.diff(feature_offsets))[entries.col]
    cell_indices = entries.row.astype(np.intp) * input_count + input_indices
    sums = np.bincount(cell_indices, products, row_count * input_count)
    return sums.astype(float, copy=False).reshape(row_count, input_count)


def _join_descriptions(descriptions_by_column: list[Descriptions]) -> Descriptions:
    """Return one description for each row, such as "age = 78 and town = Oslo"."""
    if len(descriptions_by_column) == 1:
        return descriptions_by_column[0]
    return [" and ".join(descriptions) for descriptions in zip(*descriptions_by_column, strict=True)]
