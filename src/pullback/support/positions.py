"""The reverse of any function that only copies elements about.

Run on arrays that hold their own positions, such a function shows where each element of its result came from.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.support.indexing import scatter_add
from pullback.support.shapes import Shape


def positions(shape: Shape, start: int = 0) -> Any:
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def positions_of_each(shapes: Sequence[Shape]) -> list[Any]:
    """Positions for several operands, numbered through."""
    found, start = [], 0
    for shape in shapes:
        found.append(positions(shape, start))
        start += math.prod(shape)
    return found


def send_back(cotangent: Any, origins: Any, shape: Shape) -> Any:
    """The cotangent of an operand of this shape: each element is added at the position that it came from."""
    cotangent = np.ravel(cotangent)
    total = np.zeros(math.prod(shape), cotangent.dtype)
    if total.size:
        scatter_add(total, np.ravel(origins), cotangent)
    return total.reshape(shape)


def send_back_to_each(cotangent: Any, origins: Any, shapes: Sequence[Shape]) -> list[Any]:
    sizes = [math.prod(shape) for shape in shapes]
    parts = np.split(send_back(cotangent, origins, (sum(sizes),)), np.cumsum(sizes[:-1], dtype=int))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def share_by_value(cotangent: Any, values: Any, operands: Sequence[Any], axis: int | None = None) -> list[Any]:
    """The cotangents of operands from which `values` were picked. Equal elements get equal shares."""
    along = axis or 0
    arrays = [np.ravel(each) if axis is None else each for each in (values, *operands)]
    distinct, labels = np.unique(np.concatenate(arrays, along), return_inverse=True, axis=axis)
    picked, *given = np.split(labels.ravel(), np.cumsum([each.shape[along] for each in arrays[:-1]]))
    rows = np.moveaxis(np.reshape(cotangent, arrays[0].shape), along, 0)
    totals = np.zeros((distinct.shape[along], *rows.shape[1:]), rows.dtype)
    np.add.at(totals, picked, rows)
    counts = np.bincount(np.concatenate(given), minlength=len(totals))
    shares = np.moveaxis((totals.T / np.maximum(counts, 1)).T, 0, along)
    return [np.take(shares, at, along).reshape(np.shape(each)) for at, each in zip(given, operands, strict=True)]
