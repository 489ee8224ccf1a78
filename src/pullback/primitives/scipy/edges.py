"""Extending an array beyond its ends, as filters do."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.staging import as_doubles, assume, assume_finite


def extended(x: Any, axis: int, before: int, after: int, mode: str, fill: Any = 0.0) -> Any:
    """`np.pad` along one axis. Only the margins are gathered, so the reverse pass scatters little."""
    if not before and not after:
        return x
    axis, n = axis % x.ndim, x.shape[axis]
    if mode == "constant":
        ends = [np.full((*x.shape[:axis], k, *x.shape[axis + 1 :]), fill, x.dtype) for k in (before, after)]
    else:
        sources = np.pad(np.arange(n), (before, after), mode)  # type: ignore[call-overload]
        ends = [np.take(x, sources[:before], axis), np.take(x, sources[before + n :], axis)]
    return np.concatenate([ends[0], x, ends[1]], axis)


def shifted_sum(image: Any, mask: Any, margins: Any, mode: str) -> Any:
    """For `usual` formulas: a padded image correlated with a mask, in loops that kernels compile."""
    assume(image.dtype.kind == "f" and mask.size > 0)
    padded, mask = np.pad(as_doubles(image), margins, mode), as_doubles(mask)  # type: ignore[call-overload]
    height, width = padded.shape[0] - mask.shape[0] + 1, padded.shape[1] - mask.shape[1] + 1
    found = np.zeros((height, width))
    for i in range(mask.shape[0]):
        for j in range(mask.shape[1]):
            found += mask[i, j] * padded[i : i + height, j : j + width]
    # SciPy's filters differ in how they pass over a NaN.
    assume_finite(found)
    return found
