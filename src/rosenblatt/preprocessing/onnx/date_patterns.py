"""Regular expressions for the date and time formats that `io.tables.cells` parses, with one field constrained."""

from collections.abc import Sequence

from rosenblatt.io.tables.dates import MONTH_NAMES
from rosenblatt.preprocessing.onnx.strings import join_alternatives

FIELD_RANGES = {
    "century": range(10, 30),  # The first two digits of a four-digit year.
    "year": range(100),  # The last two digits.
    "month": range(1, 13),
    "day": range(1, 32),
    "hour": range(100),
    "minute": range(60),
    "second": range(61),
    "meridiem": range(2),  # An index into `_MERIDIEM_PATTERNS`.
    "tenth": range(10),
    "hundredth": range(10),
    "thousandth": range(10),
    "offset_sign": range(2),  # An index into `_SIGN_PATTERNS`.
    "offset_hour": range(100),
    "offset_minute": range(100),
}
"""The possible values of each field of a date and time."""

SECONDS_BY_FRACTION_FIELD = {"tenth": 0.1, "hundredth": 0.01, "thousandth": 0.001}
"""The decimal digits of the seconds, in order, each with its unit in seconds."""

_DATE_FIELDS = ("century", "year", "month", "day")
_FIELDS_WITH_OPTIONAL_ZERO = ("month", "day", "hour")
_MERIDIEM_PATTERNS = ("am", "pm")
_SIGN_PATTERNS = (r"\+", "-")
_MONTH_NAME_LENGTHS = (3, 4, 9)  # As in Sep, Sept and September.
_MIN_UNAMBIGUOUS_DAY = 13

_FIRST_SEPARATOR = "[-/. 年]"
_SECOND_SEPARATOR = "(?:[-/. 月]|, )"
_NON_DOT_SEPARATOR = "[-/ 年]"


def build_field_pattern(date_order: str | None, field: str, values: Sequence[int]) -> str:
    """Return the pattern of the cells in which `field` is present and has one of `values`.

    `date_order` is "dmy" or "mdy": how training parsed an ambiguous date such as 01/02/2024.
    """
    builder = _PatternBuilder(date_order, field, values)
    date = builder.build_date()
    time = builder.build_time()
    if field in _DATE_FIELDS:
        return f"{date}(?:[ t,]+{time})?"
    return f"(?:{date}[ t,]+)?{time}"


class _PatternBuilder:
    """Builds the parts of a pattern. One field is required and restricted, and the others may have any value."""

    def __init__(self, date_order: str | None, required_field: str, values: Sequence[int]) -> None:
        self._date_order = date_order
        self._required_field = required_field
        self._allowed_values: dict[str, Sequence[int]] = {**FIELD_RANGES, required_field: values}

    def build_date(self) -> str:
        """Return the pattern of dates such as 2024-02-01, 1 Feb 2024 and 01/02/2024."""
        century = self._build_number("century")
        year = self._build_number("year")
        month = self._build_number("month")
        day = self._build_number("day")
        month_name = join_alternatives(
            MONTH_NAMES[value - 1][:length] for value in self._allowed_values["month"] for length in _MONTH_NAME_LENGTHS
        )

        any_month = join_alternatives([month, month_name])
        year_first_date = f"{century}{year}{_FIRST_SEPARATOR}{any_month}{_SECOND_SEPARATOR}{day}日?"

        named_month_and_day = [f"{month_name}{_FIRST_SEPARATOR}{day}", f"{day}{_FIRST_SEPARATOR}{month_name}"]
        short_or_long_year = self._make_optional(century, "century") + year
        named_month_date = join_alternatives(named_month_and_day) + _SECOND_SEPARATOR + short_or_long_year

        year_suffixes = [_SECOND_SEPARATOR + century + year]
        if self._required_field != "century":
            year_suffixes.append(f"/{year}")
        numeric_date = self._build_numeric_day_and_month(day, month) + join_alternatives(year_suffixes)
        return join_alternatives([year_first_date, named_month_date, numeric_date])

    def _build_numeric_day_and_month(self, day: str, month: str) -> str:
        """Return the pattern of a day and a month in either order, given the pattern of each.

        A day above 12, or one that equals the month, is unambiguous. Any other must be in the order of training.
        """
        unambiguous_day = self._build_number("day", _MIN_UNAMBIGUOUS_DAY)
        leading_day = day if self._date_order == "dmy" else unambiguous_day
        trailing_day = day if self._date_order == "mdy" else unambiguous_day
        equal_day_and_month = join_alternatives(
            f"0?{value}{_NON_DOT_SEPARATOR}0?{value}"
            for value in self._allowed_values["month"]
            if value in self._allowed_values["day"]
        )
        return join_alternatives(
            [
                rf"{day}\.{month}",
                f"{leading_day}{_NON_DOT_SEPARATOR}{month}",
                f"{month}{_NON_DOT_SEPARATOR}{trailing_day}",
                equal_day_and_month,
            ]
        )

    def build_time(self) -> str:
        """Return the pattern of times such as 7:30, 7:30 pm and 07:30:15.25+01:00."""
        hour = self._build_number("hour")
        minute = self._build_number("minute")
        meridiem = join_alternatives(_MERIDIEM_PATTERNS[value] for value in self._allowed_values["meridiem"])
        meridiem = self._make_optional(meridiem, "meridiem")
        return f"{hour}:{minute}{self._build_seconds()} ?{meridiem} ?{self._build_utc_offset()}"

    def _build_seconds(self) -> str:
        fraction_fields = list(SECONDS_BY_FRACTION_FIELD)
        digits = r"\d+"
        if self._required_field in fraction_fields:
            preceding_digit_count = fraction_fields.index(self._required_field)
            required_digit = join_alternatives(map(str, self._allowed_values[self._required_field]))
            digits = rf"\d{{{preceding_digit_count}}}{required_digit}\d*"
        fraction = self._make_optional(rf"\.{digits}", *fraction_fields)
        return self._make_optional(f":{self._build_number('second')}{fraction}", "second", *fraction_fields)

    def _build_utc_offset(self) -> str:
        allowed_signs = self._allowed_values["offset_sign"]
        sign = join_alternatives(_SIGN_PATTERNS[value] for value in allowed_signs)
        minute = self._make_optional(f":?{self._build_number('offset_minute')}", "offset_minute")
        offsets = [f"{sign}{self._build_number('offset_hour')}{minute}"]
        # Z and UTC count as a plus sign without digits.
        if self._required_field not in ("offset_hour", "offset_minute") and 0 in allowed_signs:
            offsets += ["z", "utc"]
        return self._make_optional(join_alternatives(offsets), "offset_sign", "offset_hour", "offset_minute")

    def _build_number(self, field: str, min_value: int = 0) -> str:
        """Return the pattern of the field's allowed values from `min_value` up, padded to two digits."""
        padding = "0?" if field in _FIELDS_WITH_OPTIONAL_ZERO else "0"
        values = [value for value in self._allowed_values[field] if value >= min_value]
        return join_alternatives(f"{padding}{value}" if value < 10 else str(value) for value in values)

    def _make_optional(self, pattern: str, *contained_fields: str) -> str:
        """Return `pattern` as an optional group, unless it contains the required field."""
        if self._required_field in contained_fields:
            return pattern
        return f"(?:{pattern})?"
