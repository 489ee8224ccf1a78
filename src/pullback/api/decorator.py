"""`@differentiable`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from pullback.api import gradients, inspection, listings
from pullback.api.derivatives import Native
from pullback.api.explain.report import Report
from pullback.errors import ArgumentTypeError
from pullback.markers import ClassMethod, Wrapper
from pullback.pickling import Pickled
from pullback.settings import native_mode

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class Differentiable(Wrapper, Pickled, Generic[P, R]):
    """A function that also has `.pullback`, `.gradient`, `.source` and `.explain`."""

    __wrapped__: Callable[P, R]
    __qualname__: str

    def __init__(self, function: Callable[P, R], native: str | None) -> None:
        functools.update_wrapper(self, function)
        self.native = native

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Differentiable[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Differentiable[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or isinstance(self.__wrapped__, MethodType):
            return self
        return Differentiable(MethodType(self.__wrapped__, instance), self.native)

    def __repr__(self) -> str:
        return f"<differentiable {self.__wrapped__!r}>"

    def pullback(self, /, *args: P.args, **kwargs: P.kwargs) -> tuple[R, Callable[..., tuple[Any, ...]]]:
        return gradients.pullback(self, *args, **kwargs)

    def gradient(self, /, *args: P.args, **kwargs: P.kwargs) -> tuple[Any, ...]:
        return gradients.gradient(self, *args, **kwargs)

    def source(self, /, *args: P.args, **kwargs: P.kwargs) -> listings.Source:
        return listings.source(self, *args, **kwargs)

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> Report:
        return inspection.explain(self, *args, **kwargs)


@overload
def differentiable(f: Callable[P, R], /, *, native: Native | None = None) -> Differentiable[P, R]: ...
@overload
def differentiable(*, native: Native | None = None) -> Callable[[Callable[P, R]], Differentiable[P, R]]: ...
def differentiable(f: Any = None, /, *, native: Native | None = None) -> Any:
    """Give a function or method `.pullback`, `.gradient`, `.source` and `.explain`. Calling it is unchanged.

    On a bound method these hold `self` constant; on the class's function they give its gradient too.
    """
    mode = native and native_mode(native)
    if f is None:
        return functools.partial(differentiable, native=native)
    if type(f) is classmethod:
        return ClassMethod(Differentiable(f.__func__, mode))
    if isinstance(f, staticmethod | classmethod):
        return type(f)(Differentiable(f.__func__, mode))
    if not callable(f):
        raise ArgumentTypeError(f"a {type(f).__name__} cannot be called", "put @differentiable on a function or method")
    return Differentiable(f, mode)
