"""Elementwise functions with kinks or jumps: clipping, choosing, rounding, signs and parts of numbers."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from pullback.primitives.numpy.elementwise import ANY
from pullback.primitives.plain import plain_array, run_plain
from pullback.primitives.registry import Sample, composite, elementwise, non_differentiable, rule, sample, usual
from pullback.primitives.samples import complex_, points, positive, real
from pullback.primitives.staging import assume
from pullback.primitives.switches import JUMP, declare, finiteness
from pullback.support.selection import share_of_larger

_EPS = math.ulp(1.0)

non_differentiable(np.round, np.around, np.ndarray.round, np.fix, np.spacing, math.ulp, typed=True)
non_differentiable(cmath.isnan, cmath.isinf, cmath.isfinite, cmath.isclose, typed=True)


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
    dtype: Any = None,
) -> Any:
    high = a_max if max is None else max
    if dtype is not None:
        # The result equals an operand only as that was converted.
        a, high = np.asarray(a, dtype), None if high is None else np.asarray(high, dtype)
    dlow = dy * (y > a) if high is None else dy * ((y > a) & (y < high))
    dhigh = dy * ((y != a) & (y == high))
    return dy * (y == a), dlow, dhigh, None, dlow, dhigh


@elementwise(np.ndarray.clip, samples=_bounded)
def clip_method(
    dy: Any, y: Any, a: Any, min: Any = None, max: Any = None, out: None = None, *, dtype: Any = None
) -> Any:
    if dtype is not None:
        a, max = np.asarray(a, dtype), None if max is None else np.asarray(max, dtype)
    dmin = dy * (y > a) if max is None else dy * ((y > a) & (y < max))
    return dy * (y == a), dmin, dy * ((y != a) & (y == max))


def _with_nans() -> list[Sample]:
    return [*points(ANY, ANY)(), sample(np.array([0.3, np.nan, 1.0]), np.array([0.9, 0.4, np.nan]))]


@elementwise(np.fmax, np.fmin, samples=_with_nans)
def extreme_of_numbers(dy: Any, y: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    if dtype is not None:
        a, b = np.asarray(a, dtype), np.asarray(b, dtype)
    return dy * share_of_larger(np.equal(a, y), np.equal(b, y)), dy * share_of_larger(np.equal(b, y), np.equal(a, y))


@elementwise(np.sign, samples=lambda: [sample(real(3)), sample(complex_(3)), sample(0.6 - 1j), sample(0.4)])
def sign(dy: Any, y: Any, x: Any, dtype: Any = None) -> Any:
    if np.iscomplexobj(x):
        return 1j * np.imag(dy * y) / (x + (x == 0))
    return 0.0 * dy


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


def finite_values(x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    return np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)


declare(JUMP, finiteness, finite_values, reads=(0,))


def _not_finite() -> Any:
    return np.array([0.5, np.nan, -2.0, np.inf, -np.inf])


@elementwise(finite_values, samples=lambda: [sample(_not_finite(), 1.0, 5.0, -3.0), sample(0.7, 1.0, None, None)])
def made_finite(dy: Any, y: Any, x: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    return dy * np.isfinite(x), dy * np.isnan(x), dy * (x == np.inf), dy * (x == -np.inf)


def _replacements() -> list[Sample]:
    gap = np.array([complex(np.nan, 0.5), 0.3 - 1j])
    return [
        sample(_not_finite(), posinf=5.0, neginf=-3.0),
        sample(gap, nan=0.4),
        sample(real(3), False),
        sample(0.7),
    ]


@composite(np.nan_to_num, samples=_replacements)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if np.iscomplexobj(x):
        result = finite_values(np.real(x), nan, posinf, neginf) + 1j * finite_values(np.imag(x), nan, posinf, neginf)
    else:
        result = finite_values(x, nan, posinf, neginf)
    if copy or not isinstance(x, np.ndarray):
        return result
    x[...] = result
    return x if x.ndim else result


def _choices() -> list[Sample]:
    x = real(2, 4)
    return [sample([x < -1, x < 0.5], [real(4), 0.3], 0.7), sample([x > 0], [x]), sample([True], [0.5])]


def _common_type(values: list[Any]) -> Any:
    return np.result_type(*(each if type(each) in (int, float, complex) else np.asarray(each) for each in values))


@composite(np.select, samples=_choices)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    chosen = run_plain(np.select, condlist, list(range(len(choicelist))), -1)
    dtype = run_plain(_common_type, [*choicelist, default])
    result = np.asarray(default, dtype)
    for at, choice in enumerate(choicelist):
        result = np.where(chosen == at, np.asarray(choice, dtype), result)
    return result


@usual(np.select)
def _usual_select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = tuple([np.asarray(each) for each in condlist]), tuple(choicelist)
    assume(len(conditions) == len(choices) > 0 and all([each.dtype.kind == "b" for each in conditions]))
    # Among these, promoting in pairs gives the type that promoting all at once does.
    dtypes = [np.asarray(each).dtype for each in (*choices, default)]
    assume(all([each.kind in ("i", "f") and each.itemsize == 8 for each in dtypes]))
    result = default
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


def _pieces() -> list[Sample]:
    x = real(2, 4)
    return [
        *(sample(x, [x < 0.5, x < -1], [np.sin, 0.3, np.exp]), sample(x, [x > 0], [np.multiply], 0.7)),
        *(sample(x[0], x[0] > 0, [np.sin, 0.3]), sample(0.7, [False, True], [np.sin, np.exp])),
    ]


@composite(np.piecewise, samples=_pieces)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = plain_array(x)
    single = np.isscalar(condlist) or (x.ndim > 0 and not isinstance(condlist[0], list | np.ndarray))
    conditions = list(np.asarray([condlist] if single else condlist, bool))
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(conditions, axis=0))
    elif len(funclist) != len(conditions):
        count = len(conditions)
        raise ValueError(f"with {count} condition(s), either {count} or {count + 1} functions are expected")
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[condition] = piece
        elif np.any(condition):
            result[condition] = piece(x[condition], *args, **kw)
    return result


@usual(np.piecewise)
def _usual_piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    points, conditions = np.asarray(x), tuple([np.asarray(each) != 0 for each in condlist])
    assume(all([each.shape == points.shape for each in conditions]))
    if len(funclist) == len(conditions) + 1:
        conditions = (*conditions, sum(conditions) == 0)
    assume(len(funclist) == len(conditions))
    flat = points.flatten()
    result = np.zeros_like(flat)
    for condition, piece in zip(conditions, funclist, strict=True):
        chosen = np.ravel(condition)
        if not callable(piece):
            result[chosen] = piece
        elif np.any(chosen):
            result[chosen] = piece(flat[chosen], *args, **kw)
    if points.ndim < 2:
        return result.reshape(points.shape)
    # The result lies in memory as the points do.
    found = np.zeros_like(points)
    found[...] = result.reshape(points.shape)
    return found


def _wrapped() -> list[Sample]:
    return [sample(4 * real(7)), sample(real(5, 2), 0.9, 0, period=1.5)]


@rule(np.unwrap, samples=_wrapped, typed=True)
def unwrap(dy: Any, y: Any, p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    return dy, None, None, np.sum(dy * np.rint((y - p) / period))


@composite(np.real_if_close, samples=lambda: [sample(real(3)), sample(complex_(3)), sample(real(3) + 0j, 1e14)])
def real_if_close(a: Any, tol: Any = 100) -> Any:
    return np.asarray(a) if np.iscomplexobj(run_plain(np.real_if_close, a, tol)) else np.real(np.asarray(a))


@usual(np.real_if_close)
def _usual_real_if_close(a: Any, tol: Any = 100) -> Any:
    x = np.asarray(a)
    assume(np.real(x).dtype.itemsize == 8 and tol > 1)
    return np.real(x) if np.all(np.abs(np.imag(x)) < tol * _EPS) else x
