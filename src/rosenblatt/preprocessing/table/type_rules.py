"""The heuristics that infer the type of one column from its name, its position and its values."""

from typing import NamedTuple

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.tables.cells import CELL_DATE, CELL_NUMBER, CELL_PLACEHOLDER
from rosenblatt.io.tables.durations import insert_zero_hours, parse_durations
from rosenblatt.io.tables.spellings import normalise_string
from rosenblatt.preprocessing.table.column_names import (
    has_identifier_name,
    is_default_name,
    is_id_name,
    is_measurement_name,
    is_person_noun,
    is_personal_name,
    is_qualified_index_name,
    is_row_number_name,
    is_serial_number_name,
    is_text_name,
)
from rosenblatt.preprocessing.table.counters import MAX_COUNTER_STEP, MIN_AGREEMENT
from rosenblatt.preprocessing.table.profiles import CellCounts, DistinctSample
from rosenblatt.preprocessing.text.hashing import UNSPACED_SCRIPT_CLASSES

MAX_LOW_CARDINALITY = 12
"""The largest number of distinct values that counts as few."""

UNIQUE_VALUE_FRACTION = 0.9
"""A column's values count as unique if the distinct values exceed this fraction of its rows."""

_MIN_ROWS_FOR_INFERENCE = 3
"""With fewer rows, numbers have the type "number" and strings the type "category"."""

_MIN_ROWS_PER_STRAY_CELL = 10
"""An unnamed column under a header is empty if at most one row in this many has a value."""

# Thresholds for a column that mixes valid cells, which are numbers or dates, with invalid ones.
_MIN_ROWS_PER_ORDINAL_LEVEL = 5
_MAX_TYPO_COUNT = 2
_DOMINANCE_RATIO = 9
"""One kind of cell dominates a column if it is this many times as frequent as the other."""

_CODE_PATTERN = r"^(?:[A-Z]{1,3}-?\d[\d.]*[A-Z]?|\d{3,}[A-Z]{1,2}|\d{5}-\d{4})$"
"""Such as the diagnosis V57, the procedure 0042T and the postal code 10001-2062."""
_QUANTITY_PATTERN = r"^(?:USD|EUR|GBP|CHF|CNY|RMB|JPY|INR|RM|RS)-?\d|^\d+(?:[KMB]|KG|KM|[KMG]B)$"

# Thresholds for a column of integers.
_MIN_ROWS_PER_MEASUREMENT_VALUE = 20
_MAX_ROWS_PER_ROW_NUMBER = 4
_MIN_ROWS_PER_CATEGORICAL_ID = 10
_MIN_ROWS_FOR_R_ROW_NAMES = 50
_MAX_CONSECUTIVE_RANGE_RATIO = 1.05
"""Unique values count as consecutive if their range is below this multiple of the row count."""

# Thresholds for the first column of a table without a header.
_MIN_ROWS_FOR_HEADERLESS_ID = 10
_MIN_MEDIAN_SERIAL_NUMBER = 5e5
_MAX_ROUND_NUMBER_FRACTION = 0.5
_ROWS_PER_SKIPPED_INDEX = 100
"""A row index may start above 1 by one for every this many rows."""

# Thresholds for a column of strings.
_MIN_HIGH_CARDINALITY = 1000
_MIN_TEXT_WORDS_AT_HIGH_CARDINALITY = 2.5
_MIN_TEXT_WORDS_AT_LOW_CARDINALITY = 4
_MIN_PHRASE_WORDS = 1.5
"""So few words suffice for text if the column is named like text, or its words recur in lower case."""
_MIN_OCCURRENCES_PER_WORD = 2
_MAX_WORDS_PER_PERSONAL_NAME = 5
_UNSPACED_CHARACTERS_PER_WORD = 1.7
_MIN_ROWS_FOR_UNIQUE_STRINGS = 10
_MAX_EVIDENT_CATEGORIES = 50
"""Repeating strings with at most this many distinct values are categories, however long they are."""

_SPACED_WORD_PATTERN = rf"[\p{{L}}--[{UNSPACED_SCRIPT_CLASSES}]]+\d*(\s|$|[.,!?])"
_UNSPACED_CHARACTER_PATTERN = f"[{UNSPACED_SCRIPT_CLASSES}]"
_LOWER_CASE_WORD_PATTERN = r"(?:^|\s)\p{Ll}{2}"


class ColumnEvidence(NamedTuple):
    """Everything on which the type of one column depends."""

    name: str
    cell_counts: CellCounts
    sample: DistinctSample | None
    """None if the type does not depend on the distinct values, as for most columns of numbers."""
    table_has_header: bool
    is_first: bool
    is_last: bool
    is_identifier_candidate: bool
    """Whether the name or the position suggests an identifier, and the first rows have no fractions."""
    is_counter_candidate: bool
    """Whether the first rows look like serial numbers."""

    @property
    def has_blank_header(self) -> bool:
        """Whether the table has a header, but this column's cell in it is empty."""
        return self.table_has_header and is_default_name(self.name)


def is_nearly_empty(present_count: int, row_count: int, table_has_header: bool) -> bool:
    """Return whether an unnamed column counts as empty. Without a header, it must have no value at all."""
    if table_has_header:
        return present_count <= row_count / _MIN_ROWS_PER_STRAY_CELL
    return present_count == 0


def infer_column_type(column: ColumnEvidence) -> str:
    """Return one of the `FEATURE_TYPES`, or "identifier", "counter", "unique_string" or "empty"."""
    counts = column.cell_counts
    may_be_padding = (column.table_has_header or column.is_last) and is_default_name(column.name)
    if may_be_padding and is_nearly_empty(counts.present_count, sum(counts), column.table_has_header):
        return "empty"
    if not counts.present_count:
        return "category" if counts.placeholder_count else "number"
    if column.sample is not None and has_durations(counts, column.sample):
        return "duration"
    if column.sample is not None and _is_string_column(counts, column.sample):
        return _infer_string_type(column, column.sample)
    if counts.has_more_dates_than_numbers:
        return "date"
    if column.sample is None:
        return "number"

    column_type = _infer_numeric_type(column, column.sample)
    is_unique = column.sample.estimate_cardinality() > UNIQUE_VALUE_FRACTION * counts.present_count
    if column_type == "number" and column.is_counter_candidate and is_unique:
        return "counter"
    return column_type


def has_durations(counts: CellCounts, sample: DistinctSample) -> bool:
    """Return whether the cells are durations, of which some are too long to be times of day."""
    if not counts.string_count or counts.number_count > counts.string_count + counts.date_count:
        return False
    # Most columns of strings are ruled out without the full pattern.
    if 2 * sum(":" in value or " day" in value for value in sample.values.head(10)) <= min(10, len(sample.values)):
        return False
    is_duration = parse_durations(insert_zero_hours(sample.values)).is_not_null().to_numpy()
    cell_types = sample.parsed_cells.cell_types
    is_partly_sampled = len(cell_types) < sample.estimate_cardinality()
    has_long_duration = is_partly_sampled or (is_duration & (cell_types != CELL_DATE)).any()
    return bool(has_long_duration and is_duration[cell_types > CELL_PLACEHOLDER].mean() >= MIN_AGREEMENT)


def _is_string_column(counts: CellCounts, sample: DistinctSample) -> bool:
    """Return whether the cells are strings, as opposed to numbers or dates among which some cells are invalid.

    A few strings among numbers are typing errors or missing-value markers, which parsing reports. But the levels of an
    ordinal scale, such as 1, 2, 3 and "more", are categories, and so are codes such as 428 and V57.
    """
    valid_count = max(counts.number_count, counts.date_count)
    invalid_count = counts.present_count - valid_count
    if not valid_count:
        return True
    if not invalid_count:
        return False

    valid_type = CELL_DATE if counts.has_more_dates_than_numbers else CELL_NUMBER
    cell_types = sample.parsed_cells.cell_types
    is_valid = cell_types == valid_type
    is_invalid = ~is_valid & (cell_types > CELL_PLACEHOLDER)
    inverse_sampling_rate = sample.estimate_cardinality() / max(1, len(sample.values))
    valid_cardinality = inverse_sampling_rate * np.count_nonzero(is_valid)
    invalid_cardinality = inverse_sampling_rate * np.count_nonzero(is_invalid)

    invalid_values_repeat = invalid_count >= _MIN_ROWS_PER_ORDINAL_LEVEL * invalid_cardinality > 0
    is_ordinal_scale = invalid_values_repeat and valid_cardinality <= MAX_LOW_CARDINALITY
    if is_ordinal_scale:
        return True
    if valid_type == CELL_NUMBER and invalid_count > _MAX_TYPO_COUNT and _are_codes(sample.values.filter(is_invalid)):
        return True
    has_few_invalid_values = invalid_cardinality <= MAX_LOW_CARDINALITY < valid_cardinality
    are_markers = has_few_invalid_values and valid_count >= invalid_count / _DOMINANCE_RATIO
    are_rare = _DOMINANCE_RATIO * invalid_count <= valid_count
    are_typos = invalid_count <= _MAX_TYPO_COUNT and invalid_count < valid_count
    return not (are_markers or are_rare or are_typos)


def _are_codes(strings: pl.Series) -> bool:
    """Return whether most of the distinct `strings` combine digits with capital letters that are not a unit."""
    is_code = strings.str.contains(_CODE_PATTERN) & ~strings.str.contains(_QUANTITY_PATTERN)
    return bool(2 * is_code.sum() > len(strings))


class _IntegerColumn(NamedTuple):
    """The statistics of a column of integers that may be an identifier."""

    sampled_values: Array
    """A sample of the distinct values."""
    cardinality: float
    row_count: int

    @property
    def is_unique(self) -> bool:
        return self.cardinality > UNIQUE_VALUE_FRACTION * self.row_count

    @property
    def is_consecutive(self) -> bool:
        return self.is_unique and bool(np.ptp(self.sampled_values) < _MAX_CONSECUTIVE_RANGE_RATIO * self.row_count)

    @property
    def is_repeated_measurement(self) -> bool:
        """Whether the values repeat often and exceed 1, as ages do. An index that often restarts has a 0 or a 1."""
        repeats_often = _MIN_ROWS_PER_MEASUREMENT_VALUE * self.cardinality < self.row_count
        is_fully_sampled = self.cardinality <= len(self.sampled_values)
        return repeats_often and is_fully_sampled and bool(self.sampled_values.min() > 1)


def _infer_numeric_type(column: ColumnEvidence, sample: DistinctSample) -> str:
    """Return "number", "identifier" or "category" for a column of numbers."""
    row_count = column.cell_counts.present_count
    if not column.is_identifier_candidate or row_count < _MIN_ROWS_FOR_INFERENCE:
        return "number"
    cells = sample.parsed_cells
    values = cells.primary_values[cells.cell_types == CELL_NUMBER]
    is_integer = (values == np.floor(values)) & np.isfinite(values)
    if not len(values) or is_integer.mean() < MIN_AGREEMENT:
        return "number"

    integers = _IntegerColumn(values[is_integer], sample.estimate_cardinality(), row_count)
    if is_row_number_name(column.name) or (column.has_blank_header and not integers.is_repeated_measurement):
        return "identifier" if _is_row_index(column.name, integers) else "number"
    if is_id_name(column.name):
        return "category" if _is_categorical_id(column.name, integers) else "identifier"
    return "identifier" if _is_implicit_identifier(column, integers) else "number"


def _is_row_index(name: str, integers: _IntegerColumn) -> bool:
    """Return whether a column that is named like a row index, or is unnamed, is one.

    An index may repeat where pandas has concatenated or split frames. Only under a name that starts with "row" or
    "obs" do frequent repeats mean an ordinary number.
    """
    if not name.lower().startswith(("row", "obs")):
        return True
    return _MAX_ROWS_PER_ROW_NUMBER * integers.cardinality >= integers.row_count


def _is_categorical_id(name: str, integers: _IntegerColumn) -> bool:
    """Return whether many rows share each ID, as for a shop or a country. A bare "id" is never a category."""
    is_shared = _MIN_ROWS_PER_CATEGORICAL_ID * integers.cardinality <= integers.row_count
    return is_shared and normalise_string(name) != "id"


def _is_implicit_identifier(column: ColumnEvidence, integers: _IntegerColumn) -> bool:
    """Return whether integers identify the rows, in a column whose name does not establish that by itself."""
    if not integers.is_unique:
        return False
    if is_qualified_index_name(column.name):
        is_dense = bool(np.ptp(integers.sampled_values) < MAX_COUNTER_STEP * integers.row_count)
        return is_dense and not is_measurement_name(column.name)
    if is_serial_number_name(column.name):
        return True
    if column.is_first and not column.table_has_header and integers.row_count >= _MIN_ROWS_FOR_HEADERLESS_ID:
        return _is_headerless_identifier(integers)
    # R calls its row names X.
    return column.name == "X" and integers.is_consecutive and integers.row_count >= _MIN_ROWS_FOR_R_ROW_NAMES


def _is_headerless_identifier(integers: _IntegerColumn) -> bool:
    """Return whether unique integers are large and mostly not multiples of 10, or consecutive from about 1."""
    values = integers.sampled_values
    if np.median(values) > _MIN_MEDIAN_SERIAL_NUMBER and np.mean(values % 10 == 0) < _MAX_ROUND_NUMBER_FRACTION:
        return True
    max_first_index = 1 + integers.row_count / _ROWS_PER_SKIPPED_INDEX
    return integers.is_consecutive and bool(values.min() <= max_first_index)


def _infer_string_type(column: ColumnEvidence, sample: DistinctSample) -> str:
    """Return "category", "identifier", "text" or "unique_string" for a column of strings."""
    row_count = column.cell_counts.present_count + column.cell_counts.placeholder_count
    cardinality = sample.estimate_cardinality()
    if row_count < _MIN_ROWS_FOR_INFERENCE or cardinality <= min(_MAX_EVIDENT_CATEGORIES, row_count / 2):
        return "category"

    is_unique = cardinality > UNIQUE_VALUE_FRACTION * row_count
    mean_word_count = _estimate_mean_word_count(sample)
    is_named_like_identifier = has_identifier_name(column.name, is_numeric=False)
    if is_personal_name(column.name):
        # A bare "name" may also be that of a product.
        is_title = normalise_string(column.name) == "name" and mean_word_count >= _MIN_TEXT_WORDS_AT_HIGH_CARDINALITY
        is_named_like_identifier = not (is_title and _has_common_words(sample))
    elif is_person_noun(column.name) and mean_word_count < _MAX_WORDS_PER_PERSONAL_NAME:
        is_named_like_identifier = not _has_common_words(sample)
    is_unnamed_index = column.has_blank_header and column.is_first
    if is_unique and (is_named_like_identifier or is_unnamed_index):
        return "identifier"

    min_text_words: float = _MIN_TEXT_WORDS_AT_LOW_CARDINALITY
    if cardinality > min(_MIN_HIGH_CARDINALITY, row_count / 2):
        min_text_words = _MIN_TEXT_WORDS_AT_HIGH_CARDINALITY
    if mean_word_count >= min_text_words:
        return "text"
    has_many_values = cardinality > row_count / 2 and row_count >= _MIN_ROWS_FOR_UNIQUE_STRINGS
    if is_text_name(column.name) and (is_unique or has_many_values) and mean_word_count >= _MIN_PHRASE_WORDS:
        return "text"
    if has_many_values and mean_word_count >= _MIN_PHRASE_WORDS and _has_common_words(sample):
        return "text"
    if is_unique and row_count >= _MIN_ROWS_FOR_UNIQUE_STRINGS:
        return "unique_string"
    return "category"


def _has_common_words(sample: DistinctSample) -> bool:
    """Return whether most values have a word in lower case and the words recur, unlike those of personal names."""
    if 2 * sample.values.str.contains(_LOWER_CASE_WORD_PATTERN).sum() <= len(sample.values):
        return False
    words = " ".join(sample.values).casefold().split()
    return len(words) >= _MIN_OCCURRENCES_PER_WORD * len(set(words))


def has_phrases(sample: DistinctSample) -> bool:
    """Return whether the values have enough words to be used as text, where no other column is a feature."""
    return _estimate_mean_word_count(sample) >= _MIN_PHRASE_WORDS


def _estimate_mean_word_count(sample: DistinctSample) -> float:
    """Return the mean number of words in a distinct value. Scripts without spaces are counted by characters."""
    spaced_word_count = float(sample.values.str.count_matches(_SPACED_WORD_PATTERN).sum())
    unspaced_character_count = float(sample.values.str.count_matches(_UNSPACED_CHARACTER_PATTERN).sum())
    return (spaced_word_count + unspaced_character_count / _UNSPACED_CHARACTERS_PER_WORD) / len(sample.values)
