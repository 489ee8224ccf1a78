"""Simplifies an expression whose parts are already simplified."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import gast

from pullback.syntax import build
from pullback.syntax.build import Node

_COMPARISONS: dict[type, Any] = {
    **build.COMPARISONS,
    gast.In: lambda a, b: a in b,
    gast.NotIn: lambda a, b: a not in b,
}


class Literal(NamedTuple):
    value: Any


def literal(node: Node) -> Literal | None:
    match node:
        case gast.Constant():
            return Literal(node.value)
        case gast.UnaryOp(op=gast.USub(), operand=gast.Constant(value=int(value) | float(value))):
            return Literal(-value)
        case gast.Tuple() if all(items := [literal(item) for item in node.elts]):
            return Literal(tuple(item.value for item in items if item))
    return None


def _is(node: Node, number: int) -> bool:
    found = literal(node)
    return found is not None and type(found.value) in (int, float) and found.value == number


def negated(node: Node) -> Node:
    return folded(gast.UnaryOp(gast.USub(), node))


def without_sign(node: Node) -> Node | None:
    """`x` if `node` is `-x`, also where the sign is on the first factor of a product."""
    if isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.USub):
        return node.operand
    if isinstance(node, gast.BinOp) and isinstance(node.op, gast.Mult | gast.Div | gast.MatMult):
        left = without_sign(node.left)
        return left and gast.BinOp(left, node.op, node.right)
    return None


def folded(node: Node) -> Node:
    with contextlib.suppress(ArithmeticError, TypeError, IndexError):
        match node:
            case gast.BinOp() if (left := literal(node.left)) and (right := literal(node.right)):
                value = build.BINARY_OPERATORS[type(node.op)](left.value, right.value)
                return build.constant(value) if type(value) in (int, float) and value - value == 0 else node
            case gast.BinOp(op=gast.Pow() | gast.Mult() | gast.Div()) if _is(node.right, 1):
                return node.left
            case gast.BinOp(op=gast.Mult()) if _is(node.left, 1):
                return node.right
            case gast.UnaryOp(op=gast.USub()) if positive := without_sign(node.operand):
                return positive
            case gast.UnaryOp(op=gast.Not()) if operand := literal(node.operand):
                return build.constant(not operand.value)
            case gast.Compare(ops=[op], comparators=[other]) if (left := literal(node.left)) and (
                right := literal(other)
            ):
                return build.constant(_COMPARISONS[type(op)](left.value, right.value))
            case gast.Compare(ops=[gast.Is() | gast.IsNot() as op], comparators=[gast.Constant(value=None)]):
                if isinstance(node.left, gast.Tuple | gast.List):
                    return build.constant(isinstance(op, gast.IsNot))
            case gast.BoolOp() if first := literal(node.values[0]):
                if bool(first.value) == isinstance(node.op, gast.Or):
                    return node.values[0]
                return node.values[1] if len(node.values) == 2 else folded(gast.BoolOp(node.op, node.values[1:]))
            case gast.IfExp() if test := literal(node.test):
                return node.body if test.value else node.orelse
            case gast.Subscript(value=gast.Tuple() | gast.List()) if index := literal(node.slice):
                return node.value.elts[index.value]
    return node
