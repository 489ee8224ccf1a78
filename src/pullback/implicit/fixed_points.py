"""`fixed_point`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pullback.api.gradients import pullback
from pullback.api.trees import destructure
from pullback.controls import stop_gradient
from pullback.errors import DifferentiationError, describe, require_callable
from pullback.implicit.untracked import order
from pullback.rules.registry import flat, rule, sample
from pullback.rules.samples import real
from pullback.wrappers import Inert

T = TypeVar("T")


class NotConverged(DifferentiationError, RuntimeError):
    pass


def fixed_point(step: Callable[..., T], x0: T, /, *args: Any, tol: float = 1e-10, max_iter: int = 10_000) -> T:
    """Iterate `x = step(x, *args)` until no float changes by more than `tol` times (1 + the largest).

    It is differentiated from the equation `x == step(x, *args)`, in memory that does not grow with the steps.
    """
    solution = _iterated(step, x0, args, tol, max_iter)
    if not order():
        return solution  # type: ignore[no-any-return]
    start, rebuild = destructure(solution)

    def moved(x: Any) -> Any:
        return destructure(step(rebuild(x), *args))[0] - x

    # Each Newton step from the solution, with the Jacobian held fixed, makes one more order of derivatives right.
    inverse, x = _inverse(moved, start, tol, max_iter), start
    for _ in range(order()):
        residual = moved(x)
        x = x + apply(residual - stop_gradient(residual), inverse)
    return rebuild(x)  # type: ignore[no-any-return]


def _iterated(step: Any, x: Any, args: tuple[Any, ...], tol: float, max_iter: int) -> Any:
    require_callable(step, "write fixed_point(step, x0, *args)")
    x, change = stop_gradient(x), np.inf
    before = destructure(x)[0]
    for _ in range(max_iter):
        x = step(x, *args)
        after = destructure(x)[0]
        change = np.max(np.abs(after - before), initial=0) if after.shape == before.shape else np.inf
        if change <= _attainable(tol, after) * (1 + np.max(np.abs(after), initial=0)) < np.inf:
            return stop_gradient(x)
        before = after
    raise NotConverged(
        f"{describe(step)} has not converged in {max_iter} steps: the last changed it by {change:.3g}",
        "raise max_iter or tol, or damp the step",
    )


def _attainable(tol: float, x: Any) -> float:
    return max(tol, 4 * float(np.finfo(x.dtype).eps))


class Inverse(Inert):
    """Solves `v + linear(u) == 0` by iteration, which converges as the fixed point's own does.

    Without `linear`, it is found from the transpose when first needed, which in reverse mode is never.
    """

    transpose: Inverse

    def __init__(self, linear: Callable[[Any], Any] | None, tol: float, max_iter: int) -> None:
        self.linear, self.tol, self.max_iter = linear, tol, max_iter

    def solve(self, v: Any) -> Any:
        u = v.copy()
        if not v.any() or not np.isfinite(v).all():
            return u
        self.linear = self.linear or _transposed(self.transpose.linear, np.ones_like(v))
        # A start near the solution converges in few steps, but the derivative always starts from afar.
        for _ in range(max(self.max_iter, 10_000)):
            change = v + self.linear(u)
            u += change
            if np.max(np.abs(change)) <= _attainable(self.tol, u) * np.max(np.abs(u)) < np.inf:
                return u
        raise NotConverged(
            "the derivative of a fixed point does not converge, so the step does not contract there",
            "damp the step, or solve the equation with scipy.optimize.root",
        )


def _transposed(function: Any, x: Any) -> Callable[[Any], Any]:
    """The transposed Jacobian, on the conjugated cotangents of rules."""
    _, back = pullback(function, x)
    return lambda u: np.conjugate(back(np.conjugate(u))[0])


def _inverse(moved: Callable[[Any], Any], x: Any, tol: float, max_iter: int) -> Inverse:
    inverse, transpose = Inverse(None, tol, max_iter), Inverse(_transposed(moved, x), tol, max_iter)
    inverse.transpose, transpose.transpose = transpose, inverse
    return inverse


def apply(v: Any, inverse: Inverse) -> Any:
    return inverse.solve(v)


flat(_iterated, _inverse)


@rule(apply, samples=lambda: [sample(real(3), _inverse(lambda x: 0.3 * x[::-1] * [1, 2, 0] - x, real(3), 1e-13, 99))])
def _apply(dy: Any, y: Any, v: Any, inverse: Inverse) -> Any:
    return apply(dy, inverse.transpose)
