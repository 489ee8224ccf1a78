"""Sums and products of arrays, in terms of elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const
from pullback.ir.types import BOOL, INT
from pullback.loops.cost import LIGHT
from pullback.loops.scalarise.arrays import Array, Arrays, Index, Shape, fixed
from pullback.loops.scalarise.expansions import (
    DType,
    as_array,
    elementwise,
    expands,
    literal,
    one_axis,
)
from pullback.loops.scalarise.indexing import Slice, subscripted
from pullback.loops.scalarise.numpy_loops import summed_by_numpy
from pullback.loops.scalarise.reshaping import reshaped
from pullback.loops.scalarise.scalars import DOUBLE, FLOAT, ZERO

# NumPy adds fewer terms than this from left to right.
_SHORTEST_PAIRWISE = 8
_SPACE = Const(3)
Reducer = Callable[[Shape, Callable[[Index], Atom]], Atom]


def tabulated(code: Arrays, shape: Shape, dtype: DType, formula: Callable[[Index], Atom]) -> Array:
    """Elements that take loops of their own are computed at once, and once."""
    return code.evaluated(Array(shape, dtype, lambda index: code.cast(formula(index), dtype)))


def axes_of(a: Array, axis: Any) -> list[int]:
    axis = literal(axis)
    return list(range(a.ndim)) if axis is None else sorted(each % a.ndim for each in np.atleast_1d(axis).tolist())


def reduced(code: Arrays, result: DType, a: Array, axes: list[int], keepdims: Any, reducer: Reducer) -> Array:
    kept = [axis for axis in range(a.ndim) if axis not in axes]

    def formula(outer: Index) -> Atom:
        def element(inner: Index) -> Atom:
            found = dict(zip([*kept, *axes], (*outer, *inner), strict=True))
            return code.element(a, tuple(found[axis] for axis in range(a.ndim)))

        return reducer(tuple(a.shape[axis] for axis in axes), element)

    found = tabulated(code, tuple(a.shape[axis] for axis in kept), result, formula)
    if found.place is not None and result == DOUBLE:
        found.recipe = formula, {buffer: code.versions.get(buffer, 0) for buffer in a.reads}
    return with_kept_axes(code, found, a, axes, keepdims)


def with_kept_axes(code: Arrays, found: Array, a: Array, axes: list[int], keepdims: Any) -> Array:
    index = [None if axis in axes else Slice(None, None, None) for axis in range(a.ndim)]
    return subscripted(code, found, index) if literal(keepdims) else found


def combined(code: Arrays, function: Any, start: Any, shape: Shape, element: Callable[[Index], Atom]) -> Atom:
    first, type = Const(start), {float: FLOAT, int: INT, bool: BOOL}[start.__class__]

    def step(index: Index, totals: list[Atom]) -> list[Atom]:
        value = element(index)
        is_first = totals[0] is first and ir.number_of(value).has_dtype("f")
        return [value if is_first else code.call(function, totals[0], value, type=type)]

    return code.fold(shape, [first], step, function is not operator.mul)[0]


def summed(code: Arrays, shape: Shape, element: Callable[[Index], Atom], result: DType) -> Atom:
    return combined(code, operator.add, 0.0 if result.kind == "f" else 0, shape, element)


def _as_numpy_sums(code: Arrays, shape: Shape, element: Callable[[Index], Atom]) -> Atom:
    lengths = fixed(shape)
    if lengths is not None and math.prod(lengths) < _SHORTEST_PAIRWISE and code.is_tiny(shape):
        return summed(code, shape, element, DOUBLE)
    terms = code.stored(Array(shape, DOUBLE, element))
    return summed_by_numpy(code, terms, summed(code, shape, lambda index: code.element(terms, index), DOUBLE))


@expands("sum", is_order_dependent=True)
def total(
    code: Arrays,
    result: DType,
    a: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    where: Any = None,
) -> Array:
    a = as_array(code, a)
    if dtype is not None and result != a.dtype:
        raise NotStatic("it sums in another type")
    if where is not None and not ir.is_literal(where, True):
        code.require_fit(a, as_array(code, where))
        zero = code.cast(ZERO, a.dtype)
        a = elementwise(code, a.dtype, lambda x, test: code.choose(test, x, zero, a.dtype), [a, where], 1)
    axes = axes_of(a, axis)
    kept = [axis for axis in range(a.ndim) if axis not in axes]
    if code.rounding is ir.Rounding.EXACT and result == DOUBLE and kept == list(range(len(kept))):
        return reduced(code, result, a, axes, keepdims, lambda shape, element: _as_numpy_sums(code, shape, element))
    if not kept or kept[-1] < a.ndim - 1 or result != DOUBLE or code.is_tiny(tuple(a.shape[axis] for axis in kept)):
        return reduced(code, result, a, axes, keepdims, lambda shape, element: summed(code, shape, element, result))
    # Adding whole rows reads the memory in order.
    shape = tuple(a.shape[axis] for axis in kept)
    sums = code.stored(code.uniform(ZERO, shape, result))
    code.each(a.shape, lambda at: code.store(sums, tuple(at[axis] for axis in kept), code.element(a, at), 1))
    return with_kept_axes(code, sums, a, axes, keepdims)


def mapped(code: Arrays, result: DType, function: Any, *operands: Any, cost: int = 1) -> Array:
    return elementwise(code, result, lambda *xs: code.cast(code.call(function, *xs), result), operands, cost)


@expands("mean", is_order_dependent=True)
def mean(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
    a = as_array(code, a)
    count = code.size(tuple(a.shape[each] for each in axes_of(a, axis)))
    code.require(code.form(count).shifted(-1))
    return mapped(
        code, result, operator.truediv, total(code, result, a, axis, keepdims=keepdims), count, cost=LIGHT + 1
    )


def _folding(function: Any, start: Any) -> Callable[..., Array]:
    def expansion(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
        if result.kind in "iu" and result != np.int64:
            raise NotStatic("it multiplies unsigned integers")
        first = int(start) if result.kind == "i" else start

        def reducer(shape: Shape, element: Callable[[Index], Atom]) -> Atom:
            return combined(code, function, first, shape, lambda index: code.cast(element(index), result))

        return reduced(code, result, a := as_array(code, a), axes_of(a, axis), keepdims, reducer)

    return expansion


expands("prod", is_order_dependent=True)(_folding(operator.mul, 1.0))
expands("any")(_folding(operator.or_, False))
expands("all")(_folding(operator.and_, True))


def _scan(function: Any, start: int) -> Callable[..., Array]:
    def expansion(code: Arrays, result: DType, a: Array, /, axis: Any = None) -> Array:
        if result not in (DOUBLE, np.int64) or not a.ndim:
            raise NotStatic("it accumulates other than an array of doubles or integers")
        a = reshaped(code, a, (Const(-1),)) if a.ndim > 1 and literal(axis) is None else a
        along, found = one_axis(literal(axis) or 0, a.ndim), code.allocate(a.shape, result)

        def accumulate(others: Index) -> None:
            def step(at: Index, totals: list[Atom]) -> list[Atom]:
                index = (*others[:along], *at, *others[along:])
                running = code.call(
                    function, totals[0], code.element(a, index), type=FLOAT if result == DOUBLE else INT
                )
                code.store(found, index, running, is_first=True)
                return [running]

            code.fold((a.shape[along],), [code.cast(Const(start), result)], step, is_map=False)

        code.each((*a.shape[:along], *a.shape[along + 1 :]), accumulate)
        return found

    return expansion


expands("cumsum", is_order_dependent=True)(_scan(operator.add, 0))
expands("cumprod", is_order_dependent=True)(_scan(operator.mul, 1))


@expands(np.linalg.cross, is_order_dependent=True)
def _cross(code: Arrays, result: DType, a: Array, b: Array, /) -> Array:
    if result.kind != "f":
        raise NotStatic("it crosses vectors of integers")
    for each in (a, b):
        code.require_equal(each.shape[-1], _SPACE)
    shape = (*code.broadcast_shape([a.shape[:-1], b.shape[:-1]]), _SPACE)
    u, v = (code.broadcast(code.materialise(each) if each.weight > LIGHT else each, shape) for each in (a, b))

    def component(stack: Index, at: int) -> Atom:
        def term(i: int, j: int) -> Atom:
            factors = code.element(u, (*stack, Const(i % 3))), code.element(v, (*stack, Const(j % 3)))
            return code.cast(code.call(operator.mul, *factors), result)

        return code.cast(code.call(operator.sub, term(at + 1, at + 2), term(at + 2, at + 1)), result)

    def formula(index: Index) -> Atom:
        stack, at = index[:-1], index[-1]
        if isinstance(at, Const):
            return component(stack, at.value)
        x, y, z = (component(stack, each) for each in range(3))
        return code.choose(
            code.test(operator.eq, at, 0), x, code.choose(code.test(operator.eq, at, 1), y, z, result), result
        )

    return code.derived(shape, result, formula, u, v, cost=3)
