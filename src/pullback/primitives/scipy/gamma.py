"""The gamma function and its relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from pullback.primitives.registry import Samples, composite, elementwise, rule, sample, usual
from pullback.primitives.samples import points, positive, uniform
from pullback.primitives.scipy.common import refuse
from pullback.primitives.scipy.special import ANY, POSITIVE
from pullback.primitives.staging import as_doubles, assume, pinned
from pullback.support.scipy.special import binom_slopes, digamma_gap, poch_slopes, rgamma_slope, trigamma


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
    return -dy * y * digamma_gap(a, b), -dy * y * digamma_gap(b, a)


@elementwise(special.betaln, samples=points(POSITIVE, POSITIVE))
def betaln(dy: Any, y: Any, a: Any, b: Any) -> Any:
    return -dy * digamma_gap(a, b), -dy * digamma_gap(b, a)


@elementwise(special.poch, samples=points(POSITIVE, POSITIVE))
def poch(dy: Any, y: Any, z: Any, m: Any) -> Any:
    dz, dm = poch_slopes(z, m, y)
    return dy * dz, dy * dm


@elementwise(special.binom, samples=points(POSITIVE, ANY))
def binom(dy: Any, y: Any, n: Any, k: Any) -> Any:
    dn, dk = binom_slopes(n, k, y)
    return dy * dn, dy * dk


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


@rule(
    special.multigammaln,
    samples=lambda: [sample(positive(2, 3) + 1, 3), sample(1.7, 2)],
    typed=lambda a, d: special.gammaln(a),
    guessed=True,
)
def multigammaln(dy: Any, y: Any, a: Any, d: int) -> Any:
    return dy * np.sum(special.psi(np.asarray(a)[..., None] - np.arange(d) / 2), -1)


@composite(special.factorial, samples=points(POSITIVE))
def factorial(n: Any, exact: bool = False) -> Any:
    if exact:
        refuse("factorial with exact=True", "pass exact=False")
    return np.where(np.less(n, 0), 0, special.gamma(np.add(n, 1)))[()]


@composite(special.comb, samples=lambda: [sample(positive(3) + 2, 1.3), sample(2.5, 2, repetition=True)])
def comb(N: Any, k: Any, *, repetition: bool = False) -> Any:
    if repetition:
        # There is one way to choose nothing from nothing.
        return np.where(np.equal(k, 0) & np.equal(N, 0), 1, special.binom(np.add(N, k) - 1, k))[()]
    return np.where(np.less_equal(k, N) & np.greater_equal(k, 0), special.binom(N, k), 0)[()]


@usual(special.factorial)
def _usual_factorial(n: Any, exact: bool = False) -> Any:
    if pinned(exact):
        assume(isinstance(n, int) and n >= 0)
        return math.factorial(n)
    x = as_doubles(n)
    return special.gamma(np.where(x < 0, 0.0, x) + 1.0) * np.greater_equal(x, 0)


@usual(special.comb)
def _usual_comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    assume(not pinned(repetition))
    if pinned(exact):
        assume(np.ndim(N) == np.ndim(k) == 0)
        return math.comb(N, k) if N >= 0 and k >= 0 else 0
    n, taken = as_doubles(N), as_doubles(k)
    inside = np.less_equal(taken, n) & np.greater_equal(taken, 0)
    return special.binom(np.where(inside, n, 0.0), np.where(inside, taken, 0.0)) * inside
