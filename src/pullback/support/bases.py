"""What to do where a factorisation has a free choice of basis: phases, tied values and null spaces.

A result that depends on a choice that LAPACK makes by no smooth rule has no derivative, and is put in doubt. Only
the cotangent shows whether it does, so this cannot be refused in the forward pass. Forward mode does not
see how a vector is used, so there the tangent of every vector that is such a choice is in doubt.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.markers import stop_gradient
from pullback.support.doubts import Doubt, is_used, nan_at, no_derivative
from pullback.support.higher_order import may_hold, order, undetermined, vanishes, varies
from pullback.support.matrices import conj, dagger

TIE = Doubt(
    "two eigenvalues or singular values are equal here, or a singular value is zero, "
    "and this derivative cannot be found from the vectors that LAPACK chose for them",
    "for a function of the matrix call scipy.linalg.expm, logm, sqrtm, fractional_matrix_power or polar, "
    "or use traces of powers; or else move the matrix away from the tie",
)
_PHASE = Doubt(
    "the result depends on the phase of a complex vector, which LAPACK chooses by no smooth rule here",
    "use the vector in a way that cancels its phase, such as np.outer(v, v.conj()), and in reverse mode",
)
_COMPLETION = Doubt(
    "the result depends on the columns that complete an orthonormal basis, which LAPACK chooses by no smooth rule",
    "ask for the reduced factors; the projector onto the other columns is I - q @ q.conj().T",
)


def column_sizes(a: Any) -> Any:
    return np.linalg.norm(a, axis=-2)


def is_noise(value: Any, scale: Any, like: Any) -> Any:
    return np.abs(value) <= np.finfo(like.dtype).eps ** 0.6 * scale


def largest(values: Any) -> Any:
    return np.max(np.abs(values), -1, keepdims=True, initial=0)


def either(flags: Any) -> Any:
    """For each pair."""
    return flags[..., None, :] | flags[..., None]


def guarded(found: Any, source: Any, unknown: Any, unknown_nearby: Any, doubt: Doubt) -> Any:
    """`found`, in doubt at `unknown`. Its derivative in `source` is in doubt at `unknown_nearby`."""
    found = found + nan_at(unknown, doubt)
    return found + no_derivative(source, unknown_nearby, doubt) if varies(source) else found


def phase_slope(dv: Any, v: Any) -> Any:
    """How the result changes as each column of `v` turns in the complex plane."""
    return np.sum(conj(v) * dv, -2).imag


def with_real_entries(dv: Any, v: Any, pinned: Any, slope: Any) -> Any:
    """Account for the choice of phases that keeps the `pinned` entry of each column real."""
    free = is_noise(slope, column_sizes(dv) * column_sizes(v), v)
    entry = np.sum(np.where(pinned & (v.imag == 0), v.real, 0), -2)
    turn = np.where(entry == 0, 0, slope / np.where(entry == 0, 1, entry))
    unfixed = (entry == 0) & is_used(dv, -2, entry == 0, "phases", v) if may_hold(entry == 0) else entry == 0
    turn = guarded(turn if varies(slope) else np.where(free, 0, turn), slope, unfixed & ~free, unfixed, _PHASE)
    return dv - np.where(pinned, 1j * turn[..., None, :], 0)


def in_row(v: Any, row: int) -> Any:
    return (np.arange(v.shape[-2]) == row % max(v.shape[-2], 1))[:, None]


def rounding(values: Any) -> Any:
    return 32 * np.finfo(values.dtype).eps * largest(values)


def tie_width(values: Any) -> Any:
    """A difference quotient over a smaller gap keeps too few digits."""
    return np.maximum(rounding(values), 1e-11 * largest(values))


def tied_pairs(values: Any, twice: bool = False) -> Any:
    """`twice` is for a second derivative of the vectors, which divides by the square of the gap."""
    width = tie_width(values)[..., None]
    width = np.maximum(width, 5e-7 * (np.abs(values[..., None, :]) + np.abs(values[..., None]))) if twice else width
    return (np.abs(values[..., None, :] - values[..., None]) <= width) & ~np.eye(values.shape[-1], dtype=bool)


def are_null(values: Any) -> Any:
    """A singular value of zero ties with its own negative."""
    return values <= rounding(values)


def are_tied(values: Any, singular: bool = False, twice: bool = False) -> Any:
    """Which values have no vector of their own."""
    tied = np.any(tied_pairs(values, twice), -1)
    return tied | are_null(values) if singular else tied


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


def steepest(dv: Any, dvalues: Any, values: Any) -> Any:
    """A generous bound on the slope of a smooth result with these cotangents, for each matrix."""
    return 1e4 * (largest(dvalues) + largest(column_sizes(dv)) / largest(values))[..., None]


def quotient(top: Any, gaps: Any, tied: Any, scale: Any, bound: Any, values: Any, uses: tuple[Any, Any]) -> Any:
    """`top / gaps` at the entries that are `tied`, where both may be rounding errors. Zero elsewhere.

    `top` is a sum of terms of the size `scale`, and `bound` is from `steepest`. The first of `uses` says where the
    vectors are used, and the second where the limit of 0/0 is zero.
    """
    moves, is_flat = uses
    noise = is_noise(top, scale, values)
    # Terms that are as small as the gap do not cancel.
    exact = (gaps != 0) & (scale > 0) & (scale <= bound * np.abs(gaps))
    exact = exact | (~noise & (np.abs(gaps) > rounding(values)[..., None]))
    exact = tied & exact & (not (varies(top) or varies(values)))
    found = np.where(exact, top, 0) / np.where(exact, gaps, 1)
    open_ = tied & moves & ~exact
    return guarded(found, top, open_ & ~(noise & is_flat), open_ & ~(noise & is_flat & (scale > 0)), TIE)


def over_gaps(turning: Any, dv: Any, values: Any, dvalues: Any, block: Any = None) -> Any:
    """The skew part of `turning[i, j]`, over `values[j] - values[i]`. Zero on the diagonal.

    Between tied values that is 0/0. The limit is zero if the two vectors are not used, or if only their span is and the
    values are not. A function of the matrix uses both, and its limit is its own slope times the symmetric part of
    `turning`. The cotangents determine that only if it is zero.

    Tied vectors vary smoothly only as a basis in which the matrix is a `block` diagonal one. A second derivative needs
    that block, since the quotient is the solution of `x @ block - block @ x = skew`.
    """
    skew, own = 0.5 * (turning - dagger(turning)), np.eye(values.shape[-1], dtype=bool)
    gaps = values[..., None, :] - values[..., None]
    close = (np.abs(gaps) <= 1e-3 * largest(values)[..., None]) & ~own
    if not may_hold(close) and block is None:
        return np.where(own, 0, skew) / (gaps + own)
    tied, scale = tied_pairs(values, block is not None), column_sizes(dv)[..., None, :] + column_sizes(dv)[..., None]
    if not varies(turning):
        # A small gap would magnify the rounding error of a term that is zero.
        skew = np.where(close & (np.abs(skew) <= 4 * np.finfo(values.dtype).eps * scale), 0, skew)
    fixed = values if block is None else stop_gradient(values)
    gaps, apart = fixed[..., None, :] - fixed[..., None], ~(tied | own)
    found = np.where(apart, skew, 0) / np.where(apart, gaps, 1)
    for _ in range(0 if block is None else order()):
        found = found + np.where(apart, skew - found @ block + block @ found, 0) / np.where(apart, gaps, 1)
    if not may_hold(tied):
        return found
    among = np.any(tied, -1)
    moves = either(is_used(dv, -2, among, "vectors", values))
    is_flat = ~either(is_used(dvalues, (), among, "values", values))
    if not (varies(turning) or varies(values)):
        is_flat = is_flat | (is_noise(turning, scale, values) & (scale > 0))
    return found + quotient(skew, gaps, tied, scale, steepest(dv, dvalues, values), values, (moves, is_flat))


def onto_leading_columns(dq: Any, q: Any, count: int) -> Any:
    """Move the cotangent of the columns that complete an orthonormal basis onto the first `count`."""
    rest, drest = q[..., count:], dq[..., count:]
    if not drest.size or vanishes(drest):
        return dq[..., :count]
    turning = dagger(rest) @ drest
    scale = np.max(column_sizes(drest), -1)[..., None, None]
    by_span = np.all(is_noise(turning - dagger(turning), scale, q), (-2, -1), keepdims=True)
    found = dq[..., :count] - rest @ (dagger(drest) @ q[..., :count])
    # A cotangent of zero does not show whether only the span is used. One real column is its own span.
    is_choice = rest.shape[-1] > 1 or np.iscomplexobj(q)
    unknown = is_choice & (~by_span | (scale == 0))
    return found + nan_at(~by_span, _COMPLETION) + undetermined(drest, unknown, found.shape, _COMPLETION)
