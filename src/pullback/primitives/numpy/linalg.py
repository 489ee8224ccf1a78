"""Solving, inverting, determinants and powers in `numpy.linalg`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from pullback.primitives.registry import composite, jvp, non_differentiable, pass_through, rule, sample
from pullback.primitives.samples import complex_, positive_definite, real, regular
from pullback.support import unbroadcast
from pullback.support.matrices import (
    cholesky_cotangent,
    cofactors,
    cofactors_cotangent,
    log_determinant_slope,
    per_matrix,
)

pass_through(np.linalg.LinAlgError)


@rule(
    np.linalg.solve,
    samples=lambda: [
        sample(regular(3, 3), real(3)),
        sample(regular(3, 3) + complex_(3, 3), real(3, 2)),
        sample(regular(2, 3, 3), real(3, 2)),
        sample(regular(2, 3, 3), real(3)),
    ],
    typed=True,
)
def solve(dy: Any, y: Any, a: Any, b: Any) -> Any:
    if np.ndim(a) == 2 and np.ndim(b) == 1:
        db = np.linalg.solve(a.T, dy)
        return -db[:, None] * y, db
    if np.ndim(a) == 2 and np.ndim(b) == 2:
        db = np.linalg.solve(a.T, dy)
        return -db @ y.T, db
    if np.ndim(b) == 1:
        db = np.linalg.solve(a.mT, dy[..., None])
        return -db * y[..., None, :], unbroadcast(db[..., 0], np.shape(b))
    db = np.linalg.solve(a.mT, dy)
    return unbroadcast(-db @ y.mT, np.shape(a)), unbroadcast(db, np.shape(b))


@jvp(np.linalg.solve)
def _solve_jvp(dx: Any, y: Any, a: Any, b: Any) -> Any:
    if np.ndim(b) == 1 and np.ndim(a) > 2:
        return -np.linalg.solve(a, dx @ y[..., None])[..., 0], np.linalg.solve(a, dx)
    return -np.linalg.solve(a, dx @ y), np.linalg.solve(a, dx)


@rule(np.linalg.inv, samples=lambda: [sample(regular(2, 3, 3)), sample(complex_(2, 2))], typed=True)
def inv(dy: Any, y: Any, a: Any) -> Any:
    return -y.mT @ dy @ y.mT


@jvp(np.linalg.inv)
def _inv_jvp(dx: Any, y: Any, a: Any) -> Any:
    return -y @ dx @ y


@rule(np.linalg.slogdet, samples=lambda: [sample(-regular(3, 3)), sample(complex_(2, 2, 2))], typed=True)
def slogdet(dy: Any, y: Any, a: Any) -> Any:
    if np.ndim(a) == 2 and not np.iscomplexobj(a):
        return dy[1] * log_determinant_slope(a)
    weight = dy[1] + 1j * np.imag(dy[0] * y[0]) if np.iscomplexobj(a) else dy[1]
    return per_matrix(weight) * log_determinant_slope(a)


@jvp(np.linalg.slogdet)
def _slogdet_jvp(dx: Any, y: Any, a: Any) -> Any:
    return [0.0 * y[0], np.trace(np.linalg.solve(a, dx), 0, -2, -1)]


@rule(
    np.linalg.det,
    samples=lambda: [
        sample(real(2, 3, 3)),
        sample(complex_(2, 2)),
        sample(np.zeros((1, 1))),
        sample(real(3, 3) * [1, 0, 1]),
        sample(complex_(5, 5) * [1, 0, 1, 1, 1]),
    ],
    typed=True,
)
def det(dy: Any, y: Any, a: Any) -> Any:
    return per_matrix(dy) * cofactors(a, y)


@jvp(np.linalg.det)
def _det_jvp(dx: Any, y: Any, a: Any) -> Any:
    return np.sum(cofactors(a, y) * dx, (-2, -1))


@rule(
    cofactors,
    samples=lambda: [sample(a, 0) for a in (real(2, 3, 3), real(1, 1), complex_(3, 3) * [1, 0, 1], np.ones((2, 2, 2)))],
    typed=lambda a, determinant: 1.0 * a,
)
def _cofactors(dy: Any, y: Any, a: Any, determinant: Any) -> Any:
    """`determinant` only saves work: it is that of `a`, or zero."""
    return cofactors_cotangent(dy, y, a), None


@rule(
    np.linalg.cholesky,
    samples=lambda: [
        sample(positive_definite(3)),
        sample(positive_definite(50)),
        sample(positive_definite(3) + 0.2 * complex_(2, 3, 3)),
        sample(positive_definite(3) + 0.2 * complex_(3, 3), upper=True),
    ],
    typed=True,
)
def cholesky(dy: Any, y: Any, a: Any, *, upper: bool = False) -> Any:
    return cholesky_cotangent(dy, y, not upper)


@jvp(np.linalg.cholesky)
def _cholesky_jvp(dx: Any, y: Any, a: Any) -> Any:
    half = np.linalg.solve(y, np.tril(dx) + np.swapaxes(np.tril(dx, -1), -1, -2))
    inner = np.linalg.solve(y, np.swapaxes(half, -1, -2))
    return y @ (0.5 * (np.tril(inner) + np.tril(inner, -1)))


def constant_power(a: Any, n: int) -> Any:
    """The identity, or NumPy's own error for a matrix that is not square."""
    return np.linalg.matrix_power(np.zeros(a.shape, a.dtype), n)


non_differentiable(constant_power, typed=lambda a, n: constant_power(a, 0))


@composite(np.linalg.matrix_power, samples=lambda: [sample(regular(2, 2, 2), n) for n in (-2, 0, 1, 2, 5, 6)])
def matrix_power(a: Any, n: int) -> Any:
    a, n = np.asarray(a), operator.index(n)
    if n == 0 or a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        return constant_power(a, n)
    base = np.linalg.inv(a) if n < 0 else a
    left = abs(n)
    while left % 2 == 0:
        base, left = base @ base, left // 2
    result = base
    while left > 1:
        base, left = base @ base, left // 2
        if left % 2:
            result = result @ base
    return result


@composite(
    np.linalg.tensorsolve,
    samples=lambda: [
        sample(regular(6, 6).reshape(2, 3, 6), real(2, 3)),
        sample(real(2, 4, 2), real(4), axes=(0, 2)),
    ],
)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if axes is not None:
        a = np.transpose(a, [axis for axis in range(a.ndim) if axis not in axes] + list(axes))
    shape = a.shape[b.ndim :]
    return np.linalg.solve(a.reshape(-1, math.prod(shape)), b.ravel()).reshape(shape)


@composite(
    np.linalg.tensorinv,
    samples=lambda: [sample(regular(6, 6).reshape(2, 3, 6)), sample(regular(4, 4).reshape(4, 2, 2), ind=1)],
)
def tensorinv(a: Any, ind: int = 2) -> Any:
    a = np.asarray(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    return np.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@composite(np.linalg.trace, samples=lambda: [sample(real(2, 3, 3)), sample(real(3, 4), offset=1)])
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(x, offset, -2, -1), -1, dtype)


@composite(np.linalg.diagonal, samples=lambda: [sample(real(2, 3, 3), offset=-1)])
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@composite(np.linalg.matrix_transpose, samples=lambda: [sample(real(2, 3, 4))])
def matrix_transpose(x: Any, /) -> Any:
    return np.swapaxes(x, -1, -2)
