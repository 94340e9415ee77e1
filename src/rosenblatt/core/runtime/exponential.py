"""An exponential that compiled loops can vectorise."""

import math

import numpy as np

from rosenblatt.core.runtime.jit import jit_reassociate
from rosenblatt.core.runtime.simd import compute_power_of_two


@jit_reassociate
def exp_float32(exponent: float) -> float:
    """Return exp(`exponent`) as a float32, for an `exponent` from -80 to 80.

    NumPy's `exp` would need a separate pass over the array, and the C library's does not vectorise. This one computes
    2ⁿ·exp(r), where n is an integer and |r| <= ln(2) / 2. The Taylor series of exp(r) is evaluated by Horner's method,
    and its error is below the rounding error of float32.
    """
    base2_exponent = np.float32(exponent) * np.float32(1 / math.log(2))
    integer_exponent = np.rint(base2_exponent)
    remainder = (base2_exponent - integer_exponent) * np.float32(math.log(2))
    series = np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * remainder + np.float32(coefficient)
    return series * compute_power_of_two(integer_exponent)
