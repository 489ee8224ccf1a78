"""The table of functions that lowering runs itself, on its own values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pullback.lowering.objects import Objects
from pullback.lowering.values import (
    Items,
    Value,
)

Handler = Callable[..., Value]
HANDLERS: dict[Any, Handler] = {}


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def tuple_of(*items: Value) -> Items:
    return Items(tuple, items)


def call_site(code: Objects) -> Any:
    """The call being lowered."""
    return code.call_path[-1] if code.call_path else None
