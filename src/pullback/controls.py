"""Markers in the user's code. Here is what each does in a plain call; the transforms give them their meaning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from pullback.copying import copied
from pullback.errors import ArgumentTypeError, require_callable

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
