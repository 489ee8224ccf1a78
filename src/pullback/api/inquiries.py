"""Turns the doubts of adjoints into refusals, and answers their questions. See `ops/doubts.py`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from pullback.errors import DifferentiationError, Location
from pullback.ops import buffers
from pullback.ops.doubts import Frame, Inquiry, inquiry
from pullback.syntax.places import is_users, location_at
from pullback.syntax.source import is_library


class Undetermined(DifferentiationError):
    """A doubt has reached the result. Another mode of differentiation may avoid it."""


@contextlib.contextmanager
def inquiring() -> Iterator[Inquiry]:
    """The work of a nested derivative is also that of the pass around it, which therefore learns of its doubts."""
    outer, current = inquiry.get(), Inquiry()
    token = inquiry.set(current)
    try:
        yield current
    finally:
        inquiry.reset(token)
        if outer is not None and not outer.noted:
            outer.noted += current.noted[:1]


def require_determined(current: Inquiry, derivative: Any) -> None:
    if current.noted and buffers.has_nan(derivative):
        doubt, frames = current.noted[0]
        error = Undetermined(doubt.reason, doubt.remedy)
        error.calls = _user_line(frames)
        raise error


def _user_line(frames: list[Frame]) -> list[Location]:
    for frame in frames:
        if frame.origins and (line := frame.origins[1].get(frame.line)):
            return [Location(line.filename, line.number, frame.origins[0])]
        if is_users(frame.code.co_filename) and not is_library(frame.code):
            return [location_at(frame.code, frame.offset, frame.line)]
    return []
