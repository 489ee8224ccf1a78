"""Joins nests of loops along their outer axis, so that a row or a matrix is used again while it is in the cache.

An array that then lives for one step only is contracted: it is indexed by `own(i)`.
"""

from __future__ import annotations

from dataclasses import field

import numpy as np

from pullback import ir
from pullback.ir import Var
from pullback.ir.types import INT
from pullback.loops import cost, dependence, intrinsics
from pullback.loops.affine import Forms
from pullback.loops.dependence import Steps, is_plain
from pullback.util.structs import struct


@struct
class Footprint:
    """The variables and arrays that some operations use. Those that they only add to are in `adds` alone."""

    reads: set[Var] = field(default_factory=set)
    writes: set[Var] = field(default_factory=set)
    adds: set[Var] = field(default_factory=set)

    def include(self, other: Footprint) -> None:
        self.reads |= other.reads
        self.writes |= other.writes
        self.adds |= other.adds

    def conflicts(self, other: Footprint) -> set[Var]:
        """Those for which the order of the two matters."""
        found = self.writes & (other.reads | other.writes | other.adds)
        return found | other.writes & (self.reads | self.adds) | self.adds & other.reads | self.reads & other.adds


def _footprint(op: ir.Op) -> Footprint:
    arrays = dependence.by_array(dependence.accesses([op]))
    adds = {array for array, found in arrays.items() if all(access.adds for access in found)}
    writes = {array for array, found in arrays.items() if any(access.writes for access in found)}
    defined = op.merged() if isinstance(op, ir.If) else op.defined()
    return Footprint(set(ir.free_variables([op])) - adds, (writes - adds).union(defined), adds)


def _has_only_counted_loops(op: ir.Op) -> bool:
    return all(each.is_counted for each in ir.walk([op]) if isinstance(each, ir.Loop))


def _is_nest(op: ir.Op) -> bool:
    is_deep = isinstance(op, ir.Loop) and any(isinstance(each, ir.Loop | ir.Product) for each in op.body)
    return is_deep and is_plain(op) and _has_only_counted_loops(op)


def fused(function: ir.Function) -> ir.Function:
    body = ir.expanded(function.body, lambda op: [op])
    _fuse(body, Forms.of_block(body))
    uses = ir.use_counts(body, function.results)
    for block in ir.blocks(body):
        made = [op.results[0] for op in block if isinstance(op, ir.Apply) and op.function is np.empty]
        for loop in filter(_is_nest, block if made else ()):
            inside = ir.use_counts([loop])
            for array in made:
                if inside[array] == uses[array] > 0:
                    _contract(loop, array, 0)
    return ir.replaced(function, body=body)


def _fuse(block: ir.Block, forms: Forms) -> None:
    if sum(isinstance(op, ir.Loop) for op in block) > 1:
        known: dict[ir.Op, Footprint] = {}
        for loop in list(filter(_is_nest, block)):
            while isinstance(loop, ir.Loop) and loop in block and _absorb_next(block, loop, known, forms):
                del known[loop]
    for op in block:
        for inner in op.blocks():
            _fuse(inner, forms)


def _absorb_next(block: ir.Block, loop: ir.Loop, known: dict[ir.Op, Footprint], forms: Forms) -> bool:
    """What stands between the two loops goes before both if it can, and otherwise after both."""

    def footprint(op: ir.Op) -> Footprint:
        return known.get(op) or known.setdefault(op, _footprint(op))

    def is_alike(other: ir.Op) -> bool:
        if not (isinstance(other, ir.Loop) and is_plain(other) and other.is_parallel == loop.is_parallel):
            return False
        return forms.of(other.bounds[0]) == forms.of(loop.bounds[0]) and _has_only_counted_loops(other)

    start, own = block.index(loop), footprint(loop)
    alike = [at for at in range(start + 1, len(block)) if is_alike(block[at])]
    before, after, waiting = list[ir.Op](), list[ir.Op](), Footprint()
    for at in range(start + 1, max(alike, default=start) + 1):
        op, its = block[at], footprint(block[at])
        is_free = not waiting.conflicts(its)
        if is_free and at in alike and isinstance(op, ir.Loop) and _may_join(loop, op, own.conflicts(its), forms):
            assert op.index is not None and loop.index is not None
            (second,) = ir.renamed([op], {op.index: loop.index})
            assert isinstance(second, ir.Loop)
            loop.body, loop.carried = [*loop.body, *second.body], [*loop.carried, *second.carried]
            loop.is_map, loop.safe = loop.is_map and op.is_map, loop.safe and op.safe
            forms.scan(second.body)
            block[start : at + 1] = [*before, loop, *after]
            return True
        if not _has_only_counted_loops(op):
            break
        if is_free and not own.conflicts(its):
            before.append(op)
        elif dependence.may_bail_out(op):
            break
        else:
            after.append(op)
            waiting.include(its)
    return False


def _may_join(first: ir.Loop, second: ir.Loop, conflicts: set[Var], forms: Forms) -> bool:
    """Whether the two use an array by rows in common, and each step of the second needs only that step of the first."""
    # A flat loop with a costly step is better left apart, where it is vectorised.
    if not _is_nest(second) and any(cost.in_kernel(op) > cost.DIVISION for op in ir.walk(second.body)):
        return False
    a, b = Steps(first, forms), Steps(second, forms)
    aligned = {array for array in a.arrays if array in b.arrays and a.aligned_axes(array) & b.aligned_axes(array)}
    return bool(aligned) and conflicts <= aligned


def _contract(loop: ir.Op, array: Var, axis: int) -> None:
    assert isinstance(loop, ir.Loop) and loop.index is not None
    found = [access for access in dependence.accesses(loop.body) if access.array is array]
    is_aligned = all(access.index[axis : axis + 1] == (loop.index,) for access in found)
    if not is_aligned or len(found) != ir.use_counts(loop.body)[array]:
        return
    code = ir.Builder(loop.line)
    place = code.apply(intrinsics.own, INT, loop.index)

    def moved(index: tuple[ir.Operand, ...]) -> tuple[ir.Operand, ...]:
        return (*index[:axis], place, *index[axis + 1 :])

    changed: dict[ir.Op, ir.Op] = {}
    for op in (access.op for access in found):
        if isinstance(op, ir.Product):
            pairs = zip((op.result, op.left, op.right), op.places, strict=True)
            changed[op] = ir.replaced(op, places=tuple(moved(at) if var is array else at for var, at in pairs))
        elif isinstance(op, ir.Load | ir.Store):
            changed[op] = ir.replaced(op, index=ir.as_index(moved(ir.index_parts(op.index))))
    for block in ir.blocks(loop.body):
        block[:] = [changed.get(op, op) for op in block]
    loop.body[:0] = code.block
    inner, *others = [op for op in loop.body if ir.use_counts([op])[array]]
    if not others and _is_nest(inner):
        _contract(inner, array, axis + 1)
