"""Lists, objects and gradients, as generated code builds them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pullback import tree


class Metadata(NamedTuple):
    """Stands in for an array of which an adjoint reads no element."""

    shape: tuple[int, ...]
    ndim: int
    size: int
    dtype: np.dtype[Any]


def metadata(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return Metadata(value.shape, value.ndim, value.size, value.dtype)
    return [metadata(item) for item in value] if isinstance(value, (list, tuple)) else value


def add_item(cotangents: dict[int, Any], position: int, cotangent: Any) -> None:
    """The cotangent of a list is a dict by position, so that it needs no length and no zeros."""
    cotangents[position] = cotangents[position] + cotangent if position in cotangents else cotangent


def add_items(cotangents: dict[int, Any], items: Iterable[Any] | dict[int, Any]) -> None:
    for position, cotangent in items.items() if isinstance(items, dict) else enumerate(items):
        add_item(cotangents, position, cotangent)


def pop_item(cotangents: dict[int, Any], position: int, shape: tuple[int, ...]) -> Any:
    return cotangents.pop(position) if position in cotangents else np.zeros(shape)


def list_gradient(cotangents: dict[int, Any], shapes: list[tuple[int, ...]], cls: type, dtype: Any) -> list[Any]:
    if cls is float:
        return [float(cotangents.get(position, 0.0)) for position in range(len(shapes))]
    found = [np.conjugate(cotangents[at]) if at in cotangents else None for at in range(len(shapes))]
    return [tree.cast(item, cls, shape, np.dtype(dtype)) for item, shape in zip(found, shapes, strict=True)]


def instance(cls: type, attributes: dict[str, Any]) -> Any:
    """An object whose `__init__` has already run, as part of the static code."""
    return tree.refill(object.__new__(cls), attributes)


class Unassigned:
    """In place of a variable that a region did not assign this time."""
