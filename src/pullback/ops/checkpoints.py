"""Loops that are run again in segments, so that the reverse pass holds one segment at a time."""

from __future__ import annotations

import copy
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np

T = TypeVar("T")
Pullback = Callable[..., tuple[Any, Any]]
Array = np.ndarray[Any, Any]

_MOST_CHUNKS, _SHORTEST_CHUNK = 256, 1024


def segment_length(steps: int) -> int:
    """With the square root, the saved states and one segment's steps both grow as the square root."""
    return math.isqrt(steps) + 1


class Snapshot:
    """The contents of an array, in chunks that it shares with the last snapshot of the same memory.

    So a loop that fills a large array row by row does not keep a whole copy of it for each segment.
    """

    __slots__ = ("__weakref__", "chunks", "dtype", "order", "shape")

    def __init__(self, array: Array, earlier: Snapshot | None) -> None:
        self.order: Literal["C", "F"] = "F" if array.flags.fnc else "C"
        self.shape, self.dtype, flat = array.shape, array.dtype, array.ravel(self.order)
        length = max(_SHORTEST_CHUNK, array.size // _MOST_CHUNKS)
        self.chunks: list[bytes] = []
        for at, start in enumerate(range(0, array.size, length)):
            chunk = flat[start : start + length].tobytes()
            self.chunks.append(earlier.chunks[at] if earlier and earlier.chunks[at] == chunk else chunk)

    def array(self) -> Array:
        made = np.empty(self.shape, self.dtype, self.order)
        memory, start = made.ravel(self.order).view(np.uint8).data, 0
        for chunk in self.chunks:
            memory[start : (start := start + len(chunk))] = chunk
        return made


_latest: weakref.WeakValueDictionary[tuple[Any, ...], Snapshot] = weakref.WeakValueDictionary()


def snapshot(array: Array) -> Snapshot:
    """An unchanged array gives the same object again."""
    key = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
    earlier = _latest.get(key)
    made = Snapshot(array, earlier)
    if earlier and earlier.chunks == made.chunks:
        return earlier
    _latest[key] = made
    return made


def _mapped(value: Any, cls: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, cls):
        return convert(value)
    if type(value) is list:
        return [convert(item) if isinstance(item, cls) else item for item in value]
    return copy.deepcopy(value) if type(value).__module__.startswith("numpy.random") else value


def recomputed(function: Pullback) -> Pullback:
    """Makes a generated function keep only its arguments."""
    # The careful form of `back` must leave the forward pass alone, as it does anything but a plain function.
    forward = functools.partial(function)

    def run(*args: Any) -> tuple[Any, Any]:
        saved = [_mapped(arg, np.ndarray, snapshot) for arg in args]

        def back(*cotangents: Any) -> Any:
            return forward(*[_mapped(arg, Snapshot, Snapshot.array) for arg in saved])[1](*cotangents)

        return forward(*args)[0], back

    return run
