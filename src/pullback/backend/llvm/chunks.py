"""A loop as a function of its own, which runs any range of its steps on the values that a record holds."""

from __future__ import annotations

import math
import operator

from pullback import ir
from pullback.backend.llvm.assembly import BIT, DOUBLE, INT, POINTER, Code, Value, word
from pullback.backend.llvm.emitter import Emitter
from pullback.backend.llvm.loops import write_loop
from pullback.backend.llvm.products import work_of_product
from pullback.backend.llvm.scalars import scalar
from pullback.ir import Const, Operand, Var
from pullback.ir.types import INT as INTEGER
from pullback.loops import cost
from pullback.loops.affine import is_integer

_COUNTING = (operator.add, operator.sub, operator.mul, operator.floordiv, min, max)


class Chunks:
    """Its values are those where it is made. A record has a word for each carry, and then for each value."""

    def __init__(self, emitter: Emitter, loop: ir.Loop) -> None:
        self.emitter, self.loop = emitter, loop
        read = ir.free_variables([loop])
        self.buffers = {var: emitter.buffers[var] for var in read if var in emitter.buffers}
        self.values = [emitter.value(carry.initial) for carry in loop.carried]
        # Where the words of each variable start.
        self.fields: dict[Var, int] = {}
        for var in read:
            self.fields[var] = len(self.values)
            self.values += self.buffers[var].parts() if var in self.buffers else [emitter.values[var]]
        self.steps = emitter.code.convert(emitter.value(loop.bounds[0]), INT)
        self.work = work_of(emitter, loop, is_shared=True)

    def fill(self, record: Value) -> None:
        for at, value in enumerate(self.values):
            word(record, at, DOUBLE if at < len(self.loop.carried) else value.type).set(value)

    def function(self) -> Code:
        """From a record, a start and a stop, to whether the steps bailed out. It writes only its totals there."""
        code = self.emitter.code.module.function("steps", BIT, [POINTER, INT, INT], "noinline")
        own, (record, *bounds) = Emitter(code, self.emitter.facts, write_loop), code.args
        found = [
            word(record, at, DOUBLE if at < len(self.loop.carried) else x.type).get()
            for at, x in enumerate(self.values)
        ]
        # A length that the kernel assumes stays a literal.
        first = len(self.loop.carried)
        for at, x in enumerate(self.values[first:], first):
            found[at] = code.constant(int(x.text), INT) if x.type == INT and x.text.isdecimal() else found[at]
        for var, at in self.fields.items():
            if buffer := self.buffers.get(var):
                own.buffers[var] = buffer.with_parts(found[at : at + len(buffer.parts())])
            else:
                own.values[var] = found[at]
        ends, initials = (Var(INTEGER), Var(INTEGER)), [carry.param.fresh() for carry in self.loop.carried]
        own.values |= dict(zip([*ends, *initials], [*bounds, *found], strict=False))
        own.chunk = {self.loop.index or Const(None): bounds[0]}
        carried = [ir.replaced(carry, initial=var) for carry, var in zip(self.loop.carried, initials, strict=True)]
        write_loop(own, ir.replaced(self.loop, bounds=ends, carried=carried))
        for at, carry in enumerate(carried):
            word(record, at, DOUBLE).set(own.values[carry.result])
        code.give(own.exits.join())
        return code


def work_of(emitter: Emitter, op: ir.Op, is_shared: bool) -> Value:
    """About how many operations it is about to run. A count that is not known yet is taken for one."""
    code, inner = emitter.code, {var for each in ir.walk([op]) for var in each.defined()}

    def in_advance(count: Operand) -> Value | None:
        if count not in inner or not isinstance(count, Var):
            return emitter.value(count)
        maker = emitter.facts.makers[count]
        if not isinstance(maker, ir.Apply) or maker.function not in _COUNTING or not all(map(is_integer, maker.args)):
            return None
        args = [value for value in map(in_advance, maker.args) if value is not None]
        return scalar(code, maker, args) if len(args) == len(maker.args) else None

    def of(op: ir.Op) -> Value | float:
        if isinstance(op, ir.Product) and inner.isdisjoint([op.result, op.left]):
            return work_of_product(emitter.buffers[op.result], emitter.buffers[op.left], op.flips[0], is_shared)
        parts = [of(each) for block in op.blocks() for each in block]
        total = sum((x for x in parts if isinstance(x, Value)), math.fsum(x for x in parts if not isinstance(x, Value)))
        if not isinstance(op, ir.Loop):
            return total + float(cost.in_kernel(op))
        count = in_advance(op.bounds[0]) if len(op.bounds) == 1 else None
        if len(op.bounds) == 2 and (stop := in_advance(op.bounds[1])) is not None:
            count = stop - (0 if (start := in_advance(op.bounds[0])) is None else start)
        return total if count is None else code.greatest(count, 0) * total

    return code.convert(of(op), DOUBLE)
