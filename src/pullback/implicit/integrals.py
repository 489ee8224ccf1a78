"""`scipy.integrate.quad`. SciPy gives the value, and Gauss's rule on an adapted mesh the derivative."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import integrate

from pullback.implicit.untracked import branching, probe, require_fixed_jumps, withhold_diagnostics
from pullback.primitives.registry import composite, non_differentiable, sample
from pullback.primitives.scipy.common import constant, refuse, untracked
from pullback.support.higher_order import varies

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_RULE = [(float(1 + node) / 2, float(weight) / 2) for node, weight in zip(_NODES, _WEIGHTS, strict=True)]
_TOLERANCE = 1e-9


def _mesh(integrand: Any, probed: Any, branches: Any, low: float, high: float, points: Any) -> list[list[float]]:
    """Intervals that resolve the integrand and its derivative, each to its own scale."""
    both = functools.cache(lambda t: np.ravel(probed(t)))
    sizes = integrate.quad_vec(lambda t: np.abs(both(t)), low, high, epsrel=0.1, limit=20, points=points)[0]
    sizes = np.where(sizes > 0, sizes, 1)
    value, error, info = integrate.quad_vec(
        lambda t: both(t) / sizes, low, high, _TOLERANCE / 100, _TOLERANCE, limit=500, points=points, full_output=True
    )
    if not error <= 1e3 * _TOLERANCE * (np.linalg.norm(value) + 0.01):
        refuse("an integral whose derivative does not converge", "split it at its singular points, or transform it")
    intervals: list[list[float]] = sorted(info.intervals.tolist())
    # The ends themselves may be singular.
    inside = [(a + part * (b - a), a, b) for a, b in intervals for part in (1e-3, 0.5, 1 - 1e-3)]
    require_fixed_jumps(integrand, branches, [(t,) for t, a, b in inside if a < t < b])
    return intervals


non_differentiable(_mesh)


def _gauss(integrand: Any, low: Any, high: Any) -> Any:
    total, width = 0.0, high - low
    for node, weight in _RULE:
        total = total + weight * integrand(low + node * width)
    return total * width


def _half_line(integrand: Any, start: float, direction: float) -> Any:
    """An integrand on (0, 1) with the same integral as over the half line."""
    return lambda u: integrand(start + direction * (1 - u) / u) / (u * u)


def _pieces(integrand: Any, low: float, high: float) -> list[tuple[Any, float, float]]:
    if np.isinf(low) and np.isinf(high):
        return [(_half_line(integrand, 0.0, direction), 0.0, 1.0) for direction in (-1.0, 1.0)]
    if np.isinf(low) or np.isinf(high):
        return [(_half_line(integrand, high, -1.0) if np.isinf(low) else _half_line(integrand, low, 1.0), 0.0, 1.0)]
    return [(integrand, low, high)]


@composite(
    integrate.quad,
    samples=lambda: [
        sample(lambda t, k: np.sin(k * t), 0.9, 0.2, (1.7,)),
        sample(lambda t, k: np.exp(-k * t * t), -np.inf, 0, 1.7),
    ],
)
def quad(func: Any, a: Any, b: Any, args: Any = (), full_output: int = 0, *limits: Any, **options: Any) -> Any:
    if options.get("weight") is not None or (len(limits) > 4 and limits[4] is not None):
        refuse("quad with a weight", "multiply the integrand by the weight")
    extra, start, end = args if isinstance(args, tuple) else (args,), float(constant(a)), float(constant(b))
    found = untracked(integrate.quad, func, start, end, args, full_output, *limits, **options)

    def integrand(t: Any) -> Any:
        value = func(t, *extra)
        return value if options.get("complex_func") else float(value)

    total = 0.0
    points = constant(limits[3] if len(limits) > 3 else options.get("points"))
    for piece, low, high in _pieces(integrand, min(start, end), max(start, end)) if start != end else []:
        for left, right in _mesh(piece, probe(piece), branching(piece), low, high, points) if varies(piece) else []:
            total = total + _gauss(piece, left, right)
    total = total if start < end else -total
    # A limit that moves adds an interval of no width, whose derivatives are those of Leibniz's rule.
    for limit, fixed, sign in ((a, start, -1.0), (b, end, 1.0)):
        if varies(limit) and np.isfinite(fixed):
            total = total + sign * _gauss(integrand, fixed, float(limit))
    if start > end and options.get("complex_func"):
        # Some versions of SciPy put the limits of a complex integral in rising order, and keep its sign.
        total = -total if integrate.quad(np.exp, 1, 0, complex_func=True)[0].real > 0 else total
    if full_output and options.get("complex_func"):
        for part in found[2].values():
            withhold_diagnostics(part[0], "quad", "elist")
    elif full_output:
        withhold_diagnostics(found[2], "quad", "elist")
    return (found[0] + type(found[0])(total - constant(total)), *found[1:])
