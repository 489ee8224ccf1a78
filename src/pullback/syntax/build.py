"""Short ways to make, copy and search gast trees."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, overload

import gast

from pullback.syntax.conversion import Node as Node
from pullback.syntax.conversion import placed, to_gast

Nodes: TypeAlias = Node | Sequence[Node]
# A node, a list of them, or a field that holds neither.
_Tree = TypeVar("_Tree")

BINARY_OPERATORS: dict[type, Callable[..., Any]] = {
    gast.Add: operator.add,
    gast.Sub: operator.sub,
    gast.Mult: operator.mul,
    gast.Div: operator.truediv,
    gast.FloorDiv: operator.floordiv,
    gast.Mod: operator.mod,
    gast.Pow: operator.pow,
    gast.MatMult: operator.matmul,
    gast.LShift: operator.lshift,
    gast.RShift: operator.rshift,
    gast.BitAnd: operator.and_,
    gast.BitOr: operator.or_,
    gast.BitXor: operator.xor,
}
UNARY_OPERATORS: dict[type, Callable[..., Any]] = {
    gast.USub: operator.neg,
    gast.UAdd: operator.pos,
    gast.Invert: operator.invert,
    gast.Not: operator.not_,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    gast.Lt: operator.lt,
    gast.LtE: operator.le,
    gast.Gt: operator.gt,
    gast.GtE: operator.ge,
    gast.Eq: operator.eq,
    gast.NotEq: operator.ne,
    gast.Is: operator.is_,
    gast.IsNot: operator.is_not,
}
_LEAF_FIELDS = {"ctx", "op", "ops", "attr", "type_comment", "level", "simple", "conversion", "is_async"}


def name(identifier: str) -> Node:
    return gast.Name(identifier, gast.Load(), None, None)


def target(identifier: str) -> Node:
    return gast.Name(identifier, gast.Store(), None, None)


def constant(value: object) -> Node:
    """A literal. A negative number is a negation, as the parser would give it, so that it prints right."""
    if (type(value) is int and value < 0) or (type(value) is float and repr(value).startswith("-")):
        return gast.UnaryOp(gast.USub(), constant(-value))
    return gast.Constant(value, None)


def attribute(value: Node, attr: str) -> Node:
    return gast.Attribute(value, attr, gast.Load())


def subscript(value: Node, index: Node) -> Node:
    return gast.Subscript(value, index, gast.Load())


def call(function: Node, *args: Node, **kwargs: Node) -> Node:
    return gast.Call(function, list(args), [gast.keyword(key, value) for key, value in kwargs.items()])


def tuple_of(items: Iterable[Node]) -> Node:
    return gast.Tuple(list(items), gast.Load())


def one_or_tuple(items: Sequence[Node]) -> Node:
    return items[0] if len(items) == 1 else tuple_of(items)


def as_target(node: Node) -> Node:
    """The expression `node`, to be stored to."""
    node = copy_tree(node)
    node.ctx = gast.Store()
    if isinstance(node, gast.Tuple | gast.List):
        node.elts = [as_target(item) for item in node.elts]
    return node


def assign(place: Node | str, value: Node) -> Node:
    return gast.Assign([target(place) if isinstance(place, str) else as_target(place)], value, None)


def arguments(names: Iterable[str]) -> Node:
    listed: list[Node] = [gast.Name(each, gast.Param(), None, None) for each in names]
    return gast.arguments(listed, [], None, [], [], None, [])


def function_def(identifier: str, args: Node, body: list[Node]) -> Node:
    return gast.FunctionDef(identifier, args, body, [], None, None, [])


@overload
def rewrite(node: Node, replace: Callable[[Node], Node | None]) -> Node: ...
@overload
def rewrite(node: _Tree, replace: Callable[[Node], Node | None]) -> _Tree: ...
def rewrite(node: Any, replace: Callable[[Node], Node | None]) -> Any:
    """A copy of a tree, in which each subtree for which `replace` gives a node is that node."""
    if type(node) is list:
        return [rewrite(item, replace) for item in node]
    if not getattr(node, "_fields", None) and not isinstance(node, gast.stmt):
        return node
    replacement = replace(node)
    return map_children(node, lambda child: rewrite(child, replace)) if replacement is None else replacement


def map_children(node: Node, change: Callable[[Any], object], positions: bool = True) -> Node:
    """A shallow copy of `node` with `change` applied to each field."""
    if type(node) is gast.Name and node.annotation is None and "lineno" not in vars(node):
        return gast.Name(node.id, node.ctx, None, None)
    cls, held = type(node), node.__dict__
    made = ast.AST.__new__(cls)
    own = made.__dict__
    for field in cls._fields:
        own[field] = change(held.get(field))
    return placed(made, node) if positions and "lineno" in held else made


def copy_tree(node: _Tree) -> _Tree:
    return rewrite(node, lambda _: None)


def substitute(node: _Tree, values: dict[str, Node]) -> _Tree:
    """A copy of a tree with the given names replaced."""

    def replace(part: Node) -> Node | None:
        if not isinstance(part, gast.Name) or part.id not in values:
            return None
        value = values[part.id]
        return as_target(value) if isinstance(part.ctx, gast.Store) else copy_tree(value)

    return rewrite(node, replace)


@functools.lru_cache(maxsize=512)
def _template(text: str) -> list[Node]:
    parsed: list[Node] = to_gast(ast.parse(text).body)
    return rewrite(parsed, _without_position)


def _without_position(node: Node) -> Node:
    return map_children(node, lambda child: rewrite(child, _without_position), positions=False)


def statements(template: str, /, **values: Node) -> list[Node]:
    """Statements from a fixed template. Users' text enters only as nodes, never as part of the template."""
    return substitute(_template(template), values)


def expression(template: str, /, **values: Node) -> Node:
    value: Node = statements(template, **values)[0].value
    return value


@functools.cache
def _child_fields(cls: type[Node]) -> tuple[str, ...]:
    """The fields that may hold nodes worth visiting, last first."""
    return () if cls is gast.Constant else tuple(f for f in reversed(cls._fields) if f not in _LEAF_FIELDS)


def walk(nodes: Nodes, stop: tuple[type, ...] = ()) -> list[Node]:
    """Every node under `nodes`, in source order, without entering nodes of the types in `stop`."""
    found = []
    pending: list[Any] = nodes[::-1] if type(nodes) is list else [nodes]
    while pending:
        node = pending.pop()
        cls = type(node)
        if cls is gast.Name:
            found.append(node)
        elif cls is list:
            pending += node[::-1]
        elif node is not None and cls is not str and cls is not bool:
            found.append(node)
            if not (stop and isinstance(node, stop)):
                pending += map(node.__dict__.get, _child_fields(cls))  # type: ignore[arg-type]
    return found


def names_in(nodes: Nodes) -> list[str]:
    """Every mention of a name, in source order."""
    return [node.id for node in walk(nodes) if type(node) is gast.Name]
