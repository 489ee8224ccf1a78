"""The usual calls of summaries of data, as static code has them, in plain NumPy that kernels can hold."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from pullback.primitives.numpy.moments import beyond_one
from pullback.primitives.registry import Function, usual, usual_alone
from pullback.primitives.scipy import summaries  # noqa: F401  It has the entries that this adds to.
from pullback.primitives.staging import as_doubles, assume, assume_finite, assume_positive, partly_built, pinned
from pullback.support.checks import is_between


def _is_data(a: Any) -> bool:
    return bool(np.ndim(a) > 0 and np.asarray(a).dtype == np.float64)


def _summary(function: Function, *options: str) -> Function:
    """Registers `formula(a, axis, **options)` for finite doubles. Other calls are left to the entry."""

    def decorate(formula: Function) -> Function:
        @usual(function)
        def call(a: Any, axis: Any = 0, *args: Any, **kwargs: Any) -> Any:
            if len(args) or not all([name in options for name in kwargs]) or not _is_data(a):
                return NotImplemented
            values = np.asarray(a)
            assume(values.size > 0 and is_between(values, -1e60, 1e60))
            return formula(values, axis, **kwargs)

        return formula

    return decorate


def _centred(a: Any, axis: Any) -> tuple[Any, Any]:
    """The deviations and their mean square. SciPy warns, or gives NaN, where the data are nearly constant."""
    mean = np.mean(a, axis, keepdims=True)
    deviations = a - mean
    square = np.mean(deviations * deviations, axis, keepdims=True)
    assume(is_between(square - 1e-20 * mean * mean, 1e-120, math.inf))
    return deviations, square


def _degrees(a: Any, square: Any, lost: Any) -> tuple[Any, Any]:
    """The number of observations, and what is left of it."""
    n = a.size // square.size
    assume(n > lost)
    return n, n - lost


@_summary(stats.zscore, "ddof")
def _zscore(a: Any, axis: Any, ddof: int = 0) -> Any:
    deviations, square = _centred(a, axis)
    n, left = _degrees(a, square, ddof)
    return deviations / np.sqrt(square * (n / left))


@_summary(stats.sem, "ddof")
def _sem(a: Any, axis: Any, ddof: int = 1) -> Any:
    square = _centred(a, axis)[1]
    return np.sqrt(np.sum(square, axis) / _degrees(a, square, ddof)[1])


@_summary(stats.skew, "bias")
def _skew(a: Any, axis: Any, bias: bool = True) -> Any:
    deviations, square = _centred(a, axis)
    found = np.mean((deviations / np.sqrt(square)) ** 3, axis)
    if pinned(bias):
        return found
    n, left = _degrees(a, square, 2)
    return found * (math.sqrt(n * (n - 1.0)) / left)


@_summary(stats.kurtosis, "fisher", "bias")
def _kurtosis(a: Any, axis: Any, fisher: bool = True, bias: bool = True) -> Any:
    deviations, square = _centred(a, axis)
    excess = np.mean(np.square(deviations * deviations / square), axis) - 3
    if not pinned(bias):
        n, left = _degrees(a, square, 3)
        excess = ((n + 1) * excess + 6) * ((n - 1) / (n - 2) / left)
    return excess if pinned(fisher) else excess + 3


@_summary(stats.gmean)
def _gmean(a: Any, axis: Any) -> Any:
    assume_positive(a)
    return np.exp(np.mean(np.log(a), axis))


@_summary(stats.hmean)
def _hmean(a: Any, axis: Any) -> Any:
    assume(is_between(a, 1e-60, math.inf))
    return 1.0 / np.mean(1.0 / a, axis)


def _shares(a: Any, axis: Any) -> Any:
    assume_positive(total := np.sum(a, axis, keepdims=True))
    return a / total


@usual(stats.entropy)
def _entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0, **others: Any) -> Any:
    if len(others) or not _is_data(pk) or not (qk is None or (_is_data(qk) and np.ndim(qk) == np.ndim(pk))):
        return NotImplemented
    p = _shares(np.asarray(pk), axis)
    if qk is None:
        total = np.sum(special.entr(p), axis)
    else:
        assume(np.shape(pk) == np.shape(qk))
        total = np.sum(special.rel_entr(p, _shares(np.asarray(qk), axis)), axis)
    return total if base is None else total / math.log(base)


@usual_alone(stats.rankdata)
def _ranks(a: Any, method: str = "average") -> Any:
    assume(method == "average")
    assume_finite(values := np.ravel(as_doubles(a)))
    # Beyond this, integers that differ may be one double.
    assume(np.asarray(a).dtype.kind == "f" or is_between(values, -(2.0**53), 2.0**53))
    ordered = np.sort(values)
    return 0.5 * (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") + 1)


class _Result:
    """Stands for a tuple with named fields of SciPy's. Being partly built, it cannot leave static code."""

    _fields: tuple[Any, ...]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Static code cannot test the class of an object that has this."""
        return tuple

    def __eq__(self, other: object) -> bool:
        """Nor can it compare one."""
        return self._fields == other

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: Any) -> Any:
        return self._fields[index]

    def __iter__(self) -> Any:
        return iter(self._fields)


# Static code reads a library's methods only as formulas.
for _method in (_Result.__len__, _Result.__getitem__, _Result.__iter__):
    usual_alone(_method)(_method)


def _correlated(x: Any, y: Any) -> tuple[Any, Any, Any]:
    """The variances of two vectors, and their correlation."""
    a, b = as_doubles(x), as_doubles(y)
    assume(np.ndim(a) == np.ndim(b) == 1)
    assume(len(a) == len(b) > 2 and is_between(a, -1e60, 1e60) and is_between(b, -1e60, 1e60))
    (u, first), (v, second) = _centred(a, 0), _centred(b, 0)
    ratio = np.mean(u * v) / np.sqrt(first[0] * second[0])
    return first[0], second[0], ratio - beyond_one(ratio)


def _two_sided(r: Any, n: int) -> Any:
    """The chance of so large a correlation between independent normal samples."""
    return 2 * special.betaincc(n / 2 - 1, n / 2 - 1, (np.abs(r) + 1) / 2)


@usual_alone(stats.pearsonr)
def _pearson(x: Any, y: Any) -> Any:
    r = _correlated(x, y)[2]
    p = _two_sided(r, len(x))
    return partly_built(_Result, _fields=(r, p), statistic=r, correlation=r, pvalue=p)


@usual_alone(stats.linregress)
def _line(x: Any, y: Any) -> Any:
    first, second, r = _correlated(x, y)
    slope, centre, p = r * np.sqrt(second / first), np.mean(x), _two_sided(r, len(x))
    intercept, error = np.mean(y) - slope * centre, np.sqrt((1 - r * r) * second / first / (len(x) - 2))
    named = {"slope": slope, "intercept": intercept, "rvalue": r, "pvalue": p, "stderr": error}
    spread = error * np.sqrt(first + centre * centre)
    return partly_built(_Result, _fields=tuple(named.values()), intercept_stderr=spread, **named)
