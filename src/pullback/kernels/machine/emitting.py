"""Writes a kernel's statements as LLVM instructions.

Numba's own route through bytecode takes some ten times as long, which rules out the long straight code that tiny
matrices become. A kernel needs little of it: it has only doubles, integers, and arrays that it does not own.
"""

from __future__ import annotations

import ast
import functools
import inspect
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from pullback.kernels.machine import elementary
from pullback.kernels.machine.outliers import with_outliers
from pullback.kernels.statements import index_of
from pullback.kernels.vocabulary import is_whole_power

Value = Any

DOUBLE, INT, BIT, BYTE = llvm.DoubleType(), llvm.IntType(64), llvm.IntType(1), llvm.IntType(8)
_ARITHMETIC: dict[type, tuple[str, str]] = {
    ast.Add: ("fadd", "add"),
    ast.Sub: ("fsub", "sub"),
    ast.Mult: ("fmul", "mul"),
}
_BITWISE: dict[type, str] = {
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "lshr",
}
_BY_NUMBA: dict[type, Any] = {ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_INTRINSICS = {"sqrt": "sqrt", "fabs": "fabs", "copysign": "copysign", "fma": "fmuladd", "rint": "rint"}
_MODULES = {"np": np, "math": math}


@functools.cache
def _elementary() -> dict[str, ast.FunctionDef]:
    body = ast.parse(inspect.getsource(elementary)).body
    return {each.name: each for each in body if isinstance(each, ast.FunctionDef)}


@dataclass
class Buffer:
    """Strides are in bytes, and None for C order. Buffers with different `family` share no memory."""

    data: Value
    shape: list[Value]
    strides: list[Value] | None
    element: Any
    is_signed: bool
    family: Any


class Expressions:
    """A value is a double, an integer or a bit. With `is_careful`, zero times anything is zero."""

    def __init__(self, context: Any, builder: Any, is_careful: bool) -> None:
        self.context, self.builder, self.is_careful = context, builder, is_careful
        self.variables: dict[str, Value] = {}
        self.registers: dict[str, Value] = {}
        self.inlined: list[dict[str, Value]] = []
        # Marks the loads and stores of the loop being written, if its steps are known not to meet in memory.
        self.access_group: Any = None
        # Whether `exp` and `log` are the C library's.
        self.is_serial = False

    def buffer(self, node: Any) -> Buffer:
        raise NotImplementedError

    def special(self, name: str, node: ast.Call) -> Value | None:
        raise NotImplementedError

    def slot(self, initial: Value) -> Value:
        """A variable that has this value when the function starts."""
        with self.builder.goto_entry_block():
            made = self.builder.alloca(initial.type)
            self.builder.store(initial, made)
        return made

    # Conversions

    def real(self, value: Value) -> Value:
        if value.type == DOUBLE:
            return value
        return (self.builder.uitofp if value.type == BIT else self.builder.sitofp)(value, DOUBLE)

    def number(self, value: Value) -> Value:
        return self.builder.zext(value, INT) if value.type == BIT else value

    def whole(self, value: Value) -> Value:
        return self.builder.fptosi(value, INT) if value.type == DOUBLE else self.number(value)

    def truth(self, value: Value) -> Value:
        return value if value.type == BIT else self.compare("!=", value, value.type(0))

    def alike(self, *values: Value) -> list[Value]:
        return list(map(self.real if any(value.type == DOUBLE for value in values) else self.number, values))

    def compare(self, symbol: str, left: Value, right: Value) -> Value:
        left, right = self.alike(left, right)
        if left.type == INT:
            return self.builder.icmp_signed(symbol, left, right)
        return (self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered)(symbol, left, right)

    def select(self, test: Value, first: Value, second: Value) -> Value:
        return self.builder.select(self.truth(test), *self.alike(first, second))

    def least(self, *values: Value) -> Value:
        return functools.reduce(lambda a, b: self.select(self.compare("<", a, b), a, b), values)

    def greatest(self, *values: Value) -> Value:
        return functools.reduce(lambda a, b: self.select(self.compare(">", a, b), a, b), values)

    # Elements

    def address(self, node: ast.Subscript) -> tuple[Buffer, Value]:
        builder, buffer = self.builder, self.buffer(node.value)
        index = [self.whole(self.value(part)) for part in index_of(node)]
        if buffer.strides is not None:
            offset = functools.reduce(builder.add, map(builder.mul, index, buffer.strides))
            byte = builder.gep(builder.bitcast(buffer.data, BYTE.as_pointer()), [offset])
            return buffer, builder.bitcast(byte, buffer.element.as_pointer())
        offset = index[0]
        for part, length in zip(index[1:], buffer.shape[1:], strict=True):
            offset = builder.add(builder.mul(offset, length, flags=["nsw"]), part, flags=["nsw"])
        return buffer, builder.gep(buffer.data, [offset], inbounds=True)

    def load(self, buffer: Buffer, address: Value) -> Value:
        value = self.marked(self.builder.load(address, align=1), buffer)
        if value.type in (DOUBLE, INT):
            return value
        if value.type == llvm.FloatType():
            return self.builder.fpext(value, DOUBLE)
        return (self.builder.sext if buffer.is_signed else self.builder.zext)(value, INT)

    def store(self, buffer: Buffer, address: Value, value: Value) -> None:
        if buffer.element == llvm.FloatType():
            value = self.builder.fptrunc(self.real(value), buffer.element)
        elif buffer.element == DOUBLE:
            value = self.real(value)
        else:
            value = self.builder.trunc(self.whole(value), buffer.element)
        self.marked(self.builder.store(value, address, align=1), buffer)

    def marked(self, access: Value, buffer: Buffer) -> Value:
        access.set_metadata("tbaa", buffer.family)
        if self.access_group is not None:
            access.set_metadata("llvm.access.group", self.access_group)
        return access

    def holds(self, buffer: Buffer, test: Callable[[Value], Value]) -> Value:
        """Whether any element of a buffer in C order passes a test."""
        builder, found = self.builder, self.slot(INT(0))
        builder.store(INT(0), found)
        with cgutils.for_range(builder, functools.reduce(builder.mul, buffer.shape)) as loop:
            passes = test(self.load(buffer, builder.gep(buffer.data, [loop.index])))
            builder.store(builder.or_(builder.load(found), self.number(passes)), found)
        return self.truth(builder.load(found))

    def is_unbounded(self, value: Value) -> Value:
        return self.builder.not_(self.compare("<", self.intrinsic("fabs", [value]), DOUBLE(math.inf)))

    # Expressions

    def value(self, node: Any, flags: tuple[str, ...] = ()) -> Value:
        builder = self.builder
        match node:
            case ast.Constant(value=int(value) | float(value)):
                return DOUBLE(value) if isinstance(value, float) else INT(int(value))
            case ast.Name(id=name) if self.inlined:
                return self.inlined[-1][name] if name in self.inlined[-1] else DOUBLE(getattr(elementary, name))
            case ast.Name(id=name):
                return self.registers[name] if name in self.registers else builder.load(self.variables[name])
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES:
                return DOUBLE(getattr(_MODULES[module], name))
            case ast.Subscript(value=ast.Attribute(attr="shape", value=array), slice=ast.Constant(value=int(axis))):
                return self.buffer(array).shape[axis]
            case ast.Subscript():
                return self.load(*self.address(node))
            case ast.UnaryOp(op=ast.Not()):
                return builder.not_(self.truth(self.value(node.operand)))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                value = self.number(self.value(node.operand))
                negate = builder.fneg if value.type == DOUBLE else builder.neg
                return negate(value) if isinstance(node.op, ast.USub) else value
            case ast.BinOp(op=ast.Pow()):
                return self.power(self.value(node.left), node.right)
            case ast.BinOp():
                return self.binary(node.op, self.value(node.left), self.value(node.right), flags)
            case ast.Compare():
                operands = [self.value(each) for each in (node.left, *node.comparators)]
                symbols = [_COMPARISONS[type(op)] for op in node.ops]
                return functools.reduce(builder.and_, map(self.compare, symbols, operands, operands[1:]))
            case ast.IfExp():
                return self.select(*map(self.value, (node.test, node.body, node.orelse)))
            case ast.Call():
                return self.call(node)
        raise NotImplementedError(f"a kernel cannot hold {ast.unparse(node)}")

    def binary(self, op: ast.operator, left: Value, right: Value, flags: tuple[str, ...] = ()) -> Value:
        builder, kind = self.builder, type(op)
        left, right = map(self.real, (left, right)) if kind is ast.Div else self.alike(left, right)
        if kind in _BITWISE:
            return getattr(builder, _BITWISE[kind])(left, right)
        if kind in (ast.FloorDiv, ast.Mod) and left.type == INT:
            return self.divided(left, right)[kind is ast.Mod]
        if kind in _BY_NUMBA:
            return self.by_numba(_BY_NUMBA[kind], [left, right])
        if left.type == INT:
            return getattr(builder, _ARITHMETIC[kind][1])(left, right)
        found = getattr(builder, "fdiv" if kind is ast.Div else _ARITHMETIC[kind][0])(left, right, flags=flags)
        if not self.is_careful or self.inlined or kind not in (ast.Mult, ast.Div):
            return found
        vanishes = right if kind is ast.Mult else builder.fdiv(DOUBLE(1), right)
        is_zero = builder.or_(*(self.compare("==", each, DOUBLE(0)) for each in (left, vanishes)))
        return builder.select(builder.and_(is_zero, self.compare("!=", found, found)), DOUBLE(0), found)

    def truncated(self, a: Value, b: Value) -> tuple[Value, Value]:
        """C's quotient and remainder of integers. As in NumPy, a divisor of zero gives zeros, and nothing traps."""
        builder = self.builder
        traps = builder.icmp_unsigned("<=", builder.add(b, INT(1)), INT(1))
        a, b = builder.select(traps, builder.mul(a, b), a), builder.select(traps, INT(1), b)
        return builder.sdiv(a, b), builder.srem(a, b)

    def divided(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Python's quotient and remainder of integers."""
        builder, (quotient, rest) = self.builder, self.truncated(a, b)
        is_above = self.number(builder.and_(self.truth(rest), self.compare("<", builder.xor(rest, b), INT(0))))
        return builder.sub(quotient, is_above), builder.add(rest, builder.mul(b, is_above))

    def power(self, base: Value, node: ast.expr) -> Value:
        exponent = _literal(node)
        if not is_whole_power(exponent):
            power = self.value(node)
            return self.by_numba(operator.pow, [self.real(base), self.real(power)])
        base = self.real(base) if exponent < 0 or isinstance(exponent, float) else self.number(base)
        multiply, found = self.builder.fmul if base.type == DOUBLE else self.builder.mul, base.type(1)
        for at, bit in enumerate(f"{abs(int(exponent)):b}"):
            found = multiply(found, found) if at else found
            found = multiply(found, base) if bit == "1" else found
        return self.builder.fdiv(DOUBLE(1), found) if exponent < 0 else found

    def by_numba(self, function: Any, args: list[Value]) -> Value:
        """Numba's own implementation of a scalar function. The first use in a process loads all of Numba's tables."""
        cpu_target.target_context.refresh()
        typing, args = self.context.typing_context, list(map(self.number, args))
        kinds = tuple(types.float64 if arg.type == DOUBLE else types.int64 for arg in args)
        callee = typing.resolve_value_type(function)
        signature = callee.get_call_type(typing, kinds, {})
        cast = functools.partial(self.context.cast, self.builder)
        found = self.context.get_function(callee, signature)(self.builder, list(map(cast, args, kinds, signature.args)))
        result = signature.return_type
        return cast(found, result, types.float64 if isinstance(result, types.Float) else types.int64)

    def intrinsic(self, name: str, args: list[Value], flags: tuple[str, ...] = ()) -> Value:
        kind = llvm.FunctionType(DOUBLE, [DOUBLE] * len(args))
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}.f64")
        return self.builder.call(function, list(map(self.real, args)), fastmath=flags)

    def call(self, node: Any) -> Value:
        builder, name = self.builder, getattr(node.func, "attr", None) or node.func.id
        if (found := self.special(name, node)) is not None:
            return found
        args = [self.value(arg) for arg in node.args]
        x = args[0]
        match name:
            case "float" | "float64":
                return self.real(x)
            case "float32":
                return builder.fpext(builder.fptrunc(self.real(x), llvm.FloatType()), DOUBLE)
            case "int" | "int64":
                return self.whole(x)
            case "bool":
                return self.truth(x)
            case "bits":
                return builder.bitcast(x, INT)
            case "from_bits":
                return builder.bitcast(self.whole(x), DOUBLE)
            case "where":
                return self.select(*args)
            case "square":
                return self.binary(ast.Mult(), x, x)
            case "abs" | "absolute" if x.type == DOUBLE:
                return self.intrinsic("fabs", args)
            case "fmod" if all(arg.type != DOUBLE for arg in args):
                # Numba's takes them as unsigned.
                return self.truncated(*map(self.number, args))[1]
            case "sign" if x.type == DOUBLE:
                signs = (self.real(self.compare(symbol, x, DOUBLE(0))) for symbol in "><")
                return self.select(self.compare("!=", x, x), x, builder.fsub(*signs))
            case "min" | "max" | "minimum" | "maximum":
                wins = self.compare("<=" if name.startswith("min") else ">=", *args)
                return self.select(builder.or_(wins, self.compare("!=", x, x)), *args)
            case "fmin" | "fmax":
                # Only reductions use these, and they look for NaN by themselves.
                return self.intrinsic(f"{name[1:]}num", args, ("nnan", "nsz"))
            case "exp" | "log" if self.is_serial:
                return self.intrinsic(name, args)
            case "polynomial":
                return self.polynomial(x, args[1:])
            case _ if name in _INTRINSICS:
                return self.intrinsic(_INTRINSICS[name], args)
            case _ if name in _elementary():
                found, limit = self.inline(_elementary()[name], list(map(self.real, args))), elementary.LIMITS.get(name)
                return with_outliers(builder, name, limit, self.real(x), found) if limit else found
        owner = _MODULES[ast.unparse(node.func.value)] if isinstance(node.func, ast.Attribute) else np
        return self.by_numba(getattr(owner, name), args)

    def polynomial(self, x: Value, coefficients: list[Value]) -> Value:
        """Terms are taken in pairs, which halves the chain of steps that wait for each other."""
        pairs = [coefficients[at : at + 2] for at in range(0, len(coefficients), 2)]
        terms = [self.intrinsic("fmuladd", [x, *high, low]) if high else low for low, *high in pairs]
        square = self.builder.fmul(x, x)
        return functools.reduce(lambda high, low: self.intrinsic("fmuladd", [square, high, low]), reversed(terms))

    def inline(self, function: Any, args: list[Value]) -> Value:
        self.inlined.append({arg.arg: value for arg, value in zip(function.args.args, args, strict=True)})
        for statement in function.body[:-1]:
            if isinstance(statement, ast.Assign):
                self.inlined[-1][statement.targets[0].id] = self.value(statement.value)  # type: ignore[attr-defined]
        found = self.value(function.body[-1].value)
        self.inlined.pop()
        return found


def _literal(node: Any) -> Any:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant):
        return -node.operand.value  # type: ignore[operator]
    return node.value if isinstance(node, ast.Constant) else None
