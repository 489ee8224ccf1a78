"""What the formulas share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.markers import stop_gradient
from pullback.support.checks import is_between


def require(holds: Any) -> None:
    if not holds:
        raise ValueError


def require_finite(x: Any) -> None:
    require(is_between(x, -math.inf, math.inf))


def is_double(x: Any) -> bool:
    return bool(np.asarray(x).dtype == np.float64)


def is_matrix(a: Any) -> bool:
    return isinstance(a, np.ndarray) and a.ndim == 2 and a.dtype == np.float64


def variation(x: Any) -> Any:
    """Zero, with the slope of a finite `x`. A linear function of it gives a constant that function as its slope."""
    return x - stop_gradient(x)
