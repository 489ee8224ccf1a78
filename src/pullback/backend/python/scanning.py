"""Finds and replaces variables in statements that do not have their names yet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import gast

from pullback.ir import Var
from pullback.syntax import build
from pullback.syntax.build import Node

# In place of a prefix, which only text has.
_UNDEFINED = ""


def blocks(statements: list[Node]) -> Iterator[list[Node]]:
    """Every list of statements, innermost first."""
    for statement in statements:
        if isinstance(statement, gast.If | gast.For | gast.While):
            yield from blocks(statement.body)
            yield from blocks(statement.orelse)
    yield statements


def header(statement: Node) -> list[Node]:
    """The parts of a statement other than its blocks."""
    if isinstance(statement, gast.For):
        return [statement.iter, statement.target]
    return [statement.test] if isinstance(statement, gast.If | gast.While) else [statement]


def variable_of(node: Node | None) -> Var | None:
    return node.id if isinstance(node, gast.Name) and isinstance(node.id, Var) else None


def variables_in(nodes: Node | list[Node]) -> list[Var]:
    return [node.id for node in build.walk(nodes) if type(node) is gast.Name and type(node.id) is Var]


def mentions(nodes: list[Node]) -> tuple[list[Var], list[Var]]:
    """The variables read and the variables assigned."""
    reads: list[Var] = []
    writes: list[Var] = []
    for node in build.walk(nodes):
        if type(node) is gast.Name and type(node.id) is Var:
            (writes if type(node.ctx) is gast.Store else reads).append(node.id)
        elif type(node) is gast.AugAssign and type(node.target) is gast.Name:
            reads.append(node.target.id)
    return reads, writes


def simple_target(statement: Node) -> Var | None:
    is_simple = isinstance(statement, gast.Assign) and len(statement.targets) == 1
    return variable_of(statement.targets[0]) if is_simple else None


def rename(nodes: list[Node], names: Mapping[Var, object]) -> None:
    for node in build.walk(nodes):
        if type(node) is gast.Name:
            node.id = names.get(node.id, node.id)


def undefined() -> Node:
    return gast.Constant(None, _UNDEFINED)


def is_undefined(node: Node) -> bool:
    return isinstance(node, gast.Constant) and node.kind == _UNDEFINED
