"""Whether the steps of a loop can run side by side, and what each thread then needs of its own."""

from __future__ import annotations

import ast
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from pullback.kernels.positions import Positions
from pullback.kernels.statements import index_of

# The calls that give an array.
MAKERS = ("np.empty", "np.zeros", "array_at")
LONGEST_REACH = 16


@dataclass
class Sharing:
    # The scalars that the loop only adds to or takes an extreme into, each with "add", "fmax" or "fmin".
    reductions: dict[str, str]
    # The arrays to whose elements several steps add.
    private: list[str]
    # Steps that are at most this far apart may add to one element of another array, as in the reverse of a stencil.
    reach: int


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
    """Only a loop that is marked `prange`, with a plain count, is considered."""
    if not hasattr(loop, "iter") or ast.unparse(loop.iter.func) != "prange":
        return None
    if any(isinstance(each, ast.Call) for each in walk(loop.iter)[1:]):
        return None
    nodes, counter, reductions = walk(loop), loop.target.id, reductions_of(loop)
    changing, inside = _names(loop, ast.Store) - reductions.keys(), set(nodes)
    outside = {each.id for each in walk(function) if isinstance(each, ast.Name) and each not in inside}
    makers = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    if not _sets_before_reading(loop.body, changing, {counter}) or not makers.isdisjoint(MAKERS):
        return None
    if any(_is_read_after(name, loop, function) for name in changing & outside):
        return None
    products = [node for node in nodes if is_product(node)]
    written = {node for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)}
    written |= {node.args[0] for node in products}
    added = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    added |= {node.args[0] for node in products if getattr(node.args[-1], "value", None) is True}
    accesses = _accesses(nodes)
    # Each step has places of its own on the tape, found from the counter.
    accesses.pop("tape", None)
    positions, sharing = Positions(counter, nodes), Sharing(reductions, [], 0)
    for name, found in accesses.items():
        reach = 0 if written.isdisjoint(found) else _reach(positions, found)
        if reach and not added.issuperset(found):
            return None
        if reach > LONGEST_REACH:
            sharing.private.append(name)
        else:
            sharing.reach = max(sharing.reach, int(reach))
    return sharing


def are_steps_apart(loop: Any, carried: set[str]) -> bool:
    """Whether an innermost loop writes an array that it uses in several places, yet no two steps meet in any array.

    `carried` has all variables that a step may read as an earlier one left them.
    """
    nodes = walk(loop)
    if any(isinstance(node, ast.For | ast.While) or is_product(node) for node in nodes[1:]):
        return False
    accesses = _accesses(nodes)
    written = {name: found for name, found in accesses.items() if any(type(x.ctx) is ast.Store for x in found)}
    if all(len(found) == 1 for found in written.values()) or not _names(loop, ast.Store).isdisjoint(accesses):
        return False
    positions = Positions(loop.target.id, nodes, carried)
    # A place on the tape is written once, and read only by the reverse pass.
    return not any(_reach(positions, found) for name, found in written.items() if name != "tape")


def is_product(node: Any) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "gemm"


def _accesses(nodes: list[Any]) -> dict[str, list[Any]]:
    """For each array, the nodes that index it or hand it whole to a product."""
    found: dict[str, list[Any]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            found[node.value.id].append(node)
    for product in filter(is_product, nodes):
        for arg in product.args[:3]:
            if isinstance(arg, ast.Name):
                found[arg.id].append(arg)
    return found


def _reach(positions: Positions, accesses: list[Any]) -> float:
    """How far apart two steps can be that touch one element."""
    indices = [index_of(x) if isinstance(x, ast.Subscript) else [] for x in accesses]
    axes = filter(None, map(positions.shifts, zip(*indices, strict=False)))
    return min((max(shifts) - min(shifts) for shifts in axes), default=math.inf)


def _is_read_after(name: str, loop: ast.stmt, function: ast.FunctionDef) -> bool:
    """Inside another loop or a branch, any mention elsewhere is taken for a read."""
    if loop not in function.body:
        return True
    later = function.body[function.body.index(loop) + 1 :]
    return not _sets_before_reading(later, {name}, set())
