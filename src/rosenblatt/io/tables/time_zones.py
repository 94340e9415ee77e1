"""Time zones, each a name from the IANA database or a fixed offset such as +05:30. Times are days since 1970.

A clock time is a local time without its offset, and an instant is a time in UTC.
"""

import re

import numpy as np
import polars as pl

from rosenblatt.core.runtime.jit import Array
from rosenblatt.forking import fork_safe

MINUTES_PER_DAY = 1440
_MILLISECONDS_PER_DAY = 86_400_000
_MILLISECONDS_PER_MINUTE = 60_000
_HALF_HOURS_PER_DAY = 48
_FIXED_OFFSET = re.compile(r"([-+])(\d\d):(\d\d)")
_DAYLIGHT_SAVING_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Europe/Moscow", "Atlantic/Azores"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Anchorage"),
    *("America/Halifax", "America/St_Johns", "America/Mexico_City", "America/Santiago", "America/Sao_Paulo"),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland", "Asia/Jerusalem", "Asia/Tehran", "Africa/Cairo"),
)
"""One zone for each widespread rule of daylight saving time."""
_WHOLE_HOUR_OFFSETS = range(-12 * 60, 15 * 60, 60)
_ZONES_BY_FRACTIONAL_OFFSET = {
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+06:30": "Asia/Yangon",
    "+09:30": "Australia/Darwin",
}
"""These zones have had one offset since before 1970."""
_MIN_ZONE_AGREEMENT = 0.99
_TRANSITION_SEARCH_DAYS = 47_482
"""From 1970 to 2100, where Polars' table of transitions ends."""


def infer_time_zone(clock_times: Array, utc_offsets: Array) -> str | None:
    """Return the zone of times with these offsets in minutes, or None if most have no offset.

    If no one zone explains the offsets, the result is the most frequent offset.
    """
    has_offset = ~np.isnan(utc_offsets)
    if 2 * np.count_nonzero(has_offset) <= len(has_offset):
        return None
    offsets = utc_offsets[has_offset].astype(float)
    distinct_offsets, counts = np.unique(offsets, return_counts=True)
    modal_offset = int(distinct_offsets[counts.argmax()])
    if counts.max() < len(offsets):
        instants = clock_times[has_offset] - offsets / MINUTES_PER_DAY
        agreements = {zone: np.mean(compute_utc_offsets(zone, instants) == offsets) for zone in _DAYLIGHT_SAVING_ZONES}
        best_zone = max(agreements, key=agreements.__getitem__)
        if agreements[best_zone] >= _MIN_ZONE_AGREEMENT and agreements[best_zone] > counts.max() / len(offsets):
            return best_zone
    return format_utc_offset(modal_offset)


def format_utc_offset(offset_minutes: int) -> str:
    """Return the offset in the form +05:30."""
    hours, minutes = divmod(abs(offset_minutes), 60)
    sign = "-" if offset_minutes < 0 else "+"
    return f"{sign}{hours:02}:{minutes:02}"


def parse_fixed_offset(zone: str) -> int | None:
    """Return the minutes of a zone such as +05:30, or None for a named zone."""
    match = _FIXED_OFFSET.fullmatch(zone)
    if match is None:
        return None
    minutes = 60 * int(match[2]) + int(match[3])
    return -minutes if match[1] == "-" else minutes


@fork_safe
def is_valid_zone(zone: str) -> bool:
    try:
        compute_utc_offsets(zone, np.zeros(1))
    except pl.exceptions.PolarsError:
        return False
    return True


def compute_utc_offsets(zone: str, instants: Array) -> Array:
    """Return the zone's UTC offset in minutes at each instant."""
    fixed_offset = parse_fixed_offset(zone)
    if fixed_offset is not None:
        return np.full(instants.shape, float(fixed_offset))
    utc_times = _build_utc_series(instants)
    clock_times = utc_times.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return (clock_times.to_physical() - utc_times.to_physical()).to_numpy() / _MILLISECONDS_PER_MINUTE


def convert_to_zone(clock_times: Array, utc_offsets: Array, zone: str) -> Array:
    """Return the times as local times of `zone`. A time without an offset is assumed to be local already."""
    offsets = utc_offsets.astype(float)
    shifts = compute_utc_offsets(zone, clock_times - offsets / MINUTES_PER_DAY) - offsets
    return clock_times + np.nan_to_num(shifts) / MINUTES_PER_DAY


def list_zone_transitions(zone: str) -> tuple[Array, Array]:
    """Return the instants at which the zone's offset changes, and its offset before the first and after each."""
    half_hours = np.arange(_HALF_HOURS_PER_DAY * _TRANSITION_SEARCH_DAYS) / _HALF_HOURS_PER_DAY
    offsets = compute_utc_offsets(zone, half_hours)
    changes = np.flatnonzero(np.diff(offsets)) + 1
    return half_hours[changes], offsets[np.append(0, changes)]


def build_zoned_series(clock_times: Array, zone: str) -> pl.Series:
    """Return the zone's clock times as a column that keeps their offsets."""
    approximate_instants = clock_times - compute_utc_offsets(zone, clock_times) / MINUTES_PER_DAY
    instants = clock_times - compute_utc_offsets(zone, approximate_instants) / MINUTES_PER_DAY
    return convert_series_to_zone(_build_utc_series(instants), zone)


def convert_series_to_zone(utc_times: pl.Series, zone: str) -> pl.Series:
    """Return a column of UTC times in the zone. An offset for which Polars has no type gives text."""
    zone = _ZONES_BY_FRACTIONAL_OFFSET.get(zone, zone)
    fixed_offset = parse_fixed_offset(zone)
    if fixed_offset is None or fixed_offset in _WHOLE_HOUR_OFFSETS:
        return utc_times.dt.convert_time_zone(zone)
    clock_times = utc_times.dt.replace_time_zone(None) + np.timedelta64(fixed_offset, "m").item()
    return (clock_times.cast(pl.String) + zone).alias(utc_times.name)


def _build_utc_series(instants: Array) -> pl.Series:
    milliseconds = pl.Series(np.rint(instants * _MILLISECONDS_PER_DAY), nan_to_null=True).cast(pl.Int64)
    return milliseconds.cast(pl.Datetime("ms", "UTC"))
