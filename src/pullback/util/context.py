"""What a public function must know about the code that called it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

# Gives what to call in place of a function, so that the level around this one sees the work.
Dispatch = Callable[[Callable[..., Any]], Callable[..., Any]]

# The level whose dynamic code is calling a public function. It is None again while the user's function runs.
enclosing: ContextVar[Any] = ContextVar("enclosing", default=None)
# Whether a `detect_nan` block is open.
detecting: ContextVar[bool] = ContextVar("detecting", default=False)


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def directly(function: Callable[..., Any]) -> Callable[..., Any]:
    return function
