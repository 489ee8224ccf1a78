"""The gamma, beta and Student densities and their scores, in forms that keep their digits at large shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from pullback.support.scipy.special import digamma_gap, exp_remainder

# Above this shape, the terms of a log density are so much larger than their sum that it loses digits.
_LARGE = 1000.0
# At an end of the support, a density with a larger shape has eight derivatives that are zero.
_FLAT = 9


def log_rising(a: Any, m: Any) -> Any:
    """`log(poch(a, m))`. Its rule has a slope in `a` that does not cancel."""
    return special.gammaln(a + m) - special.gammaln(a)


def _log_gamma_kernel(x: Any, a: Any) -> Any:
    """`a * log(x) - x - gammaln(a)`, by Stirling's series where `a` is large."""
    with np.errstate(all="ignore"):
        rest = (1 / 12 - 1 / (360 * a * a)) / a
        stirling = 0.5 * np.log(a / math.tau) - a * exp_remainder(np.log(x / a)) - rest
        return np.where(a > _LARGE, stirling, a * np.log(x) - x - special.gammaln(a))


def log_gamma_density(x: Any, a: Any) -> Any:
    found = special.xlogy(a - 1.0, x) - x - special.gammaln(a)
    large = (a > _LARGE) & (x > 0)
    if np.any(large):
        x = np.where(large, x, 1.0)
        found = np.where(large, _log_gamma_kernel(x, a) - np.log(x), found) + 0.0
    return found


def log_beta_density(x: Any, a: Any, b: Any) -> Any:
    found = special.xlogy(a - 1.0, x) + special.xlog1py(b - 1.0, -x) - special.betaln(a, b)
    n = a + b
    large = (n > _LARGE) & (x > 0) & (x < 1)
    if np.any(large):
        x = np.where(large, x, 0.5)
        kernels = _log_gamma_kernel(n * x, a) + _log_gamma_kernel(n * (1 - x), b) - _log_gamma_kernel(n, n)
        found = np.where(large, kernels - np.log(x * (1 - x)), found) + 0.0
    return found


def beta_scores(x: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return np.log(x) + digamma_gap(a, b), np.log1p(-x) + digamma_gap(b, a)


def gamma_density(x: Any, a: Any) -> Any:
    x, a = np.multiply(x, 1.0), np.multiply(a, 1.0)
    # The logarithm has lost the slopes at an end.
    end, infinite = (x == 0) & (a <= _FLAT), x == np.inf
    if not np.any(end | infinite):
        return np.exp(log_gamma_density(x, a))
    inside = np.where(infinite, 0.0, np.exp(log_gamma_density(np.where(end | infinite, 1.0, x), a)))
    x, a = np.where(end, x, 1.0), np.where(end, a, 1.0)
    return np.where(end, x ** (a - 1) * np.exp(-x) * special.rgamma(a), inside)


def beta_density(x: Any, a: Any, b: Any) -> Any:
    x, a, b = np.multiply(x, 1.0), np.multiply(a, 1.0), np.multiply(b, 1.0)
    end = ((x == 0) & (a <= _FLAT)) | ((x == 1) & (b <= _FLAT))
    if not np.any(end):
        return np.exp(log_beta_density(x, a, b))
    inside = np.exp(log_beta_density(np.where(end, 0.5, x), a, b))
    x, a, b = np.where(end, x, 0.5), np.where(end, a, 1.0), np.where(end, b, 1.0)
    return np.where(end, x ** (a - 1) * (1 - x) ** (b - 1) / special.beta(a, b), inside)


def finite_df(df: Any) -> Any:
    """So large in place of infinity that the slopes in it underflow."""
    return np.where(np.equal(df, np.inf), 1e200, np.asarray(df, float))


def log_student_density(square: Any, df: Any, dim: int) -> Any:
    """At a squared distance from the centre, in `dim` dimensions."""
    n = finite_df(df)
    scale = sum(np.log1p(offset / n) for offset in range(dim % 2, dim, 2)) - dim / 2 * math.log(math.tau)
    if dim % 2:
        scale = scale + np.log(special.poch(n / 2, 0.5) / np.sqrt(n / 2))
    return scale - (n + dim) / 2 * np.log1p(square / n)


def student_score(square: Any, df: Any, dim: int) -> Any:
    """The slope of the log density in `df`, with the terms in `1 / df` cancelled beforehand."""
    n = finite_df(df)
    log = np.log1p(square / n)
    total = -dim * np.expm1(-log) / n - exp_remainder(-log)
    for offset in range(dim % 2, dim, 2):
        total = total - 2 * offset / n / (n + offset)
    if dim % 2:
        large = n > 50
        r, small = np.where(large, n, 50.0) ** -2, np.where(large, 1.0, n)
        series = r * (1 / 2 - r * (1 / 4 - r * (1 / 2 - r * (17 / 8 - r * 31 / 2))))
        total = total + np.where(large, series, special.psi((small + 1) / 2) - special.psi(small / 2) - 1 / small)
    return total / 2


def student_density(x: Any, df: Any) -> Any:
    return np.exp(log_student_density(np.multiply(x, 1.0) ** 2, df, 1))
