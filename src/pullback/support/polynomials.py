"""The derivatives of a polynomial whose highest coefficient comes first."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.bases import guarded
from pullback.support.doubts import Doubt, is_used
from pullback.support.shapes import Shape, unbroadcast

_REPEATED = Doubt(
    "this polynomial has a repeated root, which moves as a root of a change in the coefficients",
    "write sums and products of the roots with the coefficients, or move the polynomial away from this point",
)


def polynomial_slope(p: Any, x: Any) -> Any:
    p = np.asarray(p)
    slope = 0.0
    for at in range(len(p) - 1):
        slope = slope * x + (len(p) - 1 - at) * p[at]
    return slope


def root_cotangents(dy: Any, roots: Any, p: Any) -> Any:
    """The cotangent of the polynomial's value at each root."""
    slope = polynomial_slope(p, roots)
    nearest = np.min(
        np.where(np.eye(len(roots), dtype=bool), np.inf, np.abs(roots[:, None] - roots)), 1, initial=np.inf
    )
    # Rounding moves a root by the error of the value over the slope. Within that distance, roots are one.
    error = np.finfo(np.result_type(roots, 1.0)).eps * np.polyval(np.abs(p), np.abs(roots))
    repeated = nearest * np.abs(slope) <= 100 * error
    if not repeated.any():
        return -dy / slope
    unknown = is_used(dy, (), repeated, "roots", roots)
    return guarded(-dy / np.where(repeated, 1, slope), dy, unknown, unknown, _REPEATED)


def coefficient_cotangents(dy: Any, x: Any, shape: Shape) -> Any:
    moments, term = [], dy
    for _ in range(shape[0]):
        moments.append(unbroadcast(term, shape[1:]))
        term = term * x
    return np.array(moments[::-1]).reshape(shape)
