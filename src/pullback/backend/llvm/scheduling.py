"""Decides how each loop of a kernel runs: on one thread, on several, or later and tile by tile."""

from __future__ import annotations

from collections.abc import Callable

from pullback import ir
from pullback.backend.llvm.assembly import DOUBLE, Number, Value
from pullback.backend.llvm.chunks import Chunks, work_of
from pullback.backend.llvm.emitter import Emitter
from pullback.backend.llvm.fork_join import ForkJoin, new_team
from pullback.backend.llvm.interface import Status
from pullback.backend.llvm.loops import write_loop
from pullback.backend.llvm.threads import ParallelFor
from pullback.backend.llvm.tiling import Queue
from pullback.loops import dependence
from pullback.loops.skewing import skew_of

# A kernel looks for a signal after about this many operations, which is a small part of a second.
_BETWEEN_POLLS = 2e8


class Scheduler:
    """For the function that Python calls. `is_interrupted` emits a call of Python's signal handlers."""

    def __init__(self, emitter: Emitter, is_interrupted: Callable[[], Value]) -> None:
        self.emitter, self.code, self.is_interrupted = emitter, emitter.code, is_interrupted
        emitter.write_loop, emitter.before = self.loop, self.before
        self.budget = self.code.variable(DOUBLE, _BETWEEN_POLLS)
        self.fork_join: ForkJoin | None = None
        # That of the innermost loop around the operation being written.
        self.queue: Queue | None = None
        self.depth = 0
        # Whether a loop around that operation has counted its work already.
        self.is_counted = False

    def the_fork_join(self) -> ForkJoin:
        self.fork_join = self.fork_join or new_team(self.code)
        return self.fork_join

    def before(self, op: ir.Op) -> None:
        queue = self.queue
        if queue and op not in queue.skew.loops and queue.skew.must_wait(op):
            queue.run()
        elif (
            queue and isinstance(op, ir.Apply) and dependence.is_allocation(op) and op.results[0] in queue.skew.written
        ):
            queue.note_rows(op.results[0], [self.emitter.value(length) for length in ir.index_parts(op.args[0])])
        if isinstance(op, ir.Product) and self.depth and not self.is_counted:
            self.spend(work_of(self.emitter, op, is_shared=False))

    def spend(self, work: Number) -> None:
        self.budget.set(self.budget.get() - work)

    def poll(self, work: Number) -> None:
        self.spend(work)
        with self.code.when(self.budget.get() < 0, is_rare=True):
            self.budget.set(_BETWEEN_POLLS)
            self.emitter.exits.leave_if(self.is_interrupted(), Status.RAISED)

    def loop(self, emitter: Emitter, loop: ir.Loop) -> None:
        outer = self.queue, self.depth, self.is_counted
        if not self.is_counted and self._is_bounded(loop):
            if self.depth:
                self.spend(work_of(emitter, loop, is_shared=False))
            self.is_counted = True
        if self.queue and loop in self.queue.skew.loops:
            chunks, queue, self.queue = Chunks(emitter, loop), self.queue, None
            for is_later in self.code.arms(queue.accepts(chunks)):
                queue.add(chunks) if is_later else write_loop(emitter, loop)
        elif plan := self._parallelism(loop):
            self._in_parallel(loop, plan)
        else:
            self._in_order(loop)
        self.queue, self.depth, self.is_counted = outer

    def _is_bounded(self, loop: ir.Loop) -> bool:
        """Whether it ends in about the time that one of NumPy's own operations may take."""
        if loop.is_map or not (loop.is_counted and dependence.is_innermost(loop)):
            return loop.is_map
        indices = (
            part for access in dependence.accesses(op for op in loop.body if not op.blocks()) for part in access.index
        )
        return any(self.emitter.facts.forms.of(part).factor(loop.index) for part in indices)

    def _parallelism(self, loop: ir.Loop) -> dependence.Parallelism | None:
        """A thread's own arrays are in C order."""
        if not loop.is_parallel or self.the_fork_join().size == 1:
            return None
        plan = dependence.parallelism(dependence.Steps(loop, self.emitter.facts.forms))
        return plan if plan and all(self.emitter.buffers[var].strides is None for var in plan.private) else None

    def _in_parallel(self, loop: ir.Loop, plan: dependence.Parallelism) -> None:
        emitter, shared = self.emitter, ParallelFor(Chunks(self.emitter, loop), plan, self.the_fork_join())
        if not self.depth:
            shared.run()
            return
        # Inside another loop it may be short and run often, which repays a copy that needs no setting up.
        totals = {carry.result: self.code.variable(DOUBLE) for carry in loop.carried}
        for is_many in self.code.arms(shared.count > 1):
            shared.run() if is_many else self._in_order(loop)
            for var, total in totals.items():
                total.set(emitter.values[var])
        emitter.values |= {var: total.get() for var, total in totals.items()}

    def _in_order(self, loop: ir.Loop) -> None:
        skew, weight = skew_of(loop, self.emitter.facts.forms), float(len(list(ir.walk([loop]))))
        self.queue = queue = Queue(self.emitter, skew, self.the_fork_join()) if skew else None
        self.depth += 1
        write_loop(self.emitter, loop, None if self.is_counted else lambda steps: self.poll(steps * weight))
        if queue:
            queue.close()
