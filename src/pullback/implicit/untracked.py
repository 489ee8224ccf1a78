"""What the solvers ask of the levels that track a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.level import Function, Level
from pullback.dynamic.nans import user_frame
from pullback.dynamic.protocols import HANDLERS
from pullback.dynamic.reach import reachable, varies
from pullback.errors import DifferentiationError
from pullback.implicit.linear import Linear, apply, unravelled
from pullback.implicit.switching.dynamic import Watching
from pullback.implicit.switching.readings import Notes
from pullback.jit.cache import owner_of, python_function
from pullback.markers import Inert
from pullback.primitives.registry import F, non_differentiable
from pullback.support.doubts import Doubt, no_derivative
from pullback.support.memory import Ref
from pullback.syntax.places import location_at
from pullback.tree import instance_dict, is_float


def _sees_level(handler: Function) -> Callable[[F], F]:
    def register(plain: F) -> F:
        non_differentiable(plain)
        HANDLERS[plain] = handler
        return plain

    return register


class Scope(Inert):
    """The levels around a solver's call, for as long as that call lasts."""

    def __init__(self, level: Level) -> None:
        self._level, self.order = level, 1 + len(level.outers)

    @property
    def native(self) -> str:
        return (self._level.outers or (self._level,))[-1].native

    @property
    def notes(self) -> Notes | None:
        """Where the switches go, if this call is only made to read those of a callback that holds it."""
        return self._level.notes if isinstance(self._level, Watching) else None

    def is_active(self, value: Any) -> bool:
        return varies(self._level, value)

    def whole(self, value: Any) -> Any:
        """The array that owns the memory of this one, as far as the innermost level is concerned."""
        return self._level.root(value) if isinstance(value, np.ndarray) else value

    def held(self, holder: Any) -> list[Any]:
        """The active floats and whole arrays that code with this object can reach."""
        wholes = (self.whole(leaf) for leaf in reachable([holder]) if self.is_active(leaf))
        return list({id(whole): whole for whole in wholes}.values())

    def push(self, function: Function, args: Sequence[Any], moving: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
        """Forward mode in dynamic form, with tangents for these objects wherever the function finds them."""
        inner = self._level.sibling(None, pushes=True)
        assert inner.tangents
        try:
            for value, tangent in moving:
                inner.tangents.put(inner.activate(value) if (ref := inner.ref(value)) is None else ref, tangent)
            value = inner.callee(function)(*args)
            if inner.failure is not None:
                raise inner.failure
            tangent = inner.tangents.read(inner.ref(value))
        finally:
            inner.close()
        return value, np.zeros_like(value) if tangent is None else tangent

    def linearised(self, inputs: Sequence[Any], value: Any, jacobian: Linear) -> Any:
        """A copy of the constant `value`, with this Jacobian in the real `inputs` laid end to end. First order only."""
        level, shapes = self._level, [getattr(each, "shape", ()) for each in inputs]
        refs, value = [level.ref(each) for each in inputs], level.fresh(value)
        if not refs:
            return value
        result = level.activate(value)

        def step(cotangents: Cotangents) -> None:
            if (dy := cotangents.take(result)) is not None:
                for ref, part in zip(refs, cotangents.dispatch(_pulled)(dy, jacobian, shapes), strict=True):
                    cotangents.add(ref, part)

        if level.tangents:
            given = zip(map(level.tangents.read, refs), shapes, strict=True)
            flat = np.concatenate([np.zeros(shape) if x is None else x for x, shape in given], None, dtype=float)
            level.tangents.put(result, apply(flat, jacobian, False).reshape(np.shape(value))[()])
        else:
            level.record(step, scoped)
        return value


def _pulled(dy: Any, jacobian: Linear, shapes: list[tuple[int, ...]]) -> list[Any]:
    return unravelled(apply(np.ravel(dy), jacobian, True), shapes)


def _scoped(level: Level, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return function(Scope(level), *args, **kwargs)


@_sees_level(_scoped)
def scoped(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` as it is, with a `Scope` as its first argument."""
    raise TypeError("only the rule of a solver has a scope")


def adapting(adapter: F, callback: Any) -> F:
    """Marks a function that wraps the user's, whose cache of static code it then shares."""
    if body := python_function(callback):
        adapter.__adapts__ = owner_of(body)  # type: ignore[attr-defined]
    return adapter


non_differentiable(adapting)


def doubted(value: Any, holder: Any, doubt: Doubt) -> Any:
    """`value`, whose derivative in all that `holder` can reach is refused if it comes to matter."""
    anchor = sum([np.sum(np.real(leaf)) for leaf in scoped(Scope.held, holder)])
    return value + no_derivative(np.zeros(np.shape(value)) + anchor, True, doubt)[()]


def _withhold(level: Level, ref: Ref, name: str) -> None:
    frame = user_frame()
    place = frame and (frame.f_code, frame.f_lasti, frame.f_lineno)

    def step(cotangents: Cotangents) -> None:
        cotangent = cotangents.take(ref)
        if cotangent is not None and np.any(cotangent):
            error = DifferentiationError(
                f"the result depends on {name}, which records the solver's own steps and has no derivative",
                "compute that quantity from the solution, or pass it through stop_gradient",
            )
            error.calls = [location_at(*place)] if place else []
            raise error

    if level.tangents:
        level.tangents.put(ref, np.float64(np.nan))
    else:
        level.record(step, withheld)


def _withheld(level: Level, value: Any, name: str) -> Any:
    if is_float(value):
        # The solver may have kept a float that the user's function gave it.
        value = np.array(value) if isinstance(value, np.ndarray) else value * 1
        for each in (level, *level.outers):
            _withhold(each, each.activate(value), name)
    elif type(value) in (list, tuple):
        return type(value)(_withheld(level, item, name) for item in value)
    elif isinstance(value, dict) or type(value).__module__.startswith("scipy."):
        fields = value if isinstance(value, dict) else instance_dict(value)
        fields.update({key: _withheld(level, item, name) for key, item in fields.items()})
    return value


@_sees_level(_withheld)
def withheld(value: Any, name: str) -> Any:
    """Part of a solver's report, whose floats have no known derivative. A cotangent is refused, and a tangent NaN."""
    return value


def _withhold_diagnostics(level: Level, fields: dict[str, Any], solver: str, *besides: str) -> None:
    for key in fields.keys() - besides:
        fields[key] = _withheld(level, fields[key], f"`{key}` of {solver}")


@_sees_level(_withhold_diagnostics)
def withhold_diagnostics(fields: dict[str, Any], solver: str, *besides: str) -> None:
    """Make all of a solver's report `withheld`, but for the fields named."""
