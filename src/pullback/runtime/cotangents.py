"""The state of one reverse pass: a cotangent for each slot."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pullback.ops import unbroadcast
from pullback.ops.memory import Array, Layout, Ref, View, slot_in
from pullback.transform.careful import careful


class Nested(NamedTuple):
    """The active values inside a list or tuple, by position. `shape` is set if it was used as one array."""

    items: list[Any]
    shape: tuple[int, ...] | None


Refs = Ref | Nested


class Cotangents:
    """Stored unconjugated, so that `z.real`, `z.imag` and `z.view(float)` are plain views of a buffer.

    `add` and `take` speak the conjugated convention of rules.
    """

    def __init__(self, layouts: list[Layout], careful: bool) -> None:
        self.layouts = layouts
        self.careful = careful
        # A value may be shared with other slots and is never written to, unless the slot has its own memory.
        self.values: dict[int, Any] = {}
        self.memory: dict[int, tuple[Array, int]] = {}

    def form_of(self, back: Callable[..., Any]) -> Callable[..., Any]:
        return careful(back) if self.careful else back

    def layout(self, ref: Ref) -> Layout:
        return self.layouts[ref] if isinstance(ref, int) else ref.layout

    def reached(self, ref: Ref) -> bool:
        return slot_in(ref) in self.values

    def stored_form(self, ref: Ref, cotangent: Any) -> Any:
        if self.layout(ref).dtype.kind == "c":
            return np.conjugate(cotangent)
        return cotangent.real

    def add(self, ref: Refs | None, cotangent: Any) -> None:
        """Accumulate, summing over the axes along which the value was broadcast."""
        if ref is None or cotangent is None:
            return
        if isinstance(ref, Nested):
            whole = cotangent if ref.shape is None else unbroadcast(cotangent, ref.shape)
            for at, item in enumerate(ref.items):
                if item is not None:
                    self.add(item, whole[at])
            return
        cotangent = self.stored_form(ref, unbroadcast(cotangent, self.layout(ref).shape))
        if isinstance(ref, View) and ref.layout.overlaps_itself():
            np.add.at(*self._elements(ref), cotangent)
        elif isinstance(ref, View) or ref in self.memory:
            window = self.buffer(ref)
            window += cotangent
        else:
            earlier = self.values.get(ref)
            self.values[ref] = cotangent if earlier is None else earlier + cotangent

    def take(self, ref: Ref) -> Any:
        """The cotangent of a value that was computed here, which no earlier step can add to. None is zero."""
        if not self.reached(ref):
            return None
        if isinstance(ref, View):
            window = self.buffer(ref)
            value = window.copy()
            window[...] = 0
        else:
            value = self.values.pop(ref)
            self.memory.pop(ref, None)
        return np.conjugate(value) if self.layout(ref).dtype.kind == "c" else value

    def buffer(self, ref: Ref) -> Array:
        """The stored cotangent of an array, to be updated in place."""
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
        flat = np.zeros(high - low, np.uint8)
        whole: Array = np.ndarray(layout.shape, layout.dtype, flat, -low, layout.strides)
        if slot in self.values:
            whole[...] = self.values[slot]
        self.values[slot], self.memory[slot] = whole, (flat, -low)

    def _elements(self, view: View) -> tuple[Array, Array]:
        """The slot's memory as a flat array, and the position in it of each element of the view."""
        self.buffer(view)
        flat, start = self.memory[view.slot]
        shape, strides, dtype = view.layout
        offsets = sum(index * stride for index, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
        return flat.view(dtype), np.asarray((start + view.offset + offsets) // dtype.itemsize)

    def scatter_target(self, ref: Ref, index: Any) -> tuple[Array, Any]:
        """A buffer and an index into it that select the cotangent of `value[index]`, without hidden repeats."""
        if isinstance(ref, View) and ref.layout.overlaps_itself():
            flat, positions = self._elements(ref)
            return flat, np.asarray(positions[index])
        return self.buffer(ref), index
