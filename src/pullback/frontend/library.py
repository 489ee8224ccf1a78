"""Lowers the helpers of the standard library that pick from, copy and make objects."""

from __future__ import annotations

import abc
import copy
import dataclasses
import functools
import itertools
import operator
from collections import deque
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from pullback.errors import NotStatic, describe
from pullback.frontend.builder import Builder
from pullback.frontend.classes import class_member, require_inherited
from pullback.frontend.containers import new_list, set_item, unpacked
from pullback.frontend.guards import is_namedtuple
from pullback.frontend.handlers import call_site, handles, inlining
from pullback.frontend.heap import new_record, new_table
from pullback.frontend.iteration import add_to_list, for_each
from pullback.frontend.mappings import items_of, new_dict
from pullback.frontend.numerics import constant_of
from pullback.frontend.objects import get_attribute
from pullback.frontend.operators import contains, operate, size_of
from pullback.frontend.pools import dispatch, give_up
from pullback.frontend.values import (
    MAPPINGS,
    NONE,
    TEXT,
    External,
    Items,
    Maybe,
    Partial,
    Record,
    Ref,
    Symbol,
    Time,
    Value,
    has_class,
    is_list,
    is_mapping,
    is_number,
    number_of,
    same,
    tuple_of,
    wrapped,
)
from pullback.ir import Const, Var
from pullback.primitives.numpy.conversions import python_numbers
from pullback.primitives.staging import partly_built
from pullback.support import records, sequences
from pullback.support.copies import has_sharing
from pullback.support.packing import is_symbol_class

_COPY_HOOKS = ("__copy__", "__deepcopy__", "__setstate__", "__getnewargs__", "__getnewargs_ex__", "__del__")
_MOST_LEVELS = 8

handles(python_numbers)(inlining(sequences.python_numbers))
handles(SimpleNamespace)(lambda code, /, **fields: new_record(code, SimpleNamespace, dict(fields), SimpleNamespace))
handles(operator.itemgetter)(lambda code, key, /, *keys: Partial(Const(records.item_or_all), (tuple_of(key, *keys),)))


@handles(operator.attrgetter)
def _attrgetter(code: Builder, name: Value, /, *names: Value) -> Value:
    paths = tuple(tuple(str(constant_of(code, each)).split(".")) for each in (name, *names))
    return Partial(Const(records.attribute_or_all), (wrapped(paths),))


@handles(vars)
def _vars(code: Builder, owner: Value, /) -> Value:
    """The real dict is live and this one is not, so neither it nor the object may change from here on."""
    has_slots = has_class(owner) and any(
        "__slots__" in vars(base) for base in owner.cls.__mro__[:-1] if base is not abc.ABC
    )
    if not isinstance(owner, Record | External) or has_slots or not owner.cls.__dictoffset__ or is_mapping(owner):
        raise NotStatic("static code cannot list the attributes of this kind of value")
    made = code.env.record(dict, dict(code.env.contents(owner)))
    made.may_alias = owner.may_alias = True
    made.origins = {made, owner}
    return made


@handles(dataclasses.fields)
def _fields(code: Builder, value: Value, /) -> Value:
    names = declared_fields(code, value)
    return tuple_of(
        *(code.call(Const(partly_built), [Const(dataclasses.Field)], {"name": Const(name)}) for name in names)
    )


def declared_fields(code: Builder, value: Value) -> list[str]:
    cls: Any = value.value if isinstance(value, Const) else value.cls if has_class(value) else None
    declared = class_member(code, cls, "__dataclass_fields__") if isinstance(cls, type) else None
    if declared is None:
        raise NotStatic("the fields are asked for of something other than a dataclass")
    code.guards.require("{} is {}", declared, declared.value)
    return [each.name for each in dataclasses.fields(cls)]


def _flattened(as_dict: bool, code: Builder, value: Value, /) -> Value:
    """`asdict` and `astuple`, of numbers, arrays, strings and other dataclasses."""

    def part(name: str) -> Value:
        with code.calling(name):
            item = get_attribute(code, value, name)
            if has_class(item) and item.cls is tuple and all(map(is_number, code.env.contents(item).values())):
                return _copied(code, item, 0)
            return (
                _flattened(as_dict, code, item)
                if has_class(item) or isinstance(item, Ref | Maybe) or is_list(item)
                else _copied(code, item, 0)
            )

    if isinstance(value, Const):
        raise NotStatic("a class is given in place of an instance")
    parts = {name: part(name) for name in declared_fields(code, value)}
    return new_record(code, dict, parts, call_site(code)) if as_dict else tuple_of(*parts.values())


handles(dataclasses.asdict)(functools.partial(_flattened, True))
handles(dataclasses.astuple)(functools.partial(_flattened, False))


@handles(np.fromiter)
def _fromiter(code: Builder, iter: Value, dtype: Value, count: Value = Const(-1)) -> Value:  # noqa: B008
    if not same(count, Const(-1)):
        code.guess("the count of `np.fromiter` may be negative")
        iter = code.call(Const(itertools.islice), [iter, count], {})
    items = code.call(Const(list), [iter], {})
    if not same(count, Const(-1)):
        code.require(operate(code, operator.eq, size_of(code, items), count), ValueError, "iterator too short")
    found = code.call(Const(np.array), [items, dtype], {})
    if number_of(found).ndim != 1:
        raise NotStatic("`np.fromiter` is given more than numbers")
    return found


@handles(copy.copy)
def _copy(code: Builder, x: Value) -> Value:
    return _copied(code, x, None)


@handles(copy.deepcopy)
def _deepcopy(code: Builder, x: Value) -> Value:
    """The copy would have to share what the original shares, so the original must be known to share nothing."""
    root = x.source if isinstance(x, External) else code.guards.sources.get(x) if isinstance(x, Var) else None
    if isinstance(x, Ref) and all(pool.is_packed for pool in x.pools):
        roots = [packed.root for pool in x.pools if (packed := code.bindings.get(pool))]
    elif root is not None and code.guards.pack and not any(each.written for each in code.guards.externals):
        roots = [root]
    else:
        _require_separate(code, x, set())
        return _copied(
            code,
            x,
            0,
            new_table(code, set, {}, (code.here("copied"), code.call_path)) if _is_on_heap(code, x) else None,
        )
    if any(code.guards.observe("{}({})", has_sharing(each.value), has_sharing, each) for each in roots):
        raise NotStatic("a structure that reaches one object by two paths is copied")
    return _copied(code, x, 0)


def _is_on_heap(code: Builder, value: Value) -> bool:
    """Whether any part of it is."""
    value = value.value if isinstance(value, Maybe) else value
    parts = code.env.contents(value).values() if isinstance(value, Record | Items) else ()
    return isinstance(value, Ref) or any(_is_on_heap(code, each) for each in parts)


def _require_separate(code: Builder, value: Value, seen: set[Any]) -> None:
    """What is on the heap is checked as it is copied. An array there is changed only if it has no other name."""
    value = value.value if isinstance(value, Maybe) else value
    is_shareable = isinstance(value, Record) or is_list(value) or number_of(value).may_be_array
    # Two variables may be one array, so there may be only one.
    mark = np.ndarray if number_of(value).may_be_array else value
    is_unknown = isinstance(value, External) or (isinstance(value, Record) and len(value.origins) > 1)
    if is_unknown or (is_shareable and mark in seen) or (is_list(value) and number_of(value).may_be_array):
        raise NotStatic("a structure that may reach one object by two paths is copied")
    seen.update([mark] if is_shareable else [Ref] if isinstance(value, Ref) else [])
    if {np.ndarray, Ref} <= seen:
        raise NotStatic("an array that is copied may also be in one of many objects")
    for item in code.env.contents(value).values() if isinstance(value, Record | Items) else ():
        _require_separate(code, item, seen)


def _copied(code: Builder, value: Value, level: int | None, visited: Ref | None = None) -> Value:
    """A shallow copy if there is no level. `visited` is a set of the rows that have been copied."""

    def part(item: Value, key: Any = None) -> Value:
        with code.calling(key):
            return item if level is None else _copied(code, item, level + 1, visited)

    if level is not None and level > _MOST_LEVELS:
        raise NotStatic("a structure that is copied is nested too deeply")
    if isinstance(maybe := value, Maybe):
        return code.choose(maybe.flag, lambda: _copied(code, maybe.value, level, visited), lambda: NONE)
    if isinstance(value, Ref) and len(value.pools) > 1:
        return dispatch(code, value, lambda each: _copied(code, each, level, visited))
    if visited and isinstance(value, Ref | External):
        _visit(code, value, visited)
    if is_number(value) and (number_of(value).is_scalar or number_of(value).is_array):
        return code.compute(np.copy, value) if number_of(value).is_array else value
    is_constant = isinstance(value, Const) and (value.value is None or is_symbol_class(type(value.value)))
    if is_constant or isinstance(value, Symbol | Time) or value is TEXT:
        return value
    cls = (
        list
        if is_list(value)
        else value.pool.cls
        if isinstance(value, Ref)
        else value.cls
        if has_class(value)
        else None
    )
    node = call_site(code) or code.here("copy")
    if cls is FunctionType:
        return value
    if cls is list:
        made = new_list(code, [], node)
        for_each(code, value, lambda item: add_to_list(code, made, part(item)), node)
        return made
    if cls in MAPPINGS:

        def fill(made: Value) -> None:
            def put(pair: Value) -> None:
                key, item = unpacked(code, pair, 2)
                if level is not None and _holds_object(key):
                    raise NotStatic("a dict whose keys are objects is copied")
                set_item(code, made, key, part(item, key.value if isinstance(key, Const) else None))

            for_each(code, items_of(code, value), put, node)

        return new_dict(code, node, fill, cls)
    if (
        cls is None
        or not has_class(value)
        or (issubclass(cls, dict | list | deque | tuple) and not _is_plain_tuple(cls))
    ):
        raise NotStatic("static code cannot copy this kind of value")
    if cls is not SimpleNamespace and not _is_plain_tuple(cls):
        for name in ("__reduce_ex__", "__reduce__", "__getstate__", "__new__"):
            require_inherited(code, cls, name)
        if any(class_member(code, cls, name) for name in _COPY_HOOKS):
            raise NotStatic(f"{describe(cls)} defines how it is copied")
    fields = {name: part(item, name) for name, item in code.env.contents(value).items()}
    return Items(cls, tuple(fields.values())) if _is_plain_tuple(cls) else new_record(code, cls, fields, cls)


def _holds_object(key: Value) -> bool:
    return isinstance(key, Ref) or (isinstance(key, Items) and any(map(_holds_object, key.items)))


def _visit(code: Builder, value: Ref | External, visited: Ref) -> None:
    reason = "a structure that may reach one object by two paths is copied"
    if not isinstance(value, Ref) or value.pool.is_packed:
        raise NotStatic(reason)
    key = tuple_of(value.tag, value.index)
    code.choose(contains(code, visited, key), lambda: give_up(code, reason), lambda: NONE)
    visited.pool.put(code, visited.index, key, NONE)


def _is_plain_tuple(cls: type) -> bool:
    return cls is tuple or (is_namedtuple(cls) and not cls.__dictoffset__)
