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
    return float(np.uint64(i % 2**64).view(np.float64))


def fma(a: float, b: float, c: float) -> float:
    return a * b + c


def _exp_series(r: float) -> float:
    """(exp(r) - 1 - r) / r**2 within log(2) / 2 of zero: a minimax fit, with an error of 2e-17 of exp(r) - 1."""
    s = r * r
    even = fma(s, fma(s, 2.762587270460161e-07, 2.4801505645968105e-05), 0.001388888893136472)
    even = fma(s, fma(s, even, 0.04166666666657633), 0.5000000000000006)
    odd = fma(s, fma(s, 2.506368812631766e-08, 2.755737048087705e-06), 0.00019841269769283238)
    return fma(r, fma(s, fma(s, odd, 0.008333333333360468), 0.1666666666666665), even)


def exp(x: float) -> float:
    x = -750.0 if x < -750.0 else x
    x = 750.0 if x > 750.0 else x
    # The low bits of this hold k plus twice the bias of an exponent.
    shifted = fma(x, 1.4426950408889634, SHIFTER + 2046.0)
    k = shifted - (SHIFTER + 2046.0)
    r = fma(k, -LOG2_TAIL, fma(k, -LOG2_HEAD, x))
    # In two factors, each a normal number, the scaling overflows and underflows as it should.
    half = bits(shifted) >> 1
    return (1.0 + fma(r * r, _exp_series(r), r)) * from_bits(half << 52) * from_bits((bits(shifted) - half) << 52)


def tanh(x: float) -> float:
    """As e / (e + 2), where e = exp(2 |x|) - 1 is carried in two parts."""
    a = 40.0 if abs(x) > 20.0 else 2.0 * abs(x)
    shifted = fma(a, 1.4426950408889634, SHIFTER + 1023.0)
    k = shifted - (SHIFTER + 1023.0)
    head = fma(k, -LOG2_HEAD, a)
    scale = from_bits(bits(shifted) << 52)
    rough = fma(scale, head, scale - 1.0)
    r = fma(k, -LOG2_TAIL, head)
    fine = scale * fma(k, -LOG2_TAIL, r * r * _exp_series(r))
    e = rough + fine
    q = e / (e + 2.0)
    # A step of Newton's method makes up for the last two roundings. It takes 1 / (e + 2) from q, so not near one.
    refined = fma(fma(q, -2.0, fma(-q, e, e)), fma(q, -0.5, 0.5), q)
    return math.copysign(refined if q < 0.75 else q, x)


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
