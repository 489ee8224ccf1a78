"""Derivatives of special functions that neither NumPy nor `math` provides."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def digamma(x: float) -> float:
    total = 0.0
    if x < 0.0:
        total, x = -math.pi / math.tan(math.pi * (x - round(x))), 1.0 - x
    while x < 16.0:
        total, x = total - 1.0 / x, x + 1.0
    r = 1.0 / (x * x)
    # Stirling's series, whose next term is below rounding from 16 on.
    tail = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r * (1 / 132 - r * 691 / 32760)))))
    return total + math.log(x) - 0.5 / x - tail


def sinc_slope(x: Any) -> Any:
    t = math.pi * x
    # The closed form cancels near zero, where the Taylor series is exact to rounding.
    near = np.abs(t) < 0.5
    small, large = np.where(near, t, 0.0), np.where(near, 1.0, t)
    series: Any = 1.0
    for k in range(7, 0, -1):
        series = 1.0 - series * small * small / (2 * k * (2 * k + 3))
    return math.pi * np.where(near, -small / 3 * series, (np.cos(large) - np.sin(large) / large) / large)


def bessel_ratio(x: Any) -> Any:
    """`I1(x) / I0(x)`, for the modified Bessel functions."""
    near = np.abs(x) < 30.0
    small, large = np.where(near, x, 0.0), np.where(near, 30.0, np.abs(x))
    # The recurrence between orders, run downwards, converges from any start.
    ratio: Any = 0.0
    for order in range(40, 0, -1):
        ratio = small / (2 * order + small * ratio)
    # Hankel's expansions, less their common factor.
    zeroth = first = 1.0
    for k in range(18, 0, -1):
        zeroth = 1.0 + zeroth * (2 * k - 1) ** 2 / (8 * k * large)
        first = 1.0 + first * ((2 * k - 1) ** 2 - 4) / (8 * k * large)
    return np.where(near, ratio, np.sign(x) * first / zeroth)
