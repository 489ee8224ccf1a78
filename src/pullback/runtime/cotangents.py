"""The state of one reverse pass: a cotangent for each slot."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.context import Route
from pullback.ops import buffers, scatter_add, unbroadcast
from pullback.ops.memory import Array, Layout, Ref, View
from pullback.rules.strong_zero import careful
from pullback.runtime.slots import Function, Nested, Refs, Slots


class Cotangents(Slots):
    """Stored unconjugated, so that `z.real`, `z.imag` and `z.view(float)` are plain views of a buffer.

    `add` and `take` speak the conjugated convention of rules.
    """

    def __init__(self, layouts: list[Layout], route: Route, careful: bool) -> None:
        super().__init__(layouts, route)
        self.careful = careful
        # Called with each cotangent that a step makes.
        self.inspect: Callable[[Any], None] | None = None

    def form_of(self, back: Function) -> Function:
        return self.route(careful(back) if self.careful else back)

    def stored_form(self, ref: Ref, cotangent: Any) -> Any:
        if self.layout(ref).dtype.kind == "c":
            return self.route(np.conjugate)(cotangent)
        return self.route(np.real)(cotangent) if buffers.is_complex(cotangent) else cotangent

    def summed_to(self, cotangent: Any, shape: tuple[int, ...]) -> Any:
        return cotangent if getattr(cotangent, "shape", ()) == shape else self.route(unbroadcast)(cotangent, shape)

    def add(self, ref: Refs | None, cotangent: Any) -> None:
        """Accumulate, summing over the axes along which the value was broadcast."""
        if ref is None or cotangent is None:
            return
        if isinstance(ref, Nested):
            whole = cotangent if ref.shape is None else self.summed_to(cotangent, ref.shape)
            for at, item in enumerate(ref.items):
                if item is not None:
                    self.add(item, self.route(operator.getitem)(whole, at))
            return
        cotangent = self.stored_form(ref, self.summed_to(cotangent, self.layout(ref).shape))
        if isinstance(ref, View) and ref.layout.overlaps_itself():
            self.route(scatter_add)(*self.elements(ref), cotangent)
        elif isinstance(ref, View) or ref in self.memory:
            cotangent = self.route(operator.iadd)(self.buffer(ref), cotangent)
        else:
            if ref in self.values:
                cotangent = self.route(operator.add)(self.values[ref], cotangent)
            self.values[ref] = cotangent
        if self.inspect:
            self.inspect(cotangent)

    def take(self, ref: Ref) -> Any:
        """The cotangent of a value that was computed here, which no earlier step can add to. None is zero."""
        if not self.reached(ref):
            return None
        value = self._emptied(ref) if isinstance(ref, View) else self.forget(ref)
        return self.route(np.conjugate)(value) if self.layout(ref).dtype.kind == "c" else value

    def _emptied(self, view: View) -> Any:
        """An element that a view shows several times gives its cotangent only once."""
        if not view.layout.overlaps_itself():
            return self.route(buffers.emptied)(self.buffer(view))
        flat, positions = self.elements(view)
        is_first = np.zeros(positions.shape, bool)
        is_first.flat[np.unique(positions, return_index=True)[1]] = True
        value = self.route(np.where)(is_first, self.route(operator.getitem)(flat, positions), 0)
        self.route(buffers.assign)(flat, positions, 0)
        return value

    def scatter_target(self, ref: Ref, index: Any) -> tuple[Array, Any]:
        """A buffer and an index into it that select the cotangent of `value[index]`, without hidden repeats."""
        if isinstance(ref, View) and ref.layout.overlaps_itself():
            flat, positions = self.elements(ref)
            return flat, np.asarray(positions[index])
        return self.buffer(ref), index


Step = Callable[[Cotangents], None]


def unwind(tape: list[Step], cotangents: Cotangents) -> None:
    for step in reversed(tape):
        step(cotangents)
