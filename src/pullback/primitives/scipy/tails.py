"""Tail probabilities and quantiles, to go with the formulas in `densities`. `side` is 1 for the upper tail, else -1."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from pullback.primitives.scipy.densities import by_class, log_complement, log_normal_mass
from pullback.primitives.scipy.incomplete import from_odds, odds_probability, odds_quantile
from pullback.support.scipy.special import log1p_over
from pullback.support.scipy.tails import log_beta_tail, log_gamma_tail, log_skew_tail, log_student_tail
from pullback.support.scipy.tanh_sinh import integrals, reach


def _log_betaprime(z: Any, side: Any, a: Any, b: Any) -> Any:
    a, b, at, sign = from_odds(a, b, z)
    return log_beta_tail(a, b, at, sign * side)


def _log_skewnorm(z: Any, side: Any, a: Any) -> Any:
    # The formula in Owen's function cancels on the short side, and underflows far out on either.
    remote = ((a * z < -1) | (np.abs(z) > 20)) & np.isfinite(z)
    found = np.log(np.where(remote, 1.0, special.ndtr(-side * z) + 2 * side * special.owens_t(z, a)))
    if not np.any(remote):
        return found
    long = remote & (a * z > 1)
    at = np.where(remote, z, 1.0)
    log = log_skew_tail(at, np.where(remote, np.where(long, a, -a) * np.sign(z), 1.0))
    # The tails for `a` and `-a` add up to twice the normal one.
    both = math.log(2) + special.log_ndtr(-np.abs(at))
    log = np.where(long, both + np.log1p(-np.exp(np.where(long, log - both, -1.0))), log)
    return np.where(remote, np.where(side * z > 0, log, np.log1p(-np.exp(log))), found)


def _log_truncnorm(z: Any, side: Any, a: Any, b: Any) -> Any:
    below, above = log_normal_mass(a, z), log_normal_mass(z, b)
    return special.log_expit(side * (above - below))


def _log_laplace(z: Any, side: Any) -> Any:
    beyond = side * z > 0
    log = np.where(beyond, -side * z, side * z) - math.log(2)
    return np.where(beyond, log, np.log1p(-np.exp(log)))


def _from_upper(log: Any, side: Any) -> Any:
    return log if side > 0 else log_complement(log)


LOG_TAILS = by_class(
    gamma=lambda z, side, a: log_gamma_tail(a, z, side),
    erlang=lambda z, side, a: log_gamma_tail(a, z, side),
    chi2=lambda z, side, df: log_gamma_tail(df / 2, z / 2, side),
    chi=lambda z, side, df: log_gamma_tail(df / 2, z * z / 2, side),
    nakagami=lambda z, side, nu: log_gamma_tail(nu, nu * z * z, side),
    invgamma=lambda z, side, a: log_gamma_tail(a, 1 / z, -side),
    beta=lambda z, side, a, b: log_beta_tail(a, b, z, side),
    betaprime=_log_betaprime,
    f=lambda z, side, dfn, dfd: _log_betaprime(z * dfn / dfd, side, dfn / 2, dfd / 2),
    t=lambda z, side, df: log_student_tail(df, z, side),
    skewnorm=_log_skewnorm,
    truncnorm=_log_truncnorm,
    laplace=_log_laplace,
    halfnorm=lambda z, side: log_gamma_tail(0.5, z * z / 2, side),
    fisk=lambda z, side, c: special.log_expit(-side * c * np.log(z)),
    pareto=lambda z, side, b: _from_upper(-b * np.log(z), side),
    genpareto=lambda z, side, c: _from_upper(-log1p_over(c, z), side),
    genextreme=lambda z, side, c: _from_upper(-np.exp(-log1p_over(-c, z)), -side),
    poisson=lambda k, side, mu: log_gamma_tail(k + 1, mu, -side),
    geom=lambda k, side, p: k * np.log1p(-p) if side > 0 else np.log(_beta(1, k, p, side)),
    binom=lambda k, side, n, p: log_beta_tail(k + 1, n - k, p, -side),
    nbinom=lambda k, side, n, p: log_beta_tail(n, k + 1, p, side),
)


def _beta(a: Any, b: Any, x: Any, side: float) -> Any:
    return special.betaincc(a, b, x) if side > 0 else special.betainc(a, b, x)


TAILS = by_class(
    betaprime=odds_probability,
    skewnorm=lambda z, side, a: np.exp(_log_skewnorm(z, side, a)),
    truncnorm=lambda z, side, a, b: np.exp(_log_truncnorm(z, side, a, b)),
    genpareto=lambda z, side, c: side * np.exp(-log1p_over(c, z)) + (side < 0),
    genextreme=lambda z, side, c: -side * np.exp(-np.exp(-log1p_over(-c, z))) + (side > 0),
    bernoulli=lambda k, side, p: p if side > 0 else 1 - p,
    poisson=lambda k, side, mu: special.gammainc(k + 1, mu) if side > 0 else special.gammaincc(k + 1, mu),
    geom=lambda k, side, p: _beta(1, k, p, side),
    binom=lambda k, side, n, p: _beta(k + 1, n - k, p, -side),
    nbinom=lambda k, side, n, p: _beta(n, k + 1, p, side),
)


def _betaprime_quantile(q: Any, side: float, a: Any, b: Any) -> Any:
    return 1 / odds_quantile(b, a, q) if side > 0 else odds_quantile(a, b, q)


QUANTILES = by_class(
    beta=lambda q, side, a, b: special.betainccinv(a, b, q) if side > 0 else special.betaincinv(a, b, q),
    betaprime=_betaprime_quantile,
    f=lambda q, side, dfn, dfd: _betaprime_quantile(q, side, dfn / 2, dfd / 2) * dfd / dfn,
    genpareto=lambda q, side, c: -special.boxcox(q, -c) if side > 0 else -special.boxcox1p(-q, -c),
    genextreme=lambda q, side, c: -special.boxcox(-np.log1p(-q) if side > 0 else -np.log(q), c),
)


def _classes(*names: str) -> frozenset[type]:
    return frozenset(type(getattr(stats, name)) for name in names)


# Their quantiles have no formula, and are differentiated as roots.
SOLVED = _classes("skewnorm", "truncnorm")
# Where SciPy has a formula for the logarithm of one of their tails, it holds far beyond underflow.
LIGHT_TAILED = _classes(
    *("norm", "lognorm", "powernorm", "powerlognorm", "expon", "rayleigh", "weibull_min", "weibull_max"),
    *("gumbel_l", "gumbel_r", "logistic", "genlogistic", "invgauss", "wald", "kappa4"),
)


def integrated_log_tail(z: Any, side: float, dist: Any, shapes: list[Any], estimate: Any) -> Any:
    """From the density alone, for vectors of one length. It is `estimate` where the integral does not converge."""

    def exponent(u: Any, z: Any, log: Any, width: Any, *shapes: Any) -> Any:
        # The steps grow exponentially, which suits light and heavy tails alike.
        found = dist.logpdf(z + side * width * np.expm1(u), *shapes) - log + u
        return np.where(found < np.inf, found, -np.inf)

    with np.errstate(all="ignore"):
        log = dist.logpdf(z, *shapes)
        parameters = z, log, np.exp(estimate - log), *shapes
        room = np.log1p(np.abs(dist.support(*shapes)[int(side > 0)] - z) / parameters[2])
        length = np.minimum(reach(exponent, *parameters), room)
        found = estimate + np.log(integrals(lambda *args: [np.exp(exponent(*args))], length, *parameters)[0])
    return np.where(np.isfinite(found), found, estimate)
