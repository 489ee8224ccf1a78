"""The special functions that SciPy writes in Python."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from pullback.primitives.formulas import formula


@formula(special.polygamma)
def _polygamma(n: Any, x: Any) -> Any:
    if not isinstance(n, int):
        return NotImplemented
    if n == 0:
        return np.asarray(special.psi(x))
    return np.asarray((1.0 if n % 2 else -1.0) * special.gamma(n + 1.0) * special.zeta(n + 1, x))
