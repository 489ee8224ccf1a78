"""Leaves that `only=` makes constants."""

from __future__ import annotations

from pullback import ir, tree
from pullback.ir import Const
from pullback.ir.program import Program


def with_chosen(program: Program, positions: tuple[int, ...], chosen: frozenset[tree.Path] | None) -> Program:
    """Only these leaves have a gradient. A run-time list keeps its own if any of its items is among them."""
    if chosen is None or program.gradients is None:
        return program
    wanted = chosen | {path[:-1] for path in chosen}
    pairs = zip(positions, program.gradients, strict=True)
    kept = {var for at, gradient in pairs for path, var in ir.leaves(gradient, (at,)) if path in wanted}
    gradients = [ir.substituted(each, lambda var: var if var in kept else Const(None)) for each in program.gradients]
    return ir.replaced(program, gradients=gradients)
