"""The strong-zero form of reverse code, in which a zero cotangent beats NaN and infinity.

Masking every product is slow. Reverse code is pure, so it runs plainly first and is repeated in this form only
if a NaN comes out. The form is made from the same source, and shares the cells of the closure that it mimics.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import gast
import numpy as np

from pullback.primitives.registry import SUM_OF_PRODUCTS, built_in
from pullback.support import strong_zero
from pullback.support.doubts import is_probing
from pullback.syntax import build, loading, source
from pullback.syntax.build import Node
from pullback.syntax.codemap import CodeMap

_HELPERS = "_with_strong_zero"
# Under this name a generated module has the function that gives this form of each of its `back`s.
MAKER = "__strong_zero__"
_OPERATORS = {gast.Mult: "times", gast.Div: "over", gast.Pow: "power", gast.MatMult: "matmul"}
OPERATORS = {build.BINARY_OPERATORS[op]: getattr(strong_zero, name) for op, name in _OPERATORS.items()}
_masked_product = functools.cache(strong_zero.multilinear)
_MASKED: dict[int, Callable[..., Any]] = {
    id(np.multiply): strong_zero.times,
    id(np.divide): strong_zero.over,
    # Where `math` raises, NumPy gives NaN or inf.
    **{id(getattr(math, name)): getattr(np, name) for name in ("sin", "cos", "sinh", "cosh", "exp", "log", "sqrt")},
}
_codes: CodeMap[CodeType] = CodeMap()


class Maskable:
    """A `back` that makes its own form with a strong zero."""

    __slots__ = ()

    def with_strong_zero(self) -> Callable[..., Any]:
        raise NotImplementedError


def with_strong_zero(function: Callable[..., Any]) -> Callable[..., Any]:
    """The strong-zero form of an adjoint, of a generated `back`, or of a function that one of them calls."""
    if isinstance(function, Maskable):
        return function if is_probing() else function.with_strong_zero()
    entry = built_in(function)
    if entry is not None and entry.linearity is SUM_OF_PRODUCTS:
        return _masked_product(function)
    if not isinstance(function, FunctionType):
        return _MASKED.get(id(function), function)
    original = function.__code__
    if original.co_filename.startswith(loading.GENERATED_PREFIX):
        return function.__globals__[MAKER](function) if MAKER in function.__globals__ else function
    # A copy of a registered helper would lose its entry, which a level that differentiates this code needs.
    if not source.is_rule(original) or _HELPERS in original.co_freevars or entry is not None:
        return function
    return rewritten_with_strong_zero(function)


def rewritten_with_strong_zero(function: FunctionType) -> Callable[..., Any]:
    """For any function with source. An in-place product becomes an assignment."""
    original = function.__code__
    code = _codes.get(original)
    if code is None:
        definition = source.definition(original, function.__globals__)
        node = build.rewrite(definition.node, _replace)
        code = _codes[original] = loading.recompile(original, definition, node, [_HELPERS])
        source.declare(code, source.Definition(node, definition.file))
    return loading.rebuild(function, code, {_HELPERS: _helpers})


_helpers = CellType(
    SimpleNamespace(callee=with_strong_zero, **{n: getattr(strong_zero, n) for n in _OPERATORS.values()})
)


def _helper(name: str, *args: Node) -> Node:
    return build.call(build.attribute(build.name(_HELPERS), name), *build.rewrite(list(args), _replace))


def _replace(node: Node) -> Node | None:
    match node:
        case gast.BinOp() if type(node.op) in _OPERATORS:
            return _helper(_OPERATORS[type(node.op)], node.left, node.right)
        case gast.AugAssign() if type(node.op) in _OPERATORS:
            old = build.copy_tree(node.target)
            old.ctx = gast.Load()
            return build.assign(node.target, _helper(_OPERATORS[type(node.op)], old, node.value))
        case gast.Call():
            args, keywords = build.rewrite([node.args, node.keywords], _replace)
            return gast.Call(_helper("callee", node.func), args, keywords)
    return None
