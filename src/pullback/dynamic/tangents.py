"""The state of a call in forward mode: a tangent for each slot, computed along with its value."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from pullback.dynamic.slots import Nested, Refs, Slots
from pullback.support import buffers
from pullback.support.memory import Ref, View

if TYPE_CHECKING:
    from pullback.dynamic.jvp import CallJVP


class Tangents(Slots):
    def read(self, ref: Ref | None) -> Any:
        """A tangent that later writes will not change. None is zero."""
        if isinstance(ref, int) and ref < 0:
            tangent = self.tape.partials[-ref]
            return np.float64(tangent) if tangent or math.copysign(1, tangent) > 0 else None
        if ref is None or not self.reached(ref):
            return None
        if isinstance(ref, int) and ref not in self.memory:
            return self.values[ref]
        return self.dispatch(np.ndarray.copy)(self.buffer(ref), "K")

    def of(self, refs: Refs | None, value: Any) -> Any:
        """The tangent of an operand, which may be a sequence, with zeros filled in. None if it is all zero."""
        if not isinstance(refs, Nested):
            return self.read(refs)
        found = [self.of(*pair) for pair in zip(refs.items, value, strict=True)]
        if all(item is None for item in found):
            return None
        items = [buffers.zeros_for(part) if item is None else item for item, part in zip(found, value, strict=True)]
        return items if refs.shape is None else self.dispatch(np.array)(items)

    def item(self, ref: Ref, index: Any) -> Any:
        return self.dispatch(operator.getitem)(self.buffer(ref), index) if self.reached(ref) else None

    def put(self, refs: Refs | None, tangent: Any) -> None:
        """Set the tangent of a fresh value, from anything that broadcasts to it."""
        if refs is None or tangent is None:
            return
        if isinstance(refs, Nested):
            for at, ref in enumerate(refs.items):
                self.put(ref, self.dispatch(operator.getitem)(tangent, at))
            return
        shape, _, dtype = self.layout(refs)
        if dtype.kind != "c" and buffers.is_complex(tangent):
            tangent = self.dispatch(np.real)(tangent)
        if isinstance(refs, int) and refs < 0:
            self.tape.partials[-refs] = float(tangent if isinstance(tangent, float) else np.ravel(tangent)[0]) + 0.0
        elif isinstance(refs, View) or refs in self.memory or getattr(tangent, "shape", ()) != shape:
            self.dispatch(buffers.assign)(self.buffer(refs), ..., tangent)
        else:
            self.values[refs] = tangent

    def put_call(self, refs: Refs, call: CallJVP) -> None:
        """Set the tangent of the result of a call that has a built-in rule."""
        self.put(refs, call.tangent())

    def write(self, ref: Ref, index: Any, tangent: Any) -> None:
        if tangent is None and not self.reached(ref):
            return
        if self.layout(ref).dtype.kind != "c" and buffers.is_complex(tangent):
            tangent = self.dispatch(np.real)(tangent)
        self.dispatch(buffers.assign)(self.buffer(ref), index, 0 if tangent is None else tangent)
