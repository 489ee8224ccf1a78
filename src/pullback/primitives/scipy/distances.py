"""`scipy.spatial.distance`. Each metric is a Minkowski distance or a square, between transformed points."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg
from scipy.spatial import distance

from pullback.primitives.examples import example_array
from pullback.primitives.registry import Sample, composite, decomposition, jvp, non_differentiable, rule, sample, usual
from pullback.primitives.samples import positive, positive_definite, real
from pullback.primitives.scipy.agreement import agreed, checked
from pullback.primitives.scipy.common import floating, refuse, untracked
from pullback.primitives.staging import as_doubles, assume, assume_finite, at_once, pinned
from pullback.support.checks import is_between
from pullback.support.scipy.distances import along_differences, minkowski_cotangent, pull_together

_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}
_SPELLINGS = {
    "chebyshev": ("chebychev", "cheby", "cheb", "ch"),
    "cityblock": ("cblock", "cb", "c"),
    "correlation": ("co",),
    "cosine": ("cos",),
    "euclidean": ("euclid", "eu", "e"),
    "mahalanobis": ("mahal", "mah"),
    "minkowski": ("mi", "m", "pnorm"),
    "seuclidean": ("se", "s"),
    "sqeuclidean": ("sqe", "sqeuclid"),
}
_NAMES = tuple(_SPELLINGS)
_METRICS = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}


@rule(pull_together, samples=lambda: [sample(real(3, 2), real(3, 5), real(2, 5, seed=1))], typed=True)
def pulled_together(dy: Any, y: Any, weights: Any, a: Any, b: Any) -> Any:
    return along_differences(dy, a, b), dy * np.sum(weights, 1, keepdims=True), -(weights.T @ dy)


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


def _euclidean(a: Any, b: Any) -> Any:
    return distance.cdist(a, b)


@rule(_euclidean, samples=lambda: [sample(real(3, 2), real(2, 2))], typed=True)
def euclidean_between(dy: Any, y: Any, a: Any, b: Any) -> Any:
    return minkowski_cotangent(dy, y, a, b, 2), minkowski_cotangent(dy.T, y.T, b, a, 2)


@jvp(_squared)
def _squared_jvp(dx: Any, y: Any, a: Any, b: Any) -> Any:
    return 2 * along_differences(dx, a, b), 2 * along_differences(dx, b, a).T


@jvp(_euclidean)
def _euclidean_jvp(dx: Any, y: Any, a: Any, b: Any) -> Any:
    inverse = np.where(y == 0, 0.0, 1 / np.where(y == 0, 1.0, y))
    return inverse * along_differences(dx, a, b), inverse * along_differences(dx, b, a).T


def _differences(a: Any, b: Any) -> Any:
    if a.shape[1] != b.shape[1]:
        raise ValueError
    return a[:, None] - b


decomposition(_squared)(lambda a, b: np.sum(np.square(_differences(a, b)), -1))
decomposition(_euclidean)(lambda a, b: np.linalg.norm(_differences(a, b), axis=-1))


def _directions(x: Any, w: Any, centred: bool) -> Any:
    x = x - np.average(x, 1, w, keepdims=True) if centred else x
    return x / np.sqrt(np.sum(x * x if w is None else w * x * x, 1, keepdims=True))


def _weighted(a: Any, b: Any, w: Any, p: Any, rooted: bool) -> Any:
    """The weighted sum of powers of the differences, or its root."""
    if p == np.inf:
        return _minkowski(a[:, w > 0], b[:, w > 0], p)
    if np.all(w > 0):
        # Scaled before they are subtracted, coordinates lose the digits of their common offset.
        origin = _origin(b)
        a, b = (a - origin) * w ** (1 / p), (b - origin) * w ** (1 / p)
        return _minkowski(a, b, p) if rooted else _squared(a, b)
    # The root of a weight has no slope at zero, but the distance has.
    total = _powers(a[:, None] - b, p) @ w
    return total ** (1 / p) if rooted else total


def _origin(points: Any) -> Any:
    """Each axis's coordinate nearest zero. Subtracting it removes a common offset, and rounds little."""
    points = np.where(np.isfinite(points), points, 0)
    return np.take_along_axis(points, np.argmin(np.abs(points), 0)[None], 0) if len(points) else points.sum(0)[None]


non_differentiable(_origin, typed=True)


def _powers(offset: Any, p: Any) -> Any:
    return offset * offset if p == 2 and not np.iscomplexobj(offset) else np.abs(offset) ** p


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
        a, b = _directions(a, w, metric != "cosine"), _directions(b, w, metric != "cosine")
        return (_squared(a, b) if w is None else _weighted(a, b, w, 2, False)) / 2
    if metric == "mahalanobis":
        VI = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(pool).T))) if VI is None else floating(VI)
        root, origin = _factor((VI + VI.T) / 2), _origin(b)
        return _minkowski((a - origin) @ root, (b - origin) @ root, 2)
    if metric == "seuclidean":
        metric, w = "euclidean", np.divide(1, np.var(np.concatenate(pool), 0, ddof=1) if V is None else V)
    if metric not in (*_ORDERS, "minkowski", "sqeuclidean"):
        refuse(f"the metric {metric!r}", "compute it from broadcast differences")
    if w is not None:
        if np.any(w < 0):
            raise ValueError("Input weights should be all non-negative")
        return _weighted(a, b, w, _ORDERS.get(metric, p), metric != "sqeuclidean")
    return _squared(a, b) if metric == "sqeuclidean" else _minkowski(a, b, _ORDERS.get(metric, p))


def _named(metric: Any, options: dict[str, Any]) -> Any:
    """The metric's full name. A function stays, unless SciPy supplies one of its arguments."""
    if isinstance(metric, str):
        return metric if metric in _NAMES else _METRICS.get(metric.lower(), metric)
    return metric.__name__ if metric in (distance.mahalanobis, distance.seuclidean) and not options else metric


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
    metric = _named(metric, kwargs)
    if callable(metric):
        return np.array([[metric(u, v, **kwargs) for v in b] for u in a], float)
    return _between(a, b, metric, [a, b], **kwargs)


def _order(metric: str) -> Any:
    """Zero for the square of the Euclidean distance, and None for a metric that is not of this kind."""
    name = _named(metric, {})
    return 0 if name == "sqeuclidean" else _ORDERS.get(name)


@usual(distance.cdist)
def _usual_cdist(XA: Any, XB: Any, metric: Any = "euclidean", **kwargs: Any) -> Any:
    if not isinstance(metric, str) or len(kwargs) or at_once(_order, metric) is None:
        return NotImplemented
    a, b, p = as_doubles(XA, True), as_doubles(XB, True), at_once(_order, metric)
    return _euclidean(a, b) if p == 2 else _minkowski(a, b, p) if p else _squared(a, b)


@composite(distance.pdist, samples=lambda: _metrics(real(5, 3)))
def pdist(X: Any, metric: Any = "euclidean", *, out: None = None, **kwargs: Any) -> Any:
    x = np.asarray(X, float)
    metric = _named(metric, kwargs)
    if callable(metric):
        return np.array([metric(u, v, **kwargs) for at, u in enumerate(x) for v in x[at + 1 :]], float)
    return distance.squareform(_between(x, x, metric, [x], **kwargs), checks=False)


@usual(distance.pdist)
def _usual_pdist(X: Any, metric: Any = "euclidean", **kwargs: Any) -> Any:
    if not isinstance(metric, str) or len(kwargs) or at_once(_order, metric) is None:
        return NotImplemented
    return distance.squareform(_usual_cdist(X, X, metric), checks=False)


def _squareform_example(X: Any, force: str = "no", checks: bool = True) -> Any:
    return distance.squareform(np.zeros_like(example_array(X)), force)


@rule(
    distance.squareform,
    samples=lambda: [sample(real(6)), sample(real(3, 3), checks=False)],
    typed=_squareform_example,
    guessed=True,
)
def squareform(dy: Any, y: Any, X: Any, force: str = "no", checks: bool = True) -> Any:
    if np.ndim(X) == 1:
        return distance.squareform(dy + dy.T, checks=False)
    return np.triu(distance.squareform(dy))


def _pair() -> list[Sample]:
    return [sample(real(3), [0.5, 1, 2]), sample(real(3), real(3, seed=1), w=positive(3))]


def _offset(u: Any, v: Any) -> Any:
    return floating(u) - floating(v)


@checked(distance.minkowski, samples=lambda: [*_pair(), sample(real(3), real(3, seed=1), 3)])
def minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    offset = _offset(u, v)
    if w is None or p == np.inf:
        return np.linalg.norm(offset if w is None else offset * np.greater(w, 0), p)
    return np.sum(_powers(offset, p) * np.asarray(w)) ** (1 / p)


@composite(distance.mahalanobis, samples=lambda: [sample(real(3), real(3, seed=1), positive_definite(3))])
def mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    offset = np.subtract(u, v)
    return np.sqrt(offset @ np.atleast_2d(VI) @ offset)


@checked(distance.euclidean, samples=_pair)
def euclidean(u: Any, v: Any, w: Any = None) -> Any:
    return minkowski(u, v, 2, w)


@checked(distance.sqeuclidean, samples=_pair)
def sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    offset = _offset(u, v)
    return np.sum(offset * offset if w is None else offset * offset * np.asarray(w))


@checked(distance.cityblock, samples=_pair)
def cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return minkowski(u, v, 1, w)


@checked(distance.chebyshev, samples=_pair)
def chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    return minkowski(u, v, np.inf, w)


@checked(distance.correlation, samples=lambda: [*_pair(), sample(real(3), real(3, seed=1), centered=False)])
def correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Any:
    w = w if w is None else floating(w)
    u, v = _directions(floating(u)[None], w, centered), _directions(floating(v)[None], w, centered)
    return sqeuclidean(u, v, w) / 2


@checked(distance.cosine, samples=_pair)
def cosine(u: Any, v: Any, w: Any = None) -> Any:
    return correlation(u, v, w, False)


def _vectors(u: Any, v: Any, w: Any) -> tuple[Any, Any]:
    a, b = as_doubles(u), as_doubles(v)
    assume(w is None and np.ndim(a) == np.ndim(b) == 1)
    assume(np.asarray(u).dtype.kind == "f" or np.asarray(v).dtype.kind == "f")
    assume(len(a) == len(b) > 0)
    return a, b


# Its class depends on the version of SciPy.
_LENGTH = type(distance.euclidean([0.0], [1.0]))


@usual(distance.euclidean)
def _usual_euclidean(u: Any, v: Any, w: Any = None) -> Any:
    a, b = _vectors(u, v, w)
    return _LENGTH(linalg.norm(a - b))


@usual(distance.sqeuclidean)
def _usual_sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    a, b = _vectors(u, v, w)
    return np.sum(np.square(a - b))


@usual(distance.cityblock)
def _usual_cityblock(u: Any, v: Any, w: Any = None) -> Any:
    a, b = _vectors(u, v, w)
    return np.sum(np.abs(a - b))


@usual(distance.chebyshev)
def _usual_chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    a, b = _vectors(u, v, w)
    assume_finite(found := np.max(np.abs(a - b)))
    return found


@usual(distance.correlation)
def _usual_correlation(u: Any, v: Any, w: Any = None, centered: bool = True) -> Any:
    a, b = _vectors(u, v, w)
    if pinned(centered):
        a, b = a - np.mean(a), b - np.mean(b)
    first, second = np.sum(a * a), np.sum(b * b)
    assume(is_between(first, 1e-140, 1e140) and is_between(second, 1e-140, 1e140))
    return np.sum(np.square(a / np.sqrt(first) - b / np.sqrt(second))) / 2


@usual(distance.cosine)
def _usual_cosine(u: Any, v: Any, w: Any = None) -> Any:
    return _usual_correlation(u, v, w, False)


@composite(distance.directed_hausdorff, samples=lambda: [sample(real(4, 2), real(3, 2))])
def directed_hausdorff(u: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
    value, i, j = untracked(distance.directed_hausdorff, u, v, *args, **kwargs)
    return agreed(np.linalg.norm(floating(u)[i] - floating(v)[j]), value, "directed_hausdorff", u, v), i, j
