"""The cotangents of the operands of `a @ b`, for any numbers of axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.ops.shapes import Shape, unbroadcast


def matmul_left(dy: Any, b: Any, shape: Shape) -> Any:
    if b.ndim == 1:
        return np.asarray(dy)[..., None] * b
    rows = dy[..., None, :] if len(shape) == 1 else dy
    return unbroadcast(rows @ b.mT, shape)


def matmul_right(dy: Any, a: Any, shape: Shape) -> Any:
    if len(shape) == 1:
        return np.reshape(dy, -1) @ a.reshape(np.size(dy), shape[0])
    if a.ndim == 1:
        return a[:, None] * dy[..., None, :]
    if len(shape) == 2:
        rows = int(np.prod(a.shape[:-1]))
        return a.reshape(rows, shape[0]).T @ dy.reshape(rows, shape[1])
    return unbroadcast(a.mT @ dy, shape)
