"""Bessel functions, orthogonal polynomials and elliptic integrals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from pullback.primitives.registry import Sample, Samples, elementwise, rule, sample
from pullback.primitives.samples import points, positive, real
from pullback.primitives.scipy.common import limited
from pullback.primitives.scipy.special import ANY, FRACTION, POSITIVE
from pullback.support.scipy.bessel import RECURRENCES, order_derivative, scaled_slope
from pullback.support.scipy.special import ellipe_slope, ellipk_slope, from_neighbours


def _of_order() -> Samples:
    return lambda: [sample(0, 0.7), sample([[1], [2]], positive(3)), sample(2, positive(2) + 0.3j)]


def _of_any_order() -> list[Sample]:
    return [sample(0.0, 0.7), sample(real(2, 1), positive(3)), *_of_order()()]


def _of_degree(*parameters: int) -> Samples:
    return lambda: [sample(3, *parameters, 0.4), sample(np.arange(4)[:, None], *parameters, real(3) / 2)]


@elementwise(special.j0, samples=points(ANY))
def j0(dy: Any, y: Any, x: Any) -> Any:
    return -dy * special.j1(x)


@elementwise(special.j1, samples=points(ANY))
def j1(dy: Any, y: Any, x: Any) -> Any:
    return 0.5 * dy * (special.j0(x) - special.jv(2, x))


@elementwise(special.y0, samples=points(POSITIVE))
def y0(dy: Any, y: Any, x: Any) -> Any:
    return -dy * special.y1(x)


@elementwise(special.y1, samples=points(POSITIVE))
def y1(dy: Any, y: Any, x: Any) -> Any:
    return dy * (special.y0(x) - y / x)


@elementwise(special.i0, samples=points(ANY))
def i0(dy: Any, y: Any, x: Any) -> Any:
    return dy * special.i1(x)


@elementwise(special.i1, samples=points(ANY))
def i1(dy: Any, y: Any, x: Any) -> Any:
    return 0.5 * dy * (special.i0(x) + special.iv(2, x))


@elementwise(special.i0e, samples=points(ANY))
def i0e(dy: Any, y: Any, x: Any) -> Any:
    return dy * scaled_slope(0, x, special.i1e(x) - np.sign(x) * y, -1)


@elementwise(special.i1e, samples=points(ANY))
def i1e(dy: Any, y: Any, x: Any) -> Any:
    return dy * scaled_slope(1, x, 0.5 * (special.i0e(x) + special.ive(2, x)) - np.sign(x) * y, -1)


@elementwise(special.k0, samples=points(POSITIVE))
def k0(dy: Any, y: Any, x: Any) -> Any:
    return -dy * special.k1(x)


@elementwise(special.k1, samples=points(POSITIVE))
def k1(dy: Any, y: Any, x: Any) -> Any:
    return -dy * (special.k0(x) + y / x)


@elementwise(special.k0e, samples=points(POSITIVE))
def k0e(dy: Any, y: Any, x: Any) -> Any:
    return dy * scaled_slope(0, x, y - special.k1e(x), 1)


@elementwise(special.k1e, samples=points(POSITIVE))
def k1e(dy: Any, y: Any, x: Any) -> Any:
    return dy * scaled_slope(1, x, y - special.k0e(x) - y / x, 1)


@elementwise(special.jv, samples=_of_any_order)
def jv(dy: Any, y: Any, v: Any, x: Any) -> Any:
    neighbours = special.jv(np.subtract(v, 1.0), x) - special.jv(np.add(v, 1.0), x)
    return dy * order_derivative(v, x, "jv", 1), dy * (0.5 * neighbours)


@elementwise(special.yv, samples=_of_any_order)
def yv(dy: Any, y: Any, v: Any, x: Any) -> Any:
    neighbours = special.yv(np.subtract(v, 1.0), x) - special.yv(np.add(v, 1.0), x)
    return dy * order_derivative(v, x, "yv", 1), dy * (0.5 * neighbours)


@elementwise(special.iv, samples=_of_any_order)
def iv(dy: Any, y: Any, v: Any, x: Any) -> Any:
    neighbours = special.iv(np.subtract(v, 1.0), x) + special.iv(np.add(v, 1.0), x)
    return dy * order_derivative(v, x, "iv", 1), dy * (0.5 * neighbours)


@elementwise(special.kv, samples=_of_any_order)
def kv(dy: Any, y: Any, v: Any, x: Any) -> Any:
    neighbours = special.kv(np.subtract(v, 1.0), x) + special.kv(np.add(v, 1.0), x)
    return dy * order_derivative(v, x, "kv", 1), dy * (-0.5 * neighbours)


# These two drop the fraction of an order.
@elementwise(special.yn, samples=_of_order())
def yn(dy: Any, y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, dy * special.yvp(np.trunc(n), x)


@elementwise(special.kn, samples=_of_order())
def kn(dy: Any, y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, dy * special.kvp(np.trunc(n), x)


@elementwise(special.hankel1, samples=_of_any_order)
def hankel1(dy: Any, y: Any, v: Any, x: Any) -> Any:
    return dy * order_derivative(v, x, "hankel1", 1), dy * special.h1vp(np.asarray(v), x)


@elementwise(special.hankel2, samples=_of_any_order)
def hankel2(dy: Any, y: Any, v: Any, x: Any) -> Any:
    return dy * order_derivative(v, x, "hankel2", 1), dy * special.h2vp(np.asarray(v), x)


@elementwise(special.ive, samples=_of_any_order)
def ive(dy: Any, y: Any, v: Any, x: Any) -> Any:
    dv = dy * order_derivative(v, x, "ive", 1)
    slope = 0.5 * (special.ive(np.subtract(v, 1.0), x) + special.ive(np.add(v, 1.0), x))
    if np.iscomplexobj(x):
        return dv, dy * slope - np.sign(np.real(x)) * np.real(dy * y)
    return dv, dy * scaled_slope(v, x, slope - np.sign(x) * y, -1)


@elementwise(special.kve, samples=_of_any_order)
def kve(dy: Any, y: Any, v: Any, x: Any) -> Any:
    slope = y - 0.5 * (special.kve(np.subtract(v, 1.0), x) + special.kve(np.add(v, 1.0), x))
    return dy * order_derivative(v, x, "kve", 1), dy * scaled_slope(v, x, slope, 1)


@elementwise(order_derivative, samples=lambda: [sample(real(2), 1.3, name, 1) for name in RECURRENCES], typed=False)
def _order_derivative(dy: Any, y: Any, v: Any, x: Any, name: str, n: int) -> Any:
    below, own, above = RECURRENCES[name]
    slope = below * order_derivative(v - 1, x, name, n) + own * y + above * order_derivative(v + 1, x, name, n)
    return dy * order_derivative(v, x, name, n + 1), dy * slope


@elementwise(special.ellipk, samples=points(FRACTION))
def ellipk(dy: Any, y: Any, m: Any) -> Any:
    return dy * (math.pi / 8) * special.hyp2f1(1.5, 1.5, 2, m)


@elementwise(special.ellipkm1, samples=points(FRACTION))
def ellipkm1(dy: Any, y: Any, p: Any) -> Any:
    return -dy * ellipk_slope(p, y)


@elementwise(special.ellipe, samples=points(FRACTION))
def ellipe(dy: Any, y: Any, m: Any) -> Any:
    return dy * ellipe_slope(m, y)


@elementwise(special.eval_legendre, samples=_of_degree())
def eval_legendre(dy: Any, y: Any, n: Any, x: Any) -> Any:
    # Degree -n - 1 is the same function as degree n.
    return NotImplemented, dy * special.eval_gegenbauer(np.maximum(np.subtract(n, 1), np.subtract(-2, n)), 1.5, x)


@elementwise(special.eval_chebyt, samples=_of_degree())
def eval_chebyt(dy: Any, y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, dy * n * special.eval_chebyu(np.subtract(n, 1), x)


@elementwise(special.eval_chebyu, samples=_of_degree())
def eval_chebyu(dy: Any, y: Any, n: Any, x: Any) -> Any:
    # Degree -n - 2 is the negative of degree n.
    above = np.add(n, 1)
    return NotImplemented, 2 * dy * np.sign(above) * special.eval_gegenbauer(np.abs(above) - 2, 2, x)


@elementwise(special.eval_hermite, samples=_of_degree())
def eval_hermite(dy: Any, y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, 2 * dy * n * special.eval_hermite(np.maximum(n, 1) - 1, x)


@elementwise(special.eval_hermitenorm, samples=_of_degree())
def eval_hermitenorm(dy: Any, y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, dy * n * special.eval_hermitenorm(np.maximum(n, 1) - 1, x)


@elementwise(special.eval_laguerre, samples=_of_degree())
def eval_laguerre(dy: Any, y: Any, n: Any, x: Any) -> Any:
    return NotImplemented, -dy * special.eval_genlaguerre(np.subtract(n, 1), 1, x)


@elementwise(special.eval_genlaguerre, samples=_of_degree(2))
def eval_genlaguerre(dy: Any, y: Any, n: Any, alpha: Any, x: Any) -> Any:
    return (
        NotImplemented,
        NotImplemented,
        -dy * special.eval_genlaguerre(np.subtract(n, 1), np.add(alpha, 1), x),
    )


@elementwise(special.eval_gegenbauer, samples=_of_degree(2))
def eval_gegenbauer(dy: Any, y: Any, n: Any, alpha: Any, x: Any) -> Any:
    return (
        NotImplemented,
        NotImplemented,
        2 * dy * alpha * special.eval_gegenbauer(np.subtract(n, 1), np.add(alpha, 1), x),
    )


@elementwise(special.eval_jacobi, samples=_of_degree(2, 1))
def eval_jacobi(dy: Any, y: Any, n: Any, a: Any, b: Any, x: Any) -> Any:
    lower = special.eval_jacobi(np.subtract(n, 1), np.add(a, 1), np.add(b, 1), x)
    return (
        NotImplemented,
        NotImplemented,
        NotImplemented,
        dy * np.where(np.equal(n, 0), 0, 0.5 * (np.add(n, a) + b + 1)) * lower,
    )


@rule(special.airy, samples=points(ANY, holomorphic=True), typed=True)
def airy(dy: Any, y: Any, x: Any) -> Any:
    return dy[0] * y[1] + dy[2] * y[3] + x * (dy[1] * y[0] + dy[3] * y[2])


@rule(special.fresnel, samples=points(ANY), typed=True)
def fresnel(dy: Any, y: Any, x: Any) -> Any:
    angle = (math.pi / 2) * x * x
    return dy[0] * np.sin(angle) + dy[1] * np.cos(angle)


@rule(special.sici, samples=points(POSITIVE), typed=True)
def sici(dy: Any, y: Any, x: Any) -> Any:
    return dy[0] * np.sinc(x / math.pi) + dy[1] * np.cos(x) / x


_SPHERICAL: dict[str, Any] = {
    "only": {"derivative": (False,)},
    "literals": {"derivative"},
    "elementwise": True,
    "typed": True,
}


@limited(special.spherical_jn, samples=_of_order(), **_SPHERICAL)
def spherical_jn(dy: Any, y: Any, n: Any, z: Any, derivative: bool = False) -> Any:
    return NotImplemented, dy * from_neighbours(special.spherical_jn, n, z, -1)


@limited(special.spherical_yn, samples=_of_order(), **_SPHERICAL)
def spherical_yn(dy: Any, y: Any, n: Any, z: Any, derivative: bool = False) -> Any:
    return NotImplemented, dy * from_neighbours(special.spherical_yn, n, z, -1)


@limited(special.spherical_in, samples=_of_order(), **_SPHERICAL)
def spherical_in(dy: Any, y: Any, n: Any, z: Any, derivative: bool = False) -> Any:
    return NotImplemented, dy * from_neighbours(special.spherical_in, n, z, 1)


@limited(special.spherical_kn, samples=_of_order(), **_SPHERICAL)
def spherical_kn(dy: Any, y: Any, n: Any, z: Any, derivative: bool = False) -> Any:
    return NotImplemented, -dy * from_neighbours(special.spherical_kn, n, z, 1)
