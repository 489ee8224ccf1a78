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


def exprel_slope(x: Any) -> Any:
    near = np.abs(x) < 0.01
    safe = np.where(near, 1, x)
    series = 1 / 2 + x * (1 / 3 + x * (1 / 8 + x * (1 / 30 + x * (1 / 144 + x / 840))))
    return np.where(near, series, (np.exp(safe) - special.exprel(safe)) / safe)


def trigamma(x: Any) -> Any:
    if not np.iscomplexobj(x) and np.all(np.greater(x, 0)):
        return special.zeta(2, x)
    reflected = np.real(x) < 0
    z = np.where(reflected, 1 - x, x)
    u = 1 / (z + 16)
    tail = u + u**2 / 2 + u**3 / 6 - u**5 / 30 + u**7 / 42 - u**9 / 30 + 5 * u**11 / 66
    total = tail + sum([1 / (z + k) ** 2 for k in range(16)])
    return np.where(reflected, (math.pi / np.sin(math.pi * np.where(reflected, x, 0.5))) ** 2 - total, total)


def _is_pole(x: Any) -> Any:
    return (np.real(x) <= 0) & (x == np.floor(np.real(x)))


def rgamma_slope(x: Any, y: Any) -> Any:
    pole = _is_pole(x)
    at = np.where(pole, x, 0)
    # From the reflection formula. The sine is zero at a pole, but its derivative is not.
    reflected = special.gamma(1 - at) * (np.cos(math.pi * at) - np.sin(math.pi * at) * special.psi(1 - at) / math.pi)
    return np.where(pole, reflected, -y * special.psi(np.where(pole, 1, x)))


def _through_denominator(x: Any, y: Any, rest: Any) -> Any:
    """The slope of `y = rest / gamma(x)` in `x`. `rest` may overflow where `x` is no pole."""
    return np.where(_is_pole(x), rest * rgamma_slope(x, 0.0), -y * special.psi(x))


def poch_slopes(z: Any, m: Any, y: Any) -> tuple[Any, Any]:
    dm = y * special.psi(z + m)
    # Where both gamma functions have poles, m is a whole number and the reflection formula holds.
    reflected = y * (special.psi(1 - z - m) - special.psi(1 - z))
    regular = dm + _through_denominator(z, y, special.gamma(z + m))
    return np.where(_is_pole(z) & _is_pole(z + m), reflected, regular), dm


def binom_slopes(n: Any, k: Any, y: Any) -> tuple[Any, Any]:
    top = special.gamma(n + 1)
    by_rest = _through_denominator(n - k + 1, y, top * special.rgamma(k + 1))
    by_k = _through_denominator(k + 1, y, top * special.rgamma(n - k + 1))
    return y * special.psi(n + 1) + by_rest, by_k - by_rest


def gamma_density(x: Any, a: Any) -> Any:
    log = special.xlogy(np.subtract(a, 1.0), x) - x - special.gammaln(a)
    return np.where(np.isposinf(x), 0, np.exp(log))


def beta_density(x: Any, a: Any, b: Any) -> Any:
    log = special.xlogy(np.subtract(a, 1.0), x) + special.xlog1py(np.subtract(b, 1.0), -x)
    return np.exp(log - special.betaln(a, b))


def student_density(x: Any, df: Any) -> Any:
    half = np.divide(df, 2)
    return np.exp(-(half + 0.5) * np.log1p(x * x / (2 * half))) * special.poch(half, 0.5) / np.sqrt(math.tau * half)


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
