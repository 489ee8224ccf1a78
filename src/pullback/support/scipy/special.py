"""Derivatives of special functions where the obvious formula cancels or meets a pole."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special


def erfcx_slope(x: Any, y: Any) -> Any:
    far = (np.abs(x) > 50) & (np.real(x) >= 0)
    u = 0.5 / np.where(far, x, 1) ** 2
    asymptotic = -u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u)))
    return 2 / math.sqrt(math.pi) * np.where(far, asymptotic, math.sqrt(math.pi) * x * y - 1)


def dawsn_slope(x: Any, y: Any) -> Any:
    far = (np.abs(x) > 50) & (np.abs(np.imag(x)) < 0.5 * np.abs(np.real(x)))
    u = 0.5 * (1 / np.where(far, x, 1)) ** 2
    return np.where(far, -u * (1 + 3 * u * (1 + 5 * u * (1 + 7 * u * (1 + 9 * u)))), 1 - 2 * np.where(far, 0, x) * y)


def inverse_mills(x: Any) -> Any:
    """The normal density over its distribution function."""
    return math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2))


def inverse_mills_slope(x: Any, y: Any) -> Any:
    far = (np.real(x) < -20) & (np.abs(np.imag(x)) < -0.5 * np.real(x))
    # Laplace's continued fraction for `x + y`, which cancels in the left tail.
    distance = np.where(far, -x, 20.0)
    fraction = distance
    for k in range(10, 1, -1):
        fraction = distance + k / fraction
    return -y * np.where(far, 1 / fraction, x + y)


def voigt_slopes(x: Any, sigma: Any, gamma: Any) -> tuple[Any, Any]:
    """The slope in `x + 1j * gamma` of the analytic function whose real part is the profile, and the one in `sigma`."""
    point = x + 1j * gamma
    far = np.abs(point) > 40 * sigma
    width = np.where(far, 1.0, sigma)
    z = np.where(far, 0.0, point) / (math.sqrt(2) * width)
    w = special.wofz(z)
    slope = 2j / math.sqrt(math.pi) - 2 * z * w
    scale = math.sqrt(math.tau) * width * width
    # The expansion about the Lorentzian, in powers of `sigma`.
    inverse, spread = 1 / np.where(far, point, 1.0), np.where(far, sigma, 0.0)
    term = 1j / math.pi * inverse * inverse
    first, second = term, 2 * term
    for k in range(1, 8):
        term = term * (2 * k + 1) * (spread * inverse) ** 2
        first, second = first + term, second + (2 * k + 2) * term
    by_sigma = np.where(far, spread * inverse * second, -(w + z * slope) / scale)
    return np.where(far, -first, slope / (math.sqrt(2) * scale)), np.real(by_sigma)


def exp_remainder(x: Any) -> Any:
    """`exp(x) - 1 - x`."""
    near = np.abs(x) < 0.02
    t = np.where(near, x, 0.0)
    series = t * t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720 + t * (1 / 5040 + t / 40320))))))
    return np.where(near, series, np.expm1(x) - x)


def boxcox_slope(log: Any, power: Any) -> Any:
    """In the power, given the logarithm of the argument. Far below zero, the transform is `-1 / power`."""
    gone = power * log < -700
    log = np.where(gone, 0.0, log)
    return np.where(gone, np.where(gone, power, 1.0) ** -2.0, log * log * exprel_slope(power * log))


def log1p_over(c: Any, z: Any) -> Any:
    """`log1p(c * z) / c`, smooth through `c = 0`."""
    return z / special.exprel(np.log1p(c * z))


def exprel_slope(x: Any) -> Any:
    near = np.abs(x) < 0.01
    safe = np.where(near, 1, x)
    series = 1 / 2 + x * (1 / 3 + x * (1 / 8 + x * (1 / 30 + x * (1 / 144 + x / 840))))
    return np.where(near, series, (np.exp(safe) - special.exprel(safe)) / safe)


def _trigamma_series(z: Any) -> Any:
    """In the right half of the plane."""
    u = 1 / (z + 16)
    total = u + u**2 / 2 + u**3 / 6 - u**5 / 30 + u**7 / 42 - u**9 / 30 + 5 * u**11 / 66
    for k in range(16):
        total = total + (1 / (z + k)) ** 2
    return total


def _positive_trigamma(x: Any) -> Any:
    """The series is quicker for one number, and kernels can hold it."""
    return special.zeta(2, x) if np.ndim(x) else _trigamma_series(np.float64(x))


def trigamma(x: Any) -> Any:
    if not np.iscomplexobj(x) and np.all(np.greater(x, 0)):
        return _positive_trigamma(x)
    reflected = np.real(x) < 0
    total = _trigamma_series(np.where(reflected, 1 - x, x))
    return np.where(
        reflected, (math.pi / np.sin(math.pi * np.where(reflected, x - np.rint(np.real(x)), 0.5))) ** 2 - total, total
    )


def gauss_legendre(count: int) -> tuple[Any, Any]:
    """Nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


_QUADRATURE = tuple(zip(*(each.tolist() for each in gauss_legendre(4)), strict=True))


def digamma_gap(a: Any, m: Any) -> Any:
    """`psi(a + m) - psi(a)`. Where the two are close, it is the integral of their slope."""
    plain = special.psi(a + m) - special.psi(a)
    near = (np.abs(m) < 0.01 * a) & (a < np.inf)
    if not np.any(near):
        return plain
    start, step = np.where(near, a, 1.0), np.where(near, m, 0.0)
    slope = sum([weight * _positive_trigamma(start + step * node) for node, weight in _QUADRATURE])
    return np.where(near, step * slope, plain)


def _is_pole(x: Any) -> Any:
    return (np.real(x) <= 0) & (x == np.floor(np.real(x)))


def rgamma_slope(x: Any, y: Any) -> Any:
    whole = np.rint(np.real(x))
    near = (whole <= 0) & (np.abs(x - whole) < 0.25)
    at, angle = np.where(near, x, 0), math.pi * np.where(near, x - whole, 0)
    # From the reflection formula. The sine is zero at a pole, but its derivative is not.
    reflected = special.gamma(1 - at) * (np.cos(angle) - np.sin(angle) * special.psi(1 - at) / math.pi)
    return np.where(near, (1 - 2 * (whole % 2)) * reflected, -y * special.psi(np.where(near, 1, x)))


def _through_denominator(x: Any, y: Any, rest: Any) -> Any:
    """The slope of `y = rest / gamma(x)` in `x`. `rest` may overflow where `x` is no pole."""
    return np.where(_is_pole(x), rest * rgamma_slope(x, 0.0), -y * special.psi(x))


def poch_slopes(z: Any, m: Any, y: Any) -> tuple[Any, Any]:
    dm = y * special.psi(z + m)
    # Where both gamma functions have poles, m is a whole number and the reflection formula holds.
    reflected = y * (special.psi(1 - z - m) - special.psi(1 - z))
    regular = np.where(_is_pole(z), special.gamma(z + m) * rgamma_slope(z, 0.0), y * digamma_gap(z, m))
    return np.where(_is_pole(z) & _is_pole(z + m), reflected, regular), dm


def binom_slopes(n: Any, k: Any, y: Any) -> tuple[Any, Any]:
    top = special.gamma(n + 1)
    by_rest = _through_denominator(n - k + 1, y, top * special.rgamma(k + 1))
    by_k = _through_denominator(k + 1, y, top * special.rgamma(n - k + 1))
    return np.where(n - k > -1, -y * digamma_gap(n + 1, -k), y * special.psi(n + 1) + by_rest), by_k - by_rest


def from_neighbours(function: Any, n: Any, z: Any, sign: int) -> Any:
    """The recurrence for the slope of a spherical Bessel function, which has no pole of its own at zero."""
    n = np.asarray(n).astype(np.int64)
    return (n * function(np.maximum(n, 1) - 1, z) + sign * (n + 1) * function(n + 1, z)) / (2 * n + 1)


def ellipe_slope(m: Any, y: Any) -> Any:
    near = np.abs(m) < 0.5
    small, large = np.where(near, m, 0), np.where(near, 0.5, m)
    return np.where(near, -math.pi / 8 * special.hyp2f1(0.5, 1.5, 2, small), (y - special.ellipk(large)) / (2 * large))


def ellipk_slope(p: Any, y: Any) -> Any:
    """At `m = 1 - p`, without rounding a small `p` away."""
    near = np.abs(1 - p) < 0.5
    m, far = np.where(near, 1 - p, 0), np.where(near, 0.5, p)
    closed = (special.ellipe(1 - far) - far * y) / (2 * far * (1 - far))
    return np.where(near, math.pi / 8 * special.hyp2f1(1.5, 1.5, 2, m), closed)
