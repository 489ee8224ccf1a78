"""Functions that write into an array, as assignments."""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.rules.registry import composite, sample
from pullback.rules.samples import real


@composite(np.ndarray.fill, samples=lambda: [sample(real(3), 0.7)])
def fill(a: Any, value: Any) -> None:
    a[...] = value
