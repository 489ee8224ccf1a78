"""The ways in which running an operation can be observed."""

import enum


class Effect(enum.Flag):
    NONE = 0
    # It advances a random generator.
    DRAW = enum.auto()
    # It prints, logs or warns.
    OUTPUT = enum.auto()
    # It changes an object that it is given.
    WRITE = enum.auto()
    # It starts a generator, from the system's entropy if it is given no seed.
    SEED = enum.auto()
    CLOCK = enum.auto()

    @property
    def lasts(self) -> bool:
        """Whether it keeps a call from starting again. Draws are undone, and a clock can be read twice."""
        return bool(self & ~(Effect.DRAW | Effect.CLOCK))
