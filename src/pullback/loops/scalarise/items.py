"""Reading and writing items of arrays and lists."""

from __future__ import annotations

import functools
from typing import Any

from pullback import ir
from pullback.errors import NotStatic
from pullback.ir import Atom, Const, Var
from pullback.ir.types import INT
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.expansions import as_array, transposed
from pullback.loops.scalarise.indexing import subscripted
from pullback.loops.scalarise.lists import Integers, Layout, Ragged, Rows, require_own, settle
from pullback.loops.scalarise.variables import Variables


def _selected(code: Arrays, env: Variables, op: ir.Load | ir.Store) -> Array:
    base = env.get(op.base)
    if op.index is None:
        return transposed(code, base.dtype, base)
    index = [as_array(code, x) if isinstance(x, tuple) else x for x in map(env.get, ir.index_parts(op.index))]
    return subscripted(code, base, index)


def load(code: Arrays, env: Variables, op: ir.Load) -> None:
    if isinstance(items := env.values[op.base], Rows) and op.index:
        env.define(op.result, items.get(code.position(env.get(op.index), items.length())))
        return
    found = _selected(code, env, op)
    if not op.basic and not code.is_tiny(found.shape) and not env.uses.is_swept(op.result):
        # Every index must be checked, however few of the elements are used.
        code.each(found.shape, lambda index: found.place(index) if found.place else code.element(found, index))
    env.define(op.result, found)


def store(code: Arrays, env: Variables, op: ir.Store) -> None:
    if ir.is_list(op.base):
        items = require_own(env.values[op.base])
        at = code.position(env.get(op.index), items.length())
        env.before_writing(items.rows.reads, env.uses.positions[op])
        items.put(at, _item(env, op))
        return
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
    # The positions that a mask selects have been found by now.
    parts = (each for each in map(env.get, ir.index_parts(op.index)) if isinstance(each, Array))
    if any(each.reads & written and each.dtype.kind != "b" for each in parts):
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


def _item(env: Variables, op: ir.Store | ir.Append) -> Any:
    value = env.get(op.value)
    if isinstance(value, Array) and value.ndim:
        settle(env.extents, op.base, value.shape)
    return value


def append(code: Arrays, env: Variables, op: ir.Append) -> None:
    require_own(env.values[op.base]).append(_item(env, op))


def new_list(code: Arrays, env: Variables, var: Var) -> Rows:
    layout, room_for = Layout.of(var, var in env.wanted), functools.partial(env.room, var)
    unknown = (1 if var in env.wanted else None,) * (layout.item.ndim or 0)
    extent = (2,) if layout.is_tagged else env.extents.get(var, unknown)
    if var in env.wanted and layout.item.may_be_array and (None in extent or var in env.escaping):
        raise NotStatic("a list of arrays leaves the code that can be compiled")
    if None in extent:
        made: Rows = Ragged(code, var, extent, room_for)
    else:
        room = room_for("items")
        rows = env.own_memory(var, (room.size, *map(Const, extent)), layout.dtype)
        is_counting = layout.item == INT and env.is_filled_in_one_place(var)
        made = Integers(code, rows, room, var, env.extents) if is_counting else Rows(code, layout, rows, room)
    code.final |= made.data.reads if isinstance(made, Ragged) else frozenset()
    code.final |= frozenset() if var in env.targets else made.rows.reads
    env.values[var] = made
    return made
