"""Functions of NumPy and `math` whose results carry no derivative, and those that only make views."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.rules.registry import flat, moving
from pullback.rules.shapes import example_shape


def _allocation(shape: Any, dtype: Any = float, order: str = "C") -> Any:
    return np.ones(example_shape(shape), dtype)


def _allocation_like(a: Any, dtype: Any = None) -> Any:
    return np.ones_like(a, dtype)


flat(np.zeros, np.ones, np.empty, typed=_allocation)
flat(np.zeros_like, np.ones_like, np.empty_like, typed=_allocation_like)
flat(np.eye, np.identity, np.tril_indices, np.triu_indices, np.diag_indices, typed=True)
flat(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, typed=True)
flat(np.logical_and, np.logical_or, np.logical_not, np.logical_xor, typed=True)
flat(np.isnan, np.isinf, np.isfinite, np.signbit, np.isclose, np.allclose, np.array_equal, typed=True)
flat(np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, typed=True)
flat(np.any, np.all, np.ndarray.any, np.ndarray.all, np.count_nonzero, typed=True)
flat(np.argmax, np.argmin, np.argsort, np.ndarray.argmax, np.ndarray.argmin, np.ndarray.argsort, typed=True)
flat(np.shape, np.ndim, np.size, np.isscalar, np.iscomplexobj, np.shares_memory, np.may_share_memory)
flat(np.ndarray.setflags, np.ndarray.__len__)
flat(math.floor, math.ceil, math.trunc, math.isnan, math.isinf, math.isfinite, math.isclose, typed=True)
flat(math.factorial, math.comb, math.gcd, math.isqrt, typed=True)

moving(np.ndarray.view)
