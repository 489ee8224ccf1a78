"""Runs a step of the static pipeline, whose failure is never the user's."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TypeVar

from pullback.errors import NotStatic
from pullback.settings import settings
from pullback.syntax.depth import deep_stack
from pullback.util.locks import building_at_length

T = TypeVar("T")
_failed: set[str] = set()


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
        warn_of_fault("the static transform", error)
        return NotStatic(f"the static transform failed with {error!r}")


def warn_of_fault(stage: str, error: Exception) -> None:
    """Once for each stage. The gradient is still right, but may take hundreds of times as long."""
    if stage not in _failed:
        _failed.add(stage)
        summary = f"{type(error).__name__}: {error}".partition("\n")[0]
        message = f"pullback: {stage} failed ({summary}), so a slower form runs; explain() shows where"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
