"""Makes residuals explicit: what a step of the reverse pass reads of its primal step is pushed, or computed again."""

from __future__ import annotations

import operator
from typing import Protocol

from pullback import ir
from pullback.ad.residuals import Residuals
from pullback.ir import UNDEF, Const, Role, Var
from pullback.ir.types import INT, Stack


class Tape(Protocol):
    """One stack for a whole function, with a choice of what goes on it."""

    stack: Var

    def plan(
        self, own: dict[Var, ir.Op | None], needed: set[Var], loop: ir.Loop | None, is_flat: bool
    ) -> tuple[list[Var], ir.Block]:
        """The variables of a block to push, and the operations that then give the rest of those `needed`.

        `own` has each with its definition. `loop` is the innermost around the block, and `is_flat` says that the block
        is its body, and that its reverse holds no loop or branch with residuals of its own.
        """


def save_residuals(
    function: ir.Function, back: ir.Function, residuals: Residuals, backs: dict[ir.Call, Var], tape: Tape | None
) -> ir.Function:
    """The pullback. Without a tape, each loop has a stack of its own, and `back` captures the outermost values."""
    saver = _Saver(back, residuals, backs, tape)
    body = [*saver.extras(function.line, *function.params), *saver.block(function.body, None)]
    if tape:
        saver.close(body, back.body, [], None, function.line)
    primal = ir.replaced(function, body=body, is_pullback=True)
    primal.back = ir.replaced(
        back,
        body=[ir.rewritten(op, saver.resolved) for op in back.body] if saver.renamed else back.body,
        results=[ir.substituted(result, saver.resolved) for result in back.results],
    )
    return primal


def _own_variables(block: ir.Block) -> dict[Var, ir.Op | None]:
    """The variables that belong to a block itself, each with the operation that can make it again."""
    found: dict[Var, ir.Op | None] = {}
    for op in block:
        if isinstance(op, ir.If):
            found |= dict.fromkeys(op.merged())
        elif isinstance(op, ir.Loop):
            found |= dict.fromkeys(carry.result for carry in op.carried)
        elif not isinstance(op, ir.Copy):
            found |= dict.fromkeys(op.defined(), op)
    return found


def _residual(var: Var) -> Var:
    return Var(var.type, role=Role.RESIDUAL, subject=var.subject if var.role is Role.RESIDUAL else var)


class _Saver:
    def __init__(self, back: ir.Function, residuals: Residuals, backs: dict[ir.Call, Var], tape: Tape | None) -> None:
        self.residuals, self.backs, self.tape, self.back = residuals, backs, tape, back
        self.reverses = {op.origin: op for op in ir.walk(back.body) if isinstance(op, ir.If | ir.Loop)}
        # What the reverse pass reads in place of a primal variable.
        self.renamed: dict[Var, Var] = {}

    def resolved(self, var: Var) -> Var:
        while var in self.renamed:
            var = self.renamed[var]
        return var

    def needed_by(self, reverse: ir.Block) -> set[Var]:
        results = self.back.results if reverse is self.back.body else []
        return set(map(self.resolved, ir.free_variables(reverse, results)))

    def extras(self, line: ir.Line, *places: Var | ir.Op) -> ir.Block:
        found = (op for place in places for op in self.residuals.extras.get(place, ()))
        return [ir.replaced(op, line=line) for op in found]

    def block(self, block: ir.Block, loop: ir.Loop | None) -> ir.Block:
        made: ir.Block = []
        for op in block:
            if isinstance(op, ir.If):
                branch = self.branch(op, loop)
                made += [branch, *self.extras(op.line, *branch.merged())]
            elif isinstance(op, ir.Loop):
                made += [*self.loop(op), *self.extras(op.line, *(carry.result for carry in op.carried))]
            elif isinstance(op, ir.Store):
                made += [*self.extras(op.line, op), op]
            elif isinstance(op, ir.Copy):
                made.append(op)
            else:
                made += [self.primal(op), *self.extras(op.line, *op.defined(), op)]
        return made

    def primal(self, op: ir.Op) -> ir.Op:
        if isinstance(op, ir.CustomVJP):
            return ir.CustomVJP(op.line, op.results, op.values, op.is_copy)
        return ir.replaced(op, back=self.backs.get(op)) if isinstance(op, ir.Call) else op

    def branch(self, op: ir.If, loop: ir.Loop | None) -> ir.If:
        made = ir.If(op.line, op.test, self.block(op.then, loop), self.block(op.orelse, loop))
        reverse = self.reverses.get(op)
        for at, reverse_arm in enumerate(reverse.blocks() if reverse else ()):
            arm, other = made.blocks()[at], made.blocks()[1 - at]
            if self.tape:
                self.close(arm, reverse_arm, [], loop, op.line)
                continue
            needed = self.needed_by(reverse_arm)
            for var in [var for var in _own_variables(arm) if var in needed]:
                self.renamed[var] = merged = _residual(var)
                arm.append(ir.Copy(op.line, merged, var))
                other.append(ir.Copy(op.line, merged, UNDEF))
        return made

    def loop(self, op: ir.Loop) -> ir.Block:
        given = [*ir.variables([op.index]), *(carry.param for carry in op.carried)]
        body = [*self.extras(op.line, *given), *self.block(op.body, op)]
        made, reverse = (
            ir.replaced(op, body=body, carried=list(map(ir.replaced, op.carried)), origin=op),
            self.reverses.get(op),
        )
        if not isinstance(reverse, ir.Loop):
            return [made]
        # The values that one step of the reverse hands to the next may be primal ones.
        needed = self.needed_by([reverse])
        if op.index and op.is_counted and (self.tape or needed.isdisjoint([*given[1:], *_own_variables(body)])):
            reverse.index = self.renamed[op.index] = _residual(op.index)
            reverse.bounds, reverse.is_reversed, given = op.bounds, True, given[1:]
        elif self.tape:
            reverse.bounds = (self.counted(made),)
        else:
            reverse.drains = stack = Var(Stack(), "steps")
            saved = [var for var in (*given, *_own_variables(body)) if var in needed]
            self.push(body, reverse.body, stack, saved, op.line)
            return [ir.Apply(op.line, [stack], list, (), safe=True), made]
        if self.tape:
            self.close(body, reverse.body, given, op, op.line, needed)
        return [made]

    def counted(self, loop: ir.Loop) -> Var:
        """How many steps a loop has taken."""
        carry = ir.Carry(Var(INT, "count"), Const(0), following := Var(INT, "count"), Var(INT, "count"))
        loop.body.append(
            ir.Apply(
                loop.line, [following], operator.add, (carry.param, Const(1)), safe=True, rounding=ir.Rounding.FREE
            )
        )
        loop.carried.append(carry)
        return carry.result

    def push(self, block: ir.Block, reverse: ir.Block, stack: Var, saved: list[Var], line: ir.Line) -> None:
        self.renamed |= {var: _residual(var) for var in saved}
        block.append(ir.Push(line, stack, list(saved)))
        reverse.insert(0, ir.Pop(line, [self.renamed[var] for var in saved], stack))

    def close(
        self,
        block: ir.Block,
        reverse: ir.Block,
        given: list[Var],
        loop: ir.Loop | None,
        line: ir.Line,
        needed: set[Var] | None = None,
    ) -> None:
        """`needed` is given for the body of a loop."""
        assert self.tape is not None
        is_flat = needed is not None and not any(isinstance(op, ir.Loop | ir.Pop) for op in ir.walk(reverse))
        own = dict.fromkeys(given) | _own_variables(block)
        saved, again = self.tape.plan(own, self.needed_by(reverse) if needed is None else needed, loop, is_flat)
        self.renamed |= {var: _residual(var) for op in again for var in op.defined()}
        reverse[:0] = again
        if saved:
            self.push(block, reverse, self.tape.stack, saved, line)
