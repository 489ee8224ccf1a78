"""Splits a reverse loop that adds to neighbouring elements of one array, since only then can it be vectorised."""

from __future__ import annotations

import gast

from pullback.kernels.statements import index_of
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.transform import simplify
from pullback.transform.forward import assigned_names, read_names

_MOST_LOOPS = 4
_LONGEST_BODY = 40


def split_stencils(statements: list[Node]) -> None:
    for block in simplify.blocks(statements):
        block[:] = [new for old in block for new in (_split(old) if isinstance(old, gast.For) else [old])]


def _is_scatter(statement: Node) -> bool:
    return isinstance(statement, gast.AugAssign) and isinstance(statement.target, gast.Subscript)


def _column(statement: Node) -> str:
    return gast.dump(index_of(statement.target)[-1])  # type: ignore[no-any-return]


def _split(loop: Node) -> list[Node]:
    body = loop.body
    scatters, others = [each for each in body if _is_scatter(each)], [each for each in body if not _is_scatter(each)]
    columns: dict[str, list[str]] = {}
    for each in scatters:
        columns.setdefault(each.target.value.id, []).append(_column(each))
    orders = {name: list(dict.fromkeys(found)) for name, found in columns.items()}
    count = max(map(len, orders.values()), default=0)
    if not 1 < count <= _MOST_LOOPS or len(body) > _LONGEST_BODY or not _are_independent(loop, scatters, others):
        return [loop]
    sums = [each for each in others if isinstance(each, gast.AugAssign) and each.target.id not in read_names(body)]
    has_tape, made = "top" in assigned_names(others), []
    for at in range(count):
        wanted = [each for each in scatters if orders[each.target.value.id].index(_column(each)) == at]
        kept = build.copy_tree([x for x in body if x in wanted or (x in others and (not at or x not in sums))])
        totals = {each.target.id for each in sums} if not at else set()
        simplify.remove_dead(kept, {"top", *totals}, lambda each: not _is_scatter(each))
        if has_tape:
            made += build.statements("top = top_before" if at else "top_before = top")
        made.append(placed(gast.For(*build.copy_tree([loop.target, loop.iter]), kept, [], None), loop))
    return made


def _are_independent(loop: Node, scatters: list[Node], others: list[Node]) -> bool:
    """Whether the body is cheap to repeat, and each step only adds to what the other steps change."""
    targets = {each.target.value.id for each in scatters}
    if not targets.isdisjoint(build.names_in([*others, *(each.value for each in scatters)])):
        return False
    if any(isinstance(node, gast.Call) and getattr(node.func, "id", "") != "float" for node in build.walk(loop.body)):
        return False
    changed, ready = set(assigned_names(loop.body)) - {"top"}, set[str]()
    for each in loop.body:
        if not isinstance(each, gast.Assign | gast.AugAssign) or not read_names(each) & changed <= ready:
            return False
        if isinstance(each, gast.Assign):
            if not isinstance(each.targets[0], gast.Name):
                return False
            ready.add(each.targets[0].id)
    # With tiny constant indices there is nothing to vectorise along.
    moving = {loop.target.id, *ready}
    return all(not moving.isdisjoint(build.names_in(index_of(x.target)[-1])) for x in scatters)
