"""Stand-ins for users' objects where C code would call their methods unseen.

A `__repr__`, `__lt__` or `__contains__` may fill a cache that later code reads, so it too must pass through the
runtime. Otherwise the cached value would be a constant.
"""

from __future__ import annotations

import heapq
import logging
from collections import deque
from typing import Any

from pullback.dynamic import attributes, coincidences, iteration, operators, subscripts
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import PLAIN, python_method, special_method
from pullback.syntax import source

_DEEPEST = 8
_AS_NUMBER = ("__float__", "__int__", "__index__")


def _users_method(value: Any, name: str) -> Function | None:
    method = python_method(value, name)
    return method if method and not source.is_library(method.__code__) else None


def _is_default(value: Any, name: str) -> bool:
    return special_method(type(value), name) is vars(object)[name]


class _Shown:
    """Format strings may read attributes and items, so every name is passed on."""

    def __init__(self, level: Level, value: Any) -> None:
        self.pair = level, value

    def __getattribute__(self, name: str) -> Any:
        level, value = _pair(self)
        return shown(level, attributes.get(level, value, name))

    def __getitem__(self, key: Any) -> Any:
        level, value = _pair(self)
        return shown(level, subscripts.getitem(level, value, key))

    def __repr__(self) -> Any:
        level, value = _pair(self)
        method = python_method(value, "__repr__")
        return level.callee(method)(value) if method else repr(value)

    def __str__(self) -> Any:
        level, value = _pair(self)
        if method := python_method(value, "__str__"):
            return level.callee(method)(value)
        return repr(self) if _is_default(value, "__str__") else str(value)

    def __format__(self, spec: str) -> Any:
        level, value = _pair(self)
        if method := python_method(value, "__format__"):
            return level.callee(method)(value, spec)
        return str(self) if _is_default(value, "__format__") and not spec else format(value, spec)


def _pair(stand_in: _Shown) -> Any:
    return object.__getattribute__(stand_in, "pair")


def shown(level: Level, value: Any, depth: int = _DEEPEST) -> Any:
    """Something that gives the same text as `value`."""
    cls = type(value)
    if cls in PLAIN:
        return value
    if cls in (list, tuple, dict) and depth:
        old = list(value.values() if cls is dict else value)
        new = [shown(level, item, depth - 1) for item in old]
        if all(a is b for a, b in zip(old, new, strict=True)):
            return value
        return dict(zip(value, new, strict=True)) if cls is dict else cls(new)
    has_own_text = any(_users_method(value, name) for name in ("__repr__", "__str__", "__format__"))
    is_builtin = isinstance(value, tuple | str | bytes) or any(hasattr(cls, name) for name in _AS_NUMBER)
    return _Shown(level, value) if has_own_text and not is_builtin else value


def logging_call(function: Function, level: Level, /, *args: Any, stacklevel: int = 1, **kwargs: Any) -> Any:
    """The record must name the user's line, which is one frame further up."""
    dispatched = [arg if isinstance(arg, logging.Logger | logging.LoggerAdapter) else shown(level, arg) for arg in args]
    return function(*dispatched, stacklevel=stacklevel + 1, **kwargs)


def compared(level: Level, value: Any) -> Any:
    """Something that compares as `value` does."""
    if type(value) is not tuple:
        return value if type(value) in PLAIN else operators.comparable(level, value)
    if PLAIN.issuperset(map(type, value)):
        return value
    items = tuple(compared(level, item) for item in value)
    return value if all(a is b for a, b in zip(value, items, strict=True)) else items


class _Searched:
    def __init__(self, level: Level, container: Any) -> None:
        self.level, self.container = level, container

    def __contains__(self, wanted: Any) -> bool:
        level, container = self.level, self.container
        if method := python_method(container, "__contains__"):
            return bool(level.callee(method)(container, wanted))
        stand_in = compared(level, wanted)
        return any(item is wanted or compared(level, item) == stand_in for item in iteration.iterate(level, container))


class _Watched(_Searched):
    def __contains__(self, wanted: Any) -> bool:
        if found := wanted in self.container:
            coincidences.note_member(self.level, wanted)
        return found


def searched(level: Level, container: Any) -> Any:
    """The right operand of `in`."""
    if level.originals:
        level.note_read(container)
    if type(container) in (dict, str, frozenset, range):
        return container
    if type(container) in (list, tuple, deque):
        is_routed = bool(container) and compared(level, container[0]) is not container[0]
    elif hasattr(type(container), "__contains__"):
        is_routed = python_method(container, "__contains__") is not None
    else:
        is_routed = bool(python_method(container, "__iter__") or python_method(container, "__getitem__"))
    if is_routed:
        return _Searched(level, container)
    return _Watched(level, container) if type(container) in (list, set, deque) else container


def sort(level: Level, items: list[Any], /, *, key: Any = None, reverse: Any = False) -> None:
    if key is None and PLAIN.issuperset(map(type, items)):
        list.sort(items, reverse=reverse)
        return
    rank: Function = (lambda item: item) if key is None else level.callee(key)
    list.sort(items, key=lambda item: compared(level, rank(item)), reverse=reverse)


def sorted_copy(level: Level, iterable: Any, /, **options: Any) -> list[Any]:
    items = list(iteration.iterate(level, iterable))
    sort(level, items, **options)
    return items


class _Heap:
    """The steps of `heapq`, comparison for comparison, so that ties fall the same way."""

    def __init__(self, level: Level, items: list[Any]) -> None:
        self.level, self.items = level, items

    def _less(self, a: Any, b: Any) -> bool:
        return bool(compared(self.level, a) < compared(self.level, b))

    def _rise(self, at: int, top: int) -> None:
        items = self.items
        while at > top and self._less(items[at], items[parent := (at - 1) // 2]):
            items[at], items[parent], at = items[parent], items[at], parent

    def _sink(self, top: int) -> None:
        items, at = self.items, top
        while (child := 2 * at + 1) < len(items):
            child += child + 1 < len(items) and not self._less(items[child], items[child + 1])
            items[at], items[child], at = items[child], items[at], child
        self._rise(at, top)

    def heapify(self) -> None:
        for at in reversed(range(len(self.items) // 2)):
            self._sink(at)

    def heappush(self, item: Any) -> None:
        self.items.append(item)
        self._rise(len(self.items) - 1, 0)

    def heapreplace(self, item: Any) -> Any:
        least, self.items[0] = self.items[0], item
        self._sink(0)
        return least

    def heappop(self) -> Any:
        last = self.items.pop()
        return self.heapreplace(last) if self.items else last

    def heappushpop(self, item: Any) -> Any:
        return self.heapreplace(item) if self._less(self.items[0], item) else item


def _on_heap(function: Function) -> Function:
    def call(level: Level, heap: Any, /, *args: Any) -> Any:
        if type(heap) is not list or not heap or compared(level, heap[0]) is heap[0]:
            return function(heap, *args)
        return getattr(_Heap(level, heap), function.__name__)(*args)

    return call


_HEAP_FUNCTIONS: list[Function] = [heapq.heapify, heapq.heappush, heapq.heappop, heapq.heapreplace, heapq.heappushpop]
HANDLERS: dict[Any, Function] = {
    sorted: sorted_copy,
    list.sort: sort,
    **{function: _on_heap(function) for function in _HEAP_FUNCTIONS},
}
