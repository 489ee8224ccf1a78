"""Appends operations to a block."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from pullback.ir import operations as ir
from pullback.ir.operands import Aggregate, Atom, Const, Operand, Var
from pullback.ir.types import BOOL, Type
from pullback.primitives.effects import Effect


def as_operand(value: object) -> Operand:
    return value if isinstance(value, Var | Const | Aggregate) else Const(value)


class Builder:
    """For operations that a pass adds. They have no rules, and are dropped if they are not needed."""

    def __init__(self, line: ir.Line) -> None:
        self.line = line
        self.block: ir.Block = []

    def emit(self, op: ir.Op) -> None:
        self.block.append(op)

    def apply(self, function: Callable[..., object], type: Type, *args: object, hint: str = "") -> Var:
        """Arguments that are not operands are constants."""
        result = Var(type, hint)
        self.emit(ir.Apply(self.line, [result], function, tuple(map(as_operand, args)), safe=True))
        return result

    def test(self, function: Callable[..., object], *args: object) -> Var:
        return self.apply(function, BOOL, *args)

    def mutate(self, function: Callable[..., object], *args: object, type: Type | None = None) -> Var:
        """A call that writes to an argument. It has a result only if it is given a type."""
        result = Var(type or BOOL)
        operands = tuple(map(as_operand, args))
        self.emit(ir.Apply(self.line, [result] if type else [], function, operands, effect=Effect.WRITE))
        return result

    def assign(self, variable: Var, value: Atom) -> None:
        """For a mutable variable, which `passes.ssa` then removes."""
        self.emit(ir.Copy(self.line, variable, value))

    def raise_if(self, test: Var, exception: type[BaseException]) -> None:
        self.emit(ir.If(self.line, test, [ir.Raise(self.line, exception)], []))

    @contextlib.contextmanager
    def nested(self, block: ir.Block | None = None) -> Iterator[ir.Block]:
        outer, line = self.block, self.line
        self.block = [] if block is None else block
        try:
            yield self.block
        finally:
            self.block, self.line = outer, line
