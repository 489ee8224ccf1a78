"""The common univariate distributions in closed form, for static code and kernels.

Each formula is for a location of zero and a scale of one, valid parameters, and a point inside the support. Tails take
a `side`, which is 1 for the upper one and -1 for the lower.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from pullback.primitives.registry import Function
from pullback.primitives.scipy.densities import LOG_DENSITIES
from pullback.primitives.staging import assume, assume_positive
from pullback.support.checks import is_between
from pullback.support.scipy.densities import log_rising
from pullback.support.scipy.special import log1p_over

INF, LOG_2, LOG_PI, LOG_ROOT_TAU = math.inf, math.log(2), math.log(math.pi), 0.5 * math.log(math.tau)
# The open interval that holds just the numbers from zero to one.
_BELOW_0, _ABOVE_1 = -math.ulp(0.0), 1 + math.ulp(1.0)
# Beyond this, the terms of a log density or of its slope cancel, and the dynamic form has more careful ways.
_LARGE = 1e6
# Where the support depends on the shapes, this point stands in for those outside it.
INNER = 0.01


def _moderate(*shapes: Any) -> None:
    for shape in shapes:
        assume(is_between(shape, 0.0, _LARGE))


class Family(NamedTuple):
    log_density: Function
    low: float = -INF
    high: float = INF
    # Whether the density's formula, and its slopes, hold at the ends of the support.
    is_closed: bool = False
    tail: Function | None = None
    log_tail: Function | None = None
    quantile: Function | None = None
    # Assumes that the shapes are valid.
    check: Function = _moderate
    # From a generator, a size and the shapes, as SciPy draws.
    draw: Function | None = None
    # The density itself, in a form that keeps its slopes where it is zero: at the ends, or at a rate of zero or one.
    density: Function | None = None
    # Where a point is beyond an end of the support that depends on the shapes.
    is_beyond: Function | None = None
    # The mean and the variance, from the shapes.
    moments: Function | None = None


def _with_powers(log: Any, x: Any, power: Any, other: Any = None) -> Any:
    """`exp(log) * x**power * (1 - x)**other`, also where a base is zero."""
    low = np.equal(x, 0)
    end = low if other is None else low | np.equal(x, 1)
    if not np.any(end):
        return np.exp(log + power * np.log(x) + (0.0 if other is None else other * np.log1p(-x)))
    log = log + power * np.log(np.where(low, 1.0, x))
    base, order = np.where(low, x, 1.0), np.where(low, power, 0.0)
    if other is not None:
        high = np.equal(x, 1)
        log = log + other * np.log1p(-np.where(high, 0.0, x))
        base, order = np.where(high, 1 - x, base), np.where(high, other, order)
    assume(is_between(order, _BELOW_0, INF))
    # The other factors may overflow where this one is zero with eight derivatives.
    others = np.exp(np.where(order > 8, 0.0, log))
    # At zero, all orders between two integers give the same slopes. A constant one needs no logarithm of the base.
    is_whole, between = np.floor(order) == order, np.floor(order) + 0.5
    if np.any(end & is_whole):
        return others * np.power(base, np.where(is_whole, order, between))
    return others * np.power(base, between)


def _gamma(z: Any, a: Any) -> Any:
    return _with_powers(-z - special.gammaln(a), z, a - 1.0)


def _weibull(z: Any, c: Any) -> Any:
    return _with_powers(np.log(c) - np.power(z, c), z, c - 1.0)


def _log_norm(z: Any) -> Any:
    return -0.5 * np.square(z) - LOG_ROOT_TAU


def _log_t(z: Any, df: Any) -> Any:
    return (
        np.log(special.poch(0.5 * df, 0.5)) - 0.5 * (np.log(df) + LOG_PI) - (df + 1) / 2 * np.log1p(np.square(z) / df)
    )


def _log_gamma(z: Any, a: Any) -> Any:
    return (a - 1.0) * np.log(z) - z - special.gammaln(a)


def _log_beta(z: Any, a: Any, b: Any) -> Any:
    return (b - 1.0) * np.log1p(-z) + (a - 1.0) * np.log(z) - special.betaln(a, b)


def _log_cauchy(z: Any) -> Any:
    assume(is_between(z, -1e150, 1e150))
    return -LOG_PI - np.log1p(z * z)


def _log_laplace(z: Any) -> Any:
    # SciPy takes the logarithm of the density, which underflows.
    assume(is_between(z, -700.0, 700.0))
    return -np.abs(z) - LOG_2


def _log_gumbel(z: Any) -> Any:
    assume(is_between(z, -700.0, INF))
    return -z - np.exp(-z)


def _gamma_tail(z: Any, side: int, a: Any) -> Any:
    return special.gammaincc(a, z) if side > 0 else special.gammainc(a, z)


def _gamma_quantile(q: Any, side: int, a: Any) -> Any:
    return special.gammainccinv(a, q) if side > 0 else special.gammaincinv(a, q)


def _hazard_tail(hazard: Any, side: int) -> Any:
    """From the cumulative hazard."""
    return np.exp(-hazard) if side > 0 else -np.expm1(-hazard)


def _log_hazard_tail(hazard: Any, side: int) -> Any:
    return -hazard if side > 0 else log_of_tail(-np.expm1(-hazard), np.exp(-hazard))


def _hazard(q: Any, side: int) -> Any:
    return -np.log(q) if side > 0 else -np.log1p(-q)


def log_of_tail(tail: Any, other: Any) -> Any:
    """From the smaller of the two tails."""
    assume(is_between(tail, 1e-8, 2.0))
    return np.where(other < 0.5, np.log1p(-np.minimum(other, 0.5)), np.log(tail))


def _signed(x: Any, side: int) -> Any:
    return -x if side > 0 else x


def _finite(*shapes: Any) -> None:
    for shape in shapes:
        assume(is_between(shape, -INF, INF))


def _times_log(count: Any, x: Any) -> Any:
    x = np.where(count == 0, 1.0, x)
    assume_positive(x)
    return count * np.log(x)


def _log_trials(successes: Any, failures: Any, p: Any) -> Any:
    """A rate that has been rounded to zero or to one is valid, where the counts agree with it."""
    rest = np.where(failures == 0, 0.0, p)
    assume(is_between(rest, _BELOW_0, 1.0))
    return _times_log(successes, p) + failures * np.log1p(-rest)


def _log_choose(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))


def _log_binom(k: Any, n: Any, p: Any) -> Any:
    n = np.floor(n)
    return _log_choose(n, k) + _log_trials(k, n - k, p)


def _log_betabinom(k: Any, n: Any, a: Any, b: Any) -> Any:
    n = np.floor(n)
    choices = -np.log(n + 1) - special.betaln(n - k + 1, k + 1)
    return choices + special.betaln(k + a, n - k + b) - special.betaln(a, b)


def _binom(k: Any, n: Any, p: Any) -> Any:
    n = np.floor(n)
    return _with_powers(_log_choose(n, k), p, k, n - k)


def _beta_tail(z: Any, side: int, a: Any, b: Any) -> Any:
    return special.betaincc(a, b, z) if side > 0 else special.betainc(a, b, z)


def _reduced(z: Any, c: Any) -> Any:
    """`log1p(c * z) / c`, inside the support of an extreme value distribution."""
    assume(is_between(c * z, -1.0, 1e100))
    found = log1p_over(c, z)
    assume(is_between(found, -700.0, INF))
    return found


def _log_genextreme(z: Any, c: Any) -> Any:
    reduced = _reduced(z, -c)
    return (c - 1) * reduced - np.exp(-reduced)


def _extreme(c: Any) -> None:
    """The support then reaches `INNER`."""
    assume(is_between(c, -0.5 / INNER, 0.5 / INNER))


def _laplace_tail(z: Any, side: int) -> Any:
    is_far = side * z > 0
    half = 0.5 * np.exp(np.where(is_far, -side * z, side * z))
    return np.where(is_far, half, 1.0 - half)


def _log_nbinom(k: Any, n: Any, p: Any) -> Any:
    return log_rising(n, k) - special.gammaln(k + 1) + n * np.log(p) + k * np.log1p(-p)


def _rate(p: Any) -> None:
    assume(is_between(p, _BELOW_0, _ABOVE_1))


def _trials(n: Any) -> None:
    assume(is_between(n, -1.0, _LARGE) and np.all(np.floor(n) == n))


def _binomial(n: Any, p: Any) -> None:
    _trials(n)
    _rate(p)


def _beta_binomial(n: Any, a: Any, b: Any) -> None:
    _trials(n)
    assume(is_between(a, 0.0, 1e3) and is_between(b, 0.0, 1e3))


def _waiting(*shapes: Any) -> None:
    _moderate(*shapes[:-1])
    assume(is_between(shapes[-1], 0.0, 1.0))


_BY_NAME = {
    "norm": Family(
        _log_norm,
        is_closed=True,
        tail=lambda z, side: special.ndtr(_signed(z, side)),
        log_tail=lambda z, side: special.log_ndtr(_signed(z, side)),
        quantile=lambda q, side: _signed(special.ndtri(q), side),
        draw=lambda rng, size: rng.standard_normal(size),
        moments=lambda: (0.0, 1.0),
    ),
    "t": Family(
        _log_t,
        is_closed=True,
        tail=lambda z, side, df: special.stdtr(df, _signed(z, side)),
        quantile=lambda q, side, df: _signed(special.stdtrit(df, q), side),
        draw=lambda rng, size, df: rng.standard_t(df, size),
    ),
    "logistic": Family(
        LOG_DENSITIES[type(stats.logistic)],
        is_closed=True,
        tail=lambda z, side: special.expit(_signed(z, side)),
        log_tail=lambda z, side: special.log_expit(_signed(z, side)),
        quantile=lambda q, side: _signed(special.logit(q), side),
    ),
    "cauchy": Family(_log_cauchy, is_closed=True, tail=lambda z, side: np.arctan2(1.0, side * z) / math.pi),
    "laplace": Family(_log_laplace, is_closed=True, tail=_laplace_tail),
    "vonmises": Family(LOG_DENSITIES[type(stats.vonmises)]),
    "truncnorm": Family(
        LOG_DENSITIES[type(stats.truncnorm)],
        # The mass of a narrower interval cancels.
        check=lambda a, b: assume(np.all(b > a + 1e-3)),
        is_beyond=lambda z, a, b: (z < a) | (z > b),
    ),
    "genextreme": Family(
        _log_genextreme,
        tail=lambda z, side, c: _hazard_tail(np.exp(-_reduced(z, -c)), -side),
        log_tail=lambda z, side, c: _log_hazard_tail(np.exp(-_reduced(z, -c)), -side),
        check=_extreme,
        is_beyond=lambda z, c: c * z > 1,
    ),
    "genpareto": Family(
        lambda z, c: -(1 + c) * _reduced(z, c),
        *(0.0, INF, True),
        tail=lambda z, side, c: _hazard_tail(_reduced(z, c), side),
        log_tail=lambda z, side, c: _log_hazard_tail(_reduced(z, c), side),
        quantile=lambda q, side, c: -special.boxcox(q, -c) if side > 0 else -special.boxcox1p(-q, -c),
        check=_extreme,
        is_beyond=lambda z, c: c * z < -1,
    ),
    "pareto": Family(
        lambda z, b: np.log(b) - (b + 1) * np.log(z),
        *(1.0, INF, True),
        tail=lambda z, side, b: _hazard_tail(b * np.log(z), side),
        log_tail=lambda z, side, b: _log_hazard_tail(b * np.log(z), side),
    ),
    "gumbel_r": Family(
        _log_gumbel,
        is_closed=True,
        tail=lambda z, side: _hazard_tail(np.exp(-z), -side),
        log_tail=lambda z, side: _log_hazard_tail(np.exp(-z), -side),
        quantile=lambda q, side: -np.log(_hazard(q, -side)),
    ),
    "skewnorm": Family(lambda z, a: LOG_2 + _log_norm(z) + special.log_ndtr(a * z), check=_finite),
    "uniform": Family(
        lambda z: 0.0 * z,
        *(0.0, 1.0, True),
        tail=lambda z, side: 1.0 - z if side > 0 else z,
        quantile=lambda q, side: 1.0 - q if side > 0 else q,
        draw=lambda rng, size: rng.random(size),
        moments=lambda: (0.5, 1 / 12),
    ),
    "expon": Family(
        lambda z: -z,
        0.0,
        INF,
        True,
        _hazard_tail,
        _log_hazard_tail,
        _hazard,
        draw=lambda rng, size: rng.standard_exponential(size),
        moments=lambda: (1.0, 1.0),
    ),
    "halfnorm": Family(
        lambda z: _log_norm(z) + LOG_2,
        *(0.0, INF, True),
        tail=lambda z, side: 2 * special.ndtr(-z) if side > 0 else special.erf(z / math.sqrt(2)),
    ),
    "halfcauchy": Family(lambda z: _log_cauchy(z) + LOG_2, 0.0, INF, True),
    "gamma": Family(
        _log_gamma,
        0.0,
        tail=_gamma_tail,
        quantile=_gamma_quantile,
        draw=lambda rng, size, a: rng.standard_gamma(a, size),
        density=_gamma,
        moments=lambda a: (a, a),
    ),
    "chi2": Family(
        lambda z, df: _log_gamma(z / 2, df / 2) - LOG_2,
        0.0,
        tail=lambda z, side, df: _gamma_tail(z / 2, side, df / 2),
        quantile=lambda q, side, df: 2 * _gamma_quantile(q, side, df / 2),
        density=lambda z, df: _gamma(z / 2, df / 2) / 2,
        moments=lambda df: (df, 2 * df),
    ),
    "invgamma": Family(
        lambda z, a: -(a + 1) * np.log(z) - special.gammaln(a) - 1.0 / z,
        0.0,
        tail=lambda z, side, a: _gamma_tail(1.0 / z, -side, a),
    ),
    "lognorm": Family(
        lambda z, s: _log_norm(np.log(z) / s) - np.log(s * z),
        0.0,
        tail=lambda z, side, s: special.ndtr(_signed(np.log(z) / s, side)),
        log_tail=lambda z, side, s: special.log_ndtr(_signed(np.log(z) / s, side)),
        quantile=lambda q, side, s: np.exp(s * _signed(special.ndtri(q), side)),
        moments=lambda s: (np.exp(s * s / 2), np.exp(s * s) * np.expm1(s * s)),
    ),
    "weibull_min": Family(
        lambda z, c: np.log(c) + (c - 1) * np.log(z) - np.power(z, c),
        0.0,
        tail=lambda z, side, c: _hazard_tail(np.power(z, c), side),
        log_tail=lambda z, side, c: _log_hazard_tail(np.power(z, c), side),
        quantile=lambda q, side, c: np.power(_hazard(q, side), 1.0 / c),
        density=_weibull,
    ),
    "rayleigh": Family(
        lambda z: np.log(z) - 0.5 * z * z,
        0.0,
        tail=lambda z, side: _hazard_tail(0.5 * z * z, side),
        log_tail=lambda z, side: _log_hazard_tail(0.5 * z * z, side),
    ),
    "beta": Family(
        _log_beta,
        *(0.0, 1.0),
        tail=_beta_tail,
        draw=lambda rng, size, a, b: rng.beta(a, b, size),
        density=lambda z, a, b: _with_powers(-special.betaln(a, b), z, a - 1.0, b - 1.0),
        moments=lambda a, b: (a / (a + b), a * b / (np.square(a + b) * (a + b + 1))),
    ),
    "poisson": Family(
        lambda k, mu: _times_log(k, mu) - special.gammaln(k + 1) - mu,
        0,
        tail=lambda k, side, mu: _gamma_tail(mu, -side, k + 1),
        check=lambda mu: assume(is_between(mu, _BELOW_0, INF)),
        density=lambda k, mu: _gamma(mu, k + 1),
        moments=lambda mu: (mu, mu),
    ),
    "bernoulli": Family(
        lambda k, p: _log_trials(k, 1 - k, p),
        *(0, 1),
        tail=lambda k, side, p: p if side > 0 else 1 - p,
        check=_rate,
        density=lambda k, p: np.where(k == 1, p, 1 - p),
        moments=lambda p: (p, p * (1 - p)),
    ),
    "binom": Family(
        _log_binom,
        0,
        tail=lambda k, side, n, p: _beta_tail(p, -side, k + 1, np.maximum(np.floor(n) - k, 1.0)),
        check=_binomial,
        density=_binom,
        moments=lambda n, p: (np.floor(n) * p, np.floor(n) * p * (1 - p)),
        is_beyond=lambda k, n, p: k > n,
    ),
    "betabinom": Family(_log_betabinom, 0, check=_beta_binomial, is_beyond=lambda k, n, a, b: k > n),
    "nbinom": Family(_log_nbinom, 0, tail=lambda k, side, n, p: _beta_tail(p, side, n, k + 1), check=_waiting),
    "geom": Family(
        lambda k, p: (k - 1) * np.log1p(-p) + np.log(p),
        1,
        tail=lambda k, side, p: _hazard_tail(-k * np.log1p(-p), side),
        check=_waiting,
    ),
}
FAMILIES = {type(getattr(stats, name)): family for name, family in _BY_NAME.items()}
