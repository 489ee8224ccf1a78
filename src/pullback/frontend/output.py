"""Calls that only show something, where they need not stand in the way of a kernel."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from pullback.frontend.builder import Builder
from pullback.frontend.handlers import HANDLERS
from pullback.frontend.numerics import constant_of
from pullback.frontend.pools import give_up
from pullback.frontend.values import GuardedPath, Partial, Value, same
from pullback.ir import Const, Var
from pullback.primitives.registry import NonDifferentiable, find, lookup

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}


def only_prints(code: Builder, function: Value) -> bool:
    function = function.function if isinstance(function, Partial) else function
    entry = lookup(function.value) if isinstance(function, Const) and not find(HANDLERS, function.value) else None
    return isinstance(entry, NonDifferentiable) and bool(entry.effect) and not entry.typed


def logger_named(code: Builder, function: GuardedPath, args: list[Value]) -> Value | None:
    """What `logging.getLogger` gives, which is always the same. None for any other call."""
    if (logging := sys.modules.get("logging")) is None or function.value is not logging.getLogger or len(args) > 1:
        return None
    names = [constant_of(code, code.env.opened(each)) for each in args]
    logger = code.guards.fixed(function.value(*names))
    code.guards.require("{}(*{}) is {}", function.value, names, logger)
    return code.guards.specialise_type(logger, "logger")


def _is_silent(logger: Any, level: int, needs_handlers: bool) -> bool:
    """The functions of the module set up a handler if there is none, whatever the level."""
    return not logger.isEnabledFor(level) and bool(logger.handlers or not needs_handlers)


def is_enabled(code: Builder, function: Value, args: list[Value]) -> Const | None:
    """The answer to `logger.isEnabledFor(level)`, which the guard checks. None for any other call."""
    logging = sys.modules.get("logging")
    if not (logging and isinstance(function, Partial) and same(function.function, Const(logging.Logger.isEnabledFor))):
        return None
    given = [*function.args, *args]
    if len(given) != 2 or not isinstance(given[0], Var) or given[0] not in code.guards.sources:
        return None
    logger, level = code.guards.sources[given[0]], constant_of(code, given[1])
    return Const(code.guards.observe("{}.isEnabledFor({})", logger.value.isEnabledFor(level), logger, level))


def is_skipped(code: Builder, function: Value) -> bool:
    """A message below its logger's level is left out, and the guard checks that it still is."""
    if same(function, Const(warnings.warn)) and code.open_loops and code.holding and code.facts.may_guess:
        give_up(code, "a warning is given inside a loop")
    if (logging := sys.modules.get("logging")) is None:
        return False
    for name, level in _LEVELS.items():
        is_method = isinstance(function, Partial)
        if isinstance(function, Partial) and same(function.function, Const(getattr(logging.Logger, name))):
            owner = function.args[0] if function.args else None
            if not isinstance(owner, Var) or owner not in code.guards.sources:
                return False
            logger = code.guards.sources[owner]
        elif same(function, Const(getattr(logging, name))):
            logger = code.guards.fixed(logging.root)
        else:
            continue
        if type(logger.value) in (logging.Logger, logging.RootLogger):
            parts = logger, level, not is_method
            return code.guards.observe("{}({}, {}, {})", _is_silent(logger.value, *parts[1:]), _is_silent, *parts)
    return False
