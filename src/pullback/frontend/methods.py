"""Lowers the constructors and methods of lists, tuples and deques, and the functions that keep a list in order."""

from __future__ import annotations

import bisect
import functools
import heapq
import operator
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from pullback.frontend.builder import Builder
from pullback.frontend.containers import is_fixed, new_list, on_heap
from pullback.frontend.handlers import call_site, handles, inlining
from pullback.frontend.heap import new_heap_list
from pullback.frontend.iteration import add_to_list, all_items, consumed, extend, fixed_items
from pullback.frontend.numerics import as_atom, constant_of, folded
from pullback.frontend.operators import truth_of
from pullback.frontend.pools import ZERO, dispatch, expect, integer, open_tuple
from pullback.frontend.references import position
from pullback.frontend.sets import in_any_order
from pullback.frontend.values import (
    NONE,
    External,
    Items,
    Maybe,
    Record,
    Ref,
    Stream,
    Value,
    is_list,
    is_mapping,
    is_number,
    is_sequence,
    number_of,
    same,
    tuple_of,
    wrapped,
)
from pullback.ir import Const, is_literal
from pullback.support import sequences
from pullback.support.checks import is_integer_tree

_FEW_TO_SORT = 4


@handles(list, list.copy)
def _list(code: Builder, source: Value | None = None) -> Value:
    made = new_list(code, [], call_site(code))
    if source is not None:
        extend(code, made, source, call_site(code))
    return made


@handles(tuple)
def _tuple(code: Builder, source: Value = tuple_of()) -> Value:  # noqa: B008
    if is_sequence(source) or (is_list(source) and source in code.guards.sources):
        return tuple_of(*all_items(code, source))
    items = _list(code, source)
    if isinstance(items, Record):
        return tuple_of(*all_items(code, items))
    extend(code, made := new_heap_list(code, tuple, [], code.call_path), items, code.here("tuple"))
    return made


@handles(open_tuple)
def _open_tuple(code: Builder, items: Items) -> Value:
    return new_heap_list(code, tuple, list(items.items), code.here("open tuple"))


@handles(deque)
def _deque(code: Builder, iterable: Value = tuple_of(), maxlen: Value = NONE) -> Value:  # noqa: B008
    most = None if same(maxlen, NONE) else code.compute(operator.index, maxlen)
    if most is not None:
        code.require(integer(code, operator.ge, most, ZERO), ValueError, "maxlen must be non-negative")
    extend(code, made := new_heap_list(code, deque, [], code.call_path, most), iterable, call_site(code))
    return made


@handles(list.append, deque.append)
def _append(code: Builder, owner: Value, item: Value) -> Value:
    add_to_list(code, owner, item)
    return NONE


@handles(list.extend, deque.extend)
def _extend(code: Builder, owner: Value, source: Value) -> Value:
    extend(code, owner, source, call_site(code))
    return NONE


def _take_end(code: Builder, owner: Value, is_first: bool) -> Value:
    def take(each: Ref) -> Value:
        item = each.pool.item(code, each.index, position(code, each, Const(0 if is_first else -1)))
        each.pool.drop(code, each.index, is_first)
        return item

    return dispatch(code, on_heap(owner), take)


handles(deque.popleft)(lambda code, owner: _take_end(code, owner, True))


handles(deque.pop)(lambda code, owner: _take_end(code, owner, False))


@handles(list.pop)
def _pop(code: Builder, owner: Value, index: Value = Const(-1)) -> Value:  # noqa: B008
    if isinstance(owner, Record) and is_fixed(code, index):
        items, at = all_items(code, owner), constant_of(code, index)
        if type(at) is int and -len(items) <= at < len(items):
            item = items.pop(at)
            code.env.replace_contents(owner, dict(enumerate(items)))
            return item
    if isinstance(index, Const) and (is_literal(index, 0) or is_literal(index, -1)):
        return _take_end(code, owner, index.value == 0)
    return _changing(sequences.pop_at, code, owner, index)


@handles(list.insert)
def _insert(code: Builder, owner: Value, index: Value, item: Value) -> Value:
    if not (isinstance(owner, Record) and is_fixed(code, index)):
        return _changing(sequences.insert, code, owner, index, item)
    items, at = all_items(code, owner), folded(code, operator.index, index).value
    code.env.replace_contents(owner, dict(enumerate([*items[:at], item, *items[at:]])))
    return NONE


@handles(list.reverse, deque.reverse)
def _reverse(code: Builder, owner: Value) -> Value:
    if not isinstance(owner, Record):
        return _changing(sequences.reverse, code, owner)
    code.env.replace_contents(owner, dict(enumerate(reversed(all_items(code, owner)))))
    return NONE


@handles(sorted)
def _sorted(code: Builder, iterable: Value, /, *, key: Value = NONE, reverse: Value = Const(False)) -> Value:  # noqa: B008
    if same(key, NONE):
        iterable = in_any_order(code, iterable)
    source = consumed(code, iterable)
    if isinstance(source, Stream):
        source.used = False
    items = fixed_items(code, source) if is_sequence(source) or is_mapping(source) else None
    is_plain = items is not None and same(key, NONE) and same(reverse, Const(False))
    if (
        items
        and is_plain
        and len(items) <= _FEW_TO_SORT
        and not all(map(_is_constant, items))
        and all(map(is_number, items))
    ):
        return new_list(code, _sorted_in_place(code, items), call_site(code))
    if items is None or not same(key, NONE) or not all(map(_is_constant, items)):
        return code.call(Const(sequences.in_order), [source, key, reverse], {})
    ordered = folded(code, lambda known, backwards: sorted(known, reverse=backwards), tuple_of(*items), reverse)
    return new_list(code, list(map(wrapped, ordered.value)), call_site(code))


def _sorted_in_place(code: Builder, items: list[Value]) -> list[Value]:
    """Their number stays known, so that they can make a key."""
    for item in items:
        _require_ordered(code, item)
    for end in range(len(items) - 1, 0, -1):
        for at in range(end):
            pair = items[at : at + 2]
            arms = (functools.partial(tuple_of, *each) for each in (pair[::-1], pair))
            items[at : at + 2] = all_items(code, code.choose(code.compute(operator.lt, *pair[::-1]), *arms))
    return items


def _is_constant(value: Value) -> bool:
    if isinstance(value, Items):
        return all(map(_is_constant, value.items))
    return isinstance(value, Const) and is_integer_tree(value.value)


@handles(sequences.require_ordered)
def _require_ordered(code: Builder, rank: Value) -> None:
    if isinstance(rank, Items):
        for part in rank.items:
            _require_ordered(code, part)
    elif is_number(rank) and number_of(rank).has_dtype("f") and number_of(rank).is_scalar:
        expect(code, code.compute(operator.eq, rank, rank), "a NaN is sorted or sought")


def _holds_object(rank: Value) -> bool:
    if isinstance(rank, Items | Maybe):
        return any(map(_holds_object, rank.items if isinstance(rank, Items) else [rank.value]))
    return isinstance(rank, Ref | Record | External)


@handles(sequences.require_apart)
def _require_apart(code: Builder, a: Value, b: Value, reverse: Value) -> None:
    if _holds_object(a):
        expect(code, truth_of(code, code.call(Const(sequences.precedes), [a, b, reverse], {})), "objects tie in a sort")


handles(sequences.as_number)(as_atom)


def _changing(body: Callable[..., Any], code: Builder, owner: Value, /, *args: Value, **kwargs: Value) -> Value:
    return code.call(Const(body), [on_heap(owner), *args], kwargs)


for _name in ("count", "index"):
    handles(*(getattr(cls, _name) for cls in (list, tuple, deque)))(inlining(getattr(sequences, _name)))
for _name in ("bisect_left", "bisect_right", "insort_left", "insort_right"):
    handles(getattr(bisect, _name))(inlining(getattr(sequences, _name)))
for _name in ("remove", "clear"):
    handles(getattr(list, _name), getattr(deque, _name))(functools.partial(_changing, getattr(sequences, _name)))
for _name in ("heappush", "heappop", "heapreplace", "heappushpop", "heapify"):
    handles(getattr(heapq, _name))(functools.partial(_changing, getattr(sequences, _name)))
handles(list.sort)(functools.partial(_changing, sequences.sort))
handles(deque.appendleft)(functools.partial(_changing, sequences.append_left))
handles(deque.rotate)(functools.partial(_changing, sequences.rotate))
for _name in ("nsmallest", "nlargest"):
    handles(getattr(heapq, _name))(inlining(getattr(sequences, _name)))
handles(Counter.most_common)(inlining(sequences.most_common))
