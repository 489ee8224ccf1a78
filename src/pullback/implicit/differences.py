"""SciPy's finite differences, which choose their steps for the function and not for its derivative.

A result that has converged is differentiated as the exact derivative. Any other is a function of those steps.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import differentiate

from pullback.api.forward import pushforward
from pullback.errors import DifferentiationError
from pullback.implicit.calls import Given, as_tuple, solver_rule, stepwise
from pullback.primitives.registry import sample
from pullback.primitives.scipy.agreement import with_value
from pullback.primitives.scipy.common import untracked

_DERIVATIVE = stepwise(differentiate.derivative)
_JACOBIAN = stepwise(differentiate.jacobian, derivative=_DERIVATIVE)
_HESSIAN = stepwise(differentiate.hessian, jacobian=_JACOBIAN)


def _has_converged(exact: Any, value: Any) -> bool:
    try:
        with np.errstate(all="ignore"):
            return bool(np.abs(exact() - value).max(initial=0) <= 1e-5 * np.abs(value).max(initial=0) + 1e-10)
    except DifferentiationError:
        return False


def _settled(found: Any, name: str, exact: Any, by_steps: Any, given: Given) -> Any:
    if not untracked(_has_converged, exact, found[name]):
        return by_steps(**given)
    found[name] = with_value(exact() + np.zeros(np.shape(found[name])), found[name], 1)
    return found


def _partials(f: Any, x: Any) -> Any:
    """In the entries along the first axis of `x`. Its other axes are separate points."""
    columns = []
    for at in range(len(x)):
        unit = np.zeros_like(x)
        unit[at] = 1
        columns.append(np.asarray(pushforward(f, (x,), (unit,))[1]))
    return np.stack(columns, np.ndim(columns[0]) - x.ndim + 1)


def _product(x: Any) -> Any:
    return x[0] * x[1]


@solver_rule(differentiate.derivative, sample(np.sin, 0.7))
def derivative(found: Any, given: Given) -> Any:
    f, args = given["f"], tuple(given["args"]) if np.iterable(given["args"]) else as_tuple(given["args"])
    x, *args = np.broadcast_arrays(given["x"], *args)  # type: ignore[assignment]
    x = x + np.zeros(np.broadcast_shapes(x.shape, np.shape(given["step_direction"]), np.shape(given["initial_step"])))

    def exact() -> Any:
        return pushforward(lambda x: np.asarray(f(x, *args)), (np.array(x),), (np.ones(np.shape(x)),))[1]

    found["x"] = with_value(x + np.zeros(np.shape(found["x"])), found["x"], 1)
    return _settled(found, "df", exact, _DERIVATIVE, given)


@solver_rule(differentiate.jacobian, sample(_product, np.array([0.7, 0.2])))
def jacobian(found: Any, given: Given) -> Any:
    return _settled(
        found, "df", functools.partial(_partials, given["f"], np.array(given["x"], float)), _JACOBIAN, given
    )


@solver_rule(differentiate.hessian, sample(_product, np.array([1, 2])))
def hessian(found: Any, given: Given) -> Any:
    exact = functools.partial(_partials, functools.partial(_partials, given["f"]), np.array(given["x"], float))
    return _settled(found, "ddf", exact, _HESSIAN, given)
