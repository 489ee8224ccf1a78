"""Lists whose lengths are known only at run time, in memory with room to spare."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import INT, TypeUnion
from pullback.loops import intrinsics
from pullback.loops.checks import EXACT_FLOATS
from pullback.loops.scalarise.arrays import Array, Arrays, Index, Shape
from pullback.loops.scalarise.expansions import as_array
from pullback.loops.scalarise.scalars import DOUBLE, ONE, ZERO

INDEX = np.dtype(np.int64)
# Of the items of a list, or of an array from step to step: each length that is always the same literal.
Extent = tuple[int | None, ...]


class Again(Exception):
    """More has become known about a shape than the code so far was written for."""


def settle(extents: dict[Var, Extent], var: Var, *shapes: Shape) -> None:
    """Makes the extent of a variable cover some shapes."""
    found = [tuple(length.value if isinstance(length, Const) else None for length in shape) for shape in shapes]
    wider = tuple(x[0] if len(set(x)) == 1 else None for x in zip(extents.get(var, found[0]), *found, strict=True))
    if wider != extents.get(var):
        extents[var] = wider
        raise Again


class Room(NamedTuple):
    """How much some lists can hold. It is a parameter, which the caller raises until they fit."""

    size: Var
    number: int

    def require(self, code: Arrays, needed: Atom) -> None:
        full = code.test(operator.gt, needed, self.size)
        code.emit(ir.If(code.line, full, [ir.Raise(code.line, intrinsics.ListFull, (Const(self.number),))], []))


class Layout(NamedTuple):
    """How the items of a list are the rows of an array. If it is tagged, a row is a number and the tag of its class."""

    item: TypeUnion
    is_tagged: bool

    @staticmethod
    def of(var: Var, is_seen: bool) -> Layout:
        """Python's floats and NumPy's are told apart only in a list that Python gets to see."""
        item = number_of(var)
        is_mixed = any(kind.dtype != DOUBLE for kind in item.members) or is_seen
        return Layout(item, len(item.members) > 1 and is_mixed)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the rows."""
        dtypes = [kind.dtype for kind in self.item.members]
        if self.is_tagged or not dtypes:
            return DOUBLE if self.item.has_dtype("f") else INDEX
        return dtypes[0]


class Counter:
    """An integer in memory, so that it need not be carried through loops and branches."""

    def __init__(self, code: Arrays, start: Atom = ZERO) -> None:
        self.code, self.cell = code, code.stored(code.uniform(start, (ONE,), INDEX))

    def get(self) -> Atom:
        return length_at(self.code, self.cell, (ZERO,))

    def set(self, value: Atom) -> None:
        self.code.store(self.cell, (ZERO,), value)


def length_at(code: Arrays, array: Array, index: Index) -> Atom:
    found = code.element(array, index)
    if isinstance(found, Var):
        found.type = INT
        code.vary(found)
    return found


def within(code: Arrays, flat: Array, start: Atom, shape: Shape) -> Array:
    """An array that lies in a vector, in C order."""
    return code.view(flat, shape, lambda index: (code.add(start, code.offset(index, shape)),))


class Rows:
    """A list of numbers, or of arrays of one shape. Without a room it is the caller's, and is only read."""

    def __init__(self, code: Arrays, layout: Layout, rows: Array, room: Room | None) -> None:
        self.code, self.layout, self.rows, self.room = code, layout, rows, room
        self.counter = Counter(code) if room else None

    @property
    def buffers(self) -> frozenset[Var]:
        return self.rows.reads | (self.counter.cell.reads if self.counter else frozenset())

    def length(self) -> Atom:
        return self.counter.get() if self.counter else self.rows.shape[0]

    def get(self, at: Atom) -> Array | Atom:
        code, rows, item = self.code, self.rows, self.layout.item
        if item.may_be_array:
            return code.view(rows, rows.shape[1:], lambda index: (at, *index))
        if self.layout.is_tagged:
            value, tag = (code.element(rows, (at, part)) for part in (ZERO, ONE))
            return code.call(intrinsics.classed, value, code.integer(int, tag), type=item)
        found = code.element(rows, (at,))
        if item != INT:
            return found
        if not self.room:
            return code.call(int, found, type=INT)
        # It has been checked for overflow already.
        found.type = INT  # type: ignore[union-attr]
        return found

    def whole(self) -> Array:
        code, rows, length = self.code, self.rows, self.length()
        if self.layout.is_tagged:
            return code.view(rows, (length,), lambda index: (*index, ZERO))
        # An empty list does not tell NumPy the shape of its items.
        code.require(code.form(length).shifted(-(rows.ndim > 1)))
        return code.view(rows, (length, *rows.shape[1:]), lambda index: index)

    def put(self, at: Atom, value: Any, is_first: bool = False) -> None:
        code, rows = self.code, self.rows
        if self.layout.item.may_be_array:
            target = code.view(rows, rows.shape[1:], lambda index: (at, *index))
            code.fill(target, value) if is_first else code.assign(target, value)
            return
        value = code.element(as_array(code, value), ())
        if not self.layout.is_tagged:
            code.store(rows, (at,), value, is_first=is_first)
            return
        if rows.dtype == DOUBLE and not number_of(value).has_dtype("f"):
            code.bail_out_if(code.test(operator.ge, code.call(abs, value, type=INT), int(EXACT_FLOATS)))
        code.store(rows, (at, ZERO), value, is_first=is_first)
        code.store(rows, (at, ONE), code.integer(intrinsics.class_of, value), is_first=is_first)

    def append(self, value: Any) -> None:
        assert self.room and self.counter
        at = self.counter.get()
        self.room.require(self.code, end := self.code.add(at, 1))
        self.put(at, value, is_first=True)
        self.counter.set(end)

    def start_as(self, given: Array) -> None:
        assert self.room and self.counter
        self.room.require(self.code, given.shape[0])
        self.code.fill(self.code.view(self.rows, given.shape, lambda index: index), given)
        self.counter.set(given.shape[0])


class Integers(Rows):
    """Of Python's integers. If all are one literal, as the lengths of tiny arrays are, an item is that literal.

    `extents` has the lists for which that was assumed, and has turned out to be wrong.
    """

    def __init__(self, code: Arrays, rows: Array, room: Room, var: Var, extents: dict[Var, Extent]) -> None:
        super().__init__(code, Layout(INT, False), rows, room)
        self.var, self.extents, self.is_assumed = var, extents, False
        self.seen: set[int | None] = {None} if var in extents else set()

    def get(self, at: Atom) -> Array | Atom:
        if len(self.seen) != 1 or None in self.seen:
            return super().get(at)
        self.is_assumed = True
        return Const(next(iter(self.seen)))

    def put(self, at: Atom, value: Any, is_first: bool = False) -> None:
        self.seen.add(value.value if isinstance(value, Const) else None)
        if self.is_assumed and len(self.seen) > 1:
            self.extents[self.var] = ()
            raise Again
        super().put(at, value, is_first)


class Ragged(Rows):
    """A list of arrays of any shapes. Their elements follow each other in `data`, and are never overwritten.

    A row has the place at which an item starts, and then its lengths.
    """

    def __init__(self, code: Arrays, var: Var, extent: Extent, room_for: Callable[[str], Room]) -> None:
        room, self.extent, self.data_room = room_for("items"), extent, room_for("elements")
        layout = Layout.of(var, False)
        super().__init__(code, layout, code.allocate((room.size, Const(1 + len(extent))), INDEX, "places"), room)
        self.data, self.filled = code.allocate((self.data_room.size,), layout.dtype, var.hint), Counter(code)

    @property
    def buffers(self) -> frozenset[Var]:
        return super().buffers | self.data.reads | self.filled.cell.reads

    def _shape(self, at: Atom) -> Shape:
        return tuple(
            length_at(self.code, self.rows, (at, Const(axis))) if length is None else Const(length)
            for axis, length in enumerate(self.extent, 1)
        )

    def get(self, at: Atom) -> Array:
        return within(self.code, self.data, length_at(self.code, self.rows, (at, ZERO)), self._shape(at))

    def whole(self) -> Array:
        code, length = self.code, self.length()
        code.require(code.form(length).shifted(-1))
        shape = self._shape(ZERO)
        code.each((length,), lambda at: list(map(code.require_equal, shape, self._shape(*at))))

        def place(index: Index) -> Index:
            return (code.add(length_at(code, self.rows, (index[0], ZERO)), code.offset(index[1:], shape)),)

        found = code.view(self.data, (length, *shape), place)
        found.reads |= self.rows.reads
        return found

    def joined(self) -> Array:
        """Along their first axis."""
        code, length = self.code, self.length()
        code.require(code.form(length).shifted(-1))
        rest = self._shape(ZERO)[1:]

        def count(at: Atom, totals: list[Atom]) -> list[Atom]:
            first, *others = self._shape(at)
            list(map(code.require_equal, rest, others))
            return [code.add(totals[0], first)]

        (height,) = code.loop(length, [ZERO], count, is_map=False)
        code.vary(height)  # type: ignore[arg-type]
        found = code.allocate((height, *rest), self.data.dtype)

        def copy(at: Atom, starts: list[Atom]) -> list[Atom]:
            item = self.get(at)
            code.fill(code.view(found, item.shape, lambda index: (code.add(starts[0], index[0]), *index[1:])), item)
            return [code.add(starts[0], item.shape[0])]

        code.loop(length, [ZERO], copy, is_map=False)
        return found

    def put(self, at: Atom, value: Any, is_first: bool = False) -> None:
        code, start = self.code, self.filled.get()
        self.data_room.require(code, end := code.add(start, code.size(value.shape)))
        code.fill(within(code, self.data, start, value.shape), value)
        self.filled.set(end)
        for column, number in enumerate((start, *value.shape)):
            code.store(self.rows, (at, Const(column)), number)


def require_own(found: Any) -> Rows:
    if not isinstance(found, Rows) or not found.room:
        raise NotStatic("it changes a list of arrays from outside, or one of two lists")
    return found
