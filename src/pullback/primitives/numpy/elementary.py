"""Roots, logarithms, inverse and hyperbolic functions, special functions and polar coordinates."""

from __future__ import annotations

import cmath
import math
import sys
from typing import Any

import numpy as np

from pullback.primitives.numpy.elementwise import ANY, POSITIVE, UNIT, log, power, sqrt
from pullback.primitives.registry import Sample, composite, elementwise, rule, sample
from pullback.primitives.samples import complex_, points, real
from pullback.support.selection import direction
from pullback.support.special import bessel_ratio, digamma, sinc_slope


def _inverse(low: float, high: float) -> Any:
    """Real points, and complex ones on each side of every branch cut."""
    around = [2 + 0.1j, 2 - 0.1j, -2 + 0.1j, -2 - 0.1j, 0.1 + 2j, -0.1 + 2j, 0.1 - 2j, -0.1 - 2j]
    return lambda: [*points((low, high))(), sample(np.array(around)), sample(-0.4 + 0.7j)]


def _in_the_plane() -> list[Sample]:
    return [sample(complex_(2, 3)), sample(-0.6 + 0.8j), sample(real(3)), sample(-0.7)]


@elementwise(np.reciprocal, samples=points(POSITIVE, holomorphic=True))
def reciprocal(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return -dy * y * y


@elementwise(np.cbrt, math.cbrt, samples=points(ANY))
def cbrt(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy / (3.0 * y * y)


@elementwise(np.exp2, math.exp2, samples=points(ANY, holomorphic=True))
def exp2(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * y * math.log(2.0)


@elementwise(np.log2, math.log2, samples=points(POSITIVE, holomorphic=True))
def log2(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy / math.log(2.0) / x


@elementwise(np.log10, math.log10, cmath.log10, samples=points(POSITIVE, holomorphic=True))
def log10(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy / math.log(10.0) / x


@elementwise(np.logaddexp2, samples=points(ANY, ANY))
def logaddexp2(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    return dy / (1.0 + np.exp2(b - a)), dy / (1.0 + np.exp2(a - b))


@elementwise(np.sinh, math.sinh, cmath.sinh, samples=points(ANY, holomorphic=True))
def sinh(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * np.cosh(x)


@elementwise(np.cosh, math.cosh, cmath.cosh, samples=points(ANY, holomorphic=True))
def cosh(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * np.sinh(x)


# On a branch cut the sign of a zero picks the side. Arithmetic on `x` loses that sign, and `y` has it.
@elementwise(np.arcsin, math.asin, cmath.asin, samples=_inverse(*UNIT))
def arcsin(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    if np.iscomplexobj(y):
        return dy / np.cos(y)
    return dy / np.sqrt((1.0 - x) * (1.0 + x))


@elementwise(np.arccos, math.acos, cmath.acos, samples=_inverse(*UNIT))
def arccos(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    if np.iscomplexobj(y):
        return -dy / np.sin(y)
    return -dy / np.sqrt((1.0 - x) * (1.0 + x))


@elementwise(np.arctan, math.atan, cmath.atan, samples=_inverse(*ANY))
def arctan(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy / (1.0 + x * x)


@elementwise(np.arcsinh, math.asinh, cmath.asinh, samples=_inverse(*ANY))
def arcsinh(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    if np.iscomplexobj(y):
        return dy / np.cosh(y)
    return dy / np.hypot(1.0, x)


@elementwise(np.arccosh, math.acosh, cmath.acosh, samples=_inverse(1.2, 3.0))
def arccosh(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy / np.sinh(y)


@elementwise(np.arctanh, samples=_inverse(*UNIT))
@elementwise(math.atanh, samples=_inverse(*UNIT), typed=lambda x: 1.0)
@elementwise(cmath.atanh, samples=_inverse(*UNIT), typed=lambda x: 1j)
def arctanh(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy / ((1.0 - x) * (1.0 + x))


@elementwise(np.deg2rad, np.radians, math.radians, samples=points(ANY))
def radians(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * (math.pi / 180.0)


@elementwise(np.rad2deg, np.degrees, math.degrees, samples=points(ANY))
def degrees(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * (180.0 / math.pi)


@elementwise(math.erf, samples=points(ANY))
def erf(dy: Any, y: Any, x: Any) -> Any:
    return dy * (2.0 / math.sqrt(math.pi)) * math.exp(-x * x)


@elementwise(math.erfc, samples=points(ANY))
def erfc(dy: Any, y: Any, x: Any) -> Any:
    return -dy * (2.0 / math.sqrt(math.pi)) * math.exp(-x * x)


def _between_poles() -> list[Sample]:
    return [sample(x) for x in (0.05, 1.3, 17.5, -0.5, -2.3)]


@elementwise(math.gamma, samples=_between_poles)
def gamma(dy: Any, y: Any, x: Any) -> Any:
    return dy * y * digamma(float(x))


@elementwise(math.lgamma, samples=_between_poles)
def lgamma(dy: Any, y: Any, x: Any) -> Any:
    return dy * digamma(float(x))


@elementwise(np.sinc, samples=lambda: [*_in_the_plane(), sample(np.array([0.0, 0.1, -0.15, 0.17]))])
def sinc(dy: Any, y: Any, x: Any) -> Any:
    return dy * sinc_slope(x)


@elementwise(np.i0, samples=lambda: [sample(real(2, 3)), *(sample(x) for x in (0.0, 29.0, -31.0))])
def i0(dy: Any, y: Any, x: Any) -> Any:
    return dy * y * bessel_ratio(x)


@elementwise(np.angle, cmath.phase, samples=lambda: [*_in_the_plane(), sample(complex_(3), deg=True)])
def angle(dy: Any, y: Any, z: Any, deg: bool = False) -> Any:
    # The angle of zero is given no slope.
    slope = -1j * (z != 0) / (z + (z == 0))
    if deg:
        return dy * slope * (180.0 / math.pi)
    return dy * slope


@rule(cmath.polar, samples=_in_the_plane, typed=True)
def polar(dy: Any, y: Any, z: Any) -> Any:
    return dy[0] * np.conjugate(direction(z)) - 1j * dy[1] * (z != 0) / (z + (z == 0))


@elementwise(cmath.rect, samples=points(POSITIVE, ANY))
def rect(dy: Any, y: Any, r: Any, phi: Any) -> Any:
    return dy * np.exp(1j * phi), 1j * dy * y


def _outside_the_real_domain() -> list[Sample]:
    return [sample(np.array([-1.7, 0.4, 1.6])), sample(0.4), sample(-1.7), sample(complex_(3))]


# These turn complex when their argument leaves the real domain, so their type depends on data.
for _function, _adjoint in (
    *((np.emath.sqrt, sqrt), (np.emath.log, log), (np.emath.log2, log2), (np.emath.log10, log10)),
    *((np.emath.arcsin, arcsin), (np.emath.arccos, arccos), (np.emath.arctanh, arctanh)),
):
    elementwise(_function, samples=_outside_the_real_domain, typed=False)(_adjoint)
elementwise(np.emath.power, samples=points(ANY, ANY), typed=False)(power)


@composite(np.emath.logn, samples=points((1.5, 3.0), ANY))
def logn(n: Any, x: Any) -> Any:
    return np.emath.log(x) / np.emath.log(n)


def _two_vectors() -> list[Sample]:
    return [sample((0.5, -1.2, 2), [0.3, 0.9, 1.1]), sample(real(2), real(2, seed=1))]


@composite(math.dist, samples=_two_vectors)
def dist(p: Any, q: Any, /) -> Any:
    return math.hypot(*[float(a) - float(b) for a, b in zip(p, q, strict=True)])


if sys.version_info >= (3, 12):

    @composite(math.sumprod, samples=_two_vectors)
    def sumprod(p: Any, q: Any, /) -> Any:
        return sum([a * b for a, b in zip(p, q, strict=True)])


if sys.version_info >= (3, 13):

    @elementwise(math.fma, samples=points(ANY, ANY, ANY))
    def fma(dy: Any, y: Any, a: Any, b: Any, c: Any) -> Any:
        return dy * b, dy * a, dy
