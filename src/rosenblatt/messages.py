"""The lines of a training summary, each identified by a key so that a report can translate it."""

from typing import Self

ENGLISH_TEMPLATES = {
    "read_table": "Read {row_count:,} {rows} from {source}: {details}.",
    "read_svmlight": "Read {row_count:,} {rows} of {format}: {feature_count:,} {features}, {details}.",
    "streaming": "Too large for memory: streaming from a cache.",
    "label": "Label {column!r}: {details}",
    "assumed_label": "Label {column!r}, assumed for being the last column that can be one (see --label): {details}",
    "classes": "Classes: {details}",
    "merged_labels": "Labels merged: {details}",
    "numeric_columns": "Numbers: {details}",
    "standardised_columns": "Numbers, standardised: {details}",
    "duration_columns": "Durations, in seconds: {details}",
    "literal_markers": "Categories that differ from the empty cells beside them: {details}",
    "date_columns": "Dates, as a number, a month and a weekday: {details}",
    "timestamp_columns": "Dates, as a number, a month, a weekday and an hour: {details}",
    "time_columns": "Times of day, as a number and an hour: {details}",
    "missing_values": "Missing numbers: {details}",
    "imputed_values": "Missing numbers, filled with the mean: {details}",
    "outliers": "Wild cells, far outside their columns, and left out of the scaling: {details}",
    "outlier": "{value} ({unit} {position})",
    "several_outliers": "{value} ({unit} {position}, and {other_count:,} more)",
    "merged_spelling": "{spelling!r} as {canonical!r}",
    "column_item": "{column} {item}",
    "label_sets": "several a row (see --no-multi-label), of {details}",
    "categorical_columns": "Categories, one-hot: {details}",
    "merged_spellings": "Spellings merged: {details}",
    "text_columns": "Text, as words, pairs and runs of characters: {details}",
    "weight_column": "Weights of the rows: {details}",
    "dropped_identifiers": "Left out, as they only number or name the rows: {details}",
    "dropped_counters": (
        "Left out, as they only count up or down with the order of the rows (see --numeric): {details}"
    ),
    "dropped_unique_strings": "Left out, as they are not numbers, and hardly ever repeat, like names: {details}",
    "dropped_empty_columns": "Left out, as they have no name and are nearly empty: {details}",
    "ignored_columns": "Left out as asked: {details}",
    "group_folds": "The folds keep each group of {column!r} together.",
    "inferred_group_folds": (
        "The id {column!r} repeats, so it gives the folds' groups, and the figures are for new ids. "
        "If it is a plain category, such as a shop, give it to --categorical."
    ),
    "time_folds": "The folds go forward in time, by {column!r}.",
    "linear_model": "Model: linear, since {reason}.",
    "curved_additive_model": (
        "Model: additive, with curves and {pair_count:,} {pairs} of columns. For a linear one, give --kernel linear."
    ),
    "straight_additive_model": (
        "Model: additive, with straight lines and {pair_count:,} {pairs} of columns. "
        "For a linear one, give --kernel linear."
    ),
    "leak": (
        "Likely leak: the column {column!r} alone gives the label away. If it is not known at the time of a "
        "prediction, the figures are too good; leave it out with --ignore."
    ),
    "test_duplicates": (
        "Training had copies of {duplicate_count:,} of the {row_count:,} test {rows}, "
        "so the test's figures may be too good."
    ),
}


class Message(str):
    """The English text of a message, with the key and the values from which it was formatted."""

    key: str
    values: dict[str, object]

    def __new__(cls, key: str, **values: object) -> Self:
        message = super().__new__(cls, ENGLISH_TEMPLATES[key].format(**values))
        message.key = key
        message.values = values
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, object]]:
        return (self.key,), self.values

    def replace_values(self, **values: object) -> Message:
        """Return the message with some of its values replaced."""
        return Message(self.key, **self.values | values)
