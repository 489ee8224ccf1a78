"""Matrix and tensor products."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from pullback.ops import unbroadcast
from pullback.ops.products import matmul_left, matmul_right
from pullback.rules.registry import Sample, rule, sample
from pullback.rules.samples import complex_, real


def _pairs() -> list[Sample]:
    shapes = [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (3, 2)),
        ((2, 3), (3, 4)),
        ((2, 4, 3), (3, 2)),
        ((2, 4, 3), (3,)),
    ]
    shapes += [((3,), (2, 3, 4)), ((2, 1, 2, 3), (3, 3, 2))]
    return [*(sample(real(*a), real(*b, seed=1)) for a, b in shapes), sample(complex_(2, 3), real(3, 2))]


@rule(operator.matmul, np.matmul, np.linalg.matmul, samples=_pairs, typed=True)
def matmul(dy: Any, y: Any, a: Any, b: Any) -> Any:
    if np.ndim(a) == 2 and np.ndim(b) == 2:
        return dy @ b.T, a.T @ dy
    if np.ndim(a) == 2 and np.ndim(b) == 1:
        return dy[:, None] * b, dy @ a
    if np.ndim(a) == 1 and np.ndim(b) == 2:
        return b @ dy, a[:, None] * dy
    if np.ndim(a) == 1 and np.ndim(b) == 1:
        return dy * b, dy * a
    return matmul_left(dy, b, np.shape(a)), matmul_right(dy, a, np.shape(b))


@rule(np.dot, np.ndarray.dot, samples=lambda: [*_pairs(), sample(real(2, 3), 0.7)], typed=True)
def dot(dy: Any, y: Any, a: Any, b: Any, out: None = None) -> Any:
    if np.ndim(a) == 1 and np.ndim(b) == 1:
        return dy * b, dy * a
    if np.ndim(a) == 2 and np.ndim(b) == 2:
        return dy @ b.T, a.T @ dy
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return unbroadcast(dy * b, np.shape(a)), unbroadcast(dy * a, np.shape(b))
    if np.ndim(b) <= 2:
        return matmul_left(dy, b, np.shape(a)), matmul_right(dy, a, np.shape(b))
    kept = list(range(np.ndim(a) - 1))
    da = np.tensordot(dy, b.mT, np.ndim(b) - 1)
    return da, np.moveaxis(np.tensordot(a, dy, (kept, kept)), 0, -2)


@rule(np.outer, np.linalg.outer, samples=lambda: [sample(real(2), real(3))], typed=True)
def outer(dy: Any, y: Any, a: Any, b: Any, out: None = None) -> Any:
    if np.ndim(a) == 1 and np.ndim(b) == 1:
        return dy @ b, a @ dy
    return np.reshape(dy @ np.ravel(b), np.shape(a)), np.reshape(np.ravel(a) @ dy, np.shape(b))
