"""Log densities and distribution functions, for a location of zero and a scale of one.

These replace SciPy's own formulas where those call compiled code or differ between its versions. Each is used
only inside the support. A distribution that is not here is transformed from its source.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def _norm(z: Any) -> Any:
    return -0.5 * z * z - _LOG_ROOT_TAU


def _t(z: Any, df: Any) -> Any:
    finite = np.isfinite(df)
    n = np.where(finite, df, 1)
    scale = np.log(special.poch(n / 2, 0.5)) - 0.5 * np.log(math.pi * n)
    return np.where(finite, scale - (n + 1) / 2 * np.log1p(z * z / n), _norm(z))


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


def _truncnorm(z: Any, a: Any, b: Any) -> Any:
    # The mass is taken in the left tail, where it does not cancel.
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    top = special.log_ndtr(high)
    return _norm(z) - top - np.log(-np.expm1(special.log_ndtr(low) - top))


def _skewnorm(z: Any, a: Any) -> Any:
    return math.log(2) + _norm(z) + special.log_ndtr(a * z)


def _log1p_over(c: Any, z: Any) -> Any:
    """`log1p(c * z) / c`, smooth through `c = 0`."""
    return z / special.exprel(np.log1p(c * z))


def _genpareto(z: Any, c: Any) -> Any:
    return -(1 + c) * _log1p_over(c, z)


def _genextreme(z: Any, c: Any) -> Any:
    reduced = _log1p_over(-c, z)
    return (c - 1) * reduced - np.exp(-reduced)


def _choose(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1.0) - special.gammaln(k + 1.0) - special.gammaln(n - k + 1.0)


def _binom(k: Any, n: Any, p: Any) -> Any:
    return _choose(n, k) + special.xlogy(k, p) + special.xlog1py(n - k, -p)


def _nbinom(k: Any, n: Any, p: Any) -> Any:
    return _choose(n + k - 1, k) + n * np.log(p) + special.xlog1py(k, -p)


def _by_class(**formulas: Any) -> dict[type, Any]:
    return {type(getattr(stats, name)): formula for name, formula in formulas.items()}


LOG_DENSITIES = _by_class(
    norm=_norm,
    t=_t,
    gamma=_gamma,
    erlang=_gamma,
    chi2=_chi2,
    beta=_beta,
    betaprime=_betaprime,
    lognorm=_lognorm,
    logistic=_logistic,
    truncnorm=_truncnorm,
    skewnorm=_skewnorm,
    genpareto=_genpareto,
    genextreme=_genextreme,
    binom=_binom,
    nbinom=_nbinom,
    expon=lambda z: -z,
    uniform=lambda z: np.zeros_like(z),
    laplace=lambda z: -np.abs(z) - math.log(2),
    cauchy=lambda z: -2 * np.log(np.hypot(1, z)) - math.log(math.pi),
    halfnorm=lambda z: _norm(z) + math.log(2),
    invgamma=lambda z, a: _gamma(1 / z, a) - 2 * np.log(z),
    f=lambda z, dfn, dfd: _betaprime(z * dfn / dfd, dfn / 2, dfd / 2) + np.log(dfn / dfd),
    pareto=lambda z, b: np.log(b) - (b + 1) * np.log(z),
    weibull_min=lambda z, c: np.log(c) + special.xlogy(c - 1, z) - z**c,
    vonmises=lambda z, kappa: kappa * special.cosm1(z) - np.log(math.tau * special.i0e(kappa)),
    bernoulli=lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
    poisson=lambda k, mu: special.xlogy(k, mu) - mu - special.gammaln(k + 1.0),
)

# Where a probability is zero its logarithm has lost the slope, which is not zero in these.
MASSES = _by_class(
    bernoulli=lambda k, p: np.where(k == 1, p, 1 - p),
    poisson=lambda k, mu: np.where(
        mu == 0, mu**k * np.exp(-mu) * special.rgamma(k + 1.0), np.exp(LOG_DENSITIES[type(stats.poisson)](k, mu))
    ),
    binom=lambda k, n, p: np.where(
        # Further from the edge, the coefficient may overflow, and the first eight derivatives are zero.
        ((p == 0) & (k <= 8)) | ((p == 1) & (k >= n - 8)),
        special.binom(n, k) * p**k * (1 - p) ** (n - k),
        np.exp(_binom(k, n, p)),
    ),
)

FORMULAS: dict[str, dict[type, Any]] = {
    "cdf": _by_class(
        bernoulli=lambda k, p: 1 - p,
        binom=lambda k, n, p: special.betaincc(k + 1, n - k, p),
        nbinom=lambda k, n, p: special.betainc(n, k + 1, p),
        skewnorm=lambda z, a: special.ndtr(z) - 2 * special.owens_t(z, a),
        truncnorm=lambda z, a, b: _truncated_cdf(z, a, b),
        genpareto=lambda z, c: -np.expm1(-_log1p_over(c, z)),
        genextreme=lambda z, c: np.exp(-np.exp(-_log1p_over(-c, z))),
    ),
    "sf": _by_class(
        bernoulli=lambda k, p: p,
        binom=lambda k, n, p: special.betainc(k + 1, n - k, p),
        nbinom=lambda k, n, p: special.betaincc(n, k + 1, p),
        skewnorm=lambda z, a: special.ndtr(-z) + 2 * special.owens_t(z, a),
        truncnorm=lambda z, a, b: _truncated_cdf(-z, -b, -a),
        genpareto=lambda z, c: np.exp(-_log1p_over(c, z)),
        genextreme=lambda z, c: -np.expm1(-np.exp(-_log1p_over(-c, z))),
    ),
}


def _truncated_cdf(z: Any, a: Any, b: Any) -> Any:
    return np.exp(_truncnorm(z, a, b) - _truncnorm(z, a, z))
