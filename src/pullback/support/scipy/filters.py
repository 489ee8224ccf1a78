"""The adjoints of convolutions over several axes, and of recursive filters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from pullback.support.convolution import part_of_convolution, window
from pullback.support.shapes import Shape, unbroadcast
from pullback.support.strong_zero import multilinear

_masked_convolve = multilinear(signal.convolve)


def chosen_method(first: Shape, second: Shape, mode: str, method: str) -> str:
    """Where SciPy sums directly the adjoint does too, so that a huge element spoils no more of it than of the value."""
    if method != "auto" or not first:
        return method
    chosen = signal.choose_conv_method(np.broadcast_to(0.0, first), np.broadcast_to(0.0, second), mode)
    return "direct" if chosen == "direct" else method


def convolved_array(dy: Any, other: Any, shape: Shape, method: str) -> Any:
    """The result is the middle of the full convolution, with any uneven element cropped at the end."""
    dy, other = np.asarray(dy), np.asarray(other)
    if not shape:
        return dy * other
    starts = [m - 1 - (n + m - 1 - k) // 2 for n, m, k in zip(shape, other.shape, dy.shape, strict=True)]
    if np.isfinite(dy).all() and np.isfinite(other).all():
        return part_of_convolution(lambda *args: signal.convolve(*args, method), dy, np.flip(other), starts, shape)
    # A Fourier transform would spread one NaN over the whole result.
    return part_of_convolution(lambda *args: _masked_convolve(*args, "direct"), dy, np.flip(other), starts, shape)


def convolved_along(dy: Any, other: Any, shape: Shape, axes: Any) -> Any:
    """The same, where the operands broadcast along the other axes."""
    if not np.size(dy):
        return np.zeros(shape)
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
