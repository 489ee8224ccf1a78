"""`scipy.spatial.distance`. Each metric is a Minkowski distance or a square, between transformed points."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial import distance

from pullback.ops.scipy.distances import minkowski_cotangent, pull_together
from pullback.rules.registry import Sample, composite, rule, sample
from pullback.rules.samples import positive, positive_definite, real
from pullback.rules.scipy.common import floating, refuse

_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}


def _minkowski(a: Any, b: Any, p: Any) -> Any:
    return distance.cdist(a, b, "minkowski", p=p)


@rule(_minkowski, samples=lambda: [sample(real(3, 5), real(2, 5), p) for p in (1, 2, 3)], typed=True)
def minkowski_between(dy: Any, y: Any, a: Any, b: Any, p: Any) -> Any:
    return minkowski_cotangent(dy, y, a, b, p), minkowski_cotangent(dy.T, y.T, b, a, p)


def _squared(a: Any, b: Any) -> Any:
    return distance.cdist(a, b, "sqeuclidean")


@rule(_squared, samples=lambda: [sample(real(3, 2), real(2, 2))], typed=True)
def squared_between(dy: Any, y: Any, a: Any, b: Any) -> Any:
    return 2 * pull_together(dy, a, b), 2 * pull_together(dy.T, b, a)


def _directions(x: Any, w: Any, centred: bool) -> Any:
    x = x - np.average(x, 1, w, keepdims=True) if centred else x
    x = x if w is None else x * np.sqrt(w)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def _factor(VI: Any) -> Any:
    try:
        return np.linalg.cholesky(VI)
    except np.linalg.LinAlgError:
        refuse("a matrix `VI` that is not positive definite", "compute the distances from broadcast differences")


def _between(
    a: Any, b: Any, metric: Any, pool: list[Any], p: Any = 2, w: Any = None, V: Any = None, VI: Any = None
) -> Any:
    """`pool` has the points whose spread is the default for `V` and `VI`."""
    w = w if w is None else floating(w)
    if metric in ("cosine", "correlation"):
        return _squared(_directions(a, w, metric != "cosine"), _directions(b, w, metric != "cosine")) / 2
    if metric == "mahalanobis":
        VI = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(pool).T))) if VI is None else floating(VI)
        root = _factor((VI + VI.T) / 2)
        return _minkowski(a @ root, b @ root, 2)
    if metric == "seuclidean":
        metric, w = "euclidean", np.divide(1, np.var(np.concatenate(pool), 0, ddof=1) if V is None else V)
    if metric not in (*_ORDERS, "minkowski", "sqeuclidean"):
        refuse(f"the metric {metric!r}", "compute it from broadcast differences")
    order = _ORDERS.get(metric, p)
    if w is not None:
        scale = np.greater(w, 0) if order == np.inf else np.power(w, 1 / order)
        a, b = a * scale, b * scale
    return _squared(a, b) if metric == "sqeuclidean" else _minkowski(a, b, order)


def _metrics(*points: Any) -> list[Sample]:
    weighted = (*_ORDERS, "sqeuclidean", "cosine", "correlation")
    return [
        *(sample(*points, metric) for metric in (*weighted, "seuclidean", "mahalanobis")),
        *(sample(*points, metric, w=positive(3)) for metric in weighted),
        sample(*points, "minkowski", p=3, w=positive(3)),
        sample(*points, metric="mahalanobis", VI=positive_definite(3)),
    ]


@composite(distance.cdist, samples=lambda: _metrics(real(4, 3), real(2, 3)))
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: None = None, **kwargs: Any) -> Any:
    a, b = np.asarray(XA, float), np.asarray(XB, float)
    if callable(metric):
        return np.array([[metric(u, v, **kwargs) for v in b] for u in a], float)
    return _between(a, b, metric, [a, b], **kwargs)


@composite(distance.pdist, samples=lambda: _metrics(real(5, 3)))
def pdist(X: Any, metric: Any = "euclidean", *, out: None = None, **kwargs: Any) -> Any:
    x = np.asarray(X, float)
    if callable(metric):
        return np.array([metric(u, v, **kwargs) for at, u in enumerate(x) for v in x[at + 1 :]], float)
    return distance.squareform(_between(x, x, metric, [x], **kwargs), checks=False)


@rule(distance.squareform, samples=lambda: [sample(real(6)), sample(real(3, 3), checks=False)])
def squareform(dy: Any, y: Any, X: Any, force: str = "no", checks: bool = True) -> Any:
    if np.ndim(X) == 1:
        return distance.squareform(dy + dy.T, checks=False)
    return np.triu(distance.squareform(dy))


def _pair() -> list[Sample]:
    return [sample(real(3), [0.5, 1, 2]), sample(real(3), real(3, seed=1), w=positive(3))]


def _of_pair(u: Any, v: Any, metric: str, **options: Any) -> Any:
    found = _between(np.asarray(u)[None], np.asarray(v)[None], metric, [], **options)[0, 0]
    return found.astype(np.result_type(np.asarray(u).dtype, np.asarray(v).dtype, 1.0))


@composite(distance.minkowski, samples=lambda: [*_pair(), sample(real(3), real(3, seed=1), 3)])
def minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    return _of_pair(u, v, "minkowski", p=p, w=w)


@composite(distance.mahalanobis, samples=lambda: [sample(real(3), real(3, seed=1), positive_definite(3))])
def mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    offset = np.subtract(u, v)
    return np.sqrt(offset @ np.atleast_2d(VI) @ offset)


@composite(distance.euclidean, samples=_pair)
def euclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _of_pair(u, v, "euclidean", w=w)


@composite(distance.sqeuclidean, samples=_pair)
def sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _of_pair(u, v, "sqeuclidean", w=w)


@composite(distance.cityblock, samples=_pair)
def cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return _of_pair(u, v, "cityblock", w=w)


@composite(distance.chebyshev, samples=_pair)
def chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    return _of_pair(u, v, "chebyshev", w=w)


@composite(distance.cosine, samples=_pair)
def cosine(u: Any, v: Any, w: Any = None) -> Any:
    return _of_pair(u, v, "cosine", w=w)


@composite(distance.correlation, samples=_pair)
def correlation(u: Any, v: Any, w: Any = None) -> Any:
    return _of_pair(u, v, "correlation", w=w)
