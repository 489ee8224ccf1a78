"""Lowers an argument that is only shown, and so may be text that is made from active values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import gast

from pullback import ir
from pullback.errors import NotStatic
from pullback.frontend.builder import Builder
from pullback.frontend.numerics import as_operand
from pullback.frontend.operators import operate
from pullback.frontend.values import (
    NONE,
    TEXT,
    External,
    Items,
    Maybe,
    Record,
    Ref,
    Symbol,
    Value,
    is_list,
    is_number,
    number_of,
    same,
)
from pullback.ir import Const, Operand
from pullback.ir.types import BOOL, Opaque
from pullback.syntax.build import Node
from pullback.util.structs import struct

_CONVERTERS = {"str": str, "repr": repr}
_NO_FORMAT = Const("")


def _field(value: Operand, conversion: int = -1) -> ir.FormatString:
    return ir.FormatString((ir.FormatField((value, _NO_FORMAT), conversion),))


def _is_text(value: Value) -> bool:
    return isinstance(value, ir.FormatString) or (isinstance(value, Const) and type(value.value) is str)


@struct
class Message:
    """One that `is_dropped` may hold anything, since only its parts are evaluated."""

    code: Builder
    evaluate: Callable[[Builder, Node], Value]
    is_dropped: bool
    # The place in the block from which a field waits to format an array or a list.
    _waits_from: int | None = None

    def finished(self, values: list[Value]) -> list[Value]:
        """Once all arguments have been evaluated."""
        later = ir.walk_with_callees([] if self._waits_from is None else self.code.block[self._waits_from :])
        if any(isinstance(op, ir.Store | ir.Append) for op in later):
            raise NotStatic("a message formats a value, and then changes one")
        return [each if is_number(each) or isinstance(each, Const) else self._shown(each) for each in values]

    def _formatted(self, node: Node) -> Operand:
        found = self._shown(self.text(node))
        if self._waits_from is None and any(is_list(x) or number_of(x).may_be_array for x in ir.variables([found])):
            self._waits_from = len(self.code.block)
        return found

    def text(self, node: Node) -> Value:
        match node:
            case gast.BinOp(left=gast.Constant(value=str(form)), op=gast.Mod()):
                return self._made(operator.mod, Const(form), self.evaluate(self.code, node.right))
            case gast.BinOp(op=gast.Add() | gast.Mult()):
                return self._joined(isinstance(node.op, gast.Add), self.text(node.left), self.text(node.right))
            case gast.Call(func=gast.Attribute(value=gast.Constant(value=str(form)), attr="format"), keywords=[]) if (
                not any(isinstance(each, gast.Starred) for each in node.args)
            ):
                return self._made(str.format, Const(form), *map(self.text, node.args))
            case gast.Call(func=gast.Name(id=name), args=[only], keywords=[]) if name in _CONVERTERS and same(
                self.evaluate(self.code, node.func), Const(_CONVERTERS[name])
            ):
                return _field(self._formatted(only), ord(name[0]))
            case gast.JoinedStr():
                return ir.FormatString(tuple(map(self._part, node.values)))
        return self.evaluate(self.code, node)

    def _part(self, node: Node) -> Operand:
        if not isinstance(node, gast.FormattedValue):
            return Const(node.value)
        value = self._formatted(node.value)
        return ir.FormatField(
            (value, self._shown(self.text(node.format_spec)) if node.format_spec else _NO_FORMAT), node.conversion
        )

    def _joined(self, is_sum: bool, left: Value, right: Value) -> Value:
        function, has_text = operator.add if is_sum else operator.mul, _is_text(left) or _is_text(right)
        if not has_text or (isinstance(left, Const) and isinstance(right, Const)):
            return operate(self.code, function, left, right)
        return self._made(function, left, right)

    def _made(self, function: Callable[..., Any], *values: Value) -> Value:
        operands = list(map(self._shown, values))
        return _NO_FORMAT if self.is_dropped else _field(self.code.simple(function, Opaque(str), *operands, safe=False))

    def _shown(self, value: Value) -> Operand:
        """Something that prints as it does."""
        code = self.code
        if self.is_dropped:
            return _NO_FORMAT
        if isinstance(value, Maybe) and value.absent is NONE:
            return ir.Conditional((value.flag, self._shown(value.value), NONE))
        if isinstance(value, Symbol) and value.known:
            found: Operand = Const(value.known[0])
            for each in value.known[1:]:
                test = code.simple(operator.eq, BOOL, value.number, Const(code.facts.heap.number(each)))
                found = ir.Conditional((test, Const(each), found))
            return found
        if isinstance(value, Items | Record | External) and value.cls in (tuple, list, dict):
            contents = code.env.contents(value)
            items = tuple(map(self._shown, contents.values()))
            return (
                ir.Dict(items, tuple(contents))
                if value.cls is dict
                else ir.List(items)
                if value.cls is list
                else ir.Tuple(items)
            )
        if isinstance(value, Items | Record | External | Ref | Symbol) or value is TEXT:
            raise NotStatic("an object, or a container or a string that is made at run time, is shown")
        return as_operand(code, value)
