"""Runs a long loop on several threads.

The chunks are fixed and are combined in order, so a result is the same from run to run, whichever thread runs each.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pullback.backend.llvm.assembly import BIT, DOUBLE, INT, POINTER, VOID, Value, word
from pullback.backend.llvm.chunks import Chunks
from pullback.backend.llvm.fork_join import ForkJoin
from pullback.backend.llvm.interface import Status
from pullback.ir import Reduction
from pullback.loops.dependence import Parallelism

# What an element of a thread's own array costs, in operations.
_PRIVATE_COST = 8.0


class ParallelFor:
    def __init__(self, chunks: Chunks, plan: Parallelism, fork_join: ForkJoin) -> None:
        self.chunks, self.halo, self.fork_join, self.code = chunks, plan.halo, fork_join, fork_join.code
        self.private = {chunks.fields[var]: chunks.buffers[var] for var in plan.private}
        # Each thread but the first clears its own arrays, and has them added up.
        cost = sum((buffer.size * _PRIVATE_COST for buffer in self.private.values()), 0.0)
        self.count = fork_join.chunks(chunks.work, chunks.steps // (1 + plan.halo), cost)

    def bounds(self, index: Value) -> list[Value]:
        """Where a chunk starts, where its halo does, and where that ends.

        The steps of the halo add to elements of the next chunk's, so they wait for it.
        """
        start, stop = (self.chunks.steps * each // self.count for each in (index, index + 1))
        return [start, stop - self.code.select(index + 1 < self.count, self.halo, 0), stop]

    def run(self) -> None:
        code, chunks, function = self.code, self.chunks, self.chunks.function()
        records, carried = code.stack(INT, self.fork_join.size * len(chunks.values)), chunks.loop.carried
        totals = [code.variable(DOUBLE) for _ in carried]
        for total, value in zip(totals, chunks.values, strict=False):
            total.set(value)

        @contextlib.contextmanager
        def each_chunk() -> Iterator[tuple[Value, Value]]:
            with code.counting(self.count) as index:
                yield index, word(records, index * len(chunks.values)).address

        with each_chunk() as (index, record):
            chunks.fill(record)
            for at, carry in enumerate(carried):
                word(record, at, DOUBLE).set((carry.reduction or Reduction.SUM).value)
            self.fork_join.assign(index, function, record, *self.bounds(index)[:2])
            with code.when(index), code.when(self.give_arrays(record)):
                self.fork_join.post(index)
        (failed := code.variable(BIT)).set(self.fork_join.finish(self.count))
        with each_chunk() as (index, record):
            if self.halo:
                failed.set(failed.get() | code.call(function, record, *self.bounds(index)[1:]))
            for at, (carry, total) in enumerate(zip(carried, totals, strict=True)):
                pair = total.get(), word(record, at, DOUBLE).get()
                extreme = "maxnum" if carry.reduction is Reduction.MAX else "minnum"
                total.set(pair[0] + pair[1] if carry.reduction is Reduction.SUM else code.intrinsic(extreme, *pair))
            self.add_arrays(record)
        chunks.emitter.exits.leave_if(failed.get(), Status.BAILED_OUT)
        chunks.emitter.values |= {carry.result: total.get() for carry, total in zip(carried, totals, strict=True)}

    def give_arrays(self, record: Value) -> Value:
        """Whether there was memory for a chunk's own arrays. If not, the caller runs it in its turn."""
        has_memory = self.code.constant(True, BIT)
        for at, buffer in self.private.items():
            data = self.code.external("calloc", POINTER, buffer.size, 8)
            word(record, at, POINTER).set(self.code.select(data, data, buffer.data))
            has_memory &= data.differs(0)
        return has_memory

    def add_arrays(self, record: Value) -> None:
        code = self.code
        for at, buffer in self.private.items():
            own = buffer.with_parts([word(record, at, POINTER).get(), *buffer.shape])
            with code.when(own.data.differs(buffer.data)):
                with code.counting(buffer.size) as index:
                    buffer.store(place := buffer.flat(index), buffer.load(place) + own.load(own.flat(index)))
                code.external("free", VOID, own.data)
