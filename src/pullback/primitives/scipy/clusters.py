"""Vector quantisation. SciPy says which code is nearest, and the distance to it follows."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.cluster import vq

from pullback.primitives.registry import composite, sample
from pullback.primitives.samples import real
from pullback.primitives.scipy.agreement import agreed
from pullback.primitives.scipy.common import floating, untracked


@composite(vq.vq, samples=lambda: [sample(real(5), real(2)), sample(real(4, 6), real(3, 6))])
def quantise(obs: Any, code_book: Any, check_finite: bool = True) -> Any:
    codes, value = untracked(vq.vq, obs, code_book, check_finite)
    gaps = floating(obs) - floating(code_book)[codes]
    return codes, agreed(np.abs(gaps) if gaps.ndim == 1 else np.linalg.norm(gaps, axis=1), value, "vq", obs, code_book)
