"""The states of a differential equation at fixed times, with their sensitivities.

It starts from the steps that SciPy took, and splits those that do not resolve the sensitivities too: a state at rest
may still respond quickly.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.dynamic.checkpoint import checkpoint
from pullback.errors import DifferentiationError
from pullback.implicit.factors import Singular, pattern_of
from pullback.implicit.jumps import Jumps
from pullback.implicit.linear import Linear, of_matrix
from pullback.implicit.probes import Probe
from pullback.implicit.steppers import Collocation, Explicit, Stiff, rates_at, stepped
from pullback.implicit.switching.watches import SHARES, Watch
from pullback.implicit.trajectories import Run, trajectory
from pullback.implicit.untracked import Scope, scoped
from pullback.markers import Inert
from pullback.primitives.scipy.agreement import with_value
from pullback.support.memory import Array

# With up to this many inputs, the sensitivities are integrated forwards. With more, an adjoint goes backwards.
_MOST_COLUMNS = 8
_MOST_PARTS, _MOST_STEPS = 8, 200_000
# SciPy strides over a solution at rest, whose sensitivities may still meet a pulse.
_FEWEST_STEPS = 16
_WORTH_A_PIECE = 100
# The most steps in a piece, and the most numbers that it may hold for each stage.
_LONGEST, _MOST_NUMBERS = 1024, 2**17

Piece = Explicit | Stiff


class _TooManySteps(Exception):
    pass


def _merged(steps: Array, times: Array) -> Array:
    """Both, from the first of `times` to the last, and in that order."""
    low, high = sorted((times[0], times[-1]))
    found = np.union1d(steps[(steps > low) & (steps < high)], times)
    return found if times[0] <= times[-1] else found[::-1].copy()


def subdivided(mesh: Array, parts: Array) -> Array:
    parents = np.repeat(np.arange(len(parts)), parts)
    places = (np.arange(len(parents)) - (np.cumsum(parts) - parts)[parents]) / parts[parents]
    return np.append(mesh[parents] + places * np.diff(mesh)[parents], mesh[-1])


class Sensitivities(Inert):
    """For `times`, which are distinct and in order, from the state `start` at the first.

    `states` are those at the times. If it can be had in numbers alone, `jacobian` is theirs in `inputs`.
    """

    def __init__(self, scope: Scope, slope: Any, start: Array, times: Array, run: Run) -> None:
        self.scope, self.start, self.times, self.run = scope, start.copy(), times, run
        self.moves, self.jacobian = scope.is_active(start), None
        with np.errstate(all="ignore"):
            try:
                is_whole = self._solve(slope, run.is_stiff)
            except _TooManySteps:
                # A solution at rest hides that its equation is stiff.
                is_whole = self._solve(slope, True)
        self.inputs, probe = [*self.probe.leaves, *[start] * self.moves], self.probe
        if is_whole:
            self.jacobian = of_matrix(self.tangents.reshape(len(self.tangents), self.states.size).T)
            return
        if probe.freeze(rates_at if run.is_stiff else stepped):
            self.jacobian = Linear((self.states.size, probe.size + self.moves * start.size), self._pushed, self._pulled)
        for piece in self.pieces:
            if isinstance(piece, Stiff):
                piece.settle(probe.is_frozen)

    def _solve(self, slope: Any, is_stiff: bool) -> bool:
        run, start, times = self.run, self.start, self.times
        # The estimates are those of a lower order, so a step's error is well below this.
        self.tolerance, run.is_stiff = min(max(10 * run.rtol, 1e-11), 1e-7), is_stiff
        make: Callable[[Array, Array], Piece]
        if is_stiff:
            steps, states_at = trajectory(run, slope, start, times[0], times[-1], self.tolerance)
            self.probe = Probe(self.scope, slope, rates_at, np.append(times[0], start)[None])
            pattern = None if run.sparsity is None else pattern_of(run.sparsity)
            self.shared = Collocation(self.probe, states_at, start.size, pattern)
            # The estimate is the third power of a step, whose error is the fifth.
            make, self.tolerance = functools.partial(Stiff, self.shared), 10 * self.tolerance**0.6
        else:
            steps, self.probe = run.steps, Probe(self.scope, slope, stepped, start, times)
            make = functools.partial(Explicit, self.probe)
            if self.probe.is_static and len(steps) < _FEWEST_STEPS:
                steps = np.union1d(steps, np.linspace(times[0], times[-1], _FEWEST_STEPS))
        own = start if self.moves else start[:0]
        self.directions, is_whole = self.probe.directions(own, _MOST_COLUMNS)
        nudge = self.probe.nudge(own)
        # How much of each direction makes up that nudge.
        self.blend = nudge if is_whole else np.ones(len(self.directions))
        self.jumps = Jumps(self.probe, rates_at, (), nudge, abs(times[-1] - times[0]))
        self.watch = Watch(self.probe, False, start)
        self._march(make, _merged(steps, times), is_whole)
        return is_whole

    def _longest(self) -> int:
        # Dynamic code gains nothing from a long piece, and all of one is tried again if a step fails.
        size, most = self.start.size, _LONGEST if self.probe.is_static else 32
        width = size if not self.run.is_stiff else len(self.shared.pattern.rows) if self.shared.pattern else size * size
        return min(max(_MOST_NUMBERS // width, 1 if self.run.is_stiff else 32), most)

    def _march(self, make: Callable[[Array, Array], Piece], mesh: Array, is_whole: bool) -> None:
        rows = np.zeros((1 + len(self.directions), self.start.size))
        rows[0], rows[1:] = self.start, self.directions[:, self.probe.size :].real if self.moves else 0
        self.largest, self.reached = np.maximum(np.abs(self.start), 1e-3 * self.run.sizes), np.zeros(len(rows))
        most = _MOST_STEPS if self.run.is_stiff else 10 * len(mesh) + 20_000
        self.pieces, self.kept, outputs, count = list[Piece](), list[Array](), [rows[:, None]], _LONGEST
        meshes, times, settled = [mesh[:1]], np.sort(self.times), 0
        while len(mesh) > 1:
            # Many steps that have passed once wait until those before them have, so that they are not taken in vain.
            doubtful = len(mesh) - 1 - settled if _WORTH_A_PIECE < settled < len(mesh) - 1 else count
            piece = make(mesh[: min(count, doubtful, self._longest()) + 1], rows[0].copy())
            states, ratios = self._attempt(piece, rows[1:])
            tried, good = len(ratios), int(np.argmin(np.append(ratios <= 1, False)))
            # A step that gives NaN is tried again alone, when it gets the strong zero.
            count = 2 * count if np.isfinite(ratios[: good + 1]).all() else 1
            if good < tried and (count > 1 or tried == 1):
                refined = self._refined(mesh, np.where(np.arange(tried) < good, 0, ratios), piece)
                if self.run.is_stiff and tried == len(mesh) - 1:
                    settled = int(np.argmin(ratios[::-1] <= 1))
                mesh, most = refined, most - (len(refined) - len(mesh))
            if good:
                piece.keep(good)
                if self.watch.may_jump:
                    self._require_fixed_jumps(piece.mesh, states[:, : good + 1])
                self.kept.append(
                    1 + np.flatnonzero(times.take(times.searchsorted(piece.mesh[1:]), mode="clip") == piece.mesh[1:])
                )
                outputs.append(states[:, self.kept[-1]] if is_whole else states[:1, self.kept[-1]])
                self.pieces += [] if is_whole else [piece]
                meshes.append(piece.mesh[1:])
                mesh, rows = mesh[good:], states[:, good].copy()
            if most < 0 and not self.run.is_stiff:
                raise _TooManySteps
            if most < 0 or (len(mesh) > 1 and mesh[1] == mesh[0]):
                raise DifferentiationError(
                    f"the sensitivities cannot be followed past t = {mesh[0]:.6g}, where there may be a jump or a pole",
                    "integrate up to that time and on from it in two calls, or smooth the function",
                )
        self.mesh, self.states = np.concatenate(meshes), np.concatenate([each[0] for each in outputs])
        self.tangents = np.concatenate([each[1:] for each in outputs], 1) if is_whole else rows[:0]

    def _attempt(self, piece: Piece, tangents: Array) -> tuple[Array, Array]:
        """The rows of states, and each step's error over what is allowed."""
        steps = len(piece.mesh) - 1
        try:
            states, errors = piece.attempt(tangents, self.directions, steps == 1)
        except (ArithmeticError, ValueError, Singular) as error:
            if isinstance(error, DifferentiationError):
                raise
            # A step that is too long can leave the function's domain.
            return np.zeros(0), np.full(steps, np.nan)
        # By component, row and step: NumPy is slow to reduce a short last axis.
        sizes, errors = (np.abs(each.transpose(2, 0, 1), order="C") for each in (states, errors))
        largest = np.maximum(np.maximum.accumulate(sizes[:, 0, 1:], 1), self.largest[:, None])
        top = largest.max(0)
        units = np.maximum(largest, np.minimum(np.reshape(self.run.atol / self.run.rtol, (-1, 1)), 1e-3 * top))
        units = 1 / np.where(units > 0, units, np.where(top > 0, top, 1))[:, None]
        norms = (np.maximum(sizes[:, :, :-1], sizes[:, :, 1:]) * units).max(0)
        ratios = ((errors * units).max(0) / self._scales(norms)).max(0) / self.tolerance
        ratios[~np.isfinite(norms.sum(0))] = np.nan
        if good := int(np.argmin(np.append(ratios <= 1, False))):
            self.largest, self.reached = largest[:, good - 1], np.maximum(self.reached, norms[:, :good].max(1))
        return states, ratios

    def _scales(self, norms: Array) -> Array:
        """A row's error is relative to its present size, unless that is a small part of its greatest.

        What comes later counts only for so much, since it may have grown from this very error.
        """
        earlier = np.maximum(np.maximum.accumulate(norms, 1), self.reached[:, None])
        # Rounding in the state amounts to this much of a sensitivity.
        floors = np.append(1e-300, 1e-15 / self.tolerance / np.abs(self.blend))[:, None]
        later = np.minimum(30 * norms, 1e-2 * norms.max(1, where=np.isfinite(norms), initial=0, keepdims=True))
        return np.maximum(np.maximum(norms, 1e-4 * earlier), np.maximum(later, floors))  # type: ignore[no-any-return]

    def _refined(self, mesh: Array, ratios: Array, piece: Piece) -> Array:
        tried, is_unknown = len(ratios), ~np.isfinite(ratios)
        parts = np.where(ratios > 0.5, np.clip(1.4 * ratios ** (1 / piece.power), 2, _MOST_PARTS), 1)
        parts[is_unknown] = _MOST_PARTS if tried == 1 else 1
        if piece.growth:
            # An implicit step damps what it does not resolve, so the steps after it have seen nothing of that.
            lengths, passed = np.abs(np.diff(mesh[: tried + 1])), piece.growth * np.abs(mesh[:tried] - mesh[0])
            wanted = np.minimum.accumulate(np.where(parts > 1, lengths / parts, np.inf) - passed) + passed
            parts = np.clip(np.maximum(parts, np.floor(lengths / wanted)), 1, _MOST_PARTS)
        return np.concatenate([subdivided(mesh[: tried + 1], np.ceil(parts).astype(int)), mesh[tried + 1 :]])

    def _require_fixed_jumps(self, mesh: Array, states: Array) -> None:
        path = np.zeros((2, len(mesh), 1 + states.shape[2]))
        path[0, :, 0], path[0, :, 1:], path[1, :, 1:] = (
            mesh,
            states[0],
            (self.blend.real @ states[1:].reshape(len(self.blend), states[0].size)).reshape(states[0].shape),
        )
        at_times = self._between(path.copy())
        # A jump at the very start or end has no time in which to act.
        for end, inner in ((0, 1), (-1, -2)):
            if mesh[end] == self.times[end]:
                path[:, end] += (path[:, inner] - path[:, end]) * min(
                    0.25, 1e-9 * self.jumps.span / abs(mesh[inner] - mesh[end])
                )
        # The steps resolve the solution far more closely than a margin needs.
        (first, last), span = path[0, [0, -1], 0], self.jumps.span
        shares = SHARES[1:-1] if abs(last - first) > span / 8 else SHARES[4:5]
        places = np.unique([first, last, *mesh[1 : -1 : 1 + min(len(mesh) // 32, 7)], *first + shares * (last - first)])
        if breaks := self.watch.breaks(places.tolist(), span, lambda times: at_times(times)[0, :, 1:]):
            self.jumps.require_fixed_at(breaks, at_times, places)
        if not self.watch.is_surely_smooth:
            self.jumps.require_fixed_along(path)

    def _between(self, path: Array) -> Callable[[Array], Array]:
        """The points of a path at any times. Straight lines would cut off a peak that only just reaches a switch."""
        path = path[:, :: 1 if path[0, 0, 0] < path[0, -1, 0] else -1]
        mesh = path[0, :, 0]
        rates = None if self.run.is_stiff else self.probe.value(rates_at, np.ascontiguousarray(path[0]))

        def at_times(times: Array) -> Array:
            at = np.clip(mesh.searchsorted(times) - 1, 0, len(mesh) - 2)
            h, rise = (mesh[at + 1] - mesh[at])[:, None], path[:, at + 1] - path[:, at]
            s = (times - mesh[at])[:, None] / h
            points: Array = path[:, at] + s * rise
            points[0, :, 0] = times
            if rates is None:
                points[0, :, 1:] = self.shared.states_at(times)
            else:
                bend = (1 - s) * (h * rates[at] - rise[0, :, 1:]) - s * (h * rates[at + 1] - rise[0, :, 1:])
                points[0, :, 1:] += s * (1 - s) * np.nan_to_num(bend)
            return points

        return at_times

    def _pushed(self, direction: Array) -> Array:
        tangent = direction[self.probe.size :] if self.moves else np.zeros(self.start.size)
        found = [tangent[None]]
        for piece, kept in zip(self.pieces, self.kept, strict=True):
            tangents = piece.push(tangent.copy(), direction)
            found, tangent = [*found, tangents[kept]], tangents[-1]
        return np.concatenate(found).ravel()

    def _pulled(self, dy: Array) -> Array:
        dy, end = dy.reshape(self.states.shape), len(self.states)
        carried, leaves = np.zeros(self.start.size), np.zeros(self.probe.size)
        for piece, kept in zip(self.pieces[::-1], self.kept[::-1], strict=True):
            cotangents = np.zeros((len(piece.mesh), self.start.size))
            cotangents[kept], end = dy[end - len(kept) : end], end - len(kept)
            cotangents[-1] += carried
            if cotangents.any():
                carried, part = piece.pull(cotangents)
                leaves += part
        return np.concatenate([leaves, carried + dy[0]]) if self.moves else leaves


def _through(piece: Piece, kept: Array, slope: Any, start: Any) -> Any:
    states = piece.follow(slope, start)
    return states[kept], states[-1].copy()


def tracked(found: Sensitivities, slope: Any, start: Any) -> Any:
    """Its states, with their derivatives. This is code for the levels to track."""
    if found.jacobian is not None:
        return scoped(Scope.linearised, found.inputs, found.states, found.jacobian)
    parts, through = [start[None]], checkpoint(_through) if len(found.mesh) > _LONGEST else _through
    for piece, kept in zip(found.pieces, found.kept, strict=True):
        states, start = through(piece, kept, slope, start)
        parts.append(states)
    path = np.concatenate(parts)
    return with_value(path, found.states, 1)
