"""Decides what to call in place of each callable."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import weakref
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GenericAlias,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, NewType

import numpy as np

from pullback import markers
from pullback.dynamic import callbacks, coincidences, iteration, keys, pandas, protocols, remembered
from pullback.dynamic.checkpoint import Checkpoint
from pullback.dynamic.custom import call_custom
from pullback.dynamic.detaching import call_constant, hooked
from pullback.dynamic.entries import call_entry
from pullback.dynamic.level import Function, Level
from pullback.dynamic.operands import python_method, special_method
from pullback.dynamic.reach import reaches_active, run_foreign, run_if_inactive
from pullback.dynamic.replay import call_checkpointed
from pullback.dynamic.rewrite import RUNTIME, dynamic_form
from pullback.errors import DifferentiationError, describe
from pullback.jit.cache import Site
from pullback.markers import Wrapper
from pullback.primitives import stranded
from pullback.primitives.registry import NonDifferentiable, PassThrough, built_in, custom, find, lookup
from pullback.settings import statistics
from pullback.support import higher_order
from pullback.syntax import loading, source
from pullback.syntax.codemap import CodeMap, nested_codes
from pullback.syntax.depth import deep_stack
from pullback.syntax.generated_methods import is_generated, with_source
from pullback.syntax.source import is_stateless_library, package_of
from pullback.util.context import enclosing, setting
from pullback.util.locks import building

_DISPATCHER: Any = type(np.sum)
_MEMOISER: Any = type(functools.cache(len))
_MAKES_MANAGER: Any = contextlib.contextmanager(lambda: iter(()))
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_CONCURRENT_PACKAGES = frozenset({"threading", "concurrent", "multiprocessing", "asyncio", "joblib", "dask"})


dynamic_codes: CodeMap[CodeType] = CodeMap()
# The regions of each piece of dynamic code, which finds them by number.
sites_of: CodeMap[list[Site]] = CodeMap()


def dynamic_code(function: FunctionType) -> CodeType:
    found = dynamic_codes.get(function.__code__)
    if found is not None:
        return found
    with building:
        return _dynamic_code(function)


def _dynamic_code(function: FunctionType) -> CodeType:
    original = function.__code__
    found = dynamic_codes.get(original)
    if found is None:
        definition = source.definition(original, function.__globals__)
        try:
            outline = not is_stateless_library(function) or package_of(function) == "pullback"
            with deep_stack():
                form = dynamic_form(definition, original.co_freevars, outline)
                code = loading.recompile(original, definition, form.function, [RUNTIME])
        except (RecursionError, SyntaxError, MemoryError) as error:
            raise DifferentiationError(
                f"{describe(function)} ({original.co_filename}, line {original.co_firstlineno}) "
                f"is nested too deeply to transform ({error})",
                "split it into smaller functions or statements",
            ) from None
        iteration.declare_routed(code)
        remembered.declare(code, original, definition)
        for inner in nested_codes(code):
            if inner.co_name in form.segments:
                source.declare(inner, source.Definition(form.segments[inner.co_name], definition.file))
        sites_of[code] = [Site(region) for region in form.regions]
        found = dynamic_codes[original] = code
        statistics.misses += 1
    return found


def resolve(level: Level, function: Any) -> Function:
    """The dynamic form of a user's function, so that a call takes one frame; a wrapper for anything else."""
    if own := custom(function) or stranded.received_rules(function):
        return functools.partial(call_custom, level, own, functools.partial(_without_own_rules, level, function))
    return _resolve(level, function)


def _without_own_rules(level: Level, function: Any, opted_out: bool) -> Function:
    if opted_out and isinstance(getattr(function, "_implementation", function), FunctionType):
        return functools.partial(_call_library, level, function)
    return _resolve(level, function)


def _resolve(level: Level, function: Any) -> Function:
    cls = type(function)
    if cls is MethodType:
        if pandas.is_labelled(function.__self__) and (bound := pandas.method(level, function)):
            return bound
        method = with_source(function.__func__, type(function.__self__))
        return MethodType(resolve(level, method), function.__self__)
    if isinstance(function, Wrapper):
        return resolve(level, function.__wrapped__)
    if cls is Checkpoint:
        return functools.partial(call_checkpointed, level, function.function)
    if cls is FunctionType and not source.is_library(function.__code__) and built_in(function) is None:
        return _transformed(level, function)
    if issubclass(cls, BuiltinFunctionType) or cls is MethodWrapperType:
        descriptor = _unbound(function)
        if descriptor is not None:
            return functools.partial(resolve(level, descriptor), function.__self__)
    dispatched = _routed(level, function)
    if watcher := find(_WATCHERS, function):
        return functools.partial(_watched, level, watcher, dispatched)
    return dispatched


def _watched(level: Level, watcher: Function, dispatched: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = dispatched(*args, **kwargs)
    if args:
        watcher(level, (*args, *kwargs.values()), result)
    return result


def _foreign(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = run_foreign(level, function, args, kwargs)
    if level.doubts.digests or level.printed_numbers:
        keys.note_derived(level, args, result)
    return result


def _routed(level: Level, function: Any) -> Function:
    cls = type(function)
    if handler := find(protocols.HANDLERS, function):
        return functools.partial(handler, level)
    entry = built_in(function) or _entry_by_analogy(function)
    if isinstance(entry, NonDifferentiable) and getattr(function, "__module__", None) == "logging":
        return functools.partial(callbacks.logging_call, level, function)
    if entry == _UNTOUCHED or (
        isinstance(entry, NonDifferentiable) and entry.effect and not entry.typed and function is not print
    ):
        return function  # type: ignore[no-any-return]
    if entry is not None:
        return functools.partial(call_entry, level, entry, function)
    if isinstance(function, functools.partial) and not python_method(function, "__call__"):
        return functools.partial(resolve(level, function.func), *function.args, **function.keywords)
    if cls is FunctionType and source.is_rule(function.__code__):
        return _transformed(level, function)
    # A generator may find active values in its globals later, though it reaches none when it is made.
    if cls is FunctionType and function.__code__ is _MAKES_MANAGER.__code__:
        return contextlib.contextmanager(resolve(level, function.__wrapped__))
    if cls is FunctionType and function.__code__.co_flags & inspect.CO_GENERATOR and _may_keep_state(function):
        return _transformed(level, function)
    if cls is FunctionType or cls is _DISPATCHER:
        return _unless_inactive(level, function, functools.partial(_call_library, level, function))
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
    if cls is _MEMOISER:
        return _unless_inactive(level, function, functools.partial(_call_memoised, level, function))
    return functools.partial(_foreign, level, function)


_UNTOUCHED = PassThrough()
_WATCHERS = coincidences.WATCHERS | keys.WATCHERS


def _may_keep_state(function: FunctionType) -> bool:
    return not is_stateless_library(function) and package_of(function) not in _CONCURRENT_PACKAGES


def _unless_inactive(level: Level, function: Function, otherwise: Function) -> Function:
    return lambda *args, **kwargs: run_if_inactive(level, function, args, kwargs, otherwise)


def _unbound(method: Any) -> Any:
    """The descriptor behind a built-in bound method."""
    owner = method.__self__
    if owner is None or isinstance(owner, ModuleType) or (isinstance(owner, type) and method.__name__ != "__call__"):
        return None
    for base in type(owner).__mro__:
        found = vars(base).get(method.__name__)
        if inspect.ismethoddescriptor(found) and found.__get__(owner, type(owner)) == method:
            return found
    return None


def _entry_by_analogy(function: Any) -> Any:
    """NumPy's scalars have the methods of arrays, and exceptions only store their arguments."""
    owner = getattr(function, "__objclass__", None) if inspect.ismethoddescriptor(function) else None
    if isinstance(function, BuiltinFunctionType) and function.__name__ == "__new__":
        owner = function.__self__
    if isinstance(owner, type) and issubclass(owner, np.generic):
        return built_in(getattr(np.ndarray, function.__name__, None))
    return _UNTOUCHED if isinstance(owner, type) and issubclass(owner, BaseException) else None


def _transformed(level: Level, function: FunctionType) -> Function:
    code = function.__code__
    if RUNTIME in code.co_freevars and sites_of.get(code) is not None:
        return function
    if code.co_flags & _ASYNCHRONOUS:
        return lambda *args, **kwargs: run_foreign(level, function, args, kwargs)
    try:
        return loading.rebuild(function, dynamic_code(function), level.cell)
    except source.NoSource as error:
        if not is_generated(function):
            return _unless_inactive(level, function, functools.partial(_raise, error))
    if function.__name__ == "__init__" and "__create_fn__" in code.co_qualname:
        return lambda *args, **kwargs: resolve(level, with_source(function, type(args[0])))(*args, **kwargs)
    return function


def _raise(error: Exception, /, *_: Any, **__: Any) -> Any:
    raise error


def _call_library(level: Level, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Library code that an active value can reach is transformed like the user's own."""
    body = getattr(function, "_implementation", function)
    if not isinstance(body, FunctionType):
        return run_foreign(level, function, args, kwargs)
    if package_of(body) in _CONCURRENT_PACKAGES:
        raise DifferentiationError(
            f"{describe(body)} would take active values to another thread or process",
            "compute a gradient inside each worker and add the results",
        )
    if source.is_public(body.__code__):
        with setting(enclosing, level):
            return body(*args, **kwargs)
    return _transformed(level, body)(*args, **kwargs)


def _call_memoised(level: Level, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`lru_cache` in a table of this call's own: equal floats may differ in activity, and old results have none."""
    if function not in level.memoised:
        body = resolve(level, function.__wrapped__)
        cached = functools.lru_cache(**function.cache_parameters())
        level.memoised[function] = cached(lambda _, /, *args, **kwargs: body(*args, **kwargs))
    values = keys.compared_parts((*args, *kwargs.values()))
    refs = tuple(each.ref(value) for each in (level, *level.outers) for value in values)
    return level.memoised[function](refs, *args, **kwargs)


def _clear_memoised(level: Level, function: Any) -> None:
    level.memoised.pop(function, None)
    function.cache_clear()


def _recreated(level: Level, manager: Any) -> Any:
    """A generator's context manager makes a new one for each call of a function that it decorates."""
    return type(manager)(resolve(level, manager.func), manager.args, manager.kwds)


def construct(level: Level, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type.__call__`."""
    initialiser = special_method(cls, "__init__")
    written_in_python = isinstance(cls.__new__, FunctionType) or isinstance(initialiser, FunctionType)
    if not written_in_python and lookup(cls.__new__) is None and not issubclass(cls, BaseException):
        return run_foreign(level, cls, args, kwargs)
    made = resolve(level, cls.__new__)(cls, *args, **kwargs)
    if isinstance(made, cls):
        resolve(level, special_method(type(made), "__init__"))(made, *args, **kwargs)
    return made


protocols.HANDLERS[type.__dict__["__call__"]] = construct
protocols.HANDLERS[_MEMOISER.cache_clear] = _clear_memoised
protocols.HANDLERS[type(_MAKES_MANAGER())._recreate_cm] = _recreated
protocols.HANDLERS[higher_order.order] = lambda level: 1 + len(level.outers)
protocols.HANDLERS[higher_order.varies] = lambda level, value: reaches_active(level, [value])
protocols.HANDLERS[markers.hook] = hooked
protocols.HANDLERS[markers.stop_gradient] = lambda level, x: call_constant(level, markers.stop_gradient, x)
