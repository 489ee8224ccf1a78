"""The adjoints of generalised Hermitian eigenproblems, and of those that return only part of the spectrum."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from pullback.support.bases import are_tied, in_row
from pullback.support.decompositions import eigh_cotangent, from_spectrum, through_values
from pullback.support.doubts import is_used
from pullback.support.higher_order import vanishes, varies
from pullback.support.matrices import cholesky_cotangent, conj, dagger, from_triangle, onto_triangle
from pullback.support.scipy.stacks import for_each
from pullback.support.shapes import unbroadcast


def eigh_cotangents(dy: Any, y: Any, a: Any, b: Any, lower: bool, only_values: bool, *subset: Any) -> tuple[Any, Any]:
    """For one problem or a stack. `subset` is the range of indices and that of values."""

    def of_one(dw: Any, dv: Any, w: Any, v: Any, a: Any, b: Any) -> tuple[Any, Any]:
        if only_values:
            return values_cotangents(dw, w, vectors_again(a, b, lower, *subset), lower)
        return pencil_cotangents((dw, dv), (w, v), a, b, lower, subset[0])

    results = (dy, None, y, None) if only_values else (dy[0], dy[1], y[0], y[1])
    da, db = for_each(of_one, (*results, a, b), (1, 2, 1, 2, 2, 2))
    return unbroadcast(da, np.shape(a)), None if b is None else unbroadcast(db, np.shape(b))


def values_cotangents(dw: Any, w: Any, v: Any, lower: bool) -> tuple[Any, Any]:
    da, db = through_values(conj(v), dw, conj(v), w), through_values(conj(v), -dw * w, conj(v), w)
    return onto_triangle(da, lower), onto_triangle(db, lower)


def vectors_again(a: Any, b: Any, lower: bool, by_index: Any, by_value: Any) -> Any:
    return linalg.eigh(a, b, lower=lower, subset_by_index=by_index, subset_by_value=by_value)[1]


def _completed(dy: Any, y: Any, a: Any, b: Any, lower: bool, by_index: Any) -> tuple[Any, ...]:
    """The whole spectrum and its cotangents, around the part that was returned."""
    w, v = linalg.eigh(a, b, lower=lower)
    count = len(y[0])
    if by_index is None:
        runs = np.lib.stride_tricks.sliding_window_view(w, count)
        start = int(np.argmin(np.sum(np.abs(runs - y[0]), -1)))
    else:
        start = int(by_index[0])
    part = slice(start, start + count)
    dw, dv = np.zeros_like(w), np.zeros_like(v)
    dw[part], dv[:, part], w[part], v[:, part] = dy[0], dy[1], y[0], y[1]
    return dw, dv, w, v


def _ignores_vectors(dv: Any, w: Any) -> bool:
    return vanishes(dv) and not is_used(dv, -2, are_tied(w), "vectors", w).any()


def pencil_cotangents(dy: Any, y: Any, a: Any, b: Any, lower: bool, by_index: Any) -> tuple[Any, Any]:
    whole = y[1].shape[-1] == y[1].shape[-2]
    if _ignores_vectors(dy[1], y[0]):
        return values_cotangents(dy[0], y[0], y[1], lower)
    dw, dv, w, v = (*dy, *y) if whole else _completed(dy, y, a, b, lower, by_index)
    if b is None:
        return eigh_cotangent(dw, dv, w, v, a, lower), None
    # LAPACK solves the ordinary problem for `inverse @ a @ dagger(inverse)`, whose vectors are `u`.
    root = np.linalg.cholesky(from_triangle(b, lower))
    inverse, u = np.linalg.inv(root), dagger(root) @ v
    # The entries that LAPACK makes real have picked up rounding.
    u = np.where(in_row(u, 0 if lower else -1), u.real, u)
    du = conj(inverse) @ dv
    # Only the first form is smooth where eigenvalues tie.
    reduced = inverse @ from_triangle(a, lower) @ dagger(inverse) if varies(w) else from_spectrum(u, w, dagger(u))
    half = eigh_cotangent(dw, du, w, u, reduced, lower)
    dc = 0.5 * (half + dagger(half))
    droot = -inverse.mT @ (2 * dc @ conj(reduced)) - conj(v) @ dagger(du)
    db = cholesky_cotangent(droot, root, True)
    return onto_triangle(inverse.mT @ dc @ conj(inverse), lower), db if lower else dagger(db)


def tridiagonal_cotangents(dy: Any, y: Any, d: Any, e: Any, with_vectors: bool, by_index: Any) -> tuple[Any, Any]:
    def of_one(dw: Any, dv: Any, w: Any, v: Any, d: Any, e: Any) -> tuple[Any, Any]:
        return _of_tridiagonal((dw, dv) if with_vectors else dw, (w, v), d, e, with_vectors, by_index)

    results = (dy[0], dy[1], y[0], y[1]) if with_vectors else (dy, None, y, None)
    dd, de = for_each(of_one, (*results, d, e), (1, 2, 1, 2, 1, 1))
    return unbroadcast(dd, np.shape(d)), unbroadcast(de, np.shape(e))


def _of_tridiagonal(dy: Any, y: Any, d: Any, e: Any, with_vectors: bool, by_index: Any) -> tuple[Any, Any]:
    if with_vectors and not _ignores_vectors(dy[1], y[0]):
        da = pencil_cotangents(dy, y, np.diag(d) + np.diag(e, -1), None, True, by_index)[0]
        return np.diagonal(da), np.diagonal(da, -1)
    select = "a" if by_index is None else "i"
    dw, (w, v) = (dy[0], y) if with_vectors else (dy, linalg.eigh_tridiagonal(d, e, False, select, by_index))
    if varies(w) or np.isnan(dw).any():
        da = values_cotangents(dw, w, v, True)[0]
        return np.diagonal(da), np.diagonal(da, -1)
    return (v * v) @ dw, 2 * (v[:-1] * v[1:]) @ dw
