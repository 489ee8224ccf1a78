"""Removes from a function what depends on where it was written, so that it can be compiled alone."""

from __future__ import annotations

from typing import Any

import gast

from pullback.syntax.build import Node, assign, function_def, name
from pullback.syntax.conversion import placed

_NAME_FIELDS = {
    gast.Name: "id",
    gast.Attribute: "attr",
    gast.MatchAs: "name",
    gast.MatchStar: "name",
    gast.MatchMapping: "rest",
    gast.alias: "asname",
}


def normalise(function: Node, owner: str) -> Node:
    """A plain `def` with no decorators, defaults or annotations. `owner` is the enclosing class, or empty."""
    arguments = function.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for parameter in parameters(arguments):
        parameter.annotation = None
    is_lambda = isinstance(function, gast.Lambda)
    body = [placed(gast.Return(function.body), function.body)] if is_lambda else function.body
    plain = placed(function_def(getattr(function, "name", "anonymous"), arguments, body), function)
    _resolve_class_context(plain, owner)
    return plain


def parameters(arguments: Node) -> list[Node]:
    every = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [parameter for parameter in every if parameter is not None]


def _mangled(identifier: str, owner: str) -> str:
    private = identifier.startswith("__") and not identifier.endswith("__")
    return f"_{owner.lstrip('_')}{identifier}" if private and owner.strip("_") else identifier


def _resolve_class_context(root: Node, owner: str) -> None:
    """Spell out private names and the arguments of `super()`."""
    outer_owner = owner
    pending: list[tuple[Node, str, str | None]] = [(root, owner, None)]
    while pending:
        node, owner, receiver = pending.pop()
        field = _NAME_FIELDS.get(type(node))
        if field and getattr(node, field):
            setattr(node, field, _mangled(getattr(node, field), owner))
        match node:
            case gast.FunctionDef() | gast.Lambda():
                positional = node.args.posonlyargs + node.args.args
                receiver = positional[0].id if positional else None
            case gast.Global() | gast.Nonlocal():
                node.names = [_mangled(identifier, owner) for identifier in node.names]
            case gast.Call(func=gast.Name(id="super"), args=[]) if owner and receiver:
                node.args = [placed(name(each), node) for each in ("__class__", receiver)]
        inside = node.body if isinstance(node, gast.ClassDef) else ()
        pending.extend((c, node.name if c in inside else owner, receiver) for c in gast.iter_child_nodes(node))
        if owner == outer_owner and not inside:
            _bind_private_definitions(node, owner)


def _bind_private_definitions(node: Node, owner: str) -> None:
    """A private function or class keeps its own name, and is bound to the mangled one."""
    for field in ("body", "orelse", "finalbody"):
        block: Any = getattr(node, field, None)
        for at, each in reversed(list(enumerate(block))) if isinstance(block, list) else ():
            if (
                isinstance(each, gast.FunctionDef | gast.ClassDef)
                and (bound := _mangled(each.name, owner)) != each.name
            ):
                block.insert(at + 1, placed(assign(bound, name(each.name)), each))
