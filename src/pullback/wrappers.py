"""Base classes that tell every transform to look through an object, or not to look into it."""

from __future__ import annotations

from typing import Any


class Wrapper:
    """A callable that only adds attributes to a function."""

    __wrapped__: Any
    native: str | None


class Inert:
    """A constant to every level, whatever it refers to."""


def unwrapped(value: Any) -> Any:
    while isinstance(value, Wrapper):
        value = value.__wrapped__
    return value
