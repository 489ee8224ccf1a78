"""The solvers of `scipy.optimize.elementwise`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import elementwise

from pullback.api.forward import pushforward
from pullback.implicit.calls import solver_rule
from pullback.implicit.untracked import adapting, withheld, withhold_diagnostics
from pullback.primitives.registry import composite, sample
from pullback.primitives.scipy.agreement import with_value
from pullback.primitives.scipy.common import constant, untracked
from pullback.support.higher_order import order


def _slopes(residual: Any, result: Any) -> Any:
    """NaN for the equations that were not solved, or whose root is not simple."""
    slope = pushforward(residual, (result.x,), (np.ones_like(result.x)[()],))[1]
    return np.where(result.success & (slope != 0), slope, np.nan)[()]


def _true_slopes(residual: Any, result: Any) -> Any:
    """NaN also where the function does not change as its slope says: at a jump, or where it is lost in rounding."""
    slope, x, is_true = _slopes(residual, result), result.x, np.False_
    with np.errstate(all="ignore"):
        for step in [share * scale for scale in (1 + abs(x), abs(x)) for share in (1e-6, 1e-3, -1e-6, 1e-9)]:
            is_true = is_true | (abs(residual(x + step) / slope - step) < 0.3 * abs(step))
            if np.all(is_true | np.isnan(slope)):
                break
    return np.where(is_true, slope, np.nan)[()]


@composite(elementwise.find_root, samples=lambda: [sample(lambda x, c: x**3 - c, (0, 3), args=(np.arange(1, 3),))])
def find_root(f: Any, init: Any, /, *, args: Any = (), **options: Any) -> Any:
    result = untracked(elementwise.find_root, f, constant(init), args=constant(args), **options)
    extra = [np.broadcast_to(each, np.shape(result.x)) for each in (args if np.iterable(args) else (args,))]

    def residual(x: Any) -> Any:
        return f(x, *extra)

    slope, x = untracked(_true_slopes, adapting(residual, f), result), result.x
    for _ in range(order()):
        value = residual(x)
        x = with_value(x - value / slope, result.x, 1)
    result.x = x
    for key in ("bracket", "f_bracket"):
        result[key] = tuple([withheld(end, f"`{key}` of find_root") for end in result[key]])
    return result


def _curvatures(slope: Any, result: Any) -> Any:
    found = _slopes(slope, result)
    # Towards a degenerate minimum, a Newton step changes the curvature.
    closer = pushforward(slope, (result.x - slope(result.x) / found,), (np.ones_like(result.x)[()],))[1]
    return np.where(np.abs(closer - found) < 0.25 * found, found, np.nan)[()]


def _parabola(x: Any, c: Any) -> Any:
    return (x - c) ** 2


@composite(elementwise.find_minimum, samples=lambda: [sample(_parabola, (0, 2, 5), args=(np.arange(2, 4),))])
def find_minimum(f: Any, init: Any, /, *, args: Any = (), **options: Any) -> Any:
    result = untracked(elementwise.find_minimum, f, constant(init), args=constant(args), **options)
    extra = [np.broadcast_to(each, np.shape(result.x)) for each in (args if np.iterable(args) else (args,))]

    def slope(x: Any) -> Any:
        return pushforward(adapting(lambda x: f(x, *extra), f), (x,), (np.ones_like(x)[()],))[1]

    curvature, x = untracked(_curvatures, adapting(slope, f), result), result.x
    for _ in range(order()):
        x = with_value(x - slope(x) / curvature, result.x, 1)
    withhold_diagnostics(result, "find_minimum", "x", "f_x")
    result.x, result.f_x = x, with_value(f(x, *extra), result.f_x, 1)
    return result


def _bracket(result: Any, given: Any) -> Any:
    withhold_diagnostics(result, "a search for a bracket")
    return result


solver_rule(elementwise.bracket_root, sample(np.sin, 3))(_bracket)
solver_rule(elementwise.bracket_minimum, sample(np.cos, 3))(_bracket)
