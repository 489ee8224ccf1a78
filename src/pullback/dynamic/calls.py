"""Decides what to call in place of each callable."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import weakref
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GenericAlias,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NewType

import numpy as np

from pullback import markers
from pullback.dynamic import keys, packages, protocols, routes
from pullback.dynamic.checkpoint import Checkpoint
from pullback.dynamic.custom import call_custom
from pullback.dynamic.detaching import call_constant, hooked
from pullback.dynamic.forms import transformed
from pullback.dynamic.level import Function, Level
from pullback.dynamic.libraries import (
    MEMOISER,
    call_library,
    library_function,
    may_keep_state,
    memoised_function,
)
from pullback.dynamic.operands import BINDING, python_method, special_method
from pullback.dynamic.reach import reaches_active, run_foreign
from pullback.dynamic.replay import call_checkpointed
from pullback.markers import Wrapper
from pullback.primitives import stranded
from pullback.primitives.registry import (
    Composite,
    built_in,
    custom,
    find,
    has_rules_for_objects,
    listeners,
    lookup,
)
from pullback.support import higher_order
from pullback.syntax import source
from pullback.syntax.generated_methods import is_generated, with_source

_DISPATCHER: Any = type(np.sum)
_MAKES_MANAGER: Any = contextlib.contextmanager(lambda: iter(()))
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_LASTING = frozenset({FunctionType, _DISPATCHER, MEMOISER, np.ufunc, MethodDescriptorType, WrapperDescriptorType})

Way = Callable[[Level, Any], Function]
# By the id of a function, with the code that it had.
_ways: dict[int, tuple[CodeType, Way, object]] = {}
listeners.append(_ways.clear)


def resolve(level: Level, function: Any) -> Function:
    """The dynamic form of a user's function, so that a call takes one frame; a wrapper for anything else."""
    if (found := level.callees.get(id(function))) is not None:
        return found
    cls = type(function)
    if cls is MethodType and (found := level.methods.get(id(function.__func__))) is not None:
        return MethodType(found, function.__self__)
    if cls is MethodType and id(function.__func__) in _ways and _is_the_same_for_all(function.__func__):
        level.remember(function.__func__, found := resolve(level, function.__func__), level.methods)
        return MethodType(found, function.__self__)
    if cls is BuiltinFunctionType and (descriptor := routes.of_container(function)) and not custom(function):
        found = resolve(level, descriptor)
        if id(descriptor) not in level.methods and not has_rules_for_objects():
            level.remember(descriptor, found, level.methods)
        return function if found is descriptor else MethodType(found, function.__self__)
    if own := custom(function) or stranded.received_rules(function):
        return functools.partial(call_custom, level, own, functools.partial(_without_own_rules, level, function))
    found = _resolve(level, function)
    if cls is MethodType:
        if type(found) is MethodType and _is_the_same_for_all(function.__func__):
            level.remember(function.__func__, found.__func__, level.methods)
    elif (
        cls in _LASTING
        or isinstance(function, type)
        or id(function) in routes.known
        or (cls is BuiltinFunctionType and (function.__self__ is None or type(function.__self__) is ModuleType))
    ):
        level.remember(function, found, level.callees)
    return found


def _is_the_same_for_all(method: Any) -> bool:
    """Whether a method resolves alike for every object."""
    if has_rules_for_objects() or stranded.is_any_expected():
        return False
    if type(method) is not FunctionType:
        return id(method) in routes.known
    return not is_generated(method)


def _without_own_rules(level: Level, function: Any, opted_out: bool) -> Function:
    if opted_out and isinstance(getattr(function, "_implementation", function), FunctionType):
        return functools.partial(call_library, level, function)
    return _resolve(level, function)


def _resolve(level: Level, function: Any) -> Function:
    if known := routes.known.get(id(function)):
        return function if known[1] is None else MethodType(known[1], level)
    cls = type(function)
    if cls is FunctionType and (way := _ways.get(id(function))) and way[0] is function.__code__:
        return way[1](level, function)
    if cls is not MethodType and (handler := packages.handler_for(level, function)):
        return handler
    if cls is MethodType:
        method = with_source(function.__func__, type(function.__self__))
        return MethodType(resolve(level, method), function.__self__)
    if isinstance(function, Wrapper):
        return resolve(level, function.__wrapped__)
    if cls is Checkpoint:
        return functools.partial(call_checkpointed, level, function.function)
    if cls is FunctionType and not source.is_library(function.__code__) and built_in(function) is None:
        return _settled(transformed, level, function)
    if issubclass(cls, BuiltinFunctionType) or cls is MethodWrapperType:
        descriptor = routes.unbound(function)
        if descriptor is not None:
            found = resolve(level, descriptor)
            return function if found is descriptor else MethodType(found, function.__self__)
    if (route := routes.route_for(function)) is not routes.UNKNOWN:
        return function if route is None else MethodType(route, level)
    dispatched = _routed(level, function)
    if watcher := find(routes.WATCHERS, function):
        return functools.partial(
            routes.watched, watcher, lambda _, /, *args, **kwargs: dispatched(*args, **kwargs), level
        )
    return dispatched


def _settled(way: Way, level: Level, function: Any) -> Function:
    """Later levels take the same way with this function."""
    if type(function) is FunctionType and not find(routes.WATCHERS, function):
        key, forget = id(function), _ways.pop
        _ways[key] = function.__code__, way, weakref.ref(function, lambda _: forget(key, None))
    return way(level, function)


def _foreign(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = run_foreign(level, function, args, kwargs)
    if level.doubts.digests or level.printed_numbers:
        keys.note_derived(level, args, result)
    return result


def _routed(level: Level, function: Any) -> Function:
    cls = type(function)
    if isinstance(function, functools.partial) and not python_method(function, "__call__"):
        return functools.partial(resolve(level, function.func), *function.args, **function.keywords)
    if cls is FunctionType and (source.is_rule(function.__code__) or function.__code__ is BINDING):
        return _settled(transformed, level, function)
    # A generator may find active values in its globals later, though it reaches none when it is made.
    if cls is FunctionType and function.__code__ is _MAKES_MANAGER.__code__:
        return contextlib.contextmanager(resolve(level, function.__wrapped__))
    if cls is FunctionType and function.__code__.co_flags & inspect.CO_GENERATOR and may_keep_state(function):
        return transformed(level, function)
    if cls is FunctionType or cls is _DISPATCHER:
        return _settled(library_function, level, function)
    if method := python_method(function, "__call__"):
        return MethodType(resolve(level, method), function)
    if cls is GenericAlias:
        return resolve(level, function.__origin__)
    if cls is NewType or isinstance(function, weakref.ref):
        return function  # type: ignore[no-any-return]
    if cls is WrapperDescriptorType and function.__name__ == "__next__":
        return functools.partial(protocols.next_by, function, level)
    if isinstance(function, type):
        return functools.partial(construct, level, function)
    if cls is staticmethod:
        return resolve(level, function.__func__)
    if cls in _GETTERS:
        return functools.partial(protocols.call_getter, level, function)
    if cls is MEMOISER:
        return memoised_function(level, function)
    if isinstance(built_in(method := special_method(cls, "__call__")), Composite):
        return MethodType(resolve(level, method), function)
    return functools.partial(_foreign, level, function)


def _recreated(level: Level, manager: Any) -> Any:
    """A generator's context manager makes a new one for each call of a function that it decorates."""
    return type(manager)(resolve(level, manager.func), manager.args, manager.kwds)


def construct(level: Level, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`."""
    initialiser = special_method(cls, "__init__")
    if cls.__new__ is object.__new__ and type(initialiser) is FunctionType:
        made = object.__new__(cls)
        level.callee(initialiser)(made, *args, **kwargs)
        return made
    written_in_python = isinstance(cls.__new__, FunctionType) or isinstance(initialiser, FunctionType)
    if not written_in_python and lookup(cls.__new__) is None and not issubclass(cls, BaseException):
        return _foreign(level, cls, *args, **kwargs)
    made = resolve(level, cls.__new__)(cls, *args, **kwargs)
    if isinstance(made, cls):
        resolve(level, special_method(type(made), "__init__"))(made, *args, **kwargs)
    return made


protocols.HANDLERS[type.__dict__["__call__"]] = construct
protocols.HANDLERS[type(_MAKES_MANAGER())._recreate_cm] = _recreated
protocols.HANDLERS[higher_order.order] = lambda level: 1 + len(level.outers)
protocols.HANDLERS[higher_order.varies] = lambda level, value: reaches_active(level, [value])
protocols.HANDLERS[markers.hook] = hooked
protocols.HANDLERS[markers.stop_gradient] = lambda level, x: call_constant(level, markers.stop_gradient, x)
