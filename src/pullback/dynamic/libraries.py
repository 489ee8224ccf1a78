"""Python code in packages: it runs untouched if it cannot reach an active value, and is otherwise transformed."""

from __future__ import annotations

import functools
import gc
from types import (
    FunctionType,
)
from typing import Any

from pullback.dynamic import keys, protocols
from pullback.dynamic.forms import ASYNCHRONOUS, transformed
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import NEAR, data_in, run_foreign, run_if_inactive, unless_inactive, varies
from pullback.errors import DifferentiationError, describe
from pullback.settings import settings
from pullback.syntax import source
from pullback.syntax.codemap import CodeMap
from pullback.syntax.source import is_stateless_library, package_of
from pullback.tree import is_float
from pullback.util.context import enclosing, setting

MEMOISER: Any = type(functools.cache(len))
_CONCURRENT_PACKAGES = frozenset({"threading", "concurrent", "multiprocessing", "asyncio", "joblib", "dask"})
_MOST_DOUBLINGS = 12


class _Looks:
    """Transforming is always right, so a function whose looks keep being in vain gets ever fewer."""

    def __init__(self, may_skip: bool) -> None:
        self.may_skip, self.in_vain, self.to_skip = may_skip, 0, 0

    def skips(self) -> bool:
        self.to_skip -= 1
        return self.to_skip >= 0 and settings.repeats > 0


_looks: CodeMap[_Looks] = CodeMap()


def without_looking(level: Level, function: FunctionType) -> Function | None:
    """The dynamic form of a package's function, if it is to get no look at this level."""
    looks = _looks.get(function.__code__)
    return transformed(level, function) if looks and looks.skips() else None


def library_function(level: Level, function: Any) -> Function:
    body = getattr(function, "_implementation", function)
    package = package_of(body) if type(body) is FunctionType else ""
    if package in ("", "pullback", *_CONCURRENT_PACKAGES) or body.__code__.co_flags & ASYNCHRONOUS:
        return unless_inactive(level, function, functools.partial(call_library, level, function))
    if (looks := _looks.get(body.__code__)) is None:
        # The packages that keep no state are quick to look into, and slow to run transformed.
        looks = _looks[body.__code__] = _Looks(not is_stateless_library(body))
    made: list[Function] = []

    def form() -> Function:
        if not made:
            made.append(transformed(level, body))
        return made[0]

    def after_a_look(*args: Any, **kwargs: Any) -> Any:
        looks.to_skip, looks.in_vain = (
            looks.may_skip * (1 << min(2 * looks.in_vain, _MOST_DOUBLINGS)),
            looks.in_vain + 1,
        )
        return form()(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        if looks.skips():
            return form()(*args, **kwargs)
        before = looks.in_vain
        result = run_if_inactive(level, function, args, kwargs, after_a_look, NEAR)
        looks.in_vain = 0 if looks.in_vain == before else looks.in_vain
        return result

    return call


def may_keep_state(function: FunctionType) -> bool:
    return not is_stateless_library(function) and package_of(function) not in _CONCURRENT_PACKAGES


def call_library(level: Level, function: Any, /, *args: Any, **kwargs: Any) -> Any:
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
    return transformed(level, body)(*args, **kwargs)


def memoised_function(level: Level, function: Any) -> Function:
    """A package's cache that holds the key runs no code that could reach anything, so it needs no look."""
    otherwise = unless_inactive(level, function, functools.partial(call_memoised, level, function))
    body = function.__wrapped__
    if type(body) is not FunctionType or not source.is_library(body.__code__):
        return otherwise
    tables = [each for each in gc.get_referents(function) if type(each) is dict and each is not vars(function)]
    is_typed = function.cache_parameters()["typed"]

    def call(*args: Any, **kwargs: Any) -> Any:
        key = (
            (*args, *map(type, args))
            if is_typed
            else args[0]
            if len(args) == 1 and type(args[0]) in (str, int)
            else args
        )
        if not kwargs and not keys.sources(level, args) and len(tables) == 1 and key in tables[0]:
            result = function(*args)
            if not any(map(is_float, data_in([result]))) or not any(varies(level, each) for each in data_in(args)):
                return result
        return otherwise(*args, **kwargs)

    return call


def call_memoised(level: Level, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`lru_cache` in a table of this call's own: equal floats may differ in activity, and old results have none."""
    if function not in level.memoised:
        body = level.callee(function.__wrapped__)
        cached = functools.lru_cache(**function.cache_parameters())
        level.memoised[function] = cached(lambda _, /, *args, **kwargs: body(*args, **kwargs))
    values = keys.compared_parts((*args, *kwargs.values()))
    refs = tuple(each.ref(value) for each in (level, *level.outers) for value in values)
    return level.memoised[function](refs, *args, **kwargs)


def _clear_memoised(level: Level, function: Any) -> None:
    level.memoised.pop(function, None)
    function.cache_clear()


protocols.HANDLERS[MEMOISER.cache_clear] = _clear_memoised
