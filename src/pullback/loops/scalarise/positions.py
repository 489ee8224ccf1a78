"""NumPy's functions that make indices, in terms of elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.loops.scalarise.arrays import Array, Arrays
from pullback.loops.scalarise.expansions import DType, as_array, expands
from pullback.loops.scalarise.indexing import Slice, subscripted
from pullback.loops.scalarise.masks import nonzero


@expands("nonzero")
def _nonzero(code: Arrays, result: DType, a: Array, /) -> list[Array]:
    return nonzero(code, a)


@expands(np.ix_)
def _open_mesh(code: Arrays, result: DType, *vectors: Any) -> Any:
    found = []
    for at, vector in enumerate(as_array(code, each) for each in vectors):
        if vector.ndim != 1:
            raise NotStatic("it makes a mesh of other than vectors")
        positions = nonzero(code, vector)[0] if vector.dtype.kind == "b" else vector
        index = [Slice(None, None, None) if axis == at else None for axis in range(len(vectors))]
        found.append(subscripted(code, positions, index))
    return found
