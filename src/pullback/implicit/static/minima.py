"""The first derivative of a small, regular minimum at which no bound binds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from pullback.api.decorator import differentiable
from pullback.api.forward import hvp
from pullback.api.gradients import grad
from pullback.implicit.calls import Given
from pullback.implicit.optima import rises
from pullback.implicit.static.sites import FAILURES, Back, Quick, Shortcut, Site, are_finite, combined, merger
from pullback.implicit.untracked import adapting
from pullback.support import keep
from pullback.support.higher_order import vanishes
from pullback.support.memory import Array

_MOST_VARIABLES = 12
# With any of these, the problem is another than the shortcut knows.
_OPTIONS = ("constraints", "loss", "nan_policy")


def _polished(
    start: Array,
    value_at: Callable[[Array], Any],
    slopes_at: Callable[[Array], Any],
    products_at: Callable[[Array, Array], Any],
) -> tuple[Array, Any, Array, list[Array]] | None:
    """By Newton's method: the optimum, the gradients there, the inverse Hessian, and the mixed second derivatives."""
    x, before, units = start, None, np.eye(len(start))
    reach = 1e-3 * (abs(start).max() + 0.1)
    for _ in range(4):
        slopes = slopes_at(x)
        matrix, *mixed = map(np.array, zip(*[products_at(x, unit) for unit in units], strict=True))
        inverse, info = lapack.dposv(matrix, units)[1:]
        if info or not (are_finite([inverse, *slopes, *mixed]) and inverse.diagonal() @ matrix.diagonal() < 1e10):
            return None
        closer = x - inverse @ slopes[0]
        if not abs(closer - start).max() <= reach:
            return None
        # Towards a degenerate optimum, each step changes the curvature.
        is_steady = before is not None and abs(inverse @ before - units).max() < 1e-4
        if (closer == x).all() or (is_steady and abs(closer - x).max() <= 1e-5 * reach):
            is_walled = x is not start and rises(value_at, start, x, matrix @ (start - x), matrix.diagonal())
            return None if is_walled else (x, slopes[1:], inverse, mixed)
        x, before = closer, matrix
    return None


def regular_minimum(function: Callable[[Given, Array], Any], start: str, is_fit: bool = False) -> Shortcut:
    """`function` gives the objective, or the residuals of a fit. The results are the place, the value and those."""

    def shortcut(site: Site, moving: tuple[int, ...], native: Any) -> Quick | None:
        if site.moves_list(moving):
            return None
        solver, arguments = site.solver, site.arguments

        merged = merger(moving, arguments.__code__.co_argcount)

        def evaluated(point: tuple[Any, ...], inputs: tuple[Any, ...]) -> Any:
            """`point` has the place and the inputs that move. The last of `inputs` lists the indices of the place."""
            given = arguments(*merged(point[1:], inputs))
            given["positions"] = inputs[-1]
            return function(given, point[0])

        def objective(point: tuple[Any, ...], inputs: tuple[Any, ...]) -> Any:
            return np.sum(evaluated(point, inputs))

        def squares(point: tuple[Any, ...], inputs: tuple[Any, ...]) -> Any:
            values = evaluated(point, inputs)
            return 0.5 * np.sum(values * values)

        def weighted(point: tuple[Any, ...], inputs: tuple[Any, ...], weights: Array) -> Any:
            return np.sum(weights * evaluated(point, inputs))

        cost = differentiable(native=native)(adapting(squares if is_fit else objective, arguments))
        gradient, product, fixed = grad(cost), hvp(cost), [None] * len(moving)
        by_residuals = grad(adapting(weighted, arguments), native=native)

        def quick(*inputs: Any) -> tuple[Any, Back] | None:
            given = arguments(*inputs)
            if (
                np.size(given.get(start, 0)) > _MOST_VARIABLES
                or given.get("jac") is True
                or any(map(given.get, _OPTIONS))
            ):
                return None
            if np.ndim(given.get("sigma", 0)) > 1 or (start and "bounds" in given):
                return None
            found = solver(**given)
            x = np.array(found[0] if isinstance(found, tuple) else found["x"], float, ndmin=1)
            moved, inputs = [inputs[at] * 1.0 for at in moving], (*keep(inputs), tuple(range(len(x))))
            try:
                with np.errstate(all="ignore"):
                    exact = _polished(
                        x,
                        lambda x: (squares if is_fit else objective)((x, *moved), inputs),
                        lambda x: gradient((x, *moved), inputs),
                        lambda x, v: product((x, *moved), (v, *fixed), inputs),
                    )
            except FAILURES:
                return None
            if exact is None:
                return None
            (x, slopes, inverse, mixed), bounds = exact, given.get("bounds")
            if bounds is not None and not bounds[0] < x[0] - 1e-6 * abs(x[0]) <= x[0] + 1e-6 * abs(x[0]) < bounds[1]:
                return None

            def back(dx: Any, dvalue: Any = 0.0, dresiduals: Any = None) -> list[Any]:
                parts = [dvalue * slope for slope in slopes]
                if not vanishes(dresiduals):
                    by_place, *more = by_residuals((x, *moved), inputs, dresiduals)
                    dx, parts = dx + by_place, [a + b for a, b in zip(parts, more, strict=True)]
                weights = -(inverse @ np.reshape(dx, -1))
                return [part + combined(weights, each) for part, each in zip(parts, mixed, strict=True)]

            return found, back

        return quick

    return shortcut
