"""The adjoint of the QR decomposition, by the convention of `decompositions.py`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.bases import column_sizes, is_noise, onto_leading_columns
from pullback.support.doubts import Doubt, is_used, nan_at
from pullback.support.higher_order import may_hold, undetermined
from pullback.support.matrices import conj, dagger, diagonal, from_triangle, per_matrix, solve_upper

_DEPENDENT = Doubt(
    "a column of this matrix depends on those before it, "
    "so the later columns of Q and rows of R are chosen by no smooth rule",
    "factor only the independent columns, or use lstsq, pinv or the leading vectors of svd",
)


def qr_cotangent(dq: Any, dr: Any, q: Any, r: Any, a: Any) -> Any:
    count = min(r.shape[-2:])
    q, r, dr = conj(q), conj(r[..., :count, :]), dr[..., :count, :]
    square = r[..., :count]
    is_pivot = ~(np.abs(diagonal(square)) <= 32 * np.finfo(r.dtype).eps * column_sizes(square))
    if may_hold(~is_pivot):
        return _with_dependent_columns(dq, dr, q, r, conj(a), np.cumsum(~is_pivot, -1) == 0)
    dq, q = onto_leading_columns(dq, q, count), q[..., :count]
    if r.shape[-1] == count:
        return _with_full_rank(dq, dr, q, r)
    dq = dq + q @ (r[..., count:] @ dagger(dr[..., count:]))
    return np.concatenate([_with_full_rank(dq, dr[..., :count], q, square), q @ dr[..., count:]], -1)


def _with_full_rank(dq: Any, dr: Any, q: Any, r: Any) -> Any:
    coupling = from_triangle(r @ dagger(np.triu(dr)) - dagger(dq) @ q, True)
    return dagger(solve_upper(r, dagger(dq + q @ coupling)))


def _with_dependent_columns(dq: Any, dr: Any, q: Any, r: Any, a: Any, leading: Any) -> Any:
    """The `leading` columns have a smooth factorisation, and the other columns of R are `dagger(q) @ a`.

    The other columns of Q are any orthonormal ones that span the rest of `a`. A result is smooth if it does not change
    as they turn among themselves, and as they turn away from Q, should that not be square.
    """
    (count, columns), width = r.shape[-2:], q.shape[-1]
    first_q, first_r = _padded(leading, width), _padded(leading, columns)
    dr = np.where(first_r[..., None, :] & ~leading[..., None], 0, dr)
    later_dr = np.where(first_r[..., None, :], 0, dr)
    uses_q, uses_r = is_used(dq, -2, ~first_q, "q", r), is_used(later_dr, -1, ~leading, "r", r)
    needed = first_q | uses_q | _padded(uses_r, width)
    moved = a @ dagger(later_dr)
    total = dq + np.concatenate([moved, np.zeros_like(dq[..., count:])], -1)
    rest, drest = np.where((needed & ~first_q)[..., None, :], q, 0), np.where(first_q[..., None, :], 0, total)
    q1 = np.where(leading[..., None, :], q[..., :count], 0)
    dq1 = np.where(leading[..., None, :], total[..., :count], 0) - rest @ (dagger(drest) @ q1)
    inside = leading[..., None, :] & leading[..., None]
    square = np.where(inside, r[..., :count], np.eye(count, dtype=r.dtype))
    found = _with_full_rank(dq1, np.where(inside, dr[..., :count], 0), q1, square)
    found = np.concatenate([found, np.zeros_like(a[..., count:])], -1) + (q1 + rest[..., :count]) @ later_dr

    turning = dagger(np.where(first_q[..., None, :], 0, q)) @ drest
    tail_r, tail_dr = np.where(leading[..., None], 0, r), np.where(leading[..., None], 0, dr)
    scale = _size(np.where(first_q[..., None, :], 0, dq)) + _size(r) * _size(tail_dr)
    # A result such as `dagger(r) @ r` is as flat in these rows as they are small. One that is not has a kink.
    is_flat = _size(tail_dr) * _size(r) <= 1e4 * _size(tail_r) * _size(dr)
    is_square = width == q.shape[-2]
    by_span = is_noise(_size(turning - dagger(turning)), scale, q) & np.where(uses_q.any(-1), is_square, is_flat)
    is_choice = uses_q.any(-1) | uses_r.any(-1)
    if is_square and not np.iscomplexobj(q):
        # One real column is its own span.
        is_choice = is_choice & (np.sum(~first_q, -1) > 1)
    unknown = per_matrix(is_choice & (~by_span | (scale == 0)))
    found = found + nan_at(per_matrix(is_choice & ~by_span), _DEPENDENT)
    found = found + undetermined(dq, unknown & ~first_q[..., None, :], found.shape, _DEPENDENT)
    return found + undetermined(later_dr, unknown & ~leading[..., None], found.shape, _DEPENDENT)


def _size(a: Any) -> Any:
    return np.max(np.abs(a), (-2, -1), initial=0)


def _padded(flags: Any, length: int) -> Any:
    return np.concatenate([flags, np.zeros((*flags.shape[:-1], length - flags.shape[-1]), bool)], -1)


def triangular_factor_cotangent(dr: Any, r: Any, a: Any) -> Any:
    """For a QR decomposition that returned no Q."""
    q, again = np.linalg.qr(a)
    count = q.shape[-1]
    q = q * np.where(diagonal(again).real * diagonal(r).real < 0, -1, 1).astype(np.int8)[..., None, :]
    return qr_cotangent(np.zeros_like(q), dr[..., :count, :], q, r[..., :count, :], a)
