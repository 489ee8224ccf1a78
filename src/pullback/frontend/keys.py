"""Hashes and compares the keys of dicts that are searched at run time."""

from __future__ import annotations

import functools
import operator
from typing import Any

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.classes import is_inherited
from pullback.frontend.pools import ONE, ZERO, dispatch, integer, repeat
from pullback.frontend.values import (
    FALSE,
    TRUE,
    Items,
    NeedsHeap,
    Record,
    Ref,
    Time,
    Value,
    atom,
    is_number,
    is_open_tuple,
    needs_cases,
    number_of,
    symbol_of,
)
from pullback.ir import Atom, Const
from pullback.ir.types import INT
from pullback.support.packing import mixed


def key_words(code: Builder, key: Value) -> tuple[Any, list[Atom]]:
    """What kind of key it is, and the integers that make it up."""
    if (symbol := symbol_of(key, code.facts.heap.number)) and not needs_cases(symbol.known):
        return "symbol", [symbol.number]
    if is_number(key) and number_of(key).is_scalar and number_of(key).only_dtypes("iu"):
        return "integer", [key if number_of(key) == INT else integer(code, int, key)]
    if isinstance(key, Time):
        return key.cls, [key.microseconds]
    if isinstance(key, Items) and key.cls is tuple:
        parts = [key_words(code, each) for each in key.items]
        return tuple(kind for kind, _ in parts), [word for _, words in parts for word in words]
    classes = [pool.cls for pool in key.pools] if isinstance(key, Ref) else [key.cls] if isinstance(key, Record) else []
    if classes and all(is_inherited(code, cls, name, object) for cls in classes for name in ("__eq__", "__hash__")):
        if not isinstance(key, Ref):
            raise NeedsHeap("an object is the key of a dict", key)
        if not any(pool.is_packed for pool in key.pools):
            return "object", [key.tag, key.index]
    raise NotStatic("a key that is known only at run time is not a string, an integer or a tuple of them")


def _length(code: Builder, key: Ref) -> Atom:
    return atom(dispatch(code, key, lambda each: each.pool.length(code, each.index)))


def _item(code: Builder, key: Ref, at: Atom) -> Value:
    return dispatch(code, key, lambda each: each.pool.item(code, each.index, at))


def hashed(code: Builder, seed: Atom, key: Value) -> Atom:
    if is_open_tuple(key):
        length = _length(code, key)
        return repeat(
            code,
            code.here("hash"),
            [ZERO, seed],
            lambda at, _: integer(code, operator.lt, at, length),
            lambda at, seed: [integer(code, operator.add, at, ONE), hashed(code, seed, _item(code, key, at))],
        )[1]
    if isinstance(key, Items) and key.cls is tuple:
        return functools.reduce(functools.partial(hashed, code), key.items, seed)
    for word in key_words(code, key)[1]:
        seed = atom(code.call(Const(mixed), [seed, word], {}))
    return seed


def are_equal(code: Builder, a: Value, b: Value) -> Atom:
    """Of two keys."""
    a, b = (b, a) if is_open_tuple(b) else (a, b)
    if is_open_tuple(a) and (is_open_tuple(b) or (isinstance(b, Items) and b.cls is tuple)):
        return _are_equal_tuples(code, a, b)
    if isinstance(a, Items) and isinstance(b, Items) and a.cls is b.cls is tuple and len(a.items) == len(b.items):
        tests = [are_equal(code, *pair) for pair in zip(a.items, b.items, strict=True)]
        return functools.reduce(functools.partial(integer, code, operator.and_), tests, atom(TRUE))
    (kind, words), (other_kind, others) = key_words(code, a), key_words(code, b)
    found: Atom = Const(kind == other_kind)
    for pair in zip(words, others, strict=True) if kind == other_kind else ():
        found = integer(code, operator.and_, found, integer(code, operator.eq, *pair))
    return found


def _are_equal_tuples(code: Builder, a: Ref, b: Ref | Items) -> Atom:
    length = _length(code, a)

    def by_items() -> Value:
        if isinstance(b, Items):
            return are_equal(code, Items(tuple, tuple(_item(code, a, Const(at)) for at in range(len(b.items)))), b)
        return repeat(
            code,
            code.here("equal"),
            [ZERO, TRUE],
            lambda at, is_same: integer(code, operator.and_, integer(code, operator.lt, at, length), is_same),
            lambda at, _: [
                integer(code, operator.add, at, ONE),
                are_equal(code, *(_item(code, x, at) for x in (a, b))),
            ],
        )[1]

    other = Const(len(b.items)) if isinstance(b, Items) else _length(code, b)
    return atom(code.choose(integer(code, operator.eq, length, other), by_items, lambda: FALSE))
