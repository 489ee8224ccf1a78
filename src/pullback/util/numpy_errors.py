"""NumPy's handling of floating-point errors, read and set more quickly than `np.errstate` does."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

# Code run in a copy of this context gives no floating-point warnings.
IGNORING = contextvars.Context()
IGNORING.run(np.seterr, all="ignore")
(_state,) = IGNORING.keys()
_last: tuple[Any, bool] = (None, False)


def ignoring(function: Callable[P, T]) -> Callable[P, T]:
    """It runs in a copy of the caller's context, which unlike `np.errstate` an interrupt cannot leave half restored."""

    @functools.wraps(function)
    def silent(*args: P.args, **kwargs: P.kwargs) -> T:
        context = contextvars.copy_context()
        context.run(_state.set, IGNORING[_state])
        return context.run(function, *args, **kwargs)

    return silent


def are_raised() -> bool:
    global _last
    state, (known, answer) = _state.get(), _last
    if state is not known:
        _last = state, (answer := "raise" in np.geterr().values())
    return answer
