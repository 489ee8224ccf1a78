"""Rewrites a generator as statements that run up to its next `yield`, and note where to go on from.

The names that this adds start with a dot, so that no program can use them.
"""

from __future__ import annotations

import functools

import gast

from pullback.syntax import build, scopes
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.syntax.exits import Test, escapes
from pullback.util.structs import struct

# The state is the number of a block, or ENDED.
STATE, ITEM, SOURCE, _RUNNING = ".state", ".item", ".source", ".running"
_ENDED = -1
# What these give can be made again for each item, from the same arguments.
_VIEWS = ("range", "enumerate", "zip")


class HasItem(Test):
    """Whether a sequence has an item at a position. If so, the target gets it, and the position moves on."""

    source: Node
    position: str
    target: Node
    # The names in `source` that are taken for those of built-in functions.
    views: list[str]


@struct
class Machine:
    statements: list[Node]
    names: set[str]


class _Unsupported(Exception):
    pass


def _yields(node: Node) -> bool:
    return any(isinstance(each, gast.Yield | gast.YieldFrom) for each in build.walk([node], stop=scopes.FUNCTIONS))


def _set(name: str, value: object, at: Node) -> Node:
    return placed(build.assign(name, build.constant(value)), at)


class _Writer:
    """A block ends by setting the state. `loop` has the blocks that `continue` and `break` lead to."""

    def __init__(self, stable: frozenset[str]) -> None:
        self.stable = stable
        self.blocks: list[list[Node]] = [[]]
        self.names = {STATE, ITEM, _RUNNING}

    def new_block(self) -> int:
        self.blocks.append([])
        return len(self.blocks) - 1

    def variable(self) -> str:
        self.names.add(name := f".held{len(self.names)}")
        return name

    def write(
        self, statements: list[Node], block: list[Node], after: int, loop: tuple[int, int] | None, at: Node
    ) -> None:
        for position, node in enumerate(statements):
            if not (_yields(node) or escapes([node])):
                block.append(node)
                continue
            rest = statements[position + 1 :]
            following = self.new_block() if rest else after
            self.split(node, block, following, loop)
            if rest:
                self.write(rest, self.blocks[following], after, loop, node)
            return
        block.append(_set(STATE, after, at))

    def split(self, node: Node, block: list[Node], after: int, loop: tuple[int, int] | None) -> None:
        match node:
            case gast.Expr(value=gast.Yield(value=value)) if value is None or not _yields(value):
                block.append(placed(build.assign(ITEM, value or build.constant(None)), node))
                block += [_set(STATE, after, node), _set(_RUNNING, False, node)]
            case gast.Expr(value=gast.YieldFrom(value=source)):
                name = self.variable()
                body: list[Node] = [placed(gast.Expr(gast.Yield(build.name(name))), node)]
                self.split(placed(gast.For(build.target(name), source, body, [], None), node), block, after, loop)
            case gast.Return(value=None):
                block += [_set(STATE, _ENDED, node), _set(_RUNNING, False, node)]
            case gast.Break() | gast.Continue() if loop:
                block.append(_set(STATE, loop[isinstance(node, gast.Break)], node))
            case gast.If() if not _yields(node.test):
                block.append(made := placed(gast.If(node.test, [], []), node))
                self.write(node.body, made.body, after, loop, node)
                self.write(node.orelse, made.orelse, after, loop, node)
            case gast.While() | gast.For():
                test, head = node.test if isinstance(node, gast.While) else self.started(node, block), self.new_block()
                block.append(_set(STATE, head, node))
                self.blocks[head].append(made := placed(gast.If(test, [], []), node))
                self.write(node.body, made.body, head, (head, after), node)
                self.write(node.orelse, made.orelse, after, loop, node)
            case _:
                raise _Unsupported

    def started(self, loop: Node, block: list[Node]) -> HasItem:
        def held(node: Node) -> Node:
            if isinstance(node, gast.Constant) or getattr(node, "id", "") in self.stable:
                return node
            is_view = isinstance(node, gast.Call) and getattr(node.func, "id", "") in _VIEWS and not node.keywords
            if is_view and not any(isinstance(each, gast.Starred) for each in node.args):
                test.views.append(node.func.id)
                return placed(build.call(node.func, *map(held, node.args)), node)
            block.append(placed(build.assign(name := self.variable(), node), loop))
            return build.name(name)

        (test := HasItem()).views = []
        test.source, test.position, test.target = held(loop.iter), self.variable(), loop.target
        block.append(_set(test.position, 0, loop))
        return test


@functools.lru_cache(maxsize=256)
def state_machine(stable: frozenset[str], *statements: Node) -> Machine | None:
    """After they have run, the state is negative, or ITEM has been yielded. `stable` names are never assigned."""
    writer, at = _Writer(stable), statements[0]
    end = writer.new_block()
    try:
        writer.write(list(statements), writer.blocks[0], end, None, at)
    except _Unsupported:
        return None
    chain = [_set(STATE, _ENDED, at), _set(_RUNNING, False, at)]
    for number, block in reversed(list(enumerate(writer.blocks))):
        test = gast.Compare(build.name(STATE), [gast.Eq()], [build.constant(number)])
        chain = [placed(gast.If(test, block, chain), at)] if block else chain
    return Machine([_set(_RUNNING, True, at), placed(gast.While(build.name(_RUNNING), chain, []), at)], writer.names)


@functools.lru_cache(maxsize=256)
def as_generator(expression: Node) -> list[Node]:
    """The statements of a generator expression, whose first iterable is in SOURCE."""
    body: list[Node] = [placed(gast.Expr(gast.Yield(expression.elt)), expression)]
    for at, clause in reversed(list(enumerate(expression.generators))):
        for test in reversed(clause.ifs):
            body = [placed(gast.If(test, body, []), expression)]
        body = [placed(gast.For(clause.target, clause.iter if at else build.name(SOURCE), body, [], None), expression)]
    return body
