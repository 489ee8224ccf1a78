"""Finds the parts of a dynamic function that are worth trying as static code."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable

import gast

from pullback.syntax import build, scopes
from pullback.syntax.build import Node
from pullback.syntax.exits import RETURNED, escapes
from pullback.syntax.source import Definition
from pullback.util.structs import struct

_NEVER_STATIC = (
    *(gast.TryStar, gast.ClassDef, gast.AsyncFunctionDef, gast.Global, gast.Nonlocal),
    *(gast.Yield, gast.YieldFrom, gast.Await),
)
_SIMPLE = (gast.Assign, gast.AugAssign, gast.AnnAssign, gast.Return, gast.If)
_OPERATIONS = (gast.BinOp, gast.AugAssign, gast.Call, gast.Subscript)
_FEWEST_OPERATIONS = 3


@struct
class Region:
    """Consecutive statements of a function."""

    definition: Definition
    statements: list[Node]
    # The function's own variables, and those of them that a nested function may read at any time.
    local_names: frozenset[str]
    captured: frozenset[str]
    free_names: frozenset[str]
    # The variables that it assigns and later code may read; last, RETURNED if it may return.
    outputs: tuple[str, ...]
    # It has a loop, and so may repay transforming at once.
    urgent: bool


class RegionFinder:
    def __init__(self, definition: Definition, free_names: Iterable[str]) -> None:
        self.definition = definition
        self.free_names = frozenset(free_names)
        body = definition.node.body
        self.foreign = scopes.declared_names(body, (gast.Global, gast.Nonlocal))
        parameters = build.names_in(definition.node.args)
        self.local_names = frozenset(scopes.bound_names(body).union(parameters) - self.foreign)
        deferred = (*scopes.DEFINITIONS, gast.GeneratorExp)
        closures = [node for node in build.walk(body, stop=deferred) if isinstance(node, deferred)]
        self.captured = frozenset(scopes.read_names(closures))
        self.inspects_frame = not {"locals", "vars", "eval", "exec"}.isdisjoint(build.names_in(body))
        self.reads: dict[str, list[int]] = defaultdict(list)
        self.spans: dict[Node, tuple[int, int, int]] = {}
        self._number(body, 0, None)

    def _number(self, statements: list[Node], at: int, loop_start: int | None) -> int:
        """Record, in source order, each statement's span, the start of its outermost loop, and the reads."""
        for statement in statements:
            start, at = at, at + 1
            blocks = [getattr(statement, field, []) for field in ("body", "orelse", "finalbody")]
            parts = [*getattr(statement, "handlers", []), *getattr(statement, "cases", [])]
            blocks[1:1] = [part.body for part in parts]
            if isinstance(statement, scopes.DEFINITIONS):
                blocks = []
            for name in scopes.read_names(_outside_blocks(statement, blocks)):
                self.reads[name].append(at if not parts else 1 << 60)
            is_loop = isinstance(statement, gast.For | gast.While)
            for block in blocks:
                at = self._number(block, at, start if is_loop and loop_start is None else loop_start)
            self.spans[statement] = (start, at, at if loop_start is None else loop_start)
        return at

    def whole(self) -> Region | None:
        body = self.definition.node.body
        if not self._may_be_static(body):
            return None
        return Region(
            self.definition, body, self.local_names, frozenset(), self.free_names, (RETURNED,), _has_loop(body)
        )

    def split(self, statements: list[Node]) -> list[tuple[Region | None, list[Node]]]:
        """A block in groups, each with its region if it has one."""
        groups: list[tuple[Region | None, list[Node]]] = []
        for simple, members in itertools.groupby(statements, self._is_simple):
            run = list(members)
            if simple:
                operations = sum(isinstance(node, _OPERATIONS) for node in build.walk(run))
                worthwhile = operations >= _FEWEST_OPERATIONS and len(run) < len(self.definition.node.body) + (
                    statements is not self.definition.node.body
                )
                groups.append((self._region(run, _has_loop(run)) if worthwhile else None, run))
                continue
            for statement in run:
                is_loop = isinstance(statement, gast.For | gast.While) and self._may_be_static([statement])
                groups.append((self._region([statement], urgent=True) if is_loop else None, [statement]))
        return groups

    def _may_be_static(self, statements: list[Node]) -> bool:
        if any(isinstance(node, _NEVER_STATIC) for node in build.walk(statements, stop=scopes.FUNCTIONS)):
            return False
        leaves_loop = escapes(statements) & {gast.Break, gast.Continue}
        return not leaves_loop and self.foreign.isdisjoint(scopes.bound_names(statements))

    def _is_simple(self, statement: Node) -> bool:
        if not isinstance(statement, _SIMPLE) or not self._may_be_static([statement]):
            return False
        return not any(isinstance(node, gast.For | gast.While) for node in build.walk(statement))

    def _region(self, statements: list[Node], urgent: bool) -> Region | None:
        if any(isinstance(node, gast.Delete) for node in build.walk(statements)):
            return None
        start = self.spans[statements[0]][0]
        _, end, resumes = self.spans[statements[-1]]
        outputs = [
            name
            for name in sorted(scopes.bound_names(statements))
            if self._is_read(name, start, end, resumes, statements)
        ]
        if gast.Return in escapes(statements):
            outputs.append(RETURNED)
        return Region(
            self.definition,
            statements,
            self.local_names,
            self.captured,
            self.free_names,
            tuple(outputs),
            urgent,
        )

    def _is_read(self, name: str, start: int, end: int, resumes: int, statements: list[Node]) -> bool:
        """Whether code that can run after the statements numbered from `start` to `end` may read `name`."""
        if name in self.captured or self.inspects_frame:
            return True
        reads = sorted(self.reads[name])
        if reads and reads[-1] > end:
            return True
        if resumes >= end:
            return False
        earlier = bisect.bisect_right(reads, start) > bisect.bisect_right(reads, resumes)
        return earlier or _may_read_before_binding(name, statements)


def _has_loop(statements: list[Node]) -> bool:
    return any(isinstance(node, gast.For | gast.While | gast.comprehension) for node in build.walk(statements))


def _may_read_before_binding(name: str, statements: list[Node]) -> bool:
    for statement in statements:
        if isinstance(statement, gast.For) and name not in scopes.read_names([statement.iter, *statement.orelse]):
            if name not in scopes.bound_names(statement.target) and _may_read_before_binding(name, statement.body):
                return True
        elif name in scopes.read_names(statement):
            return True
        elif isinstance(statement, gast.Assign) and name in scopes.bound_names(statement.targets):
            return False
    return False


def _outside_blocks(statement: Node, blocks: list[list[Node]]) -> Node:
    """The parts of a statement that are not in its blocks."""
    inner = {id(each) for block in blocks for each in block}
    return build.rewrite(statement, lambda node: gast.Pass() if id(node) in inner else None) if inner else statement
