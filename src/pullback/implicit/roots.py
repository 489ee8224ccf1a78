"""The root finders of `scipy.optimize`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from pullback.api.jacobians import jacobian
from pullback.errors import DifferentiationError
from pullback.ops.orders import order
from pullback.rules.registry import composite, flat, sample
from pullback.rules.scipy.common import constant, refuse, untracked

# The Newton step from a root is rounding and the solver's tolerance. From a point that is none, it is large.
_FARTHEST = 1e-3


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


flat(_slope)


def _following(root: Any, residual: Any, reach: float = 0.0) -> Any:
    """`root`, with the derivatives that keep `residual` at zero. Each Newton step makes one more order right."""
    slope, x = _slope(residual, root, reach), root
    for _ in range(order()):
        value = residual(x)
        x = x - np.linalg.solve(slope, value - constant(value))
    return x


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def _bracketing(solver: Any) -> Any:
    def solve(f: Any, a: Any, b: Any, args: Any = (), *more: Any, **options: Any) -> Any:
        found = untracked(solver, f, constant(a), constant(b), args, *more, **options)
        root = np.array([found[0] if isinstance(found, tuple) else found])
        reach = constant(float(more[0] if more else options.get("xtol", 0.0)))
        x = float(_following(root, lambda x: np.reshape(f(float(x[0]), *_as_tuple(args)), 1), reach)[0])
        return (x, found[1]) if isinstance(found, tuple) else x

    return solve


def _cubic(x: Any, c: Any) -> Any:
    return x**3 + x - c


def _linear(x: Any, c: Any) -> Any:
    return c * x - np.sin(c)


for _solver in (optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder):
    composite(_solver, samples=lambda: [sample(_cubic, -3, 3, (0.7,))])(_bracketing(_solver))


@composite(optimize.fsolve, samples=lambda: [sample(_linear, [0, 1], (np.array([0.7, 2.5]),))])
def fsolve(func: Any, x0: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    found = untracked(optimize.fsolve, func, constant(x0), args, *more, **options)
    x = _following(found[0] if isinstance(found, tuple) else found, lambda x: np.ravel(func(x, *_as_tuple(args))))
    return (x, *found[1:]) if isinstance(found, tuple) else x


@composite(optimize.root, samples=lambda: [sample(_linear, [1], (0.7,), "df-sane")])
def root(fun: Any, x0: Any, args: Any = (), method: str = "hybr", jac: Any = None, *more: Any, **options: Any) -> Any:
    result = untracked(optimize.root, fun, constant(x0), args, method, jac, *more, **options)
    shape, gives_both = np.shape(result.x), jac is True and method in ("hybr", "lm")
    if np.iscomplexobj(result.x):
        refuse("a complex root", "solve for its real and imaginary parts")

    def residual(x: Any) -> Any:
        value = fun(x.reshape(shape), *_as_tuple(args))
        return np.ravel(value[0] if gives_both else value)

    result["x"] = _following(np.ravel(result.x), residual).reshape(shape)
    return result
