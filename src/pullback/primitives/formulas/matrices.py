"""Norms, factorisations and least squares. Each factorisation is a constant, to which its slope is added."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.formulas import formula
from pullback.primitives.formulas.common import is_double, is_matrix, require, variation
from pullback.primitives.registry import non_differentiable

# Values that are closer than these to each other or to zero, beside the largest, are left to the rule. It knows what
# to do at a tie. The first is for slopes that divide by the gap.
_LEAST_GAP, _LEAST_GAP_OF_VALUES = 1e-6, 1e-10


def constant_svd(a: Any) -> Any:
    """Stands in the IR for the thin decomposition of a finite matrix."""


def constant_qr(a: Any) -> Any:
    """Stands in the IR for the reduced decomposition of a finite matrix that is not wide."""


def constant_lu(a: Any) -> Any:
    """Stands in the IR for the factors and the pivots of a square matrix, as SciPy has them."""


non_differentiable(constant_svd, typed=lambda a: (a.copy(), a[0].copy(), a.copy()))
non_differentiable(constant_qr, typed=lambda a: (a.copy(), a.copy()))
non_differentiable(constant_lu, typed=lambda a: (a.copy(), np.zeros(1, np.int32)))


def _require_apart(s: Any, gap: float) -> None:
    require(np.all(s[:-1] - s[1:] > gap * s[0]) and s[-1] > gap * s[0])


def _moving_values(u: Any, s: Any, vh: Any, da: Any) -> Any:
    _require_apart(s, _LEAST_GAP_OF_VALUES)
    return s + np.sum(u * (da @ vh.T), 0)


@formula(np.linalg.svdvals)
def _svdvals(x: Any, /) -> Any:
    if not is_matrix(x):
        return NotImplemented
    u, s, vh = constant_svd(x)
    return _moving_values(u, s, vh, variation(x))


@formula(np.linalg.svd)
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    if not compute_uv or not is_matrix(a):
        return _svdvals(a)
    require(not full_matrices or a.shape[0] == a.shape[1])
    (u, s, vh), da = constant_svd(a), variation(a)
    _require_apart(s, _LEAST_GAP)
    left, right = u.T @ da, da @ vh.T
    core = left @ vh.T
    gaps = np.where(np.eye(len(s)) > 0, np.inf, s - s[:, None])
    even, odd = 0.5 * (core + core.T) / gaps, 0.5 * (core - core.T) / (s + s[:, None])
    du, dvh = u @ (even + odd - core / s) + right / s, ((even - odd).T - core / s[:, None]) @ vh + left / s[:, None]
    return u + du, s + np.diagonal(core), vh + dvh


def _require_full_rank(s: Any, rcond: Any) -> None:
    require(s[-1] > _LEAST_GAP_OF_VALUES * s[0])
    if rcond is not None:
        require(s[-1] > 2 * rcond * s[0])


@formula(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None) -> Any:
    if not is_matrix(a) or (rcond is not None and np.ndim(rcond)):
        return NotImplemented
    (u, s, vh), da = constant_svd(a), variation(a)
    _require_full_rank(s, rcond)
    inverse, scaled = vh.T @ (u / s).T, vh.T / s
    found = inverse - (inverse @ da) @ inverse
    # The projections are zero for a square matrix, but their rounding would be magnified.
    if a.shape[0] > a.shape[1]:
        found += (scaled @ scaled.T) @ (da - u @ (u.T @ da)).T
    if a.shape[0] < a.shape[1]:
        found += (da - (da @ vh.T) @ vh).T @ (inverse.T @ inverse)
    return found


@formula(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    if not is_matrix(a) or not isinstance(b, np.ndarray) or not is_double(b):
        return NotImplemented
    (u, s, vh), da, (rows, columns) = constant_svd(a), variation(a), a.shape
    _require_full_rank(s, 2.0**-52 * max(rows, columns) if rcond is None else rcond)
    require(len(b) == rows and b.size > 0)
    sides, scales = b[:, None] if b.ndim == 1 else b, s[:, None]
    along = (u.T @ sides) / scales
    x = vh.T @ along
    miss = sides - u @ (u.T @ sides)
    moved = da @ x
    change = -(u.T @ moved) / scales + float(rows > columns) * (vh @ (da.T @ miss)) / scales / scales
    pull = float(rows < columns) * (da.T @ (u @ (along / scales)))
    found = x + vh.T @ (change - vh @ pull) + pull
    residuals = np.sum(miss * (miss - 2.0 * moved), 0)[: sides.shape[1] * (rows > columns)]
    return found[:, 0] if b.ndim == 1 else found, residuals, np.int32(len(s)), _moving_values(u, s, vh, da)


@formula(np.linalg.qr)
def _qr(a: Any, mode: Any = "reduced") -> Any:
    if not is_matrix(a) or mode not in ("reduced", "r"):
        return NotImplemented
    q, r = constant_qr(a)
    require(np.all(np.abs(np.diagonal(r)) > _LEAST_GAP_OF_VALUES * np.sum(np.abs(r), 0)))
    moved = variation(a) @ np.linalg.inv(r)
    core = q.T @ moved
    stretch = np.triu(core) + np.tril(core, -1).T
    return r + stretch @ r if mode == "r" else (q + (moved - q @ stretch), r + stretch @ r)


# Norms


def _vector_norm(x: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    sizes = np.abs(x)
    if order == np.inf:
        return np.max(sizes, axis, keepdims=keepdims)
    if order == -np.inf:
        return np.min(sizes, axis, keepdims=keepdims)
    if order == 1:
        return np.sum(sizes, axis, keepdims=keepdims)
    if order == 2:
        return np.sqrt(np.sum(np.square(x), axis, keepdims=keepdims))
    total = np.sum(sizes ** float(order), axis, keepdims=keepdims)
    require(order > 1 and np.all(total > 1e-290))
    return total ** (1.0 / order)


def _matrix_norm(x: Any, order: Any) -> Any:
    if isinstance(order, str):
        return np.sum(_svdvals(x)) if order == "nuc" else np.linalg.norm(x)
    if isinstance(order, int) and order == 2:
        u, s, vh = constant_svd(x)
        require(s[0] > 0 and np.all(s[1:] < (1 - _LEAST_GAP_OF_VALUES) * s[0]))
        return s[0] + u[:, 0] @ variation(x) @ vh[0]
    require(order == 1 or order == np.inf)
    return np.max(np.sum(np.abs(x), 0)) if order == 1 else np.max(np.sum(np.abs(x), 1))


@formula(np.linalg.norm)
def _norm(x: Any, ord: Any, axis: Any = None, keepdims: Any = False) -> Any:
    if ord is None or not isinstance(x, np.ndarray) or not is_double(x):
        return NotImplemented
    if x.ndim == 1 if axis is None else isinstance(axis, int):
        return _vector_norm(x, ord, axis, keepdims)
    return _matrix_norm(x, ord) if x.ndim == 2 and axis is None and keepdims is False else NotImplemented


@formula(np.linalg.vector_norm)
def _any_vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    return _vector_norm(np.asarray(x), ord, axis, keepdims) if is_double(x) else NotImplemented


@formula(np.linalg.matrix_norm)
def _one_matrix_norm(x: Any, /, *, ord: Any = "fro") -> Any:
    return _matrix_norm(x, ord) if is_matrix(x) else NotImplemented


@formula(np.linalg.cond)
def _cond(x: Any) -> Any:
    s = _svdvals(x)
    return s[0] / s[-1]
