"""The first derivative of a differential equation's states at fixed times, if its function is static."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from pullback.implicit.linear import apply, unravelled
from pullback.implicit.marching import Sensitivities
from pullback.implicit.static.sites import Back, Quick, Shortcut, Site, TwoWay
from pullback.implicit.trajectories import Run
from pullback.implicit.untracked import Scope
from pullback.primitives.registry import Function
from pullback.support.memory import Array

# From a solver's arguments: its result, the function as `marching` takes it, the times, and what the solve has shown.
# The first time is that of the start. It gives None if the solve has failed.
Solve = Callable[[dict[str, Any]], tuple[Any, Any, Array, Run] | None]
_TIMES = ("t", "t_span", "t_eval")


class _NeedsLevel(Exception):
    pass


class _Known(Scope):
    """In place of a level: these objects are the active ones."""

    order, notes = 1, None

    def __init__(self, moved: Sequence[Any], native: str) -> None:
        self.places, self._native = {id(each): at for at, each in enumerate(moved)}, native

    @property
    def native(self) -> str:
        return self._native

    def is_active(self, value: Any) -> bool:
        return any(map(self.is_active, value)) if type(value) in (list, tuple) else id(value) in self.places

    def held(self, holder: Any) -> NoReturn:
        raise _NeedsLevel

    def push(self, function: Function, args: Sequence[Any], moving: Sequence[tuple[Any, Any]]) -> NoReturn:
        raise _NeedsLevel


def fixed_times(solve: Solve, is_transposed: bool) -> Shortcut:
    """The states are the last float result. They have a column for each time if that `is_transposed`."""

    def shortcut(site: Site, moving: tuple[int, ...], native: Any) -> Quick | None:
        if site.moves_list(moving):
            return None
        arguments = site.arguments

        def quick(*inputs: Any) -> tuple[Any, Back] | None:
            # New objects, since one may be passed twice.
            own = [each * 1.0 if at in moving else each for at, each in enumerate(inputs)]
            given, moved = arguments(*own), [own[at] for at in moving]
            scope, y0 = _Known(moved, native), given["y0"]
            if given.get("events") is not None or scope.is_active([given.get(name) for name in _TIMES]):
                return None
            items = y0 if type(y0) in (list, tuple) else [y0]
            if np.iscomplexobj(y0) or not np.size(y0) or (solved := solve(given)) is None:
                return None
            (result, slope, times, run), start = solved, np.array(y0, float, ndmin=1)
            skips = int(len(times) > 1 and times[1] == times[0])
            steps = np.diff(times[skips:])
            if not (len(steps) and np.isfinite(steps).all() and ((steps > 0).all() or (steps < 0).all())):
                return None
            if scope.is_active(items):
                scope.places[id(start)] = -1
            try:
                found = Sensitivities(scope, slope, start, times[skips:], run)
            except _NeedsLevel:
                return None
            if (jacobian := found.jacobian) is None:
                return None
            # Where each part of the gradient goes. The start's parts follow the leaves.
            targets = [*found.probe.leaves, *(items if found.moves else ())]
            places, shapes = [scope.places.get(id(each)) for each in targets], list(map(np.shape, targets))

            def back(*cotangents: Array) -> list[Any]:
                dy, totals = (
                    cotangents[-1].T if is_transposed else cotangents[-1],
                    [np.zeros(np.shape(x))[()] for x in moved],
                )
                flat = np.ravel(dy) if skips else np.concatenate([np.zeros(start.size), np.ravel(dy)])
                for at, part in zip(places, unravelled(apply(flat, jacobian, True), shapes), strict=True):
                    if at is not None:
                        totals[at] = totals[at] + part
                return totals

            def push(tangents: Sequence[Any]) -> Array:
                parts = [
                    np.zeros(shape) if at is None else tangents[at] for at, shape in zip(places, shapes, strict=True)
                ]
                rows = apply(np.concatenate([*parts, []], None), jacobian, False).reshape(-1, start.size)[1 - skips :]
                return rows.T if is_transposed else rows  # type: ignore[no-any-return]

            return result, TwoWay(back, push)

        return quick

    return shortcut
