"""Recursive filters."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.formulas import formula
from pullback.primitives.formulas.common import is_double, require, require_finite
from pullback.primitives.scipy.filters import _from_rest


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
