"""Deprecated aliases, for the versions of NumPy that still have them."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.primitives.registry import composite, non_differentiable, sample
from pullback.primitives.samples import real


def _if_present(name: str) -> list[Any]:
    return [vars(np)[name]] if name in vars(np) else []


non_differentiable(*_if_present("in1d"))


@composite(*_if_present("row_stack"), samples=lambda: [sample([real(3), real(2, 3)])])
def row_stack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return np.vstack(tup, dtype=dtype, casting=casting)


@composite(*_if_present("trapz"), samples=lambda: [sample(real(4), real(4, seed=1))])
def trapz(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)
