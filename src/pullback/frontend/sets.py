"""Lowers the constructor, methods and operators of sets. One that the code makes is a dict without values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeGuard

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.handlers import handles, inlining
from pullback.frontend.heap import Tables, new_table
from pullback.frontend.iteration import for_each
from pullback.frontend.numerics import negated
from pullback.frontend.pools import dispatch
from pullback.frontend.values import NONE, Ref, Stream, Value, atom, tuple_of
from pullback.ir import Const
from pullback.support import sets

_ALGEBRA: dict[Any, str] = {
    operator.or_: "union",
    operator.and_: "intersection",
    operator.sub: "difference",
    operator.xor: "symmetric_difference",
}
_TESTS: dict[Any, Any] = {operator.le: sets.issubset, operator.ge: sets.issuperset, operator.eq: sets.are_equal}


def is_set(value: Value) -> TypeGuard[Ref]:
    return isinstance(value, Ref) and all(pool.cls in (set, frozenset) for pool in value.pools)


@handles(sets.in_any_order)
def in_any_order(code: Builder, items: Value) -> Value:
    if not is_set(items := code.present(items)):
        return items
    node = code.here("members")

    def feed_from(each: Ref, body: Callable[[Value], None], stop: Any) -> None:
        if isinstance(pool := each.pool, Tables):
            pool.each_as_added(code, each.index, lambda at: body(pool.key(code, atom(at))), stop)
        else:
            for_each(code, each, body, node, stop)

    return Stream(feed=lambda body, stop: dispatch(code, items, lambda each: feed_from(each, body, stop)))


@handles(set, set.copy)
def new_set(code: Builder, source: Value = tuple_of()) -> Value:  # noqa: B008
    made = new_table(code, set, {}, (code.line, code.call_path))
    for_each(code, in_any_order(code, source), lambda item: _add(code, made, item), code.here("set"))
    return made


handles(sets.searchable)(lambda code, other: other if is_set(other) else new_set(code, other))


@handles(set.add)
def _add(code: Builder, owner: Ref, item: Value) -> None:
    owner.pool.put(code, owner.index, code.present(item), NONE)


for _name in (*_ALGEBRA.values(), "update", *(f"{each}_update" for each in [*_ALGEBRA.values()][1:])):
    handles(getattr(set, _name))(inlining(getattr(sets, _name)))
for _name in ("issubset", "issuperset", "isdisjoint"):
    handles(getattr(set, _name), getattr(frozenset, _name))(inlining(getattr(sets, _name)))


def operate_on_sets(code: Builder, function: Callable[..., Any], left: Ref, right: Ref) -> Value:
    if function is operator.ne:
        return negated(code, atom(operate_on_sets(code, operator.eq, left, right)))
    if function in _TESTS:
        return code.call(Const(_TESTS[function]), [left, right], {})
    if function not in _ALGEBRA or left.pool.cls is not set:
        raise NotStatic("static code does not have this operation on sets")
    return code.call(Const(getattr(sets, _ALGEBRA[function])), [left, right], {})


def update_set(code: Builder, function: Callable[..., Any], old: Ref, other: Ref) -> None:
    """`old |= other`, and its like."""
    if function not in _ALGEBRA or old.pool.cls is not set:
        raise NotStatic("static code does not have this operation on sets")
    name = "update" if function is operator.or_ else f"{_ALGEBRA[function]}_update"
    code.call(Const(getattr(sets, name)), [old, other], {})
