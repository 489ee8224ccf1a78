"""The derivatives of a polynomial whose highest coefficient comes first."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.ops.shapes import Shape, unbroadcast


def polynomial_slope(p: Any, x: Any) -> Any:
    p = np.asarray(p)
    slope = 0.0
    for at in range(len(p) - 1):
        slope = slope * x + (len(p) - 1 - at) * p[at]
    return slope


def coefficient_cotangents(dy: Any, x: Any, shape: Shape) -> Any:
    moments, term = [], dy
    for _ in range(shape[0]):
        moments.append(unbroadcast(term, shape[1:]))
        term = term * x
    return np.array(moments[::-1]).reshape(shape)
