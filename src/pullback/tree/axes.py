"""The `in_axes` and `out_axes` of `vmap`: prefixes of trees, with an axis or None at each end."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from pullback import tree
from pullback.errors import ArgumentTypeError, ArgumentValueError


def is_axis(axes: object) -> bool:
    return axes is None or (isinstance(axes, int | np.integer) and not isinstance(axes, bool))


def require_axes(axes: object, name: str) -> None:
    if is_axis(axes):
        return
    parts = tree.children(axes)
    if parts is None or callable(axes):
        raise ArgumentTypeError(
            f"{name} is or holds {axes!r}", "give an integer or None, or a tuple, list or dict of them"
        )
    for part in parts.values():
        require_axes(part, name)


def axes_of_children(axes: Any, cls: type, keys: Collection[Any], name: str, where: str) -> list[Any]:
    """The part of `axes` for each child of a container. An object's may be a dict by attribute name."""
    if is_axis(axes):
        return [axes] * len(keys)
    parts = tree.children(axes) or {}
    fields = getattr(cls, "_fields", None)
    if fields and not isinstance(axes, tree.SEQUENCES):
        keys = fields
    elif isinstance(axes, tree.SEQUENCES) != issubclass(cls, tree.SEQUENCES):
        raise mismatch(name, f"has a {type(axes).__name__} for {where}, which is a {cls.__name__}")
    if parts.keys() != set(keys):
        has = f"{len(parts)} items" if isinstance(axes, tree.SEQUENCES) else f"the keys {list(parts)}"
        wanted = len(keys) if isinstance(axes, tree.SEQUENCES) else list(keys)
        raise mismatch(name, f"has {has} for {where}, which has {wanted}")
    return [parts[key] for key in keys]


def mismatch(name: str, problem: str) -> ArgumentValueError:
    return ArgumentValueError(f"{name} {problem}", "give one axis or None for each part, or one for the whole")


def over_leaves(value: Any, axes: Any, name: str, where: str, leaf: Callable[[Any, Any, str], Any]) -> Any:
    """`value` with `leaf(item, axis, place)` for each leaf. A container in which nothing changes is not copied."""
    ancestors: set[int] = set()

    def visit(item: Any, axes: Any, where: str) -> Any:
        if axes is None and name == "in_axes":
            return item
        _require_at_hand(item, where)
        is_leaf = id(item) in ancestors or tree.is_sparse(item) or is_array(item)
        children = None if is_leaf else tree.children(item)
        if children is None:
            if not is_axis(axes):
                raise mismatch(name, f"has a {type(axes).__name__} for {where}, which is a {type(item).__name__}")
            return leaf(item, axes, where)
        ancestors.add(id(item))
        parts = zip(children.items(), axes_of_children(axes, type(item), children, name, where), strict=True)
        made = {key: visit(child, part, f"{where}[{key!r}]") for (key, child), part in parts}
        ancestors.remove(id(item))
        if not tree.differ(made, children):
            return item
        return (
            tree.tuple_like(item, made.values())
            if isinstance(item, tuple)
            else tree.refill(tree.blank_like(item), made)
        )

    return visit(value, axes, where)


def _require_at_hand(value: object, where: str) -> None:
    """Another library's array would otherwise be taken for an object, and mapped attribute by attribute."""
    if hasattr(type(value), "__dask_graph__"):
        raise ArgumentTypeError(
            f"`vmap` cannot map or stack a lazy value, and {where} is one of Dask's",
            "call `.compute()` on it first, or batch each chunk: `x.map_blocks(vmap(f), dtype=float)`",
        )
    if hasattr(type(value), "__dlpack__") and not is_array(value):
        raise ArgumentTypeError(
            f"`vmap` cannot map or stack {where}, which is a {type(value).__name__} of another library",
            "convert it with `np.asarray`",
        )


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(type(value), "__cuda_array_interface__")
