"""Runs a step of the static pipeline, whose failure is never the user's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from pullback.errors import NotStatic
from pullback.locks import building_at_length
from pullback.settings import settings
from pullback.syntax.depth import deep_stack

T = TypeVar("T")


def or_refusal(make: Callable[[], T]) -> T | NotStatic:
    """A failed proof means the dynamic form, and so does a fault in the proving."""
    try:
        with building_at_length(), deep_stack():
            return make()
    except NotStatic as refusal:
        # It is remembered, and the frames of any traceback hold the caller's values.
        refusal.__context__ = refusal.__cause__ = None
        return refusal.with_traceback(None)
    except (RecursionError, SyntaxError, MemoryError):
        return NotStatic("the function is nested too deeply")
    except Exception as error:
        if settings.strict:
            raise
        return NotStatic(f"the static transform failed with {error!r}")
