"""The operations of a kernel as LLVM instructions."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import assert_never

import numpy as np

from pullback import ir
from pullback.backend.llvm import draws, fortran, ufuncs
from pullback.backend.llvm.assembly import BIT, DOUBLE, INT, POINTER, Code, Place, Value
from pullback.backend.llvm.interface import Status
from pullback.backend.llvm.memory import Arena, Buffer, Exits, new_family
from pullback.backend.llvm.products import BESIDE_THREADS, Product
from pullback.backend.llvm.scalars import held_as, scalar
from pullback.ir import Const, Operand, Var, number_of
from pullback.loops import dependence, intrinsics
from pullback.loops.affine import Forms

_MOST_ON_STACK = 256


def _status(op: ir.Raise) -> int:
    if op.exception is intrinsics.ListFull and isinstance(room := op.args[0], Const):
        return Status.LIST_FULL + int(room.value)
    statuses: dict[type, Status] = {intrinsics.Outgrown: Status.OUTGROWN, intrinsics.WrongGuess: Status.WRONG_GUESS}
    return statuses.get(op.exception, Status.BAILED_OUT)


class Facts:
    """What is known of a whole function of the IR."""

    def __init__(self, function: ir.Function) -> None:
        ops = list(ir.walk(function.body))
        self.makers, self.forms = ir.makers(function.body), Forms.of_block(function.body)
        self.outliving = {op.args[0] for op in ops if isinstance(op, ir.Apply) and op.function is intrinsics.address_of}
        self.has_threads = any(isinstance(op, ir.Loop) and op.is_parallel for op in ops)
        # The variables that only count up from zero.
        self.counters = {op.index for op in ops if isinstance(op, ir.Loop) and len(op.bounds) == 1}


class Emitter:
    """For one LLVM function. `write_loop` is what it does with a loop, and `before` is called for each operation."""

    def __init__(self, code: Code, facts: Facts, write_loop: Callable[[Emitter, ir.Loop], None]) -> None:
        self.code, self.facts, self.write_loop, self.exits = code, facts, write_loop, Exits(code)
        self.before: Callable[[ir.Op], None] = lambda op: None
        self.values: dict[Var, Value] = {}
        self.buffers: dict[Var, Buffer] = {}
        self.arena: Arena | None = None
        # If this function runs a chunk of a loop's steps, that loop's counter and its first value here.
        self.chunk: dict[Operand, Value] = {}
        # Marks the loads and stores of the loop being written, if its steps are known not to meet in memory.
        self.access_group = ""
        self._merged: dict[Var, Place] = {}

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Const):
            return self.code.constant(operand.value, held_as(operand))
        assert isinstance(operand, Var)
        return self.values[operand]

    def define(self, var: Var, value: Value) -> None:
        self.values[var] = self.code.convert(value, held_as(var))

    def block(self, block: ir.Block) -> None:
        for op in block:
            self.before(op)
            match op:
                case ir.Apply():
                    self._apply(op)
                case ir.Load():
                    self.define(op.result, self.buffers[op.base].load(self._address(op), self.access_group))
                case ir.Store():
                    self._store(op)
                case ir.Product():
                    result, left, right = map(self._matrix, (op.result, op.left, op.right), op.places)
                    alone = math.inf if self.chunk else BESIDE_THREADS * self.facts.has_threads
                    Product(result, left, right, op.flips).emit(self.value(op.adds), alone, op.strong_zero)
                case ir.Copy():
                    self._merged[op.result].set(self.value(op.source))
                case ir.CustomVJP():
                    self.values.update(zip(op.results, map(self.value, op.values), strict=True))
                case ir.Raise():
                    self.exits.leave_if(True, _status(op))
                case ir.If():
                    self._branch(op)
                case ir.Loop():
                    self.write_loop(self, op)
                case ir.Append() | ir.Discard() | ir.Call() | ir.Invoke() | ir.Push() | ir.Pop():
                    raise NotImplementedError(f"a kernel cannot hold a {type(op).__name__}")
                case _:
                    assert_never(op)

    def _branch(self, op: ir.If) -> None:
        if not op.orelse and len(op.then) == 1 and isinstance(op.then[0], ir.Raise):
            self.exits.leave_if(self.value(op.test), _status(op.then[0]))
            return
        merged = {var: self.code.variable(held_as(var)) for var in op.merged()}
        self._merged |= merged
        for is_taken in self.code.arms(self.value(op.test)):
            self.block(op.then if is_taken else op.orelse)
        self.values |= {var: place.get() for var, place in merged.items()}

    def _address(self, op: ir.Load | ir.Store) -> Value:
        return self.buffers[op.base].address([self.value(part) for part in ir.index_parts(op.index)])

    def _matrix(self, var: Var, place: tuple[ir.Atom, ...]) -> Buffer:
        stack = self.buffers[var]
        return dataclasses.replace(stack, data=stack.address(list(map(self.value, place))), shape=stack.shape[-2:])

    def _store(self, op: ir.Store) -> None:
        buffer, address = self.buffers[op.base], self._address(op)
        if op.sign:
            value = self._summed(buffer.load(address, self.access_group), op.value, op.sign, op.rounding)
        else:
            value = self.value(op.value)
        buffer.store(address, value, self.access_group)

    def _summed(self, total: Value, term: Operand, sign: int, rounding: ir.Rounding) -> Value:
        """Only free sums are reordered and fused. All else must round the same way when the reverse pass repeats it."""
        code, maker = self.code, self.facts.makers.get(term) if isinstance(term, Var) else None
        flags = " reassoc contract" if rounding is ir.Rounding.FREE else ""
        factors = maker.args if isinstance(maker, ir.Apply) and maker.function is operator.mul else ()
        is_at_hand = all(var in self.values for var in ir.variables(factors))
        is_fused = flags and factors and is_at_hand and held_as(term) == DOUBLE
        added = code.binary("fmul contract", DOUBLE, *map(self.value, factors)) if is_fused else self.value(term)
        return code.binary(f"f{'add' if sign > 0 else 'sub'}{flags}", DOUBLE, total, added)

    def _apply(self, op: ir.Apply) -> None:
        function, args = op.function, op.args
        if dependence.is_allocation(op):
            self._allocate(op)
        elif function is intrinsics.reserve:
            assert self.arena is not None
            self.arena.reserve(self.value(args[0]))
        elif function in (intrinsics.sample, intrinsics.call_python):
            self._draw(op)
        elif function is intrinsics.fortran:
            name, *given = map(self._argument, args)
            self.values.update(dict.fromkeys(op.results, fortran.call(self.code, str(name), given, bool(op.results))))
        elif arrays := [self.buffers[var] for var in ir.variables(args) if var in self.buffers]:
            found = self._on_array(op, arrays[0])
            self.values.update({op.results[0]: found} if found is not None else {})
        elif function is intrinsics.own:
            self.define(op.results[0], self.chunk.get(args[0], self.code.constant(0, INT)))
        elif function is np.float64 and args[0] in self.facts.counters:
            # Before AVX-512, no instruction converts a vector of integers. This puts the count in a mantissa.
            self.define(op.results[0], (self.value(args[0]) | 0x433 << 52).cast("bitcast", DOUBLE) - 2.0**52)
        elif (
            op.rounding is ir.Rounding.FREE
            and function in (operator.add, operator.sub)
            and held_as(op.results[0]) == DOUBLE
        ):
            sign = 1 if function is operator.add else -1
            self.define(op.results[0], self._summed(self.value(args[0]), args[1], sign, op.rounding))
        else:
            self.define(op.results[0], scalar(self.code, op, list(map(self.value, args))))

    def _draw(self, op: ir.Apply) -> None:
        stream, how, *args = op.args
        assert isinstance(stream, Var) and isinstance(how, Const)
        result = held_as(op.results[0]) if op.results else None
        if op.function is intrinsics.call_python:
            given = [self.buffers[x] if isinstance(x, Var) and x in self.buffers else self.value(x) for x in args]
            found = draws.call_python(self.exits, self.buffers[stream], how.value, given, result)
        else:
            found = draws.sample(self.buffers[stream], how.value, list(map(self.value, args)), held_as(op.results[0]))
        self.values.update({op.results[0]: found} if found is not None else {})

    def _argument(self, operand: Operand) -> Buffer | Value | str | complex:
        if isinstance(operand, Const) and isinstance(operand.value, str | complex):
            return operand.value
        return self.buffers[operand] if isinstance(operand, Var) and operand in self.buffers else self.value(operand)

    def _on_array(self, op: ir.Apply, array: Buffer) -> Value | None:
        code, (first, *others) = self.code, op.args
        match op.function:
            case operator.getitem if isinstance(others[0], Const):
                return array.shape[int(others[0].value)]
            case intrinsics.address_of:
                return array.data.cast("ptrtoint", INT)
            case intrinsics.numpy_sum:
                return ufuncs.total(code, array.data, array.size)
            case intrinsics.has_nan:
                (found := code.variable(BIT)).set(False)
                with code.when(self.value(first)):
                    found.set(array.holds(Value.is_nan))
                return found.get()
            case intrinsics.numpy_map if isinstance(first, Const):
                ufuncs.run_loop(code, first.value, [(array.data, 8)] * 2, array.size)
            case intrinsics.argsort if isinstance(others[0], Var) and isinstance(others[1], Const):
                return ufuncs.argsort(array, self.buffers[others[0]], others[1].value)
            case intrinsics.fourier if isinstance(others[0], Const):
                ufuncs.fourier(array, others[0].value, self.value(others[1]))
            case intrinsics.halve:
                fortran.halve(array, self.value(others[0]))
            case intrinsics.clear:
                array.clear()
            case _:
                raise NotImplementedError(f"a kernel cannot apply {op.function!r} to an array")
        return None

    def _allocate(self, op: ir.Apply) -> None:
        code, (array,), is_given = self.code, op.results, op.function is intrinsics.array_at
        lengths = ir.index_parts(op.args[is_given])
        shape = [code.convert(self.value(length), INT) for length in lengths]
        size = math.prod(length.value if isinstance(length, Const) else math.inf for length in lengths)
        is_kept = array in self.facts.outliving
        if is_given:
            data = self.value(op.args[0]).cast("inttoptr", POINTER)
        elif size <= _MOST_ON_STACK and not is_kept:
            data = code.stack(DOUBLE, max(1, int(size)))
        else:
            assert self.arena is not None
            data = self.arena.allocate(shape, is_kept)
        dtype = np.dtype(float if number_of(array).has_dtype("f") else np.int64)
        self.buffers[array] = Buffer(data, shape, None, dtype, new_family(code))
        if op.function is np.zeros:
            self.buffers[array].clear()
