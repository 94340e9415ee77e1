"""Encode the rows of a table as features: the numeric columns, then one-hot categories, then the texts."""

import bisect
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from rosenblatt.core.data.imputed_rows import ImputedRows
from rosenblatt.core.data.matrix import CsrMatrix, CsrParts, Matrix, hstack_sparse, to_dense_array
from rosenblatt.core.data.scaling import Scaling
from rosenblatt.core.models.additive.layout import ColumnLayout
from rosenblatt.core.runtime.jit import Array
from rosenblatt.errors import InputError
from rosenblatt.io.description import FileDescription
from rosenblatt.io.formats.text_lines import read_text_lines
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.cells import to_string_list
from rosenblatt.io.tables.table import Table
from rosenblatt.preprocessing.base import EncodedRows
from rosenblatt.preprocessing.table.column_reader import ColumnReader
from rosenblatt.preprocessing.table.encoders import CategoryEncoder, NumericEncoder
from rosenblatt.preprocessing.table.header import (
    load_category_encoders,
    load_numeric_encoder,
    load_schema,
    load_text_encoders,
)
from rosenblatt.preprocessing.table.imputation import IMPUTATION_DRAW_COUNT, impute_unseen_entries
from rosenblatt.preprocessing.table.labels import match_labels_to_classes
from rosenblatt.preprocessing.table.plain_text import is_plain_text
from rosenblatt.preprocessing.table.schema import MISSING_CATEGORY, UNNAMED_LABEL, ParsedBlock, Schema
from rosenblatt.preprocessing.table.shifts import ShiftDetector
from rosenblatt.preprocessing.table.statistics import TableStatistics
from rosenblatt.preprocessing.table.unseen_categories import UnseenCategoryCounter
from rosenblatt.preprocessing.text.encoders import EMBEDDING_PHRASE, HashingTextEncoder, PhraseFeatures, TextEncoder
from rosenblatt.stored_keys import NUMERIC_ENCODER_KEYS, SCHEMA_KEYS


@dataclass
class TableFeatureEncoder:
    """The `FeatureEncoder` of tables. A column belongs to the table, and a feature to the encoded matrix."""

    schema: Schema
    numeric_encoder: NumericEncoder
    category_encoders: list[CategoryEncoder]
    text_encoders: list[TextEncoder | HashingTextEncoder]
    text_samples: list[list[str]] = field(default_factory=list)
    """For each text column, a sample of its training texts. They are for the summary, and are not saved."""
    uses_category_draws: bool = False
    """Whether the model is nonlinear, so that `read_source` yields `ImputedRows` where a category is unseen."""

    @classmethod
    def from_numeric_columns(cls, names: list[str], has_header: bool) -> TableFeatureEncoder:
        """Return the encoder of a model that was fitted on a matrix. It neither scales nor imputes."""
        schema = Schema(
            column_names=[*names, UNNAMED_LABEL],
            has_header=has_header,
            label_column=UNNAMED_LABEL,
            numeric_columns=names,
            string_columns=[],
            missing_markers=[],
        )
        numeric_encoder = NumericEncoder(np.full(len(names), np.nan), np.zeros(len(names)), np.ones(len(names)))
        return cls(schema, numeric_encoder, category_encoders=[], text_encoders=[])

    @classmethod
    def from_text_encoder(cls, text_encoder: TextEncoder) -> TableFeatureEncoder:
        """Return the encoder of a `TextVectorizer`, for which no string such as NA means a missing text."""
        schema = Schema(
            column_names=[text_encoder.name, UNNAMED_LABEL],
            has_header=True,
            label_column=UNNAMED_LABEL,
            numeric_columns=[],
            string_columns=[text_encoder.name],
            missing_markers=[],
            literal_columns=[text_encoder.name],
            is_vectorizer=True,
        )
        numeric_encoder = NumericEncoder(np.empty(0), np.empty(0), np.empty(0))
        return cls(schema, numeric_encoder, category_encoders=[], text_encoders=[text_encoder])

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> TableFeatureEncoder:
        """Return the validated encoder of a model file."""
        schema = load_schema(header)
        numeric_encoder = load_numeric_encoder(header, schema)
        category_encoders = load_category_encoders(header, schema)
        text_encoders = load_text_encoders(header, schema.string_columns[len(category_encoders) :])
        return cls(schema, numeric_encoder, category_encoders, text_encoders)

    def to_header(self) -> dict[str, Any]:
        """Return the entry that `from_header` loads."""
        category_lists = [encoder.categories for encoder in self.category_encoders]
        layout = self.schema.layout.to_dict() if self.schema.layout else None
        return NUMERIC_ENCODER_KEYS.to_stored(vars(self.numeric_encoder)) | {
            "kind": "table",
            "schema": SCHEMA_KEYS.to_stored(vars(self.schema) | {"layout": layout}),
            "categories": category_lists + [None] * len(self.text_encoders),
            "imputations": [list(encoder.imputation) for encoder in self.category_encoders],
            "texts": [encoder.to_header() for encoder in self.text_encoders],
            "shares": np.concatenate([[], *(encoder.frequencies for encoder in self.category_encoders)]),
        }

    def describe_file(self) -> FileDescription:
        description = self.schema.describe_file()
        text_types = {encoder.name: "text" for encoder in self.text_encoders}
        return replace(description, column_types=description.column_types | text_types)

    @functools.cached_property
    def feature_offsets(self) -> Array:
        """The index of the first feature of each numeric and categorical column, and lastly that of the texts."""
        numeric_sizes = [1] * len(self.schema.numeric_columns)
        category_sizes = [len(encoder.categories) for encoder in self.category_encoders]
        return np.cumsum([0, *numeric_sizes, *category_sizes], dtype=np.int32)

    @functools.cached_property
    def text_offsets(self) -> list[int]:
        """The index of the first feature of each text column, and lastly `feature_count`."""
        text_sizes = [encoder.feature_count for encoder in self.text_encoders]
        return np.cumsum([self.feature_offsets[-1], *text_sizes]).tolist()

    @property
    def _category_offsets(self) -> Array:
        """The index of the first feature of each categorical column."""
        return self.feature_offsets[len(self.schema.numeric_columns) : -1]

    @property
    def feature_count(self) -> int:
        return self.text_offsets[-1]

    @property
    def has_text(self) -> bool:
        return bool(self.text_encoders)

    def read_source(self, source: InputFile, read_options: ReadOptions, classes: Array | None) -> Iterator[EncodedRows]:
        """Yield the encoded blocks of a file, and then report skipped rows and unseen categories to `on_note`."""
        labelled = classes is not None
        table, schema = self._open_table(source, read_options, labelled)
        may_be_multilabel = schema.label_separators is not None or not schema.label_spellings
        reader = ColumnReader(schema, table, labelled, read_options, may_be_multilabel=may_be_multilabel)
        # An update adds the unseen categories to the model, so it does not report them.
        unseen_counter = None if read_options.extends_model else UnseenCategoryCounter()
        shift_detector = self.make_shift_detector()
        for block in reader:
            shift_detector.add_blocks([block])
            y = None
            if classes is not None and block.labels is not None:
                y = match_labels_to_classes(block.labels, classes)
            X = self.encode_block(replace(block, numeric_values=block.numeric_values.copy()), unseen_counter)
            if self.uses_category_draws:
                X = self.attach_category_draws(X)

            yield EncodedRows(
                X, y, block.passthrough_columns, block, block.line_numbers, table.name, table.position_unit
            )

        if reader.has_skipped_rows:
            read_options.on_note(f"{table.name}: {reader.describe_parsing()}.")
        if warning := reader.describe_dropped_rows():
            read_options.on_warning(warning)
        if unseen_counter:
            for note in unseen_counter.describe_columns(table.name):
                read_options.on_note(note)
            for warning in shift_detector.describe_columns(table.name):
                read_options.on_note(warning)
                read_options.on_warning(warning)

    def make_shift_detector(self) -> ShiftDetector:
        return ShiftDetector(self.schema, self.numeric_encoder)

    def _open_table(self, source: InputFile, read_options: ReadOptions, labelled: bool) -> tuple[Table, Schema]:
        """Return the table of an input file, and the schema with which to read it."""
        has_single_text_input = len(self.text_encoders) == len(self.schema.input_columns) == 1
        if has_single_text_input and not labelled and is_plain_text(source, read_options, self.schema):
            table = read_text_lines(source, self.text_encoders[0].name)
            return table, replace(self.schema.adapt_to_table(table, read_options), has_header=True)
        if source.format == "svmlight":
            raise InputError(f"{source.name} is an svmlight file, but the model was trained on a table.")
        table = self.schema.open_source(source, read_options, labelled)
        return table, self.schema.adapt_to_table(table, read_options, labelled)

    def encode_block(self, block: ParsedBlock, unseen_counter: UnseenCategoryCounter | None = None) -> Matrix:
        """Return the feature matrix, which is dense if every column is numeric. It overwrites the block's numbers."""
        if not block.string_columns:
            return self.numeric_encoder.encode(block.numeric_values)
        codes = np.empty((len(self.category_encoders), len(block.numeric_values)), np.int32)
        for encoder, values, column_codes in zip(self.category_encoders, block.string_columns, codes, strict=False):
            column_codes[:] = encoder.encode_column(values)
            if unseen_counter and column_codes.min(initial=0) < 0:
                unseen_counter.add_categories(encoder.name, values.filter(column_codes < 0).fill_null(MISSING_CATEGORY))
        rows = self.encode_numbers_and_codes(block.numeric_values, codes.T)
        text_columns = map(to_string_list, block.string_columns[len(self.category_encoders) :])
        return self.append_text_features(rows, text_columns).to_csr()

    def encode_numbers_and_codes(self, numeric_values: Array, codes: Array) -> CsrParts:
        """Return the numeric and one-hot features. Both arguments are rows × columns, and a code of -1 is imputed."""
        is_seen = codes >= 0
        values = np.concatenate([self.numeric_encoder.encode(numeric_values), is_seen], axis=1)
        row_count, column_count = values.shape
        indices = np.zeros(values.shape, np.int32)
        np.maximum(codes, 0, out=indices[:, numeric_values.shape[1] :])
        indices += self.feature_offsets[:-1]
        indptr = np.arange(row_count + 1, dtype=np.int32) * column_count
        shape = (row_count, int(self.feature_offsets[-1]))
        rows = CsrParts(values.ravel(), indices.ravel(), indptr, shape, values.size)
        if is_seen.all():
            return rows
        return impute_unseen_entries(rows, ~is_seen, len(self.schema.numeric_columns), self._imputation_matrix)

    def append_text_features(self, rows: CsrParts, text_columns: Iterable[list[str]]) -> CsrParts:
        """Return `rows`, the result of `encode_numbers_and_codes`, with the features of each text column appended."""
        matrices = [encoder.encode(texts) for encoder, texts in zip(self.text_encoders, text_columns, strict=True)]
        if rows.shape[1]:
            matrices.insert(0, rows)
        if len(matrices) == 1:
            return matrices[0]
        return hstack_sparse(matrices)

    def extract_phrases(self, text_columns: Iterable[list[str]]) -> PhraseFeatures:
        """Return the phrases of all the text columns, named as in explanations, with `feature_count` features each."""
        row_indices = []
        names = []
        matrices = []
        for encoder, offset, texts in zip(self.text_encoders, self.text_offsets, text_columns, strict=False):
            phrase_features = encoder.extract_phrases(texts)
            row_indices.append(phrase_features.row_indices)
            names += [_describe_phrase(encoder.name, phrase) for phrase in phrase_features.phrases]
            matrix = phrase_features.feature_matrix
            shape = (len(phrase_features.row_indices), self.feature_count)
            matrices.append(sparse.csr_array((matrix.data, matrix.indices + offset, matrix.indptr), shape))
        return PhraseFeatures(np.concatenate(row_indices), names, sparse.vstack(matrices, "csr"))

    @functools.cached_property
    def _imputation_matrix(self) -> CsrMatrix:
        """The encoding of an unseen value in each categorical column, as categorical columns × features."""
        imputations = [encoder.imputation for encoder in self.category_encoders]
        indices = [
            offset + imputation.codes for offset, imputation in zip(self._category_offsets, imputations, strict=True)
        ]
        weights = np.concatenate([imputation.weights for imputation in imputations])
        indptr = np.cumsum([0, *map(len, indices)])
        return sparse.csr_array((weights, np.concatenate(indices), indptr), (len(imputations), self.feature_count))

    def draw_category_codes(self) -> list[Array]:
        """Return, for each categorical column, the codes over which a nonlinear model averages."""
        return [encoder.imputation.draw_codes(seed=index) for index, encoder in enumerate(self.category_encoders)]

    @functools.cached_property
    def _category_draws(self) -> Array:
        """The result of `draw_category_codes` as a Boolean matrix of draws × one-hot features."""
        numeric_count = len(self.schema.numeric_columns)
        draws = np.zeros((IMPUTATION_DRAW_COUNT, self.feature_offsets[-1] - numeric_count), bool)
        for offset, codes in zip(self._category_offsets - numeric_count, self.draw_category_codes(), strict=True):
            draws[np.arange(len(codes)), offset + codes] = True
        return draws

    def attach_category_draws(self, X: Matrix) -> Matrix:
        """Return the encoded rows `X`, as `ImputedRows` if any category in them is mean-imputed."""
        if not self.category_encoders:
            return X
        rows = ImputedRows(X)
        rows.category_draws = self._category_draws
        rows.one_hot_start = len(self.schema.numeric_columns)
        return rows if rows.find_imputed_entries(X).any() else X

    def extend(self, blocks: list[ParsedBlock]) -> tuple[TableFeatureEncoder, Array]:
        """Return a copy that covers the blocks' new categories, dates and n-grams, and each old feature's new index."""
        categorical_columns = [encoder.name for encoder in self.category_encoders]
        statistics = TableStatistics(categorical_columns, scale=True, declared_columns=self.schema.declared_columns)
        for block in blocks:
            statistics.add_block(block.numeric_values, block.string_columns, {}, block.line_numbers)
        category_encoders = [
            encoder.extend(list(statistics.compute_category_frequencies(encoder.name)))
            for encoder in self.category_encoders
        ]
        date_indices = [index for index, _, _ in self.numeric_encoder.date_limits]
        numeric_encoder = self.numeric_encoder.extend_date_limits(date_indices, *statistics.compute_mean_and_std())

        shifted_columns = self.make_shift_detector().add_blocks(blocks).find_shifted_columns()
        numeric_encoder = numeric_encoder.accept_shifts(shifted_columns)

        text_encoders = []
        text_index_maps = []
        for column_index, text_encoder in enumerate(self.text_encoders, len(category_encoders)):
            texts = to_string_list(pl.concat([block.string_columns[column_index] for block in blocks]))
            extended_text_encoder, index_map = text_encoder.extend(texts)
            text_encoders.append(extended_text_encoder)
            text_index_maps.append(index_map)

        extended = replace(
            self, numeric_encoder=numeric_encoder, category_encoders=category_encoders, text_encoders=text_encoders
        )
        column_shifts = (extended.feature_offsets - self.feature_offsets)[:-1]
        non_text_indices = np.arange(self.feature_offsets[-1]) + np.repeat(column_shifts, np.diff(self.feature_offsets))
        text_indices = [
            offset + index_map for offset, index_map in zip(extended.text_offsets, text_index_maps, strict=False)
        ]
        return extended, np.concatenate([non_text_indices, *text_indices])

    def build_initializer(self, old_feature_indices: Array) -> CsrMatrix | None:
        """Return the matrix that gives each new category the weights of its imputation, or None if there is none.

        `old_feature_indices` is the second result of `extend`. The matrix is features × features.
        """
        text_offset = self.feature_offsets[-1]
        new_features = np.setdiff1d(np.arange(text_offset), old_feature_indices[:text_offset])
        if not len(new_features):
            return None
        encoder_indices = np.searchsorted(self._category_offsets, new_features, "right") - 1
        shape = (self.feature_count, len(self.category_encoders))
        selection = sparse.csr_array((np.ones(len(new_features)), (new_features, encoder_indices)), shape)
        return selection @ self._imputation_matrix

    def get_feature_names(self, feature_indices: Iterable[int]) -> list[str]:
        """Return a name for each feature. N-grams are stored only as hashes, so they are named by their index."""
        one_hot_names = [name for encoder in self.category_encoders for name in encoder.get_feature_names()]
        non_text_names = self.schema.numeric_columns + one_hot_names
        names = []
        for index in feature_indices:
            if index < len(non_text_names):
                names.append(non_text_names[index])
            else:
                names.append(f"{self.get_source_column(index)} term {index}")
        return names

    def get_source_column(self, feature_index: int) -> str:
        """Return the name of the table column from which the feature is derived."""
        if feature_index >= self.feature_offsets[-1]:
            return self.text_encoders[bisect.bisect(self.text_offsets, feature_index) - 1].name
        column_names = [*self.schema.numeric_columns, *self.schema.string_columns]
        name = column_names[np.searchsorted(self.feature_offsets, feature_index, "right") - 1]
        if date_part := self.schema.date_parts.get(name):
            return self.schema.numeric_columns[date_part.column_index]
        return name

    def extract_input_columns(self, X: Matrix) -> tuple[list[str], Array]:
        """Return the names and values of the numeric and categorical input columns. A category's value is code + 1."""
        names = list(self.schema.numeric_columns)
        columns = [to_dense_array(X[:, : len(names)])]
        date_parts = self.schema.date_parts
        for encoder, offset in zip(self.category_encoders, self._category_offsets, strict=True):
            if encoder.name not in date_parts:
                category_count = len(encoder.categories)
                names.append(encoder.name)
                columns.append(X[:, offset : offset + category_count] @ np.arange(1.0, category_count + 1))
        return names, np.column_stack(columns)

    def build_layout(self) -> ColumnLayout:
        """Return the feature layout, with the encoded value that stands for a missing number in each column."""
        encoded_fill_values = self.numeric_encoder.encode_mean_row()
        return ColumnLayout(encoded_fill_values, self.feature_offsets.astype(np.int64), self.feature_count)

    def build_scaling(self) -> Scaling:
        """Return the scaling of `numeric_encoder`, extended by the identity over the other features."""
        padding = (0, self.feature_count - len(self.schema.numeric_columns))
        centres = np.pad(self.numeric_encoder.centres, padding)
        scales = np.pad(self.numeric_encoder.scales, padding, constant_values=1)
        return Scaling(centres, scales)


def _describe_phrase(column_name: str, phrase: str) -> str:
    if phrase == EMBEDDING_PHRASE:
        return f"{column_name} {phrase}"
    return f'{column_name} has "{phrase}"'
