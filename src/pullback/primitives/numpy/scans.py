"""Running sums and products, and differences."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.plain import on_axis
from pullback.primitives.registry import LINEAR, Sample, decomposition, rule, sample
from pullback.primitives.samples import complex_, real
from pullback.support import unbroadcast
from pullback.support.scans import along, length_along, only_axis, suffix_sums, to_running_factors, undo_differences


def _along_an_axis() -> list[Sample]:
    x, zeros = real(2, 3, 4), np.array([[2.0, 0.0, 3.0, 0.0, 4.0], [1.5, -2.0, 0.5, 0.0, 1.0]])
    return [
        sample(x),
        sample(x, 1),
        sample(complex_(2, 3), axis=-1),
        sample(zeros, 1),
        sample(zeros),
        sample(0.7),
    ]


def _with_initial() -> list[Sample]:
    zeros = np.array([2.0, 0.0, 3.0])
    return [
        sample(real(4)),
        sample(real(2, 3), axis=-1, include_initial=True),
        sample(zeros, include_initial=True),
    ]


def _with_nans() -> list[Sample]:
    x = np.array([[0.5, np.nan, -1.2], [np.nan, 2.0, 0.7]])
    return [sample(x), sample(x, 1)]


@rule(np.cumsum, np.ndarray.cumsum, samples=_along_an_axis, typed=True, linearity=LINEAR, accumulates=True)
def cumsum(dy: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    if np.ndim(a) == 1:
        return np.cumsum(dy[::-1])[::-1]
    return np.reshape(suffix_sums(dy, axis), np.shape(a))


@rule(np.cumprod, np.ndarray.cumprod, samples=_along_an_axis, typed=True, accumulates=True)
def cumprod(dy: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    return to_running_factors(dy, y, a, axis)


@rule(np.cumulative_sum, samples=_with_initial, typed=True, linearity=LINEAR, accumulates=True)
def cumulative_sum(
    dy: Any,
    y: Any,
    x: Any,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    include_initial: bool = False,
) -> Any:
    axis = only_axis(axis)
    return np.reshape(suffix_sums(along(dy, axis, int(include_initial), None), axis), np.shape(x))


@rule(np.cumulative_prod, samples=_with_initial, typed=True, accumulates=True)
def cumulative_prod(
    dy: Any,
    y: Any,
    x: Any,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    include_initial: bool = False,
) -> Any:
    start, axis = int(include_initial), only_axis(axis)
    return to_running_factors(along(dy, axis, start, None), along(y, axis, start, None), x, axis)


@rule(np.nancumsum, samples=_with_nans, typed=True, accumulates=True)
def nancumsum(dy: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    return np.where(np.isnan(a), 0.0, np.reshape(suffix_sums(dy, axis), np.shape(a)))


@rule(np.nancumprod, samples=_with_nans, typed=True, accumulates=True)
def nancumprod(dy: Any, y: Any, a: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    missing = np.isnan(a)
    return np.where(missing, 0.0, to_running_factors(dy, y, np.where(missing, 1.0, a), axis))


def _differences() -> list[Sample]:
    x = real(4, 3)
    return [
        *(sample(real(5)), sample(x, 2, 0), sample(x, 0), sample(x, 4), sample(x, prepend=0.3)),
        *(sample(x, 2, append=real(4, 2)), sample(x, 1, 0, real(2, 3), 0.3), sample(x, 7, -1, 0.1, 0.2)),
    ]


@rule(np.diff, samples=_differences, typed=True, views=True, views_only_with="n", linearity=LINEAR)
def diff(dy: Any, y: Any, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return dy, None, None, np.zeros(np.shape(prepend)), np.zeros(np.shape(append))
    whole = undo_differences(dy, n, axis)
    start = 0 if prepend is None else length_along(np.shape(prepend), axis)
    stop = start + np.shape(a)[axis]
    dprepend = unbroadcast(along(whole, axis, 0, start), np.shape(prepend))
    dappend = unbroadcast(along(whole, axis, stop, stop + length_along(np.shape(append), axis)), np.shape(append))
    return along(whole, axis, start, stop), None, None, dprepend, dappend


@decomposition(np.diff)
def _diff_in_parts(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    a = np.asarray(a)
    if a.dtype.kind == "b" or n not in (1, 2) or (a.ndim > 1 and (prepend is not None or append is not None)):
        return NotImplemented
    a = a if prepend is None else np.concatenate([np.ravel(prepend), a])
    a = a if append is None else np.concatenate([a, np.ravel(append)])
    a = a if n == 1 else np.diff(a, 1, axis)
    return a[on_axis(axis % a.ndim, slice(1, None))] - a[on_axis(axis % a.ndim, slice(-1))]
