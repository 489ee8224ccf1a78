"""Rewrites long loops over small arrays in terms of numbers, whose graph is many times quicker to record."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Iterator
from typing import Any

from pullback import ir
from pullback.api.sparse.deciding import is_check
from pullback.errors import NotStatic
from pullback.ir import Operand, Var
from pullback.loops import cost, intrinsics
from pullback.loops.partition import Planner
from pullback.loops.probe import Sizes
from pullback.loops.scalarise.functions import scalarise
from pullback.loops.sizes import allocator
from pullback.passes.aliases import Hazards
from pullback.passes.decompose import by_formula
from pullback.passes.outline import outline

# Recording an operation on arrays takes about as long as this many on numbers.
_SMALL = 40
# What Python must take for a loop, by the cost model, to repay this.
_LONG_SECONDS = 0.02


def over_numbers(function: ir.Function, inputs: dict[Var, Any]) -> ir.Function:
    """For inputs of these shapes. It raises `BailOut` where a kernel would."""
    if not any(isinstance(op, ir.Loop) for op in ir.walk(function.body)):
        return function
    body = ir.expanded(function.body, lambda op: [] if isinstance(op, ir.If) and is_check(op) else [op])
    function = ir.replaced(function, body=body)
    sizes = Sizes(function, inputs, is_quick=False)
    loops = [op for op in ir.walk(body) if isinstance(op, ir.Loop) and _is_worthwhile(op, sizes)]
    if not loops:
        return function
    planner = Planner(function, Hazards(function, False), sizes, None, [], math.inf)

    def groups(block: ir.Block) -> Iterator[ir.Op | ir.Block]:
        return ([op] if op in loops and planner.obstacles.keys().isdisjoint(ir.walk([op])) else op for op in block)

    def inlined(op: ir.Op) -> ir.Block:
        if not isinstance(op, ir.Call) or op.function not in parts:
            return [op]
        with contextlib.suppress(NotStatic):
            return _scalarised(op.function, planner, results)
        return op.function.body

    results: dict[Var, Operand] = {}
    entry, parts = outline(function, groups, "loop")
    body = ir.expanded(entry.body, inlined)
    for _ in parts:
        body = ir.renamed(body, results)
        entry.results = [ir.substituted(each, lambda var: results.get(var, var)) for each in entry.results]
    return ir.replaced(entry, body=body)


def _is_worthwhile(loop: ir.Loop, sizes: Sizes) -> bool:
    on_arrays = [op for op in ir.walk(loop.body) if cost.is_on_arrays(op)]
    is_small = all(sizes.size(var) <= _SMALL for op in on_arrays for var in op.defined())
    return bool(on_arrays) and is_small and cost.seconds_in_python([loop], sizes) > _LONG_SECONDS


def _scalarised(part: ir.Function, planner: Planner, results: dict[Var, Operand]) -> ir.Block:
    """`results` gets what stands for each of the part's."""
    if any(map(ir.is_list, [*part.params, *part.results])):
        raise NotStatic("a list is shared with other code")
    if any(isinstance(op, ir.Apply) and by_formula(op) for op in ir.all_ops(part)):
        raise NotStatic("a kernel's formula may be right only to first order")
    found = scalarise(part, planner.signature(part), set(), planner.budget)
    inner = found.function
    for op in ir.walk(inner.body):
        is_intrinsic = isinstance(op, ir.Apply) and (op.effect or inspect.getmodule(op.function) is intrinsics)
        if is_intrinsic or isinstance(op, ir.Product) or found.rooms:
            raise NotStatic("only a kernel can run it")
    values: dict[Var, Operand] = dict(zip(inner.params, part.params, strict=False))
    allocate = allocator(found, list(found.outputs))
    values |= zip((buffer for buffer, _ in found.outputs.values()), ir.variables(allocate.results), strict=True)
    body = [*ir.cloned(allocate.body, own := dict(values)), *inner.body]
    values = {var: ir.substituted(value, lambda each: own.get(each, each)) for var, value in values.items()}
    numbers = [var for var in ir.variables(part.results) if var not in found.outputs]
    given = {var: buffer for var, (buffer, _) in found.outputs.items()} | dict(zip(numbers, inner.results, strict=True))
    if not all(isinstance(each, Var) for each in given.values()):
        raise NotStatic("a result is a constant")
    results |= {var: ir.substituted(each, lambda x: values.get(x, x)) for var, each in given.items()}
    return ir.renamed(body, values)
