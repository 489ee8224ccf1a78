"""Arithmetic and the elementary functions of `numpy`, `math` and `cmath`.

An adjoint keeps only the names that it reads, so it uses `y` in place of `x` wherever it can.
"""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from pullback.primitives.registry import elementwise, jvp, rule, sample
from pullback.primitives.samples import complex_, points, real
from pullback.support import unbroadcast
from pullback.support.selection import direction, share_of_larger

ANY = (-2.0, 2.0)
POSITIVE = (0.5, 2.0)
UNIT = (-0.9, 0.9)
_SCALAR_TYPES = (
    np.float64,
    np.float32,
    np.float16,
    np.longdouble,
    np.complex128,
    np.complex64,
    np.clongdouble,
)


@elementwise(operator.add, np.add, samples=points(ANY, ANY, holomorphic=True))
def add(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    return dy, dy


@elementwise(operator.sub, np.subtract, samples=points(ANY, ANY, holomorphic=True))
def subtract(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    return dy, -dy


@elementwise(operator.mul, np.multiply, samples=points(ANY, ANY, holomorphic=True), narrow=True)
def multiply(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    return dy * b, dy * a


@elementwise(operator.truediv, np.divide, samples=points(ANY, POSITIVE, holomorphic=True), narrow=True)
def divide(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    da = dy / b
    return da, -da * y


@elementwise(operator.neg, np.negative, samples=points(ANY, holomorphic=True))
def negative(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return -dy


@elementwise(operator.pos, np.positive, samples=points(ANY, holomorphic=True))
def positive(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy


@elementwise(operator.pow, np.power, np.float_power, math.pow, samples=points(POSITIVE, ANY))
def power(dy: Any, y: Any, x: Any, p: Any, dtype: Any = None) -> Any:
    if np.iscomplexobj(y):
        return p * dy * (x + 0j) ** (p - 1), dy * y * np.log(x + 0j)
    # A Python integer may be too large for NumPy's logarithm. A factor of 1.0 would be folded away.
    return p * dy * x ** (p - 1), dy * y * np.log(x + 0.0)


@elementwise(operator.mod, np.remainder, np.fmod, math.fmod, math.remainder, samples=points((-5, 5), POSITIVE))
def remainder(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    return dy, -dy * np.rint((a - y) / b)


@rule(divmod, np.divmod, samples=points((-5, 5), POSITIVE), typed=True)
def quotient_and_remainder(dy: Any, y: Any, a: Any, b: Any) -> Any:
    return unbroadcast(dy[1], np.shape(a)), unbroadcast(-dy[1] * y[0], np.shape(b))


@elementwise(np.square, samples=points(ANY, holomorphic=True))
def square(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return 2 * dy * x


@elementwise(np.sqrt, math.sqrt, cmath.sqrt, samples=points(POSITIVE))
def sqrt(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return 0.5 * dy / y


@elementwise(np.exp, math.exp, cmath.exp, samples=points(ANY, holomorphic=True))
def exp(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * y


@elementwise(np.expm1, math.expm1, samples=points(ANY, holomorphic=True))
def expm1(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * np.exp(x)


@elementwise(np.log, samples=points(POSITIVE, holomorphic=True))
def log(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy / x


@elementwise(math.log, samples=lambda: [sample(1.7), sample(1.7, 2.9)], typed=lambda *_: 1.0)
@elementwise(cmath.log, samples=lambda: [sample(-1.7 + 1j), sample(1.7, 2.9 - 1j)], typed=lambda *_: 1j)
def log_to_base(dy: Any, y: Any, x: Any, base: Any = None) -> Any:
    if base is None:
        return dy / x, 0.0
    scale = np.log(base + 0 * y)
    return dy / (x * scale), -dy * y / (base * scale)


@elementwise(np.log1p, math.log1p, samples=points(POSITIVE, holomorphic=True))
def log1p(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy / (1.0 + x)


@elementwise(np.logaddexp, samples=points(ANY, ANY))
def logaddexp(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    return dy / (1.0 + np.exp(b - a)), dy / (1.0 + np.exp(a - b))


@elementwise(np.sin, math.sin, cmath.sin, samples=points(ANY, holomorphic=True))
def sin(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * np.cos(x)


@elementwise(np.cos, math.cos, cmath.cos, samples=points(ANY, holomorphic=True))
def cos(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return -dy * np.sin(x)


@elementwise(np.tan, math.tan, cmath.tan, samples=points(UNIT, holomorphic=True))
def tan(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * (1.0 + y * y)


@elementwise(np.tanh, math.tanh, cmath.tanh, samples=points(ANY, holomorphic=True))
def tanh(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    return dy * (1.0 - y * y)


@elementwise(np.arctan2, math.atan2, samples=points(ANY, ANY))
def arctan2(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    radius = np.hypot(a, b)
    return dy * (b / radius) / radius, -dy * (a / radius) / radius


@elementwise(np.hypot, samples=points(ANY, ANY))
def hypot(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    return dy * (a / y), dy * (b / y)


@elementwise(abs, np.absolute, np.fabs, math.fabs, samples=points(ANY, holomorphic=True))
def absolute(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    if np.iscomplexobj(x):
        return dy * np.conjugate(direction(x))
    return dy * np.sign(x)


@elementwise(np.maximum, samples=points(ANY, ANY), narrow=True)
def maximum(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    if np.ndim(y) == 0:
        return dy * (0.5 if a == b else 1.0 * (a > b)), dy * (0.5 if a == b else 1.0 * (b > a))
    return dy * share_of_larger(a, b), dy * share_of_larger(b, a)


@jvp(np.maximum)
def _maximum_jvp(dx: Any, y: Any, a: Any, b: Any) -> Any:
    return np.where(a == b, 0.5 * dx, np.where(a > b, dx, 0.0)), np.where(a == b, 0.5 * dx, np.where(b > a, dx, 0.0))


@elementwise(np.minimum, samples=points(ANY, ANY), narrow=True)
def minimum(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    if np.ndim(y) == 0:
        return dy * (0.5 if a == b else 1.0 * (a < b)), dy * (0.5 if a == b else 1.0 * (b < a))
    return dy * share_of_larger(b, a), dy * share_of_larger(a, b)


@jvp(np.minimum)
def _minimum_jvp(dx: Any, y: Any, a: Any, b: Any) -> Any:
    return np.where(a == b, 0.5 * dx, np.where(a < b, dx, 0.0)), np.where(a == b, 0.5 * dx, np.where(b < a, dx, 0.0))


@elementwise(np.where, samples=lambda: [sample(real(2, 1) > 0, real(3), real(2, 3)), sample(True, 0.4, 0.9)])
def where(dy: Any, y: Any, condition: Any, a: Any, b: Any) -> Any:
    if np.ndim(y) == 0:
        # The sum makes a scalar of an array without axes, which `+=` on another name for it would change.
        return None, np.where(condition, dy, 0.0) + 0.0, np.where(condition, 0.0, dy) + 0.0
    return None, np.where(condition, dy, 0.0), np.where(condition, 0.0, dy)


# Given an array of their own type, NumPy's scalar types return it.
@elementwise(*_SCALAR_TYPES, samples=lambda: [sample(0.7), sample(real(3))], views=True)
@elementwise(float, samples=lambda: [sample(0.7)])
def cast(dy: Any, y: Any, x: Any) -> Any:
    return dy


@elementwise(complex, samples=lambda: [sample(0.7, -1.2), sample(0.5j)])
def from_parts(dy: Any, y: Any, real: Any = 0.0, imag: Any = 0.0) -> Any:
    return dy, dy * 1j


@elementwise(np.real, samples=lambda: [sample(complex_(3)), sample(0.3 + 1j)], views=True)
def real_part(dy: Any, y: Any, val: Any) -> Any:
    return dy


@elementwise(np.imag, samples=lambda: [sample(complex_(3)), sample(0.3 + 1j), sample(real(2))], views=True)
def imaginary_part(dy: Any, y: Any, val: Any) -> Any:
    return dy * -1j


@elementwise(
    *(np.conjugate, np.ndarray.conj, np.ndarray.conjugate, complex.conjugate, float.conjugate),
    samples=lambda: [*points(ANY, holomorphic=True)(), sample(0.3 + 1j)],
    views=True,
)
def conjugate(dy: Any, y: Any, x: Any) -> Any:
    return np.conjugate(dy)
