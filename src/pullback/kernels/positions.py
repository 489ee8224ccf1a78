"""Where the steps of a loop touch an array. It reads the trees of both `gast` and `ast`."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

import gast

_ONE = "1"


class Positions:
    """Reads an index as a sum of multiples of the loop's counter, of variables that the loop leaves alone, and of 1."""

    def __init__(self, counter: str, nodes: list[Any], carried: Container[str] = ()) -> None:
        """`nodes` are all of the loop's. Only the variables `carried` are read as an earlier step left them."""
        names = (node for node in nodes if isinstance(node, ast.Name | gast.Name))
        self.counter = counter
        self.stores = Counter(node.id for node in names if isinstance(node.ctx, ast.Store | gast.Store))
        assignments = (node for node in nodes if isinstance(node, ast.Assign | gast.Assign))
        values = {getattr(node.targets[0], "id", ""): node.value for node in assignments}
        self.values = {name: value for name, value in values.items() if name not in carried}

    def shifts(self, indices: Iterable[Any]) -> list[int] | None:
        """If the indices move with the counter and differ only by constants, those constants.

        Two of them then meet in steps whose counters differ by as much as their constants, the other way.
        """
        forms = [self._terms(index) or {} for index in indices]
        direction = forms[0].get(self.counter, 0)
        shifts = [direction * form.pop(_ONE, 0) for form in forms]
        return shifts if abs(direction) == 1 and all(form == forms[0] for form in forms) else None

    def offset(self, index: Any) -> int | None:
        """By how much an index exceeds the counter, if that is a constant."""
        form = self._terms(index) or {}
        constant = form.pop(_ONE, 0)
        return constant if form == {self.counter: 1} else None

    def _terms(self, node: Any) -> dict[str, int] | None:
        match node:
            case ast.Constant(value=int(value)) | gast.Constant(value=int(value)):
                return {_ONE: value}
            case ast.Name(id=name) | gast.Name(id=name):
                if self.stores[name] == (name == self.counter):
                    return {name: 1}
                return self._terms(self.values.get(name)) if self.stores[name] == 1 else None
            case ast.Call(func=ast.Name(id="own"), args=[counter]):
                return self._terms(counter)
            case ast.BinOp() | gast.BinOp() if sign := {"Add": 1, "Sub": -1}.get(type(node.op).__name__):
                left, right = self._terms(node.left), self._terms(node.right)
                return left and right and {key: left.get(key, 0) + sign * right.get(key, 0) for key in left | right}
        return None
