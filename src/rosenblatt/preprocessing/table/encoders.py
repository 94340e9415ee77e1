"""The encoders of numeric and categorical columns. Data frames, records, ONNX graphs and explanations all use them."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.tables.cells import find_value_indices, parse_category
from rosenblatt.io.tables.spellings import normalise_category
from rosenblatt.preprocessing.table.imputation import Imputation
from rosenblatt.preprocessing.table.schema import MISSING_CATEGORY
from rosenblatt.preprocessing.table.statistics import MAX_CATEGORIES

_DATE_LIMIT_STD_COUNT = 5
"""The distance of a date's limits from its mean, in standard deviations.

For uniformly distributed dates, this extends the training range by about its own length on either side.
"""

_MISSING_MARKER_OFFSET = np.pi * 1e-10
"""The distance of a missing-value marker from its column's mean, in standard deviations."""

_MAX_MEAN_TO_STD_RATIO = 1e5
"""For the marker, a standard deviation counts as at least |mean| divided by this, so the offset survives rounding."""


@dataclass
class NumericEncoder:
    """Imputes, clips and standardises all the numeric columns at once, since a table may have many thousands.

    A date is a number of days since 1970. Each array has one element per column.
    """

    fill_values: Array
    """What replaces a missing value: the column's mean, or its missing-value marker (see `mark_missing_values`)."""
    centres: Array
    scales: Array
    date_limits: list[tuple[int, float, float]] = field(default_factory=list)
    """For each date column, its index and the lower and upper limits to which it is clipped.

    Later dates keep increasing, so without limits a trend fitted on one month would outweigh every other column within
    a year.
    """

    standard_deviations: Array = field(default_factory=lambda: np.empty(0))
    """Of the training values, for `ShiftDetector`. It is empty for a model that did not store them."""
    missing_fractions: Array = field(default_factory=lambda: np.empty(0))
    """The fraction of the training rows without a value. It has the length of `standard_deviations`."""

    def accept_shifts(self, column_indices: list[int]) -> NumericEncoder:
        """Return a copy for which these columns no longer count as shifted, whatever their values."""
        standard_deviations = self.standard_deviations.copy()
        missing_fractions = self.missing_fractions.copy()
        standard_deviations[column_indices] = 0
        missing_fractions[column_indices] = 1
        return replace(self, standard_deviations=standard_deviations, missing_fractions=missing_fractions)

    def extend_date_limits(self, date_indices: list[int], means: Array, stds: Array) -> NumericEncoder:
        """Return a copy whose limits for the columns `date_indices` also cover these means and standard deviations."""
        limits = {index: (lower_limit, upper_limit) for index, lower_limit, upper_limit in self.date_limits}
        for index in date_indices:
            if not np.isfinite(means[index]):
                continue
            old_lower_limit, old_upper_limit = limits.get(index, (np.inf, -np.inf))
            radius_days = _DATE_LIMIT_STD_COUNT * stds[index] + 1
            lower_limit = float(min(old_lower_limit, means[index] - radius_days))
            upper_limit = float(max(old_upper_limit, means[index] + radius_days))
            limits[index] = (lower_limit, upper_limit)
        return replace(self, date_limits=[(index, *bounds) for index, bounds in limits.items()])

    def mark_missing_values(self, stds: Array) -> NumericEncoder:
        """Return a copy that fills each missing value with a missing-value marker: mean + π·10⁻¹⁰ × std.

        The marker is too near the mean to affect a linear model, and no real cell has that value. So an additive model
        can recognise a missing value in the encoded matrix by comparing it with `encode_mean_row`.
        """
        means = self.fill_values
        positive_stds = np.where(stds > 0, stds, 1)
        offset_units = np.maximum(positive_stds, abs(means) / _MAX_MEAN_TO_STD_RATIO)
        missing_value_markers = means + _MISSING_MARKER_OFFSET * offset_units
        return replace(self, fill_values=missing_value_markers)

    def encode(self, values: Array) -> Array:
        """Encode `values`, of shape rows × columns with NaN for a missing value, in place, and return them."""
        np.copyto(values, self.fill_values, where=np.isnan(values))
        for index, lower_limit, upper_limit in self.date_limits:
            values[:, index] = np.minimum(np.maximum(values[:, index], lower_limit), upper_limit)
        values -= self.centres
        values /= self.scales
        return values

    def encode_mean_row(self) -> Array:
        """Return the encoding of a row in which every value is missing: the means, or the missing-value markers."""
        return self.encode(np.full((1, len(self.fill_values)), np.nan))[0]


@dataclass
class CategoryEncoder:
    """The one-hot encoder of one column. A category's code is its index in `categories`, or -1 if it is unseen."""

    name: str
    categories: list[str]
    missing_markers: set[str]
    """The strings that mean a missing value, which is a category of its own."""
    frequencies: Array
    """The fraction of the training rows in each category."""
    imputation: Imputation
    """The encoding of an unseen category."""

    @functools.cached_property
    def exact_codes(self) -> dict[str | None, int]:
        """The codes by spelling. The key type allows the lookup of a null cell, which is never present."""
        return {category: code for code, category in enumerate(self.categories)}

    @functools.cached_property
    def normalised_codes(self) -> dict[str, int]:
        """The codes by the result of `normalise_category`. Where two collide, the last in sorted order is used."""
        return {normalise_category(category): self.exact_codes[category] for category in sorted(self.categories)}

    def find_code(self, category: str) -> int:
        """Return the code of the category with the same exact or normalised spelling, or -1."""
        code = self.exact_codes.get(category)
        if code is None:
            return self.normalised_codes.get(normalise_category(category), -1)
        return code

    def encode_cell(self, cell: str | None) -> int:
        """Return the code of an unparsed cell, which may be padded or may mean a missing value."""
        code = self.exact_codes.get(cell)
        if code is None:
            return self.find_code(parse_category(cell, self.missing_markers) or MISSING_CATEGORY)
        return code

    def encode_column(self, values: pl.Series) -> Array:
        """Return the code of each parsed value. `find_code` is called at most once per distinct value."""
        values = values.fill_null(MISSING_CATEGORY)
        codes = find_value_indices(values, self.categories)
        if codes.min(initial=0) >= 0:
            return codes
        distinct_values = values.unique().to_list()
        distinct_codes = np.array(list(map(self.find_code, distinct_values)), np.int32)
        return distinct_codes[find_value_indices(values, distinct_values)]

    def get_feature_names(self) -> list[str]:
        return [f"{self.name} = {category or '(missing)'}" for category in self.categories]

    def extend(self, categories: list[str]) -> CategoryEncoder:
        """Return a copy with a code for each unseen element of `categories`, up to `MAX_CATEGORIES` in all."""
        unseen_categories = [category for category in categories if self.find_code(category) < 0]
        new_categories = unseen_categories[: MAX_CATEGORIES - len(self.categories)]
        frequencies = np.pad(self.frequencies, (0, len(new_categories)))
        return replace(self, categories=self.categories + new_categories, frequencies=frequencies)
