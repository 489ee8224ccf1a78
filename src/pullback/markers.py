"""Markers in the user's code. Here is what each does in a plain call; the transforms give them their meaning.

The base classes at the end tell every transform to look through an object, or not to look into it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from pullback.errors import ArgumentTypeError, require_callable
from pullback.tree.copying import copied

T = TypeVar("T")


def stop_gradient(x: T, /) -> T:
    """A copy of `x` through which no derivative passes."""
    return copied(x)  # type: ignore[no-any-return]


def hook(fn: Callable[[Any], Any], x: T, /) -> T:
    """A copy of `x`. In the reverse pass `fn(dx)` replaces its gradient, unless it returns None."""
    require_callable(fn, "write hook(fn, x)")
    return copied(x)  # type: ignore[no-any-return]


class Checkpointed(Generic[T]):
    def __init__(self, source: Iterable[T]) -> None:
        self.source = source

    def __iter__(self) -> Iterator[T]:
        return iter(self.source)


def checkpointed(iterable: Iterable[T], /) -> Iterable[T]:
    """The items of `iterable`. A `for` loop over them keeps about the square root of what it otherwise would."""
    if not isinstance(iterable, Iterable):
        raise ArgumentTypeError(f"a {type(iterable).__name__} cannot be iterated over", "write checkpointed(range(n))")
    return Checkpointed(iterable)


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
