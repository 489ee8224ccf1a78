"""Moves runs of operations into functions of their own."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping

from pullback import ir
from pullback.ir import Var

# Gives a block's operations in order, with those that are to be one function in a list.
Grouping = Callable[[ir.Block], Iterable[ir.Op | ir.Block]]


def outline(entry: ir.Function, grouping: Grouping, suffix: str) -> tuple[ir.Function, list[ir.Function]]:
    """A copy of `entry` and its callees in which each group is a call; and the functions that hold the groups.

    No view crosses such a call: each side makes its own from the root. So the parameters are distinct roots.
    """
    made: list[ir.Function] = []
    copies = {function: dataclasses.replace(function) for function in ir.functions_from(entry)}
    for function, copy in copies.items():
        copy.body = _Outliner(function, grouping, suffix, copies, made).block(function.body)
    return ir.verified(copies[entry], "outlining"), made


def views_for(views: Mapping[Var, ir.Load], wanted: Iterable[Var], allowed: Callable[[Var], bool]) -> ir.Block:
    """The operations that make these views from their roots."""
    found: dict[ir.Op, None] = {}

    def add(var: Var) -> None:
        if var in views and allowed(var) and views[var] not in found:
            for operand in ir.variables(views[var].operands()):
                add(operand)
            found[views[var]] = None

    for var in wanted:
        add(var)
    return list(found)


class _Outliner:
    def __init__(
        self,
        function: ir.Function,
        grouping: Grouping,
        suffix: str,
        copies: dict[ir.Function, ir.Function],
        made: list[ir.Function],
    ) -> None:
        self.function, self.grouping, self.suffix, self.copies, self.made = function, grouping, suffix, copies, made
        self.views = {op.result: op for op in ir.walk(function.body) if isinstance(op, ir.Load) and op.is_view}
        self.uses = ir.use_counts(function.body, function.results)

    def block(self, block: ir.Block) -> ir.Block:
        return [
            new
            for item in self.grouping(block)
            for new in (self.call(item) if isinstance(item, list) else [self.op(item)])
        ]

    def op(self, op: ir.Op) -> ir.Op:
        if isinstance(op, ir.Loop):
            return dataclasses.replace(op, body=self.block(op.body))
        if isinstance(op, ir.If):
            return dataclasses.replace(op, then=self.block(op.then), orelse=self.block(op.orelse))
        return dataclasses.replace(op, function=self.copies[op.function]) if isinstance(op, ir.Call) else op

    def relinked(self, op: ir.Op) -> ir.Op:
        """An operation of a group, calling the copies of its callees."""
        if not any(isinstance(each, ir.Call) for each in ir.walk([op])):
            return op
        return _Outliner(self.function, iter, "", self.copies, []).op(op)

    def call(self, group: ir.Block) -> ir.Block:
        inside = ir.use_counts(group)
        defined = dict.fromkeys(var for op in ir.walk(group) for var in op.defined())
        leaving = [var for var in defined if self.uses[var] > inside[var]]
        after = views_for(self.views, leaving, defined.__contains__)
        leaving += [var for var in ir.free_variables(after) if var in defined]
        results = [var for var in dict.fromkeys(leaving) if var not in self.views]
        body = [*views_for(self.views, ir.free_variables(group), lambda _: True), *map(self.relinked, group)]
        params = ir.free_variables(body)
        self.made.append(ir.Function(f"{self.function.name}_{self.suffix}", params, body, list(results), group[0].line))
        return [ir.Call(group[0].line, results, self.made[-1], list(params)), *after]
