"""Built-in functions that call the methods of a subclass, or of a wrapped mapping, where no level would see them."""

from __future__ import annotations

import bisect
import collections
import copy
import copyreg
import gc
from collections import OrderedDict, defaultdict, deque
from types import MappingProxyType
from typing import Any

import numpy as np

from pullback.dynamic import attributes, iteration, keys, subscripts
from pullback.dynamic.forms import transformed
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import python_method

_COUNT: Function = vars(collections)["_count_elements"]
_STATE_HOOKS = ("__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__")
_COPY_HOOKS = (*_STATE_HOOKS, "__reduce_ex__", "__setstate__", "__new__", "__setitem__", "append")


def _has(value: Any, *names: str) -> bool:
    return any(python_method(value, name) for name in names)


def _store_all(level: Level, table: Any, pairs: Any) -> None:
    for key, value in pairs:
        subscripts.setitem(level, table, key, value)


def _updating(method: Function) -> Function:
    """Unlike a dict, an `OrderedDict` stores by its class's `__setitem__`."""

    def update(level: Level, table: Any, /, *sources: Any, **entries: Any) -> Any:
        given = [iteration.pairs(level, each) for each in sources]
        if not _has(table, "__setitem__") or len(given) > 1:
            return method(table, *given, **entries)
        for source in (*given, entries):
            _store_all(level, table, dict(source).items() if hasattr(source, "keys") else source)
        return table if method.__name__ == "__ior__" else None

    return update


def _setdefault(level: Level, table: Any, key: Any, default: Any = None) -> Any:
    if not _has(table, "__setitem__", "__getitem__"):
        return keys.watching(OrderedDict.setdefault, level, table, key, default)
    if key in table:
        return subscripts.getitem(level, table, key)
    subscripts.setitem(level, table, key, default)
    return default


def _copy_ordered(level: Level, table: Any) -> Any:
    if not _has(table, "__init__", "__setitem__", "__getitem__"):
        return OrderedDict.copy(table)
    _store_all(
        level, made := level.callee(type(table))(), [(key, subscripts.getitem(level, table, key)) for key in table]
    )
    return made


def _copy_deque(level: Level, items: Any) -> Any:
    if not _has(items, "__init__"):
        return deque.copy(items)
    return level.callee(type(items))(items, *([] if items.maxlen is None else [items.maxlen]))


def is_rebuilt_unseen(value: Any) -> bool:
    """Whether C code that makes a container like this one, or copies from it, would run its class's own methods."""
    if isinstance(value, OrderedDict | defaultdict | deque):
        return any(python_method(value, name) for name in ("__init__", "__setitem__", "__getitem__"))
    return isinstance(value, dict) and all(python_method(value, name) for name in ("__iter__", "__getitem__"))


def _like(level: Level, model: Any, entries: Any) -> Any:
    """The dict that `|` starts from."""
    if isinstance(model, defaultdict):
        return level.callee(type(model))(model.default_factory, entries)
    return level.callee(type(model) if isinstance(model, OrderedDict) else dict)(entries)


def _copying(method: Function) -> Function:
    def copied(level: Level, table: Any) -> Any:
        model = {} if method is dict.copy else table
        return _like(level, model, table) if is_rebuilt_unseen(table) else method(table)

    return copied


def combined(level: Level, name: str, left: Any, right: Any) -> Any:
    """`|` of dicts, and `+` or `*` of a deque. None for any other operation."""
    if name == "or" and isinstance(left, dict) and isinstance(right, dict):
        goes_first = not isinstance(left, OrderedDict | defaultdict)
        made = _like(level, right if goes_first else left, left)
        level.callee(OrderedDict.update if isinstance(made, OrderedDict) else dict.update)(made, right)
        return made
    if name == "add" and isinstance(left, deque) and isinstance(right, deque):
        return deque.__iadd__(_copy_deque(level, left), iteration.iterate(level, right))
    items, times = (left, right) if isinstance(left, deque) else (right, left)
    return deque.__imul__(_copy_deque(level, items), times) if name == "mul" and isinstance(items, deque) else None


def _count(level: Level, counts: Any, items: Any) -> None:
    items = iteration.iterate(level, items)
    if not _has(counts, "get", "__setitem__") and isinstance(counts, dict) and {*map(type, counts.values())} <= {int}:
        return _COUNT(counts, items)  # type: ignore[no-any-return]
    get = level.callee(attributes.get(level, counts, "get"))
    _store_all(level, counts, ((item, level.add(get(item, 0), 1)) for item in items))  # type: ignore[attr-defined]
    return None


def _inserting(insort: Function, search: Function) -> Function:
    def insert(level: Level, a: Any, x: Any, *bounds: Any, key: Any = None, **named: Any) -> None:
        key = key and level.callee(key)
        if type(a) is list:
            return insort(a, x, *bounds, key=key, **named)  # type: ignore[no-any-return]
        at = search(a, key(x) if key else x, *bounds, key=key, **named)
        level.callee(attributes.get(level, a, "insert"))(at, x)
        return None

    return insert


def _through_proxy(name: str) -> Function:
    def call(level: Level, proxy: Any, /, *args: Any) -> Any:
        return level.callee(attributes.get(level, *gc.get_referents(proxy), name))(*args)  # type: ignore[call-arg]

    return call


def _reduce(level: Level, owner: Any, protocol: int) -> Any:
    """`object.__reduce_ex__`."""
    hooks = {name: level.callee(method) for name in _STATE_HOOKS if (method := python_method(owner, name))}
    if "__reduce__" in hooks:
        return hooks["__reduce__"](owner)
    if not hooks or protocol < 2:
        return object.__reduce_ex__(owner, protocol)
    if "__getnewargs_ex__" in hooks:
        args, kwargs = hooks["__getnewargs_ex__"](owner)
    else:
        args, kwargs = hooks.get("__getnewargs__", getattr(type(owner), "__getnewargs__", lambda _: ()))(owner), {}
    state = hooks.get("__getstate__", type(owner).__getstate__)(owner)
    items = iter(iteration.iterate(level, owner)) if isinstance(owner, list) else None
    pairs = iter(level.callee(attributes.get(level, owner, "items"))()) if isinstance(owner, dict) else None
    return vars(copyreg)["__newobj_ex__"], (type(owner), args, kwargs), state, items, pairs


def _copy(level: Level, x: Any) -> Any:
    if isinstance(x, np.ndarray) and not python_method(x, "__copy__"):
        return level.callee(np.ndarray.copy)(x, "K")
    level.note_read(x)
    if iteration.array_behind(x) is not None:
        function, positions = x.__reduce__()[1]
        return map(function, copy.copy(positions))
    if method := python_method(x, "__copy__"):
        return level.callee(method)(x)
    has_hooks = not isinstance(x, type) and (_has(x, *_COPY_HOOKS) or isinstance(x, deque | defaultdict))
    return transformed(level, copy.copy)(x) if has_hooks else copy.copy(x)  # type: ignore[arg-type]


HANDLERS: dict[Any, Function] = {
    **{method: _updating(method) for method in (OrderedDict.__init__, OrderedDict.update, OrderedDict.__ior__)},
    OrderedDict.setdefault: _setdefault,
    OrderedDict.copy: _copy_ordered,
    **dict.fromkeys((deque.copy, deque.__copy__), _copy_deque),
    **{method: _copying(method) for method in (dict.copy, defaultdict.copy, defaultdict.__copy__)},
    _COUNT: _count,
    bisect.insort_left: _inserting(bisect.insort_left, bisect.bisect_left),
    bisect.insort_right: _inserting(bisect.insort_right, bisect.bisect_right),
    **{
        vars(MappingProxyType)[name]: _through_proxy(name) for name in ("__getitem__", "get", "values", "items", "copy")
    },
    list.__setitem__: subscripts.builtin_setitem,
    object.__reduce_ex__: _reduce,
    copy.copy: _copy,
}
