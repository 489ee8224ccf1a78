"""The root finders of `scipy.optimize`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import optimize

from pullback.api.forward import pushforward
from pullback.implicit.calls import Given, as_tuple, solver_rule, stepwise
from pullback.implicit.following import FARTHEST, NEAR, bears_out, following, require_simple, slope_at_root
from pullback.implicit.linear import of_matrix
from pullback.implicit.probes import Probe
from pullback.implicit.static.lowering import COUNT, FLAG, REAL, VECTOR, Usage, report, staged
from pullback.implicit.static.roots import scalar_root, small_system
from pullback.implicit.untracked import Scope, adapting, scoped, withhold_diagnostics
from pullback.ir.types import UNKNOWN
from pullback.primitives.registry import composite, non_differentiable, sample
from pullback.primitives.scipy.common import constant, untracked
from pullback.support.higher_order import order, varies

# At the root these are zero whatever the parameters, so they are rightly constants.
_RESIDUALS = ("fun", "fvec", "qtf")


def _scalar(f: Any, args: Any) -> Any:
    extra = args if isinstance(args, tuple) else (args,)

    def residual(x: Any) -> Any:
        value = f(x, *extra)
        return value.item() if isinstance(value, np.ndarray) else float(value)

    return adapting(residual, f)


def _bracketed(root: Any, f: Any, args: Any, xtol: Any) -> Any:
    x, residual = float(root), _scalar(f, args)
    slope = slope_at_root(residual, x, xtol)
    for _ in range(order()):
        value = residual(x)
        x = x - (value - constant(value)) / slope
    return np.float64(x) if isinstance(root, np.floating) else x


def _once(residual: Any, x: float) -> Any:
    return residual(x)


def _quickly(scope: Scope, solver: Any, f: Any, a: Any, b: Any, args: Any, more: Any, options: Any) -> tuple[Any, bool]:
    """SciPy's result, and whether it has its derivative already. Programs call these in loops, so that is quick."""
    found = solver(f, constant(a), constant(b), args, *more, **options)
    if more or scope.order > 1 or not isinstance(found, float):
        return found, False
    if not ((probe := Probe.at_once(scope, _scalar(f, args), _once, float(found))) and probe.size):
        return found, False

    def linearised(x: float) -> tuple[Any, Any]:
        value, back = probe.pull_at_once(_once, x)
        return value, back(1.0, False)[0]

    try:
        with np.errstate(all="ignore"):
            value, back = probe.pull_at_once(_once, float(found))
            slope, leaves = back(1.0, False)
            require_simple(probe.callback, linearised, found, value, slope, options.get("xtol"))
    except (ArithmeticError, ValueError, TypeError):
        return found, False
    if not math.isfinite(leaves @ leaves):
        return found, False
    return scope.linearised(probe.leaves, found, of_matrix(leaves[None] / -slope)), True


def _bracketing(solver: Any) -> Any:
    # Only `toms748` has a parameter between `args` and `xtol`.
    at = int(solver is optimize.toms748)

    def solve(f: Any, a: Any, b: Any, args: Any = (), *more: Any, **options: Any) -> Any:
        found, is_done = scoped(_quickly, solver, f, a, b, args, more, options)
        if is_done or not varies((f, args)):
            return found
        xtol = more[at] if len(more) > at else options.get("xtol")
        if not isinstance(found, tuple):
            return _bracketed(found, f, args, xtol)
        found[1].root = _bracketed(found[0], f, args, xtol)
        return found[1].root, found[1]

    return solve


def _separate_slopes(residual: Any, root: Any) -> Any:
    """The slope of each equation in its own unknown. None unless it has no other, and a simple root there."""
    ones, mixed = np.ones_like(root)[()], np.random.default_rng(0).uniform(1, 2, np.shape(root)) + 0 * root
    mixed = mixed * (1 + 1j) if np.iscomplexobj(root) else mixed
    value, slope = pushforward(residual, (root,), (ones,))
    if np.shape(value) != np.shape(root) or not (np.all(np.isfinite(slope)) and np.all(slope)):
        return None
    step = value / slope
    if not np.all(np.abs(step) <= FARTHEST * (1 + np.abs(root))):
        return None
    rest, closer = pushforward(residual, (root - step,), (ones,))
    if not np.all(np.abs(rest / slope) <= np.abs(step) / 2 + NEAR * (1 + np.abs(root))):
        return None
    is_separate = np.allclose(pushforward(residual, (root,), (mixed,))[1], mixed * slope, 1e-5, 0)
    if not (is_separate and np.all(np.abs(closer - slope) < 0.25 * np.abs(slope))):
        return None
    with np.errstate(all="ignore"):
        return slope if bears_out(lambda x: (residual(x) - value) / slope, root) else None


non_differentiable(_separate_slopes)


def _is_near(residual: Any, root: Any) -> bool:
    """Whether each equation alone is nearly solved."""
    value, slope = pushforward(residual, (root,), (np.ones_like(root)[()],))
    return bool(np.all(np.abs(value) <= FARTHEST * (1 + np.abs(root)) * np.abs(slope)))


non_differentiable(_is_near)


def _iterated(root: Any, residual: Any, function: Any) -> Any:
    """`following` for the solvers that take a number, or an array of equations that are usually separate."""
    slope, x = _separate_slopes(adapting(residual, function), root), root
    if slope is None:
        return following(root, lambda x: residual(x[()]), function)[()]
    for _ in range(order()):
        value = residual(x)
        x = x - (value - constant(value)) / slope
    return x


_NEWTON, _ROOT_SCALAR = stepwise(optimize.newton), stepwise(optimize.root_scalar)


def _cubic(x: Any, c: Any) -> Any:
    return x**3 + x - c


def _linear(x: Any, c: Any) -> Any:
    return c * x - np.sin(c)


_BRACKETING = (optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748)
for _solver in _BRACKETING:
    composite(_solver, samples=lambda: [sample(_cubic, -3, 3, (0.7,))], always=True)(_bracketing(_solver))


@composite(optimize.newton, samples=lambda: [sample(_cubic, 1, None, (0.7,)), sample(_linear, [1, 2], args=(0.7,))])
def newton(func: Any, x0: Any, fprime: Any = None, args: Any = (), *more: Any, **options: Any) -> Any:
    found = untracked(optimize.newton, func, constant(x0), fprime, args, *constant(more), **constant(options))
    x, residual = found[0] if isinstance(found, tuple) else found, adapting(lambda x: func(x, *args), func)
    if (more or "maxiter" in options) and not _is_near(residual, x):
        return _NEWTON(func, x0, fprime, args, *more, **options)
    x = _iterated(x, residual, func)
    if not isinstance(found, tuple):
        return x
    if len(found) > 2:
        return type(found)(x, *found[1:])
    found[1].root = x
    return x, found[1]


@composite(
    optimize.root_scalar,
    samples=lambda: [sample(_cubic, (0.7,), bracket=(-3, 3)), sample(_cubic, 0.7, x0=1, x1=2)],
)
def root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
    options: Any = None,
) -> Any:
    settings = (method, bracket, fprime, fprime2, x0, x1, xtol, rtol, maxiter, options)
    result = untracked(optimize.root_scalar, f, args, *constant(settings))
    gives_slopes = any(each and not callable(each) for each in (fprime, fprime2))

    def residual(x: Any) -> Any:
        value = f(x, *as_tuple(args))
        return value[0] if gives_slopes else value

    if result.method.lower() not in ("newton", "secant", "halley"):
        result.root = _bracketed(result.root, adapting(residual, f), (), (options or {}).get("xtol", xtol))
    elif (options or {}).get("maxiter", maxiter) and not _is_near(adapting(residual, f), result.root):
        return _ROOT_SCALAR(f, args, *settings)
    else:
        result.root = _iterated(result.root, residual, f)
    return result


@composite(optimize.fixed_point, samples=lambda: [sample(lambda x, c: c * np.cos(x), 1, (0.7,))])
def fixed_point(func: Any, x0: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    found = untracked(optimize.fixed_point, func, constant(x0), args, *more, **options)
    x = _iterated(np.array(constant(found))[()], lambda x: func(x, *args) - x, func)
    return np.asarray(x) if isinstance(found, np.ndarray) else x


@composite(optimize.fsolve, samples=lambda: [sample(_linear, [0, 1], (np.array([0.7, 2.5]),))])
def fsolve(func: Any, x0: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    found = untracked(optimize.fsolve, func, constant(x0), args, *more, **options)
    extra = as_tuple(args)
    x = following(found[0] if isinstance(found, tuple) else found, lambda x: func(x, *extra), func)
    if not isinstance(found, tuple):
        return x
    withhold_diagnostics(found[1], "fsolve", *_RESIDUALS)
    return (x, *found[1:])


@composite(optimize.root, samples=lambda: [sample(_linear, [1], (0.7,), "df-sane")])
def root(fun: Any, x0: Any, args: Any = (), method: str = "hybr", jac: Any = None, *more: Any, **options: Any) -> Any:
    result = untracked(optimize.root, fun, constant(x0), args, method, jac, *more, **options)
    extra, gives_both = as_tuple(args), bool(jac) and not callable(jac) and method.lower() in ("hybr", "lm")

    residual = (lambda x: fun(x, *extra)[0]) if gives_both else lambda x: fun(x, *extra)
    withhold_diagnostics(result, "root", "x", *_RESIDUALS)
    result["x"] = following(result.x, residual, fun)
    return result


def _quasi_newton(found: Any, given: Given) -> Any:
    return following(found, given["F"], given["F"])


for _name in ("broyden1", "broyden2", "anderson", "linearmixing", "diagbroyden", "excitingmixing", "newton_krylov"):
    solver_rule(getattr(optimize, _name), sample(np.sin, [0]))(_quasi_newton)


_SCALARS = dict.fromkeys(("f", "func", "fprime", "fprime2"), (REAL,))
_VECTORS = dict.fromkeys(("func", "fprime", "fun", "jac"), (VECTOR,))
for _solver in _BRACKETING:
    staged(_solver, Usage(_SCALARS, REAL, ("full_output",), shortcut=scalar_root("f")))
staged(
    optimize.newton,
    Usage(_SCALARS, REAL, ("full_output",), {"x0": 0}, wraps=False, shortcut=scalar_root("func")),
)
staged(
    optimize.root_scalar,
    Usage(
        _SCALARS,
        report(optimize.RootResults, root=REAL, converged=FLAG, iterations=COUNT, flag=UNKNOWN),
        starts={"x0": 0},
        shortcut=scalar_root("f", "root"),
    ),
)
staged(optimize.fsolve, Usage(_VECTORS, VECTOR, ("full_output",), shortcut=small_system("func")))
staged(
    optimize.root,
    Usage(
        _VECTORS,
        report(optimize.OptimizeResult, x=VECTOR, success=FLAG, message=UNKNOWN),
        ("callback",),
        {"x0": 1},
        shortcut=small_system("fun", "x"),
    ),
)
