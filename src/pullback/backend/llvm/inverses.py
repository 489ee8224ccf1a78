"""Powers and inverse functions without branches or calls, so that a loop over them can be vectorised.

Each emits its instructions in place, and is within 4 ulp. For a power, that holds for exponents up to 100.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from pullback.backend.llvm import elementary
from pullback.backend.llvm.assembly import Value
from pullback.backend.llvm.elementary import LOG2_HEAD, LOG2_TAIL, bits, copysign, fma, log1p, polynomial, select

# What a double lacks of pi / 4.
_EIGHTH_TURN_TAIL = 3.061616997868383e-17
# Beyond this, one is nothing beside a square.
_LARGE = 2.0**28


def _sqrt(x: Value) -> Value:
    return x.code.intrinsic("sqrt", x)


def _rounded_off(a: Value, b: Value, c: Value) -> Value:
    """a * b + c, rounded once."""
    return a.code.intrinsic("fma", a, b, c)


def _log_in_two_parts(x: Value) -> tuple[Value, Value]:
    """Only the first counts for zero, infinity and NaN."""
    k, f = elementary.log_parts(x)
    u = 2.0 + f
    s = f / u
    s_tail = (_rounded_off(-s, u, f) - s * (f - (u - 2.0))) * (1.0 - s)
    z = s * s
    whole = k * LOG2_HEAD
    head = whole + 2.0 * s
    series = z * elementary.log_series(z)
    tail = ((whole - head) + 2.0 * s) + fma(s, series, fma(k, LOG2_TAIL, fma(z, s_tail, s_tail)))
    total = head + tail
    return select((x > 0.0) & (x < math.inf), total, select(x.equals(0.0), -math.inf, x)), tail - (total - head)


def power(x: Value, y: Value) -> Value:
    code, (head, tail) = x.code, _log_in_two_parts(abs(x))
    product = y * head
    size = elementary.exp(product)
    found = select(
        (size > 0.0) & (size < math.inf), fma(size, fma(y, tail, _rounded_off(y, head, -product)), size), size
    )
    found = select(y.equals(0.0) | x.equals(1.0) | (x.equals(-1.0) & ~y.is_nan()), 1.0, found)
    is_whole, half = code.intrinsic("floor", y).equals(y), y * 0.5
    signed = select(is_whole & code.intrinsic("floor", half).differs(half), copysign(found, x), found)
    return select(~is_whole & (x < 0.0) & (x > -math.inf), math.nan, signed)


def half_power(x: Value, y: float) -> Value:
    """For an exponent of 0.5, 1.5 or 2.5."""
    x = select(x.equals(-math.inf), math.inf, x + 0.0)
    found = _sqrt(x)
    for _ in range(int(y)):
        found = found * x
    return found


def atan2(y: Value, x: Value) -> Value:
    """The angle is a number of eighths of a turn, and the arctangent of at most tan(pi / 8), by a Chebyshev fit."""
    a, b = abs(y), abs(x)
    is_steep, is_behind = a > b, bits(x) < 0
    low, high = select(is_steep, b, a), select(is_steep, a, b)
    is_near_diagonal = low > 0.41421356237309503 * high
    scale = select(high > 1e300, 0.5, 1.0)
    t = select(is_near_diagonal, (low - high) * scale, low) / select(
        is_near_diagonal, fma(low, scale, high * scale), high
    )
    is_diagonal = a.equals(b) & (a > 0.0)
    t = select(a.equals(b), 0.0, t)
    z = t * t
    series = polynomial(z, 0.05858089538610203, -0.050851391487066376, 0.03922268882347632, -0.0191659065063043)
    series = polynomial(z, -0.09090904557214267, 0.0769218270524632, -0.06664504610032648, series)
    series = polynomial(z, -0.3333333333333333, 0.1999999999999549, -0.1428571428466014, 0.11111111014741562, series)
    rest, eighths = fma(t * z, series, t), select(is_near_diagonal | is_diagonal, 1.0, 0.0)
    for is_mirrored, whole in ((is_steep, 2.0), (is_behind, 4.0)):
        rest, eighths = select(is_mirrored, -rest, rest), select(is_mirrored, whole - eighths, eighths)
    return copysign(fma(eighths, math.pi / 4, fma(eighths, _EIGHTH_TURN_TAIL, rest)), y)


def atan(x: Value) -> Value:
    return atan2(x, x.code.convert(1.0, x.type))


def asin(x: Value) -> Value:
    return atan2(x, _sqrt((1.0 - x) * (1.0 + x)))


def acos(x: Value) -> Value:
    return atan2(_sqrt((1.0 - x) * (1.0 + x)), x)


def asinh(x: Value) -> Value:
    a = abs(x)
    found = log1p(select(a > _LARGE, a - 1.0, a + a * a / (1.0 + _sqrt(fma(a, a, 1.0)))))
    return copysign(found + select(a > _LARGE, math.log(2), 0.0), x)


def acosh(x: Value) -> Value:
    t = x - 1.0
    found = log1p(select(x > _LARGE, t, t + _sqrt(t * (t + 2.0)))) + select(x > _LARGE, math.log(2), 0.0)
    return select(x < 1.0, math.nan, found)


def atanh(x: Value) -> Value:
    a = abs(x)
    return copysign(0.5 * log1p(2.0 * a / (1.0 - a)), x)


def tan(x: Value) -> Value:
    return elementary.sin(x) / elementary.cos(x)


def log2(x: Value) -> Value:
    """The logarithm of a power of two is exact."""
    k, f = elementary.log_parts(x)
    return select((x > 0.0) & (x < math.inf) & f.equals(0.0), k, elementary.log(x) * (1 / math.log(2)))


def log10(x: Value) -> Value:
    return elementary.log(x) / math.log(10)


def hypot(x: Value, y: Value) -> Value:
    a, b = abs(x), abs(y)
    scale = select(a + b > 1e150, 2.0**-600, select(a + b < 1e-150, 2.0**600, 1.0))
    found = _sqrt(fma(a * scale, a * scale, (b * scale) * (b * scale))) / scale
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, found)


FORMULAS: dict[str, Callable[..., Value]] = elementary.FORMULAS | {
    each.__name__: each for each in (atan2, atan, asin, acos, asinh, acosh, atanh, tan, log2, log10, hypot)
}
