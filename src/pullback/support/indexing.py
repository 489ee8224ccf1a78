"""The reverse of reading and writing array elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.precision import FEW_TERMS, SHORT


def is_basic_index(index: Any) -> bool:
    """Whether an index selects each element at most once by integers and slices alone."""
    for part in index if isinstance(index, tuple) else (index,):
        if not (type(part) in (int, slice) or part is None or part is ... or isinstance(part, np.integer)):
            return False
    return True


def _may_repeat(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return not all(is_basic_index((part,)) or np.asarray(part).dtype == bool for part in parts)


def _may_pile_up(index: Any) -> bool:
    """Whether an element may get many shares. Scattered rows of a large table must not cost a copy of it."""
    parts = index if isinstance(index, tuple) else (index,)
    arrays = [np.ravel(part) for part in parts if _may_repeat((part,)) and np.size(part) > FEW_TERMS]
    # Positions that differ may fall in one bin, which only errs towards the accurate sum.
    return bool(arrays) and all(np.bincount(array.astype(np.uint16)).max() > FEW_TERMS for array in arrays)


def scatter_add(buffer: Any, index: Any, cotangent: Any) -> None:
    """`buffer[index] += cotangent`, where an element selected twice gets both shares."""
    if not _may_repeat(index):
        buffer[index] += cotangent
    elif buffer.dtype in SHORT and _may_pile_up(index):
        wide = buffer.astype(np.promote_types(buffer.dtype, np.float64))
        np.add.at(wide, index, np.asarray(cotangent, wide.dtype))
        buffer[...] = wide
    else:
        np.add.at(buffer, index, cotangent)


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
