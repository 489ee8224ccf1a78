"""A loop as a function of its own, which runs any range of its steps on the values that a record holds."""

from __future__ import annotations

import ast
from typing import Any

from llvmlite import ir as llvm
from numba import types

from pullback.kernels.machine.emitting import BIT, DOUBLE, INT, Buffer, Value
from pullback.kernels.machine.products import work_of_product
from pullback.kernels.machine.sharing import Sharing, is_product, walk
from pullback.kernels.machine.statements import FIRST_STEP, Function, new_function
from pullback.kernels.positions import Positions

WORDS = INT.as_pointer()
# From a record, a start and a stop, to whether the steps gave up.
STEPS = llvm.FunctionType(BIT, [WORDS, INT, INT])
_STOP = "<stop>"


class Words:
    """Memory in which each word can hold a value of any type."""

    def __init__(self, builder: Any, first: Value, skip: Value | None = None) -> None:
        self.builder, self.first = builder, first if skip is None else builder.gep(first, [skip])

    def word(self, at: int, kind: Any = INT) -> Value:
        return self.builder.bitcast(self.builder.gep(self.first, [INT(at)]), kind.as_pointer())

    def get(self, at: int, kind: Any = INT) -> Value:
        return self.builder.load(self.word(at, kind))

    def set(self, at: int, value: Value) -> None:
        self.builder.store(value, self.word(at, value.type))


class Outlined:
    """Its values are those at the place where it is made. A record has a word for each."""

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
        self.fields = {key: at for at, key in enumerate(self.values)}
        self.steps = code.whole(code.value(node.iter.args[0]))
        self._positions = Positions(node.target.id, walk(node))
        self.work = self._work(node)

    def field(self, builder: Any, record: Value, key: Any) -> Value:
        return Words(builder, record).word(self.fields[key], self.values[key].type)

    def fill(self, record: Value) -> None:
        for key, value in self.values.items():
            self.builder.store(value, self.field(self.builder, record, key))

    def function(self) -> Any:
        """It leaves its totals in the record, and otherwise only reads that."""
        builder = new_function(self.builder.module, "steps", STEPS)
        builder.function.attributes.add("noinline")
        record, *bounds = builder.function.args
        kinds = [types.CPointer(types.int64), types.int64, types.int64]
        convention = self.code.context.call_conv
        status, _ = convention.call_function(builder, self._body(kinds), types.none, kinds, [record, *bounds])
        builder.ret(status.is_error)
        return builder.function

    def _body(self, kinds: list[Any]) -> Any:
        """It has Numba's calling convention, on which Numba's own scalar functions rely."""
        convention = self.code.context.call_conv
        builder = new_function(self.builder.module, "body", convention.get_function_type(types.none, kinds))
        share = Function(self.code.context, builder, self.code.node, self.code.is_careful, self.node.target.id)
        record, start, stop = convention.get_arguments(builder.function)
        for name in self.scalars:
            share.set(name, builder.load(self.field(builder, record, name)))
        for name, old in self.buffers.items():
            count = 1 + len(old.shape) + len(old.strides or ())
            data, *lengths = (builder.load(self.field(builder, record, (name, at))) for at in range(count))
            shape, strides = lengths[: len(old.shape)], lengths[len(old.shape) :] or None
            share.buffers[name] = Buffer(data, shape, strides, old.element, old.is_signed, old.family)
        share.set(FIRST_STEP, start)
        share.set(_STOP, stop)
        function, *bounds = (ast.Name(name, ast.Load()) for name in ("range", FIRST_STEP, _STOP))
        share.loop(ast.For(self.node.target, ast.Call(function, [*bounds], []), self.node.body, []))
        for name in self.sharing.reductions:
            builder.store(share.value(ast.Name(name)), self.field(builder, record, name))
        convention.return_native_none(builder)
        return builder.function

    def _work(self, loop: Any) -> Value:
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
            total = self.builder.fadd(total, DOUBLE(weight) if nodes else self._work(statement))
        bounds = loop.iter.args
        count = self._in_advance(bounds[0]) if len(bounds) == 1 else None
        return total if count is None else self.builder.fmul(total, code.real(code.value(count)))

    def _in_advance(self, node: Any) -> Any:
        """A count in terms of the values that the loop is given, if it has any."""
        match node:
            case ast.Constant() | ast.Subscript(value=ast.Attribute(attr="shape")):
                return node
            case ast.Name(id=name) if self._positions.stores[name]:
                is_set_once = self._positions.stores[name] == 1
                return self._in_advance(self._positions.values.get(name)) if is_set_once else None
            case ast.Name():
                return node
            case ast.BinOp(left=left, op=op, right=right):
                left, right = map(self._in_advance, (left, right))
                return left and right and ast.BinOp(left, op, right)
            case ast.Call(func=ast.Name(id="min" | "max") as function, args=args):
                args = list(map(self._in_advance, args))
                return ast.Call(function, args, []) if all(args) else None
        return None
