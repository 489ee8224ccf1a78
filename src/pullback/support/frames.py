"""How deep a compiled recursion may go."""

from __future__ import annotations

import sys
from types import FrameType


def frames_left() -> int:
    """How many calls Python lets the caller of this function nest, before it raises `RecursionError`."""
    left = sys.getrecursionlimit()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        left, frame = left - 1, frame.f_back
    return left
