"""Clears a reverse kernel's cotangents, and looks for a NaN in a whole loss's gradient, without passes of their own.

Each of the two would be a pass over memory, so it rides on a loop or a product that visits every element anyway.
"""

from __future__ import annotations

import functools
from collections import Counter
from typing import NamedTuple

import gast

from pullback.kernels.statements import allocator, index_of, is_product, stored_names
from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.transform import simplify
from pullback.transform.forward import assigned_names, read_names

_NANS = "nans#"


class Sweep(NamedTuple):
    """A nest of loops in which each step of `body` touches an array at `part` only, and no two steps share one.

    The part is an element, or a matrix that a product writes. A product alone is a nest of no loops.
    """

    body: list[Node]
    part: Node
    # For each axis that the loops run along, how far they go.
    counts: list[Node]

    def is_partial(self, name: str, lengths: list[Node] | None = None) -> Node | None:
        """True at run time if the loops leave some of the array out. None if they cannot."""
        tests = [
            build.expression("n != d.shape[k]", n=count, d=build.name(name), k=build.constant(axis))
            for axis, count in enumerate(self.counts)
            if lengths is None or gast.dump(count) != gast.dump(lengths[axis])
        ]
        return functools.reduce(lambda a, b: gast.BinOp(a, gast.BitOr(), b), tests) if tests else None


def skip_zeros(reverse: list[Node]) -> None:
    """Where the first use of new zeros adds to all of them, it sets them instead."""
    changing = {name for name, count in Counter(_stores(reverse)).items() if count > 1}
    for block in simplify.blocks(reverse):
        made = [each for each in block if allocator(each) == "zeros"]
        for each, user in zip(made, _first_users(block, made), strict=True):
            name, lengths = each.targets[0].id, each.value.args[0].elts
            if (sweep := user and _sweep(user, name)) and _overwrite(sweep, name, None):
                each.value.func.attr = "empty"
                is_partial = sweep.is_partial(name, lengths if changing.isdisjoint(read_names(lengths)) else None)
                _clear_before(block, user, name, is_partial)


def clear_and_check(reverse: list[Node], buffers: list[str], flag: str) -> None:
    """Both happen if `flag` is set. Whether there is a NaN becomes the last result."""
    asked, unchecked = build.name(flag), []
    for name in buffers:
        array, users = build.name(name), [each for each in reverse[:-1] if name in build.names_in(each)]
        large = [each for each in users if _is_large(each)]
        first = _sweep(users[0], name) if users and (_is_large(users[0]) or is_product(users[0])) else None
        last = _sweep(large[-1], name) if large else None
        if first and _overwrite(first, name, asked):
            is_partial = first.is_partial(name)
            _clear_before(reverse, users[0], name, is_partial and gast.BinOp(asked, gast.BitAnd(), is_partial))
        else:
            reverse[:0] = build.statements("if a: clear(d)", a=asked, d=array)
        at = reverse.index(large[-1]) + 1 if large else 0
        if last is None or not _has_only_elements(reverse[at - 1 :], name):
            unchecked.append(array)
            continue
        last.body.append(_check(last.part))
        check = "n += has_nan(a & b, d)"
        reverse[at:] = [
            *build.statements(check, n=build.name(_NANS), a=asked, b=last.is_partial(name), d=array),
            *_with_checked_stores(reverse[at:], name),
        ]
    answer = build.call(build.name("has_nan"), asked, *unchecked)
    if len(unchecked) < len(buffers):
        reverse.insert(0, build.assign(_NANS, build.constant(0.0)))
        answer = build.expression("n + rest > 0" if unchecked else "n > 0", n=build.name(_NANS), rest=answer)
    reverse[-1].value.elts.append(answer)


def _stores(statements: list[Node]) -> list[str]:
    return [x.id for x in build.walk(statements) if isinstance(x, gast.Name) and isinstance(x.ctx, gast.Store)]


def _first_users(block: list[Node], made: list[Node]) -> list[Node | None]:
    """For each of some assignments in a block, the next statement that mentions its target."""
    found: dict[Node, Node | None] = {}
    following: dict[str, Node] = {}
    for statement in reversed(block) if made else ():
        if statement in made:
            found[statement] = following.get(statement.targets[0].id)
        following |= dict.fromkeys(build.names_in(statement), statement)
    return [found[each] for each in made]


def _clear_before(block: list[Node], user: Node, name: str, test: Node | None) -> None:
    at = block.index(user)
    block[at:at] = build.statements("if test: clear(d)", test=test, d=build.name(name)) if test else []


def _has_only_elements(statements: list[Node], name: str) -> bool:
    products = [each for each in build.walk(statements) if is_product(each)]
    is_indexed = len(_elements(statements, name)) == build.names_in(statements).count(name)
    return is_indexed and name not in build.names_in(products)


def _is_large(statement: Node) -> bool:
    return isinstance(statement, gast.For) and statement.iter.func.id == "prange"


def _elements(nodes: Node, name: str) -> list[Node]:
    return [x for x in build.walk(nodes) if isinstance(x, gast.Subscript) and getattr(x.value, "id", "") == name]


def _check(element: Node) -> Node:
    return build.statements("n += x != x", n=build.name(_NANS), x=build.subscript(element.value, element.slice))[0]


def _with_checked_stores(statements: list[Node], name: str) -> list[Node]:
    made = []
    for each in statements:
        made.append(each)
        if isinstance(each, gast.For | gast.While | gast.If):
            each.body, each.orelse = (_with_checked_stores(arm, name) for arm in (each.body, each.orelse))
        else:
            made += [_check(element) for element in _elements(each, name) if isinstance(element.ctx, gast.Store)]
    return made


def _sweep(statement: Node, name: str) -> Sweep | None:
    if is_product(statement):
        return Sweep([statement], build.name(name), [])
    nodes, bounds, users = build.walk(statement), {}, [statement]
    while len(users) == 1 and isinstance(loop := users[0], gast.For) and len(loop.iter.args) == 1:
        bounds[loop.target.id], body = loop.iter.args[0], loop.body
        users = [each for each in body if name in build.names_in(each)]
    elements = _elements(statement, name)
    indices = {tuple(getattr(part, "id", "") for part in index_of(x)) for x in elements}
    if len(indices) != 1 or len(elements) != build.names_in(statement).count(name):
        return None
    (index,) = indices
    changing = {*assigned_names([statement]), *stored_names([statement])}
    if sorted(index) != sorted(bounds) or any(isinstance(each, gast.Break) for each in nodes):
        return None
    if read_names(list(bounds.values())) & changing or not bounds.keys().isdisjoint(assigned_names(body)):
        return None
    return Sweep(body, build.subscript(build.name(name), elements[0].slice), [bounds[counter] for counter in index])


def _overwrite(sweep: Sweep, name: str, asked: Node | None) -> bool:
    """If each step starts by adding to its part, make it add to zero instead: always, or when asked."""
    first = next(each for each in sweep.body if name in build.names_in(each))
    if build.names_in(first).count(name) != 1:
        return False
    if is_product(first) and type(target := first.value.args[0]) is type(sweep.part) and name in build.names_in(target):
        first.value.args[-1] = build.expression("not a", a=asked) if asked else build.constant(False)
        return True
    is_sum = isinstance(first, gast.AugAssign) and isinstance(first.op, gast.Add | gast.Sub)
    if not is_sum or name in build.names_in(first.value):
        return False
    start = build.expression("0.0 if a else x", a=asked, x=sweep.part) if asked else build.constant(0.0)
    made = build.assign(sweep.part, gast.BinOp(start, first.op, first.value))
    sweep.body[sweep.body.index(first)] = placed(made, first)
    return True
