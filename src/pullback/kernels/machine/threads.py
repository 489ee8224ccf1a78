"""Runs a long loop on several threads.

The shares are fixed and are combined in order, so a result is the same from run to run, whichever thread runs each.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils

from pullback.kernels.machine.emitting import BYTE, DOUBLE, INT, Value
from pullback.kernels.machine.outlining import Outlined
from pullback.kernels.machine.sharing import Sharing, sharing_of
from pullback.kernels.machine.statements import Function
from pullback.kernels.machine.team import Team, call_c

# What an element of a thread's own array costs, in operations.
_PRIVATE_COST = 8.0
_NEUTRAL = {"add": 0.0, "fmax": -math.inf, "fmin": math.inf}


class Threading(Function):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.team = Team(self)

    def loop(self, node: Any) -> None:
        sharing = sharing_of(node, self.node) if self.team.size > 1 else None
        if sharing is None or not self._can_combine(sharing):
            super().loop(node)
            return
        shared = _Shared(Outlined(self, node, sharing), self.team)
        if not self.loops:
            shared.run()
            return
        # Inside another loop it may be short and run often, which repays a copy that needs no setting up.
        with self.builder.if_else(self.compare(">", shared.count, INT(1))) as (many, one):
            with many:
                shared.run()
            with one:
                super().loop(node)

    def _can_combine(self, sharing: Sharing) -> bool:
        """A thread's own totals are doubles, and its own arrays are in C order."""
        are_doubles = all(self.variables[name].allocated_type == DOUBLE for name in sharing.reductions)
        return are_doubles and all(self.buffers[name].strides is None for name in sharing.private)


class _Shared:
    def __init__(self, loop: Outlined, team: Team) -> None:
        self.loop, self.team, self.code, self.builder, self.sharing = loop, team, loop.code, loop.builder, loop.sharing
        # Each thread but the first clears its own arrays, and has them added up.
        sizes = (self.code.real(self.size_of(name)) for name in self.sharing.private)
        cost = self.builder.fmul(functools.reduce(self.builder.fadd, sizes, DOUBLE(0)), DOUBLE(_PRIVATE_COST))
        self.count = team.shares(loop.work, self.builder.sdiv(loop.steps, INT(1 + self.sharing.reach)), cost)

    def size_of(self, name: str) -> Value:
        return functools.reduce(self.builder.mul, self.loop.buffers[name].shape)

    def first_step(self, index: Value) -> Value:
        return self.builder.sdiv(self.builder.mul(self.loop.steps, index), self.count)

    def bounds(self, index: Value) -> list[Value]:
        """Where a share starts, where its seam does, and where that ends.

        The steps of the seam add to elements of the next share's, so they wait for it.
        """
        following = self.builder.add(index, INT(1))
        seam = self.code.select(self.code.compare("<", following, self.count), INT(self.sharing.reach), INT(0))
        stop = self.first_step(following)
        return [self.first_step(index), self.builder.sub(stop, seam), stop]

    def run(self) -> None:
        code, builder, loop, function = self.code, self.builder, self.loop, self.loop.function()
        with builder.goto_entry_block():
            records = builder.alloca(INT, self.team.size * len(loop.fields))

        @contextlib.contextmanager
        def each_share() -> Iterator[tuple[Value, Value]]:
            with cgutils.for_range(builder, self.count) as each:
                yield each.index, builder.gep(records, [builder.mul(each.index, INT(len(loop.fields)))])

        with each_share() as (index, record):
            loop.fill(record)
            for name, kind in self.sharing.reductions.items():
                builder.store(DOUBLE(_NEUTRAL[kind]), loop.field(builder, record, name))
            self.team.assign(index, function, record, *self.bounds(index)[:2])
            with builder.if_then(code.truth(index)), builder.if_then(self.give_arrays(record)):
                self.team.post(index)
        failed = cgutils.alloca_once_value(builder, self.team.finish(self.count))
        with each_share() as (index, record):
            if self.sharing.reach:
                gave_up = builder.call(function, [record, *self.bounds(index)[1:]])
                builder.store(builder.or_(builder.load(failed), gave_up), failed)
            self.combine(record)
        code.fail_if(builder.load(failed), "ValueError")

    def give_arrays(self, record: Value) -> Value:
        """Whether there was memory for a share's own arrays. If not, the caller runs it in its turn."""
        builder, has_memory = self.builder, cgutils.true_bit
        for name in self.sharing.private:
            buffer = self.loop.buffers[name]
            data = call_c(builder, "calloc", BYTE.as_pointer(), self.size_of(name), INT(8))
            is_given = cgutils.is_not_null(builder, data)
            own = builder.select(is_given, builder.bitcast(data, buffer.data.type), buffer.data)
            builder.store(own, self.loop.field(builder, record, (name, 0)))
            has_memory = builder.and_(has_memory, is_given)
        return has_memory

    def combine(self, record: Value) -> None:
        code, builder, loop = self.code, self.builder, self.loop
        for name, kind in self.sharing.reductions.items():
            pair = [code.value(ast.Name(name)), builder.load(loop.field(builder, record, name))]
            code.set(name, builder.fadd(*pair) if kind == "add" else code.intrinsic(f"{kind[1:]}num", pair))
        for name in self.sharing.private:
            buffer, own = loop.buffers[name], builder.load(loop.field(builder, record, (name, 0)))
            with builder.if_then(builder.icmp_unsigned("!=", own, buffer.data)):
                with cgutils.for_range(builder, self.size_of(name)) as each:
                    places = [builder.gep(data, [each.index]) for data in (buffer.data, own)]
                    code.store(buffer, places[0], code.binary(ast.Add(), *(code.load(buffer, at) for at in places)))
                call_c(builder, "free", llvm.VoidType(), builder.bitcast(own, BYTE.as_pointer()))
