"""NumPy's functions that make indices, in terms of elements."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from pullback.errors import NotStatic
from pullback.ir import Atom, Const
from pullback.loops.scalarise.arrays import Array, Arrays, fixed
from pullback.loops.scalarise.expansions import DType, Expansion, as_array, expands, literal, shape_from, stack
from pullback.loops.scalarise.indexing import Slice, subscripted
from pullback.loops.scalarise.masks import nonzero
from pullback.loops.scalarise.scalars import ONE, ZERO
from pullback.primitives.numpy.writes import diagonal_index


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


@expands(np.argwhere)
def _argwhere(code: Arrays, result: DType, a: Array, /) -> Array:
    return stack(code, result, nonzero(code, a), ONE)


@expands(np.diag_indices)
def _diagonal(code: Arrays, result: DType, n: Atom, ndim: Any = 2) -> list[Array]:
    return [Array(shape_from(code, n), result, lambda index: index[0]) for _ in range(literal(ndim))]


@expands(np.diag_indices_from)
def _diagonal_of(code: Arrays, result: DType, arr: Array) -> list[Array]:
    return _diagonal(code, result, functools.reduce(code.require_equal, arr.shape), arr.ndim)


@expands(diagonal_index)
def _diagonal_to_fill(code: Arrays, result: DType, a: Array, wrap: Any) -> list[Array]:
    if literal(wrap):
        raise NotStatic("it wraps a diagonal")
    return _diagonal(code, result, code.least(a.shape[0], a.shape[1])) if a.ndim == 2 else _diagonal_of(code, result, a)


def _triangle(is_kept: Any, listing: Any) -> Expansion:
    def expansion(code: Arrays, result: DType, n: Atom, k: Any = ZERO, m: Any = None) -> list[Array]:
        shape = shape_from(code, (n, n if m is None else m))
        if (known := fixed((*shape, k))) and code.is_tiny(shape):
            listed = listing(known[0], known[2], known[1])
            return [code.table((Const(len(each)),), result, list(map(Const, each.tolist()))) for each in listed]
        return nonzero(code, Array(shape, np.dtype(bool), lambda at: code.test(is_kept, at[1], code.add(at[0], k))))

    return expansion


for _is_kept, _listing, _like in (
    (operator.le, np.tril_indices, np.tril_indices_from),
    (operator.ge, np.triu_indices, np.triu_indices_from),
):
    _made = expands(_listing)(_triangle(_is_kept, _listing))
    expands(_like)(lambda code, result, arr, k=ZERO, *, _=_made: _(code, result, arr.shape[0], k, arr.shape[1]))
