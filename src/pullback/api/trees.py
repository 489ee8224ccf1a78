"""`destructure` and `tree_map`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pullback import tree as trees
from pullback.api.passes import dispatched, dispatching
from pullback.errors import ArgumentValueError, require_callable
from pullback.tree.choosing import Only, chooser, chosen_paths, keeping
from pullback.tree.copying import remade
from pullback.tree.mirroring import Mirroring

T = TypeVar("T")


def _flattened(tree: Any, only: Only, any_library: bool = False) -> tuple[trees.Structure, dict[trees.Path, Any]]:
    structure, leaves = trees.flatten(tree, "the tree", strict=True, any_library=any_library)
    if (chosen := chosen_paths(chooser(only), {0: tree})) is None:
        return structure, leaves
    return keeping(structure, chosen, (0,)), {path: leaf for path, leaf in leaves.items() if (0, *path) in chosen}


def destructure(tree: T, *, only: Only = None) -> tuple[np.ndarray[Any, Any], Callable[[Any], T]]:
    """All the floats of `tree` in one vector, and a differentiable function that builds a tree from such a vector.

    A tree and its gradient flatten in the same order. Leaves that `only` does not choose stay out of the vector.
    """
    structure, values = _flattened(tree, only)
    parts = [dispatched(np.ravel)(value) for value in values.values()]
    return dispatched(np.concatenate)(parts) if parts else np.zeros(0), Rebuild(tree, structure)


def _picklable(structure: trees.Structure) -> trees.Structure:
    if not isinstance(structure, trees.Node):
        return structure
    return trees.Node(object, {key: _picklable(child) for key, child in structure.children.items()}, dict)


class Rebuild:
    """Holds the tree's classes and other leaves, but none of the floats in the vector."""

    def __init__(self, tree: Any, structure: trees.Structure) -> None:
        self.template, self.structure = remade(tree, structure, float, deep=True), _picklable(structure)
        self.leaves = list(trees.leaves_of(structure).values())

    def __call__(self, flat: Any) -> Any:
        ends = list(itertools.accumulate((math.prod(leaf.shape) for leaf in self.leaves), initial=0))
        flat = dispatched(np.asarray)(flat)
        if flat.shape != (ends[-1],):
            raise ArgumentValueError(
                f"the vector has shape {flat.shape}, but the tree has {ends[-1]} floats",
                "pass a vector like the one that `destructure` gave",
            )
        made = (
            dispatched(trees.cast)(flat[start:end].reshape(leaf.shape), leaf.cls, leaf.shape, leaf.dtype)
            for leaf, (start, end) in zip(self.leaves, itertools.pairwise(ends), strict=True)
        )
        return remade(self.template, self.structure, made.__next__)


def tree_map(fn: Callable[..., Any], tree: T, /, *others: Any, only: Only = None) -> T:
    """A copy of `tree` with `fn(leaf, *the same leaf of each other tree)` for each float and float array.

    The other trees may be gradients, and where one has None or lacks a key, `fn` gets None. Leaves that `only`
    does not choose are left alone.
    """
    require_callable(fn, "write tree_map(fn, tree, *others)")
    structure, leaves = _flattened(tree, only, any_library=True)
    checks = (Mirroring(f"tree {at + 2}", "the first", "give trees of one structure") for at in range(len(others)))
    given = [check.items(structure, other) for check, other in zip(checks, others, strict=True)]
    with dispatching() as dispatch:
        made = [dispatch(fn)(leaf, *(each.get(path) for each in given)) for path, leaf in leaves.items()]
    return remade(tree, structure, iter(made).__next__)  # type: ignore[no-any-return]
