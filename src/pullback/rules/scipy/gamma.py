"""The gamma function, its relatives, and the distribution functions that are built on them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from pullback.ops.scipy.special import (
    beta_density,
    binom_slopes,
    gamma_density,
    poch_slopes,
    rgamma_slope,
    student_density,
    trigamma,
)
from pullback.rules.registry import Samples, composite, elementwise, rule, sample
from pullback.rules.samples import points, positive, uniform
from pullback.rules.scipy.common import refuse
from pullback.rules.scipy.special import ANY, POSITIVE


def after(*orders: int) -> Samples:
    """Samples for a function whose only argument with a derivative comes after these."""
    return lambda: [sample(*orders, 0.4), sample(*orders, uniform(0.1, 0.9, 2, 3))]


@elementwise(special.gamma, samples=points(POSITIVE, holomorphic=True))
def gamma(dy: Any, y: Any, x: Any) -> Any:
    return dy * y * special.psi(x)


@elementwise(special.gammaln, special.loggamma, samples=points(POSITIVE, holomorphic=True))
def gammaln(dy: Any, y: Any, x: Any) -> Any:
    return dy * special.psi(x)


@elementwise(special.rgamma, samples=points(ANY, holomorphic=True))
def rgamma(dy: Any, y: Any, x: Any) -> Any:
    return dy * rgamma_slope(x, y)


@elementwise(special.psi, samples=points(ANY, holomorphic=True))
def psi(dy: Any, y: Any, x: Any) -> Any:
    return dy * trigamma(x)


@elementwise(special.beta, samples=points(POSITIVE, POSITIVE))
def beta(dy: Any, y: Any, a: Any, b: Any) -> Any:
    both = special.psi(a + b)
    return dy * y * (special.psi(a) - both), dy * y * (special.psi(b) - both)


@elementwise(special.betaln, samples=points(POSITIVE, POSITIVE))
def betaln(dy: Any, y: Any, a: Any, b: Any) -> Any:
    both = special.psi(a + b)
    return dy * (special.psi(a) - both), dy * (special.psi(b) - both)


@elementwise(special.poch, samples=points(POSITIVE, POSITIVE))
def poch(dy: Any, y: Any, z: Any, m: Any) -> Any:
    dz, dm = poch_slopes(z, m, y)
    return dy * dz, dy * dm


@elementwise(special.binom, samples=points(POSITIVE, ANY))
def binom(dy: Any, y: Any, n: Any, k: Any) -> Any:
    dn, dk = binom_slopes(n, k, y)
    return dy * dn, dy * dk


@elementwise(special.gammainc, samples=after(2))
def gammainc(dy: Any, y: Any, a: Any, x: Any) -> Any:
    return NotImplemented, dy * gamma_density(x, a)


@elementwise(special.gammaincc, samples=after(2))
def gammaincc(dy: Any, y: Any, a: Any, x: Any) -> Any:
    return NotImplemented, -dy * gamma_density(x, a)


@elementwise(special.gammaincinv, samples=after(2))
def gammaincinv(dy: Any, y: Any, a: Any, p: Any) -> Any:
    return NotImplemented, dy / gamma_density(y, a)


@elementwise(special.gammainccinv, samples=after(2))
def gammainccinv(dy: Any, y: Any, a: Any, p: Any) -> Any:
    return NotImplemented, -dy / gamma_density(y, a)


@elementwise(special.betainc, samples=after(2, 3))
def betainc(dy: Any, y: Any, a: Any, b: Any, x: Any) -> Any:
    return NotImplemented, NotImplemented, dy * beta_density(x, a, b)


@elementwise(special.betaincc, samples=after(2, 3))
def betaincc(dy: Any, y: Any, a: Any, b: Any, x: Any) -> Any:
    return NotImplemented, NotImplemented, -dy * beta_density(x, a, b)


@elementwise(special.betaincinv, samples=after(2, 3))
def betaincinv(dy: Any, y: Any, a: Any, b: Any, p: Any) -> Any:
    return NotImplemented, NotImplemented, dy / beta_density(y, a, b)


@elementwise(special.betainccinv, samples=after(2, 3))
def betainccinv(dy: Any, y: Any, a: Any, b: Any, p: Any) -> Any:
    return NotImplemented, NotImplemented, -dy / beta_density(y, a, b)


@elementwise(special.chdtr, samples=after(3))
def chdtr(dy: Any, y: Any, df: Any, x: Any) -> Any:
    return NotImplemented, 0.5 * dy * gamma_density(x / 2, np.divide(df, 2))


@elementwise(special.chdtrc, samples=after(3))
def chdtrc(dy: Any, y: Any, df: Any, x: Any) -> Any:
    return NotImplemented, -0.5 * dy * gamma_density(x / 2, np.divide(df, 2))


@elementwise(special.pdtr, samples=after(3))
def pdtr(dy: Any, y: Any, k: Any, mean: Any) -> Any:
    return None, -dy * gamma_density(mean, np.floor(k) + 1)


@elementwise(special.pdtrc, samples=after(3))
def pdtrc(dy: Any, y: Any, k: Any, mean: Any) -> Any:
    return None, dy * gamma_density(mean, np.floor(k) + 1)


@elementwise(special.stdtr, samples=after(3))
def stdtr(dy: Any, y: Any, df: Any, x: Any) -> Any:
    return NotImplemented, dy * student_density(x, df)


@elementwise(special.stdtrit, samples=after(3))
def stdtrit(dy: Any, y: Any, df: Any, p: Any) -> Any:
    return NotImplemented, dy / student_density(y, df)


@elementwise(special.exp1, samples=points(POSITIVE, holomorphic=True))
def exp1(dy: Any, y: Any, x: Any) -> Any:
    return -dy * np.exp(-x) / x


@elementwise(special.expi, samples=points(POSITIVE, holomorphic=True))
def expi(dy: Any, y: Any, x: Any) -> Any:
    return dy * np.exp(x) / x


@elementwise(special.expn, samples=after(2))
def expn(dy: Any, y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, -dy * np.where(np.less(n, 1), y * (1 + 1 / x), special.expn(np.maximum(n, 1) - 1, x))


@elementwise(special.hyp0f1, samples=after(2))
def hyp0f1(dy: Any, y: Any, b: Any, x: Any) -> Any:
    return NotImplemented, dy * special.hyp0f1(np.add(b, 1.0), x) / b


@elementwise(special.hyp1f1, samples=after(2, 3))
def hyp1f1(dy: Any, y: Any, a: Any, b: Any, x: Any) -> Any:
    return NotImplemented, NotImplemented, dy * a / b * special.hyp1f1(np.add(a, 1.0), np.add(b, 1.0), x)


@elementwise(special.hyperu, samples=after(2, 5))
def hyperu(dy: Any, y: Any, a: Any, b: Any, x: Any) -> Any:
    return NotImplemented, NotImplemented, -dy * a * special.hyperu(np.add(a, 1.0), np.add(b, 1.0), x)


@elementwise(special.hyp2f1, samples=after(1, 2, 4))
def hyp2f1(dy: Any, y: Any, a: Any, b: Any, c: Any, x: Any) -> Any:
    slope = special.hyp2f1(np.add(a, 1.0), np.add(b, 1.0), np.add(c, 1.0), x)
    return NotImplemented, NotImplemented, NotImplemented, dy * a * b / c * slope


@elementwise(special.polygamma, samples=after(2))
def polygamma(dy: Any, y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, dy * special.polygamma(np.add(n, 1), x)


@elementwise(special.zeta, samples=after(3))
def zeta(dy: Any, y: Any, x: Any, q: Any = None, out: None = None) -> Any:
    return NotImplemented, -dy * x * special.zeta(np.add(x, 1), q)


@rule(special.multigammaln, samples=lambda: [sample(positive(2, 3) + 1, 3), sample(1.7, 2)])
def multigammaln(dy: Any, y: Any, a: Any, d: int) -> Any:
    return dy * np.sum(special.psi(np.asarray(a)[..., None] - np.arange(d) / 2), -1)


@composite(special.factorial, samples=points(POSITIVE))
def factorial(n: Any, exact: bool = False) -> Any:
    if exact:
        refuse("factorial with exact=True", "pass exact=False")
    return np.where(np.less(n, 0), 0, special.gamma(np.add(n, 1)))[()]


@composite(special.comb, samples=lambda: [sample(positive(3) + 2, 1.3), sample(2.5, 2, repetition=True)])
def comb(N: Any, k: Any, *, repetition: bool = False) -> Any:
    n = np.add(N, k) - 1 if repetition else N
    return np.where(np.less_equal(k, n) & np.greater_equal(k, 0), special.binom(n, k), 0)[()]
