"""Rewrites `return`, `break` and `continue` as flags and `else` branches, so that every block has one exit.

The flags have names that no program can use. A rewritten loop is `Loop`: it stops early when its flag is set.
"""

from __future__ import annotations

import copy
from typing import Any

import gast

from pullback.syntax import build, scopes
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.util.structs import struct

RETURNED = "<result>"
HAS_RETURNED = "<returned>"
SUBJECT = "<subject>"
_COMPOUND = (gast.If, gast.For, gast.While, gast.Try, gast.With)
_SIMPLIFIED = (gast.Match, gast.Yield, gast.YieldFrom)


@struct
class Loop:
    """A `for` or `while` statement without early exits or `else`."""

    original: Node
    body: list[Any]
    stop_flag: str | None


@struct
class Branch:
    """An `if` statement without early exits."""

    original: Node
    test: Node
    body: list[Any]
    orelse: list[Any]


@struct
class Enclosed:
    """A `try` or `with` statement without early exits.

    `body` takes in the `else`, after an `EndOfTry`. `last` is the `finally`.
    """

    original: Node
    body: list[Any]
    handlers: list[list[Any]]
    last: list[Any]


class EndOfTry(gast.Pass):
    pass


class Test(gast.expr):
    """The test of an `if` that stands for another statement."""

    _fields = ()


class Matches(Test):
    """Whether a `case` fits the variable SUBJECT. It binds the names of its pattern."""

    case: Node


class Yields(Test):
    """Yields a value, and is true if no more are wanted."""

    value: Node


def escapes(statements: list[Node]) -> set[type]:
    """The kinds of jump by which control may leave these statements."""
    found: set[type] = set()
    for node in build.walk(statements, stop=(*scopes.DEFINITIONS, gast.For, gast.While, gast.expr)):
        if isinstance(node, gast.Return | gast.Break | gast.Continue):
            found.add(type(node))
        elif isinstance(node, gast.For | gast.While):
            found |= (escapes(node.body) & {gast.Return}) | escapes(node.orelse)
    return found


def _always_leaves(statements: list[Node]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, gast.If):
        return _always_leaves(last.body) and _always_leaves(last.orelse)
    return isinstance(last, gast.Return | gast.Break | gast.Continue | gast.Raise)


def _set(flag: str, value: bool, at: Node) -> Node:
    return placed(build.assign(flag, build.constant(value)), at)


def _unless(flag: str, body: list[Any], at: Node) -> list[Any]:
    return [Branch(at, build.name(flag), [], body)] if body else []


def single_exit(statements: list[Node]) -> list[Any]:
    """The statements of a function. Its value ends in RETURNED, if HAS_RETURNED is true."""
    return [_set(HAS_RETURNED, False, statements[0]), *_block(_simplified(statements), 0, [])]


def _simplified(statements: list[Node]) -> list[Node]:
    """`match` becomes a chain of `if`, and `yield` a `return` that the consumer may ask for."""
    made: list[Node] = []
    for node in statements:
        if isinstance(node, gast.Match):
            chain: list[Node] = []
            for case in reversed(node.cases):
                (test := Matches()).case = case
                chain = [placed(gast.If(test, _simplified(case.body), chain), case.pattern)]
            made += [placed(build.assign(SUBJECT, node.subject), node), *chain]
        elif isinstance(node, gast.Expr) and isinstance(node.value, gast.Yield):
            made.append(_yielding(node.value.value or build.constant(None), node))
        elif isinstance(node, gast.Expr) and isinstance(node.value, gast.YieldFrom):
            loop = gast.For(build.target("<item>"), node.value.value, [_yielding(build.name("<item>"), node)], [], None)
            made.append(placed(loop, node))
        elif isinstance(node, _COMPOUND) and any(isinstance(each, _SIMPLIFIED) for each in build.walk(node)):
            made.append(copy.copy(node))
            for name in {"body", "orelse", "finalbody"}.intersection(node._fields):
                setattr(made[-1], name, _simplified(getattr(node, name)))
        else:
            made.append(node)
    return made


def _yielding(value: Node, at: Node) -> Node:
    (test := Yields()).value = value
    return placed(gast.If(test, [placed(gast.Return(None), at)], []), at)


def _block(statements: list[Node], depth: int, stops: list[str]) -> list[Any]:
    """`depth` counts the enclosing loops, and `stops` holds their flags."""
    skip = f"<skip {depth}>" if depth else HAS_RETURNED
    made: list[Any] = []
    for at, node in enumerate(statements):
        jumps = escapes([node])
        if isinstance(node, gast.Return | gast.Break | gast.Continue):
            return made + _jump(node, depth, stops)
        if isinstance(node, gast.If):
            rest = statements[at + 1 :]
            if jumps and (_always_leaves(node.body) or _always_leaves(node.orelse)):
                arms = [arm if _always_leaves(arm) else arm + rest for arm in (node.body, node.orelse)]
                return [*made, Branch(node, node.test, *(_block(arm, depth, stops) for arm in arms))]
            made.append(Branch(node, node.test, _block(node.body, depth, stops), _block(node.orelse, depth, stops)))
        elif isinstance(node, gast.For | gast.While):
            made += _loop(node, depth, stops)
        elif isinstance(node, gast.Try | gast.With) and not escapes(last := getattr(node, "finalbody", [])):
            rest = [placed(EndOfTry(), node), *node.orelse] if getattr(node, "orelse", None) else []
            body = _block([*node.body, *rest], depth, stops)
            handlers = [_block(_simplified(each.body), depth, stops) for each in getattr(node, "handlers", [])]
            made.append(Enclosed(node, body, handlers, _block(last, depth, stops)))
        else:
            made.append(node)
        if jumps:
            return made + _unless(skip, _block(statements[at + 1 :], depth, stops), node)
    return made


def _jump(node: Node, depth: int, stops: list[str]) -> list[Any]:
    if isinstance(node, gast.Return):
        flags = [HAS_RETURNED, *stops, *(f"<skip {level + 1}>" for level in range(depth))]
        result = placed(build.assign(RETURNED, node.value or build.constant(None)), node)
        return [result, *(_set(flag, True, node) for flag in flags)]
    flags = [f"<skip {depth}>", *(stops[-1:] if isinstance(node, gast.Break) else [])]
    return [_set(flag, True, node) for flag in flags]


def _loop(node: Node, depth: int, stops: list[str]) -> list[Any]:
    jumps, stop = escapes(node.body), f"<stop {depth + 1}>"
    body = _block(node.body, depth + 1, [*stops, stop])
    if jumps:
        body.insert(0, _set(f"<skip {depth + 1}>", False, node))
    orelse = _block(node.orelse, depth, stops)
    if not jumps - {gast.Continue}:
        return [Loop(node, body, None), *orelse]
    return [_set(stop, False, node), Loop(node, body, stop), *_unless(stop, orelse, node)]
