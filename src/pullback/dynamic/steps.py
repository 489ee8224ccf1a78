"""What `Doubts` needs to know of each step: the first that overflows, and the latest subtraction of arrays."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from pullback.dynamic.doubts import calls_here
from pullback.dynamic.level import Function, Level
from pullback.jit.overflows import is_finite, static_overflow, step_overflowed
from pullback.jit.specialisations import Specialisation

# These are too cheap to repay a pass over a large result, and overflow only from the very edge of the range.
TAME = frozenset(
    (
        *(operator.add, operator.sub, operator.neg, np.add, np.subtract, np.negative, abs, np.abs, np.sqrt, np.log),
        *(np.sin, np.cos, np.tanh, np.maximum, np.minimum, np.where, np.array, np.ndarray.copy, np.concatenate),
    )
)


def note_step(level: Level, function: Function, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
    if type(result) is np.ndarray and function in TAME:
        if function is operator.sub:
            level.doubts.subtracted = id(args[0]), id(args[1])
        return
    if is_finite(result) or level.doubts.overflow is not None:
        return
    if step_overflowed(functools.partial(function, **kwargs), args, [*args, *kwargs.values()], result):
        level.doubts.overflow = calls_here()


def note_region(level: Level, specialised: Specialisation, values: Sequence[Any], results: list[Any]) -> None:
    leaving = [*results, *(values[at] for at in specialised.written)]
    if (
        level.doubts.overflow is None
        and not is_finite(leaving)
        and (site := static_overflow(specialised, values, leaving))
    ):
        level.doubts.overflow = (*calls_here()[:-1], *site)
