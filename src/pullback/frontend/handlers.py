"""The table of functions that lowering runs itself, on its own values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from pullback.frontend.builder import Builder
from pullback.frontend.values import Value

Handler = Callable[..., Value | None]
HANDLERS: dict[Any, Handler] = {}


H = TypeVar("H", bound=Handler)


def handles(*functions: Any) -> Callable[[H], H]:
    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def call_site(code: Builder) -> Any:
    """The call being lowered."""
    return code.call_path[-1] if code.call_path else None
