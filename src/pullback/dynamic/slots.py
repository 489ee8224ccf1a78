"""A derivative for each slot of a level: the storage that cotangents and tangents have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback.dynamic.tape import Tape
from pullback.support import buffers
from pullback.support.memory import Array, Layout, Ref, View, slot_in
from pullback.util.context import Dispatch

Function = Callable[..., Any]
REAL = Layout((), (), np.dtype(float))


class Nested(NamedTuple):
    """The active values inside a list or tuple, by position. `shape` is set if it was used as one array."""

    items: list[Any]
    shape: tuple[int, ...] | None


Refs = Ref | Nested


@functools.lru_cache(maxsize=256)
def _span(layout: Layout) -> tuple[int, int]:
    """The lowest offset in bytes, and how many elements fit between that and the highest."""
    low, high = (0, 0) if 0 in layout.shape else layout.extent()
    return low, -((low - high) // layout.dtype.itemsize)


class Slots:
    def __init__(self, tape: Tape, dispatch: Dispatch) -> None:
        self.tape, self.layouts, self.dispatch = tape, tape.layouts, dispatch
        # A value may be shared with other slots and is never written to, unless the slot has its own memory.
        self.values: dict[int, Any] = {}
        self.memory: dict[int, tuple[Array, int]] = {}
        # For each of those slots, an array that starts where the root does.
        self.buffers: dict[int, Array] = {}

    def layout(self, ref: Ref) -> Layout:
        return ref.layout if isinstance(ref, View) else self.layouts[ref] if ref >= 0 else REAL

    def reached(self, ref: Ref) -> bool:
        """For an array."""
        return slot_in(ref) in self.values

    def forget(self, slot: int) -> Any:
        if slot in self.memory:
            del self.memory[slot], self.buffers[slot]
        return self.values.pop(slot, None)

    def buffer(self, ref: Ref) -> Array:
        """The stored derivative of an array, to be updated in place."""
        slot = slot_in(ref)
        if slot not in self.memory:
            self._allocate(slot)
        if isinstance(ref, int):
            whole: Array = self.values[slot]
            return whole
        flat, start = self.memory[slot]
        shape, strides, dtype = ref.layout
        return np.zeros(shape, dtype) if 0 in shape else np.ndarray(shape, dtype, flat, start + ref.offset, strides)

    def _allocate(self, slot: int) -> None:
        """Give a slot memory laid out like its root, so that every view of the root is a view of it too."""
        layout = self.layouts[slot]
        low, size = _span(layout)
        flat = np.zeros(size, layout.dtype)
        whole: Array = np.ndarray(layout.shape, layout.dtype, flat, -low, layout.strides)
        if slot in self.values:
            self.dispatch(buffers.assign)(whole, ..., self.values[slot])
        self.values[slot], self.memory[slot], self.buffers[slot] = whole, (flat, -low), whole

    def elements(self, view: View) -> tuple[Array, Array]:
        """The slot's memory as a flat array, and the position in it of each element of the view."""
        self.buffer(view)
        flat, start = self.memory[view.slot]
        shape, strides, dtype = view.layout
        offsets = sum(index * stride for index, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
        return flat.view(dtype), np.asarray((start + view.offset + offsets) // dtype.itemsize)
