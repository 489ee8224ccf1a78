"""What to do where a factorisation has a free choice of basis: phases, tied values and null spaces.

A result that depends on a choice that LAPACK makes by no smooth rule has no derivative, and gets NaN. Only
the cotangent shows whether it does, so this cannot be refused in the forward pass. Forward mode does not
see how a vector is used, so there every vector that is such a choice has a NaN tangent.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.controls import stop_gradient
from pullback.ops.matrices import conj, dagger
from pullback.ops.orders import order, undetermined, vanishes, varies
from pullback.ops.strong_zero import no_slope


def _column_sizes(a: Any) -> Any:
    return np.linalg.norm(a, axis=-2)


def _is_noise(value: Any, scale: Any, like: Any) -> Any:
    return np.abs(value) <= np.finfo(like.dtype).eps ** 0.6 * scale


def phase_slope(dv: Any, v: Any) -> Any:
    """How the result changes as each column of `v` turns in the complex plane."""
    return np.sum(conj(v) * dv, -2).imag


def with_real_entries(dv: Any, v: Any, pinned: Any, slope: Any) -> Any:
    """Account for the choice of phases that keeps the `pinned` entry of each column real."""
    free = _is_noise(slope, _column_sizes(dv) * _column_sizes(v), v)
    entry = np.sum(np.where(pinned & (v.imag == 0), v.real, 0), -2)
    turn = np.where(entry == 0, np.where(free, 0, np.nan), slope / np.where(entry == 0, 1, entry))
    turn = turn + no_slope(slope, entry == 0) if varies(slope) else np.where(free, 0, turn)
    return dv - np.where(pinned, 1j * turn[..., None, :], 0)


def in_row(v: Any, row: int) -> Any:
    return (np.arange(v.shape[-2]) == row % max(v.shape[-2], 1))[:, None]


def _rounding(values: Any) -> Any:
    return 32 * np.finfo(values.dtype).eps * np.max(np.abs(values), -1, keepdims=True, initial=0)


def _tied_pairs(values: Any) -> Any:
    close = np.abs(values[..., None, :] - values[..., None]) <= _rounding(values)[..., None]
    return close & ~np.eye(values.shape[-1], dtype=bool)


def are_tied(values: Any, singular: bool = False) -> Any:
    """Which values have no vector of their own. A singular value of zero ties with its own negative."""
    tied = np.any(_tied_pairs(values), -1)
    return tied | (values <= _rounding(values)) if singular else tied


def turned_by_others(dv: Any, v: Any, w: Any, a: Any, simple: Any) -> Any:
    """The cotangent of a Hermitian `a` from that of its `simple` eigenvectors, up to a skew part.

    The sum over the other eigenvectors solves a linear system, and only as that is it smooth where they tie.
    They serve as a constant inverse here, and each step of refinement makes one more order of derivatives right.
    """
    own = np.eye(w.shape[-1], dtype=bool)
    basis, fixed = stop_gradient(v), stop_gradient(w)
    gaps = np.where(own | ~simple[..., None, :], 1, fixed[..., None, :] - fixed[..., None])
    dv, v, w = [np.where(simple[..., None, :], each, 0) for each in (dv, v, w[..., None, :])]
    x = np.zeros_like(v)
    for _ in range(1 + order()):
        residual = dv - v * np.sum(conj(v) * (dv + x), -2, keepdims=True) - x * w + a @ x
        x = x + basis @ (dagger(basis) @ residual / gaps)
    return x @ dagger(v)


def over_gaps(turning: Any, dv: Any, values: Any, dvalues: Any) -> Any:
    """The skew part of `turning[i, j]`, over `values[j] - values[i]`. Zero on the diagonal.

    Between tied values that is 0/0. The limit is zero if the two vectors are not used, or if only their span
    is and the values are not. In any other case the cotangents do not determine it.
    """
    gaps = values[..., None, :] - values[..., None]
    skew = 0.5 * (turning - dagger(turning))
    own = np.eye(values.shape[-1], dtype=bool)
    tied = _tied_pairs(values)
    if not tied.any():
        return np.where(own, 0, skew) / (gaps + own)
    scale = _column_sizes(dv)[..., None, :] + _column_sizes(dv)[..., None]
    lost = tied & _is_noise(skew, scale, values)
    unused = dvalues == 0
    harmless = _is_noise(turning, scale, values) | (unused[..., None, :] & unused[..., None])
    found = np.where(lost & ~harmless, np.nan, np.where(lost | own, 0, skew) / np.where(lost | own, 1, gaps))
    return found + no_slope(turning, tied) if varies(turning) else found


def onto_leading_columns(dq: Any, q: Any, count: int) -> Any:
    """Move the cotangent of the columns that complete an orthonormal basis onto the first `count`."""
    rest, drest = q[..., count:], dq[..., count:]
    if not drest.size or vanishes(drest):
        return dq[..., :count]
    turning = dagger(rest) @ drest
    scale = np.max(_column_sizes(drest), -1)[..., None, None]
    by_span = np.all(_is_noise(turning - dagger(turning), scale, q), (-2, -1), keepdims=True)
    found = dq[..., :count] - rest @ (dagger(drest) @ q[..., :count])
    # A cotangent of zero does not show whether only the span is used. One real column is its own span.
    is_choice = rest.shape[-1] > 1 or np.iscomplexobj(q)
    unknown = is_choice & (~by_span | (scale == 0))
    return found + np.where(by_span, 0, np.nan).astype(scale.dtype) + undetermined(drest, unknown, found.shape)
