"""NumPy's handling of floating-point errors, read and set more quickly than `np.errstate` does."""

from __future__ import annotations

import contextvars
from typing import Any

import numpy as np

# Code run in a copy of this context gives no floating-point warnings.
IGNORING = contextvars.Context()
IGNORING.run(np.seterr, all="ignore")
(_state,) = IGNORING.keys()
_last: tuple[Any, bool] = (None, False)


def are_raised() -> bool:
    global _last
    state, (known, answer) = _state.get(), _last
    if state is not known:
        _last = state, (answer := "raise" in np.geterr().values())
    return answer
