"""The helpers that composite primitives call, in terms of elements. Where one would raise, a kernel bails out."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom, Const
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.expansions import EXPANSIONS, DType, as_array, elementwise, expands, literal, one_axis
from pullback.loops.scalarise.reductions import axes_of
from pullback.loops.scalarise.scalars import DOUBLE, ONE, ZERO
from pullback.primitives.numpy import calculus, conversions, linalg, piecewise, ufuncs, writes

_LARGEST = float(np.finfo(float).max)


@expands(calculus.check_gradient)
def _check_gradient(code: Arrays, result: DType, f: Array, varargs: Any, count: Any, axis: Any, order: Any) -> Atom:
    code.bail_out_if(Const(literal(count) != len(axes := axes_of(f, axis)) or literal(order) > 2))
    for each in axes:
        code.require(code.form(f.shape[each]).shifted(-literal(order) - 1))
    return Const(True)


@expands(writes.require_castable)
def _castable(code: Arrays, result: DType, dst: Array, src: Array, casting: Any, where: Any) -> Atom:
    if dst.dtype != DOUBLE or src.dtype != DOUBLE or literal(where) is not True or literal(casting) != "same_kind":
        raise NotStatic("kernels copy only doubles, and without a mask")
    return Const(True)


@expands(conversions.python_number)
def _item(code: Arrays, result: DType, a: Array) -> Atom:
    for length in a.shape:
        code.require_equal(length, ONE)
    return code.element(a, (ZERO,) * a.ndim)


@expands(linalg.constant_power)
def _identity(code: Arrays, result: DType, a: Array, n: Any) -> Any:
    if a.ndim != 2:
        raise NotStatic("it takes powers of a stack of matrices")
    return EXPANSIONS[np.eye](code, result, code.require_equal(*a.shape))


@expands(piecewise.finite_values)
def _made_finite(code: Arrays, result: DType, x: Any, nan: Any, posinf: Any, neginf: Any) -> Array:
    if as_array(code, x).dtype != DOUBLE:
        raise NotStatic("it is compiled only for doubles")
    stand_ins = literal((nan, _LARGEST if posinf is None else posinf, -_LARGEST if neginf is None else neginf))

    def formula(x: Atom) -> Atom:
        tests = code.test(operator.ne, x, x), code.test(operator.eq, x, np.inf), code.test(operator.eq, x, -np.inf)
        for test, stand_in in zip(tests, stand_ins, strict=True):
            x = code.choose(test, Const(float(stand_in)), x)
        return x

    return elementwise(code, result, formula, [x], 3)


@expands(ufuncs.accumulated_extreme)
def _running(code: Arrays, result: DType, a: Array, ufunc: Any, axis: Any) -> Array:
    """Those that tie for the extreme so far share its gradient, so their mean is carried beside it."""
    beats = {np.maximum: operator.gt, np.minimum: operator.lt}.get(literal(ufunc))
    if result != DOUBLE or beats is None:
        raise NotStatic("kernels accumulate only the maxima and minima of doubles")
    along, found = one_axis(axis, a.ndim), code.allocate(a.shape, result)

    def accumulate(others: Index) -> None:
        def step(at: Index, before: list[Atom]) -> list[Atom]:
            x = code.element(a, index := (*others[:along], *at, *others[along:]))
            code.bail_out_if(code.test(operator.ne, x, x))
            wins, ties = code.test(beats, x, before[0]), code.test(operator.eq, x, before[0])
            best = code.choose(wins, code.detached(x), before[0])
            total, count = (
                code.choose(wins, new, code.choose(ties, code.call(operator.add, old, new), old))
                for old, new in zip(before[1:], (x, Const(1.0)), strict=True)
            )
            shared = code.with_gradient(best, lambda _, dy: [(total, code.call(operator.truediv, dy, count))])
            code.store(found, index, shared, is_first=True)
            return [best, total, count]

        first = Const(-np.inf if beats is operator.gt else np.inf)
        code.fold((a.shape[along],), [first, Const(0.0), Const(0.0)], step, is_map=False)

    code.each((*a.shape[:along], *a.shape[along + 1 :]), accumulate)
    return found
