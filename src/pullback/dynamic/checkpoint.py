"""`checkpoint`. `dynamic.replay` gives it its meaning."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, ParamSpec, TypeVar

from pullback.errors import require_callable
from pullback.pickling import Pickled
from pullback.primitives.registry import pass_through

P = ParamSpec("P")
T = TypeVar("T")


class Checkpoint(Pickled):
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def checkpoint(f: Callable[P, T], /) -> Callable[P, T]:
    """`f`, run again in the reverse pass so that nothing but its starting state is kept until then."""
    require_callable(f, "pass the function itself: checkpoint(f)(x)")
    return Checkpoint(f)


pass_through(checkpoint)
