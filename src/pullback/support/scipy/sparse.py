"""Where a sparse matrix keeps its entries, and products and solves with a matrix given as triplets."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from scipy import sparse

from pullback.support.shapes import Shape

_BLOCK, _FEW = 1 << 20, 4000


def holding(matrix: Any, data: Any) -> Any:
    """A matrix that shares the pattern of `matrix`."""
    twin = copy.copy(matrix)
    twin.data = data
    return twin


def positions(matrix: Any) -> tuple[Any, Any, Any]:
    """The row and column of each entry, and its index in the flat `data`: None if that is just its number."""
    if matrix.ndim > 2:
        # All axes but the last count as one.
        return np.ravel_multi_index(matrix.coords[:-1], matrix.shape[:-1]), matrix.coords[-1].copy(), None
    if matrix.format == "coo":
        return matrix.row.copy(), matrix.col.copy(), None
    if matrix.format in ("csr", "csc") and len(matrix.data) == matrix.indptr[-1]:
        major = np.repeat(np.arange(len(matrix.indptr) - 1, dtype=matrix.indices.dtype), np.diff(matrix.indptr))
        return (major, matrix.indices.copy(), None) if matrix.format == "csr" else (matrix.indices.copy(), major, None)
    labels = holding(matrix, np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)).tocoo(copy=True)
    return labels.row, labels.col, labels.data - 1


def assembled(data: Any, rows: Any, columns: Any, shape: Shape) -> Any:
    return sparse.coo_array((data, (rows, columns)), shape)


def times(data: Any, x: Any, rows: Any, columns: Any, shape: Shape) -> Any:
    # Making a matrix takes as long as a few thousand products.
    if x.ndim == 1 and 0 < len(data) < _FEW and data.dtype == x.dtype == np.float64:
        with np.errstate(all="ignore"):
            return np.bincount(rows, data * x[columns], shape[0])
    return np.reshape(assembled(data, rows, columns, shape) @ x, (shape[0], *x.shape[1:]))


def transposed_times(data: Any, dy: Any, rows: Any, columns: Any, shape: Shape) -> Any:
    found = times(data, dy, columns, rows, shape[::-1])
    if np.isnan(found).any():
        # SciPy's product knows nothing of strong zeros.
        found = np.zeros_like(found)
        np.add.at(found, columns, (data * dy[rows].T).T)
    return found


def sampled_product(left: Any, right: Any, rows: Any, columns: Any) -> Any:
    """The entries of `left @ right.T` at these positions alone."""
    if left.ndim == 1:
        return left[rows] * right[columns]
    step = max(_BLOCK // max(left.shape[1], 1), 1)
    blocks = [slice(start, start + step) for start in range(0, max(len(rows), 1), step)]
    return np.concatenate([np.einsum("ij,ij->i", left[rows[each]], right[columns[each]]) for each in blocks])


def summed_into(data: Any, slots: Any, count: int) -> Any:
    if np.iscomplexobj(data):
        return (np.bincount(slots, data.real, count) + 1j * np.bincount(slots, data.imag, count)).astype(data.dtype)
    return np.bincount(slots, data, count).astype(data.dtype)


def meeting_pairs(left: Any, right: Any) -> tuple[Any, Any]:
    """Every `i` and `j` for which `left[i] == right[j]`."""
    order = np.argsort(right, kind="stable")
    low = np.searchsorted(right[order], left, "left")
    counts = np.searchsorted(right[order], left, "right") - low
    i = np.repeat(np.arange(len(left)), counts)
    return i, order[np.arange(len(i)) + (low - np.cumsum(counts) + counts)[i]]
