"""A derivative for each slot of a level: the storage that cotangents and tangents have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback.support import buffers
from pullback.support.memory import Array, Layout, Ref, View, slot_in
from pullback.util.context import Dispatch

Function = Callable[..., Any]


class Nested(NamedTuple):
    """The active values inside a list or tuple, by position. `shape` is set if it was used as one array."""

    items: list[Any]
    shape: tuple[int, ...] | None


Refs = Ref | Nested


class Slots:
    def __init__(self, layouts: list[Layout], dispatch: Dispatch) -> None:
        self.layouts, self.dispatch = layouts, dispatch
        # A value may be shared with other slots and is never written to, unless the slot has its own memory.
        self.values: dict[int, Any] = {}
        self.memory: dict[int, tuple[Array, int]] = {}

    def layout(self, ref: Ref) -> Layout:
        return self.layouts[ref] if isinstance(ref, int) else ref.layout

    def reached(self, ref: Ref) -> bool:
        return slot_in(ref) in self.values

    def forget(self, slot: int) -> Any:
        self.memory.pop(slot, None)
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
        low, high = (0, 0) if 0 in layout.shape else layout.extent()
        flat = np.zeros(-((low - high) // layout.dtype.itemsize), layout.dtype)
        whole: Array = np.ndarray(layout.shape, layout.dtype, flat, -low, layout.strides)
        if slot in self.values:
            self.dispatch(buffers.assign)(whole, ..., self.values[slot])
        self.values[slot], self.memory[slot] = whole, (flat, -low)

    def elements(self, view: View) -> tuple[Array, Array]:
        """The slot's memory as a flat array, and the position in it of each element of the view."""
        self.buffer(view)
        flat, start = self.memory[view.slot]
        shape, strides, dtype = view.layout
        offsets = sum(index * stride for index, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
        return flat.view(dtype), np.asarray((start + view.offset + offsets) // dtype.itemsize)
