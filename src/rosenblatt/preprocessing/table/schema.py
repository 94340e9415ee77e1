"""The input columns of a model, and a block of their parsed values."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.description import FileDescription, FileLayout
from rosenblatt.io.formats.base import ExpectedTable
from rosenblatt.io.formats.table_reader import open_table
from rosenblatt.io.input_file import InputFile
from rosenblatt.io.options import ReadOptions
from rosenblatt.io.tables.cells import MISSING_MARKERS, find_value_indices
from rosenblatt.io.tables.indicators import merge_indicator_columns
from rosenblatt.io.tables.nested import EMPTY_LABEL_SET
from rosenblatt.io.tables.table import Table
from rosenblatt.preprocessing.table.column_names import is_default_name
from rosenblatt.preprocessing.table.date_parts import DATE_PARTS_BY_KIND, SECONDS_PER_DAY, DatePart

MISSING_CATEGORY = ""
"""The category of a missing value."""

UNNAMED_LABEL = ""
"""The name of the label column, for a model whose labels were passed separately from its rows."""


@dataclass(slots=True)
class ParsedBlock:
    """One block of a table, parsed but not yet encoded."""

    numeric_values: Array
    """Rows × `Schema.numeric_columns`, with NaN where a value is missing."""
    string_columns: list[pl.Series]
    """One series for each of `Schema.string_columns`, with null where a value is missing."""
    labels: pl.Series | None
    passthrough_columns: pl.DataFrame | None
    weights: Array
    """Empty if the table has no weight column."""
    line_numbers: Array
    groups: Array | None = None
    times: Array | None = None

    def __getitem__(self, rows: slice) -> ParsedBlock:
        """Return the selected rows, with only the fields that explanations and updates need."""
        return ParsedBlock(
            numeric_values=self.numeric_values[rows],
            string_columns=[column[rows] for column in self.string_columns],
            labels=None,
            passthrough_columns=None,
            weights=self.weights[rows],
            line_numbers=self.line_numbers[rows],
            groups=None if self.groups is None else self.groups[rows],
        )


@dataclass
class Schema:
    """The columns that a model reads, and how each is parsed. All names are those of the training table."""

    column_names: list[str]
    """Every column of the training table, in order."""
    has_header: bool
    label_column: str
    numeric_columns: list[str]
    string_columns: list[str]
    """The categorical columns, then the derived `date_parts`, then the text columns."""
    missing_markers: list[str]
    """The user's additional strings that mean a missing value."""
    cell_formats: dict[str, str] = field(default_factory=dict)
    """How training resolved ambiguous cells, such as 1,234 and 01/02/2024. It is passed to `NumberReader`."""
    literal_columns: list[str] = field(default_factory=list)
    """The columns in which a value such as NA is a category or a class."""
    date_columns: list[str] = field(default_factory=list)
    """The numeric columns that are dates."""
    label_spellings: list[str] = field(default_factory=list)
    """Each class as the training file wrote it."""
    weight_column: str | None = None
    """The column of row weights, which training, evaluation and updates read."""
    group_column: str | None = None
    """The column that defines the folds' groups, which only training and updates read."""
    time_column: str | None = None
    """The column that orders the folds, which only training reads."""
    is_time_column_date: bool = False
    date_kinds: dict[str, str] = field(default_factory=dict)
    """For each date column: "date" (the default), "timestamp" if it has a time of day, or "time" if only that."""
    is_vectorizer: bool = False
    """Whether the model was fitted on a list of texts, and so expects one as its input."""
    label_separators: str | None = None
    """The characters that separate the labels in a multilabel cell."""
    declared_columns: list[str] = field(default_factory=list)
    """The columns whose values the file declared, so that training merges no spellings."""
    expected_encodings: list[str] = field(default_factory=list)
    """The legacy encodings that a short input file is expected to have, if it is not Unicode."""
    time_zones: dict[str, str] = field(default_factory=dict)
    """For each date column that had UTC offsets in training, the zone to which instants are converted."""
    has_indicator_labels: bool = False
    """Whether each label cell is a list with a 0 or a 1 for every label."""
    indicator_positions: dict[str, int] = field(default_factory=dict)
    """The position, from 0, of each 0/1 column of the training table that was merged into `label_column`."""
    duration_columns: list[str] = field(default_factory=list)
    """The numeric columns that are durations, in seconds."""
    category_orders: dict[str, list[str]] = field(default_factory=dict)
    """The levels of each categorical column whose dtype orders them, from the lowest."""
    minute_columns: list[str] = field(default_factory=list)
    """The duration columns in which two fields, as in 59:10, are minutes and seconds instead of hours and minutes."""
    literal_markers: dict[str, str] = field(default_factory=dict)
    """By column, a marker such as "na" that is a category, because training had empty cells beside it."""
    dropped_columns: dict[str, str] = field(default_factory=dict)
    """By column, the type that is the reason for dropping it."""
    layout: FileLayout | None = None
    """The layout of the first training file."""

    @property
    def date_parts(self) -> dict[str, DatePart]:
        """The categorical columns that are derived from dates, by a name such as "joined (month)"."""
        return {
            f"{name} ({part})": DatePart(self.numeric_columns.index(name), part)
            for name in self.date_columns
            for part in DATE_PARTS_BY_KIND[self.date_kinds.get(name, "date")]
        }

    @property
    def input_columns(self) -> list[str]:
        """The feature columns that a table must have, which exclude the derived `date_parts`."""
        date_parts = self.date_parts
        return self.numeric_columns + [name for name in self.string_columns if name not in date_parts]

    def get_missing_markers(self, name: str) -> set[str]:
        """Return the lower-case strings that mean a missing value in the column."""
        user_markers = map(str.lower, self.missing_markers)
        if name in self.literal_columns:
            return {"", *user_markers}
        return {*(MISSING_MARKERS - {self.literal_markers.get(name)}), *user_markers}

    def get_missing_label_markers(self, may_be_multilabel: bool) -> set[str]:
        """Return the lower-case strings that mean that a row is unlabelled."""
        markers = self.get_missing_markers(self.label_column)
        if may_be_multilabel or EMPTY_LABEL_SET in self.label_spellings:
            return markers
        return {*markers, EMPTY_LABEL_SET}

    def describe_file(self) -> FileDescription:
        """Return the layout of the training table, and the type of each of its columns."""
        return FileDescription(self.layout, self._list_column_types())

    def _list_column_types(self) -> dict[str, str]:
        column_types = dict.fromkeys(self.column_names, "unused") | self.dropped_columns
        special_columns = {self.time_column: "time", self.group_column: "group", self.weight_column: "weight"}
        column_types |= {name: column_type for name, column_type in special_columns.items() if name}
        column_types |= dict.fromkeys(self.numeric_columns, "number")
        column_types |= dict.fromkeys(self.duration_columns, "duration")
        column_types |= dict.fromkeys(self.date_columns, "date")
        column_types |= {name: "category" for name in self.string_columns if name in column_types}
        del column_types[self.label_column]
        items = list(column_types.items())
        label_positions = self.indicator_positions or {self.label_column: self.column_names.index(self.label_column)}
        for name, position in sorted(label_positions.items(), key=lambda item: item[1]):
            if name != UNNAMED_LABEL:
                items.insert(position, (name, "label"))
        return dict(items)

    def build_expected_table(self) -> ExpectedTable:
        """Return what these columns imply for a later file."""
        column_count = len(self.column_names)
        header = [*self.column_names, *self.indicator_positions] if self.has_header else []
        # A generated name is not in the file, and a number could be a value.
        required_names = [name for name in self.input_columns if not is_default_name(name) and not name.isdecimal()]
        return ExpectedTable(
            header=header,
            required_names=required_names if self.has_header else [],
            column_counts=[column_count - 1, column_count - 1 + max(1, len(self.indicator_positions))],
            layout=self.layout,
            may_be_prose=column_count == 2 and len(self.string_columns) == 1 and not self.indicator_positions,
            ordinal_period_names=[] if self.layout else self.numeric_columns,
        )

    def open_source(self, source: InputFile, read_options: ReadOptions, labelled: bool) -> Table:
        """Open a table that is expected to have these columns."""
        table = open_table(source, read_options, self.build_expected_table())
        labels_by_column = self._find_indicator_columns(table)
        if not labels_by_column:
            return table
        return merge_indicator_columns(table, labels_by_column, self.label_column, parse=labelled)

    def _find_indicator_columns(self, table: Table) -> dict[str, str]:
        """Return the label of each of the table's 0/1 label columns, or nothing unless it has all of them."""
        positions = self.indicator_positions
        if self.has_header and table.has_header:
            labels_by_column = {name: label for label, name in table.match_column_names(positions).items()}
            return labels_by_column if len(labels_by_column) == len(positions) else {}
        if len(table.column_names) != len(self.column_names) - 1 + len(positions):
            return {}
        return {table.column_names[position]: label for label, position in positions.items()}

    def adapt_to_table(self, table: Table, read_options: ReadOptions, labelled: bool = False) -> Schema:
        """Return the schema with which a trained model reads `table`.

        If the table has them, the weights are read whenever the labels are, and the groups are read by an update.
        """
        schema = replace(
            self,
            missing_markers=[*self.missing_markers, *read_options.missing],
            weight_column=None,
            group_column=None,
            time_column=None,
        )
        if not (labelled or read_options.extends_model):
            return schema

        available_columns = self.column_names
        if self.has_header and table.has_header:
            available_columns = list(table.match_column_names(self.column_names))
        if read_options.extends_model and self.group_column in available_columns:
            schema.group_column = self.group_column
        if read_options.weights:
            schema.weight_column = table.resolve_column(read_options.weights)
        elif self.weight_column in available_columns:
            schema.weight_column = self.weight_column
        else:
            schema.weight_column = table.find_hinted_column("weight")

        if schema.weight_column and schema.weight_column not in self.column_names:
            schema.column_names = [*self.column_names, schema.weight_column]
        if self.weight_column and not schema.weight_column:
            read_options.on_note(f"{table.name} has no column {self.weight_column!r}, so its rows all weigh the same.")
        return schema


def describe_values(name: str, values: Array | pl.Series, is_date: bool = False) -> Array:
    """Return a string such as "age = 78" or "age is missing" for each value of the column `name`.

    `values` is an array of numbers or a series of strings. With `is_date`, the numbers are days since 1970.
    """
    missing_description = f"{name} is missing"
    if isinstance(values, pl.Series):
        categories = values.drop_nulls().unique().to_list()
        descriptions = np.array([*(f"{name} = {category}" for category in categories), missing_description], object)
        return descriptions[find_value_indices(values, categories)]  # A null has the index -1.

    distinct_values, inverse_indices = np.unique(values, return_inverse=True)
    if is_date:
        formatted_values = _format_dates(distinct_values)
    else:
        formatted_values = [f"{number:.12g}" for number in distinct_values.tolist()]
    descriptions = np.array([f"{name} = {value}" for value in formatted_values], object)
    descriptions[np.isnan(distinct_values)] = missing_description
    return descriptions[inverse_indices]


def _format_dates(days: Array) -> list[str]:
    """Return ISO timestamps, without the date if it is 1970-01-01 and without the time if it is midnight."""
    timestamps = np.rint(days * SECONDS_PER_DAY).astype("datetime64[s]").astype(str).tolist()
    return [text.replace("T", " ").removeprefix("1970-01-01 ").removesuffix(" 00:00:00") for text in timestamps]
