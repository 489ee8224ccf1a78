"""Filters that take the element of some rank from each window. The copies of one element in the padding are no tie."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from pullback.primitives.registry import Function, Sample, rule, sample
from pullback.primitives.samples import real
from pullback.primitives.scipy.common import refuse, untracked
from pullback.primitives.scipy.edges import extended
from pullback.primitives.scipy.images import PADDING, filtered_axes, filtering, per_axis
from pullback.support.convolution import window

# How many elements of windows are compared at once.
_BATCH = 1 << 20


def _picked(pool: Any, shape: Any, select: Function) -> Any:
    """The indices into `pool`, whose last element is the padding, of what `select` takes. It runs on their ranks.

    Ties keep their order, as in `np.median`. Equal shares would be wrong: the median of `[a, b, a]` ignores `b`.
    """
    order = np.argsort(pool, kind="stable")
    ranks = np.empty(len(pool))
    ranks[order] = np.arange(len(pool))
    return order[(select(ranks[:-1].reshape(shape) - ranks[-1]) + ranks[-1]).astype(int)]


def ranked(x: Any, fill: Any, select: Function) -> Any:
    pool = np.append(x, fill)
    return pool[untracked(_picked, pool, np.shape(x), select)]


def _by_rank(function: Function, given: dict[str, Any]) -> Any:
    options = {name: value for name, value in given.items() if name not in ("input", "output", "cval")}
    return ranked(given["input"], given.get("cval", 0.0), lambda ranks: function(ranks, **options))


def least_inside(x: Any, heights: Any, footprint: Any, labels: Any) -> Any:
    """The least `x[i + j] - heights[j]` over the footprint, where that fits. Copies of one element share a label."""
    whole = ndimage.grey_erosion(x, None, footprint, heights if heights.any() else None)
    return window(whole, [m // 2 for m in footprint.shape], np.subtract(x.shape, footprint.shape) + 1)


def _ties(y: Any, x: Any, heights: Any, footprint: Any, labels: Any, start: int, count: int) -> Any:
    """For each element that gives one of `count` results: that result, its place in `x` and the window, its share."""
    results = np.arange(start, min(start + count, y.size))
    corners, offsets = np.unravel_index(results, y.shape), np.flatnonzero(footprint)
    values = sliding_window_view(x, footprint.shape)[corners][:, footprint] - heights[footprint]
    least = y[corners][:, None]
    row, column = np.nonzero((values == least) | (np.isnan(values) & np.isnan(least)))
    steps = np.ravel_multi_index(np.nonzero(footprint), x.shape)
    places = np.ravel_multi_index(corners, x.shape)[row] + steps[column]
    kept = np.unique(row * (x.size + 1) + labels.ravel()[places], return_index=True)[1]
    row = row[kept]
    return results[row], places[kept], offsets[column[kept]], 1 / np.bincount(row)[row]


@rule(least_inside, samples=lambda: [sample(real(7), real(3), np.ones(3, bool), np.arange(7))])
def shared(dy: Any, y: Any, x: Any, heights: Any, footprint: Any, labels: Any) -> Any:
    dx, dheights, count = np.zeros(x.size), np.zeros(heights.size), _BATCH // footprint.size + 1
    for start in range(0, y.size, count):
        results, places, offsets, shares = untracked(_ties, y, x, heights, footprint, labels, start, count)
        parts = np.ravel(dy)[results] * shares
        dx = dx + np.bincount(places, parts, x.size)
        dheights = dheights - np.bincount(offsets, parts, heights.size)
    return dx.reshape(x.shape), dheights.reshape(heights.shape)


def _extreme(function: Function, given: dict[str, Any]) -> Any:
    """A maximum is the opposite of a minimum, and a dilation is a maximum over the mirror image of the footprint."""
    x, footprint, heights = np.asarray(given["input"], float), given.get("footprint"), given.get("structure")
    axes = filtered_axes(x, given.get("axis", -1) if function.__name__.endswith("1d") else given.get("axes"))
    if footprint is None:
        lengths = per_axis(given["size"], len(axes)) if heights is None else np.shape(heights)
        footprint = np.ones([max(int(m), 1) for m in lengths])
    footprint, is_flipped = np.asarray(footprint, bool), function is ndimage.grey_dilation
    is_box = heights is None and footprint.all()
    heights = np.zeros(footprint.shape) if heights is None else np.asarray(heights, float)
    # The sides of a box go with `axes` as given. Other footprints are placed as the weights of a correlation are.
    lengths = dict(zip(axes if is_box else sorted(axes), footprint.shape, strict=True))
    settings = [per_axis(given.get(name, usual), len(axes)) for name, usual in (("origin", 0), ("mode", "reflect"))]
    labels, size = np.arange(x.size).reshape(x.shape), x.size
    for axis, origin, mode in zip(axes if is_box or len(axes) < x.ndim else sorted(axes), *settings, strict=True):
        m = lengths[axis]
        before = m // 2 + int(origin) if m > 1 else 0
        before = m - 1 - before if is_flipped else before
        x = extended(x, axis, before, m - 1 - before, PADDING[mode], given.get("cval", 0.0))
        labels = extended(labels, axis, before, m - 1 - before, PADDING[mode], size)
    shape = [lengths.get(axis, 1) for axis in range(x.ndim)]
    heights, footprint = [(np.flip(each) if is_flipped else each).reshape(shape) for each in (heights, footprint)]
    if is_flipped or function.__name__.startswith("max"):
        return -least_inside(-x, heights, footprint, labels)
    return least_inside(x, heights, footprint, labels)


def _register(formula: Function, function: Function, *leading: Any, **options: Any) -> None:
    names = list(inspect.signature(function).parameters)

    def samples() -> list[Sample]:
        x = real(4, 5)
        return [
            sample(x, *leading, size=3 if "axis" in names else (3, 2)),
            sample(x, *leading, 2, mode="constant", cval=0.5, **options),
        ]

    @filtering(function, samples=samples)
    def by_name(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        if np.asarray(given["input"]).dtype.kind != "f":
            refuse(f"{function.__name__} of integers, which rounds `cval` and `structure`,", "convert them to floats")
        return formula(function, given)


_register(_by_rank, ndimage.median_filter, origin=(-1, 0))
_register(_by_rank, ndimage.rank_filter, 1, axes=(1,))
_register(_by_rank, ndimage.percentile_filter, 30)
_register(_extreme, ndimage.minimum_filter, origin=(-1, 0))
_register(_extreme, ndimage.maximum_filter, axes=(0,))
_register(_extreme, ndimage.minimum_filter1d, origin=-1)
_register(_extreme, ndimage.maximum_filter1d, axis=0)
_register(_extreme, ndimage.grey_erosion, structure=real(2, 3))
_register(_extreme, ndimage.grey_dilation, structure=real(2, 3), origin=(0, 1))
