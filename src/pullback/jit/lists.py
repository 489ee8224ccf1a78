"""Lists at the edge of a kernel, where they become the rows of arrays, and come back from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.loops.checks import EXACT_FLOATS
from pullback.loops.scalar_ops import TAGS
from pullback.loops.scalarise.lists import Layout
from pullback.support import structures

Array = np.ndarray[Any, Any]
_CLASSES = {tag: cls for cls, tag in TAGS.items()}


def packer(layout: Layout) -> Callable[[list[Any]], Array]:
    """It raises if the rows cannot hold the items."""
    dtype, ndim = layout.dtype, 2 if layout.is_tagged else 1 + (layout.item.ndim or 0)

    def packed(items: list[Any]) -> Array:
        rows = np.array(items, dtype)
        if layout.is_tagged:
            tags = np.array([TAGS[type(item)] for item in items], np.int64)
            if not (np.abs(rows[tags % 2 == 0]) < EXACT_FLOATS).all():
                raise OverflowError("an integer is too large for the float that would hold it")
            rows = np.column_stack([rows, tags])
        if rows.ndim != ndim:
            raise ValueError("an empty list does not tell the shape of its items")
        return rows

    return packed


def unpacked(layout: Layout, rows: Array) -> list[Any]:
    if layout.is_tagged:
        found = [_CLASSES[tag](value) for value, tag in rows.tolist()]
        if any(not abs(int(each)) < EXACT_FLOATS for each in found if isinstance(each, int | np.integer)):
            raise OverflowError("an integer has outgrown the float that held it")
        return found
    if layout.item.may_be_array:
        return [row.copy() for row in rows]
    return list(rows) if any(issubclass(kind.cls, np.generic) for kind in layout.item.members) else rows.tolist()


def cotangent_rows(layout: Layout, cotangents: dict[int, Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    rows = np.zeros(shape, dtype)
    # Items that were appended after the kernel may have left their cotangents behind.
    if places := [at for at in cotangents if at < len(rows)]:
        (rows[:, 0] if layout.is_tagged else rows)[places] = [cotangents[at] for at in places]
    return rows


def add_rows(layout: Layout, cotangents: dict[int, Any], rows: Array) -> None:
    found = rows[:, 0] if layout.is_tagged else rows
    structures.add_items(cotangents, found if found.ndim > 1 else found.tolist())
