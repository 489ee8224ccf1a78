"""Joins nests of loops along their outer axis, so that a row or a matrix is used again while it is in the cache.

An array that then lives for one step only is indexed by `own(i)`: one place that all steps of a thread use in turn.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import field

import gast

from pullback.kernels.statements import allocator, index_of, is_product
from pullback.structs import struct
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.transform import simplify
from pullback.transform.forward import assigned_names

# A flat loop with any other call is better left apart, where it is vectorised.
_CHEAP_CALLS = {"where", "sqrt", "float", "float64", "abs"}


@struct
class Effects:
    """The variables and arrays that some statements use. Those that they only add to are in `adds` alone."""

    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    adds: set[str] = field(default_factory=set)

    def include(self, other: Effects) -> None:
        self.reads |= other.reads
        self.writes |= other.writes
        self.adds |= other.adds

    def conflicts(self, other: Effects) -> set[str]:
        """The names for which the order of the two matters."""
        found = self.writes & (other.reads | other.writes | other.adds)
        return found | other.writes & (self.reads | self.adds) | self.adds & other.reads | self.reads & other.adds


def _effects(statement: Node) -> Effects:
    nodes, writes, sums = build.walk(statement), set(), Counter[str]()
    for node in nodes:
        if isinstance(node, gast.Name | gast.Subscript) and isinstance(node.ctx, gast.Store):
            writes.add(_name_of(node))
        elif isinstance(node, gast.AugAssign) and isinstance(node.op, gast.Add | gast.Sub):
            sums[_name_of(node.target)] += 1
        elif isinstance(node, gast.Expr) and isinstance(node.value, gast.Call):
            # `gemm` and `clear` write to their first argument.
            writes.update(map(_name_of, node.value.args[:1]))
            if is_product(node) and getattr(node.value.args[-1], "value", None) is True:
                sums[_name_of(node.value.args[0])] += 1
    mentions = Counter(node.id for node in nodes if isinstance(node, gast.Name))
    adds = {name for name, count in sums.items() if count == mentions[name]}
    # No two statements use one place on the tape, and those that move along it are ordered by their positions.
    return Effects(set(mentions) - adds, writes - adds - {"tape"}, adds)


def _name_of(place: Node) -> str:
    return getattr(getattr(place, "value", place), "id", "")


def _holds(statement: Node, kinds: type | tuple[type, ...]) -> bool:
    return any(isinstance(each, kinds) for each in build.walk(statement, stop=(gast.Assign, gast.AugAssign)))


def _is_counted(statement: Node) -> bool:
    if not isinstance(statement, gast.For) or len(statement.iter.args) != 1 or statement.target.id == "_":
        return False
    return not _holds(statement, (gast.Break, gast.While)) and statement.target.id not in assigned_names(statement.body)


def _is_nest(statement: Node) -> bool:
    return _is_counted(statement) and any(isinstance(each, gast.For) or is_product(each) for each in statement.body)


def fuse_nests(statements: list[Node]) -> None:
    mentions = Counter(build.names_in(statements))
    _fuse(statements, mentions)
    for block in simplify.blocks(statements):
        made = {each.targets[0].id for each in block if allocator(each) == "empty"}
        for loop in filter(_is_nest, block if made else ()):
            inside = Counter(build.names_in(loop))
            for name in made:
                if inside[name] and inside[name] + 1 == mentions[name]:
                    _contract(loop, name, 0)


def _fuse(block: list[Node], mentions: Counter[str]) -> None:
    if sum(isinstance(each, gast.For) for each in block) > 1:
        effects: dict[Node, Effects] = {}
        for loop in list(filter(_is_nest, block)):
            while loop in block and _absorb_next(block, loop, effects, mentions):
                del effects[loop]
    for statement in block:
        for inner in (getattr(statement, "body", []), getattr(statement, "orelse", [])):
            _fuse(inner, mentions)


def _absorb_next(block: list[Node], loop: Node, known: dict[Node, Effects], mentions: Counter[str]) -> bool:
    """What stands between the two loops goes before both if it can, and otherwise after both."""

    def effects(statement: Node) -> Effects:
        return known.get(statement) or known.setdefault(statement, _effects(statement))

    def is_alike(other: Node) -> bool:
        if not isinstance(other, gast.For) or gast.dump(other.iter) != steps or not _is_counted(other):
            return False
        return build.names_in(other).count(other.target.id) == mentions[other.target.id]

    start, own, steps = block.index(loop), effects(loop), gast.dump(loop.iter)
    alike = [at for at in range(start + 1, len(block)) if is_alike(block[at])]
    before, after, waiting = list[Node](), list[Node](), Effects()
    for at in range(start + 1, max(alike, default=start) + 1):
        statement, its = block[at], effects(block[at])
        is_free = not waiting.conflicts(its)
        if is_free and at in alike and _may_join(loop, statement, own, its):
            simplify.rename(statement.body, {statement.target.id: loop.target.id})
            loop.body += statement.body
            block[start : at + 1] = [*before, loop, *after]
            return True
        if _holds(statement, (gast.Break, gast.While)):
            break
        if is_free and not own.conflicts(its):
            before.append(statement)
        elif _holds(statement, gast.Raise):
            # What follows a check may rely on it.
            break
        else:
            after.append(statement)
            waiting.include(its)
    return False


def _may_join(first: Node, second: Node, earlier: Effects, later: Effects) -> bool:
    """Whether the two use an array by rows in common, and each step of the second needs only that step of the first."""
    calls = (each.func for each in build.walk(second.body) if isinstance(each, gast.Call))
    if not _is_nest(second) and not all((getattr(x, "attr", "") or x.id) in _CHEAP_CALLS for x in calls):
        return False
    axes, others = _axes_along(first), _axes_along(second)
    aligned = {name for name, found in axes.items() if found & others.get(name, set())}
    is_steady = (earlier.writes | earlier.adds).isdisjoint(build.names_in(first.iter))
    return bool(aligned) and is_steady and earlier.conflicts(later) <= aligned


def _axes_along(loop: Node) -> dict[str, set[int]]:
    """For each array that the loop only indexes, the axes along which the index is always the loop's counter."""
    nodes, uses = build.walk(loop.body), defaultdict(list)
    for node in nodes:
        if isinstance(node, gast.Subscript):
            index = enumerate(index_of(node))
            uses[_name_of(node)].append({axis for axis, part in index if getattr(part, "id", "") == loop.target.id})
    mentions = Counter(node.id for node in nodes if isinstance(node, gast.Name))
    return {name: set.intersection(*found) for name, found in uses.items() if len(found) == mentions[name]}


def _contract(loop: Node, name: str, axis: int) -> None:
    if axis not in _axes_along(loop).get(name, ()):
        return
    parts = [node for node in build.walk(loop) if isinstance(node, gast.Subscript) and _name_of(node) == name]
    for node in parts:
        index = list(index_of(node))
        index[axis] = build.call(build.name("own"), index[axis])
        node.slice = build.one_or_tuple(index)
    inner, *others = [each for each in loop.body if name in build.names_in(each)]
    if not others and _is_nest(inner):
        _contract(inner, name, axis + 1)
