"""Solving, inverting and determinants."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.ops import unbroadcast
from pullback.ops.matrices import cholesky_cotangent, cofactors, per_matrix
from pullback.rules.registry import rule, sample
from pullback.rules.samples import complex_, positive_definite, real, regular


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


@rule(np.linalg.inv, samples=lambda: [sample(regular(2, 3, 3)), sample(complex_(2, 2))], typed=True)
def inv(dy: Any, y: Any, a: Any) -> Any:
    return -y.mT @ dy @ y.mT


@rule(np.linalg.slogdet, samples=lambda: [sample(-regular(3, 3)), sample(complex_(2, 2, 2))], typed=True)
def slogdet(dy: Any, y: Any, a: Any) -> Any:
    if np.ndim(a) == 2 and not np.iscomplexobj(a):
        return dy[1] * np.linalg.inv(a).T
    weight = dy[1] + 1j * np.imag(dy[0] * y[0]) if np.iscomplexobj(a) else dy[1]
    return np.asarray(weight)[..., None, None] * np.linalg.inv(a).mT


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
