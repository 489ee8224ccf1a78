"""The record of one call: an entry for each operation on doubles, and between those a step for anything else."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from pullback.support.memory import Layout

Step = Callable[[Any], None]
# The classes whose values get entries.
DOUBLES = frozenset({float, np.float64})
# The derivative of a double that nothing has reached. Adding any other zero to it gives a positive one.
UNREACHED = -0.0
# In place of its first operand, an entry for an element of an array has `~(2 * slot + kind)`.
LOAD, STORE = 0, 1
# The words of `Tape.state`. The last three are those of a compiled table of floats.
COUNT, CAPACITY, OPERANDS, PARTIALS, TABLE, MASK, USED = range(7)
_FIRST_CAPACITY = 64


class Tape:
    """Entry `n` makes the double whose ref is `-n`. It holds the entries of two operands, and its partials in them.

    Entry 0 stands for any constant. An entry with no operands is that of an argument, or of a step's result. One for
    an element has the stored value as its second operand, and the element's offset in bytes as its first partial.

    In forward mode there are no steps and no operands, and `partials[n]` is the tangent.
    """

    __slots__ = ("layouts", "marks", "operands", "partials", "pushes", "state", "steps", "sweep", "words")

    def __init__(self, pushes: bool) -> None:
        self.pushes = pushes
        # Of each slot, which holds an array or a number that has no entry.
        self.layouts: list[Layout] = []
        self.steps: list[Step] = []
        # How many entries there were before each step.
        self.marks: list[int] = []
        self.operands, self.partials = array("i"), array("d")
        # Compiled code reads and writes this.
        self.state = np.zeros(7, np.int64)
        self.words: Any = self.state.data
        self.words[COUNT] = 1
        self.sweep: Callable[..., int] | None = None

    def grow(self) -> None:
        words = self.words
        more = max(_FIRST_CAPACITY, words[CAPACITY] // 8 if words[CAPACITY] > 1 << 16 else 2 * words[CAPACITY])
        self.partials.frombytes(bytes(more * (8 if self.pushes else 16)))
        self.operands.frombytes(bytes(0 if self.pushes else more * 8))
        words[OPERANDS], words[PARTIALS] = self.operands.buffer_info()[0], self.partials.buffer_info()[0]
        words[CAPACITY] += more

    def append(self, a: int, da: float, b: int, db: float) -> int:
        """The new entry. In forward mode it is 0 if the tangent is not finite, and so may need the strong zero."""
        at: int = self.words[COUNT]
        if at >= self.words[CAPACITY]:
            self.grow()
        partials = self.partials
        if self.pushes:
            tangent = partials[a] * da + partials[b] * db + 0.0 if a or b else UNREACHED
            if tangent - tangent:
                return 0
            partials[at] = tangent
        else:
            self.operands[2 * at], self.operands[2 * at + 1], partials[2 * at], partials[2 * at + 1] = a, b, da, db
        self.words[COUNT] = at + 1
        return at
