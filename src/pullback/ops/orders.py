"""For adjoints that are being differentiated themselves, in forward mode or for a second derivative.

`varies(dy)` holds in both. `varies` of an operand or a result holds only for a second derivative.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pullback.ops.shapes import Shape
from pullback.ops.strong_zero import no_slope


def order() -> int:
    """How many derivatives are being taken at once. In transformed code the runtime answers, as it does `varies`."""
    return 0


def varies(value: Any) -> bool:
    return False


def vanishes(cotangent: Any) -> bool:
    """Whether a cotangent's terms can be left out. A zero that varies still has a derivative."""
    return cotangent is None or not (np.any(cotangent) or varies(cotangent))


def undetermined(x: Any, where: Any, shape: Shape) -> Any:
    """Zero for a stack of matrices, whose derivative is NaN in the entries `where` of that matrix's part of `x`."""
    if not (varies(x) and np.any(where)):
        return 0.0
    total = np.sum(np.reshape(no_slope(x, where), (*shape[:-2], 1, 1, -1)), -1)
    # Unrelated weights, so that no cotangent of the matrix sums to zero and hides the NaN.
    return total * np.sqrt(math.pi + np.arange(shape[-2] * shape[-1])).reshape(shape[-2:])
