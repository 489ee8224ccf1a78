"""The adjoints of functions of a matrix, and of the solutions of matrix equations."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from pullback.markers import stop_gradient
from pullback.support.bases import are_null, are_tied, guarded, largest, rounding
from pullback.support.decompositions import svd_cotangent
from pullback.support.doubts import Doubt, nan_at
from pullback.support.higher_order import undetermined
from pullback.support.matrices import conj
from pullback.support.scipy.stacks import for_each

_BRANCH = Doubt(
    "this matrix has an eigenvalue of zero or a repeated negative one, where its logarithm and roots are not smooth",
    "add a multiple of the identity to the matrix, or restrict it to its other eigenvectors",
)
_MIXED = Doubt(
    "SciPy's result does not solve this equation, which mixes real and complex matrices",
    "convert all the matrices with astype(complex)",
)
_SINGULAR = Doubt(
    "this matrix or matrix equation is singular, so the result has no finite derivative here",
    "add a small multiple of the identity to the matrix, or restrict it to its range",
)


def through_function(function: Any, a: Any, dy: Any, *args: Any) -> Any:
    """The derivative at `a.T` along `dy`, which is a corner of the function of a block triangular matrix."""
    size = np.max(np.abs(dy), (-2, -1), keepdims=True, initial=0)
    if not np.isfinite(size).all():
        spoiled = ~np.isfinite(size)
        return through_function(function, a, np.where(spoiled, 0, dy), *args) + np.where(spoiled, size * np.nan, 0)
    # A corner of the size of `a` neither costs extra squarings nor drowns in rounding.
    unit = np.max(np.abs(a), (-2, -1), keepdims=True, initial=0)
    scale = np.where(unit > 0, unit, 1) / np.where(size > 0, size, 1)
    block = np.block([[a.mT, scale * dy], [np.zeros_like(a), a.mT]])
    return function(block, *args)[..., : a.shape[-1], a.shape[-1] :] / scale


def through_principal_branch(a: Any, dy: Any, power: Any = None) -> Any:
    """For a fractional power, or else the logarithm. Both have a cut along the negative axis."""
    if a.ndim > 2:
        return for_each(lambda a, dy: through_principal_branch(a, dy, power), (a, dy), (2, 2))
    function, args = (linalg.logm, ()) if power is None else (linalg.fractional_matrix_power, (power,))
    if power is not None and power % 1 == 0:
        return through_function(function, a, dy, *args)
    values = np.linalg.eigvals(stop_gradient(a))
    angles = np.angle(values + 0.0)
    low, high = np.min(angles, initial=np.pi), np.max(angles, initial=-np.pi)
    on_cut = (values.real < 0) & (np.abs(values.imag) <= rounding(values))
    if np.any(values == 0) or np.any(on_cut & are_tied(values)):
        found = np.zeros_like(dy)
        return found + nan_at(np.any(dy != 0), _BRANCH) + undetermined(dy, True, found.shape, _BRANCH)
    if not on_cut.any():
        return through_function(function, a, dy, *args)
    # The block matrix has each eigenvalue twice, and rounding would put the two on different sides of the cut.
    turn = np.exp(-0.5j * (low + high))
    found = turn * through_function(function, turn * a, dy, *args)
    return found if power is None else found * turn**-power


def unless_unsolved(dq: Any, a: Any, b: Any, q: Any, x: Any) -> Any:
    """For `a @ x + x @ b = q`, to which SciPy may return no solution if only some of the matrices are complex."""
    if not np.iscomplexobj(x) or (np.iscomplexobj(a) and np.iscomplexobj(b)):
        return dq
    scale = np.abs(a) @ np.abs(x) + np.abs(x) @ np.abs(b)
    is_off = np.max(np.abs(a @ x + x @ b - q), initial=0) > np.finfo(x.dtype).eps ** 0.5 * np.max(scale, initial=0)
    return guarded(dq, dq, is_off, is_off, _MIXED)


def through_expm(a: Any, dy: Any) -> Any:
    if a.ndim > 2 or not np.isfinite(dy).all():
        return through_function(linalg.expm, a, dy)
    return linalg.expm_frechet(*_alike(a.T, dy), compute_expm=False)


def _alike(*matrices: Any) -> list[Any]:
    """SciPy's Schur solvers go wrong on a mixture of real and complex matrices."""
    return [np.asarray(matrix, np.result_type(*matrices, 1.0)) for matrix in matrices]


def sylvester(a: Any, b: Any, q: Any) -> Any:
    if not np.isfinite(q).all():
        return q + np.sum(q) * np.nan
    x = linalg.solve_sylvester(*_alike(a, b, q))
    # LAPACK divides by its own rounding error where the equation is singular, and says nothing.
    is_singular = rounding(np.ravel(x)) * np.maximum(largest(np.ravel(a)), largest(np.ravel(b))) > largest(np.ravel(q))
    return x + nan_at(is_singular & _has_opposite_values(a, b), _SINGULAR) if is_singular.any() else x


def _has_opposite_values(a: Any, b: Any) -> Any:
    first, second = np.linalg.eigvals(a), np.linalg.eigvals(b)
    return np.any(np.abs(first[:, None] + second) <= np.maximum(rounding(first), rounding(second)))


def stein(a: Any, q: Any) -> Any:
    return linalg.solve_discrete_lyapunov(*_alike(a, q)) if np.isfinite(q).all() else q * np.nan


def unitary_factor_cotangent(dq: Any, q: Any, a: Any) -> Any:
    """For the polar decomposition. It uses no singular vectors, so it is smooth where their values tie."""
    if a.ndim > 2:
        return np.array([unitary_factor_cotangent(*each) for each in zip(dq, q, a, strict=True)])
    if are_null(np.linalg.svdvals(a)).any():
        u, s, vh = linalg.svd(a, full_matrices=False)
        return svd_cotangent((dq @ vh.T, np.zeros_like(s), u.T @ dq), (u, s, vh), a)
    if a.shape[0] < a.shape[1]:
        return unitary_factor_cotangent(dq.T, q.T, a.T).T
    stretch, turning = q.T @ conj(a), q.T @ dq
    x = sylvester(stretch, stretch, turning - conj(turning).T)
    found = conj(q) @ (0.5 * (x - conj(x).T))
    return found if a.shape[0] == a.shape[1] else found + np.linalg.solve(stretch.T, (dq - conj(q) @ turning).T).T


def riccati_cotangents(dy: Any, x: Any, a: Any, b: Any, r: Any, discrete: bool) -> tuple[Any, ...]:
    """The solution is stationary in the gain, so only the closed loop's Lyapunov equation is left."""
    a, b, r, x = [conj(np.atleast_2d(each)) for each in (a, b, r, x)]
    bh, hermitian = conj(b).T, 0.5 * (dy + conj(dy).T)
    gain = np.linalg.solve(r + bh @ x @ b, bh @ x @ a) if discrete else np.linalg.solve(r, bh @ x)
    closed = a - b @ gain
    dq = stein(closed, hermitian) if discrete else sylvester(closed, conj(closed).T, -hermitian)
    da = 2 * (x @ closed if discrete else x) @ dq
    return da, -da @ conj(gain).T, dq, gain @ dq @ conj(gain).T
