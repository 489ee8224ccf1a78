"""Sums and products with sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import sparse

from pullback.primitives.registry import composite, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.primitives.scipy.common import refuse
from pullback.primitives.scipy.sparse_entries import (
    example,
    from_triplets,
    method,
    pattern_of,
    stand_in_for,
    triplets,
    with_data,
)
from pullback.support.higher_order import varies
from pullback.support.scipy.sparse import meeting_pairs, sampled_product, summed_into, times, transposed_times


@rule(times, samples=lambda: [sample(complex_(3), real(3, 2), np.array([0, 1, 0]), np.array([2, 0, 1]), (2, 3))])
def product(dy: Any, y: Any, data: Any, x: Any, rows: Any, columns: Any, shape: Any) -> Any:
    return sampled_product(dy, x, rows, columns), transposed_times(data, dy, rows, columns, shape)


def _require_matrix(*operands: Any) -> None:
    if any(sparse.issparse(operand) and operand.ndim != 2 for operand in operands):
        refuse("a sparse array without exactly two axes", "reshape it to a matrix")


def _times_dense(matrix: Any, x: Any, transposed: bool) -> Any:
    data, rows, columns = triplets(matrix)
    if x.ndim > 2 and matrix.format == "coo":
        refuse("a product of a sparse matrix and a stack", "reshape the stack to a matrix")
    if x.ndim not in (1, 2) or len(x) != matrix.shape[not transposed]:
        raise ValueError(f"matmul: dimension mismatch between {matrix.shape} and {x.shape}")
    if transposed:
        return times(data, x, columns, rows, matrix.shape[::-1])
    return times(data, x, rows, columns, matrix.shape)


def _dense(other: Any) -> Any:
    if isinstance(other, np.matrix):
        refuse("an np.matrix", "convert it with np.asarray")
    return np.asarray(other)


def _entries(matrix: Any) -> tuple[Any, Any, Any]:
    """Between sparse operands, SciPy first adds up repeats in their own dtype, where True + True is 1."""
    return triplets(matrix.tocsr() if matrix.dtype.kind in "biu" else matrix)


@method("__matmul__", (real(3),), (complex_(3, 2),))
def matmul(self: Any, other: Any) -> Any:
    _require_matrix(self, other)
    if not sparse.issparse(other):
        return _times_dense(self, _dense(other), False)
    like = stand_in_for(self) @ stand_in_for(other)
    (left, rows, inner), (right, middle, columns) = _entries(self), _entries(other)
    i, j = meeting_pairs(inner, middle)
    return from_triplets(left[i] * right[j], rows[i], columns[j], like)


@method("__rmatmul__", (real(3),), (real(2, 3),))
def reflected_matmul(self: Any, other: Any) -> Any:
    _require_matrix(self)
    return other @ self if sparse.issparse(other) else _times_dense(self, _dense(other).T, True).T


def _is_scalar(value: Any) -> bool:
    return not sparse.issparse(value) and np.ndim(value) == 0


@method("multiply", (2,))
def multiply(self: Any, other: Any) -> Any:
    if _is_scalar(other):
        return with_data(self, (self.tocoo() if self.format in ("lil", "dok") else self).data * other)
    _require_matrix(self, other)
    like = stand_in_for(self).multiply(stand_in_for(other))
    if like.shape != self.shape or not sparse.issparse(like):
        refuse("a product that broadcasts a sparse matrix", "multiply by a diagonal matrix")
    data, rows, columns = (_entries if sparse.issparse(other) else triplets)(self)
    if not sparse.issparse(other):
        factors = np.broadcast_to(_dense(other), self.shape)[rows, columns]
        if varies(data) and not np.isfinite(factors).all():
            # SciPy would not have stored these zeros.
            factors = np.where((data == 0) & ~np.isfinite(factors), 0, factors)
        return from_triplets(data * factors, rows, columns, like)
    factors, their_rows, their_columns = _entries(other)
    height, width = other.shape
    keys = rows.astype(np.int64) % height * width + columns % width
    i, j = meeting_pairs(keys, their_rows.astype(np.int64) * width + their_columns)
    return from_triplets(data[i] * factors[j], rows[i], columns[i], like)


@method("__mul__", (2,))
def star(self: Any, other: Any) -> Any:
    return self @ other if isinstance(self, sparse.spmatrix) and not _is_scalar(other) else self.multiply(other)


@method("__rmul__", (2,))
def reflected_star(self: Any, other: Any) -> Any:
    return other @ self if isinstance(self, sparse.spmatrix) and not _is_scalar(other) else self.multiply(other)


@method("__truediv__", (2,))
def divide(self: Any, other: Any) -> Any:
    if sparse.issparse(other):
        refuse("division by a sparse matrix", "divide its data")
    return self.multiply(np.divide(1, other) if np.ndim(other) else 1 / other)


def _combined(matrix: Any, other: Any, sign: int) -> Any:
    if _is_scalar(other):
        if other == 0 and not varies(other):
            return matrix.copy()
        refuse("adding a number to a sparse matrix", "start the sum from a sparse matrix")
    if not sparse.issparse(other):
        if isinstance(matrix, sparse.spmatrix):
            refuse("a sum that gives an np.matrix", "use csr_array in place of csr_matrix, or call toarray")
        return matrix.toarray() + _dense(other) if sign > 0 else matrix.toarray() - _dense(other)
    _require_matrix(matrix, other)
    like = stand_in_for(matrix) + stand_in_for(other) if sign > 0 else stand_in_for(matrix) - stand_in_for(other)
    (left, *here), (right, *there) = _entries(matrix), _entries(other)
    rows, columns = [np.concatenate(pair) for pair in zip(here, there, strict=True)]
    return from_triplets(np.concatenate([left, sign * right.astype(like.dtype)]), rows, columns, like)


@method("__add__", (real(3, 3),))
def add(self: Any, other: Any) -> Any:
    return _combined(self, other, 1)


@method("__sub__", (real(3, 3),))
def subtract(self: Any, other: Any) -> Any:
    return _combined(self, other, -1)


@method("__rsub__", (real(3, 3),))
def reflected_subtract(self: Any, other: Any) -> Any:
    return _combined(-self, other, 1)


@method("sum", (None,), (0,))
def total(self: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    data, rows, columns = triplets(self)
    axes = normalize_axis_tuple(tuple(range(self.ndim)) if axis is None else axis, self.ndim)
    if len(axes) == self.ndim:
        return np.sum(data, dtype=dtype)
    _require_matrix(self)
    if isinstance(self, sparse.spmatrix):
        refuse("a sum that gives an np.matrix", "use csr_array in place of csr_matrix, or multiply by ones")
    by_row = axes == (1,)
    return summed_into(np.asarray(data, dtype), rows if by_row else columns, self.shape[not by_row])


@composite(sparse.kron, samples=lambda: [sample(example(), example())])
def kron(A: Any, B: Any, format: Any = None) -> Any:
    A, B = [each if sparse.issparse(each) else sparse.coo_matrix(np.asarray(each)) for each in (A, B)]
    like = sparse.kron(pattern_of(A), pattern_of(B), format).astype(np.result_type(A.dtype, B.dtype))
    (left, rows, columns), (right, inner_rows, inner_columns) = triplets(A), triplets(B)
    rows = rows.astype(np.int64)[:, None] * B.shape[0] + inner_rows
    columns = columns.astype(np.int64)[:, None] * B.shape[1] + inner_columns
    return from_triplets(np.outer(left, right).ravel(), rows.ravel(), columns.ravel(), like)
