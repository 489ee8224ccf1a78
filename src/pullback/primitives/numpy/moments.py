"""Weighted means, variances and covariances."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from pullback.primitives.numpy.reductions import masked, with_nans
from pullback.primitives.plain import require_complex_kept
from pullback.primitives.registry import Sample, composite, decomposition, jvp, non_differentiable, rule, sample, usual
from pullback.primitives.samples import complex_, positive, real
from pullback.primitives.staging import assume
from pullback.support import spread, unbroadcast, unreduce
from pullback.support.reducing import (
    aligned_weights,
    as_axes,
    deviations,
    per_degree,
    per_weight,
    to_averaged,
    to_weights,
)


def _weighted() -> list[Sample]:
    x = real(2, 3, 4)
    return [
        *(sample(x), sample(x, (0, 2), returned=True), sample(x, weights=positive(2, 3, 4))),
        *(sample(x, 1, list(positive(3)), True), sample(x, -1, positive(2, 3, 4), True, keepdims=True)),
        *(sample(x, (2, 0), positive(4, 2), True), sample(complex_(3, 3), 0, positive(3))),
    ]


@rule(np.average, samples=_weighted, typed=True)
def average(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    dmean = dy[0] if returned else dy
    if weights is None:
        return to_averaged(dmean, np.shape(a), axis, True), None, 0.0
    share = per_weight(dmean, weights, np.shape(a), axis)
    dweights = share * (a - unreduce(y[0] if returned else y, np.shape(a), as_axes(axis)))
    dtotal = unreduce(dy[1], np.shape(a), as_axes(axis)) if returned else 0.0
    da = spread(share * aligned_weights(weights, np.shape(a), axis), np.shape(a))
    return da, None, to_weights(dweights + dtotal, weights, axis)


def _spread_out() -> list[Sample]:
    x = real(3, 4)
    return [
        *(each for each in masked() if np.ndim(each.args[0]) and each.args[1:] != ((),)),
        *(sample(x, 0, ddof=1), sample(x, ddof=0.5), sample(x, correction=1)),
        *(sample(x, 1, mean=positive(3, 1)), sample(complex_(4), mean=0.3 + 0.2j)),
    ]


def _require_true_mean(a: Any, axis: Any = None, dtype: Any = None, *_: Any, **__: Any) -> None:
    require_complex_kept(a, dtype=dtype)


@rule(np.var, np.ndarray.var, samples=_spread_out, typed=True, check=_require_true_mean)
def variance(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    scale = per_degree(2 * dy, np.shape(a), axis, ddof if correction is None else correction, where)
    da = scale * deviations(a, axis, where, mean)
    dddof = np.sum(np.ravel(scale) * np.ravel(y)) / 2
    return da, None, None, None, dddof, None, None, -unbroadcast(da, np.shape(mean)), dddof


@rule(np.std, np.ndarray.std, samples=_spread_out, typed=True, check=_require_true_mean)
def deviation(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    scale = per_degree(dy / y, np.shape(a), axis, ddof if correction is None else correction, where)
    da = scale * deviations(a, axis, where, mean)
    dddof = np.sum(np.ravel(scale) * np.ravel(y * y)) / 2
    return da, None, None, None, dddof, None, None, -unbroadcast(da, np.shape(mean)), dddof


@decomposition(np.var, np.ndarray.var)
def _var_in_parts(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    if np.iscomplexobj(a):
        return NotImplemented
    squares = np.square(a - np.mean(a, axis, keepdims=True))
    if isinstance(ddof, int) and ddof == 0:
        return np.mean(squares, axis, keepdims=keepdims)
    total = np.sum(squares, axis, keepdims=keepdims)
    degrees = np.size(a) // np.size(total) - ddof
    if degrees <= 0:
        raise ValueError
    return total / degrees


@decomposition(np.std, np.ndarray.std)
def _std_in_parts(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


def _recentred(a: Any, axis: Any) -> Any:
    """In two passes, so that equal terms give exact zeros."""
    once = a - np.mean(a, axis, keepdims=True)
    return once - np.mean(once, axis, keepdims=True)


@jvp(np.var, np.ndarray.var)
def _var_jvp(dx: Any, y: Any, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    degrees = np.size(a) / np.size(y) - ddof
    return 2.0 * np.sum(_recentred(a, axis) * dx, axis, keepdims=keepdims) / degrees, None, dx * y / degrees


@jvp(np.std, np.ndarray.std)
def _std_jvp(dx: Any, y: Any, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    degrees = np.size(a) / np.size(y) - ddof
    along = np.sum(_recentred(a, axis) * dx, axis, keepdims=keepdims)
    return along * (y != 0) / (degrees * (y + (y == 0))), None, 0.5 * dx * y / degrees


@rule(np.nanvar, samples=lambda: with_nans(ddof=0.5), typed=True, check=_require_true_mean)
def nanvar(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    present = ~np.isnan(a) & where
    scale = per_degree(2 * dy, np.shape(a), axis, ddof if correction is None else correction, present)
    da = scale * deviations(a, axis, present, mean)
    dddof = np.sum(np.ravel(scale) * np.ravel(y)) / 2
    return da, None, None, None, dddof, None, None, -unbroadcast(da, np.shape(mean)), dddof


@rule(np.nanstd, samples=lambda: with_nans(ddof=0.5), typed=True, check=_require_true_mean)
def nanstd(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    present = ~np.isnan(a) & where
    scale = per_degree(dy / y, np.shape(a), axis, ddof if correction is None else correction, present)
    da = scale * deviations(a, axis, present, mean)
    dddof = np.sum(np.ravel(scale) * np.ravel(y * y)) / 2
    return da, None, None, None, dddof, None, None, -unbroadcast(da, np.shape(mean)), dddof


def _observed() -> list[Sample]:
    x = real(5, 3)
    return [
        *(sample(x.T), sample(x, rowvar=False), sample(real(5)), sample(real(5), real(5, seed=1))),
        *(sample(complex_(2, 4)), sample(x, real(5), False), sample(real(4), dtype=complex)),
    ]


def _weighted_observations() -> list[Sample]:
    x, counts = real(2, 4), np.array([1, 3, 2, 1])
    return [
        *(*_observed(), sample(x, bias=True), sample(x, ddof=2), sample(x, fweights=counts)),
        *(sample(x, aweights=positive(4)), sample(x, ddof=0, fweights=counts, aweights=positive(4))),
    ]


def _variables(data: Any, rowvar: bool, dtype: Any) -> Any:
    """One row for each variable."""
    rows = np.array(data, dtype, ndmin=2)
    return rows if rowvar or np.ndim(data) == 1 else rows.T


def _check_weights(count: int, fweights: Any, aweights: Any) -> None:
    """Have NumPy raise its own errors, at the cost of one variable."""
    # NumPy multiplies `fweights` by `aweights` in place if they are floats.
    np.cov(np.zeros(count), ddof=0, fweights=None if fweights is None else np.copy(fweights), aweights=aweights)


non_differentiable(_check_weights)


@usual(_check_weights)
def _assume_weights(count: int, fweights: Any, aweights: Any) -> None:
    for weights in (fweights, aweights):
        if weights is not None:
            assume(np.ndim(weights) == 1)
            assume(len(weights) == count and np.all(np.asarray(weights) >= 0))
    assume(fweights is None or np.asarray(fweights).dtype.kind == "i")


@composite(np.cov, samples=_weighted_observations)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    products, degrees = _products(m, y, rowvar, bias, ddof, fweights, aweights, dtype)
    if degrees <= 0:
        warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=2)
        degrees = 0.0
    return np.reshape(products / degrees, ()) if len(products) == 1 else products / degrees


@usual(np.cov)
def _usual_cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    """Here the number of axes follows from the types."""
    products, degrees = _products(m, y, rowvar, bias, ddof, fweights, aweights, dtype)
    is_single = y is None and np.ndim(m) < 2
    assume(degrees > 0 and (is_single or len(products) > 1))
    return np.reshape(products / degrees, ()) if is_single else products / degrees


def _products(m: Any, y: Any, rowvar: bool, bias: bool, ddof: Any, fweights: Any, aweights: Any, dtype: Any) -> Any:
    """The sums of products of deviations, and their degrees of freedom."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    if np.ndim(m) > 2 or (y is not None and np.ndim(y) > 2):
        raise ValueError(f"{'m' if np.ndim(m) > 2 else 'y'} has more than 2 dimensions")
    lost = (0 if bias else 1) if ddof is None else int(ddof)
    rows = _variables(m, rowvar, dtype)
    if len(rows) == 0:
        return np.zeros((0, 0)), 1
    if y is not None:
        # NumPy takes a single row of `y` for one variable, whatever `rowvar` says.
        rows = np.concatenate([rows, _variables(y, rowvar or np.shape(y)[:1] == (1,), dtype)])
    if dtype is None:
        rows = rows * np.float64(1)
    if fweights is None and aweights is None:
        centred = weighted = rows - np.mean(rows, 1, keepdims=True)
        degrees = rows.shape[1] - lost
    else:
        _check_weights(rows.shape[1], fweights, aweights)
        importance = 1.0 if aweights is None else np.asarray(aweights, float)
        weights = importance * (1.0 if fweights is None else np.rint(np.asarray(fweights, float)))
        centred = rows - np.average(rows, 1, weights, keepdims=True)
        weighted = centred * weights
        degrees = np.sum(weights) - lost * np.sum(weights * importance) / np.sum(weights)
    return centred @ np.conjugate(weighted).T, degrees


def beyond_one(ratios: Any) -> Any:
    """What rounding has put beyond one. Clipping it off would lose the curvature at a perfect correlation."""
    return ratios - np.clip(ratios, -1.0, 1.0)


non_differentiable(beyond_one, typed=True)


@composite(np.corrcoef, samples=_observed)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    matrix = np.cov(x, y, rowvar, dtype=dtype)
    if matrix.ndim == 0:
        return matrix / matrix
    scales = np.sqrt(np.diag(matrix.real if np.iscomplexobj(matrix) else matrix))
    ratios = matrix / scales[:, None] / scales
    if np.iscomplexobj(ratios):
        return ratios - (beyond_one(ratios.real) + 1j * beyond_one(ratios.imag))
    return ratios - beyond_one(ratios)
