"""Base classes that tell every transform to look through an object, or not to look into it."""

from __future__ import annotations

from typing import Any


class Wrapper:
    """A callable that only adds attributes to a function."""

    __wrapped__: Any
    native: str | None


class ClassMethod(classmethod):  # type: ignore[type-arg]
    """Lets a wrapper bind itself to the class, which `classmethod` stopped doing in Python 3.13."""

    def __get__(self, instance: Any, owner: type | None = None, /) -> Any:
        cls = type(instance) if owner is None else owner
        return self.__func__.__get__(cls, type(cls))


class Inert:
    """A constant to every level, whatever it refers to."""


def unwrapped(value: Any) -> Any:
    while isinstance(value, Wrapper):
        value = value.__wrapped__
    return value
