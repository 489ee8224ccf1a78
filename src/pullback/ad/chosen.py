"""The leaves of a program's arguments and result by their paths, and those that `only=` makes constants."""

from __future__ import annotations

from pullback import ir
from pullback.ir import Const, Operand
from pullback.ir.program import Program
from pullback.tree import Path


def parts_of(operand: Operand) -> dict[object, Operand] | None:
    """The children of a container that is written out as its caller sees it."""
    return operand.children() if isinstance(operand, ir.Tuple | ir.List | ir.Dict | ir.NamedTuple) else None


def with_chosen(program: Program, positions: tuple[int, ...], chosen: frozenset[Path] | None) -> Program:
    """Only these leaves have a gradient. A run-time list keeps all of its own if any of its items is among them."""
    if chosen is None or program.gradients is None:
        return program
    wanted = {path[: length + 1] for path in chosen for length in range(len(path))}

    def pruned(operand: Operand, path: Path) -> Operand:
        if path not in wanted:
            return Const(None)
        if isinstance(operand, ir.Aggregate) and (parts := parts_of(operand)):
            return operand.with_items(pruned(part, (*path, key)) for key, part in parts.items())
        return operand

    gradients = [pruned(gradient, (at,)) for at, gradient in zip(positions, program.gradients, strict=True)]
    return ir.replaced(program, gradients=gradients)
