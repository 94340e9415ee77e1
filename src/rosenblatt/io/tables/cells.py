"""The grammar of cells, shared by all formats: missing values, numbers, dates and categories."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.io.tables.dates import parse_dates

MISSING_MARKERS = frozenset(["", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"])
"""The lower-case strings that are missing values in any column."""
NUMERIC_MISSING_MARKERS = [
    *["none", "-", "--", "---", ".", "—", "–", "nil", "n.a.", "n.a", "n/d", "nd", "nat", "missing", "unknown"],
    *["#ref!", "#div/0!", "#value!", "#num!", "#name?", "#null!", "无", "未知", "不详", "缺失"],
]
"""The lower-case strings that are missing values among numbers, but may be categories elsewhere."""

# The cell types. Their order matters: a type above CELL_PLACEHOLDER has a value.
CELL_MISSING = 0
CELL_PLACEHOLDER = 1
"""One of `NUMERIC_MISSING_MARKERS`."""
CELL_NUMBER = 2
CELL_DATE = 3
CELL_STRING = 4

_MAX_CELLS_WITHOUT_DEDUPLICATION = 500
_DEDUPLICATION_SAMPLE_SIZE = 2000
_OVERFLOW_GUARD = 1e9
"""Numbers are clipped to this magnitude before they are multiplied by 1000."""

_CELL = pl.col("cell")
_INTEGRAL_FLOAT = re.compile(r"-?\d+\.0")
_ISO_TIMESTAMP = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)[ T](?P<time>\d\d:\d\d:\d\d)(\.0+)?")
_NUMBER_PREFILTER = r"^([^a-df-z]*[0-9０-９][^a-df-z]*|true|false|[-+]?inf(inity)?)$"
_DATE_PREFILTER = r"^[0-9a-z]{1,9}[-/. 年][0-9a-z]{1,9}[-/., 月]+[0-9]|^\d\d?:\d\d"
_ONE_THOUSANDS_POINT_PATTERN = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"
_GROUPED_NUMBER_TEMPLATE = r"^[-+]?[1-9]\d{{0,2}}([{thousands} '’]\d{{2,3}})*[{thousands} '’]\d{{3}}({decimal}\d*)?$"


@dataclass(slots=True)
class ParsedCells:
    """The type of each cell, and its value under two conventions. All arrays have the same shape.

    A date is in days since 1970, a time of day is a fraction of a day, and NaN means no value under that convention.
    """

    cell_types: Array
    """One of the `CELL_` constants, as int8."""
    primary_values: Array
    """The values with a decimal point, or with the day before the month."""
    alternative_values: Array
    """The values with a decimal comma, or with the month before the day."""
    has_comma: Array
    utc_offsets: Array
    """In minutes, as float32. It is NaN unless the cell is a time with an offset, whose value is its clock time."""

    def map_arrays(self, function: Callable[[Array], Array]) -> ParsedCells:
        """Return the result of applying `function` to each array."""
        return ParsedCells(
            function(self.cell_types),
            function(self.primary_values),
            function(self.alternative_values),
            function(self.has_comma),
            function(self.utc_offsets),
        )

    def assign_cells(self, mask: Array, cells: ParsedCells) -> None:
        """Overwrite the cells where `mask` is true with `cells`."""
        self.cell_types[mask] = cells.cell_types
        self.primary_values[mask] = cells.primary_values
        self.alternative_values[mask] = cells.alternative_values
        self.has_comma[mask] = cells.has_comma
        self.utc_offsets[mask] = cells.utc_offsets

    def mark_missing(self, mask: Array) -> None:
        self.cell_types[mask] = CELL_MISSING
        self.primary_values[mask] = np.nan
        self.alternative_values[mask] = np.nan


def parse_cells(cells: pl.Series, missing_markers: Sequence[str] = ()) -> ParsedCells:
    """Return the types and values of the strings in `cells`. `missing_markers` extends `MISSING_MARKERS`.

    Plain numbers are cast directly, and only the other cells are matched against patterns.
    """
    if cells.has_nulls():
        cells = cells.fill_null("")
    values = cells.cast(pl.Float64, strict=False).to_numpy(writable=True)
    is_plain = ~np.isnan(values)
    parsed = _initialise_cells(values, values.copy())
    if is_plain.any():
        parsed.alternative_values[is_plain] = _reinterpret_points(cells.filter(is_plain), values[is_plain])
    if not is_plain.all():
        parsed.assign_cells(~is_plain, _parse_distinct_cells(cells.filter(~is_plain), missing_markers))
    if missing_markers:
        missing_codes = pl.Series(missing_markers).cast(pl.Float64, strict=False).drop_nulls().to_numpy()
        parsed.mark_missing(np.isin(parsed.primary_values, missing_codes))
    return parsed


def _initialise_cells(primary_values: Array, alternative_values: Array) -> ParsedCells:
    """Return cells with these values that are all numbers, without commas or UTC offsets."""
    cell_count = len(primary_values)
    return ParsedCells(
        cell_types=np.full(cell_count, CELL_NUMBER, np.int8),
        primary_values=primary_values,
        alternative_values=alternative_values,
        has_comma=np.zeros(cell_count, bool),
        utc_offsets=np.full(cell_count, np.nan, np.float32),
    )


def _reinterpret_points(cells: pl.Series, values: Array) -> Array:
    """Return the plain numbers `values` as they would be if a point separated thousands, or NaN where it cannot."""
    result = values.copy()
    point_indices = np.flatnonzero(cells.str.contains(".", literal=True).to_numpy())
    if not len(point_indices):
        return result
    # In a number with an exponent, the point is unambiguous.
    has_exponent = cells.str.contains("e", literal=True).to_numpy()[point_indices]
    result[point_indices[~has_exponent]] = np.nan
    # A point can separate thousands only if at most three digits follow it.
    point_values = values[point_indices]
    scaled_values = np.rint(1000 * np.clip(point_values, -_OVERFLOW_GUARD, _OVERFLOW_GUARD))
    candidate_indices = point_indices[(abs(scaled_values) >= 1000) & (scaled_values / 1000 == point_values)]
    is_grouped = cells[candidate_indices].str.contains(_ONE_THOUSANDS_POINT_PATTERN).to_numpy()
    grouped_indices = candidate_indices[is_grouped]
    result[grouped_indices] = np.rint(1000 * values[grouped_indices])
    return result


def _parse_distinct_cells(cells: pl.Series, missing_markers: Sequence[str]) -> ParsedCells:
    """Return `_parse_formatted_cells` of `cells`, parsing each distinct cell once if that is faster."""
    if not _has_many_duplicates(cells):
        return _parse_formatted_cells(cells, missing_markers)
    distinct_cells = cells.unique()
    indices = find_value_indices(cells, distinct_cells)
    return _parse_formatted_cells(distinct_cells, missing_markers).map_arrays(lambda array: array[indices])


def _has_many_duplicates(cells: pl.Series) -> bool:
    if len(cells) <= _MAX_CELLS_WITHOUT_DEDUPLICATION:
        return False
    sample = cells.head(_DEDUPLICATION_SAMPLE_SIZE)
    return 2 * sample.n_unique() < len(sample)


def _parse_formatted_cells(cells: pl.Series, missing_markers: Sequence[str]) -> ParsedCells:
    """Return the types and values of cells that are not plain numbers."""
    parsed = _initialise_cells(np.full(len(cells), np.nan), np.full(len(cells), np.nan))
    parsed.has_comma = cells.str.contains(",", literal=True).to_numpy()
    remaining_indices = np.arange(len(cells))
    if parsed.has_comma.any():
        # The most common format is a plain decimal comma. Ambiguous numbers such as 1,234 are left for the patterns.
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()
        with np.errstate(all="ignore"):
            is_unambiguous = (abs(values) < 1) | (np.rint(1000 * values) / 1000 != values)
        is_parsed = parsed.has_comma & np.isfinite(values) & is_unambiguous
        parsed.alternative_values[is_parsed] = values[is_parsed]
        cells = cells.filter(~is_parsed)
        remaining_indices = remaining_indices[~is_parsed]
    _match_cell_patterns(cells, missing_markers, parsed, remaining_indices)
    return parsed


def _match_cell_patterns(cells: pl.Series, missing_markers: Sequence[str], parsed: ParsedCells, indices: Array) -> None:
    """Parse `cells` as missing values, formatted numbers or dates, and store the results in `parsed` at `indices`."""
    (cells,) = _evaluate_expressions(cells, normalised=_CELL.str.strip_chars().str.to_lowercase())
    # The full patterns take milliseconds to compile, so simple ones first show whether they are needed.
    is_placeholder, is_missing, may_be_number, may_be_date = _evaluate_expressions(
        cells,
        is_placeholder=_CELL.is_in(NUMERIC_MISSING_MARKERS),
        is_missing=_CELL.is_in([*MISSING_MARKERS, *map(str.lower, missing_markers)]),
        may_be_number=_CELL.str.contains(_NUMBER_PREFILTER),
        may_be_date=_CELL.str.contains(_DATE_PREFILTER),
    )
    cell_types = np.where(is_placeholder.to_numpy(), CELL_PLACEHOLDER, CELL_STRING)
    parsed.cell_types[indices] = np.where(is_missing.to_numpy(), CELL_MISSING, cell_types)

    for cell_type, passes_prefilter in ((CELL_NUMBER, may_be_number), (CELL_DATE, may_be_date)):
        is_candidate = passes_prefilter.to_numpy() & (parsed.cell_types[indices] == CELL_STRING)
        if not is_candidate.any():
            continue
        candidate_indices = indices[is_candidate]
        if cell_type == CELL_NUMBER:
            primary_values, alternative_values = _parse_formatted_numbers(cells.filter(is_candidate))
        else:
            primary_values, alternative_values, utc_offsets = parse_dates(cells.filter(is_candidate))
            parsed.utc_offsets[candidate_indices] = utc_offsets
        parsed.primary_values[candidate_indices] = primary_values
        parsed.alternative_values[candidate_indices] = alternative_values
        has_value = ~np.isnan(primary_values) | ~np.isnan(alternative_values)
        parsed.cell_types[candidate_indices[has_value]] = cell_type


def _parse_formatted_numbers(cells: pl.Series) -> tuple[Array, Array]:
    """Return the values with a decimal point, and with a decimal comma.

    A number may have a currency sign, a percent sign, thousands separators, and brackets or a trailing minus sign.
    """
    signed = _CELL.str.normalize("NFKC").str.replace("−", "-", literal=True)
    signed = signed.str.replace(r"^(\p{Sc}?) ?\((.*)\)$", "-$1$2")  # (12) is -12.
    signed = signed.str.replace(r"^([\d.,]*[.,]\d+)-$", "-$1")  # 1.50- is -1.50.
    (cells,) = _evaluate_expressions(cells, signed=signed)
    unitless_cells, is_percentage = _evaluate_expressions(
        cells,
        unitless=_CELL.str.replace(r"^([-+]?)\p{Sc} ?| ?[\p{Sc}%]$", "$1").replace({"true": "1", "false": "0"}),
        is_percentage=_CELL.str.ends_with("%"),
    )
    point_values, comma_values = _evaluate_expressions(
        unitless_cells,
        point_values=_build_number_expression(thousands_mark=",", decimal_mark="."),
        comma_values=_build_number_expression(thousands_mark=".", decimal_mark=","),
    )
    divisors = np.where(is_percentage.to_numpy(), 100, 1)
    return point_values.to_numpy() / divisors, comma_values.to_numpy() / divisors


def _build_number_expression(thousands_mark: str, decimal_mark: str) -> pl.Expr:
    """Return an expression that parses `_CELL` with these marks. Spaces and apostrophes also separate thousands."""
    pattern = _GROUPED_NUMBER_TEMPLATE.format(thousands=thousands_mark, decimal=re.escape(decimal_mark))
    without_separators = _CELL.str.replace_all(f"[{thousands_mark} '’]", "")
    number = pl.when(_CELL.str.contains(pattern)).then(without_separators).otherwise(_CELL)
    if decimal_mark == ",":
        number = number.str.replace_many([".", ","], ["!", "."])  # Any remaining point must fail the cast.
    return number.cast(pl.Float64, strict=False)


def _evaluate_expressions(cells: pl.Series, **expressions: pl.Expr) -> list[pl.Series]:
    """Return the results of `expressions` of `_CELL`, from a single query, since each query costs Polars 0.1 ms."""
    return cells.to_frame("cell").select_seq(**expressions).get_columns()


def cast_to_string(cells: pl.Series) -> pl.Series:
    """Return `cells` as strings. A list becomes a JSON array, a Boolean "True" or "False", and NaN null."""
    if cells.dtype == pl.String:
        return cells
    if cells.dtype == pl.List:
        escaped_item = pl.element().str.replace_many(["\\", '"'], ["\\\\", '\\"'])
        items = cells.cast(pl.List(pl.String)).list.eval(escaped_item).list.join('", "')
        return ('["' + items + '"]').alias(cells.name)
    if cells.dtype == pl.Boolean:
        return cells.cast(pl.String).str.to_titlecase()
    if cells.dtype == pl.Duration:
        return cells.dt.to_string()
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return cells.cast(pl.String)


def parse_category(cell: str | None, missing_markers: Collection[str]) -> str | None:
    """Return the category in `cell`, or None if it is missing.

    Booleans, integers and timestamps get one spelling, whichever program saved them.
    """
    value = (cell or "").strip()
    lower_case_value = value.lower()
    if lower_case_value in missing_markers:
        return None
    if lower_case_value in ("true", "false") or _INTEGRAL_FLOAT.fullmatch(value):
        return lower_case_value.removesuffix(".0")
    if timestamp := _ISO_TIMESTAMP.fullmatch(value):
        return f"{timestamp['date']} {timestamp['time']}".removesuffix(" 00:00:00")
    return value


def find_value_indices(values: pl.Series, vocabulary: Any) -> Array:
    """Return the index of each value in `vocabulary`, a sequence or Series of distinct strings, or -1."""
    indices = values.cast(pl.Enum(vocabulary), strict=False).to_physical().cast(pl.Int32)
    if indices.has_nulls():
        indices = indices.fill_null(-1)
    return np.asarray(indices.to_numpy())


def count_values(values: pl.Series) -> dict[Any, int]:
    """Return the frequency of each distinct value, including None."""
    distinct_values, counts = values.alias("value").value_counts()
    return dict(zip(distinct_values.to_list(), counts.to_list(), strict=True))


def to_string_list(texts: pl.Series) -> list[str]:
    """Return `texts` as a list, with an empty string for null."""
    return texts.fill_null("").to_list()
