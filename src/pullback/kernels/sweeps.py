"""Makes the reverse kernel of a whole loss clear the gradient's arrays first, and look for a NaN in them afterwards.

On a large array each of the two is a pass over memory, so it rides on a loop that visits every element anyway.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import gast

from pullback.syntax import build
from pullback.syntax.build import Node
from pullback.syntax.conversion import placed
from pullback.transform.forward import assigned_names, read_names

_NANS = "nans#"


class Sweep(NamedTuple):
    """A nest of loops in which each step of `body` touches an array at `element` only, and no two steps share one."""

    body: list[Node]
    element: Node
    # True at run time if the loops leave some of the array out.
    is_partial: Node


def clear_and_check(reverse: list[Node], buffers: list[str], flag: str) -> None:
    """Both happen if `flag` is set. Whether there is a NaN becomes the last result."""
    asked, unchecked = build.name(flag), []
    for name in buffers:
        array, users = build.name(name), [each for each in reverse[:-1] if name in build.names_in(each)]
        large = [each for each in users if _is_large(each)]
        first = _sweep(users[0], name) if users else None
        last = _sweep(large[-1], name) if large else None
        if first and _overwrite(first, asked):
            at = reverse.index(users[0])
            reverse[at:at] = build.statements("if a & b: clear(d)", a=asked, b=first.is_partial, d=array)
        else:
            reverse[:0] = build.statements("if a: clear(d)", a=asked, d=array)
        at = reverse.index(large[-1]) + 1 if large else 0
        if last is None or len(_elements(reverse[at:], name)) != build.names_in(reverse[at:]).count(name):
            unchecked.append(array)
            continue
        last.body.append(_check(last.element))
        reverse[at:] = [
            *build.statements("n += has_nan(a & b, d)", n=build.name(_NANS), a=asked, b=last.is_partial, d=array),
            *_with_checked_stores(reverse[at:], name),
        ]
    answer = build.call(build.name("has_nan"), asked, *unchecked)
    if len(unchecked) < len(buffers):
        reverse.insert(0, build.assign(_NANS, build.constant(0.0)))
        answer = build.expression("n + rest > 0" if unchecked else "n > 0", n=build.name(_NANS), rest=answer)
    reverse[-1].value.elts.append(answer)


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
    if not _is_large(statement):
        return None
    nodes, bounds, users = build.walk(statement), {}, [statement]
    while len(users) == 1 and isinstance(loop := users[0], gast.For) and len(loop.iter.args) == 1:
        bounds[loop.target.id], body = loop.iter.args[0], loop.body
        users = [each for each in body if name in build.names_in(each)]
    elements = _elements(statement, name)
    indices = {tuple(getattr(part, "id", "") for part in getattr(x.slice, "elts", [x.slice])) for x in elements}
    if len(indices) != 1 or len(elements) != build.names_in(statement).count(name):
        return None
    (index,) = indices
    changing = {*assigned_names([statement]), *stored_names([statement])}
    is_steady = not read_names(list(bounds.values())) & changing and bounds.keys().isdisjoint(assigned_names(body))
    if sorted(index) != sorted(bounds) or not is_steady or any(isinstance(each, gast.Break) for each in nodes):
        return None
    tests = (
        build.expression("n != d.shape[k]", n=bounds[counter], d=build.name(name), k=build.constant(axis))
        for axis, counter in enumerate(index)
    )
    is_partial = functools.reduce(lambda a, b: gast.BinOp(a, gast.BitOr(), b), tests)
    return Sweep(body, build.subscript(build.name(name), elements[0].slice), is_partial)


def _overwrite(sweep: Sweep, asked: Node) -> bool:
    """If each step starts by adding to its element, make it add to zero instead when asked."""
    name = sweep.element.value.id
    first = next(each for each in sweep.body if name in build.names_in(each))
    is_sum = isinstance(first, gast.AugAssign) and isinstance(first.op, gast.Add | gast.Sub)
    if not is_sum or name in build.names_in(first.value):
        return False
    start = build.expression("0.0 if a else x", a=asked, x=sweep.element)
    made = build.assign(sweep.element, gast.BinOp(start, first.op, first.value))
    sweep.body[sweep.body.index(first)] = placed(made, first)
    return True


def stored_names(statements: list[Node]) -> set[str]:
    """The arrays that some statements write to."""
    nodes = build.walk(statements)
    return {each.value.id for each in nodes if isinstance(each, gast.Subscript) and isinstance(each.ctx, gast.Store)}
