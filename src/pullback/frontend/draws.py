"""Lowers random draws, and the making and seeding of generators."""

from __future__ import annotations

import sys
from typing import Any

from pullback import ir
from pullback.errors import NotStatic, describe
from pullback.frontend.builder import Builder
from pullback.frontend.numerics import as_operand, emit_call
from pullback.frontend.values import NONE, Value, number_of, same
from pullback.ir import Const, Var
from pullback.ir.types import Opaque
from pullback.primitives.effects import Effect
from pullback.primitives.registry import Composite, Entry, Refused, Rule
from pullback.support.generators import is_generator_class


def _no_slope(dy: Any, y: Any) -> Any:
    return NotImplemented


# Activity analysis gives up on any operand of this rule that is active. The dynamic form then refuses the call.
_IN_CONSTANTS_ONLY = Rule(_no_slope, list)


def is_generator(value: Value) -> bool:
    return isinstance(value, Var) and isinstance(value.type, Opaque) and is_generator_class(value.type.cls)


def _global_generator(function: Any) -> object:
    """The one that a function of a module works on, if that function does not come apart as a method does."""
    numpy = sys.modules.get("numpy.random")
    owner = getattr(numpy.random if numpy and function is numpy.seed else function, "__self__", None)
    return owner if is_generator_class(type(owner)) else None


def draw(code: Builder, entry: Entry, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
    """A call that may advance a generator. None if its parameters may be active, and it has a formula."""
    if (owner := _global_generator(function)) is not None:
        # As an input, it is saved and restored like any other.
        generator = code.guards.specialise_type(code.guards.fixed(owner), "rng")
        return code.call(Const(getattr(type(owner), function.__name__)), [generator, *args], kwargs)
    is_method = bool(args) and is_generator(args[0])
    if not entry.typed or not (is_method or Effect.SEED in entry.effect):
        raise NotStatic(f"static code does not have this form of {describe(function)}")
    if isinstance(entry, Composite):
        operands = [as_operand(code, value) for value in (*args, *kwargs.values())]
        if any(number_of(var).has_dtype("f") for var in ir.variables(operands, shapes=False)):
            return None
    result, op = emit_call(code, entry, function, args, kwargs)
    op.effect = Effect.DRAW
    if isinstance(entry, Refused):
        op.rule, op.parameters = _IN_CONSTANTS_ONLY, ("a parameter of a draw",) * len(op.operands())
    if Effect.SEED in entry.effect:
        # What gives no generator is a method, which seeds its own.
        seeds = [*args[not op.results :], *kwargs.values()]
        is_fresh = not seeds or same(seeds[0], NONE)
        # To start again with new entropy would favour the draws that static code can finish.
        op.effect |= Effect.OUTPUT if is_fresh else Effect.NONE
    return result
