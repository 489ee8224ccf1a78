"""Replaces calls by the bodies of their callees."""

from __future__ import annotations

from collections.abc import Callable

from pullback import ir
from pullback.ir import Operand, Var


def inline(function: ir.Function, is_wanted: Callable[[ir.Function], bool]) -> ir.Function:
    """A copy of `function`. A callee is not inlined into itself, so recursion is left as calls."""
    values: dict[Var, Operand] = {}

    def read(var: Var) -> Operand:
        found = values.get(var, var)
        return var if found is var else ir.substituted(found, read)

    def inlined(block: ir.Block, callers: tuple[ir.Function, ...]) -> ir.Block:
        made: ir.Block = []
        for op in block:
            if isinstance(op, ir.Call) and op.function not in callers and is_wanted(op.function):
                own: dict[Var, Operand] = dict(zip(op.function.params, op.args, strict=True))
                made += inlined(ir.cloned(op.function.body, own), (*callers, op.function))
                for result, value in zip(op.results, op.function.results, strict=True):
                    values[result] = ir.substituted(value, lambda var: own[var])  # noqa: B023
            else:
                made.append(ir.with_blocks(op, [inlined(inner, callers) for inner in op.blocks()]))
        return made

    body = [ir.rewritten(op, read) for op in inlined(function.body, (function,))]
    results = [ir.substituted(result, read) for result in function.results]
    return ir.verified(ir.replaced(function, body=body, results=results), "inlining")
