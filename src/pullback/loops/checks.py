"""Keeps Python's meaning in a forward kernel.

Wherever Python and machine arithmetic could part (a big integer, a division by zero, a domain error) the kernel bails
out, and its work is done again in Python.
"""

from __future__ import annotations

import math
import operator

import numpy as np

from pullback import ir
from pullback.ir import Const, Operand, Var, number_of
from pullback.ir.types import FLOAT, INT, number
from pullback.loops.affine import is_integer
from pullback.loops.intrinsics import BailOut
from pullback.loops.scalar_ops import COMPARISONS, DIVISIONS, INTEGER_LIMIT, POWERS, ROUNDINGS, SHIFTS, may_be_python

EXACT_FLOATS = 2.0**53
_LARGEST = float(np.finfo(float).max)
_NEVER_FAIL = {math.tanh, math.atan, math.fabs, math.erf, math.copysign}
_INT64 = number(np.int64(0))


def checked(function: ir.Function, small: set[Var]) -> ir.Function:
    """`small` are integers that are far from overflowing. After this only a check raises, so all else is safe."""
    code = ir.Builder(function.line)
    checks = _Checks(code, small)
    for var in filter(is_integer, function.params):
        checks.within(var, INTEGER_LIMIT / 2)

    def expand(op: ir.Op) -> ir.Block:
        with code.nested() as block:
            code.line = op.line
            if isinstance(op, ir.Apply) and op.results and not op.effect:
                checks.apply(ir.replaced(op, safe=True))
            else:
                checks.joins(op)
                code.emit(ir.replaced(op, safe=True) if isinstance(op, ir.Load | ir.Loop) and _ends(op) else op)
                if isinstance(op, ir.Load) and op.result.type == _INT64:
                    checks.within(op.result, INTEGER_LIMIT / 2)
        return block

    return ir.replaced(function, body=[*code.block, *ir.expanded(function.body, expand)])


def _ends(op: ir.Load | ir.Loop) -> bool:
    return isinstance(op, ir.Load) or bool(op.bounds)


class _Checks:
    def __init__(self, code: ir.Builder, small: set[Var]) -> None:
        self.code, self.small = code, small

    def within(self, value: Operand, limit: float) -> None:
        code = self.code
        if value in self.small or (isinstance(value, Const) and abs(value.value) <= limit):
            return
        holds = code.test(operator.le, code.apply(math.fabs, FLOAT, value), float(limit))
        code.raise_if(code.test(operator.not_, holds), BailOut)

    def joins(self, op: ir.Op) -> None:
        """What may be an integer or a float is held as a double."""
        pairs = [(op.source, op.result)] if isinstance(op, ir.Copy) else []
        pairs += [(carry.initial, carry.param) for carry in op.carried] if isinstance(op, ir.Loop) else []
        for source, var in pairs:
            if is_integer(source) and number_of(var).is_scalar and number_of(var).has_dtype("f"):
                self.within(source, EXACT_FLOATS - 1)

    def apply(self, op: ir.Apply) -> None:
        code, (result,), function, args = self.code, op.results, op.function, op.args
        found, limit = number_of(result), None
        if found.may_be_array or result in self.small or op.rounding is ir.Rounding.FREE:
            pass
        elif function in ROUNDINGS and found.has_dtype("i"):
            if number_of(args[0]).has_dtype("f"):
                self.within(args[0], INTEGER_LIMIT / 2)
        elif function in POWERS and is_integer(result):
            self.within(code.apply(function, FLOAT, *args), EXACT_FLOATS)
            code.raise_if(code.test(operator.lt, args[1], 0), BailOut)
        elif function in POWERS:
            limit = _LARGEST if function is math.pow or may_be_python(*args) else None
        elif getattr(function, "__module__", None) == "math" and found.has_dtype("f"):
            limit = None if function in _NEVER_FAIL else _LARGEST
        elif function in SHIFTS:
            self._shift(op)
        elif function in DIVISIONS:
            self._division(op)
        elif function in COMPARISONS and any(number_of(arg).has_dtype("f") for arg in args):
            # Python compares an integer with a float exactly.
            for arg in args:
                if number_of(arg).has_dtype("i") and not number_of(arg).has_dtype("f"):
                    self.within(arg, EXACT_FLOATS - 1)
        elif is_integer(result) and function in (operator.mul, np.square):
            self.within(code.apply(operator.mul, FLOAT, args[0], args[-1]), INTEGER_LIMIT / 2)
        elif is_integer(result) and function in (operator.add, operator.sub):
            code.emit(op)
            is_beyond = code.test(operator.ge, code.apply(abs, result.type, result), INTEGER_LIMIT)
            code.raise_if(is_beyond, BailOut)
            return
        code.emit(op)
        if limit:
            self.within(result, limit)

    def _shift(self, op: ir.Apply) -> None:
        code, (value, count) = self.code, op.args
        code.raise_if(code.test(operator.lt, count, 0), BailOut)
        if op.function is operator.lshift:
            self.within(count, 61)
            factor = code.apply(operator.lshift, INT, 1, count)
            self.within(code.apply(operator.mul, FLOAT, value, factor), INTEGER_LIMIT / 2)

    def _division(self, op: ir.Apply) -> None:
        (dividend, divisor), found = op.args, number_of(op.results[0])
        if (may_be_python(*op.args) or found.has_dtype("i")) and not (isinstance(divisor, Const) and divisor.value):
            self.code.raise_if(self.code.test(operator.eq, divisor, 0), BailOut)
        if found.has_dtype("i") and found.has_dtype("f"):
            self.within(dividend, EXACT_FLOATS)
        elif op.function is operator.truediv and is_integer(dividend) and is_integer(divisor):
            # Python rounds only the quotient.
            self.within(dividend, EXACT_FLOATS - 1)
            self.within(divisor, EXACT_FLOATS - 1)
