"""Dependence analysis: where the steps of a loop touch memory, and how far apart two that meet can be."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pullback import ir
from pullback.ir import Operand, Var, number_of
from pullback.loops import intrinsics
from pullback.loops.affine import Affine, Forms

ALLOCATORS = (np.empty, np.zeros, intrinsics.array_at)
# Threads keep apart by a halo of at most this many steps.
WIDEST_HALO = 16


@dataclass(frozen=True, slots=True)
class Access:
    op: ir.Op
    array: Var
    # Along the leading axes. All of the others may be touched.
    index: tuple[Operand, ...]
    writes: bool
    # It only adds to the elements, so it commutes with others that do.
    adds: bool = False


def accesses(block: Iterable[ir.Op]) -> Iterator[Access]:
    """Those of the tape are left out, since they never meet."""
    for op in ir.walk(list(block)):
        if isinstance(op, ir.Load | ir.Store) and not isinstance(op.base.type, intrinsics.Tape):
            is_store = isinstance(op, ir.Store)
            yield Access(op, op.base, ir.index_parts(op.index), is_store, isinstance(op, ir.Store) and bool(op.sign))
        elif isinstance(op, ir.Product):
            yield Access(op, op.result, op.places[0], True, ir.is_literal(op.adds, True))
            yield from (Access(op, *each, False) for each in zip((op.left, op.right), op.places[1:], strict=True))
        elif isinstance(op, ir.Apply) and op.function is not intrinsics.address_of:
            arrays = (var for var in op.args if isinstance(var, Var) and number_of(var).may_be_array)
            yield from (Access(op, var, (), bool(op.effect)) for var in arrays)


def by_array(found: Iterable[Access]) -> dict[Var, list[Access]]:
    arrays: dict[Var, list[Access]] = defaultdict(list)
    for access in found:
        arrays[access.array].append(access)
    return arrays


def is_allocation(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.function in ALLOCATORS


def may_bail_out(op: ir.Op) -> bool:
    """Whether it holds a check, on which what follows may rely."""
    ops = ir.walk([op])
    return any(isinstance(x, ir.Raise) or (isinstance(x, ir.Apply) and x.function is intrinsics.reserve) for x in ops)


def is_innermost(loop: ir.Loop) -> bool:
    return not any(isinstance(op, ir.Loop | ir.Product) for op in ir.walk(loop.body))


def is_plain(op: ir.Op) -> bool:
    """Whether it is a loop that counts up from zero, and takes every step."""
    return isinstance(op, ir.Loop) and op.is_counted and len(op.bounds) == 1 and not op.is_reversed and bool(op.index)


class Steps:
    """The steps of one loop."""

    def __init__(self, loop: ir.Loop, forms: Forms) -> None:
        self.loop, self.forms = loop, forms
        self.varying = {var for op in ir.walk([loop]) for var in op.defined()} - {loop.index}
        self.arrays = by_array(accesses(loop.body))

    def form(self, index: Operand) -> Affine | None:
        """In terms of the counter, and of variables that the loop leaves alone."""
        form = self.forms.of(index)
        return form if self.varying.isdisjoint(var for var, _ in form.terms) else None

    def shifts(self, indices: Iterable[Operand]) -> list[int] | None:
        """If the indices move with the counter and differ only by constants, those constants.

        Two of them then meet in steps whose counters differ by as much as their constants, the other way.
        """
        given = list(map(self.form, indices))
        forms = [form for form in given if form is not None]
        if len(forms) < len(given) or any(form.terms != forms[0].terms for form in forms):
            return None
        direction = forms[0].factor(self.loop.index)
        return [direction * form.constant for form in forms] if abs(direction) == 1 else None

    def offset(self, index: Operand) -> int | None:
        """By how much an index exceeds the counter, if that is a constant."""
        form = self.forms.of(index)
        return form.constant if form.terms == {(self.loop.index, 1)} else None

    def distance(self, array: Var) -> float:
        """How far apart two steps can be that touch one element, and of which one writes it."""
        found = self.arrays[array]
        if not any(access.writes for access in found):
            return 0
        axes = filter(None, map(self.shifts, zip(*(access.index for access in found), strict=False)))
        return min((max(shifts) - min(shifts) for shifts in axes), default=math.inf)

    def aligned_axes(self, array: Var) -> set[int]:
        """Those along which the index is always the counter."""
        axes = ({at for at, part in enumerate(each.index) if self.offset(part) == 0} for each in self.arrays[array])
        return set.intersection(*axes)

    def are_independent(self) -> bool:
        """Whether no two steps meet in any array."""
        return self.varying.isdisjoint(self.arrays) and not any(map(self.distance, self.arrays))


class Parallelism(NamedTuple):
    """What the threads of a loop need to keep apart."""

    # The arrays to whose elements steps far apart add. Each thread adds to its own.
    private: list[Var]
    # Steps that are at most this far apart may add to one element of another array, as in the reverse of a stencil.
    halo: int


def parallelism(steps: Steps) -> Parallelism | None:
    """Only a loop that is marked parallel is considered."""
    loop = steps.loop
    if not (loop.is_parallel and is_plain(loop) and all(carry.reduction for carry in loop.carried)):
        return None
    if any(is_allocation(op) or (isinstance(op, ir.Loop) and not op.is_counted) for op in ir.walk(loop.body)):
        return None
    distances = {array: steps.distance(array) for array in steps.arrays}
    if not all(access.adds for array, distance in distances.items() if distance for access in steps.arrays[array]):
        return None
    private = [array for array, distance in distances.items() if distance > WIDEST_HALO]
    return Parallelism(private, max((int(each) for each in distances.values() if each <= WIDEST_HALO), default=0))
