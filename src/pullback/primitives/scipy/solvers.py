"""The solvers of `scipy.linalg`, and the factorisations that serve them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from pullback.primitives.registry import Sample, composite, jvp, non_differentiable, refused, rule, sample, usual
from pullback.primitives.samples import complex_, positive_definite, real, regular
from pullback.primitives.scipy.common import limited, untracked
from pullback.primitives.staging import as_doubles, assume, assume_finite, pinned
from pullback.support import unbroadcast
from pullback.support.matrices import cholesky_cotangent, cofactors, per_matrix
from pullback.support.scipy.solvers import (
    band_cotangent,
    banded_transposed,
    lu_cotangent,
    matrix_cotangent,
    onto_structure,
    row_order,
    solve_transposed,
    toeplitz_cotangent,
    triangular_cotangent,
    triangular_transposed,
)
from pullback.support.scipy.stacks import for_each, side_axes

_PATTERNS = ("gen", "sym", "her", "pos", "diagonal", "tridiagonal", "upper triangular", "lower triangular")


@limited(
    linalg.solve,
    only={"assume_a": (None, *_PATTERNS, "general", "symmetric", "hermitian", "positive definite", "banded")},
    samples=lambda: [
        sample(regular(3, 3), real(3), transposed=True),
        sample(regular(2, 3, 3), real(3)),
        sample(regular(3, 3), real(2, 3, 2)),
        sample(regular(3, 3), real(3), lower=True, assume_a="pos"),
        *(sample(regular(3, 3) + 1j * np.triu(real(3, 3), 1), real(3, 2), assume_a=each) for each in _PATTERNS),
    ],
    typed=True,
)
def solve(
    dy: Any,
    y: Any,
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    if np.size(a) == 1:
        # SciPy divides by it, whatever the shapes.
        db = dy / np.reshape(a, ())
        return np.reshape(-np.sum(db * y), np.shape(a)), unbroadcast(db, np.shape(b))
    db = solve_transposed(a, dy, np.ndim(b), assume_a, lower, transposed)
    da = onto_structure(matrix_cotangent(db, y, np.ndim(b), np.shape(a), transposed), assume_a, lower)
    return da, unbroadcast(db, np.shape(b))


@limited(
    linalg.solve_triangular,
    samples=lambda: [
        sample(regular(3, 3), real(3)),
        sample(regular(2, 3, 3), real(3), lower=True),
        sample(real(3, 3), real(3, 2), unit_diagonal=True),
        *(sample(regular(3, 3) + complex_(3, 3), complex_(3, 2), trans, True) for trans in ("N", 1, "C")),
    ],
    typed=True,
    reorders=True,
)
def solve_triangular(
    dy: Any,
    y: Any,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    db = triangular_transposed(a, dy, np.ndim(b), trans, lower, unit_diagonal)
    da = triangular_cotangent(db, y, np.ndim(b), np.shape(a), trans, lower, unit_diagonal)
    return da, unbroadcast(db, np.shape(b))


@limited(
    linalg.inv,
    samples=lambda: [sample(complex_(3, 3)), sample(positive_definite(3), assume_a="pos", lower=True)],
    typed=True,
)
def inv(
    dy: Any,
    y: Any,
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: Any = None,
    lower: bool = False,
) -> Any:
    return onto_structure(-y.mT @ dy @ y.mT, assume_a, lower)


@limited(linalg.det, samples=lambda: [sample(real(3, 3)), sample(complex_(2, 2, 2))])
def det(dy: Any, y: Any, a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return per_matrix(dy) * cofactors(a, np.linalg.det(a))


def _definite() -> list[Sample]:
    return [sample(positive_definite(3)), sample(positive_definite(3) + 0.2 * complex_(3, 3), lower=True)]


@limited(linalg.cholesky, samples=_definite, typed=True)
def cholesky(dy: Any, y: Any, a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    if np.ndim(a) < 2:
        return np.reshape(cholesky_cotangent(dy, y, lower), np.shape(a))
    return cholesky_cotangent(dy, y, lower)


# Older versions of SciPy leave it as it was, and newer ones clear it.
_KEEPS_OTHER_TRIANGLE = bool(linalg.cho_factor(np.array([[2.0, 1.0], [1.0, 2.0]]))[0][1, 0])


@limited(linalg.cho_factor, samples=_definite)
def cho_factor(
    dy: Any, y: Any, a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    if not _KEEPS_OTHER_TRIANGLE:
        return cholesky_cotangent(dy[0], y[0], lower)
    untouched = np.triu(dy[0], 1) if lower else np.tril(dy[0], -1)
    return cholesky_cotangent(dy[0], y[0], lower) + untouched


@usual(linalg.cho_factor)
def _usual_cho_factor(a: Any, lower: Any = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """Static code must know which triangle holds the factor."""
    if np.ndim(a) != 2:
        return NotImplemented
    factor = linalg.cholesky(a, pinned(lower), check_finite=check_finite)
    if _KEEPS_OTHER_TRIANGLE:
        factor = factor + (np.triu(a, 1) if pinned(lower) else np.tril(a, -1))
    return factor, pinned(lower)


@composite(
    linalg.cho_solve,
    samples=lambda: [sample((regular(3, 3), False), real(3)), sample((regular(3, 3), True), complex_(3, 2))],
)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    c, lower = c_and_lower
    if np.ndim(c) > 2:
        return for_each(
            lambda c, lower, b: cho_solve((c, bool(lower)), b, check_finite=check_finite),
            (c, lower, b),
            (2, 0, side_axes(b)),
        )
    half = linalg.solve_triangular(c, b, "N" if lower else "C", lower, check_finite=check_finite)
    return linalg.solve_triangular(c, half, "C" if lower else "N", lower, check_finite=False)


@usual(linalg.cho_solve)
def _usual_cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    return cho_solve((c_and_lower[0], pinned(c_and_lower[1])), b, False, check_finite)


@usual(linalg.det)
def _usual_det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    assume_finite(matrix := as_doubles(a))
    return np.linalg.det(matrix)


@jvp(linalg.solve_triangular)
def _solve_triangular(
    dx: Any, y: Any, a: Any, b: Any, trans: Any = 0, lower: bool = False, *, check_finite: bool = True
) -> Any:
    return (
        -linalg.solve_triangular(a, _triangle_times(dx, y, trans, lower), trans, lower, check_finite=False),
        linalg.solve_triangular(a, dx, trans, lower, check_finite=False),
    )


@jvp(linalg.cholesky)
def _cholesky(dx: Any, y: Any, a: Any, lower: bool = False, *, check_finite: bool = True) -> Any:
    if np.ndim(a) < 2:
        return dx / (2 * y)
    root, given = (y, dx) if lower else (np.swapaxes(y, -1, -2), np.swapaxes(dx, -1, -2))
    whole = np.tril(given) + np.swapaxes(np.tril(given, -1), -1, -2)
    half = linalg.solve_triangular(root, whole, lower=True, check_finite=False)
    inner = linalg.solve_triangular(root, np.swapaxes(half, -1, -2), lower=True, check_finite=False)
    found = root @ (0.5 * (np.tril(inner) + np.tril(inner, -1)))
    return found if lower else np.swapaxes(found, -1, -2)


@jvp(linalg.inv)
def _inv(dx: Any, y: Any, a: Any, *, check_finite: bool = True) -> Any:
    return -y @ dx @ y


def _triangle_times(a: Any, y: Any, trans: Any, lower: bool) -> Any:
    triangle = np.tril(a) if lower else np.triu(a)
    triangle = triangle if trans in (0, "N") else np.swapaxes(triangle, -1, -2)
    return (triangle @ y[..., None])[..., 0] if np.ndim(y) < np.ndim(a) else triangle @ y


def _unpivoted() -> list[Any]:
    return [real(3, 3), complex_(4, 2), real(2, 4)]


@limited(linalg.lu_factor, samples=lambda: [sample(a) for a in _unpivoted()], typed=True, doubts=True, reorders=True)
def lu_factor(dy: Any, y: Any, a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return lu_cotangent(dy[0], y[0], y[1])


@composite(
    linalg.lu_solve,
    samples=lambda: [sample(linalg.lu_factor(complex_(3, 3)), real(3, 2), trans) for trans in (0, 1, 2)],
)
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    lu, pivots = lu_and_piv
    if np.ndim(lu) > 2 or np.ndim(b) > 2:
        return for_each(
            lambda lu, pivots, b: lu_solve((lu, pivots), b, trans, check_finite=check_finite),
            (lu, pivots, b),
            (2, 1, side_axes(b)),
        )
    order = row_order(pivots, len(b))
    if trans == 0:
        half = linalg.solve_triangular(lu, np.asarray(b)[order], 0, True, True, check_finite=check_finite)
        return linalg.solve_triangular(lu, half, check_finite=False)
    half = linalg.solve_triangular(lu, b, trans, check_finite=check_finite)
    return linalg.solve_triangular(lu, half, trans, True, True, check_finite=False)[np.argsort(order)]


@composite(
    linalg.lu,
    samples=lambda: [
        *map(sample, _unpivoted()),
        sample(real(3, 3), True),
        sample(real(4, 3), p_indices=True),
    ],
)
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    if np.ndim(a) > 2:
        return tuple(for_each(lambda each: lu(each, permute_l, False, check_finite, p_indices), (a,), (2,)))
    both, pivots = linalg.lu_factor(a, check_finite=check_finite)
    rows, count = len(both), min(both.shape)
    lower = np.tril(both[:, :count], -1) + np.eye(rows, count, dtype=both.dtype)
    upper, places = np.triu(both[:count]), np.argsort(row_order(pivots, rows))
    if permute_l:
        return lower[places], upper
    return (
        places.astype(int if both.shape == (1, 1) else np.int32)
        if p_indices
        else np.eye(rows, dtype=both.real.dtype)[places],
        lower,
        upper,
    )


def _solve_bands(ab: Any, b: Any, widths: Any, check_finite: bool) -> Any:
    return linalg.solve_banded(widths, ab, b, check_finite=check_finite)


def _bands() -> Any:
    return real(4, 5) + np.array([[0], [0], [7], [0]])


@rule(
    _solve_bands,
    samples=lambda: [sample(_bands(), real(5), (1, 2), True)],
    typed=lambda ab, b, *_: ab[0, 0] * b,
    reorders=True,
)
def solve_bands(dy: Any, y: Any, ab: Any, b: Any, widths: Any, check_finite: bool) -> Any:
    db = banded_transposed(widths, ab, dy)
    return band_cotangent(widths, db, y), db


@composite(linalg.solve_banded, samples=lambda: [sample((1, 2), _bands(), complex_(5, 2))])
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    if np.ndim(ab) > 2 or np.ndim(b) > 2:
        return for_each(lambda ab, b: _solve_bands(ab, b, l_and_u, check_finite), (ab, b), (2, side_axes(b)))
    return _solve_bands(ab, b, l_and_u, check_finite)


@composite(
    linalg.solveh_banded,
    samples=lambda: [sample(_bands()[:3] + 0.3j, real(5)), sample(_bands()[2:], real(5, 2), lower=True)],
)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    ab = np.asarray(ab)
    if ab.ndim > 2:
        return for_each(partial(solveh_banded, lower=lower, check_finite=check_finite), (ab, b), (2, side_axes(b)))
    # It raises unless the matrix is positive definite.
    untracked(linalg.cholesky_banded, ab, lower=lower, check_finite=check_finite)
    stored = list(ab if lower else ab[::-1])
    mirrored = [np.roll(np.conjugate(stored[k]), k if lower else -k) for k in range(1, len(ab))]
    bands = [*mirrored[::-1], stored[0].real, *stored[1:]]
    widths = (len(mirrored), len(mirrored))
    return linalg.solve_banded(widths, np.stack(bands if lower else bands[::-1]), b, check_finite=False)


def _is_definite(ab: Any, lower: bool) -> bool:
    return bool(linalg.cholesky_banded(ab, lower=lower).size)


non_differentiable(_is_definite, typed=lambda *_: True)


@usual(linalg.solveh_banded)
def _usual_solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    stored = as_doubles(ab)
    assume(stored.ndim == 2 and _is_definite(stored, lower))
    stored, width, n = stored if lower else stored[::-1], len(stored) - 1, stored.shape[1]
    assume(width < n)
    bands = np.zeros((2 * width + 1, n))
    for k in range(width + 1):
        band = stored[k, : n - k] if lower else stored[k, k:]
        bands[width - k, k:] = band
        bands[width + k, : n - k] = band
    return linalg.solve_banded((width, width), bands, b, check_finite=check_finite)


refused(
    linalg.cholesky_banded,
    linalg.cho_solve_banded,
    reason="banded Cholesky factors have no rule",
    remedy="use scipy.linalg.solveh_banded",
)


def _solve_toeplitz(diagonals: Any, b: Any) -> Any:
    return linalg.solve_toeplitz((diagonals[len(b) - 1 :], diagonals[len(b) - 1 :: -1]), b)


@rule(_solve_toeplitz, samples=lambda: [sample(real(5) + 6 * np.eye(5)[2], real(3, 2))], typed=True, guessed=True)
def solve_diagonals(dy: Any, y: Any, diagonals: Any, b: Any) -> Any:
    db = _solve_toeplitz(diagonals[::-1], dy)
    return toeplitz_cotangent(db, y), db


@composite(
    linalg.solve_toeplitz,
    samples=lambda: [sample(np.array([6, 1 + 1j, 0.5]), real(3)), sample(([6.0, 1.0], real(2)), real(2, 3))],
)
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    column, row = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, np.conjugate(c_or_cr))
    return for_each(_from_column_and_row, (np.atleast_1d(column), np.atleast_1d(row), b), (1, 1, side_axes(b)))


@usual(linalg.solve_toeplitz)
def _usual_solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    column, row = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, c_or_cr)
    assume(np.ndim(column) == np.ndim(row) == 1 and np.ndim(b) in (1, 2))
    return _from_column_and_row(as_doubles(column), as_doubles(row), as_doubles(b))


def _from_column_and_row(column: Any, row: Any, b: Any) -> Any:
    if not len(column) == len(row) == len(b):
        raise ValueError("the column, the row and the right-hand side must have one length")
    return _solve_toeplitz(np.concatenate([row[:0:-1], column]), b)
