"""The numbers in a loop that an inner derivative's reverse pass computes again. Each that it keeps takes a list."""

from __future__ import annotations

import operator

from pullback import ir
from pullback.ir import Var, number_of
from pullback.passes.aliases import Hazards

_CHEAP = (operator.add, operator.sub, operator.mul, operator.neg)


def cheap_values(body: ir.Block, hazards: Hazards) -> set[Var]:
    """Elements of arrays that never change, and single operations that need at most one value from their own step."""
    ops = [op for loop in ir.walk(body) if isinstance(loop, ir.Loop) for op in ir.walk([loop])]
    local = {var for op in ops for var in op.defined()}
    # Those that need nothing from their own step, and those that need one value.
    free, others = set[Var](), set[Var]()
    for op in dict.fromkeys(ops):
        if isinstance(op, ir.Load):
            is_cheap = op.basic and not ir.is_list(op.base) and op.base not in local and not hazards.is_written(op.base)
        else:
            is_cheap = isinstance(op, ir.Apply) and op.function in _CHEAP
            is_cheap &= all(number_of(each).is_scalar for each in op.operands())
        if is_cheap and number_of(made := op.defined()[0]).is_scalar:
            needed = local.intersection(ir.variables(op.operands())) - free
            if len(needed) <= 1 and others.isdisjoint(needed):
                (others if needed else free).add(made)
    return free | others
