"""Writes operands and calls of the IR as Python expressions."""

from __future__ import annotations

import builtins
import cmath
import functools
import inspect
import keyword
import math
import operator
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any, cast

import gast
import numpy as np

from pullback import ir, tree
from pullback.errors import describe
from pullback.ir import Const, Line, Operand, Var
from pullback.ir.types import Opaque
from pullback.support import structures
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.syntax.generated_methods import is_generated
from pullback.syntax.printing import comment

_MODULES = {
    "numpy": "np",
    "numpy.linalg": "np.linalg",
    "numpy.fft": "np.fft",
    "math": "math",
    "cmath": "cmath",
}
_IMPORTED = {"np": np, "math": math, "cmath": cmath}
_BINARY = {function: op for op, function in build.BINARY_OPERATORS.items()}
_UNARY = {function: op for op, function in build.UNARY_OPERATORS.items()}
_COMPARISONS = {function: op for op, function in build.COMPARISONS.items()}


class ExpressionEmitter:
    """Holds the global names of one generated module, and the user's lines that it quotes."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.names: dict[str, Any] = dict.fromkeys(reserved, object())
        self.functions: dict[ir.Function, str] = {}
        self.defined: set[str] = set()
        self.lines: list[Line] = []
        self._line_numbers: dict[Line, int] = {}

    def bind(self, wanted: str, value: Any) -> str:
        """A global name for `value`."""
        wanted = wanted if wanted.isidentifier() and not keyword.iskeyword(wanted) else "constant"
        name, count = wanted, 1
        while self.names.get(name, _IMPORTED.get(name, getattr(builtins, name, value))) is not value:
            count += 1
            name = f"{wanted}_{count}"
        self.names[name] = value
        return name

    def refer(self, value: Any) -> Node:
        if isinstance(value, ModuleType):
            return build.name(self.bind(_MODULES.get(value.__name__, value.__name__).rpartition(".")[2], value))
        name = getattr(value, "__name__", "constant")
        for module, spelling in _MODULES.items():
            if (
                isinstance(name, str)
                and vars(sys.modules.get(module, builtins)).get(name) is value
                and module in sys.modules
            ):
                root = spelling.partition(".")[0]
                owner = build.name(self.bind(root, _IMPORTED[root]))
                return functools.reduce(build.attribute, [*spelling.split(".")[1:], name], owner)
        return build.name(self.bind(str(name), value))

    def call(self, function: Any, *args: Node, **kwargs: Node) -> Node:
        return build.call(self.refer(function), *args, **kwargs)

    def at(self, line: Line, statements: list[Node]) -> list[Node]:
        """Mark statements with the user's line, as a number in `lines`."""
        if line not in self._line_numbers:
            self._line_numbers[line] = len(self.lines)
            self.lines.append(line)
        for statement in statements:
            statement.lineno = getattr(statement, "lineno", self._line_numbers[line])
        return statements

    def preamble(self, used: set[str]) -> list[Node]:
        """Import lines for the global names in use. The loader binds them, so they only inform the reader."""
        modules: dict[str, list[str]] = {}
        lines, notes = list[Node](), list[Node]()
        for name, value in sorted(self.names.items()):
            home = str(getattr(value, "__module__", ""))
            if name not in used or getattr(builtins, name, None) is value:
                continue
            if isinstance(value, ModuleType):
                lines.append(gast.Import([gast.alias(value.__name__, None if name == value.__name__ else name)]))
            elif home.startswith("pullback.") and getattr(sys.modules[home], name, None) is value:
                modules.setdefault(home, []).append(name)
            elif name not in self.defined:
                notes.append(comment(f"{name} is bound to {describe(value)}."))
        for home, names in sorted(modules.items()):
            lines.append(gast.ImportFrom(home, [gast.alias(name, None) for name in names], 0))
        return lines + notes

    def define(self, wanted: str, value: Any = None) -> str:
        """A new global name for something that the generated text itself explains."""
        name = self.bind(wanted, object() if value is None else value)
        self.defined.add(name)
        return name

    def constant(self, value: Any) -> Node:
        if type(value) is float and not math.isfinite(value):
            return build.expression("-np.inf" if value < 0 else f"np.{value}", np=self.refer(np))
        if type(value) is complex:
            return self.call(complex, self.constant(value.real), self.constant(value.imag))
        if type(value) in (int, float, bool, str, bytes) or value is None or value is ...:
            return build.constant(value)
        if type(value) is slice:
            return self.call(slice, *map(self.constant, (value.start, value.stop, value.step)))
        if type(value) is tuple:
            return build.tuple_of(map(self.constant, value))
        if isinstance(value, np.dtype) and value.isbuiltin:
            return self.call(np.dtype, self.refer(value.type))
        if isinstance(value, np.ndarray):
            dtype = [] if value.dtype == float else [self.refer(value.dtype.type)]
            return self.call(np.zeros, self.constant(value.shape), *dtype)
        if isinstance(value, np.number | np.bool_):
            return self.call(type(value), self.constant(value.item()))
        return self.refer(value)

    def operand(self, operand: Operand, as_index: bool = False) -> Node:
        if isinstance(operand, Var):
            return variable(operand)
        if isinstance(operand, Const):
            return build.name(self.bind(operand.name, operand.value)) if operand.name else self.constant(operand.value)
        items = [self.operand(item, as_index and isinstance(operand, ir.Tuple)) for item in operand.items]
        if isinstance(operand, ir.Slice) and as_index:
            parts = (
                None if ir.is_literal(each, None) else item for each, item in zip(operand.items, items, strict=True)
            )
            return gast.Slice(*parts)
        return self._aggregate(operand, items)

    def _aggregate(self, operand: ir.Aggregate, items: list[Node]) -> Node:
        match operand:
            case ir.Tuple():
                return build.tuple_of(items)
            case ir.List():
                return gast.List(items, gast.Load())
            case ir.Dict():
                entries = gast.Dict(list(map(self.constant, operand.keys)), items)
                return self._struct(operand, entries) if isinstance(operand, ir.Struct) else entries
            case ir.NamedTuple() if is_generated(cast(FunctionType, operand.cls.__new__)):
                return self.call(operand.cls, *items)
            case ir.NamedTuple():
                new = build.attribute(self.refer(tuple), "__new__")
                return build.call(new, self.refer(operand.cls), build.tuple_of(items))
            case ir.Slice() | ir.Range():
                return self.call(slice if isinstance(operand, ir.Slice) else range, *items)
            case ir.ShapeOf():
                return build.attribute(items[0], "shape")
            case ir.Conditional():
                return gast.IfExp(*items)
            case ir.FormatField():
                return gast.FormattedValue(
                    items[0], operand.conversion, items[1] if isinstance(items[1], gast.JoinedStr) else None
                )
            case ir.FormatString():
                return gast.JoinedStr(items)
        raise TypeError(f"a {type(operand).__name__} has no expression")

    def _struct(self, operand: ir.Struct, entries: Node) -> Node:
        match operand.construction:
            case ir.Construction.MAPPING:
                return self.call(operand.cls, entries)
            case ir.Construction.INSTANCE:
                return self.call(structures.instance, self.refer(operand.cls), entries)
            case ir.Construction.RECORD:
                return self.call(tree.record, build.constant(operand.cls.__name__), entries)

    def application(self, op: ir.Apply) -> Node:
        function = op.function
        args = [self.operand(arg, function is operator.getitem and at == 1) for at, arg in enumerate(op.args)]
        keywords: list[Node] = [gast.keyword(name, self.operand(value)) for name, value in op.kwargs.items()]
        if function in _BINARY:
            return gast.BinOp(args[0], _BINARY[function](), args[1])
        if function in _UNARY:
            return gast.UnaryOp(_UNARY[function](), args[0])
        if function in _COMPARISONS:
            return gast.Compare(args[0], [_COMPARISONS[function]()], [args[1]])
        if function is operator.contains:
            return gast.Compare(args[1], [gast.In()], [args[0]])
        if function is operator.getitem:
            return build.subscript(*args)
        if function is getattr and isinstance(name := op.args[1], Const) and len(args) == 2 and _is_plain(name.value):
            return build.attribute(args[0], name.value)
        if function is tuple and op.unpacks:
            return args[0]
        if function in (list, dict) and not args and not keywords:
            return gast.List([], gast.Load()) if function is list else gast.Dict([], [])
        if method := _method_name(op):
            return gast.Call(build.attribute(args[0], method), args[1:], keywords)
        return gast.Call(self.refer(function), args, keywords)


def variable(var: Var) -> Node:
    return gast.Name(var, gast.Load(), None, None)


def _is_plain(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and name.isascii() and not keyword.iskeyword(name)


def _method_name(op: ir.Apply) -> str:
    if isinstance(op.function, ir.Method):
        return op.function.name
    receiver, name = ir.type_of(op.args[0]) if op.args else None, getattr(op.function, "__name__", "")
    is_own = isinstance(receiver, Opaque) and getattr(receiver.cls, name, None) is op.function
    return name if is_own or (inspect.ismethoddescriptor(op.function) and hasattr(op.function, "__objclass__")) else ""
