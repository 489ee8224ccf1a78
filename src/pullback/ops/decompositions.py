"""The adjoints of eigenvalue, singular value and QR decompositions, and of least squares.

Each formula is the usual one for unconjugated cotangents. Conjugating the factors, and not the cotangents,
makes it hold for the conjugated ones of rules.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.ops.bases import (
    are_tied,
    in_row,
    onto_leading_columns,
    over_gaps,
    phase_slope,
    turned_by_others,
    with_real_entries,
)
from pullback.ops.matrices import (
    as_diagonal,
    conj,
    dagger,
    diagonal,
    from_triangle,
    onto_triangle,
    per_matrix,
    solve_upper,
)
from pullback.ops.orders import undetermined, vanishes, varies


def from_spectrum(left: Any, values: Any, right: Any) -> Any:
    return (left * values[..., None, :]) @ right


def unless_tied(found: Any, x: Any, values: Any, singular: bool = False) -> Any:
    """`found`, with a NaN second derivative through the entries of `x` that belong to tied values.

    That derivative holds a divided difference between them, which is 0/0. The NaN then comes back as the cotangent
    of those values, and must reach the entries that split the tie, although their vectors may be zero there.
    """
    if np.isnan(x).any():
        found = np.where(per_matrix(np.any(np.isnan(x) & are_tied(values, singular), -1)), np.nan, found)
    return found + undetermined(x, are_tied(values, singular), found.shape) if varies(values) else found


def eigh_cotangent(dw: Any, dv: Any, w: Any, v: Any, a: Any, lower: bool) -> Any:
    """Only a second derivative reads `a`."""
    v = conj(v)
    if vanishes(dv):
        return onto_triangle(unless_tied(from_spectrum(v, dw, dagger(v)), dw, w), lower)
    if np.iscomplexobj(v):
        dv = with_real_entries(dv, v, in_row(v, 0 if lower else -1), phase_slope(dv, v))
    if varies(w) and (tied := are_tied(w)).any():
        of_tied = np.where(tied[..., None, :], dv, 0)
        found = _through_eigenvectors(dw, of_tied, w, v) if of_tied.any() else from_spectrum(v, dw, dagger(v))
        found = found + undetermined(dv, tied[..., None, :], v.shape)
        found = found + turned_by_others(dv, v, w, conj(from_triangle(a, lower)), ~tied)
        return onto_triangle(unless_tied(found, dw, w), lower)
    return onto_triangle(_through_eigenvectors(dw, dv, w, v), lower)


def _through_eigenvectors(dw: Any, dv: Any, w: Any, v: Any) -> Any:
    return v @ (as_diagonal(dw) + over_gaps(dagger(v) @ dv, dv, w, dw)) @ dagger(v)


def eigvalsh_cotangent(dw: Any, a: Any, lower: bool) -> Any:
    w, v = np.linalg.eigh(a, "L" if lower else "U")
    return onto_triangle(unless_tied(from_spectrum(conj(v), dw, v.mT), dw, w), lower)


def eig_cotangent(dw: Any, dv: Any, w: Any, v: Any) -> Any:
    """Each eigenvector has length one, and its largest entry is real."""
    w, v = conj(w), conj(v)
    core = as_diagonal(dw)
    uses_vectors = not vanishes(dv)
    if uses_vectors:
        if np.iscomplexobj(v):
            largest = np.argmax(np.where(v.imag == 0, np.abs(v), 0), -2)
            pinned = np.arange(v.shape[-2])[:, None] == largest[..., None, :]
            dv = with_real_entries(dv, v, pinned, phase_slope(dv, v))
        turning = dagger(v) @ (dv - v * np.sum(conj(v) * dv, -2, keepdims=True).real)
        own = np.eye(w.shape[-1], dtype=bool)
        core = core + np.where(own, 0, turning) / (conj(w[..., None, :] - w[..., None]) + own)
    found = unless_tied(np.linalg.solve(dagger(v), core @ dagger(v)), dw, w)
    return unless_tied(found, w, w) if uses_vectors else found


def eigvals_cotangent(dw: Any, w: Any, a: Any) -> Any:
    again, v = np.linalg.eig(a)
    rounding = np.finfo(w.dtype).eps ** 0.5 * np.max(np.abs(w), -1, keepdims=True, initial=0)
    moved = np.abs(w - again) > rounding
    if moved.any():
        # LAPACK may find the values in another order when it also computes vectors.
        nearest = np.argmin(np.abs(again[..., None] - w[..., None, :]), -1)
        dw = np.where(moved, np.take_along_axis(dw, nearest, -1), dw)
    return unless_tied(np.linalg.solve(v.mT, dw[..., None] * v.mT), dw, again)


def svdvals_cotangent(ds: Any, a: Any, hermitian: bool = False) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False, hermitian=hermitian)
    found = unless_tied(conj(from_spectrum(u, ds, vh)), ds, s, singular=True)
    return onto_triangle(found, True) if hermitian else found


def svd_cotangent(dy: Any, y: Any, hermitian: bool = False) -> Any:
    (du, ds, dvh), s, count = dy, y[1], y[1].shape[-1]
    u, v = conj(y[0]), y[2].mT
    du, dv = onto_leading_columns(du, u, count), onto_leading_columns(dagger(dvh), v, count)
    u, v = u[..., :count], v[..., :count]
    if vanishes(du) and vanishes(dv):
        found = from_spectrum(u, ds, dagger(v))
    else:
        found = unless_tied(_through_singular_vectors(du, ds, dv, u, s, v), s, s, singular=True)
    found = unless_tied(found, ds, s, singular=True)
    return onto_triangle(found, True) if hermitian else found


def _through_singular_vectors(du: Any, ds: Any, dv: Any, u: Any, s: Any, v: Any) -> Any:
    both, dboth = np.concatenate([u, v], -2), np.concatenate([du, dv], -2)
    rows = u.shape[-2]
    if np.iscomplexobj(u):
        # The phases that LAPACK chooses make the first row of one of the two factors real.
        pinned = in_row(both, rows if (v[..., 0, :].imag == 0).all() else 0)
        dboth = with_real_entries(dboth, both, pinned, phase_slope(dboth, both))
        du, dv = dboth[..., :rows, :], dboth[..., rows:, :]
    left, right = dagger(u) @ du, dagger(v) @ dv
    apart = left - right
    core = as_diagonal(ds) + over_gaps(left + right, dboth, s, ds)
    core = core + 0.5 * (apart - dagger(apart)) / (s[..., None, :] + s[..., None])
    if rows > s.shape[-1]:
        return (u @ core + (du - u @ left) / s[..., None, :]) @ dagger(v)
    if v.shape[-2] > s.shape[-1]:
        return u @ (core @ dagger(v) + dagger(dv - v @ right) / s[..., None])
    return u @ core @ dagger(v)


def qr_cotangent(dq: Any, dr: Any, q: Any, r: Any) -> Any:
    count = min(r.shape[-2:])
    q, r, dr = conj(q), conj(r[..., :count, :]), dr[..., :count, :]
    dq, q = onto_leading_columns(dq, q, count), q[..., :count]
    if r.shape[-1] > count:
        dq = dq + q @ (r[..., count:] @ dagger(dr[..., count:]))
    square = r[..., :count]
    coupling = from_triangle(square @ dagger(np.triu(dr[..., :count])) - dagger(dq) @ q, True)
    found = dagger(solve_upper(square, dagger(dq + q @ coupling)))
    return np.concatenate([found, q @ dr[..., count:]], -1) if r.shape[-1] > count else found


def triangular_factor_cotangent(dr: Any, r: Any, a: Any) -> Any:
    """For a QR decomposition that returned no Q."""
    q, again = np.linalg.qr(a)
    count = q.shape[-1]
    q = q * np.where(diagonal(again).real * diagonal(r).real < 0, -1, 1).astype(np.int8)[..., None, :]
    return qr_cotangent(np.zeros_like(q), dr[..., :count, :], q, r[..., :count, :])


def _through_pseudo_inverse(dh: Any, a: Any, factors: Any, kept: Any) -> Any:
    """For the `dagger` of the pseudo-inverse of `a`, whose cotangent is `dh`. `factors` is the SVD of `a`."""
    u, s, vh = factors
    if not (varies(a) and kept.all()):
        return unless_tied(_through_inverted_values(dh, u, s, vh, kept), s, s, singular=True)
    # Unlike singular vectors, this is smooth where their values tie.
    inverse = np.linalg.pinv(a, 0.0)
    h, found = dagger(inverse), -dagger(inverse @ dh @ inverse)
    if a.shape[-2] > a.shape[-1]:
        return found + (dh - a @ (inverse @ dh)) @ (inverse @ h)
    return found + h @ inverse @ (dh - dh @ inverse @ a) if a.shape[-2] < a.shape[-1] else found


def _through_inverted_values(dh: Any, u: Any, s: Any, vh: Any, kept: Any) -> Any:
    """For `u @ diag(1 / s) @ vh`, whose cotangent is `dh`, with only the `kept` values inverted."""
    f = np.where(kept, 1 / np.where(kept, s, 1), 0)
    fi, fj, si, sj = f[..., None], f[..., None, :], s[..., None], s[..., None, :]
    mixed = kept[..., None] != kept[..., None, :]
    even = np.where(mixed, (fi - fj) / np.where(mixed, si - sj, 1), -fi * fj)
    odd = np.where(mixed, (fi + fj) / np.where(mixed, si + sj, 1), fi * fj)
    right = dh @ dagger(vh)
    h = dagger(u) @ right
    core = 0.5 * (even * (h + dagger(h)) + odd * (h - dagger(h)))
    if u.shape[-2] > s.shape[-1]:
        return (u @ core + (right - u @ h) * (fj * fj)) @ vh
    if vh.shape[-1] > s.shape[-1]:
        return u @ (core @ vh + (fi * fi) * (dagger(u) @ dh - h @ vh))
    return u @ core @ vh


def pinv_cotangent(dy: Any, y: Any, a: Any, hermitian: bool = False, lower: bool = True) -> Any:
    """The number of singular values that were cut off is read from the result, and held fixed."""
    a = conj(from_triangle(a, lower) if hermitian else a)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = s * np.abs(np.sum((vh @ conj(y)) * u.mT, -1)) > 0.5
    found = _through_pseudo_inverse(dagger(dy), a, (u, s, vh), kept)
    return onto_triangle(found, lower) if hermitian else found


def lstsq_cotangents(dy: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    a, shape = conj(a), b.shape
    dx, x, b = [each[:, None] if len(shape) == 1 else each for each in (dy[0], conj(y[0]), conj(b))]
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    rank = int(y[2])
    da = _through_pseudo_inverse(b @ dagger(dx), a, (u, s, vh), np.arange(len(s)) < rank)
    if varies(a) and rank == len(s):
        db = dagger(np.linalg.pinv(a, 0.0)) @ dx
    else:
        db = unless_tied(u[:, :rank] @ (vh[:rank] @ dx / s[:rank, None]), s, s, singular=True)
    if np.size(dy[1]) and not vanishes(dy[1]):
        dresidual = 2 * (b - a @ x) * np.real(dy[1])
        da, db = da - dresidual @ dagger(x), db + dresidual
    if not vanishes(dy[3]):
        da = da + unless_tied(from_spectrum(u, dy[3], vh), dy[3], s, singular=True)
    return da, db.reshape(shape)
