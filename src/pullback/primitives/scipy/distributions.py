"""The methods that the univariate distributions of `scipy.stats` share, frozen ones included."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from pullback.primitives.registry import Sample, Samples, composite, elementwise, non_differentiable, sample
from pullback.primitives.samples import positive, real, uniform
from pullback.primitives.scipy.agreement import checked, with_value
from pullback.primitives.scipy.common import constant, refuse, untracked
from pullback.primitives.scipy.densities import DENSITIES, LOG_DENSITIES
from pullback.primitives.scipy.tails import LIGHT_TAILED, LOG_TAILS, QUANTILES, SOLVED, TAILS, integrated_log_tail
from pullback.primitives.switches import JUMP, declare, steps_at
from pullback.support.higher_order import order
from pullback.support.integers import widened
from pullback.support.strong_zero import no_slope

Continuous, Discrete = stats.rv_continuous, stats.rv_discrete

# Below this log probability, the ratio of a density to a tail starts to lose digits, and its slope many more.
FAR = -20.0
# One less a probability cannot be smaller than this, unless it is zero.
LOG_ROUNDING = -38.0


def _revalued(formula: Any, value: Any) -> Any:
    """SciPy's value is not compared with the formula's, since in a tail it may have underflowed or lost its digits."""
    return with_value(formula, constant(value), 1)


def parameters(dist: Any, args: Any, kwds: dict[str, Any]) -> tuple[list[Any], Any, Any]:
    """The shapes, the location and the scale. SciPy's own parser has no source."""
    untracked(dist._parse_args, *args, **kwds)
    names = (dist.shapes or "").replace(",", " ").split()
    given = dict(zip([*names, "loc", "scale"], args, strict=False)) | kwds
    shapes = [widened(np.asarray(given[name]), False) for name in names]
    return shapes, np.asarray(given.get("loc", 0)), np.asarray(given.get("scale", 1))


def _standardised(dist: Any, x: Any, args: Any, kwds: dict[str, Any]) -> tuple[Any, list[Any], Any]:
    shapes, loc, scale = parameters(dist, args, kwds)
    if isinstance(dist, Discrete):
        # Like `floor`, a function of a count has no slope in it.
        steps_at(count := np.asarray(x) - loc)
        return constant(count) + 0.0, shapes, scale
    return np.asarray((np.asarray(x) - loc) / np.where(scale > 0, scale, np.nan), float), shapes, scale


def _support(dist: Any, z: Any, shapes: list[Any]) -> tuple[Any, Any]:
    """Where the density's formula holds, and where there is no density at all."""
    inside = dist._support_mask(z, *shapes)
    if isinstance(dist, Discrete):
        inside = inside & dist._nonzero(z, *shapes)
    invalid = np.logical_not(dist._argcheck(*shapes)) | np.isnan(z)
    return inside & ~invalid, invalid


def _interior(dist: Any, z: Any, shapes: list[Any], name: str) -> Any:
    """Where the formula of a distribution or quantile function holds."""
    low, high = (0, 1) if name in ("ppf", "isf") else dist._get_support(*shapes)
    above = z >= low if isinstance(dist, Discrete) else z > low
    return above & (z < high) & np.asarray(dist._argcheck(*shapes), bool)


def _beyond_support(dist: Any, z: Any, shapes: list[Any]) -> Any:
    return np.concatenate([z - end for end in dist._get_support(*shapes)], None)


non_differentiable(_support, _interior)
declare(JUMP, _beyond_support, _support)


def _density(dist: Any, x: Any, args: Any, kwds: dict[str, Any], log: bool) -> Any:
    z, shapes, scale = _standardised(dist, x, args, kwds)
    inside, invalid = _support(dist, z, shapes)
    name = ("_log" if log else "_") + ("pmf" if isinstance(dist, Discrete) else "pdf")
    with np.errstate(all="ignore"):
        if type(dist) in LOG_DENSITIES:
            found = _tabled_density(type(dist), z, shapes, untracked(_call, getattr(dist, name), z, shapes), log)
        else:
            found = _from_source(getattr(dist, name), z, shapes)
            if log and not _has_own(dist, name[1:]):
                found = _unless_underflowed(found, inside, z, shapes)
        found = found - np.log(scale) if log else found / scale
    return np.where(inside, found, np.where(invalid, dist.badvalue, -np.inf if log else 0.0))[()]


def _tabled_density(kind: type, z: Any, shapes: list[Any], value: Any, log: bool) -> Any:
    if not log and kind in DENSITIES:
        return _revalued(DENSITIES[kind](z, *shapes), value)
    formula = LOG_DENSITIES[kind](z, *shapes)
    return _revalued(formula if log else np.exp(formula), value)


def _unless_underflowed(log: Any, inside: Any, z: Any, shapes: list[Any]) -> Any:
    """The logarithm of a number that has underflowed would have a slope of zero. It gets NaN, at every order."""
    lost = inside & ~np.isfinite(log)
    return log + np.expm1(no_slope(z + sum(shapes), lost)) if np.any(lost) else log


def _call(method: Any, z: Any, shapes: list[Any]) -> Any:
    """SciPy's formulas expect vectors of one length."""
    arrays = np.broadcast_arrays(z, *shapes)
    return np.reshape(method(*[np.ravel(array) for array in arrays]), arrays[0].shape)


def _from_source(method: Any, z: Any, shapes: list[Any]) -> Any:
    for shape in shapes:
        if _evaluator(shape) is not _standard and np.any(shape == 0):
            refuse("a shape of exactly zero, which SciPy may treat as a special case,", "start it away from zero")
        if (
            _evaluator(shape) is not _standard
            and isinstance(method.__self__, type(stats.pearson3))
            and np.any(np.abs(shape) < 1e-3)
        ):
            refuse("a skew below 0.001, at which SciPy's formula cancels,", "start it further from zero")
    return _call(method, z, shapes)


def _standard(z: Any, dist: Any, name: str, shapes: list[Any]) -> Any:
    return getattr(dist, name)(z, *shapes)


def _refined(z: Any, dist: Any, name: str, shapes: list[Any]) -> Any:
    """A log tail. SciPy takes many as one less the other tail, which leaves too few digits to divide by."""
    found = np.array(_standard(z, dist, name, shapes), float)
    rough = (found < FAR) & (found > LOG_ROUNDING) & isinstance(dist, Continuous)
    if np.any(rough):
        z, *shapes = [np.broadcast_to(each, found.shape)[rough] for each in (z, *shapes)]
        found[rough] = integrated_log_tail(z, 1.0 if name == "logsf" else -1.0, dist, shapes, found[rough])
    return found[()]


def standard_slope(y: Any, z: Any, dist: Any, name: str, shapes: list[Any]) -> Any:
    sign = -1 if name.endswith("sf") else 1
    if name in ("ppf", "isf"):
        return sign / dist.pdf(y, *shapes)
    return sign * (np.exp(dist.logpdf(z, *shapes) - y) if "log" in name else dist.pdf(z, *shapes))


@elementwise(_standard, _refined, samples=lambda: [sample(real(3), stats.t, "logsf", [3])], typed=False)
def standard(dy: Any, y: Any, z: Any, dist: Any, name: str, shapes: list[Any]) -> Any:
    return dy * standard_slope(y, z, dist, name, shapes)


def _has_own(dist: Any, name: str) -> bool:
    """Whether the distribution has a formula for this logarithm, as opposed to taking that of a probability."""
    return getattr(type(dist), "_" + name) is not getattr(
        Discrete if isinstance(dist, Discrete) else Continuous, "_" + name
    )


def _tail_formula(z: Any, dist: Any, name: str, shapes: list[Any]) -> Any:
    kind, plain = type(dist), name.removeprefix("log")
    side = 1.0 if plain == "sf" else -1.0
    if name != plain and kind in LOG_TAILS:
        return LOG_TAILS[kind](z, side, *shapes)
    if name != plain and _has_own(dist, name):
        return _from_source(getattr(dist, "_" + name), z, shapes)
    found = TAILS[kind](z, side, *shapes) if kind in TAILS else _from_source(getattr(dist, "_" + plain), z, shapes)
    if name != plain and np.any(rough := found < np.exp(FAR)):
        found = _revalued(found, np.where(rough, np.exp(untracked(_refined, z, dist, name, shapes)), found))
    return found if name == plain else np.log(found)


def _quantile_formula(q: Any, dist: Any, name: str, shapes: list[Any], value: Any) -> Any:
    kind, side = type(dist), 1.0 if name == "isf" else -1.0
    if kind in QUANTILES:
        return QUANTILES[kind](q, side, *shapes)
    if kind not in SOLVED:
        return _from_source(getattr(dist, "_" + name), q, shapes)
    # Newton's steps on the smaller tail. Each makes at least one more order right.
    sides, target, z = np.where(q > 0.5, -side, side), np.log(np.where(q > 0.5, 1 - q, q)), value
    for _ in range(order()):
        log = LOG_TAILS[kind](z, sides, *shapes)
        z = z + sides * (log - target) * np.exp(log - LOG_DENSITIES[kind](z, *shapes))
    return z


def _standard_by_formula(z: Any, dist: Any, name: str, shapes: list[Any]) -> Any:
    value, inside = untracked(_standard, z, dist, name, shapes), _interior(dist, z, shapes, name)
    with np.errstate(all="ignore"):
        if name in ("ppf", "isf"):
            ends = dist._get_support(*shapes)[:: 1 if name == "ppf" else -1]
            found = _quantile_formula(z, dist, name, shapes, value)
            return _revalued(np.where(inside, found, np.where(z == 0, ends[0], np.where(z == 1, ends[1], 0.0))), value)
        found = _tail_formula(np.floor(z) if isinstance(dist, Discrete) else z, dist, name, shapes)
    return _revalued(np.where(inside, _unless_underflowed(found, inside, z, shapes), 0.0), value)


def _evaluator(*shapes: Any) -> Any:
    """The slope of any distribution function is its density, but active shapes need a formula."""
    return _standard


@composite(_evaluator, samples=lambda: [sample(0.5)])
def evaluator(*shapes: Any) -> Any:
    return _standard_by_formula


def _tail(dist: Any, name: str, x: Any, args: Any, kwds: dict[str, Any]) -> Any:
    z, shapes, _ = _standardised(dist, x, args, kwds)
    evaluate = _evaluator(*shapes)
    found = evaluate(z, dist, name, shapes)
    if evaluate is not _standard or not name.startswith("log") or not np.any(far := found < FAR):
        return found
    if type(dist) in LOG_TAILS or (type(dist) in LIGHT_TAILED and _has_own(dist, name)):
        return np.where(far, _standard_by_formula(z, dist, name, shapes), found)[()]
    return _revalued(_refined(z, dist, name, shapes), found)


def _quantile(dist: Any, name: str, q: Any, args: Any, kwds: dict[str, Any]) -> Any:
    shapes, loc, scale = parameters(dist, args, kwds)
    return loc + np.where(scale > 0, scale, np.nan) * _evaluator(*shapes)(np.asarray(q), dist, name, shapes)


def _continuous(*more: Sample) -> Samples:
    x = uniform(0.2, 0.8, 2, 3)
    return lambda: [
        sample(stats.norm, x, real(3), scale=1.3),
        sample(stats.gamma, 0.6, 2.3, scale=positive(2)),
        sample(stats.beta, x, a=2.5, b=3),
        sample(stats.weibull_min, x, 1.7, -0.1, 1.2),
        sample(stats.lognorm, x, s=positive(3)),
        *more,
    ]


def _tails() -> list[Sample]:
    x = uniform(0.2, 0.8, 3)
    shaped = [sample(dist, x, 0.3) for dist in (stats.skewnorm, stats.genpareto, stats.genextreme)]
    return [*_continuous()(), *shaped, sample(stats.truncnorm, x, np.array([-0.5, 0.1, 0.15]), 1.5)]


def _densities() -> list[Sample]:
    x = uniform(0.2, 0.8, 3)
    named = [getattr(stats, cls.__name__.removesuffix("_gen")) for cls in LOG_DENSITIES]
    dists = [each for each in (*named, stats.gumbel_r, stats.rayleigh) if isinstance(each, Continuous)]
    skipped = (stats.erlang, stats.pareto)
    tabled = [sample(d, x, *[0.1, 1.5][: d.numargs], -0.1, 1.3) for d in dists if d not in skipped]
    return [*_tails(), *tabled, sample(stats.pareto, x + 1, 1.5), sample(stats.genextreme, x, 0.0)]


def _counts() -> list[Sample]:
    k, p = np.array([0, 2, 3]), uniform(0.2, 0.8, 3)
    return [
        sample(stats.poisson, k, mu=positive(3)),
        sample(stats.bernoulli, 0, p),
        sample(stats.binom, k, 5, p),
        sample(stats.nbinom, k + 1, 2, 0.4, loc=1),
        sample(stats.geom, k + 1, p),
    ]


@composite(Continuous.logpdf, samples=_densities)
def logpdf(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
    return _density(self, x, args, kwds, True)


@composite(Continuous.pdf, samples=_densities)
def pdf(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
    return _density(self, x, args, kwds, False)


@composite(Discrete.logpmf, samples=_counts)
def logpmf(self: Any, k: Any, *args: Any, **kwds: Any) -> Any:
    return _density(self, k, args, kwds, True)


@composite(Discrete.pmf, samples=_counts)
def pmf(self: Any, k: Any, *args: Any, **kwds: Any) -> Any:
    return _density(self, k, args, kwds, False)


@composite(Continuous.cdf, samples=_tails)
def cdf(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
    return _tail(self, "cdf", x, args, kwds)


@composite(Discrete.cdf, samples=_counts)
def discrete_cdf(self: Any, k: Any, *args: Any, **kwds: Any) -> Any:
    return _tail(self, "cdf", k, args, kwds)


@composite(Continuous.logcdf, samples=_tails)
def logcdf(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
    return _tail(self, "logcdf", x, args, kwds)


@composite(Discrete.logcdf, samples=_counts)
def discrete_logcdf(self: Any, k: Any, *args: Any, **kwds: Any) -> Any:
    return _tail(self, "logcdf", k, args, kwds)


@composite(Continuous.sf, samples=_tails)
def sf(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
    return _tail(self, "sf", x, args, kwds)


@composite(Discrete.sf, samples=_counts)
def discrete_sf(self: Any, k: Any, *args: Any, **kwds: Any) -> Any:
    return _tail(self, "sf", k, args, kwds)


@composite(Continuous.logsf, samples=_tails)
def logsf(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
    return _tail(self, "logsf", x, args, kwds)


@composite(Discrete.logsf, samples=_counts)
def discrete_logsf(self: Any, k: Any, *args: Any, **kwds: Any) -> Any:
    return _tail(self, "logsf", k, args, kwds)


@composite(Continuous.ppf, samples=_continuous())
def ppf(self: Any, q: Any, *args: Any, **kwds: Any) -> Any:
    return _quantile(self, "ppf", q, args, kwds)


@composite(Continuous.isf, samples=_continuous())
def isf(self: Any, q: Any, *args: Any, **kwds: Any) -> Any:
    return _quantile(self, "isf", q, args, kwds)


@checked(
    Continuous._nnlf,
    samples=lambda: [sample(stats.genextreme, real(3) / 4, 0.0), sample(stats.gumbel_r, real(3))],
)
def _nnlf(self: Any, x: Any, *args: Any) -> Any:
    """What `nnlf` sums, once it has standardised the data."""
    return -np.sum(self.logpmf(x, *args) if isinstance(self, Discrete) else self.logpdf(x, *args), 0)


# Nodes and weights for the logarithm of an exponential variable, by the trapezoidal rule.
_LOGS = np.arange(-400, 24) / 5
_MASSES = np.exp(_LOGS - np.exp(_LOGS)) / 5


@composite(type(stats.genextreme)._stats, samples=lambda: [sample(stats.genextreme, np.array([-0.1, 0.04, 0.6]))])
def extreme_value_moments(self: Any, c: Any) -> Any:
    """The closed forms cancel near the Gumbel distribution, where SciPy puts constants in their place."""
    near = np.abs(c) < 0.05
    points = -special.boxcox(np.exp(_LOGS), np.where(near, c, 0.0)[..., None])
    centre, far = points @ _MASSES, np.where(near, 1.0, c)
    g1, g2, g3, g4 = [special.gamma(1 + k * far) for k in (1, 2, 3, 4)]
    closed = g2 - g1**2, -(g3 - 3 * g2 * g1 + 2 * g1**3), g4 - 4 * g3 * g1 + 6 * g2 * g1**2 - 3 * g1**4
    m2, m3, m4 = [
        np.where(near, (points - centre[..., None]) ** k @ _MASSES, closed[k - 2] / far**k) for k in (2, 3, 4)
    ]
    found = np.where(near, centre, (1 - g1) / far), m2, m3 / m2**1.5, m4 / m2**2
    return tuple([_revalued(*pair) for pair in zip(found, untracked(self._stats, c), strict=True)])


@checked(type(stats.vonmises)._entropy, samples=lambda: [sample(stats.vonmises, np.array([0.4, 2.0]))])
def von_mises_entropy(self: Any, kappa: Any) -> Any:
    """The scaled Bessel functions have a kink at zero, but their ratio has none."""
    return kappa * (1 - special.i1e(kappa) / special.i0e(kappa)) - LOG_DENSITIES[type(self)](0.0, kappa)
