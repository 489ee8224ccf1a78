"""Recursive filters, and convolutions of vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal

from pullback.primitives.formulas import formula
from pullback.primitives.formulas.common import is_double, require, require_finite
from pullback.primitives.scipy.filters import _from_rest

# With a shorter factor than this, summing is quicker than transforming.
_LEAST_FOR_FFT = 100


@formula(_from_rest)
def _filtered(b: Any, a: Any, x: Any) -> Any:
    """In SciPy's transposed direct form, since a narrow filter magnifies any difference in rounding."""
    if b.ndim != 1 or a.ndim != 1 or not x.ndim or not is_double(x) or np.iscomplexobj(a) or np.iscomplexobj(b):
        return NotImplemented
    require(a[0] != 0 and len(b) > 0 and x.size > 0)
    order = max(len(a), len(b), 2) - 1
    zeros, poles, lead = np.zeros(order + 1), np.zeros(order + 1), np.float64(a[0])
    zeros[: len(b)], poles[: len(a)] = b / lead, a / lead
    rows = np.reshape(x, (-1, x.shape[-1]))
    found = np.empty(rows.shape)
    for row in range(len(rows)):
        state = np.zeros(order + 1)
        for at in range(rows.shape[1]):
            given = rows[row, at]
            found[row, at] = y = state[0] + zeros[0] * given
            for lag in range(order):
                state[lag] = state[lag + 1] + given * zeros[lag + 1] - y * poles[lag + 1]
    # Without poles, SciPy convolves, and a NaN then spreads less far.
    require_finite(found)
    return np.reshape(found, x.shape)


def _convolved(a: Any, b: Any, mode: Any, may_transform: bool) -> Any:
    if np.ndim(a) != 1 or np.ndim(b) != 1 or not is_double(a) or not is_double(b):
        return NotImplemented
    shorter, length, size = min(len(a), len(b)), len(a) + len(b) - 1, 1
    if may_transform and shorter >= _LEAST_FOR_FFT:
        while size < length:
            size *= 2
        full = np.fft.irfft(np.fft.rfft(a, size) * np.fft.rfft(b, size), size)[:length]
    else:
        full = np.convolve(a, b)
    require_finite(full)
    count = len(a) if mode == "same" else length - 2 * (shorter - 1) if mode == "valid" else length
    return full[(length - count) // 2 :][:count]


@formula(signal.convolve)
def _convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    # A transform would lose the small elements of the result. SciPy chooses one only for long factors.
    require(method != "auto" or min(np.size(in1), np.size(in2)) < 10 * _LEAST_FOR_FFT)
    return _convolved(in1, in2, mode, method == "fft")


@formula(signal.fftconvolve)
def _fftconvolve(in1: Any, in2: Any, mode: Any = "full") -> Any:
    return _convolved(in1, in2, mode, True)
