"""Whether the steps of a loop can be shared among threads, and what each thread needs of its own."""

from __future__ import annotations

import ast
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

# The calls that give an array.
MAKERS = ("np.empty", "np.zeros", "array_at")
_LONGEST_REACH = 16
_ONE = "1"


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
    accesses: dict[str, list[Any]] = defaultdict(list)
    elements = [node for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name)]
    for node in [*elements, *(arg for each in products for arg in each.args[:3] if isinstance(arg, ast.Name))]:
        accesses[ast.unparse(getattr(node, "value", node))].append(node)
    # Each step has places of its own on the tape, found from the counter.
    accesses.pop("tape", None)
    positions, sharing = _Positions(loop), Sharing(reductions, [], 0)
    for name, found in accesses.items():
        reach = 0 if written.isdisjoint(found) else positions.reach(found)
        if reach and not added.issuperset(found):
            return None
        if reach > _LONGEST_REACH:
            sharing.private.append(name)
        else:
            sharing.reach = max(sharing.reach, int(reach))
    return sharing


def is_product(node: Any) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "gemm"


class _Positions:
    """Reads an index as a sum of multiples of the loop's counter, of variables that the loop leaves alone, and of 1."""

    def __init__(self, loop: Any) -> None:
        self.counter, nodes = loop.target.id, walk(loop)
        self.stores = Counter(x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
        self.values = {getattr(x.targets[0], "id", ""): x.value for x in nodes if isinstance(x, ast.Assign)}

    def terms(self, node: Any) -> dict[str, int] | None:
        match node:
            case ast.Constant(value=int(value)):
                return {_ONE: value}
            case ast.Name(id=name) if self.stores[name] == (name == self.counter):
                return {name: 1}
            case ast.Name(id=name) if self.stores[name] == 1 and name in self.values:
                return self.terms(self.values[name])
            case ast.Call(func=ast.Name(id="own"), args=[counter]):
                return self.terms(counter)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                left, right, sign = self.terms(node.left), self.terms(node.right), 1 - 2 * isinstance(node.op, ast.Sub)
                return left and right and {key: left.get(key, 0) + sign * right.get(key, 0) for key in left | right}
        return None

    def reach(self, accesses: list[Any]) -> float:
        """How far apart two steps can be that touch one element."""
        indices = [getattr(x.slice, "elts", [x.slice]) if isinstance(x, ast.Subscript) else [] for x in accesses]
        return min(map(self._reach_along, zip(*indices, strict=False)), default=math.inf)

    def _reach_along(self, axis: tuple[Any, ...]) -> float:
        forms = [self.terms(part) or {} for part in axis]
        shifts = [form.pop(_ONE, 0) for form in forms]
        is_moving = forms[0].get(self.counter) and all(form == forms[0] for form in forms)
        return max(shifts) - min(shifts) if is_moving else math.inf


def _is_read_after(name: str, loop: ast.stmt, function: ast.FunctionDef) -> bool:
    """Inside another loop or a branch, any mention elsewhere is taken for a read."""
    if loop not in function.body:
        return True
    later = function.body[function.body.index(loop) + 1 :]
    return not _sets_before_reading(later, {name}, set())
