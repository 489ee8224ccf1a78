"""Finds the carries that are reductions, whose terms may be taken in any order."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

import numpy as np

from pullback import ir
from pullback.ir import Const, Reduction, Var, number_of

COMBINERS: dict[Reduction, Any] = {Reduction.SUM: operator.add, Reduction.MAX: np.fmax, Reduction.MIN: np.fmin}
_KINDS = {function: kind for kind, function in COMBINERS.items()} | {operator.sub: Reduction.SUM}


def with_reductions(function: ir.Function) -> ir.Function:
    """Each starts from a constant, so that no loop has to wait for the total of another."""

    def expand(op: ir.Op) -> ir.Block:
        is_open = isinstance(op, ir.Loop) and any(carry.reduction is None for carry in op.carried)
        return [op, *_mark(op)] if is_open and isinstance(op, ir.Loop) else [op]

    # The terms are marked in place, so they are copied first.
    return ir.replaced(function, body=ir.expanded(ir.renamed(function.body, {}), expand))


def _mark(loop: ir.Loop) -> ir.Block:
    """Gives the operations that must follow the loop."""
    readers: dict[Var, list[ir.Op]] = defaultdict(list)
    for op in ir.walk(loop.body):
        for var in ir.variables(op.operands()):
            readers[var].append(op)
    followings = [carry.next for carry in loop.carried]
    after: ir.Block = []
    for carry in loop.carried:
        is_open = carry.reduction is None and carry.param is not loop.flag and number_of(carry.param).has_dtype("f")
        chain = _chain(carry, readers, loop) if is_open else None
        if chain is None or sum(each in chain[0] for each in followings) != 1:
            continue
        kinds = {_KINDS[op.function] for op in chain[1]}
        if len(kinds) != 1:
            continue
        carry.reduction = kinds.pop()
        for op in chain[1]:
            op.rounding = ir.Rounding.FREE
        if isinstance(carry.initial, Var):
            total, carry.result, args = carry.result, carry.result.fresh(), carry.initial
            combine = COMBINERS[carry.reduction]
            after.append(
                ir.Apply(loop.line, [total], combine, (args, carry.result), safe=True, rounding=ir.Rounding.FREE)
            )
            carry.initial = Const(carry.reduction.value)
    return after


def _chain(carry: ir.Carry, readers: dict[Var, list[ir.Op]], loop: ir.Loop) -> tuple[set[Var], list[ir.Apply]] | None:
    """The running totals and the operations that extend them, if nothing else reads one."""
    totals, steps = [carry.param], list[ir.Op]()
    for var in totals:
        for op in readers.get(var, ()):
            is_step = isinstance(op, ir.Apply) and op.function in _KINDS and op.rounding is not ir.Rounding.EXACT
            if not (is_step or isinstance(op, ir.Copy)):
                return None
            steps.append(op)
            totals += [result for result in op.defined() if result not in totals]
    members = set(totals)
    terms = [op for op in steps if isinstance(op, ir.Apply)]
    if any(
        sum(arg in members for arg in op.args) != 1 or (op.function is operator.sub and op.args[1] in members)
        for op in terms
    ):
        return None
    copies = (op for op in ir.walk(loop.body) if isinstance(op, ir.Copy)) if len(terms) < len(steps) else ()
    is_closed = carry.next in members and all(op.source in members for op in copies if op.result in members)
    return (members, terms) if is_closed else None
