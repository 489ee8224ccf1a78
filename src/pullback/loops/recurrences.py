"""Finds kernels in which each loop over exponentials or logarithms waits for one of them from the step before.

Nothing there can be vectorised, and the C library's `exp` and `log`, which use tables, answer sooner than a kernel's
own. The choice holds for all of a kernel, so that equal arguments give equal results anywhere in it.
"""

from __future__ import annotations

from collections.abc import Iterator

from pullback import ir
from pullback.ir import Var
from pullback.loops.affine import Forms
from pullback.loops.dependence import accesses, by_array
from pullback.loops.scalar_ops import is_by_exp_or_log


def is_latency_bound(body: ir.Block) -> bool:
    loops, forms = [op for op in ir.walk(body) if isinstance(op, ir.Loop)], Forms.of_block(body)
    # Outer loops come first, so each call is left with its nearest.
    calls = {op: x for x in loops for op in ir.walk(x.body) if isinstance(op, ir.Apply) and is_by_exp_or_log(op)}
    edges = {loop: _dependences(loop, forms) for loop in set(calls.values())}
    waiting = {loop for op, loop in calls.items() if ir.reachable(op.results, edges[loop]).intersection(op.args)}
    return bool(calls) and waiting == edges.keys()


def _dependences(loop: ir.Loop, forms: Forms) -> list[tuple[Var, Var]]:
    """Each variable, with one that is computed from it in the same step or a later one."""
    pairs = [(operand, result) for op in ir.walk(loop.body) for operand in op.operands() for result in op.defined()]
    pairs += [(carry.next, carry.param) for carry in loop.carried]
    pairs += _through_memory(loop, forms)
    return [(var, result) for operand, result in pairs for var in ir.variables([operand])]


def _through_memory(loop: ir.Loop, forms: Forms) -> Iterator[tuple[ir.Operand, Var]]:
    for found in by_array(accesses(loop.body)).values():
        for store, load in ((a, b) for a in found if a.writes for b in found):
            if isinstance(store.op, ir.Store) and isinstance(load.op, ir.Load):
                axes = zip(map(forms.of, store.index), map(forms.of, load.index), strict=True)
                apart = [mine for mine, its in axes if mine != its]
                if len(apart) == 1 and apart[0].factor(loop.index):
                    yield store.op.value, load.op.result
