"""Sums, extremes and products of arrays, in terms of elements."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import nodes as ir
from pullback.ir.nodes import Atom, Const
from pullback.ir.types import BOOL, INT
from pullback.kernels.scalarising.arrays import LIGHT, Array, Arrays, Index, Shape, fixed
from pullback.kernels.scalarising.expansions import (
    DType,
    as_array,
    diagonal,
    elementwise,
    expands,
    literal,
)
from pullback.kernels.scalarising.indexing import Slice, subscripted
from pullback.kernels.scalarising.scalars import DOUBLE, FLOAT, ZERO
from pullback.kernels.vocabulary import INTEGER_LIMIT

# Finite, since LLVM folds a minimum with infinity into a form that it cannot vectorise.
_NO_ROW = float(INTEGER_LIMIT)

Reducer = Callable[[Shape, Callable[[Index], Atom]], Atom]


def tabulated(code: Arrays, shape: Shape, dtype: DType, formula: Callable[[Index], Atom]) -> Array:
    """Elements that take loops of their own are computed at once, and once."""
    return code.evaluated(Array(shape, dtype, lambda index: code.cast(formula(index), dtype)))


def _axes(a: Array, axis: Any) -> list[int]:
    axis = literal(axis)
    return list(range(a.ndim)) if axis is None else sorted(each % a.ndim for each in np.atleast_1d(axis).tolist())


def _reduced(code: Arrays, result: DType, a: Array, axes: list[int], keepdims: Any, reducer: Reducer) -> Array:
    kept = [axis for axis in range(a.ndim) if axis not in axes]

    def formula(outer: Index) -> Atom:
        def element(inner: Index) -> Atom:
            found = dict(zip([*kept, *axes], (*outer, *inner), strict=True))
            return code.element(a, tuple(found[axis] for axis in range(a.ndim)))

        return reducer(tuple(a.shape[axis] for axis in axes), element)

    return _kept(code, tabulated(code, tuple(a.shape[axis] for axis in kept), result, formula), a, axes, keepdims)


def _kept(code: Arrays, found: Array, a: Array, axes: list[int], keepdims: Any) -> Array:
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


@expands("sum")
def total(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
    a = as_array(code, a)
    axes = _axes(a, axis)
    kept = [axis for axis in range(a.ndim) if axis not in axes]
    if not kept or kept[-1] < a.ndim - 1 or result != DOUBLE or code.is_tiny(tuple(a.shape[axis] for axis in kept)):
        return _reduced(code, result, a, axes, keepdims, lambda shape, element: summed(code, shape, element, result))
    # Adding whole rows reads the memory in order.
    shape = tuple(a.shape[axis] for axis in kept)
    sums = code.stored(code.uniform(ZERO, shape, result))
    code.each(a.shape, lambda at: code.store(sums, tuple(at[axis] for axis in kept), code.element(a, at), 1))
    return _kept(code, sums, a, axes, keepdims)


def mapped(code: Arrays, result: DType, function: Any, *operands: Any, cost: int = 1) -> Array:
    return elementwise(code, result, lambda *xs: code.cast(code.call(function, *xs), result), operands, cost)


@expands("mean")
def mean(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
    a = as_array(code, a)
    count = code.size(tuple(a.shape[each] for each in _axes(a, axis)))
    code.require(code.form(count).shifted(-1))
    return mapped(
        code, result, operator.truediv, total(code, result, a, axis, keepdims=keepdims), count, cost=LIGHT + 1
    )


@expands("var")
def variance(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
    a = code.settle(as_array(code, a))
    centred = mapped(code, result, operator.sub, a, mean(code, result, a, axis, keepdims=True))
    return mean(code, result, mapped(code, result, np.square, centred), axis, keepdims=keepdims)


@expands("std")
def _deviation(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
    return mapped(code, result, np.sqrt, variance(code, result, a, axis, keepdims=keepdims), cost=LIGHT + 1)


@expands(np.linalg.norm)
def _norm(code: Arrays, result: DType, x: Any, /, *, axis: Any = None, keepdims: Any = False) -> Array:
    squares = total(code, result, mapped(code, result, np.square, x), axis, keepdims=keepdims)
    return mapped(code, result, np.sqrt, squares, cost=LIGHT + 1)


@expands("trace")
def _trace(code: Arrays, result: DType, a: Array, /, *where: Any) -> Array:
    if a.ndim != 2 or literal(where) not in ((), (0, -2, -1)):
        raise NotStatic("it takes the traces of a stack of matrices, or off the diagonal")
    return total(code, result, diagonal(code, a.dtype, a))


def _folding(function: Any, start: Any) -> Callable[..., Array]:
    def expansion(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
        if result.kind == "i":
            raise NotStatic("it multiplies integers")

        def reducer(shape: Shape, element: Callable[[Index], Atom]) -> Atom:
            return combined(code, function, start, shape, lambda index: code.cast(element(index), result))

        return _reduced(code, result, a := as_array(code, a), _axes(a, axis), keepdims, reducer)

    return expansion


expands("prod")(_folding(operator.mul, 1.0))
expands("any")(_folding(operator.or_, False))
expands("all")(_folding(operator.and_, True))


def _tally(code: Arrays, count: Atom, x: Atom, is_tie: Atom) -> Atom:
    """Adds to a count of ties, which a NaN anywhere makes negative."""
    term = code.call(np.where, is_tie, 1.0, code.call(np.where, code.test(operator.ne, x, x), -np.inf, 0.0))
    return code.call(operator.add, count, term)


def _add_tie(code: Arrays, total: Atom, x: Atom, is_tie: Atom) -> Atom:
    return code.call(operator.add, total, code.call(np.where, is_tie, x, 0.0))


def _ties(code: Arrays, shape: Shape, element: Callable[[Index], Atom], best: Atom) -> tuple[Atom, Atom]:
    """The sum of the elements that equal `best`, and their count."""

    def step(index: Index, totals: list[Atom]) -> list[Atom]:
        is_tie = code.test(operator.eq, x := element(index), best)
        return [_tally(code, totals[0], x, is_tie), _add_tie(code, totals[1], x, is_tie)]

    count, tied = code.fold(shape, [Const(0.0), Const(0.0)], step)
    code.give_up_if(code.test(operator.lt, count, 1.0))
    return tied, count


def _ties_in_span(code: Arrays, shape: Shape, element: Callable[[Index], Atom], best: Atom) -> tuple[Atom, Atom]:
    """As `_ties`, but the sum, and so its reverse, visits only the rows from the first tie to the last."""

    def searching(index: Index, found: list[Atom]) -> list[Atom]:
        is_tie, row = code.test(operator.eq, x := element(index), best), code.cast(index[0], DOUBLE)
        return [
            _tally(code, found[0], x, is_tie),
            code.call(np.fmin, found[1], code.call(np.where, is_tie, row, _NO_ROW)),
            code.call(np.fmax, found[2], code.call(np.where, is_tie, row, 0.0)),
        ]

    count, *ends = code.fold(shape, [Const(0.0), Const(_NO_ROW), Const(0.0)], searching)
    code.give_up_if(code.test(operator.lt, count, 1.0))
    first, last = (code.integer(int, each, nonnegative=True) for each in ends)

    def rows(at: Atom, totals: list[Atom]) -> list[Atom]:
        row = code.add(first, at)

        def step(index: Index, inner: list[Atom]) -> list[Atom]:
            x = element((row, *index))
            return [_add_tie(code, inner[0], x, code.test(operator.eq, x, best))]

        return code.fold(shape[1:], totals, step)

    return code.loop(code.add(code.add(last, first, -1), 1), [Const(0.0)], rows, is_map=False)[0], count


def _extreme(function: Any, start: float) -> Callable[..., Array]:
    def reducer(code: Arrays, shape: Shape, element: Callable[[Index], Atom]) -> Atom:
        """The value is found as a constant. Its gradient goes to the sum of the elements that tie for it."""
        best = combined(code, function, start, shape, lambda index: code.detached(element(index)))
        is_one_long_search = len(code.scopes) == 1 and not code.is_tiny(shape)
        tied, count = (_ties_in_span if is_one_long_search else _ties)(code, shape, element, best)
        return code.with_gradient(best, lambda _, dy: [(tied, code.call(operator.truediv, dy, count))])

    def expansion(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
        a = as_array(code, a)
        if result.kind != "f" or 0 in (fixed(a.shape) or ()):
            raise NotStatic("it finds an extreme of integers")
        a = code.settle(a) if a.weight > LIGHT else a
        return _reduced(code, result, a, _axes(a, axis), keepdims, lambda *each: reducer(code, *each))

    return expansion


expands("max", np.amax)(_extreme(np.fmax, -np.inf))
expands("min", np.amin)(_extreme(np.fmin, np.inf))


def largest(code: Arrays, a: Array, axis: Any) -> Array:
    """The greatest elements as constants, with the axes kept. It gives up unless all is finite, or minus infinity."""

    def reducer(shape: Shape, element: Callable[[Index], Atom]) -> Atom:
        best = combined(code, np.maximum, -np.inf, shape, lambda index: code.detached(element(index)))
        code.give_up_if(code.test(operator.not_, code.test(operator.lt, code.call(abs, best), np.inf)))
        return best

    return _reduced(code, a.dtype, a, _axes(a, axis), True, reducer)


def _first_extreme(beats: Any, sign: int) -> Callable[..., Array]:
    def expansion(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
        a = as_array(code, a)
        held = DOUBLE if a.dtype.kind == "f" else result

        def reducer(shape: Shape, element: Callable[[Index], Atom]) -> Atom:
            def step(index: Index, found: list[Atom]) -> list[Atom]:
                (best, at), x = found, code.detached(element(index))
                is_first_nan = code.test(
                    operator.and_, code.test(operator.ne, x, x), code.test(operator.eq, best, best)
                )
                wins = code.test(operator.or_, code.test(beats, x, best), is_first_nan)
                return [code.choose(wins, x, best, held), code.choose(wins, code.offset(index, shape), at, result)]

            code.require(code.form(code.size(shape)).shifted(-1))
            worst = Const(sign * (np.inf if held == DOUBLE else INTEGER_LIMIT - 1))
            return code.fold(shape, [worst, ZERO], step, is_map=False)[1]

        return _reduced(code, result, a, _axes(a, axis), keepdims, reducer)

    return expansion


expands("argmax")(_first_extreme(operator.gt, -1))
expands("argmin")(_first_extreme(operator.lt, 1))


@expands("cumsum")
def _running_sum(code: Arrays, result: DType, a: Any, /) -> Array:
    a = as_array(code, a)
    if a.ndim != 1 or result != DOUBLE:
        raise NotStatic("it accumulates more than a vector of doubles")
    sums = code.allocate(a.shape, result)

    def step(index: Index, totals: list[Atom]) -> list[Atom]:
        running = code.call(operator.add, totals[0], code.element(a, index))
        code.store(sums, index, running, is_first=True)
        return [running]

    code.fold(a.shape, [Const(0.0)], step, is_map=False)
    return sums


@expands(np.outer)
def _outer(code: Arrays, result: DType, a: Array, b: Array, /) -> Array:
    if a.ndim != 1 or b.ndim != 1 or result.kind != "f":
        raise NotStatic("it takes the outer product of more than vectors of floats")
    return mapped(code, result, operator.mul, subscripted(code, a, [..., None]), b)


@expands(np.linalg.cross)
def _cross(code: Arrays, result: DType, a: Any, b: Any, /) -> Array:
    a, b = as_array(code, a), as_array(code, b)
    if fixed(a.shape) != (3,) or fixed(b.shape) != (3,) or result.kind != "f":
        raise NotStatic("it crosses more than two vectors of three floats")
    u, v = code.elements(a), code.elements(b)
    pairs = [
        (code.call(operator.mul, u[i - 2], v[i - 1]), code.call(operator.mul, u[i - 1], v[i - 2])) for i in range(3)
    ]
    return code.table(a.shape, result, [code.cast(code.call(operator.sub, *pair), result) for pair in pairs])
