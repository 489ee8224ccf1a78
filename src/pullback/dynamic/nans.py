"""Finds the first reverse step whose cotangent is not finite."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from pullback.dynamic.cotangents import Cotangents, Step
from pullback.errors import NotFinite, NotStatic
from pullback.syntax.places import is_users, location_at
from pullback.syntax.source import is_library


def user_frame() -> FrameType | None:
    """The innermost frame of the user's own code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (is_library(frame.f_code) or not is_users(frame.f_code.co_filename)):
        frame = frame.f_back
    return frame


class Locator:
    """Makes each step name its own line. That takes the dynamic form, where a step is one operation."""

    allows_static = False

    def recorded(self, step: Step, cause: Any) -> Step:
        frame = user_frame()
        place = frame and (frame.f_code, frame.f_lasti, frame.f_lineno)

        def located(cotangents: Cotangents) -> None:
            try:
                step(cotangents)
            except ArithmeticError as error:
                if cotangents.inspect is None:
                    raise
                found = error if isinstance(error, NotFinite) else NotFinite()
                found.calls = found.calls or ([location_at(*place)] if place else [])
                raise found from None

        return located

    def for_checkpoint(self) -> Locator:
        return self

    def stayed_dynamic(self, region: Any, reason: NotStatic) -> None:
        pass
