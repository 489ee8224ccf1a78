"""Extending an array beyond its ends, as filters do."""

from __future__ import annotations

from typing import Any

import numpy as np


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
