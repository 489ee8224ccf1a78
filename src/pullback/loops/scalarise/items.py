"""Reading and writing items of arrays and lists."""

from __future__ import annotations

import operator

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Var, number_of
from pullback.ir.types import ListOf
from pullback.loops.intrinsics import ListFull
from pullback.loops.scalarise.arrays import Array, Index, fixed
from pullback.loops.scalarise.expansions import as_array, transposed
from pullback.loops.scalarise.indexing import subscripted
from pullback.loops.scalarise.scalars import ONE, ZERO
from pullback.loops.scalarise.variables import Growing, Variables


class Again(Exception):
    """The shape of a list's items has just become known."""


class Items(Variables):
    def _selected(self, op: ir.Load | ir.Store) -> Array:
        base = self.get(op.base)
        if op.index is None:
            return transposed(self, base.dtype, base)
        index = [as_array(self, x) if isinstance(x, tuple) else x for x in map(self.get, ir.index_parts(op.index))]
        return subscripted(self, base, index)

    def _load(self, op: ir.Load) -> None:
        found = self._selected(op)
        if not op.basic and not self.is_tiny(found.shape) and not self.uses.is_swept(op.result):
            # Every index must be checked, however few of the elements are used.
            self.each(found.shape, lambda index: found.place(index) if found.place else self.element(found, index))
        self.define(op.result, found)

    def _store(self, op: ir.Store) -> None:
        is_own = isinstance(self.values[op.base], Growing) and number_of(op.base).is_scalar
        if isinstance(op.base.type, ListOf) and not is_own:
            raise NotStatic("it replaces an array in a list, or an item of a list from outside")
        written = self.get(op.base).reads
        self.before_writing(written, self.uses.positions[op])
        value, first = as_array(self, self.get(op.value)), self.get(op.index)
        if isinstance(first, Array) and first.dtype.kind == "b":
            self._store_where(self.get(op.base), first, value)
            return
        target = self._selected(op)
        if op.basic:
            self.assign(target, value, op.sign)
            return
        if any(isinstance(each := self.get(part), Array) and each.reads & written for part in ir.index_parts(op.index)):
            raise NotStatic("it writes to the array that it is indexed by")
        value = self.evaluated(value) if value.reads & written else value
        self.require_fit(target, value)
        value = self.broadcast(value, target.shape)
        self.each(target.shape, lambda index: self.store(target, index, self.element(value, index)), is_map=False)

    def _store_where(self, target: Array, mask: Array, value: Array) -> None:
        if value.ndim or not mask.ndim or (target.dtype.kind != "f" and value.dtype != target.dtype):
            raise NotStatic("it stores more than one number through a mask, or casts it to an integer")
        for pair in zip(mask.shape, target.shape, strict=False):
            self.require_equal(*pair)
        new = self.cast(self.element(value, ()), target.dtype)

        def formula(index: Index) -> Atom:
            return self.choose(self.element(mask, index[: mask.ndim]), new, self.element(target, index), target.dtype)

        self.assign(target, self.derived(target.shape, target.dtype, formula, mask, target))

    def _new_list(self, var: Var) -> None:
        if var in self.wanted:
            raise NotStatic("a list leaves the code that can be compiled")
        shape = self.item_shapes.get(var, (ONE,) * (number_of(var).ndim or 0))
        length = self.stored(self.uniform(ZERO, (ONE,), np.dtype(int)))
        self.values[var] = Growing(self.allocate((self.room, *shape), np.dtype(float), var.hint), length)

    def _append(self, op: ir.Append) -> None:
        items, value = self.values[op.base], as_array(self, self.get(op.value))
        if not isinstance(items, Growing) or not self.is_tiny(value.shape) or op.value in self.targets:
            raise NotStatic("it appends to a list from outside, or appends an array that is not tiny")
        if fixed(value.shape) != fixed(items.rows.shape[1:]):
            if op.base in self.item_shapes:
                raise NotStatic("it appends arrays of different shapes")
            self.item_shapes[op.base] = value.shape
            raise Again
        at = self.element(items.length, (ZERO,))
        full = self.test(operator.ge, at, self.room)
        self.emit(ir.If(self.line, full, [ir.Raise(self.line, ListFull)], []))
        self.fill(self.view(items.rows, value.shape, lambda index: (at, *index)), value)
        self.store(items.length, (ZERO,), self.add(at, 1))
