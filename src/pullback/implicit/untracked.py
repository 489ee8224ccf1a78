"""Using active values as constants, and asking about the levels that track them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.level import Function, Level
from pullback.dynamic.nans import Locator, user_frame
from pullback.dynamic.protocols import HANDLERS
from pullback.dynamic.reach import is_active, reachable, reaches_own
from pullback.errors import DifferentiationError
from pullback.primitives.registry import non_differentiable
from pullback.primitives.scipy.common import untracked
from pullback.support.memory import Ref
from pullback.syntax.places import location_at
from pullback.tree import is_float

# By name, the functions whose results jump as their arguments move.
_STEPPING = frozenset(
    {"sign", "signbit", "copysign", "heaviside", "floor", "ceil", "trunc", "fix", "rint", "round", "around", "int"}
    | {"less", "less_equal", "greater", "greater_equal", "lt", "le", "gt", "ge", "isclose", "argmax", "argmin"}
    | {"searchsorted", "digitize", "bisect_left", "bisect_right", "mod", "fmod", "remainder", "floor_divide", "divmod"}
)


def _sees_level(handler: Function) -> Callable[[Function], Function]:
    def register(plain: Function) -> Function:
        non_differentiable(plain)
        HANDLERS[plain] = handler
        return plain

    return register


def _held(level: Level, function: Function) -> list[Any]:
    """The active floats and whole arrays that a function can reach."""
    levels, spare = (level, *level.outers), level.sibling(None)
    leaves = (leaf for leaf in reachable([function]) if any(is_active(each, leaf) for each in levels))
    wholes = (spare.root(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)
    return list({id(whole): whole for whole in wholes}.values())


def _probe(level: Level, function: Function) -> Function:
    probing, rng = level.sibling(None, pushes=True), np.random.default_rng(0)
    moving = [(x, rng.uniform(0.5, 1.5, np.shape(x)) * np.where(x == 0, 1, x)) for x in _held(level, function)]

    def probed(*args: Any) -> tuple[Any, Any]:
        inner = probing.sibling(None, pushes=True)
        assert inner.tangents
        for whole, tangent in moving:
            inner.tangents.put(inner.activate(whole), tangent)
        try:
            value = inner.callee(np.array)(inner.callee(function)(*args))
            tangent = inner.tangents.read(inner.ref(value))
        finally:
            inner.close()
        return value, np.zeros_like(value) if tangent is None else np.asarray(tangent)

    return probed


@_sees_level(_probe)
def probe(function: Function) -> Function:
    """`function`, giving also its derivative along one arbitrary direction of all the active values that it holds.

    An adaptive solver that resolves both has resolved the derivatives too.
    """
    return lambda *args: (value := np.array(function(*args)), np.zeros_like(value))


def _branching(level: Level, function: Function) -> Function:
    held, spare = _held(level, function), level.sibling(None)

    def branches(*args: Any) -> bool:
        inner: Any = spare.sibling(None, observer=Locator())
        callee, found = inner.callee, []

        def watched(method: Function) -> Function:
            def call(*operands: Any, **options: Any) -> Any:
                found.append(reaches_own(inner, operands))
                return method(*operands, **options)

            return call

        for name in ("compare", "comparable", "mod", "floordiv"):
            setattr(inner, name, watched(getattr(inner, name)))
        inner.callee = lambda f: watched(callee(f)) if getattr(f, "__name__", "") in _STEPPING else callee(f)
        for whole in (*held, *(arg for arg in args if isinstance(arg, np.ndarray))):
            inner.activate(whole)
        try:
            callee(function)(*args)
        finally:
            inner.close()
        return any(found)

    return branches


@_sees_level(_branching)
def branching(function: Function) -> Function:
    """A test of whether a call of `function` compares or rounds an active value, or one of its array arguments."""
    return lambda *args: False


def _withheld(level: Level, value: Any, name: str) -> Any:
    value = level.fresh(value)
    for each in (level, *level.outers):
        _withhold(each, each.activate(value), name)
    return value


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


@_sees_level(_withheld)
def withheld(value: Any, name: str) -> Any:
    """A copy of a float or an array that has no known derivative. Its cotangent is refused, and its tangent NaN."""
    return value


def withhold_diagnostics(fields: dict[str, Any], solver: str, *besides: str) -> None:
    """Make every float in a solver's report `withheld`, but for those named."""
    for key, value in list(fields.items()):
        if key not in besides and untracked(is_float, value):
            fields[key] = withheld(value, f"`{key}` of {solver}")


def require_fixed_jumps(function: Function, branches: Function, path: Sequence[tuple[Any, ...]]) -> None:
    """Along a path of arguments. A jump that moves adds to an integral's derivative, unseen by the integrand's."""
    values = [np.ravel(function(*map(_own, point))) for point in path]
    scale = np.max(np.abs(values), axis=0, initial=1e-300)
    for (start, before), (end, after) in itertools.pairwise(zip(path, values, strict=True)):
        whole = np.max(np.abs(after - before) / scale)
        # Halving an interval halves a continuous function's change, and leaves a jump as it is.
        for _ in range(40):
            if not np.max(np.abs(after - before) / scale) > max(whole / 4, 1e-9):
                break
            middle = tuple(a + 0.49 * (b - a) for a, b in zip(start, end, strict=True))
            value = np.ravel(function(*map(_own, middle)))
            if np.max(np.abs(value - before) / scale) > np.max(np.abs(after - value) / scale):
                end, after = middle, value
            else:
                start, before = middle, value
        else:
            if branches(*map(_own, start)) or branches(*map(_own, end)):
                raise DifferentiationError(
                    "the integrated function has a jump whose place may depend on an active value",
                    "integrate up to the jump and on from it in two calls, or smooth it",
                )


def _own(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value
