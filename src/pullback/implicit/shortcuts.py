"""First derivatives of the solvers that programs call in loops, from a few compiled gradients of the callback.

Each takes the easy case alone, and gives None for any other. The solver's rule then decides, and words any refusal.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from pullback.api.gradients import value_and_grad
from pullback.implicit.panels import COUNTS, TOLERANCE, whole_rule
from pullback.implicit.sites import Arguments, Back, Quick, Shortcut
from pullback.implicit.untracked import adapting
from pullback.primitives.registry import Function
from pullback.support.memory import Array

# A Newton step from a root that was found to the usual tolerances is shorter than this, relative to the root.
_NEAR = 1e-6
# The share of itself by which that step may change the slope. Near a multiple root it changes by half at least.
_STEADY = 1e-3
_MOST_EQUATIONS = 12
_FAILURES = (ArithmeticError, ValueError, TypeError)


def _scaled(slopes: Sequence[Any], factor: float, dy: Any, *_: Any) -> list[Any]:
    return [dy * factor * slope for slope in slopes]


def _are_finite(slopes: Sequence[Any]) -> bool:
    return math.isfinite(sum([np.vdot(each, each) if type(each) is np.ndarray else each for each in slopes]))


def scalar_root(name: str, field: str = "") -> Shortcut:
    """`name` is the callback's parameter, and `field` the root's in the result."""

    def shortcut(solver: Function, arguments: Arguments, moving: tuple[int, ...], native: Any) -> Quick:
        def residual(x: float, *inputs: Any) -> float:
            return float(arguments(*inputs)[name](x))

        linearised = value_and_grad(adapting(residual, arguments), (0, *(1 + at for at in moving)), native=native)

        def quick(*inputs: Any) -> tuple[Any, Back] | None:
            found = solver(**arguments(*inputs))
            if not isinstance(root := getattr(found, field) if field else found, float):
                return None
            try:
                root = float(root)
                value, (slope, *slopes) = linearised(root, *inputs)
                step = float(value) / float(slope)
                if not (abs(step) <= _NEAR * (1 + abs(root)) and _are_finite([slope, *slopes])):
                    return None
                if root - step != root and not abs(linearised(root - step, *inputs)[1][0] / slope - 1) < _STEADY:
                    return None
            except _FAILURES:
                return None
            return found, functools.partial(_scaled, slopes, -1 / slope)

        return quick

    return shortcut


def small_system(name: str, field: str = "") -> Shortcut:
    """As `scalar_root`, for a vector. Its reverse pass combines the gradients of the equations."""

    def shortcut(solver: Function, arguments: Arguments, moving: tuple[int, ...], native: Any) -> Quick:
        def equation(x: Array, at: int, *inputs: Any) -> Any:
            values = np.array(arguments(*inputs)[name](x), float).ravel()
            if len(values) != len(x):
                raise ValueError
            return values[at]

        linearised = value_and_grad(adapting(equation, arguments), (0, *(2 + at for at in moving)), native=native)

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
                if info or not (_are_finite([inverse, matrix, *slopes]) and (abs(inverse) @ abs(matrix)).max() < 1e8):
                    return None
                step = inverse @ values
                if not (abs(step) <= _NEAR * (1 + abs(root))).all():
                    return None
                if ((closer := root - step) != root).any():
                    after = [linearised(closer, at, *inputs)[1][0] for at in range(len(root))]
                    if not abs(inverse @ (after - matrix)).max() < _STEADY:
                        return None
            except _FAILURES:
                return None

            def back(dy: Array) -> list[Any]:
                weights = -dy @ inverse
                return [(weights @ each.reshape(len(each), -1)).reshape(each.shape[1:])[()] for each in slopes]

            return found, back

        return quick

    return shortcut


@functools.cache
def _rule(count: int, has_start: bool, has_end: bool) -> tuple[Array, Array]:
    """Nodes with weights for the integral, and with those for its error. An infinite range starts from 0."""
    nodes, *weights = whole_rule(count)
    if not (has_start and has_end):
        half = 0.5 if has_start or has_end else 1.0
        s = half * (nodes + has_start - has_end)
        nodes, weights = s / (1 - s * s), [half * each * (1 + s * s) / (1 - s * s) ** 2 for each in weights]
    return np.array([nodes, weights[0]]), np.array([nodes, weights[1]])


def _is_resolved(errors: Sequence[Any], slopes: Sequence[Any]) -> bool:
    pairs = zip(np.concatenate(errors, None).tolist(), np.concatenate(slopes, None).tolist(), strict=True)
    return all([abs(error) <= TOLERANCE * abs(slope) < math.inf for error, slope in pairs])


def smooth_integral(solver: Function, arguments: Arguments, moving: tuple[int, ...], native: Any) -> Quick:
    """For `quad`, if one Gauss's rule resolves the integrand and each of its derivatives."""

    def weighted(rule: Array, *inputs: Any) -> Any:
        given = arguments(*inputs)
        a, b, total = float(given["a"]), float(given["b"]), 0.0
        if math.isinf(a) or math.isinf(b):
            origin, scale = a if math.isfinite(a) else b if math.isfinite(b) else 0.0, 1.0
        else:
            origin, scale = (a + b) / 2, (b - a) / 2
        for at in range(rule.shape[1]):
            total += rule[1, at] * float(given["func"](float(origin + scale * rule[0, at])))
        return scale * total

    linearised = value_and_grad(adapting(weighted, arguments), tuple(1 + at for at in moving), native=native)

    def quick(*inputs: Any) -> tuple[Any, Back] | None:
        given = arguments(*inputs)
        if "points" in given:
            return None
        found, ends = solver(**given), (math.isfinite(given["a"]), math.isfinite(given["b"]))
        try:
            for count in COUNTS if all(ends) or given["a"] < given["b"] else ():
                for_value, for_error = _rule(count, *ends)
                total, slopes = linearised(for_value, *inputs)
                if abs(total - found[0]) <= 100 * TOLERANCE * abs(total):
                    error, errors = linearised(for_error, *inputs)
                    if abs(error) <= TOLERANCE * abs(total) and _is_resolved(errors, slopes):
                        return found, functools.partial(_scaled, slopes, 1.0)
        except _FAILURES:
            pass
        return None

    return quick
