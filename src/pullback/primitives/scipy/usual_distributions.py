"""The usual calls of univariate distributions, as static code has them.

`distributions` has every case, in dynamic form. That runs whenever an assumption here fails.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import stats

from pullback.primitives.registry import Function, usual
from pullback.primitives.scipy import summaries  # noqa: F401  It has the entries that this adds to.
from pullback.primitives.scipy.densities import LOG_DENSITIES
from pullback.primitives.scipy.families import FAMILIES, INNER, log_of_tail
from pullback.primitives.staging import (
    as_doubles,
    assume,
    assume_finite,
    assume_positive,
    at_once,
    partly_built,
    pinned,
)
from pullback.support.checks import is_between

Continuous, Discrete = stats.rv_continuous, stats.rv_discrete
_FrozenContinuous, _FrozenDiscrete = type(stats.norm()), type(stats.poisson(1))


def _fact(cls: type, name: str) -> Any:
    return getattr(FAMILIES.get(cls), name, None)


def _places(shapes: str | None, is_discrete: bool, count: int, keywords: tuple[str, ...]) -> tuple[Any, ...] | None:
    """Where each shape, the location and the scale is among the arguments. None if they do not fit."""
    names = [*(shapes or "").replace(",", " ").split(), "loc", "scale"]
    given, known = [*names[:count], *keywords], names[: -1 if is_discrete else None]
    if count > len(known) or len(set(given)) < len(given) or not set(names[:-2]) <= set(given) <= set(known):
        return None
    return tuple(given.index(name) if name in given else None for name in names)


def _parameters(dist: Any, args: Any, kwds: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The shapes, the location and the scale. The last two are None if they are left out."""
    places = at_once(_places, dist.shapes, isinstance(dist, Discrete), len(args), tuple(kwds))
    assume(places is not None)
    given = (*args, *kwds.values())
    found = tuple([None if at is None else as_doubles(given[at]) for at in places])
    if found[-1] is not None:
        assume_positive(found[-1])
    return found[:-2], found[-2], found[-1]


def _standardised(x: Any, loc: Any, scale: Any) -> Any:
    z = as_doubles(x, True) if loc is None else as_doubles(x, True) - loc
    return z if scale is None else z / scale


def _support(dist: Any, shapes: Any) -> tuple[Any, Any]:
    """Of a family, once its shapes have been checked."""
    low, high = at_once(_fact, type(dist), "low"), at_once(_fact, type(dist), "high")
    assume(pinned(dist.a) == low and pinned(dist.b) == high)
    at_once(_fact, type(dist), "check")(*shapes)
    return low, high


def _result(found: Any) -> Any:
    return found if np.ndim(found) else np.float64(found)


def _density(dist: Any, x: Any, args: Any, kwds: dict[str, Any], log: bool) -> Any:
    shapes, loc, scale = _parameters(dist, args, kwds)
    z, formula = _standardised(x, loc, scale), at_once(_fact, type(dist), "log_density")
    if formula is None:
        return _from_source(dist, z, shapes, scale, log)
    low, high = _support(dist, shapes)
    density = None if log else at_once(_fact, type(dist), "density")
    is_beyond, outside = at_once(_fact, type(dist), "is_beyond"), None
    if isinstance(dist, Discrete):
        assume_finite(z)
        # Like `floor`, a function of a count has no slope in it.
        count = np.floor(z)
        outside, z = (count != z) | (count < low) | (count > high), count
    elif low > -math.inf:
        outside = z <= low if at_once(_is_open, type(dist)) else z < low
        outside = outside if high == math.inf else outside | (z > high)
    if is_beyond is not None:
        outside = is_beyond(z, *shapes) if outside is None else outside | is_beyond(z, *shapes)
    if outside is not None:
        z = np.where(outside, _inner(dist, low), z)
    if isinstance(dist, Continuous) and not at_once(_fact, type(dist), "is_closed"):
        assume(is_between(z, low, high) if density is None else is_between(z, -math.inf, math.inf))
    if density is not None:
        found = density(z, *shapes) if scale is None else density(z, *shapes) / scale
    else:
        found = formula(z, *shapes) if scale is None else formula(z, *shapes) - np.log(scale)
        found = found if log else np.exp(found)
    return _result(found if outside is None else np.where(outside, -math.inf if log else 0.0, found))


def _is_open(cls: Any) -> bool:
    return cls._support_mask is Continuous._open_support_mask


def _inner(dist: Any, low: Any) -> Any:
    """The point that stands in for those outside the support."""
    if isinstance(dist, Discrete):
        return float(low)
    return low + 0.5 if at_once(_fact, type(dist), "is_beyond") is None and low > -math.inf else INNER


def _from_source(dist: Any, z: Any, shapes: Any, scale: Any, log: bool) -> Any:
    """SciPy's own formula, or that of a subclass, for points that all lie inside the support."""
    assume(isinstance(dist, Continuous) and at_once(_has_plain_formula, type(dist)))
    for shape in shapes:
        # A formula may single out such a shape, and so lose the slope in it.
        assume(np.ndim(shape) == 0 and shape != np.floor(shape))
    assume(np.all(dist._argcheck(*shapes)))
    low, high = dist._get_support(*shapes)
    assume(is_between(z, low, high))
    # SciPy's formulas expect vectors.
    points, vectors = np.ravel(z), [np.full(1, shape) for shape in shapes]
    found = np.reshape(dist._logpdf(points, *vectors) if log else dist._pdf(points, *vectors), np.shape(z))
    assume(is_between(found, -700.0 if log else 0.0, math.inf))
    return _result(found if scale is None else found - np.log(scale) if log else found / scale)


def _has_plain_formula(cls: Any) -> bool:
    """The slopes of those that `densities` has a formula for may cancel in SciPy's."""
    return cls not in LOG_DENSITIES and cls._support_mask in (Continuous._support_mask, Continuous._open_support_mask)


def _tail(dist: Any, x: Any, args: Any, kwds: dict[str, Any], side: int, log: bool) -> Any:
    tail, log_tail = at_once(_fact, type(dist), "tail"), at_once(_fact, type(dist), "log_tail")
    assume(tail is not None)
    shapes, loc, scale = _parameters(dist, args, kwds)
    z, (low, high) = _standardised(x, loc, scale), _support(dist, shapes)
    # An infinite limit, as of the last of some intervals, has no slope.
    is_discrete, is_beyond = isinstance(dist, Discrete), at_once(_fact, type(dist), "is_beyond")
    z = np.floor(z) if is_discrete else z
    below, above = z < low if is_discrete else z <= low, z >= high
    if is_beyond is not None:
        beyond = is_beyond(z + 1 if is_discrete else z, *shapes)
        below, above = below | (beyond & (z < 0)), above | (beyond & (z >= 0))
    inside = np.where(below | above, _inner(dist, low), z)
    assume_finite(inside)
    if not log:
        found = tail(inside, side, *shapes)
    elif log_tail is not None:
        found = log_tail(inside, side, *shapes)
    else:
        found = log_of_tail(tail(inside, side, *shapes), tail(inside, -side, *shapes))
    none, whole = (-math.inf, 0.0) if log else (0.0, 1.0)
    return _result(np.where(below if side > 0 else above, whole, np.where(above if side > 0 else below, none, found)))


def _quantile(dist: Any, q: Any, args: Any, kwds: dict[str, Any], side: int) -> Any:
    quantile = at_once(_fact, type(dist), "quantile")
    assume(quantile is not None)
    shapes, loc, scale = _parameters(dist, args, kwds)
    _support(dist, shapes)
    share = as_doubles(q)
    assume(is_between(share, 0.0, 1.0))
    found = quantile(share, side, *shapes) * (1.0 if scale is None else scale)
    return _result(found if loc is None else found + loc)


def _register(method: Function, formula: Function, *options: Any) -> None:
    @usual(method)
    def call(self: Any, x: Any, /, *args: Any, **kwds: Any) -> Any:
        return formula(self, x, args, kwds, *options)


_register(Continuous.logpdf, _density, True)
_register(Continuous.pdf, _density, False)
_register(Discrete.logpmf, _density, True)
_register(Discrete.pmf, _density, False)
for _cls in (Continuous, Discrete):
    _register(_cls.cdf, _tail, -1, False)
    _register(_cls.sf, _tail, 1, False)
    _register(_cls.logcdf, _tail, -1, True)
    _register(_cls.logsf, _tail, 1, True)
_register(Continuous.ppf, _quantile, -1)
_register(Continuous.isf, _quantile, 1)


def _moment(dist: Any, args: Any, kwds: dict[str, Any], order: int) -> Any:
    """The mean or the variance."""
    moments = at_once(_fact, type(dist), "moments")
    assume(moments is not None)
    shapes, loc, scale = _parameters(dist, args, kwds)
    _support(dist, shapes)
    found = moments(*shapes)[order - 1] * (1.0 if scale is None else scale**order)
    if loc is not None:
        # The variance too has the shape of the location.
        assume_finite(loc)
        found = found + (loc if order == 1 else np.zeros(np.shape(loc)))
    assume_finite(found)
    return _result(found)


usual(Continuous.mean)(lambda self, *args, **kwds: _moment(self, args, kwds, 1))
usual(Continuous.var)(lambda self, *args, **kwds: _moment(self, args, kwds, 2))
usual(Continuous.std)(lambda self, *args, **kwds: np.sqrt(_moment(self, args, kwds, 2)))


@usual(Continuous.rvs)
def _rvs(self: Any, *args: Any, size: Any = None, random_state: Any = None, **kwds: Any) -> Any:
    draw = at_once(_fact, type(self), "draw")
    assume(draw is not None)
    shapes, loc, scale = _parameters(self, args, kwds)
    _support(self, shapes)
    rng = self._random_state if random_state is None else random_state
    rng = np.random.RandomState(rng) if isinstance(rng, int) else rng
    blank = 0.0 if size is None else np.zeros(size)
    for parameter in (*shapes, loc, scale):
        if parameter is not None and np.ndim(parameter):
            assume(size is None or np.size(blank + parameter) == np.size(blank))
            blank = np.zeros_like(blank + parameter)
    found = draw(rng, np.shape(blank) if np.ndim(blank) else None, *shapes)
    found = found if scale is None else found * scale
    return _result(found if loc is None else found + loc)


def _is_scipys(cls: type) -> bool:
    return type(getattr(stats, cls.__name__.removesuffix("_gen"), None)) is cls


@usual(Continuous.freeze)
def _freeze(self: Any, *args: Any, **kwds: Any) -> Any:
    """SciPy makes a new instance of the distribution, which takes far longer than any density."""
    is_discrete = isinstance(self, Discrete)
    assume(at_once(_is_scipys, type(self)))
    assume(at_once(_places, self.shapes, is_discrete, len(args), tuple(kwds)) is not None)
    dist = partly_built(type(self), shapes=self.shapes, a=pinned(self.a), b=pinned(self.b))
    return partly_built(_FrozenDiscrete if is_discrete else _FrozenContinuous, dist=dist, args=args, kwds=kwds)
