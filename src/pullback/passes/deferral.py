"""Puts off what a function prints until it ends, so that a line of progress does not keep a loop out of a kernel."""

from __future__ import annotations

import operator

import numpy as np

from pullback import ir
from pullback.ir import Const, Var, number_of
from pullback.ir.types import INT, ListOf, Opaque, TypeUnion
from pullback.primitives.effects import Effect


def _has_effect(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.effect.lasts


def _makes_text(op: ir.Op) -> bool:
    return any(var.type == Opaque(str) for var in op.defined())


class _Deferral:
    """Each call notes which it is, and the numbers that it shows. A loop at the end makes the calls in that order."""

    def __init__(self, function: ir.Function) -> None:
        self.function, self.start, self.replay = function, ir.Builder(function.line), ir.Builder(function.line)
        self.texts = {var: op for op in ir.walk(function.body) if _makes_text(op) for var in op.defined()}
        self.calls, self.places = (self._new_list(INT) for _ in range(2))
        self.call, self.place, self.count = Var(INT), Var(INT), 0

    def _new_list(self, item: TypeUnion) -> Var:
        return self.start.apply(list, ListOf(item))

    def showing(self, op: ir.Op) -> ir.Block:
        """A call, after those that format its text."""
        makers = [self.texts[var] for var in ir.variables(op.operands()) if var in self.texts]
        return [*(each for maker in makers for each in self.showing(maker)), op]

    def noted(self, op: ir.Op) -> ir.Block:
        if not _has_effect(op):
            return [] if _makes_text(op) else [op]
        code, showing, self.count = ir.Builder(op.line), self.showing(op), self.count + 1
        kept = {var: self._new_list(var.type) for var in ir.free_variables(showing) if isinstance(var.type, TypeUnion)}
        code.emit(ir.Append(op.line, self.calls, Const(self.count)))
        code.emit(ir.Append(op.line, self.places, code.apply(len, INT, next(iter(kept.values()), self.places))))
        for var, items in kept.items():
            code.emit(ir.Append(op.line, items, code.apply(np.copy, var.type, var) if number_of(var).is_array else var))
        values: dict[Var, ir.Operand] = {var: var.fresh() for var in kept}
        loads = [
            ir.Load(op.line, x, kept[var], self.place, safe=True) for var in kept for x in ir.variables([values[var]])
        ]
        test = self.replay.test(operator.eq, self.call, self.count)
        self.replay.emit(ir.If(op.line, test, [*loads, *ir.cloned(showing, values)], []))
        return code.block

    def finished(self) -> ir.Function:
        body, at, end = ir.expanded(self.function.body, self.noted), Var(INT), ir.Builder(self.function.line)
        loads = [
            ir.Load(end.line, self.call, self.calls, at, safe=True),
            ir.Load(end.line, self.place, self.places, at, safe=True),
        ]
        end.emit(ir.Loop(end.line, at, (end.apply(len, INT, self.calls),), None, [], [*loads, *self.replay.block]))
        return ir.replaced(self.function, body=[*self.start.block, *body, *end.block])


def deferred_output(function: ir.Function) -> ir.Function | None:
    """None unless a loop prints, and printing or logging is all that the function can be seen to do."""
    ops, deferral = list(ir.walk(function.body)), _Deferral(function)
    shown = [op for op in ops if isinstance(op, ir.Apply) and _has_effect(op)]
    in_loops = any(_has_effect(each) for op in ops if isinstance(op, ir.Loop) for each in ir.walk(op.body))
    if not in_loops or len(shown) < sum(map(_has_effect, ir.all_ops(function))):
        return None
    if any(op.effect != Effect.OUTPUT or op.results for op in shown):
        return None
    others = [*(x for op in ops if not (_has_effect(op) or _makes_text(op)) for x in op.operands()), *function.results]
    if not deferral.texts.keys().isdisjoint(ir.variables(others)):
        return None
    for var in (var for op in shown for var in ir.free_variables(deferral.showing(op))):
        is_number = isinstance(var.type, TypeUnion) and (var.type.is_scalar or var.type.is_array)
        if not is_number and not (isinstance(var.type, Opaque) and var in function.params):
            return None
    return ir.verified(deferral.finished(), "deferring output")
