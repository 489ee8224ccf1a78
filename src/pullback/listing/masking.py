"""Writes the strong zero into the adjoints of the operations that need it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any

import gast
import numpy as np

from pullback import ir
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.types import INT, TypeUnion
from pullback.primitives.registry import SUM_OF_PRODUCTS, built_in
from pullback.primitives.strong_zero import with_strong_zero
from pullback.support import checks, indexing, masked, rearranging, selection, shapes, snapshots, structures
from pullback.support.strong_zero import power
from pullback.syntax import build, source
from pullback.syntax.build import Node

OPERATORS: dict[object, Callable[..., Any]] = {
    **dict.fromkeys((operator.mul, np.multiply), masked.times),
    **dict.fromkeys((operator.truediv, np.divide), masked.over),
    **dict.fromkeys((operator.matmul, np.matmul), masked.dot),
    operator.pow: power,
}
# These only move and add elements.
_MOVING = {module.__name__ for module in (checks, indexing, rearranging, selection, shapes, snapshots, structures)}


class Fragile(ir.Line):
    """The line of an operation whose adjoint needs the strong zero. Reverse mode gives it to that adjoint too."""


def is_product(function: object) -> bool:
    entry = built_in(function)
    return entry is not None and entry.linearity is SUM_OF_PRODUCTS


def has_masked_form(function: object, callers: tuple[object, ...] = ()) -> bool:
    """Whether it is a helper that may multiply."""
    if not isinstance(function, FunctionType) or function.__module__ in _MOVING or function in callers:
        return False
    if with_strong_zero(function) is function:
        return False
    for node in build.walk(source.definition(function.__code__, function.__globals__).node):
        if isinstance(node, gast.BinOp | gast.AugAssign) and build.BINARY_OPERATORS[type(node.op)] in OPERATORS:
            return True
        callee = global_named(node.func, function.__globals__) if isinstance(node, gast.Call) else None
        if callable(callee) and (
            callee in OPERATORS or is_product(callee) or has_masked_form(callee, (*callers, function))
        ):
            return True
    return False


def global_named(node: Node, namespace: Mapping[str, object]) -> object:
    if isinstance(node, gast.Attribute) and isinstance(owner := global_named(node.value, namespace), ModuleType):
        return getattr(owner, node.attr, None)
    return namespace.get(node.id) if isinstance(node, gast.Name) else None


def masked_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one that is neither a helper nor a sum of products."""
    is_scalar = getattr(function, "__module__", None) == "math"
    return OPERATORS.get(function) or (with_strong_zero(function) if is_scalar else function)


def _is_harmless(operand: Operand) -> bool:
    """A single integer is as a rule a count."""
    if isinstance(operand, Var):
        return operand.type == INT
    return isinstance(operand, Const) and type(operand.value) in (int, float) and 0 < abs(operand.value) < math.inf


def with_masks(op: ir.Op) -> ir.Block:
    if not (isinstance(op, ir.Apply) and isinstance(op.line, Fragile)):
        return [op]
    if op.results and all(isinstance(x.type, TypeUnion) and number_of(x).only_dtypes("biu") for x in op.results):
        return [op]
    if op.function is operator.pow:
        # Only Python's own floats raise.
        may_raise = not number_of(op.args[0]).is_array and not ir.is_literal(op.args[1], 2)
        return [ir.replaced(op, function=power) if may_raise else op]
    if op.function in OPERATORS:
        is_quotient = op.function in (operator.truediv, np.divide)
        factors = op.args[1:] if is_quotient else [each for each in op.args if isinstance(each, Const)]
        is_plain = op.kwargs or any(map(_is_harmless, factors))
        return [op if is_plain else ir.replaced(op, function=OPERATORS[op.function])]
    if is_product(op.function):
        return [ir.replaced(op, function=masked.without_zero_terms, args=(Const(op.function), *op.args))]
    if has_masked_form(op.function):
        return [ir.replaced(op, function=Masked(op.function))]
    return [ir.replaced(op, function=masked_function(op.function))]


class Masked:
    """In place of a function: that helper, with the strong zero."""

    def __init__(self, helper: Callable[..., Any]) -> None:
        self.helper, self.__name__ = helper, f"masked_{helper.__name__.lstrip('_')}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return with_strong_zero(self.helper)(*args, **kwargs)


def masked_tree(node: Node, refer: Callable[[Any], Node], namespace: Mapping[str, object]) -> Node:
    """A helper's definition with the strong zero."""

    def operate(op: Node, *operands: Node) -> Node | None:
        function = OPERATORS.get(build.BINARY_OPERATORS.get(type(op)))
        return function and build.call(refer(function), *build.rewrite(list(operands), replace))

    def replace(part: Node) -> Node | None:
        match part:
            case gast.BinOp():
                return operate(part.op, part.left, part.right)
            case gast.AugAssign():
                old = build.copy_tree(part.target)
                old.ctx = gast.Load()
                return (new := operate(part.op, old, part.value)) and build.assign(part.target, new)
            case gast.Call() if callable(function := global_named(part.func, namespace)):
                args, keywords = build.rewrite([part.args, part.keywords], replace)
                if is_product(function):
                    return gast.Call(refer(masked.without_zero_terms), [refer(function), *args], keywords)
                chosen = Masked(function) if has_masked_form(function) else masked_function(function)
                return gast.Call(refer(chosen), args, keywords)
        return None

    return build.rewrite(node, replace)
