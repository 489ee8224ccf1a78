"""Simplifies the expressions of a `back`, whose values are all floats."""

from __future__ import annotations

import functools
import math

import gast

from pullback.backend.python.scanning import variable_of
from pullback.ir import number_of
from pullback.syntax import build
from pullback.syntax.build import Node

_MOST_DIGITS = 8
_MASKED = ("times", "over")


def simplified(node: Node) -> Node:
    """Its parts come first."""
    node = (
        build.map_children(node, _parts) if node._fields and not isinstance(node, gast.Name | gast.Constant) else node
    )
    return _rewritten(node) or node


def _parts(part: object) -> object:
    if type(part) is list:
        return list(map(_parts, part))
    return simplified(part) if isinstance(part, gast.AST) else part


def _rewritten(node: Node) -> Node | None:
    match node:
        case gast.UnaryOp(op=gast.USub()) if not isinstance(node.operand, gast.Constant):
            return _negated(node.operand)
        case gast.BinOp(op=gast.Add() | gast.Sub() | gast.Mult() | gast.Div()) if (a := _number(node.left)) and (
            b := _number(node.right)
        ):
            value = build.BINARY_OPERATORS[type(node.op)](a, b)
            return build.constant(value) if value >= 0 and len(repr(value)) <= _MOST_DIGITS else None
        case gast.BinOp(op=gast.Add()) if _is_same(node.left, node.right) and not _has_effect(node.left):
            return _product(gast.BinOp(build.constant(2), gast.Mult(), node.left))
        case gast.BinOp(op=gast.Add()) if _number(node.left) == 0 and isinstance(node.right, gast.Subscript):
            return node.right if getattr(node.right.value, "attr", "") == "shape" else None
        case gast.BinOp(op=gast.Add(), left=gast.Call(func=gast.Attribute(attr="where"))) if _number(node.right) == 0:
            return node.left if _is_float(node.left) else None
        case gast.BinOp(op=gast.Sub()) if _number(node.left) == 0 and _is_float(node.right):
            return _negated(node.right)
        case gast.BinOp(op=gast.Add()) if (first := _positive(node.left)) and not _positive(node.right):
            return None if _has_effect(node) else gast.BinOp(node.right, gast.Sub(), first)
        case gast.BinOp(op=gast.Mult() | gast.Div()):
            return _outer(node) or _product(node)
        case gast.Call(func=gast.Name(id="times"), args=[x, y]) if (
            _is_same(_split(x)[1], _split(y)[1]) and _split(x)[0] * _split(y)[0]
        ):
            return _product(gast.BinOp(x, gast.Mult(), y))
        case gast.Call(func=gast.Attribute(attr="sum", value=terms)) if positive := _positive(terms):
            return gast.UnaryOp(gast.USub(), gast.Call(build.attribute(positive, "sum"), node.args, node.keywords))
        case gast.Call(func=gast.Name(id="reduced_count"), args=[gast.Tuple(elts=[length]), _]):
            return length
        case gast.Attribute(attr="T") if positive := _positive(node.value):
            return _negated(simplified(build.attribute(positive, "T")))
        case gast.Attribute(attr="T", value=gast.Attribute(attr="T", value=whole)):
            return whole
        case gast.Attribute(attr="T", value=gast.BinOp(left=gast.Attribute(attr="T", value=x), op=gast.MatMult())):
            y = node.value.right
            return gast.BinOp(build.attribute(y, "T"), gast.MatMult(), x) if _ndim(x) == _ndim(y) == 2 else None
    return None


def _is_float(node: Node) -> bool:
    """A value without a type comes from a cotangent."""
    if isinstance(node, gast.Attribute | gast.Subscript):
        return getattr(node, "attr", "T") == "T" and _is_float(node.value)
    if isinstance(node, gast.Call) and getattr(node.func, "attr", "") == "where":
        return any(type(_number(each)) is float for each in node.args[1:])
    var = variable_of(node)
    return not number_of(var).has_dtype("biu") if var else getattr(getattr(node, "func", None), "id", "") in _MASKED


def _ndim(node: Node) -> int | None:
    return number_of(var).ndim if (var := variable_of(node)) else None


def _number(node: Node) -> float | None:
    if isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.USub):
        return None if (inner := _number(node.operand)) is None else -inner
    return node.value if isinstance(node, gast.Constant) and type(node.value) in (int, float) else None


def _is_same(a: object, b: object) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return all(_is_same(getattr(a, x), getattr(b, x)) for x in a._fields) if isinstance(a, gast.AST) else a == b


def _has_effect(node: Node) -> bool:
    calls = (each for each in build.walk(node) if isinstance(each, gast.Call))
    return any(getattr(each.func, "id", None) not in _MASKED for each in calls)


def _is_product(node: Node) -> bool:
    return isinstance(node, gast.BinOp) and isinstance(node.op, gast.Mult | gast.Div | gast.MatMult)


def _positive(node: Node) -> Node | None:
    """`x` if `node` is `-x`, also where the sign is on the first factor."""
    if (value := _number(node)) is not None:
        return build.constant(-value) if value < 0 else None
    if isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.USub):
        return node.operand
    return (left := _positive(node.left)) and gast.BinOp(left, node.op, node.right) if _is_product(node) else None


def _negated(node: Node) -> Node:
    if positive := _positive(node):
        return positive
    # A first factor may be an unsigned integer, or a mask.
    first = node
    while _is_product(first):
        first = first.left
    if _is_product(node) and (_number(first) is not None or _is_float(first)):
        return gast.BinOp(_negated(node.left), node.op, node.right)
    return gast.UnaryOp(gast.USub(), node)


def _split(node: Node) -> tuple[float, list[tuple[Node, Node]], int]:
    """A product as a number, its other factors with their operators, and how many numbers went into that."""
    if (value := _number(node)) is not None:
        return value, [], 1
    if isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.USub):
        value, factors, count = _split(node.operand)
        return -value, factors, count
    if isinstance(node, gast.BinOp) and isinstance(node.op, gast.Mult | gast.Div):
        (a, first, count), (b, second, more) = _split(node.left), _split(node.right)
        if isinstance(node.op, gast.Div):
            return (a / b, first, count + more) if b and not second else (a, [*first, (node.op, node.right)], count)
        if not (first and second[1:]):
            return a * b, [*first, *second], count + more
        return a, [*first, (node.op, node.right)], count
    return 1, [(gast.Mult(), node)], 0


def _product(node: Node) -> Node:
    """Its numbers become one, in front, if that is a short one."""
    if isinstance(left := node.left, gast.Call) and getattr(left.func, "attr", "") == "copy" and not left.args:
        node = node if _has_effect(node.right) else gast.BinOp(left.func.value, node.op, node.right)
    value, factors, count = _split(node)
    is_nested = _number(node.left) is not None and _is_product(node.right) and isinstance(node.op, gast.Mult)
    is_nested |= count == 1 and (isinstance(node.right, gast.UnaryOp) or (value == 1 and len(factors) > 1))
    if (
        not factors
        or not (count > 1 or is_nested)
        or not 1e-9 < abs(value) < 1e9
        or len(repr(abs(value))) > _MOST_DIGITS
    ):
        return node
    is_float = _is_float(factors[0][1])
    made: Node = build.constant(int(abs(value)) if is_float and value == math.floor(value) else abs(value))
    # A factor of one is left out only if what stays is still a new array.
    if abs(value) == 1 and is_float and isinstance(factors[0][0], gast.Mult) and (factors[1:] or value < 0):
        made = factors.pop(0)[1]
    made = gast.UnaryOp(gast.USub(), made) if value < 0 else made
    return functools.reduce(lambda left, factor: gast.BinOp(left, *factor), factors, made)


def _outer(node: Node) -> Node | None:
    match node.left:
        case gast.Subscript(
            slice=gast.Tuple(elts=[gast.Slice(lower=None, upper=None, step=None), gast.Constant(value=None)])
        ):
            if isinstance(node.op, gast.Mult) and _ndim(node.left.value) == _ndim(node.right) == 1:
                return build.call(build.attribute(build.name("np"), "outer"), node.left.value, node.right)
    return None
