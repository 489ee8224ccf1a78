"""Linear interpolation on rectangular grids."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np


def cell_of(knots: Any, x: Any) -> Any:
    """The interval that holds each point. Those beyond the ends get the nearest one."""
    return np.clip(np.searchsorted(knots, x, "right") - 1, 0, max(len(knots) - 2, 0))


def multilinear(grid: Any, values: Any, points: Any) -> Any:
    """`points` has one array of coordinates for each of the leading axes of `values`."""
    sides = []
    for knots, x in zip(grid, points, strict=True):
        low = cell_of(knots, x)
        if len(knots) == 1:
            sides.append([(low, np.ones(np.shape(x)))])
        else:
            width = knots[low + 1] - knots[low]
            share = (x - knots[low]) / np.where(width == 0, np.nan, width)
            sides.append([(low, 1 - share), (low + 1, share)])
    total, trailing = 0.0, (..., *[None] * (values.ndim - len(sides)))
    for corner in itertools.product(*sides):
        term = values[tuple([index for index, _ in corner])]
        for _, weight in corner:
            term = term * np.asarray(weight)[trailing]
        total = total + term
    return total
