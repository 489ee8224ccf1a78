"""Tape layout: pushes and pops become stores and loads at explicit places in one array.

Where it can, each step of a loop has a place of its own, so that the steps can run in any order and be vectorised.
"""

from __future__ import annotations

import functools
import operator

import numpy as np

from pullback import ir
from pullback.ir import Atom, Const, Var, number_of
from pullback.ir.types import FLOAT, INT, number
from pullback.loops import intrinsics
from pullback.passes.ssa import to_ssa

_TAPE = intrinsics.Tape(number(np.zeros(1)).members)
# A sum of terms, each a product of counts.
Extent = list[tuple[Atom, ...]]


def laid_out(pullback: ir.Function, is_large: bool) -> tuple[ir.Function, ir.Function | None]:
    """The forward function takes the tape first, and gives its top first. The reverse one takes both first.

    On large arrays, the outermost loops over elements are marked parallel.
    """
    placed: set[object] = set()
    forward = _Layout(pullback.line, placed, is_large, is_forward=True).function(pullback)
    reverse = pullback.back and _Layout(pullback.line, placed, is_large, is_forward=False).function(pullback.back)
    return ir.replaced(forward, back=None, is_pullback=False), reverse


def _extent(block: ir.Block) -> Extent | None:
    """What a block pushes or pops, if that is the same whenever it runs."""
    found: Extent = []
    for op in block:
        inner = [_extent(each) for each in op.blocks()]
        if isinstance(op, ir.Push | ir.Pop):
            found.append((Const(len(op.values if isinstance(op, ir.Push) else op.results)),))
        elif isinstance(op, ir.Loop) and op.is_map and inner[0] and _is_steady(inner[0], op):
            found += [(*op.bounds, *term) for term in inner[0]]
        elif any(each != [] for each in inner):
            return None
    return found


def _is_steady(extent: Extent, loop: ir.Loop) -> bool:
    """Whether it is the same in all steps of a loop."""
    counts = {var for term in extent for var in ir.variables(term)}
    return not counts or counts.isdisjoint(var for op in ir.walk([loop]) for var in op.defined())


class _Layout:
    """`placed` has the origins of the loops whose steps have places. The forward pass decides that for both."""

    def __init__(self, line: ir.Line, placed: set[object], is_large: bool, is_forward: bool) -> None:
        self.code, self.placed, self.is_large, self.is_forward = ir.Builder(line), placed, is_large, is_forward
        self.tape, self.top = Var(_TAPE, "tape"), Var(INT, "top")
        self.tops = {self.top}
        # In a flat loop over elements, each value has a run of the tape to itself, of this length.
        self.stride: Atom | None = None
        self.has_room = self.in_map = False

    def function(self, function: ir.Function) -> ir.Function:
        given = [] if self.is_forward else [Var(INT, "top")]
        self.code.assign(self.top, given[0] if given else Const(0))
        self.block(function.body)
        results = [*[self.top] * self.is_forward, *function.results]
        made = ir.replaced(
            function, params=[self.tape, *given, *function.params], body=self.code.block, results=results
        )
        return to_ssa(made, self.tops)

    def add(self, a: Atom, b: Atom | int, function: object = operator.add) -> Atom:
        b = Const(b) if isinstance(b, int) else b
        if ir.is_literal(a, 0) and function is operator.add:
            return b
        return a if ir.is_literal(b, 0) else self.code.apply(function, INT, a, b)  # type: ignore[arg-type]

    def times(self, a: Atom, b: Atom) -> Atom:
        if isinstance(a, Const) and isinstance(b, Const):
            return Const(a.value * b.value)
        if ir.is_literal(a, 0):
            return a
        return b if ir.is_literal(a, 1) else a if ir.is_literal(b, 1) else self.code.apply(operator.mul, INT, a, b)

    def block(self, block: ir.Block) -> None:
        code = self.code
        for op in block:
            code.line = op.line
            if isinstance(op, ir.Push):
                self.push(op.values)
            elif isinstance(op, ir.Pop):
                self.pop(op.results)
            elif isinstance(op, ir.Loop):
                self.loop(op)
            else:
                code.emit(ir.with_blocks(op, [self.nested(each) for each in op.blocks()]))

    def nested(self, block: ir.Block) -> ir.Block:
        with self.code.nested() as made:
            self.block(block)
        return made

    def place(self, at: int) -> Atom:
        return self.add(self.top, self.times(Const(at), self.stride or Const(1)))

    def push(self, values: list[Atom]) -> None:
        code = self.code
        if not self.has_room:
            code.mutate(intrinsics.reserve, self.add(self.top, len(values)))
        for at, value in enumerate(values):
            held = value if number_of(value).has_dtype("f") else code.apply(intrinsics.from_bits, FLOAT, value)
            code.emit(ir.Store(code.line, self.tape, self.place(at), held, FLOAT))
        code.assign(self.top, self.add(self.top, len(values)))

    def pop(self, results: list[Var]) -> None:
        code = self.code
        if self.stride is None:
            code.assign(self.top, self.add(self.top, len(results), operator.sub))
        for at, var in enumerate(results):
            held = var if number_of(var).has_dtype("f") else Var(FLOAT)
            code.emit(ir.Load(code.line, held, self.tape, self.place(at), safe=True))
            if held is not var:
                code.emit(ir.Apply(code.line, [var], intrinsics.bits, (held,), safe=True))

    def loop(self, op: ir.Loop) -> None:
        step = _extent(op.body)
        is_flat = step is not None and all(len(term) == 1 for term in step)
        is_regular = op.is_counted and len(op.bounds) < 3 and step is not None and _is_steady(step, op)
        if self.is_forward and is_regular and (op.is_map or is_flat):
            self.placed.add(op.origin)
        is_placed, outer = op.origin in self.placed, (self.top, self.stride, self.has_room, self.in_map)
        is_free = op.is_map and is_placed
        changes = {
            "is_reversed": op.is_reversed and not is_free,
            "is_parallel": self.is_large and is_free and not self.in_map,
        }
        self.in_map, self.stride = self.in_map or op.is_map, None
        if is_placed and step:
            body, top = self.placed_steps(op, step, is_column=is_flat and op.is_map)
            self.code.emit(ir.replaced(op, body=body, **changes))
            self.code.assign(outer[0], top)
        else:
            self.code.emit(ir.replaced(op, body=self.nested(op.body), **changes))
        self.top, self.stride, self.has_room, self.in_map = outer

    def placed_steps(self, op: ir.Loop, step: Extent, is_column: bool) -> tuple[ir.Block, Atom]:
        """The body, and the top of the tape after the loop."""
        assert op.index is not None
        code, (start, stop) = self.code, (Const(0), *op.bounds)[-2:]
        count = self.add(stop, start, operator.sub)
        count = count if op.is_map else code.apply(max, INT, count, 0)
        size: Atom = functools.reduce(self.add, (functools.reduce(self.times, term) for term in step))
        if self.is_forward and not self.has_room:
            needed = code.apply(operator.mul, FLOAT, count, size)
            code.mutate(intrinsics.reserve, code.apply(operator.add, FLOAT, self.top, needed))
        after = code.apply(operator.add if self.is_forward else operator.sub, INT, self.top, self.times(count, size))
        first, self.top, self.has_room = self.top if self.is_forward else after, Var(INT, "place"), True
        self.tops.add(self.top)
        with code.nested() as body:
            at = self.add(self.add(op.index, start, operator.sub), int(not self.is_forward and not is_column))
            code.assign(self.top, self.add(first, at if is_column else self.times(at, size)))
            self.stride = count if is_column else None
            self.block(op.body)
        return body, after
