"""What to do where a factorisation has a free choice of basis: phases, tied values and null spaces.

A result that depends on a choice that LAPACK makes by no smooth rule has no derivative, and gets NaN. Only
the cotangent shows whether it does, so this cannot be refused in the forward pass.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.ops.matrices import conj, dagger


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
    turn = np.where(free, 0, np.where(entry == 0, np.nan, slope / np.where(entry == 0, 1, entry)))
    return dv - np.where(pinned, 1j * turn[..., None, :], 0)


def in_row(v: Any, row: int) -> Any:
    return (np.arange(v.shape[-2]) == row % max(v.shape[-2], 1))[:, None]


def over_gaps(turning: Any, dv: Any, values: Any, dvalues: Any) -> Any:
    """The skew part of `turning[i, j]`, over `values[j] - values[i]`. Zero on the diagonal.

    Between tied values that is 0/0. The limit is zero if the two vectors are not used, or if only their span
    is and the values are not. In any other case the cotangents do not determine it.
    """
    gaps = values[..., None, :] - values[..., None]
    skew = 0.5 * (turning - dagger(turning))
    own = np.eye(values.shape[-1], dtype=bool)
    rounding = 32 * np.finfo(values.dtype).eps * np.max(np.abs(values), -1, initial=0)[..., None, None]
    tied = (np.abs(gaps) <= rounding) & ~own
    if not tied.any():
        return np.where(own, 0, skew) / (gaps + own)
    scale = _column_sizes(dv)[..., None, :] + _column_sizes(dv)[..., None]
    lost = tied & _is_noise(skew, scale, values)
    unused = dvalues == 0
    harmless = _is_noise(turning, scale, values) | (unused[..., None, :] & unused[..., None])
    return np.where(lost & ~harmless, np.nan, np.where(lost | own, 0, skew) / np.where(lost | own, 1, gaps))


def onto_leading_columns(dq: Any, q: Any, count: int) -> Any:
    """Move the cotangent of the columns that complete an orthonormal basis onto the first `count`."""
    rest, drest = q[..., count:], dq[..., count:]
    if not drest.any():
        return dq[..., :count]
    turning = dagger(rest) @ drest
    scale = np.max(_column_sizes(drest), -1)[..., None, None]
    by_span = np.all(_is_noise(turning - dagger(turning), scale, q), (-2, -1), keepdims=True)
    return np.where(by_span, dq[..., :count] - rest @ (dagger(drest) @ q[..., :count]), np.nan)
