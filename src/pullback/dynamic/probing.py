"""Tells whether two values that are equal stay equal when the arguments move.

If they do, as a matrix and its transpose may, a branch that relies on it is the function's own all around this point.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pullback.dynamic.cotangents import Cotangents
from pullback.dynamic.doubts import Doubt
from pullback.dynamic.level import Level
from pullback.dynamic.tape import COUNT
from pullback.support.memory import Ref
from pullback.util.context import directly

# Smaller slopes are put down to rounding.
_NEGLIGIBLE = 1e-7


class _Probe(Cotangents):
    """A reverse pass from the differences that raised one doubt."""

    def __init__(self, level: Level, doubt: Doubt) -> None:
        super().__init__(level.tape, directly, uses_strong_zero=True)
        self.doubt, self.rng = doubt, np.random.default_rng(0)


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
        if isinstance(cotangents, _Probe) and cotangents.doubt == doubt:
            weights = where * cotangents.rng.uniform(1, 2, shape)
            cotangents.add(refs[0], weights)
            cotangents.add(refs[1], -weights)

    level.tape.steps.append(step)
    level.tape.marks.append(level.tape.words[COUNT])
    level.unsettled[doubt] = None


def settle(level: Level) -> None:
    """Run a reverse pass for each open doubt. What it leaves is the gradient of the differences."""
    for doubt in level.unsettled:
        if level.has_hooks or _moves(level, doubt):
            level.doubts.found[doubt] = None


def _moves(level: Level, doubt: Doubt) -> bool:
    probe = _Probe(level, doubt)
    with np.errstate(all="ignore"):
        probe.unwind()
        return any(np.any(np.abs(left) > _NEGLIGIBLE) for left in probe.leftovers())
