"""The threads that help one call of a kernel.

They start when a loop first needs them and end before the call returns, so there is no pool for a fork or another
caller to find in use. In between they wait for the next loop, which costs far less than starting again.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import numba
from llvmlite import ir as llvm
from numba.core import cgutils

from pullback.kernels.machine.emitting import BIT, BYTE, DOUBLE, INT, Expressions, Value
from pullback.kernels.machine.outlining import STEPS, WORDS, Words
from pullback.kernels.machine.statements import new_function

THREADS = min(8, numba.config.NUMBA_NUM_THREADS) if os.name == "posix" else 1
# A call starts threads once its long loops come to this many operations.
_WORTH_A_THREAD = 2e6
# A share has at least this many, which repays handing it over.
_LEAST_SHARE = 1e5
# A thread that waits offers its core to others this often, for about a millisecond, and then stops using it.
_PATIENCE = 2000
_NAP_MICROSECONDS = 50

# Each share has a mailbox, long enough to keep its words off the cache lines of the others'. The first one's `_WORK`
# counts the operations of the call's long loops so far.
_STATE, _FUNCTION, _RECORD, _START, _STOP, _FAILED, _IS_POSTED, _THREAD, _HAS_THREAD, _WORK = range(10)
_MAILBOX_WORDS = 24
# The caller posts, withdraws and dismisses. The helper takes what is posted, finishes it, and leaves when long idle.
_GONE, _IDLE, _POSTED, _TAKEN = map(INT, range(4))
_POINTER, _C_INT, _VOID = BYTE.as_pointer(), llvm.IntType(32), llvm.VoidType()


def call_c(builder: Any, name: str, result: Any, *args: Value) -> Value:
    kind = llvm.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


class _Mailbox(Words):
    def __init__(self, builder: Any, first: Value, index: Value) -> None:
        super().__init__(builder, first, builder.mul(index, INT(_MAILBOX_WORDS)))

    def state(self) -> Value:
        return self.builder.load_atomic(self.word(_STATE), "acquire", 8)

    def swap(self, new: Value) -> Value:
        return self.builder.atomic_rmw("xchg", self.word(_STATE), new, "acq_rel")

    def change(self, old: Value, new: Value) -> Value:
        """Whether the state was `old`."""
        return self.builder.extract_value(self.builder.cmpxchg(self.word(_STATE), old, new, "acq_rel", "acquire"), 1)

    def run(self) -> None:
        args = [self.get(_RECORD, WORDS), self.get(_START), self.get(_STOP)]
        self.set(_FAILED, self.builder.call(self.get(_FUNCTION, STEPS.as_pointer()), args))

    def join(self) -> None:
        with self.builder.if_then(self.get(_HAS_THREAD, BIT)):
            call_c(self.builder, "pthread_join", _C_INT, self.get(_THREAD), _POINTER(None))
            self.set(_HAS_THREAD, cgutils.false_bit)


def _routine(module: Any, name: str, result: Any, *params: Any) -> Any:
    """A builder for a function of the mailboxes. A kernel calls it at each loop, so it is not inlined."""
    builder = new_function(module, name, llvm.FunctionType(result, [WORDS, *params]))
    builder.function.attributes.add("noinline")
    return builder


def _when(builder: Any, left: Value, symbol: str, right: Value) -> Any:
    return builder.if_then(builder.icmp_signed(symbol, left, right))


@contextlib.contextmanager
def _polling(builder: Any) -> Iterator[Value]:
    """An endless loop, and the variable that counts its rounds."""
    rounds, head = cgutils.alloca_once_value(builder, INT(0)), builder.append_basic_block("poll")
    builder.branch(head)
    builder.position_at_end(head)
    yield rounds
    builder.store(builder.add(builder.load(rounds), INT(1)), rounds)
    call_c(builder, "sched_yield", _C_INT)
    builder.branch(head)


def _serve(module: Any) -> Any:
    """The life of a helper."""
    builder = _routine(module, "serve", _POINTER)
    box = _Mailbox(builder, builder.function.args[0], INT(0))
    with _polling(builder) as rounds:
        state = box.state()
        with _when(builder, state, "==", _GONE):
            builder.ret(_POINTER(None))
        with _when(builder, state, "==", _POSTED), builder.if_then(box.change(_POSTED, _TAKEN)):
            box.run()
            box.swap(_IDLE)
            builder.store(INT(0), rounds)
        with _when(builder, builder.load(rounds), ">", INT(_PATIENCE)), builder.if_then(box.change(_IDLE, _GONE)):
            builder.ret(_POINTER(None))
    return builder.function


def _post(module: Any) -> Any:
    """If no thread can be started, the share stays posted until the caller withdraws it."""
    builder = _routine(module, "post", _VOID, INT)
    box = _Mailbox(builder, *builder.function.args)
    box.set(_IS_POSTED, cgutils.true_bit)
    with _when(builder, box.swap(_POSTED), "==", _GONE):
        box.join()
        status = call_c(builder, "pthread_create", _C_INT, box.word(_THREAD), _POINTER(None), _serve(module), box.first)
        box.set(_HAS_THREAD, builder.icmp_signed("==", status, _C_INT(0)))
    builder.ret_void()
    return builder.function


def _complete(module: Any) -> Any:
    """A share that no helper has begun is run by the caller, so a busy machine never makes that wait for a start."""
    builder = _routine(module, "complete", _VOID, INT)
    box = _Mailbox(builder, *builder.function.args)
    with builder.if_then(builder.or_(builder.not_(box.get(_IS_POSTED, BIT)), box.change(_POSTED, _IDLE))):
        box.run()
        builder.ret_void()
    with _polling(builder) as rounds:
        with _when(builder, box.state(), "!=", _TAKEN):
            builder.ret_void()
        # A helper that has lost its core can then be moved to this one.
        with _when(builder, builder.load(rounds), ">", INT(_PATIENCE)):
            call_c(builder, "usleep", _C_INT, _C_INT(_NAP_MICROSECONDS))
    return builder.function


def _finish(module: Any) -> Any:
    builder, complete = _routine(module, "finish", BIT, INT), _complete(module)
    (first, count), failed = builder.function.args, cgutils.alloca_once_value(builder, cgutils.false_bit)
    with cgutils.for_range(builder, count) as each:
        builder.call(complete, [first, each.index])
        builder.store(builder.or_(builder.load(failed), _Mailbox(builder, first, each.index).get(_FAILED, BIT)), failed)
    builder.ret(builder.load(failed))
    return builder.function


def _dismiss(module: Any) -> Any:
    builder = _routine(module, "dismiss", _VOID, INT)
    first, count = builder.function.args
    with cgutils.for_range(builder, count) as each:
        _Mailbox(builder, first, each.index).swap(_GONE)
    with cgutils.for_range(builder, count) as each:
        _Mailbox(builder, first, each.index).join()
    builder.ret_void()
    return builder.function


class Team:
    """Share zero of a loop is the caller's. All shares are finished before the kernel goes on or gives up."""

    def __init__(self, code: Expressions) -> None:
        self.code, self.builder, self.size = code, code.builder, THREADS
        self._routines: dict[Any, Any] = {}

    @functools.cached_property
    def mailboxes(self) -> Value:
        with self.builder.goto_entry_block():
            made = self.builder.alloca(INT, self.size * _MAILBOX_WORDS)
            cgutils.memset(self.builder, made, INT(8 * self.size * _MAILBOX_WORDS), 0)
        return made

    def seen_from(self, code: Expressions, mailboxes: Value) -> Team:
        """The same team, in a function that the kernel calls."""
        other = Team(code)
        other.mailboxes, other._routines = mailboxes, self._routines
        return other

    def _call(self, routine: Any, number: Value) -> Value:
        if routine not in self._routines:
            self._routines[routine] = routine(self.builder.module)
        return self.builder.call(self._routines[routine], [self.mailboxes, number])

    def shares(self, work: Value, most: Value, cost: Value) -> Value:
        """How many threads some operations are worth, if each takes `cost` more. It depends on sizes alone."""
        code, builder = self.code, self.builder
        count = code.least(builder.fdiv(work, builder.fadd(cost, DOUBLE(_LEAST_SHARE))), INT(self.size), most)
        is_long, words = code.compare(">=", count, INT(2)), Words(builder, self.mailboxes)
        so_far = builder.fadd(words.get(_WORK, DOUBLE), code.select(is_long, work, INT(0)))
        words.set(_WORK, so_far)
        is_worth_it = builder.and_(is_long, code.compare(">=", so_far, DOUBLE(_WORTH_A_THREAD)))
        return code.whole(code.select(is_worth_it, count, INT(1)))

    def assign(self, share: Value, function: Any, record: Value, start: Value, stop: Value) -> None:
        box = _Mailbox(self.builder, self.mailboxes, share)
        words = {_FUNCTION: function, _RECORD: record, _START: start, _STOP: stop, _IS_POSTED: cgutils.false_bit}
        for at, value in words.items():
            box.set(at, value)

    def post(self, share: Value) -> None:
        """Offer an assigned share to a helper."""
        if self.size > 1:
            self._call(_post, share)

    def finish(self, count: Value) -> Value:
        """Run or await the first `count` shares, and say whether any gave up."""
        if self.size > 1:
            return self._call(_finish, count)
        # Waiting calls functions that only POSIX has.
        box = _Mailbox(self.builder, self.mailboxes, INT(0))
        box.run()
        return box.get(_FAILED, BIT)

    def dismiss_on_return(self) -> None:
        """Call this when the function is complete: the mailboxes are on its stack, and it can fail in many places."""
        for block in self.builder.function.blocks if _post in self._routines else ():
            if isinstance(block.terminator, llvm.Ret):
                self.builder.position_before(block.terminator)
                self._call(_dismiss, INT(self.size))
