"""Copies of trees, as users get them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback import tree
from pullback.tree import tables


def remade(value: Any, structure: tree.Structure, leaf: Callable[[], Any], deep: bool = False) -> Any:
    """`value` with new floats in the order of `flatten`. A reference to an ancestor leads to that ancestor's copy.

    With `deep`, the containers and arrays that hold no floats are copied too.
    """
    return _remade(value, structure, leaf, deep, {})


def _remade(value: Any, structure: tree.Structure, leaf: Callable[[], Any], deep: bool, open_: dict[int, Any]) -> Any:
    if isinstance(structure, tree.Leaf):
        return leaf()
    if structure is None:
        if id(value) in open_:
            return open_[id(value)]
        if deep and type(value) in (np.ndarray, set):
            return value.copy()
        if not (deep and isinstance(value, list | tuple | dict | deque)):
            return value
    if structure and tables.is_table(value):
        given = tables.columns(value)
        return tables.with_columns(
            value, {key: leaf() if x else given[key].copy() for key, x in structure.children.items()}
        )
    made = open_[id(value)] = value if isinstance(value, tuple) else tree.blank_like(value)
    parts = structure.children if structure else {}
    found = tree.children(value) or {}
    items = {key: _remade(item, parts.get(key), leaf, deep, open_) for key, item in found.items()}
    del open_[id(value)]
    return tree.tuple_like(value, items.values()) if isinstance(value, tuple) else tree.refill(made, items)


def copied(value: Any, name: str = "the value", deep: bool = True) -> Any:
    """`value` with a new object for each float and float array."""
    structure, leaves = tree.flatten(value, name)
    copies = (leaf.copy("K") if isinstance(leaf, np.ndarray) else tree.reboxed(leaf) for leaf in leaves.values())
    return remade(value, structure, copies.__next__, deep)
