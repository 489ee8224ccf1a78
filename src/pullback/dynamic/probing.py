"""Tells whether two values that are equal stay equal when the arguments move.

If they do, as a matrix and its transpose may, a branch that relies on it is the function's own all around this point.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.doubts import Doubt
from pullback.dynamic.level import Level
from pullback.dynamic.tape import COUNT
from pullback.support.buffers import has_nan
from pullback.support.memory import Ref
from pullback.util.context import directly
from pullback.util.numpy_errors import ignoring

# Smaller slopes are put down to rounding.
_NEGLIGIBLE = 1e-7


class _Probe(Cotangents):
    """A reverse pass from the differences that raised some doubts, each with a weight of its own."""

    def __init__(self, level: Level, doubts: Collection[Doubt], uses_strong_zero: bool) -> None:
        super().__init__(level.tape, directly, uses_strong_zero)
        self.doubts, self.drawn = doubts, 0

    def weights(self, shape: tuple[int, ...]) -> Any:
        """Unrelated numbers between 1 and 2, so that no differences cancel."""
        first, self.drawn = self.drawn, self.drawn + math.prod(shape)
        return 1.5 + 0.5 * np.sin(np.arange(first + 1.0, self.drawn + 1.0) ** 2).reshape(shape)


def doubt_unless_tied(level: Level, doubt: Doubt, left: Any, right: Any, where: Any = True) -> None:
    """`where` marks the elements that are equal."""
    for each in (level, *level.outers):
        refs = each.ref(left), each.ref(right)
        if refs[0] == refs[1] or doubt in level.doubts.found:
            continue
        if each.tangents is None:
            _record(each, doubt, refs, np.array(where))
            continue
        first, second = (0.0 if (found := each.tangents.read(ref)) is None else found for ref in refs)
        with np.errstate(all="ignore"):
            if np.any(where & (np.abs(first - second) > _NEGLIGIBLE * (1 + np.abs(first)))):
                level.doubts.found[doubt] = None


def _record(level: Level, doubt: Doubt, refs: tuple[Ref | None, Ref | None], where: Any) -> None:
    shape = np.broadcast_shapes(where.shape, *(level.layout(ref).shape for ref in refs if ref is not None))

    def step(cotangents: Cotangents) -> None:
        if isinstance(cotangents, _Probe) and doubt in cotangents.doubts:
            weights = where * cotangents.weights(shape)
            cotangents.add(refs[0], weights)
            cotangents.add(refs[1], -weights)

    level.tape.steps.append(step)
    level.tape.marks.append(level.tape.words[COUNT])
    level.unsettled[doubt] = None


def settle(level: Level) -> None:
    """Run a reverse pass for the open doubts, and if anything moves, one for each."""
    doubts = level.unsettled
    if doubts and (level.has_hooks or _moves(level, doubts)):
        for doubt in doubts:
            if level.has_hooks or len(doubts) == 1 or _moves(level, [doubt]):
                level.doubts.found[doubt] = None


@ignoring
def _moves(level: Level, doubts: Collection[Doubt]) -> bool:
    """What the pass leaves is the gradient of the differences."""
    for uses_strong_zero in (False, True):
        probe = _Probe(level, doubts, uses_strong_zero)
        probe.unwind()
        if not has_nan(leftovers := probe.leftovers(level.filled_slots)):
            break
    return any((np.abs(left) > _NEGLIGIBLE).any() for left in leftovers)
