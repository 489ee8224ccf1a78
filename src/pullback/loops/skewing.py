"""Time skewing: which loops over rows, in the body of a loop over time, can be queued and then run tile by tile."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pullback import ir
from pullback.ir import Var
from pullback.loops import dependence, intrinsics
from pullback.loops.affine import Forms
from pullback.loops.dependence import Steps


@dataclass
class Skew:
    loops: list[ir.Loop]
    # The arrays that those loops write, and all that they use.
    written: set[Var]
    used: set[Var]
    # Two of their steps meet in a written array only if their counters are at most this far apart.
    distance: int

    def must_wait(self, op: ir.Op) -> bool:
        """Whether an operation reads what the loops write, or writes what they use. A branch itself does neither."""
        if isinstance(op, ir.Apply) and op.function is intrinsics.array_at:
            return op.results[0] in self.written
        if isinstance(op, ir.Apply) and op.function is np.zeros:
            # It clears the memory that it had in the step before.
            return op.results[0] in self.used
        found = () if isinstance(op, ir.If) else dependence.accesses([op])
        return any(access.array in (self.used if access.writes else self.written) for access in found)


def skew_of(outer: ir.Loop, forms: Forms) -> Skew | None:
    candidates = [Steps(loop, forms) for loop in _loops_in(outer.body) if loop.is_parallel and not loop.carried]
    candidates = [steps for steps in candidates if _may_wait(steps)]
    written = _written(candidates)
    candidates = [steps for steps in candidates if all(None not in _rows(steps, array) for array in written)]
    written = _written(candidates)
    rows = ([row or 0 for steps in candidates for row in _rows(steps, array)] for array in written)
    distance = max((max(found) - min(found) for found in rows), default=0)
    used = {array for steps in candidates for array in steps.arrays}
    is_worthwhile = written and distance <= dependence.WIDEST_HALO
    return Skew([steps.loop for steps in candidates], written, used, distance) if is_worthwhile else None


def _may_wait(steps: Steps) -> bool:
    """What follows a check may rely on it, and a product may want all the cores for itself."""
    if dependence.may_bail_out(steps.loop) or any(isinstance(op, ir.Product) for op in ir.walk(steps.loop.body)):
        return False
    found = dependence.parallelism(steps)
    return found is not None and not found.private


def _loops_in(block: ir.Block) -> Iterator[ir.Loop]:
    for op in block:
        if isinstance(op, ir.If):
            yield from _loops_in([*op.then, *op.orelse])
        elif isinstance(op, ir.Loop):
            yield op


def _written(candidates: list[Steps]) -> set[Var]:
    return {
        access.array for steps in candidates for found in steps.arrays.values() for access in found if access.writes
    }


def _rows(steps: Steps, array: Var) -> list[int | None]:
    """For each access, by how much its first index exceeds the counter, or None if by no constant."""
    return [steps.offset(access.index[0]) if access.index else None for access in steps.arrays.get(array, ())]
