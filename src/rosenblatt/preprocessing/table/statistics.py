"""The statistics of the training rows that the encoders need: moments, category counts and vocabularies."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.tables.cells import count_values, to_string_list
from rosenblatt.io.tables.spellings import find_canonical_spellings, normalise_category
from rosenblatt.messages import Message
from rosenblatt.preprocessing.table.moments import compute_moments, merge_moments
from rosenblatt.preprocessing.table.outliers import ColumnOutliers, OutlierTracker
from rosenblatt.preprocessing.table.schema import MISSING_CATEGORY, Schema, describe_values
from rosenblatt.preprocessing.text.ngrams import count_ngrams
from rosenblatt.preprocessing.text.vocabulary import Vocabulary

MAX_CATEGORIES = 100_000
"""The maximum number of one-hot features for one column."""

# When a column's counter exceeds the first size, it is pruned to the second, keeping the most frequent categories.
_MAX_COUNTER_SIZE = 4 * MAX_CATEGORIES
_PRUNED_COUNTER_SIZE = 2 * MAX_CATEGORIES

_MAX_CATEGORIES_WITH_SINGLETONS = 50
"""Among more categories, one that occurs only once is dropped, since its weight would only memorise its row."""

_MIN_RELATIVE_STD = 1e-15
"""A column whose standard deviation is at most this fraction of |mean| counts as constant, and has the scale 1."""


class TableStatistics:
    """Accumulates the statistics of parsed blocks.

    A block's string columns are the `categorical_columns`, followed by `text_column_count` text columns. `scale` is
    whether the numbers are standardised. The spellings of `declared_columns` are never merged.
    """

    def __init__(
        self,
        categorical_columns: list[str],
        scale: bool,
        declared_columns: Collection[str] = (),
        text_column_count: int = 0,
    ) -> None:
        self.is_scaling_enabled = scale
        self.vocabularies = defaultdict[int, Vocabulary](Vocabulary)
        """By the index of the column among the text columns."""
        self._text_column_count = text_column_count
        self._declared_columns = declared_columns
        self.row_count = 0
        self._category_counts = {name: Counter[str]() for name in categorical_columns}
        self._outlier_tracker = OutlierTracker()
        self._moments: Array | None = None
        """The moments of the numeric cells that are not outlier candidates, or None before the first block."""

    def copy_empty(self) -> TableStatistics:
        """Return statistics with the same configuration and no rows."""
        return TableStatistics(
            list(self._category_counts), self.is_scaling_enabled, self._declared_columns, self._text_column_count
        )

    def add_block(
        self,
        numeric_values: Array,
        string_columns: list[pl.Series],
        precomputed_counts: Mapping[str, Counter[str]],
        line_numbers: Array,
    ) -> None:
        """Add the rows of a block. `precomputed_counts` has the category counts of any columns already counted."""
        for (name, counts), values in zip(self._category_counts.items(), string_columns, strict=False):
            counts.update(precomputed_counts.get(name) or count_values(values.fill_null(MISSING_CATEGORY)))
            if len(counts) > _MAX_COUNTER_SIZE:
                most_frequent = dict(counts.most_common(_PRUNED_COUNTER_SIZE))
                counts.clear()
                counts.update(most_frequent)

        text_columns = string_columns[len(self._category_counts) :][: self._text_column_count]
        for index, texts in enumerate(text_columns):
            self.vocabularies[index] = self.vocabularies[index].merge_batch(count_ngrams(to_string_list(texts)))

        self.row_count += len(numeric_values)
        masked_values = self._outlier_tracker.mask_candidates(numeric_values, line_numbers)
        self._moments = merge_moments(self._moments, compute_moments(masked_values))

    def merge(self, other: TableStatistics) -> None:
        """Add the rows of `other`, which has the same columns."""
        self._category_counts = {
            name: counts + other._category_counts[name] for name, counts in self._category_counts.items()
        }
        self._outlier_tracker.merge(other._outlier_tracker)
        for index, vocabulary in other.vocabularies.items():
            self.vocabularies[index] = self.vocabularies[index].merge(vocabulary)
        self.row_count += other.row_count
        if other._moments is not None:
            self._moments = merge_moments(self._moments, other._moments)

    def _resolve_outliers(self) -> tuple[dict[int, ColumnOutliers], Array]:
        """Return the outliers by column index, and the moments of all the other cells."""
        assert self._moments is not None
        outliers, inlier_candidate_moments = self._outlier_tracker.resolve_candidates(self._moments.shape[1])
        return outliers, merge_moments(self._moments, inlier_candidate_moments)

    def describe_outliers(self, schema: Schema, position_unit: str) -> list[str]:
        """Return a string such as "age = 999 (line 7, and 2 more)" for each column that has outliers."""
        outliers_by_column, _ = self._resolve_outliers()
        descriptions: list[str] = []
        for column_index, outliers in outliers_by_column.items():
            name = schema.numeric_columns[column_index]
            (value,) = describe_values(name, np.array([outliers.extreme_value]), name in schema.date_columns)
            key = "several_outliers" if outliers.outlier_count > 1 else "outlier"
            other_count = outliers.outlier_count - 1
            descriptions.append(
                Message(key, value=value, unit=position_unit, position=outliers.line_number, other_count=other_count)
            )
        return descriptions

    def compute_scaling_parameters(self) -> tuple[Array, Array, Array]:
        """Return the fill values, centres and scales of a `NumericEncoder`. Outliers affect none of them."""
        _, (_, means, squared_deviations) = self._resolve_outliers()
        if not self.is_scaling_enabled:
            return means, 0 * means, np.ones(len(means))
        # The divisor includes the imputed values, since they are present when the column is scaled.
        stds = np.sqrt(squared_deviations / self.row_count)
        return means, means.copy(), np.where(stds > _MIN_RELATIVE_STD * abs(means), stds, 1.0)

    def compute_mean_and_std(self) -> tuple[Array, Array]:
        """Return the means and standard deviations of the inliers. The mean of a column without any is NaN."""
        _, (counts, means, squared_deviations) = self._resolve_outliers()
        return np.where(counts > 0, means, np.nan), np.sqrt(squared_deviations / np.maximum(counts, 1))

    def count_missing_values(self) -> list[int]:
        """Return the number of missing values in each numeric column."""
        outliers_by_column, (present_counts, _, _) = self._resolve_outliers()
        for column_index, outliers in outliers_by_column.items():
            present_counts[column_index] += outliers.outlier_count
        return (self.row_count - present_counts).astype(int).tolist()

    def find_canonical_spellings(self, name: str) -> dict[str, str]:
        """Return a mapping from each spelling in the column to the one that represents its category."""
        if name in self._declared_columns:
            return find_canonical_spellings(self._category_counts[name], str)
        return find_canonical_spellings(self._category_counts[name], partial(normalise_category, keep_codes=True))

    def compute_category_frequencies(self, name: str) -> dict[str, float]:
        """Return the categories that get a one-hot feature, sorted, each with its fraction of the rows."""
        counts = Counter[str]()
        for spelling, category in self.find_canonical_spellings(name).items():
            counts[category] += self._category_counts[name][spelling]
        categories = sorted(counts, key=lambda category: (-counts[category], category))[:MAX_CATEGORIES]
        repeated_categories = [category for category in categories if counts[category] > 1]
        if repeated_categories and len(counts) > _MAX_CATEGORIES_WITH_SINGLETONS:
            categories = repeated_categories
        return {category: counts[category] / self.row_count for category in sorted(categories)}
