"""The adjoints of SciPy's dense solvers and of the LU decomposition."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from pullback.markers import stop_gradient
from pullback.support.doubts import Doubt, is_used, nan_at
from pullback.support.higher_order import undetermined
from pullback.support.matrices import as_diagonal, conj, diagonal, from_triangle, onto_triangle
from pullback.support.shapes import Shape, unbroadcast

_ZERO_PIVOT = Doubt(
    "a pivot of this LU decomposition is zero, so the later columns of L and rows of U are not smooth",
    "factor only the independent columns, or use det, lstsq or pinv",
)
_HERMITIAN = ("her", "hermitian", "pos", "positive definite")
_SYMMETRIC = ("sym", "symmetric")


def part_read(a: Any, structure: Any) -> Any:
    """The entries that a solver reads, given a pattern that it was told to assume. Its own transpose."""
    if structure == "diagonal":
        return as_diagonal(diagonal(a))
    if structure == "tridiagonal":
        return np.triu(np.tril(a, 1), -1)
    if structure in ("upper triangular", "lower triangular"):
        return np.triu(a) if structure == "upper triangular" else np.tril(a)
    return a


def onto_structure(da: Any, structure: Any, lower: bool) -> Any:
    if structure in _HERMITIAN + _SYMMETRIC:
        return onto_triangle(da, lower, structure in _HERMITIAN)
    return part_read(da, structure)


def solve_transposed(a: Any, dy: Any, b_ndim: int, structure: Any, lower: bool, transposed: bool) -> Any:
    if structure in _HERMITIAN + _SYMMETRIC:
        whole = from_triangle(a, lower, structure in _HERMITIAN)
    else:
        whole = part_read(a, structure)
    whole = whole if transposed else whole.mT
    if whole.ndim == 2 and dy.ndim <= 2:
        return linalg.solve(whole, dy, check_finite=False)
    return np.linalg.solve(whole, dy[..., None])[..., 0] if b_ndim == 1 else np.linalg.solve(whole, dy)


def matrix_cotangent(db: Any, y: Any, b_ndim: int, shape: Shape, transposed: bool = False) -> Any:
    """The cotangent of the matrix of a system, from that of its right-hand side."""
    da = -db[..., None] * y[..., None, :] if b_ndim == 1 else -db @ y.mT
    return unbroadcast(da.mT if transposed else da, shape)


def triangular_transposed(a: Any, dy: Any, b_ndim: int, trans: Any, lower: bool, unit: bool) -> Any:
    columns = dy[..., None] if b_ndim == 1 else dy
    matrix = conj(a) if trans in (2, "C") else a
    found = linalg.solve_triangular(matrix, columns, int(trans in (0, "N")), lower, unit, check_finite=False)
    return found[..., 0] if b_ndim == 1 else found


def triangular_cotangent(db: Any, y: Any, b_ndim: int, shape: Shape, trans: Any, lower: bool, unit: bool) -> Any:
    da = matrix_cotangent(db, y, b_ndim, shape, trans not in (0, "N"))
    da = np.tril(da, -int(unit)) if lower else np.triu(da, int(unit))
    return conj(da) if trans in (2, "C") else da


def row_order(pivots: Any, rows: int) -> Any:
    """The rows of a matrix in the order that LAPACK's swaps leave them."""
    order = list(range(rows))
    for row, other in enumerate(pivots.tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order, np.intp)


def lu_cotangent(dlu: Any, lu: Any, pivots: Any) -> Any:
    if lu.ndim > 2:
        return np.array([lu_cotangent(*each) for each in zip(dlu, lu, pivots, strict=True)])
    square = lu[: min(lu.shape), : min(lu.shape)]
    # A pivot is what is left of a sum of products, and has their rounding error.
    terms = np.sum(np.abs(np.tril(square, -1) * np.triu(square, 1).T), 1)
    vanished = np.abs(diagonal(square)) <= 32 * np.finfo(lu.dtype).eps * terms
    return (
        _with_zero_pivot(dlu, lu, pivots, int(np.argmax(vanished))) if vanished.any() else _eliminated(dlu, lu, pivots)
    )


def _eliminated(dlu: Any, lu: Any, pivots: Any) -> Any:
    count = min(lu.shape)
    square, dsquare = lu[:count, :count], dlu[:count, :count]

    def under_lower(x: Any) -> Any:
        return linalg.solve_triangular(square, x, 1, True, True, check_finite=False)

    def over_upper(x: Any) -> Any:
        return linalg.solve_triangular(square, x.T, check_finite=False).T

    da = np.zeros(lu.shape, np.result_type(dlu, lu))
    da[count:, :count], da[:count, count:] = over_upper(dlu[count:, :count]), under_lower(dlu[:count, count:])
    dl = np.tril(dsquare - da[:count, count:] @ lu[:count, count:].T, -1)
    du = np.triu(dsquare - lu[count:, :count].T @ da[count:, :count])
    core = np.tril(dl + np.tril(square, -1).T @ dl, -1) + np.triu(du @ np.triu(square).T)
    da[:count, :count] = over_upper(under_lower(core))
    return da[np.argsort(row_order(pivots, len(lu)))]


def _with_zero_pivot(dlu: Any, lu: Any, pivots: Any, at: int) -> Any:
    """Only the entries below that pivot, and those that follow from them, are divided by it."""
    rows, columns = np.indices(lu.shape)
    later = (rows > at) & (columns >= at)
    # The other entries have the same derivatives for any pivots from there on.
    stand_in = (rows == columns) * np.max(np.abs(stop_gradient(lu)), initial=np.finfo(lu.dtype).eps)
    found = _eliminated(dlu, np.where((columns >= at) & (rows >= columns), stand_in, lu), pivots)
    unknown = is_used(dlu, (), later, "eliminated", lu).any()
    return found + nan_at(unknown, _ZERO_PIVOT) + undetermined(dlu, later, found.shape, _ZERO_PIVOT)


def _shifted(x: Any, by: int) -> Any:
    """`x[i + by]` at each `i`, and zero beyond the ends."""
    count = max(len(x) - abs(by), 0)
    zeros = np.zeros_like(x[count:])
    return np.concatenate([x[len(x) - count :], zeros] if by > 0 else [zeros, x[:count]])


def banded_transposed(widths: Any, ab: Any, dy: Any) -> Any:
    below, above = int(widths[0]), int(widths[1])
    bands = np.array([_shifted(ab[above - offset], offset) for offset in range(-below, above + 1)])
    return linalg.solve_banded((above, below), bands, dy, check_finite=False)


def band_cotangent(widths: Any, db: Any, y: Any) -> Any:
    offsets = range(-int(widths[1]), int(widths[0]) + 1)
    return -np.array([np.sum((_shifted(db, offset) * y).reshape(len(y), -1), 1) for offset in offsets])


def toeplitz_cotangent(db: Any, y: Any) -> Any:
    """The cotangent of each diagonal of the matrix, from the top right corner to the bottom left."""
    pairs = zip(db.reshape(len(y), -1).T, y.reshape(len(y), -1).T, strict=True)
    return -sum([np.convolve(left, right[::-1]) for left, right in pairs])
