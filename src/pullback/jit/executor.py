"""What happens when a faster form does not work out: its writes and draws are undone, and a slower form runs.

| This | hands over to | when |
| --- | --- | --- |
| A kernel | its static code | it bails out |
| Static code | the dynamic form | it raises, or forward mode meets a NaN |
| A plain derivative | the same one with the strong zero | it raises, or gives a NaN |

A fast path is none of these. It runs only pure code, so it just gives None and leaves all of them to the general way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pullback.errors import DifferentiationError
from pullback.frontend.hopes import vain
from pullback.primitives.registry import announce_change
from pullback.support.buffers import has_nan
from pullback.support.checks import VainHope
from pullback.support.generators import rewinder
from pullback.util.context import Dispatch, directly

if TYPE_CHECKING:
    from pullback.jit.specialisations import Specialisation

T = TypeVar("T")


class Snapshot:
    """The present contents of some arrays, and the states of some random generators.

    Through `dispatch`, an enclosing level sees the arrays saved and restored.
    """

    __slots__ = ("dispatch", "originals", "rewinders")

    def __init__(self, arrays: Iterable[Any], dispatch: Dispatch = directly, generators: Iterable[Any] = ()) -> None:
        self.dispatch, self.rewinders = dispatch, list(map(rewinder, generators))
        self.originals = [(array, dispatch(np.copy)(array)) for array in arrays if array.flags.writeable]

    def undo(self) -> None:
        for array, original in self.originals:
            self.dispatch(np.copyto)(array, original)
        for rewind in self.rewinders:
            rewind()


def attempt(
    code: Specialisation, values: Sequence[Any], run: Callable[[], T | None], saved: Snapshot | None
) -> T | None:
    """What `run` gives. If that is None, or if it raises, nothing has changed and the dynamic form is to run.

    That form raises with the user's own lines in the traceback. Only an exception that comes after effects, or after
    writes that were not saved, is final. Draws from the generators among `values` are always undone.
    """
    drawn = Snapshot((), generators=code.generators(values)) if code.draws else None
    try:
        found = run()
    except Exception as error:
        if (code.has_effects and not code.defers_output) or (code.written and saved is None):
            code.annotate(error)
            raise
        if isinstance(error, VainHope) and error.reason not in vain:
            vain.add(error.reason)
            announce_change()
        found = None
    for each in filter(None, (saved, drawn)) if found is None else ():
        each.undo()
    return found


def with_retry(derive: Callable[[bool], T], keeps_nan: Callable[[], bool] = bool) -> T:
    """`derive(False)`, or `derive(True)`, with the strong zero, if a zero may have met a NaN or an infinity."""
    try:
        found = derive(False)
        if not has_nan(found) or keeps_nan():
            return found
    except (ArithmeticError, ValueError) as error:
        if isinstance(error, DifferentiationError):
            raise
    return derive(True)
