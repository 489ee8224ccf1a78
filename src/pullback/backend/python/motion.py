"""Which statements of a `back` an expression may be moved past, though it reads arrays that are updated in place."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import gast

from pullback import ir
from pullback.backend.python.scanning import variables_in
from pullback.ir import Var, number_of
from pullback.syntax import build
from pullback.syntax.build import Node


class Motion:
    """`new` has the results that share memory with no operand, and `merged` the leader of each merged variable."""

    def __init__(
        self, ops: list[ir.Op], copies: Iterable[tuple[Var, Var]], merged: Mapping[Var, Var], new: Collection[Var]
    ) -> None:
        pairs, calls = [*copies, *merged.items()], [op for op in ops if isinstance(op, ir.Apply | ir.Load | ir.Invoke)]
        for op in calls:
            results = [var for var in op.defined() if var not in new]
            pairs += [(a, b) for a in results for b in (*results, *ir.variables(op.operands(), shapes=False))]
        self._edges = [*pairs, *((b, a) for a, b in pairs)]
        writing = [op for op in calls if isinstance(op, ir.Invoke) or getattr(op, "effect", False)]
        self._touched = {merged.get(var, var) for op in writing for var in ir.variables(op.operands())}
        self._effects = {merged.get(var, var) for op in writing for var in op.defined()}

    def may_pass(self, var: Var, value: Node, statement: Node) -> bool:
        """For the value of a variable."""
        written = [each for each in variables_in(statement) if each in self._touched]
        targets = [statement.target] if isinstance(statement, gast.AugAssign) else getattr(statement, "targets", [])
        for target in targets:
            is_stored = isinstance(statement, gast.AugAssign) or any(
                type(x) is gast.Subscript for x in build.walk(target)
            )
            written += [each for each in variables_in(target)[:1] if is_stored and not number_of(each).is_scalar]
        return var not in self._effects and ir.reachable(written, self._edges).isdisjoint(variables_in(value))
