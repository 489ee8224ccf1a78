"""`fixed_point`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from pullback import tree
from pullback.api.gradients import pullback
from pullback.api.trees import destructure, tree_map
from pullback.errors import ArgumentTypeError, DifferentiationError, describe, require_callable
from pullback.implicit.linear import Linear, apply
from pullback.markers import stop_gradient
from pullback.primitives.registry import non_differentiable
from pullback.support.higher_order import order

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
        return destructure(tree_map(_second, solution, step(rebuild(x), *args)))[0] - x

    # Each Newton step from the solution, with the Jacobian held fixed, makes one more order of derivatives right.
    inverse, x = _inverse(moved, start, tol, max_iter), start
    for _ in range(order()):
        residual = moved(x)
        x = x + apply(residual - stop_gradient(residual), inverse, False)
    return rebuild(x)  # type: ignore[no-any-return]


def _second(_: Any, leaf: Any) -> Any:
    return leaf


def _floats(x: Any) -> dict[tree.Path, Any]:
    return {path: np.array(leaf) for path, leaf in tree.flatten(x, "the state", strict=True)[1].items()}


def _largest(arrays: Iterable[Any]) -> float:
    return float(np.max([np.max(np.abs(each), initial=0) for each in arrays], initial=0))


def _iterated(step: Any, x: Any, args: tuple[Any, ...], tol: float, max_iter: int) -> Any:
    require_callable(step, "write fixed_point(step, x0, *args)")
    x, change = stop_gradient(x), np.inf
    before = _floats(x)
    for _ in range(max_iter):
        x = step(x, *args)
        after = _floats(x)
        is_alike = {path: leaf.shape for path, leaf in after.items()} == {p: leaf.shape for p, leaf in before.items()}
        change = _largest(leaf - before[path] for path, leaf in after.items()) if is_alike else np.inf
        if not after:
            raise ArgumentTypeError(f"{describe(step)} returns no floats", "return the next state")
        if change <= max(_attainable(tol, leaf) for leaf in after.values()) * (1 + _largest(after.values())) < np.inf:
            return stop_gradient(x)
        before = after
    raise NotConverged(
        f"{describe(step)} has not converged in {max_iter} steps: the last changed it by {change:.3g}",
        "raise max_iter or tol, or damp the step",
    )


def _attainable(tol: float, x: Any) -> float:
    return max(tol, 4 * float(np.finfo(x.dtype).eps))


def _series(linear: Callable[[Any], Any], v: Any, tol: float, max_iter: int) -> Any:
    """Solves `v + linear(u) == 0` by iteration, which converges as the fixed point's own does."""
    u, term, tol = v.copy(), v, _attainable(tol, v)
    if not np.isfinite(v).all():
        return u
    # A start near the solution converges in few steps, but the derivative always starts from afar.
    for _ in range(max(max_iter, 10_000)):
        term = term + linear(term)
        u += term
        sizes = np.abs(u)
        if not np.isfinite(sizes).all():
            break
        # Entry by entry, since a small one may belong to another argument than the large ones.
        if np.all(np.abs(term) <= tol * (sizes + tol * np.max(sizes))):
            return u
    if _largest([term]) <= tol * _largest([u]) < np.inf:
        return u
    raise NotConverged(
        "the derivative of a fixed point does not converge, so the step does not contract there",
        "damp the step, or solve the equation with scipy.optimize.root",
    )


def _transposed(function: Any, x: Any) -> Callable[[Any], Any]:
    """The transposed Jacobian, on the conjugated cotangents of rules."""
    _, back = pullback(function, x)
    return lambda u: np.conjugate(back(np.conjugate(u))[0])


def _inverse(moved: Callable[[Any], Any], x: Any, tol: float, max_iter: int) -> Linear:
    """Minus the inverse of the Jacobian."""
    transposed = _transposed(moved, x)
    # Reverse mode never needs the Jacobian itself.
    direct = functools.cache(lambda: _transposed(transposed, np.ones_like(x)))
    return Linear(
        (x.size, x.size), lambda v: _series(direct(), v, tol, max_iter), lambda v: _series(transposed, v, tol, max_iter)
    )


non_differentiable(_iterated, _inverse)
