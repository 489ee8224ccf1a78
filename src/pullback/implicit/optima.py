"""Derivatives of a minimum, from the Karush-Kuhn-Tucker conditions that hold there."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.api.forward import hvp
from pullback.api.gradients import grad
from pullback.api.jacobians import hessian, jacobian
from pullback.errors import DifferentiationError
from pullback.implicit.factors import LARGE, Singular, dense_inverse, has_changed, inverse_of
from pullback.implicit.linear import Linear, apply, largest, of_matrix, scattered
from pullback.implicit.untracked import adapting, doubted
from pullback.markers import Inert
from pullback.primitives.scipy.common import constant, untracked
from pullback.support.doubts import Doubt
from pullback.support.higher_order import order, varies
from pullback.support.memory import Array

_MOST_STEPS = 8
_FLAT = Doubt(
    "the optimum is degenerate: the objective has no curvature there in some direction, so its place has no derivative",
    "remove redundant parameters or add a small penalty; the minimum's value can be differentiated once as it is",
)
_WEAK = Doubt(
    "the optimum is degenerate: a bound or a constraint is just about to bind, so its place has a kink",
    "move that bound, or remove it",
)


def _not_optimal(why: str) -> DifferentiationError:
    return DifferentiationError(
        f"the solver stopped at a point that is not an optimum: {why}",
        "tighten its tolerances or allow more iterations; if the objective has a kink there, smooth it or state it as "
        "a constraint; to differentiate a fixed number of steps, write them as a loop",
    )


def rises(objective: Callable[[Array], Any], found: Array, exact: Array, slope: Array, curvatures: Array) -> bool:
    """Whether there is a wall between the solver's point and Newton's, as a penalty that is switched on makes.

    It must be far more than the slope and the curvature explain, and than the noise of a solver inside the objective.
    """
    before, step = float(objective(found.copy())), np.abs(exact - found)
    explained = 10 * np.abs(slope) @ step + curvatures @ (step + 1e-3 * np.abs(found)) ** 2
    return not float(objective(exact.copy())) - before <= explained + 1e-3 * abs(before) + 1e-14 * curvatures.sum()


class _Model:
    """The quadratic programme at one point. The unknowns are a step in `x`, and then the multipliers."""

    def __init__(self, optimum: Optimum) -> None:
        x, lagrangian, constraints = optimum.x.copy(), optimum.lagrangian, optimum.constraints
        self.size, self.slack = x.size, constraints(x) if constraints else np.zeros(0)
        self.normals = jacobian(constraints)(x) if constraints else np.zeros((0, x.size))
        self.slope = grad(lagrangian)(x, np.zeros(self.slack.size))
        if not (np.isfinite(self.slope).all() and np.isfinite(self.normals).all()):
            raise _not_optimal("the gradient there is not finite")

    def curve(self, lagrangian: Any, x: Array, weights: Array) -> None:
        self.dense = hessian(lagrangian)(x, weights) if x.size <= LARGE else None
        product = hvp(lagrangian)
        self.bent = (lambda v: product(x, v, weights)) if self.dense is None else self.dense.__matmul__
        typical = largest(self.bent(scattered(x.size))) if self.dense is None else 0.0
        self.diagonal = np.full(x.size, typical) if self.dense is None else np.abs(np.diag(self.dense))

    def moved(self, lagrangian: Any, x: Array, weights: Array) -> _Model:
        """With the curvature at another point, by its products alone."""
        made, product = copy.copy(self), hvp(lagrangian)
        made.dense, made.bent = None, lambda v: product(x, v, weights)
        return made

    def system(self, free: Array, held: Array) -> tuple[Linear, Array | None]:
        """The symmetric matrix for the free variables and the constraints that bind."""
        normals, count = self.normals[held][:, free], int(free.sum())
        if self.dense is not None:
            matrix = np.block([[self.dense[free][:, free], -normals.T], [-normals, np.zeros((len(normals),) * 2)]])
            return of_matrix(matrix), matrix

        def product(v: Array) -> Array:
            step = np.zeros(self.size)
            step[free] = v[:count]
            return np.concatenate([self.bent(step)[free] - v[count:] @ normals, -normals @ v[:count]])

        return Linear((count + len(normals),) * 2, product, product), None


class Optimum(Inert):
    """The exact optimum near the solver's, found by Newton's method with an active set.

    `side` is -1 or 1 for a variable at a bound, and `held` marks the constraints that bind. `flaw` is set if only the
    objective's value has a derivative.
    """

    def __init__(
        self, lagrangian: Any, constraints: Any, is_equality: Array, bounds: Any, found: Array, succeeded: bool
    ) -> None:
        self.lagrangian, self.constraints, self.is_equality = lagrangian, constraints, is_equality
        self.low, self.high = (np.broadcast_to(np.asarray(each, float), found.shape) for each in bounds)
        self.x, self.scale = found.astype(float), largest(found) + 1e-3
        self.flaw: Doubt | None = None
        self.reach = (1e-2 if succeeded else 1e-3) * (largest(found) + 0.1)
        with np.errstate(all="ignore"):
            self._settle(found)

    @property
    def free(self) -> Array:
        return self.side == 0  # type: ignore[no-any-return]

    def _guess(self, model: _Model) -> None:
        """An interior-point method stops short of what binds, so all that is near and pushed against counts."""
        x, near = self.x, self.reach / 10
        self.side = np.where(x - self.low <= self.high - x, -1 * (x - self.low <= near), 1 * (self.high - x <= near))
        self.held = self.is_equality | (model.slack <= near * np.abs(model.normals).sum(1))
        if not self.held.any():
            self.side[(self.side * model.slope > 0) & (self.low < self.high)] = 0
        self.weights = np.zeros(model.slack.size)
        if self.held.any():
            self.weights[self.held] = np.linalg.lstsq(model.normals[self.held][:, self.free].T, model.slope[self.free])[
                0
            ]

    def _solve(self, model: _Model) -> Array:
        """The step to the model's stationary point on the active set. It sets the multipliers."""
        free, held = self.free, self.held
        step = np.where(free, 0, np.where(self.side < 0, self.low, self.high) - self.x)
        slope = model.slope + model.bent(step) if step.any() else model.slope
        residual = np.concatenate([slope[free], -(model.slack + model.normals @ step)[held]])
        self.matrix, dense = model.system(free, held)
        self.is_singular = False
        try:
            self.inverse = (
                self.matrix if not residual.size else inverse_of(self.matrix) if dense is None else dense_inverse(dense)
            )
            solution = -apply(residual, self.inverse, False)
        except Singular:
            if dense is None or not np.isfinite(dense).all():
                raise DifferentiationError(_FLAT.reason, _FLAT.remedy) from None
            solution, self.is_singular = np.linalg.lstsq(dense, -residual, 1e-12)[0], True
            if largest(dense @ solution + residual) > 1e-3 * largest(residual):
                raise _not_optimal("the objective still falls, and has no curvature to stop it") from None
        step[free], self.weights = solution[: free.sum()], np.zeros(held.size)
        self.weights[held] = solution[free.sum() :]
        return step

    def _step(self, model: _Model) -> Array:
        """Solves the model, changing the active set until nothing is violated and nothing pulls the wrong way."""
        for _ in range(20):
            step, tiny = self._solve(model), 1e-9 * self.scale
            x, slack, sizes = self.x + step, model.slack + model.normals @ step, np.abs(model.normals).sum(1)
            # How far each bound and constraint holds the optimum back, and how far it is from doing so.
            pushes = self.side * (self.weights @ model.normals - model.slope - model.bent(step))
            pulls, limits = self.weights * sizes, tiny * model.diagonal
            strengths = np.abs(model.normals) @ limits / np.maximum(sizes, 1e-300)
            is_bound, is_binding = ~self.free & (self.low < self.high), self.held & ~self.is_equality
            gaps, edge = np.minimum(x - self.low, self.high - x), 1e-9 * np.abs(x)
            flips = (is_bound & (pushes < -limits)) | (self.free & (gaps < -edge))
            changes = (is_binding & (pulls < -strengths)) | (~self.held & (slack < -tiny * sizes))
            if not (flips.any() or changes.any()):
                is_weak = np.any((is_bound & (pushes <= limits)) | (self.free & (gaps <= edge)))
                is_weak |= np.any((is_binding & (pulls <= strengths)) | (~self.held & (slack <= tiny * sizes)))
                self.flaw = _FLAT if self.is_singular else _WEAK if is_weak else None
                return step
            self.side = np.where(flips, np.where(self.free, np.where(x < self.low, -1, 1), 0), self.side)
            self.held = self.held ^ changes
        raise _not_optimal("no set of bounds and constraints holds it there")

    def _settle(self, found: Array) -> None:
        before: Any = None
        for count in range(_MOST_STEPS):
            model = _Model(self)
            if not count:
                self._guess(first := model)
            model.curve(self.lagrangian, self.x.copy(), weights := self.weights.copy())
            step = self._step(model)
            self.x, size = self.x + step, largest(step) / self.scale
            if not largest(self.x - found) <= self.reach:
                raise _not_optimal(f"Newton's method moves it by {largest(self.x - found):.2g}")
            active = (*self.side, *self.held)
            is_stalled = before is not None and before[0] == active and before[1] / 2 < size <= 1e-5
            is_steady = largest(self.weights - weights) <= 1e-6 * largest(weights) or count > 1
            is_close = is_steady and (size <= 1e-8 or is_stalled)
            # Towards a degenerate optimum Newton's method is slow, and each step changes the curvature.
            if (is_close or count == _MOST_STEPS - 1) and size and self.matrix.shape[0] and not self.is_singular:
                after = model.moved(self.lagrangian, self.x.copy(), self.weights).system(self.free, self.held)[0]
                if has_changed(self.matrix, self.inverse, after):
                    self.flaw, is_close = _FLAT, True
            if is_close:
                if rises(lambda x: self.lagrangian(x, 0 * self.weights), found, self.x, first.slope, first.diagonal):
                    raise _not_optimal("the objective jumps up next to it")
                return self._require_minimum(model)
            before = active, size
        raise _not_optimal("Newton's method does not converge from it")

    def _require_minimum(self, model: _Model) -> None:
        free, normals = self.free, model.normals[self.held][:, self.free]
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        if normals.shape[0] and (not lengths.all() or np.linalg.matrix_rank(normals / lengths, 1e-10) < len(normals)):
            raise DifferentiationError(
                "the optimum is degenerate: the bounds and constraints that bind there are not independent",
                "remove the redundant ones",
            )
        if model.dense is None:
            # Inverse iteration finds the least curvature, which is the likeliest to be negative.
            v = np.concatenate([scattered(int(free.sum())), np.zeros(len(normals))])
            v[: free.sum()] = apply(v, self.inverse, False)[: free.sum()]
            least = float(v @ apply(v, self.inverse, False))
        else:
            units = np.sqrt(np.where(model.diagonal > 0, model.diagonal, 1)[free])
            basis = np.linalg.svd(normals / units)[2][len(normals) :] if len(normals) else np.eye(len(units))
            reduced = basis @ (model.dense[free][:, free] / np.outer(units, units)) @ basis.T
            least = float(np.linalg.eigvalsh(reduced).min(initial=1))
            self.flaw = _FLAT if least < 1e-13 else self.flaw
        if least < (0 if model.dense is None else -1e-6):
            raise _not_optimal("it is a saddle or a maximum")

    def spread_inverse(self) -> Linear:
        """On all the variables and multipliers, with zeros for those that the active set leaves out."""
        inverse, kept = self.inverse, np.concatenate([self.free, self.held])

        def solve(v: Array) -> Array:
            found = np.zeros(kept.size)
            found[kept] = apply(v[kept], inverse, False)
            return found

        return Linear((kept.size, kept.size), solve, solve)


def minimum(
    objective: Callable[[Any], Any],
    found: Any,
    call: Any,
    bounds: tuple[Any, Any] = (-np.inf, np.inf),
    constraints: Callable[[Any], Any] | None = None,
    is_equality: Any = (),
    succeeded: bool = True,
) -> tuple[Any, Any]:
    """The exact minimiser near the vector `found`, and the objective there. `constraints(x)` are zero or positive.

    `call` holds all that the solver was given. The place of a degenerate optimum may depend on any of that.
    """

    def lagrangian(x: Any, weights: Any) -> Any:
        return objective(x) if constraints is None else objective(x) - np.sum(weights * constraints(x))

    is_equality = np.asarray(is_equality, bool)
    optimum = untracked(Optimum, adapting(lagrangian, objective), constraints, is_equality, bounds, found, succeeded)
    x, weights = optimum.x, optimum.weights
    if varies(bounds):
        x = np.where(optimum.side < 0, bounds[0], np.where(optimum.side > 0, bounds[1], x))
    if optimum.flaw:
        if order() > 1:
            raise DifferentiationError(optimum.flaw.reason, optimum.flaw.remedy)
        # The envelope theorem needs no curvature.
        return doubted(x, (lagrangian, bounds, call), optimum.flaw), lagrangian(x, weights)
    inverse, slope = untracked(optimum.spread_inverse), grad(lagrangian)
    # Each Newton step with the matrix held fixed makes one more order of derivatives right.
    for _ in range(order()):
        residual = slope(x, weights) if constraints is None else np.concatenate([slope(x, weights), -constraints(x)])
        step = apply(residual - constant(residual), inverse, False)
        x, weights = x - step[: x.size], weights - step[x.size :]
    return x, objective(x)
