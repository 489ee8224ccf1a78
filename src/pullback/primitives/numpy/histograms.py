"""Counting into bins. Which bin a value falls in is constant; its weight and the edges are not."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.primitives.examples import example_array
from pullback.primitives.plain import run_plain
from pullback.primitives.registry import Sample, composite, rule, sample, usual
from pullback.primitives.samples import complex_, positive, real
from pullback.primitives.staging import as_doubles, assume, assume_finite, pinned
from pullback.support.checks import is_between
from pullback.support.selection import to_extremes


@rule(
    np.bincount,
    samples=lambda: [sample([0, 2, 2, 1], real(4)), sample([True], [0.5], minlength=4)],
    typed=lambda x, weights=None, minlength=0: np.bincount(
        example_array(x), weights if weights is None else example_array(weights)
    ),
)
def bincount(dy: Any, y: Any, x: Any, weights: Any = None, minlength: int = 0) -> Any:
    return None, dy[np.asarray(x, np.intp)]


def _binnings() -> list[Sample]:
    x, edges = real(2, 5), np.array([-1.5, -0.2, 0.4, 1.9])
    return [
        sample(x),
        sample(x, "sturges"),
        sample(x, 3, (-1.0, 1.5)),
        sample(x, list(edges)),
        sample(x, edges),
    ]


@rule(np.histogram_bin_edges, samples=_binnings, views=True)
def bin_edges(dy: Any, y: Any, a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if np.ndim(bins) == 1:
        return np.zeros(np.shape(a)), dy, np.zeros(np.shape(range)), None
    dhigh = dy @ np.linspace(0.0, 1.0, len(dy))
    dlow = np.sum(dy) - dhigh
    if range is None and np.size(a) == 0:
        return np.zeros(np.shape(a)), 0.0, 0.0, None
    if range is None:
        return to_extremes(dlow, a, np.min(a), None) + to_extremes(dhigh, a, np.max(a), None), 0.0, 0.0, None
    return np.zeros(np.shape(a)), 0.0, np.stack([dlow, dhigh]), None


def _cells(columns: list[Any], edges: list[Any]) -> tuple[Any, Any]:
    """Which points are in some bin, and those bins. The last along each axis includes its upper edge."""
    pairs = list(zip(columns, edges, strict=True))
    inside = np.all([(column >= each[0]) & (column <= each[-1]) for column, each in pairs], axis=0)
    return inside, tuple(np.searchsorted(each[:-1], column[inside], "right") - 1 for column, each in pairs)


def _totals(columns: list[Any], edges: list[Any], weights: Any, dtype: Any, density: Any) -> Any:
    inside, cells = run_plain(_cells, columns, edges)
    totals = np.zeros([len(each) - 1 for each in edges], dtype)
    np.add.at(totals, cells, 1 if weights is None else np.ravel(weights)[inside])
    if not density:
        return totals
    widths = [np.reshape(np.diff(each), (-1,) + (1,) * at) for at, each in enumerate(reversed(edges))]
    return totals / np.asarray(math.prod(widths), float) / np.sum(totals)


def _histograms() -> list[Sample]:
    x = real(2, 5)
    return [
        *(*_binnings(), sample(x, 3, density=True), sample(x, 3, (-1.0, 1.5), True, positive(2, 5))),
        sample(x, [-1, 0, 2], weights=complex_(2, 5)),
    ]


@composite(np.histogram, samples=_histograms)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    edges = np.histogram_bin_edges(a, bins, range, weights)
    dtype = np.intp if weights is None else np.asarray(weights).dtype
    return _totals([np.ravel(a)], [edges], weights, dtype, density), edges


@usual(np.histogram)
def _usual_histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    assume(not isinstance(bins, str) and np.ndim(bins) < 2)
    assume_finite(x := np.ravel(as_doubles(a)))
    if np.ndim(bins):
        edges = np.asarray(bins)
    else:
        low, high = (np.min(x), np.max(x)) if range is None else range
        assume(bins > 0)
        edges = np.linspace(as_doubles(low), as_doubles(high), bins + 1)
    assume(len(edges) > 1 and np.all(edges[1:] > edges[:-1]))
    assume(np.ndim(bins) == 1 or is_between(edges, -math.inf, math.inf))
    # The first and the last total are of the points outside. The last bin includes its upper edge.
    cells = np.searchsorted(edges, x, "right") - (x == edges[-1])
    if weights is None:
        totals = np.bincount(cells, minlength=len(edges) + 1)[1:-1]
    else:
        assume(np.asarray(weights).dtype.kind == "f" and np.shape(weights) == np.shape(a) and len(x) > 0)
        assume_finite(shares := np.ravel(as_doubles(weights)))
        totals = np.bincount(cells, shares, len(edges) + 1)[1:-1]
    if density is not None and pinned(density):
        return totals / as_doubles(np.diff(edges)) / np.sum(totals), edges
    return totals, edges


def _clouds() -> list[Sample]:
    x, weights = real(9, 2), positive(9)
    return [
        *(sample(x, 2, weights=weights), sample(list(x.T), [2, [-2.0, 0.1, 2.0]], density=True)),
        *(sample(x, (2, 3), [(-1.0, 1.5), None], True, weights), sample(real(6), 3)),
    ]


def _edges(column: Any, bins: Any, limits: Any) -> Any:
    """With several dimensions, the edges have the precision of their limits, and not that of the data."""
    data = column if limits is None else np.asarray(column, np.result_type(*limits, 1.0))
    return np.histogram_bin_edges(data, bins, limits)


@composite(np.histogramdd, samples=_clouds)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    is_table = isinstance(sample, np.ndarray) and sample.ndim == 2
    columns = list(sample.T if is_table else np.array(sample, ndmin=2))
    counts = bins if hasattr(bins, "__len__") else [bins] * len(columns)
    limits = [None] * len(columns) if range is None else range
    edges = [_edges(*each) for each in zip(columns, counts, limits, strict=True)]
    return _totals(columns, edges, weights, float, density), edges


def _pairs() -> list[Sample]:
    x, y = real(9), real(9, seed=1)
    return [
        sample(x, y, (2, 3), weights=positive(9)),
        sample(x, y, [-2.0, 0.1, 2.0], density=True),
        sample(x, y),
    ]


@composite(np.histogram2d, samples=_pairs)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if hasattr(bins, "__len__") and len(bins) > 2:
        bins = [np.asarray(bins)] * 2
    totals, edges = np.histogramdd([x, y], bins, range, density, weights)
    return totals, edges[0], edges[1]
