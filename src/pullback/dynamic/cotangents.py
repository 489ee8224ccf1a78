"""The state of one reverse pass: a cotangent for each slot."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.dynamic.slots import Function, Nested, Refs, Slots
from pullback.primitives.strong_zero import with_strong_zero
from pullback.support import buffers, scatter_add, unbroadcast
from pullback.support.memory import Array, Layout, Ref, View
from pullback.util.context import Dispatch


class Cotangents(Slots):
    """Stored unconjugated, so that `z.real`, `z.imag` and `z.view(float)` are plain views of a buffer.

    `add` and `take` speak the conjugated convention of rules.
    """

    def __init__(self, layouts: list[Layout], dispatch: Dispatch, uses_strong_zero: bool) -> None:
        super().__init__(layouts, dispatch)
        self.uses_strong_zero = uses_strong_zero
        # Called with each cotangent that a step makes.
        self.inspect: Callable[[Any], None] | None = None

    def form_of(self, back: Function) -> Function:
        return self.dispatch(with_strong_zero(back) if self.uses_strong_zero else back)

    def stored_form(self, ref: Ref, cotangent: Any) -> Any:
        if self.layout(ref).dtype.kind == "c":
            return self.dispatch(np.conjugate)(cotangent)
        return self.dispatch(np.real)(cotangent) if buffers.is_complex(cotangent) else cotangent

    def summed_to(self, cotangent: Any, shape: tuple[int, ...]) -> Any:
        return cotangent if getattr(cotangent, "shape", ()) == shape else self.dispatch(unbroadcast)(cotangent, shape)

    def add(self, ref: Refs | None, cotangent: Any) -> None:
        """Accumulate, summing over the axes along which the value was broadcast."""
        if ref is None or cotangent is None:
            return
        if isinstance(ref, Nested):
            whole = cotangent if ref.shape is None else self.summed_to(cotangent, ref.shape)
            for at, item in enumerate(ref.items):
                if item is not None:
                    self.add(item, self.dispatch(operator.getitem)(whole, at))
            return
        cotangent = self.stored_form(ref, self.summed_to(cotangent, self.layout(ref).shape))
        if isinstance(ref, View) and ref.layout.overlaps_itself():
            self.dispatch(scatter_add)(*self.elements(ref), cotangent)
        elif isinstance(ref, View) or ref in self.memory:
            cotangent = self.dispatch(operator.iadd)(self.buffer(ref), cotangent)
        else:
            if ref in self.values:
                cotangent = self.dispatch(operator.add)(self.values[ref], cotangent)
            self.values[ref] = cotangent
        if self.inspect:
            self.inspect(cotangent)

    def take(self, ref: Ref) -> Any:
        """The cotangent of a value that was computed here, which no earlier step can add to. None is zero."""
        if not self.reached(ref):
            return None
        value = self._emptied(ref) if isinstance(ref, View) else self.forget(ref)
        return self.dispatch(np.conjugate)(value) if self.layout(ref).dtype.kind == "c" else value

    def _emptied(self, view: View) -> Any:
        """An element that a view shows several times gives its cotangent only once."""
        if not view.layout.overlaps_itself():
            return self.dispatch(buffers.emptied)(self.buffer(view))
        flat, positions = self.elements(view)
        is_first = np.zeros(positions.shape, bool)
        is_first.flat[np.unique(positions, return_index=True)[1]] = True
        value = self.dispatch(np.where)(is_first, self.dispatch(operator.getitem)(flat, positions), 0)
        self.dispatch(buffers.assign)(flat, positions, 0)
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
