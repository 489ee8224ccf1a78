"""Sums, means and extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.ops import spread, unreduce
from pullback.ops.selection import to_extremes
from pullback.ops.shapes import reduced_count
from pullback.rules.registry import Sample, rule, sample
from pullback.rules.samples import real


def over_axes() -> list[Sample]:
    x = real(2, 3, 4)
    return [sample(x), sample(x, 1), sample(x, axis=(0, -1)), sample(x, axis=-1, keepdims=True), sample(0.7)]


@rule(np.sum, np.ndarray.sum, samples=over_axes, typed=True)
def total(
    dy: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Any:
    if axis is None or keepdims:
        return spread(dy, np.shape(a))
    return spread(unreduce(dy, np.shape(a), axis), np.shape(a))


@rule(np.mean, np.ndarray.mean, samples=over_axes, typed=True)
def mean(
    dy: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Any:
    share = dy / reduced_count(np.shape(a), axis)
    if axis is None or keepdims:
        return spread(share, np.shape(a))
    return spread(unreduce(share, np.shape(a), axis), np.shape(a))


@rule(np.max, np.amax, np.ndarray.max, np.min, np.amin, np.ndarray.min, samples=over_axes, typed=True)
def extreme(dy: Any, y: Any, a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
    return to_extremes(dy, a, y, axis)
