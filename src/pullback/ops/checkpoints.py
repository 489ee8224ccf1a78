"""Loops that are run again in segments, so that the reverse pass holds one segment at a time."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from pullback.ops.snapshots import keep

T = TypeVar("T")
Pullback = Callable[..., tuple[Any, Any]]


def segment_length(steps: int) -> int:
    """With the square root, the saved states and one segment's steps both grow as the square root."""
    return math.isqrt(steps) + 1


class Checkpointed(Generic[T]):
    """The items of an iterable. One that cannot be sliced is read a segment ahead, in a plain call too."""

    def __init__(self, source: Iterable[T]) -> None:
        self.source: Any = source

    def segments(self) -> Iterator[Iterable[T]]:
        source = self.source
        if isinstance(source, range | np.ndarray | list | tuple):
            length = segment_length(len(source))
            for start in range(0, len(source), length):
                yield self.source[start : start + length]
            return
        items = iter(source)
        # Without a length, segments that grow by one come to the same square root.
        for length in itertools.count(1):
            segment = list(itertools.islice(items, length))
            if not segment:
                return
            yield segment

    def __iter__(self) -> Iterator[T]:
        for segment in self.segments():
            yield from segment


def _saved(value: Any) -> Any:
    return keep(value) if isinstance(value, np.ndarray) else list(value) if type(value) is list else _drawing(value)


def _drawing(value: Any) -> Any:
    return copy.deepcopy(value) if type(value).__module__.startswith("numpy.random") else value


def recomputed(*written: int) -> Callable[[Pullback], Pullback]:
    """Makes a generated function keep only its arguments, of which it writes to those at these positions."""

    def decorate(function: Pullback) -> Pullback:
        # The careful form of `back` must leave the forward pass alone, as it does anything but a plain function.
        forward = functools.partial(function)

        def run(*args: Any) -> tuple[Any, Any]:
            saved = [_saved(arg) for arg in args]

            def back(*cotangents: Any) -> Any:
                again = [arg.copy() if at in written else _drawing(arg) for at, arg in enumerate(saved)]
                return forward(*again)[1](*cotangents)

            return forward(*args)[0], back

        return run

    return decorate
