"""The parts of `statistics` that compute with fractions or in C. The rest is transformed as it is."""

from __future__ import annotations

import math
import operator
import statistics
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.primitives.plain import run_plain
from pullback.primitives.registry import Sample, composite, elementwise, sample, usual, usual_alone
from pullback.primitives.samples import positive, real
from pullback.primitives.staging import as_doubles, assume, assume_positive, part_of, partly_built
from pullback.support.checks import is_between


def _data() -> list[Sample]:
    return [sample([0.5, 1.2, 2, 3.1]), sample(positive(5))]


def _centred() -> list[Sample]:
    return [*_data(), sample([0.5, 1.2, 3.1], 0.7)]


def _weighted() -> list[Sample]:
    return [*_data(), sample([0.5, 1.2, 3.1], weights=[0.3, 2, 1.1])]


def _paired() -> list[Sample]:
    return [sample([0.5, 1.2, 3.1], [0.3, 2, -1.1]), sample(real(5), positive(5))]


def _with_value(value: Any, formula: Any) -> Any:
    """The library's `value`, which it computes exactly, with the derivatives of `formula`."""
    if np.iscomplexobj(formula):
        raise DifferentiationError("`statistics` is given complex numbers", "use NumPy's function")
    if not math.isfinite(formula):
        return formula if isinstance(value, np.floating) else float(formula)
    total = float(value) + (formula - run_plain(operator.mul, formula, 1))
    return type(value)(total) if isinstance(value, np.floating) else float(total)


@composite(statistics.mean, samples=_data)
def mean(data: Any) -> Any:
    values = list(data)
    return _with_value(run_plain(statistics.mean, values), np.mean(values))


@composite(statistics.fmean, samples=_weighted)
def fmean(data: Any, weights: Any = None) -> Any:
    values, shares = list(data), None if weights is None else list(weights)
    run_plain(statistics.fmean, values, shares)
    if shares is None:
        return math.fsum(values) / len(values)
    return math.fsum([value * share for value, share in zip(values, shares, strict=True)]) / math.fsum(shares)


@composite(statistics.geometric_mean, samples=_data)
def geometric_mean(data: Any) -> Any:
    values = list(data)
    run_plain(statistics.geometric_mean, values)
    return float(np.exp(np.mean(np.log(np.asarray(values, float)))))


@composite(statistics.harmonic_mean, samples=_weighted)
def harmonic_mean(data: Any, weights: Any = None) -> Any:
    values, shares = list(data), None if weights is None else list(weights)
    value = run_plain(statistics.harmonic_mean, values, shares)
    shares = shares or [1] * len(values)
    if value == 0:
        # Next to a single zero, the mean is proportional to that value.
        zeros = [at for at, each in enumerate(values) if each == 0 and shares[at]]
        return values[zeros[0]] * (sum(shares) / shares[zeros[0]]) if len(zeros) == 1 else value
    # A zero that is left has no weight.
    return _with_value(value, 1.0 / np.average([1.0 / each if each else 0.0 for each in values], weights=shares))


def _spread(function: Any, measure: Any, data: Any, centre: Any, ddof: int) -> Any:
    values = list(data)
    value = run_plain(function, values, centre)
    options = {} if centre is None else {"mean": centre}
    return _with_value(value, measure(np.asarray(values, float), ddof=ddof, **options))


@composite(statistics.variance, samples=_centred)
def variance(data: Any, xbar: Any = None) -> Any:
    return _spread(statistics.variance, np.var, data, xbar, 1)


@composite(statistics.pvariance, samples=_centred)
def pvariance(data: Any, mu: Any = None) -> Any:
    return _spread(statistics.pvariance, np.var, data, mu, 0)


@composite(statistics.stdev, samples=_centred)
def stdev(data: Any, xbar: Any = None) -> Any:
    return _spread(statistics.stdev, np.std, data, xbar, 1)


@composite(statistics.pstdev, samples=_centred)
def pstdev(data: Any, mu: Any = None) -> Any:
    return _spread(statistics.pstdev, np.std, data, mu, 0)


@composite(statistics.covariance, samples=_paired)
def covariance(x: Any, y: Any, /) -> Any:
    return _with_value(run_plain(statistics.covariance, x, y), np.cov(x, y)[0, 1])


@composite(statistics.correlation, samples=_paired)
def correlation(x: Any, y: Any, /, **options: Any) -> Any:
    value = run_plain(statistics.correlation, x, y, **options)
    return value if options.get("method") == "ranked" else _with_value(value, np.corrcoef(x, y)[0, 1])


@composite(
    statistics.linear_regression,
    samples=lambda: [*_paired(), sample(real(4), positive(4), proportional=True)],
)
def linear_regression(x: Any, y: Any, /, *, proportional: bool = False) -> Any:
    line = run_plain(statistics.linear_regression, x, y, proportional=proportional)
    if proportional:
        return type(line)(
            _with_value(line.slope, np.sum(np.multiply(x, 1.0) * y) / np.sum(np.multiply(x, 1.0) ** 2)), 0.0
        )
    moments = np.cov(x, y)
    slope = moments[0, 1] / moments[0, 0]
    return type(line)(_with_value(line.slope, slope), _with_value(line.intercept, np.mean(y) - slope * np.mean(x)))


def _middle(data: Any) -> tuple[Any, Any, int]:
    """The two middle values, which are one if the count is odd, and the count."""
    values = sorted(data)
    if len(values) == 0:
        raise statistics.StatisticsError("no median for empty data")
    return values[(len(values) - 1) // 2], values[len(values) // 2], len(values)


@composite(statistics.median, samples=_data)
def median(data: Any) -> Any:
    low, high, count = _middle(data)
    return high if count % 2 else (low + high) / 2


def _floats(data: Any, least: int) -> tuple[Any, Any]:
    """The values as an array, and a zero of the class that the library would give their mean."""
    if isinstance(data, np.ndarray):
        values, zero = data, np.float64(0)
    else:
        items = list(data)
        values, zero = np.array(items), _zero_of(items)
    assume(values.ndim == 1 and values.dtype.kind == "f" and values.dtype.itemsize == 8)
    assume(len(values) >= least and is_between(values, -1e150, 1e150))
    return values, zero


def _zero_of(items: list[Any]) -> Any:
    """Rounding down keeps the class of a number, and has no slope."""
    return 0.0 * (sum(items) // 1.0)


@usual(statistics.mean)
def _usual_mean(data: Any) -> Any:
    values, zero = _floats(data, 1)
    rough = math.fsum(values) / len(values)
    # The exact mean is rounded only once, so that of equal values is their value.
    return zero + (rough + math.fsum(np.concatenate([values, np.full(len(values), -rough)])) / len(values))


@usual(statistics.fmean)
def _usual_fmean(data: Any, weights: Any = None) -> Any:
    values = as_doubles(data if isinstance(data, np.ndarray) else list(data))
    assume(weights is None and values.ndim == 1)
    return math.fsum(values) / len(values)


@usual(statistics.geometric_mean)
def _usual_geometric_mean(data: Any) -> Any:
    assume_positive(values := _floats(data, 1)[0])
    return math.exp(np.mean(np.log(values)))


def _usual_spread(data: Any, ddof: int, is_root: bool) -> Any:
    values, zero = _floats(data, 1 + ddof)
    # The library is exact. Less one of them, equal values give a variance of exactly zero.
    found = np.var(values - values[0], ddof=ddof)
    if not is_root:
        return zero + float(found)
    assume(is_between(found, 1e-290, math.inf))
    return math.sqrt(found)


usual(statistics.variance)(lambda data: _usual_spread(data, 1, False))
usual(statistics.pvariance)(lambda data: _usual_spread(data, 0, False))
usual(statistics.stdev)(lambda data: _usual_spread(data, 1, True))
usual(statistics.pstdev)(lambda data: _usual_spread(data, 0, True))


@usual_alone(statistics.NormalDist.__init__)
def _usual_normal(cls: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    assume(sigma >= 0)
    return partly_built(cls, _mu=float(mu), _sigma=float(sigma))


def _score(dist: Any, x: Any) -> Any:
    assume_positive(part_of(dist, "_sigma"))
    return (x - part_of(dist, "_mu")) / part_of(dist, "_sigma")


# From Python 3.14 the lower tail keeps its digits.
_KEEPS_TAIL = statistics.NormalDist().cdf(-20.0) > 0


@usual_alone(statistics.NormalDist.cdf)
def _normal_cdf(self: Any, x: Any) -> Any:
    z = _score(self, x) / math.sqrt(2.0)
    return 0.5 * math.erfc(-z) if _KEEPS_TAIL else 0.5 * (1.0 + math.erf(z))


@usual_alone(statistics.NormalDist.pdf)
def _normal_pdf(self: Any, x: Any) -> Any:
    z = _score(self, x)
    return math.exp(-0.5 * z * z) / (math.sqrt(math.tau) * part_of(self, "_sigma"))


def mean_and_stdev(data: Any) -> Any:
    values = list(data)
    return float(statistics.mean(values)), statistics.stdev(values)


def normal_quantile(dy: Any, y: Any, p: Any, mu: Any, sigma: Any) -> Any:
    z = (y - mu) / sigma
    return dy * sigma * math.sqrt(math.tau) * np.exp(0.5 * z * z), dy, dy * z


# The steps of `NormalDist` that cannot be transformed. They are private, so a release may lack them.
if _function := getattr(statistics, "_mean_stdev", None):
    composite(_function, samples=_data)(mean_and_stdev)
_quantile: Any = getattr(statistics, "_normal_dist_inv_cdf", None)
if _quantile:
    elementwise(_quantile, samples=lambda: [sample(0.2, 0.3, 1.4)])(normal_quantile)

    @usual_alone(statistics.NormalDist.inv_cdf)
    def _normal_inv_cdf(self: Any, p: Any) -> Any:
        assume(is_between(p, 0.0, 1.0))
        assume_positive(part_of(self, "_sigma"))
        return _quantile(p, part_of(self, "_mu"), part_of(self, "_sigma"))
