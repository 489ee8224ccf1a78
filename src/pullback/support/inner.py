"""For derivatives inside differentiated code: plain NumPy for real doubles, which the front end lowers.

Most of these mean the same as a helper of the adjoints, without the short cuts that only pay when it runs as it is.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.support.shapes import Shape, unbroadcast, unreduce


def by_rows(back: Callable[[Any], tuple[Any]], y: Any, x: Any) -> Any:
    rows = np.zeros((y.size, np.size(x)))
    for at in range(y.size):
        unit = np.zeros(y.size)
        unit[at] = 1.0
        rows[at] = np.ravel(back(unit.reshape(y.shape))[0])
    return rows.reshape(y.shape + np.shape(x))


def share_of_larger(a: Any, b: Any) -> Any:
    return np.where(a > b, 1.0, np.where(a == b, 0.5, 0.0))


def to_extremes(cotangent: Any, a: Any, extreme: Any, axis: Any) -> Any:
    chosen = np.where(a == unreduce(extreme, np.shape(a), axis), 1.0, 0.0)
    return chosen * (unreduce(cotangent, np.shape(a), axis) / np.sum(chosen, axis, keepdims=True))


def shares(a: Any, axis: Any) -> Any:
    powers = np.exp(a - np.max(a, axis, keepdims=True))
    return powers / np.sum(powers, axis, keepdims=True)


def cross_left(dy: Any, b: Any, shape: Shape, axisa: int, axisb: int, axisc: int) -> Any:
    if axisa != -1 or axisb != -1 or axisc != -1:
        raise ValueError
    return unbroadcast(np.linalg.cross(b, dy), shape)
