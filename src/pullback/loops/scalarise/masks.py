"""Boolean masks, as the positions of their true elements."""

from __future__ import annotations

import operator

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom, Var
from pullback.loops.scalarise.arrays import Array, Arrays, Index
from pullback.loops.scalarise.scalars import ONE, ZERO

INDEX = np.dtype(np.intp)


def nonzero(code: Arrays, mask: Array) -> list[Array]:
    """The positions along each axis, in C order. All uses of one mask share them."""
    if not mask.ndim:
        raise NotStatic("a mask has no axes")
    key = ("nonzero", mask, *(code.versions.get(buffer, 0) for buffer in mask.reads))
    return code.cse(key, lambda: _compacted(code, mask))


def _compacted(code: Arrays, mask: Array) -> list[Array]:
    """Each position is written, and kept only if the count then moves past it. So there is no branch to mispredict."""
    lists = [code.allocate((code.size(mask.shape),), INDEX, "positions") for _ in mask.shape]

    def step(index: Index, counts: list[Atom]) -> list[Atom]:
        for positions, at in zip(lists, index, strict=True):
            code.store(positions, (counts[0],), at)
        is_set = code.cast(code.element(mask, index), np.dtype(bool))
        return [code.integer(operator.add, counts[0], code.choose(is_set, ONE, ZERO, INDEX))]

    (count,) = code.fold(mask.shape, [ZERO], step, is_map=False)
    if isinstance(count, Var):
        code.vary(count)
    found = [code.view(positions, (count,), lambda index: index) for positions in lists]
    code.limits.update(zip(found, mask.shape, strict=True))
    return found
