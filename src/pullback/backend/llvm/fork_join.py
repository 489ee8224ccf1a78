"""Fork and join: the threads that help one call of a kernel.

They start when a loop first needs them and end before the call returns, so there is no pool for a fork or another
caller to find in use. In between they wait for the next loop, which costs far less than starting again.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator

from pullback.backend.llvm.assembly import (
    BIT,
    C_INT,
    DOUBLE,
    INT,
    POINTER,
    VOID,
    Code,
    Module,
    Number,
    Place,
    Value,
    word,
)
from pullback.settings import thread_count

THREADS = thread_count() if os.name == "posix" else 1
# A call starts threads once its long loops come to this many operations.
_WORTH_A_THREAD = 2e6
# A chunk has at least this many, which repays handing it over.
_LEAST_CHUNK = 1e5
# A thread that waits offers its core to others this often, for about a millisecond, and then stops using it.
_PATIENCE = 2000
_NAP_MICROSECONDS = 50
# Each chunk has a mailbox, long enough to keep its words off the cache lines of the others'. The first one's `_WORK`
# counts the operations of the call's long loops so far.
_STATE, _FUNCTION, _RECORD, _START, _STOP, _FAILED, _IS_POSTED, _THREAD, _HAS_THREAD, _WORK = range(10)
_MAILBOX_WORDS = 24
# The caller posts, withdraws and dismisses. The helper takes what is posted, finishes it, and leaves when long idle.
_GONE, _IDLE, _POSTED, _TAKEN = range(4)


class _Mailbox:
    def __init__(self, first: Value, index: Number) -> None:
        self.code, self.address = first.code, word(first, index * _MAILBOX_WORDS).address

    def word(self, at: int, type: str = INT) -> Place:
        return word(self.address, at, type)

    def state(self) -> Value:
        return self.code.emit(INT, f"load atomic i64, {self.word(_STATE).address} acquire, align 8")

    def swap(self, new: int) -> Value:
        return self.code.emit(INT, f"atomicrmw xchg {self.word(_STATE).address}, i64 {new} acq_rel")

    def change(self, old: int, new: int) -> Value:
        """Whether the state was `old`."""
        pair = self.code.emit("{i64, i1}", f"cmpxchg {self.word(_STATE).address}, i64 {old}, i64 {new} acq_rel acquire")
        return self.code.emit(BIT, f"extractvalue {pair}, 1")

    def run(self) -> None:
        args = [self.word(_RECORD, POINTER).get(), self.word(_START).get(), self.word(_STOP).get()]
        self.word(_FAILED).set(self.code.call(self.word(_FUNCTION, POINTER).get(), *args, result=BIT))

    def join(self) -> None:
        with self.code.when(self.word(_HAS_THREAD).get()):
            self.code.external("pthread_join", C_INT, self.word(_THREAD).get(), self.code.constant(0, POINTER))
            self.word(_HAS_THREAD).set(0)


def _routine(result: str, *params: str) -> Callable[[Callable[..., None]], Callable[[Module], Code]]:
    """Makes a function of the mailboxes, once for each module. A kernel calls it at each loop, so it is not inlined."""

    def decorate(write: Callable[..., None]) -> Callable[[Module], Code]:
        def routine(module: Module) -> Code:
            if write.__name__ not in module.functions:
                code = module.function(write.__name__, result, [POINTER, *params], "noinline")
                write(code, *code.args)
            return module.functions[write.__name__]

        return routine

    return decorate


@contextlib.contextmanager
def _polling(code: Code) -> Iterator[Place]:
    """An endless loop, and the variable that counts its rounds."""
    rounds = code.variable(INT, 0)
    with code.forever():
        yield rounds
        rounds.set(rounds.get() + 1)
        code.external("sched_yield", C_INT)


@_routine(POINTER)
def _serve(code: Code, mailbox: Value) -> None:
    """The life of a helper."""
    box = _Mailbox(mailbox, 0)
    with _polling(code) as rounds:
        state = box.state()
        with code.when(state.equals(_GONE)):
            code.give(0)
        with code.when(state.equals(_POSTED)), code.when(box.change(_POSTED, _TAKEN)):
            box.run()
            box.swap(_IDLE)
            rounds.set(0)
        with code.when(rounds.get() > _PATIENCE), code.when(box.change(_IDLE, _GONE)):
            code.give(0)


@_routine(VOID, INT)
def _post(code: Code, first: Value, index: Value) -> None:
    """If no thread can be started, the chunk stays posted until the caller withdraws it."""
    box = _Mailbox(first, index)
    box.word(_IS_POSTED).set(1)
    with code.when(box.swap(_POSTED).equals(_GONE)):
        box.join()
        args = box.word(_THREAD).address, code.constant(0, POINTER), code.pointer_to(_serve(code.module)), box.address
        box.word(_HAS_THREAD).set(code.external("pthread_create", C_INT, *args).equals(0))
    code.give()


@_routine(VOID, INT)
def _complete(code: Code, first: Value, index: Value) -> None:
    """A chunk that no helper has begun is run by the caller, so a busy machine never makes that wait for a start."""
    box = _Mailbox(first, index)
    with code.when(~box.word(_IS_POSTED).get() | box.change(_POSTED, _IDLE)):
        box.run()
        code.give()
    with _polling(code) as rounds:
        with code.when(box.state().differs(_TAKEN)):
            code.give()
        # A helper that has lost its core can then be moved to this one.
        with code.when(rounds.get() > _PATIENCE):
            code.external("usleep", C_INT, code.constant(_NAP_MICROSECONDS, C_INT))


@_routine(BIT, INT)
def _finish(code: Code, first: Value, count: Value) -> None:
    failed = code.variable(INT, 0)
    with code.counting(count) as index:
        code.call(_complete(code.module), first, index)
        failed.set(failed.get() | _Mailbox(first, index).word(_FAILED).get())
    code.give(failed.get())


@_routine(VOID, INT)
def _dismiss(code: Code, first: Value, count: Value) -> None:
    with code.counting(count) as index:
        _Mailbox(first, index).swap(_GONE)
    with code.counting(count) as index:
        _Mailbox(first, index).join()
    code.give()


def new_team(code: Code) -> ForkJoin:
    """Its mailboxes are on the stack, so it must be dismissed before the function returns."""
    mailboxes = code.stack(INT, THREADS * _MAILBOX_WORDS)
    with code.at_entry():
        code.fill_with_zeros(mailboxes, 8 * THREADS * _MAILBOX_WORDS)
    return ForkJoin(mailboxes)


class ForkJoin:
    """Chunk zero of a loop is the caller's. All chunks are finished before the kernel goes on or bails out."""

    def __init__(self, mailboxes: Value) -> None:
        self.code, self.mailboxes, self.size = mailboxes.code, mailboxes, THREADS

    def chunks(self, work: Value, most: Value, cost: Number) -> Value:
        """How many threads some operations are worth, if each takes `cost` more. It depends on sizes alone."""
        code, so_far = self.code, word(self.mailboxes, _WORK, DOUBLE)
        count = code.least(work / (cost + _LEAST_CHUNK), self.size, most)
        so_far.set(total := so_far.get() + code.select(count >= 2, work, 0))
        return code.convert(code.select((count >= 2) & (total >= _WORTH_A_THREAD), count, 1), INT)

    def assign(self, chunk: Value, function: Code, record: Value, start: Value, stop: Value) -> None:
        box = _Mailbox(self.mailboxes, chunk)
        for at, value in {
            _FUNCTION: self.code.pointer_to(function),
            _RECORD: record,
            _START: start,
            _STOP: stop,
        }.items():
            box.word(at, value.type).set(value)
        box.word(_IS_POSTED).set(0)

    def post(self, chunk: Value) -> None:
        """Offer an assigned chunk to a helper."""
        if self.size > 1:
            self.code.call(_post(self.code.module), self.mailboxes, chunk)

    def finish(self, count: Value) -> Value:
        """Run or await the first `count` chunks, and say whether any bailed out."""
        if self.size > 1:
            return self.code.call(_finish(self.code.module), self.mailboxes, count)
        # Waiting calls functions that only POSIX has.
        (box := _Mailbox(self.mailboxes, 0)).run()
        return self.code.convert(box.word(_FAILED).get(), BIT)

    def dismiss(self) -> None:
        if self.size > 1:
            self.code.call(_dismiss(self.code.module), self.mailboxes, self.size)
