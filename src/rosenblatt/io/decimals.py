"""Parse a decimal number in compiled code, giving exactly the value of Python's `float`, or NaN to defer to it.

A short number is one exact division or product (Clinger, 1990). Any other is multiplied by a 64-bit power of ten
(after Lemire, 2021), and deferred in the few cases where the truncated bits could change the rounding.
"""

import numpy as np

from rosenblatt.core.runtime.jit import Array, jit_inline, jit_noinline, to_int64
from rosenblatt.core.runtime.simd import count_leading_zeros, multiply_high

_MAX_POWER = 280
"""A number whose power of ten has a larger magnitude is deferred."""
_MAX_EXACT_POWER = 22
"""The largest power of ten that float64 represents exactly."""
_MAX_EXACT_INTEGER = 2**53
_MAX_DIGIT_COUNT = 19
"""Any integer with this many decimal digits fits in uint64."""
_MAX_EXPONENT_DIGITS = 8
_FLOAT64_EXPONENT_BIAS = 1023
_FLOAT64_MANTISSA_BITS = 52
_FIXED_POINT_BITS = 1024
"""The number of fractional bits with which the table of powers is computed."""

_ZERO = ord("0")
_POINT = ord(".")
_PLUS = ord("+")
_MINUS = ord("-")
_LETTER_E = ord("e")
_LOWER_CASE_BIT = 32


def _approximate_power_of_ten(power: int) -> tuple[int, int]:
    """Return a 64-bit mantissa m and an exponent e such that m·2**e <= 10**power < (m + 1)·2**e."""
    one = 1 << _FIXED_POINT_BITS
    fixed_point = one * 10**power if power >= 0 else one // 10**-power
    truncated_bit_count = fixed_point.bit_length() - 64
    return fixed_point >> truncated_bit_count, truncated_bit_count - _FIXED_POINT_BITS


_EXACT_POWERS = np.array([float(10**power) for power in range(_MAX_EXACT_POWER + 1)])
_APPROXIMATE_POWERS = [_approximate_power_of_ten(power) for power in range(-_MAX_POWER, _MAX_POWER + 1)]
_POWER_MANTISSAS = np.array([mantissa for mantissa, _ in _APPROXIMATE_POWERS], np.uint64)
_POWER_EXPONENTS = np.array([exponent for _, exponent in _APPROXIMATE_POWERS], np.int64)


@jit_inline
def parse_digits(text: Array, offset: int, value: np.uint64) -> tuple[np.uint64, int]:
    """Return `value` with the digits at `offset` appended, and the offset after them. It overflows past 19 digits."""
    while True:
        digit = np.uint64(text[np.uintp(offset)]) - np.uint64(_ZERO)
        if digit > np.uint64(9):
            return value, offset
        value = value * np.uint64(10) + digit
        offset += 1


@jit_noinline
def _parse_leading_digits(text: Array, start: int, stop: int) -> tuple[np.uint64, int]:
    """Return the first 19 significant digits as an integer, and the number of digits that follow them."""
    value = np.uint64(0)
    dropped_count = 0
    for offset in range(start, stop):
        if text[offset] != _POINT:
            if value < np.uint64(10**18):
                value = value * np.uint64(10) + np.uint64(text[offset] - _ZERO)
            else:
                dropped_count += 1
    return value, dropped_count


@jit_inline
def _multiply_by_power_of_ten(significand: np.uint64, power: int, is_truncated: bool) -> float:
    """Return significand·10**power, correctly rounded, or NaN. `is_truncated` is whether digits were dropped."""
    if significand == 0:
        return 0.0
    if significand <= np.uint64(_MAX_EXACT_INTEGER) and -_MAX_EXACT_POWER <= power <= _MAX_EXACT_POWER:
        scale = _EXACT_POWERS[np.uintp(abs(power))]
        return float(np.int64(significand)) / scale if power < 0 else float(np.int64(significand)) * scale
    if not -_MAX_POWER <= power <= _MAX_POWER:
        return np.nan
    shift = count_leading_zeros(significand)
    product = multiply_high(significand << shift, _POWER_MANTISSAS[np.uintp(power + _MAX_POWER)])
    # The product has 63 or 64 significant bits, of which a float64 keeps 53.
    excess_bit_count = np.uint64(10) + (product >> np.uint64(63))
    midpoint = np.uint64(1) << (excess_bit_count - np.uint64(1))
    remainder = product & (midpoint + midpoint - np.uint64(1))
    # The exact product is at least `product`, and less than it plus 2, or plus 18 if digits were dropped.
    if remainder <= midpoint <= remainder + np.uint64(18 if is_truncated else 2):
        return np.nan
    mantissa = np.int64(product >> excess_bit_count) + (remainder > midpoint)
    exponent = _POWER_EXPONENTS[np.uintp(power + _MAX_POWER)] + 64 + np.int64(excess_bit_count) - np.int64(shift)
    return float(mantissa) * np.int64((exponent + _FLOAT64_EXPONENT_BIAS) << _FLOAT64_MANTISSA_BITS).view(np.float64)


@jit_inline
def parse_decimal(text: Array, offset: int) -> tuple[float, int]:
    """Return the number at `offset`, or NaN to defer it, and the offset after it. `text` must end in a line feed."""
    is_negative = text[np.uintp(offset)] == _MINUS
    start = offset + (is_negative | (text[np.uintp(offset)] == _PLUS))
    significand, offset = parse_digits(text, start, np.uint64(0))
    digit_count = offset - start
    power = 0
    dropped_count = 0
    if text[np.uintp(offset)] == _POINT:
        significand, fraction_stop = parse_digits(text, offset + 1, significand)
        power = offset + 1 - fraction_stop
        offset = fraction_stop
        digit_count -= power
    if digit_count == 0:
        return np.nan, offset
    if digit_count > _MAX_DIGIT_COUNT:
        significand, dropped_count = _parse_leading_digits(text, start, offset)
    if text[np.uintp(offset)] | _LOWER_CASE_BIT == _LETTER_E:
        sign = text[np.uintp(offset + 1)]
        exponent_start = offset + 1 + ((sign == _MINUS) | (sign == _PLUS))
        exponent, offset = parse_digits(text, exponent_start, np.uint64(0))
        if not 0 < offset - exponent_start <= _MAX_EXPONENT_DIGITS:
            return np.nan, offset
        power += -to_int64(exponent) if sign == _MINUS else to_int64(exponent)
    value = _multiply_by_power_of_ten(significand, power + dropped_count, dropped_count > 0)
    return -value if is_negative else value, offset
