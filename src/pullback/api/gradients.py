"""`pullback`, `gradient`, `grad` and `value_and_grad`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from pullback import tree
from pullback.api import passes
from pullback.api.derivatives import Argnums, Derivative, Native, differentiated, refusing_writes, require_real_scalar
from pullback.api.foreign import ForeignReverse
from pullback.api.passes import request_for
from pullback.errors import ArgumentTypeError
from pullback.jit.fast_paths import fast_path_for
from pullback.jit.specialisations import Request
from pullback.settings import NESTED
from pullback.tree.choosing import Only
from pullback.tree.mirroring import Mirroring, leaves_at

R = TypeVar("R")

_UNCONVERTED = contextlib.nullcontext()
_ONE: Any = object()
_COTANGENT = Mirroring("dy", "the result", "give `back` a value that mirrors the result")


def pullback(f: Callable[..., R], /, *args: Any, **kwargs: Any) -> tuple[R, Callable[..., tuple[Any, ...]]]:
    """Call `f(*args, **kwargs)` once, and return its result `y` with a function `back`.

    `back(dy)` gives one gradient for each positional argument, shaped like it. `dy` mirrors `y`, with None or a
    missing key for zero; `back()` is `back(1.0)`. Keyword arguments are constants.
    """
    y, reverse = passes.forward(f, args, kwargs, request_for(f, range(len(args)), detached=True), any_library=True)
    structure, _ = tree.flatten(y, "the result")
    leaves = tree.leaves_of(structure)

    def back(dy: Any = _ONE) -> tuple[Any, ...]:
        if dy is _ONE:
            require_real_scalar(y, "`back()`", "give `back` a cotangent that mirrors the result")
        given, cast = _COTANGENT.leaves(structure, 1.0 if dy is _ONE else dy), passes.dispatched(tree.cast)
        if isinstance(reverse, ForeignReverse):
            return passes.gradients(reverse, given)
        seeds = {at: cast(seed, leaves[at].cls, leaves[at].shape, leaves[at].dtype) for at, seed in given.items()}
        return passes.gradients(reverse, seeds)

    return y, back


def gradient(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The gradients of the real scalar `f(*args, **kwargs)`, one for each positional argument."""
    y, reverse = passes.forward(f, args, kwargs, request_for(f, range(len(args)), detached=False), any_library=True)
    require_real_scalar(y, "`gradient`")
    return passes.gradients(reverse, {(): 1.0} if tree.is_any_float(y) else {})


class GradientFunction(Derivative):
    """What `grad` and `value_and_grad` return."""

    def __init__(
        self,
        f: Callable[..., Any],
        argnums: Any,
        has_aux: bool,
        native: Native | None,
        with_value: bool,
        only: Only = None,
    ) -> None:
        super().__init__(f, argnums, native, only)
        self.has_aux, self.with_value = has_aux, with_value

    def prepare(self, given: tuple[Any, ...]) -> tuple[tuple[Any, ...], Request]:
        args, positions = self.select(given)
        return args, self.narrowed(request_for(self.function, positions, False, self.has_aux, self.native), args)

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        if self.fast_path and (found := self.fast_path(self.function, given, kwargs, None)):
            gradients = found[1][0] if self.is_single else found[1]
            return (found[0], gradients) if self.with_value else gradients
        args, request = self.prepare(given)
        inputs = None if self.only is None else differentiated(args, request)
        with _UNCONVERTED if args is given else refusing_writes(True):
            result, reverse = passes.forward(self.function, args, kwargs, request, any_library=True)
        answer = self.finish(result, reverse, inputs)
        if (
            isinstance(reverse, passes.StaticReverse)
            and args is given
            and not (self.has_aux or inputs)
            and request.native != NESTED
        ):
            self.fast_path = fast_path_for(reverse.specialised)
        return answer

    def finish(self, result: Any, reverse: passes.Reverse, inputs: tree.Structure = None) -> Any:
        """`inputs` has the leaves that `only` chose."""
        if self.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise ArgumentTypeError(
                f"with has_aux=True the function must return a pair, not a {type(result).__name__}",
                "return (loss, aux)",
            )
        y = result[0] if self.has_aux else result
        require_real_scalar(y, "`value_and_grad`" if self.with_value else "`grad`")
        seeds: passes.Seeds = {(0,) if self.has_aux else (): 1.0} if tree.is_any_float(y) else {}
        found = passes.gradients(reverse, seeds)
        if inputs:
            leaves = iter(leaves_at(inputs, found).values())
            found = tree.assemble(inputs, lambda _: next(leaves))
        gradients = self.unpacked(found)
        if self.with_value:
            return (tuple(result) if self.has_aux else result), gradients
        return (gradients, result[1]) if self.has_aux else gradients


def grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    only: Only = None,
    native: Native | None = None,
) -> Callable[..., Any]:
    """A function that gives the gradient of `f` in the argument `argnums`, or a tuple for several.

    With `has_aux`, `f` returns `(loss, aux)` and the new function `(gradient, aux)`. `only` chooses leaves by their
    dotted paths: a pattern, a list of them, or a function `(path, leaf)`. The others are constants, and get None.
    """
    return GradientFunction(f, argnums, has_aux, native, with_value=False, only=only)


def value_and_grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    only: Only = None,
    native: Native | None = None,
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the new function gives `(f(*args), gradient)`."""
    return GradientFunction(f, argnums, has_aux, native, with_value=True, only=only)
