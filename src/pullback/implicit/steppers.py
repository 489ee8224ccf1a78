"""Two ways to take given steps of a differential equation, with their derivatives: an explicit and a stiff one.

A *piece* is a run of steps. It is the unit of work and of memory: between pieces only one state is kept.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from pullback.implicit.factors import Factoriser, Pattern, full_pattern, sparse_entries
from pullback.implicit.linear import Linear, apply
from pullback.implicit.probes import Probe
from pullback.markers import Inert
from pullback.primitives.scipy.common import constant, untracked
from pullback.support.higher_order import order
from pullback.support.memory import Array

# Dormand and Prince's pair. Its seventh stage is taken at the new state.
_TABLEAU = np.zeros((7, 7))
_TABLEAU[:6, :5], _TABLEAU[6, :6] = integrate.RK45.A, integrate.RK45.B
_PLACES, _ERROR = np.append(integrate.RK45.C, 1.0), np.array(integrate.RK45.E)

# Radau IIA with three stages, which has order five, and damps what it does not resolve.
STAGES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_COLLOCATION = (STAGES[:, None] ** np.arange(1, 4) / np.arange(1, 4)) @ np.linalg.inv(
    np.vander(STAGES, increasing=True)
)
# From a step's start and stages, the coefficients of the cubic through them.
CUBIC = np.linalg.inv(np.vander([0, *STAGES], increasing=True))
# Up to this many equations, all the steps of a piece are one banded system.
_FEW_EQUATIONS = 10
_MOST_KEPT_BYTES = 2**27


def stepped(slope: Any, start: Any, mesh: Any) -> Any:
    """The states at the times of `mesh`, and an estimate of the error of the step to each."""
    found, rates = np.zeros((2, len(mesh), len(start))), np.zeros((7, len(start)))
    found[0, 0] = start
    for at in range(len(mesh) - 1):
        h = mesh[at + 1] - mesh[at]
        for stage in range(7):
            found[0, at + 1] = found[0, at] + h * (_TABLEAU[stage] @ rates)
            rates[stage] = slope(float(mesh[at] + _PLACES[stage] * h), found[0, at + 1].copy())
        found[1, at + 1] = h * (_ERROR @ rates)
    return found


def rates_at(slope: Any, points: Any) -> Any:
    """Each point is a time and then a state."""
    found = np.zeros((len(points), points.shape[1] - 1))
    for at in range(len(points)):
        found[at] = slope(float(points[at, 0]), points[at, 1:].copy())
    return found


class Explicit(Inert):
    """Steps from `start`, which reverse mode takes again."""

    # The power of the step to which the error estimate is proportional, and how fast steps may grow after a short one.
    power, growth = 5, None

    def __init__(self, probe: Probe, mesh: Array, start: Array) -> None:
        self.probe, self.mesh, self.start = probe, mesh, start

    def attempt(self, tangents: Array, directions: Array, is_careful: bool) -> tuple[Array, Array]:
        """The states and the steps' errors, in a row for the value and one for each direction."""
        pairs = zip(tangents, directions, strict=True)
        pushed = [self.probe.push(stepped, (self.start, self.mesh), *pair, not is_careful) for pair in pairs]
        value = pushed[0][0] if pushed else self.probe.value(stepped, self.start, self.mesh)
        rows = np.array([value, *(tangent for _, tangent in pushed)])
        return rows[:, 0], rows[:, 1, 1:]

    def keep(self, count: int) -> None:
        """Only so many steps are accepted."""
        self.mesh = self.mesh[: count + 1]

    def push(self, tangent: Array, direction: Array) -> Array:
        return self.probe.push(stepped, (self.start, self.mesh), tangent, direction)[1][0]  # type: ignore[no-any-return]

    def pull(self, cotangents: Array) -> tuple[Array, Array]:
        return self.probe.pull(stepped, self.start, self.mesh)[1](np.array([cotangents, np.zeros_like(cotangents)]))

    def follow(self, slope: Any, start: Any) -> Any:
        """The states, as code for the levels to track. One step at a time, so that all have the same static code."""
        states = [start]
        for at in range(len(self.mesh) - 1):
            states.append(stepped(slope, states[-1], self.mesh[at : at + 2])[0, 1])
        return np.stack(states)


class Collocation(Inert):
    """What the stiff pieces of one solution share. `states_at` gives that solution at an array of times."""

    def __init__(self, probe: Probe, states_at: Callable[[Array], Array], size: int, pattern: Pattern | None) -> None:
        self.probe, self.states_at, self.size, self.pattern = probe, states_at, size, pattern
        self.kept_bytes, self._factorisers = 0, dict[tuple[Pattern, int], Factoriser]()

    def jacobians(self, back: Any, count: int) -> tuple[Pattern, Array]:
        """At `count` points. A pattern is a guess until a further product bears it out, even if the user gave it."""

        def products(v: Array) -> Array:
            return back(np.tile(v, (count, 1)))[0][:, 1:]  # type: ignore[no-any-return]

        entries = self.pattern.entries(products) if self.pattern else None
        if self.pattern is None or entries is None:
            self.pattern, entries = sparse_entries(products, self.size) or (full_pattern(self.size), None)
        return self.pattern, self.pattern.entries(products) if entries is None else entries  # type: ignore[return-value]

    def factoriser(self, pattern: Pattern, steps: int) -> Factoriser:
        """For unknowns in the order of step, equation and stage. The entries are the Jacobians', then 1 and -1."""
        if (pattern, steps) not in self._factorisers:
            width, (first, second) = 3 * self.size, np.divmod(np.arange(9), 3)
            starts, every = width * np.arange(steps)[:, None, None], np.arange(steps * width)
            rows, columns = starts + first[:, None] + 3 * pattern.rows, starts + second[:, None] + 3 * pattern.columns
            rows, columns = [rows.ravel(), every, every[width:]], [columns.ravel(), every, every[:-width] // 3 * 3 + 2]
            self._factorisers = {
                (pattern, steps): Factoriser(np.concatenate(rows), np.concatenate(columns), len(every))
            }
        return self._factorisers[pattern, steps]


class Stiff(Inert):
    """Implicit steps along a solution that is already known, so that only linear equations are left to solve."""

    power, growth = 3, 0.1

    def __init__(self, shared: Collocation, mesh: Array, start: Array) -> None:
        self.shared, self.probe, self.mesh, self.start = shared, shared.probe, mesh, start
        times = (mesh[:-1, None] + np.diff(mesh)[:, None] * STAGES).ravel()
        self.points = np.column_stack([times, shared.states_at(times)])
        self._factors: list[Linear] | None = None

    def _blocks(self) -> list[Linear]:
        """The inverse for each step, or one for all of them."""
        if self._factors is not None:
            return self._factors
        shared, steps = self.shared, len(self.mesh) - 1
        pattern, entries = shared.jacobians(self.probe.pull(rates_at, self.points)[1], 3 * steps)
        entries = -np.diff(self.mesh)[:, None, None, None] * _COLLOCATION[:, :, None] * entries.reshape(steps, 1, 3, -1)
        joined = steps if shared.size <= _FEW_EQUATIONS else 1
        factoriser, ones = (
            shared.factoriser(pattern, joined),
            np.repeat([1.0, -1.0], 3 * shared.size * np.array([joined, joined - 1])),
        )
        self.bytes = 3 * steps * shared.size * min(8 * factoriser.height, 4000)
        return [factoriser(np.concatenate([block, ones])) for block in entries.reshape(steps // joined, -1)]

    def _solved(self, blocks: list[Linear], terms: Array) -> Array:
        """Solves `stages - previous state - h * A @ (J @ stages) == terms`, by step, stage and equation."""
        found = terms.transpose(0, 2, 1).copy().reshape(len(blocks), -1, 3)
        for at, block in enumerate(blocks):
            found[at] = block.direct((found[at] + found[at - 1, :, 2:] if at else found[at]).ravel()).reshape(-1, 3)
        return found.reshape(len(terms), -1, 3).transpose(0, 2, 1)

    def _solved_back(self, blocks: list[Linear], terms: Array) -> Array:
        found = terms.transpose(0, 2, 1).copy().reshape(len(blocks), -1, 3)
        for at in reversed(range(len(blocks))):
            if at + 1 < len(blocks):
                found[at, :, 2] += found[at + 1].sum(1)
            found[at] = blocks[at].transposed(found[at].ravel()).reshape(-1, 3)
        return found.reshape(len(terms), -1, 3).transpose(0, 2, 1)

    def _increments(self, rates: Any) -> Any:
        return np.diff(self.mesh)[:, None, None] * (_COLLOCATION @ rates.reshape(len(self.mesh) - 1, 3, -1))

    def _residual(self, stages: Any, rates: Any, start: Any) -> Any:
        return stages - np.concatenate([start[None], stages[:-1, 2]])[:, None] - self._increments(rates)

    def _tangent(self, blocks: list[Linear], tangent: Array, direction: Array) -> Array:
        terms = np.zeros((len(self.mesh) - 1, 3, len(tangent)))
        if direction[: self.probe.size].any():
            terms = self._increments(
                self.probe.push(rates_at, (self.points,), np.zeros_like(self.points), direction)[1]
            )
        terms[0] += tangent
        return self._solved(blocks, terms)

    def attempt(self, tangents: Array, directions: Array, is_careful: bool) -> tuple[Array, Array]:
        blocks, stages = self._blocks(), self.points[:, 1:].reshape(len(self.mesh) - 1, 3, -1)
        # One Newton step. Without it the slope at a state would be the Jacobian times SciPy's error.
        value = stages - self._solved(
            blocks, self._residual(stages, self.probe.value(rates_at, self.points), self.start)
        )
        rows = np.array([value, *(self._tangent(blocks, *pair) for pair in zip(tangents, directions, strict=True))])
        states = np.concatenate([np.vstack([self.start, *tangents])[:, None], rows[:, :, 2]], 1)
        bends = CUBIC[3, 0] * states[:, :-1] + CUBIC[3, 1:] @ rows
        bends[0] = 0
        self._factors = blocks
        return states, bends

    def keep(self, count: int) -> None:
        if count < len(self.mesh) - 1:
            self.mesh, self.points = self.mesh[: count + 1], self.points[: 3 * count].copy()
            self._factors = self._factors[:count] if self._factors and len(self._factors) > 1 else None

    def settle(self, can_repeat: bool) -> None:
        """Keeps the factors for later, unless they are large and can be computed again."""
        self.shared.kept_bytes += self.bytes
        self._factors = None if can_repeat and self.shared.kept_bytes > _MOST_KEPT_BYTES else self._blocks()

    def push(self, tangent: Array, direction: Array) -> Array:
        return np.concatenate([tangent[None], self._tangent(self._blocks(), tangent, direction)[:, 2]])

    def pull(self, cotangents: Array) -> tuple[Array, Array]:
        terms = np.zeros((len(self.mesh) - 1, 3, cotangents.shape[1]))
        terms[:, 2] = cotangents[1:]
        terms = self._solved_back(self._blocks(), terms)
        rates = np.diff(self.mesh)[:, None, None] * (_COLLOCATION.T @ terms)
        leaves = self.probe.pull(rates_at, self.points)[1](rates.reshape(len(self.points), -1))[1]
        return cotangents[0] + terms[0].sum(0), leaves

    def _inverse(self) -> Linear:
        blocks, shape = self._blocks(), (len(self.mesh) - 1, 3, -1)
        return Linear(
            (self.points[:, 1:].size,) * 2,
            lambda v: self._solved(blocks, v.reshape(shape)).ravel(),
            lambda v: self._solved_back(blocks, v.reshape(shape)).ravel(),
        )

    def follow(self, slope: Any, start: Any) -> Any:
        """The stages are a root of their equations. Each Newton step makes one more order right."""
        inverse, times, shape = untracked(self._inverse), self.points[:, :1], (len(self.mesh) - 1, 3, -1)
        stages = self.points[:, 1:].reshape(shape)
        for _ in range(order()):
            points = np.concatenate([times.reshape(shape), stages], 2)
            rates = np.stack(
                [rates_at(slope, points[at].reshape(3, self.shared.size + 1)) for at in range(len(points))]
            )
            residual = np.ravel(self._residual(stages, rates, start))
            stages = stages - apply(residual - constant(residual), inverse, False).reshape(shape)
        return np.concatenate([start[None], stages[:, 2]])
