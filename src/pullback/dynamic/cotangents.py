"""The state of one reverse pass: a cotangent for each slot."""

from __future__ import annotations

import math
import operator
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.dynamic.slots import REAL, Function, Nested, Refs, Slots
from pullback.dynamic.tape import COUNT, DOUBLES, LOAD, UNREACHED, Tape
from pullback.primitives.strong_zero import with_strong_zero
from pullback.support import buffers, scatter_add, strong_zero, unbroadcast
from pullback.support.doubts import is_probing
from pullback.support.memory import Array, Ref, View
from pullback.util.context import Dispatch, directly

DOUBLE = REAL.dtype


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


class Cotangents(Slots):
    """Stored unconjugated, so that `z.real`, `z.imag` and `z.view(float)` are plain views of a buffer.

    `add` and `take` speak the conjugated convention of rules.
    """

    def __init__(
        self, tape: Tape, dispatch: Dispatch, uses_strong_zero: bool, inspect: Callable[[Any], None] | None = None
    ) -> None:
        """`inspect` is called with each cotangent that is made."""
        super().__init__(tape, dispatch)
        self.uses_strong_zero, self.inspect = uses_strong_zero, inspect
        self.is_direct = dispatch is directly and inspect is None
        self.sweep: Any = tape.sweep if self.is_direct else None
        # By entry. Where Python sweeps, they are objects, which a level around this pass can tell apart.
        self.scalars: Any = (array("d", [UNREACHED]) if self.sweep else [None]) * tape.words[COUNT]
        if self.sweep:
            # The strong zero costs it nothing. In a probe, a partial may be zero at this point alone.
            self.sweeping = tape.state, self.scalars.buffer_info()[0], self.buffers, int(not is_probing())

    def unwind(self) -> None:
        tape, sweep = self.tape, self._sweep_compiled if self.sweep else self._sweep
        top = tape.words[COUNT]
        for step, mark in zip(reversed(tape.steps), reversed(tape.marks), strict=True):
            if mark < top:
                sweep(top, mark)
                top = mark
            step(self)
        sweep(top, 1)

    def _sweep_compiled(self, top: int, bottom: int) -> None:
        """It stops at an element of an array whose cotangent has no memory yet."""
        while (top := self.sweep(*self.sweeping, top, bottom)) > bottom:
            self.buffer(~self.tape.operands[2 * top - 2] // 2)

    def _sweep(self, top: int, bottom: int) -> None:
        scalars, operands, partials, inspect = self.scalars, self.tape.operands, self.tape.partials, self.inspect
        masked = _times if self.dispatch is directly and not is_probing() else strong_zero.times
        times, plus = self.dispatch(masked if self.uses_strong_zero else operator.mul), self.dispatch(operator.add)
        for at in range(top - 1, bottom - 1, -1):
            a = operands[2 * at]
            if a < 0:
                self._reverse_access(at, *divmod(~a, 2))
                continue
            cotangent = scalars[at]
            if cotangent is None or not a + (b := operands[2 * at + 1]):
                continue
            scalars[at] = None
            if a:
                part = times(cotangent, partials[2 * at])
                scalars[a] = part if scalars[a] is None else plus(scalars[a], part)
            if b:
                part = times(cotangent, partials[2 * at + 1])
                scalars[b] = part if scalars[b] is None else plus(scalars[b], part)
            if inspect:
                inspect([scalars[each] for each in (a, b) if each])

    def _reverse_access(self, at: int, slot: int, kind: int) -> None:
        element = View(slot, int(self.tape.partials[2 * at]), REAL)
        if kind == LOAD:
            self.add(element, self.take(-at))
        elif (taken := self.take(element)) is not None and (source := self.tape.operands[2 * at + 1]):
            self.add(-source, self.dispatch(operator.getitem)(taken, ()))

    def leftovers(self, constants: set[int]) -> list[Any]:
        """After a pass, the cotangents that nothing has taken, but for those in these slots."""
        arrays = [each for slot, each in self.values.items() if slot not in constants]
        return [*arrays, np.array([each for each in self.scalars[1:] if each])]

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
        if type(ref) is int and self.is_direct:
            cls = type(cotangent)
            if ref < 0 and cls in DOUBLES:
                held = self.scalars[-ref]
                self.scalars[-ref] = cotangent if held is None else held + (cotangent + 0.0)
                return
            if ref >= 0 and cls is np.ndarray:
                shape, _, dtype = self.layouts[ref]
                if cotangent.shape == shape and dtype is cotangent.dtype is DOUBLE:
                    if (held := self.values.get(ref)) is None:
                        self.values[ref] = cotangent
                    elif ref in self.memory:
                        held += cotangent
                    else:
                        self.values[ref] = held + cotangent
                    return
        if ref is None or cotangent is None:
            return
        if type(ref) is View and self.is_direct and self._is_transpose(ref, cotangent):
            self.add(ref.slot, cotangent.T)
            return
        if isinstance(ref, Nested):
            whole = cotangent if ref.shape is None else self.summed_to(cotangent, ref.shape)
            getitem = self.dispatch(operator.getitem)
            for at, item in enumerate(ref.items):
                if item is not None:
                    self.add(item, getitem(whole, at))
            return
        cotangent = self.stored_form(ref, self.summed_to(cotangent, self.layout(ref).shape))
        if isinstance(ref, int) and ref < 0:
            held = self.scalars[-ref]
            cotangent = float(cotangent) + 0.0 if self.is_direct else cotangent
            self.scalars[-ref] = cotangent = cotangent if held is None else self.dispatch(operator.add)(held, cotangent)
        elif isinstance(ref, View) and ref.layout.overlaps_itself():
            self.dispatch(scatter_add)(*self.elements(ref), cotangent)
        elif isinstance(ref, View) or ref in self.memory:
            cotangent = self.dispatch(operator.iadd)(self.buffer(ref), cotangent)
        else:
            if ref in self.values:
                cotangent = self.dispatch(operator.add)(self.values[ref], cotangent)
            self.values[ref] = cotangent
        if self.inspect:
            self.inspect(cotangent)

    def _is_transpose(self, view: View, cotangent: Any) -> bool:
        shape, strides, dtype = self.layouts[view.slot]
        fits = type(cotangent) is np.ndarray and cotangent.shape == view.layout.shape
        return fits and not view.offset and view.layout == (shape[::-1], strides[::-1], dtype)

    def take(self, ref: Ref) -> Any:
        """The cotangent of a value that was computed here, which no earlier step can add to. None is zero."""
        if isinstance(ref, View):
            value, dtype = self._emptied(ref) if ref.slot in self.values else None, ref.layout.dtype
        elif ref >= 0:
            value, dtype = self.forget(ref), self.layouts[ref].dtype
        elif self.sweep:
            value, self.scalars[-ref] = self.scalars[-ref], UNREACHED
            return np.float64(value) if value or math.copysign(1, value) > 0 else None
        else:
            value, self.scalars[-ref] = self.scalars[-ref], None
            return np.float64(value) if self.is_direct and value is not None else value
        return value if dtype is DOUBLE or value is None or dtype.kind != "c" else self.dispatch(np.conjugate)(value)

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
