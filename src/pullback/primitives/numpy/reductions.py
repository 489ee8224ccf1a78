"""Sums, products, means and extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.registry import LINEAR, Sample, composite, jvp, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.support import spread
from pullback.support.reducing import as_axes, to_averaged, to_factors, to_terms
from pullback.support.selection import to_candidates, to_extremes
from pullback.support.shapes import reduced_count

MASK = np.array([True, False, True, True])


def over_axes() -> list[Sample]:
    x = real(2, 3, 4)
    return [
        *(sample(x), sample(x, 1), sample(x, axis=(0, -1)), sample(x, axis=-1, keepdims=True)),
        *(sample(x, ()), sample(0.7)),
    ]


def masked() -> list[Sample]:
    x = real(2, 3, 4)
    return [
        *over_axes(),
        sample(complex_(2, 3), 1),
        sample(x, where=MASK),
        sample(x, (0, 2), where=list(MASK)),
    ]


def _with_initial() -> list[Sample]:
    x = real(3, 4)
    return [sample(x, 0, initial=0.4), sample(x, 1, where=MASK, initial=-0.3), sample(x[:0], initial=0.4)]


def with_nans(**options: Any) -> list[Sample]:
    x = real(3, 4)
    x[0, 1] = x[2, 3] = np.nan
    return [sample(x), sample(x, 0), sample(x, (0, 1), keepdims=True), sample(x, 1, where=MASK, **options)]


def _with_zeros() -> list[Sample]:
    x = np.array([[2.0, 0.0, 3.0, 1.0], [0.0, 5.0, 0.0, 2.0], [1.0, 2.0, 4.0, -1.0]])
    return [sample(x, 1), sample(x.T[None], (0, 1)), sample(x, 1, initial=0.5, where=MASK), sample(0.0)]


@rule(
    np.sum,
    np.ndarray.sum,
    samples=lambda: [*masked(), *_with_initial()],
    typed=True,
    linearity=LINEAR,
    accumulates=True,
)
def total(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = 0,
    where: Any = True,
) -> Any:
    if where is not True:
        return to_terms(dy, np.shape(a), axis, where), None, None, None, None, np.sum(dy)
    if axis is None or keepdims is True:
        return spread(dy, np.shape(a)), None, None, None, None, np.sum(dy)
    return to_terms(dy, np.shape(a), axis), None, None, None, None, np.sum(dy)


@rule(np.nansum, samples=lambda: with_nans(initial=0.4), typed=True, accumulates=True)
def nansum(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = 0,
    where: Any = True,
) -> Any:
    return to_terms(dy, np.shape(a), axis, ~np.isnan(a) & where), None, None, None, None, np.sum(dy)


@rule(np.mean, np.ndarray.mean, samples=masked, typed=True, linearity=LINEAR, accumulates=True)
def mean(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    if where is not True:
        return to_averaged(dy, np.shape(a), axis, where)
    share = dy / reduced_count(np.shape(a), axis)
    if axis is None or keepdims is True:
        return spread(share, np.shape(a))
    return to_terms(share, np.shape(a), axis)


@rule(np.nanmean, samples=with_nans, typed=True, accumulates=True)
def nanmean(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    return to_averaged(dy, np.shape(a), axis, ~np.isnan(a) & where)


@rule(
    np.prod,
    np.ndarray.prod,
    samples=lambda: [*masked(), *_with_initial(), *_with_zeros()],
    typed=True,
    accumulates=True,
)
def product(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    dinitial = np.sum(dy * np.prod(a, as_axes(axis), dtype, keepdims=keepdims, where=where))
    return to_factors(dy, y, a, axis, initial, where), None, None, None, None, dinitial


@rule(np.nanprod, samples=lambda: with_nans(initial=0.4), typed=True, accumulates=True)
def nanprod(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    present = ~np.isnan(a) & where
    dinitial = np.sum(dy * np.prod(a, as_axes(axis), dtype, keepdims=keepdims, where=present))
    return to_factors(dy, y, a, axis, initial, present), None, None, None, None, dinitial


# A NaN equals nothing, so the adjoint is the same whether or not it is skipped.
@rule(
    *(np.max, np.amax, np.ndarray.max, np.nanmax, np.min, np.amin, np.ndarray.min, np.nanmin),
    samples=lambda: [*over_axes(), *_with_initial()],
    typed=True,
)
def extreme(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if initial is None and where is True:
        return to_extremes(dy, a, y, axis), None, None, None, 0.0
    da, dinitial = to_candidates(dy, a, y, axis, initial, where)
    return da, None, None, None, dinitial


@jvp(np.max, np.amax, np.ndarray.max, np.min, np.amin, np.ndarray.min)
def _extreme_jvp(dx: Any, y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    chosen = a == (y if keepdims or axis is None else np.expand_dims(y, axis))
    ties = np.sum(np.where(chosen, 1.0, 0.0), axis, keepdims=keepdims)
    return np.sum(np.where(chosen, dx, 0.0), axis, keepdims=keepdims) / ties


@composite(np.ptp, samples=over_axes)
def ptp(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)
