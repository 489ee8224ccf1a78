"""Restores SSA form, so that a pass may keep a running value in a mutable variable."""

from __future__ import annotations

from collections.abc import Collection

from pullback import ir
from pullback.ir import UNDEF, Atom, Role, Var
from pullback.ir.types import UNKNOWN


def to_ssa(function: ir.Function, mutable: Collection[Var]) -> ir.Function:
    """A `Copy` to one of `mutable`, anywhere, is an assignment. They become carries and the results of branches."""
    renamer = _Renamer(mutable)
    body = renamer.block(function.body)
    return ir.replaced(function, body=body, results=[ir.substituted(each, renamer.read) for each in function.results])


class _Renamer:
    def __init__(self, mutable: Collection[Var]) -> None:
        self.mutable = mutable
        self.values: dict[Var, Atom] = {}
        # The temporaries that have not yet been assigned to a variable.
        self.anonymous: set[Var] = set()

    def read(self, var: Var) -> Atom:
        return self.values.get(var, var)

    def block(self, block: ir.Block) -> ir.Block:
        made: ir.Block = []
        for op in block:
            if isinstance(op, ir.Copy) and op.result in self.mutable:
                self.assign(op.result, op.source)
            elif isinstance(op, ir.If):
                made.append(self.branch(op))
            elif isinstance(op, ir.Loop):
                made.append(self.loop(op))
            else:
                is_affected = any(var in self.values for var in ir.variables(op.operands()))
                made.append(ir.rewritten(op, self.read) if is_affected else op)
                self.anonymous.update(var for var in op.defined() if not var.named and var.role is Role.VALUE)
        return made

    def assign(self, variable: Var, source: Atom) -> None:
        value = self.values[variable] = self.atom(source)
        if isinstance(value, Var) and value in self.anonymous and (variable.named or variable.role is not Role.VALUE):
            self.anonymous.remove(value)
            value.name_after(variable).type = variable.type if value.type == UNKNOWN else value.type
        elif isinstance(value, Var) and value.role is variable.role is Role.COTANGENT and variable.named > value.named:
            # It stays a temporary, but is called after the user's variable.
            value.subject = value.subject if value.subject.named else variable.subject

    def atom(self, atom: Atom) -> Atom:
        return self.read(atom) if isinstance(atom, Var) else atom

    def branch(self, op: ir.If) -> ir.If:
        test, before = self.read(op.test), self.values
        arms, ends = [], []
        for block in op.blocks():
            self.values = dict(before)
            arms.append(self.block(block))
            ends.append(self.values)
        live = [(arm, end) for arm, end in zip(arms, ends, strict=True) if not ir.diverges(arm)]
        self.values = before
        for variable in dict.fromkeys(var for _, end in live for var in end if end[var] is not before.get(var)):
            merged = before[variable] = variable.fresh()
            for arm, end in live:
                arm.append(ir.Copy(op.line, merged, end.get(variable, UNDEF)))
        return ir.replaced(op, test=test, then=arms[0], orelse=arms[1])

    def loop(self, op: ir.Loop) -> ir.Loop:
        """A variable that has no value before a loop has none after it."""
        assigned = (each.result for each in ir.walk(op.body) if isinstance(each, ir.Copy))
        added = {
            var: ir.Carry(var.fresh(), self.values[var], UNDEF, var.fresh())
            for var in dict.fromkeys(assigned)
            if var in self.values
        }
        bounds, before = tuple(map(self.atom, op.bounds)), self.values
        carried = [ir.replaced(carry, initial=self.atom(carry.initial)) for carry in op.carried]
        self.values = before | {var: carry.param for var, carry in added.items()}
        body = self.block(op.body)
        for carry in carried:
            carry.next = self.atom(carry.next)
        for var, carry in added.items():
            carry.next, before[var] = self.values[var], carry.result
        self.values = before
        return ir.replaced(op, bounds=bounds, carried=[*carried, *added.values()], body=body)


def without_trivial_phis(function: ir.Function) -> ir.Function:
    """A carry that no step changes is its initial value."""
    values: dict[Var, ir.Operand] = {}

    def read(var: Var) -> ir.Operand:
        found = values.get(var, var)
        return read(found) if isinstance(found, Var) and found is not var else found

    def expand(op: ir.Op) -> ir.Block:
        for carry in list(op.carried) if isinstance(op, ir.Loop) else ():
            following = read(carry.next) if isinstance(carry.next, Var) else None
            if isinstance(op, ir.Loop) and following is carry.param is not op.flag and isinstance(carry.initial, Var):
                values[carry.param] = values[carry.result] = carry.initial
                op.carried.remove(carry)
        return [op]

    body = [ir.rewritten(op, read) for op in ir.expanded(function.body, expand)]
    return ir.replaced(function, body=body, results=[ir.substituted(result, read) for result in function.results])
