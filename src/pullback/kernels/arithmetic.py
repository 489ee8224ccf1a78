"""Writes scalar operations for a kernel, with Python's meaning kept.

Wherever Python and machine arithmetic could part (a big integer, a division by zero, a domain error) the forward
kernel raises, and its work is done again in Python.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import gast
import numpy as np

from pullback.ir import nodes as ir
from pullback.ir.nodes import Const, Operand, Var, number_of
from pullback.kernels.vocabulary import DIVISIONS, INTEGER_LIMIT, POWERS, TAGS, is_whole_power, may_be_python
from pullback.syntax import build, folding
from pullback.syntax.build import Node
from pullback.transform.forward import ForwardWriter

EXACT_FLOATS = 2.0**53
_LARGEST = float(np.finfo(float).max)
_ROUNDING = {math.floor: np.floor, math.ceil: np.ceil, math.trunc: np.trunc, round: np.rint, int: np.trunc}
_NEVER_FAIL = {math.tanh, math.atan, math.fabs, math.erf, math.copysign}


def has_tag(operand: Operand) -> bool:
    return len(number_of(operand).kinds) > 1


def tag(operand: Operand) -> Node:
    if isinstance(operand, Var) and has_tag(operand):
        return build.name(f"class_of_{operand.name}")
    (kind,) = number_of(operand).kinds
    return build.constant(TAGS.get(kind.cls, TAGS[np.int64]))


def give_up_if(template: str, **values: Node) -> list[Node]:
    return build.statements(f"if {template}: raise ValueError", **values)


def within(value: Node, limit: float) -> list[Node]:
    return give_up_if("not abs(value) <= limit", value=value, limit=build.constant(limit))


class ScalarWriter(ForwardWriter):
    # The integers that are known to be far from overflowing.
    small: set[Var]

    def as_float(self, operand: Operand) -> Node:
        node = self.speller.operand(operand)
        if isinstance(operand, Const):
            return self.speller.constant(float(operand.value))
        return node if number_of(operand).has_dtype("f") else self.speller.call(float, node)

    def computed(self, op: ir.Apply) -> tuple[list[Node], Node, list[Node]]:
        """The checks before an operation, its value, and the checks after it."""
        (result,), function, args = op.results, op.function, op.args
        name, found, value = build.name(result.name), number_of(result), self.speller.application(op)
        if found.may_be_array or result in self.small:
            return [], value, []
        if function in _ROUNDING and number_of(args[0]).has_dtype("f"):
            rounded = self.speller.call(_ROUNDING[function], self.speller.operand(args[0]))
            return within(self.speller.operand(args[0]), INTEGER_LIMIT / 2), self.speller.call(int, rounded), []
        if function in _ROUNDING:
            return [], self.speller.call(int, self.speller.operand(args[0])), []
        if function in POWERS:
            return self._power(op, name)
        if getattr(function, "__module__", None) == "math" and found.has_dtype("f"):
            value = self.speller.call(np.fmod if function is math.fmod else function, *map(self.as_float, args))
            return [], value, [] if function in _NEVER_FAIL else within(name, _LARGEST)
        if found.has_dtype("f") and not any(number_of(arg).has_dtype("f") for arg in args[function is np.where :]):
            value = self.speller.call(float, value)
        if function in DIVISIONS:
            return self._division_checks(op), value, []
        if found.only_dtypes("i") and function in (operator.mul, np.square):
            product = build.expression("a * b", a=self.as_float(args[0]), b=self.as_float(args[-1]))
            return within(product, INTEGER_LIMIT / 2), value, []
        may_overflow = found.only_dtypes("i") and function in (operator.add, operator.sub)
        return [], value, within(name, INTEGER_LIMIT - 1) if may_overflow else []

    def write_apply(self, op: ir.Apply) -> list[Node]:
        before, value, after = self.computed(op)
        return [*before, build.assign(op.results[0].name, value), *after, *self._tag_of_result(op)]

    def _power(self, op: ir.Apply, name: Node) -> tuple[list[Node], Node, list[Node]]:
        base, exponent = op.args
        is_whole = is_whole_power(getattr(exponent, "value", None))
        power = self.speller.operand(exponent) if is_whole else self.as_float(exponent)
        value = build.expression("a ** b", a=self.as_float(base), b=power)
        if number_of(op.results[0]).only_dtypes("i"):
            checks = within(value, EXACT_FLOATS) + give_up_if("b < 0", b=self.speller.operand(exponent))
            return checks, self.speller.call(int, self.speller.call(np.rint, value)), []
        may_raise = op.function is math.pow or may_be_python(base, exponent)
        return [], value, within(name, _LARGEST) if may_raise else []

    def _division_checks(self, op: ir.Apply) -> list[Node]:
        divisor, found = op.args[1], number_of(op.results[0])
        checks = []
        if (may_be_python(*op.args) or found.has_dtype("i")) and not (isinstance(divisor, Const) and divisor.value):
            checks = give_up_if("b == 0", b=self.speller.operand(divisor))
        if found.has_dtype("i") and found.has_dtype("f"):
            checks += within(self.speller.operand(op.args[0]), EXACT_FLOATS)
        return checks

    def _tag_of_result(self, op: ir.Apply) -> list[Node]:
        (result,) = op.results
        if not has_tag(result):
            return []
        tags = [TAGS[kind.cls] for kind in number_of(result).kinds]
        value = build.constant(functools.reduce(operator.and_, tags))
        for arg in op.args:
            value = folding.folded(gast.BinOp(value, gast.BitOr(), tag(arg)))
        if op.function in POWERS:
            value = build.expression("tag | (b < 0)", tag=value, b=self.speller.operand(op.args[1]))
        mask = build.constant(functools.reduce(operator.or_, tags))
        return [build.assign(tag(result), folding.folded(gast.BinOp(value, gast.BitAnd(), mask)))]

    def write_load(self, op: ir.Load) -> list[Node]:
        is_wide = number_of(op.result).kinds == number_of(Const(np.int64(0))).kinds
        return super().write_load(op) + (within(self.as_float(op.result), INTEGER_LIMIT / 2) if is_wide else [])

    def write_product(self, op: ir.Product) -> list[Node]:
        arrays = map(self.speller.operand, (op.result, op.left, op.right))
        args = [*map(self.speller.matrix, arrays, op.places), *map(build.constant, (*op.flips, False))]
        return [gast.Expr(build.call(build.name("gemm"), *args))]

    def write_override(self, op: ir.Override) -> list[Node]:
        return self.copies(list(zip(op.results, op.values, strict=True)))

    def write_raise(self, op: ir.Raise) -> list[Node]:
        return build.statements(f"raise {op.exception.__name__}")

    def copies(self, pairs: list[tuple[Var, Any]]) -> list[Node]:
        moves = []
        for var, source in pairs:
            if var is not source:
                value = self.as_float(source) if number_of(var).has_dtype("f") else self.speller.operand(source)
                moves += [(build.name(var.name), value), *([(tag(var), tag(source))] if has_tag(var) else [])]
        return self.all_at_once(moves)
