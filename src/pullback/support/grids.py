"""The reverse of spacing points evenly, and of interpolating between points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.support.positions import send_back
from pullback.support.shapes import Shape, summed


def to_ends(cotangent: Any, endpoint: bool, axis: int) -> tuple[Any, Any]:
    """The cotangents of the two ends of `np.linspace`, in the shape to which they broadcast."""
    along = np.moveaxis(cotangent, axis, -1)
    shares = np.linspace(0, 1, along.shape[-1], endpoint)
    return along @ (1 - shares), along @ shares


def to_ends_with_step(cotangents: Any, num: int, endpoint: bool, axis: int) -> tuple[Any, Any]:
    points, step = cotangents
    first, last = (0.0, 0.0) if points is None else to_ends(points, endpoint, axis)
    intervals = num - 1 if endpoint else num
    share = step / intervals if intervals > 0 else 0.0
    return first - share, last + share


def unmesh(cotangents: Any, shapes: Sequence[Shape], indexing: str) -> list[Any]:
    axes = list(range(len(shapes)))
    if indexing == "xy" and len(axes) > 1:
        axes[:2] = 1, 0
    return [
        None if grid is None else summed(grid, tuple(set(axes) - {axis})).reshape(shape)
        for grid, axis, shape in zip(cotangents, axes, shapes, strict=True)
    ]


def brackets(x: Any, xp: Any, period: Any) -> tuple[Any, Any, Any, Any]:
    """For `np.interp`: the knots beside each point, its share of the way across, and their distance.

    A point on a knot belongs to the next interval, if there is one. Beyond the ends the distance is inf.
    """
    knots = np.arange(len(xp))
    if period is not None:
        x, xp = x % abs(period), xp % abs(period)
        order = np.argsort(xp)
        knots = np.concatenate([order[-1:], order, order[:1]])
        xp = np.concatenate([xp[order[-1:]] - abs(period), xp[order], xp[order[:1]] + abs(period)])
    high = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), len(xp) - 1)
    low = np.maximum(high - 1, 0)
    distance = xp[high] - xp[low]
    level = (x < xp[0]) | (x > xp[-1]) | (distance == 0)
    share = np.where(level, x >= xp[-1], (x - xp[low]) / np.where(level, 1, distance))
    return knots[low], knots[high], share, np.where(level, np.inf, distance)


def to_knots(cotangent: Any, low: Any, high: Any, share: Any, shape: Shape) -> Any:
    return send_back(cotangent * (1 - share), low, shape) + send_back(cotangent * share, high, shape)
