"""Turns a loop over `checkpointed(...)` into a function that runs some of its steps, and so can run them again."""

from __future__ import annotations

import gast

from pullback.syntax import build, scopes
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed

_ITEMS = "_items_"


def is_checkpointed(loop: Node) -> bool:
    """By name. Under any other, the loop is right all the same, and static code still saves the memory."""
    names = (getattr(node, "id", None) or getattr(node, "attr", None) for node in build.walk(loop.iter))
    inside = build.walk(loop.body, stop=scopes.DEFINITIONS)
    return "checkpointed" in names and not any(isinstance(node, gast.Yield | gast.YieldFrom) for node in inside)


def may_leave(segment: Node) -> bool:
    """Whether the loop behind a segment function has a `break` or a `return`."""
    return any(isinstance(node, gast.Return) for node in build.walk(segment.body, stop=scopes.DEFINITIONS))


def segment_function(loop: Node, name: str, global_names: set[str]) -> Node:
    """It gives None to go on, `()` after a `break`, and `(value,)` after a `return`."""

    def exits(node: Node, breaks: bool) -> Node | None:
        if isinstance(node, scopes.DEFINITIONS):
            return build.copy_tree(node)
        if isinstance(node, gast.Global | gast.Nonlocal):
            return placed(gast.Pass(), node)
        if isinstance(node, gast.Return) or (breaks and isinstance(node, gast.Break)):
            values = [build.copy_tree(node.value) or build.constant(None)] if isinstance(node, gast.Return) else []
            return placed(gast.Return(build.tuple_of(values)), node)
        if isinstance(node, gast.AnnAssign) and isinstance(node.target, gast.Name):
            plain = build.assign(node.target, build.copy_tree(node.value)) if node.value else gast.Pass()
            return placed(plain, node)
        if breaks and isinstance(node, gast.For | gast.While):
            made = build.copy_tree(node)
            made.body = build.rewrite(node.body, lambda inner: exits(inner, False))
            made.orelse = build.rewrite(node.orelse, lambda inner: exits(inner, True))
            return made
        return None

    body = build.rewrite(loop.body, lambda node: exits(node, True))
    steps = gast.For(build.copy_tree(loop.target), build.name(_ITEMS), body, [], None)
    assigned = scopes.bound_names([loop.target, *loop.body])
    groups = ((gast.Global, assigned & global_names), (gast.Nonlocal, assigned - global_names))
    statements: list[Node] = [*(declare(sorted(names)) for declare, names in groups if names), steps]
    for statement in statements:
        placed(statement, loop)
    return placed(build.function_def(name, build.arguments([_ITEMS]), statements), loop)
