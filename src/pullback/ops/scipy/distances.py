"""The cotangent of one of two sets of points, from that of the distances between them."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.ops.norms import vector_norm_slope

# Up to this many coordinates, exact differences cost no more than expanding the square.
_FEW = 4
_BLOCK = 1 << 20


def pull_together(weights: Any, a: Any, b: Any) -> Any:
    """The sum over `j` of `weights[i, j] * (a[i] - b[j])`."""
    if 0 < a.shape[1] <= _FEW:
        return np.stack(
            [np.einsum("ij,ij->i", weights, p[:, None] - q) for p, q in zip(a.T, b.T, strict=True)], 1
        )
    # Measuring from one of the points keeps a distant origin from cancelling.
    origin = np.where(np.isfinite(b[:1]), b[:1], 0).sum(0)
    return np.sum(weights, 1, keepdims=True) * (a - origin) - weights @ (b - origin)


def minkowski_cotangent(dy: Any, y: Any, a: Any, b: Any, p: Any) -> Any:
    if p == 2:
        return pull_together(np.where(y == 0, 0, dy) / (y + (y == 0)), a, b)
    found, step = np.zeros(a.shape), max(_BLOCK // max(b.size, 1), 1)
    for start in range(0, len(a), step):
        rows = slice(start, start + step)
        slopes = vector_norm_slope(a[rows, None] - b, y[rows], p, -1)
        found[rows] = np.einsum("ij,ijk->ik", dy[rows], slopes)
    return found
