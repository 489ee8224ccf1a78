"""What a compiled function and its caller agree on."""

from __future__ import annotations

import enum
from typing import NamedTuple

# The symbol of the function in its object code.
NAME = "kernel"


class Assumption(NamedTuple):
    """Of an array that the caller gives."""

    lengths: tuple[int | None, ...]
    is_contiguous: bool
    is_written: bool


class Status(enum.IntEnum):
    """How a call of a kernel ends."""

    DONE = 0
    # The work is left to Python.
    BAILED_OUT = 1
    # The first two places of the work array hold the lengths of tape and work array to ask for.
    NEEDS_MEMORY = 2
    OUTGROWN = 3
    # A Python exception has been set.
    RAISED = 4
    WRONG_GUESS = 5
    # The number of the room that is too small is added to this.
    LIST_FULL = 6
