"""What the reverse pass reads of the forward pass, and the extra forward statements that provide it."""

from __future__ import annotations

import operator
from collections import defaultdict

import numpy as np

from pullback.analysis.aliases import Hazards
from pullback.ir import nodes as ir
from pullback.ir.nodes import Const, Operand, Var, number_of, unique
from pullback.ir.types import INT, ListOf
from pullback.ops import keep
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.transform.spelling import Speller


class Residuals:
    """Every extra statement is pure, so those that the finished reverse pass does not read are dropped."""

    def __init__(
        self, function: ir.Function, speller: Speller, hazards: Hazards, lengths: dict[Var, tuple[ir.Atom, ...]] | None
    ) -> None:
        self.speller, self.hazards, self.lengths = speller, hazards, lengths or {}
        self._is_kernel = lengths is not None
        self.makers = {var: op for op in ir.walk(function.body) for var in op.defined()}
        self.own = {*self.makers, *function.params}
        # Statements by name, to follow a variable's definition or an operation.
        self.following: dict[Var | ir.Op, dict[str, Node]] = defaultdict(dict)
        self.shapes: dict[str, Var] = {}
        self._copies: dict[str, str] = {}
        self._names: dict[tuple[object, ...], str] = {}

    def promoted(self, value: Node, like: Operand, others: list[Var]) -> Node:
        """`value` in double precision, if `like` is shorter than the others. A kernel holds every float as a double."""
        if self._is_kernel or not ir.is_promoted(like, others):
            return value
        return build.expression("x * double(1.0)", x=value, double=self.speller.refer(np.float64))

    def extra(self, place: Var | ir.Op, key: object, hint: str, value: Node) -> Node:
        if (place, key) not in self._names:
            name = self._names[place, key] = hint if "#" in hint or "~" in hint else unique(hint)
            self.following[place][name] = value
        return build.name(self._names[place, key])

    def value(self, operand: Operand, op: ir.Op, as_index: bool = False) -> Node:
        """An operand as it was when `op` ran."""
        if isinstance(operand, ir.Pack) and operand.form == "shape":
            return self.shape(operand.items[0])
        return self.speller.operand(operand, lambda var: self._variable(var, op), as_index)

    def _variable(self, var: Var, op: ir.Op) -> Node:
        maker, name = self.makers.get(var), build.name(var.name)
        is_sum = isinstance(maker, ir.Apply) and maker.function in (operator.add, operator.sub) and var.type == INT
        if is_sum and sum(isinstance(arg, Const) for arg in maker.operands()) == 1 and not var.named:  # type: ignore[union-attr]
            # `i - 1` is cheaper to compute again than to save.
            return self.speller.application(maker)  # type: ignore[arg-type]
        if isinstance(var.type, ListOf):
            return self._copy(op, var, self.speller.call(keep, name))
        if number_of(var).may_be_array:
            if self.hazards.is_overwritten(var, op) or (self.hazards.is_visible(var) and self.hazards.is_written(var)):
                copy = (
                    build.expression("x.copy()", x=name) if number_of(var).is_array else self.speller.call(keep, name)
                )
                return self._copy(op, var, copy)
            if self.hazards.is_visible(var):
                return self._copy(var, var, self.speller.call(keep, name))
        return name

    def stands_for(self, name: str) -> str:
        """The name of the variable of which `name` is a kept copy, or `name` itself."""
        return self._copies.get(name, name)

    def _copy(self, place: Var | ir.Op, var: Var, value: Node) -> Node:
        name = self.extra(place, var, f"{var.hint or 'value'}_kept", value)
        self._copies[name.id] = var.name
        return name

    def shape(self, operand: Operand) -> Node:
        if not isinstance(operand, Var) or number_of(operand).ndim == 0:
            return self.speller.constant(np.shape(getattr(operand, "value", 0)))
        if operand in self.lengths:
            return build.tuple_of(map(self.speller.operand, self.lengths[operand]))
        var = operand.like if operand.like in self.own else operand
        name = build.name(var.name)
        value = build.attribute(name, "shape") if number_of(var).is_array else self.speller.call(np.shape, name)
        found = self.extra(var, "shape", f"shape:{var.name}", value)
        if number_of(var).is_array:
            self.shapes[found.id] = var
        return found
