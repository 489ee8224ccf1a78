"""Reading and writing items of arrays and lists."""

from __future__ import annotations

import operator

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Var, number_of
from pullback.ir.types import ListOf
from pullback.loops.intrinsics import ListFull
from pullback.loops.scalarise.arrays import Array, Arrays, Index, fixed
from pullback.loops.scalarise.expansions import as_array, transposed
from pullback.loops.scalarise.indexing import subscripted
from pullback.loops.scalarise.scalars import ONE, ZERO
from pullback.loops.scalarise.variables import Growing, Variables


class Again(Exception):
    """The shape of a list's items has just become known."""


def _selected(code: Arrays, env: Variables, op: ir.Load | ir.Store) -> Array:
    base = env.get(op.base)
    if op.index is None:
        return transposed(code, base.dtype, base)
    index = [as_array(code, x) if isinstance(x, tuple) else x for x in map(env.get, ir.index_parts(op.index))]
    return subscripted(code, base, index)


def load(code: Arrays, env: Variables, op: ir.Load) -> None:
    found = _selected(code, env, op)
    if not op.basic and not code.is_tiny(found.shape) and not env.uses.is_swept(op.result):
        # Every index must be checked, however few of the elements are used.
        code.each(found.shape, lambda index: found.place(index) if found.place else code.element(found, index))
    env.define(op.result, found)


def store(code: Arrays, env: Variables, op: ir.Store) -> None:
    is_own = isinstance(env.values[op.base], Growing) and number_of(op.base).is_scalar
    if isinstance(op.base.type, ListOf) and not is_own:
        raise NotStatic("it replaces an array in a list, or an item of a list from outside")
    written = env.get(op.base).reads
    env.before_writing(written, env.uses.positions[op])
    value, first = as_array(code, env.get(op.value)), env.get(op.index)
    if isinstance(first, Array) and first.dtype.kind == "b" and first.ndim and not value.ndim:
        _store_where(code, env.get(op.base), first, value)
        return
    target = _selected(code, env, op)
    if op.basic:
        code.assign(target, value, op.sign)
        return
    if any(isinstance(each := env.get(part), Array) and each.reads & written for part in ir.index_parts(op.index)):
        raise NotStatic("it writes to the array that it is indexed by")
    value = code.evaluated(value) if value.reads & written else value
    code.require_fit(target, value)
    value = code.broadcast(value, target.shape)
    code.each(target.shape, lambda index: code.store(target, index, code.element(value, index)), is_map=False)


def _store_where(code: Arrays, target: Array, mask: Array, value: Array) -> None:
    if target.dtype.kind != "f" and value.dtype != target.dtype:
        raise NotStatic("it casts a value to an integer")
    for pair in zip(mask.shape, target.shape, strict=False):
        code.require_equal(*pair)
    new = code.cast(code.element(value, ()), target.dtype)

    def formula(index: Index) -> Atom:
        return code.choose(code.element(mask, index[: mask.ndim]), new, code.element(target, index), target.dtype)

    code.assign(target, code.derived(target.shape, target.dtype, formula, mask, target))


def new_list(code: Arrays, env: Variables, var: Var) -> None:
    if var in env.wanted:
        raise NotStatic("a list leaves the code that can be compiled")
    shape = env.item_shapes.get(var, (ONE,) * (number_of(var).ndim or 0))
    length = code.stored(code.uniform(ZERO, (ONE,), np.dtype(int)))
    env.values[var] = Growing(code.allocate((env.room, *shape), np.dtype(float), var.hint), length)


def append(code: Arrays, env: Variables, op: ir.Append) -> None:
    items, value = env.values[op.base], as_array(code, env.get(op.value))
    if not isinstance(items, Growing) or not code.is_tiny(value.shape) or op.value in env.targets:
        raise NotStatic("it appends to a list from outside, or appends an array that is not tiny")
    if fixed(value.shape) != fixed(items.rows.shape[1:]):
        if op.base in env.item_shapes:
            raise NotStatic("it appends arrays of different shapes")
        env.item_shapes[op.base] = value.shape
        raise Again
    at = code.element(items.length, (ZERO,))
    full = code.test(operator.ge, at, env.room)
    code.emit(ir.If(code.line, full, [ir.Raise(code.line, ListFull)], []))
    code.fill(code.view(items.rows, value.shape, lambda index: (at, *index)), value)
    code.store(items.length, (ZERO,), code.add(at, 1))
