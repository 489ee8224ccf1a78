"""`rrule`, `frule`, `opt_out` and `nondifferentiable`."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

from pullback.errors import ArgumentTypeError, require_callable
from pullback.markers import unwrapped
from pullback.primitives import registry
from pullback.primitives.custom import Custom, Types

F = TypeVar("F", bound=Callable[..., Any])


def _checked(f: Any, types: tuple[Any, ...]) -> Types:
    """Without the trailing `object`s, so that one pattern has one key."""
    require_callable(f, "name the function that the rule is for, as in @rrule(f)")
    for each in types:
        if not isinstance(each, type):
            raise ArgumentTypeError(f"{each!r} is not a class", "give one class for each argument; object matches any")
    while types and types[-1] is object:
        types = types[:-1]
    return types


def _stamped(f: Any) -> Custom:
    custom = registry.customise(unwrapped(f))
    custom.stamp, custom.received = os.urandom(16), None
    return custom


def _change(f: Any, change: Callable[[Custom], None]) -> None:
    change(_stamped(f))
    if isinstance(f, MethodType):
        _stamped(f.__func__).has_bound_rules = True
    registry.announce_change()


def _registering(f: Any, types: tuple[Any, ...], table: str) -> Callable[[F], F]:
    key = _checked(f, types)

    def register(rule: F) -> F:
        require_callable(rule, "put the decorator on the rule")
        _change(f, lambda custom: getattr(custom, table).update({key: rule}))
        return rule

    return register


def rrule(f: Callable[..., Any], /, *types: type) -> Callable[[F], F]:
    """Register `rule(*args, **kwargs) -> (y, back)` for calls of `f` whose arguments are of these classes.

    `back(dy)` returns one gradient for each positional argument. The rule may return NotImplemented to decline.
    """
    return _registering(f, types, "reverse")


def frule(f: Callable[..., Any], /, *types: type) -> Callable[[F], F]:
    """Register `rule(args, tangents, **kwargs) -> (y, dy)` for forward mode."""
    return _registering(f, types, "forward")


def opt_out(f: Callable[..., Any], /, *types: type) -> None:
    """For arguments of these classes, skip the rules of `f` and transform its source."""
    key = _checked(f, types)

    def change(custom: Custom) -> None:
        custom.reverse[key] = custom.forward[key] = None

    _change(f, change)


def nondifferentiable(f: F, /) -> F:
    """Declare that the result of `f` is a constant. Returns `f`, so it can decorate."""
    _checked(f, ())
    _change(f, lambda custom: setattr(custom, "is_constant", True))
    return f
