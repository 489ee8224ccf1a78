"""`exp`, `log` and their kin without branches or calls, so that a loop over them can be vectorised.

They are kernel code, inlined by `emitting`, and are within 2 ulp for every input. They also run as Python.
"""

from __future__ import annotations

import math

import numpy as np

# Adding this rounds a small number to an integer, which then sits in the low bits.
SHIFTER = 6755399441055744.0
# The two add up to log(2), and the first has so few bits that its product with an exponent is exact.
LOG2_HEAD = 0.693147180369123816490
LOG2_TAIL = 1.90821492927058770002e-10


def bits(x: float) -> int:
    return int(np.float64(x).view(np.int64))


def from_bits(i: int) -> float:
    return float(np.int64(i).view(np.float64))


def fma(a: float, b: float, c: float) -> float:
    return a * b + c


def _nearest(x: float) -> float:
    return (x + SHIFTER) - SHIFTER


def _two_to(k: float) -> float:
    return from_bits((bits(k + (SHIFTER + 1023.0)) & 2047) << 52)


def _exp_tail(r: float) -> float:
    """exp(r) - 1 - r, for r within log(2) / 2 of zero: Taylor's series to the 13th power."""
    s = r * r
    low = fma(s, fma(r, 1 / 120, 1 / 24), fma(r, 1 / 6, 1 / 2))
    middle = fma(s, fma(r, 1 / 362880, 1 / 40320), fma(r, 1 / 5040, 1 / 720))
    high = fma(s, fma(r, 1 / 6227020800, 1 / 479001600), fma(r, 1 / 39916800, 1 / 3628800))
    return s * fma(s * s, fma(s * s, high, middle), low)


def exp(x: float) -> float:
    x = -750.0 if x < -750.0 else x
    x = 750.0 if x > 750.0 else x
    k = _nearest(x * 1.4426950408889634)
    r = fma(k, -LOG2_TAIL, fma(k, -LOG2_HEAD, x))
    # In two factors, each a normal number, the scaling overflows and underflows as it should.
    half = _nearest(0.5 * k)
    return (1.0 + (r + _exp_tail(r))) * _two_to(half) * _two_to(k - half)


def tanh(x: float) -> float:
    """As e / (e + 2), where e = exp(2 |x|) - 1 is carried in two parts."""
    a = 40.0 if abs(x) > 20.0 else 2.0 * abs(x)
    k = _nearest(a * 1.4426950408889634)
    head = fma(k, -LOG2_HEAD, a)
    scale = _two_to(k)
    rough = fma(scale, head, scale - 1.0)
    fine = scale * fma(k, -LOG2_TAIL, _exp_tail(fma(k, -LOG2_TAIL, head)))
    e = rough + fine
    return math.copysign(e / (e + 2.0), x)


def log(x: float) -> float:
    is_subnormal = x < 2.2250738585072014e-308
    raw = bits(x * 18014398509481984.0 if is_subnormal else x)
    # The offset moves the point at which the exponent steps from 1 to the square root of a half.
    exponent = ((raw + 0x95F619980C433) >> 52) & 2047
    f = from_bits(raw + ((1023 - exponent) << 52)) - 1.0
    k = from_bits(bits(SHIFTER) + exponent) - (SHIFTER + (1077.0 if is_subnormal else 1023.0))
    # log(1 + f) is 2 artanh(s), and 2 s is f - s f.
    s = f / (2.0 + f)
    z = s * s
    w = z * z
    low = fma(w, fma(z, 2 / 9, 2 / 7), fma(z, 2 / 5, 2 / 3))
    high = fma(w, fma(w, fma(z, 2 / 21, 2 / 19), fma(z, 2 / 17, 2 / 15)), fma(z, 2 / 13, 2 / 11))
    found = fma(k, LOG2_HEAD, f - fma(s, f - z * fma(w * w, high, low), k * -LOG2_TAIL))
    found = found if x < np.inf else x
    return found if x > 0.0 else -np.inf if x == 0.0 else np.nan


def log1p(x: float) -> float:
    """The second term makes up for the rounding of 1 + x."""
    u = 1.0 + x
    found = log(u)
    return x if x == 0.0 else found + (x - (u - 1.0)) / u if abs(found) < 40.0 else found
