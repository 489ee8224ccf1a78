"""`pullback`, `gradient`, `grad` and `value_and_grad`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from pullback import tree
from pullback.api import passes
from pullback.errors import ArgumentTypeError, ArgumentValueError, DifferentiationError
from pullback.runtime.trace import user_calls
from pullback.settings import native_mode
from pullback.specialise.cache import Request
from pullback.wrappers import Wrapper

R = TypeVar("R")
Native = Literal["auto", "always", "never"]

_ONE: Any = object()


def request_for(
    f: Any, positions: Sequence[int], detached: bool, has_aux: bool = False, native: str | None = None
) -> Request:
    if native is None and isinstance(f, Wrapper):
        native = f.native
    return Request(tuple(positions), has_aux, detached, native_mode(native))


def _require_real_scalar(y: Any, asker: str, remedy: str) -> None:
    if isinstance(y, float | int) or (
        isinstance(y, np.ndarray | np.generic) and y.shape == () and y.dtype.kind in "fiu"
    ):
        return
    what = f"an array of shape {y.shape}" if isinstance(y, np.ndarray) and y.ndim else f"a {type(y).__name__}"
    raise ArgumentTypeError(f"{asker} needs a real scalar result, but the function returned {what}", remedy)


_REDUCE_IT = "reduce the result to one real number, or call `pullback` and give `back` a cotangent that mirrors it"


def pullback(f: Callable[..., R], /, *args: Any, **kwargs: Any) -> tuple[R, Callable[..., tuple[Any, ...]]]:
    """Call `f(*args, **kwargs)` once, and return its result `y` with a function `back`.

    `back(dy)` gives one gradient for each positional argument, shaped like it. `dy` mirrors `y`, with None or a
    missing key for zero; `back()` is `back(1.0)`. Keyword arguments are constants.
    """
    y, reverse = passes.forward(f, args, kwargs, request_for(f, range(len(args)), detached=True))
    structure, _ = tree.flatten(y, "the result")

    def back(dy: Any = _ONE) -> tuple[Any, ...]:
        if dy is _ONE:
            _require_real_scalar(y, "`back()`", "give `back` a cotangent that mirrors the result")
        return passes.gradients(reverse, tree.match_cotangent(structure, 1.0 if dy is _ONE else dy), structure)

    return y, back


def gradient(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The gradients of the real scalar `f(*args, **kwargs)`, one for each positional argument."""
    y, reverse = passes.forward(f, args, kwargs, request_for(f, range(len(args)), detached=False))
    _require_real_scalar(y, "`gradient`", _REDUCE_IT)
    return passes.gradients(reverse, {(): 1.0} if tree.is_float(y) else {}, None)


class GradientFunction:
    """What `grad` and `value_and_grad` return."""

    def __init__(
        self, f: Callable[..., Any], argnums: Any, has_aux: bool, native: Native | None, with_value: bool
    ) -> None:
        if not callable(f):
            raise ArgumentTypeError(f"a {type(f).__name__} cannot be called", "pass the function itself")
        functools.update_wrapper(self, f, updated=())
        self.function, self.has_aux, self.with_value = f, has_aux, with_value
        self.native = native and native_mode(native)
        self.is_single = not isinstance(argnums, Sequence)
        try:
            self.argnums = tuple(map(operator.index, [argnums] if self.is_single else argnums))
        except TypeError:
            raise ArgumentTypeError(f"argnums is {argnums!r}", "give an integer or a tuple of integers") from None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def prepare(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], Request]:
        """The arguments with bare integers made floats, and what to ask for."""
        count = len(args)
        positions = []
        for at in self.argnums:
            if not -count <= at < count:
                raise ArgumentValueError(
                    f"argnums {at} is out of range for a call with {count} positional arguments",
                    "pass the arguments to differentiate by position",
                )
            at %= count
            if at in positions:
                raise ArgumentValueError(f"argnums names argument {at} twice", "name each argument once")
            positions.append(at)
            value = args[at]
            if type(value) is int or (isinstance(value, np.ndarray | np.integer) and value.dtype.kind in "iu"):
                args = (*args[:at], _as_float(value), *args[at + 1 :])
        return args, request_for(self.function, positions, False, self.has_aux, self.native)

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        args, request = self.prepare(given)
        try:
            result, reverse = passes.forward(self.function, args, kwargs, request)
        except ValueError as error:
            if args is given or "read-only" not in str(error):
                raise
            refusal = DifferentiationError(
                "the function writes to an integer array, which was converted to floats to differentiate it",
                "pass a float array",
            )
            refusal.calls = user_calls(error.__traceback__)
            raise refusal from error
        if self.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise ArgumentTypeError(
                f"with has_aux=True the function must return a pair, not a {type(result).__name__}",
                "return (loss, aux)",
            )
        y = result[0] if self.has_aux else result
        if type(y) is not np.float64:
            _require_real_scalar(y, "`value_and_grad`" if self.with_value else "`grad`", _REDUCE_IT)
        found = passes.gradients(reverse, {(0,) if self.has_aux else (): 1.0} if tree.is_float(y) else {}, None)
        gradients = found[0] if self.is_single else found
        if self.with_value:
            return (tuple(result) if self.has_aux else result), gradients
        return (gradients, result[1]) if self.has_aux else gradients


def _as_float(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return float(value) if type(value) is int else np.float64(value)
    converted = value.astype(np.float64)
    converted.flags.writeable = False
    return converted


def grad(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    native: Native | None = None,
) -> Callable[..., Any]:
    """A function that gives the gradient of `f` in the argument `argnums`, or a tuple for several.

    With `has_aux`, `f` returns `(loss, aux)` and the new function `(gradient, aux)`.
    """
    return GradientFunction(f, argnums, has_aux, native, with_value=False)


def value_and_grad(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    native: Native | None = None,
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the new function gives `(f(*args), gradient)`."""
    return GradientFunction(f, argnums, has_aux, native, with_value=True)
