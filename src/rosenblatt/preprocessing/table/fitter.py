"""Fit the encoder and the classes of the training tables on all their rows.

The column types are first inferred from one block, and the files are parsed with that provisional schema while every
row is profiled. In the rare case that the complete profiles imply other types, the files are parsed again.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from rosenblatt.core.data.dataset import Dataset, make_unweighted_dataset
from rosenblatt.core.runtime.jit import Array
from rosenblatt.core.runtime.threads import map_with_prefetch
from rosenblatt.errors import InputError
from rosenblatt.formatting import format_list, pluralize
from rosenblatt.io.encodings import find_expected_encodings
from rosenblatt.io.formats.table_reader import open_table
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.sentences.detection import check_not_tagged_corpus
from rosenblatt.io.tables.cells import to_string_list
from rosenblatt.io.tables.table import Table, TableBlock
from rosenblatt.messages import Message
from rosenblatt.preprocessing.table.column_reader import ColumnReader, NonNumericValueError
from rosenblatt.preprocessing.table.column_types import DROP_MESSAGE_KEYS, IDENTIFIER_TYPES, ColumnTypeInferrer
from rosenblatt.preprocessing.table.date_parts import DATE_PARTS
from rosenblatt.preprocessing.table.encoders import CategoryEncoder, NumericEncoder
from rosenblatt.preprocessing.table.features import TableFeatureEncoder
from rosenblatt.preprocessing.table.fit_messages import (
    describe_columns,
    describe_folds,
    describe_non_numeric_values,
    warn_of_dropped_columns,
)
from rosenblatt.preprocessing.table.imputation import Imputation
from rosenblatt.preprocessing.table.label_column import LabelColumn, merge_requested_label_columns, select_label_column
from rosenblatt.preprocessing.table.labels import LabelFitter
from rosenblatt.preprocessing.table.multilabel import MultilabelEncoding
from rosenblatt.preprocessing.table.profiles import ColumnProfiles
from rosenblatt.preprocessing.table.schema import MISSING_CATEGORY, UNNAMED_LABEL, ParsedBlock, Schema
from rosenblatt.preprocessing.table.statistics import TableStatistics
from rosenblatt.preprocessing.text.embedding import SentenceEncoder
from rosenblatt.preprocessing.text.encoders import HashingTextEncoder, TextEncoder

_SCRIPT_SAMPLE_SIZE = 200
"""The number of texts per column from which the table's script is detected."""

_OVERHEAD_BYTES_PER_STRING = 16


class TableFitter:
    """The `FeatureFitter` of tables. `keep_identifiers` keeps the identifier columns, which are otherwise dropped."""

    schema: Schema
    """The provisional schema, which is final once `revise_schema` returns False."""
    classes: Array
    """Set by `revise_schema`, if the tables are labelled."""

    def __init__(self, read_options: ReadOptions, labelled: bool = True, keep_identifiers: bool = False) -> None:
        self._read_options = read_options
        self._labelled = labelled
        self._keeps_identifiers = keep_identifiers
        self.summary: list[Message] = []
        self.multilabel_encoding: MultilabelEncoding | None = None
        self._has_schema = False
        self._file_encoding: str | None = None
        self._deferred_error: InputError | None = None
        """The first parsing error. It is raised only if the provisional schema proves correct."""

    def infer_schema(self, source: InputFile) -> None:
        """Infer the provisional schema from the first block of a file."""
        self._infer_provisional_schema(self._open_first_table(source), source)

    def _open_first_table(self, source: InputFile) -> Table:
        check_not_tagged_corpus(source, self._read_options)
        return merge_requested_label_columns(open_table(source, self._read_options), self._read_options)

    def _infer_provisional_schema(self, table: Table, source: InputFile | None) -> ColumnProfiles:
        """Select the label, infer the column types from the first block, and return that block's profiles."""
        read_options = self._read_options
        self._label = LabelColumn(UNNAMED_LABEL, is_assumed=False)
        if self._labelled:
            self._label = select_label_column(table, read_options)
        self._inferrer = ColumnTypeInferrer(table, read_options, self._label.name)
        self._has_schema = True
        self._table_name = table.name
        self._position_unit = table.position_unit
        self._is_scaling_enabled = read_options.scale and not table.is_array

        self._base_schema = Schema(
            column_names=list(table.column_names),
            has_header=table.has_header,
            label_column=self._label.name,
            numeric_columns=[],
            string_columns=[],
            missing_markers=list(read_options.missing),
            declared_columns=table.nominal_columns,
            indicator_positions=table.indicator_positions,
            layout=table.build_layout(source),
            category_orders=_find_category_orders(table),
        )
        self._empty_label_fitter: LabelFitter | None = None
        if self._labelled:
            self._empty_label_fitter = LabelFitter(table, self._label, read_options.multi_label)
        else:
            self._base_schema.column_names.append(UNNAMED_LABEL)

        profiles = ColumnProfiles(self._inferrer.profiled_columns, read_options.missing)
        identity_name_map = {name: name for name in table.column_names}
        profiles.count_cell_types(table.first_block, identity_name_map, numeric_columns=set(table.column_names))
        profiles.enable_sampling(self._inferrer.list_columns_to_sample(profiles))
        profiles.sample_block(table.first_block, identity_name_map)
        self._inferrer.infer_types(profiles)
        self._reset_state(profiles)
        return profiles

    def _reset_state(self, previous_profiles: ColumnProfiles) -> None:
        """Rebuild the schema from the current column types, and discard everything that parsing has accumulated."""
        self.schema = self._build_schema(previous_profiles)
        self._categorical_columns = self._inferrer.select_columns("category") + list(self.schema.date_parts)
        text_columns = self._inferrer.select_columns("text")
        self._statistics = TableStatistics(
            self._categorical_columns, self._is_scaling_enabled, self.schema.declared_columns, len(text_columns)
        )
        self._label_fitter = copy.deepcopy(self._empty_label_fitter)
        self._profiles = ColumnProfiles(self._inferrer.profiled_columns, self._read_options.missing)
        self._profiles.enable_sampling([*previous_profiles.distinct_samples, *text_columns])
        self.summary = []
        self._warnings: list[str] = []
        self._row_count = 0
        self._deferred_error = None

    def _build_schema(self, profiles: ColumnProfiles) -> Schema:
        inferrer = self._inferrer
        identifiers = inferrer.select_columns(*IDENTIFIER_TYPES) if self._keeps_identifiers else []
        string_identifiers = [
            name for name in identifiers if name not in profiles.column_indices or profiles.has_strings(name)
        ]
        numeric_identifiers = [name for name in identifiers if name not in string_identifiers]
        column_types = inferrer.result.column_types
        dropped_columns = {name: column_types[name] for name in inferrer.select_columns(*DROP_MESSAGE_KEYS)}
        schema = replace(
            self._base_schema,
            numeric_columns=inferrer.select_columns("number", "duration", "date") + numeric_identifiers,
            duration_columns=inferrer.select_columns("duration"),
            dropped_columns=dropped_columns,
            literal_markers=inferrer.result.literal_markers,
            minute_columns=inferrer.result.minute_columns,
            date_columns=inferrer.select_columns("date"),
            literal_columns=inferrer.literal_columns,
            weight_column=inferrer.weight_column,
            time_column=inferrer.time_column,
            group_column=inferrer.result.group_column,
            is_time_column_date=inferrer.result.is_time_column_date,
            date_kinds=inferrer.result.date_kinds,
            time_zones=inferrer.result.time_zones,
            cell_formats={},
        )
        schema.string_columns = [
            *inferrer.select_columns("category"),
            *schema.date_parts,
            *inferrer.select_columns("text"),
            *string_identifiers,
        ]
        return schema

    def parse_source(self, source: InputFile) -> Iterator[tuple[ParsedBlock, int]]:
        """Open a file, and yield the results of `parse_table`."""
        if self._has_schema:
            table = self.schema.open_source(source, self._read_options, self._labelled)
        else:
            table = self._open_first_table(source)
        yield from self.parse_table(table, source)
        if source.text_file and not self._file_encoding:
            self._file_encoding = source.text_file.encoding

    def parse_table(self, table: Table, source: InputFile | None = None) -> Iterator[tuple[ParsedBlock, int]]:
        """Yield each parsed block with its size in bytes, and accumulate the statistics of all the rows."""
        first_block_profiles = None if self._has_schema else self._infer_provisional_schema(table, source)
        reader_options = replace(self._read_options, label=None)
        reader = ColumnReader(
            self.schema,
            table,
            self._labelled,
            reader_options,
            is_label_assumed=self._label.is_assumed,
            may_be_multilabel=self._read_options.multi_label is not False,
        )
        previous_row_count = self._row_count
        numeric_columns = set(self.schema.numeric_columns)
        categorical_inputs = self._inferrer.select_columns("category")

        def accumulate_block(block_pair: tuple[TableBlock, ParsedBlock | None]) -> ParsedBlock | None:
            block, parsed_block = block_pair
            self._row_count += len(block.line_numbers)
            cached_profiles = first_block_profiles if block is table.first_block else None
            self._profile_block(block, reader.column_name_map, numeric_columns, cached_profiles)
            if self._label_fitter:
                self._label_fitter.add_block(table, block, reader.column_name_map[self._label.name])
            if parsed_block:
                category_counts = {name: reader.count_categories(block, name) for name in categorical_inputs}
                self._statistics.add_block(
                    parsed_block.numeric_values, parsed_block.string_columns, category_counts, parsed_block.line_numbers
                )
            return parsed_block

        # One worker thread accumulates a block while this thread parses the next.
        block_pairs = ((block, self._try_parse_block(reader, block)) for block in reader.iter_blocks())
        for parsed_block in map_with_prefetch(accumulate_block, block_pairs, 1):
            if parsed_block:
                yield parsed_block, _estimate_block_bytes(parsed_block)

        self.schema.cell_formats = reader.number_reader.formats | self.schema.cell_formats
        self.summary.append(_describe_table(table, reader, self._row_count - previous_row_count))
        if warning := reader.describe_dropped_rows():
            self._warnings.append(warning)

    def _try_parse_block(self, reader: ColumnReader, block: TableBlock) -> ParsedBlock | None:
        """Return the parsed block, or None if this block or an earlier one has an error, which is deferred."""
        if self._deferred_error:
            return None
        try:
            return reader.parse_block(block)
        except InputError as error:
            self._deferred_error = error
            return None

    def _profile_block(
        self,
        block: TableBlock,
        name_map: dict[str, str],
        numeric_columns: set[str],
        cached_profiles: ColumnProfiles | None,
    ) -> None:
        """Add the block to the profiles, or reuse the first block's `cached_profiles` if they have the same samples."""
        if cached_profiles and cached_profiles.distinct_samples.keys() == self._profiles.distinct_samples.keys():
            self._profiles = cached_profiles
            return
        self._profiles.count_cell_types(block, name_map, numeric_columns)
        self._profiles.sample_block(block, name_map)

    def revise_schema(self) -> bool:
        """Return whether the files must be parsed again. If not, report any deferred error and the dropped columns."""
        if self._label_fitter:
            self.classes = self._label_fitter.find_classes()
            self.multilabel_encoding = self._label_fitter.multilabel_encoding
        needs_more_samples = self._profiles.enable_sampling(self._inferrer.list_columns_to_sample(self._profiles))
        if needs_more_samples or self._inferrer.infer_types(self._profiles):
            self._reset_state(self._profiles)
            return True

        if isinstance(self._deferred_error, NonNumericValueError):
            details = describe_non_numeric_values(self.schema, self._profiles, self._read_options.missing)
            raise InputError(f"{self._deferred_error}{details}")
        if self._deferred_error:
            raise self._deferred_error
        self._check_has_features()
        for warning in self._warnings:
            self._read_options.on_warning(warning)
        if not self._keeps_identifiers:
            warn_of_dropped_columns(self._inferrer, self._table_name, self._read_options)
        return False

    def _check_has_features(self) -> None:
        if self.schema.input_columns:
            return
        message = f"{self._table_name} has no column to learn from beside the label {self._label.name!r}"
        if identifiers := self._inferrer.select_columns(*IDENTIFIER_TYPES):
            message += f" and {format_list(identifiers)}, which only identifies the rows (see `numeric=` and `text=`)"
        raise InputError(f"{message}.")

    def build_encoder(self) -> TableFeatureEncoder:
        """Return an encoder of the accumulated statistics, and keep it for `encode_block`."""
        category_encoders = [self._build_category_encoder(name) for name in self._categorical_columns]
        text_encoders = self._build_text_encoders()
        numeric_encoder = self._build_numeric_encoder()
        sample_strings = self._iter_sample_strings(category_encoders)
        self.schema.expected_encodings = find_expected_encodings(self._file_encoding, sample_strings)
        layout = self.schema.layout
        if layout and layout.encoding and self._file_encoding:  # The first block may have been plain ASCII.
            self.schema.layout = replace(layout, encoding=self._file_encoding)
        self._encoder = TableFeatureEncoder(self.schema, numeric_encoder, category_encoders, text_encoders)
        return self._encoder

    def _build_category_encoder(self, name: str) -> CategoryEncoder:
        frequency_by_category = self._statistics.compute_category_frequencies(name)
        categories = list(frequency_by_category)
        if date_part := self.schema.date_parts.get(name):
            calendar_order = [*DATE_PARTS[date_part.part], MISSING_CATEGORY]
            categories = [category for category in calendar_order if category in frequency_by_category]
        if levels := self.schema.category_orders.get(name):
            ranks = {level.strip(): rank for rank, level in enumerate(levels)}
            categories.sort(key=lambda category: ranks.get(category, len(ranks)))
        frequencies = np.array([frequency_by_category[category] for category in categories])
        imputation = Imputation.from_frequencies(frequencies)
        return CategoryEncoder(name, categories, self.schema.get_missing_markers(name), frequencies, imputation)

    def _build_text_encoders(self) -> list[TextEncoder | HashingTextEncoder]:
        names = self.schema.string_columns[len(self._categorical_columns) :]
        embedding = None
        if self._read_options.embedding is not None:
            if not names:
                raise InputError(
                    f"`embedding=` needs a column of free text, and {self._table_name} has none. See `text=`."
                )
            embedding = SentenceEncoder.from_name(self._read_options.embedding, self._read_options.embedding_prompt)
        vocabularies = self._statistics.vocabularies
        return [TextEncoder(name, vocabularies[index].limit_size(), embedding) for index, name in enumerate(names)]

    def _build_numeric_encoder(self) -> NumericEncoder:
        encoder = NumericEncoder(*self._statistics.compute_scaling_parameters())
        means, stds = self._statistics.compute_mean_and_std()
        date_indices = [self.schema.numeric_columns.index(name) for name in self.schema.date_columns]
        encoder = encoder.extend_date_limits(date_indices, means, stds)
        encoder.standard_deviations = stds
        encoder.missing_fractions = np.array(self._statistics.count_missing_values()) / self._statistics.row_count
        if self._read_options.marks_missing_values:
            # Missing values get a marker just beside the mean, which an additive model can recognise.
            return encoder.mark_missing_values(stds)
        return encoder

    def _iter_sample_strings(self, category_encoders: list[CategoryEncoder]) -> Iterator[str]:
        """Yield the column names, labels, categories and sampled texts, which show the script of the table."""
        yield from self.schema.column_names
        if self._label_fitter:
            yield from self._label_fitter.label_counts
        for encoder in category_encoders:
            yield from encoder.categories
        for name in self._inferrer.select_columns("text"):
            yield from to_string_list(self._profiles.distinct_samples[name].values.head(_SCRIPT_SAMPLE_SIZE))

    def finish_fit(self) -> tuple[TableFeatureEncoder, Array]:
        """Return the encoder and the classes of labelled tables, and complete `summary`."""
        assert self._label_fitter
        self.schema.label_spellings = self._label_fitter.label_spellings
        if self.multilabel_encoding:
            self.schema.label_separators = self.multilabel_encoding.separators
            self.schema.has_indicator_labels = self.multilabel_encoding.has_indicators
        encoder = self.build_encoder()
        encoder.text_samples = [
            to_string_list(self._profiles.distinct_samples[name].values)
            for name in self._inferrer.select_columns("text")
        ]

        label_key = "assumed_label" if self._label.is_assumed else "label"
        self.summary.append(Message(label_key, column=self._label.name, details=self._label_fitter.describe_labels()))
        if merged_labels := self._label_fitter.describe_merged_labels():
            self.summary.append(Message("merged_labels", details=format_list(merged_labels, len(merged_labels))))
        self.summary += describe_columns(
            encoder, self._inferrer, self._statistics, self._read_options, self._position_unit
        )
        self.summary += describe_folds(self.schema, self._read_options)
        return encoder, self.classes

    def encode_block(self, block: ParsedBlock) -> Dataset:
        """Return the encoded block. It overwrites the block's numbers."""
        X = self._encoder.encode_block(block)
        dataset = make_unweighted_dataset(X, self.encode_block_labels(block), self.classes)
        return replace(dataset, weights=block.weights, groups=block.groups, times=block.times)

    def encode_block_labels(self, block: ParsedBlock) -> Array:
        """Return the class index of each row."""
        assert self._label_fitter
        assert block.labels is not None
        return self._label_fitter.encode_labels(block.labels)

    def refit_encoder(self, blocks: list[ParsedBlock], row_masks: list[Array]) -> TableFeatureEncoder:
        """Return an encoder fitted on only the rows that each block's mask selects."""
        self._statistics = self._statistics.copy_empty()
        for block, mask in zip(blocks, row_masks, strict=True):
            if mask.any():
                string_columns = [column.filter(mask) for column in block.string_columns]
                self._statistics.add_block(block.numeric_values[mask], string_columns, {}, block.line_numbers[mask])
        return self.build_encoder()

    def merge(self, other: TableFitter) -> None:
        """Add the statistics of `other`, a copy of this fitter that has parsed other files."""
        assert self._label_fitter
        assert other._label_fitter
        self.summary = self.summary + other.summary
        self._warnings = self._warnings + other._warnings
        self._deferred_error = self._deferred_error or other._deferred_error
        self._file_encoding = self._file_encoding or other._file_encoding
        self._label_fitter.merge(other._label_fitter)
        self._profiles.merge(other._profiles)
        self._statistics.merge(other._statistics)


def _find_category_orders(table: Table) -> dict[str, list[str]]:
    dtypes = table.first_block.frame.dtypes
    return {
        name: dtype.categories.to_list()
        for name, dtype in zip(table.column_names, dtypes, strict=True)
        if isinstance(dtype, pl.Enum)
    }


def _estimate_block_bytes(block: ParsedBlock) -> int:
    string_bytes = sum(
        _OVERHEAD_BYTES_PER_STRING * len(column) + int(column.estimated_size()) for column in block.string_columns
    )
    return block.numeric_values.nbytes + string_bytes


def _describe_table(table: Table, reader: ColumnReader, row_count: int) -> Message:
    details = reader.describe_parsing()
    if reader.number_reader.formats.get(",") == ",":
        details += ", decimal commas"
    rows = pluralize("row", row_count)
    return Message("read_table", row_count=row_count, rows=rows, source=table.name, details=details)
