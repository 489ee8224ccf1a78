"""Isotonic regression. SciPy finds the blocks, and the fit is the weighted mean of each."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from pullback.primitives.registry import composite, sample
from pullback.primitives.samples import positive, real
from pullback.primitives.scipy.agreement import agreed
from pullback.primitives.scipy.common import untracked


@composite(
    optimize.isotonic_regression,
    samples=lambda: [sample(real(7)), sample(real(7), weights=positive(7), increasing=False)],
)
def isotonic_regression(y: Any, *, weights: Any = None, increasing: bool = True) -> Any:
    result = untracked(optimize.isotonic_regression, y, weights=weights, increasing=increasing)
    block = np.repeat(np.arange(len(result.weights)), np.diff(result.blocks))
    weights = np.ones(len(block)) if weights is None else np.ravel(weights)
    totals = np.bincount(block, weights)
    found = (np.bincount(block, weights * np.ravel(y)) / totals)[block]
    result["x"], result["weights"] = agreed((found, totals), (result.x, result.weights), "isotonic_regression", y)
    return result
