"""The transposes of discrete Fourier transforms. The matrix of a complex one is symmetric."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.convolution import window
from pullback.support.shapes import Shape

OPPOSITE_NORM: dict[Any, Any] = {
    None: "forward",
    "backward": "forward",
    "forward": "backward",
    "ortho": "ortho",
}


def resized(x: Any, shape: Shape) -> Any:
    """`x` cropped or padded with zeros, which undoes and transposes what a transform does to its input."""
    return x if x.shape == shape else window(x, [0] * len(shape), shape)


def transformed_axes(ndim: int, s: Any, axes: Any) -> list[int]:
    if axes is None:
        return list(range(ndim - (ndim if s is None else np.size(s)), ndim))
    return [int(axis) % ndim for axis in np.ravel(axes)]


def _multiplicity(spectrum: Any, n: int, axis: int) -> Any:
    """How many frequencies of a real signal of length `n` each entry of its half spectrum stands for."""
    counts = np.full(n // 2 + 1, 2, spectrum.real.dtype)
    counts[0] = 1
    if n % 2 == 0:
        counts[-1] = 1
    return counts.reshape(-1, *[1] * (spectrum.ndim - 1 - axis))


def from_half_spectrum(dy: Any, shape: Shape, s: Any, axes: Any, norm: Any, inverse: bool = False) -> Any:
    """The cotangent of the real input of `rfftn`, or with `inverse` of `ihfftn`."""
    axes = transformed_axes(len(shape), s, axes)
    n = None if s is None else np.ravel(s)[-1]
    n = shape[axes[-1]] if n is None or n == -1 else int(n)
    spectrum = (dy if inverse else np.conjugate(dy)) / _multiplicity(dy, n, axes[-1])
    lengths = [*[dy.shape[axis] for axis in axes[:-1]], n]
    return resized(np.fft.irfftn(spectrum, lengths, axes, norm if inverse else OPPOSITE_NORM[norm]), shape)


def to_half_spectrum(
    dy: Any, shape: Shape, is_complex: bool, s: Any, axes: Any, norm: Any, inverse: bool = True
) -> Any:
    """The cotangent of the input of `irfftn`, or without `inverse` of `hfftn`."""
    axes = transformed_axes(len(shape), s, axes)
    spectrum = np.fft.rfftn(dy, None, axes, OPPOSITE_NORM[norm] if inverse else norm)
    spectrum = spectrum * _multiplicity(spectrum, dy.shape[axes[-1]], axes[-1])
    spectrum = spectrum if is_complex else spectrum.real
    return resized(np.conjugate(spectrum) if inverse else spectrum, shape)
