"""Lowers the constructors and methods of dicts."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.classes import class_member
from pullback.frontend.containers import is_dict, is_fixed, set_item, unpacked, with_entry
from pullback.frontend.handlers import call_site, handles, inlining
from pullback.frontend.heap import new_table, placed
from pullback.frontend.iteration import for_each, prefer_loop
from pullback.frontend.numerics import constant_of
from pullback.frontend.objects import get_attribute
from pullback.frontend.pools import ZERO, dispatch, give_up, integer
from pullback.frontend.references import VIEWS, View, heap_view
from pullback.frontend.values import (
    NONE,
    TRUE,
    UNBOUND,
    Closure,
    External,
    NeedsHeap,
    Record,
    Ref,
    Row,
    Stream,
    Value,
    has_class,
    is_mapping,
    is_on_heap,
    is_undecided,
    same,
    tuple_of,
    wrapped,
)
from pullback.ir import Const
from pullback.support import sequences
from pullback.support.packing import Form
from pullback.syntax import scopes


def new_dict(
    code: Builder, node: Any, fill: Callable[[Value], object], cls: type = dict, factory: Value = NONE
) -> Value:
    """A dict that `fill` gives its entries."""
    if code.facts.heap.sites.get((node, code.call_path), 0) > 1:
        fill(table := new_table(code, cls, {}, (node, code.call_path), factory))
        return table
    made = code.env.record(cls, {}, (node, code.call_path))
    made.factory = factory
    fill(made)
    return placed(code, made)


@handles(dict, dict.copy)
def _dict(code: Builder, source: Value | None = None, /, **entries: Value) -> Value:
    return new_dict(code, call_site(code), lambda made: _update(code, made, source, **entries))


@handles(OrderedDict)
def _ordered_dict(code: Builder, source: Value | None = None, /, **entries: Value) -> Value:
    return new_dict(code, call_site(code), lambda made: _update(code, made, source, **entries), OrderedDict)


@handles(defaultdict)
def _defaultdict(code: Builder, factory: Value = NONE, source: Value | None = None, /, **entries: Value) -> Value:
    is_closed = isinstance(factory, Closure) and not any(map(factory.frame.owner_of, scopes.read_names(factory.node)))
    if not ((is_closed and not getattr(factory, "defaults", None)) or isinstance(factory, Const | External)):
        raise NotStatic("the factory of a defaultdict reads local variables")
    return new_dict(code, call_site(code), lambda made: _update(code, made, source, **entries), defaultdict, factory)


@handles(Counter)
def _counter(code: Builder, source: Value = NONE, /) -> Value:
    _count(code, made := new_table(code, Counter, {}, (code.line, code.call_path)), source)
    return made


@handles(Counter.update)
def _count(code: Builder, owner: Value, source: Value = NONE, /) -> None:
    if is_dict(source := code.present(source)) or (isinstance(source, Ref) and not is_on_heap(source, Form.SEQUENCE)):
        raise NotStatic("a Counter is updated from a dict")
    if not same(source, NONE):
        code.call(Const(sequences.count_into), [owner, source], {})


@handles(dict.fromkeys)
def _from_keys(code: Builder, keys: Value, value: Value = NONE, /) -> Value:
    node = call_site(code)
    return new_dict(code, node, lambda made: for_each(code, keys, lambda key: set_item(code, made, key, value), node))


@handles(dict.get)
def _get(code: Builder, owner: Value, key: Value, default: Value = NONE) -> Value:
    return with_entry(code, owner, key, lambda value: value, lambda _: default)


@handles(dict.update, OrderedDict.update)
def _update(code: Builder, owner: Value, source: Value | None = None, /, **entries: Value) -> Value:
    def put(pair: Value) -> None:
        set_item(code, owner, *unpacked(code, pair, 2))

    def put_all(pairs: Value) -> None:
        if is_mapping(pairs):
            for key, value in code.env.contents(pairs).items():
                set_item(code, owner, wrapped(key), value)
        else:
            for_each(code, items_of(code, pairs) if is_dict(pairs) else pairs, put, code.here("pairs"))

    if source is not None:
        dispatch(code, code.present(source), put_all)
    for key, value in entries.items():
        set_item(code, owner, Const(key), value)
    return NONE


@handles(dict.setdefault, OrderedDict.setdefault)
def _setdefault(code: Builder, owner: Value, key: Value, default: Value = NONE, /) -> Value:
    def missing(key: Value) -> Value:
        set_item(code, owner, key, default)
        return default

    return with_entry(code, owner, key, lambda value: value, missing)


@handles(dict.pop, OrderedDict.pop, set.remove)
def pop_entry(code: Builder, owner: Value, key: Value, default: Value = UNBOUND, /) -> Value:
    if is_on_heap(owner, Form.MAPPING):
        return _pop_from_table(code, owner, key, default)
    if isinstance(owner, Ref) or not is_fixed(code, key):
        raise NeedsHeap("an entry that is known only at run time is removed from the caller's dict", owner)
    name, found = constant_of(code, key), _get(code, owner, key, default)
    if found is UNBOUND:
        code.throw(KeyError, Const(name))
    if code.env.field(owner, name) is not UNBOUND:
        code.env.replace_contents(
            owner, {each: item for each, item in code.env.contents(owner).items() if each != name}
        )
    return found


handles(set.discard)(lambda code, owner, item: pop_entry(code, owner, item, NONE))


def _pop_from_table(code: Builder, owner: Ref, key: Value, default: Value) -> Value:
    entry = owner.pool.find(code, owner.index, code.present(key))

    def take() -> Value:
        owner.pool.remove(code, owner.index, entry)
        return owner.pool.value(code, entry)

    def missing() -> Value:
        return give_up(code, "a key is missing") if default is UNBOUND else default

    return code.choose(integer(code, operator.ge, entry, ZERO), take, missing)


def _view(view: View, code: Builder, owner: Value) -> Value:
    def entry(key: Any) -> Value:
        return view(lambda: wrapped(key), lambda: code.env.field(owner, key))

    node = call_site(code)
    if is_undecided(owner):
        return Stream(
            feed=lambda body, stop: dispatch(
                code, owner, lambda x: for_each(code, _view(view, code, x), body, node, stop)
            )
        )
    if isinstance(owner, Row):
        keys = tuple_of(*map(wrapped, owner.pool.names))
        return Stream(
            feed=lambda body, stop: for_each(code, keys, lambda key: body(entry(constant_of(code, key))), node, stop)
        )
    if isinstance(owner, Ref):
        return heap_view(code, owner, view)
    # A dict's view is live, and this one is not, so the dict must not change from here on.
    assert isinstance(owner, Record | External)
    prefer_loop(code, owner, len(code.env.contents(owner)))
    owner.may_alias = True
    return Stream(tuple_of(*map(entry, code.env.contents(owner))))


items_of = functools.partial(_view, VIEWS["items"])
for _name, _kind in VIEWS.items():
    handles(getattr(dict, _name), getattr(OrderedDict, _name))(functools.partial(_view, _kind))


handles(OrderedDict.move_to_end)(inlining(sequences.move_to_end))


@handles(OrderedDict.popitem)
def _pop_item(code: Builder, owner: Value, last: Value = TRUE) -> Value:
    if constant_of(code, last):
        raise NotStatic("static code cannot take the last entry from a dict")
    code.guess("a dict may be empty, in code that has effects")
    with code.catching_by(None):
        return code.call(Const(sequences.pop_first), [owner], {})


@handles(dataclasses.replace)
def _replace(code: Builder, original: Value, /, **changes: Value) -> Value:
    original = code.present(original)
    if is_undecided(original):
        return dispatch(code, original, lambda each: _replace(code, each, **changes))
    declared = class_member(code, original.cls, "__dataclass_fields__") if has_class(original) else None
    if declared is None or not has_class(original):
        raise NotStatic("`replace` is given something other than a dataclass")
    code.guards.require("{} is {}", declared, declared.value)
    fields = dataclasses.fields(original.cls)
    if any(each.name in changes for each in fields if not each.init) or len(fields) != len(declared.value):
        raise NotStatic("`replace` is given a dataclass with fields that it cannot set")
    kept = {
        each.name: get_attribute(code, original, each.name) for each in fields if each.init and each.name not in changes
    }
    return code.call(Const(original.cls), [], kept | changes)
