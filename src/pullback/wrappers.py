"""Callables that only add attributes to a function, and that every transform looks through."""

from __future__ import annotations

from typing import Any


class Wrapper:
    __wrapped__: Any
    native: str | None


def unwrapped(value: Any) -> Any:
    while isinstance(value, Wrapper):
        value = value.__wrapped__
    return value
