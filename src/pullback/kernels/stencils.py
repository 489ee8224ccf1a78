"""Rewrites a reverse loop that adds to neighbouring elements of one array, which as it stands cannot be vectorised.

Where it can, each step gathers what its neighbours would add to one element. Otherwise each neighbour gets a loop.
"""

from __future__ import annotations

from collections import Counter

import gast

from pullback.ir.nodes import unique
from pullback.kernels.positions import Positions
from pullback.kernels.statements import index_of
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.transform import simplify
from pullback.transform.forward import assigned_names, read_names
from pullback.transform.naming import hint_of

_MOST_COPIES = 4
_LONGEST_BODY = 40


def vectorise_stencils(statements: list[Node]) -> None:
    mentions = Counter(build.names_in(statements))
    for block in simplify.blocks(statements):
        block[:] = [new for old in block for new in (_rewritten(old, mentions) if isinstance(old, gast.For) else [old])]


def _is_scatter(statement: Node) -> bool:
    return isinstance(statement, gast.AugAssign) and isinstance(statement.target, gast.Subscript)


def _column(statement: Node) -> str:
    return gast.dump(index_of(statement.target)[-1])  # type: ignore[no-any-return]


def _rewritten(loop: Node, mentions: Counter[str]) -> list[Node]:
    """An assignment in the forward loop makes the reverse clear each element that it has read. That can come after."""
    clearing = [each for each in loop.body if _is_last_use(each, loop)]
    if not clearing:
        return _vectorised(loop, mentions)
    rest = placed(gast.For(loop.target, loop.iter, [x for x in loop.body if x not in clearing], [], None), loop)
    made = _vectorised(rest, mentions - Counter(build.names_in(clearing)))
    if made == [rest]:
        return [loop]
    counter, copies = unique(hint_of(loop.target.id)), build.copy_tree(clearing)
    simplify.rename(copies, {loop.target.id: counter})
    return [*made, placed(gast.For(build.target(counter), build.copy_tree(loop.iter), copies, [], None), loop)]


def _is_last_use(statement: Node, loop: Node) -> bool:
    """Whether it sets to a constant an element that nothing later in the loop touches."""
    target = statement.targets[0] if isinstance(statement, gast.Assign) else None
    if not isinstance(target, gast.Subscript) or not isinstance(statement.value, gast.Constant):
        return False
    name, nodes, changing = target.value.id, build.walk(loop), set(assigned_names(loop.body))
    uses = [each for each in nodes if isinstance(each, gast.Subscript) and getattr(each.value, "id", "") == name]
    is_one_element = len({gast.dump(each.slice) for each in uses}) == 1 and len(uses) == build.names_in(loop).count(
        name
    )
    is_own = Positions(loop.target.id, nodes).shifts(index_of(target)[-1:]) is not None
    is_plain = changing.isdisjoint(build.names_in([target, loop.iter])) and not any(
        isinstance(each, gast.Subscript) for each in build.walk([target.slice, loop.iter])
    )
    later = loop.body[loop.body.index(statement) + 1 :]
    return is_one_element and is_own and is_plain and name not in build.names_in(later)


def _vectorised(loop: Node, mentions: Counter[str]) -> list[Node]:
    body = loop.body
    scatters, others = [each for each in body if _is_scatter(each)], [each for each in body if not _is_scatter(each)]
    arrays: dict[str, list[Node]] = {}
    for each in scatters:
        arrays.setdefault(each.target.value.id, []).append(each)
    orders = {name: list(dict.fromkeys(map(_column, found))) for name, found in arrays.items()}
    count = max(map(len, orders.values()), default=0)
    if not 1 < count <= _MOST_COPIES or len(body) > _LONGEST_BODY or not _are_independent(loop, scatters, others):
        return [loop]
    # Each copy of the body keeps only the temporaries that it needs, so none may outlive the loop.
    inside = Counter(build.names_in(loop))
    if any(inside[name] != mentions[name] for name in _temporaries(loop) - {"top"}):
        return [loop]
    has_tape = "top" in assigned_names(others)
    leads = None if has_tape or len(loop.iter.args) > 1 else _leads(loop, list(arrays.values()))
    if leads and 1 < len(set(leads.values())) <= _MOST_COPIES:
        return _gathered(loop, leads)
    made = []
    for at, part in _parts(loop, {x: orders[x.target.value.id].index(_column(x)) for x in scatters}).items():
        if has_tape:
            made += build.statements("top = top_before" if at else "top_before = top")
        made.append(placed(gast.For(*build.copy_tree([loop.target, loop.iter]), part, [], None), loop))
    return made


def _temporaries(loop: Node) -> set[str]:
    return {each.targets[0].id for each in loop.body if isinstance(each, gast.Assign)}


def _parts(loop: Node, groups: dict[Node, int]) -> dict[int, list[Node]]:
    """For each group of scatters, a copy of the body with just those. The copy for group 0 has the scalar sums."""
    body, parts = loop.body, {}
    sums = [
        x for x in body if isinstance(x, gast.AugAssign) and x not in groups and x.target.id not in read_names(body)
    ]
    for at in sorted(set(groups.values())):
        parts[at] = build.copy_tree([x for x in body if groups.get(x, 0 if x in sums else at) == at])
        totals = {each.target.id for each in sums} if not at else set()
        simplify.remove_dead(parts[at], {"top", *totals}, lambda each: not _is_scatter(each))
    return parts


def _leads(loop: Node, arrays: list[list[Node]]) -> dict[Node, int] | None:
    """How many steps ahead each scatter must run, for all those into one array to be in one column."""
    positions, leads = Positions(loop.target.id, build.walk(loop)), dict[Node, int]()
    for scatters in arrays:
        shifts = positions.shifts(index_of(each.target)[-1] for each in scatters)
        if shifts is None:
            return None
        leads |= {each: max(shifts) - shift for each, shift in zip(scatters, shifts, strict=True)}
    return leads


def _gathered(loop: Node, leads: dict[Node, int]) -> list[Node]:
    """A loop in which each part runs ahead by its lead, and a short one for the steps that this leaves at the ends."""
    count, inner = loop.iter.args[0], build.name(unique("inner"))
    parts, temporaries = _parts(loop, leads), _temporaries(loop)
    # A scatter cannot wait for the end of its step if a variable that it reads may be set again.
    may_sort = all(
        read_names(each).isdisjoint(assigned_names(loop.body[at:]))
        for at, each in enumerate(loop.body)
        if each in leads
    )

    def over(steps: Node, first: str, others: str) -> Node:
        counter, statements = unique(hint_of(loop.target.id)), []
        for lead, part in parts.items():
            names = {name: unique(hint_of(name), "#" in name) for name in sorted({loop.target.id, *temporaries})}
            step = build.expression(
                others if lead else first, i=build.name(counter), lead=build.constant(lead), inner=inner
            )
            copy = build.copy_tree(part)
            simplify.rename(copy, names)
            statements += [build.assign(names[loop.target.id], step), *copy]
        # LLVM needs the loads before the stores. Sums into one element become one, if no other write is between them.
        if may_sort:
            statements.sort(key=_row)
        return placed(gast.For(build.target(counter), steps, statements, [], None), loop)

    return [
        *build.statements("inner = max(n - lead, 0)", inner=inner, n=count, lead=build.constant(max(parts))),
        over(build.call(loop.iter.func, build.copy_tree(inner)), "i", "i + lead"),
        over(build.expression("range(n - inner)", n=count, inner=inner), "i + inner", "i if i < lead else i + inner"),
    ]


def _row(statement: Node) -> list[str]:
    """It sorts scatters by their array and row, after all other statements."""
    target = statement.target if _is_scatter(statement) else None
    return [target.value.id, *map(gast.dump, index_of(target)[:-1])] if target else []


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
