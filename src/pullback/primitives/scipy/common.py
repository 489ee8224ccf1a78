"""What the rules for SciPy share: limits on their arguments, and ways to use active values as constants."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from pullback.errors import DifferentiationError, describe
from pullback.primitives.registry import F, Function, non_differentiable, rule


def refuse(what: str, remedy: str) -> NoReturn:
    raise DifferentiationError(f"{what} is not supported on active values", remedy)


def limited(*functions: Any, only: dict[str, tuple[Any, ...]] | None = None, **facts: Any) -> Callable[[F], F]:
    """`rule`, refusing any value of a parameter that `only` lacks."""

    def decorate(adjoint: F) -> F:
        names = list(inspect.signature(adjoint).parameters)[2:]
        allowed = only or {}

        def check(*args: Any, **kwargs: Any) -> None:
            for name, value in (*zip(names, args, strict=False), *kwargs.items()):
                if name in allowed and (np.ndim(value) or value not in allowed[name]):
                    choices = " or ".join(f"{name}={choice!r}" for choice in allowed[name])
                    refuse(f"{describe(functions[0])} with this `{name}`", f"pass {choices}")

        return rule(*functions, check=check, **facts)(adjoint)

    return decorate


def constant(value: Any) -> Any:
    """A copy that carries no derivative."""
    if isinstance(value, list | tuple):
        items = [constant(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: constant(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.copy()
    return value * 1 if isinstance(value, float | complex | np.inexact) else value


def untracked(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` as it is. What it returns must be new, and it must not write to its arguments."""
    return function(*args, **kwargs)


non_differentiable(constant, typed=True)
non_differentiable(untracked)


def floating(x: Any) -> Any:
    x = np.asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(float)
