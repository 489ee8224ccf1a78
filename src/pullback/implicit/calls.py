"""How a solver's rule reads its call."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from pullback.primitives.registry import Sample, composite
from pullback.primitives.scipy.agreement import with_value
from pullback.primitives.scipy.common import constant, untracked

Given = dict[str, Any]


def _bound(solver: Any, args: Any, kwargs: Any) -> Given:
    call = inspect.signature(solver).bind(*args, **kwargs)
    call.apply_defaults()
    return call.arguments


def _unshared(solver: Any, args: Any, kwargs: Any) -> Any:
    """A solver may write to its start, or return it."""
    call = inspect.signature(solver).bind(*args, **kwargs)
    call.arguments.update(
        {name: constant(call.arguments[name]) for name in ("x0", "p0", "xin", "X") if name in call.arguments}
    )
    return solver(*call.args, **call.kwargs)


def solver_rule(solver: Any, *samples: Sample) -> Callable[[Any], Any]:
    """Registers `follow(found, given)`, which gets SciPy's result and the arguments by name, and adds derivatives."""

    def decorate(follow: Any) -> Any:
        def solve(*args: Any, **kwargs: Any) -> Any:
            return follow(untracked(_unshared, solver, args, kwargs), untracked(_bound, solver, args, kwargs))

        composite(solver, samples=lambda: samples)(solve)
        return follow

    return decorate


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def revalued(path: Any, value: Any) -> Any:
    """SciPy's own value, with the derivative of `path`."""
    shape = np.shape(value)
    return with_value(np.reshape(path, shape) if shape else np.sum(path), constant(value), 1)


def stepwise(solver: Any, **twins: Any) -> Any:
    """A twin of the solver that has no rule, so that its source is transformed.

    It is for a call that is meant to stop short of the solution, whose result is a function of those few steps.
    `twins` stand for the solvers that it calls.
    """
    names = solver.__globals__ | twins if twins else solver.__globals__
    made = FunctionType(solver.__code__, names, None, solver.__defaults__, solver.__closure__)
    made.__kwdefaults__ = solver.__kwdefaults__
    return made
