"""Chooses what a reverse kernel computes again, which is whatever is cheap, and what it takes from the tape."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from pullback import ir
from pullback.ir import Var, number_of
from pullback.ir.types import INT, Stack
from pullback.loops import cost, intrinsics
from pullback.loops.dependence import is_allocation


class Rematerialiser:
    """`is_stable` says whether an element can be read again in the reverse pass.

    On large arrays memory is the limit, so loops over elements then compute again all that they can.
    """

    def __init__(self, is_stable: Callable[[ir.Load], bool], small: set[Var], is_large: bool) -> None:
        self.stack, self.is_stable, self.small, self.is_large = Var(Stack()), is_stable, small, is_large
        self.addresses: dict[Var, Var] = {}

    def with_addresses(self, function: ir.Function) -> ir.Function:
        """An array goes on the tape as its address."""

        def expand(op: ir.Op) -> ir.Block:
            code = ir.Builder(op.line)
            for var in op.defined() if is_allocation(op) else ():
                self.addresses[var] = code.apply(intrinsics.address_of, INT, var)
            return [op, *code.block]

        return ir.replaced(function, body=ir.expanded(function.body, expand))

    def plan(
        self, own: dict[Var, ir.Op | None], needed: set[Var], loop: ir.Loop | None, is_flat: bool
    ) -> tuple[list[Var], ir.Block]:
        again = {var: self._again(op) for var, op in own.items()}
        is_map, needed = bool(loop and loop.is_map), set(needed)
        for var in needed & own.keys() & self.addresses.keys():
            needed.update(ir.variables(again[var].operands()))  # type: ignore[union-attr]
        saved = self._worth_saving(again, needed, is_map, is_frugal=False)
        # Writing and reading one value is quicker than an exponential, and two are not.
        if self.is_large and not (len(saved) == 1 and is_map and is_flat):
            saved = self._worth_saving(again, needed, is_map, is_frugal=True)
        repeated: ir.Block = []
        for var, op in reversed(again.items()):
            if var in needed and var not in saved and op is not None:
                needed.update(ir.variables(op.operands()))
                repeated.append(op)
        return [var for var in again if var in saved or (var in needed and again[var] is None)], repeated[::-1]

    def _again(self, op: ir.Op | None) -> ir.Op | None:
        """The operation that gives the same value in the reverse pass, if any does."""
        if isinstance(op, ir.Load):
            return op if self.is_stable(op) else None
        if op is None or len(op.defined()) > 1:
            return None
        if isinstance(op, ir.CustomVJP):
            return ir.Apply(op.line, op.results, operator.pos, (op.values[0],), safe=True)
        assert isinstance(op, ir.Apply)
        if is_allocation(op):
            return ir.replaced(op, function=intrinsics.array_at, args=(self.addresses[op.results[0]], *op.args))
        return None if any(number_of(arg).may_be_array for arg in op.args) else ir.replaced(op, safe=True)

    def _worth_saving(
        self, again: dict[Var, ir.Op | None], needed: set[Var], is_map: bool, is_frugal: bool
    ) -> set[Var]:
        costs: dict[Var, float] = {}
        saved = set()
        for var, op in again.items():
            costs[var] = 0 if var in self.addresses else self._cost(op, costs, is_map, is_frugal)
            if var in needed:
                saved.update([] if costs[var] < math.inf and (is_map or costs[var] <= cost.SAVING) else [var])
                costs[var] = 0
        return saved

    def _cost(self, op: ir.Op | None, costs: dict[Var, float], is_map: bool, is_frugal: bool) -> float:
        if op is None:
            return math.inf
        function = op.function if isinstance(op, ir.Apply) else None
        is_repeated = is_map and (is_frugal or function is operator.truediv)
        if cost.in_kernel(op) > (cost.FORMULA if is_repeated else 1):
            return math.inf
        is_free = function is operator.pos or op.defined()[0] in self.small
        return (not is_free) + sum(costs.get(var, 0) for var in set(ir.variables(op.operands())))
