"""The reverse of reading and writing array elements."""

from __future__ import annotations

from typing import Any

import numpy as np


def is_basic_index(index: Any) -> bool:
    """Whether an index selects each element at most once by integers and slices alone."""
    for part in index if isinstance(index, tuple) else (index,):
        if not (type(part) in (int, slice) or part is None or part is ... or isinstance(part, np.integer)):
            return False
    return True


def _may_repeat(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return not all(is_basic_index((part,)) or np.asarray(part).dtype == bool for part in parts)


def scatter_add(buffer: Any, index: Any, cotangent: Any) -> None:
    """`buffer[index] += cotangent`, where an element selected twice gets both shares."""
    if _may_repeat(index):
        np.add.at(buffer, index, cotangent)
    else:
        buffer[index] += cotangent


def take_overwritten(buffer: Any, index: Any) -> Any:
    """The cotangent of the value stored by `x[index] = value`. Zeroes it in `buffer`, the cotangent of `x`."""
    taken = buffer[index].copy()
    if taken.ndim and _may_repeat(index):
        # Of several writes to one element only the last counts. Repeating the write shows which that is.
        order = np.arange(taken.size).reshape(taken.shape)
        survivor = np.empty(buffer.shape, np.intp)
        survivor[index] = order
        taken[survivor[index] != order] = 0
    buffer[index] = 0
    return taken
