"""What a public function must know about the code that called it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# Gives what to call in place of a function, so that the level around this one sees the work.
Dispatch = Callable[[Callable[..., Any]], Callable[..., Any]]

# The level whose dynamic code is calling a public function. It is None again while the user's function runs.
enclosing: ContextVar[Any] = ContextVar("enclosing", default=None)
# Whether a `detect_nan` block is open.
detecting: ContextVar[bool] = ContextVar("detecting", default=False)


class setting:
    """A class, since a generator's context manager takes three times as long."""

    __slots__ = ("token", "value", "variable")

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self.variable, self.value = variable, value

    def __enter__(self) -> None:
        self.token = self.variable.set(self.value)

    def __exit__(self, *_: object) -> None:
        self.variable.reset(self.token)


def directly(function: Callable[..., Any]) -> Callable[..., Any]:
    return function
