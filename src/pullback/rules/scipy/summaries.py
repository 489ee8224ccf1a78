"""Freezing a univariate distribution, drawing from it, and summaries of distributions and of data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from pullback.rules.registry import Sample, composite, sample, unsupported
from pullback.rules.samples import positive, real
from pullback.rules.scipy.common import constant, floating, refuse, untracked
from pullback.rules.scipy.distributions import Continuous, parameters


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
    return np.where(np.isfinite(plain), found, plain)[()]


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


unsupported(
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
    return [sample(positive(5)), sample(positive(4, 5), axis=1), sample(positive(2, 3), axis=None)]


@composite(stats.entropy, samples=lambda: [*_data(), sample(positive(3), positive(3, seed=1), 2)])
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0, *, keepdims: bool = False) -> Any:
    if qk is None:
        terms = special.entr(np.divide(pk, np.sum(pk, axis, keepdims=True)))
    else:
        p, q = np.broadcast_arrays(pk, qk)
        terms = special.rel_entr(p / np.sum(p, axis, keepdims=True), q / np.sum(q, axis, keepdims=True))
    total = np.sum(terms, axis, keepdims=keepdims)
    return total if base is None else total / math.log(base)


@composite(stats.zscore, samples=_data)
def zscore(a: Any, axis: Any = 0, ddof: int = 0) -> Any:
    return (np.asarray(a) - np.mean(a, axis, keepdims=True)) / np.std(a, axis, ddof=ddof, keepdims=True)


@composite(stats.sem, samples=_data)
def sem(a: Any, axis: Any = 0, ddof: int = 1) -> Any:
    return np.std(a, axis, ddof=ddof) / _count(a, axis) ** 0.5


@composite(stats.gmean, samples=_data)
def gmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    return np.exp(np.average(np.log(a), axis, weights))


@composite(stats.hmean, samples=_data)
def hmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    return 1 / np.average(np.divide(1, a), axis, weights)


def _count(a: Any, axis: Any) -> int:
    return int(np.size(a) if axis is None else np.prod(np.take(np.shape(a), axis)))


@composite(stats.skew, samples=lambda: [*_data(), sample(real(5), bias=False)])
def skew(a: Any, axis: Any = 0, bias: bool = True) -> Any:
    n, found = _count(a, axis), np.mean(stats.zscore(a, axis) ** 3, axis)
    return found if bias or n <= 2 else found * (n * (n - 1)) ** 0.5 / (n - 2)


@composite(stats.kurtosis, samples=lambda: [*_data(), sample(real(5), fisher=False, bias=False)])
def kurtosis(a: Any, axis: Any = 0, fisher: bool = True, bias: bool = True) -> Any:
    n, excess = _count(a, axis), np.mean(stats.zscore(a, axis) ** 4, axis) - 3
    if not bias and n > 3:
        excess = ((n + 1) * excess + 6) * (n - 1) / ((n - 2) * (n - 3))
    return excess if fisher else excess + 3
