"""Writes operands and calls of the IR as Python expressions."""

from __future__ import annotations

import builtins
import cmath
import inspect
import keyword
import math
import operator
import sys
from types import ModuleType
from typing import Any

import gast
import numpy as np

from pullback import tree
from pullback.errors import describe
from pullback.ir.nodes import Apply, Const, Line, Operand, Pack, Var
from pullback.ir.types import Opaque
from pullback.ops import structures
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


class Speller:
    """Holds the global names of one generated module, and the user's lines that it quotes."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {}
        self._defined: set[str] = set()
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
                self.bind(root, _IMPORTED[root])
                return build.expression(f"{spelling}.{name}")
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
        lines, notes = [], []
        for name, value in sorted(self.names.items()):
            home = str(getattr(value, "__module__", ""))
            if name not in used or getattr(builtins, name, None) is value:
                continue
            if isinstance(value, ModuleType):
                lines.append(gast.Import([gast.alias(value.__name__, None if name == value.__name__ else name)]))
            elif home.startswith("pullback.") and getattr(sys.modules[home], name, None) is value:
                modules.setdefault(home, []).append(name)
            elif name not in self._defined:
                notes.append(comment(f"{name} is bound to {describe(value)}."))
        for home, names in sorted(modules.items()):
            lines.append(gast.ImportFrom(home, [gast.alias(name, None) for name in names], 0))
        return lines + notes

    def define(self, wanted: str, value: Any = None) -> str:
        """A new global name for something that the generated text itself explains."""
        name = self.bind(wanted, object() if value is None else value)
        self._defined.add(name)
        return name

    def constant(self, value: Any) -> Node:
        if type(value) is float and not math.isfinite(value):
            return build.expression("-np.inf" if value < 0 else f"np.{value}", np=self.refer(np))
        if type(value) is complex:
            return self.call(complex, self.constant(value.real), self.constant(value.imag))
        if type(value) in (int, float, bool, str, bytes) or value is None or value is ...:
            return build.constant(value)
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

    def matrix(self, stack: Node, place: tuple[Operand, ...]) -> Node:
        """One matrix of a stack, or with no place the matrix itself."""
        return build.subscript(stack, build.one_or_tuple(list(map(self.operand, place)))) if place else stack

    def operand(self, operand: Operand, variable: Any = None, as_index: bool = False) -> Node:
        """`variable` spells each `Var`, if not by its own name."""
        if isinstance(operand, Var):
            return variable(operand) if variable else build.name(operand.name)
        if isinstance(operand, Const):
            return self.constant(operand.value)
        items = [self.operand(item, variable, as_index and operand.form == "tuple") for item in operand.items]
        if operand.form == "slice" and as_index:
            return gast.Slice(*(None if getattr(item, "value", ...) is None else item for item in items))
        return self._pack(operand, items)

    def _pack(self, pack: Pack, items: list[Node]) -> Node:
        match pack.form:
            case "tuple":
                return build.tuple_of(items)
            case "list":
                return gast.List(items, gast.Load())
            case "dict":
                return gast.Dict(items[::2], items[1::2])
            case "slice" | "range":
                return self.call(getattr(builtins, pack.form), *items)
            case "shape":
                return build.attribute(items[0], "shape")
            case "maybe":
                return gast.IfExp(*items)
            case "call":
                return build.call(*items)
            case "namedtuple" if is_generated(pack.items[0].value.__new__):  # type: ignore[union-attr]
                return build.call(*items)
            case "namedtuple":
                return build.expression(
                    "new(cls, items)",
                    new=build.attribute(self.refer(tuple), "__new__"),
                    cls=items[0],
                    items=build.tuple_of(items[1:]),
                )
            case "instance":
                return self.call(structures.instance, *items)
            case "record":
                return self.call(tree.record, build.constant(pack.items[0].value.__name__), items[1])  # type: ignore[union-attr]
            case "field":
                spec = items[2] if isinstance(items[2], gast.JoinedStr) else None
                return gast.FormattedValue(items[0], pack.items[1].value, spec)  # type: ignore[union-attr]
        return gast.JoinedStr(items)

    def application(self, op: Apply) -> Node:
        function, args = op.function, [self.operand(arg) for arg in op.args]
        kwargs = {name: self.operand(value) for name, value in op.kwargs.items()}
        if function in _BINARY:
            return gast.BinOp(args[0], _BINARY[function](), args[1])
        if function in _UNARY:
            return gast.UnaryOp(_UNARY[function](), args[0])
        if function in _COMPARISONS:
            return gast.Compare(args[0], [_COMPARISONS[function]()], [args[1]])
        if function is operator.getitem:
            return build.subscript(*args)
        if function is list:
            return gast.List([], gast.Load())
        receiver = getattr(op.args[0], "type", None) if op.args else None
        name = getattr(function, "__name__", "")
        is_method = isinstance(receiver, Opaque) and getattr(receiver.cls, name, None) is function
        if is_method or (inspect.ismethoddescriptor(function) and hasattr(function, "__objclass__")):
            return gast.Call(build.attribute(args[0], name), args[1:], _keywords(kwargs))
        return gast.Call(self.refer(function), args, _keywords(kwargs))


def _keywords(values: dict[str, Node]) -> list[Node]:
    return [gast.keyword(name, value) for name, value in values.items()]
