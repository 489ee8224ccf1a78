"""`copy.deepcopy`, for data in which nothing is reached twice."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from pullback import tree

_IMMUTABLE = {float, int, bool, str, type(None), np.float64, np.int64}


def has_sharing(root: Any) -> bool:
    """Whether a container, an object or an array in it is reached by two paths."""
    seen, pending = set[int](), [root]
    while pending:
        value = pending.pop()
        if type(value) in _IMMUTABLE or isinstance(value, type):
            continue
        if isinstance(value, list | tuple | deque | dict):
            pending += value.values() if isinstance(value, dict) else value
        elif (attributes := tree.attributes(value)) is not None:
            pending += attributes.values()
        elif type(value) is not np.ndarray:
            continue
        if id(value) in seen and not isinstance(value, tuple):
            return True
        seen.add(id(value))
    return False
