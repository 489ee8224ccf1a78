"""Freezing a univariate distribution, drawing from it, and summaries of distributions and of data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from pullback.primitives.registry import Sample, composite, refused, sample
from pullback.primitives.samples import positive, real
from pullback.primitives.scipy.agreement import agreed, checked
from pullback.primitives.scipy.common import constant, floating, refuse, untracked
from pullback.primitives.scipy.distributions import Continuous, parameters


@composite(
    *dict.fromkeys([Continuous.freeze, stats.rv_discrete.freeze]),
    samples=lambda: [sample(stats.gamma, 2, scale=3)],
)
def freeze(self: Any, *args: Any, **kwds: Any) -> Any:
    frozen = self.freeze(*constant(args), **constant(kwds))
    frozen.args, frozen.kwds = args, kwds
    frozen.a, frozen.b = frozen.dist._get_support(*parameters(self, args, kwds)[0])
    return frozen


def _standard_moment(dist: Any, name: str, *shapes: Any) -> Any:
    return getattr(dist, name)(*shapes)


@composite(_standard_moment, samples=lambda: [sample(stats.gamma, "var", 2.5)])
def standard_moment(dist: Any, name: str, *shapes: Any) -> Any:
    if name == "entropy":
        return dist._entropy(*shapes)
    options = {"moments": "mv"} if dist._stats_has_moments else {}
    found = dist._stats(*shapes, **options)[name == "var"]
    return dist._munp(1, *shapes) if found is None and name == "mean" else _given(found, dist, shapes)


def _given(variance: Any, dist: Any, shapes: Any) -> Any:
    return dist._munp(2, *shapes) - dist._munp(1, *shapes) ** 2 if variance is None else variance


def _moment(dist: Any, name: str, args: Any, kwds: dict[str, Any]) -> Any:
    shapes, loc, scale = parameters(dist, args, kwds)
    found = _standard_moment(dist, name, *shapes)
    scale = floating(scale)
    found = loc + scale * found if name == "mean" else scale**2 * found if name == "var" else found + np.log(scale)
    plain = untracked(getattr(dist, name), *args, **kwds)
    return agreed(np.where(np.isfinite(plain), found, plain), plain, f"{dist.name}.{name}", *shapes, loc, scale)


def _summarised() -> list[Sample]:
    return [
        sample(stats.norm, real(3), 1.3),
        sample(stats.lognorm, 0.7, scale=1.5),
        sample(stats.bernoulli, 0.3),
    ]


@composite(Continuous.mean, samples=_summarised)
def mean(self: Any, *args: Any, **kwds: Any) -> Any:
    return _moment(self, "mean", args, kwds)


@composite(Continuous.var, samples=_summarised)
def var(self: Any, *args: Any, **kwds: Any) -> Any:
    return _moment(self, "var", args, kwds)


@composite(Continuous.std, samples=_summarised)
def std(self: Any, *args: Any, **kwds: Any) -> Any:
    return np.sqrt(_moment(self, "var", args, kwds))


@composite(Continuous.entropy, samples=_summarised)
def distribution_entropy(self: Any, *args: Any, **kwds: Any) -> Any:
    return _moment(self, "entropy", args, kwds)


@composite(Continuous.support, samples=lambda: [sample(stats.uniform, real(2), 1.5)])
def support(self: Any, *args: Any, **kwds: Any) -> Any:
    shapes, loc, scale = parameters(self, args, kwds)
    valid = (scale > 0) & untracked(self._argcheck, *shapes)
    return tuple([np.where(valid, loc + scale * end, np.nan)[()] for end in self._get_support(*shapes)])


def _draw(dist: Any, shapes: list[Any], size: Any, random_state: Any) -> Any:
    return dist.rvs(*shapes, size=size, random_state=random_state)


refused(
    _draw,
    reason="a draw has a derivative only in its location and scale",
    remedy="apply the distribution's ppf to uniform draws",
)


@composite(
    Continuous.rvs,
    samples=lambda: [
        sample(stats.norm, real(3), 1.3, random_state=0),
        sample(stats.t, 4, 0.5, 2.0, 3, random_state=0),
    ],
)
def rvs(self: Any, *args: Any, size: Any = None, random_state: Any = None, **kwds: Any) -> Any:
    if not isinstance(self, Continuous):
        return untracked(self.rvs, *args, size=size, random_state=random_state, **kwds)
    if len(args) > self.numargs + 2:
        args, size = args[:-1], args[-1]
    shapes, loc, scale = parameters(self, args, kwds)
    if np.any(scale <= 0):
        refuse("a draw whose scale is not positive", "keep the scale above zero")
    size = np.broadcast_shapes(*[each.shape for each in (*shapes, loc, scale)]) if size is None else size
    return loc + scale * _draw(self, shapes, size, random_state)


def _data() -> list[Sample]:
    return [
        sample(positive(5)),
        sample(positive(4, 5), axis=1),
        sample(positive(2, 3), axis=None),
        sample(positive(4, 2), nan_policy="omit"),
    ]


def _weighted() -> list[Sample]:
    return [*_data(), sample(positive(3, 3), weights=positive(3), keepdims=True)]


def _sum(terms: Any, kept: Any, axis: Any, keepdims: bool = True) -> Any:
    return np.sum(terms if kept is None else np.where(kept, terms, 0), axis, keepdims=keepdims)


def _kept(a: Any, nan_policy: str) -> Any:
    """The observations that count. None stands for all."""
    return ~np.isnan(a) if nan_policy == "omit" else None


def _count(a: Any, kept: Any, axis: Any, keepdims: bool = True) -> Any:
    return _sum(np.ones(np.shape(a), a.real.dtype), kept, axis, keepdims)


@checked(stats.entropy, samples=lambda: [*_data(), sample(positive(3), positive(3, seed=1), 2)], typed=True)
def entropy(
    pk: Any, qk: Any = None, base: Any = None, axis: Any = 0, *, nan_policy: str = "propagate", keepdims: bool = False
) -> Any:
    p = np.atleast_1d(pk)
    if qk is None:
        kept = _kept(p, nan_policy)
        terms = special.entr(p / _sum(p, kept, axis))
    else:
        p, q = np.broadcast_arrays(p, qk)
        kept = _kept(p + q, nan_policy)
        terms = special.rel_entr(p / _sum(p, kept, axis), q / _sum(q, kept, axis))
    total = _sum(terms, kept, axis, keepdims)
    return total if base is None else total / math.log(base)


def _deviations(a: Any, axis: Any, nan_policy: str) -> tuple[Any, Any]:
    a = floating(a)
    kept = _kept(a, nan_policy)
    return a - _sum(a, kept, axis) / _count(a, kept, axis), kept


def _variance(deviations: Any, kept: Any, axis: Any, ddof: Any, keepdims: bool) -> Any:
    squares = (deviations * np.conjugate(deviations)).real if np.iscomplexobj(deviations) else deviations**2
    return _sum(squares, kept, axis, keepdims) / (_count(deviations, kept, axis, keepdims) - ddof)


@checked(stats.zscore, samples=_data, typed=True)
def zscore(a: Any, axis: Any = 0, ddof: int = 0, nan_policy: str = "propagate") -> Any:
    deviations, kept = _deviations(a, axis, nan_policy)
    return deviations / np.sqrt(_variance(deviations, kept, axis, ddof, True))


@checked(stats.sem, samples=_data, typed=True)
def sem(a: Any, axis: Any = 0, ddof: int = 1, nan_policy: str = "propagate", *, keepdims: bool = False) -> Any:
    deviations, kept = _deviations(np.atleast_1d(a), axis, nan_policy)
    return np.sqrt(_variance(deviations, kept, axis, ddof, keepdims) / _count(deviations, kept, axis, keepdims))


def _average(terms: Any, a: Any, weights: Any, axis: Any, nan_policy: str, keepdims: bool) -> Any:
    """Of the `terms` that belong to the observations `a`. The weights broadcast against them, whatever the axis."""
    if weights is None:
        kept = _kept(a, nan_policy)
        return _sum(terms, kept, axis, keepdims) / _count(terms, kept, axis, keepdims)
    weights = np.ones(np.shape(a), a.real.dtype) * np.asarray(weights)
    kept = _kept(a + weights, nan_policy)
    return _sum(terms * weights, kept, axis, keepdims) / _sum(weights, kept, axis, keepdims)


@checked(stats.gmean, samples=_weighted, typed=True)
def gmean(
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    weights: Any = None,
    *,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    a = floating(np.atleast_1d(np.asarray(a, dtype)))
    # Unlike np.log, this is silent at zero, as SciPy is.
    return np.exp(_average(special.xlogy(1, a), a, weights, axis, nan_policy, keepdims))


@checked(stats.hmean, samples=_weighted, typed=True)
def hmean(
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    weights: Any = None,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Any:
    a = floating(np.atleast_1d(np.asarray(a, dtype)))
    a = a if weights is None else a * np.ones(np.shape(weights), a.dtype)
    # In units of the least observation no reciprocal overflows, and a mean of zero keeps its slope.
    sizes = np.where(np.isnan(a), np.inf, np.abs(a))
    is_least = (sizes == np.min(sizes, axis, keepdims=True, initial=np.inf)) & np.isfinite(a)
    unit = _sum(a, is_least, axis) / _count(a, is_least, axis)
    is_unit = (a == 0) & (unit == 0)
    ratios = np.where(is_unit, 1, unit / np.where(is_unit, 1, a))
    found = unit / _average(ratios, a, weights, axis, nan_policy, True)
    return np.sum(found, axis, keepdims=keepdims)


def _standardised_moment(a: Any, order: int, axis: Any, nan_policy: str, keepdims: bool) -> tuple[Any, Any]:
    deviations, kept = _deviations(np.atleast_1d(a), axis, nan_policy)
    scores = deviations / np.sqrt(_sum(deviations**2, kept, axis) / _count(deviations, kept, axis))
    n = _count(deviations, kept, axis, keepdims)
    return _sum(scores**order, kept, axis, keepdims) / n, n


@checked(stats.skew, samples=lambda: [*_data(), sample(real(5), bias=False)], typed=True)
def skew(a: Any, axis: Any = 0, bias: bool = True, nan_policy: str = "propagate", *, keepdims: bool = False) -> Any:
    found, n = _standardised_moment(a, 3, axis, nan_policy, keepdims)
    return found if bias else found * np.where(n > 2, np.sqrt(n * (n - 1)) / np.maximum(n - 2, 1), 1)


@checked(stats.kurtosis, samples=lambda: [*_data(), sample(real(5), fisher=False, bias=False)], typed=True)
def kurtosis(
    a: Any,
    axis: Any = 0,
    fisher: bool = True,
    bias: bool = True,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Any:
    found, n = _standardised_moment(a, 4, axis, nan_policy, keepdims)
    excess = found - 3
    if not bias:
        excess = np.where(n > 3, ((n + 1) * excess + 6) * (n - 1) / np.maximum((n - 2) * (n - 3), 1), excess)[()]
    return excess if fisher else excess + 3
