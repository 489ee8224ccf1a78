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
from pullback.loops.scalarise.masks import nonzero
from pullback.loops.scalarise.scalars import ONE, ZERO


@dataclass
class Slice:
    start: Atom | None
    stop: Atom | None
    step: Atom | None


def _is_usual(code: Arrays, length: Atom) -> bool:
    return code.may_guess and not code.varies(length)


def _guess(code: Arrays, *nonnegative: Affine) -> None:
    with code.guessing():
        for form in nonnegative:
            code.require(form)


def _bound(code: Arrays, given: Atom, length: Atom) -> Atom:
    """A slice's bound, between zero and `length`. A literal one is taken to lie there already, and checked."""
    at = code.wrapped(given, length)
    if isinstance(given, Const) and isinstance(at, Var) | isinstance(length, Var) and _is_usual(code, length):
        _guess(code, code.form(at), code.form(length).plus(code.form(at), -1))
        return at
    return code.least(code.least(at, ZERO, -1), length)


def _range(code: Arrays, part: Slice, length: Atom) -> tuple[Atom, int | Var, Atom]:
    """The first position, the step and the count of a slice."""
    step = 1 if part.step is None else getattr(part.step, "value", 0)
    if step == -1 and part.start is None and part.stop is None:
        return code.add(length, -1), -1, length
    if isinstance(part.step, Var):
        code.require(code.form(part.step).shifted(-1))
        start, _, count = _range(code, Slice(part.start, part.stop, None), length)
        rounded = code.add(code.add(count, part.step), -1)
        return start, part.step, code.integer(operator.floordiv, rounded, part.step, nonnegative=True)
    if not step:
        raise NotStatic("a slice has a step of zero")
    if step < 0:
        last, before = code.add(length, -1), Const(-1)
        start, stop = (
            default if given is None else code.least(code.least(code.wrapped(given, length), before, -1), last)
            for given, default in ((part.start, last), (part.stop, before))
        )
        return start, step, steps_in(code, code.add(start, stop, -1), -step)
    if isinstance(part.start, Var) and isinstance(part.stop, Var) and code.may_guess:
        width = code.form(part.stop).plus(code.form(part.start), -1)
        if not width.terms and code.is_tiny((Const(width.constant),)) and width.constant > 0:
            _guess(code, code.form(part.start), code.form(length).plus(code.form(part.stop), -1))
            return part.start, step, Const(-(-width.constant // step))
    start = ZERO if part.start is None else _bound(code, part.start, length)
    count = code.add(length if part.stop is None else _bound(code, part.stop, length), start, -1)
    is_literal = not isinstance(part.start, Var) and not isinstance(part.stop, Var)
    if isinstance(count, Var) and is_literal and _is_usual(code, length):
        _guess(code, code.form(count))
    count = steps_in(code, count, step)
    if isinstance(count, Var) and code.varies(length):
        code.vary(count)
    return start, step, count


def steps_in(code: Arrays, distance: Atom, step: int) -> Atom:
    count = code.least(distance, ZERO, -1)
    if isinstance(count, Const):
        return Const(-(-count.value // step))
    if step == 1:
        return count
    key, rounded = ("steps", code.form(count), step), code.add(count, step - 1)
    return code.cse(key, lambda: code.integer(operator.floordiv, rounded, step, nonnegative=True))


def _is_mask(part: Any) -> bool:
    return isinstance(part, Array) and part.dtype.kind == "b"


def _axis_by_axis(code: Arrays, array: Array, index: list[Any]) -> list[Any]:
    """Without an ellipsis, and with the positions that each mask selects in its place."""
    used = sum(part.ndim if _is_mask(part) else part is not None and part is not ... for part in index)
    parts: list[Any] = []
    for part in index if any(part is ... for part in index) else [*index, ...]:
        if part is ...:
            parts += [Slice(None, None, None)] * (array.ndim - used)
        elif _is_mask(part):
            lengths = array.shape[sum(each is not None for each in parts) :]
            for pair in zip(part.shape, lengths, strict=False):
                code.require_equal(*pair)
            parts += nonzero(code, part)
        elif number_of(part).has_dtype("b"):
            raise NotStatic("it indexes with a single boolean")
        else:
            parts.append(part)
    return parts


def subscripted(code: Arrays, array: Array, index: list[Any]) -> Array:
    """`index` holds atoms, slices, arrays of integers or booleans, None and an ellipsis."""
    picks = [at for at, part in enumerate(index) if isinstance(part, Array | Var | Const)]
    index = _axis_by_axis(code, array, index)
    lists = [part for part in index if isinstance(part, Array)]
    # NumPy puts the axes of index arrays first if anything stands between them.
    is_apart = bool(lists) and picks[-1] - picks[0] >= len(picks)
    advanced = [at for at, part in enumerate(index) if isinstance(part, Array | Var | Const)] if lists else []
    common = code.broadcast_shape(each.shape for each in lists)
    shape: list[Atom] = [*common] if is_apart else []
    axes: list[Callable[[Index], Atom]] = []
    first = 0
    for at, part in enumerate(index):
        if advanced and at == advanced[0] and not is_apart:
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
            limit = None if part in code.limits and code.form(code.limits[part]) == code.form(length) else length
            axes.append(_gathering(code, code.broadcast(part, common), limit, first))
        else:
            axes.append(_stepping(code, code.position(part, length), 0, 0))
    found = code.view(array, tuple(shape), lambda at: tuple(axis(at) for axis in axes))
    found.reads = found.reads.union(*(each.reads for each in lists))
    return found


def _stepping(code: Arrays, start: Atom, step: int | Var, axis: int) -> Callable[[Index], Atom]:
    if isinstance(step, Var):
        return lambda index: code.add(start, code.times(index[axis], step))
    if not step:
        return lambda _: start
    return lambda index: code.value(Affine().plus(code.form(start)).plus(code.form(index[axis]), step))


def _gathering(code: Arrays, positions: Array, length: Atom | None, first: int) -> Callable[[Index], Atom]:
    """Without a length, the positions need no check."""

    def position(index: Index) -> Atom:
        found = code.element(positions, index[first : first + positions.ndim])
        return found if length is None else code.position(found, length)

    return position
