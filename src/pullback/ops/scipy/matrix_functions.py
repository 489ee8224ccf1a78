"""The adjoints of functions of a matrix, and of the solutions of matrix equations."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from pullback.ops.matrices import conj


def through_function(function: Any, a: Any, dy: Any, *args: Any) -> Any:
    """The derivative at `a.T` along `dy`, which is a corner of the function of a block triangular matrix."""
    size = np.max(np.abs(dy), (-2, -1), keepdims=True, initial=0)
    if not np.isfinite(size).all():
        return dy
    # A corner of the size of `a` neither costs extra squarings nor drowns in rounding.
    unit = np.max(np.abs(a), (-2, -1), keepdims=True, initial=0)
    scale = np.where(unit > 0, unit, 1) / np.where(size > 0, size, 1)
    block = np.block([[a.mT, scale * dy], [np.zeros_like(a), a.mT]])
    return function(block, *args)[..., : a.shape[-1], a.shape[-1] :] / scale


def through_expm(a: Any, dy: Any) -> Any:
    if a.ndim > 2 or not np.isfinite(dy).all():
        return through_function(linalg.expm, a, dy)
    return linalg.expm_frechet(*_alike(a.T, dy), compute_expm=False)


def _alike(*matrices: Any) -> list[Any]:
    """SciPy's Schur solvers go wrong on a mixture of real and complex matrices."""
    return [np.asarray(matrix, np.result_type(*matrices, 1.0)) for matrix in matrices]


def sylvester(a: Any, b: Any, q: Any) -> Any:
    return linalg.solve_sylvester(*_alike(a, b, q)) if np.isfinite(q).all() else q * np.nan


def stein(a: Any, q: Any) -> Any:
    return linalg.solve_discrete_lyapunov(*_alike(a, q)) if np.isfinite(q).all() else q * np.nan


def unitary_factor_cotangent(dq: Any, q: Any, a: Any) -> Any:
    """For the polar decomposition. It uses no singular vectors, so it is smooth where their values tie."""
    if a.ndim > 2:
        return np.array([unitary_factor_cotangent(*each) for each in zip(dq, q, a, strict=True)])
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
