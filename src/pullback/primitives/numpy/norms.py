"""Norms and condition numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.registry import Sample, decomposition, jvp, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.support import unreduce
from pullback.support.matrices import per_matrix
from pullback.support.norms import condition_slope, norm_cotangent, vector_norm_slope

# The floats in a sample are active, so the infinite and fractional orders are tested elsewhere.
_VECTOR_ORDERS = (2, 0, 1, 3, -1)
_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2)


def norm_samples() -> list[Sample]:
    return [
        *(sample(x) for x in (real(3), complex_(2, 3, 2), -0.7, [0.5, 2])),
        sample(real(2, 3), axis=1),
        sample(real(2, 3), keepdims=True),
        sample(complex_(2, 3), axis=0, keepdims=True),
        *(sample(real(4), order) for order in _VECTOR_ORDERS),
        *(sample(complex_(2, 3), order, -1) for order in _VECTOR_ORDERS),
        *(sample(real(3, 2), order) for order in _MATRIX_ORDERS),
        *(sample(complex_(3, 2, 2), order, (2, 0), True) for order in _MATRIX_ORDERS),
    ]


@rule(np.linalg.norm, samples=norm_samples, typed=True, doubts=True)
def norm(dy: Any, y: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None and not np.iscomplexobj(x):
        scale = dy * (y != 0) / (y + (y == 0))
        if axis is None or keepdims:
            return scale * x
        return unreduce(scale, np.shape(x), axis) * x
    return norm_cotangent(dy, y, x, ord, axis)


@decomposition(np.linalg.norm)
def _norm_in_parts(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_vector = x.ndim == 1 if axis is None else isinstance(axis, int)
    if ord is not None and not (ord == "fro" if isinstance(ord, str) else is_vector and ord == 2):
        if isinstance(ord, str) or not is_vector or x.dtype.kind != "f":
            return NotImplemented
        if ord != 1:
            raise ValueError
        return np.sum(np.abs(x), axis, keepdims=keepdims)
    squares = np.square(np.real(x)) + np.square(np.imag(x)) if np.iscomplexobj(x) else np.square(x)
    return np.sqrt(np.sum(squares, axis, keepdims=keepdims)) if x.dtype.kind in "fc" else NotImplemented


@jvp(np.linalg.norm)
def _norm_jvp(dx: Any, y: Any, x: Any, *, axis: Any = None, keepdims: bool = False) -> Any:
    return np.sum(x * dx, axis, keepdims=keepdims) * (y != 0) / (y + (y == 0))


@rule(
    np.linalg.vector_norm,
    samples=lambda: [
        sample(real(2, 3), keepdims=True),
        sample(real(2, 3), ord=1),
        *(sample(complex_(2, 3, 2), axis=(0, 2), ord=order) for order in _VECTOR_ORDERS),
    ],
    typed=True,
)
def vector_norm(dy: Any, y: Any, x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return unreduce(dy, np.shape(x), axis) * vector_norm_slope(x, y, ord, axis)


@rule(
    np.linalg.matrix_norm,
    samples=lambda: [
        sample(real(2, 3), keepdims=True),
        *(sample(real(2, 3, 2), ord=p) for p in _MATRIX_ORDERS),
    ],
    typed=True,
    doubts=True,
)
def matrix_norm(dy: Any, y: Any, x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm_cotangent(dy, y, x, ord, (-2, -1))


@rule(
    np.linalg.cond,
    samples=lambda: [sample(real(3, 2)), *(sample(complex_(2, 3, 3), order) for order in _MATRIX_ORDERS)],
    typed=True,
    doubts=True,
)
def cond(dy: Any, y: Any, x: Any, p: Any = None) -> Any:
    # NumPy 2.2 gives a complex matrix a complex condition number.
    return per_matrix(np.real(dy)) * condition_slope(x, p)
