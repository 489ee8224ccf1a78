"""What the functions that `grad`, `jacobian` and their like return have in common."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from pullback import tree
from pullback.errors import ArgumentTypeError, ArgumentValueError, DifferentiationError, require_callable
from pullback.jit.fast_paths import FastPath
from pullback.jit.specialisations import Request
from pullback.pickling import Pickled
from pullback.settings import native_mode
from pullback.syntax.places import user_calls
from pullback.tree.choosing import Chooser, Only, chooser, chosen_paths, keeping
from pullback.util.namespaces import namespace_of

Native = Literal["auto", "always", "never"]
Argnums = int | Sequence[int]


class Derivative(Pickled):
    """A derivative of `function` in the arguments `argnums`."""

    fast_path: FastPath | None = None
    only: Chooser = None

    def __init__(self, f: Callable[..., Any], argnums: Any, native: Native | None = None, only: Only = None) -> None:
        require_callable(f, "pass the function itself")
        functools.update_wrapper(self, f, updated=())
        self.function, self.native = f, native and native_mode(native)
        self.only = chooser(only)
        self.is_single = not isinstance(argnums, Sequence)
        try:
            self.argnums = tuple(map(operator.index, [argnums] if self.is_single else argnums))
        except TypeError:
            raise ArgumentTypeError(f"argnums is {argnums!r}", "give an integer or a tuple of integers") from None

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("fast_path", "_latest", "_proof")}

    def select(self, args: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[int, ...]]:
        """The arguments with bare integers made floats, and the positions to differentiate."""
        count = len(args)
        positions: list[int] = []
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
        return args, tuple(positions)

    def narrowed(self, request: Request, args: tuple[Any, ...]) -> Request:
        """The request for the leaves that `only` chooses."""
        if self.only is None:
            return request
        chosen = chosen_paths(self.only, {at: args[at] for at in request.positions})
        if not chosen:
            raise ArgumentValueError("`only` chooses no leaf to differentiate", "choose at least one float leaf")
        return request._replace(chosen=chosen)

    def unpacked(self, found: Sequence[Any]) -> Any:
        return found[0] if self.is_single else tuple(found)


def differentiated(args: tuple[Any, ...], request: Request) -> tree.Structure:
    """The structure of the tuple of the arguments that are differentiated."""
    found, _ = tree.flatten(tuple([args[at] for at in request.positions]), "an argument", strict=True, any_library=True)
    if request.chosen is None:
        return found
    return keeping(found, {(request.positions.index(path[0]), *path[1:]) for path in request.chosen}, ())


def _as_float(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return float(value) if type(value) is int else np.float64(value)
    converted = value.astype(np.float64)
    converted.flags.writeable = False
    return converted


@contextlib.contextmanager
def refusing_writes(has_converted: bool) -> Iterator[None]:
    """An integer array is converted to a read-only one, so that a write to it is not lost."""
    try:
        yield
    except ValueError as error:
        if not has_converted or "read-only" not in str(error):
            raise
        refusal = DifferentiationError(
            "the function writes to an integer array, which was converted to floats to differentiate it",
            "pass a float array",
        )
        refusal.calls = user_calls(error.__traceback__)
        raise refusal from error


def require_real_scalar(y: Any, asker: str, remedy: str = "") -> None:
    is_numpy = isinstance(y, np.ndarray | np.generic) or namespace_of(y) is not None
    if isinstance(y, float | int) or (is_numpy and y.shape == () and y.dtype.kind in "fiu"):
        return
    what = f"an array of shape {y.shape}" if is_numpy and y.ndim else f"a {type(y).__name__}"
    raise ArgumentTypeError(
        f"{asker} needs a real scalar result, but the function returned {what}",
        remedy or "reduce the result to one real number, or use `jacobian`, or `pullback` with a cotangent",
    )
