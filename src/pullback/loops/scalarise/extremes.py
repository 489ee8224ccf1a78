"""The greatest and least elements of arrays, and their positions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom, Const
from pullback.loops.cost import LIGHT
from pullback.loops.scalar_ops import INTEGER_LIMIT
from pullback.loops.scalarise.arrays import Array, Arrays, Index, Shape, fixed
from pullback.loops.scalarise.expansions import DType, as_array, expands
from pullback.loops.scalarise.reductions import axes_of, combined, reduced, tabulated, with_kept_axes
from pullback.loops.scalarise.scalars import DOUBLE, ONE, ZERO

# A long search remembers the extreme of each block of about this many elements.
_BLOCK = Const(2048)
_NOTHING = Const(0.0)

Element = Callable[[Index], Atom]


def _nan_penalty(code: Arrays, x: Atom) -> Atom:
    """Added to a count of ties, so that a NaN anywhere makes it negative."""
    return code.call(np.where, code.test(operator.ne, x, x), -np.inf, 0.0)


def _ties(code: Arrays, shape: Shape, element: Element, best: Atom, totals: list[Atom]) -> list[Atom]:
    """Adds to a count and a sum of the elements that equal `best`."""

    def step(index: Index, totals: list[Atom]) -> list[Atom]:
        is_tie = code.test(operator.eq, x := element(index), best)
        terms = code.call(np.where, is_tie, 1.0, _nan_penalty(code, x)), code.call(np.where, is_tie, x, 0.0)
        return [code.call(operator.add, *pair) for pair in zip(totals, terms, strict=True)]

    return code.fold(shape, totals, step)


def _search(code: Arrays, function: Any, start: float, shape: Shape, element: Element) -> list[Atom]:
    """The extreme as a constant, and the count and the sum of its ties."""
    best = combined(code, function, start, shape, lambda index: code.detached(element(index)))
    return [best, *_ties(code, shape, element, best, [_NOTHING, _NOTHING])]


def _search_blocks(code: Arrays, function: Any, start: float, shape: Shape, element: Element) -> list[Atom]:
    """As `_search`, in one pass over memory: only a block of rows that holds the extreme is read again."""
    rows, row_size = shape[0], code.least(code.size(shape[1:]), ONE, -1)
    code.require(code.form(rows).shifted(-1))
    fitting = code.least(code.integer(operator.floordiv, _BLOCK, row_size), ONE, -1) if shape[1:] else _BLOCK
    height = code.least(fitting, rows)
    blocks = code.add(code.integer(operator.floordiv, code.add(rows, -1), height), 1)
    peaks = code.allocate((blocks,), DOUBLE, "peaks")

    def from_row(first: Atom) -> Element:
        return lambda index: element((code.add(first, index[0]), *index[1:]))

    def finding(block: Atom, found: list[Atom]) -> list[Atom]:
        # The last block overlaps the one before it, so that all are equally long.
        part = from_row(code.least(code.times(block, height), code.add(rows, height, -1)))

        def step(index: Index, inner: list[Atom]) -> list[Atom]:
            x = code.detached(part(index))
            return [code.call(function, inner[0], x), code.call(operator.add, inner[1], _nan_penalty(code, x))]

        peak, penalty = code.fold((height, *shape[1:]), [Const(start), _NOTHING], step, unrolls=False)
        code.store(peaks, (block,), peak, is_first=True)
        return [code.call(function, found[0], peak), code.call(operator.add, found[1], penalty)]

    best, penalty = code.loop(blocks, [Const(start), _NOTHING], finding, is_map=True)

    def counting(block: Atom, totals: list[Atom]) -> list[Atom]:
        first, has_ties = code.times(block, height), code.test(operator.eq, code.element(peaks, (block,)), best)
        count = code.integer(np.where, has_ties, code.least(height, code.add(rows, first, -1)), 0)
        return _ties(code, (count, *shape[1:]), from_row(first), best, totals)

    return [best, *code.loop(blocks, [penalty, _NOTHING], counting, is_map=False)]


def _along_axis(code: Arrays, function: Any, start: float, a: Array, axis: int, keepdims: Any) -> Array:
    """The search is of constants. Only the elements from the first winner to the last are then taken as variables."""
    values = code.derived(a.shape, a.dtype, lambda index: code.detached(code.element(a, index)), a, cost=0)
    values = code.evaluated(values) if a.weight > LIGHT else values

    def formula(outer: Index) -> Atom:
        def place(at: Atom) -> Index:
            return (*outer[:axis], at, *outer[axis:])

        best = combined(code, function, start, (a.shape[axis],), lambda at: code.element(values, place(*at)))

        def step(at: Index, found: list[Atom]) -> list[Atom]:
            is_tie = code.test(operator.eq, x := code.element(values, place(*at)), best)
            position = code.call(np.float64, *at)
            return [
                code.call(operator.add, found[0], code.call(np.where, is_tie, 1.0, _nan_penalty(code, x))),
                code.call(np.fmin, found[1], code.call(np.where, is_tie, position, np.inf)),
                code.call(np.fmax, found[2], code.call(np.where, is_tie, position, -np.inf)),
            ]

        count, *ends = code.fold((a.shape[axis],), [_NOTHING, Const(np.inf), Const(-np.inf)], step)
        code.bail_out_if(code.test(operator.lt, count, 1.0))
        first, last = (code.integer(int, end, nonnegative=True) for end in ends)

        def add_tie(at: Atom, totals: list[Atom]) -> list[Atom]:
            index = place(code.add(first, at))
            is_tie = code.test(operator.eq, code.element(values, index), best)
            return [code.call(operator.add, totals[0], code.choose(is_tie, code.element_anew(a, index), _NOTHING))]

        (tied,) = code.loop(code.add(code.add(last, first, -1), 1), [_NOTHING], add_tie, is_map=False)
        return code.with_gradient(best, lambda _, dy: [(tied, code.call(operator.truediv, dy, count))])

    found = tabulated(code, (*a.shape[:axis], *a.shape[axis + 1 :]), a.dtype, formula)
    return with_kept_axes(code, found, a, [axis], keepdims)


def _extreme(function: Any, start: float) -> Callable[..., Array]:
    def reducer(code: Arrays, shape: Shape, element: Callable[[Index], Atom]) -> Atom:
        """The value is found as a constant. Its gradient goes to the sum of the elements that tie for it."""
        is_one_long_search = len(code.scopes) == 1 and not code.is_tiny(shape)
        search = _search_blocks if is_one_long_search else _search
        best, count, tied = search(code, function, start, shape, element)
        code.bail_out_if(code.test(operator.lt, count, 1.0))
        return code.with_gradient(best, lambda _, dy: [(tied, code.call(operator.truediv, dy, count))])

    def of_integers(code: Arrays, shape: Shape, element: Element) -> Atom:
        code.require(code.form(code.size(shape)).shifted(-1))
        return combined(code, max if start < 0 else min, int(np.sign(start)) * (INTEGER_LIMIT - 1), shape, element)

    def expansion(code: Arrays, result: DType, a: Any, /, axis: Any = None, *, keepdims: Any = False) -> Array:
        a = as_array(code, a)
        if (result.kind != "f" and result != np.int64) or 0 in (fixed(a.shape) or ()):
            raise NotStatic("it finds an extreme of booleans or narrow integers")
        if result.kind == "i":
            return reduced(code, result, a, axes_of(a, axis), keepdims, lambda *each: of_integers(code, *each))
        (first, *others) = axes_of(a, axis) or [0, 0]
        # If others read it too, the reverse pass goes through all of it anyway.
        if a.ndim > 1 and not others and not a.is_shared and not code.is_tiny((a.shape[first],)):
            return _along_axis(code, function, start, a, first, keepdims)
        a = code.materialise(a) if a.weight > LIGHT else a
        return reduced(code, result, a, axes_of(a, axis), keepdims, lambda *each: reducer(code, *each))

    return expansion


expands("max", np.amax)(_extreme(np.fmax, -np.inf))
expands("min", np.amin)(_extreme(np.fmin, np.inf))


def largest(code: Arrays, a: Array, axis: Any) -> Array:
    """The greatest elements as constants, with the axes kept. It bails out unless all is finite, or minus infinity."""

    def reducer(shape: Shape, element: Callable[[Index], Atom]) -> Atom:
        best = combined(code, np.maximum, -np.inf, shape, lambda index: code.detached(element(index)))
        code.bail_out_if(code.test(operator.not_, code.test(operator.lt, code.call(abs, best), np.inf)))
        return best

    return reduced(code, a.dtype, a, axes_of(a, axis), True, reducer)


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

        return reduced(code, result, a, axes_of(a, axis), keepdims, reducer)

    return expansion


expands("argmax")(_first_extreme(operator.gt, -1))
expands("argmin")(_first_extreme(operator.lt, 1))
