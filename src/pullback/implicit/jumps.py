"""Refuses a jump of an integrated function that moves. It adds to the integral's derivative, unseen by the function's.

A jump is looked for at each place where the function switches, and also in its values, for what no record declares.
It moves if it is gone once the inputs are nudged.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pullback.errors import DifferentiationError
from pullback.implicit.linear import scattered
from pullback.implicit.probes import Driver, Probe
from pullback.implicit.substitution import Inseparable
from pullback.support.memory import Array

# The eighth difference of a smooth function is next to nothing. That across a jump is at least the jump.
_BLENDS = np.linspace([1, 0], [0, 1], 9)
_DIFFERENCE = np.array([(-1) ** k * math.comb(8, k) for k in range(9)], float)
_PARTS = 4
# Relative to the function's size, the least jump that is seen.
_SMALLEST = 1e-8
# Relative to the whole path, how closely a jump is bracketed; and the nudge, which must move it further than that.
NARROWEST, _NUDGE = 1e-11, 1e-6
_FEWEST_ROUNDS = 9
# More rough places than this in one interval are noise.
_MOST_PLACES = 32
# A true jump is the same over each of these multiples of its bracket. Rounding next to a zero denominator is not.
_REACHES = np.array([3.0, 30.0, 300.0])
# A jump of less than this share of the function and of its tangent may be the guard of a formula. It may then add this
# share to the derivative.
_SLIGHT, _NEGLIGIBLE = 1e-2, 1e-4


def _greatest(rows: Array) -> Any:
    return np.abs(rows).max(0, where=np.isfinite(rows), initial=0)


class Jumps:
    """`driver(callback, points, *fixed)` gives a row for each point, whose first coordinate is integrated over.

    Along `direction` the leaves move. Each point comes with its own motion: `points[0]` are places, `points[1]` those.
    """

    def __init__(self, probe: Probe, driver: Driver, fixed: Sequence[Any], direction: Array, span: float) -> None:
        self.probe, self.driver, self.fixed, self.direction, self.span = probe, driver, fixed, direction, span
        self.smallest = max(_SMALLEST, 1e3 * probe.rounding)

    def _values(self, probe: Probe, places: Array, motions: Array) -> Array:
        flat = np.ascontiguousarray(places).reshape(-1, places.shape[-1])
        if probe.scope.order == 1:
            found = probe.value(self.driver, flat, *self.fixed)
        else:
            # At second order a kink counts too: it is a jump of the tangent.
            found = np.hstack(probe.push(self.driver, (flat, *self.fixed), motions.reshape(flat.shape), self.direction))
        return np.reshape(found, (*places.shape[:-1], -1))

    def _along(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """The values by place, line and component, and their eighth differences."""
        count = min(self.probe.scope.order, 2)
        points = [
            (_BLENDS @ np.array([starts[at].ravel(), ends[at].ravel()])).reshape(9, *starts.shape[1:])
            for at in range(count)
        ]
        values = self._values(self.probe, points[0], points[-1])
        return values, np.abs(_DIFFERENCE @ values.reshape(9, -1)).reshape(values.shape[1:])

    def require_fixed_along(self, path: Array) -> None:
        """On the straight lines between these points."""
        starts, ends = path[:, :-1], path[:, 1:]
        values, rough = self._along(starts, ends)
        sizes = np.abs(values[::4].reshape(-1, values.shape[2]).T, order="C")
        floor = sizes.max(1, where=np.isfinite(sizes), initial=0) * self.smallest + 1e-300
        if not (is_rough := rough > floor).any():
            return
        suspects = is_rough.any(1)
        starts, ends, values = starts[:, suspects], ends[:, suspects], values[:, suspects]
        shaken = np.stack([starts, ends], 1) * (1 + 1e-13 * scattered(path.shape[-1]))
        floors = np.fmax(floor, 10 * np.abs(self._values(self.probe, *shaken) - values[[0, -1]]).min(0))
        self._zoom(starts, ends, floors, np.nanmax(rough[suspects] / floors, 1))

    def _zoom(self, starts: Array, ends: Array, floors: Array, rough: Array) -> None:
        """A jump keeps its size in ever shorter intervals. What is smooth fades at once, and a kink step by step."""
        origins, first, cuts = np.arange(len(rough)), rough, np.linspace(0, 1, _PARTS + 1)[:, None]
        for count in range(40):
            stays = (rough > np.maximum(1, first / 200)) & (np.bincount(origins)[origins] <= _PARTS * _MOST_PLACES)
            is_narrow = (np.abs(ends[0, :, 0] - starts[0, :, 0]) <= NARROWEST * self.span) & (count >= _FEWEST_ROUNDS)
            if (found := stays & is_narrow).any():
                self.require_within(starts[:, found], ends[:, found], floors[origins[found]])
            if not (stays := stays & ~is_narrow).any():
                return
            points = starts[:, stays, None] * (1 - cuts) + ends[:, stays, None] * cuts
            starts, ends = (each.reshape(2, -1, points.shape[-1]) for each in (points[:, :, :-1], points[:, :, 1:]))
            origins, first, before = (np.repeat(each[stays], _PARTS) for each in (origins, first, rough))
            rough = np.nan_to_num(self._along(starts, ends)[1] / floors[origins]).max(1)
            first = np.where(rough < before / 1000, rough, first)

    def require_fixed_at(
        self, breaks: list[tuple[float, float]], path: Callable[[Array], Array], places: Array
    ) -> list[float]:
        """The jumps among these brackets. `path` gives the points at any places, of which these span the way."""
        found: list[float] = []
        size, reach = _greatest(self._defined(path(places[1:-1]))), None
        for low, high in breaks:
            middle, width = (low + high) / 2, max(high - low, 1e-13 * abs(low))
            values = self._defined(path(middle + width * np.concatenate([-_REACHES, _REACHES])))
            steps = values[3:] - values[:3] if len(values) == 6 else np.zeros((3, 1))
            shares = np.abs(steps[0]) / np.fmax(size, np.abs(steps[0]) + 1e-300)
            is_jump = (shares > self.smallest) & (np.abs(steps - steps[0]) <= 0.01 * np.abs(steps[0])).all(0)
            if not is_jump.any() or (found and middle - found[-1] < 10 * width):
                continue
            if (share := shares[is_jump].max()) < _SLIGHT:
                reach = np.minimum(size, self._rates(path(places[1:-1]))) if reach is None else reach
                share = (np.abs(steps[0]) / (reach + 1e-300))[is_jump].max()
            if share < _NEGLIGIBLE:
                continue
            if share < _SLIGHT:
                room = min(middle - places[0], places[-1] - middle) / 10
                width = max(width, min(_NUDGE * _NEGLIGIBLE * self.span / share / 5, room))
            points = path(middle + np.array([-width, width]) / 2)
            self.require_within(points[:, :1], points[:, 1:], np.where(is_jump, np.abs(steps[0]), np.inf))
            found.append(middle)
        return found

    def _rates(self, points: Array) -> Any:
        """How much each of the values changes with the inputs."""
        try:
            tangents = self.probe.push(self.driver, (points[0], *self.fixed), points[1], self.direction)[1]
        except (ArithmeticError, ValueError, IndexError, DifferentiationError):
            return np.inf
        return np.tile(_greatest(tangents), min(self.probe.scope.order, 2))

    def _defined(self, points: Array) -> Array:
        """The values, but for those at which the function raises."""
        try:
            return self._values(self.probe, *points)
        except (ArithmeticError, ValueError, IndexError) as error:
            if isinstance(error, DifferentiationError):
                raise
        found = [self._defined(points[:, at : at + 1]) for at in range(points.shape[1]) if points.shape[1] > 1]
        return np.vstack([each for each in found if len(each)] or [np.zeros((0, 1))])

    def require_within(self, starts: Array, ends: Array, floors: Any, should_move: Any = False) -> None:
        """Between two close points, a fixed jump is as large after a nudge as before it."""
        points = np.stack([starts, ends], 2)
        # Wider, since rounding can move a jump by a little.
        points[0] += (points[0] - points[0, :, ::-1]) * 4
        before = np.diff(self._values(self.probe, *points), axis=1)[:, 0]
        if not (is_jump := np.abs(before) > floors / 100).any():
            return
        motion = np.abs(points[1]).max() / max(np.abs(points[0]).max(), self.span)
        nudge = max(_NUDGE, 100 * self.probe.rounding) / max(1, motion)
        points[0] += nudge * points[1]
        try:
            after = np.diff(self._values(self.probe.moved(nudge * self.direction), *points), axis=1)[:, 0]
        except Inseparable:
            after = np.full_like(before, np.nan)
        moves = (is_jump & ~(np.abs(after - before) <= 0.01 * np.abs(before))).any(1)
        if np.any(is_jump.any(1) & (moves != should_move)):
            what = "a jump" if self.probe.scope.order == 1 else "a jump or a kink"
            raise DifferentiationError(
                f"the integrated function has {what} whose place may depend on an active value",
                "integrate up to the jump and on from it in two calls, give quad its place in `points`, or smooth it",
            )
