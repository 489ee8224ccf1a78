"""The adjoints of convolutions over several axes, and of recursive filters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from pullback.ops.convolution import part_of_convolution, window
from pullback.ops.shapes import Shape, unbroadcast


def convolved_array(dy: Any, other: Any, shape: Shape, method: str) -> Any:
    """The result is the middle of the full convolution, with any uneven element cropped at the end."""
    dy, other = np.asarray(dy), np.asarray(other)
    if not shape:
        return dy * other
    starts = [m - 1 - (n + m - 1 - k) // 2 for n, m, k in zip(shape, other.shape, dy.shape, strict=True)]
    # A Fourier transform would spread one NaN over the whole result.
    method = method if np.isfinite(dy).all() and np.isfinite(other).all() else "direct"
    return part_of_convolution(
        lambda p, q, mode: signal.convolve(p, q, mode, method), dy, np.flip(other), starts, shape
    )


def convolved_along(dy: Any, other: Any, shape: Shape, axes: Any) -> Any:
    """The same, where the operands broadcast along the other axes."""
    if axes is None:
        return convolved_array(dy, other, shape, "auto")
    axes = [int(axis) % len(shape) for axis in np.ravel(axes)]
    whole = signal.fftconvolve(dy, np.flip(other, axes), "full", axes)
    starts, lengths = [0] * len(shape), list(whole.shape)
    for axis in axes:
        n, m = shape[axis], other.shape[axis]
        starts[axis], lengths[axis] = m - 1 - (n + m - 1 - dy.shape[axis]) // 2, n
    return unbroadcast(window(whole, starts, lengths), shape)


def filtered_backwards(b: Any, a: Any, dy: Any) -> Any:
    return signal.lfilter(b, a, dy[..., ::-1])[..., ::-1]


def lagged_products(g: Any, x: Any, count: int) -> Any:
    """For each lag below `count`, the sum of `g[n] * x[n - lag]`."""
    n = x.shape[-1]
    return np.array([np.dot(g[..., lag:].ravel(), x[..., : max(n - lag, 0)].ravel()) for lag in range(count)])
