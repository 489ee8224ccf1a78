"""Python code in packages: it runs untouched if it cannot reach an active value, and is otherwise transformed."""

from __future__ import annotations

import functools
import gc
from time import perf_counter
from types import FunctionType
from typing import Any

from pullback.dynamic import keys, protocols
from pullback.dynamic.forms import ASYNCHRONOUS, transformed
from pullback.dynamic.level import Function, Level
from pullback.dynamic.reach import NEAR, data_in, look, run_foreign, run_unreached, unless_inactive, varies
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
# About how many times as long a function takes once it is transformed, and the seconds that transforming takes.
_SLOWDOWN, _TRANSFORMING = 6, 2e-3
_MOST_CREDIT = 1e-2


class _Looks:
    """The seconds that looks have saved one function. Transforming is always right, so one that loses gets fewer."""

    __slots__ = ("balance", "rests", "to_skip")

    def __init__(self) -> None:
        self.balance, self.rests, self.to_skip = _TRANSFORMING, 0, 0

    def skips(self) -> bool:
        self.to_skip -= 1
        return self.to_skip >= 0 and settings.repeats > 0

    def settle(self, saved: float) -> None:
        self.balance = min(self.balance + saved, _MOST_CREDIT)
        if self.balance < 0:
            self.rests += 1
            self.balance, self.to_skip = 0.0, 1 << min(3 * self.rests, _MOST_DOUBLINGS)
        elif self.balance > _TRANSFORMING:
            self.rests = 0


_looks: CodeMap[_Looks] = CodeMap()


def library_function(level: Level, function: Any) -> Function:
    body = getattr(function, "_implementation", function)
    if type(body) is not FunctionType or (looks := _looks.get(body.__code__) or _open_account(body)) is None:
        return unless_inactive(level, function, functools.partial(call_library, level, function))
    # The level keeps what this gives for all of its calls, so the rest has to be a long one.
    if looks.rests > 1 and body is function and looks.skips():
        return transformed(level, body)
    made: list[Function] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        if not looks.skips():
            start = perf_counter()
            exposed = look(level, function, args, kwargs, NEAR)
            if exposed is not None:
                middle = perf_counter()
                result = run_unreached(level, function, args, kwargs, exposed)
                looks.settle((_SLOWDOWN - 1) * (perf_counter() - middle) - (middle - start))
                if level.doubts.digests:
                    keys.note_derived(level, args, result)
                return result
            # It is transformed by now, so that cost is no longer to be saved.
            looks.settle(start - perf_counter() - (not looks.rests) * _TRANSFORMING / 2)
        if not made:
            made.append(transformed(level, body))
        return made[0](*args, **kwargs)

    return call


def _open_account(body: FunctionType) -> _Looks | None:
    """None for a function that is transformed only if it does reach an active value."""
    if package_of(body) in ("", "pullback", *_CONCURRENT_PACKAGES) or body.__code__.co_flags & ASYNCHRONOUS:
        return None
    made = _looks[body.__code__] = _Looks()
    return made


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
