"""`scipy.optimize.elementwise.find_root`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import elementwise

from pullback.api.forward import pushforward
from pullback.implicit.untracked import withheld
from pullback.primitives.registry import composite, sample
from pullback.primitives.scipy.agreement import with_value
from pullback.primitives.scipy.common import constant, untracked
from pullback.support.higher_order import order


def _slopes(residual: Any, result: Any) -> Any:
    """NaN for the equations that were not solved, or whose root is not simple."""
    slope = pushforward(residual, (result.x,), (np.ones_like(result.x)[()],))[1]
    return np.where(result.success & (slope != 0), slope, np.nan)[()]


@composite(elementwise.find_root, samples=lambda: [sample(lambda x, c: x**3 - c, (0, 3), args=(np.arange(1, 3),))])
def find_root(f: Any, init: Any, /, *, args: Any = (), **options: Any) -> Any:
    result = untracked(elementwise.find_root, f, constant(init), args=constant(args), **options)
    extra = [np.broadcast_to(each, np.shape(result.x)) for each in (args if np.iterable(args) else (args,))]

    def residual(x: Any) -> Any:
        return f(x, *extra)

    slope, x = untracked(_slopes, residual, result), result.x
    for _ in range(order()):
        value = residual(x)
        x = with_value(x - value / slope, result.x, 1)
    result.x = x
    for key in ("bracket", "f_bracket"):
        result[key] = tuple([withheld(end, f"`{key}` of find_root") for end in result[key]])
    return result
