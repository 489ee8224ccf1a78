"""Lowers `vmap` to a loop over the items, and that to operations on whole batches where it can."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.arrays import load, shape_of, store
from pullback.frontend.builder import Builder
from pullback.frontend.custom import writes_outside
from pullback.frontend.handlers import PUBLIC, handles
from pullback.frontend.in_step import InStep
from pullback.frontend.iteration import all_items
from pullback.frontend.numerics import constant_of
from pullback.frontend.values import (
    Closure,
    External,
    GuardedPath,
    Items,
    Partial,
    Record,
    Value,
    atom,
    is_list,
    is_number,
    number_of,
    tuple_of,
    variable,
)
from pullback.frontend.vectorising import ALL, Vectoriser, broadcast, is_product
from pullback.ir import Atom, Const, Var
from pullback.ir.invariance import split_by_invariance
from pullback.ir.types import BOOL, ListOf
from pullback.tree.axes import axes_of_children, is_axis

_FIRST = Const(0)
_DEEPEST = 20
# Builds a value, given what stands for each of its arrays.
Template = Callable[[Callable[[int], Value]], Value]
Leaves = list[tuple[Atom, int | None]]


def _contents(code: Builder, value: Value) -> tuple[type, dict[Any, Value]] | None:
    if is_list(value) and value in code.guards.sources:
        return list, dict(enumerate(all_items(code, value)))
    if isinstance(value, Items | Record | External) and value.cls not in (slice, FunctionType):
        return value.cls, code.env.contents(value)
    return None


def _axes(code: Builder, value: Value) -> Any:
    if (found := _contents(code, value := code.env.opened(value))) is None:
        if not is_axis(axis := constant_of(code, value)):
            raise NotStatic("an axis of `vmap` is not valid")
        return axis
    parts = {key: _axes(code, item) for key, item in found[1].items()}
    return tuple(parts.values()) if issubclass(found[0], list | tuple) else parts


def _template(code: Builder, value: Value, axes: Any, leaves: Leaves, is_result: bool, depth: int = 0) -> Template:
    """What is mapped or stacked joins `leaves`."""
    if axes is None and not is_result:
        return lambda _: value
    value, start = code.env.opened(value), len(leaves)
    if (found := _contents(code, value)) is not None and depth < _DEEPEST:
        cls, contents = found
        pairs = zip(contents.items(), axes_of_children(axes, cls, contents, "axes", "a value"), strict=True)
        parts = {key: _template(code, item, part, leaves, is_result, depth + 1) for (key, item), part in pairs}

        def built(leaf: Callable[[int], Value]) -> Value:
            items = {key: part(leaf) for key, part in parts.items()}
            return Items(cls, tuple(items.values())) if issubclass(cls, tuple) else code.env.record(cls, items)

        return built if is_result or len(leaves) > start else lambda _: value
    if (
        is_axis(axes)
        and is_number(value)
        and (is_result or number_of(value).may_be_array or number_of(value).has_dtype("fc"))
    ):
        ndim = number_of(value).ndim
        if ndim is None or not (axes is None or -ndim - is_result <= axes < ndim + is_result):
            raise NotStatic("an axis of `vmap` may be out of range")
        leaves.append((value, None if axes is None else int(axes) % (ndim + is_result)))
        return lambda leaf: leaf(start)
    is_function = isinstance(value, Closure | Partial) or (isinstance(value, External) and value.cls is FunctionType)
    if is_axis(axes) and (isinstance(value, Const) or (not is_result and (is_function or is_number(value)))):
        return lambda _: value
    raise NotStatic("`vmap` takes or gives a value whose structure is not fixed")


def _length(code: Builder, mapped: Leaves) -> Atom:
    first, *others = (atom(shape_of(code, variable(array)).items[axis or 0]) for array, axis in mapped)
    tests = [code.simple(operator.eq, BOOL, first, length) for length in others]
    for test in (*tests, code.simple(operator.gt, BOOL, first, _FIRST)):
        code.require(test, ValueError, "the mapped axes of `vmap` are empty, or have different lengths")
    return first


def batched(
    code: Builder,
    f: Value,
    in_axes: Value,
    out_axes: Value,
    args: list[Value],
    kwargs: dict[str, Value],
    prefers_loop: bool = False,
    in_step: bool = False,
) -> Value:
    """With `prefers_loop`, whole batches are taken only if that makes products of vectors into one of matrices.

    With `in_step`, they go through loops too. That is for items that share much of the work in those.
    """
    axes, out = axes_of_children(_axes(code, in_axes), tuple, range(len(args)), "axes", "a call"), _axes(code, out_axes)
    mapped: Leaves = []
    given = []
    for arg, axis in (*zip(args, axes, strict=True), *((arg, 0) for arg in kwargs.values())):
        before = len(mapped)
        given.append(_template(code, arg, axis, mapped, False))
        if len(mapped) == before and isinstance(axis, int) and len(given) <= len(args):
            raise NotStatic("an argument of `vmap` has no array to map")
    if not mapped:
        raise NotStatic("`vmap` maps no array")
    count = _length(code, mapped)
    items: list[Var] = []
    results: Leaves = []
    templates: list[Template] = []

    def step(index: Var) -> None:
        items[:] = [load(code, variable(x), tuple_of(*[ALL] * (axis or 0), index), safe=True) for x, axis in mapped]
        values = [each(items.__getitem__) for each in given]
        found = code.call(f, values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True)))
        results.clear()
        templates[:] = [_template(code, found, out, results, True)]

    code.loop(code.here("vmap"), (count,), step, None)
    if not isinstance(loop := code.block.pop(), ir.Loop) or not templates:
        raise NotStatic("the function of `vmap` always raises")
    stacks = _stacked(code, loop, dict(zip(items, mapped, strict=True)), results, prefers_loop, in_step)
    return templates[0](stacks.__getitem__)


def _stacked(
    code: Builder,
    loop: ir.Loop,
    items: dict[Var, tuple[Atom, int | None]],
    results: Leaves,
    prefers_loop: bool,
    in_step: bool,
) -> list[Value]:
    ops = ir.walk_with_callees(loop.body)
    is_pure = not (loop.carried or writes_outside(loop.body) or any(getattr(op, "effect", False) for op in ops))
    if is_pure:
        before, loop.body = split_by_invariance(loop)
        code.block += before
    varying = {var for op in ir.walk([loop]) for var in op.defined()}
    if any(axis is None and (leaf in varying or not is_pure) for leaf, axis in results):
        raise NotStatic("a result of `vmap` that is not stacked may differ between items")
    stacked, count = [leaf for leaf, axis in results if axis is not None], loop.bounds[0]
    found = None
    with contextlib.suppress(NotStatic), code.nested() as (block, _):
        in_step &= any(isinstance(op, ir.Loop) for op in ir.walk(loop.body))
        if is_pure and (in_step or not prefers_loop or any(map(_is_product, loop.body))):
            whole = {item: _moved(code, array, axis or 0, 0) for item, (array, axis) in items.items()}
            found = (InStep if in_step else Vectoriser)(code, count, whole).run(loop.body, stacked)
    code.block += block if found is not None else []
    made = iter(_in_a_loop(code, loop, stacked, varying if is_pure else None) if found is None else found)
    return [leaf if axis is None else _moved(code, next(made), 0, axis, is_copy=True) for leaf, axis in results]


def _is_product(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and is_product(op) and any(number_of(each).ndim == 2 for each in op.operands())


def _moved(code: Builder, array: Atom, source: int, destination: int, is_copy: bool = False) -> Var:
    if source != destination:
        array = code.compute(np.moveaxis, array, Const(source), Const(destination))
        array = code.compute(np.copy, array) if is_copy else array
    return variable(array)


def _in_a_loop(code: Builder, loop: ir.Loop, leaves: list[Atom], varying: set[Var] | None) -> list[Var]:
    """Emits the loop. An array whose shape is known only once it has been computed goes through a list."""
    assert loop.index is not None
    holders: dict[int, Var] = {}
    known = {*code.guards.sources, *(var for op in code.block for var in op.defined())}
    for at, leaf in enumerate(leaves):
        dtype = Const(np.result_type(*(kind.dtype for kind in number_of(leaf).members)))
        if number_of(leaf).is_scalar:
            holders[at] = variable(code.compute(np.empty, loop.bounds[0], dtype))
        elif len(number_of(leaf).members) > 1:
            raise NotStatic("a result of `vmap` is not of one type")
        elif isinstance(leaf, Var) and varying and leaf in varying and leaf.like in known:
            shape = tuple_of(loop.bounds[0], *shape_of(code, leaf.like).items)
            holders[at] = variable(code.compute(np.empty, shape, dtype))
        elif varying is None or leaf in varying:
            holders[at] = code.simple(list, ListOf(number_of(leaf)))
    with code.nested() as (block, _):
        for at, holder in holders.items():
            if is_list(holder):
                code.emit(ir.Append(code.line, holder, leaves[at] if varying else code.compute(np.copy, leaves[at])))
            else:
                store(code, holder, loop.index, leaves[at])
    loop.body += block
    code.emit(loop)
    holders |= {at: variable(code.compute(np.stack, holder)) for at, holder in holders.items() if is_list(holder)}
    return [holders.get(at) or broadcast(code, leaf, loop.bounds[0]) for at, leaf in enumerate(leaves)]


def _made() -> None:
    """Stands for a batched function that the code itself makes."""


@handles(_made)
def _call_made(code: Builder, f: Value, in_axes: Value, out_axes: Value, /, *args: Value, **kwargs: Value) -> Value:
    return batched(code, f, in_axes, out_axes, list(args), kwargs)


def _vmap(code: Builder, f: Value, in_axes: Value = _FIRST, out_axes: Value = _FIRST) -> Value:
    return Partial(Const(_made), tuple(map(code.env.opened, (f, in_axes, out_axes))))


def _call(code: Builder, own: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Of one that was made outside."""
    if not isinstance(own, GuardedPath):
        raise NotStatic("static code cannot call this kind of value")
    f, in_axes, out_axes = (code.env.opened(code.guards.attribute(own, x)) for x in ("function", "in_axes", "out_axes"))
    return batched(code, f, in_axes, out_axes, list(args), kwargs)


PUBLIC.update({"vmap": _vmap, "Batched.__call__": _call})
