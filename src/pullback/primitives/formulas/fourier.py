"""Transforms along several axes, and their frequencies."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.formulas import formula
from pullback.primitives.formulas.common import require


@formula(np.fft.fft2)
def _fft2(a: Any, *, norm: Any = None) -> Any:
    return np.fft.fft(np.fft.fft(a, norm=norm), axis=-2, norm=norm)


@formula(np.fft.ifft2)
def _ifft2(a: Any, *, norm: Any = None) -> Any:
    return np.fft.ifft(np.fft.ifft(a, norm=norm), axis=-2, norm=norm)


@formula(np.fft.rfft2)
def rfft2(a: Any, *, norm: Any = None) -> Any:
    return np.fft.fft(np.fft.rfft(a, norm=norm), axis=-2, norm=norm)


@formula(np.fft.irfft2)
def irfft2(a: Any, s: Any = None, *, norm: Any = None) -> Any:
    rows, columns = (None, None) if s is None else s
    return np.fft.irfft(np.fft.ifft(a, rows, -2, norm), columns, -1, norm)


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    if axes is None and x.ndim == 2:
        return _shifted(_shifted(x, 0, sign), 1, sign)
    if isinstance(axes, (tuple, list)) or (axes is None and x.ndim != 1):
        return NotImplemented
    axis = 0 if axes is None else axes
    return np.roll(x, sign * (x.shape[axis] // 2), axis)


@formula(np.fft.fftshift)
def _fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


@formula(np.fft.ifftshift)
def _ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)


@formula(np.fft.fftfreq)
def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    require(n > 0)
    counts = np.arange(n)
    return np.where(counts < (n + 1) // 2, counts, counts - n) * (1.0 / (n * d))


@formula(np.fft.rfftfreq)
def _rfftfreq(n: Any, d: Any = 1.0) -> Any:
    require(n > 0)
    return np.arange(n // 2 + 1) * (1.0 / (n * d))
