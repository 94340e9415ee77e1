"""The categorical features that are derived from a date, which is stored as its days since 1970."""

from typing import NamedTuple

import numpy as np

from rosenblatt.core.runtime.jit import Array

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86_400

DATE_PARTS = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed"],  # 1970-01-01 was a Thursday.
    "hour": [f"{hour:02}:00" for hour in range(24)],
    "part of the day": ["night", "morning", "afternoon", "evening"],  # Small datasets need these coarser categories.
}
"""The categories of each part of a date."""

DATE_PARTS_BY_KIND = {
    "date": ["month", "weekday"],
    "timestamp": ["month", "weekday", "hour", "part of the day"],
    "time": ["hour", "part of the day"],
}

PERIODS_PER_DAY = {"weekday": 1, "hour": 24, "part of the day": 4}
"""For each part of fixed duration, how many times per day its category changes."""

DATE_TOLERANCE_DAYS = 1e-9
"""Added before rounding down, since a time on the hour may have been rounded to just before it."""


class DatePart(NamedTuple):
    """The origin of a categorical column that is derived from a date."""

    column_index: int
    """The index of the date among the numeric columns."""
    part: str
    """A key of `DATE_PARTS`."""


def compute_date_part_indices(days: Array, part: str) -> Array:
    """Return each date's index in `DATE_PARTS[part]`, or the length of that list where the date is NaN."""
    is_missing = np.isnan(days)
    adjusted_days = np.where(is_missing, 0, days + DATE_TOLERANCE_DAYS)
    periods = np.floor(adjusted_days * PERIODS_PER_DAY.get(part, 1)).astype(np.int64)
    if part == "month":
        periods = periods.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    category_count = len(DATE_PARTS[part])
    return np.where(is_missing, category_count, periods % category_count)
