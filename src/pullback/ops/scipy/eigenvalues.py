"""The adjoints of generalised Hermitian eigenproblems, and of those that return only part of the spectrum."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from pullback.ops.bases import in_row
from pullback.ops.decompositions import eigh_cotangent, from_spectrum, unless_tied
from pullback.ops.matrices import cholesky_cotangent, conj, dagger, from_triangle, onto_triangle
from pullback.ops.orders import vanishes, varies


def values_cotangents(dw: Any, w: Any, v: Any, lower: bool) -> tuple[Any, Any]:
    da, db = from_spectrum(conj(v), dw, v.mT), from_spectrum(conj(v), -dw * w, v.mT)
    da, db = unless_tied(da, dw, w), unless_tied(db, dw, w)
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


def pencil_cotangents(dy: Any, y: Any, a: Any, b: Any, lower: bool, by_index: Any) -> tuple[Any, Any]:
    if vanishes(dy[1]):
        return values_cotangents(dy[0], y[0], y[1], lower)
    whole = y[1].shape[-1] == y[1].shape[-2]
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
    if with_vectors and not vanishes(dy[1]):
        da = pencil_cotangents(dy, y, np.diag(d) + np.diag(e, -1), None, True, by_index)[0]
        return np.diagonal(da), np.diagonal(da, -1)
    select = "a" if by_index is None else "i"
    dw, (w, v) = (dy[0], y) if with_vectors else (dy, linalg.eigh_tridiagonal(d, e, False, select, by_index))
    if varies(w) or np.isnan(dw).any():
        da = values_cotangents(dw, w, v, True)[0]
        return np.diagonal(da), np.diagonal(da, -1)
    return (v * v) @ dw, 2 * (v[:-1] * v[1:]) @ dw
