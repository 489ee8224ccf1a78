"""Turns the doubts of adjoints into refusals, and answers their questions. See `support/doubts.py`."""

from __future__ import annotations

import itertools
from types import CodeType
from typing import Any

from pullback.errors import DifferentiationError, Location
from pullback.support import buffers
from pullback.support.doubts import Frame, Inquiry, inquiry
from pullback.syntax.places import is_users, location_at
from pullback.syntax.source import is_library


class Undetermined(DifferentiationError):
    """A doubt has reached the result. Another mode of differentiation may avoid it."""


class inquiring:
    """The work of a nested derivative is also that of the pass around it, which therefore learns of its doubts."""

    def __enter__(self) -> Inquiry:
        self.outer, self.current = inquiry.get(), Inquiry()
        self.token = inquiry.set(self.current)
        return self.current

    def __exit__(self, *_: object) -> None:
        inquiry.reset(self.token)
        if self.outer is not None and not self.outer.noted:
            self.outer.noted += self.current.noted[:1]


def require_determined(current: Inquiry, derivative: Any) -> None:
    if current.noted and buffers.has_nan(derivative):
        doubt, frames = current.noted[0]
        error = Undetermined(doubt.reason, doubt.remedy)
        error.calls = _user_lines(frames)
        raise error


def _user_lines(frames: list[Frame]) -> list[Location]:
    for inner, frame in itertools.pairwise(frames):
        if frame.origins:
            # Generated code merges the adjoints of several lines, so the helper that it called must tell which.
            name = inner.code.co_name
            fitting = [each for each in frame.origins if name in _names_in(each[2].adjoint.__code__)] or frame.origins
            return list(dict.fromkeys(Location(line.filename, line.number, function) for function, line, _ in fitting))
        if is_users(frame.code.co_filename) and not is_library(frame.code):
            return [location_at(frame.code, frame.offset, frame.line)]
    return []


def _names_in(code: CodeType) -> tuple[str, ...]:
    return (code.co_name, *code.co_names)
