"""Outlines the parts that become kernels, with any recursions that they start."""

from __future__ import annotations

from collections.abc import Iterator

from pullback import ir
from pullback.ad.pullbacks import NO_LINE
from pullback.ir import Var
from pullback.ir.types import INT
from pullback.loops.recursion.segments import has_calls
from pullback.passes.outline import Grouping, outline
from pullback.support.frames import frames_left


def outline_parts(entry: ir.Function, grouping: Grouping) -> tuple[ir.Function, list[ir.Function]]:
    """A part calls the original functions, which have no parts of their own.

    If it calls any, its last parameter says how deep Python would let it go.
    """
    groups: list[ir.Block] = []

    def noted(block: ir.Block) -> Iterator[ir.Op | ir.Block]:
        for item in grouping(block):
            groups.extend([item] if isinstance(item, list) else [])
            yield item

    entry, parts = outline(entry, noted, "part")
    for part, group in zip(parts, groups, strict=True):
        part.body[-len(group) :] = group
    functions, recursive = ir.functions_from(entry), [part for part in parts if has_calls(part.body)]
    for block in [block for function in functions for block in ir.blocks(function.body)] if recursive else ():
        for op in [op for op in block if isinstance(op, ir.Call) and op.function in recursive]:
            limit = Var(INT, "depth")
            block.insert(block.index(op), ir.Apply(NO_LINE, [limit], frames_left, (), safe=True))
            op.args.append(limit)
            op.function.params.append(limit)
    return entry, [part for part in parts if part in functions]
