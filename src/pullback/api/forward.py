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
from pullback.context import detecting, enclosing, setting
from pullback.errors import ArgumentTypeError, ArgumentValueError, NotStatic, require_callable
from pullback.jit.cache import call_variant
from pullback.jit.fast_paths import pushing_shortcut_for, shortcut_for
from pullback.jit.overflows import is_finite
from pullback.jit.variants import CallVariant, Request
from pullback.mirroring import Mirroring, mirrored
from pullback.ops import buffers

if TYPE_CHECKING:
    from pullback.runtime.level import Level

R = TypeVar("R")

_TANGENT = Mirroring("tangents", "the argument", "give a tangent that mirrors its argument, or None for zero")
# `pushforward` has no object to keep a shortcut in, so it keeps that of the latest call.
_shortcut: Callable[..., Any] | None = None


def pushforward(f: Callable[..., R], args: Sequence[Any], tangents: Sequence[Any]) -> tuple[R, Any]:
    """Call `f(*args)` once, and return its result with that result's derivative along `tangents`.

    `tangents` mirrors the tuple `args`, with None for zero.
    """
    if (shortcut := _shortcut) and (found := shortcut(f, args, tangents)):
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
        variant, _ = call_variant(f, args, kwargs, backward)
        if isinstance(variant, NotStatic) or not variant.is_pure or variant.program.has_custom_rules:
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
    with passes.routing() as route:
        along = [
            mirrored(structure, map(seeds.get, tree.leaves_of(structure, (at,))), route)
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
    global _shortcut
    variant, values = call_variant(f, args + tangents, kwargs, request)
    if not isinstance(variant, NotStatic) and (found := _attempt(variant, values, outer, _finite_tangent)):
        passes.check_range(variant, values, found[0])
        if outer is None and type(f) is FunctionType and not kwargs:
            _shortcut = pushing_shortcut_for(variant.twin or variant, f.__code__, len(args), request.positions)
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


def _attempt(variant: CallVariant, values: Sequence[Any], outer: Level | None, finish: Callable[[Any], Any]) -> Any:
    """Static code has no careful forward mode. So on a NaN or an exception, its writes are undone and it gives None."""
    variant = variant.chosen(values)
    if not variant.written:
        found = passes.run_static(variant, values, outer)
        return found and finish(found)
    if (
        outer is not None
        or not variant.accepts(values)
        or not all(array.flags.writeable for array in variant.written_arrays(values))
    ):
        return None
    originals = [(array, array.copy()) for array in variant.written_arrays(values)]
    try:
        found = finish(variant.run(*values))
    except Exception:
        found = None
    for array, original in originals if found is None else ():
        buffers.assign(array, ..., original)
    return found


class HessianProduct(Derivative):
    """What `hvp` returns."""

    def prepare(self, given: tuple[Any, ...]) -> tuple[tuple[Any, ...], Request]:
        if len(given) < 2:
            raise ArgumentTypeError("a Hessian-vector product needs a point and a vector", "call it as hvp(f)(x, v)")
        args, positions = self.select((given[0], *given[2:]))
        return (*args, given[1]), passes.request_for(self.function, positions, False, mode="slope")

    def __call__(self, /, *given: Any, **kwargs: Any) -> Any:
        if self.shortcut and (
            quick := self.shortcut(self.function, (*given[:1], *given[2:], *given[1:2]), kwargs, None)
        ):
            return quick[1][0]
        args, request = self.prepare(given)
        with refusing_writes(args[0] is not given[0]):
            found = static_slope(self.function, args, kwargs, request)
            if found and args[0] is given[0]:
                variant, _ = call_variant(self.function, args, kwargs, request)
                self.shortcut = None if isinstance(variant, NotStatic) else shortcut_for(variant.twin or variant)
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


def static_slope(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any], request: Request) -> tuple[Any, ...] | None:
    """The gradient of the result's tangent, by static code. None if there is none, and then nothing has changed."""
    if enclosing.get() is not None or detecting.get():
        return None
    variant, values = call_variant(f, args, kwargs, request)
    if isinstance(variant, NotStatic) or not variant.has_floats:
        return None

    def finish(found: tuple[Any, Any]) -> Any:
        if not is_finite(found[0]):
            return None
        return passes.gradients(passes.StaticReverse(variant, *found, f), {(): 1.0})

    return _attempt(variant, values, None, finish)  # type: ignore[no-any-return]


def hvp(f: Callable[..., Any]) -> Callable[..., Any]:
    """A function `(x, v, *rest)` that gives the Hessian of `f(x, *rest)` in `x` times `v`: SciPy's `hessp`."""
    return HessianProduct(f, 0)
