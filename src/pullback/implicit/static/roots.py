"""The first derivative of a simple root of a few equations, from compiled gradients of those."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.linalg import lapack

from pullback.implicit.following import NEAR, bears_out
from pullback.implicit.linear import largest, scattered
from pullback.implicit.static.sites import FAILURES, Back, Quick, Shortcut, Site, are_finite, combined, scaled
from pullback.support.memory import Array

# The share of itself by which that step may change the slope. Near a multiple root it changes by half at least.
_STEADY = 1e-3
_MOST_EQUATIONS = 12


def scalar_root(name: str, field: str = "") -> Shortcut:
    """`name` is the callback's parameter, and `field` the root's in the result."""

    def shortcut(site: Site, moving: tuple[int, ...], native: Any) -> Quick:
        solver, arguments = site.solver, site.arguments

        def residual(x: float, *inputs: Any) -> float:
            return float(arguments(*inputs)[name](x))

        linearised = site.linearised(residual, (0,), moving, native)

        def quick(*inputs: Any) -> tuple[Any, Back] | None:
            given = arguments(*inputs)
            found = solver(**given)
            if not isinstance(root := getattr(found, field) if field else found, float):
                return None
            try:
                root = float(root)
                value, (slope, *slopes) = linearised(root, *inputs)
                step = float(value) / float(slope)
                if not (abs(step) <= NEAR * (1 + abs(root)) and are_finite([slope, *slopes])):
                    return None
                if root - step != root and not abs(linearised(root - step, *inputs)[1][0] / slope - 1) < _STEADY:
                    return None
                # The first try of `bears_out`, since programs call these in loops.
                length = 1e-6 * (1 + abs(root))
                if not abs((float(given[name](root + length)) - value) / slope - length) < 0.3 * length:
                    return None
            except FAILURES:
                return None
            return found, functools.partial(scaled, slopes, -1 / slope)

        return quick

    return shortcut


def small_system(name: str, field: str = "") -> Shortcut:
    """As `scalar_root`, for a vector. Its reverse pass combines the gradients of the equations."""

    def shortcut(site: Site, moving: tuple[int, ...], native: Any) -> Quick:
        solver, arguments = site.solver, site.arguments

        def equation(x: Array, at: int, *inputs: Any) -> Any:
            values = np.array(arguments(*inputs)[name](x), float).ravel()
            if len(values) != len(x):
                raise ValueError
            return values[at]

        linearised = site.linearised(equation, (0,), moving, native)

        def quick(*inputs: Any) -> tuple[Any, Back] | None:
            given = arguments(*inputs)
            if not 0 < np.size(given["x0"]) <= _MOST_EQUATIONS:
                return None
            found = solver(**given)
            root = found[field] if field else found
            try:
                values, rows = zip(*[linearised(root, at, *inputs) for at in range(len(root))], strict=True)
                matrix, *slopes = map(np.array, zip(*rows, strict=True))
                inverse, info = lapack.dgesv(matrix, np.eye(len(root)))[2:]
                if info or not (are_finite([inverse, matrix, *slopes]) and (abs(inverse) @ abs(matrix)).max() < 1e8):
                    return None
                step = inverse @ values
                if not (abs(step) <= NEAR * (1 + abs(root))).all():
                    return None
                if ((closer := root - step) != root).any():
                    after = [linearised(closer, at, *inputs)[1][0] for at in range(len(root))]
                    if not abs(inverse @ (after - matrix)).max() < _STEADY:
                        return None
                weakest = inverse @ scattered(len(root))
                if not bears_out(
                    lambda x: inverse @ (np.ravel(given[name](x)) - values), root, weakest / largest(weakest)
                ):
                    return None
            except FAILURES:
                return None

            def back(dy: Array) -> list[Any]:
                weights = -dy @ inverse
                return [combined(weights, each) for each in slopes]

            return found, back

        return quick

    return shortcut
