"""Dead code elimination. An operation that may raise stays, as in the plain call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import assert_never

from pullback import ir
from pullback.ir import Operand, Var

Item = ir.Op | ir.Carry


def _is_optional(op: ir.Op) -> bool:
    match op:
        case ir.Apply() | ir.Load() | ir.Loop():
            return op.safe
        case ir.CustomVJP():
            return not op.gradients
        case ir.Copy() | ir.If() | ir.Discard():
            return True
        case ir.Store() | ir.Product() | ir.Append() | ir.Raise() | ir.Call() | ir.Invoke() | ir.Push() | ir.Pop():
            return False
        case _:
            assert_never(op)


def dce(function: ir.Function) -> ir.Function:
    """In place. What its `back` captures is live."""
    captured = ir.captures(function.back) if function.back else []
    remove_dead(function.body, [*function.results, *captured])
    return function


def remove_dead(body: ir.Block, live: Iterable[Operand]) -> None:
    makers: dict[Var, list[Item]] = defaultdict(list)
    enclosing: dict[Item, ir.Op] = {}
    pending: list[Item | Var] = list(ir.variables(live))
    for op in ir.walk(body):
        enclosing.update({inner: op for block in op.blocks() for inner in block})
        if isinstance(op, ir.Loop):
            for carry in op.carried:
                enclosing[carry] = op
                makers[carry.param].append(carry)
                makers[carry.result].append(carry)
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
            pending += makers.get(item, ())
            continue
        if isinstance(item, ir.Carry):
            pending += ir.variables([item.initial, item.next])
        else:
            pending += ir.variables([*item.bounds, item.flag] if isinstance(item, ir.Loop) else item.operands())
        if item in enclosing:
            pending.append(enclosing[item])

    def sweep(block: ir.Block) -> None:
        block[:] = [op for op in block if op in needed]
        for op in block:
            if isinstance(op, ir.Loop):
                op.carried = [carry for carry in op.carried if carry in needed]
            for inner in op.blocks():
                sweep(inner)

    sweep(body)
