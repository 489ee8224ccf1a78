"""Many integrals at once by the tanh-sinh rule.

The nodes are constants, so differentiating this code differentiates under the integral sign, at any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Integrands = Callable[..., Sequence[Any]]

# Halving the step about squares the error, so estimates that agree this well leave only rounding.
_AGREEMENT = 1e-9
_NEGLIGIBLE_LOG = -50.0
_BLOCK = 256


def _level(level: int) -> tuple[Any, Any]:
    """The nodes in (0, 1) that this level adds, and their weights."""
    step, count = 2.0 ** -(level + 3), 27 * 2**level
    t = step * (np.arange(1 - count, count, 2) if level else np.arange(-count, count + 1))
    u = math.pi * np.sinh(t)
    return 1 / (1 + np.exp(-u)), step * math.pi / 4 * np.cosh(t) / np.cosh(u / 2) ** 2


_LEVELS = [_level(level) for level in range(7)]


def reach(exponent: Callable[..., Any], *parameters: Any) -> Any:
    """Where `exp(exponent(s, *parameters))`, which is 1 at zero and has at most one peak, has become negligible."""
    power = np.zeros(np.broadcast_shapes(*map(np.shape, parameters)))
    with np.errstate(all="ignore"):
        for step in 2.0 ** np.arange(9, -12, -1):
            power += np.where(exponent(np.exp2(power), *parameters) > _NEGLIGIBLE_LOG, step, -step)
        return np.exp2(power + step)


def integrals(integrands: Integrands, length: Any, *parameters: Any) -> Any:
    """Each of `integrands(s, *parameters)` from zero to a constant `length`, stacked. NaN if it does not converge."""
    shape = np.shape(length)
    columns = [np.reshape(np.broadcast_to(each, shape), (-1, 1)) for each in (length, *parameters)]
    starts = range(0, max(np.size(length), 1), _BLOCK)
    found = np.concatenate([_block(integrands, *[each[at : at + _BLOCK] for each in columns]) for at in starts], 1)
    return np.reshape(found, (len(found), *shape))


def _block(integrands: Integrands, length: Any, *parameters: Any) -> Any:
    total: Any = 0.0
    size: Any = 0.0
    for nodes, weights in _LEVELS:
        terms = np.stack(integrands(length * nodes, *parameters))
        previous, total, size = total, total / 2 + terms @ weights, size / 2 + np.abs(terms) @ weights
        unsettled = np.abs(total - previous) > _AGREEMENT * size + 1e-300
        if not np.any(unsettled):
            break
    return total * np.where(unsettled, np.nan, length.T)
