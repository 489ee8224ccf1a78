"""Which loops over rows, in the body of a loop over time, can be put off and then run together tile by tile."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pullback.kernels.machine.sharing import LONGEST_REACH, Sharing, is_product, sharing_of, walk
from pullback.kernels.positions import Positions
from pullback.kernels.statements import index_of


@dataclass
class Deferral:
    loops: dict[Any, Sharing]
    # The arrays that those loops write, and all that they use.
    written: set[str]
    used: set[str]
    # Two of their steps meet in a written array only if their counters are at most this far apart.
    reach: int

    def must_wait(self, node: Any) -> bool:
        """Whether a statement reads what the loops write, or writes what they use. A branch counts by its test."""
        match node:
            case ast.If(test=test):
                node = test
            case ast.Assign(value=ast.Call(func=ast.Attribute(attr="empty")) as call):
                node = call
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=ast.Name(id="array_at")) as call):
                node = node if name in self.written else call
        return any(name in (self.written if _is_read(use) else self.used) for name, use in _uses(node))


def deferral_of(outer: Any, function: ast.FunctionDef) -> Deferral | None:
    loops = {}
    for loop in _loops_in(outer.body):
        # What follows a check may rely on it, and a product may want all the cores for itself.
        is_plain = not any(isinstance(node, ast.Raise | ast.Expr) for node in walk(loop))
        if is_plain and (sharing := sharing_of(loop, function)) and not (sharing.reductions or sharing.private):
            loops[loop] = sharing
    written = _written(loops)
    offsets = {loop: _row_offsets(loop) for loop in loops}
    loops = {loop: loops[loop] for loop in loops if all(None not in offsets[loop][name] for name in written)}
    written = _written(loops)
    rows = ([each for loop in loops for each in offsets[loop][name]] for name in written)
    reach = max((max(found) - min(found) for found in rows), default=0)
    used = {name for loop in loops for name, use in _uses(loop) if isinstance(use, ast.Subscript)} - {"tape"}
    found = Deferral(loops, written, used, reach)
    is_test_free = not isinstance(outer, ast.While) or not found.must_wait(outer.test)
    return found if written and reach <= LONGEST_REACH and is_test_free else None


def _loops_in(block: list[Any]) -> Iterator[Any]:
    for statement in block:
        if isinstance(statement, ast.If):
            yield from _loops_in([*statement.body, *statement.orelse])
        elif isinstance(statement, ast.For):
            yield statement


def _uses(node: Any) -> Iterator[tuple[str, Any]]:
    """Each name whose elements may be touched, with the subscript that does so, or else with the name's own node."""
    uses: dict[Any, Any] = {}
    for each in walk(node):
        match each:
            case ast.Attribute(value=array) | ast.Call(func=ast.Name(id="address_of" | "len"), args=[array]):
                uses[array] = None
            case ast.Call(args=[ast.Subscript(value=array), *_]) if is_product(each):
                uses[array] = array
            case ast.Subscript(value=array):
                uses.setdefault(array, each)
            case ast.Name(id=name) if (use := uses.get(each, each)) is not None:
                yield name, use


def _is_read(use: Any) -> bool:
    return isinstance(use, ast.Subscript) and isinstance(use.ctx, ast.Load)


def _written(loops: dict[Any, Sharing]) -> set[str]:
    """A place on the tape is written once, and read only by the reverse pass."""
    stores = (node for loop in loops for node in walk(loop) if isinstance(node, ast.Subscript) and not _is_read(node))
    return {node.value.id for node in stores} - {"tape"}  # type: ignore[attr-defined]


def _row_offsets(loop: Any) -> dict[str, list[Any]]:
    """For each use of an array, by how much its first index exceeds the counter, or None if by no constant."""
    positions, found = Positions(loop.target.id, walk(loop)), defaultdict(list)
    for name, use in _uses(loop):
        found[name].append(positions.offset(index_of(use)[0]) if isinstance(use, ast.Subscript) else None)
    return found
