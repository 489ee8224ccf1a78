"""Many directions in one call of static code: `vmap` of `pushforward`, whose primal is the same for all of them."""

from __future__ import annotations

from typing import Any

from pullback.errors import NotStatic
from pullback.frontend.batches import batched
from pullback.frontend.builder import Builder
from pullback.frontend.handlers import PUBLIC, handles
from pullback.frontend.iteration import all_items
from pullback.frontend.numerics import constant_of
from pullback.frontend.values import NONE, Partial, Value, has_class, tuple_of
from pullback.ir import Const, Var

_FIRST = Const(0)


def pushed(
    f: Any, args: Any, kwargs: Any, positions: tuple[int, ...], tangents: Any, is_curved: bool, is_large: bool
) -> Any:
    """The tangents of the result, or if it `is_curved` of the gradients. Each leaf has a first axis of directions.

    It exists only as static code. Where arrays are large, a loop over the directions keeps them in the cache.
    """
    raise NotStatic("directions are pushed together only by static code")


def _direction() -> None:
    """Stands for the tangent along one direction."""


@handles(_direction)
def _one(code: Builder, f: Value, args: Value, positions: Const, tangents: Value) -> Value:
    given = dict(zip(positions.value, all_items(code, tangents), strict=True))
    along = tuple_of(*(given.get(at, NONE) for at in range(len(all_items(code, args)))))
    result, tangent = all_items(code, PUBLIC["pushforward"](code, f, args, along) or NONE)
    _note_shapes(code, result, tangent)
    return tangent


def _note_shapes(code: Builder, value: Value, tangent: Value) -> None:
    """The room for all tangents can then be made before the loop."""
    if isinstance(value, Var) and isinstance(tangent, Var):
        tangent.like = value.like
    elif has_class(value) and has_class(tangent):
        for pair in zip(code.env.contents(value).values(), code.env.contents(tangent).values(), strict=True):
            _note_shapes(code, *pair)


def _pushed(code: Builder, f: Value, *given: Value) -> Value:
    args, kwargs, positions, tangents, is_curved, is_large = map(code.env.opened, given)
    f = Partial(code.env.opened(f), (), code.env.contents(kwargs))
    places = tuple(constant_of(code, each) for each in all_items(code, positions))
    if constant_of(code, is_curved):
        f = PUBLIC["grad"](code, f, tuple_of(*map(Const, places))) or NONE
    one = Partial(Const(_direction), (f, args, Const(places)))
    return batched(code, one, _FIRST, _FIRST, [tangents], {}, prefers_loop=constant_of(code, is_large), in_step=True)


PUBLIC["pushed"] = _pushed
