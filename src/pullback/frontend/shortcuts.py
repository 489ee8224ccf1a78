"""The ways in which static code calls a primitive without its rule or its general body."""

from __future__ import annotations

from typing import Any

from pullback.frontend.builder import Builder
from pullback.frontend.draws import draw, is_generator
from pullback.frontend.values import Value
from pullback.primitives.effects import Effect
from pullback.primitives.registry import Composite, Entry


def shortcut(code: Builder, entry: Entry, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
    """The value of the call, or None if there is no such way."""
    if Effect.DRAW in entry.effect or (isinstance(entry, Composite) and entry.typed and args and is_generator(args[0])):
        return draw(code, entry, function, args, kwargs)
    return None
