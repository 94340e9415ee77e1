"""Convert struct, vector and extension columns to flat columns."""

import itertools
import json
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import polars as pl

from rosenblatt.errors import InputError
from rosenblatt.io.tables.periods import format_periods
from rosenblatt.io.tables.time_zones import convert_series_to_zone, parse_fixed_offset

MAX_VECTOR_LENGTH = 10_000
_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_SPARK_VECTOR_BATCH_SIZE = 5000
"""The number of rows to expand at a time, since a few stored values may represent a long vector."""
_LABEL_COLUMN_NAMES = ("cats", "label", "labels")
"""A struct column with such a name may hold a score for each class, and a list column is not a vector."""
_POSITIVE_SCORE_THRESHOLD = 0.5
_MIN_PROBABILITY_SUM = 0.9
"""Scores that sum to this much are the probabilities of exclusive classes, of which the highest is the label."""
EMPTY_LABEL_SET = "[]"
"""The label cell of a row that has none of the labels."""


def cast_to_categorical(frame: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
    """Return `frame` with the numeric columns among `names` as categories.

    Polars imports another library's categorical column as numeric if its categories are numbers.
    """
    numeric_names = [name for name in names if name in frame and frame[name].dtype.is_numeric()]
    if not numeric_names:
        return frame
    return frame.with_columns(frame[name].cast(pl.String).cast(pl.Categorical) for name in numeric_names)


def flatten_nested_columns(
    frames: Iterable[pl.DataFrame], table_name: str, ordinal_period_names: Collection[str] = ()
) -> Iterator[pl.DataFrame]:
    """Yield `frames` with each vector as the columns name[0], name[1], ..., and each struct as name.field.

    A pandas period becomes text, as it does in a pandas frame, unless its column is in `ordinal_period_names`.
    """
    flattener = _ColumnFlattener(table_name, ordinal_period_names)
    for frame in frames:
        dtypes = frame.dtypes
        if all(dtype.is_numeric() or dtype == pl.String for dtype in set(dtypes)):
            yield frame
        elif len(frame) and any(map(_is_spark_vector, dtypes)):
            yield from map(flattener.flatten_frame, frame.iter_slices(_SPARK_VECTOR_BATCH_SIZE))
        else:
            yield flattener.flatten_frame(frame)


class _ColumnFlattener:
    """Flattens the frames of one table, and checks that each vector column has the same length in all of them."""

    def __init__(self, table_name: str, ordinal_period_names: Collection[str]) -> None:
        self._ordinal_period_names = ordinal_period_names
        self._table_name = table_name
        self._vector_lengths: dict[str, int] = {}
        """The length of each list column in the first frame, or 0 if it varies and the column stays a list."""

    def flatten_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([flat_column for column in frame for flat_column in self._flatten_column(column)])

    def _flatten_column(self, column: pl.Series) -> list[pl.Series]:
        dtype = column.dtype
        if hasattr(dtype, "ext_storage"):
            periods = None if column.name in self._ordinal_period_names else format_periods(column)
            return self._flatten_column(column.ext.storage()) if periods is None else [periods]
        if isinstance(dtype, pl.Struct):
            return self._flatten_struct(column)
        if dtype == pl.List(pl.Null) and not _is_label_column(column):
            return [pl.Series(column.name, [None] * len(column), pl.String)]
        if isinstance(dtype, pl.Datetime) and dtype.time_zone and parse_fixed_offset(dtype.time_zone) is not None:
            utc_times = column.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
            return [convert_series_to_zone(utc_times, dtype.time_zone)]
        if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric() and not _is_label_column(column):
            return self._flatten_vector(column)
        return [column]

    def _flatten_struct(self, column: pl.Series) -> list[pl.Series]:
        if _is_label_column(column):
            labels = _convert_scores_to_labels(column)
            if labels is not None:
                return [labels]
        if _is_spark_vector(column.dtype) and len(column):
            return self._flatten_column(_expand_spark_vectors(column, self._table_name))
        flat_columns = []
        for field in column.struct.unnest():
            flat_columns += self._flatten_column(field.alias(f"{column.name}.{field.name}"))
        return flat_columns

    def _flatten_vector(self, column: pl.Series) -> list[pl.Series]:
        if column.dtype == pl.Array:
            column = column.arr.to_list()
        row_lengths = column.list.len().drop_nulls()
        if column.name not in self._vector_lengths:
            self._vector_lengths[column.name] = row_lengths[0] if row_lengths.n_unique() == 1 else 0
        length = self._vector_lengths[column.name]
        if not length:
            return [column]
        if (row_lengths != length).any():
            raise InputError(f"{self._table_name}: the vectors in the column {column.name!r} differ in length.")
        return [column.list.get(index, null_on_oob=True).alias(f"{column.name}[{index}]") for index in range(length)]


def _is_label_column(column: pl.Series) -> bool:
    return column.name.lower() in _LABEL_COLUMN_NAMES


def _is_spark_vector(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Struct) and [field.name for field in dtype.fields] == _SPARK_VECTOR_FIELDS


def _convert_scores_to_labels(column: pl.Series) -> pl.Series | None:
    """Return the labels from a struct with a score in [0, 1] for each class, like spaCy's `cats`, or else None.

    A row with several positive classes, or with none, gets a JSON list. A row without any score gets null.
    """
    fields = column.struct.unnest()
    if not fields.width or not all(dtype.is_numeric() or dtype in (pl.Boolean, pl.Null) for dtype in fields.dtypes):
        return None
    scores = fields.cast(pl.Float64).to_numpy()
    if (scores < 0).any() or (scores > 1).any():
        return None
    classes = fields.columns
    if len(classes) == 1:
        scores = np.column_stack([scores, 1 - scores])
        classes = [classes[0], f"not {classes[0]}"]
    is_unlabelled = np.isnan(scores).all(axis=1)
    scores = np.nan_to_num(scores)
    is_positive = scores > _POSITIVE_SCORE_THRESHOLD
    positive_counts = is_positive.sum(axis=1)
    labels = np.array(classes, object)[scores.argmax(axis=1)]
    labels[(positive_counts == 0) & (scores.sum(axis=1) < _MIN_PROBABILITY_SUM)] = EMPTY_LABEL_SET
    for row in np.flatnonzero(positive_counts > 1):
        labels[row] = json.dumps(list(itertools.compress(classes, is_positive[row])), ensure_ascii=False)
    labels[is_unlabelled] = None
    return pl.Series(column.name, labels.tolist(), pl.String)


def _expand_spark_vectors(column: pl.Series, table_name: str) -> pl.Series:
    """Return Spark vectors as dense arrays. Each is a struct with all its values, or with a size and sparse indices."""
    row_lengths = column.struct["size"].fill_null(column.struct["values"].list.len())
    distinct_lengths = row_lengths.drop_nulls().unique().to_list()
    length = max(distinct_lengths, default=0)
    if length > MAX_VECTOR_LENGTH or len(distinct_lengths) > 1:
        raise InputError(
            f"{table_name}: the vectors in {column.name!r} must have one length, of at most {MAX_VECTOR_LENGTH:,}. "
            "For longer ones, save svmlight."
        )
    value_counts = pl.col("values").list.len()
    entries = (
        column.struct.unnest()
        .select("values", pl.col("indices").fill_null(pl.int_ranges(value_counts)))
        .with_row_index("row")
        .filter(value_counts > 0)
        .explode("values", "indices")
    )
    if not entries["indices"].is_between(0, length, closed="left").all():
        raise InputError(f"{table_name}: an index of a vector in {column.name!r} is out of range.")
    vectors = np.where(row_lengths.is_null().to_numpy()[:, None], np.nan, np.zeros(length))
    vectors[entries["row"], entries["indices"]] = entries["values"]
    return pl.Series(column.name, vectors)
