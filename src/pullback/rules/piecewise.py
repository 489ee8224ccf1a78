"""Elementwise functions with kinks or jumps: clipping, choosing, rounding, signs and parts of numbers."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from pullback.ops.selection import share_of_larger
from pullback.rules.elementwise import ANY
from pullback.rules.registry import Sample, elementwise, flat, rule, sample
from pullback.rules.samples import complex_, points, positive, real

flat(np.round, np.around, np.ndarray.round, np.fix, np.spacing, math.ulp, typed=True)
flat(cmath.isnan, cmath.isinf, cmath.isfinite, cmath.isclose, typed=True)


def _bounded() -> list[Sample]:
    x = real(3, 4)
    return [
        *(sample(x, -0.5, positive(4)), sample(x, None, 0.5), sample(x, -0.5, None), sample(x, 1.0, -1.0)),
        *(sample(x, min=-positive(3, 1)), sample(x, max=0.5), sample(x, min=-0.5, max=0.5)),
        *(sample(value, -0.5, 0.5) for value in (-0.7, 0.1, 0.7)),
    ]


@elementwise(np.clip, samples=_bounded)
def clip(
    dy: Any,
    y: Any,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    high = a_max if max is None else max
    dlow = dy * (y > a) if high is None else dy * ((y > a) & (y < high))
    dhigh = dy * ((y != a) & (y == high))
    return dy * (y == a), dlow, dhigh, None, dlow, dhigh


@elementwise(np.ndarray.clip, samples=_bounded)
def clip_method(dy: Any, y: Any, a: Any, min: Any = None, max: Any = None, out: None = None) -> Any:
    dmin = dy * (y > a) if max is None else dy * ((y > a) & (y < max))
    return dy * (y == a), dmin, dy * ((y != a) & (y == max))


def _with_nans() -> list[Sample]:
    return [*points(ANY, ANY)(), sample(np.array([0.3, np.nan, 1.0]), np.array([0.9, 0.4, np.nan]))]


@elementwise(np.fmax, np.fmin, samples=_with_nans)
def extreme_of_numbers(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    return dy * share_of_larger(np.equal(a, y), np.equal(b, y)), dy * share_of_larger(
        np.equal(b, y), np.equal(a, y)
    )


@elementwise(np.sign, samples=lambda: [sample(real(3)), sample(complex_(3)), sample(0.6 - 1j), sample(0.4)])
def sign(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    if np.iscomplexobj(x):
        return 1j * np.imag(dy * y) / (x + (x == 0))
    return np.zeros_like(dy)


@elementwise(np.copysign, math.copysign, samples=points(ANY, ANY))
def copysign(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    return dy * np.sign(a) * np.sign(y), None


@elementwise(np.heaviside, samples=lambda: [*points(ANY, ANY)(), sample(np.array([-1, 0, 2]), 0.5)])
def heaviside(dy: Any, y: Any, x: Any, at_zero: Any, dtype: Any = None) -> Any:
    return None, dy * (x == 0)


@elementwise(np.nextafter, math.nextafter, samples=points(ANY, ANY))
def nextafter(dy: Any, y: Any, x: Any, towards: Any, dtype: Any = None, *, steps: Any = None) -> Any:
    return dy, None


@elementwise(np.ldexp, math.ldexp, samples=lambda: [sample(0.7, 3), sample(real(2, 1), np.array([2, -1, 0]))])
def ldexp(dy: Any, y: Any, x: Any, exponent: Any, dtype: Any = None) -> Any:
    return np.ldexp(dy, exponent), None


@rule(np.frexp, math.frexp, samples=points((-9, 9)), typed=True)
def frexp(dy: Any, y: Any, x: Any) -> Any:
    return np.ldexp(dy[0], -y[1])


@rule(np.modf, math.modf, samples=points((-9, 9)), typed=True)
def modf(dy: Any, y: Any, x: Any) -> Any:
    return dy[0]
