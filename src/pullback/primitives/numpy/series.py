"""The evaluators of `numpy.polynomial`. Its classes, fits and calculus are transformed from their source."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial, polyutils

from pullback.primitives.numpy.polynomials import refuse_trimming
from pullback.primitives.registry import Sample, composite, sample, usual_alone
from pullback.primitives.samples import complex_, real
from pullback.primitives.staging import as_doubles, assume, part_of, partly_built, pinned


def _series() -> list[Sample]:
    return [
        sample(real(2, 3), real(5)),
        sample(0.7, [0.5, 1.5]),
        sample([0.3, 0.9], real(1)),
        sample(real(3), complex_(4, 2)),
        sample(real(2), real(3, 2), tensor=False),
    ]


def _aligned(x: Any, c: Any, tensor: bool) -> tuple[Any, Any]:
    """`x` and `c`, such that `c[k]` broadcasts against `x` to the shape of the result."""
    c = np.atleast_1d(c)
    if c.dtype.kind in ("b", "i", "u"):
        c = c.astype(float)
    if isinstance(x, (tuple, list)):
        x = np.asarray(x)
    if tensor and c.ndim > 1 and isinstance(x, np.ndarray):
        c = c.reshape(c.shape + (1,) * x.ndim)
    return x, c


@composite(polynomial.polyval, samples=_series)
def polyval(x: Any, c: Any, tensor: bool = True) -> Any:
    x, c = _aligned(x, c, tensor)
    if len(c) == 1:
        return c[0] + 0 * x
    total = c[-1]
    for k in range(len(c) - 2, -1, -1):
        total = total * x + c[k]
    return total


def _clenshaw(x: Any, c: Any, tensor: bool, factor: Any, lag: Any) -> Any:
    """For the polynomials with `P[k + 1] = factor(k, x) * P[k] - lag(k) * P[k - 1]`."""
    x, c = _aligned(x, c, tensor)
    if len(c) == 1:
        return c[0] + 0 * x
    total, later = c[-1], 0.0
    for k in range(len(c) - 2, -1, -1):
        total, later = c[k] + factor(k, x) * total - lag(k + 1) * later, total
    return total


@composite(chebyshev.chebval, samples=_series)
def chebval(x: Any, c: Any, tensor: bool = True) -> Any:
    return _clenshaw(x, c, tensor, lambda k, x: (2 if k else 1) * x, lambda k: 1)


@composite(legendre.legval, samples=_series)
def legval(x: Any, c: Any, tensor: bool = True) -> Any:
    return _clenshaw(x, c, tensor, lambda k, x: (2 * k + 1) / (k + 1) * x, lambda k: k / (k + 1))


@composite(laguerre.lagval, samples=_series)
def lagval(x: Any, c: Any, tensor: bool = True) -> Any:
    return _clenshaw(x, c, tensor, lambda k, x: (2 * k + 1 - x) / (k + 1), lambda k: k / (k + 1))


@composite(hermite.hermval, samples=_series)
def hermval(x: Any, c: Any, tensor: bool = True) -> Any:
    return _clenshaw(x, c, tensor, lambda k, x: 2 * x, lambda k: 2 * k)


@composite(hermite_e.hermeval, samples=_series)
def hermeval(x: Any, c: Any, tensor: bool = True) -> Any:
    return _clenshaw(x, c, tensor, lambda k, x: x, lambda k: k)


@composite(polyutils.mapdomain, samples=lambda: [sample([0.5, 1.5], [0.1, 2.0], real(2))])
def mapdomain(x: Any, old: Any, new: Any) -> Any:
    """NumPy would put a polynomial `x` into an array of objects."""
    offset, scale = polyutils.mapparms(old, new)
    return offset + scale * (np.asarray(x) if isinstance(x, list | tuple) else x)


@composite(polyutils.trimseq, samples=lambda: [sample(real(3))])
def trimseq(seq: Any) -> Any:
    if len(seq) > 1 and seq[-1] == 0:
        refuse_trimming()
    return seq


def _limits(given: Any, default: Any) -> Any:
    limits = default if given is None else np.array(as_doubles(given))
    assume(limits.ndim == 1 and len(limits) == 2)
    return limits


@usual_alone(polynomial.Polynomial.__init__)
def _usual_series(cls: Any, coef: Any, domain: Any = None, window: Any = None) -> Any:
    """Of any basis: the classes share their methods."""
    c = np.array(as_doubles(coef))
    assume(c.ndim == 1 and len(c) > 0 and np.asarray(coef).dtype.kind != "b")
    return partly_built(cls, coef=c, domain=_limits(domain, cls.domain), window=_limits(window, cls.window))


@usual_alone(polynomial.Polynomial.__call__)
def _evaluated(self: Any, arg: Any) -> Any:
    old, new = part_of(self, "domain"), part_of(self, "window")
    offset, scale = (old[1] * new[0] - old[0] * new[1]) / (old[1] - old[0]), (new[1] - new[0]) / (old[1] - old[0])
    x = np.asarray(arg) if isinstance(arg, (list, tuple)) else arg
    return self._val(offset + scale * x, part_of(self, "coef"))


@usual_alone(polynomial.Polynomial.deriv)
def _derivative(self: Any, m: int = 1) -> Any:
    assume(type(self) is polynomial.Polynomial and pinned(m) == 1)
    c, old, new = part_of(self, "coef"), part_of(self, "domain"), part_of(self, "window")
    slopes = c[1:] * ((new[1] - new[0]) / (old[1] - old[0])) * np.arange(1, len(c)) if len(c) > 1 else c * 0
    return polynomial.Polynomial(slopes, old, new)
