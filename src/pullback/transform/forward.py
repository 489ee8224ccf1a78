"""The forward pass: the operations themselves, and the saving of what the reverse pass reads."""

from __future__ import annotations

from dataclasses import field

import gast

from pullback.ir import nodes as ir
from pullback.ir.nodes import Const, Var, unique
from pullback.structs import struct
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.transform.residuals import Residuals


@struct
class Links:
    """What ties the reverse pass to the forward pass: the reverse of each loop and branch, and each `back`."""

    loops: dict[ir.Loop, Node] = field(default_factory=dict)
    branches: dict[ir.If, Node] = field(default_factory=dict)
    backs: dict[ir.Call, str] = field(default_factory=dict)


def assigned_names(statements: list[Node], stop: tuple[type, ...] = ()) -> list[str]:
    nodes = build.walk(statements, stop)
    return list(dict.fromkeys(n.id for n in nodes if isinstance(n, gast.Name) and isinstance(n.ctx, gast.Store)))


def read_names(statements: Node) -> set[str]:
    return {n.id for n in build.walk(statements) if isinstance(n, gast.Name) and isinstance(n.ctx, gast.Load)}


class ForwardWriter:
    """Writes Python. A loop appends a tuple to a list at the end of each step, and its reverse unpacks them."""

    def __init__(self, residuals: Residuals, links: Links, back: list[Node], names: dict[ir.Function, str]) -> None:
        self.residuals, self.speller, self.links, self.function_names = (
            residuals,
            residuals.speller,
            links,
            names,
        )
        self.back = back
        self.wanted = read_names(back)
        self.live_loops = {node for node in build.walk(back) if isinstance(node, gast.For)}
        # The names that belong to one step of the loop being written, and those of them that a step may not set.
        self.step_names: list[str] = []
        self.unset: list[str] = []
        self.in_branch = False

    def defined(self, *places: Var | ir.Op) -> list[Node]:
        """The extra statements that follow these definitions or operations."""
        extras = [pair for place in places for pair in self.residuals.following.get(place, {}).items()]
        extras = [(name, value) for name, value in extras if name in self.wanted]
        self.note(*(place.name for place in places if isinstance(place, Var)), *(name for name, _ in extras))
        return [build.assign(name, value) for name, value in extras]

    def note(self, *names: str) -> None:
        self.step_names += names
        self.unset += names if self.in_branch else ()

    def block(self, block: ir.Block) -> list[Node]:
        written: list[Node] = []
        for op in block:
            method = getattr(self, f"write_{type(op).__name__.lower()}")
            if isinstance(op, ir.Store):
                made = self.defined(op) + method(op)
            else:
                made = method(op) + ([] if isinstance(op, ir.Loop | ir.Copy) else self.defined(*op.defined(), op))
            written += self.speller.at(op.line, made)
        return written

    def write_apply(self, op: ir.Apply) -> list[Node]:
        value, names = self.speller.application(op), [build.name(var.name) for var in op.results]
        if not names:
            return [gast.Expr(value)]
        return [build.assign(build.tuple_of(names) if op.unpacks else names[0], value)]

    def item(self, base: Var, index: ir.Operand | None) -> Node:
        if index is None:
            return build.attribute(build.name(base.name), "T")
        return build.subscript(build.name(base.name), self.speller.operand(index, as_index=True))

    def write_load(self, op: ir.Load) -> list[Node]:
        return [build.assign(op.result.name, self.item(op.base, op.index))]

    def write_store(self, op: ir.Store) -> list[Node]:
        whole = op.sign and isinstance(op.index, Const) and op.index.value is ...
        place = build.name(op.base.name) if whole else self.item(op.base, op.index)
        symbol = {0: "=", 1: "+=", -1: "-="}[op.sign]
        return build.statements(f"place {symbol} value", place=place, value=self.speller.operand(op.value))

    def write_append(self, op: ir.Append) -> list[Node]:
        return build.statements("items.append(x)", items=build.name(op.base.name), x=self.speller.operand(op.value))

    def write_override(self, op: ir.Override) -> list[Node]:
        def copied(var: Var) -> Node:
            template = "x" if not op.is_copy else 'x.copy("K")' if ir.number_of(var).is_array else "x * 1.0"
            return build.expression(template, x=build.name(var.name))

        return [build.assign(result.name, copied(value)) for result, value in zip(op.results, op.values, strict=True)]

    def write_discard(self, op: ir.Discard) -> list[Node]:
        return []

    def write_copy(self, op: ir.Copy) -> list[Node]:
        return self.copies([(op.result, op.source)])

    def copies(self, pairs: list[tuple[Var, ir.Atom]]) -> list[Node]:
        moves = [(build.name(var.name), self.speller.operand(source)) for var, source in pairs if var is not source]
        return self.all_at_once(moves)

    def all_at_once(self, moves: list[tuple[Node, Node]]) -> list[Node]:
        assigned: set[str] = set()
        for target, source in moves:
            if not assigned.isdisjoint(build.names_in(source)):
                return [build.assign(*map(build.tuple_of, zip(*moves, strict=True)))]
            assigned.add(target.id)
        return [build.assign(target, source) for target, source in moves]

    def write_raise(self, op: ir.Raise) -> list[Node]:
        return [gast.Raise(self.speller.call(op.exception, *map(self.speller.operand, op.args)), None)]

    def write_if(self, op: ir.If) -> list[Node]:
        outer, self.in_branch = self.in_branch, True
        choice = gast.If(build.name(op.test.name), self.block(op.then), self.block(op.orelse))
        self.in_branch = outer
        merged = dict.fromkeys(each.result for block in op.blocks() for each in block if isinstance(each, ir.Copy))
        return [choice, *self.defined(*merged)]

    def write_call(self, op: ir.Call) -> list[Node]:
        back = self.links.backs.get(op, "_")
        self.note(back)
        call = build.call(build.name(self.function_names[op.function]), *map(self.speller.operand, op.args))
        results = build.one_or_tuple([build.name(var.name) for var in op.results]) if op.results else build.name("_")
        return [build.assign(build.tuple_of([results, build.name(back)]), call)]

    def write_loop(self, op: ir.Loop) -> list[Node]:
        start = self.copies([(carry.inside, carry.initial) for carry in op.carried])
        outer = self.step_names, self.unset, self.in_branch
        self.step_names, self.unset, self.in_branch = [], [], False
        body = self.defined(*filter(None, [op.index]), *(carry.inside for carry in op.carried)) + self.block(op.body)
        reverse = self.links.loops.get(op)
        own, unset = self.step_names, set(self.unset)
        self.step_names, self.unset, self.in_branch = outer
        if reverse is not None and reverse in self.live_loops:
            wanted = read_names(reverse.body)
            saved = [name for name in own if name in wanted]
            before, after_step = self.link(op, reverse, saved)
            start += self.initialise([name for name in saved if name in unset]) + before
            body += after_step
        body += self.copies([(carry.inside, carry.following) for carry in op.carried])
        if op.index is None:
            loop = gast.While(self.speller.operand(op.flag), body, [])  # type: ignore[arg-type]
        else:
            body += build.statements("if flag: break", flag=build.name(op.flag.name)) if op.flag else []
            steps = self.speller.call(range, *map(self.speller.operand, op.bounds))
            loop = gast.For(build.target(op.index.name), steps, body, [], None)
        finish = self.copies([(carry.after, carry.inside) for carry in op.carried])
        return [*start, loop, *finish, *self.defined(*(carry.after for carry in op.carried))]

    def initialise(self, names: list[str]) -> list[Node]:
        """A step that skips a branch saves that branch's variables all the same; the reverse skips them too."""
        return [gast.Assign([build.target(name) for name in names], build.constant(None), None)] if names else []

    def count_backwards(self, op: ir.Loop, reverse: Node) -> bool:
        """Make `reverse` count the loop's own range backwards, if the loop always runs to its end."""
        if op.index is None or op.flag is not None:
            return False
        steps = self.speller.call(range, *map(self.speller.operand, op.bounds))
        reverse.target, reverse.iter = build.target(op.index.name), self.speller.call(reversed, steps)
        return True

    def link(self, op: ir.Loop, reverse: Node, saved: list[str]) -> tuple[list[Node], list[Node]]:
        """Finish the header of `reverse`. Gives the statements for before the loop, and for the end of each step."""
        if set(saved) <= {getattr(op.index, "name", None)} and self.count_backwards(op, reverse):
            return [], []
        steps = build.name(unique("steps"))
        self.note(steps.id)
        record = build.one_or_tuple([build.name(name) for name in saved])
        reverse.target = build.as_target(record) if saved else build.target("_")
        reverse.iter = self.speller.call(reversed, steps)
        return build.statements("steps = []", steps=steps), build.statements("steps.append(x)", steps=steps, x=record)
