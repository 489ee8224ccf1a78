"""Complex arithmetic in terms of real and imaginary parts, each of them a number or a whole array."""

from __future__ import annotations

import cmath
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom, Const, number_of
from pullback.loops.scalar_ops import is_whole_power
from pullback.loops.scalarise.arrays import Array, Arrays
from pullback.loops.scalarise.expansions import DType, elementwise, expands

# Between these, a sum of two squares has lost nothing to underflow or overflow.
_TINY, _HUGE = 1e-280, 1e280


@dataclass(frozen=True)
class Real:
    """Arithmetic on it is emitted through `emit`. Terms that are known to be zero are left out."""

    atom: Atom
    emit: Callable[..., Atom]

    @property
    def is_zero(self) -> bool:
        return isinstance(self.atom, Const) and self.atom.value == 0

    def of(self, value: float) -> Real:
        return Real(Const(value), self.emit)

    def call(self, function: Any, *others: Real) -> Real:
        return Real(self.emit(function, self.atom, *(other.atom for other in others)), self.emit)

    def __neg__(self) -> Real:
        return self if self.is_zero else self.call(operator.neg)

    def __add__(self, other: Real) -> Real:
        return other if self.is_zero else self if other.is_zero else self.call(operator.add, other)

    def __sub__(self, other: Real) -> Real:
        return -other if self.is_zero else self if other.is_zero else self.call(operator.sub, other)

    def __mul__(self, other: Real) -> Real:
        return self.of(0.0) if self.is_zero or other.is_zero else self.call(operator.mul, other)

    def __truediv__(self, other: Real) -> Real:
        return self.call(operator.truediv, other)


class Complex(NamedTuple):
    re: Real
    im: Real


def within(x: Any, witness: Any, low: float, high: float) -> Any:
    """Stands in the IR for `x`, where `low < witness < high`. Elsewhere the kernel bails out."""


@expands(within)
def _within(code: Arrays, result: DType, x: Any, witness: Any, low: Atom, high: Atom) -> Array:
    def formula(x: Atom, witness: Atom) -> Atom:
        holds = code.test(operator.and_, code.test(operator.lt, low, witness), code.test(operator.lt, witness, high))
        code.bail_out_if(code.test(operator.not_, holds))
        return x

    return elementwise(code, result, formula, [x, witness], 2)


def _checked(x: Real, witness: Real, low: float, high: float) -> Real:
    return x.call(within, witness, x.of(low), x.of(high))


def _conjugate(z: Complex) -> Complex:
    return Complex(z.re, -z.im)


def _times(a: Complex, b: Complex) -> Complex:
    return Complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _over(a: Complex, b: Complex) -> Complex:
    square = b.re * b.re + b.im * b.im
    if b.im.is_zero:
        divisor = _checked(b.re, square, _TINY, _HUGE)
        return Complex(*(part / divisor for part in a))
    scale = b.re.of(1.0) / _checked(square, square, _TINY, _HUGE)
    return _times(a, Complex(b.re * scale, -(b.im * scale)))


def _power(z: Complex, exponent: Complex) -> Complex:
    count = getattr(exponent.re.atom, "value", None)
    if not exponent.im.is_zero or not is_whole_power(count) or not count:
        if exponent.im.is_zero and (
            not number_of(exponent.re.atom).only_dtypes("f") or (count is not None and count % 1 == 0)
        ):
            # Such a power is made by multiplying, which leaves exact zeros.
            raise NotStatic("it raises a complex number to a whole power that is not small and constant")
        return _exp(_times(exponent, _log(z)))
    found = functools.reduce(_times, [z] * int(abs(count)))
    # Python raises where a power overflows.
    found = Complex(*(_checked(part, part, -np.inf, np.inf) for part in found))
    return found if count > 0 else _over(Complex(z.re.of(1.0), z.re.of(0.0)), found)


def _modulus(z: Complex) -> Real:
    return z.re.call(np.hypot, z.im)


def _angle(z: Complex) -> Real:
    """On the negative axis the sign of a zero decides, which leaving out zero terms does not keep."""
    return _checked(z.im, _modulus(z) + z.re, _TINY, _HUGE).call(np.arctan2, z.re)


def _log(z: Complex) -> Complex:
    return Complex(_modulus(z).call(np.log), _angle(z))


def _polar(radius: Real, angle: Real) -> Complex:
    return Complex(radius * angle.call(np.cos), radius * angle.call(np.sin))


def _growing(x: Real, function: Any) -> Real:
    """`cmath` raises where this overflows."""
    return _checked(x, x, -np.inf if function is np.exp else -700.0, 700.0).call(function)


def _exp(z: Complex) -> Complex:
    return _polar(z.re.of(1.0) if z.re.is_zero else _growing(z.re, np.exp), z.im)


def _sin(z: Complex) -> Complex:
    return Complex(z.re.call(np.sin) * _growing(z.im, np.cosh), z.re.call(np.cos) * _growing(z.im, np.sinh))


def _cos(z: Complex) -> Complex:
    return Complex(z.re.call(np.cos) * _growing(z.im, np.cosh), -(z.re.call(np.sin) * _growing(z.im, np.sinh)))


def _sinh(z: Complex) -> Complex:
    return Complex(_growing(z.re, np.sinh) * z.im.call(np.cos), _growing(z.re, np.cosh) * z.im.call(np.sin))


def _cosh(z: Complex) -> Complex:
    return Complex(_growing(z.re, np.cosh) * z.im.call(np.cos), _growing(z.re, np.sinh) * z.im.call(np.sin))


def _tanh(z: Complex) -> Complex:
    """In this form neither part cancels."""
    sinh, cos = _checked(z.re, z.re, -150.0, 150.0).call(np.sinh), z.im.call(np.cos)
    scale = sinh * sinh + cos * cos
    return Complex(sinh * z.re.call(np.cosh) / scale, z.im.call(np.sin) * cos / scale)


def _sqrt(z: Complex) -> Complex:
    return _polar(_modulus(z).call(np.sqrt), _angle(z) * z.re.of(0.5))


_TABLE: dict[tuple[Any, ...], Callable[..., Complex | Real]] = {
    (operator.add, np.add): lambda a, b: Complex(a.re + b.re, a.im + b.im),
    (operator.sub, np.subtract): lambda a, b: Complex(a.re - b.re, a.im - b.im),
    (operator.mul, np.multiply): _times,
    (operator.truediv, np.divide): _over,
    (operator.pow, np.power): _power,
    (operator.neg, np.negative): lambda z: Complex(-z.re, -z.im),
    (operator.pos,): lambda z: z,
    (np.square,): lambda z: _times(z, z),
    (complex,): lambda a, b: Complex(a.re - b.im, a.im + b.re),
    (np.conjugate, np.ndarray.conj, np.ndarray.conjugate, complex.conjugate): _conjugate,
    (np.real,): lambda z: z.re,
    (np.imag,): lambda z: z.im,
    (abs, np.absolute): _modulus,
    (np.angle, cmath.phase): _angle,
    (np.exp, cmath.exp): _exp,
    (np.log, cmath.log): _log,
    (np.sqrt, cmath.sqrt): _sqrt,
    (np.sin, cmath.sin): _sin,
    (np.cos, cmath.cos): _cos,
    (np.sinh, cmath.sinh): _sinh,
    (np.cosh, cmath.cosh): _cosh,
    (np.tanh, cmath.tanh): _tanh,
}
FORMULAS = {function: formula for functions, formula in _TABLE.items() for function in functions}
