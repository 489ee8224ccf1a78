"""Runs a long loop on several threads.

They start and end within the loop, so there is no pool for a fork or another caller to find in use. The shares are
fixed and are combined in order, so a result is the same from run to run.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import numba
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils

from pullback.kernels.machine.emitting import BYTE, DOUBLE, INT, Buffer, Value
from pullback.kernels.machine.products import work_of_product
from pullback.kernels.machine.sharing import Sharing, is_product, sharing_of, walk
from pullback.kernels.machine.statements import FIRST_STEP, Function, begun

THREADS = min(8, numba.config.NUMBA_NUM_THREADS) if os.name == "posix" else 1
# Starting a thread takes about as long as this many operations.
_WORTH_A_THREAD = 2e6
# What an element of a thread's own array costs, in operations.
_PRIVATE_COST = 8.0
_POINTER = BYTE.as_pointer()
# A share's record starts with its range, whether it gave up, whether it has a thread, and that thread.
_START, _STOP, _FAILED, _IS_RUNNING, _THREAD, _FIELDS = range(6)
_NEUTRAL = {"add": 0.0, "fmax": -math.inf, "fmin": math.inf}


class Threading(Function):
    def loop(self, node: Any) -> None:
        is_marked = isinstance(node, ast.For) and ast.unparse(node.iter.func) == "prange"  # type: ignore[attr-defined]
        can_estimate = is_marked and not any(isinstance(each, ast.Call) for each in walk(node.iter.args[0]))
        sharing = sharing_of(node, self.node) if can_estimate and THREADS > 1 else None
        if sharing is None or not self._can_combine(sharing):
            super().loop(node)
            return
        shared = _Shared(self, node, sharing)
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
    def __init__(self, code: Function, node: Any, sharing: Sharing) -> None:
        self.code, self.builder, self.node, self.sharing = code, code.builder, node, sharing
        names = sorted({each.id for each in walk(node) if isinstance(each, ast.Name)})
        self.buffers = {name: code.buffer(ast.Name(name)) for name in names if name in code.buffers}
        self.scalars = {
            name: code.value(ast.Name(name))
            for name in names
            if (name in code.variables or name in code.registers) and name not in self.buffers
        }
        self.values: dict[Any, Value] = dict(self.scalars)
        for name, buffer in self.buffers.items():
            self.values |= {
                (name, at): part for at, part in enumerate([buffer.data, *buffer.shape, *(buffer.strides or ())])
            }
        self.fields = {key: at for at, key in enumerate(self.values, _FIELDS)}
        self.steps = code.whole(code.value(node.iter.args[0]))
        self.count = self.shares()

    def field(self, builder: Any, record: Value, key: Any) -> Value:
        address = builder.gep(record, [INT(self.fields[key])])
        return builder.bitcast(address, self.values[key].type.as_pointer())

    def call(self, name: str, result: Any, *args: Value) -> Value:
        kind = llvm.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args)

    def new_function(self, kind: Any) -> Any:
        module = self.builder.module
        function = llvm.Function(module, kind, module.get_unique_name("share"))
        function.linkage = "internal"
        return begun(function)

    def share_function(self) -> Any:
        """What a thread runs. It notes in its record whether its steps gave up."""
        convention, builder = self.code.context.call_conv, self.new_function(llvm.FunctionType(_POINTER, [_POINTER]))
        builder.function.attributes.add("noinline")
        args = builder.function.args
        status, _ = convention.call_function(builder, self.steps_function(), types.none, [types.voidptr], args)
        failed = builder.gep(builder.bitcast(args[0], INT.as_pointer()), [INT(_FAILED)])
        builder.store(builder.zext(status.is_error, INT), failed)
        builder.ret(_POINTER(None))
        return builder.function

    def steps_function(self) -> Any:
        """It has Numba's calling convention, on which Numba's own scalar functions rely."""
        convention = self.code.context.call_conv
        builder = self.new_function(convention.get_function_type(types.none, [types.voidptr]))
        share = Function(self.code.context, builder, self.code.node, self.code.is_careful, self.node.target.id)
        record = builder.bitcast(convention.get_arguments(builder.function)[0], INT.as_pointer())
        for name in self.scalars:
            share.set(name, builder.load(self.field(builder, record, name)))
        for name, old in self.buffers.items():
            count = 1 + len(old.shape) + len(old.strides or ())
            data, *lengths = (builder.load(self.field(builder, record, (name, at))) for at in range(count))
            shape, strides = lengths[: len(old.shape)], lengths[len(old.shape) :] or None
            share.buffers[name] = Buffer(data, shape, strides, old.element, old.is_signed, old.family)
        for name, at in ((FIRST_STEP, _START), ("<stop>", _STOP)):
            share.set(name, builder.load(builder.gep(record, [INT(at)])))
        function, *bounds = (ast.Name(name, ast.Load()) for name in ("range", FIRST_STEP, "<stop>"))
        steps = ast.Call(function, [*bounds], [])
        share.loop(ast.For(self.node.target, steps, self.node.body, []))
        for name in self.sharing.reductions:
            builder.store(share.value(ast.Name(name)), self.field(builder, record, name))
        convention.return_native_none(builder)
        return builder.function

    def work(self, loop: Any) -> Value:
        """About how many operations a loop runs."""
        code, total = self.code, DOUBLE(0)
        for statement in loop.body:
            if is_product(getattr(statement, "value", None)):
                c, a, _, a_flips, *_ = statement.value.args
                c, a = (self.buffers[getattr(each, "value", each).id] for each in (c, a))
                total = self.builder.fadd(total, work_of_product(code, c, a, a_flips.value))
                continue
            nodes = [] if isinstance(statement, ast.For) else walk(statement)
            weight = sum(
                1 + 10 * isinstance(node, ast.Call)
                for node in nodes
                if isinstance(node, ast.BinOp | ast.Call | ast.Subscript)
            )
            total = self.builder.fadd(total, DOUBLE(weight) if nodes else self.work(statement))
        bounds = loop.iter.args
        is_known = len(bounds) == 1 and all(
            each.id in self.values or each.id in self.buffers for each in walk(bounds[0]) if isinstance(each, ast.Name)
        )
        return self.builder.fmul(total, code.real(code.value(bounds[0]))) if is_known else total

    def shares(self) -> Value:
        """How many threads the loop is worth. Each but the first clears its own arrays, and has them added up."""
        code, builder, cost = self.code, self.builder, DOUBLE(_WORTH_A_THREAD / 2)
        for name in self.sharing.private:
            size = functools.reduce(builder.fmul, map(code.real, self.buffers[name].shape), DOUBLE(_PRIVATE_COST))
            cost = builder.fadd(cost, size)
        count = builder.fdiv(self.work(self.node), cost)
        for most in (DOUBLE(THREADS), builder.sdiv(self.steps, INT(1 + self.sharing.reach))):
            count = code.select(code.compare("<", count, most), count, most)
        return code.whole(code.select(code.compare(">", count, INT(1)), count, INT(1)))

    def run(self) -> None:
        code, builder, function = self.code, self.builder, self.share_function()
        steps, count, width = self.steps, self.count, _FIELDS + len(self.fields)
        with builder.goto_entry_block():
            records = builder.alloca(INT, THREADS * width)

        def header(record: Value, at: int) -> Value:
            return builder.gep(record, [INT(at)])

        @contextlib.contextmanager
        def each_share() -> Iterator[tuple[Value, Value]]:
            with cgutils.for_range(builder, count) as each:
                yield each.index, builder.gep(records, [builder.mul(each.index, INT(width))])

        def first_step(index: Value) -> Value:
            return builder.sdiv(builder.mul(steps, index), count)

        with each_share() as (index, record):
            following = builder.add(index, INT(1))
            seam = code.select(code.compare("<", following, count), INT(self.sharing.reach), INT(0))
            for at, value in enumerate([first_step(index), builder.sub(first_step(following), seam), INT(0), INT(0)]):
                builder.store(value, header(record, at))
            for key, value in self.values.items():
                kind = self.sharing.reductions.get(key)
                builder.store(DOUBLE(_NEUTRAL[kind]) if kind else value, self.field(builder, record, key))
            with builder.if_then(code.compare(">", index, INT(0))):
                self.start(function, record, header(record, _THREAD), header(record, _IS_RUNNING))
        with (
            each_share() as (_, record),
            builder.if_else(code.truth(builder.load(header(record, _IS_RUNNING)))) as arms,
        ):
            with arms[0]:
                self.call("pthread_join", llvm.IntType(32), builder.load(header(record, _THREAD)), _POINTER(None))
            with arms[1]:
                builder.call(function, [builder.bitcast(record, _POINTER)])
        failed = code.slot(INT(0))
        with each_share() as (index, record):
            builder.store(builder.or_(builder.load(failed), builder.load(header(record, _FAILED))), failed)
            if self.sharing.reach:
                # The last steps of a share add to elements of the next one's, so they have waited for it.
                builder.store(builder.load(header(record, _STOP)), header(record, _START))
                builder.store(first_step(builder.add(index, INT(1))), header(record, _STOP))
                builder.call(function, [builder.bitcast(record, _POINTER)])
                builder.store(builder.or_(builder.load(failed), builder.load(header(record, _FAILED))), failed)
            self.combine(record)
        code.fail_if(code.truth(builder.load(failed)), "ValueError")

    def start(self, function: Any, record: Value, thread: Value, is_running: Value) -> None:
        """A share that gets no memory or no thread is run by the caller, in its turn."""
        builder, has_memory = self.builder, self.code.truth(INT(1))
        for name in self.sharing.private:
            buffer = self.buffers[name]
            data = self.call("calloc", _POINTER, functools.reduce(builder.mul, buffer.shape), INT(8))
            is_given = cgutils.is_not_null(builder, data)
            own = builder.select(is_given, builder.bitcast(data, buffer.data.type), buffer.data)
            builder.store(own, self.field(builder, record, (name, 0)))
            has_memory = builder.and_(has_memory, is_given)
        with builder.if_then(has_memory):
            args = [thread, _POINTER(None), builder.bitcast(function, _POINTER), builder.bitcast(record, _POINTER)]
            status = self.call("pthread_create", llvm.IntType(32), *args)
            builder.store(builder.zext(builder.icmp_signed("==", status, status.type(0)), INT), is_running)

    def combine(self, record: Value) -> None:
        code, builder = self.code, self.builder
        for name, kind in self.sharing.reductions.items():
            pair = [code.value(ast.Name(name)), builder.load(self.field(builder, record, name))]
            code.set(name, builder.fadd(*pair) if kind == "add" else code.intrinsic(f"{kind[1:]}num", pair))
        for name in self.sharing.private:
            buffer, own = self.buffers[name], builder.load(self.field(builder, record, (name, 0)))
            with builder.if_then(builder.icmp_unsigned("!=", own, buffer.data)):
                with cgutils.for_range(builder, functools.reduce(builder.mul, buffer.shape)) as each:
                    places = [builder.gep(data, [each.index]) for data in (buffer.data, own)]
                    code.store(buffer, places[0], code.binary(ast.Add(), *(code.load(buffer, at) for at in places)))
                self.call("free", llvm.VoidType(), builder.bitcast(own, _POINTER))
