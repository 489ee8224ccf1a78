"""Derivatives of a simple root, by the implicit function theorem."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.api.forward import pushforward
from pullback.api.gradients import pullback
from pullback.errors import DifferentiationError
from pullback.implicit.factors import Singular, has_changed, inverse_of
from pullback.implicit.linear import Linear, apply, largest, scattered
from pullback.implicit.untracked import adapting
from pullback.primitives.registry import non_differentiable
from pullback.primitives.scipy.common import constant, refuse
from pullback.support.higher_order import order

# The Newton step from a root is rounding and the solver's tolerance. From a point that is none, it is large.
FARTHEST = 1e-3
# A Newton step from a root that was found to the usual tolerances is shorter than this, relative to the root.
NEAR = 1e-6


def _no_root() -> DifferentiationError:
    return DifferentiationError("the solver stopped at a point that is not a root", "start it closer to the root")


def _require_progress(step: float, second: float, size: float) -> None:
    """Where the function jumps across zero, a second Newton step is no shorter than the first."""
    if step > NEAR * (1 + size) and not second < step / 2:
        raise DifferentiationError(
            "the solver stopped at a point that is not a root: the function jumps across zero there, or is noisy",
            "solve for the place of the jump itself, or tighten the tolerances inside the function",
        )


def bears_out(unit_change: Callable[[Any], Any], root: Any, direction: Any = 1.0) -> bool:
    """Whether the function changes as its Jacobian says. Where it is mere rounding, any point may pass for a root.

    `unit_change` gives the function at a point, less that at the root, over the Jacobian.
    """
    size = abs(root) if isinstance(root, float) else largest(root)
    for length in [share * scale for scale in (1 + size, size) for share in (1e-6, 1e-3, 1e-9, 1e-12)]:
        changes = []
        for step in (length * direction, -length * direction):
            try:
                changes.append(unit_change(root + step) - step)
            except (ArithmeticError, ValueError, TypeError):
                continue
            # Between the two sides, the curvature cancels.
            error = changes[0] if len(changes) == 1 else np.minimum(abs(changes[1]), abs(changes[0] - changes[1]) / 2)
            if (abs(error) if isinstance(error, float) else largest(error)) < 0.3 * length:
                return True
    return False


def _lost_in_rounding() -> DifferentiationError:
    return DifferentiationError(
        "the solver stopped where the function is lost in rounding, so there may be no finite root or optimum",
        "check that a solution exists for these data, or fix a parameter that they do not determine",
    )


def _not_simple(what: str) -> DifferentiationError:
    remedy = "solve an equation that has one simple root there, with as many equations as unknowns"
    return DifferentiationError(f"the equation's Jacobian {what}", remedy)


def _linearised_at(residual: Any, x: Any) -> tuple[Any, Linear]:
    value, back = pullback(residual, x)
    if value.size != x.size:
        raise _not_simple("is not square")
    if value.dtype.kind != "f":
        raise _not_simple("is zero, or complex")
    # The user's function may have changed by the time that a product is wanted, but its reverse pass has not.
    again = functools.cache(lambda: pullback(lambda u: back(u)[0], np.ones(x.size))[1])
    return value, Linear((x.size, x.size), lambda v: again()(v)[0], lambda u: back(u)[0])


def _inverse(residual: Any, root: Any) -> Linear:
    """Of the residual's Jacobian at the root."""
    value, slope = _linearised_at(residual, root)
    try:
        inverse = inverse_of(slope)
    except Singular:
        raise _not_simple("at the solution is singular") from None
    step = apply(value, inverse, False)
    if not largest(step) <= FARTHEST * (1 + largest(root)):
        raise _no_root()
    start = value
    if np.any(root - step != root):
        value, closer = _linearised_at(residual, root - step)
        if has_changed(slope, inverse, closer):
            raise _not_simple("vanishes towards the solution")
        _require_progress(largest(step), largest(apply(value, inverse, False)), largest(root))
    weakest = apply(scattered(root.size), inverse, False)
    with np.errstate(all="ignore"):
        if root.size and not bears_out(
            lambda x: apply(np.nan_to_num(residual(x) - start), inverse, False), root, weakest / largest(weakest)
        ):
            raise _lost_in_rounding()
    return inverse


def require_simple(residual: Any, linearised: Any, root: float, value: Any, slope: Any, reach: Any) -> None:
    """The checks of `_inverse`, for one equation. `linearised` gives the value and the slope at a point."""
    if not (slope and math.isfinite(slope)):
        raise _not_simple("at the solution is singular")
    if not abs(step := value / slope) <= (reach or 0) + FARTHEST * (1 + abs(root)):
        raise _no_root()
    start = value
    if root - step != root:
        value, closer = linearised(float(root - step))
        # Near a multiple root, a Newton step at least halves the slope.
        if not abs(closer - slope) < 0.4 * abs(slope):
            raise _not_simple("vanishes towards the solution")
        _require_progress(abs(step), abs(value / slope), abs(root))
    with np.errstate(all="ignore"):
        if not bears_out(lambda x: (residual(x) - start) / slope, float(root)):
            raise _lost_in_rounding()


def slope_at_root(residual: Any, root: float, reach: Any) -> float:
    value, slope = pushforward(residual, (root,), (1.0,))
    require_simple(residual, lambda x: pushforward(residual, (x,), (1.0,)), root, value, slope, reach)
    return float(slope)


non_differentiable(_inverse, slope_at_root)


def following(root: Any, residual: Any, function: Any) -> Any:
    """`root`, with the derivatives that keep `residual` at zero. Each Newton step makes one more order right."""
    shape = np.shape(root)

    def flat(x: Any) -> Any:
        return np.ravel(residual(x.reshape(shape).copy()))

    if np.iscomplexobj(root):
        refuse(
            "a complex root of coupled equations, or one that is not simple,", "solve for its real and imaginary parts"
        )
    x = np.array(root, float).reshape(-1)
    inverse = _inverse(adapting(flat, function), x)
    for _ in range(order()):
        value = flat(x)
        x = x - apply(value - constant(value), inverse, False)
    return x.reshape(shape)
