"""SciPy's own value, with the derivatives of an equivalent formula."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.rules.plain import run_plain
from pullback.rules.registry import Function, elementwise, sample
from pullback.rules.samples import real


def revalued(formula: Any, value: Any, where: Any = True) -> Any:
    """`value` in place of `formula`, which keeps its derivatives. They differ only by rounding and a constant."""
    return np.where(where, value, formula).astype(np.result_type(value), copy=False)[()]


@elementwise(revalued, samples=lambda: [sample(real(3), real(3, seed=1), False)], typed=False)
def _revalued(dy: Any, y: Any, formula: Any, value: Any, where: Any = True) -> Any:
    return dy, None


def as_scipy(formula: Any, function: Function, /, *args: Any) -> Any:
    return revalued(formula, run_plain(function, *args))
