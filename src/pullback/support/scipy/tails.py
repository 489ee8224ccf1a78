"""Tail probabilities of the gamma, beta and Student distributions, with their slopes in the shapes.

The smaller tail is the density at its start times an integral of relative densities, and the slope of its logarithm is
the mean score over it. Neither underflows. The variable of integration is a logarithm or a logit, in which the density
is smooth and log-concave for all shapes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from pullback.support.scipy.densities import (
    beta_scores,
    finite_df,
    log_beta_density,
    log_gamma_density,
    log_student_density,
    student_score,
)
from pullback.support.scipy.special import exp_remainder, gauss_legendre
from pullback.support.scipy.tanh_sinh import integrals, reach

_NODES, _WEIGHTS = gauss_legendre(12)


class Tail(NamedTuple):
    """The smaller of the two tails at a point."""

    # 1 for the upper tail, and -1 for the lower.
    side: Any
    log: Any
    # The density over the probability.
    hazard: Any
    # The slopes of `log` in the shapes.
    scores: list[Any]


def cdf_slope(tail: Tail, shape: int = 0) -> Any:
    return -tail.side * np.exp(tail.log) * tail.scores[shape]


def quantile_slope(tail: Tail, shape: int = 0) -> Any:
    return tail.side * tail.scores[shape] / tail.hazard


def log_slopes(tail: Tail, side: Any, log: Any, density: Any) -> list[Any]:
    """Of `log`, the log probability on either `side`: in each shape, and then in the point."""
    same = tail.side == side
    larger = np.exp(np.where(same, 0.0, log))
    factor = np.where(same, 1.0, -np.exp(tail.log) / larger)
    return [*[factor * score for score in tail.scores], -side * np.where(same, tail.hazard, density / larger)]


def _log_on(side: Any, tail: Tail) -> Any:
    return np.where(tail.side == side, tail.log, np.log1p(-np.exp(tail.log)))[()]


def _means(terms: Callable[..., Any], *parameters: Any) -> list[Any]:
    """`terms` gives an exponent and then other functions. Gives its exponential's integral, and their means by it."""

    def integrands(s: Any, *block: Any) -> list[Any]:
        exponent, *others = terms(s, *block)
        weight = np.exp(exponent)
        return [weight, *[weight * each for each in others]]

    total, *others = integrals(integrands, reach(lambda *args: terms(*args)[0], *parameters), *parameters)
    return [total, *[each / total for each in others]]


def _log_mixture(share: Any, rest: Any, s: Any) -> Any:
    """`log(share * exp(s) + rest)`, where `share + rest` is one."""
    change = share * np.expm1(np.where(s < 700, s, 0.0))
    near = (change > -0.5) & (s < 700)
    if np.all(near):
        return np.log1p(change)
    top = np.where(s > 0, s, 0.0)
    far = top + np.log(share * np.exp(s - top) + rest * np.exp(-top))
    return np.where(near, np.log1p(np.where(near, change, 0.0)), far)


def _interior(end: Any, valid: Any, *values: Any) -> list[Any]:
    """Doubles, with a harmless number at an end of the support, and NaN at every order where they are not valid."""
    return [np.where(end, 0.5, np.asarray(each, float)) * np.where(valid, 1.0, np.nan) for each in values]


def _tail(end: Any, side: Any, log_density: Any, ratio: Any, scores: list[Any]) -> Tail:
    log = np.where(end, -np.inf, log_density + np.log(ratio))
    return Tail(side, log, 1 / ratio, [np.where(end, 0.0, score) for score in scores])


def _gamma_terms(s: Any, a: Any, x: Any, side: Any) -> tuple[Any, Any]:
    shift = side * s
    return a * shift - x * np.expm1(shift), shift


def gamma_tail(a: Any, x: Any) -> Tail:
    end, side = np.equal(x, 0) | np.isposinf(x), np.where(special.gammainc(a, x) > 0.5, 1.0, -1.0)
    a, x = _interior(end, np.greater(a, 0) & np.greater_equal(x, 0), a, x)
    total, shift = _means(_gamma_terms, a, x, side)
    return _tail(end, side, log_gamma_density(x, a), x * total, [np.log(x) - special.psi(a) + shift])


def _beta_terms(s: Any, a: Any, b: Any, x: Any, side: Any) -> tuple[Any, Any, Any]:
    by_a, by_b = -_log_mixture(1 - x, x, -side * s), -_log_mixture(x, 1 - x, side * s)
    return a * by_a + b * by_b, by_a, by_b


def beta_tail(a: Any, b: Any, x: Any) -> Tail:
    end, side = np.equal(x, 0) | np.equal(x, 1), np.where(special.betainc(a, b, x) > 0.5, 1.0, -1.0)
    valid = np.greater(a, 0) & np.greater(b, 0) & np.greater_equal(x, 0) & np.less_equal(x, 1)
    a, b, x = _interior(end, valid, a, b, x)
    total, by_a, by_b = _means(_beta_terms, a, b, x, side)
    scores = beta_scores(x, a, b)
    return _tail(end, side, log_beta_density(x, a, b), x * (1 - x) * total, [scores[0] + by_a, scores[1] + by_b])


def _student_terms(s: Any, df: Any, square: Any) -> tuple[Any, Any]:
    log = _log_mixture(square / (df + square), df / (df + square), 2 * s)
    return s - (df + 1) / 2 * log, ((square - 1) / (df + square) * np.expm1(-log) - exp_remainder(-log)) / 2


def student_tail(df: Any, x: Any) -> Tail:
    end, side = np.isinf(x), np.where(np.greater(x, 0), 1.0, -1.0)
    df, distance = _interior(end, np.greater(df, 0), finite_df(df), side * x)
    square = distance * distance
    log_density, central = log_student_density(square, df, 1), (square < 1) & (square < df)

    outer = np.where(central, 1.0, distance)
    total, shift = _means(_student_terms, df, outer * outer)
    ratio, score = outer * total, student_score(square, df, 1) + shift
    if np.any(central):
        # The logarithm is singular at the centre, so this tail is a half less the integral from there.
        inner = np.where(central, distance, 0.0)[..., None]
        squares, n = (inner * _NODES) ** 2, df[..., None]
        masses = inner * _WEIGHTS * np.exp(log_student_density(squares, n, 1))
        mass = 0.5 - np.sum(masses, -1)
        ratio = np.where(central, mass * np.exp(-np.where(central, log_density, 0.0)), ratio)
        score = np.where(central, -np.sum(masses * student_score(squares, n, 1), -1) / mass, score)
    return _tail(end, side, log_density, ratio, [score])


def log_gamma_tail(a: Any, x: Any, side: Any) -> Any:
    return _log_on(side, gamma_tail(a, x))


def log_beta_tail(a: Any, b: Any, x: Any, side: Any) -> Any:
    return _log_on(side, beta_tail(a, b, x))


def log_student_tail(df: Any, x: Any, side: Any) -> Any:
    return _log_on(side, student_tail(df, x))


def _skew_terms(s: Any, square: Any, a: Any) -> tuple[Any]:
    growth = s * (2 * a + s)
    return (-square * growth / 2 - np.log1p(growth / (1 + a * a)),)


def log_skew_tail(z: Any, a: Any) -> Any:
    """The skew normal's tail below `-abs(z)`, as the integral of its slope in `a`. `a * abs(z)` is at least -1."""
    square = z * z
    return np.log(_means(_skew_terms, square, a)[0] / (np.pi * (1 + a * a))) - square * (1 + a * a) / 2
