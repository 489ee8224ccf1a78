"""Lowers the items of lists and dicts that are on the heap."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.pools import ZERO, dispatch, integer
from pullback.frontend.values import (
    NONE,
    Counted,
    External,
    NeedsHeap,
    Record,
    Ref,
    Stream,
    Symbol,
    Top,
    Value,
    atom,
    is_number,
    needs_cases,
    number_of,
    same,
    symbol_of,
    tuple_of,
)
from pullback.ir import Atom, Const
from pullback.ir.types import INT

# From an entry's key and value, which are read only if they are asked for, to an item of a dict's view.
View = Callable[[Callable[[], Value], Callable[[], Value]], Value]
VIEWS: dict[str, View] = {
    "keys": lambda key, value: key(),
    "values": lambda key, value: value(),
    "items": lambda key, value: tuple_of(key(), value()),
}


def heap_length(code: Builder, owner: Ref) -> Atom:
    return atom(dispatch(code, owner, lambda each: each.pool.length(code, each.index)))


def position(code: Builder, owner: Ref, index: Value) -> Atom:
    return position_among(code, heap_length(code, owner), index)


def position_among(code: Builder, length: Atom, index: Value) -> Atom:
    """Counted from the start, and within bounds."""
    index = code.present(index)
    if not (is_number(index) and number_of(index).is_scalar and number_of(index).only_dtypes("iu")):
        raise NotStatic("a list of varying length is indexed by something other than an integer")
    given = index if number_of(index) == INT else integer(code, int, index)
    is_negative = integer(code, operator.lt, given, ZERO)
    at = atom(code.choose(is_negative, lambda: integer(code, operator.add, given, length), lambda: given))
    tests = integer(code, operator.ge, at, ZERO), integer(code, operator.lt, at, length)
    code.require(integer(code, operator.and_, *tests), IndexError, "index out of range", is_exact=True)
    return at


def heap_view(code: Builder, owner: Ref, view: View) -> Stream:
    pool, row = owner.pool, owner.index

    def item(entry: Value) -> Value:
        return view(lambda: pool.key(code, atom(entry)), lambda: pool.value(code, atom(entry)))

    if entries := pool.counted(code, row):
        return Stream(Counted(entries.bounds, lambda at: item(entries.item(at))))

    def feed(body: Callable[[Value], None], stop: Any) -> None:
        pool.each_entry(code, row, lambda entry: body(item(entry)), stop)

    return Stream(feed=feed)


def symbols_equal(code: Builder, a: Value, b: Value, by_identity: bool = False) -> Atom | None:
    """If one is a symbol that is known only at run time, and that settles it."""
    if not (isinstance(a, Symbol) or isinstance(b, Symbol)):
        return None
    first, second = (symbol_of(each, code.facts.heap.number) for each in (a, b))
    if first and second and (by_identity or not (needs_cases(first.known) or needs_cases(second.known))):
        return integer(code, operator.eq, first.number, second.number)
    return Const(False) if same(a, NONE) or same(b, NONE) else None


def same_object(code: Builder, a: Value, b: Value) -> Atom | None:
    """`a is b`, if it takes more than knowing that one is a constant."""
    for each in (a, b):
        if isinstance(each, Top):
            raise each.error()
    if isinstance(a, Symbol) or isinstance(b, Symbol):
        is_singleton = any(isinstance(each, Const) and type(each.value) is not str for each in (a, b))
        if not is_singleton:
            raise NotStatic("static code does not track the identity of strings")
        return symbols_equal(code, a, b, by_identity=True) or Const(False)
    if isinstance(a, Ref) and isinstance(b, Ref):
        if any(pool.is_packed or pool.cls in (tuple, str) for pool in (*a.pools, *b.pools)):
            raise NotStatic("static code does not track the identity of the many objects that the caller gives")
        is_same_row = integer(code, operator.eq, a.index, b.index)
        return atom(code.choose(integer(code, operator.eq, a.tag, b.tag), lambda: is_same_row, lambda: Const(False)))
    if isinstance(a, Record | External) and isinstance(b, Record | External):
        if any(isinstance(each, Record) and len(each.origins) > 1 for each in (a, b)):
            raise NeedsHeap("static code does not track the identity of objects", a, b)
        if isinstance(a, External) and isinstance(b, External) and code.region is None:
            return Const(code.guards.observe("{} is {}", a.source.value is b.source.value, a.source, b.source))
        return Const(a is b) if isinstance(a, Record) or isinstance(b, Record) else None
    return None
