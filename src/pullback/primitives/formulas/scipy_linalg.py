"""SciPy's factorisations, and the exponential of a matrix."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg

from pullback.markers import stop_gradient
from pullback.primitives.formulas import formula
from pullback.primitives.formulas.common import is_matrix, require, require_finite, variation
from pullback.primitives.formulas.matrices import constant_lu

# Each squaring doubles the rounding error. SciPy needs fewer of them for a matrix that is far from normal.
_LARGEST_NORM = 2.0**12


@formula(linalg.lu_factor)
def _lu_factor(a: Any, *, check_finite: Any = True) -> Any:
    if not is_matrix(a):
        return NotImplemented
    both, pivots = constant_lu(a)
    lower, upper = np.tril(both, -1) + np.eye(len(a)), np.triu(both)
    # No multiplier exceeds one, so the entries above a pivot bound what has been taken from it.
    require(np.all(np.abs(np.diagonal(both)) > 1e-12 * np.sum(np.abs(upper), 0)))
    order = np.arange(len(a))
    for row in range(len(a)):
        other = int(pivots[row])
        order[row], order[other] = order[other], order[row]
    half = linalg.solve_triangular(lower, variation(a)[order], lower=True)
    core = linalg.solve_triangular(upper, half.T, "T").T
    return both + lower @ np.tril(core, -1) + np.triu(core) @ upper, pivots


@formula(linalg.svd)
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, *, check_finite: Any = True) -> Any:
    return np.linalg.svd(a, full_matrices, compute_uv)


@formula(linalg.svdvals)
def _svdvals(a: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.svdvals(a)


@formula(linalg.qr)
def _qr(a: Any, *, mode: Any = "full", check_finite: Any = True) -> Any:
    if not is_matrix(a) or mode not in ("full", "economic"):
        return NotImplemented
    require(mode == "economic" or a.shape[0] == a.shape[1])
    return np.linalg.qr(a)


@formula(linalg.pinv)
def _pinv(a: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.pinv(a, 2.0**-52 * max(a.shape)) if is_matrix(a) else NotImplemented


@formula(linalg.expm)
def _expm(A: Any) -> Any:
    """Taylor's series to the 18th power, by Horner's rule in the cube, where the norm is at most one."""
    if not is_matrix(A):
        return NotImplemented
    norm = float(np.max(np.sum(np.abs(stop_gradient(A)), 0)))
    require(A.shape[0] == A.shape[1] and norm <= _LARGEST_NORM)
    squarings = 0
    # In a chain, an entry that is k steps from the diagonal begins with the kth power.
    while norm > 1.0 or 4 << squarings < len(A):
        norm, squarings = norm / 2, squarings + 1
    x, identity = A / float(1 << squarings), np.eye(len(A))
    square = x @ x
    cube, weight = square @ x, 1.0 / math.factorial(18)
    found = weight * identity
    for step in range(6):
        power = 18 - 3 * step
        second = weight * power
        first = second * (power - 1)
        weight = 1.0 if step == 5 else first * (power - 2)
        found = cube @ found + second * square + first * x + weight * identity
    for _ in range(squarings):
        found = found @ found
    require_finite(found)
    return found
