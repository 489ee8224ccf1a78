"""What the reverse pass reads of the primal one, and the operations that the primal pass gains to provide it."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from pullback import ir
from pullback.ad.hints import Hints
from pullback.ad.widening import is_promoted
from pullback.ir import Atom, Const, Operand, Role, Var, number_of
from pullback.ir.types import INT, UNKNOWN, Type
from pullback.passes.aliases import Hazards
from pullback.support import keep

Place = Var | ir.Op


class Residuals:
    """`code` is where the reverse pass is being written.

    `lengths` has those of the arrays that a kernel allocates. It is None outside a kernel.
    """

    def __init__(
        self, function: ir.Function, code: ir.Builder, hazards: Hazards, lengths: dict[Var, tuple[Atom, ...]] | None
    ) -> None:
        self.code, self.hazards, self.lengths = code, hazards, lengths or {}
        self.is_kernel = lengths is not None
        self.hints = Hints()
        self.makers: dict[Var, ir.Op] = {}
        # The blocks around each variable's definition.
        self.scopes: dict[Var, tuple[int, ...]] = dict.fromkeys(function.params, ())
        self._visit(function.body, ())
        # What the primal pass runs after a definition or an operation, if the reverse pass turns out to need it.
        self.extras: dict[Place, ir.Block] = defaultdict(list)
        # The array behind each saved shape, and behind each kept copy.
        self.shapes: dict[Var, Var] = {}
        self.originals: dict[Var, Var] = {}
        self._known: dict[tuple[Place, object], Var] = {}

    def _visit(self, block: ir.Block, scope: tuple[int, ...]) -> None:
        for op in block:
            for inner in op.blocks():
                self._visit(inner, (*scope, id(inner)))
            self.makers.update(dict.fromkeys(op.defined(), op))
            self.scopes.update(dict.fromkeys(op.merged() if isinstance(op, ir.If) else op.defined(), scope))
            if isinstance(op, ir.Loop):
                self.scopes.update(dict.fromkeys((carry.param for carry in op.carried), (*scope, id(op.body))))

    def promoted(self, value: Operand, like: Operand, others: list[Var]) -> Operand:
        """`value` in double precision, if `like` is shorter than the others. A kernel holds every float as a double."""
        if self.is_kernel or not is_promoted(like, others):
            return value
        return self.code.apply(operator.mul, UNKNOWN, value, np.float64(1))

    def extra(self, place: Place, key: object, make: Callable[[ir.Builder], Var]) -> Var:
        """What `make` computes at a place in the primal pass."""
        if (place, key) not in self._known:
            code = ir.Builder(self.code.line)
            with code.nested(self.extras[place]):
                self._known[place, key] = make(code)
        return self._known[place, key]

    def call(self, place: Place, hint: str, function: Callable[..., object], type: Type, operand: Operand) -> Var:
        return self.extra(place, (function, operand), lambda code: code.apply(function, type, operand, hint=hint))

    def value(self, operand: Operand, op: ir.Op) -> Operand:
        """An operand as it was when `op` ran."""
        if isinstance(operand, ir.ShapeOf):
            return self.shape(operand.items[0])
        if isinstance(operand, ir.Aggregate):
            return operand.with_items([self.value(item, op) for item in operand.items])
        return self.variable(operand, op) if isinstance(operand, Var) else operand

    def variable(self, var: Var, op: ir.Op) -> Var:
        maker = self.makers.get(var)
        if isinstance(maker, ir.Apply) and not self.is_kernel and not var.named and _is_shift(maker):
            return self.code.apply(maker.function, INT, *maker.args)
        if maker and var in self.hints.recomputed:
            return self._again(maker, var)
        if ir.is_list(var):
            return self._copy(op, var, keep)
        if number_of(var).may_be_array:
            if self.hazards.is_overwritten(var, op) or (self.hazards.is_visible(var) and self.hazards.is_written(var)):
                return self._copy(op, var, ir.method("copy") if number_of(var).is_array else keep)
            if self.hazards.is_visible(var):
                return self._copy(var, var, keep)
        return var

    def _again(self, maker: ir.Op, var: Var) -> Var:
        values = {each: self.variable(each, maker) for each in ir.variables(maker.operands())} | {var: var.fresh()}
        self.code.emit(ir.replaced(ir.rewritten(maker, values.__getitem__), line=ir.Line(*self.code.line), safe=True))
        self.originals[values[var]] = var
        return values[var]

    def _copy(self, place: Place, var: Var, function: Callable[..., object]) -> Var:
        made = self.call(place, f"{var.hint or 'value'}_kept", function, var.type, var)
        self.originals[made] = var
        return made

    def shape(self, operand: Operand) -> Operand:
        if not isinstance(operand, Var) or number_of(operand).ndim == 0:
            return Const(np.shape(operand.value) if isinstance(operand, Const) else ())
        if operand in self.lengths:
            return ir.Tuple(self.lengths[operand])
        var, scope = operand, self.scopes.get(operand.like)
        if scope is not None and scope == self.scopes[operand][: len(scope)]:
            var = operand.like

        def measure(code: ir.Builder) -> Var:
            if number_of(var).is_array:
                self.shapes[made := code.apply(getattr, UNKNOWN, var, "shape")] = var
            else:
                made = code.apply(np.shape, UNKNOWN, var)
            made.role, made.subject, made.named = Role.SHAPE, var, True
            return made

        return self.extra(var, Role.SHAPE, measure)


def _is_shift(op: ir.Apply) -> bool:
    """`i - 1` is cheaper to compute again than to save."""
    is_sum = op.function in (operator.add, operator.sub) and op.results[0].type == INT
    return is_sum and sum(isinstance(arg, Const) for arg in op.args) == 1
