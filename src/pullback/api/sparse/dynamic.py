"""The pattern of one call, in any form: a level whose tangents are marks follows its reverse pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import tree
from pullback.api.sparse.calls import Call
from pullback.api.sparse.graph import Graph, Marks
from pullback.api.sparse.spreading import spread
from pullback.dynamic.interpreter import Interpreter
from pullback.dynamic.jvp import CallJVP
from pullback.dynamic.nans import Locator
from pullback.dynamic.slots import Nested, Refs
from pullback.dynamic.tangents import Tangents
from pullback.dynamic.tape import Tape
from pullback.dynamic.trace import Trace
from pullback.support.graphs import Integers
from pullback.support.memory import Ref
from pullback.util.context import directly


class _Marks(Tangents):
    """Marks are held as floats, and in both parts of a complex number."""

    def __init__(self, tape: Tape, graph: Graph, seeds: int) -> None:
        super().__init__(tape, directly)
        self.graph, self.seeds = graph, seeds
        self.moved: Any = None
        # Whether something has taken marks for real tangents, or has rounded them.
        self.are_lost = False

    def item(self, ref: Ref, index: Any) -> Any:
        self.moved = super().item(ref, index)
        return self.moved

    def put(self, refs: Refs | None, tangent: Any) -> None:
        self.are_lost |= not (tangent is None or tangent is self.moved or self.seeds > 0)
        self.seeds -= 1
        super().put(refs, tangent)

    def write(self, ref: Ref, index: Any, tangent: Any) -> None:
        self._check(ref)
        super().write(ref, index, tangent)

    def _check(self, ref: Ref) -> None:
        self.are_lost |= self.graph.count > 2 ** np.finfo(self.layout(ref).dtype).nmant

    def _taken(self, tangent: Any) -> Marks:
        if isinstance(tangent, list | tuple):
            return list(map(self._taken, tangent))
        if np.iscomplexobj(tangent):
            return self.graph.union(np.shape(tangent), np.real(tangent), np.imag(tangent))
        return np.asarray(tangent).astype(np.int64)

    def put_call(self, refs: Refs, call: CallJVP) -> None:
        names = call.plan.names
        pairs = zip(names, call.tangents, strict=True)
        marks = [None if x is None or name not in call.plan.active else self._taken(x) for name, x in pairs]
        if not self.are_lost and any(each is not None for each in marks):
            found = Call(self.graph, call.function, call.rule, names, call.keywords, call.values, marks, call.result)
            self._put_marks(refs, spread(found))

    def _put_marks(self, refs: Refs | None, marks: Marks) -> None:
        if isinstance(refs, Nested):
            for item, part in zip(refs.items, marks, strict=True):
                self._put_marks(item, part)
        elif refs is not None:
            self._check(refs)
            dtype = self.layout(refs).dtype
            super().put(refs, (np.asarray(marks) * (1 + 1j if dtype.kind == "c" else 1)).astype(dtype)[()])


def record_of(linear: Callable[[list[Any]], list[Any]], point: list[Any]) -> tuple[Integers, ...] | None:
    """The graph of a function from real arrays to real arrays. None if it cannot be followed."""
    starts = np.cumsum([1, *(each.size for each in point)])
    graph = Graph(int(starts[-1]) - 1)
    # This observer keeps every operation dynamic.
    level = Interpreter("never", None, True, Locator())
    level.tangents = marks = _Marks(level.tape, graph, len(point))
    level.buffers = marks.buffers
    seeds: dict[tree.Path, Any] = {
        (0, at): starts[at] + np.arange(each.size).reshape(each.shape) for at, each in enumerate(point)
    }
    with np.errstate(all="ignore"):
        trace = Trace(level, linear, (point,), {}, (0,), seeds)
    if marks.are_lost or any(graph.count > 2 ** np.finfo(each.dtype).nmant for each in (*point, *trace.tangent)):
        return None
    return graph.record(np.concatenate([np.ravel(each) for each in trace.tangent]).astype(np.int64))
