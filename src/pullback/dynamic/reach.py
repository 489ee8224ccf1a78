"""Deny by default: code with no known derivative may run only if it cannot reach an active value."""

from __future__ import annotations

import contextlib
import datetime
import gc
import itertools
import math
import operator
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    TracebackType,
)
from typing import Any

import numpy as np

from pullback.dynamic import text
from pullback.dynamic.addresses import ADDRESSES
from pullback.dynamic.classes import per_class
from pullback.dynamic.labels import contents, is_labelled, is_timestamp
from pullback.dynamic.level import Function, Level
from pullback.errors import DifferentiationError, describe
from pullback.markers import Inert
from pullback.support.memory import Array
from pullback.syntax.codemap import CodeMap, nested_codes
from pullback.syntax.source import STATELESS_PACKAGES, is_stateless_library, package_of
from pullback.tree import instance_dict, referents

_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
INERT = frozenset({int, bool, str, bytes, type(None), type(...), range, np.int64, np.bool_, *_TIMES})
_PLAIN_DATA = frozenset({float, np.float64, np.ndarray})
_MANY = 32
# Python code that can reach more objects than this is transformed, which costs less than looking further.
NEAR = 150
_NOT_DATA = (Level, Inert, CodeType, FrameType, TracebackType, np.dtype)
_names: CodeMap[list[str]] = CodeMap()
_stateless: CodeMap[bool] = CodeMap()


class TooFar(Exception):
    """A walk has reached its limit."""


def reachable(
    values: Iterable[Any], holders: list[Any] | None = None, limit: float = math.inf, is_data_only: bool = False
) -> Iterator[Any]:
    """Every number and array that code holding `values` could get at, nearest first.

    `holders` collects all else on the way. With `is_data_only`, classes and the globals of functions are not entered.
    """
    near, seen = list(values), dict[int, Any]()
    while near:
        if len(near) > _MANY and limit == math.inf:
            near = list(itertools.compress(near, map(operator.not_, map(INERT.__contains__, map(type, near)))))
        far: list[Any] = []
        for value in near:
            cls = type(value)
            if cls in INERT or id(value) in seen:
                continue
            if cls is float or cls is np.float64:
                yield value
                continue
            seen[id(value)] = value
            if cls is np.ndarray:
                yield value
                far += value.flat if value.dtype.kind == "O" else ()
                continue
            if cls is list or cls is tuple or cls is dict:
                if len(value) > limit:
                    raise TooFar
                far += value
                far += value.values() if cls is dict else ()
            elif _only_refers.get(id(cls)):
                far += gc.get_referents(value)
            elif cls in weakref.ProxyTypes:
                with contextlib.suppress(ReferenceError):
                    far.append(unproxied(value))
                continue
            elif isinstance(value, (float, complex, np.number)):
                yield value
                continue
            elif isinstance(value, _NOT_DATA) or (is_data_only and isinstance(value, type)):
                continue
            elif is_data_only and cls is FunctionType:
                far += filter(None, (value.__closure__, value.__defaults__))
            else:
                if isinstance(value, np.ndarray):
                    yield (array := np.ndarray.view(value, np.ndarray))
                    far += array.flat if array.dtype.kind == "O" else ()
                far += _referents(value)
                # Finding what a function names takes as long as looking at a dozen other objects.
                limit -= 12 * (cls is FunctionType)
            if holders is not None:
                holders.append(value)
            if len(far) > limit:
                raise TooFar
        near, limit = far, limit - len(far)


def data_in(values: Iterable[Any], holders: list[Any] | None = None) -> Iterator[Any]:
    """The numbers and arrays that are stored in `values`."""
    return reachable(values, holders, is_data_only=True)


def is_large(value: Any) -> bool:
    """Whether very many objects are stored in it."""
    try:
        deque(reachable([value], limit=5 * NEAR, is_data_only=True), 0)
    except TooFar:
        return True
    return False


def _referents(value: Any) -> Iterable[Any]:
    if type(value) is FunctionType:
        held = [] if _keeps_no_state(value) else [namespace[name] for namespace, name in global_places(value)]
        return [*held, *filter(None, (value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__))]
    if isinstance(value, type):
        return () if _is_stateless_class(value) else (*vars(value).values(), *value.__bases__)
    if isinstance(value, ModuleType):
        return ()
    if is_timestamp(value):
        return [getattr(value, "tzinfo", None), *instance_dict(value).values()]
    if is_labelled(value):
        return contents(value)
    if isinstance(value, np.flatiter | np.void):
        return (value.base,)
    if isinstance(value, np.nditer):
        return value.operands
    if isinstance(value, weakref.ref) and not isinstance(target := weakref.ref.__call__(value), type):
        return [target, *referents(value)]
    if type(value) is weakref.finalize:
        return [value.peek()]
    _note_only_refers(type(value))
    return referents(value)


# The classes whose instances hold just what the garbage collector sees, by id.
_only_refers: dict[int, bool] = {}
_note_only_refers = per_class(lambda cls: not issubclass(cls, (np.ndarray, weakref.ref)), _only_refers)


def _keeps_no_state(function: FunctionType) -> bool:
    if (found := _stateless.get(function.__code__)) is None:
        found = _stateless[function.__code__] = is_stateless_library(function)
    return found


def unproxied(value: Any) -> Any:
    """The object behind a weak proxy."""
    return value.__reduce_ex__.__self__ if type(value) in weakref.ProxyTypes else value


@per_class
def _is_stateless_class(cls: type) -> bool:
    return package_of(cls) in STATELESS_PACKAGES


def global_places(function: FunctionType) -> list[tuple[dict[str, Any], str]]:
    """The variables of modules that a function may use: those of its own, and of the modules that it names."""
    names, own = _names.get(function.__code__), function.__globals__
    if names is None:
        found = {name for code in nested_codes(function.__code__) for name in code.co_names}
        names = _names[function.__code__] = sorted(found)
    places = [(own, name) for name in names if name in own]
    for _, name in places[:]:
        if isinstance(module := own[name], ModuleType) and module.__name__.partition(".")[0] not in STATELESS_PACKAGES:
            places += [(vars(module), each) for each in names if each in vars(module)]
    return places


def is_active(level: Level, value: Any) -> bool:
    """Whether any part of a number or an array is active at this very level."""
    if isinstance(value, np.ndarray):
        return level.slot_of(level.root(value)) is not None
    return level.find(value) is not None


def varies(level: Level, value: Any) -> bool:
    """The same, at this level or one around it."""
    return is_active(level, value) or (level.outer is not None and varies(level.outer, value))


def shows_active(level: Level, value: Any) -> bool:
    """Whether the text of a value may hold an active number: one that is near it, or that is stored in it."""
    try:
        return reaches_active(level, [value], limit=NEAR)
    except TooFar:
        return any(varies(level, each) for each in data_in([value]))


def reaches_own(level: Level, values: Iterable[Any]) -> bool:
    return any(is_active(level, value) for value in reachable(values))


def reaches_active(
    level: Level, values: Iterable[Any], exposed: list[tuple[Level, Array]] | None = None, limit: float = math.inf
) -> bool:
    """At this level or one around it. `exposed` collects the constant arrays that share memory with an argument."""
    levels, holders = (level, *level.outers), list[Any]()
    for value in reachable(values, holders, limit):
        for each in levels:
            if is_active(each, value):
                return True
            if exposed is not None and isinstance(value, np.ndarray) and id(each.root(value)) in each.sharing:
                each.ref(value)
                exposed.append((each, value))
    level.note_addresses(holders, [])
    return False


def run_if_inactive(
    level: Level,
    function: Function,
    args: Any,
    kwargs: dict[str, Any],
    otherwise: Function,
    limit: float = math.inf,
    stand_in: Any = None,
) -> Any:
    """Run a call untouched if no active value is in its reach. If one is, call `otherwise` in its place.

    If that is safe for constants too, it may take a call whose reach is over `limit`. `stand_in` holds all that
    the function itself can read.
    """
    exposed = look(level, stand_in or function, args, kwargs, limit)
    return otherwise(*args, **kwargs) if exposed is None else run_unreached(level, function, args, kwargs, exposed)


def look(
    level: Level, function: Any, args: Any, kwargs: dict[str, Any], limit: float
) -> list[tuple[Level, Array]] | None:
    """None if a call may reach an active value. Otherwise the arrays that it can reach in an argument's memory."""
    if level.is_direct:
        # Most calls that reach an active value are handed one.
        for value in args:
            if type(value) in _PLAIN_DATA and is_active(level, value):
                return None
    exposed: list[tuple[Level, Array]] = []
    try:
        return None if reaches_active(level, (*args, *kwargs.values(), function), exposed, limit) else exposed
    except TooFar:
        return None


def run_unreached(
    level: Level, function: Function, args: Any, kwargs: dict[str, Any], exposed: list[tuple[Level, Array]]
) -> Any:
    """Run a call that `look` has cleared."""
    given = (*args, *kwargs.values())
    for value in reachable((function, *given)) if level.doubts.stale else ():
        level.doubts.note_use(level.root(value) if isinstance(value, np.ndarray) else value)
    if level.doubts.filled:
        level.note_addresses([], [arg for arg in given if type(arg) is int and arg in ADDRESSES])
    if exposed:
        before = [array.tobytes() for _, array in exposed]
        result = function(*args, **kwargs)
        for (owner, array), held in zip(exposed, before, strict=True):
            if array.tobytes() != held:
                owner.note_write(array)
    else:
        result = function(*args, **kwargs)
    if level.printed_numbers and text.may_parse(args):
        text.require_not_parsed(level, reachable([result]))
    return result


def _holds_nothing(function: Function) -> bool:
    if type(function) is BuiltinFunctionType:
        return function.__self__ is None or type(function.__self__) is ModuleType
    if type(function) is type:
        return function in _TIMES
    return type(function) is MethodDescriptorType and function.__objclass__ in INERT


def run_foreign(level: Level, function: Function, args: Any, kwargs: dict[str, Any] | None = None) -> Any:
    """Run code that has no rule and no source."""
    given = (*args, *kwargs.values()) if kwargs else args
    if _holds_nothing(function) and INERT.issuperset(map(type, given)) and level.is_calm():
        return function(*args, **kwargs or {})

    def refuse(*_: Any, **__: Any) -> Any:
        raise DifferentiationError(
            f"no derivative is known for {describe(function)}, and an active value can reach it",
            "give it a rule with `pullback.rrule`, declare it `nondifferentiable`, "
            "or write this step with functions that have rules (see docs/rules.md)",
        )

    return run_if_inactive(level, function, args, kwargs or {}, refuse)


def unless_inactive(level: Level, function: Function, otherwise: Function) -> Function:
    return lambda *args, **kwargs: run_if_inactive(level, function, args, kwargs, otherwise)
