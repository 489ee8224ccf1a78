"""The adjoints of the eigenvalues and eigenvectors of general matrices, by the convention of `decompositions.py`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.bases import (
    TIE,
    are_tied,
    column_sizes,
    either,
    guarded,
    largest,
    phase_slope,
    quotient,
    steepest,
    tied_pairs,
    with_real_entries,
)
from pullback.support.decompositions import unless_tied
from pullback.support.doubts import Doubt, is_used, nan_at
from pullback.support.higher_order import first_order_only, vanishes, varies
from pullback.support.matrices import as_diagonal, conj, dagger, per_matrix

_DEFECTIVE = Doubt(
    "the matrix is defective here: its eigenvalues meet, and move as a root of a change in it",
    "use its trace, its determinant or a function such as scipy.linalg.expm, which are smooth; "
    "or else move the matrix away from this point",
)


def left_vectors(v: Any) -> Any:
    """The inverse of `v`. If there is none, that of a matrix within rounding of it, which is huge."""
    try:
        found = np.linalg.inv(v)
        if np.all(np.abs(found) < np.finfo(v.dtype).eps ** -4) or not np.isfinite(v).all():
            return found
    except np.linalg.LinAlgError:
        pass
    return np.linalg.inv(v + np.finfo(v.dtype).eps * np.eye(v.shape[-1], dtype=v.dtype))


def defects(a: Any, w: Any, left: Any) -> tuple[Any, Any]:
    """The pairs of values that belong to one Jordan block but for rounding, and the values whose slopes are lost."""
    eps, condition = np.finfo(w.dtype).eps, np.linalg.norm(left, axis=-1)
    ill = condition > eps**-0.3
    if not ill.any():
        return np.zeros(left.shape, bool), ill
    # LAPACK balances the matrix first, and this size does not change with that.
    size = np.maximum(largest(w), largest(np.max(np.sqrt(np.abs(a)) * np.sqrt(np.abs(a.mT)), -1)))
    reach = np.where(ill, np.minimum(32 * eps * condition, 0.05) * size, -1)
    pairs = np.abs(w[..., None, :] - w[..., None]) <= np.minimum(reach[..., None, :], reach[..., None])
    pairs = pairs & ~np.eye(w.shape[-1], dtype=bool)
    residual = np.linalg.norm(left @ a - w[..., None] * left, axis=-1)
    is_off = ~(residual <= eps**0.5 * condition * largest(column_sizes(a))) & pairs.any((-2, -1))[..., None]
    return pairs, is_off | (pairs.any(-1) & ~(condition < eps**-0.6))


def _checked(dw: Any, w: Any, pairs: Any, lost: Any) -> Any:
    """A result is smooth at a defect only if it treats the values alike. Rounding may split them enough to show how."""
    if not pairs.any():
        return dw
    differ = np.abs(dw[..., None, :] - dw[..., None]) > 1e-3 * largest(dw)[..., None]
    unknown = is_used(dw, (), lost, "defective values", w) | np.any(pairs & differ, -1)
    return guarded(dw, dw, unknown, unknown | (pairs.any(-1) & (varies(w) or not dw.any())), _DEFECTIVE)


def _through(core: Any, dw: Any, w: Any, v: Any, left: Any, pairs: Any) -> Any:
    # Near a defect the terms cancel, and only a solve keeps their sum accurate.
    is_singular = not np.all(np.abs(left) < np.finfo(v.dtype).eps ** -0.9)
    found = dagger(left) @ core if is_singular else np.linalg.solve(dagger(v), core)
    if pairs.any():
        found = found + nan_at(per_matrix(np.any(np.isnan(dw) & pairs.any(-1), -1)), None)
    return unless_tied(found, dw, w)


def eigvals_cotangent(dw: Any, w: Any, a: Any) -> Any:
    again, v = np.linalg.eig(a)
    moved = np.abs(w - again) > np.finfo(w.dtype).eps ** 0.5 * largest(w)
    if moved.any():
        # LAPACK may find the values in another order when it also computes vectors.
        nearest = np.argmin(np.abs(again[..., None] - w[..., None, :]), -1)
        dw = np.where(moved, np.take_along_axis(dw, nearest, -1), dw)
    left = left_vectors(v)
    pairs, lost = defects(a, again, left)
    dw = _checked(dw, again, pairs, lost)
    return _through(dw[..., None] * v.mT, dw, again, conj(v), conj(left), pairs)


def eig_cotangent(dw: Any, dv: Any, w: Any, v: Any, a: Any) -> Any:
    """Each eigenvector has length one, and its largest entry is real."""
    w, v = conj(w), conj(v)
    left = left_vectors(v)
    pairs, lost = defects(conj(a), w, left)
    among = are_tied(w) | pairs.any(-1)
    turns = is_used(dv, -2, among, "vectors", w) if among.any() else among
    dw = _checked(dw, w, pairs, lost)
    if vanishes(dv) and not turns.any():
        return _through(dw[..., None] * dagger(v), dw, w, v, left, pairs)
    dv = first_order_only(dv, a, per_matrix(np.any(among | are_tied(w, twice=True), -1)), TIE)
    if np.iscomplexobj(v):
        biggest = np.argmax(np.where(v.imag == 0, np.abs(v), 0), -2)
        pinned = np.arange(v.shape[-2])[:, None] == biggest[..., None, :]
        dv = with_real_entries(dv, v, pinned, phase_slope(dv, v))
    turning = dagger(v) @ (dv - v * np.sum(conj(v) * dv, -2, keepdims=True).real)
    gaps, tied = conj(w[..., None, :] - w[..., None]), tied_pairs(w) & ~pairs
    apart = ~(tied | pairs | np.eye(w.shape[-1], dtype=bool))
    core = as_diagonal(dw) + np.where(apart, turning, 0) / np.where(apart, gaps, 1)
    if among.any():
        scale = column_sizes(dv)[..., None, :] + column_sizes(dv)[..., None]
        uses = turns[..., None, :], ~either(is_used(dw, (), among, "values", w))
        core = core + quotient(turning, gaps, tied, scale, steepest(dv, dw, w), w, uses)
        # Every vector turns towards those of a Jordan block.
        broken = (pairs.any(-1) & turns) | lost.any(-1, keepdims=True)
        broken = is_used(dv, -2, broken, "defective vectors", w)[..., None, :]
        core = guarded(core, turning, broken, broken, _DEFECTIVE)
    return _through(core @ dagger(v), dw, w, v, left, pairs)
