"""The adjoints of Hermitian eigenproblems, of singular value decompositions, and of least squares.

Each formula is the usual one for unconjugated cotangents. Conjugating the factors, and not the cotangents,
makes it hold for the conjugated ones of rules.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.markers import stop_gradient
from pullback.support.bases import (
    TIE,
    are_null,
    are_tied,
    column_sizes,
    either,
    in_row,
    onto_leading_columns,
    over_gaps,
    phase_slope,
    quotient,
    steepest,
    turned_by_others,
    with_real_entries,
)
from pullback.support.doubts import is_used, nan_at
from pullback.support.higher_order import first_order_only, may_hold, order, undetermined, vanishes, varies
from pullback.support.matrices import (
    as_diagonal,
    conj,
    dagger,
    from_triangle,
    onto_triangle,
    per_matrix,
)


def from_spectrum(left: Any, values: Any, right: Any) -> Any:
    return (left * values[..., None, :]) @ right


def unless_tied(found: Any, x: Any, values: Any, singular: bool = False) -> Any:
    """`found`, whose second derivative through the entries of `x` that belong to tied values is in doubt.

    That derivative holds a divided difference between them, which is 0/0. The NaN then comes back as the cotangent
    of those values, and must reach the entries that split the tie, although their vectors may be zero there.
    """
    if may_hold(np.isnan(x)):
        found = found + nan_at(per_matrix(np.any(np.isnan(x) & are_tied(values, singular), -1)), None)
    if not varies(values):
        return found
    return found + undetermined(x, is_used(x, (), are_tied(values, singular), "spectrum", values), found.shape, TIE)


def through_values(left: Any, dvalues: Any, right: Any, values: Any, singular: bool = False) -> Any:
    """`left @ diag(dvalues) @ dagger(right)`. The vectors of unused values stay out, as their tangents may be NaN."""
    if varies(values) and (tied := are_tied(values, singular)).any():
        needed = ~tied | is_used(dvalues, (), tied, "spectrum", values)
        left, right = np.where(needed[..., None, :], left, 0), np.where(needed[..., None, :], right, 0)
        dvalues = np.where(needed, dvalues, 0)
    return unless_tied(from_spectrum(left, dvalues, dagger(right)), dvalues, values, singular)


def eigh_cotangent(dw: Any, dv: Any, w: Any, v: Any, a: Any, lower: bool) -> Any:
    """Only a second derivative reads `a`."""
    v, tied = conj(v), are_tied(w, twice=varies(w))
    turns = is_used(dv, -2, tied, "vectors", w) if may_hold(tied) else tied
    if vanishes(dv) and not may_hold(turns):
        return onto_triangle(through_values(v, dw, v, w), lower)
    if np.iscomplexobj(v):
        dv = with_real_entries(dv, v, in_row(v, 0 if lower else -1), phase_slope(dv, v))
    if not (varies(w) and tied.any()):
        found = v @ (as_diagonal(dw) + over_gaps(dagger(v) @ dv, dv, w, dw)) @ dagger(v)
        return onto_triangle(unless_tied(found, dw, w), lower)
    whole = conj(from_triangle(a, lower))
    found = through_values(v, dw, v, w) + turned_by_others(dv, v, w, whole, ~tied)
    if turns.any():
        of_tied = np.where(tied[..., None, :], dv, 0)
        found = found + v @ over_gaps(dagger(v) @ of_tied, of_tied, w, dw, dagger(v) @ whole @ v) @ dagger(v)
    return onto_triangle(found, lower)


def eigvalsh_cotangent(dw: Any, a: Any, lower: bool) -> Any:
    w, v = np.linalg.eigh(a, "L" if lower else "U")
    return onto_triangle(through_values(conj(v), dw, conj(v), w), lower)


def svdvals_cotangent(ds: Any, a: Any, hermitian: bool = False) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False, hermitian=hermitian)
    found = through_values(conj(u), ds, vh.mT, s, singular=True)
    return onto_triangle(found, True) if hermitian else found


def svd_cotangent(dy: Any, y: Any, a: Any, hermitian: bool = False) -> Any:
    """Only a second derivative reads `a`."""
    (du, ds, dvh), s, count = dy, y[1], y[1].shape[-1]
    u, v, tied = conj(y[0]), y[2].mT, are_tied(s, singular=True, twice=varies(s))
    du, dv = onto_leading_columns(du, u, count), onto_leading_columns(dagger(dvh), v, count)
    u, v = u[..., :count], v[..., :count]
    turns = may_hold(tied) and may_hold(is_used(np.concatenate([du, dv], -2), -2, tied, "both sides", s))
    if vanishes(du) and vanishes(dv) and not turns:
        found = through_values(u, ds, v, s, singular=True)
    else:
        whole = conj(from_triangle(a, True) if hermitian else a) if varies(s) and tied.any() else None
        found = unless_tied(_through_singular_vectors(du, ds, dv, u, s, v, whole), ds, s, singular=True)
    return onto_triangle(found, True) if hermitian else found


def _through_singular_vectors(du: Any, ds: Any, dv: Any, u: Any, s: Any, v: Any, a: Any) -> Any:
    """`a` is None, but for a second derivative at a tie."""
    if a is not None:
        # Only one null vector of a real square matrix moves smoothly.
        rough = per_matrix(np.sum(are_null(s), -1) > int(a.shape[-2] == a.shape[-1] and not np.iscomplexobj(a)))
        du, dv = first_order_only(du, a, rough, TIE), first_order_only(dv, a, rough, TIE)
    both, dboth = np.concatenate([u, v], -2), np.concatenate([du, dv], -2)
    rows, block = u.shape[-2], None if a is None else dagger(u) @ a @ v
    if np.iscomplexobj(u):
        # The phases that LAPACK chooses make the first row of one of the two factors real.
        pinned = np.where((v[..., 0, :].imag == 0).all(), in_row(both, rows), in_row(both, 0))
        dboth = with_real_entries(dboth, both, pinned, phase_slope(dboth, both))
        du, dv = dboth[..., :rows, :], dboth[..., rows:, :]
    left, right = dagger(u) @ du, dagger(v) @ dv
    core = as_diagonal(ds) + over_gaps(left + right, dboth, s, ds, block)
    core = core + _over_sums(left - right, dboth, s, ds, block)
    if rows > s.shape[-1]:
        return (u @ core + _over_values(du - u @ left, du, dboth, s, ds, block)) @ dagger(v)
    if v.shape[-2] > s.shape[-1]:
        return u @ (core @ dagger(v) + dagger(_over_values(dv - v @ right, dv, dboth, s, ds, block)))
    return u @ core @ dagger(v)


def _over_sums(turning: Any, dboth: Any, s: Any, ds: Any, block: Any) -> Any:
    """The skew part of `turning[i, j]`, over `s[i] + s[j]`. For `block`, see `over_gaps`."""
    skew, null, fixed = 0.5 * (turning - dagger(turning)), are_null(s), s if block is None else stop_gradient(s)
    sums, tied = fixed[..., None, :] + fixed[..., None], null[..., None, :] & null[..., None]
    found = np.where(tied, 0, skew) / np.where(tied, 1, sums)
    for _ in range(0 if block is None else order()):
        found = found + np.where(tied, 0, skew - found @ block - block @ found) / np.where(tied, 1, sums)
    if not may_hold(null):
        return found
    # A real vector cannot turn by itself.
    tied = tied if np.iscomplexobj(skew) else tied & ~np.eye(s.shape[-1], dtype=bool)
    uses = either(is_used(dboth, -2, null, "null vectors", s)), ~either(is_used(ds, (), null, "null values", s))
    scale = column_sizes(dboth)[..., None, :] + column_sizes(dboth)[..., None]
    return found + quotient(skew, sums, tied, scale, steepest(dboth, ds, s), s, uses)


def _over_values(outside: Any, dlong: Any, dboth: Any, s: Any, ds: Any, block: Any) -> Any:
    """Each column over its singular value. `outside` is the part of `dlong` that the longer vectors do not span."""
    among, fixed = are_null(s), (s if block is None else stop_gradient(s))[..., None, :]
    null = among[..., None, :]
    found = np.where(null, 0, outside) / np.where(null, 1, fixed)
    for _ in range(0 if block is None else order()):
        found = found + np.where(null, 0, outside - found @ block) / np.where(null, 1, fixed)
    if not may_hold(among):
        return found
    # These vectors are a choice from a larger null space, so not even their span is smooth.
    uses = is_used(dlong, -2, among, "longer vectors", s)[..., None, :], np.zeros_like(null)
    return found + quotient(outside, fixed, null, column_sizes(dlong)[..., None, :], steepest(dboth, ds, s), s, uses)


def _has_tie(s: Any) -> Any:
    return per_matrix(np.any(are_tied(s, singular=True), -1))


def _through_pseudo_inverse(dh: Any, a: Any, factors: Any, kept: Any) -> Any:
    """For the `dagger` of the pseudo-inverse of `a`, whose cotangent is `dh`. `factors` is the SVD of `a`."""
    u, s, vh = factors
    if not (varies(a) and kept.all()):
        return first_order_only(_through_inverted_values(dh, u, s, vh, kept), a, _has_tie(s), TIE)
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
    kept = np.arange(len(s)) < y[2]
    da = _through_pseudo_inverse(b @ dagger(dx), a, (u, s, vh), kept)
    if varies(a) and kept.all():
        db = dagger(np.linalg.pinv(a, 0.0)) @ dx
    else:
        db = first_order_only(
            u @ np.where(kept[:, None], vh @ dx / np.where(kept, s, 1)[:, None], 0), a, _has_tie(s), TIE
        )
    if np.size(dy[1]) and not vanishes(dy[1]):
        dresidual = 2 * (b - a @ x) * np.real(dy[1])
        da, db = da - dresidual @ dagger(x), db + dresidual
    if not vanishes(dy[3]):
        da = da + through_values(u, dy[3], dagger(vh), s, singular=True)
    return da, db.reshape(shape)
