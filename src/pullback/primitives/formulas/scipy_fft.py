"""SciPy's transforms, which are NumPy's to rounding."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft

from pullback.primitives.formulas import formula, fourier


def _by_numpy(transform: Any, is_complex: bool) -> Any:
    def along_one_axis(x: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        # SciPy makes the whole spectrum of a real signal exactly symmetric, and NumPy does not.
        return NotImplemented if is_complex and not np.iscomplexobj(x) else transform(x, n, axis, norm)

    return along_one_axis


for _name in ("fft", "ifft", "rfft", "irfft"):
    formula(getattr(scipy.fft, _name))(_by_numpy(getattr(np.fft, _name), "r" not in _name))
formula(scipy.fft.rfft2)(fourier.rfft2)
formula(scipy.fft.irfft2)(fourier.irfft2)
