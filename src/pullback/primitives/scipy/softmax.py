"""Normalised exponentials."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from pullback.markers import stop_gradient
from pullback.primitives.registry import Sample, decomposition, jvp, rule, sample
from pullback.primitives.samples import complex_, positive, real
from pullback.support import unbroadcast, unreduce
from pullback.support.checks import is_between


def _over_axes() -> list[Sample]:
    return [
        sample(real(2, 3)),
        sample(real(2, 3), 0),
        sample(real(2, 3, 2), axis=(0, -1)),
        sample([0.5, 1.5]),
    ]


def shares(a: Any, axis: Any) -> Any:
    """The softmax, which is zero where every term is. `exp(a - y)` would lose digits when `y` is large."""
    top = np.max(np.real(a), axis, keepdims=True, initial=-np.inf)
    terms = np.exp(a - np.where(top == -np.inf, 0, top))
    total = np.sum(terms, axis, keepdims=True)
    return terms / (total + (total == 0))


def weighted_cotangents(dy: Any, y: Any, a: Any, axis: Any, b: Any, signed: bool) -> tuple[Any, Any]:
    weights = 1.0 if b is None else b
    shape = np.broadcast_shapes(np.shape(a), np.shape(weights))
    if signed:
        dy = dy[0] + 1j * np.imag(dy[1] * y[1]) if np.iscomplexobj(y[1]) else dy[0]
    a_full = np.broadcast_to(a, shape)
    # As in `shares`. A term without weight may be far larger than the sum.
    top = np.max(np.where(np.equal(weights, 0), -np.inf, np.real(a_full)), axis, keepdims=True, initial=-np.inf)
    terms = np.exp(a_full - np.where(top == -np.inf, 0, top))
    weighted = weights * np.where(np.equal(weights, 0) & ~np.isfinite(terms), 0, terms)
    total = np.sum(weighted, axis, keepdims=True)
    spread, empty = unreduce(dy, shape, axis), total == 0
    da = spread * (weighted / (total + (empty & (weighted == 0))))
    db = spread * (terms / (total + (empty & (terms == 0))))
    return unbroadcast(da, np.shape(a)), unbroadcast(db, np.shape(weights))


@rule(
    special.logsumexp,
    samples=lambda: [
        *_over_axes(),
        sample(0.7),
        sample(complex_(2, 3), 1, keepdims=True),
        sample(real(3), 0, positive(2, 3)),
        sample(real(2, 3), axis=1, b=real(3), return_sign=True),
        sample(complex_(3), return_sign=True),
    ],
    typed=True,
    literals={"return_sign"},
)
def logsumexp(
    dy: Any,
    y: Any,
    a: Any,
    axis: Any = None,
    b: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    if b is None and not return_sign:
        return unreduce(dy, np.shape(a), axis) * shares(a, axis), NotImplemented, 0.0
    da, db = weighted_cotangents(dy, y, a, axis, b, return_sign)
    return da, NotImplemented, db


@rule(special.softmax, samples=_over_axes, typed=True)
def softmax(dy: Any, y: Any, x: Any, axis: Any = None) -> Any:
    return y * (dy - np.sum(dy * y, axis, keepdims=True))


@rule(special.log_softmax, samples=_over_axes, typed=True)
def log_softmax(dy: Any, y: Any, x: Any, axis: Any = None) -> Any:
    return dy - np.exp(y) * np.sum(dy, axis, keepdims=True)


def _shifted(x: Any, axis: Any) -> Any:
    top = stop_gradient(np.max(x, axis, keepdims=True))
    if not np.all(np.isfinite(top)):
        raise ValueError
    return x - top


@decomposition(special.softmax)
def _softmax_in_parts(x: Any, axis: Any = None) -> Any:
    terms = np.exp(_shifted(np.asarray(x), axis))
    return terms / np.sum(terms, axis, keepdims=True)


@decomposition(special.log_softmax)
def _log_softmax_in_parts(x: Any, axis: Any = None) -> Any:
    shifted = _shifted(np.asarray(x), axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@decomposition(special.logsumexp)
def _weighted_in_parts(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    """Kernels have their own way without weights."""
    if b is None or np.ndim(b) > np.ndim(a):
        return NotImplemented
    top = stop_gradient(np.max(a, axis, keepdims=True))
    total = np.sum(b * np.exp(a - top), axis, keepdims=keepdims)
    # The largest term may have no weight, and so be no guide to the others.
    if not is_between(total, 1e-100, math.inf):
        raise ValueError
    return np.log(total) + np.sum(top, axis, keepdims=keepdims)


@jvp(special.logsumexp)
def _logsumexp(dx: Any, y: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(special.softmax(a, axis) * dx, axis, keepdims=keepdims)


@jvp(special.softmax)
def _softmax(dx: Any, y: Any, x: Any, axis: Any = None) -> Any:
    return y * (dx - np.sum(y * dx, axis, keepdims=True))


@jvp(special.log_softmax)
def _log_softmax(dx: Any, y: Any, x: Any, axis: Any = None) -> Any:
    return dx - np.sum(np.exp(y) * dx, axis, keepdims=True)
