"""Constant integers as adjoints read them.

A function converts its integers before it computes. A formula that used them as they are would wrap around, as `n - 1`
does at an unsigned zero, or round, since the logarithm of an 8-bit integer is a 16-bit float.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def is_narrow(dtype: np.dtype[Any], is_data: bool) -> bool:
    """Data is what could have a derivative. The rest are orders, offsets, indices and flags."""
    if is_data:
        return dtype.kind in "bu" or (dtype.kind == "i" and dtype.itemsize < 8)
    return dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4)


def widened(value: Any, is_data: bool) -> Any:
    """Narrow integers as `float64` if they are data, and as `int64` otherwise."""
    if isinstance(value, np.ndarray | np.generic):
        return value.astype(np.float64 if is_data else np.int64) if is_narrow(value.dtype, is_data) else value
    if type(value) is list or type(value) is tuple:
        return type(value)([widened(item, is_data) for item in value])
    return float(value) if is_data and type(value) is bool else value
