"""Where an array's elements live: its root, and its place inside that root."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    def extent(self) -> tuple[int, int]:
        """The lowest byte offset from the first element, and one past the highest."""
        reach = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + self.dtype.itemsize

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def overlaps_itself(self) -> bool:
        """Whether two indices may name one element."""
        covered = self.dtype.itemsize
        for stride, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if length > 1:
                if stride < covered:
                    return 0 not in self.shape
                covered += stride * (length - 1)
        return False


class View(NamedTuple):
    """Part of the root in `slot`, starting `offset` bytes after the root's first element."""

    slot: int
    offset: int
    layout: Layout


# An active value: a view, the slot of a number or of a whole root, or minus the number of an entry on the tape.
Ref = int | View


def slot_in(ref: Ref) -> int:
    return ref if isinstance(ref, int) else ref.slot


class Alias:
    """Ends a chain of bases, so that an array over someone else's memory is a root of its own.

    Levels are numbered as they start. One that started before the alias's `maker` sees only a view.
    """

    def __init__(self, original: Array, maker: int) -> None:
        self.original, self.maker = original, maker
        self.__array_interface__ = original.__array_interface__


def alias(array: Array, maker: int) -> Array:
    """An array over the same memory with its own identity. Writes to it reach `array` at once."""
    return np.asarray(Alias(array, maker))


def layout_of(array: Array) -> Layout:
    return tuple.__new__(Layout, (array.shape, array.strides, array.dtype))


def address(array: Array) -> int:
    found: int = array.__array_interface__["data"][0]
    return found


def root_of(array: Array, seen_by: float = math.inf) -> Array:
    """The last array in the chain of bases. `as_strided` and `memoryview` put other objects in that chain."""
    root = array
    link: Any = array.base
    while link is not None:
        if isinstance(link, np.ndarray):
            root, link = link, link.base
        elif type(link) is Alias:
            link = link.original if link.maker > seen_by else None
        else:
            # An array of Cython's is its own base.
            below = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
            link = None if below is link else below
    return root
