"""Functions of single numbers, and elementwise ones."""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from pullback.markers import stop_gradient
from pullback.primitives.formulas import formula
from pullback.primitives.formulas.common import is_double, require, require_finite, variation

# Below this, a double holds every multiple of a half.
_EXACT = 2**52


@formula(math.radians)
def _radians(x: Any, /) -> Any:
    return float(x) * (math.pi / 180.0)


@formula(math.degrees)
def _degrees(x: Any, /) -> Any:
    return float(x) * (180.0 / math.pi)


@formula(math.log)
def _log_to_base(x: Any, base: Any, /) -> Any:
    return math.log(x) / math.log(base)


@formula(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    require(rel_tol >= 0 and abs_tol >= 0)
    a, b, share = float(a), float(b), float(rel_tol)
    gap = abs(b - a)
    is_near = (gap <= abs(share * b)) | (gap <= abs(share * a)) | (gap <= float(abs_tol))
    return (a == b) | (is_near & math.isfinite(a) & math.isfinite(b))


@formula(math.modf)
def _modf(x: Any, /) -> Any:
    require_finite(x := float(x))
    whole, sign = float(np.trunc(x)), math.copysign(1.0, stop_gradient(x))
    # A fraction of zero has the sign of `x`.
    return sign * (sign * x - sign * whole), whole


def _halves(x: Any) -> Any:
    """Veltkamp's split, into two numbers whose products with other such numbers are exact."""
    spread = 134217729.0 * x
    head = spread - (spread - x)
    return head, x - head


def _scaled(x: Any, digits: Any) -> Any:
    require(0 <= digits < 16)
    scale = float(10**digits)
    require(abs(scaled := x * scale) < _EXACT)
    return scaled, scale


@formula(round)
def _round(number: Any, ndigits: Any) -> Any:
    """NumPy rounds the rounded product, and Python the exact one. They part only where the former is a tie."""
    if not isinstance(number, float):
        return NotImplemented
    x = stop_gradient(float(number))
    scaled, scale = _scaled(x, ndigits)
    whole = float(np.rint(scaled))
    if isinstance(number, np.float64):
        return np.float64(whole / scale)
    if abs(scaled - whole) == 0.5:
        (a, b), (c, d) = _halves(x), _halves(scale)
        if error := ((a * c - scaled) + a * d + b * c) + b * d:
            whole = math.copysign(scaled + math.copysign(0.5, error), x)
    return whole / scale


@formula(round)
def _round_either(number: Any, ndigits: Any) -> Any:
    """For a float that may be Python's or NumPy's."""
    x = stop_gradient(number)
    scaled, scale = _scaled(float(x), ndigits)
    require(abs(scaled - (whole := float(np.rint(scaled)))) != 0.5)
    # The first factor has its class.
    return (x * 0 + 1) * (whole / scale) if is_double(x) else NotImplemented


@formula(math.gcd)
def _gcd(a: Any, b: Any, /) -> Any:
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a


@formula(math.lcm)
def _lcm(a: Any, b: Any, /) -> Any:
    return abs(int(a) // max(math.gcd(a, b), 1) * int(b))


@formula(math.isqrt)
def _isqrt(n: Any, /) -> Any:
    require(n < _EXACT)
    return int(math.sqrt(n))


@formula(math.perm)
def _perm(n: Any, k: Any, /) -> Any:
    return math.comb(n, k) * math.factorial(k)


@formula(operator.invert, np.invert)
def _invert(x: Any, /) -> Any:
    return -1 - x if np.asarray(x).dtype == np.int64 else NotImplemented


@formula(np.real, np.conjugate, np.ndarray.conj, np.ndarray.conjugate, float.conjugate)
def _itself(x: Any, /) -> Any:
    return x if is_double(x) else NotImplemented


@formula(np.imag)
def _no_imaginary_part(x: Any, /) -> Any:
    return np.zeros_like(x) if is_double(x) else NotImplemented


@formula(np.signbit)
def _signbit(x: Any, /) -> Any:
    # The sign of a NaN depends on how it came about.
    require(np.all(x == x))
    return np.copysign(1.0, stop_gradient(x)) < 0


@formula(np.fix)
def _fix(x: Any, /) -> Any:
    return np.trunc(x)


@formula(np.sinc)
def _sinc(x: Any, /) -> Any:
    if not is_double(x):
        return NotImplemented
    at = stop_gradient(x)
    angle = np.pi * np.where(at == 0, 1e-20, at)
    value = np.sin(angle) / angle
    # The closed form of the slope cancels near zero.
    square = angle * angle
    series = -angle / 3 * (1 - square / 10 * (1 - square / 28 * (1 - square / 54 * (1 - square / 88))))
    slope = np.where(at == 0, 0.0, np.where(square < 0.01, series, (np.cos(angle) - value) / angle))
    return value + np.pi * slope * variation(x)


@formula(complex)
def _complex(z: Any, /) -> Any:
    return complex(z, 0.0)


@formula(cmath.rect)
def _rect(r: Any, phi: Any, /) -> Any:
    require_finite(r)
    return complex(float(r) * math.cos(phi), float(r) * math.sin(phi))


@formula(cmath.polar)
def _polar(z: Any, /) -> Any:
    return abs(complex(z)), cmath.phase(complex(z))
