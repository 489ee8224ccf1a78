"""The cost model: what an operation takes in a kernel, and what it takes in Python."""

from __future__ import annotations

import math
import operator

import numpy as np

from pullback import ir
from pullback.ir import Const, number_of
from pullback.loops import scalar_ops
from pullback.loops.probe import UNKNOWN_STEPS, Sizes

# In a kernel, the unit is one addition. A division or a root is one instruction; a formula is many, but is vectorised;
# a call is not.
DIVISION, FORMULA, CALL = 4, 10, 20
# A formula of more than this is worth storing, if it would be evaluated more than once.
LIGHT = 4
# A value on the tape costs about this much.
SAVING = 8
# An array of this many elements does not stay in the cache of one core.
LARGE = 1 << 17
# What Python takes for an operation, both passes counted: on scalars, on arrays, and for each element.
_SCALAR_SECONDS, _ARRAY_SECONDS, _ELEMENT_SECONDS = 1.5e-7, 2e-6, 3e-9
# To copy an element, and to convert an item of a list for a kernel.
COPY_SECONDS, ITEM_SECONDS = 1e-9, 1e-7


def in_kernel(op: ir.Op) -> int:
    """For one element."""
    if not isinstance(op, ir.Apply) or not op.args or not any(number_of(var).has_dtype("f") for var in op.results):
        return 1
    function, exponent = scalar_ops.OPERATORS.get(op.function, op.function), op.args[-1]
    if function in scalar_ops.POWERS:
        known = exponent.value if isinstance(exponent, Const) else math.nan
        is_by_root = abs(known) in scalar_ops.HALF_POWERS and op.rounding is not ir.Rounding.EXACT
        return 1 if scalar_ops.is_whole_power(known) else DIVISION if is_by_root else CALL
    if function is operator.truediv or function in scalar_ops.ROOTS:
        return DIVISION
    if function in scalar_ops.FORMULAS:
        return CALL if op.rounding is ir.Rounding.EXACT else FORMULA
    is_call = function in scalar_ops.DIVISIONS or function in scalar_ops.FROM_LIBM
    return CALL if is_call or (isinstance(function, np.ufunc) and function not in scalar_ops.FUNCTIONS) else 1


def is_on_arrays(op: ir.Op) -> bool:
    if isinstance(op, ir.Load | ir.Store):
        return not op.basic if isinstance(op, ir.Load) else op.target.may_be_array
    if not isinstance(op, ir.Apply) or op.function in (len, np.size):
        return False
    return any(number_of(var).may_be_array for var in (*op.results, *ir.variables(op.operands(), shapes=False)))


def seconds_in_python(block: ir.Block, sizes: Sizes, element: float = _ELEMENT_SECONDS) -> float:
    total = 0.0
    for op in block:
        if isinstance(op, ir.Loop):
            total += sizes.steps.get(op, UNKNOWN_STEPS) * seconds_in_python(op.body, sizes, element)
        elif isinstance(op, ir.If):
            total += min(seconds_in_python(arm, sizes, element) for arm in op.blocks())
        elif isinstance(op, ir.Call):
            ops = ir.all_ops(op.function)
            calls = [each for each in ops if isinstance(each, ir.Call)]
            branches = len(calls) > 1 or any(isinstance(each, ir.Loop) for each in ops)
            flat: ir.Block = [each for each in ops if not each.blocks() and each not in calls]
            # A quick look decides whether a first call waits for the compiler, so it does not count on a deep tree.
            total += UNKNOWN_STEPS ** (3 if branches and not sizes.is_quick else 1) * seconds_in_python(
                flat, sizes, element
            )
        else:
            total += _ARRAY_SECONDS + element * sizes.elements(op) if is_on_arrays(op) else _SCALAR_SECONDS
    return total
