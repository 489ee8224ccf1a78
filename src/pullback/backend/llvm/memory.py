"""Arrays as a kernel sees them, and the work array from which it takes its own."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.backend.llvm.assembly import (
    BIT,
    BYTE,
    DOUBLE,
    INT,
    POINTER,
    SINGLE,
    VOID,
    Code,
    Number,
    Place,
    Value,
    word,
)
from pullback.backend.llvm.interface import Status

# Arrays start on a cache line.
_ALIGNMENT = 8


class Exits:
    """All paths through a function end in one place, with a status."""

    def __init__(self, code: Code) -> None:
        self.code, self.labels = code, dict[int, str]()

    def leave_if(self, test: Number, status: int) -> None:
        code = self.code
        code.branch(test, self.labels.setdefault(status, code.label()), onward := code.label(), onward, is_rare=True)

    def join(self) -> Value:
        """Call this where the function's work is done."""
        code, end, found = self.code, self.code.label(), self.code.variable(INT, 0)
        for status, label in self.labels.items():
            code.jump(end, label)
            found.set(int(status))
        code.jump(end, end)
        return found.get()


@dataclasses.dataclass
class Buffer:
    """Strides are in bytes, and None for C order. Buffers of different families share only constant memory."""

    data: Value
    shape: list[Value]
    strides: list[Value] | None
    dtype: np.dtype[Any]
    family: str

    @property
    def element(self) -> str:
        return f"i{8 * self.dtype.itemsize}" if self.dtype.kind != "f" else DOUBLE if self.dtype == float else SINGLE

    @property
    def size(self) -> Value:
        return functools.reduce(operator.mul, self.shape)

    def parts(self) -> list[Value]:
        return [self.data, *self.shape, *(self.strides or ())]

    def with_parts(self, parts: Sequence[Value]) -> Buffer:
        data, *lengths = parts
        return Buffer(data, lengths[: len(self.shape)], lengths[len(self.shape) :] or None, self.dtype, self.family)

    def address(self, index: Sequence[Number]) -> Value:
        """Indices that are left out are zero."""
        code, index = self.data.code, [*index, *[0] * (len(self.shape) - len(index))]
        if self.strides is not None:
            return code.offset(self.data, BYTE, functools.reduce(operator.add, map(operator.mul, self.strides, index)))
        offset = index[0]
        for part, length in zip(index[1:], self.shape[1:], strict=True):
            offset = code.binary("add nsw", INT, code.binary("mul nsw", INT, offset, length), part)
        return self.flat(offset)

    def flat(self, offset: Number) -> Value:
        return self.data.code.offset(self.data, self.element, offset, "inbounds ")

    def load(self, address: Value, group: str = "") -> Value:
        """As a double or a 64-bit integer."""
        value = Place(address, self.element).get(f", align 1, !tbaa {self.family}{group}")
        if value.type in (DOUBLE, INT):
            return value
        return (
            value.cast("fpext", DOUBLE)
            if value.type == SINGLE
            else value.cast("sext" if self.dtype.kind == "i" else "zext", INT)
        )

    def store(self, address: Value, number: Number, group: str = "") -> None:
        value = address.code.convert(number, DOUBLE if self.dtype.kind == "f" else INT)
        if value.type != self.element:
            value = value.cast("fptrunc" if value.type == DOUBLE else "trunc", self.element)
        Place(address, self.element).set(value, f", align 1, !tbaa {self.family}{group}")

    def holds(self, test: Callable[[Value], Value]) -> Value:
        """Whether any element of a buffer in C order passes a test."""
        code = self.data.code
        (found := code.variable(INT)).set(0)
        with code.counting(self.size) as at:
            found.set(found.get() | test(self.load(self.flat(at))))
        return code.convert(found.get(), BIT)

    def clear(self) -> None:
        self.data.code.fill_with_zeros(self.data, self.size * self.dtype.itemsize)


def new_family(code: Code) -> str:
    module = code.module
    kind = module.node(f'!"{code.name}.{code.label()}"', module.node('!"pullback"'), "i64 0")
    return module.node(kind, kind, "i64 0")


def is_unbounded(value: Value) -> Value:
    return ~(abs(value) < math.inf)


class Arena:
    """Hands out the work array.

    If that is too short, a forward function asks for a longer one and is called again. A reverse function has changed
    its buffers by then, so it goes on with memory from the heap.
    """

    def __init__(self, tape: Buffer, work: Buffer, exits: Exits, may_start_again: bool) -> None:
        self.code, self.tape, self.work, self.exits = exits.code, tape, work, exits
        self.used = self.code.variable(INT, 0)
        self.spilled = None if may_start_again else self.code.variable(POINTER, 0)

    def reserve(self, length: Value, is_tape: bool = True) -> None:
        with self.code.when(length > (self.tape if is_tape else self.work).shape[0], is_rare=True):
            self.work.store(self.work.flat(0), length if is_tape else 0)
            self.work.store(self.work.flat(1), 0 if is_tape else length)
            self.exits.leave_if(True, Status.NEEDS_MEMORY)

    def allocate(self, shape: list[Value], is_kept: bool) -> Value:
        """Each place in the code has its own memory. Unless that is kept, a loop uses it again, doubled if need be."""
        code = self.code
        address, capacity = code.variable(POINTER, 0), code.variable(INT, 0)
        self.exits.leave_if(
            functools.reduce(operator.mul, shape, code.constant(1, DOUBLE)) > 2.0**40, Status.BAILED_OUT
        )
        size: Value = functools.reduce(operator.mul, shape)
        with code.when(size > capacity.get()):
            wanted = (code.greatest(size, capacity.get() * 2) + (_ALIGNMENT - 1)) & -_ALIGNMENT
            # Arrays that lay a power of two apart would compete for the same few places in the cache.
            wanted |= _ALIGNMENT
            start = self.used.get()
            self.used.set(end := start + wanted)
            capacity.set(0 if is_kept else wanted)
            address.set(code.offset(self.work.data, DOUBLE, start))
            if self.spilled is None:
                self.reserve(end, is_tape=False)
            else:
                with code.when(end > self.work.shape[0], is_rare=True):
                    address.set(self._spill(self.spilled, wanted))
        return address.get()

    def _spill(self, last: Place, size: Value) -> Value:
        """Each piece starts with the address of the one before it."""
        piece = self.code.external("malloc", POINTER, (size + _ALIGNMENT) * 8)
        self.exits.leave_if(piece.equals(0), Status.NEEDS_MEMORY)
        word(piece, 0, POINTER).set(last.get())
        last.set(piece)
        return self.code.offset(piece, DOUBLE, _ALIGNMENT)

    def release(self) -> None:
        if self.spilled is not None:
            with self.code.forever() as end:
                self.code.leave_unless(piece := self.spilled.get(), end)
                self.spilled.set(word(piece, 0, POINTER).get())
                self.code.external("free", VOID, piece)
