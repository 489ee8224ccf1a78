"""The root finders of `scipy.optimize`."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import numpy as np
from scipy import optimize

from pullback.api.forward import pushforward
from pullback.api.jacobians import jacobian
from pullback.errors import DifferentiationError
from pullback.implicit.untracked import withhold_diagnostics
from pullback.primitives.registry import composite, non_differentiable, sample
from pullback.primitives.scipy.common import constant, refuse, untracked
from pullback.support.higher_order import order

# The Newton step from a root is rounding and the solver's tolerance. From a point that is none, it is large.
_FARTHEST = 1e-3
# At the root these are zero whatever the parameters, so they are rightly constants.
_RESIDUALS = ("fun", "fvec", "qtf")


def _is_singular(matrix: Any) -> bool:
    """Whatever the units of the equations and of the unknowns."""
    for axis in (1, 0):
        sizes = np.max(np.abs(matrix), axis, keepdims=True)
        if not (np.isfinite(sizes).all() and sizes.all()):
            return True
        matrix = matrix / sizes
    return bool(np.linalg.cond(matrix) > 1e15)


def _slope(residual: Any, root: Any, reach: float) -> Any:
    """The residual's Jacobian at the root."""
    slope = np.atleast_2d(jacobian(residual)(root))
    remedy = "solve an equation that has one simple root there, with as many equations as unknowns"
    if slope.shape[0] != slope.shape[1] or _is_singular(slope):
        raise DifferentiationError("the equation's Jacobian at the solution is singular or not square", remedy)
    step = np.linalg.solve(slope, residual(root))
    if np.max(np.abs(step)) > reach + _FARTHEST * (1 + np.max(np.abs(root))):
        raise DifferentiationError("the solver stopped at a point that is not a root", "start it closer to the root")
    # Near a multiple root, a Newton step at least halves the determinant.
    closer = np.atleast_2d(jacobian(residual)(root - step)) if step.any() else slope
    if not abs(np.linalg.slogdet(closer)[1] - np.linalg.slogdet(slope)[1]) < 0.5:
        raise DifferentiationError("the equation's Jacobian vanishes towards the solution", remedy)
    return slope


non_differentiable(_slope)


def _following(root: Any, residual: Any, reach: float = 0.0) -> Any:
    """`root`, with the derivatives that keep `residual` at zero. Each Newton step makes one more order right."""
    slope, x = _slope(residual, root, reach), root
    for _ in range(order()):
        value = residual(x)
        x = x - np.linalg.solve(slope, value - constant(value))
    return x


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def _bracketed(root: Any, f: Any, args: Any, xtol: Any) -> Any:
    def residual(x: Any) -> Any:
        return np.reshape(f(float(x[0]), *_as_tuple(args)), 1)

    x = _following(np.array([root], float), residual, constant(float(xtol or 0)))[0]
    return x if isinstance(root, np.floating) else float(x)


def _bracketing(solver: Any) -> Any:
    # Only `toms748` has a parameter between `args` and `xtol`.
    at = int(solver is optimize.toms748)

    def solve(f: Any, a: Any, b: Any, args: Any = (), *more: Any, **options: Any) -> Any:
        found = untracked(solver, f, constant(a), constant(b), args, *more, **options)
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
    if not np.all(np.abs(step) <= _FARTHEST * (1 + np.abs(root))):
        return None
    closer = pushforward(residual, (root - step,), (ones,))[1]
    is_separate = np.allclose(pushforward(residual, (root,), (mixed,))[1], mixed * slope, 1e-5, 0)
    return slope if is_separate and np.all(np.abs(closer - slope) < 0.25 * np.abs(slope)) else None


non_differentiable(_separate_slopes)


def _iterated(root: Any, residual: Any, start: Any) -> Any:
    """`_following` for a solver that is written in Python. None if its own steps must be differentiated.

    The derivative of those steps lags behind their value, and is zero if the start is already a root.
    """
    slope, x = _separate_slopes(residual, root), root
    if slope is None:
        if not np.allclose(root, start, _FARTHEST, _FARTHEST):
            return None
        if np.iscomplexobj(root):
            refuse("a complex root that is not simple", "solve for its real and imaginary parts")
        return _following(np.ravel(root), lambda x: np.ravel(residual(x.reshape(np.shape(root))))).reshape(root.shape)
    for _ in range(order()):
        value = residual(x)
        x = x - (value - constant(value)) / slope
    return x


def _stepwise(solver: Any) -> Any:
    """A twin of the solver that has no rule, so that its source is transformed."""
    return FunctionType(solver.__code__, solver.__globals__, None, solver.__defaults__, solver.__closure__)


_NEWTON, _ROOT_SCALAR, _FIXED_POINT = map(_stepwise, (optimize.newton, optimize.root_scalar, optimize.fixed_point))


def _cubic(x: Any, c: Any) -> Any:
    return x**3 + x - c


def _linear(x: Any, c: Any) -> Any:
    return c * x - np.sin(c)


for _solver in (optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748):
    composite(_solver, samples=lambda: [sample(_cubic, -3, 3, (0.7,))])(_bracketing(_solver))


@composite(optimize.newton, samples=lambda: [sample(_cubic, 1, None, (0.7,)), sample(_linear, [1, 2], args=(0.7,))])
def newton(func: Any, x0: Any, fprime: Any = None, args: Any = (), *more: Any, **options: Any) -> Any:
    found = untracked(optimize.newton, func, constant(x0), fprime, args, *constant(more), **constant(options))
    x = _iterated(found[0] if isinstance(found, tuple) else found, lambda x: func(x, *args), constant(x0))
    if x is None:
        return _NEWTON(func, x0, fprime, args, *more, **options)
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
        value = f(x, *_as_tuple(args))
        return value[0] if gives_slopes else value

    if result.method.lower() not in ("newton", "secant", "halley"):
        result.root = _bracketed(result.root, residual, (), (options or {}).get("xtol", xtol))
    elif (x := _iterated(result.root, residual, constant(x0))) is not None:
        result.root = x
    else:
        return _ROOT_SCALAR(f, args, *settings)
    return result


@composite(optimize.fixed_point, samples=lambda: [sample(lambda x, c: c * np.cos(x), 1, (0.7,))])
def fixed_point(func: Any, x0: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    found = untracked(optimize.fixed_point, func, constant(x0), args, *more, **options)
    x = _iterated(np.array(constant(found))[()], lambda x: func(x, *args) - x, constant(x0))
    if x is None:
        return _FIXED_POINT(func, x0, args, *more, **options)
    return np.asarray(x) if isinstance(found, np.ndarray) else x


@composite(optimize.fsolve, samples=lambda: [sample(_linear, [0, 1], (np.array([0.7, 2.5]),))])
def fsolve(func: Any, x0: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    found = untracked(optimize.fsolve, func, constant(x0), args, *more, **options)
    x = _following(found[0] if isinstance(found, tuple) else found, lambda x: np.ravel(func(x, *_as_tuple(args))))
    if not isinstance(found, tuple):
        return x
    withhold_diagnostics(found[1], "fsolve", *_RESIDUALS)
    return (x, *found[1:])


@composite(optimize.root, samples=lambda: [sample(_linear, [1], (0.7,), "df-sane")])
def root(fun: Any, x0: Any, args: Any = (), method: str = "hybr", jac: Any = None, *more: Any, **options: Any) -> Any:
    result = untracked(optimize.root, fun, constant(x0), args, method, jac, *more, **options)
    shape, gives_both = np.shape(result.x), jac and not callable(jac) and method.lower() in ("hybr", "lm")
    if np.iscomplexobj(result.x):
        refuse("a complex root", "solve for its real and imaginary parts")

    def residual(x: Any) -> Any:
        value = fun(x.reshape(shape), *_as_tuple(args))
        return np.ravel(value[0] if gives_both else value)

    withhold_diagnostics(result, "root", "x", *_RESIDUALS)
    result["x"] = _following(np.ravel(result.x), residual).reshape(shape)
    return result
