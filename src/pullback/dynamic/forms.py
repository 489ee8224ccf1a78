"""The dynamic form of each function: compiled once, and bound to a level for each call."""

from __future__ import annotations

import functools
import inspect
from types import (
    CodeType,
    FunctionType,
)
from typing import Any

from pullback.dynamic import iteration, remembered
from pullback.dynamic.level import Function, Level
from pullback.dynamic.offers import Offers, is_selective
from pullback.dynamic.reach import run_foreign, unless_inactive
from pullback.dynamic.rewrite import OFFERS, RUNTIME, dynamic_form
from pullback.errors import DifferentiationError, describe
from pullback.settings import statistics
from pullback.syntax import loading, source
from pullback.syntax.codemap import CodeMap, nested_codes
from pullback.syntax.depth import deep_stack
from pullback.syntax.forwarding import with_recovered_source
from pullback.syntax.generated_methods import is_generated, with_source
from pullback.syntax.source import is_stateless_library, package_of
from pullback.util.locks import building

ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

dynamic_codes: CodeMap[tuple[CodeType, Offers]] = CodeMap()
# By dynamic code, which names its regions by number.
offers_of: CodeMap[Offers] = CodeMap()


def _dynamic_code(function: FunctionType) -> tuple[CodeType, Offers]:
    original = function.__code__
    found = dynamic_codes.get(original)
    if found is None:
        definition = source.definition(original, function.__globals__)
        try:
            outline = not is_stateless_library(function) or package_of(function) == "pullback"
            with deep_stack():
                form = dynamic_form(definition, original.co_freevars, outline)
                code = loading.recompile(original, definition, form.function, [RUNTIME, OFFERS])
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
        offers = offers_of[code] = Offers(form.regions, source.is_library(original) and not source.is_rule(original))
        found = dynamic_codes[original] = code, offers
        statistics.misses += 1
    return found


def transformed(level: Level, function: FunctionType) -> Function:
    code = function.__code__
    if RUNTIME in code.co_freevars and offers_of.get(code) is not None:
        return function
    if code.co_flags & ASYNCHRONOUS:
        return lambda *args, **kwargs: run_foreign(level, function, args, kwargs)
    try:
        if (found := dynamic_codes.get(code)) is None:
            with building:
                found = _dynamic_code(function)
        cell = found[1].cell if is_selective(level) else found[1].cell_for_all
        return loading.rebuild(function, found[0], {RUNTIME: level.cell, OFFERS: cell})
    except source.NoSource as error:
        if not is_generated(function):
            if recovered := with_recovered_source(function):
                return transformed(level, recovered)
            return unless_inactive(level, function, functools.partial(_raise, error))
    if function.__name__ == "__init__" and "__create_fn__" in code.co_qualname:
        made: list[Function] = []

        def initialise(*args: Any, **kwargs: Any) -> Any:
            if not made:
                made.append(level.callee(with_source(function, type(args[0]))))
            return made[0](*args, **kwargs)

        return initialise
    return function


def _raise(error: Exception, /, *_: Any, **__: Any) -> Any:
    raise error
