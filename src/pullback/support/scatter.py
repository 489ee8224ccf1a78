"""`ufunc.at` as a function of its operands, and its reverse."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.support.shapes import Shape


def updated_at(a: Any, b: Any, ufunc: np.ufunc, indices: Any) -> Any:
    result = np.array(a)
    ufunc.at(result, indices, b)
    return result


def added_at(a: Any, b: Any, indices: Any) -> Any:
    return updated_at(a, b, np.add, indices)


def extreme_at(a: Any, b: Any, ufunc: np.ufunc, indices: Any) -> Any:
    return updated_at(a, b, ufunc, indices)


def log_sum_at(a: Any, b: Any, ufunc: np.ufunc, indices: Any) -> Any:
    return updated_at(a, b, ufunc, indices)


def tie_counts(y: Any, a: Any, b: Any, indices: Any) -> Any:
    """How many candidates equal each element of the result of `extreme_at`; at least one."""
    return np.maximum(added_at(1 * (a == y), 1 * (b == y[indices]), indices), 1)


def _targets(shape: Shape, indices: Any) -> Any:
    """The flat position of each element of `a[indices]`, without making an array as large as `a`."""
    if len(shape) == 1 and isinstance(indices, np.ndarray | list) and np.asarray(indices).dtype.kind in "iu":
        return np.mod(np.asarray(indices, np.intp), shape[0])
    coordinates = [np.broadcast_to(each, shape)[indices] for each in np.indices(shape, sparse=True)]
    return np.ravel_multi_index(coordinates, shape)


def few_targets(shape: Shape, indices: Any) -> tuple[Any, Any] | None:
    """If `indices` selects little: an index of the distinct elements, and the same selection from those."""
    if not shape or 16 * np.broadcast_to(False, shape)[indices].size >= math.prod(shape):
        return None
    distinct, inverse = np.unique(_targets(shape, indices), return_inverse=True)
    return np.unravel_index(distinct, shape), inverse


def rounds(shape: Shape, indices: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """Split `a[indices]` into steps that each touch an element at most once, in the order of `ufunc.at`.

    A step is the flat positions of its updates, and an index of the elements that they go to.
    """
    targets = np.ravel(_targets(shape, indices))
    order = np.argsort(targets, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    steps = np.split(order[np.argsort(turns, kind="stable")], np.cumsum(np.bincount(turns))[:-1])
    return [(step, np.unravel_index(targets[step], shape)) for step in steps]


def segment_tails(indices: Any, length: int) -> tuple[Any, Any]:
    """The segment and the position of each element that `ufunc.reduceat` folds into a segment's first."""
    starts = np.asarray(indices, np.intp)
    if np.any((starts < 0) | (starts >= length)):
        raise IndexError(f"an index of reduceat is out of bounds [0, {length})")
    counts = np.maximum(np.diff(starts, append=length) - 1, 0)
    segments = np.repeat(np.arange(len(starts)), counts)
    return segments, np.arange(len(segments)) + (starts + 1 + counts - np.cumsum(counts))[segments]
