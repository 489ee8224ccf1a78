"""Loops that are run again in segments, so that the reverse pass holds one segment at a time."""

from __future__ import annotations

import copy
import functools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

import numpy as np

from pullback import tree
from pullback.support.generators import has_stream
from pullback.util.context import setting

T = TypeVar("T")
Pullback = Callable[..., tuple[Any, Any]]
Array = np.ndarray[Any, Any]

_MOST_CHUNKS, _SHORTEST_CHUNK = 256, 1024
_is_replaying: ContextVar[bool] = ContextVar("is_replaying", default=False)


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


def _mapped(value: Any, cls: type, convert: Callable[[Any], Any], copies: dict[int, Any]) -> Any:
    if isinstance(value, cls):
        return convert(value)
    if type(value) is list:
        return [convert(item) if isinstance(item, cls) else item for item in value]
    return copy.deepcopy(value, copies) if has_stream(type(value)) else value


def _copied(args: Sequence[Any], cls: type, convert: Callable[[Any], Any]) -> list[Any]:
    """Generators that share a stream share one among the copies too."""
    copies: dict[int, Any] = {}
    return [_mapped(arg, cls, convert, copies) for arg in args]


def store_early(owner: Any, is_attribute: bool, key: Any, value: Any) -> None:
    """Set an attribute or item of the caller's, in case the code raises before its end. A replay sets nothing."""
    if not _is_replaying.get():
        (tree.store_attribute if is_attribute else operator.setitem)(owner, key, value)


def recomputed(function: Pullback) -> Pullback:
    """Makes a generated function keep only its arguments."""
    # The strong-zero form of `back` must leave the forward pass alone, as it does anything but a plain function.
    forward = functools.partial(function)

    def run(*args: Any) -> tuple[Any, Any]:
        saved = _copied(args, np.ndarray, snapshot)

        def back(*cotangents: Any) -> Any:
            with setting(_is_replaying, True):
                _, inner = forward(*_copied(saved, Snapshot, Snapshot.array))
            return inner(*cotangents)

        return forward(*args)[0], back

    return run
