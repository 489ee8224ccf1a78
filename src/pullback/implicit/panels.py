"""Gauss's rule on panels adapted to an integrand and its derivatives, with extrapolation at singular ends."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from pullback.errors import DifferentiationError
from pullback.implicit.jumps import NARROWEST, Jumps
from pullback.implicit.linear import Linear, of_matrix
from pullback.implicit.probes import Probe
from pullback.implicit.switching.watches import SHARES, Watch
from pullback.implicit.untracked import Scope
from pullback.markers import Inert
from pullback.support.memory import Array

_POINTS = 21
_NODES, WEIGHTS = legendre.leggauss(_POINTS)
_SERIES = np.linalg.inv(legendre.legvander(_NODES, _POINTS - 1))
# From the values at the nodes: the integral, the last two Legendre coefficients, and the values at the two ends.
_SUMMARY = np.vstack([WEIGHTS, _SERIES[-2:], legendre.legvander([-1.0, 1.0], _POINTS - 1) @ _SERIES])
# The share of a panel that lies beyond its last node.
_GAP = 1 - _NODES[-1]
TOLERANCE, _LOOSEST = 1e-8, 1e-5
# The sizes of the rules that are tried on the whole range.
COUNTS = (_POINTS, 64, 192)
_PARTS, _MOST_PANELS, _DEEPEST = 4, 4000, 100
_MOST_COLUMNS, _MOST_BREAKS = 4, 200
_UNITS = tuple(np.eye(2))
# The terms of the recurrence that is fitted to the integrals over ever shorter panels at an end.
_TERMS = 4


def sampled(integrand: Any, edges: Any, like: Any) -> Any:
    """The integrand at each panel's nodes, times half the panel's width. `like` has the size and dtype of a value."""
    found = np.zeros((len(edges), 21, len(like)), like.dtype)
    for panel in range(len(edges)):
        half = (edges[panel, 1] - edges[panel, 0]) / 2
        middle = edges[panel, 0] + half
        for node in range(21):
            found[panel, node] = half * integrand(float(middle + half * _NODES[node]))
    return found


def _at_points(integrand: Any, points: Any, like: Any) -> Any:
    found = np.zeros((len(points), len(like)), like.dtype)
    for at in range(len(points)):
        found[at] = integrand(float(points[at, 0]))
    return found


def _still(places: Array) -> Array:
    """As points of a path, without motion."""
    return np.array([places, np.zeros_like(places)])[:, :, None]


@functools.cache
def whole_rule(count: int, may_crowd: bool = True) -> Array:
    """Rows of nodes, of weights, and of weights for a blend of the last two Legendre coefficients.

    The second size crowds its nodes towards the ends by a sine, which makes a square root there smooth.
    """
    nodes, weights = legendre.leggauss(count)
    blend = count * (legendre.legvander(nodes, count - 1)[:, -2:] @ [0.6, 1])
    if may_crowd and count == COUNTS[1]:
        nodes, weights = np.sin(np.pi / 2 * nodes), weights * np.pi / 2 * np.cos(np.pi / 2 * nodes)
    return np.array([nodes, weights, weights * blend])


def _in_one_panel(integrand: Any, ends: Any, rule: Any) -> Any:
    half, total, error = (ends[1] - ends[0]) / 2, 0.0, 0.0
    for at in range(rule.shape[1]):
        value = float(integrand(float(ends[0] + half * (1 + rule[0, at]))))
        total, error = total + rule[1, at] * value, error + rule[2, at] * value
    return np.array([half * total, half * error])


def smooth_integral(scope: Scope, integrand: Any, a: Any, b: Any, value: float) -> Any:
    """`value` with its first derivative, if the integrand is static and one panel resolves it. Otherwise None."""
    ends = np.array([a, b], float)
    if scope.order > 1 or not (probe := Probe.at_once(scope, integrand, _in_one_panel, ends, whole_rule(_POINTS))):
        return None
    moving = [at for at, limit in enumerate((a, b)) if scope.is_active(limit)]
    if not (moving or probe.size):
        return None
    watch = Watch(probe, bool(moving))
    if watch.may_jump and a != b and watch.breaks(ends[0] + SHARES * (ends[1] - ends[0]), abs(ends[1] - ends[0])):
        return None
    for count in COUNTS:
        try:
            with np.errstate(all="ignore"):
                found, back = probe.pull_at_once(_in_one_panel, ends, whole_rule(count))
                total, error = found.tolist()
                if not (abs(error) <= TOLERANCE * abs(total) >= abs(total - value) / 100):
                    continue
                (by_ends, slopes), (errors_by_ends, errors) = back(_UNITS[0], False), back(_UNITS[1], False)
        except (ArithmeticError, ValueError, TypeError):
            return None
        # The integrand may be zero at a limit, so its mean counts too.
        sizes = [*map(abs, slopes.tolist()), *(abs(by_ends[at]) + abs(total / (b - a or 1)) for at in moving)]
        if moving:
            slopes, errors = np.append(slopes, by_ends[moving]), np.append(errors, errors_by_ends[moving])
        if all([abs(error) <= TOLERANCE * size < np.inf for error, size in zip(errors.tolist(), sizes, strict=True)]):
            return scope.linearised(probe.leaves + [(a, b)[at] for at in moving], value, of_matrix(slopes[None]))
    return None


class Quadrature(Inert):
    """A rule for the integral over `limits`, which rise. Those between the first and the last are break points.

    The integral is `weights` times the panels' integrals. A panel's `edges` move with the limits as `motion` says.
    Where that can be done in numbers alone, `jacobian` is that of the integral in `leaves` and then the moving limits.
    """

    def __init__(self, scope: Scope, integrand: Any, limits: Array, moves: Array, like: Array, found: Any) -> None:
        """`found` is SciPy's value and its estimate of the error."""
        self.probe = probe = Probe(scope, integrand, sampled, np.array([limits[:2]]), like)
        self.limits, self.moves, self.like, self.leaves, self.own = limits, moves, like, probe.leaves, limits[moves]
        self.jumps = Jumps(probe, _at_points, (like,), probe.nudge(self.own), limits[-1] - limits[0])
        self.watch = Watch(probe, bool(moves.any()))
        if self.watch.may_jump and (probe.size or self.own.size):
            with np.errstate(all="ignore"):
                places = limits.searchsorted(jumps := self._fixed_jumps())
            limits, moves = self.limits, self.moves = np.insert(limits, places, jumps), np.insert(moves, places, False)
        self.edges = np.array([limits[:-1], limits[1:]]).T.copy()
        self.directions, is_whole = probe.directions(self.own, _MOST_COLUMNS * len(like) if like.dtype == float else 0)
        # For each panel, the interval between limits that it lies in, and how often that was split to make it.
        self.pieces, self.depths = np.arange(len(self.edges)), np.zeros(len(self.edges), int)
        self.weights, self.jacobian = np.ones(len(self.edges)), None
        self.motion = np.eye(len(limits))[np.array([self.pieces, self.pieces + 1]).T][..., moves]
        if not len(self.directions):
            self.jacobian = of_matrix(np.zeros((len(like), 0)))
            return
        with np.errstate(all="ignore"):
            self.summaries, self.sizes = self._evaluated(self.edges, self.motion)
            errors = np.abs(self.summaries[:, :, 1:3]).max(2)
            is_easy = len(self.edges) == 1 and (errors <= TOLERANCE * self.sizes).all()
            if not (is_easy and (np.abs(self.summaries[0, 0, 0] - found[0]) <= _LOOSEST * self.sizes[0, 0]).all()):
                self._adapt(*found)
                if not self.watch.is_surely_smooth:
                    self._require_fixed_jumps()
                self._require_true_points()
        if is_whole:
            self.jacobian = of_matrix((self.weights @ self.summaries[1:, :, 0]).T)
        elif like.dtype == float and probe.freeze(sampled):
            self.jacobian = Linear((len(like), probe.size + self.own.size), self._pushed, self._pulled)

    def _evaluated(self, edges: Array, motion: Array) -> tuple[Array, Array]:
        """By row, panel and component. The first row is for the value, and the others for the directions."""
        probe, rows = self.probe, []
        for direction in self.directions:
            value, tangent = probe.push(sampled, (edges, self.like), motion @ direction[probe.size :].real, direction)
            rows.append(tangent)
        values = np.array([value, *rows])
        return _SUMMARY @ values, WEIGHTS @ np.abs(values)

    def _pushed(self, direction: Array) -> Array:
        moved = self.motion @ direction[self.probe.size :]
        return self.weights @ (WEIGHTS @ self.probe.push(sampled, (self.edges, self.like), moved, direction)[1])  # type: ignore[no-any-return]

    def _pulled(self, dy: Array) -> Array:
        edges, leaves = self.probe.pull(sampled, self.edges, self.like)[1](
            self.weights[:, None, None] * WEIGHTS[:, None] * dy
        )
        return np.concatenate([leaves, np.tensordot(edges, self.motion)])

    def tracked(self, integrand: Any, edges: Any) -> Any:
        """The integral, as code for the levels to track. One panel at a time, so that all have the same static code."""
        total = self.like
        for at in np.flatnonzero(self.weights):
            total = total + self.weights[at] * (WEIGHTS @ sampled(integrand, edges[at : at + 1], self.like)[0])
        return total

    def _ends(self) -> list[tuple[int, int, int]]:
        """For each end of each piece: the panel there, which of its edges, and which limit."""
        pieces = range(len(self.limits) - 1)
        firsts, lasts = np.searchsorted(self.pieces, pieces), np.searchsorted(self.pieces, pieces, "right") - 1
        return [
            (panel, side, piece + side) for piece in pieces for side, panel in enumerate((firsts[piece], lasts[piece]))
        ]

    @property
    def _window(self) -> int:
        """How many levels of panels an extrapolation reads."""
        return _TERMS * (1 + self.probe.scope.order)

    def _motion(self) -> Array:
        """Only what is next to a limit follows it, so that a fixed kink stays in its panel.

        At a singular end all the panels of the extrapolation do, which keeps the singularity's form.
        """
        motion = np.zeros((len(self.edges), 2, len(self.limits)))
        for panel, _, limit in self._ends():
            reach, inside = np.diff(self.edges[panel])[0], self.pieces == self.pieces[panel]
            reach *= _PARTS**self._window if self.depths[panel] >= self._window + 2 else 1
            shares = 1 - np.abs(self.edges[inside] - self.limits[limit]) / reach
            motion[inside, :, limit] = np.where(shares > 1e-6, shares, 0)
        return motion[..., self.moves]

    def _errors(self, scales: Array) -> Array:
        """For each panel, relative to the integral. It also sets the weights."""
        errors, halves = np.abs(self.summaries[:, :, 1:3]).max(2), np.diff(self.edges) / 2
        # A jump between one panel's last node and the next one's first is seen by neither alone.
        gaps = np.abs(self.summaries[:, :-1, 4] / halves[:-1] - self.summaries[:, 1:, 3] / halves[1:]) * _GAP
        # That of two panels of which one is rough says nothing.
        gaps[gaps < np.maximum(errors[:, :-1] / halves[:-1], errors[:, 1:] / halves[1:])] = 0
        is_moving, self.weights = self.motion.any((1, 2)), np.ones(len(self.edges))
        gaps[1:, is_moving[:-1] | is_moving[1:]] = 0
        gaps[:, self.pieces[:-1] != self.pieces[1:]] = 0
        tails = {}
        for panel, side, limit in self._ends():
            if self.depths[panel] >= self._window + 2 and not (errors[:, panel] <= TOLERANCE / 10 * scales).all():
                tails[panel] = self._extrapolated(panel, limit, scales)
                gaps[:, panel - side] = 0
        errors[:, :-1] += gaps * halves[:-1]
        errors[:, 1:] += gaps * halves[1:]
        # Near a limit, rounding in the nodes is a large part of their distance from it. No splitting mends that.
        middles = self.edges.mean(1)
        errors -= (1e-14 * np.abs(middles) / np.abs(middles[:, None] - self.limits).min(1))[:, None] * self.sizes
        errors[errors < 0] = 0
        found = np.nan_to_num((errors / scales[:, None]).max((0, 2)), nan=np.inf, posinf=np.inf)
        for panel, error in tails.items():
            found[panel] = found[panel] if error is None else error
        return found  # type: ignore[no-any-return]

    def _extrapolated(self, panel: int, limit: int, scales: Array) -> float | None:
        """Reweights the panels at an end to stand for the last one too. Gives the error, or None if it cannot.

        Next to a power or a logarithm, the integrals over ever shorter panels obey a linear recurrence, and so does
        their tail. This is minimal polynomial extrapolation, with one recurrence for all rows.
        """
        width, distances = np.diff(self.edges[panel])[0], np.abs(self.edges.mean(1) - self.limits[limit])
        levels = np.where(
            self.pieces == self.pieces[panel], np.floor(np.log(distances / width) / np.log(_PARTS)), np.inf
        )
        terms = np.array([self.summaries[:, levels == level, 0].sum(1) / scales for level in range(2 * _TERMS)])
        falls = (np.abs(terms[:2]).sum(0) <= 0.9 * np.abs(terms[-2:]).sum(0) + TOLERANCE / 100).all(1)
        power, is_own = self.probe.scope.order, self.directions[:, self.probe.size :].any(1)
        # The outer panels follow a limit only in part, which would pass for a fall.
        inner = np.abs(terms[:4, 1:][:, is_own])
        own_falls = (inner[:2].sum(0) <= 0.8 * inner[2:].sum(0) + TOLERANCE / 100).all()
        if self.moves[limit] and falls[0] and not (own_falls or falls[1:][~is_own].all()):
            # The singularity moves, and so does the limit that is exactly on it. Only together do they converge.
            terms, power = terms[:, :1], power + 1
        elif not falls.all():
            return None
        terms = np.hstack([part.reshape(len(terms), -1) for part in (terms.real, terms.imag)])
        best, weights = np.inf, np.ones(1)
        for count in range(1, _TERMS + 1):
            windows = np.lib.stride_tricks.sliding_window_view(terms, count + 1, 0)
            # The innermost terms are left out of the fit, to test it.
            fitted = (windows[1:] * 2.0 ** -np.arange(len(windows) - 1)[:, None, None]).reshape(-1, count + 1)
            others = np.linalg.lstsq(fitted[:, 1:] - fitted[:, :1], -fitted[:, 0], 1e-12)[0]
            trial = np.concatenate([[1 - others.sum()], others])
            if (error := np.abs(windows[0] @ trial).max() * np.abs(trial).sum()) < best / 2:
                best, weights = error, trial
        # Each further derivative can bring another logarithm, which makes each root of the recurrence a multiple one.
        shares = np.cumsum(np.polynomial.polynomial.polypow(weights, power))
        for level, share in enumerate(shares):
            self.weights[levels == level] = share
        self.weights[panel] = 0
        # Away from zero, rounding in the nodes grows as they near the end, so going on would not help.
        return float(best) / min(4.0 ** (self.depths[panel] - self._window - 2), 100 if self.limits[limit] else 1)

    def _split(self, chosen: Array) -> None:
        counts = np.where(chosen, _PARTS, 1)
        parents = np.repeat(np.arange(len(counts)), counts)
        places = (np.arange(len(parents)) - (np.cumsum(counts) - counts)[parents]) / counts[parents]
        starts = self.edges[parents, 0] + places * np.diff(self.edges)[parents, 0]
        self.edges = np.column_stack([starts, np.append(starts[1:], self.limits[-1])])
        self.pieces, self.depths, before = self.pieces[parents], (self.depths + chosen)[parents], self.motion[parents]
        self.motion, self.summaries, self.sizes = self._motion(), self.summaries[:, parents], self.sizes[:, parents]
        stale = chosen[parents] | (self.motion != before).any((1, 2))
        self.summaries[:, stale], self.sizes[:, stale] = self._evaluated(self.edges[stale], self.motion[stale])

    def _adapt(self, value: Any, error: Any) -> None:
        tolerance, searches = max(TOLERANCE, 100 * self.probe.rounding), 0
        # What rounding in the value amounts to along each direction.
        reaches = np.abs(self.directions / self.probe.nudge(self.own)).max(1)
        while True:
            sizes = self.sizes.sum(1, where=np.isfinite(self.sizes))
            scales = sizes + 1e-6 * sizes.max(1, keepdims=True) + 1e-300
            scales[1:] += 1e-7 * reaches[:, None] * sizes[0]
            errors = self._errors(scales)
            is_wide = np.diff(self.edges)[:, 0] > 1e-12 * np.abs(self.edges[:, 0])
            chosen = (errors > tolerance / (2 * len(errors))) & is_wide & (self.depths < _DEEPEST)
            # An extrapolation's error is its own, and does not fall as other panels are split.
            chosen &= (self.weights != 0) | (errors > tolerance / 4)
            gap = np.max((np.abs(self.weights @ self.summaries[0, :, 0] - value) - 10 * abs(error)) / scales[0])
            if errors.sum() <= tolerance or errors[chosen].sum() <= tolerance / 2 or len(errors) > _MOST_PANELS:
                # SciPy's nodes may have met a peak that these have missed.
                if not gap > _LOOSEST or searches == 3 or len(errors) > 64:
                    break
                chosen, searches = is_wide, searches + 1
            try:
                self._split(chosen)
            except ArithmeticError:
                # A node has come so near a singular point that the integrand cannot tell them apart.
                break
        if not errors.sum() <= max(_LOOSEST, 10 * tolerance):
            raise DifferentiationError(
                "an integral or its derivative does not converge", "split it at its singular points, or transform it"
            )
        if gap > 0.01:
            raise DifferentiationError(
                "the integral does not come to SciPy's value, so one of the two has missed part of the integrand",
                "give its peaks in `points`, or narrow the limits",
            )

    def _fixed_jumps(self) -> list[float]:
        """Where the integrand's switches make jumps. As break points, these cannot hide next to a limit that moves."""
        found: list[float] = []
        for low, high in itertools.pairwise(self.limits):
            places = low + SHARES * (high - low)
            if low < high and (breaks := self.watch.breaks(places, self.jumps.span)):
                found += self.jumps.require_fixed_at(breaks, _still, places)
        return found if len(found) <= _MOST_BREAKS else [found[0], found[-1]]

    def _require_fixed_jumps(self) -> None:
        for piece in range(len(self.limits) - 1):
            edges = self.edges[(self.pieces == piece) & (self.weights != 0)]
            # Not the edges, at which the integrand may be singular.
            inside = edges[:, 0] + 0.37 * np.diff(edges)[:, 0]
            ends = edges[0, 0] + _GAP * np.diff(edges[0]) / 2, edges[-1, 1] - _GAP * np.diff(edges[-1]) / 2
            self.jumps.require_fixed_along(_still(np.concatenate([ends[0], inside, ends[1]])))

    def _require_true_points(self) -> None:
        """A jump at a break point is right if both stay. If both move, the user has said that they do so together."""
        span = self.jumps.span
        if len(self.limits) > 2:
            points = np.array([self.limits[1:-1], np.zeros(len(self.limits) - 2)])[:, :, None]
            offset = np.array([NARROWEST * max(span, *np.abs(self.limits)), 0])[:, None, None]
            floors = 1e-3 * self.sizes[0].sum(0).max() / span
            self.jumps.require_within(points - offset, points + 1.3 * offset, floors, self.moves[1:-1])
