"""Runs the loops of several time steps tile by tile, so that rows are used again while they are in the cache.

A loop that `loops.skewing` allows is not run when it is reached, but joins a queue with the values that it needs. The
queue is run when it is full, or when other code wants its arrays. Each loop in it lags behind the one before by the
dependence distance, so every step still follows the steps that it depends on. Threads take bands of rows, which narrow
from loop to loop, and then the gaps that have opened between them. Here two bands, `a` and `b`, have three tiles each:

    third loop     a1 a2 a2 a3 .. .. .. .. .. .. b2 b3 b3 b3
    second loop    a1 a1 a2 a2 a3 .. .. .. .. b2 b2 b3 b3 b3
    first loop     a1 a1 a1 a2 a2 a3 .. .. b1 b2 b2 b3 b3 b3
                   rows ->
"""

from __future__ import annotations

import functools

from pullback import ir
from pullback.backend.llvm.assembly import BIT, DOUBLE, INT, POINTER, Code, Place, Value, word
from pullback.backend.llvm.chunks import Chunks
from pullback.backend.llvm.emitter import Emitter
from pullback.backend.llvm.fork_join import ForkJoin
from pullback.backend.llvm.interface import Status
from pullback.loops.skewing import Skew

_MOST_QUEUED = 32
# The operations of one loop on one tile, whose arrays then fit in the cache of a core. A shorter loop starts no queue.
_TILE_WORK = 5e4
# A band has at least this many rows for each by which the last loop lags, so that the seams stay a small part.
_ROWS_PER_LAG = 8
# A queue starts with its length, the words of an entry, the most steps of a loop, and the work of all.
_LENGTH, _WIDTH, _ROWS, _WORK, _ENTRIES = range(5)
# An entry has a loop's function, its number of steps, and its record.
_FUNCTION, _STEPS, _RECORD = range(3)


class Queue:
    def __init__(self, emitter: Emitter, skew: Skew, fork_join: ForkJoin) -> None:
        self.emitter, self.code, self.skew, self.fork_join = emitter, emitter.code, skew, fork_join
        # Its memory is made last, when the longest record is known.
        self.address, self.width = self.code.variable(POINTER), _RECORD
        self.row_lengths: dict[tuple[ir.Var, int], Place] = {}

    def accepts(self, chunks: Chunks) -> Value:
        return (chunks.work >= _TILE_WORK) | (word(self.address.get(), _LENGTH).get() > 0)

    def add(self, chunks: Chunks) -> None:
        code, queue = self.code, self.address.get()
        self.width = max(self.width, _RECORD + len(chunks.values))
        entry = _entry(queue, word(queue, _LENGTH).get())
        word(entry, _FUNCTION, POINTER).set(code.pointer_to(chunks.function()))
        word(entry, _STEPS).set(chunks.steps)
        chunks.fill(word(entry, _RECORD).address)
        word(queue, _LENGTH).set(length := word(queue, _LENGTH).get() + 1)
        word(queue, _ROWS).set(rows := code.greatest(word(queue, _ROWS).get(), chunks.steps))
        word(queue, _WORK, DOUBLE).set(word(queue, _WORK, DOUBLE).get() + chunks.work)
        bands = self.fork_join.size if self.fork_join.size > 1 else 0
        with code.when(
            length.equals(_MOST_QUEUED) | ((length + 1) * (_ROWS_PER_LAG * self.skew.distance * bands) > rows)
        ):
            self.run()

    def note_rows(self, array: ir.Var, shape: list[Value]) -> None:
        """An array that is made again may have the same memory. With rows of another length, others would meet."""
        for axis, length in enumerate(shape[1:]):
            last = self.row_lengths.setdefault((array, axis), self.code.variable(INT, 0))
            with self.code.when(length.differs(last.get())):
                self.run()
            last.set(length)

    def run(self) -> None:
        queue = self.address.get()
        with self.code.when(word(queue, _LENGTH).get()):
            self.emitter.exits.leave_if(
                self.code.call(self._run_all, queue, self.fork_join.mailboxes), Status.BAILED_OUT
            )

    def close(self) -> None:
        self.run()
        queue = self.code.stack(INT, _ENTRIES + _MOST_QUEUED * self.width)
        with self.code.at_entry():
            self.address.set(queue)
            word(queue, _WIDTH).set(self.width)
            _empty(queue)

    @functools.cached_property
    def _run_all(self) -> Code:
        code = self.code.module.function("run_queue", BIT, [POINTER, POINTER], "noinline")
        queue, fork_join, distance = code.args[0], ForkJoin(code.args[1]), self.skew.distance
        rows, lag = word(queue, _ROWS).get(), (word(queue, _LENGTH).get() + 1) * distance
        # The two seams of a band must stay out of each other's reach.
        bands = fork_join.chunks(word(queue, _WORK, DOUBLE).get(), rows // code.greatest(lag * 2, 1), 0.0)

        def border(index: Value) -> Value:
            """The outermost lie so far out that no row is left between them and the ends."""
            return code.select(index, code.select(index.equals(bands), rows + lag, rows * index // bands), -lag)

        failed = code.constant(False, BIT)
        for is_seam in (False, True)[: 1 + bool(distance and fork_join.size > 1)]:
            count, sweep = bands - int(is_seam), self._sweep(-distance if is_seam else distance)
            with code.counting(count) as index:
                high = border(index + 1)
                fork_join.assign(index, sweep, queue, high if is_seam else border(index), high)
                with code.when(index):
                    fork_join.post(index)
            failed |= fork_join.finish(count)
        _empty(queue)
        code.give(failed)
        return code

    def _sweep(self, narrowing: int) -> Code:
        """Runs all loops between two borders, each of which moves inwards by `narrowing` before every loop."""
        code = self.code.module.function("sweep", BIT, [POINTER, INT, INT], "noinline")
        (queue, low, high), distance, failed = code.args, self.skew.distance, code.variable(BIT, False)
        length = word(queue, _LENGTH).get()
        work_per_row = word(queue, _WORK, DOUBLE).get() / (length * word(queue, _ROWS).get())
        height = code.greatest(code.convert(_TILE_WORK / code.greatest(work_per_row, 1.0), INT), 1 + 2 * distance)
        with code.counting(high + length * (2 * distance), low - distance, height) as tile, code.counting(length) as at:
            entry, inset, top = _entry(queue, at), (at + 1) * narrowing, tile - at * distance
            start = code.greatest(top, low + inset, 0)
            stop = code.least(top + height, high - inset, word(entry, _STEPS).get())
            with code.when(start < stop):
                function, record = word(entry, _FUNCTION, POINTER).get(), word(entry, _RECORD).address
                failed.set(failed.get() | code.call(function, record, start, stop, result=BIT))
        code.give(failed.get())
        return code


def _entry(queue: Value, index: Value) -> Value:
    return word(queue, index * word(queue, _WIDTH).get() + _ENTRIES).address


def _empty(queue: Value) -> None:
    for at in (_LENGTH, _ROWS, _WORK):
        word(queue, at).set(0)
