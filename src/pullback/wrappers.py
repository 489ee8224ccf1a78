"""Base classes that tell every transform to look through an object, or not to look into it."""

from __future__ import annotations

import sys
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


def pickled_by_name(wrapper: Any) -> str | None:
    """The name under which a decorated function pickles, if another process can import it by that name."""
    name = getattr(wrapper, "__qualname__", "")
    found: Any = sys.modules.get(wrapper.__module__)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is wrapper else None
