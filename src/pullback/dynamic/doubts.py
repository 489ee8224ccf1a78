"""The reasons that one call has found to doubt its derivative. They become warnings when it ends."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

from pullback.errors import Location, warn
from pullback.support.memory import Array
from pullback.syntax.places import Step, definition_site, from_outside, shown

# A reason, a remedy, and the calls that led there.
Doubt = tuple[str, str, tuple[Location, ...]]


def _steps_here() -> list[Step]:
    steps: list[Step] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") != "pullback.dynamic.trace":
        steps.append((frame, frame.f_lasti, frame.f_lineno))
        frame = frame.f_back
    return steps[::-1]


def calls_here() -> tuple[Location, ...]:
    """The lines that are running, from the differentiated function inwards."""
    return tuple(shown(_steps_here()))


class Doubts:
    """A warning waits for the end of the call, so that no `except` clause can swallow one that is an error."""

    __slots__ = ("digests", "filled", "found", "keys", "magnitude", "measured", "overflow", "stale", "subtracted")

    def __init__(self) -> None:
        self.found: dict[Doubt, None] = {}
        # Constants that a cache held when an active value hit it, by id. Each counts once it is used.
        self.stale: dict[int, tuple[Any, Doubt]] = {}
        # Constants that identify an active value, such as its hash, with that value if it is known.
        self.digests: dict[Any, Any] = {}
        # The active values in each key that was stored, by the id of the dict and the key.
        self.keys: dict[tuple[int, Any], list[Any]] = {}
        # Arrays that were constant until active values were written to them, by id.
        self.filled: weakref.WeakValueDictionary[int, Array] | None = None
        # The latest absolute value that was next to zero, and its operand.
        self.magnitude: tuple[Any, Any] = (None, None)
        # The operand of the latest absolute value or norm, if that was next to zero throughout.
        self.measured: Any = None
        # The ids of the operands of the latest subtraction.
        self.subtracted: tuple[int, ...] = ()
        # The first step that overflowed. It counts if the result is not finite.
        self.overflow: tuple[Location, ...] | None = None

    def add(self, reason: str, remedy: str) -> None:
        steps = _steps_here()
        self.found[reason, from_outside(remedy, steps) if "rrule" in remedy else remedy, tuple(shown(steps))] = None

    def note_use(self, constant: Any) -> None:
        if entry := self.stale.get(id(constant)):
            self.found[entry[1]] = None

    def note_filled(self, root: Array) -> None:
        if self.filled is None:
            self.filled = weakref.WeakValueDictionary()
        self.filled[id(root)] = root

    def report(self, function: Any) -> None:
        found, self.found = self.found, {}
        self.stale, self.digests, self.keys, self.magnitude = {}, {}, {}, (None, None)
        self.measured = None
        for reason, remedy, calls in found:
            warn(reason, remedy, list(calls) or definition_site(function))
