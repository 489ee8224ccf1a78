"""Whether the steps of a loop can be shared among threads, and what each thread needs of its own."""

from __future__ import annotations

import ast
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

# The calls that give an array.
MAKERS = ("np.empty", "np.zeros", "array_at")


@dataclass
class Sharing:
    # The scalars that the loop only adds to or takes an extreme into, each with "add", "fmax" or "fmin".
    reductions: dict[str, str]
    # The arrays to whose elements several steps add.
    private: list[str]


def walk(node: Any) -> list[Any]:
    """A node and all under it. Nested blocks ask again and again, so the answer is kept: the tree never changes."""
    if "nodes" not in vars(node):
        below = (each for each in ast.iter_child_nodes(node) if each._fields or isinstance(each, ast.stmt))
        node.nodes = [node] if type(node) is ast.Name else [node, *itertools.chain.from_iterable(map(walk, below))]
    return node.nodes  # type: ignore[no-any-return]


def reductions_of(loop: ast.stmt) -> dict[str, str]:
    nodes = walk(loop)
    mentions = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    found: Counter[tuple[str, str]] = Counter()
    for node in nodes:
        match node:
            case ast.AugAssign(target=ast.Name(id=name), op=ast.Add() | ast.Sub()):
                found[name, "add"] += 1
            case ast.Assign(
                targets=[ast.Name(id=name)],
                value=ast.Call(func=ast.Attribute(attr="fmax" | "fmin" as kind), args=[ast.Name(id=first), _]),
            ) if first == name:
                found[name, kind] += 2
    return {name: kind for (name, kind), count in found.items() if count == mentions[name]}


def _names(node: Any, context: type) -> set[str]:
    return {each.id for each in walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}


def _sets_before_reading(block: list[Any], changing: set[str], ready: set[str]) -> bool:
    for node in block:
        header = node.iter if isinstance(node, ast.For) else node.test if isinstance(node, ast.If) else node
        reads = _names(header, ast.Load) | (
            _names(node.target, ast.Store) if isinstance(node, ast.AugAssign) else set()
        )
        if isinstance(node, ast.While | ast.Break) or not reads & changing <= ready:
            return False
        if isinstance(node, ast.For | ast.If):
            inside = ready | _names(node.target, ast.Store) if isinstance(node, ast.For) else ready
            if not all(_sets_before_reading(arm, changing, set(inside)) for arm in (node.body, node.orelse)):
                return False
        else:
            ready |= _names(node, ast.Store)
    return True


def sharing_of(loop: Any, function: ast.FunctionDef) -> Sharing | None:
    nodes, counter, reductions = walk(loop), loop.target.id, reductions_of(loop)
    changing, inside = _names(loop, ast.Store) - reductions.keys(), set(nodes)
    outside = {each.id for each in walk(function) if isinstance(each, ast.Name) and each not in inside}
    makers = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    if not _sets_before_reading(loop.body, changing, {counter}) or makers & {*MAKERS, "gemm"}:
        return None
    if "top" in _names(loop, ast.Store) or any(_is_read_after(name, loop, function) for name in changing & outside):
        return None
    accesses: dict[str, list[Any]] = defaultdict(list)
    for node in nodes:
        # While `top` stands still, each step has places of its own on the tape.
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name) and node.value.id != "tape":
            accesses[node.value.id].append(node)
    added = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    private = []
    for name, found in accesses.items():
        axes = zip(*(getattr(each.slice, "elts", [each.slice]) for each in found), strict=True)
        is_disjoint = any(all(getattr(part, "id", None) == counter for part in axis) for axis in axes)
        if not is_disjoint and any(isinstance(each.ctx, ast.Store) for each in found):
            if not added.issuperset(found):
                return None
            private.append(name)
    return Sharing(reductions, private)


def _is_read_after(name: str, loop: ast.stmt, function: ast.FunctionDef) -> bool:
    later = function.body[function.body.index(loop) + 1 :]
    return not _sets_before_reading(later, {name}, set())
