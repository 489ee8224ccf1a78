"""Finds kernels in which each loop over exponentials or logarithms waits for one of them from the step before.

Nothing there can be vectorised, and the C library's `exp` and `log`, which use tables, answer sooner than a kernel's
own. The choice holds for all of a kernel, so that equal arguments give equal results anywhere in it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from pullback.analysis.activity import closure
from pullback.ir import nodes as ir
from pullback.ir.nodes import Var
from pullback.kernels.scalarising.arrays import parts
from pullback.kernels.scalarising.scalars import Affine, form_of
from pullback.kernels.vocabulary import BY_EXP_OR_LOG


def is_serial(body: ir.Block, forms: dict[Var, Affine]) -> bool:
    loops = [op for op in ir.walk(body) if isinstance(op, ir.Loop)]
    # Outer loops come first, so each call is left with its nearest.
    calls = {op: loop for loop in loops for op in ir.walk(loop.body) if getattr(op, "function", None) in BY_EXP_OR_LOG}
    edges = {loop: _dependences(loop, forms) for loop in set(calls.values())}
    waiting = {loop for op, loop in calls.items() if closure(op.defined(), edges[loop]).intersection(op.operands())}
    return bool(calls) and waiting == edges.keys()


def _dependences(loop: ir.Loop, forms: dict[Var, Affine]) -> dict[Var, list[Var]]:
    """For each variable, those computed from it in the same step or a later one."""
    ops, edges = list(ir.walk(loop.body)), defaultdict(list)
    pairs = [(operand, result) for op in ops for operand in op.operands() for result in op.defined()]
    pairs += [(carry.following, carry.inside) for carry in loop.carried]
    pairs += _through_memory(ops, loop, forms)
    for operand, result in pairs:
        for var in ir.variables([operand]):
            edges[var].append(result)
    return edges


def _through_memory(ops: list[ir.Op], loop: ir.Loop, forms: dict[Var, Affine]) -> Iterator[tuple[ir.Operand, Var]]:
    loads = [op for op in ops if isinstance(op, ir.Load)]
    for store in (op for op in ops if isinstance(op, ir.Store)):
        written = [form_of(part, forms) for part in parts(store.index)]
        for load in (each for each in loads if each.base is store.base):
            apart = [mine for mine, its in zip(written, parts(load.index), strict=True) if mine != form_of(its, forms)]
            if len(apart) == 1 and loop.index in dict(apart[0].terms):
                yield store.value, load.result
