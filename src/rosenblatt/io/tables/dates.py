"""Parse dates and times in the common formats into days since 1970."""

from typing import NamedTuple

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array

MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_PREFIX_LENGTHS = (3, 4, 9)
"""The accepted lengths of a month name, as in sep, sept and september."""
_MONTH_NUMBERS = {
    name[:length]: str(number) for number, name in enumerate(MONTH_NAMES, 1) for length in _MONTH_PREFIX_LENGTHS
}
_EPOCH_YEAR = 1970
_MIN_YEAR = 1000
_MAX_YEAR = 2999
_MIN_TWO_DIGIT_YEAR = 1969
"""A two-digit year is in the century that starts here."""
_SECONDS_PER_DAY = 86_400

# The year, month and day may come in several orders, so their groups are named by position.
_DATE_PATTERN = (
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<separator>[-/. 年])"
    r"(?P<second>\d\d?|[a-z]{3,9})(?:[-/. 月]|, )"
    r"(?P<third>\d{1,4})日?"
)
_TIME_PATTERN = r"(?P<hours>\d\d?):(?P<minutes>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))? ?(?P<meridiem>[ap]m)?"
_OFFSET_PATTERN = r"(?P<offset>z|utc|(?P<offset_hours>[-+]\d\d)(?::?(?P<offset_minutes>\d\d))?)?"
_TIMESTAMP_PATTERN = f"^{_DATE_PATTERN}(?:[ t,]+{_TIME_PATTERN} ?{_OFFSET_PATTERN})?$"
_HAS_YEAR_PATTERN = r"\d{4}|/.*/\d\d\b|[a-z]{3}.*\d\d$"
"""Matches a four-digit year, or a two-digit year after slashes or a month name."""


class ParsedDates(NamedTuple):
    """Each cell's clock time under both date orders, in days since 1970, or NaN where it is invalid.

    The two are equal where the format determines the order.
    """

    day_first: Array
    month_first: Array
    utc_offsets: Array
    """In minutes, or NaN for a cell without an offset."""


def parse_dates(cells: pl.Series) -> ParsedDates:
    """Return the dates in `cells`, which are stripped and in lower case."""
    cells = cells.str.replace(r"^(\d\d?:)", "1970-01-01 $1")  # A time without a date is on day 0.
    groups = cells.str.extract_groups(_TIMESTAMP_PATTERN).struct.unnest()
    if groups["first"].null_count() == len(cells):
        invalid = np.full(len(cells), np.nan)
        return ParsedDates(invalid, invalid, invalid)

    first_field = _cast_to_floats(groups["first"].replace(_MONTH_NUMBERS))
    second_field = _cast_to_floats(groups["second"].replace(_MONTH_NUMBERS))
    third_field = _cast_to_floats(groups["third"])
    is_year_first = _convert_to_mask(groups["first"].str.contains(r"^\d{4}"))
    has_year = _convert_to_mask(cells.str.contains(_HAS_YEAR_PATTERN))
    years = np.where(is_year_first, first_field, _expand_two_digit_years(third_field))
    years = np.where(has_year, years, np.nan)

    day_fractions = _parse_day_fractions(groups)
    days = np.where(is_year_first, third_field, first_field)
    day_first = _count_days_since_epoch(years, months=second_field, days=days) + day_fractions
    month_first = _count_days_since_epoch(years, months=first_field, days=second_field) + day_fractions

    starts_with_month_name = _convert_to_mask(groups["first"].str.contains("[a-z]"))
    has_middle_month_name = _convert_to_mask(groups["second"].str.contains("[a-z]"))
    is_dotted = _convert_to_mask(groups["separator"] == ".")
    day_first = np.where(starts_with_month_name, month_first, day_first)
    month_first = np.where(is_year_first | has_middle_month_name | is_dotted, day_first, month_first)
    return ParsedDates(day_first, month_first, _parse_utc_offsets(groups))


def _cast_to_floats(strings: pl.Series) -> Array:
    return strings.cast(pl.Float64, strict=False).to_numpy()


def _convert_to_mask(flags: pl.Series) -> Array:
    return flags.fill_null(False).to_numpy()


def _expand_two_digit_years(years: Array) -> Array:
    return np.where(years < 100, _MIN_TWO_DIGIT_YEAR + (years - _MIN_TWO_DIGIT_YEAR) % 100, years)


def _parse_day_fractions(groups: pl.DataFrame) -> Array:
    """Return the time of day as a fraction of a day, or 0, from the groups of `_TIMESTAMP_PATTERN`."""
    hours = _cast_to_floats(groups["hours"])
    minutes = _cast_to_floats(groups["minutes"])
    seconds = np.nan_to_num(_cast_to_floats(groups["seconds"]))
    is_am = _convert_to_mask(groups["meridiem"] == "am")
    is_pm = _convert_to_mask(groups["meridiem"] == "pm")
    hours = np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours)
    day_fractions = np.nan_to_num(hours * 3600 + minutes * 60 + seconds) / _SECONDS_PER_DAY
    return np.where(day_fractions > 1, np.nan, day_fractions)  # A longer time is a duration.


def _parse_utc_offsets(groups: pl.DataFrame) -> Array:
    """Return the UTC offsets in minutes, or NaN, from the groups of `_TIMESTAMP_PATTERN`."""
    if groups["offset"].null_count() == len(groups):
        return np.full(len(groups), np.nan)
    hours = np.nan_to_num(groups["offset_hours"].cast(pl.Float64).to_numpy())
    minutes = np.nan_to_num(groups["offset_minutes"].cast(pl.Float64).to_numpy())
    return np.where(groups["offset"].is_null().to_numpy(), np.nan, 60 * hours + np.copysign(minutes, hours))


def _count_days_since_epoch(years: Array, months: Array, days: Array) -> Array:
    """Return the days since 1970, or NaN for a date that does not exist."""
    is_valid = (years >= _MIN_YEAR) & (years <= _MAX_YEAR) & (months >= 1) & (months <= 12) & (days >= 1)
    epoch_months = np.where(is_valid, (years - _EPOCH_YEAR) * 12 + months - 1, 0).astype(int).astype("datetime64[M]")
    month_starts = epoch_months.astype("datetime64[D]").astype(float)
    next_month_starts = (epoch_months + np.timedelta64(1, "M")).astype("datetime64[D]").astype(float)
    is_valid &= days <= next_month_starts - month_starts
    return np.where(is_valid, month_starts + days - 1, np.nan)
