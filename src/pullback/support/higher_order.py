"""For adjoints that are being differentiated themselves, in forward mode or for a second derivative.

`varies(dy)` holds in both. `varies` of an operand or a result holds only for a second derivative.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.support.doubts import Doubt, no_derivative
from pullback.support.shapes import Shape


def order() -> int:
    """How many derivatives are being taken at once. In transformed code the runtime answers, as it does `varies`."""
    return 0


def varies(value: Any) -> bool:
    return False


def may_hold(mask: Any) -> bool:
    """`np.any`, for a test that only chooses the general formula over a quick one. On a GPU it is true unread."""
    return bool(np.any(mask))


def vanishes(cotangent: Any) -> bool:
    """Whether a cotangent's terms can be left out. A zero that varies still has a derivative."""
    return cotangent is None or not (may_hold(cotangent) or varies(cotangent))


def undetermined(x: Any, where: Any, shape: Shape, doubt: Doubt) -> Any:
    """Zero for a stack of matrices, whose derivative is in doubt at `where` in that matrix's part of `x`."""
    if not (varies(x) and np.any(where)):
        return 0.0
    total = np.sum(np.reshape(no_derivative(x, where, doubt), (*shape[:-2], 1, 1, -1)), -1)
    return total * _weights(shape)


def first_order_only(found: Any, operand: Any, where: Any, doubt: Doubt) -> Any:
    """A cotangent, whose derivative in an operand or a result is in doubt at `where`.

    The doubt also multiplies the cotangent, since forward mode drops a term that does not vary with that. So `found`
    must hold no NaN, which would hide that product.
    """
    if not (varies(operand) and np.any(where)):
        return found
    total = np.sum(found * _weights(found.shape).astype(found.real.dtype), (-2, -1), keepdims=True)
    return found + undetermined(operand, where, found.shape, doubt) * (1 + total)


def _weights(shape: Shape) -> Any:
    """Unrelated numbers, so that no weighted sum of a matrix is zero and hides a NaN."""
    return np.sqrt(math.pi + np.arange(shape[-2] * shape[-1])).reshape(shape[-2:])
