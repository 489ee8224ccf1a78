"""The incomplete gamma and beta functions, their inverses, and the distribution functions that are built on them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from pullback.primitives.registry import Samples, decomposition, elementwise, non_differentiable, sample
from pullback.primitives.samples import points
from pullback.primitives.scipy.agreement import checked, with_value
from pullback.primitives.scipy.common import untracked
from pullback.primitives.scipy.special import ANY, FRACTION, POSITIVE
from pullback.support.checks import is_between
from pullback.support.scipy import densities, tails
from pullback.support.scipy.densities import beta_density, beta_scores, gamma_density, student_density, student_score
from pullback.support.scipy.special import digamma_gap
from pullback.support.scipy.tails import beta_tail, cdf_slope, gamma_tail, log_slopes, quantile_slope, student_tail
from pullback.support.scipy.tanh_sinh import reach

non_differentiable(reach)


def _ending(samples: Samples, *constants: int) -> Samples:
    return lambda: [sample(*each.args, last) for each in samples() for last in constants]


@elementwise(densities.log_rising, samples=points(POSITIVE, POSITIVE))
def log_rising(dy: Any, y: Any, a: Any, m: Any) -> Any:
    return dy * digamma_gap(a, m), dy * special.psi(a + m)


@decomposition(densities.log_rising)
def _log_rising_in_parts(a: Any, m: Any) -> Any:
    # Beyond this, the slopes of the two terms cancel.
    if not is_between(a, 0.0, 1e4):
        raise ValueError
    return special.gammaln(a + m) - special.gammaln(a)


@elementwise(densities.log_gamma_density, samples=points(POSITIVE, POSITIVE), typed=False)
def log_gamma_density(dy: Any, y: Any, x: Any, a: Any) -> Any:
    return dy * (a - 1) / x - dy, dy * (np.log(x) - special.psi(a))


@elementwise(densities.log_beta_density, samples=points(FRACTION, POSITIVE, POSITIVE), typed=False)
def log_beta_density(dy: Any, y: Any, x: Any, a: Any, b: Any) -> Any:
    scores = beta_scores(x, a, b)
    return dy * (a - 1) / x - dy * (b - 1) / (1 - x), dy * scores[0], dy * scores[1]


@elementwise(densities.log_student_density, samples=_ending(points(POSITIVE, POSITIVE), 1, 4), typed=False)
def log_student_density(dy: Any, y: Any, square: Any, df: Any, dim: int) -> Any:
    return -0.5 * dy * (1 + dim / df) / (1 + square / df), dy * student_score(square, df, dim)


@elementwise(tails.log_gamma_tail, samples=_ending(points(POSITIVE, POSITIVE), 1, -1), typed=False)
def log_gamma_tail(dy: Any, y: Any, a: Any, x: Any, side: Any) -> Any:
    slopes = log_slopes(gamma_tail(a, x), side, y, gamma_density(x, a))
    return dy * slopes[0], dy * slopes[1]


@elementwise(tails.log_beta_tail, samples=_ending(points(POSITIVE, POSITIVE, FRACTION), 1, -1), typed=False)
def log_beta_tail(dy: Any, y: Any, a: Any, b: Any, x: Any, side: Any) -> Any:
    slopes = log_slopes(beta_tail(a, b, x), side, y, beta_density(x, a, b))
    return dy * slopes[0], dy * slopes[1], dy * slopes[2]


@elementwise(tails.log_student_tail, samples=_ending(points(POSITIVE, ANY), 1, -1), typed=False)
def log_student_tail(dy: Any, y: Any, df: Any, x: Any, side: Any) -> Any:
    slopes = log_slopes(student_tail(df, x), side, y, student_density(x, df))
    return dy * slopes[0], dy * slopes[1]


@elementwise(special.gammainc, samples=points(POSITIVE, POSITIVE))
def gammainc(dy: Any, y: Any, a: Any, x: Any) -> Any:
    return dy * cdf_slope(gamma_tail(a, x)), dy * gamma_density(x, a)


@elementwise(special.gammaincc, samples=points(POSITIVE, POSITIVE))
def gammaincc(dy: Any, y: Any, a: Any, x: Any) -> Any:
    return -dy * cdf_slope(gamma_tail(a, x)), -dy * gamma_density(x, a)


@elementwise(special.gammaincinv, samples=points(POSITIVE, FRACTION))
def gammaincinv(dy: Any, y: Any, a: Any, p: Any) -> Any:
    return dy * quantile_slope(gamma_tail(a, y)), dy / gamma_density(y, a)


@elementwise(special.gammainccinv, samples=points(POSITIVE, FRACTION))
def gammainccinv(dy: Any, y: Any, a: Any, p: Any) -> Any:
    return dy * quantile_slope(gamma_tail(a, y)), -dy / gamma_density(y, a)


@elementwise(special.betainc, samples=points(POSITIVE, POSITIVE, FRACTION))
def betainc(dy: Any, y: Any, a: Any, b: Any, x: Any) -> Any:
    tail = beta_tail(a, b, x)
    return dy * cdf_slope(tail, 0), dy * cdf_slope(tail, 1), dy * beta_density(x, a, b)


@elementwise(special.betaincc, samples=points(POSITIVE, POSITIVE, FRACTION))
def betaincc(dy: Any, y: Any, a: Any, b: Any, x: Any) -> Any:
    tail = beta_tail(a, b, x)
    return -dy * cdf_slope(tail, 0), -dy * cdf_slope(tail, 1), -dy * beta_density(x, a, b)


@elementwise(special.betaincinv, samples=points(POSITIVE, POSITIVE, FRACTION))
def betaincinv(dy: Any, y: Any, a: Any, b: Any, p: Any) -> Any:
    tail = beta_tail(a, b, y)
    return dy * quantile_slope(tail, 0), dy * quantile_slope(tail, 1), dy / beta_density(y, a, b)


@elementwise(special.betainccinv, samples=points(POSITIVE, POSITIVE, FRACTION))
def betainccinv(dy: Any, y: Any, a: Any, b: Any, p: Any) -> Any:
    tail = beta_tail(a, b, y)
    return dy * quantile_slope(tail, 0), dy * quantile_slope(tail, 1), -dy / beta_density(y, a, b)


@elementwise(special.chdtr, samples=points(POSITIVE, POSITIVE))
def chdtr(dy: Any, y: Any, df: Any, x: Any) -> Any:
    a, half = np.divide(df, 2), np.divide(x, 2)
    return 0.5 * dy * cdf_slope(gamma_tail(a, half)), 0.5 * dy * gamma_density(half, a)


@elementwise(special.chdtrc, samples=points(POSITIVE, POSITIVE))
def chdtrc(dy: Any, y: Any, df: Any, x: Any) -> Any:
    a, half = np.divide(df, 2), np.divide(x, 2)
    return -0.5 * dy * cdf_slope(gamma_tail(a, half)), -0.5 * dy * gamma_density(half, a)


@elementwise(special.chdtri, samples=points(POSITIVE, FRACTION))
def chdtri(dy: Any, y: Any, df: Any, p: Any) -> Any:
    a = np.divide(df, 2)
    return dy * quantile_slope(gamma_tail(a, y / 2)), -2 * dy / gamma_density(y / 2, a)


@elementwise(special.pdtr, samples=points((2.1, 2.9), POSITIVE))
def pdtr(dy: Any, y: Any, k: Any, mean: Any) -> Any:
    return None, -dy * gamma_density(mean, np.floor(k) + 1.0)


@elementwise(special.pdtrc, samples=points((2.1, 2.9), POSITIVE))
def pdtrc(dy: Any, y: Any, k: Any, mean: Any) -> Any:
    return None, dy * gamma_density(mean, np.floor(k) + 1.0)


@elementwise(special.pdtri, samples=lambda: [sample(2, 0.4), sample([0, 3], 0.7)])
def pdtri(dy: Any, y: Any, k: Any, p: Any) -> Any:
    return None, -dy / gamma_density(y, np.floor(k) + 1.0)


@elementwise(special.stdtr, samples=points(POSITIVE, ANY))
def stdtr(dy: Any, y: Any, df: Any, x: Any) -> Any:
    return dy * cdf_slope(student_tail(df, x)), dy * student_density(x, df)


@elementwise(special.stdtrit, samples=points(POSITIVE, FRACTION))
def stdtrit(dy: Any, y: Any, df: Any, p: Any) -> Any:
    return dy * quantile_slope(student_tail(df, y)), dy / student_density(y, df)


@checked(special.gdtr, samples=points(POSITIVE, POSITIVE, POSITIVE))
def gdtr(rate: Any, shape: Any, x: Any, /) -> Any:
    return special.gammainc(shape, np.multiply(rate, x))


@checked(special.gdtrc, samples=points(POSITIVE, POSITIVE, POSITIVE))
def gdtrc(rate: Any, shape: Any, x: Any, /) -> Any:
    return special.gammaincc(shape, np.multiply(rate, x))


@checked(special.gdtrix, samples=points(POSITIVE, POSITIVE, FRACTION))
def gdtrix(rate: Any, shape: Any, p: Any, /) -> Any:
    return special.gammaincinv(shape, p) / rate


def from_odds(a: Any, b: Any, odds: Any) -> tuple[Any, Any, Any, Any]:
    """A beta distribution's shapes and point, reflected (-1) or not (1) so that the point is not rounded towards 1."""
    high = odds > 1
    low = np.where(high, 1 / np.where(high, odds, 1.0), odds)
    return np.where(high, b, a), np.where(high, a, b), low / (1 + low), np.where(high, -1.0, 1.0)


def odds_probability(odds: Any, side: float, a: Any, b: Any) -> Any:
    """Of the upper tail if `side` is 1, and of the lower if it is -1."""
    a, b, at, sign = from_odds(a, b, odds)
    lower = special.betainc(a, b, at)
    return np.where(sign * side < 0, lower, with_value(-lower, untracked(special.betaincc, a, b, at), 1))[()]


@checked(special.fdtr, samples=points(POSITIVE, POSITIVE, POSITIVE))
def fdtr(dfn: Any, dfd: Any, x: Any, /) -> Any:
    return odds_probability(np.divide(dfn, dfd) * x, -1, np.divide(dfn, 2), np.divide(dfd, 2))


@checked(special.fdtrc, samples=points(POSITIVE, POSITIVE, POSITIVE))
def fdtrc(dfn: Any, dfd: Any, x: Any, /) -> Any:
    return odds_probability(np.divide(dfn, dfd) * x, 1, np.divide(dfn, 2), np.divide(dfd, 2))


def odds_quantile(a: Any, b: Any, p: Any) -> Any:
    """Of `x / (1 - x)` for a beta distribution. Each is taken from whichever of the two is not rounded towards 1."""
    x, rest = special.betaincinv(a, b, p), special.betainccinv(b, a, p)
    return np.where(x < 0.5, x, 1 - rest) / np.where(x < 0.5, 1 - x, rest)


@checked(special.fdtri, samples=points(POSITIVE, POSITIVE, FRACTION))
def fdtri(dfn: Any, dfd: Any, p: Any, /) -> Any:
    odds = odds_quantile(np.divide(dfn, 2), np.divide(dfd, 2), p)
    return odds * np.divide(dfd, dfn)
