"""`pushforward` and `hvp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pullback import tree
from pullback.api import passes
from pullback.api.derivatives import Derivative, refusing_writes, require_real_scalar
from pullback.api.inquiries import Undetermined, inquiring, require_determined
from pullback.errors import ArgumentTypeError, ArgumentValueError, NotStatic, require_callable
from pullback.jit.cache import specialised_call
from pullback.jit.executor import Snapshot, attempt
from pullback.jit.fast_paths import fast_path_for, forward_fast_path_for
from pullback.jit.overflows import is_finite
from pullback.jit.specialisations import CallSpecialisation, Request
from pullback.support import buffers
from pullback.tree.mirroring import Mirroring, mirrored
from pullback.util.context import detecting, enclosing, setting

if TYPE_CHECKING:
    from pullback.dynamic.level import Level

R = TypeVar("R")

_TANGENT = Mirroring("tangents", "the argument", "give a tangent that mirrors its argument, or None for zero")
# `pushforward` has no object to keep a fast path in, so it keeps that of the latest call.
_fast_path: Callable[..., Any] | None = None


def pushforward(f: Callable[..., R], args: Sequence[Any], tangents: Sequence[Any]) -> tuple[R, Any]:
    """Call `f(*args)` once, and return its result with that result's derivative along `tangents`.

    `tangents` mirrors the tuple `args`, with None for zero.
    """
    if (fast_path := _fast_path) and (found := fast_path(f, args, tangents)):
        return found  # type: ignore[no-any-return]
    if not isinstance(args, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentTypeError("`args` and `tangents` must be tuples", "write pushforward(f, (x,), (dx,))")
    if len(args) != len(tangents):
        raise ArgumentValueError(
            f"there are {len(tangents)} tangents for {len(args)} arguments", "give one for each, with None for zero"
        )
    positions = tuple([at for at, tangent in enumerate(tangents) if _moves(at, args[at], tangent)])
    request = passes.request_for(f, positions, False, mode="forward")
    return push(f, tuple(args), {}, tuple([tangents[at] for at in positions]), request)


def _moves(at: int, arg: Any, tangent: Any) -> bool:
    """An integer may have a tangent of zero in place of None."""
    if tangent is None:
        return False
    if not (isinstance(arg, int) or (isinstance(arg, np.ndarray | np.generic) and arg.dtype.kind in "biu")):
        return True
    if np.any(tangent):
        raise _without_floats(at, arg)
    return False


def _without_floats(at: int, arg: Any) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"argument {at} is a {type(arg).__name__} without floats, but has a tangent",
        "write 1.0 for 1, or give None as its tangent",
    )


def push(
    f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tangents: tuple[Any, ...], request: Request
) -> tuple[Any, Any]:
    """`tangents` has one for each of the request's positions."""
    require_callable(f, "pass the function first, then its arguments")
    outer: Level | None = enclosing.get()
    with setting(enclosing, None), inquiring() as current:
        found = _push(outer, f, args, kwargs, tangents, request)
    try:
        require_determined(current, found[1])
    except Undetermined:
        # A kernel's reverse pass cannot be transposed.
        backward = request._replace(mode="reverse", native="never" if outer is None else request.native)
        specialised, _ = specialised_call(f, args, kwargs, backward)
        if isinstance(specialised, NotStatic) or not specialised.is_pure or specialised.program.has_custom_rules:
            raise
    else:
        return found
    return _push_by_reverse(f, args, kwargs, _seeds(args, tangents, request), backward)


def _push_by_reverse(
    f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], seeds: passes.Seeds, request: Request
) -> tuple[Any, Any]:
    """A reverse pass sees how a basis is used, which forward mode cannot. `f` runs again, so it must be pure."""
    y, reverse = passes.forward(f, args, kwargs, request)
    structures = {at: tree.flatten(args[at], f"argument {at}", strict=True)[0] for at in request.positions}
    with passes.dispatching() as dispatch:
        along = [
            mirrored(structure, map(seeds.get, tree.leaves_of(structure, (at,))), dispatch)
            for at, structure in structures.items()
        ]
    return y, passes.transposed(reverse, tree.flatten(y, "the result")[0], request)(tuple(along))


def _push(
    outer: Level | None,
    f: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tangents: tuple[Any, ...],
    request: Request,
) -> tuple[Any, Any]:
    global _fast_path
    specialised, values = specialised_call(f, args + tangents, kwargs, request)
    if not isinstance(specialised, NotStatic) and (found := _attempt(specialised, values, outer, _finite_tangent)):
        passes.check_range(specialised, values, found[0])
        if outer is None and type(f) is FunctionType and not kwargs:
            _fast_path = forward_fast_path_for(
                specialised.compiled or specialised, f.__code__, len(args), request.positions
            )
        return found  # type: ignore[no-any-return]
    trace = passes.run_dynamic(outer, f, args, kwargs, request, _seeds(args, tangents, request))
    return trace.result, trace.tangent


def _seeds(args: tuple[Any, ...], tangents: tuple[Any, ...], request: Request) -> passes.Seeds:
    seeds: passes.Seeds = {}
    for at, tangent in zip(request.positions, tangents, strict=True):
        structure, _ = tree.flatten(args[at], f"argument {at}", strict=True)
        if structure is None and tree.flatten(tangent, "a tangent")[0] is not None:
            raise _without_floats(at, args[at])
        seeds |= _TANGENT.leaves(structure, tangent, (at,))
    return seeds


def _finite_tangent(found: tuple[Any, Any]) -> Any:
    return None if buffers.has_nan(found[1]) else found


def _attempt(
    specialised: CallSpecialisation, values: Sequence[Any], outer: Level | None, finish: Callable[[Any], Any]
) -> Any:
    """Static code has no strong zero in forward mode. On a NaN or an error, it is undone and gives None."""
    specialised = specialised.chosen(values)
    if not specialised.written and not specialised.draws:
        found = passes.run_static(specialised, values, outer)
        return found and finish(found)
    if outer is not None or not specialised.accepts(values):
        return None
    saved = Snapshot(specialised.written_arrays(values))
    return attempt(specialised, values, lambda: finish(specialised.run(*values)), saved)


class HessianProduct(Derivative):
    """What `hvp` returns."""

    def prepare(self, given: tuple[Any, ...]) -> tuple[tuple[Any, ...], Request]:
        if len(given) < 2:
            raise ArgumentTypeError("a Hessian-vector product needs a point and a vector", "call it as hvp(f)(x, v)")
        args, positions = self.select((given[0], *given[2:]))
        return (*args, given[1]), passes.request_for(self.function, positions, False, mode="reverse_over_forward")

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        if self.fast_path and (
            quick := self.fast_path(self.function, (*given[:1], *given[2:], *given[1:2]), kwargs, None)
        ):
            return quick[1][0]
        args, request = self.prepare(given)
        with refusing_writes(args[0] is not given[0]):
            found = static_reverse_over_forward(self.function, args, kwargs, request)
            if found and args[0] is given[0]:
                specialised, _ = specialised_call(self.function, args, kwargs, request)
                self.fast_path = (
                    None if isinstance(specialised, NotStatic) else fast_path_for(specialised.compiled or specialised)
                )
            return (found or self._dynamically(args[:-1], kwargs, args[-1], request))[0]

    def slope(self, vector: Any, kwargs: dict[str, Any]) -> Callable[..., Any]:
        """The function's derivative along `vector`, whose gradient is the product."""

        def slope(*args: Any) -> Any:
            inner = passes.request_for(self.function, (0,), False, mode="forward")
            y, tangent = push(self.function, args, kwargs, (vector,), inner)
            require_real_scalar(y, "`hvp`", "reduce the result to one real number")
            return tangent

        return slope

    def _dynamically(self, args: tuple[Any, ...], kwargs: dict[str, Any], vector: Any, request: Request) -> Any:
        tangent, reverse = passes.forward(self.slope(vector, kwargs), args, {}, request._replace(mode="reverse"))
        return passes.gradients(reverse, {} if tangent is None else {(): 1.0})


def static_reverse_over_forward(
    f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request
) -> tuple[Any, ...] | None:
    """The gradient of the result's tangent, by static code. None if there is none, and then nothing has changed."""
    if enclosing.get() is not None or detecting.get():
        return None
    specialised, values = specialised_call(f, args, kwargs, request)
    if isinstance(specialised, NotStatic) or not specialised.has_floats:
        return None

    def finish(found: tuple[Any, Any]) -> Any:
        if not is_finite(found[0]):
            return None
        return passes.gradients(passes.StaticReverse(specialised, *found, f), {(): 1.0})

    return _attempt(specialised, values, None, finish)  # type: ignore[no-any-return]


def hvp(f: Callable[..., Any]) -> Callable[..., Any]:
    """A function `(x, v, *rest)` that gives the Hessian of `f(x, *rest)` in `x` times `v`: SciPy's `hessp`."""
    return HessianProduct(f, 0)
