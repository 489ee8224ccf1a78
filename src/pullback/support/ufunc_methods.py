"""The compiled methods of arrays that call ufuncs, and so the `__array_ufunc__` of a subclass."""

from __future__ import annotations

from typing import Any

import numpy as np


def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return np.add.accumulate(a.ravel() if axis is None else a, axis or 0, dtype, out)


def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return np.multiply.accumulate(a.ravel() if axis is None else a, axis or 0, dtype, out)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.add.reduce(a.diagonal(offset, axis1, axis2), -1, dtype, out)


def conjugate(a: Any) -> Any:
    return np.conjugate(a) if a.dtype.kind == "c" else a


conj = conjugate
