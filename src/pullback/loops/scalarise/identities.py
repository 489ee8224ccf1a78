"""A kernel gives each array that it returns memory of its own. That is right only if Python's has no other name."""

from __future__ import annotations

from collections.abc import Iterator

from pullback import ir
from pullback.ir import Var, number_of


def _edges(function: ir.Function) -> Iterator[tuple[Var, ir.Operand]]:
    """From each array, or list of them, to those whose memory it may have."""
    for op in ir.walk(function.body):
        if isinstance(op, ir.Copy):
            yield op.result, op.source
        elif isinstance(op, ir.Load) and op.basic and not op.is_private:
            yield op.result, op.base
        elif isinstance(op, ir.Apply) and op.may_view:
            yield from ((result, each) for result in op.results for each in ir.variables(op.operands(), shapes=False))
        elif isinstance(op, ir.Store | ir.Append) and ir.is_list(op.base):
            yield op.base, op.value
        for carry in op.carried if isinstance(op, ir.Loop) else ():
            # The kernel checks that such a loop has a step.
            yield from ((carry.result, carry.next), (carry.param, carry.initial), (carry.param, carry.next))


def with_another_name(function: ir.Function, escaping: set[Var]) -> Var | None:
    """One of these results that may share its memory with another of them, or with an input."""
    arrays = [var for var in ir.variables(function.results) if var in escaping and number_of(var).may_be_array]
    edges = [(a, b) for a, b in _edges(function) if isinstance(b, Var) and number_of(a).may_be_array] if arrays else []
    taken = {var for var in function.params if number_of(var).may_be_array}
    for var in (each for each in dict.fromkeys(arrays) if each not in function.params):
        reached = {each for each in ir.reachable([var], edges) if number_of(each).may_be_array}
        if not taken.isdisjoint(reached):
            return var
        taken |= reached
    return None
