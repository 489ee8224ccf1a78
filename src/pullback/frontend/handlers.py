"""The table of functions that lowering runs itself, on its own values."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

from pullback.errors import NotStatic, describe
from pullback.frontend.values import NONE, Value
from pullback.ir import Const
from pullback.syntax.source import is_public

if TYPE_CHECKING:
    from pullback.frontend.builder import Builder

Handler = Callable[..., Value | None]
HANDLERS: dict[Any, Handler] = {}
# For the library's public functions, by qualified name, since the modules that define them lie above all lowering.
PUBLIC: dict[str, Handler] = {}


H = TypeVar("H", bound=Handler)


def handles(*functions: Any) -> Callable[[H], H]:
    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def handled(code: Builder, handler: Handler, function: object, args: list[Value], kwargs: dict[str, Value]) -> Value:
    try:
        inspect.signature(handler).bind(code, *args, **kwargs)
    except TypeError:
        raise NotStatic(f"static code does not have this form of {describe(function)}") from None
    return handler(code, *args, **kwargs) or NONE


def public_handler(function: FunctionType) -> Handler | None:
    return PUBLIC.get(function.__code__.co_qualname) if is_public(function.__code__) else None


def call_site(code: Builder) -> Any:
    """The call being lowered."""
    return code.call_path[-1] if code.call_path else None


def inlining(body: Callable[..., Any]) -> Handler:
    """For a function in C that one of the library's own spells out in Python."""
    return lambda code, /, *args, **kwargs: code.call(Const(body), args, kwargs)
