"""Lowers the constructors and methods of lists, tuples and dicts."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable

from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.containers import new_list
from pullback.frontend.handlers import call_site, handles
from pullback.frontend.iteration import add_to_list, all_items, extend
from pullback.frontend.numerics import constant_of, folded
from pullback.frontend.values import (
    NONE,
    UNBOUND,
    External,
    Record,
    Stream,
    Value,
    is_mapping,
    is_sequence,
    tuple_of,
    wrapped,
)
from pullback.ir import Const


@handles(list, list.copy)
def _list(code: Builder, source: Value | None = None) -> Value:
    made = new_list(code, [], call_site(code))
    if source is not None:
        extend(code, made, source, call_site(code))
    return made


handles(tuple)(lambda code, source=tuple_of(): tuple_of(*all_items(code, source)))  # noqa: B008


@handles(list.append)
def _append(code: Builder, owner: Value, item: Value) -> Value:
    add_to_list(code, owner, item)
    return NONE


@handles(list.extend)
def _extend(code: Builder, owner: Value, source: Value) -> Value:
    extend(code, owner, source, call_site(code))
    return NONE


@handles(list.pop)
def _pop(code: Builder, owner: Value, index: Value = Const(-1)) -> Value:  # noqa: B008
    items, at = _own_items(code, owner), constant_of(code, index)
    if type(at) is not int or not -len(items) <= at < len(items):
        raise NotStatic("an item is popped that the list does not have")
    item = items.pop(at)
    code.env.replace_contents(owner, dict(enumerate(items)))
    return item


@handles(list.insert)
def _insert(code: Builder, owner: Value, index: Value, item: Value) -> Value:
    items, at = _own_items(code, owner), folded(code, operator.index, index).value
    code.env.replace_contents(owner, dict(enumerate([*items[:at], item, *items[at:]])))
    return NONE


@handles(list.reverse)
def _reverse(code: Builder, owner: Value) -> Value:
    code.env.replace_contents(owner, dict(enumerate(reversed(_own_items(code, owner)))))
    return NONE


def _own_items(code: Builder, owner: Value) -> list[Value]:
    if not is_sequence(owner):
        raise NotStatic("a list of varying length is changed other than at its end")
    return all_items(code, owner)


@handles(dict, dict.copy)
def _dict(code: Builder, source: Value | None = None, /, **entries: Value) -> Value:
    if source is None or is_mapping(source):
        return code.env.record(dict, {**(code.env.contents(source) if source else {}), **entries})
    pairs = [all_items(code, pair) for pair in all_items(code, source)]
    return code.env.record(dict, {**{constant_of(code, key): value for key, value in pairs}, **entries})


@handles(dict.get)
def _get(code: Builder, owner: Value, key: Value, default: Value = NONE) -> Value:
    found = code.env.field(owner, constant_of(code, key))
    return default if found is UNBOUND else found


@handles(dict.update)
def _update(code: Builder, owner: Value, source: Value | None = None, /, **entries: Value) -> Value:
    for key, value in code.env.contents(_dict(code, source, **entries)).items():
        code.env.set_field(owner, key, value)
    return NONE


@handles(dict.setdefault)
def _setdefault(code: Builder, owner: Value, key: Value, default: Value = NONE, /) -> Value:
    if code.env.field(owner, constant_of(code, key)) is UNBOUND:
        code.env.set_field(owner, constant_of(code, key), default)
    return _get(code, owner, key)


@handles(dict.pop)
def _pop_entry(code: Builder, owner: Value, key: Value, default: Value = UNBOUND, /) -> Value:
    name, found = constant_of(code, key), _get(code, owner, key, default)
    if found is UNBOUND:
        code.throw(KeyError, Const(name))
    if code.env.field(owner, name) is not UNBOUND:
        code.env.replace_contents(
            owner, {each: item for each, item in code.env.contents(owner).items() if each != name}
        )
    return found


def _view(code: Builder, owner: Value, entry: Callable[[Value, Value], Value]) -> Value:
    """A dict's view is live, and this one is not, so the dict must not change from here on."""
    assert isinstance(owner, Record | External)
    owner.may_alias = True
    return Stream(tuple_of(*(entry(wrapped(key), value) for key, value in code.env.contents(owner).items())))


for _class in (dict, OrderedDict):
    handles(_class.keys)(lambda code, owner: _view(code, owner, lambda key, value: key))
    handles(_class.values)(lambda code, owner: _view(code, owner, lambda key, value: value))
    handles(_class.items)(lambda code, owner: _view(code, owner, tuple_of))
