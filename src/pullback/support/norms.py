"""The derivatives of vector and matrix norms. Each is zero at its kinks, and shared equally among ties."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.bases import rounding
from pullback.support.matrices import conj, per_matrix
from pullback.support.shapes import Axes, unreduce


def _phase(x: Any) -> Any:
    """The derivative of `abs`."""
    return conj(x) * (x != 0) / (np.abs(x) + (x == 0)) if np.iscomplexobj(x) else np.sign(x)


def _shares(values: Any, axis: Axes, largest: bool, width: Any = 0) -> Any:
    extreme = np.max(values, axis, keepdims=True) if largest else np.min(values, axis, keepdims=True)
    chosen = (values == extreme) | (np.abs(values - extreme) <= width)
    return (chosen / np.maximum(np.sum(chosen, axis, keepdims=True), 1)).astype(values.dtype)


def _extreme_shares(s: Any, largest: bool) -> Any:
    """Among singular values, whose ties rounding splits. Small ones may also be graded, and are then no tie."""
    return _shares(s, -1, largest, rounding(s) if largest else np.minimum(rounding(s), 1e-3 * s[..., -1:]))


def vector_norm_slope(x: Any, norm: Any, order: Any, axis: Axes) -> Any:
    if order == 0 or np.size(x) == 0:
        return np.zeros_like(x)
    if order == 1:
        return _phase(x)
    if order in (np.inf, -np.inf):
        return _phase(x) * _shares(np.abs(x), axis, order > 0)
    norm = unreduce(norm, np.shape(x), axis)
    if order == 2:
        return conj(x) * (norm != 0) / (norm + (norm == 0))
    flat = (x == 0) | (norm == 0)
    return np.where(flat, 0, _phase(x) * np.where(flat, 1, np.abs(x) / (norm + (norm == 0))) ** (order - 1))


def matrix_norm_slope(x: Any, norm: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if order in (None, "fro", "f") or np.size(x) == 0:
        return vector_norm_slope(x, norm, 2, axes)
    if order in (2, -2, "nuc"):
        u, s, vh = np.linalg.svd(np.moveaxis(x, axes, (-2, -1)), full_matrices=False)
        positive = s > s[..., :1] * np.finfo(s.dtype).eps * max(x.shape[axes[0]], x.shape[axes[1]])
        weights = positive if order == "nuc" else _extreme_shares(s, order > 0) * (s > 0)
        return np.moveaxis(conj((u * weights[..., None, :]) @ vh), (-2, -1), axes)
    summed, compared = axes if order in (1, -1) else axes[::-1]
    return _phase(x) * _shares(np.sum(np.abs(x), summed, keepdims=True), compared, order > 0)


def norm_cotangent(dy: Any, y: Any, x: Any, order: Any, axis: Any) -> Any:
    """For `np.linalg.norm`, where the number of axes tells vectors from matrices."""
    if axis is None and order is None:
        return dy * vector_norm_slope(x, y, 2, None)
    axes = tuple(range(np.ndim(x))) if axis is None else axis if isinstance(axis, tuple) else (int(axis),)
    dy = unreduce(dy, np.shape(x), axes)
    if len(axes) == 2:
        return dy * matrix_norm_slope(x, y, order, axes)
    return dy * vector_norm_slope(x, y, 2 if order is None else order, axes)


def condition_slope(a: Any, order: Any) -> Any:
    if order in (None, 2, -2):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        top, bottom = (s[..., -1:], s[..., :1]) if order == -2 else (s[..., :1], s[..., -1:])
        above, below = _extreme_shares(s, order != -2), _extreme_shares(s, order == -2)
        weights = (above - below * top / bottom) / bottom
        return conj((u * weights[..., None, :]) @ vh)
    # The condition number of a singular matrix is infinite, and has no slope.
    singular = per_matrix(np.linalg.slogdet(a)[0] == 0)
    a = np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a)
    axes, inverse = (-2, -1), np.linalg.inv(a)
    size, inverse_size = np.linalg.norm(a, order, axes), np.linalg.norm(inverse, order, axes)
    through_inverse = inverse.mT @ matrix_norm_slope(inverse, inverse_size, order, axes) @ inverse.mT
    direct = matrix_norm_slope(a, size, order, axes)
    return np.where(singular, np.nan, per_matrix(inverse_size) * direct - per_matrix(size) * through_inverse)
