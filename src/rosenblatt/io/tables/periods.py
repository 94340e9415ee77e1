"""Convert the ordinals in which Arrow stores a pandas period to the text that pandas prints for it."""

import json

import numpy as np
import polars as pl

_EXTENSION_NAME = "pandas.period"
_EPOCH_YEAR = 1970
_NUMPY_UNITS = {"M": "M", "D": "D", "h": "m", "H": "m", "min": "m", "T": "m", "s": "s", "S": "s"}
"""By pandas' frequency, the NumPy unit whose ISO text is the period's."""
_WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
_EPOCH_WEEKDAY = _WEEKDAYS.index("THU")


def format_periods(column: pl.Series) -> pl.Series | None:
    """Return a column of pandas periods as text, or None for any other extension type or an uncommon frequency."""
    dtype = column.dtype
    if not isinstance(dtype, pl.Extension) or dtype.ext_name() != _EXTENSION_NAME:
        return None
    frequency, _, anchor = json.loads(dtype.ext_metadata() or "{}").get("freq", "").lstrip("0123456789").partition("-")
    ordinals = column.ext.storage()
    distinct_ordinals = ordinals.drop_nulls().unique().to_list()
    texts = [_format_period(ordinal, frequency, anchor) for ordinal in distinct_ordinals]
    if None in texts:
        return None
    return ordinals.replace_strict(distinct_ordinals, texts, default=None, return_dtype=pl.String)


def _format_period(ordinal: int, frequency: str, anchor: str) -> str | None:
    if frequency in ("Y", "A"):
        return str(_EPOCH_YEAR + ordinal)
    if frequency == "Q":
        year_count, quarter_index = divmod(ordinal, 4)
        return f"{_EPOCH_YEAR + year_count}Q{quarter_index + 1}"
    if frequency == "W":
        first_week_end = _WEEKDAYS.index(anchor or "SUN") - _EPOCH_WEEKDAY
        if anchor != "SUN":
            first_week_end += 7
        last_day = np.datetime64(first_week_end + 7 * (ordinal - 1), "D")
        return f"{last_day - np.timedelta64(6, 'D')}/{last_day}"
    if frequency not in _NUMPY_UNITS:
        return None
    step_count = 60 * ordinal if frequency in ("h", "H") else ordinal
    return str(np.datetime64(step_count, _NUMPY_UNITS[frequency])).replace("T", " ")  # type: ignore[call-overload]
