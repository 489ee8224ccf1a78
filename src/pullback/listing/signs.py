"""Proves that values are never negative, which settles some of the tests that lowering and reverse mode add."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from pullback import ir
from pullback.ir import Const, Operand, Var, number_of

_NEVER_NEGATIVE: set[object] = {len, abs, np.absolute, np.exp, math.exp, math.sqrt, np.sqrt}
# These are not negative if no operand is, unless an integer of NumPy's overflows.
_KEEPING: set[object] = {operator.add, operator.mul, operator.truediv, int, float, np.float64}


def _needs(op: ir.Op) -> Iterator[tuple[Var, Sequence[Operand]]]:
    """Each variable that is not negative if these are not. That of a list is about its items."""
    match op:
        case ir.Apply(results=[result]) if not op.kwargs and not number_of(result).has_dtype("c"):
            is_exact = all(x.cls is int or x.dtype.kind == "f" for x in number_of(result).members)
            if (op.function in _NEVER_NEGATIVE and is_exact) or (op.function is list and not op.args):
                yield result, []
            elif op.function in _KEEPING and is_exact and number_of(result).is_scalar:
                # Division by minus zero is negative.
                is_plain = op.function is not operator.truediv or isinstance(op.args[1], Const)
                yield from [(result, list(op.args))] * is_plain
        case ir.Load() if ir.is_list(op.base) and number_of(op.result).is_scalar:
            yield op.result, [op.base]
        case ir.Copy():
            yield op.result, [op.source]
        case ir.Loop():
            is_rising = not op.bounds[2:] or (isinstance(step := op.bounds[2], Const) and step.value > 0)
            yield from [(op.index, list(op.bounds[:-1][:1]))] if op.index and is_rising else []
            for carry in op.carried:
                yield from ((var, [carry.initial, carry.next]) for var in (carry.param, carry.result))


def never_negative(function: ir.Function) -> set[Var]:
    """Of an array, this holds as it is made."""
    needs: dict[Var, list[Operand]] = defaultdict(list)
    ops = list(ir.walk(function.body))
    for var, operands in (pair for op in ops for pair in _needs(op)):
        needs[var] += operands
    for op in ops:
        if isinstance(op, ir.Store | ir.Append) and op.base in needs:
            is_plain = isinstance(op, ir.Append) or (ir.is_list(op.base) and op.sign >= 0)
            needs[op.base].append(op.value if is_plain else Const(-1))
        elif not isinstance(op, ir.Load) and not (isinstance(op, ir.Apply) and op.function is len):
            # Through another name, anything may be put in a list.
            for var in filter(ir.is_list, ir.variables(op.operands())):
                needs[var].append(Const(-1))
    found = set(needs)

    def holds(operand: Operand) -> bool:
        if isinstance(operand, Const):
            return operand is ir.UNDEF or (type(operand.value) in (int, float) and operand.value >= 0)
        return operand in found

    while lost := {var for var in found if not all(map(holds, needs[var]))}:
        found -= lost
    return found
