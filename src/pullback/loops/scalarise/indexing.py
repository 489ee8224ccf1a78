"""Subscripts, as views and gathers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var, number_of
from pullback.loops.affine import Affine
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.scalars import ONE, ZERO


@dataclass
class Slice:
    start: Atom | None
    stop: Atom | None
    step: Atom | None


def _bound(code: Arrays, given: Atom, length: Atom) -> Atom:
    """A slice's bound, between zero and `length`. A literal one is taken to lie there already, and checked."""
    at = code.wrapped(given, length)
    if isinstance(given, Const) and isinstance(at, Var) | isinstance(length, Var):
        code.require(code.form(at))
        code.require(code.form(length).plus(code.form(at), -1))
        return at
    return code.least(code.least(at, ZERO, -1), length)


def _range(code: Arrays, part: Slice, length: Atom) -> tuple[Atom, int, Atom]:
    """The first position, the step and the count of a slice."""
    step = 1 if part.step is None else getattr(part.step, "value", 0)
    if step == -1 and part.start is None and part.stop is None:
        return code.add(length, -1), -1, length
    if not step:
        raise NotStatic("a slice has a step that is not a literal")
    if step < 0:
        last, before = code.add(length, -1), Const(-1)
        start, stop = (
            default if given is None else code.least(code.least(code.wrapped(given, length), before, -1), last)
            for given, default in ((part.start, last), (part.stop, before))
        )
        return start, step, _steps(code, code.add(start, stop, -1), -step)
    if isinstance(part.start, Var) and isinstance(part.stop, Var):
        width = code.form(part.stop).plus(code.form(part.start), -1)
        if not width.terms and code.is_tiny((Const(width.constant),)) and width.constant > 0:
            code.require(code.form(part.start))
            code.require(code.form(length).plus(code.form(part.stop), -1))
            return part.start, step, Const(-(-width.constant // step))
    start = ZERO if part.start is None else _bound(code, part.start, length)
    count = code.add(length if part.stop is None else _bound(code, part.stop, length), start, -1)
    if isinstance(count, Var) and not isinstance(part.start, Var) and not isinstance(part.stop, Var):
        code.require(code.form(count))
    return start, step, _steps(code, count, step)


def _steps(code: Arrays, distance: Atom, step: int) -> Atom:
    count = code.least(distance, ZERO, -1)
    if isinstance(count, Const):
        return Const(-(-count.value // step))
    if step == 1:
        return count
    key, rounded = ("steps", code.form(count), step), code.add(count, step - 1)
    return code.cse(key, lambda: code.integer(operator.floordiv, rounded, step, nonnegative=True))


def subscripted(code: Arrays, array: Array, index: list[Any]) -> Array:
    """`index` holds atoms, slices, arrays of integers, None and an ellipsis."""
    used = sum(part is not None and part is not ... for part in index)
    lists = [part for part in index if isinstance(part, Array)]
    picks = [at for at, part in enumerate(index) if isinstance(part, Array | Var | Const)]
    has_mask = any(each.dtype.kind == "b" for each in lists) or any(number_of(part).has_dtype("b") for part in index)
    if has_mask or (lists and picks[-1] - picks[0] >= len(picks)):
        raise NotStatic("it indexes with a mask, or with arrays that have a slice between them")
    index = [*index] if any(part is ... for part in index) else [*index, ...]
    at = next(at for at, part in enumerate(index) if part is ...)
    index[at : at + 1] = [Slice(None, None, None)] * (array.ndim - used)
    advanced = [at for at, part in enumerate(index) if isinstance(part, Array | Var | Const)] if lists else []
    common = code.broadcast_shape(each.shape for each in lists)
    shape: list[Atom] = []
    axes: list[Callable[[Index], Atom]] = []
    first = 0
    for at, part in enumerate(index):
        if advanced and at == advanced[0]:
            first, shape = len(shape), [*shape, *common]
        if part is None:
            shape.append(ONE)
            continue
        length = array.shape[len(axes)]
        if isinstance(part, Slice):
            start, step, count = _range(code, part, length)
            axes.append(_stepping(code, start, step, len(shape)))
            shape.append(count)
        elif isinstance(part, Array):
            axes.append(_gathering(code, code.broadcast(part, common), length, first))
        else:
            axes.append(_stepping(code, code.position(part, length), 0, 0))
    found = code.view(array, tuple(shape), lambda at: tuple(axis(at) for axis in axes))
    found.reads = found.reads.union(*(each.reads for each in lists))
    return found


def _stepping(code: Arrays, start: Atom, step: int, axis: int) -> Callable[[Index], Atom]:
    if not step:
        return lambda _: start
    return lambda index: code.value(Affine().plus(code.form(start)).plus(code.form(index[axis]), step))


def _gathering(code: Arrays, positions: Array, length: Atom, first: int) -> Callable[[Index], Atom]:
    return lambda index: code.position(code.element(positions, index[first : first + positions.ndim]), length)
