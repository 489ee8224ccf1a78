"""The reverse of running totals and of differences."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.support.reducing import is_divisible
from pullback.support.shapes import Shape


def along(a: Any, axis: int | None, start: int | None, stop: int | None, step: int | None = None) -> Any:
    """A slice of one axis."""
    return a[(*[slice(None)] * ((axis or 0) % a.ndim), slice(start, stop, step))]


def only_axis(axis: Any) -> Any:
    """The methods of ufuncs, and the functions that call them, also take their one axis in a tuple."""
    return axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis


def suffix_sums(dy: Any, axis: int | None) -> Any:
    return along(np.cumsum(along(dy, axis, None, None, -1), axis or 0), axis, None, None, -1)


def _backward_recurrence(terms: Any, factors: Any) -> Any:
    """Solve `s[i] = terms[i] + factors[i] * s[i + 1]` in linear time, by merging neighbouring steps."""
    count = len(terms)
    if count < 2:
        return terms
    zero = np.zeros_like(terms[:1])
    if count % 2:
        terms, factors = np.concatenate([terms, zero]), np.concatenate([factors, np.zeros_like(factors[:1])])
    even = _backward_recurrence(terms[::2] + factors[::2] * terms[1::2], factors[::2] * factors[1::2])
    odd = terms[1::2] + factors[1::2] * np.concatenate([even[1:], zero])
    return np.stack([even, odd], 1).reshape(terms.shape)[:count]


def carried_back(dy: Any, factors: Any, axis: int) -> Any:
    """The whole cotangent of each running total, where `factors` are the slopes of each in the one before."""
    terms = np.moveaxis(dy, axis, 0)
    padded = np.concatenate([np.moveaxis(factors, axis, 0), np.zeros(terms[:1].shape, factors.dtype)])
    return np.moveaxis(_backward_recurrence(terms, padded), 0, axis)


def to_running_factors(dy: Any, y: Any, a: Any, axis: int | None) -> Any:
    """The cotangent of `a` from that of its running products `y`."""
    factors, axis = np.reshape(a if np.iscomplexobj(y) else np.real(a), y.shape), axis or 0
    if is_divisible(y):
        return np.reshape(suffix_sums(dy * y, axis) / factors, np.shape(a))
    before = np.concatenate([np.ones_like(along(y, axis, 0, 1)), along(y, axis, 0, -1)], axis)
    return np.reshape(before * carried_back(dy, along(factors, axis, 1, None), axis), np.shape(a))


def to_running_extremes(dy: Any, y: Any, a: Any, axis: int) -> Any:
    """The cotangent of `a` from that of its running maxima or minima `y`, shared equally among ties."""
    chosen = a == y
    unchanged = along(y, axis, 1, None) == along(y, axis, 0, -1)
    seen = np.cumsum(chosen, axis)
    begins = np.concatenate([along(chosen, axis, 0, 1), ~unchanged], axis)
    ties = seen - np.maximum.accumulate(np.where(begins, seen - chosen, 0), axis)
    return np.where(chosen, carried_back(dy / np.maximum(ties, 1), unchanged, axis), 0.0)


def undo_differences(dy: Any, n: int, axis: int) -> Any:
    """The transpose of taking `n` differences, which is longer than `dy` by `n`."""
    for _ in range(n):
        shape = list(dy.shape)
        shape[axis] += 1
        longer = np.zeros(shape, dy.dtype)
        along(longer, axis, 1, None)[...] = dy
        along(longer, axis, 0, -1)[...] -= dy
        dy = longer
    return dy


def length_along(shape: Shape, axis: int) -> int:
    """A scalar counts as one slice."""
    return shape[axis] if shape else 1
