"""Leaves SSA form: variables that are never live together share a name, and the copies between them go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

import gast

from pullback.backend.python.scanning import (
    blocks,
    header,
    is_undefined,
    mentions,
    rename,
    simple_target,
    variable_of,
    variables_in,
)
from pullback.ir import Role, Var
from pullback.ir.types import TypeUnion
from pullback.syntax.build import Node


def coalesce(
    statements: list[Node],
    params: list[Var],
    outside: Collection[Var],
    may_share: Callable[[Var, Var], bool],
    carried: Collection[Var],
    reuses_names: bool = False,
) -> dict[Var, Var]:
    """So `total_2 = total + x; total = total_2` becomes one statement. Gives the leader of each merged variable."""
    pairs = [pair for block in blocks(statements) for statement in block for pair in _affinities(statement)]
    pairs += [pair for block in blocks(statements) if reuses_names for each in block for pair in _namesakes(each)]
    families: dict[Var, set[Var]] = {}
    for pair in pairs:
        small, large = sorted((families.setdefault(var, {var}) for var in pair), key=len)
        if small is not large:
            large |= small
            families.update(dict.fromkeys(small, large))
    interference = _Interference(families)
    interference.define(params, interference.run(statements, families.keys() & outside))
    leaders: dict[Var, Var] = {}

    def leader(var: Var) -> Var:
        while var in leaders:
            var = leaders[var]
        return var

    for pair in pairs:
        kept, dropped = sorted(
            map(leader, pair), key=lambda var: (var not in params, not var.named, var not in carried)
        )
        if kept is not dropped and may_share(kept, dropped) and kept not in map(leader, interference.pairs[dropped]):
            leaders[dropped] = kept
            interference.pairs[kept] |= interference.pairs[dropped]
    merged = {var: leader(var) for var in leaders}
    rename(statements, merged)
    copies = {
        x: (var, variable_of(x.value)) for block in blocks(statements) for x in block if (var := simple_target(x))
    }
    copied = {source for var, source in copies.values() if var is not source}
    # A variable needs no value on a path where it is undefined, unless a copy reads it.
    idle = {x for x, (var, source) in copies.items() if var is source or (is_undefined(x.value) and var not in copied)}
    for block in blocks(statements):
        block[:] = [each for each in block if each not in idle]
    return merged


def _affinities(statement: Node) -> Iterator[tuple[Var, Var]]:
    """A variable with the one that it copies, or with an earlier value of the same cotangent."""
    if target := simple_target(statement):
        if source := variable_of(statement.value):
            yield target, source
        elif target.role is Role.COTANGENT:
            earlier = (var for var in variables_in(statement.value) if var.role is Role.COTANGENT)
            yield from ((var, target) for var in earlier if var.subject is target.subject)


def _namesakes(statement: Node) -> Iterator[tuple[Var, Var]]:
    """A variable of the user's, with the earlier value of it that it is computed from."""
    if (target := simple_target(statement)) and target.named and isinstance(target.type, TypeUnion):
        earlier = (var for var in variables_in(statement.value) if var.named and isinstance(var.type, TypeUnion))
        yield from (
            (var, target) for var in earlier if var.subject.hint == target.subject.hint and var.role is target.role
        )


class _Interference:
    """Finds the pairs of variables, within each family, that are live at the same time."""

    def __init__(self, families: dict[Var, set[Var]]) -> None:
        self.families = families
        self.pairs: dict[Var, set[Var]] = defaultdict(set)
        self.exits: list[set[Var]] = []

    def define(self, defined: list[Var], live: set[Var], source: Var | None = None) -> None:
        for var in defined:
            for other in (self.families.get(var, set()) & live.union(defined)) - {var, source}:
                self.pairs[var].add(other)
                self.pairs[other].add(var)
        live.difference_update(defined)

    def run(self, block: list[Node], live: set[Var]) -> set[Var]:
        """From the variables that are live after a block, those live before it."""
        for statement in reversed(block):
            reads, writes = ([var for var in each if var in self.families] for each in mentions(header(statement)))
            if isinstance(statement, gast.If):
                live = self.run(statement.body, set(live)) | self.run(statement.orelse, live)
            elif isinstance(statement, gast.For | gast.While):
                # A variable that is live on entry to the body is so whatever follows the body.
                self.exits.append(set(live))
                live |= self.exposed(statement.body) - set(writes)
                live.update(reads if isinstance(statement, gast.While) else ())
                self.define(writes, self.run(statement.body, set(live)))
                self.exits.pop()
            elif isinstance(statement, gast.Break):
                live = set(self.exits[-1])
            else:
                self.define(writes, live, variable_of(statement.value) if simple_target(statement) else None)
            live.update(reads)
        return live

    def exposed(self, block: list[Node]) -> set[Var]:
        """The variables that a block may read before it assigns them."""
        found: set[Var] = set()

        def scan(block: list[Node], assigned: set[Var]) -> set[Var]:
            for statement in block:
                reads, writes = mentions(header(statement))
                found.update(var for var in reads if var not in assigned and var in self.families)
                if isinstance(statement, gast.If):
                    assigned = scan(statement.body, set(assigned)) & scan(statement.orelse, assigned)
                elif isinstance(statement, gast.For | gast.While):
                    scan(statement.body, assigned.union(writes))
                else:
                    assigned.update(var for var in writes if var in self.families)
            return assigned

        scan(block, set())
        return found
