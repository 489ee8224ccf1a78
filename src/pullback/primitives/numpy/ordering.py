"""Sorting, partitioning, medians and quantiles. Ties keep their order, as in a stable sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.primitives.plain import on_axis
from pullback.primitives.registry import Sample, composite, decomposition, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.support.ordering import sorted_like, to_levels, to_picked, to_ranked, unsort


def _unsorted() -> list[Sample]:
    x = real(2, 3, 4)
    return [
        sample(x),
        sample(x, 0),
        sample(x, None),
        sample(x, kind="stable"),
        sample(complex_(5), stable=True),
    ]


def _pivoted() -> list[Sample]:
    return [sample(real(3, 40), 7), sample(real(9, 2), [1, -2], 0), sample(real(3, 4), 5, axis=None)]


@rule(np.sort, samples=_unsorted, typed=True)
def sort(dy: Any, y: Any, a: Any, axis: Any = -1, kind: Any = None, order: None = None, *, stable: Any = None) -> Any:
    return unsort(dy, a, axis)


@decomposition(np.sort)
def _sort_in_parts(a: Any, axis: Any = -1, kind: Any = None) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    return np.take_along_axis(a, np.argsort(a, axis, "stable"), axis)


@rule(np.sort_complex, samples=lambda: [sample(real(5)), sample(complex_(2, 3))], typed=True)
def sort_complex(dy: Any, y: Any, a: Any) -> Any:
    return unsort(dy, a, -1)


# `argpartition` need not arrange the elements as `partition` does, so they are matched by rank.
@rule(np.partition, samples=_pivoted, typed=lambda a, kth, *args, **kwargs: np.partition(a, 0, *args, **kwargs))
def partition(dy: Any, y: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: None = None) -> Any:
    return unsort(sorted_like(dy, y, axis), a, axis)


@composite(np.ndarray.sort, samples=_unsorted)
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, order: None = None, *, stable: Any = None) -> None:
    a[...] = np.sort(a, int(axis), kind, order, stable=stable)


@composite(np.ndarray.partition, samples=_pivoted)
def partition_in_place(a: Any, kth: Any, axis: int = -1, kind: Any = "introselect", order: None = None) -> None:
    a[...] = np.partition(a, kth, int(axis), kind, order)


def _gapped() -> Any:
    x = real(3, 6)
    x[0, 1] = x[2, 3] = x[2, 4] = np.nan
    return x


def _medians(x: Any) -> list[Sample]:
    cube = real(2, 3, 2)
    return [sample(x), sample(x, 1), sample(x, 0, keepdims=True), sample(cube, [0, -1]), sample(0.7)]


@rule(np.median, samples=lambda: _medians(real(3, 6)), typed=True)
def median(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    return to_ranked(dy, a, 0.5, axis)


def _ranked(a: Any, axis: Any, rank: Any) -> Any:
    return a[rank] if axis is None else a[on_axis(axis % a.ndim, rank)]


@decomposition(np.median)
def _median_in_parts(a: Any, axis: Any = None) -> Any:
    ordered = np.sort(a, axis)
    count = ordered.shape[axis or 0]
    if ordered.dtype != np.float64:
        return NotImplemented
    found = (_ranked(ordered, axis, (count - 1) // 2) + _ranked(ordered, axis, count // 2)) / 2
    if not np.all(np.isfinite(found + 0 * _ranked(ordered, axis, -1))):
        raise ValueError
    return found


@rule(np.nanmedian, samples=lambda: _medians(_gapped()), typed=True)
def nanmedian(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    return to_ranked(dy, a, 0.5, axis, skip_nan=True)


_METHODS = (
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen"),
    *("weibull", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint", "nearest"),
)


def _quantiles(x: Any, whole: float) -> list[Sample]:
    levels = whole * np.array([0.03, 0.43, 0.71])
    return [
        *(sample(x, 0.33 * whole), sample(x, list(levels), 1, keepdims=True)),
        sample(real(2, 3, 4), levels[1:], axis=(0, 2)),
        *(sample(x, levels, axis=-1, method=method) for method in _METHODS),
        sample(x, levels, 1, method="inverted_cdf", weights=np.arange(18).reshape(3, 6) % 4),
        sample(real(6), levels[1], method="inverted_cdf", weights=[1, 3, 2, 1, 1, 2]),
    ]


@rule(np.quantile, samples=lambda: _quantiles(real(3, 6), 1), typed=True)
def quantile(
    dy: Any,
    y: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Any:
    if weights is None:
        return to_ranked(dy, a, q, axis, method), to_levels(dy, a, q, axis, method)
    return to_picked(dy, y, a, axis, weights), np.zeros(np.shape(q))


@decomposition(np.quantile)
def _quantile_in_parts(a: Any, q: Any, axis: Any = None) -> Any:
    ordered = np.sort(a, axis)
    last = ordered.shape[axis or 0] - 1
    if ordered.dtype != np.float64 or not isinstance(q, float):
        return NotImplemented
    if not 0 <= q <= 1 or last < 1:
        raise ValueError
    rank = min(int(last * q), last - 1)
    below, above, weight = _ranked(ordered, axis, rank), _ranked(ordered, axis, rank + 1), last * q - rank
    if not np.all(np.isfinite(above - below + 0 * _ranked(ordered, axis, -1))):
        raise ValueError
    return below + (above - below) * weight if weight < 0.5 else above - (above - below) * (1 - weight)


def _levels_lead(a: Any, q: Any, axis: Any = None, *_: Any, **__: Any) -> None:
    if np.ndim(q) > 1 and 1 < np.size(axis) < np.ndim(a):
        raise DifferentiationError(
            "with a matrix of levels and several axes, NumPy's quantiles that skip NaN mix up the axes of their result",
            "pass the levels as a vector, and reshape the result",
        )


@rule(np.nanquantile, samples=lambda: _quantiles(_gapped(), 1), typed=True, check=_levels_lead)
def nanquantile(
    dy: Any,
    y: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Any:
    if weights is None:
        return to_ranked(dy, a, q, axis, method, skip_nan=True), to_levels(dy, a, q, axis, method, skip_nan=True)
    return to_picked(dy, y, a, axis, weights), np.zeros(np.shape(q))


@rule(np.percentile, samples=lambda: _quantiles(real(3, 6), 100), typed=True)
def percentile(
    dy: Any,
    y: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Any:
    if weights is None:
        return to_ranked(dy, a, q / 100, axis, method), to_levels(dy, a, q / 100, axis, method) / 100
    return to_picked(dy, y, a, axis, weights), np.zeros(np.shape(q))


@decomposition(np.percentile)
def _percentile_in_parts(a: Any, q: Any, axis: Any = None) -> Any:
    return np.quantile(a, q / 100, axis)


@rule(np.nanpercentile, samples=lambda: _quantiles(_gapped(), 100), typed=True, check=_levels_lead)
def nanpercentile(
    dy: Any,
    y: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Any:
    if weights is None:
        return to_ranked(dy, a, q / 100, axis, method, skip_nan=True), to_levels(
            dy, a, q / 100, axis, method, skip_nan=True
        ) / 100
    return to_picked(dy, y, a, axis, weights), np.zeros(np.shape(q))
