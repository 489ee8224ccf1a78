"""The adaptive integrals of `scipy.integrate`. SciPy gives the value, and `panels` the derivative."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import integrate

from pullback.implicit.calls import Given, as_tuple, solver_rule
from pullback.implicit.panels import WEIGHTS, Quadrature, sampled, smooth_integral
from pullback.implicit.static.integrals import resolved_integral
from pullback.implicit.static.lowering import REAL, Usage, staged
from pullback.implicit.untracked import Scope, adapting, scoped, withheld, withhold_diagnostics
from pullback.ir.types import number
from pullback.primitives.registry import composite, sample
from pullback.primitives.scipy.agreement import with_value
from pullback.primitives.scipy.common import constant, refuse
from pullback.support.higher_order import varies

_NUMBERS = {int, float, np.float64}
_REAL, _COMPLEX = np.zeros(1), np.zeros(1, complex)


def _quadrature(scope: Scope, integrand: Any, limits: list[Any], like: Any, found: Any) -> tuple[Quadrature, list[Any]]:
    """The rule, and the limits that move."""
    moves = [scope.is_active(limit) for limit in limits]
    made = Quadrature(scope, integrand, np.array(limits), np.array(moves), like, found)
    return made, [limit for limit, does in zip(limits, moves, strict=True) if does]


def _compressed(t: Any) -> Any:
    return math.copysign(1.0, constant(t)) if math.isinf(t) else 2 * t / (1 + math.sqrt(1 + 4 * t * t))


def _on_a_finite_range(integrand: Any, limits: list[Any]) -> tuple[Any, list[Any]]:
    """The same integral, over part of (-1, 1)."""
    origin = next((constant(limit) for limit in limits if math.isfinite(limit)), 0.0)

    def mapped(s: Any) -> Any:
        room = (1 - s) * (1 + s)
        return integrand(origin + s / room) * ((1 + s * s) / (room * room))

    return adapting(mapped, integrand), [_compressed(limit - origin) for limit in limits]


def _integral(value: Any, error: Any, integrand: Any, a: Any, b: Any, points: Any, like: Any) -> Any:
    """`value`, with the derivatives of the integral from `a` to `b`."""
    if b < a:
        return -_integral(-value, error, integrand, b, a, points, like)
    limits = [a, b]
    if points is not None:
        inside = sorted([float(point) for point in points if a < point < b])
        limits = [a, *[point for at, point in enumerate(inside) if not at or point > inside[at - 1]], b]
    if math.isinf(a) or math.isinf(b):
        integrand, limits = _on_a_finite_range(integrand, limits)
    if a == b:
        total = WEIGHTS @ sampled(integrand, np.array([limits]), like)[0] if varies(limits) else like
    else:
        rule, moving = scoped(_quadrature, integrand, limits, like, (value, error))
        if rule.jacobian is not None:
            return scoped(Scope.linearised, rule.leaves + moving, value, rule.jacobian)
        edges = rule.edges + rule.motion @ (np.array(moving) - rule.own) if moving else rule.edges
        total = rule.tracked(integrand, edges)
    return with_value(total if np.ndim(value) else total[0], value, 1)


def _weighted(integrand: Any, weight: str, wvar: Any, a: Any, b: Any) -> Any:
    if weight == "cauchy" or math.isinf(a) or math.isinf(b):
        refuse("quad with Cauchy's weight, or a weight on an infinite range,", "multiply the integrand by the weight")

    def weighted(t: Any) -> Any:
        if weight == "cos" or weight == "sin":
            return integrand(t) * (math.cos(wvar * t) if weight == "cos" else math.sin(wvar * t))
        value = integrand(t) * (t - a) ** wvar[0] * (b - t) ** wvar[1]
        value = value * math.log(t - a) if weight == "alg-log" or weight == "alg-loga" else value
        return value * math.log(b - t) if weight == "alg-log" or weight == "alg-logb" else value

    if b < a and weight.startswith("alg"):
        a, b = b, a
    return adapting(weighted, integrand)


_QUAD_OPTIONS = ("epsabs", "epsrel", "limit", "points", "weight", "wvar", "wopts", "maxp1", "limlst", "complex_func")


def _integrand(func: Any, args: Any) -> Any:
    extra = args if isinstance(args, tuple) else (args,)
    return adapting(lambda t: func(t, *extra), func)


def _quad(scope: Scope, func: Any, a: Any, b: Any, args: Any, full: Any, limits: Any, options: Any) -> tuple[Any, bool]:
    """SciPy's result, and whether it has its derivative already. Programs call `quad` in loops, so that is quick."""
    found = integrate.quad(func, a, b, args, full, *limits, **options)
    if full or limits or not (options.keys() <= {"epsabs", "epsrel", "limit"} and {type(a), type(b)} <= _NUMBERS):
        return found, False
    integrand = _integrand(func, args)
    if math.isinf(a) or math.isinf(b):
        if not a < b or scope.is_active(a) or scope.is_active(b):
            return found, False
        integrand, (a, b) = _on_a_finite_range(integrand, [a, b])
    value = smooth_integral(scope, integrand, a, b, found[0])
    return (found, False) if value is None else ((value, found[1]), True)


@composite(
    integrate.quad,
    samples=lambda: [
        sample(lambda t, k: np.sin(k * t), 0.9, 0.2, (1.7,)),
        sample(lambda t, k: np.exp(-(1 + k) * t * t), -np.inf, 0, 0.7),
    ],
    always=True,
)
def quad(func: Any, a: Any, b: Any, args: Any = (), full_output: int = 0, *limits: Any, **options: Any) -> Any:
    found, is_done = scoped(_quad, func, a, b, args, full_output, limits, options)
    if is_done or not varies((func, a, b, args, limits, options)):
        return found
    options = dict(zip(_QUAD_OPTIONS, limits, strict=False), **options)
    whole, start, end, is_complex = _integrand(func, args), float(a), float(b), options.get("complex_func")
    if options.get("weight") is not None:
        whole = _weighted(whole, options["weight"], options.get("wvar"), start, end)
    # Some versions of SciPy put the limits of a complex integral in rising order, and keep its sign.
    if is_complex and start > end and integrate.quad(np.exp, 1, 0, complex_func=True)[0].real > 0:
        start, end = end, start
    for report in ([part[0] for part in found[2].values()] if is_complex else [found[2]]) if full_output else []:
        withhold_diagnostics(report, "quad", "elist")
    return (
        _integral(found[0], found[1], whole, start, end, options.get("points"), _COMPLEX if is_complex else _REAL),
        *found[1:],
    )


@solver_rule(integrate.quad_vec, sample(lambda t, k: np.sin(k * t), 0.2, 0.9, args=(np.array([1.7, 0.4]),)))
def quad_vec(found: Any, given: Given) -> Any:
    f, extra, value = given["f"], as_tuple(given["args"]), np.ravel(found[0])
    like = np.zeros(value.size, np.result_type(value, float))
    integrand = adapting(lambda t: np.ravel(f(t, *extra)), f)
    total = _integral(value, found[1], integrand, float(given["a"]), float(given["b"]), given["points"], like)
    total = with_value(total.reshape(np.shape(found[0])), found[0], 1)
    return (total, found[1], *withheld(found[2:], "the report of quad_vec"))


def _nested(func: Any, ranges: list[Any], options: list[Any], *args: Any) -> Any:
    """The last range is the outermost. A range, or its options, may be a function of the variables outside it."""
    low, high = ranges[-1](*args) if callable(ranges[-1]) else ranges[-1]
    chosen = dict(options[-1](*args) if callable(options[-1]) else options[-1])
    if "points" in chosen:
        chosen["points"] = [point for point in chosen["points"] if low <= point <= high]
    inner = func if len(ranges) == 1 else functools.partial(_nested, func, ranges[:-1], options[:-1])
    return integrate.quad(inner, low, high, args, **chosen)[0]


def _product(*coordinates: Any) -> Any:
    return math.prod(coordinates)


@solver_rule(integrate.nquad, sample(_product, [(0, 1), (0, 2)]))
def nquad(found: Any, given: Given) -> Any:
    ranges, options = list(given["ranges"]), given["opts"] or {}
    options = [options] * len(ranges) if isinstance(options, dict) else list(options)
    return (with_value(_nested(given["func"], ranges, options, *(given["args"] or ())), found[0], 1), *found[1:])


def _between(low: Any, high: Any, count: int) -> Any:
    return lambda *outer: [limit(*outer[:count][::-1]) if callable(limit) else limit for limit in (low, high)]


@solver_rule(integrate.dblquad, sample(_product, 0, 1, 0, np.exp))
@solver_rule(integrate.tplquad, sample(_product, 0, 1, 0, 1, 0, np.add))
def multiple(found: Any, given: Given) -> Any:
    ranges = [_between(given["gfun"], given["hfun"], 1), (given["a"], given["b"])]
    ranges = [_between(given["qfun"], given["rfun"], 2), *ranges] if "qfun" in given else ranges
    options = [{"epsabs": given["epsabs"], "epsrel": given["epsrel"]}] * len(ranges)
    return with_value(_nested(given["func"], ranges, options, *given["args"]), found[0], 1), found[1]


staged(
    integrate.quad,
    Usage({"func": (number(0.0),)}, (REAL, REAL), ("full_output", "complex_func"), shortcut=resolved_integral),
)
_LIMITS = {"gfun": (REAL,), "hfun": (REAL,), "qfun": (REAL, REAL), "rfun": (REAL, REAL)}
for _solver, _count in ((integrate.dblquad, 2), (integrate.tplquad, 3)):
    staged(_solver, Usage({"func": (REAL,) * _count}, (REAL, REAL), wraps=False, limits=_LIMITS))
