"""Which names a piece of a function binds and reads."""

from __future__ import annotations

import gast

from pullback.syntax.build import Node, Nodes, walk

FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda)
COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)
DEFINITIONS = (*FUNCTIONS, gast.ClassDef)


def bound_names(nodes: Nodes) -> set[str]:
    """The names that these statements bind or delete in their own scope."""
    found: set[str] = set()
    for node in walk(nodes, stop=(*DEFINITIONS, *COMPREHENSIONS)):
        match node:
            case gast.Name(ctx=gast.Store() | gast.Del()):
                found.add(node.id)
            case gast.FunctionDef() | gast.AsyncFunctionDef() | gast.ClassDef():
                found.add(node.name)
            case gast.alias():
                found.add(node.asname or node.name.partition(".")[0])
            case gast.MatchAs(name=str(bound)) | gast.MatchStar(name=str(bound)):
                found.add(bound)
            case gast.MatchMapping(rest=str(bound)):
                found.add(bound)
            case _ if isinstance(node, COMPREHENSIONS):
                inner = walk(node, stop=FUNCTIONS)
                found.update(part.target.id for part in inner if isinstance(part, gast.NamedExpr))
    return found


def declared_names(nodes: Nodes, kind: type | tuple[type, ...]) -> set[str]:
    """The names in the `global` or `nonlocal` statements of this scope."""
    declarations: list[Node] = [node for node in walk(nodes, stop=DEFINITIONS) if isinstance(node, kind)]
    return {name for node in declarations for name in node.names}


def read_names(nodes: Nodes) -> set[str]:
    """The names whose values may be read, by these statements or by functions defined in them."""
    found: set[str] = set()
    for node in walk(nodes):
        if isinstance(node, gast.Name) and not isinstance(node.ctx, gast.Store | gast.Param):
            found.add(node.id)
        elif isinstance(node, gast.AugAssign) and isinstance(node.target, gast.Name):
            found.add(node.target.id)
    return found


def is_generator(function: Node) -> bool:
    return any(isinstance(node, gast.Yield | gast.YieldFrom) for node in walk(function.body, stop=DEFINITIONS))
