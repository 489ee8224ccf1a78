"""A loop on one thread."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from pullback import ir
from pullback.backend.llvm.assembly import DOUBLE, INT, Number, Place, Value
from pullback.backend.llvm.emitter import Emitter
from pullback.backend.llvm.memory import is_unbounded
from pullback.backend.llvm.scalars import held_as
from pullback.ir import Const, Reduction
from pullback.loops import dependence

# A long sum is taken in blocks of this many steps: in an innermost loop, where lanes share them, and in any other.
_SUM_BLOCKS = {True: 512, False: 64}
# A loop that has no other reason to pause does so after this many steps.
_LONGEST_RUN = 1 << 16


def write_loop(emitter: Emitter, loop: ir.Loop, pause: Callable[[Number], None] | None = None) -> None:
    """`pause` is called now and then, with the steps taken since the last time."""
    writer = _Writer(emitter, loop)
    for carry, place in writer.places.items():
        place.set(emitter.value(carry.initial))
    writer.counted(pause) if loop.is_counted else writer.uncounted(pause)
    emitter.values |= {carry.result: place.get() for carry, place in writer.places.items()}


def trip_count(emitter: Emitter, bounds: tuple[ir.Atom, ...]) -> Value:
    """It may be negative."""
    code = emitter.code
    values = [code.convert(emitter.value(bound), INT) for bound in bounds]
    if len(values) < 3:
        return values[-1] - values[0] if values[1:] else values[0]
    start, stop, step = values
    return (code.select(step > 0, stop - start, start - stop) + abs(step) - 1) // abs(step)


class _Writer:
    def __init__(self, emitter: Emitter, loop: ir.Loop) -> None:
        self.emitter, self.code, self.loop = emitter, emitter.code, loop
        self.places = {carry: self.code.variable(held_as(carry.param)) for carry in loop.carried}
        self.is_innermost = dependence.is_innermost(loop)
        self.count = trip_count(emitter, loop.bounds) if loop.bounds else None

    def step(self, at: Value | None) -> None:
        emitter, loop = self.emitter, self.loop
        if loop.index and at is not None and self.count is not None:
            at = self.code.binary("sub nsw", INT, self.count - 1, at) if loop.is_reversed else at
            at = self.code.binary("mul nsw", INT, at, emitter.value(loop.bounds[2])) if loop.bounds[2:] else at
            emitter.values[loop.index] = (
                self.code.binary("add nsw", INT, at, emitter.value(loop.bounds[0])) if loop.bounds[1:] else at
            )
        emitter.values |= {carry.param: place.get() for carry, place in self.places.items()}
        emitter.block(loop.body)
        for carry, place in self.places.items():
            place.set(emitter.value(carry.next))

    def uncounted(self, pause: Callable[[Number], None] | None) -> None:
        code, (flag,) = self.code, (place for carry, place in self.places.items() if carry.param is self.loop.flag)
        (counter := code.variable(INT)).set(0)
        with code.forever() as end:
            at = counter.get()
            code.leave_unless(flag.get() if self.count is None else at < self.count, end)
            counter.set(at + 1)
            self.step(at)
            if pause:
                pause(1)
            if self.count is not None:
                code.leave_unless(~flag.get(), end)

    def counted(self, pause: Callable[[Number], None] | None) -> None:
        code, loop, count = self.code, self.loop, self.count
        assert count is not None
        sums = [self.places[carry] for carry in loop.carried if carry.reduction is Reduction.SUM and loop.is_map]
        block = _SUM_BLOCKS[self.is_innermost] if sums else _LONGEST_RUN
        is_short = len(loop.bounds) == 1 and isinstance(loop.bounds[0], Const) and loop.bounds[0].value <= block
        if is_short or not (sums or (pause and self.is_innermost)):
            with self.steps(0, count):
                if pause:
                    pause(1)
            return
        totals = [code.variable(DOUBLE) for _ in sums]
        for total in totals:
            total.set(0.0)
        with code.counting(count, step=block) as first:
            with self.steps(first, last := code.least(first + block, count)):
                pass
            with code.when(last < count):
                for total, partial in zip(totals, sums, strict=True):
                    _carry_over(total, partial)
                if pause:
                    pause(block)
        for total, partial in zip(totals, sums, strict=True):
            partial.set(total.get() + partial.get())

    @contextlib.contextmanager
    def steps(self, first: Number, last: Value) -> Iterator[None]:
        """Copies of a loop's body take long to compile, and pay only where they hide the latency of a sum."""
        emitter, module = self.emitter, self.code.module
        copies = 1 + any(carry.reduction for carry in self.loop.carried)
        options = [
            module.node('!"llvm.loop.unroll.runtime.disable"'),
            module.node('!"llvm.loop.interleave.count"', f"i32 {copies}"),
        ]
        if self.is_innermost and self.needs_promise():
            group = module.node(is_distinct=True)
            options.append(module.node('!"llvm.loop.parallel_accesses"', group))
            emitter.access_group = f", !llvm.access.group {group}"
        hints = module.node(*options, is_distinct=True, refers_to_itself=True)
        with self.code.counting(last, first, metadata=f", !llvm.loop {hints}") as at:
            self.step(at)
            emitter.access_group = ""
            yield

    def needs_promise(self) -> bool:
        """LLVM would test for overlap once for a whole nest, find that its rows do overlap, and run scalar code."""
        steps = dependence.Steps(self.loop, self.emitter.facts.forms)
        is_doubtful = any(len(found) > 1 and any(each.writes for each in found) for found in steps.arrays.values())
        return is_doubtful and steps.are_independent()


def _carry_over(total: Place, partial: Place) -> None:
    """Add a block's sum to the total. What that rounds off starts the next block, as in Kahan's summation."""
    before, term = total.get(), partial.get()
    total.set(after := before + term)
    partial.set(after.code.select(is_unbounded(after), 0.0, (before - after) + term))
