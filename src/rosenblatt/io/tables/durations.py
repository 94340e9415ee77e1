"""Parse durations that are written as text, such as 26:03:04 or pandas' 1 days 02:03:04."""

import polars as pl

_DURATION_PATTERN = (
    r"^\s*(?:(?P<days>-?\d+) days?,?\s*)?"
    r"(?:(?P<sign>[-+])?(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?\s*$"
)
_TWO_FIELD_PATTERN = r"^\s*([-+]?)([0-5]?\d):([0-5]\d(?:\.\d+)?)\s*$"
_FRACTIONAL_TWO_FIELD_PATTERN = r"^\s*[-+]?\d\d?:\d\d\.\d"
_THREE_FIELD_PATTERN = r"\d:\d\d:\d\d"


def omits_zero_hours(cells: pl.Series) -> bool:
    """Return whether the durations with two fields are minutes and seconds, as in 59:10 beside 1:00:05, or 38:11.9."""
    if cells.str.contains(_FRACTIONAL_TWO_FIELD_PATTERN).any():
        return True
    return cells.str.contains(_THREE_FIELD_PATTERN).any() and cells.str.contains(_TWO_FIELD_PATTERN).any()


def insert_zero_hours(cells: pl.Series) -> pl.Series:
    """Return the strings with each duration of minutes and seconds, such as 9:10, in the form 0:09:10."""
    padded_cells = cells.str.replace(r"^(\s*[-+]?)(\d:\d\d(?:\.\d+)?\s*)$", "${1}0${2}")
    return padded_cells.str.replace(_TWO_FIELD_PATTERN, "${1}0:${2}:${3}")


def parse_durations(cells: pl.Series) -> pl.Series:
    """Return the seconds of each string that is a duration, and null for any other. Two fields start with hours."""
    groups = cells.str.extract_groups(_DURATION_PATTERN).struct.unnest()

    def get_number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    clock_seconds = 3600 * get_number("hours") + 60 * get_number("minutes") + get_number("seconds")
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    is_duration = pl.col("days").is_not_null() | pl.col("hours").is_not_null()
    seconds = pl.when(is_duration).then(86_400 * get_number("days") + sign * clock_seconds)
    return groups.select_seq(seconds.alias(cells.name)).to_series()


def replace_durations_with_seconds(cells: pl.Series) -> pl.Series:
    """Return the strings with each duration replaced by its number of seconds, in a notation that is unambiguous."""
    seconds = parse_durations(cells)
    return (seconds.cast(pl.String) + "e0").zip_with(seconds.is_not_null(), cells).alias(cells.name)
