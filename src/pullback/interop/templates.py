"""Trees with their arrays taken out, since a host knows only flat lists of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pullback import tree


def is_numeric(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufc"
    return isinstance(value, int | float | complex)


class Template:
    """A tree's classes and other leaves, and the paths of the leaves that were taken."""

    def __init__(self, value: Any, paths: Iterable[tree.Path]) -> None:
        self.paths = list(paths)
        self._ancestors = {path[:length] for path in self.paths for length in range(len(path))}
        self._blank = self._replaced(value, (), dict.fromkeys(self.paths))

    def filled(self, leaves: Iterable[Any]) -> Any:
        return self._replaced(self._blank, (), dict(zip(self.paths, leaves, strict=True)))

    def _replaced(self, value: Any, path: tree.Path, leaves: dict[tree.Path, Any]) -> Any:
        if path not in self._ancestors:
            return leaves.get(path, value)
        items = {key: self._replaced(item, (*path, key), leaves) for key, item in (tree.children(value) or {}).items()}
        if isinstance(value, tuple):
            return tree.tuple_like(value, items.values())
        return tree.refill(tree.blank_like(value), items)


def leaves_in(value: Any, is_leaf: Callable[[Any], bool]) -> dict[tree.Path, Any]:
    """By path. A reference to an ancestor is not followed."""
    found: dict[tree.Path, Any] = {}

    def visit(item: Any, path: tree.Path, ancestors: frozenset[int]) -> None:
        if is_leaf(item):
            found[path] = item
        elif id(item) not in ancestors:
            for key, child in (tree.children(item) or {}).items():
                visit(child, (*path, key), ancestors | {id(item)})

    visit(value, (), frozenset())
    return found


def leaf_at(derivative: Any, path: tree.Path) -> Any:
    """That of a gradient or a tangent, in which a record stands for an object."""
    for key in path:
        is_field = isinstance(derivative, tree.Record) and isinstance(key, str)
        derivative = (derivative._asdict() if is_field else tree.children(derivative) or {}).get(key)
    return derivative


def spelt(path: tree.Path) -> str:
    return "".join(f"[{key!r}]" for key in path)
