"""The usual products with a real sparse matrix of the caller's, as static code has them.

`sparse_arithmetic` has every case, in dynamic form.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from pullback.primitives.registry import usual
from pullback.primitives.scipy import sparse_arithmetic, sparse_structure  # noqa: F401  They have the entries.
from pullback.primitives.scipy.sparse_entries import implementations
from pullback.primitives.staging import (
    as_doubles,
    assume,
    at_once,
    is_partly_built,
    part_of,
    partly_built,
    structure_of,
)
from pullback.support.scipy.sparse import positions


def _pattern(matrix: Any) -> tuple[Any, ...]:
    return tuple(each if each is None else each.astype(np.intp, copy=False) for each in positions(matrix))


def _triplets(matrix: Any) -> tuple[Any, Any, Any]:
    assume(len(matrix.shape) == 2)
    if is_partly_built(matrix):
        return part_of(matrix, "triplets")  # type: ignore[no-any-return]
    data = part_of(matrix, "data")
    assume(data.dtype.kind in "fi")
    rows, columns, index = structure_of(_pattern, matrix)
    return data if index is None else data.ravel()[index], rows, columns


def _class_of_transpose(cls: type) -> type:
    return type(cls((1, 1)).T)


@usual(*implementations("__matmul__"))
def _product(self: Any, other: Any) -> Any:
    (data, rows, columns), (height, width) = _triplets(self), self.shape
    assume(isinstance(other, np.ndarray) and other.dtype.kind == "f" and 0 < other.ndim < 3)
    x = as_doubles(other)
    assume(len(x) == width)
    found = np.zeros((height, *x.shape[1:]))
    np.add.at(found, rows, (data if x.ndim == 1 else data[:, None]) * x[columns])
    return found


@usual(*implementations("transpose"))
def _transposed(self: Any) -> Any:
    data, rows, columns = _triplets(self)
    cls = at_once(_class_of_transpose, type(self))
    return partly_built(cls, _shape=(self.shape[1], self.shape[0]), triplets=(data, columns, rows))


def _scaled(matrix: Any, factor: Any) -> Any:
    data, rows, columns = _triplets(matrix)
    assume(isinstance(factor, (float, int)) and data.dtype.itemsize == 8)
    return partly_built(
        type(matrix), _shape=(matrix.shape[0], matrix.shape[1]), triplets=(data * factor, rows, columns)
    )


@usual(*implementations("__mul__"))
def _star(self: Any, other: Any) -> Any:
    return self @ other if isinstance(self, sparse.spmatrix) and np.ndim(other) else _scaled(self, other)


usual(*implementations("__rmul__"))(_scaled)
