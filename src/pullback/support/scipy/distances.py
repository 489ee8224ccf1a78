"""The cotangent of one of two sets of points, from that of the distances between them."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support import strong_zero
from pullback.support.norms import vector_norm_slope

# Up to this many coordinates, exact differences cost no more than expanding the square.
_FEW = 4
_MOST_CANCELLATION = 1e4
_BLOCK = 1 << 20


def pull_together(weights: Any, a: Any, b: Any) -> Any:
    """The sum over `j` of `weights[i, j] * (a[i] - b[j])`."""
    if a.shape[1] <= _FEW or not len(b):
        return _from_differences(weights, a, b)
    # Measuring from among the points keeps a distant origin from cancelling.
    origin = np.median(np.where(np.isfinite(b), b, 0)[:: len(b) // 32 + 1], 0)
    here, there = a - origin, b - origin
    found = np.sum(weights, 1, keepdims=True) * here - weights @ there
    # Points that are much closer to each other than to that origin still cancel.
    terms = np.abs(weights) @ np.max(np.abs(there), 1)
    doubtful = np.flatnonzero(~(terms <= _MOST_CANCELLATION * np.max(np.abs(found), 1)) | np.isinf(terms))
    if len(doubtful):
        found[doubtful] = _from_differences(weights[doubtful], a[doubtful], b)
    return found


def _from_differences(weights: Any, a: Any, b: Any) -> Any:
    found = np.zeros(a.shape, np.result_type(weights, a, b))
    for k in range(a.shape[1]):
        offsets = a[:, k, None] - b[:, k]
        found[:, k] = np.einsum("ij,ij->i", weights, offsets)
        if np.isnan(found[:, k]).any():
            # A helper that has a rule has no strong-zero form.
            found[:, k] = np.sum(strong_zero.times(weights, offsets), 1)
    return found


def along_differences(directions: Any, a: Any, b: Any) -> Any:
    """The product of `directions[i]` and `a[i] - b[j]`, for each pair."""
    total = np.zeros((len(a), len(b)))
    for k in range(a.shape[1]):
        total += directions[:, k, None] * (a[:, k, None] - b[:, k])
    return total


def minkowski_cotangent(dy: Any, y: Any, a: Any, b: Any, p: Any) -> Any:
    if p == 2:
        return pull_together(np.where(y == 0, 0, dy) / (y + (y == 0)), a, b)
    found, step = np.zeros(a.shape), max(_BLOCK // max(b.size, 1), 1)
    for start in range(0, len(a), step):
        rows = slice(start, start + step)
        slopes = vector_norm_slope(a[rows, None] - b, y[rows], p, -1)
        found[rows] = np.einsum("ij,ijk->ik", dy[rows], slopes)
    return found
