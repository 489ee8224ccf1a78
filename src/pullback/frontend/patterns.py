"""Lowers the patterns of `match`."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable

import gast

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.builtins import classes_of
from pullback.frontend.classes import class_member
from pullback.frontend.containers import get_item, with_entry
from pullback.frontend.expressions import assign, condition, evaluate
from pullback.frontend.iteration import all_items
from pullback.frontend.numerics import constant_of
from pullback.frontend.objects import get_attribute
from pullback.frontend.operators import identical, operate, size_of, truth_of
from pullback.frontend.pools import dispatch
from pullback.frontend.values import (
    FALSE,
    NONE,
    TRUE,
    Maybe,
    Ref,
    Symbol,
    Value,
    is_number,
    is_sequence,
    same,
)
from pullback.ir import Const
from pullback.syntax import build
from pullback.syntax.build import Node

# What is to be done once a pattern fits, given the names that it binds. It gives whether the case is taken.
Then = Callable[[dict[str, Value]], Value]
_MATCH_THEMSELVES = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)


def matches(code: Builder, case: Node, subject: Value) -> Value:
    def taken(bound: dict[str, Value]) -> Value:
        for name, value in bound.items():
            assign(code, build.target(name), value)
        return condition(code, case.guard) if case.guard else TRUE

    return _match(code, case.pattern, subject, taken)


def _when(code: Builder, test: Value, then: Callable[[], Value]) -> Value:
    return code.choose(truth_of(code, test), then, lambda: FALSE)


def _match(code: Builder, pattern: Node, value: Value, then: Then) -> Value:
    if isinstance(pattern, gast.MatchAs):
        own = {pattern.name: value} if pattern.name else {}
        return _match(code, pattern.pattern, value, lambda bound: then(bound | own)) if pattern.pattern else then(own)
    if isinstance(value, Maybe):
        return code.choose(
            value.flag, *(functools.partial(_match, code, pattern, x, then) for x in (value.value, NONE))
        )
    match pattern:
        case gast.MatchValue() if not same(value, NONE):
            return _when(code, operate(code, operator.eq, value, evaluate(code, pattern.value)), lambda: then({}))
        case gast.MatchValue():
            return _when(code, identical(code, value, evaluate(code, pattern.value)), lambda: then({}))
        case gast.MatchSingleton():
            return _when(code, identical(code, value, Const(pattern.value)), lambda: then({}))
        case gast.MatchOr():
            return _when(code, _any_matches(code, pattern.patterns, value), lambda: then({}))
    if isinstance(value, Ref) and len(value.pools) > 1:
        return dispatch(code, value, lambda each: _match(code, pattern, each, then))
    if isinstance(pattern, gast.MatchClass):
        cls = evaluate(code, pattern.cls)
        is_one = code.call(Const(isinstance), [value, cls], {})
        return _when(
            code, is_one, lambda: _match_all(code, _attributes(code, pattern, constant_of(code, cls), value), then)
        )
    return _match_container(code, pattern, value, then)


def _any_matches(code: Builder, patterns: list[Node], value: Value) -> Value:
    def binds_nothing(bound: dict[str, Value]) -> Value:
        if bound:
            raise NotStatic("the alternatives of a pattern bind names")
        return TRUE

    if not patterns:
        return FALSE
    first = _match(code, patterns[0], value, binds_nothing)
    return code.choose(first, lambda: TRUE, lambda: _any_matches(code, patterns[1:], value))


def _match_all(code: Builder, parts: Iterable[tuple[Node, Value]], then: Then) -> Value:
    if not (pairs := list(parts)):
        return then({})
    return _match(code, *pairs[0], lambda bound: _match_all(code, pairs[1:], lambda more: then(bound | more)))


def _attributes(code: Builder, pattern: Node, cls: type, value: Value) -> list[tuple[Node, Value]]:
    named = [
        (each, get_attribute(code, value, x)) for x, each in zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True)
    ]
    if cls in _MATCH_THEMSELVES and len(pattern.patterns) == 1:
        return [(pattern.patterns[0], value), *named]
    declared = class_member(code, cls, "__match_args__") if pattern.patterns else None
    names = [constant_of(code, x) for x in all_items(code, code.env.opened(declared))] if declared else []
    if len(names) < len(pattern.patterns) or not set(pattern.kwd_attrs).isdisjoint(names[: len(pattern.patterns)]):
        raise NotStatic("a pattern does not fit the attributes of its class")
    return [*((each, get_attribute(code, value, x)) for each, x in zip(pattern.patterns, names, strict=False)), *named]


def _match_container(code: Builder, pattern: Node, value: Value, then: Then) -> Value:
    classes = {str} if isinstance(value, Symbol) and value.known is None else _classes(code, value)
    is_items = is_sequence(value) or classes <= {list, tuple, deque}
    if is_items and isinstance(pattern, gast.MatchSequence):
        if any(isinstance(each, gast.MatchStar) for each in pattern.patterns):
            raise NotStatic("a pattern has a star")
        fits = operate(code, operator.eq, size_of(code, value), Const(len(pattern.patterns)))
        parts = ((each, get_item(code, value, Const(at))) for at, each in enumerate(pattern.patterns))
        return _when(code, fits, lambda: _match_all(code, parts, then))
    if classes == {dict} and isinstance(pattern, gast.MatchMapping) and not pattern.rest:
        return _match_entries(code, list(zip(pattern.keys, pattern.patterns, strict=True)), value, then)
    if is_items or is_number(value) or classes <= {str, type(None)}:
        return FALSE
    if classes == {dict} and isinstance(pattern, gast.MatchSequence):
        return FALSE
    raise NotStatic("static code does not know whether this value is a sequence or a mapping")


def _classes(code: Builder, value: Value) -> set[type]:
    return set(map(type, value.known or ())) if isinstance(value, Symbol) else classes_of(code, value)


def _match_entries(code: Builder, entries: list[tuple[Node, Node]], value: Value, then: Then) -> Value:
    if not entries:
        return then({})
    (key, pattern), *others = entries

    def found(item: Value) -> Value:
        return _match(code, pattern, item, lambda bound: _match_entries(code, others, value, lambda x: then(bound | x)))

    return with_entry(code, value, evaluate(code, key), found, lambda _: FALSE)
