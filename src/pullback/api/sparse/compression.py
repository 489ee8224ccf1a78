"""Fills in a pattern from the products of the matrix with one vector for each colour."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pullback.api.directions import MOST_AT_ONCE, Products
from pullback.api.passes import dispatched
from pullback.api.sparse.colouring import Colouring, Colours
from pullback.errors import ArgumentValueError
from pullback.support.graphs import Integers


class _Block(NamedTuple):
    """Some of the colours of one mode, and the places among their products that are entries."""

    is_forward: bool
    colours: Colours
    taken: range
    places: Integers

    def vectors(self) -> Any:
        made = (self.colours.of == np.array(self.taken)[:, None]).astype(float)
        made.flags.writeable = False
        return made


class Compression:
    def __init__(self, pattern: sparse.csr_array, colouring: Colouring) -> None:
        if max(pattern.nnz, *pattern.shape) < 2**31:
            # SciPy would otherwise search and convert them for each matrix.
            pattern.indices, pattern.indptr = pattern.indices.astype(np.int32), pattern.indptr.astype(np.int32)
        self.pattern, self.blocks, entries, start = pattern, list[_Block](), [], 0
        step = max(MOST_AT_ONCE // max(*pattern.shape, 1), 1)
        for is_forward, colours, length in zip((True, False), colouring[:2], pattern.shape, strict=True):
            for first in range(0, colours.number, step):
                taken = range(first, min(first + step, colours.number))
                end = start + len(taken) * length
                entries.append(np.flatnonzero((colouring.places >= start) & (colouring.places < end)))
                self.blocks.append(_Block(is_forward, colours, taken, colouring.places[entries[-1]] - start))
                start = end
        self.order = np.argsort(np.concatenate(entries)) if len(entries) > 1 else None
        self.kept = [block.vectors() for block in self.blocks[:2]]

    def needs(self, is_forward: bool) -> bool:
        return any(block.is_forward == is_forward for block in self.blocks)

    def matrix(self, pushed: Products, pulled: Products, dtype: np.dtype[Any]) -> sparse.csr_array:
        take, parts = dispatched(np.take), []
        for at, block in enumerate(self.blocks):
            vectors = self.kept[at] if at < len(self.kept) else block.vectors()
            parts.append(take((pushed if block.is_forward else pulled)(vectors), block.places))
        if self.order is not None:
            parts = [take(dispatched(np.concatenate)(parts), self.order)]
        return holding(self.pattern, dispatched(np.asarray)(parts[0], dtype) if parts else np.zeros(0, dtype))

    def verify(self, matrix: sparse.csr_array, pushed: Products, pulled: Products) -> None:
        """An entry that a pattern lacks is lost, or added to another. One more product shows that."""
        is_forward = self.needs(True)
        matrix = matrix if is_forward else matrix.T
        vector = np.random.default_rng(0).uniform(1, 2, matrix.shape[1])
        with np.errstate(all="ignore"):
            found, sizes = (pushed if is_forward else pulled)(vector[None])[0], abs(matrix) @ vector
            eps = np.finfo(matrix.dtype).eps
            rounding = np.sqrt(eps) * sizes + 1e3 * eps * np.max(sizes, initial=0, where=np.isfinite(sizes))
            wrong = np.flatnonzero(np.abs(found - matrix @ vector) > rounding)
        if len(wrong):
            raise ArgumentValueError(
                f"the pattern given as `sparse=` lacks an entry in {'row' if is_forward else 'column'} {wrong[0]}",
                "give every entry that can be non-zero, or pass sparse=True to have them found",
            )


def holding(pattern: sparse.csr_array, entries: Any) -> sparse.csr_array:
    """The caller may change it in place, so it shares nothing with the pattern."""
    return dispatched(sparse.csr_array)((entries, pattern.indices.copy(), pattern.indptr.copy()), shape=pattern.shape)
