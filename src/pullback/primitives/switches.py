"""Where each primitive is not smooth. A function with a rule that is not listed is smooth wherever it is finite."""

from __future__ import annotations

import bisect
import cmath
import enum
import math
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from pullback.primitives.registry import Function, built_in, find, non_differentiable
from pullback.util.structs import struct


class Break(enum.Enum):
    JUMP = enum.auto()
    # The value is continuous.
    KINK = enum.auto()
    # The value is unbounded. A later operation can make a jump of that, as in `x / abs(x)` or `arctan(1 / x)`.
    POLE = enum.auto()


JUMP, KINK, POLE = Break


@struct
class Switch:
    """`margins` takes the call's arguments, and gives numbers that pass through zero where the function breaks."""

    kind: Break
    margins: Function
    # It breaks where a margin passes through any whole number.
    repeats: bool = False
    # The positions of the arguments that the margins depend on, if not all.
    reads: Sequence[int] | None = None
    # It is a branch cut, which only complex numbers meet.
    is_complex: bool = False
    # Whether the function does not break for this second argument.
    spares: Callable[[Any], bool] | None = None


_switches: dict[Any, list[Switch]] = {}
# Those of SciPy, which may not have been imported, by name.
_by_name: dict[str, list[Switch]] = {}


def switches_of(function: object) -> list[Switch]:
    found = find(_switches, function)
    if found is None and (isinstance(function, np.ufunc) or (type(function) is FunctionType and built_in(function))):
        return _by_name.get(function.__name__, [])
    return found or []


def declare(kind: Break, margins: Function, *functions: Any, **facts: Any) -> None:
    for function in functions:
        table = _by_name if isinstance(function, str) else _switches
        table.setdefault(function, []).append(Switch(kind, margins, **facts))


def _joined(*parts: Any) -> Any:
    return np.concatenate(parts, None)


def _first(x: Any, *_: Any, **__: Any) -> Any:
    return x


def _second(x: Any, y: Any, *_: Any, **__: Any) -> Any:
    return y


def _difference(x: Any, y: Any, *_: Any, **__: Any) -> Any:
    return x - y if isinstance(x, float) and isinstance(y, float) else np.subtract(x, y)


def _ratio(x: Any, y: Any, *_: Any, **__: Any) -> Any:
    return np.divide(x, y)


def finiteness(x: Any, *_: Any, **__: Any) -> Any:
    return np.isfinite(x) - 0.5


def _imaginary(z: Any, *_: Any, **__: Any) -> Any:
    return np.imag(z)


def _rounded(x: Any, decimals: int | None = 0, *_: Any, ndigits: int | None = 0, **__: Any) -> Any:
    return np.multiply(x, 10.0 ** (decimals or ndigits or 0)) + 0.5


def _gaps(*values: Any, axis: Any = None, **_: Any) -> Any:
    """Between the elements of one array, which is what a choice among them depends on."""
    x = np.asarray(values[0], float)
    if x.size > 32:
        # Too many pairs. These only touch zero.
        return np.diff(np.sort(x, None))
    return np.subtract.outer(x.ravel(), x.ravel())[np.triu_indices(x.size, 1)]


def _among(a: Any, v: Any, *_: Any, **__: Any) -> Any:
    """The place of each of `v` in the sorted `a`, counted so that it is whole at each element."""
    a = np.asarray(a, float)
    if len(a) < 3 or not np.isfinite(a).all() or a[0] >= a[-1]:
        return np.arctan(np.subtract.outer(v, a)) / 2
    beyond = np.arctan((v - np.clip(v, a[0], a[-1])) / (a[-1] - a[0])) / 2
    return np.interp(v, a, np.arange(len(a))) + beyond


def _beyond_tolerance(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, *_: Any, **__: Any) -> Any:
    return np.abs(np.subtract(a, b)) - atol - rtol * np.abs(b)


def _beyond_closeness(a: float, b: float, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> float:
    return abs(a - b) - max(rel_tol * max(abs(a), abs(b)), abs_tol)


def _outside(x: Any, a_min: Any = None, a_max: Any = None, *_: Any, **named: Any) -> Any:
    bounds = (a_min, a_max, named.get("min"), named.get("max"))
    return _joined(0.0, *[np.subtract(x, bound) for bound in bounds if bound is not None])


def _edges_of_table(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """Its ends if they have values of their own, and the knots that are given twice."""
    xp = np.asarray(xp)
    ends = [xp[at] for at, value in ((0, left), (-1, right)) if value is not None and period is None]
    return np.subtract.outer(x, _joined(ends, xp[1:][xp[1:] == xp[:-1]]))


def _knots_of_table(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    return _among(xp, x) if period is None else _among(np.sort(np.mod(xp, period)), np.mod(x, period))


def _is_natural(exponent: Any) -> bool:
    return isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0


def _is_positive(exponent: Any) -> bool:
    return isinstance(exponent, int | float) and exponent > 0


def steps_at(x: Any, knots: Any = None) -> None:
    """For a rule that takes `x` as a constant: its result jumps at the sorted `knots`, or else at each whole number."""


non_differentiable(steps_at)
declare(JUMP, lambda x, knots=None: x if knots is None else _among(knots, x), steps_at, repeats=True)

_POWERS = (operator.pow, pow, math.pow, np.power, np.float_power)
_REMAINDERS = (operator.mod, divmod, math.fmod, np.mod, np.fmod, np.divmod, operator.floordiv, np.floor_divide)
_EXTREMES = (np.max, np.min, np.amax, np.amin, np.nanmax, np.nanmin, np.ndarray.max, np.ndarray.min)
_ORDERS = (np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, sorted, list.sort)

declare(JUMP, _difference, operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
declare(JUMP, _difference, np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
declare(JUMP, _first, np.sign, np.signbit, np.heaviside, np.where, operator.truth, operator.not_, bool, reads=(0,))
declare(JUMP, _first, np.arctan2, math.atan2, "gammasgn")
declare(JUMP, _second, np.copysign, math.copysign, reads=(1,))
declare(JUMP, _first, np.floor, np.ceil, np.trunc, np.fix, np.modf, np.int64, np.int32, repeats=True)
declare(JUMP, _first, math.floor, math.ceil, math.trunc, math.modf, int, repeats=True)
declare(JUMP, _rounded, round, np.round, np.around, np.rint, np.ndarray.round, "round", repeats=True)
declare(JUMP, _ratio, *_REMAINDERS, repeats=True)
declare(JUMP, lambda x, y: x / y + 0.5, math.remainder, repeats=True)
declare(JUMP, lambda x: np.log2(np.abs(x)), np.frexp, math.frexp, repeats=True)
declare(JUMP, _among, np.searchsorted, np.ndarray.searchsorted, bisect.bisect_left, bisect.bisect_right, repeats=True)
declare(JUMP, lambda x, bins, *_, **__: _among(bins, x), np.digitize, repeats=True)
declare(JUMP, finiteness, np.isnan, np.isinf, np.isfinite, math.isnan, math.isinf, math.isfinite, reads=(0,))
declare(JUMP, lambda x, y, **_: finiteness(_joined(x, y)), np.fmax, np.fmin)
declare(
    JUMP,
    finiteness,
    *(function for name, function in vars(np).items() if name.startswith("nan") and callable(function)),
    reads=(0,),
)
declare(JUMP, _gaps, *_ORDERS, np.ndarray.argmax, np.ndarray.argmin, np.ndarray.argsort, np.ndarray.argpartition)
declare(JUMP, _beyond_tolerance, np.isclose, np.allclose)
declare(JUMP, _beyond_closeness, math.isclose)
declare(JUMP, _edges_of_table, np.interp, reads=(0, 1))
declare(JUMP, lambda z, *_, **__: _joined(np.real(z), np.imag(z)), np.angle, cmath.phase, cmath.polar)
declare(JUMP, lambda a, **_: np.linalg.det(a), np.linalg.slogdet)
declare(JUMP, lambda p, *_, period=2 * np.pi, **__: np.diff(p) / period + 0.5, np.unwrap, repeats=True)
# The signs and the order of these are LAPACK's choice.
declare(JUMP, lambda a, *_, **__: np.linalg.eigh(a)[1], np.linalg.eigh, "eigh")
declare(JUMP, lambda a, *_, **__: np.linalg.eig(a)[1], np.linalg.eig, np.linalg.eigvals, "eig", "eigvals")
declare(JUMP, lambda a, *_, **__: np.linalg.svd(a, False)[0], np.linalg.svd, "svd")
declare(JUMP, lambda a, *_, **__: np.linalg.qr(a)[0], np.linalg.qr, "qr")
declare(JUMP, np.roots, np.roots)

_CUT_ALONG_REALS = (np.sqrt, np.log, np.log2, np.log10, np.log1p, np.arcsin, np.arccos, np.arccosh, np.arctanh)
_CUT_IN_CMATH = (cmath.sqrt, cmath.log, cmath.log10, cmath.asin, cmath.acos, cmath.acosh, cmath.atanh)
declare(JUMP, _imaginary, *_CUT_ALONG_REALS, *_CUT_IN_CMATH, is_complex=True)
declare(JUMP, _imaginary, "loggamma", "exp1", "expi", "sici", is_complex=True)
declare(JUMP, lambda v, z: np.imag(z), "jv", "yv", "iv", "kv", "hankel1", "hankel2", is_complex=True)
declare(JUMP, _imaginary, *_POWERS, is_complex=True, spares=lambda power: _is_natural(power) or power in (-1, -2))
declare(JUMP, np.real, np.arctan, np.arcsinh, cmath.atan, cmath.asinh, is_complex=True)

declare(KINK, _first, abs, np.abs, np.fabs, math.fabs, np.linalg.norm, np.linalg.vector_norm, reads=(0,))
declare(KINK, _first, np.sqrt, math.sqrt, np.cbrt, math.cbrt, np.copysign, math.copysign, reads=(0,))
declare(KINK, _first, *_POWERS, reads=(0,), spares=lambda power: _is_natural(power) or power in (-1, -2))
declare(KINK, _joined, np.hypot)
declare(KINK, lambda x: 1 - np.square(x), np.arcsin, np.arccos, math.asin, math.acos)
declare(KINK, _difference, np.maximum, np.minimum, np.fmax, np.fmin)
declare(KINK, _outside, np.clip, np.ndarray.clip)
declare(KINK, _gaps, *_EXTREMES, np.sort, np.partition, np.median, np.quantile, np.percentile)
declare(KINK, _knots_of_table, np.interp, reads=(0, 1), repeats=True)
declare(KINK, lambda delta, r: np.abs(r) - delta, "huber")

declare(POLE, _second, operator.truediv, np.divide, reads=(1,))
declare(POLE, _first, np.reciprocal, "gamma", "psi")
declare(POLE, _first, *_POWERS, reads=(0,), spares=lambda power: _is_natural(power) or _is_positive(power))
declare(POLE, np.cos, np.tan, math.tan)

# These pass a pole on, where any other function may flatten it.
RATIONAL = frozenset(
    (
        *(operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.pos, *_POWERS),
        *(np.add, np.subtract, np.multiply, np.divide, np.negative, np.reciprocal, np.square, np.sqrt, math.sqrt),
        *(float, np.float64, np.log, math.log),
    )
)
# These read no element.
STEADY = frozenset(
    (len, np.size, np.shape, np.ndim, np.isscalar, np.iscomplexobj, np.zeros_like, np.ones_like, np.empty_like)
)
