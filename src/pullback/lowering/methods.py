"""Lowers the constructors and methods of lists, tuples and dicts."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable

from pullback.errors import NotStatic
from pullback.ir import Const
from pullback.lowering.containers import is_mapping, is_sequence, wrapped
from pullback.lowering.handlers import call_site, handles, tuple_of
from pullback.lowering.objects import Objects
from pullback.lowering.values import (
    NONE,
    UNBOUND,
    Stream,
    Value,
)


@handles(list, list.copy)
def _list(code: Objects, source: Value = None) -> Value:
    made = code.new_list([], call_site(code))
    if source is not None:
        code.extend(made, source, call_site(code))
    return made


handles(tuple)(lambda code, source=tuple_of(): tuple_of(*code.all_items(source)))  # noqa: B008


@handles(list.append)
def _append(code: Objects, owner: Value, item: Value) -> Value:
    code.add_to_list(owner, item)
    return NONE


@handles(list.extend)
def _extend(code: Objects, owner: Value, source: Value) -> Value:
    code.extend(owner, source, call_site(code))
    return NONE


@handles(list.pop)
def _pop(code: Objects, owner: Value, index: Value = Const(-1)) -> Value:  # noqa: B008
    items, at = _own_items(code, owner), code.constant(index)
    if type(at) is not int or not -len(items) <= at < len(items):
        raise NotStatic("an item is popped that the list does not have")
    item = items.pop(at)
    code.replace_contents(owner, dict(enumerate(items)))
    return item


@handles(list.insert)
def _insert(code: Objects, owner: Value, index: Value, item: Value) -> Value:
    items, at = _own_items(code, owner), code.folded(operator.index, index).value
    code.replace_contents(owner, dict(enumerate([*items[:at], item, *items[at:]])))
    return NONE


@handles(list.reverse)
def _reverse(code: Objects, owner: Value) -> Value:
    code.replace_contents(owner, dict(enumerate(reversed(_own_items(code, owner)))))
    return NONE


def _own_items(code: Objects, owner: Value) -> list[Value]:
    if not is_sequence(owner):
        raise NotStatic("a list of varying length is changed other than at its end")
    return code.all_items(owner)


@handles(dict, dict.copy)
def _dict(code: Objects, source: Value = None, /, **entries: Value) -> Value:
    if source is None or is_mapping(source):
        return code.record(dict, {**(code.contents(source) if source else {}), **entries})
    pairs = [code.all_items(pair) for pair in code.all_items(source)]
    return code.record(dict, {**{code.constant(key): value for key, value in pairs}, **entries})


@handles(dict.get)
def _get(code: Objects, owner: Value, key: Value, default: Value = NONE) -> Value:
    found = code.field(owner, code.constant(key))
    return default if found is UNBOUND else found


@handles(dict.update)
def _update(code: Objects, owner: Value, source: Value = None, /, **entries: Value) -> Value:
    for key, value in code.contents(_dict(code, source, **entries)).items():
        code.set_field(owner, key, value)
    return NONE


@handles(dict.setdefault)
def _setdefault(code: Objects, owner: Value, key: Value, default: Value = NONE, /) -> Value:
    if code.field(owner, code.constant(key)) is UNBOUND:
        code.set_field(owner, code.constant(key), default)
    return _get(code, owner, key)


@handles(dict.pop)
def _pop_entry(code: Objects, owner: Value, key: Value, default: Value = UNBOUND, /) -> Value:
    name, found = code.constant(key), _get(code, owner, key, default)
    if found is UNBOUND:
        code.throw(KeyError, Const(name))
    if code.field(owner, name) is not UNBOUND:
        code.replace_contents(owner, {each: item for each, item in code.contents(owner).items() if each != name})
    return found


def _view(code: Objects, owner: Value, entry: Callable[[Value, Value], Value]) -> Value:
    """A dict's view is live, and this one is not, so the dict must not change from here on."""
    owner.entangled = True
    return Stream(tuple_of(*(entry(wrapped(key), value) for key, value in code.contents(owner).items())))


for _class in (dict, OrderedDict):
    handles(_class.keys)(lambda code, owner: _view(code, owner, lambda key, value: key))
    handles(_class.values)(lambda code, owner: _view(code, owner, lambda key, value: value))
    handles(_class.items)(lambda code, owner: _view(code, owner, tuple_of))
