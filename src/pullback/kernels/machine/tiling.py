"""Runs the loops of several time steps tile by tile, so that rows are used again while they are in the cache.

A loop that `deferring` allows is not run when it is reached, but joins a queue with the values that it needs. The queue
is run when it is full, or when other code wants its arrays. Each loop in it lags behind the one before by the reach of
the stencil, so every step still follows the steps that it depends on. Threads take bands of rows, which narrow from
loop to loop, and then the seams that have opened between them. Here two bands, `a` and `b`, have three tiles each:

    third loop     a1 a2 a2 a3 .. .. .. .. .. .. b2 b3 b3 b3
    second loop    a1 a1 a2 a2 a3 .. .. .. .. b2 b2 b3 b3 b3
    first loop     a1 a1 a1 a2 a2 a3 .. .. b1 b2 b2 b3 b3 b3
                   rows ->
"""

from __future__ import annotations

import ast
import functools
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils

from pullback.kernels.machine.deferring import Deferral, deferral_of
from pullback.kernels.machine.emitting import BIT, DOUBLE, INT, Expressions, Value
from pullback.kernels.machine.outlining import STEPS, WORDS, Outlined, Words
from pullback.kernels.machine.statements import Function, new_function
from pullback.kernels.machine.threads import Threading

_MOST_QUEUED = 32
# The operations of one loop on one tile, whose arrays then fit in the cache of a core. A shorter loop starts no queue.
_TILE_WORK = 5e4
# A band has at least this many rows for each by which the last loop lags, so that the seams stay a small part.
_ROWS_PER_LAG = 8
# A queue starts with its length, the words of an entry, the most steps of a loop, and the work of all.
_LENGTH, _WIDTH, _ROWS, _WORK, _ENTRIES = range(5)
# An entry has a loop's function, its number of steps, and its record.
_FUNCTION, _STEPS, _RECORD = range(3)


class Tiling(Threading):
    # That of the innermost loop around the statement being written.
    queue: _Queue | None = None

    def loop(self, node: Any) -> None:
        outer, deferral = self.queue, deferral_of(node, self.node)
        self.queue = queue = _Queue(self, deferral) if deferral else None
        super().loop(node)
        if queue:
            queue.close()
        self.queue = outer

    def statement(self, node: Any) -> None:
        queue = self.queue
        if queue and node in queue.deferral.loops:
            self._defer(queue, node)
            return
        if queue and queue.deferral.must_wait(node):
            queue.run()
        super().statement(node)

    def bind(self, name: str, node: Any) -> None:
        super().bind(name, node)
        if self.queue and name in self.queue.deferral.written:
            self.queue.note_row_shape(name, self.buffer(ast.Name(name)).shape[1:])

    def _defer(self, queue: _Queue, node: Any) -> None:
        loop = Outlined(self, node, queue.deferral.loops[node])
        is_long = self.compare(">=", loop.work, DOUBLE(_TILE_WORK))
        with self.builder.if_else(self.builder.or_(is_long, self.truth(queue.words.get(_LENGTH)))) as (later, now):
            with later:
                queue.add(loop)
            with now:
                self.queue = None
                Function.loop(self, node)
                self.queue = queue


class _Queue:
    def __init__(self, code: Threading, deferral: Deferral) -> None:
        self.code, self.builder, self.deferral = code, code.builder, deferral
        # Its memory is made last, when the longest record is known.
        self.address, self.width = code.slot(WORDS(None)), _RECORD
        self.row_shapes: dict[tuple[str, int], Value] = {}

    @property
    def words(self) -> Words:
        return Words(self.builder, self.builder.load(self.address))

    def add(self, loop: Outlined) -> None:
        code, builder, words = self.code, self.builder, self.words
        self.width = max(self.width, _RECORD + len(loop.fields))
        entry = _entry(words, words.get(_LENGTH))
        entry.set(_FUNCTION, loop.function())
        entry.set(_STEPS, loop.steps)
        loop.fill(entry.word(_RECORD))
        length, rows = builder.add(words.get(_LENGTH), INT(1)), code.greatest(words.get(_ROWS), loop.steps)
        words.set(_LENGTH, length)
        words.set(_ROWS, rows)
        words.set(_WORK, builder.fadd(words.get(_WORK, DOUBLE), loop.work))
        bands = code.team.size if code.team.size > 1 else 0
        needed = builder.mul(builder.add(length, INT(1)), INT(_ROWS_PER_LAG * self.deferral.reach * bands))
        with builder.if_then(
            builder.or_(code.compare("==", length, INT(_MOST_QUEUED)), code.compare(">", needed, rows))
        ):
            self.run()

    def note_row_shape(self, name: str, shape: list[Value]) -> None:
        """An array that is made again may have the same memory. With rows of another length, others would meet."""
        for axis, length in enumerate(shape):
            if (name, axis) not in self.row_shapes:
                self.row_shapes[name, axis] = self.code.slot(INT(0))
            with self.builder.if_then(self.code.compare("!=", length, self.builder.load(self.row_shapes[name, axis]))):
                self.run()
            self.builder.store(length, self.row_shapes[name, axis])

    def run(self) -> None:
        words = self.words
        with self.builder.if_then(self.code.truth(words.get(_LENGTH))):
            self.code.fail_if(self.builder.call(self._run_all, [words.first, self.code.team.mailboxes]), "ValueError")

    def close(self) -> None:
        self.run()
        with self.builder.goto_entry_block():
            words = Words(self.builder, self.builder.alloca(INT, _ENTRIES + _MOST_QUEUED * self.width))
            self.builder.store(words.first, self.address)
            words.set(_WIDTH, INT(self.width))
            _empty(words)

    def _routine(self, name: str, kind: Any) -> Expressions:
        builder = new_function(self.builder.module, name, kind)
        builder.function.attributes.add("noinline")
        return Expressions(self.code.context, builder, False)

    @functools.cached_property
    def _run_all(self) -> Any:
        code = self._routine("run_queue", llvm.FunctionType(BIT, [WORDS, WORDS]))
        builder, (first, mailboxes) = code.builder, code.builder.function.args
        words, team, reach = Words(builder, first), self.code.team.seen_from(code, mailboxes), self.deferral.reach
        rows, lag = words.get(_ROWS), builder.mul(builder.add(words.get(_LENGTH), INT(1)), INT(reach))
        # The two seams of a band must stay out of each other's reach.
        most = builder.sdiv(rows, code.greatest(builder.add(lag, lag), INT(1)))
        bands = team.shares(words.get(_WORK, DOUBLE), most, DOUBLE(0))

        def border(index: Value) -> Value:
            """The outermost lie so far out that no row is left between them and the ends."""
            inner = builder.sdiv(builder.mul(rows, index), bands)
            inner = code.select(code.compare("==", index, bands), builder.add(rows, lag), inner)
            return code.select(index, inner, builder.neg(lag))

        failed = cgutils.false_bit
        for is_seam in (False, True)[: 1 + bool(reach and team.size > 1)]:
            count, sweep = builder.sub(bands, INT(int(is_seam))), self._sweep(-reach if is_seam else reach)
            with cgutils.for_range(builder, count) as each:
                high = border(builder.add(each.index, INT(1)))
                team.assign(each.index, sweep, first, high if is_seam else border(each.index), high)
                with builder.if_then(code.truth(each.index)):
                    team.post(each.index)
            failed = builder.or_(failed, team.finish(count))
        _empty(words)
        builder.ret(failed)
        return builder.function

    def _sweep(self, narrowing: int) -> Any:
        """Runs all loops between two borders, each of which moves inwards by `narrowing` before every loop."""
        code = self._routine("sweep", STEPS)
        builder, (first, low, high) = code.builder, code.builder.function.args
        words, reach, failed = Words(builder, first), self.deferral.reach, code.slot(cgutils.false_bit)
        length = words.get(_LENGTH)
        work_per_row = builder.fdiv(words.get(_WORK, DOUBLE), code.real(builder.mul(length, words.get(_ROWS))))
        height = builder.fdiv(DOUBLE(_TILE_WORK), code.greatest(work_per_row, DOUBLE(1)))
        height = code.greatest(code.whole(height), INT(1 + 2 * reach))
        ends = builder.sub(low, INT(reach)), builder.add(high, builder.mul(length, INT(2 * reach)))
        with cgutils.for_range_slice(builder, *ends, height) as (tile, _), cgutils.for_range(builder, length) as each:
            entry, inset = _entry(words, each.index), builder.mul(builder.add(each.index, INT(1)), INT(narrowing))
            top = builder.sub(tile, builder.mul(each.index, INT(reach)))
            start = code.greatest(top, builder.add(low, inset), INT(0))
            stop = code.least(builder.add(top, height), builder.sub(high, inset), entry.get(_STEPS))
            with builder.if_then(code.compare("<", start, stop)):
                gave_up = builder.call(entry.get(_FUNCTION, STEPS.as_pointer()), [entry.word(_RECORD), start, stop])
                builder.store(builder.or_(builder.load(failed), gave_up), failed)
        builder.ret(builder.load(failed))
        return builder.function


def _entry(queue: Words, index: Value) -> Words:
    return Words(queue.builder, queue.word(_ENTRIES), queue.builder.mul(index, queue.get(_WIDTH)))


def _empty(queue: Words) -> None:
    for at, zero in ((_LENGTH, INT(0)), (_ROWS, INT(0)), (_WORK, DOUBLE(0))):
        queue.set(at, zero)
