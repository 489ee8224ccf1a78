"""Densities, for a location of zero and a scale of one.

These give the derivatives where SciPy's own formulas call compiled code, differ between its versions, single out a
special case or have slopes that cancel. Each is used only inside the support, and the value is always SciPy's. A
distribution that is not here is transformed from its source.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from pullback.support.scipy.densities import beta_density, gamma_density, log_rising, log_student_density
from pullback.support.scipy.special import log1p_over

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def _norm(z: Any) -> Any:
    return -0.5 * z * z - _LOG_ROOT_TAU


def _gamma(z: Any, a: Any) -> Any:
    return special.xlogy(a - 1.0, z) - z - special.gammaln(a)


def _chi2(z: Any, df: Any) -> Any:
    return _gamma(z / 2, df / 2) - math.log(2)


def _beta(z: Any, a: Any, b: Any) -> Any:
    return special.xlogy(a - 1.0, z) + special.xlog1py(b - 1.0, -z) - special.betaln(a, b)


def _betaprime(z: Any, a: Any, b: Any) -> Any:
    return special.xlogy(a - 1.0, z) - special.xlog1py(a + b, z) - special.betaln(a, b)


def _lognorm(z: Any, s: Any) -> Any:
    return _norm(np.log(z) / s) - np.log(s * z)


def _logistic(z: Any) -> Any:
    return special.log_expit(z) + special.log_expit(-z)


def log_complement(log: Any) -> Any:
    """`log(1 - exp(log))`."""
    small = log < -1
    return np.where(small, np.log1p(-np.exp(np.where(small, log, -1.0))), np.log(-np.expm1(np.where(small, -1.0, log))))


def log_normal_mass(a: Any, b: Any) -> Any:
    # It is taken in the left tail, where it does not cancel.
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    top = special.log_ndtr(high)
    return top + log_complement(special.log_ndtr(low) - top)


def _vonmises(z: Any, kappa: Any) -> Any:
    # The scaled Bessel function has a kink at zero.
    small = np.where(kappa < 1, kappa, 0.0)
    log_scaled = np.where(kappa < 1, np.log(special.i0(small)) - small, np.log(special.i0e(kappa)))
    return kappa * special.cosm1(z) - log_scaled - math.log(math.tau)


def _skewnorm(z: Any, a: Any) -> Any:
    return math.log(2) + _norm(z) + special.log_ndtr(a * z)


def _pearson3(z: Any, skew: Any) -> Any:
    """A gamma density of shape `4 / skew ** 2`, smooth through the normal one at zero."""
    inside = skew * z > -2
    t, slight = np.where(inside, skew * z / 2, 0.0), np.abs(skew) < 0.2
    near = np.abs(t) < 0.05
    small, large = np.where(near, t, 0.0), np.where(near, 1.0, t)
    series: Any = 0.0
    for k in range(16, 1, -1):
        series = 1 / k - small * series
    spread = np.where(near, series, (large - np.log1p(large)) / (large * large))
    r, a = np.where(slight, skew * skew / 4, 0.0), 4 / np.where(slight, 1.0, skew * skew)
    stirling = special.gammaln(a) - (a - 0.5) * np.log(a) + a - _LOG_ROOT_TAU
    rest = np.where(slight, r * (1 / 12 - r * r * (1 / 360 - r * r / 1260)), stirling)
    return np.where(inside, -z * z * spread - np.log1p(t) - rest - _LOG_ROOT_TAU, -np.inf)


def _genpareto(z: Any, c: Any) -> Any:
    return -(1 + c) * log1p_over(c, z)


def _genextreme(z: Any, c: Any) -> Any:
    reduced = log1p_over(-c, z)
    return (c - 1) * reduced - np.exp(-reduced)


def _choose(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1.0) - special.gammaln(k + 1.0) - special.gammaln(n - k + 1.0)


def _binom(k: Any, n: Any, p: Any) -> Any:
    return _choose(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p)


def _nbinom(k: Any, n: Any, p: Any) -> Any:
    return log_rising(n, k) - special.gammaln(k + 1.0) + n * np.log(p) + special.xlog1py(k, -p)


def _polya(k: Any, rest: Any, a: Any, b: Any) -> Any:
    """The log probability of one sequence with these numbers of successes and failures, at a beta-distributed rate."""
    return log_rising(a, k) + log_rising(b, rest) - log_rising(a + b, k + rest)


def by_class(**formulas: Any) -> dict[type, Any]:
    return {type(getattr(stats, name)): formula for name, formula in formulas.items()}


LOG_DENSITIES = by_class(
    norm=_norm,
    t=lambda z, df: log_student_density(z * z, df, 1),
    gamma=_gamma,
    erlang=_gamma,
    chi2=_chi2,
    beta=_beta,
    betaprime=_betaprime,
    lognorm=_lognorm,
    logistic=_logistic,
    truncnorm=lambda z, a, b: _norm(z) - log_normal_mass(a, b),
    skewnorm=_skewnorm,
    pearson3=_pearson3,
    genpareto=_genpareto,
    genextreme=_genextreme,
    binom=_binom,
    nbinom=_nbinom,
    betabinom=lambda k, n, a, b: _choose(n, k) + _polya(k, n - k, a, b),
    betanbinom=lambda k, n, a, b: _choose(n + k - 1, k) + _polya(n, k, a, b),
    expon=lambda z: -z,
    uniform=lambda z: np.zeros_like(z),
    laplace=lambda z: -np.abs(z) - math.log(2),
    cauchy=lambda z: -2 * np.log(np.hypot(1, z)) - math.log(math.pi),
    halfnorm=lambda z: _norm(z) + math.log(2),
    invgamma=lambda z, a: _gamma(1 / z, a) - 2 * np.log(z),
    f=lambda z, dfn, dfd: _betaprime(z * dfn / dfd, dfn / 2, dfd / 2) + np.log(dfn / dfd),
    pareto=lambda z, b: np.log(b) - (b + 1) * np.log(z),
    weibull_min=lambda z, c: np.log(c) + special.xlogy(c - 1, z) - z**c,
    vonmises=_vonmises,
    bernoulli=lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
    poisson=lambda k, mu: special.xlogy(k, mu) - mu - special.gammaln(k + 1.0),
)

# Where a density is zero its logarithm has lost the slope, which is not zero in these.
DENSITIES = by_class(
    gamma=gamma_density,
    erlang=gamma_density,
    chi2=lambda z, df: gamma_density(z / 2, df / 2) / 2,
    beta=beta_density,
    weibull_min=lambda z, c: c * z ** (c - 1) * np.exp(-(z**c)),
    bernoulli=lambda k, p: np.where(k == 1, p, 1 - p),
    poisson=lambda k, mu: gamma_density(mu, k + 1),
    binom=lambda k, n, p: beta_density(p, k + 1, n - k + 1) / (n + 1),
    nbinom=lambda k, n, p: beta_density(p, n, k + 1) * p / (n + k),
)
