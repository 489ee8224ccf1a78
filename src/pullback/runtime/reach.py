"""Deny by default: code with no known derivative may run only if it cannot reach an active value."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError, describe
from pullback.ops.memory import Array, root_of
from pullback.runtime import text
from pullback.runtime.level import Function, Level
from pullback.syntax.codemap import nested_codes
from pullback.syntax.source import STATELESS_PACKAGES, is_stateless_library, package_of

INERT = frozenset({int, bool, str, bytes, type(None), type(...), range, np.int64, np.bool_})
_NOT_DATA = (Level, CodeType, FrameType, TracebackType, np.dtype)


def reachable(values: Iterable[Any]) -> Iterator[Any]:
    """Every number and array that code holding `values` could get at."""
    pending, seen = list(values), {}
    while pending:
        value = pending.pop()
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
    return gc.get_referents(value)


def _named_globals(function: FunctionType) -> list[Any]:
    names = {name for code in nested_codes(function.__code__) for name in code.co_names}
    found = [function.__globals__[name] for name in names & function.__globals__.keys()]
    modules = [m for m in found if isinstance(m, ModuleType) and m.__name__.partition(".")[0] not in STATELESS_PACKAGES]
    return found + [vars(module)[name] for module in modules for name in names & vars(module).keys()]


def reaches_active(level: Level, values: Iterable[Any], exposed: list[Array] | None = None) -> bool:
    """`exposed` collects the constant arrays met on the way that share memory with an argument."""
    for value in reachable(values):
        if not isinstance(value, np.ndarray):
            if id(value) in level.floats:
                return True
            continue
        root = root_of(value)
        if level.slot_of(root) is not None:
            return True
        if exposed is not None and id(root) in level.sharing:
            level.ref(value)
            exposed.append(value)
    return False


def run_if_inactive(level: Level, function: Function, args: Any, kwargs: dict[str, Any], otherwise: Function) -> Any:
    """Run a call untouched if no active value is in its reach. If one is, call `otherwise` in its place."""
    exposed: list[Array] = []
    if reaches_active(level, (function, *args, *kwargs.values()), exposed):
        return otherwise(*args, **kwargs)
    before = [array.tobytes() for array in exposed]
    result = function(*args, **kwargs)
    for array, contents in zip(exposed, before, strict=True):
        if array.tobytes() != contents:
            level.note_write(array)
    if level.printed_numbers and text.may_parse(args):
        text.require_not_parsed(level, reachable([result]))
    return result


def run_foreign(level: Level, function: Function, args: Any, kwargs: dict[str, Any] | None = None) -> Any:
    """Run code that has no rule and no source."""

    def refuse(*_: Any, **__: Any) -> Any:
        raise DifferentiationError(
            f"no derivative is known for {describe(function)}, and an active value can reach it",
            "write this step with functions that have rules (see docs/rules.md), or give it only constants",
        )

    return run_if_inactive(level, function, args, kwargs or {}, refuse)
