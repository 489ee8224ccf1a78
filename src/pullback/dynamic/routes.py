"""For each function that has a record or a handler: what takes a level and the arguments of a call."""

from __future__ import annotations

import functools
import inspect
from collections import OrderedDict, defaultdict, deque
from types import (
    BuiltinFunctionType,
    ModuleType,
)
from typing import Any

import numpy as np

from pullback.dynamic import callbacks, coincidences, keys, protocols
from pullback.dynamic.entries import caller
from pullback.dynamic.level import Function, Level
from pullback.primitives.registry import (
    NonDifferentiable,
    PassThrough,
    built_in,
    find,
)
from pullback.support.times import TIMES

_UNTOUCHED = PassThrough()
UNKNOWN: Any = object()
WATCHERS = coincidences.WATCHERS | keys.WATCHERS
# By id, with the function itself. The route is None if it runs untouched.
known: dict[int, tuple[Any, Function | None]] = {}
# The descriptors behind the methods of built-in classes.
_descriptors: dict[tuple[type, str], Any] = {}
_OF_TYPE = ("__call__", "mro", "__subclasses__")
_COMMON = (list, tuple, dict, set, frozenset, deque, defaultdict, OrderedDict, str, np.ndarray, *TIMES)


def route_for(function: Any) -> Function | None:
    """UNKNOWN if it has none."""
    route = _unwatched(function)
    if route is UNKNOWN:
        return UNKNOWN  # type: ignore[no-any-return]
    if watcher := find(WATCHERS, function):
        route = functools.partial(watched, watcher, route or (lambda _, /, *args, **kwargs: function(*args, **kwargs)))
    # A bound method is made anew for each call.
    owner = getattr(function, "__self__", None)
    if owner is None or inspect.ismodule(owner) or function.__name__ == "__new__":
        known[id(function)] = function, route
    return route  # type: ignore[no-any-return]


def _unwatched(function: Any) -> Any:
    if handler := find(protocols.HANDLERS, function):
        return handler
    entry = built_in(function) or _entry_by_analogy(function)
    if entry is None:
        return UNKNOWN
    if isinstance(entry, NonDifferentiable) and getattr(function, "__module__", None) == "logging":
        return functools.partial(callbacks.logging_call, function)
    if isinstance(entry, PassThrough) and not (entry.iterates or entry.calls or entry.maps):
        return None
    if isinstance(entry, NonDifferentiable) and entry.effect and not entry.typed and function is not print:
        return None
    return caller(entry, function)


def watched(watcher: Function, route: Function, level: Level, /, *args: Any, **kwargs: Any) -> Any:
    result = route(level, *args, **kwargs)
    if args:
        watcher(level, (*args, *kwargs.values()) if kwargs else args, result)
    return result


def _entry_by_analogy(function: Any) -> Any:
    """NumPy's scalars have the methods of arrays, exceptions only store their arguments, and text's tests only read."""
    owner = getattr(function, "__objclass__", None) if inspect.ismethoddescriptor(function) else None
    if isinstance(function, BuiltinFunctionType) and function.__name__ == "__new__":
        owner = function.__self__
    if isinstance(owner, type) and issubclass(owner, np.generic):
        return built_in(getattr(np.ndarray, function.__name__, None))
    if owner is str and (function.__name__.startswith("is") or function.__name__.endswith("with")):
        return _UNTOUCHED
    return _UNTOUCHED if isinstance(owner, type) and issubclass(owner, BaseException) else None


def of_container(method: Any) -> Any:
    """The descriptor behind a method of a built-in container, once `unbound` has found it."""
    cls = type(method.__self__)
    return _descriptors.get((cls, method.__name__)) if type(cls) is type else None


def unbound(method: Any) -> Any:
    """The descriptor behind a built-in bound method."""
    owner = method.__self__
    if found := of_container(method):
        return found
    if owner is None or isinstance(owner, ModuleType) or (isinstance(owner, type) and method.__name__ not in _OF_TYPE):
        return None
    for base in type(owner).__mro__:
        found = vars(base).get(method.__name__)
        if inspect.ismethoddescriptor(found) and found.__get__(owner, type(owner)) == method:
            if type(owner) is base and base in _COMMON:
                _descriptors[base, method.__name__] = found
            return found
    return None
