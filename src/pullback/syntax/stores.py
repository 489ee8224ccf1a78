"""What a function's source says about the state that it keeps between calls."""

from __future__ import annotations

import gast

from pullback.syntax import build, scopes
from pullback.syntax.build import Node
from pullback.util.structs import struct

# A variable, and the attributes that follow it.
Dotted = tuple[str, ...]

_MUTATORS = frozenset({"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "clear", "fill"})
_BRANCHING = (gast.If, gast.While, gast.Try, gast.TryStar, gast.Match)


@struct
class Stores:
    """Each place and callee comes with whether a call can skip it."""

    # The first parameter, which in a method is the instance.
    receiver: str | None
    places: dict[Dotted, bool]
    callees: dict[Dotted, bool]
    # The lines of tests that only decide whether to raise.
    checks: frozenset[int]


def stores_of(function: Node, free_names: tuple[str, ...]) -> Stores:
    """The places outside its own variables that a function assigns or changes, and the functions that it calls."""
    nodes = build.walk(function.body, stop=scopes.DEFINITIONS)
    parameters = [each.id for each in (*function.args.posonlyargs, *function.args.args)]
    foreign = scopes.declared_names(function.body, (gast.Global, gast.Nonlocal)).union(free_names)
    own = scopes.bound_names(function.body) - foreign - set(parameters)
    aliases = {
        node.targets[0].id: _dotted(node.value)
        for node in nodes
        if isinstance(node, gast.Assign) and getattr(node.targets[0], "id", None) in own
    }
    places: dict[Dotted, bool] = {}
    callees: dict[Dotted, bool] = {}

    def note(found: dict[Dotted, bool], node: Node, skippable: bool) -> None:
        name = _dotted(node)
        if name and name[0] in own:
            name = (aliases.get(name[0]) or name[:1]) + name[1:]
        if name and (name[0] not in own or found is callees):
            found[name] = found.get(name, True) and skippable

    def visit(statements: list[Node], skippable: bool) -> None:
        for statement in statements:
            inner = build.walk(statement, stop=scopes.DEFINITIONS)
            if isinstance(statement, gast.For | gast.With):
                visit(statement.body, skippable)
            else:
                for node in inner:
                    inspect(node, skippable or isinstance(statement, _BRANCHING))
            skippable = skippable or any(isinstance(node, gast.Return | gast.Continue | gast.Break) for node in inner)

    def inspect(node: Node, skippable: bool) -> None:
        if isinstance(getattr(node, "ctx", None), gast.Store):
            if not isinstance(node, gast.Name) or node.id in foreign:
                note(places, node, skippable)
        elif isinstance(node, gast.Attribute):
            # It may be a property.
            note(callees, node, skippable)
        elif isinstance(node, gast.Call):
            note(callees, node.func, skippable)
            changed = [each.value for each in node.keywords if each.arg == "out"]
            if getattr(node.func, "attr", None) in _MUTATORS:
                changed.append(node.func.value)
            elif getattr(node.func, "attr", None) == "copyto":
                changed += node.args[:1]
            elif getattr(node.func, "id", None) == "setattr" and node.args[1:]:
                name = getattr(node.args[1], "value", None)
                changed.append(build.attribute(node.args[0], name if isinstance(name, str) else "__dict__"))
            for target in changed:
                note(places, target, skippable)

    visit(function.body, False)
    tests = [node.test for node in nodes if isinstance(node, gast.Assert) or _only_raises(node)]
    checks = frozenset(line for test in tests for line in range(test.lineno, (test.end_lineno or test.lineno) + 1))
    return Stores(parameters[0] if parameters else None, places, callees, checks)


def _dotted(node: Node) -> Dotted:
    """An item counts as its container. Empty if the expression does not start from a variable."""
    names: list[str] = []
    while isinstance(node, gast.Attribute | gast.Subscript):
        names = [node.attr, *names] if isinstance(node, gast.Attribute) else []
        node = node.value
    return (node.id, *names) if isinstance(node, gast.Name) else ()


def _only_raises(node: Node) -> bool:
    return isinstance(node, gast.If) and isinstance(node.body[-1], gast.Raise)
