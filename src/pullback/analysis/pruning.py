"""Removes what lowering made but nothing needs. An operation that may raise stays, as in the plain call."""

from __future__ import annotations

from collections import defaultdict

from pullback.ir import nodes as ir
from pullback.ir.nodes import Var

Item = ir.Op | ir.Carry


def _is_optional(op: ir.Op) -> bool:
    return isinstance(op, ir.Copy | ir.If | ir.Discard) or (isinstance(op, ir.Apply | ir.Load) and op.safe)


def prune(function: ir.Function) -> None:
    makers: dict[Var, list[Item]] = defaultdict(list)
    enclosing: dict[Item, ir.Op] = {}
    pending: list[Item | Var] = list(ir.variables(function.results))
    for op in ir.walk(function.body):
        enclosing.update({inner: op for block in op.blocks() for inner in block})
        if isinstance(op, ir.Loop):
            for carry in op.carried:
                makers[carry.inside].append(carry)
                makers[carry.after].append(carry)
        else:
            for var in [op.value] if isinstance(op, ir.Discard) else op.defined():
                makers[var].append(op)
        if not _is_optional(op):
            pending.append(op)
    needed: set[Item | Var] = set()
    while pending:
        item = pending.pop()
        if item in needed:
            continue
        needed.add(item)
        if isinstance(item, Var):
            pending += makers[item]
        elif isinstance(item, ir.Carry):
            pending += ir.variables([item.initial, item.following])
        else:
            pending += ir.variables([*item.bounds, item.flag] if isinstance(item, ir.Loop) else item.operands())
            pending += [enclosing[item]] if item in enclosing else []

    def sweep(block: ir.Block) -> None:
        block[:] = [op for op in block if op in needed]
        for op in block:
            if isinstance(op, ir.Loop):
                op.carried = [carry for carry in op.carried if carry in needed]
            for inner in op.blocks():
                sweep(inner)

    sweep(function.body)
