"""What every step of a loop would compute alike."""

from __future__ import annotations

import numpy as np

from pullback.ir import operations as ir
from pullback.ir.operands import Var, is_list, number_of, variables

_READ_SHAPES = (np.zeros_like, np.ones_like, np.empty_like)


def split_by_invariance(loop: ir.Loop) -> tuple[ir.Block, ir.Block]:
    """The operations that can run once before it, and the others.

    The loop must take a step, carry nothing, have no effects, and write only to what its body makes.
    """
    if any(isinstance(op, ir.Call) for op in ir.walk(loop.body)):
        # Until lowering ends, a call does not list what its function captures.
        return [], loop.body
    reads = {op: ir.free_variables([op]) for op in loop.body}
    defines = {op: {var for each in ir.walk([op]) for var in each.defined()} for op in loop.body}
    # The variables whose memory each may share, and the memory that each operation may write.
    memory: dict[Var, set[Var]] = {}
    writes: dict[ir.Op, set[Var]] = {}
    for op in loop.body:
        given = {each for var in reads[op] for each in memory.get(var, ())}
        is_fresh = isinstance(op, ir.Apply) and not op.may_view and not any(map(is_list, op.results))
        for var in defines[op]:
            if is_list(var) or number_of(var).may_be_array:
                memory[var] = {var} if is_fresh else {var, *given}
        inner = list(ir.walk([op]))
        bases = [each.base for each in inner if isinstance(each, ir.Store | ir.Append)]
        is_local = {var for each in inner if isinstance(each, ir.Apply) and not each.may_view for var in each.results}
        writes[op] = {each for var in bases for each in ([var] if var in is_local else memory.get(var, ()))}

    varying: set[Var | None] = {loop.index}
    kept: set[ir.Op] = set()
    while True:
        before, seen = len(varying) + len(kept), set[Var]()
        for op in loop.body:
            touched = {each for var in _contents_read(op, reads[op]) for each in memory.get(var, ())}
            # A write cannot move past a step that has read what was there before.
            is_bound = isinstance(op, ir.Discard) or not seen.isdisjoint(writes[op])
            if is_bound or not varying.isdisjoint([*reads[op], *defines[op], *touched]):
                kept.add(op)
                varying |= defines[op] | writes[op]
                seen |= touched
        if before == len(varying) + len(kept):
            return [op for op in loop.body if op not in kept], [op for op in loop.body if op in kept]


def _contents_read(op: ir.Op, reads: list[Var]) -> list[Var]:
    if isinstance(op, ir.Apply):
        return [] if op.function in _READ_SHAPES else list(variables(op.operands(), shapes=False))
    return reads
