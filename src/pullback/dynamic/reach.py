"""Deny by default: code with no known derivative may run only if it cannot reach an active value."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

import numpy as np

from pullback.dynamic import text
from pullback.dynamic.addresses import ADDRESSES
from pullback.dynamic.level import Function, Level
from pullback.errors import DifferentiationError, describe
from pullback.markers import Inert
from pullback.support.memory import Array
from pullback.syntax.codemap import nested_codes
from pullback.syntax.source import STATELESS_PACKAGES, is_stateless_library, package_of
from pullback.tree import referents

INERT = frozenset({int, bool, str, bytes, type(None), type(...), range, np.int64, np.bool_})
_NOT_DATA = (Level, Inert, CodeType, FrameType, TracebackType, np.dtype)


def reachable(values: Iterable[Any], holders: list[Any] | None = None) -> Iterator[Any]:
    """Every number and array that code holding `values` could get at. `holders` collects all else on the way."""
    pending, seen = list(values), {}
    while pending:
        value = pending.pop()
        if type(value) in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                pending.append(unproxied(value))
            continue
        if type(value) in INERT or id(value) in seen or isinstance(value, _NOT_DATA):
            continue
        if isinstance(value, float | complex | np.number):
            yield value
            continue
        seen[id(value)] = value
        if isinstance(value, np.ndarray):
            yield value
            if value.dtype.kind == "O":
                pending.extend(value.flat)
        if type(value) is not np.ndarray:
            if holders is not None:
                holders.append(value)
            pending.extend(_referents(value))


def _referents(value: Any) -> Iterable[Any]:
    if isinstance(value, FunctionType):
        held = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        return held if is_stateless_library(value) else held + _named_globals(value)
    if isinstance(value, type):
        return () if package_of(value) in STATELESS_PACKAGES else (*vars(value).values(), *value.__bases__)
    if isinstance(value, ModuleType):
        return ()
    if isinstance(value, np.flatiter | np.void):
        return (value.base,)
    if isinstance(value, np.nditer):
        return value.operands
    if isinstance(value, weakref.ref) and not isinstance(target := weakref.ref.__call__(value), type):
        return [target, *referents(value)]
    if type(value) is weakref.finalize:
        return [value.peek()]
    return referents(value)


def unproxied(value: Any) -> Any:
    """The object behind a weak proxy."""
    return value.__reduce_ex__.__self__ if type(value) in weakref.ProxyTypes else value


def _named_globals(function: FunctionType) -> list[Any]:
    return [namespace[name] for namespace, name in global_places(function)]


def global_places(function: FunctionType) -> list[tuple[dict[str, Any], str]]:
    """The variables of modules that a function may use: those of its own, and of the modules that it names."""
    names = {name for code in nested_codes(function.__code__) for name in code.co_names}
    found = [function.__globals__[name] for name in names & function.__globals__.keys()]
    modules = [m for m in found if isinstance(m, ModuleType) and m.__name__.partition(".")[0] not in STATELESS_PACKAGES]
    namespaces = [function.__globals__, *map(vars, modules)]
    return [(namespace, name) for namespace in namespaces for name in sorted(names & namespace.keys())]


def is_active(level: Level, value: Any) -> bool:
    """Whether any part of a number or an array is active at this very level."""
    if isinstance(value, np.ndarray):
        return level.slot_of(level.root(value)) is not None
    return id(value) in level.floats


def varies(level: Level, value: Any) -> bool:
    """The same, at this level or one around it."""
    return is_active(level, value) or (level.outer is not None and varies(level.outer, value))


def reaches_own(level: Level, values: Iterable[Any]) -> bool:
    return any(is_active(level, value) for value in reachable(values))


def reaches_active(level: Level, values: Iterable[Any], exposed: list[tuple[Level, Array]] | None = None) -> bool:
    """At this level or one around it. `exposed` collects the constant arrays that share memory with an argument."""
    levels, holders = (level, *level.outers), list[Any]()
    for value in reachable(values, holders):
        for each in levels:
            if is_active(each, value):
                return True
            if exposed is not None and isinstance(value, np.ndarray) and id(each.root(value)) in each.sharing:
                each.ref(value)
                exposed.append((each, value))
    level.note_addresses(holders, [])
    return False


def run_if_inactive(level: Level, function: Function, args: Any, kwargs: dict[str, Any], otherwise: Function) -> Any:
    """Run a call untouched if no active value is in its reach. If one is, call `otherwise` in its place."""
    exposed: list[tuple[Level, Array]] = []
    given = (*args, *kwargs.values())
    if reaches_active(level, (function, *given), exposed):
        return otherwise(*args, **kwargs)
    for value in reachable((function, *given)) if level.doubts.stale else ():
        level.doubts.note_use(level.root(value) if isinstance(value, np.ndarray) else value)
    if level.doubts.filled:
        level.note_addresses([], [arg for arg in given if type(arg) is int and arg in ADDRESSES])
    before = [array.tobytes() for _, array in exposed]
    result = function(*args, **kwargs)
    for (owner, array), contents in zip(exposed, before, strict=True):
        if array.tobytes() != contents:
            owner.note_write(array)
    if level.printed_numbers and text.may_parse(args):
        text.require_not_parsed(level, reachable([result]))
    return result


def run_foreign(level: Level, function: Function, args: Any, kwargs: dict[str, Any] | None = None) -> Any:
    """Run code that has no rule and no source."""

    def refuse(*_: Any, **__: Any) -> Any:
        raise DifferentiationError(
            f"no derivative is known for {describe(function)}, and an active value can reach it",
            "give it a rule with `pullback.rrule`, declare it `nondifferentiable`, "
            "or write this step with functions that have rules (see docs/rules.md)",
        )

    return run_if_inactive(level, function, args, kwargs or {}, refuse)
